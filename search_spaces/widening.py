"""Compares search spaces, narrows them, and finds a trial's point in a wider space."""

from dataclasses import replace

from search_spaces.nodes import Alternatives, Node, Range, Section, Value, canonical, join
from search_spaces.tuning import Point


def contains(wide: Node, narrow: Node) -> bool:
    match wide, narrow:
        case _, Alternatives(_, items):
            return all(contains(wide, item) for item in items)
        case Alternatives(_, items), _:
            return any(contains(item, narrow) for item in items)
        case Section(ours), Section(theirs):
            return ours.keys() == theirs.keys() and all(contains(ours[key], theirs[key]) for key in ours)
        case Range(), Range(_, low, high):
            if wide.spacing and not (narrow.spacing and wide.holds(min(narrow.value(1), high))):
                return False
            return wide.is_whole == narrow.is_whole and wide.holds(low) and wide.holds(high)
        case Range(), Value(value) if type(value) in (int, float):
            return wide.holds(value)
    return canonical(wide) == canonical(narrow)


def point_of(settings: Node, space: Node, key: str = "") -> Point:
    """Returns the point of `space` that gives these settings. The space must contain them."""
    match space, settings:
        case Alternatives(_, items), _:
            index = next(index for index, item in enumerate(items) if contains(item, settings))
            return {key: canonical(items[index])} | point_of(settings, items[index], f"{key}[{index}]")
        case Section(axes), Section(values):
            parts = (point_of(values[name], axes[name], join(key, name)) for name in axes)
            return {name: value for part in parts for name, value in part.items()}
        case Range(), Value(value):
            return {key: space.nearest(value)}
    return {}


def narrowed(space: Node, path: list[str], value: Node) -> Node | None:
    """Returns the part of the space that has this value at `path`, or has no such key. None if empty."""
    if not path:
        return value if contains(space, value) else None
    name, *rest = path
    match space:
        case Alternatives(_, items):
            parts = [part for item in items if (part := narrowed(item, path, value))]
            # Alternatives that have the key are preferred to those that lack it.
            parts = [part for part in parts if isinstance(part, Section) and name in part.entries] or parts
            return replace(space, items=tuple(parts)) if parts else None
        case Section(entries) if name in entries:
            part = narrowed(entries[name], rest, value)
            return part and replace(space, entries=entries | {name: part})
    return space
