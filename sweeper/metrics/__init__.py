"""The fields of results: the name, direction and format of each, and how it follows from a matrix."""

from sweeper.metrics.fields import (
    COSTS,
    JOINT_METRICS,
    METRICS,
    SUMMARIES,
    UsersMetrics,
    describe,
    field_of,
    fields_of,
    first_metric,
    headline_metric,
    split_field,
)
from sweeper.metrics.summaries import (
    joint_metrics,
    matrix_metrics,
    matrix_of,
    metrics_in,
    run_metrics,
    undefined_count,
    value_of,
)

__all__ = [
    "COSTS",
    "JOINT_METRICS",
    "METRICS",
    "SUMMARIES",
    "UsersMetrics",
    "describe",
    "field_of",
    "fields_of",
    "first_metric",
    "headline_metric",
    "joint_metrics",
    "matrix_metrics",
    "matrix_of",
    "metrics_in",
    "run_metrics",
    "split_field",
    "undefined_count",
    "value_of",
]
