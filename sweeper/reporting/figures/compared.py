"""The cells against each other: along each numeric axis, over two axes, and in rank order."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from sweeper.reporting.figures import canvas
from sweeper.reporting.figures.canvas import Plot
from sweeper.reporting.figures.grouping import (
    AxisValues,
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
from sweeper.reporting.figures.heatmap import heatmap
from sweeper.reporting.figures.labels import fitted, inches_of
from sweeper.reporting.figures.palette import Palette, Style
from sweeper.reporting.figures.ranking import ranking
from sweeper.reporting.figures.scales import exploded
from sweeper.reporting.figures.sheet import Sheet, Trace
from sweeper.reporting.figures.subset import across_benchmarks
from sweeper.reporting.standings import Standing, benchmark_axes, headline_words
from sweeper.reporting.words import axis_title, direction, listed

_MOST_ROWS, _MOST_AXES, _MOST_ROWS_OF_CROSSES = 6, 4, 4

Lines = dict[str, list[Standing]]  # by their names
Rows = dict[tuple[str, str], Lines]  # by their benchmark's heading and their title


def plots(cells: list[Standing], palette: Palette | None = None) -> Iterator[Plot]:
    palette, axes = palette or Palette(cells), distinguishing_axes(cells)
    rows_along = {key: _rows(key, cells, axes) for key in axes if is_quantity(key, axes)}
    # A line needs two points.
    keys = [key for key, rows in rows_along.items() if any(_has_a_line(key, each) for each in rows.values())]
    for key, name in canvas.file_names("against", keys[:_MOST_AXES]).items():
        yield _along(key, name, rows_along[key], axes, palette)
    yield from heatmap(cells)
    yield from ranking(cells, palette)


def _rows(key: str, cells: list[Standing], axes: AxisValues) -> Rows:
    """Makes a row of panels for each benchmark or else each model, and a line for each mix of other axes."""
    others, apart = [other for other in axes if other != key], benchmark_axes(cells)
    few = [other for other in others if len(axes[other]) <= _MOST_ROWS]
    by_row = [
        other for other in others if other in apart or (other in few and other.startswith("benchmark."))
    ]
    if not by_row and {"label", "method.name"} & set(others):
        models = [other for other in few if other.startswith("model.")]
        by_row = [other for other in models if all(other in cell.place.own for cell in cells)][:1]
    has_heading, rows = key not in apart, {}
    for group in by_axes(cells, by_row).values():
        [title] = by_axes(group, [other for other in by_row if not (has_heading and other in apart)])
        lines = by_axes(group, [other for other in others if other not in by_row])
        rows[benchmark_heading(group[0]) * has_heading, title] = lines
    return rows


def _has_a_line(key: str, lines: Lines) -> bool:
    on_axis = ([cell for cell in line if is_on(cell, key)] for line in lines.values())
    return any(
        len({cell.settings[key] for cell in line}) > 1 and any(map(has_value, line)) for line in on_axis
    )


def _cells_of(lines: Lines) -> list[Standing]:
    return [cell for line in lines.values() for cell in line]


def _along(key: str, name: str, rows: Rows, axes: AxisValues, palette: Palette) -> Plot:
    drawable = {row: _cells_of(lines) for row, lines in rows.items() if _has_a_line(key, lines)}
    shown = across_benchmarks(drawable, _MOST_ROWS, "rows")
    lines: Lines = {}
    for row in shown.kept:
        for line, members in rows[row].items():
            lines.setdefault(line, []).extend(members)
    absent = [cell for cell in _cells_of(lines) if not is_on(cell, key)]
    lines = {
        line: each
        for line, each in lines.items()
        if any(is_on(cell, key) or has_value(cell) for cell in each)
    }
    drawn = across_benchmarks(lines, canvas.MOST_LINES, "lines")
    styles = palette.styles({line: lines[line][0] for line in drawn.kept})
    cells = [cell for line in drawn.kept for cell in lines[line]]
    first, fields = cells[0], [cells[0].headline]
    if (transfer := first.transfer) and any(cell.mean(transfer) is not None for cell in cells):
        fields.append(transfer)
    words, handles = first.axis_words(key, axes), dict[str, Any]()
    sheet = Sheet([heading for heading, _ in shown.kept for _ in fields], 2)
    sheet.name_panels([title for _, title in shown.kept for _ in fields], words)
    panels = iter(sheet.grid)
    for row in shown.kept:
        own = {line: members for line, members in rows[row].items() if line in styles}
        levels = {cell.name: shown_value(cell, cell.headline)[0] for cell in _cells_of(own)}
        texts = {cell.settings[key]: tick_text(cell, key) for cell in drawable[row] if is_on(cell, key)}
        places = _set_places(sheet, row_panels := [next(panels) for _ in fields], texts, words)
        for panel, field in zip(row_panels, fields, strict=True):
            for line, members in own.items():
                handles[line] = _line(sheet, panel, members, key, places, field, styles[line])
            metric = first.results.describe(field)
            sheet.fit_scale([panel], metric, exploded(levels, first.metric.higher_is_better))
            _mark_lost(sheet, panel, own, key, places, styles)
            panel.set_ylabel(fitted([axis_title(metric)], 1.7 if sheet.rows == 1 else 1.2)[0])
    if list(lines) != [""]:
        sheet.add_legend({line or "the rest": handles[line] for line in drawn.kept})
    subject = f"{headline_words(first)}{' and backward transfer' * len(fields[1:])} against {words}."
    without = [", ".join(filter(None, row)) for row in rows if row not in drawable]
    note = drawn.note + shown.note + f" There is no line to draw for {listed(without)}." * bool(without)
    return sheet.finish(name, subject + direction(first.metric), note, absent)


def _set_places(sheet: Sheet, panels: list[Axes], texts: dict[float, str], words: str) -> dict[float, float]:
    """Puts the values' `texts` on the horizontal axis, and returns where each value lies."""
    places, logarithmic = _places(list(texts))
    if logarithmic:
        sheet.say(f"The axis of {words} is logarithmic.")
    ticks = _spaced(places, texts)
    for panel in panels:
        panel.set_xticks([places[value] for value in ticks], [texts[value] for value in ticks])
        panel.grid()
    return places


def _line(
    sheet: Sheet,
    panel: Axes,
    cells: list[Standing],
    key: str,
    places: dict[float, float],
    field: str,
    style: Style,
) -> Any:
    """Draws the cells' values of a field, and returns the handle for the legend."""
    on_axis = sorted((cell for cell in cells if is_on(cell, key)), key=lambda cell: cell.settings[key])
    for cell in on_axis or cells[:1]:
        place = places[cell.settings[key]] if on_axis else min(places.values())
        value, error = shown_value(cell, field)
        if not math.isnan(value):
            sheet.traces.append(Trace(panel, cell.name, place, value, style.colour, error))
            sheet.mark(panel, sheet.marks_of(cell), place, value, style.colour)
    if not on_axis:  # this method lacks the axis, as fine-tuning has no memory
        if cells[0].mean(field) is not None:
            sheet.say("A horizontal line without markers is a method that does not have this setting.")
        return panel.axhline(shown_value(cells[0], field)[0], **style.level)
    values, mean, sem = np.array([(cell.settings[key], *shown_value(cell, field)) for cell in on_axis]).T
    x = np.array([places[value] for value in values])
    on_scale = np.isfinite(values) & ((values != 0) | (not _is_logarithmic(list(places))))
    # A band needs a neighbour.
    banded = np.pad(on_scale & ~np.isnan(mean), 1)
    apart = ~np.isnan(mean) & ~(banded[1:-1] & (banded[:-2] | banded[2:]))
    if not on_scale.all():
        panel.plot(x, mean, ":", color=style.colour, marker=style.marker, markevery=list(~on_scale))
        sheet.say("A dotted line leads to a limit, which lies off the scale.")
    sheet.error_bars(panel, x[apart], mean[apart], style.colour, yerr=sem[apart])
    sheet.band(panel, x[on_scale], mean[on_scale], sem[on_scale], style.colour)
    return panel.plot(x[on_scale], mean[on_scale], markevery=len(x) // 30 + 1, **style.line)[0]


def _mark_lost(
    sheet: Sheet, panel: Axes, lines: Lines, key: str, places: dict[float, float], styles: dict[str, Style]
) -> None:
    count = 0
    for line, cells in lines.items():
        if x := [places[cell.settings[key]] for cell in cells if is_on(cell, key) and is_lost(cell)]:
            canvas.at_foot(panel, x, "x", styles[line].colour, count % _MOST_ROWS_OF_CROSSES)
            count += 1
    if count:
        canvas.set_foot_apart([panel], min(count, _MOST_ROWS_OF_CROSSES))
        sheet.say("A cross in the grey strip marks where every seed diverged or failed.")


def _is_logarithmic(values: Sequence[float]) -> bool:
    positive = [value for value in values if 0 < value < math.inf]
    return min(values) >= 0 and len(positive) > 2 and max(positive) >= 10 * min(positive)


def _places(values: Sequence[float]) -> tuple[dict[float, float], bool]:
    """Returns each value's position, and whether the axis is logarithmic. 0 and ∞ may lie past its ends."""
    logarithmic = _is_logarithmic(values)
    places = {
        value: math.log(value) if logarithmic else value
        for value in values
        if math.isfinite(value) and (value or not logarithmic)
    }
    low, high = min(places.values(), default=0), max(places.values(), default=0)
    step = (high - low) / 4 or 1
    return {
        value: places.get(value, high + step if value > 0 else low - step) for value in values
    }, logarithmic


def _spaced(places: dict[float, float], texts: dict[float, str], inches: float = 2) -> list[float]:
    """Returns the values whose labels have room on an axis of that length. The two ends always have."""
    first, *inner, last = sorted(places)
    scale, kept = inches / (places[last] - places[first]), [first]

    def has_room(left: float, right: float) -> bool:
        return (places[right] - places[left]) * scale > (
            inches_of(texts[left]) + inches_of(texts[right])
        ) / 2 + 0.04

    for value in inner:
        if has_room(kept[-1], value) and has_room(value, last):
            kept.append(value)
    return [*kept, last]
