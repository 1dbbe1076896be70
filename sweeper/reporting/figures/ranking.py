"""The cells in the order of their headline, with a panel for each benchmark."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes

from sweeper.reporting.figures.canvas import COLOURS, COLUMN_WIDTH, TEXT_WIDTH, Plot
from sweeper.reporting.figures.grouping import benchmark_heading, has_value, shown_value
from sweeper.reporting.figures.labels import inches_of
from sweeper.reporting.figures.palette import Palette
from sweeper.reporting.figures.sheet import Sheet, Trace
from sweeper.reporting.figures.subset import some_cells
from sweeper.reporting.standings import Standing, by_benchmark, headline_words
from sweeper.reporting.words import axis_title, direction

_MOST_CELLS, _MOST_WITH_LONG_NAMES = 30, 20
_LABEL_INCHES, _SHORT_LABEL_INCHES = 3.2, 1.4


def ranking(cells: list[Standing], palette: Palette) -> Iterator[Plot]:
    if len(cells) < 2 or not any(map(has_value, cells)):
        return
    # Where the cells differ only in their benchmark, one panel has them all, in the order of the spec.
    alone = len(by_benchmark(cells)) == len(cells)
    longest = max(inches_of(cell.name if alone else cell.name_in_benchmark) for cell in cells)
    is_short, is_long = longest < _SHORT_LABEL_INCHES, longest > _LABEL_INCHES - 0.1
    shown = some_cells(cells, _MOST_WITH_LONG_NAMES if is_long else _MOST_CELLS)
    ranked = [sorted(each, key=lambda cell: -cell.merit) for each in by_benchmark(shown.kept).values()]
    groups = [shown.kept] if alone else ranked
    height = max(map(len, groups)) * (0.27 if is_long else 0.15) + 0.35 * (len(groups) > 1)
    width = COLUMN_WIDTH if is_short and len(groups) == 1 else TEXT_WIDTH
    headings = ["" if alone else benchmark_heading(group[0]) for group in groups]
    sheet = Sheet(headings, 2 if is_short else 1, height, width)
    metric = cells[0].metric
    for panel, group in zip(sheet.grid, groups, strict=True):
        names = [
            f"{cell.name} {sheet.marks_of(cell)}".rstrip() if alone else sheet.name_of(cell) for cell in group
        ]
        for row, cell in enumerate(group):
            _draw_row(sheet, panel, row, cell, palette.colour_of(cell))
        panel.set_yticks(range(len(group)), sheet.labels(names, _LABEL_INCHES, 2))
        panel.set_ylim(len(group) - 0.4, -0.6)
        panel.locator_params(axis="x", nbins=4, steps=[1, 2, 5, 10])
        panel.grid()
        sheet.fit_scale([panel], metric, axis="x")
    sheet.name_panels([""] * len(groups), axis_title(metric), inches=1.4 if is_short else 2)
    yield sheet.finish("ranking", f"{headline_words(cells[0])}.{direction(metric)}", shown.note)


def _draw_row(sheet: Sheet, panel: Axes, row: int, cell: Standing, colour: str) -> None:
    if not has_value(cell):
        where = panel.get_yaxis_transform()
        panel.text(0.02, row, cell.why_no_value, color=COLOURS[3], va="center", transform=where)
        return
    mean, sem = shown_value(cell, cell.headline)
    panel.plot(mean, row, "o", color=colour)
    sheet.error_bars(panel, mean, row, colour, xerr=np.array([sem]))
    sheet.traces.append(Trace(panel, cell.name, row, mean, colour, sem))
