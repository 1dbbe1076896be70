"""Chooses a table's headline, the field that ranks its cells, and the metrics shown beside it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from sweeper.metrics import METRICS, field_of, headline_metric, split_field
from sweeper.store.results import Results
from trainers import ALWAYS, ON_REQUEST, problem_of


def headline_of(problem: str, sweeps: Collection[Results], ahead: bool = False) -> str:
    """Returns the field that ranks these sweeps' cells of one problem.

    It is what their searches chose by, if they agree in that, and otherwise the problem's first metric.
    With `ahead`, the metric's value on the next task takes the place of its final value.
    """
    chosen = {_chosen_by(results, problem) for results in sweeps}
    agree = len(chosen) == 1 and not {metric for metric, _ in chosen} & ambiguous_metrics(sweeps)
    metric, summary = chosen.pop() if agree else (ALWAYS[problem][0], "")
    params = [run.params for each in sweeps for run in each.runs if problem_of(run.params) == problem]
    current_only = bool(params) and headline_metric(params) != ALWAYS[problem][0]
    if ahead and not summary and metric != "cka":  # CKA compares old tasks with their own past
        summary = "_next"
    return field_of(metric, "_learning" if current_only else summary)


def looks_ahead(settings: Mapping[str, Any]) -> bool:
    """Returns whether a cell learns a time stream, and is measured on each period before it learns it."""
    stream, scenario, tasks = (settings.get(f"benchmark.{key}") for key in ("stream", "scenario", "tasks"))
    return stream == "time" and scenario != "class" and tasks != 1


def _chosen_by(results: Results, problem: str) -> tuple[str, str]:
    """Returns the metric and summary that a sweep's search chose by.

    A cost or a measure of forgetting is not used, as a model that learns nothing would rank first.
    """
    objective = results.objectives[0]
    parts = None if objective in METRICS else split_field(objective, results.metric_names)
    if parts and serves(problem, parts[0]):
        return parts[0], parts[1].removesuffix("_bwt")
    return ALWAYS[problem][0], ""


def serves(problem: str, metric: str) -> bool:
    """Returns whether a problem can have this metric. Every problem can have a user's metric."""
    having = [each for each in ALWAYS if metric in (*ALWAYS[each], *ON_REQUEST[each])]
    return not having or problem in having


def is_shown(metric: str, asked_for: Collection[str], dominant_class: bool) -> bool:
    """Returns whether a metric gets a column. `balanced_acc` does only on request or for uneven classes."""
    return metric != "balanced_acc" or dominant_class or metric in asked_for


def ambiguous_metrics(sweeps: Iterable[Results]) -> set[str]:
    """Returns the names that stand for different functions of the user's in different sweeps."""
    definitions = defaultdict(set)
    for results in sweeps:
        for name, metric in results.users_metrics.items():
            stamps = frozenset(run.environment.get(f"metric.{name}") for run in results.runs) - {None}
            definitions[name].add((metric["source"], metric["higher_is_better"], stamps))
    return {name for name, found in definitions.items() if len(found) > 1}
