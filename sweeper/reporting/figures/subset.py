"""Chooses what a figure shows when it has no room for everything.

Benchmarks never compete, so a hard one is not dropped for its low scores. Within a benchmark the choice keeps
the best cell and both ends of every axis, so an ablation keeps its contrast.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Generic, TypeVar

from sweeper.reporting.figures.grouping import are_numbers
from sweeper.reporting.standings import Standing, axes_of, benchmark_axes, by_benchmark, is_name
from sweeper.reporting.words import listed

Item = TypeVar("Item", bound=Hashable)  # a cell, a line or a panel

_FEWEST_OF_A_BENCHMARK = 2  # an axis has two ends


@dataclass(frozen=True)
class Subset(Generic[Item]):
    kept: list[Item]
    note: str  # for the caption; empty if nothing is left out


@dataclass(frozen=True)
class _Value:
    """A value of an axis."""

    benchmark: str  # empty for an axis that tells benchmarks apart
    key: str
    text: str


def some_cells(cells: Iterable[Standing], most: int, what: str = "cells") -> Subset[Standing]:
    return of_each_benchmark({cell: [cell] for cell in cells}, most, what)


def of_each_benchmark(items: Mapping[Item, Sequence[Standing]], most: int, what: str) -> Subset[Item]:
    """Gives each benchmark an equal share of the room, and returns the items benchmark by benchmark.

    `items` has the cells of each item, which are of one benchmark.
    """
    groups: dict[str, dict[Item, Sequence[Standing]]] = defaultdict(dict)
    for item, cells in items.items():
        groups[cells[0].benchmark_name][item] = cells
    fewest = min(max(map(len, groups.values()), default=1), _FEWEST_OF_A_BENCHMARK)
    names = some_benchmarks([cells[0] for cells in items.values()], max(most // fewest, 1))
    chosen, room = {}, most
    for index, name in enumerate(sorted(names.kept, key=lambda name: len(groups[name]))):
        chosen[name] = _choose(groups[name], room // (len(names.kept) - index))
        room -= len(chosen[name][0])
    kept = [item for name in names.kept for item in chosen[name][0]]
    has_ends = all(has_ends for _, has_ends in chosen.values())
    return Subset(kept, _note(len(kept), len(items), what, has_ends, len(groups) > 1) + names.note)


def across_benchmarks(items: Mapping[Item, Sequence[Standing]], most: int, what: str) -> Subset[Item]:
    """Chooses among items that may run through several benchmarks, as a method's line does."""
    kept, has_ends = _choose(items, most)
    several = len({cell.benchmark_name for cells in items.values() for cell in cells}) > 1
    return Subset(kept, _note(len(kept), len(items), what, has_ends, several))


def some_benchmarks(cells: list[Standing], most: int) -> Subset[str]:
    """Chooses the names of benchmarks by their axes and their order, never by their scores."""
    groups = by_benchmark(cells)
    if len(groups) <= most:
        return Subset(list(groups), "")
    keys = benchmark_axes(cells)
    values = {name: _values("", group[0], keys) for name, group in groups.items()}
    chosen = _covering(values, _ends("", cells, keys, {}), most)
    rest = [name for name in groups if name not in chosen]
    return Subset([name for name in groups if name in chosen], f" Not drawn: {listed(rest)}.")


def _note(shown: int, total: int, what: str, has_ends: bool, several: bool) -> str:
    if shown == total:
        return ""
    ends = f", with both ends of every axis{' in each benchmark drawn' * several}" * has_ends
    return f" It shows {shown} of {total:,} {what}{ends}."


def _choose(items: Mapping[Item, Sequence[Standing]], most: int) -> tuple[list[Item], bool]:
    """Returns the chosen items in their order, and whether they have both ends of every axis."""
    if len(items) <= most:
        return list(items), True
    cells = list(dict.fromkeys(cell for each in items.values() for cell in each))
    apart, ranks = benchmark_axes(cells), dict[Standing, float]()
    values_of = {cell: _values("", cell, apart) for cell in cells}
    ends = _ends("", cells, apart, {})
    for name, group in by_benchmark(cells).items():
        ranked = sorted(group, key=lambda cell: -cell.merit)
        ranks |= {cell: index / len(group) for index, cell in enumerate(ranked)}
        keys = list(axes_of(group))
        ends |= _ends(name, group, keys, ranks)
        for cell in group:
            values_of[cell] |= _values(name, cell, keys)
    best_first = sorted(items, key=lambda item: min(ranks[cell] for cell in items[item]))
    values = {item: set().union(*(values_of[cell] for cell in items[item])) for item in best_first}
    chosen = _covering(values, ends, most)
    return [item for item in items if item in chosen], not _missing(ends, chosen, values)


def _values(benchmark: str, cell: Standing, keys: Iterable[str]) -> set[_Value]:
    return {_Value(benchmark, key, cell.place.texts[key]) for key in keys if key in cell.place.own}


def _ends(
    benchmark: str, cells: list[Standing], keys: Iterable[str], ranks: Mapping[Standing, float]
) -> set[_Value]:
    """Returns both ends of each axis. For words, they are the best and worst value, or the first and last."""
    ends = set()
    for key in keys:
        having = defaultdict(list)
        for cell in cells:
            if key in cell.place.own:
                having[cell.place.texts[key]].append(cell)
        order = {text: each[0].settings[key] for text, each in having.items()}
        if not are_numbers(order.values()):
            order = {text: fmean(ranks.get(cell, 0) for cell in each) for text, each in having.items()}
        texts = sorted(order, key=order.__getitem__)
        ends |= {_Value(benchmark, key, text) for text in texts[:1] + texts[-1:]}
    return ends


def _covering(values: dict[Item, set[_Value]], ends: set[_Value], most: int) -> list[Item]:
    """Returns `most` items. `values` has each item's values, with the best item first.

    The ends come first. Then come every method, the worst item, every other value, and the best of the rest.
    """
    best, worst = next(iter(values)), next(reversed(values))
    # An item that differs from the best in only one axis shows what that axis does.
    nearest = sorted(values, key=lambda item: len({value.key for value in values[item] ^ values[best]}))

    def with_nearest(chosen: list[Item], wanted: set[_Value]) -> list[Item]:
        missing, added = _missing(wanted, chosen, values), []
        for item in nearest:
            if values[item] & missing:
                added.append(item)
                missing -= values[item]
        return chosen + added

    def with_fewest(chosen: list[Item]) -> list[Item]:
        while (missing := _missing(ends, chosen, values)) and len(chosen) <= most:
            chosen = [*chosen, max(values, key=lambda item: len(values[item] & missing))]
        return chosen

    attempts = with_nearest([best], ends), with_fewest([best]), with_fewest([])
    chosen = next((each for each in attempts if len(each) <= most), attempts[1])
    every = set().union(*values.values())
    chosen = with_nearest(chosen, {value for value in every if is_name(value.key)})
    chosen = with_nearest([*chosen, worst], every)
    return list(dict.fromkeys([*chosen, *values]))[:most]


def _missing(wanted: set[_Value], chosen: list[Item], values: Mapping[Item, set[_Value]]) -> set[_Value]:
    return wanted.difference(*(values[item] for item in chosen))
