"""Expands a spec's grids into cells. Each cell is a tree that has no grid left."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from search_spaces.nodes import Alternatives, Node, Section, canonical, join, plain

# The grid values that place a cell in the table, under dotted keys.
Place = dict[str, Any]


def count_cells(node: Node) -> int:
    match node:
        case Section(entries):
            return math.prod(map(count_cells, entries.values()))
        case Alternatives("grid", items):
            return sum(map(count_cells, items))
    return 1


def expand(node: Node, key: str = "") -> Iterator[tuple[Place, Node]]:
    """Yields each combination of the grid values; the axis written last varies fastest."""
    match node:
        case Section(entries, origin):
            expanded = [list(expand(entry, join(key, name))) for name, entry in entries.items()]
            for combination in itertools.product(*expanded):
                place = {name: value for part, _ in combination for name, value in part.items()}
                chosen = dict(zip(entries, (entry for _, entry in combination), strict=True))
                yield place, Section(chosen, origin)
        case Alternatives("grid", items):
            telling = _distinguishing_keys([item for item in items if isinstance(item, Section)])
            for item in items:
                for inner, chosen_item in expand(item, key):
                    if isinstance(item, Section) and isinstance(chosen_item, Section):
                        shown = {name: chosen_item.entries.get(name) for name in telling[_name(item)]}
                        outer = {join(key, name): plain(entry) for name, entry in shown.items() if entry}
                    else:
                        outer = {} if inner else {key: plain(chosen_item)}
                    yield outer | inner, chosen_item
        case _:
            yield {}, node


def _name(section: Section) -> str:
    return _text(section, "name")


def _text(section: Section, key: str) -> str:
    return canonical(section.entries[key]) if key in section.entries else ""


def _distinguishing_keys(sections: list[Section]) -> dict[str, list[str]]:
    """For a grid of whole sections, returns by section name the keys that tell the sections apart."""
    namesakes: dict[str, list[Section]] = {}
    for section in sections:
        namesakes.setdefault(_name(section), []).append(section)
    telling = {}
    for name, group in namesakes.items():
        keys = dict.fromkeys(key for section in group for key in section.entries)
        telling[name] = [
            "name",
            *(key for key in keys if len({_text(section, key) for section in group}) > 1),
        ]
    return telling
