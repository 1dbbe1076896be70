"""A run's tasks on one chart, as a page of its own.

MLflow's charts give all lines of a run one colour, and repeat six dashes. matplotlib would take longer to
draw a chart than a small run takes to train, so the chart is SVG from a template.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from jinja2 import Environment, Template
from matplotlib import colormaps, colors
from matplotlib.ticker import MaxNLocator

from sweeper.metrics import describe, first_metric, matrix_of
from sweeper.reporting.curves import curve_row
from sweeper.reporting.words import axis_title
from sweeper.store.entries import RunEntry
from sweeper.store.mlflow_layout import CURVES_FILE, TASKS_FILE
from trainers import Metric, Row

# Ten strong colours, then their pale forms.
COLOURS = [colors.to_hex(colormaps["tab20"](index)) for index in (*range(0, 20, 2), *range(1, 20, 2))]
_WIDTH, _HEIGHT = 640, 400  # of the area inside the axes
_MOST_DOTS = 50  # on one line


@dataclass(frozen=True)
class _Axis:
    low: float
    high: float
    pixels: int

    def place(self, value: float) -> float:
        return round(self.pixels * (value - self.low) / (self.high - self.low), 1)

    def ticks(self, whole: bool = False) -> list[tuple[float, str]]:
        values = MaxNLocator(12, steps=[1, 2, 5, 10], integer=whole).tick_values(self.low, self.high)
        return [(self.place(value), f"{value:z,.10g}") for value in values if self.low <= value <= self.high]


def chart_files(run: RunEntry, title: str) -> Iterator[tuple[str, str]]:
    """Yields the name and the text of each chart of a run: by task, and by step if it has learning curves."""
    assert run.record
    scores, name = run.record["test"], first_metric(run.params)
    metric, tasks = describe(name, scores.get("users_metrics")), len(scores["initial"])
    by_task = list(enumerate(matrix_of(scores, name) or []))
    yield TASKS_FILE, _chart(title, metric, tasks, "after learning task", by_task)
    if run.params.get("train.eval_every"):
        by_step = [(point["step"], curve_row(point, name)) for point in scores["curve"] or []]
        yield CURVES_FILE, _chart(title, metric, tasks, "training step", by_step)


def _chart(title: str, metric: Metric, tasks: int, x_title: str, rows: Sequence[tuple[int, Row]]) -> str:
    """Returns a chart's page. `rows` holds, for each x, every task's value, or None if it is undefined."""
    shown = _shown_tasks(tasks)
    series = {
        task: [(x, metric.scale * value) for x, row in rows if (value := row[task]) is not None]
        for task in shown
    }
    values = [value for points in series.values() for _, value in points]
    low, high = (0, 100) if metric.percent else (min([0, *values]), 1.05 * max([0, *values]))
    x_axis = _Axis(0, max([1, *(x for x, _ in rows)]), _WIDTH)
    y_axis = _Axis(low, high if high > low else 1, _HEIGHT)
    lines = [
        {
            "task": task,
            "colour": colour,
            "points": [(x_axis.place(x), round(_HEIGHT - y_axis.place(y), 1), x, y) for x, y in points],
            "has_dots": len(points) <= _MOST_DOTS,
        }
        for (task, points), colour in zip(series.items(), COLOURS, strict=False)
    ]
    return _template().render(
        title=title + f" ({len(shown)} of its {tasks:,} tasks)" * (len(shown) < tasks),
        width=_WIDTH,
        height=_HEIGHT,
        x_title=x_title,
        y_title=axis_title(metric),
        x_ticks=x_axis.ticks(whole=True),
        y_ticks=y_axis.ticks(),
        lines=lines,
    )


def _shown_tasks(tasks: int) -> list[int]:
    """Returns as many tasks as there are colours, evenly spread from the first to the last."""
    count = min(tasks, len(COLOURS))
    return [round(index * (tasks - 1) / max(count - 1, 1)) for index in range(count)]


@cache
def _template() -> Template:
    text = Path(__file__).with_suffix(".html").read_text("utf-8")
    return Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True).from_string(text)
