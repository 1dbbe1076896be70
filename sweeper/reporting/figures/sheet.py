"""A figure being drawn. Whatever draws something that needs explaining also adds that to the caption."""

import itertools
import math
import string
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike, NDArray

from sweeper.reporting.caveats import mark_notes, stale_note, unfinished_note
from sweeper.reporting.figures import canvas
from sweeper.reporting.figures.canvas import Plot
from sweeper.reporting.figures.labels import abridged, fitted, inches_of, wrapped
from sweeper.reporting.figures.scales import Scale, exploded, scale_of
from sweeper.reporting.standings import STALE_MARK, UNFINISHED_MARK, Standing
from sweeper.reporting.words import listed
from trainers import Metric

_LINE_INCHES = 0.125
_MOST_TITLE_LINES, _MOST_NAMED = 4, 4
_MARGIN = 0.08  # of a scale, at each end


@dataclass(frozen=True)
class Trace:
    """A line or a point that was drawn, and that its panel's scale has to suit."""

    panel: Axes
    name: str
    places: ArrayLike  # along the other axis
    values: ArrayLike
    colour: Any
    errors: ArrayLike = 0


class Sheet:
    """A figure with a panel for each name in `benchmarks`. Adjacent panels of a benchmark form a block."""

    def __init__(
        self,
        benchmarks: Sequence[str],
        columns: int = 3,
        height: float | None = None,
        width: float | None = None,
    ) -> None:
        self._benchmarks = benchmarks
        counts = [len(list(block)) for _, block in itertools.groupby(benchmarks)]
        self.figure, self.blocks = canvas.blocks_of_panels(counts, columns, height, width)
        self.grid = [panel for block in self.blocks for panel in block]
        self.rows = 1 + canvas.row_of(self.grid[-1])
        self.columns: int = self.grid[0].get_gridspec().ncols  # type: ignore[union-attr]
        self.traces: list[Trace] = []
        self._sentences: dict[str, None] = {}
        self._marks: dict[Standing, str] = {}
        self._searches: list[Standing] = []
        self._keys: dict[str, str] = {}  # the letters of names that were too long
        self._beyond: dict[str, float] = {}

    @property
    def panel_inches(self) -> float:
        """The approximate width of a panel."""
        return float((self.figure.get_figwidth() - 0.9) / self.columns)

    def say(self, sentence: str) -> None:
        self._sentences[sentence] = None

    def finish(self, name: str, subject: str, note: str = "", among: Sequence[Standing] = ()) -> Plot:
        """Returns the plot. Its caption starts with `subject`, and names cells of `among` with no run."""
        if far := [f"{each} reaches {canvas.short_number(end, 3)}" for each, end in self._beyond.items()]:
            self.say(f"Off the scale: {listed(far)}.")
        keys = [f"({letter}) is {text}." for text, letter in self._keys.items()]
        absent = [cell.name for cell in among if not cell.has_figure]
        names = f"{len(absent):,} cells" if absent[_MOST_NAMED:] else listed(absent)
        missing = [f"Without a complete run on the benchmark: {names}."] * bool(absent)
        drawn = "".join(self._marks.values())
        marks = [each for each in mark_notes(list(self._marks)) if each[0] in drawn]
        marks += unfinished_note(self._searches) + stale_note(self._searches)
        sentences = [subject, *self._sentences, *keys, note.strip(), *missing, *marks]
        return Plot(name, " ".join(filter(None, sentences)), self.figure)

    # Names

    def marks_of(self, cell: Standing, of_headline: bool = True) -> str:
        """Returns the marks to draw for a cell. The mark for undefined values needs `of_headline`."""
        marks = self._marks[cell] = cell.marks if of_headline else cell.caveat_marks
        return marks

    def name_of(self, cell: Standing, of_headline: bool = True) -> str:
        return f"{cell.name_in_benchmark} {self.marks_of(cell, of_headline)}".rstrip()

    def search_name_of(self, cell: Standing) -> str:
        """Returns the cell's name for a figure of its trials, without the marks that describe its winner."""
        self._searches.append(cell)
        marks = UNFINISHED_MARK * (not cell.final) + STALE_MARK * bool(cell.row["stale"])
        return f"{cell.name_in_benchmark} {marks}".rstrip()

    def labels(self, names: Sequence[str], inches: float, lines: int) -> list[str]:
        """Wraps the names. One that is too long gets a letter, and the caption gives it in full."""
        return [
            text if (text := wrapped(name, inches)).count("\n") < lines else self._keyed(name, inches, lines)
            for name in names
        ]

    def _keyed(self, name: str, inches: float, lines: int) -> str:
        turn, letter = divmod(len(self._keys), len(string.ascii_lowercase))
        key = self._keys.setdefault(name, string.ascii_lowercase[letter] * (turn + 1))
        return abridged(f"({key}) {name}", inches, lines)

    def name_panels(self, titles: Sequence[str], x: str = "", y: str = "", inches: float = 0) -> None:
        """Puts each panel's benchmark and title above it, and one label on each axis of the figure."""
        texts = self.labels(titles, inches or self.panel_inches, _MOST_TITLE_LINES)
        title_of = dict(zip(self.grid, texts, strict=True))
        heading_of = dict(zip(self.grid, self._benchmarks, strict=True))
        if self.columns > 1 and self.rows == sum(len(set(map(canvas.row_of, each))) for each in self.blocks):
            for block in self.blocks:
                self._head_block(block, heading_of[block[0]], title_of)
        else:
            headings = self.labels(self._benchmarks, inches or self.panel_inches, 2)
            for panel, heading in zip(self.grid, headings, strict=True):
                panel.set_title("\n".join(filter(None, [heading, title_of[panel]])))
        lines = sorted((panel.get_title().count("\n"), canvas.row_of(panel)) for panel in self.grid)
        self._heighten(sum({row: count for count, row in lines}.values()))
        width, height = self.figure.get_size_inches()
        if x:
            [x] = fitted([x], width - 0.9)
            (self.figure.supxlabel if self.columns > 1 else self.grid[-1].set_xlabel)(x)
            self._heighten(x.count("\n"))
        if y:
            [y] = fitted([y], height - 0.5)
            (self.figure.supylabel if self.rows > 1 else self.grid[0].set_ylabel)(y)

    def _head_block(self, block: list[Axes], heading: str, title_of: Mapping[Axes, str]) -> None:
        """Titles a block that has its rows to itself, and names its benchmark once, above its panels."""
        for panel in block:
            panel.set_title(title_of[panel])
        if not heading:
            return
        # The layout makes room for the heading by way of a blank first line in the first title.
        top = [title_of[panel] for panel in block if canvas.row_of(panel) == canvas.row_of(block[0])]
        first, lines = block[0], max(len(title.splitlines()) for title in top)
        own = title_of[first].splitlines()
        first.set_title("\n".join([" "] * (1 + lines - len(own)) + own))
        [text] = self.labels([heading], 0.85 * (self.figure.get_figwidth() - 1), 1)
        place = ("axes fraction", first.title)
        first.annotate(text, (0, 1), xycoords=place, va="top", weight="bold", in_layout=False)

    def add_legend(self, handles: Mapping[str, Any]) -> None:
        """Adds a legend above the panels, in as many columns as fit. The figure grows by its height."""
        width, beside_text = self.figure.get_figwidth() - 0.1, 0.45
        labels = self.labels(list(handles), width - beside_text, 2)
        widths = np.array([inches_of(label) + beside_text for label in labels])

        def fits(columns: int) -> bool:
            return bool(sum(map(max, np.array_split(widths, columns))) <= width)

        rows = next(
            (rows for rows in range(1, len(labels)) if fits(math.ceil(len(labels) / rows))), len(labels)
        )
        columns = math.ceil(len(labels) / rows)
        self.figure.legend(handles.values(), labels, loc="outside upper center", ncols=columns)
        self._heighten(1.2 * rows + 0.5 + sum(label.count("\n") for label in labels))

    def _heighten(self, lines: float) -> None:
        self.figure.set_figheight(self.figure.get_figheight() + _LINE_INCHES * lines)

    # What is drawn

    def mark(self, panel: Axes, marks: str, x: float, y: float, colour: str) -> None:
        """Puts a cell's marks beside its point."""
        if marks:
            panel.annotate(marks, (x, y), (2, 2), textcoords="offset points", color=colour, in_layout=False)

    def band(self, panel: Axes, x: ArrayLike, mean: NDArray[Any], sem: NDArray[Any], colour: str) -> None:
        """Draws a band between neighbouring points. There is none with one seed, or with equal seeds."""
        known = np.isfinite(mean + sem)
        if (known[:-1] & known[1:] & (sem[:-1] + sem[1:] > 0)).any():
            panel.fill_between(x, mean - sem, mean + sem, known, color=colour, alpha=0.2, lw=0)
            self.say("Bands are one standard error over the seeds.")

    def error_bars(self, panel: Axes, x: ArrayLike, y: ArrayLike, colour: str, **errors: Any) -> None:
        """Draws error bars. `errors` is Matplotlib's `xerr` or `yerr`."""
        if any((each > 0).any() for each in errors.values()):
            panel.errorbar(x, y, fmt="none", color=colour, **errors)
            self.say("Bars are one standard error over the seeds.")

    def mark_task_ends(self, panel: Axes, steps: Sequence[float], exact: bool) -> None:
        panel.vlines(steps, 0, 1, "0.8", lw=0.6, zorder=0, transform=panel.get_xaxis_transform())
        self.say("Vertical lines mark the tasks' ends.")
        if not exact:
            self.say("Some ends are known only to lie between two evaluations.")

    # Scales

    def fit_scales(self, metric: Metric, suspects: Collection[str] | None = None) -> None:
        """Gives the panels of each benchmark one vertical scale."""
        for block in self.blocks:
            canvas.share_y(block)
            self.fit_scale(block, metric, suspects)

    def fit_scale(
        self,
        panels: Sequence[Axes],
        metric: Metric,
        suspects: Collection[str] | None = None,
        axis: Literal["x", "y"] = "y",
    ) -> None:
        """Fits the scale that these panels share to their traces.

        The `suspects` name the traces that may be left off the scale. By default they are those that blew up.
        """
        traces = [trace for trace in self.traces if trace.panel in panels]
        values = _by_name(traces)
        suspects = exploded(values, metric.higher_is_better) if suspects is None else suspects
        scale = scale_of(values, suspects, may_be_logarithmic=not (metric.percent or metric.higher_is_better))
        if not scale or not (scale.logarithmic or scale.beyond):
            return
        if scale.logarithmic:
            panels[0].set(**{f"{axis}scale": "log"})
        low, high = _limits(scale, [trace for trace in traces if trace.name not in scale.beyond])
        panels[0].set(**{f"{axis}lim": (low, high)})
        if scale.logarithmic:
            canvas.plain_log_ticks(getattr(panels[0], f"{axis}axis"))
            self.say("Where values differ more than tenfold, the scale is logarithmic.")
        for trace in traces:
            if trace.name in scale.beyond and _point_beyond(trace, low, high, axis):
                self.say("A triangle at the edge points to a value beyond it.")
                self._beyond[trace.name] = scale.beyond[trace.name]

    def colour_scale(self, values: Mapping[str, ArrayLike], metric: Metric) -> Scale:
        """Returns the scale of heatmaps with these values, of which there must be some."""
        scale = scale_of(values, exploded(values, metric.higher_is_better), may_be_logarithmic=False)
        assert scale
        self._beyond |= scale.beyond
        return scale

    def colour_groups(self, metric: Metric) -> list[list[Axes]]:
        """Returns the panels that share a colour bar. Benchmarks may differ in a metric's units."""
        return [self.grid] if metric.percent else self.blocks

    def add_colour_bar(self, colours: Any, panels: Sequence[Axes], label: str) -> Axes:
        """Adds a colour bar beside these panels, as high as one row of them."""
        rows = len(set(map(canvas.row_of, panels)))
        [label] = fitted([label], max((self.figure.get_figheight() - 0.45) / self.rows, 1.1), 3)
        return self.figure.colorbar(colours, ax=panels, label=label, aspect=20, pad=0.02, shrink=1 / rows).ax


def _by_name(traces: list[Trace]) -> dict[str, NDArray[Any]]:
    values = defaultdict(list)
    for trace in traces:
        values[trace.name].append(np.ravel(trace.values))
    return {name: np.concatenate(each) for name, each in values.items()}


def _limits(scale: Scale, traces: list[Trace]) -> tuple[float, float]:
    """Returns the limits of an axis that has room for the scale, these traces' errors and a margin."""
    ends = [np.ravel(trace.values) + sign * np.ravel(trace.errors) for trace in traces for sign in (-1, 1)]
    found = np.concatenate([[scale.low, scale.high], *ends])
    if scale.logarithmic:
        found = np.log(found[found > scale.low / 2])
    low, high = np.nanmin(found), np.nanmax(found)
    margin = _MARGIN * (high - low or abs(high) or 1)
    low, high = np.exp([low - margin, high + margin]) if scale.logarithmic else (low - margin, high + margin)
    return low, high


def _point_beyond(trace: Trace, low: float, high: float, axis: str) -> bool:
    """Draws triangles at the panel's edges where the trace is outside. Returns whether there are any."""
    places, values, panel = np.ravel(trace.places), np.ravel(trace.values), trace.panel
    transform = panel.get_xaxis_transform() if axis == "y" else panel.get_yaxis_transform()
    for edge, outside in enumerate([values < low, values > high]):
        if outside.any():
            along = canvas.thinned(list(places[outside]), 6)
            point = (along, [edge] * len(along))[:: 1 if axis == "y" else -1]
            marker = ("v^" if axis == "y" else "<>")[edge]
            panel.plot(
                *point, marker, color=trace.colour, mfc="white", ms=5, transform=transform, clip_on=False
            )
    return bool(((values < low) | (values > high)).any())
