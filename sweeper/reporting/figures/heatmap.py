"""The cells' headline over two axes, with a panel for each benchmark and each value of the other axes."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes

from sweeper.reporting.estimates import decimals_of
from sweeper.reporting.figures import canvas
from sweeper.reporting.figures.canvas import COLUMN_WIDTH, TEXT_WIDTH, Plot
from sweeper.reporting.figures.grouping import (
    are_numbers,
    benchmark_heading,
    by_axes,
    distinguishing_axes,
    has_value,
    is_lost,
    is_on,
    is_quantity,
    shown_value,
    tick_text,
)
from sweeper.reporting.figures.labels import fitted, inches_of
from sweeper.reporting.figures.scales import Scale
from sweeper.reporting.figures.sheet import Sheet
from sweeper.reporting.figures.subset import across_benchmarks, of_each_benchmark
from sweeper.reporting.standings import Standing, benchmark_axes, headline_words
from sweeper.reporting.words import axis_title, direction, listed

_MOST_PANELS = 8
_ROW_INCHES, _COLUMN_INCHES, _ROW_LABEL_INCHES = 0.26, 0.4, 1.3

Panels = dict[tuple[str, str], list[Standing]]  # by their benchmark's heading and their title


def heatmap(cells: list[Standing]) -> Iterator[Plot]:
    """Draws the first pair of axes that are crossed. Numeric axes come first, and a benchmark's last."""
    axes, apart = distinguishing_axes(cells), benchmark_axes(cells)
    # Only shares have the same units on every benchmark.
    usable = [key for key in axes if key not in apart or cells[0].metric.percent]
    usable.sort(key=lambda key: (not is_quantity(key, axes), key in apart, -len(axes[key])))
    for first, second in itertools.combinations(usable, 2):
        down, across = (second, first) if is_quantity(first, axes) else (first, second)
        if panels := _crossed_panels(cells, down, across, apart):
            x, y = (cells[0].axis_words(key, axes) for key in (across, down))
            yield _drawn(cells, panels, {down: y, across: x}, {down, across}.isdisjoint(apart))
            return


def _crossed_panels(cells: list[Standing], down: str, across: str, apart: list[str]) -> Panels:
    """Returns the panels that are more than one row, one column or a diagonal."""
    if not (placed := [cell for cell in cells if is_on(cell, down) and is_on(cell, across)]):
        return {}
    others = [key for key in distinguishing_axes(placed) if key not in (down, across)]
    has_heading, panels = {down, across}.isdisjoint(apart), {}
    for group in by_axes(placed, others).values():
        if len(group) > max(len(_in_order(group, key)) for key in (down, across)) and any(
            map(has_value, group)
        ):
            [title] = by_axes(group, [key for key in others if not (has_heading and key in apart)])
            panels[benchmark_heading(group[0]) * has_heading, title] = group
    return panels


def _drawn(cells: list[Standing], panels: Panels, words: dict[str, str], by_benchmark: bool) -> Plot:
    """Draws the heatmaps. `words` has the names of the vertical axis and the horizontal axis."""
    (down, y), (across, x) = words.items()
    shown = (of_each_benchmark if by_benchmark else across_benchmarks)(panels, _MOST_PANELS, "panels")
    groups, metric = [panels[each] for each in shown.kept], cells[0].metric
    rows, columns = (max(len(_in_order(group, key)) for group in groups) for key in words)
    labels = fitted([tick_text(cell, down) for group in groups for cell in group], _ROW_LABEL_INCHES)
    margin = max(map(inches_of, labels)) + 0.5
    needed = margin + _COLUMN_INCHES * columns
    side_by_side = 2 if groups[1:] and 2 * needed + 0.6 < TEXT_WIDTH else 1
    width = COLUMN_WIDTH if side_by_side == 1 and needed + 0.6 < COLUMN_WIDTH else TEXT_WIDTH
    room = (width - 0.6) / side_by_side - margin
    height = min(0.45 + _ROW_INCHES * rows, 6.4 / math.ceil(len(groups) / side_by_side), 4.5)
    sheet = Sheet([heading for heading, _ in shown.kept], side_by_side, height, width)
    sheet.name_panels([title for _, title in shown.kept], x, y, room + 0.3)
    cells_of = dict(zip(sheet.grid, groups, strict=True))
    for sharing in sheet.colour_groups(metric):
        own = [cell for panel in sharing for cell in cells_of[panel]]
        scale = sheet.colour_scale({cell.name: shown_value(cell, cell.headline)[0] for cell in own}, metric)
        decimals = decimals_of(metric, [cell.mean(cell.headline) for cell in own])
        decimals -= metric.percent or (metric.decimals is None and decimals > 0)  # a square has room for less
        fits = room / columns > 0.3 and height / rows > 0.16
        for panel in sharing:
            _shade(sheet, panel, cells_of[panel], down, across, scale, decimals if fits else None)
            _label(panel, _in_order(cells_of[panel], down), _in_order(cells_of[panel], across), height, room)
        sheet.add_colour_bar(sharing[0].images[0], sharing, axis_title(metric))
    crossed = {cell for group in panels.values() for cell in group}
    drawn_names = {cell.name_in_benchmark for cell in crossed}
    without = {
        cell.name if cell.name_in_benchmark in drawn_names else cell.name_in_benchmark: None
        for cell in cells
        if cell not in crossed
    }
    note = f" Not drawn: {listed(list(without))}." * bool(without) + shown.note
    return sheet.finish("heatmap", f"{headline_words(cells[0])} by {y} and {x}.{direction(metric)}", note)


def _shade(
    sheet: Sheet,
    panel: Axes,
    cells: list[Standing],
    down: str,
    across: str,
    scale: Scale,
    decimals: int | None,
) -> None:
    """Draws one panel's heatmap. Without `decimals`, the squares have no numbers."""
    rows, columns = _in_order(cells, down), _in_order(cells, across)
    values, texts = np.full((len(rows), len(columns)), np.nan), {}
    for cell in cells:
        spot = rows.index(tick_text(cell, down)), columns.index(tick_text(cell, across))
        values[spot], text = shown_value(cell, cell.headline)[0], ""
        if is_lost(cell):
            text = "×"
            sheet.say("A cross marks where every seed diverged or failed.")
        elif has_value(cell) and decimals is not None:
            text = canvas.square_text(values[spot], decimals, scale)
        if text := text + sheet.marks_of(cell):
            texts[spot] = text
    canvas.shade(panel, values, scale, texts, cells[0].metric.higher_is_better)


def _label(panel: Axes, rows: list[str], columns: list[str], height: float, width: float) -> None:
    ticks = canvas.thinned(range(len(rows)), max(int(height / _ROW_INCHES), 2))
    panel.set_yticks(ticks, fitted([rows[tick] for tick in ticks], _ROW_LABEL_INCHES))
    ticks = canvas.thinned(range(len(columns)), max(int(width / _COLUMN_INCHES), 2))
    panel.set_xticks(ticks, fitted([columns[tick] for tick in ticks], width / len(ticks), 3))


def _in_order(cells: list[Standing], key: str) -> list[str]:
    values = {tick_text(cell, key): cell.settings[key] for cell in cells}
    return sorted(values, key=values.__getitem__) if are_numbers(values.values()) else list(values)
