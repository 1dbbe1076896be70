"""The tuned axes of one cell: counting, listing and drawing its points."""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence

from search_spaces.nodes import Alternatives, Node, Range, Section, Value, canonical, join

# A value for each tuned axis that applies: a number for a range, an alternative's text for a choice.
Point = dict[str, float | str]
Picker = Callable[[str, Range | list[str]], float | str]

_MOST_CORNERS = 256


def count_points(node: Node) -> float:
    """Returns how many configurations the node can take, which is infinite with a continuous range."""
    match node:
        case Section(entries):
            return math.prod(map(count_points, entries.values()))
        case Alternatives(_, items):
            return sum(map(count_points, items))
        case Range():
            return node.count
    return 1


def tuned_axes(node: Node, key: str = "") -> Iterator[tuple[str, Node]]:
    """Yields every tuned axis under the node, with its dotted key."""
    match node:
        case Section(entries):
            for name, entry in entries.items():
                yield from tuned_axes(entry, join(key, name))
        case Alternatives(_, items):
            yield key, node
            for item in items:
                yield from tuned_axes(item, key)
        case Range():
            yield key, node


def tuned_key(axis: str) -> str:
    """Returns an axis's dotted key: `method.strength` for the name `method[1].strength` in a point."""
    return re.sub(r"\[\d+\]", "", axis)


def resolve(node: Node, pick: Picker, key: str = "") -> Node:
    """Replaces each axis by the value that `pick` returns for it. `pick` gets a unique name for each."""
    match node:
        case Section(entries, origin):
            return Section(
                {name: resolve(entry, pick, join(key, name)) for name, entry in entries.items()}, origin
            )
        case Alternatives(_, items):
            texts = [canonical(item) for item in items]
            index = texts.index(str(pick(key, texts)))
            return resolve(items[index], pick, f"{key}[{index}]")
        case Range():
            return Value(pick(key, node), node.origin)
    return node


def at(node: Node, point: Point) -> Node:
    return resolve(node, lambda name, _: point[name])


def axes_at(node: Node, point: Point) -> dict[str, Range | list[str]]:
    """Returns the axes that apply at the point, by their names in it."""
    axes: dict[str, Range | list[str]] = {}

    def pick(name: str, axis: Range | list[str]) -> float | str:
        axes[name] = axis
        return point[name]

    resolve(node, pick)
    return axes


def middle(node: Node) -> Point:
    """Returns the point at the middle of each range, and at the first of each choice."""
    point: Point = {}

    def pick(name: str, axis: Range | list[str]) -> float | str:
        if not isinstance(axis, Range):
            return point.setdefault(name, axis[0])
        value = math.sqrt(axis.low * axis.high) if axis.is_log else (axis.low + axis.high) / 2
        return point.setdefault(name, axis.nearest(value))

    resolve(node, pick)
    return point


def all_points(node: Node) -> Iterator[Point]:
    """Yields every point of a finite space, once."""
    return _points(node, "", lambda axis: list(map(axis.value, range(int(axis.count)))), _product)


def corners(node: Node) -> Iterator[Node]:
    """Yields configurations to check: every choice, and both ends and the inside of every range.

    It yields all combinations of these values. If there are too many, it yields each value at least once.
    """
    points = list(itertools.islice(_points(node, "", _ends_and_inside, _product), _MOST_CORNERS + 1))
    if len(points) > _MOST_CORNERS:
        points = list(_points(node, "", _ends_and_inside, _side_by_side))
    return (at(node, point) for point in points)


def _ends_and_inside(axis: Range) -> Sequence[float]:
    if axis.spacing:  # both ends may be whole numbers, although the steps between them are not
        return [axis.low, axis.high, *([] if axis.is_whole else [axis.value(1)])]
    # The third value is irrational, to catch a continuous range on a setting that takes whole numbers.
    return [axis.low, axis.high, axis.low + min(axis.high - axis.low, 1) / math.pi]


def _product(parts: list[list[Point]]) -> Iterator[Sequence[Point]]:
    return itertools.product(*parts)


def _side_by_side(parts: list[list[Point]]) -> Iterator[Sequence[Point]]:
    for index in range(max(map(len, parts), default=1)):
        yield [part[index % len(part)] for part in parts]


def _points(
    node: Node,
    key: str,
    values: Callable[[Range], Sequence[float]],
    combine: Callable[[list[list[Point]]], Iterator[Sequence[Point]]],
) -> Iterator[Point]:
    match node:
        case Section(entries):
            parts = [
                list(_points(entry, join(key, name), values, combine)) for name, entry in entries.items()
            ]
            for combination in combine(parts):
                yield {name: value for part in combination for name, value in part.items()}
        case Alternatives(_, items):
            for index, item in enumerate(items):
                for inner in _points(item, f"{key}[{index}]", values, combine):
                    yield {key: canonical(item), **inner}
        case Range():
            for value in values(node):
                yield {key: value}
        case _:
            yield {}
