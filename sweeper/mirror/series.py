"""A run's record as MLflow's keys, steps and values."""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from sweeper.metrics import first_metric, matrix_of, metrics_in
from sweeper.reporting.curves import curve_row, progress
from sweeper.reporting.headlines import is_shown
from sweeper.store.entries import RunEntry
from sweeper.store.mlflow_layout import field_key, log_key, progress_key, task_key
from sweeper.store.results import SPLITS, Evaluated, own_metrics
from sweeper.store.selection import costs_of
from trainers import DOMINANT_SHARE, LogPoint, Row


class Point(NamedTuple):
    key: str
    value: float
    step: int = 0


def logs_of(run: RunEntry) -> dict[str, list[LogPoint]]:
    return run.record.get("logs", {}) if run.record else {}


def progress_series(run: RunEntry, split: Evaluated) -> dict[str, Row]:
    """Returns each metric after each task: its mean on the tasks learned, or on the only one evaluated."""
    scores, alone = run.record[split] if run.record else None, run.params.get("train.evaluate") == "current"
    if not scores:
        return {}
    return {
        progress_key(split, metric, alone): progress(scores, metric, "_learning" * alone)
        for metric in metrics_in(scores)
    }


def detailed_metrics(run: RunEntry, asked_for: Collection[str]) -> list[str]:
    """Returns the run's metrics that get a series for each task, and a heatmap."""
    if not run.record:
        return []
    dominant = run.record.get("largest_class", 0) > DOMINANT_SHARE
    return [metric for metric in metrics_in(run.record["test"]) if is_shown(metric, asked_for, dominant)]


def score_points(run: RunEntry, first_row: int, asked_for: Collection[str] = ()) -> Iterator[Point]:
    if run.record is None:
        return
    for split in SPLITS:
        if (scores := run.record[split]) is None:
            continue
        rows = [
            (str(split), metric, step, row)
            for metric in detailed_metrics(run, asked_for)
            for step, row in enumerate((matrix_of(scores, metric) or [])[first_row:], first_row)
        ]
        first = first_metric(run.params)
        curve = [point for point in scores["curve"] or [] if point["task"] >= first_row]
        rows += [(f"{split}_curve", first, point["step"], curve_row(point, first)) for point in curve]
        for group, metric, step, row in rows:
            for task, value in enumerate(row):
                if value is not None:
                    yield Point(task_key(group, metric, task), value, step)
        for key, series in progress_series(run, split).items():
            for step, value in enumerate(series[first_row:], first_row):
                if value is not None:
                    yield Point(key, value, step)
        for field, value in own_metrics(run, split).items():
            if value is not None:
                yield Point(field_key(split, field), value)
    if run.state == "complete":
        yield from (Point(cost, float(value)) for cost, value in costs_of(run.record).items())


def log_points(run: RunEntry, copied: Mapping[str, int]) -> Iterator[Point]:
    """Yields the logged points that have not been copied. `copied` has the count for each name."""
    for name, points in logs_of(run).items():
        key = log_key(name)
        for point in points[copied.get(name, 0) :]:
            yield Point(key, math.nan if point["value"] is None else point["value"], point["step"])
