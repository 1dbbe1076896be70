"""Rivals side by side over the course of training: their metric so far, their loss, and what they log."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from sweeper.reporting.contests import Contest, contests
from sweeper.reporting.curves import mean_curve, mean_of_defined, progress, task_ends
from sweeper.reporting.figures import canvas
from sweeper.reporting.figures.canvas import Plot
from sweeper.reporting.figures.grouping import benchmark_heading, has_value, over_seeds
from sweeper.reporting.figures.palette import Palette, Style
from sweeper.reporting.figures.periods import is_timed, label_tasks, task_word
from sweeper.reporting.figures.scales import exploded
from sweeper.reporting.figures.sheet import Sheet, Trace
from sweeper.reporting.figures.subset import across_benchmarks, of_each_benchmark
from sweeper.reporting.standings import Standing, axes_of, benchmark_axes, by_benchmark, is_name
from sweeper.reporting.words import direction, listed, percent_sign
from trainers import BUILT_IN, RESTRAINT, Metric

_MOST_LOGS = 12
# By the headline's summary: the end of the figure's name, its axis and its caption.
_SO_FAR = ("so-far", "test {metric} so far", "Mean test {metric} on the {task}s learned so far.")
_ON_THE_NEW = (
    "on-new-tasks",
    "test {metric} on the new {task}",
    "Test {metric} on each {task} when it has just been learned.",
)
_ON_THE_NEXT = (
    "on-next-tasks",
    "test {metric} on the next {task}",
    "Test {metric} on the next {task}, before it is learned.",
)
_COURSES = {"_learning": _ON_THE_NEW, "_next": _ON_THE_NEXT, "_next_worst": _ON_THE_NEXT}

Series = tuple[NDArray[Any], NDArray[Any]]  # x, and a row of y for each seed


@dataclass(frozen=True, eq=False)
class _Panel:
    """A set of rivals."""

    shared: list[str]  # the axes on which they agree
    lines: dict[str, Standing]  # by their names

    @property
    def cells(self) -> list[Standing]:
        return list(self.lines.values())

    @property
    def title(self) -> str:
        having = {key: cell for cell in self.cells for key in self.shared if key in cell.place.texts}
        return ", ".join(having[key].described([key]) for key in self.shared if key in having)


@dataclass(frozen=True)
class _Quantity:
    """What a figure shows over the course of training."""

    metric: Metric
    is_in: Callable[[Standing], bool]  # a quick test, as a series is worked out only if it is drawn
    series_of: Callable[[Standing], Series | None]
    is_headline: bool = False  # it then has bands, and the marks of the headline
    is_a_log: bool = False


@dataclass(frozen=True)
class _Drawn:
    sheet: Sheet
    panels: list[_Panel]
    note: str  # on what is left out

    @property
    def cells(self) -> list[Standing]:
        return [cell for panel in self.panels for cell in panel.cells]

    def name_axes(self, x: str, y: str) -> None:
        self.sheet.name_panels([panel.title for panel in self.panels], x, y)


def plots(cells: list[Standing], palette: Palette | None = None) -> Iterator[Plot]:
    palette, rivals = palette or Palette(cells), _rivals(cells)
    metric, summary = cells[0].headline_parts
    if not summary.startswith("_next"):  # on a time stream, the next period matters most
        ahead = [replace(cell, headline=f"{metric}_next") for cell in cells if is_timed(cell)]
        yield from course(ahead, palette) if ahead else ()
    yield from course(cells, palette)
    yield from _stability_gap(cells, rivals, palette)
    yield from _logs(cells, rivals, palette)


def course(cells: list[Standing], palette: Palette) -> Iterator[Plot]:
    """Draws the cells' headline after each task."""
    name, summary = cells[0].headline_parts
    metric, (ending, title, subject) = cells[0].results.describe(name), _COURSES.get(summary, _SO_FAR)
    quantity = _Quantity(metric, has_value, _after_each_task, is_headline=True)
    if not (drawn := _drawn(_rivals(cells), quantity, palette)):
        return
    words, is_next = {"metric": metric.label, "task": task_word(drawn.cells)}, summary.startswith("_next")
    x = "tasks learned"
    if words["task"] == "period":
        x = "predicted period" if is_next else "last period learned"
        for axes, panel in zip(drawn.sheet.grid, drawn.panels, strict=True):
            label_tasks(axes.xaxis, panel.cells[0], drawn.sheet.panel_inches, shift=0 if is_next else 1)
    drawn.name_axes(x, title.format(**words) + percent_sign(metric))
    file = f"{'accuracy' if name == 'acc' else name}-{ending}"
    yield drawn.sheet.finish(file, subject.format(**words) + direction(metric), drawn.note, cells)


def _stability_gap(cells: list[Standing], rivals: list[_Panel], palette: Palette) -> Iterator[Plot]:
    quantity = _Quantity(BUILT_IN["acc"], lambda cell: cell.mean("min_acc") is not None, _on_the_first_task)
    if not (drawn := _drawn(rivals, quantity, palette)):
        return
    for axes, panel in zip(drawn.sheet.grid, drawn.panels, strict=True):
        first, *others = (task_ends(cell.records[0], cell.row["params"]) for cell in panel.cells)
        if all(each == first for each in others):
            drawn.sheet.mark_task_ends(axes, *first)
            axes.grid(False, axis="x")
    drawn.name_axes("training step", "test accuracy on the first task (%)")
    subject = (
        f"Test accuracy on the first task while the later ones are learned{over_seeds(drawn.cells)}. "
        "A fall and recovery after a task begins is the stability gap. "
        "A fall between two evaluations goes unseen."
    )
    yield drawn.sheet.finish("stability-gap", subject, drawn.note, cells)


def _logs(cells: list[Standing], rivals: list[_Panel], palette: Palette) -> Iterator[Plot]:
    logged: dict[str, set[Standing]] = defaultdict(set)
    for cell in cells:
        for name in (name for record in cell.records for name in record.get("logs", {})):
            logged[name].add(cell)
    names = sorted(logged, key=lambda name: name != "loss")
    rest = f" Not drawn: {listed(names[_MOST_LOGS:])}." * bool(names[_MOST_LOGS:])
    for name, file in canvas.file_names("log", names[:_MOST_LOGS]).items():
        title = "training loss" if name == "loss" else name.replace("_", " ")
        metric = Metric(name, title, higher_is_better=False)
        quantity = _Quantity(metric, logged[name].__contains__, partial(_log, name), is_a_log=True)
        if drawn := _drawn(rivals, quantity, palette):
            drawn.name_axes("training step", title)
            subject = "Training loss" if name == "loss" else f"The logged value “{title}”"
            subject += f" by step{over_seeds(drawn.cells)}."
            if name == RESTRAINT:
                subject += " It estimates the share of the weights' movement that the penalty prevented."
            yield drawn.sheet.finish(file, subject, drawn.note + rest, cells)


def _rivals(cells: list[Standing]) -> list[_Panel]:
    apart, axes = benchmark_axes(cells), axes_of(cells)

    def name_of(cell: Standing, contest: Contest) -> str:
        keys = (key for key in cell.place.own if key in axes or (is_name(key) and key != "sweep"))
        return contest.name_of(cell, [key for key in keys if key not in apart])

    return [
        _Panel(list(contest.shared), {name_of(cell, contest): cell for cell in contest.cells})
        for group in by_benchmark(cells).values()
        for contest in contests(group)
    ]


def _only(panels: list[_Panel], keeps: Callable[[str, Standing], bool]) -> list[_Panel]:
    """Returns the panels with some of their lines. Panels that are left with the same lines become one."""
    found = {}
    for panel in panels:
        if lines := {name: cell for name, cell in panel.lines.items() if keeps(name, cell)}:
            found[tuple(lines.values())] = _Panel(panel.shared, lines)
    return list(found.values())


def _drawn(rivals: list[_Panel], quantity: _Quantity, palette: Palette) -> _Drawn | None:
    """Returns a figure that only lacks its axes' names, or None if it would be empty."""
    having = _only(rivals, lambda _, cell: quantity.is_in(cell))
    shown = of_each_benchmark({panel: panel.cells for panel in having}, canvas.MOST_PANELS, "panels")
    chosen = across_benchmarks(lines := _lines(shown.kept), canvas.MOST_LINES, "lines")
    series = {
        cell: found for name in chosen.kept for cell in lines[name] if (found := quantity.series_of(cell))
    }
    if not (panels := _only(shown.kept, lambda name, cell: name in chosen.kept and cell in series)):
        return None
    # Lines that this figure lacks keep their styles free, so that the others look as they do in the rest.
    every = _lines(rivals)
    styled = every if len(every) <= canvas.MOST_LINES else chosen.kept
    styles = palette.styles({name: every[name][0] for name in styled})
    sheet, handles = Sheet([benchmark_heading(panel.cells[0]) for panel in panels]), {}
    for axes, panel in zip(sheet.grid, panels, strict=True):
        for name, cell in panel.lines.items():
            handles[name] = _line(sheet, axes, cell, series[cell], styles[name], quantity.is_headline)
        canvas.whole_ticks(axes.xaxis)
        axes.grid()
    sheet.fit_scales(quantity.metric, _with_exploded_loss(list(series)) if quantity.is_a_log else None)
    sheet.add_legend({name: handles[name] for name in styles if name in handles})
    return _Drawn(sheet, panels, chosen.note + shown.note)


def _with_exploded_loss(cells: list[Standing]) -> set[str]:
    """Returns the names of the lines whose loss exploded. A large penalty alone may be intended."""
    names = set[str]()
    for group in by_benchmark(cells).values():
        losses = {cell.name: series[1].mean(0) for cell in group if (series := _log("loss", cell))}
        names |= exploded(losses, higher_is_better=False)
    return names


def _lines(panels: list[_Panel]) -> dict[str, list[Standing]]:
    lines: dict[str, list[Standing]] = {}
    for name, cell in (line for panel in panels for line in panel.lines.items()):
        lines.setdefault(name, []).append(cell)
    return lines


def _line(sheet: Sheet, panel: Axes, cell: Standing, series: Series, style: Style, is_headline: bool) -> Any:
    x, seeds = series
    # A metric may be undefined for some seeds, but a log that is not finite in one must show as a gap.
    mean, sem = mean_of_defined(seeds) if is_headline else seeds.mean(0), np.zeros(len(x))
    if is_headline and len(seeds) > 1:
        sem = seeds.std(0, ddof=1) / np.sqrt(len(seeds))
        sheet.band(panel, x, mean, sem, style.colour)
    sheet.traces.append(Trace(panel, cell.name, x, mean, style.colour, sem))
    last = np.flatnonzero(np.isfinite(mean))[-1]
    sheet.mark(panel, sheet.marks_of(cell, is_headline), x[last], mean[last], style.colour)
    every = 1 if len(x) <= 20 else len(x) // 6
    return panel.plot(x, mean, markevery=every, lw=1.1 if is_headline else 0.8, **style.line)[0]


def _after_each_task(cell: Standing) -> Series | None:
    seeds = np.array([progress(record["test"], *cell.headline_parts) for record in cell.records], dtype=float)
    if np.isfinite(seeds).any(0).sum() < 2:
        return None
    return np.arange(1, seeds.shape[1] + 1), cell.metric.scale * seeds


def _on_the_first_task(cell: Standing) -> Series | None:
    """Returns the accuracy from the end of the first task on."""
    if not (curve := mean_curve(cell.records, cell.row["params"])):
        return None
    start = np.flatnonzero(curve.tasks == 0)[-1]
    return curve.steps[start:], cell.results.describe("acc").scale * curve.values[None, start:, 0]


def _log(name: str, cell: Standing) -> Series | None:
    """Returns the log at the first seed's steps. Seeds whose tasks differ in size log at other steps."""
    logs = [points for record in cell.records if (points := record.get("logs", {}).get(name))]
    seeds = [np.array([(point["step"], point["value"]) for point in each], dtype=float).T for each in logs]
    if not seeds:
        return None
    x = seeds[0][0]
    rows = np.array([y if np.array_equal(steps, x) else np.interp(x, steps, y) for steps, y in seeds])
    return (x, rows) if np.isfinite(rows.mean(0)).sum() > 1 else None
