"""Sorts cells into a figure's panels and lines, and reads their values in the units of an axis."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from sweeper.reporting.standings import Standing, axes_of
from sweeper.search.evidence import Outcome, mean_value
from sweeper.store.selection import outcomes

AxisValues = dict[str, list[Any]]  # by the axis's key


def benchmark_heading(cell: Standing) -> str:
    """Returns the name of the cell's benchmark, or nothing where the report has only that benchmark."""
    return cell.benchmark_name if cell.name != cell.name_in_benchmark else ""


def by_axes(cells: Iterable[Standing], keys: list[str]) -> dict[str, list[Standing]]:
    """Groups the cells by their values on these axes, under names such as "er, width 16"."""
    groups = defaultdict(list)
    for cell in cells:
        own = (key for key in keys if key in cell.place.own or key.startswith("benchmark."))
        groups[cell.described(own)].append(cell)
    return groups


def distinguishing_axes(cells: list[Standing]) -> AxisValues:
    """Returns the cells' axes. The sweep is left out if it adds nothing, so a line can join sweeps."""
    axes = axes_of(cells)
    rest = {key: values for key, values in axes.items() if key != "sweep"}
    says_all = all(cell.place.own == cell.place.columns for cell in cells)
    return rest if says_all and len(by_axes(cells, list(rest))) == len(cells) else axes


def are_numbers(values: Iterable[Any]) -> bool:
    return all(type(value) in (int, float) for value in values)


def is_quantity(key: str, axes: AxisValues) -> bool:
    """Returns whether a line along this axis is meaningful. A seed is a number, but not a quantity."""
    return are_numbers(axes[key]) and key != "benchmark.seed"


def is_on(cell: Standing, key: str) -> bool:
    return key in cell.place.texts


def tick_text(cell: Standing, key: str) -> str:
    text = cell.place.texts[key]
    return {"inf": "∞", "true": "on", "false": "off"}.get(text, text)


def has_value(cell: Standing) -> bool:
    return cell.mean(cell.headline) is not None


def is_lost(cell: Standing) -> bool:
    """Returns whether every seed diverged or failed."""
    return not cell.has_figure and cell.why_no_figure != "pending"


def over_seeds(cells: Iterable[Standing]) -> str:
    """Returns the end of a caption's sentence, if any of the cells has several seeds."""
    return ", as a mean over the seeds" * any(cell.records[1:] for cell in cells)


def shown_value(cell: Standing, field: str) -> tuple[float, float]:
    """Returns the mean and its standard error in the units of an axis. The mean is NaN if there is none."""
    metric, mean = cell.results.describe(field), cell.mean(field)
    stored = math.nan if mean is None else mean, cell.sem(field) or 0
    # Rounding leaves a transfer of 1e-17 points where there is none, and an axis would magnify that.
    mean, sem = (0.0 if metric.percent and abs(value) < 1e-12 else metric.scale * value for value in stored)
    return mean, sem


def ended_trials(cell: Standing) -> dict[int, Outcome]:
    return outcomes(cell.results.trials(cell.cell.number))


def objective_value(cell: Standing, trial: Outcome, objective: str) -> float:
    """Returns a trial's value on validation data in the units of an axis, or NaN if it has none."""
    value = mean_value(trial.seeds, objective)
    return math.nan if value is None else cell.results.describe(objective).scale * value
