"""Cells that are averaged over an axis, as they are over seeds."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from statistics import fmean
from typing import Any

from sweeper.errors import BadInput
from sweeper.metrics import COSTS
from sweeper.reporting.benchmark_names import defines_benchmark
from sweeper.reporting.joining import determines
from sweeper.reporting.rows import JsonRow, json_safe
from sweeper.reporting.standings import Standing, benchmark_axes, find_axes, standings, values_of
from sweeper.reporting.words import joined
from sweeper.store.naming import value_text
from sweeper.store.results import SPLITS, Evaluated, Sweeps, Winner, mean_and_sem


@dataclass(frozen=True, eq=False)
class Average(Standing):
    """Several cells as one. Its winner holds the runs of them all, so a seed can occur several times."""

    parts: Mapping[str, Standing] = field(default_factory=dict)  # by their values on the averaged axes


def parts_of(cell: Standing) -> Mapping[str, Standing]:
    return cell.parts if isinstance(cell, Average) else {"": cell}


def has_random_axis(cell: Standing) -> bool:
    """Returns whether the averaged axis is a random sample, such as class orders, or no axis is averaged."""
    return "over" not in cell.row or any(key.endswith(("order", "seed")) for key in cell.row["over"])


def averaged(sweeps: Sweeps, over: str | Sequence[str] | None) -> list[Standing]:
    """Returns the sweeps' cells. Those that differ only on the axes in `over` are merged into one."""
    cells = standings(sweeps)
    if not over:
        return cells
    names = [name.strip() for each in ([over] if isinstance(over, str) else over) for name in each.split(",")]
    keys = list(dict.fromkeys(key for name in names for key in _varying_keys(name, cells)))
    groups = defaultdict(list)
    for cell, placed in zip(cells, standings(sweeps, keys + _implied(keys, cells)), strict=True):
        spot = placed.benchmark_name, *((key, placed.place.texts[key]) for key in placed.place.own)
        groups[spot].append((cell, placed))
    if len(groups) == len(cells):
        raise BadInput(
            f"--over: no two cells differ only in {joined(names)}, so there is nothing to average."
        )
    return [
        _average([cell for cell, _ in group], group[0][1], keys) if group[1:] else _alone(*group[0], keys)
        for group in groups.values()
    ]


def rows_of(cells: list[Standing]) -> list[JsonRow]:
    """Returns the rows of `best --format json` for these cells, without the rest of any Pareto front."""
    return [({"sweep": cell.sweep} if cell.sweep else {}) | cell.row for cell in cells]


def _varying_keys(name: str, cells: list[Standing]) -> list[str]:
    keys = find_axes(name, "--over", cells)
    if not any(values_of(cells, key)[1:] for key in keys):
        raise BadInput(f"--over: {name} is not an axis here, so there is nothing to average over.")
    return keys


def _implied(keys: list[str], cells: list[Standing]) -> list[str]:
    """Returns the benchmark's settings that change only with these keys, as the classes per task may."""
    points = [{key: value_text(value, 17) for key, value in cell.settings.items()} for cell in cells]
    settings = {key: None for point in points for key in point if defines_benchmark(key)}
    axes = [key for key in benchmark_axes(cells) if key not in keys]
    return [
        key
        for key in settings
        if key not in axes and not determines(axes, key, points) and determines(axes + keys, key, points)
    ]


def _alone(cell: Standing, placed: Standing, keys: list[str]) -> Standing:
    """Returns a single cell as an average, or as it is if it lacks the axis, as `naive` has no memory."""
    return _average([cell], placed, keys) if any(key in cell.place.texts for key in keys) else placed


def _average(parts: list[Standing], placed: Standing, keys: list[str]) -> Average:
    if (problems := list({part.problem: None for part in parts}))[1:]:
        raise BadInput(f"--over: {joined(problems)} have different metrics, and cannot be averaged.")
    by_level = {value_text([part.settings.get(key) for key in keys], 17): part for part in parts}
    if len(by_level) < len(parts):
        raise BadInput(
            f"--over: the cells of {placed.name} differ in more than {joined(keys)}. Name fewer sweeps."
        )
    row = _row(parts, keys)
    average = Average(**{each.name: getattr(placed, each.name) for each in fields(placed)}, parts=by_level)
    return replace(average, winner=_winner(parts, row), row=row, untuned=any(part.untuned for part in parts))


def _winner(parts: list[Standing], row: JsonRow) -> Winner | None:
    """Joins the parts' winners. Tuned values in which they differ count as idle, so tables hide them."""
    winners = [part.winner for part in parts if part.winner and part.winner.runs]
    if not winners:
        return parts[0].winner
    runs, first = [run for winner in winners for run in winner.runs], winners[0]
    differing = [key for key in first.params if key not in row["params"]]
    return replace(
        first, searched=runs, confirming=runs if first.confirming else [], idle=[*first.idle, *differing]
    )


def _row(parts: list[Standing], keys: list[str]) -> JsonRow:
    rows = [part.row for part in parts if part.has_figure] or [parts[0].row]

    def is_shared(key: str) -> bool:
        return all(row["params"].get(key) == rows[0]["params"][key] for row in rows)

    def cost(name: str) -> float | None:
        values = [row[name] for row in rows]
        return None if None in values else fmean(values, [row["n"] for row in rows])

    changed: JsonRow = {
        "trial": None,
        "grid": {key: value for key, value in rows[0]["grid"].items() if key not in keys},
        "params": rows[0]["params"]
        and {key: value for key, value in rows[0]["params"].items() if is_shared(key)},
        "n": sum(row["n"] for row in rows),
        **{split: _summary(parts, split) for split in SPLITS},
        "phase": "search" if any(row["phase"] == "search" for row in rows) else rows[0]["phase"],
        **{name: cost(name) for name in COSTS},
        "lost": sum(part.row["lost"] for part in parts),
        "stale": next((part.row["stale"] for part in parts if part.row["stale"]), None),
        "final": all(part.final for part in parts),
        "objectives": None,
        "over": {key: json_safe([part.settings.get(key) for part in parts]) for key in keys},
    }
    return rows[0] | changed


def _summary(parts: list[Standing], split: Evaluated) -> dict[str, Any] | None:
    having = [(part.results, part.winner) for part in parts if part.winner and part.has_figure]
    if not having or not all(part.row[split] for part in parts if part.has_figure):
        return None
    rows = [results.metrics(run, split) for results, winner in having for run in winner.runs]
    return {name: mean_and_sem([row.get(name) for row in rows]) for name in rows[0]}


def averages_text(cells: Sequence[Standing]) -> str:
    """Returns a sentence for a caption, or nothing if no cell is an average."""
    merged = [cell for cell in cells if isinstance(cell, Average)]
    if not merged:
        return ""
    axes = joined([merged[0].axis_words(key) for key in merged[0].row["over"]])
    fewest, most = min(len(cell.parts) for cell in merged), max(len(cell.parts) for cell in merged)
    count = f"{fewest} to {most}" if fewest < most else most
    return f" Averaged over {count} values of {axes}, with all their runs pooled."
