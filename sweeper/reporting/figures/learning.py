"""What happens inside a cell's runs: a metric on each task over training, and its matrix."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from numpy.typing import NDArray

from sweeper.metrics import matrix_of
from sweeper.reporting.curves import Curve, mean_curve, mean_of_defined
from sweeper.reporting.estimates import decimals_of
from sweeper.reporting.figures import canvas
from sweeper.reporting.figures.canvas import Plot
from sweeper.reporting.figures.grouping import benchmark_heading, over_seeds
from sweeper.reporting.figures.periods import is_timed, label_tasks, task_word
from sweeper.reporting.figures.scales import PERCENT, Scale
from sweeper.reporting.figures.sheet import Sheet, Trace
from sweeper.reporting.figures.subset import some_cells
from sweeper.reporting.standings import Standing, by_benchmark
from sweeper.reporting.words import axis_title, direction, listed
from trainers import ALWAYS, Metric

_MOST_TASKS, _MOST_NAMED_TASKS = 40, 24


def plots(cells: list[Standing], briefly: bool = False) -> Iterator[Plot]:
    """Yields the learning curves and matrices. `briefly` omits curves that would only repeat the matrices."""
    name = cells[0].headline_parts[0]
    if not (complete := [cell for cell in cells if cell.mean(name) is not None]):
        return
    metric = complete[0].results.describe(name)
    # With one task there is no matrix to speak of, and no line unless it was evaluated on the way.
    several = [cell for cell in complete if _tasks(cell) > 1]
    with_curves = [cell for cell in complete if _has_curve(cell, metric)]
    if with_curves or (several and not briefly):
        yield _curves(
            [cell for cell in complete if _tasks(cell) > 1 or _has_curve(cell, metric)], metric, cells
        )
    if several:
        yield _matrices(several, metric, cells)


def _tasks(cell: Standing) -> int:
    return len(cell.records[0]["test"]["matrix"])


def _has_curve(cell: Standing, metric: Metric) -> bool:
    """Returns whether a cell has a curve of this metric. Only a problem's first metric can have one."""
    return metric.name == ALWAYS[cell.problem][0] and all(each["test"]["curve"] for each in cell.records)


def _task_names(cells: list[Standing]) -> str:
    """Returns sentences that say which site, year or domain each task is."""
    orders: dict[str, list[str]] = {}
    groups = by_benchmark(cells)
    for benchmark, [cell, *_] in groups.items():
        if (names := cell.records[0].get("groups")) and not is_timed(cell):
            order = listed([f"{task}: {name}" for task, name in enumerate(names)], _MOST_NAMED_TASKS)
            orders.setdefault(order, []).append(benchmark)
    return "".join(
        f" The tasks{f' of {listed(names)}' * (len(names) < len(groups))} are {order}."
        for order, names in orders.items()
    )


def _curves(drawable: list[Standing], metric: Metric, among: list[Standing]) -> Plot:
    shown = some_cells(drawable, canvas.MOST_PANELS)
    cells, tasks = shown.kept, max(map(_tasks, shown.kept))
    sheet, units = Sheet(list(map(benchmark_heading, cells))), []
    colours = ScalarMappable(
        Normalize(-0.5, tasks - 0.5), ListedColormap(colormaps["plasma"](np.linspace(0, 0.82, tasks)))
    )
    for panel, cell in zip(sheet.grid, cells, strict=True):
        curve = mean_curve(cell.records, cell.row["params"]) if _has_curve(cell, metric) else None
        x, learning, values = _points(cell, curve, metric)
        for task in canvas.thinned(range(int(learning.max()) + 1), _MOST_TASKS):
            begun, colour = learning >= task, colours.to_rgba(np.array(task))
            panel.plot(x[begun], values[begun, task], color=colour, marker="o" if len(x) <= 25 else "", ms=2)
            sheet.traces.append(Trace(panel, cell.name, x[begun], values[begun, task], colour))
        if _tasks(cell) > _MOST_TASKS:
            sheet.say("For a long stream, only evenly spaced tasks are drawn.")
        if curve:
            sheet.mark_task_ends(panel, curve.ends, curve.exact)
            panel.set_xlim(left=0)
            canvas.whole_ticks(panel.xaxis)
        else:
            label_tasks(panel.xaxis, cell, sheet.panel_inches - 0.2)
        units.append("training step" if curve else f"after learning {task_word([cell])}")
        panel.grid(axis="y")
    sheet.fit_scales(metric)
    alike = len(set(units)) == 1
    sheet.name_panels(list(map(sheet.name_of, cells)), units[0] * alike, axis_title(metric))
    for panel, unit in zip(sheet.grid, [] if alike else units, strict=False):
        panel.set_xlabel(unit)
    word = task_word(cells) if len(sheet.blocks) == 1 else "task"
    if tasks > 1:
        bar = sheet.add_colour_bar(colours, sheet.grid, word)
        if word == "period":
            label_tasks(bar.yaxis, cells[0], 1.2)
        else:
            canvas.whole_ticks(bar.yaxis, 10)
    subject = f"Each {word}'s test {metric.label} from when it is learned{over_seeds(cells)}."
    return sheet.finish("tasks", subject + direction(metric), _task_names(cells) + shown.note, among)


def _points(
    cell: Standing, curve: Curve | None, metric: Metric
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Returns each point's place, the task that is being learned there, and the values as they are shown."""
    if curve:
        return curve.steps, curve.tasks, metric.scale * curve.values
    matrix = _mean_matrix(cell, metric)
    return np.arange(len(matrix)), np.arange(len(matrix)), matrix


def _matrices(drawable: list[Standing], metric: Metric, among: list[Standing]) -> Plot:
    shown = some_cells(drawable, canvas.MOST_PANELS)
    cells, is_large = shown.kept, len(shown.kept) in (1, 2, 4)
    sheet = Sheet(list(map(benchmark_heading, cells)), height=2.1 if is_large else 1.45)
    word = task_word(cells)
    sheet.name_panels(list(map(sheet.name_of, cells)), f"evaluated on {word}", f"after learning {word}")
    cell_of, side = (
        dict(zip(sheet.grid, cells, strict=True)),
        {1: 1.9, 2: 1.9, 3: 1.1}.get(sheet.columns, 0.8),
    )
    for panels in sheet.colour_groups(metric):
        own = [cell_of[panel] for panel in panels]
        matrices = {cell.name: _mean_matrix(cell, metric) for cell in own}
        scale = PERCENT if metric.percent else sheet.colour_scale(matrices, metric)
        decimals = decimals_of(metric, [cell.mean(metric.name) for cell in own])
        for panel, cell in zip(panels, own, strict=True):
            matrix = matrices[cell.name]
            texts = _numbers(matrix, side / max(matrix.shape), metric, decimals, scale)
            image = canvas.shade(panel, matrix, scale, texts, metric.higher_is_better)
            if np.isnan(matrix).any():
                sheet.say("A square is blank where the value is undefined or was not measured.")
            for axis in (panel.xaxis, panel.yaxis):
                label_tasks(axis, cell, side)
        sheet.add_colour_bar(image, panels, axis_title(metric))
    for block in sheet.blocks:
        canvas.label_rows_once(block)
    subject = f"Test {metric.label} on each {word} after learning each {word}{over_seeds(cells)}."
    return sheet.finish("matrices", subject + direction(metric), _task_names(cells) + shown.note, among)


def _numbers(
    matrix: NDArray[Any], inches: float, metric: Metric, decimals: int, scale: Scale
) -> dict[tuple[int, int], str]:
    """Returns the squares' texts with three significant digits or two, if these fit.

    A table's `decimals` give four digits, or three in a metric such as AUROC.
    """
    dropped = [2] if metric.percent else [1] if metric.decimals else [1, 2]
    tries = (canvas.numbers_in(matrix, inches, max(decimals - each, 0), scale) for each in dropped)
    return next(filter(None, tries), {})


def _mean_matrix(cell: Standing, metric: Metric) -> NDArray[Any]:
    matrices = [matrix_of(record["test"], metric.name) for record in cell.records]
    return mean_of_defined(metric.scale * np.array(matrices, dtype=float))
