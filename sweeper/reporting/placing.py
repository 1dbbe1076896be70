"""Where each cell lies in a table: its values on the axes, and on whatever else tells sweeps apart."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from search_spaces.nodes import Alternatives, Node, Range, plain
from search_spaces.tuning import tuned_axes
from sweeper.reporting.benchmark_names import (
    BENCHMARK,
    DATA,
    benchmark_settings,
    common_name,
    defines_benchmark,
    full_names,
    short_names,
)
from sweeper.reporting.joining import (
    Follows,
    determines,
    is_set_by_benchmark,
    join_benchmark_keys,
    join_other_keys,
)
from sweeper.store.entries import CellEntry
from sweeper.store.naming import distinct_texts, value_text
from sweeper.store.results import Results, Sweeps, by_name

_MOST_NAMED = 2


@dataclass(frozen=True)
class Place:
    settings: dict[str, Any]  # all that the cell does not tune, as a variant may fix an axis of another
    columns: list[str]  # `own`, and the settings that its sweep's name stands for
    own: list[str]  # the axes that place and name it
    texts: dict[str, str]  # its values on the table's axes and their followers; distinct where those are
    follows: Follows  # the keys of the table that vary together with an axis
    benchmark_name: str  # short, and distinct between benchmarks
    benchmark_title: str
    names: Mapping[str, str]  # the user's names for axes and values


@dataclass(eq=False)
class _Cell:
    sweep: str
    results: Results
    entry: CellEntry
    settings: dict[str, Any]
    tuned: dict[str, str]
    values: dict[str, str] = field(default_factory=dict)  # as text, of the keys that would place it


def places(sweeps: Sweeps, over: Collection[str] = ()) -> dict[tuple[str, int], Place]:
    """Returns each cell's place, by its sweep's name and its number.

    The keys in `over` are ignored, with those that follow them. So several cells may share a place.
    """
    cells = [
        _read(name, results, entry)
        for name, results in by_name(sweeps).items()
        for entry in results.cells.values()
    ]
    if over and cells:
        follows = next(iter(places(sweeps).values())).follows
        ignored = {*over, *(key for key, lead in follows.items() if lead in over)}
        for cell in cells:
            cell.settings = {key: value for key, value in cell.settings.items() if key not in ignored}
    keys, details = _find_keys(cells)
    groups = _by_benchmark(cells)
    follows = _join_with_benchmarks(keys, groups)
    # Where sweeps differ in many settings, the sweep's name stands for them.
    details = [key for key in details if key not in follows]
    unnamed = details if details[_MOST_NAMED:] and "sweep" not in follows else []
    others = [key for key in keys if key not in (*follows, *unnamed, "sweep") and not defines_benchmark(key)]
    follows |= join_other_keys(_leads_first(others, cells), [cell.values for cell in cells])
    follows |= dict.fromkeys(unnamed, "sweep")

    names = {old: new for results in by_name(sweeps).values() for old, new in results.names.items()}
    texts, found = {key: _texts(key, cells, names) for key in keys}, {}
    titles = full_names([_defining(group) for group in groups])
    for group, name, title in zip(groups, _short_names(groups), titles, strict=True):
        for cell in group:
            has = {
                key: texts[key][value_text(cell.settings[key], 17)] for key in keys if key in cell.settings
            }
            own = [key for key in keys if key in cell.values and key not in follows]
            columns = own + [key for key in unnamed if key in cell.values]
            found[cell] = Place(cell.settings, columns, own, has, follows, name, title, names)
    return {(cell.sweep, cell.entry.number): found[cell] for cell in cells}


def _find_keys(cells: list[_Cell]) -> tuple[list[str], list[str]]:
    """Fills in each cell's `values`. Returns all their keys, and the minor settings among them."""
    in_sweep: dict[str, dict[str, Any]] = defaultdict(dict)
    for cell in cells:
        in_sweep[cell.sweep] |= cell.entry.grid
    grids = dict.fromkeys(key for grid in in_sweep.values() for key in grid)
    owners = _differing(cells, set(grids)) if len(in_sweep) > 1 else {}
    listed = sorted([*grids, *owners], key=lambda key: key not in grids and key != "method.name")
    keys = ["sweep", "label", BENCHMARK, *listed]

    def places_it(cell: _Cell, key: str) -> bool:
        if key in grids:  # what one sweep compares, another may fix
            return key in cell.entry.grid or key not in in_sweep[cell.sweep]
        return key not in owners or _kind(cell, key) in owners[key]

    for cell in cells:
        cell.settings |= {key: text for key, text in cell.tuned.items() if key in owners}
        having = (key for key in keys if key in cell.settings and places_it(cell, key))
        cell.values = {key: value_text(cell.settings[key], 17) for key in having}
    return keys, [key for key in owners if not key.startswith("benchmark.") and not key.endswith(".name")]


def _by_benchmark(cells: list[_Cell]) -> list[list[_Cell]]:
    """Groups the cells by their benchmark and its data. A cell that has not run has no fingerprint."""

    def has_figure(cell: _Cell) -> bool:
        return bool((winner := cell.results.winners.get(cell.entry.number)) and winner.runs)

    groups: dict[tuple[str, str | None], list[_Cell]] = defaultdict(list)
    for cell in sorted(cells, key=lambda cell: not has_figure(cell)):
        key = repr(benchmark_settings(cell.settings)), cell.settings.get(DATA)
        if key[1] is None and not has_figure(cell):
            key = next((each for each in groups if each[0] == key[0]), key)
        groups[key].append(cell)
    return list(groups.values())


def _defining(group: list[_Cell]) -> dict[str, Any]:
    return benchmark_settings(group[0].settings) | {DATA: group[0].settings.get(DATA)}


def _short_names(groups: list[list[_Cell]], ignored: Collection[str] = ()) -> list[str]:
    """Names each benchmark as if it lacked the `ignored` keys."""
    settings = [
        {key: each for key, each in _defining(group).items() if key not in ignored} for group in groups
    ]
    if labels := _labels_of_benchmarks(groups):
        return _renamed(labels, [_names_of(group) for group in groups])
    common = [common_name(each) for each in settings]
    beginnings = [_names_of(group).get(name, name) for group, name in zip(groups, common, strict=True)]
    return _renamed(short_names(settings, beginnings), [_names_of(group) for group in groups])


def _labels_of_benchmarks(groups: list[list[_Cell]]) -> list[str]:
    """Returns the variants' labels if each variant is a benchmark on which several methods are compared."""
    labels = [{cell.settings.get("label") for cell in group} for group in groups]
    distinct = [label for each in labels for label in each if label]
    methods = [{cell.settings.get("method.name") for cell in group} for group in groups]
    pair_off = all(len(each) == 1 for each in labels) and len(set(distinct)) == len(groups) > 1
    return distinct if pair_off and all(len(each) > 1 for each in methods) else []


def _names_of(group: list[_Cell]) -> dict[str, str]:
    return {old: new for results in {cell.results: 0 for cell in group} for old, new in results.names.items()}


def _join_with_benchmarks(keys: list[str], groups: list[list[_Cell]]) -> Follows:
    """Returns the keys that follow the benchmark. Puts the cells on the axis `BENCHMARK` if needed."""
    defining = [{key: value_text(value, 17) for key, value in _defining(each).items()} for each in groups]
    own_keys = [key for key in keys if defines_benchmark(key) and key != BENCHMARK]
    joined, follows = join_benchmark_keys(own_keys, defining)
    if _labels_of_benchmarks(groups):
        joined, follows = ["label"], dict.fromkeys(["label", *own_keys], BENCHMARK)
    axes = [key for key in own_keys if key not in follows and not determines([], key, defining)]
    if joined:
        said_by_other_axes = {
            key for each in defining for key in each if not determines(joined, key, defining)
        }
        for group, name in zip(groups, _short_names(groups, said_by_other_axes if axes else ()), strict=True):
            for cell in group:
                cell.settings[BENCHMARK] = cell.values[BENCHMARK] = name
        axes.append(BENCHMARK)
    if set(axes) - {DATA}:  # a sweep's name says more than a fingerprint does
        points = [cell.values | {BENCHMARK: str(index)} for index, each in enumerate(groups) for cell in each]
        others = (key for key in keys if key not in ("label", "method.name") and not defines_benchmark(key))
        lead = BENCHMARK if axes[1:] else axes[0]
        follows |= {key: lead for key in others if is_set_by_benchmark(key, points)}
    return follows


def _leads_first(keys: list[str], cells: list[_Cell]) -> list[str]:
    """Sorts keys that vary together so that a name or a word, which says more than a number, leads."""

    def is_a_word(key: str) -> bool:
        return any(isinstance(cell.settings.get(key), str) for cell in cells)

    return sorted(keys, key=lambda key: (key != "label", not key.endswith(".name"), not is_a_word(key)))


def _texts(key: str, cells: list[_Cell], names: Mapping[str, str]) -> dict[str, str]:
    """Returns the text of each of a key's values, by its text at 17 digits."""
    texts = distinct_texts([cell.settings[key] for cell in cells if key in cell.settings])
    if key == BENCHMARK:  # these have been renamed
        return texts
    return dict(zip(texts, _renamed(texts.values(), [names] * len(texts)), strict=True))


def _renamed(texts: Iterable[str], names: Sequence[Mapping[str, str]]) -> list[str]:
    """Renames texts. Two that would get the same name keep their old ones in brackets."""
    pairs = [(text, own.get(text, text)) for text, own in zip(texts, names, strict=True)]
    counts = Counter(new for _, new in set(pairs))
    return [f"{new} ({old})" if counts[new] > 1 and new != old else new for old, new in pairs]


def _read(sweep: str, results: Results, entry: CellEntry) -> _Cell:
    winner, runs = results.winners.get(entry.number), results.runs_of(entry.number)
    if winner:
        runs = winner.confirming or winner.searched
    # Parsing is slow, and a cell whose trial has an empty point tunes nothing.
    tunes = any(results.points[entry.number]) or not runs
    tuned = {key: _range_text(axis) for key, axis in reversed(list(tuned_axes(entry.space)))} if tunes else {}
    params = runs[0].params if runs else _written(entry)
    sections = tuple(f"{key}." for key in tuned)
    fixed = {key: value for key, value in params.items() if key not in tuned and not key.startswith(sections)}
    data = next((found for run in runs if (found := run.environment.get("data_fingerprint"))), None)
    # So far the cell has run only on the search's dataset.
    if runs and results.search.get("dataset") and runs[0].phase != "confirm":
        fixed, data = fixed | {"benchmark.dataset": _written(entry)["benchmark.dataset"]}, None
    named = {"sweep": sweep, "label": entry.label, DATA: data and data[:8]}
    settings = fixed | entry.grid | {key: text for key, text in named.items() if text}
    return _Cell(sweep, results, entry, settings, tuned)


def _written(entry: CellEntry) -> dict[str, Any]:
    """Returns a cell's settings as the spec gives them, for a cell that has no trial yet."""
    sections = json.loads(entry.identity)
    return {f"{name}.{key}": value for name, section in sections.items() for key, value in section.items()}


def _range_text(axis: Node) -> str:
    if isinstance(axis, Range):
        manner = f" in steps of {axis.step:g}" if axis.step else " (log)" * axis.is_log
        return f"tuned, {axis.low:g} to {axis.high:g}{manner}"
    assert isinstance(axis, Alternatives)
    return f"tuned, one of {value_text([plain(item) for item in axis.items])}"


def _differing(cells: list[_Cell], grids: set[str]) -> dict[str, set[Any]]:
    """Returns the settings that differ between sweeps and are no axis, each with its kinds (see `_kind`)."""
    # Variants within a sweep may differ too, so cells are also matched by their label and grid.
    values: dict[tuple[str, Any, Any], dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for cell in cells:
        twin = cell.entry.label, json.dumps(cell.entry.grid, sort_keys=True)
        for key, value in (cell.settings | cell.tuned).items():
            if key not in grids and key not in ("sweep", "label"):
                for among in (None, twin):
                    values[key, _kind(cell, key), among][cell.sweep].add(value_text(value, 17))
    found = defaultdict(set)
    for (key, kind, _), of_sweeps in values.items():
        if len({frozenset(each) for each in of_sweeps.values()}) > 1:
            found[key].add(kind)
    return found


def _kind(cell: _Cell, key: str) -> Any:
    """Returns the method, model or dataset that a setting belongs to: EWC's strength is not SI's."""
    section, _, option = key.partition(".")
    if key == DATA:
        return value_text(cell.settings.get("benchmark.dataset"))
    return cell.settings.get(f"{section}.name") if option != "name" else None
