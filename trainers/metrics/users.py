"""A user's own metric: a function of one run's scores and targets, or a class of torchmetrics."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from trainers.config.options import OptionError, unknown
from trainers.importing import import_module, summary_of
from trainers.metrics.catalog import name_of
from trainers.records import UsersMetric

_KEY = "metrics"
# Names of a first parameter that takes the targets.
_TARGETS_FIRST = {
    "y_true",
    "labels_true",
    "y1",
    "target",
    "targets",
    "labels",
    "truth",
}


def describe_users_metric(reference: str) -> UsersMetric:
    """Returns the source and direction of `module:name`. Raises `OptionError` unless it is a metric."""
    found = _find(reference)
    direction = getattr(_instance_of(found, reference), "higher_is_better", None)
    if not isinstance(direction, bool | None):
        raise OptionError(_KEY, f"`higher_is_better` of `{reference}` is {direction!r}. Use True or False")
    return UsersMetric(source=reference, higher_is_better=direction is not False)


def users_values(reference: str, scores: Tensor, targets: Tensor) -> Tensor:
    """Calls the metric for each run, and returns [runs]. It gets copies on the CPU, which it may change."""
    found = _find(reference)
    # A metric that draws random numbers must not change what a method draws next.
    with torch.random.fork_rng(devices=[]):
        values = [
            _value(_instance_of(found, reference), reference, own_scores.clone(), own_targets.clone())
            for own_scores, own_targets in zip(scores.cpu(), targets.cpu(), strict=True)
        ]
    return torch.tensor(values, dtype=torch.float64)


def users_value_of_texts(reference: str, given: list[str], expected: list[str]) -> float | None:
    """Calls a metric of generation with one run's answers and the true ones."""
    with torch.random.fork_rng(devices=[]):
        value = _value(_instance_of(_find(reference), reference), reference, given, expected)
    return value if math.isfinite(value) else None


def _find(reference: str) -> Any:
    module, name = import_module(reference, _KEY), name_of(reference)
    if not hasattr(module, name):
        known = [each for each, value in vars(module).items() if callable(value) and each[0] != "_"]
        raise OptionError(_KEY, unknown("function", name, known))
    if not callable(found := getattr(module, name)):
        raise OptionError(
            _KEY, f"`{reference}` must be a function (scores, targets), or a class of torchmetrics"
        )
    if inspect.isfunction(found) and next(iter(inspect.signature(found).parameters), "") in _TARGETS_FIRST:
        raise OptionError(
            _KEY,
            f"`{reference}` takes the targets first, as scikit-learn's metrics do, but a metric here gets "
            "(scores, targets). Call it from a function of your own, and set that function's "
            "`higher_is_better` to False if it is an error",
        )
    return found


def _instance_of(found: Any, reference: str) -> Any:
    """Returns the function, or a new object of the class, so that no state passes between tasks."""
    try:
        return found() if inspect.isclass(found) else found
    except Exception as error:
        advice = "Write a subclass whose `__init__` takes no arguments"
        raise OptionError(_KEY, f"`{reference}()` fails: {summary_of(error)}. {advice}") from error


def _value(metric: Callable[[Any, Any], Any], reference: str, scores: Any, targets: Any) -> float:
    """Calls a user's metric, and returns a float. A torchmetrics object scores only these examples."""
    try:
        value = metric(scores, targets)
    except Exception as error:
        given = "two lists of texts"
        if isinstance(scores, Tensor):
            given = f"scores {list(scores.shape)} and targets {list(targets.shape)}"
        raise OptionError(_KEY, f"`{reference}` fails on {given}: {summary_of(error)}") from error
    if value is None:
        return math.nan
    try:
        return float(torch.as_tensor(value, dtype=torch.float64).item())
    except (TypeError, ValueError, RuntimeError):
        got = f"the shape {list(value.shape)}" if hasattr(value, "shape") else f"a {type(value).__name__}"
        problem = f"`{reference}` returns {got}. It must return one number, or None where it is undefined"
        raise OptionError(_KEY, problem) from None
