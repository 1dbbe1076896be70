"""The first objective against each further one: each search's trials and Pareto front, and untuned cells."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from search_spaces.tuning import tuned_key
from sweeper.metrics import COSTS
from sweeper.reporting.caveats import where_tuned
from sweeper.reporting.figures import canvas
from sweeper.reporting.figures.canvas import COLUMN_WIDTH, TEXT_WIDTH, Plot
from sweeper.reporting.figures.grouping import benchmark_heading, ended_trials, objective_value
from sweeper.reporting.figures.palette import Palette, Style
from sweeper.reporting.figures.sheet import Sheet, Trace
from sweeper.reporting.figures.subset import across_benchmarks, some_benchmarks
from sweeper.reporting.standings import Standing, by_benchmark
from sweeper.reporting.words import axis_title, direction, joined, listed
from sweeper.store.naming import value_text

_MOST_BENCHMARKS, _MOST_EXPLAINED = 6, 12
# Where a trial's number may stand, in points from its marker, and how much room it takes.
_OFFSETS = ((0, 6), (0, -7), (8, 0), (-8, 0), (7, 6), (-7, 6), (7, -7), (-7, -7))
_NUMBER_WIDTH, _NUMBER_HEIGHT = 7, 5.5

Point = tuple[float, float]
Trials = dict[int, Point]  # by their numbers


def plots(cells: list[Standing], palette: Palette) -> Iterator[Plot]:
    searches = defaultdict(list)
    for cell in cells:
        first, *others = cell.results.objectives
        for second in others:
            searches[first, second, where_tuned(cell.results)].append(cell)
    taken = set()
    for index, ((first, second, where), own) in enumerate(searches.items()):
        # Trials that were scored on other data, or on fewer tasks, do not compare.
        benchmarks = by_benchmark(own)
        rivals = [cell for cell in cells if cell.benchmark_name in benchmarks]
        alike = (cell for cell in rivals if where_tuned(cell.results) == where)
        trials = {cell: found for cell in alike if (found := _trials(cell, second, first))}
        if len({point for each in trials.values() for point in each.values()}) > 1:
            name = f"pareto-{second}" + f"-{index + 1}" * (second in taken)
            taken.add(second)
            yield _drawn(
                name, trials, second, first, palette, [cell for cell in rivals if cell not in trials]
            )


def _trials(cell: Standing, x: str, y: str) -> Trials:
    if not {x, y} <= {*cell.results.fields, *COSTS}:
        return {}
    complete = {number: trial for number, trial in ended_trials(cell).items() if trial.complete}
    points = {
        number: (objective_value(cell, trial, x), objective_value(cell, trial, y))
        for number, trial in complete.items()
    }
    return {number: point for number, point in points.items() if math.isfinite(sum(point))}


def _drawn(
    name: str, trials: dict[Standing, Trials], x: str, y: str, palette: Palette, absent: list[Standing]
) -> Plot:
    benchmarks, groups = some_benchmarks(list(trials), _MOST_BENCHMARKS), by_benchmark(trials)
    lines = defaultdict(list)
    for cell in (cell for benchmark in benchmarks.kept for cell in groups[benchmark]):
        lines[cell.name_in_benchmark].append(cell)
    drawn = across_benchmarks(lines, canvas.MOST_LINES, "cells")
    styles = palette.styles({line: lines[line][0] for line in drawn.kept})
    headings = [benchmark_heading(groups[benchmark][0]) for benchmark in benchmarks.kept]
    sheet = Sheet(headings, 2, 2.1, TEXT_WIDTH if headings[1:] else COLUMN_WIDTH)
    across, up = (next(iter(trials)).results.describe(objective) for objective in (x, y))
    handles, named = dict[str, Any](), list[str]()
    for panel, benchmark in zip(sheet.grid, benchmarks.kept, strict=True):
        numbers = []
        for cell in (cell for cell in groups[benchmark] if cell.name_in_benchmark in styles):
            style, front = styles[cell.name_in_benchmark], _front(cell, trials[cell])
            handles[sheet.search_name_of(cell)] = _draw_cell(sheet, panel, cell, trials[cell], front, style)
            if cell.cell.trials > 1:
                numbers += [(number, point, style.colour) for number, point in front.items()]
                named += [_settings_text(cell, number) for number in front]
        panel.margins(0.08)
        panel.locator_params(axis="x", nbins=4)
        if x in COSTS:
            panel.xaxis.set_major_formatter(EngFormatter(sep="") if x != "seconds" else "{x:g}")
        panel.grid()
        sheet.fit_scale([panel], up)
        _number(sheet, panel, numbers)
    sheet.name_panels([""] * len(headings), axis_title(across, "validation"), axis_title(up, "validation"))
    sheet.add_legend(handles)
    subject = f"Validation {up.label} against {across.label}.{direction(up)}"
    note = f" The trials are {'; '.join(named)}." * (0 < len(named) <= _MOST_EXPLAINED)
    if absent:
        note += f" Without comparable values on validation data: {listed([cell.name for cell in absent])}."
    return sheet.finish(name, subject, note + drawn.note + benchmarks.note)


def _front(cell: Standing, trials: Trials) -> Trials:
    """Returns the trials that the cell's own search kept, from left to right."""
    kept = [each.trial for each in cell.results.fronts[cell.cell.number] if each.trial in trials]
    return {number: trials[number] for number in sorted(kept, key=trials.__getitem__)}


def _draw_cell(sheet: Sheet, panel: Axes, cell: Standing, trials: Trials, front: Trials, style: Style) -> Any:
    """Returns the handle for the legend."""
    sheet.traces += [
        Trace(panel, f"trial {number} of {cell.name}", *point, style.colour)
        for number, point in trials.items()
    ]
    if beaten := [point for number, point in trials.items() if number not in front]:
        panel.plot(*zip(*beaten, strict=True), style.marker, color=style.colour, alpha=0.3, mew=0)
        sheet.say("A faint marker is a trial that another trial of its cell beats or equals.")
    points = [x for x, _ in front.values()], [y for _, y in front.values()]
    if cell.cell.trials == 1:
        sheet.say("A hollow marker is a cell that tunes nothing.")
        return panel.plot(*points, style.marker, color=style.colour, mfc="none", ms=4.5)[0]
    # With three objectives, the front is not a line in the plane of two.
    if len(front) > 1 and len(cell.results.objectives) == 2:
        sheet.say("A line joins the trials of a cell's Pareto front.")
        return panel.plot(*points, **style.line)[0]
    if len(front) > 1:
        sheet.say(f"Full markers are a cell's Pareto front in {joined(_objective_labels(cell))}.")
    return panel.plot(*points, style.marker, color=style.colour)[0]


def _objective_labels(cell: Standing) -> list[str]:
    return [cell.results.describe(objective).label for objective in cell.results.objectives]


def _number(sheet: Sheet, panel: Axes, trials: list[tuple[int, Point, str]]) -> None:
    """Writes each trial's number on the side of its marker that has most room."""
    panel.autoscale_view()
    size = 72 * sheet.panel_inches, 72 * 1.9
    spots = [(panel.transScale + panel.transLimits).transform(point) * size for _, point, _ in trials]
    taken = list(spots)

    def room(spot: Any) -> float:
        gaps = (abs(spot - other) / (_NUMBER_WIDTH, _NUMBER_HEIGHT) for other in taken)
        return float(min(1, *map(max, gaps)))

    for (number, point, colour), spot in zip(trials, spots, strict=True):
        offset = max(_OFFSETS, key=lambda offset: room(spot + offset))
        taken.append(spot + offset)
        options: dict[str, Any] = {
            "textcoords": "offset points",
            "ha": "center",
            "va": "center",
            "in_layout": False,
        }
        panel.annotate(str(number), point, offset, color=colour, **options)
        sheet.say("Numbers are those of the trials.")


def _settings_text(cell: Standing, trial: int) -> str:
    """Returns a text such as "3 of er (memory 422)"."""
    params = cell.results.trials(cell.cell.number)[trial][0].params
    keys = [
        key for axis in cell.results.points[cell.cell.number][trial] if (key := tuned_key(axis)) in params
    ]
    settings = ", ".join(f"{cell.axis_words(key, keys)} {value_text(params[key], 3)}" for key in keys)
    return f"{trial} of {cell.name} ({settings})" if settings else f"{trial} of {cell.name}"
