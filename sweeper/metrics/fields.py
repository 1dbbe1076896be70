"""The name, direction and format of each field of results. Nearly every field can also be an objective."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

from trainers import ALWAYS, BUILT_IN, Metric, UsersMetric, find_metric, problem_of, share

UsersMetrics = Mapping[str, UsersMetric]

# What sums up the matrix of any metric: the end of the field's name, and its label.
SUMMARIES = {
    "": "{}",
    "_bwt": "backward transfer in {}",
    "_learning": "learning {}",
    "_incremental": "incremental {}",
    "_next": "{} on the next task",
    "_next_worst": "worst {} on the next task",
}
SUMMARY_DEFINITIONS = {
    "": "The mean over j of R[T, j].",
    "_bwt": "The mean over j < T of R[T, j] − R[j, j]. For an error, a positive value means forgetting.",
    "_learning": "The mean of the diagonal.",
    "_incremental": "The mean over i of the mean over j ≤ i of R[i, j].",
    "_next": "The mean of R[i, i + 1]: each task just before it was learned. Null in the class scenario.",
    "_next_worst": "The worst R[i, i + 1]. Null in the class scenario.",
}
_OF_ACCURACY = {
    field.name: field
    for field in (
        BUILT_IN["acc"],
        share("bwt", "backward transfer", definition="The mean over j < T of R[T, j] − R[j, j]."),
        share(
            "fwt",
            "forward transfer",
            definition="The mean over j > 1 of R[j − 1, j] − b[j]. Null in the class scenario.",
        ),
        share(
            "forgetting",
            "forgetting",
            higher_is_better=False,
            definition="The mean over j < T of (the largest R[i, j] with j ≤ i < T) − R[T, j].",
        ),
        share("learning_acc", "learning accuracy", definition="The mean of the diagonal."),
        share(
            "incremental_acc",
            "incremental accuracy",
            definition="The mean over i of the mean over j ≤ i of R[i, j].",
        ),
        share(
            "forgetting_ratio",
            "forgetting ratio",
            definition="The mean over j of (R[T, j] − A[j]) ÷ (J[T, j] − A[j]) − 1.",
        ),
        share("omega", "Ω", definition="The mean over j of R[j, j] ÷ J[j, j]."),
        share(
            "pooled_acc",
            "pooled accuracy",
            definition="The mean over j of R[T, j], weighted by each task's number of examples. "
            'Class-incremental papers call it "last".',
        ),
        share(
            "pooled_incremental_acc",
            "pooled incremental accuracy",
            definition="The mean over i of `pooled_acc` after task i. Class-incremental papers call it "
            '"average".',
        ),
        share(
            "task_aware_acc",
            "task-aware accuracy",
            definition="`acc` if each example's task were told, and only its classes competed. For the "
            "class scenario on a split stream.",
        ),
        share(
            "anytime_acc",
            "anytime accuracy",
            definition="With `eval_every`: the mean over the curve's points of the mean accuracy on the "
            "tasks begun.",
        ),
        share(
            "min_acc",
            "minimum accuracy",
            definition="With `eval_every`: the mean over j < T of task j's lowest accuracy since it was "
            "learned. It measures the stability gap (De Lange et al., 2023).",
        ),
        share(
            "worst_case_acc",
            "worst-case accuracy",
            definition="With `eval_every`: R[T, T] ÷ T + (1 − 1 ÷ T) × `min_acc`.",
        ),
    )
}
_COSTS = {
    field.name: field
    for field in (
        Metric(
            "seconds",
            "seconds",
            higher_is_better=False,
            decimals=2,
            definition="The run's share of its pack's time, evaluation included.",
        ),
        Metric(
            "stored_bytes",
            "stored bytes",
            higher_is_better=False,
            decimals=0,
            definition="What the method keeps besides the model. For `joint`, the training data.",
        ),
        Metric(
            "flops",
            "FLOPs",
            higher_is_better=False,
            decimals=0,
            definition="The floating-point operations of the run's training, as if it were alone.",
        ),
        Metric(
            "trained_parameters",
            "trained parameters",
            higher_is_better=False,
            decimals=0,
            definition="The most weights that one task's steps, or one later phase, could move.",
        ),
    )
}
_SYNONYMS = {"bwt": "acc_bwt", "learning_acc": "acc_learning", "incremental_acc": "acc_incremental"}

METRICS = tuple(_OF_ACCURACY)  # the fields that every result has; they are null without accuracy
JOINT_METRICS = ("forgetting_ratio", "omega")  # these compare a run with joint training
COSTS = tuple(_COSTS)


def fields_of(metrics: Iterable[str]) -> list[str]:
    """Returns the fields that `val` and `test` have where these metrics are measured."""
    return list(dict.fromkeys([*METRICS, *(name + ending for name in metrics for ending in SUMMARIES)]))


def first_metric(params: Mapping[str, Any]) -> str:
    """Returns the first metric of a run's problem, such as `acc`. Every run has it, in any release."""
    return ALWAYS[problem_of(params)][0]


def field_of(metric: str, summary: str) -> str:
    """Returns the usual name of a metric's summary: `auroc_bwt`, but `bwt` for accuracy."""
    return next((name for name, long in _SYNONYMS.items() if long == metric + summary), metric + summary)


def split_field(field: str, users: Collection[str] = ()) -> tuple[str, str] | None:
    """Returns the metric and the summary, as ("auroc", "_bwt"), or None for any other kind of name."""
    field = _SYNONYMS.get(field, field)
    for ending in (each for each in SUMMARIES if field.endswith(each)):
        if (name := field.removesuffix(ending)) in BUILT_IN or name in users:
            return name, ending
    return None


def describe(field: str, users: UsersMetrics | None = None) -> Metric:
    """Returns the label, direction and format of a field or a cost. Raises KeyError for an unknown one."""
    if known := _OF_ACCURACY.get(field) or _COSTS.get(field):
        return known
    users = users or {}
    if not (parts := split_field(field, users)) or not (metric := find_metric(parts[0], users)):
        raise KeyError(field)
    return replace(metric, name=field, label=SUMMARIES[parts[1]].format(metric.label))


def headline_metric(params: Iterable[Mapping[str, Any]]) -> str:
    """Returns the field by which runs with these settings are ranked, unless another is asked for."""
    runs = list(params)
    first = first_metric(runs[0] if runs else {})
    if any(each.get("train.evaluate") == "current" for each in runs):
        return field_of(first, "_learning")
    return first
