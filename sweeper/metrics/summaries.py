"""The figures that sum up a matrix R, where R[i][j] is a metric's value on task j after task i."""

from collections.abc import Sequence
from statistics import fmean
from typing import cast

from sweeper.metrics.fields import JOINT_METRICS, METRICS, SUMMARIES, describe, split_field
from trainers import Row, Scores


def metrics_in(scores: Scores) -> list[str]:
    """Returns the names of the metrics that a run has a matrix of."""
    has_accuracy = bool(scores["matrix"]) and scores["matrix"][0][0] is not None
    return ["acc"] * has_accuracy + list(scores.get("matrices", {}))


def matrix_of(scores: Scores, metric: str) -> list[Row] | None:
    """Returns a metric's matrix with None wherever it has no value, or None if the run never measured it."""
    if metric not in metrics_in(scores):
        return None
    return [row or [None] * len(scores["initial"]) for row in _rows(scores, metric)]


def run_metrics(scores: Scores, tasks: int | None = None) -> dict[str, float | None]:
    """Returns all fields that need no other run, as they stood after so many tasks, or after the last."""
    names = metrics_in(scores)
    fields = {name + ending: _summary(scores, name, ending, tasks) for name in names for ending in SUMMARIES}
    return _of_accuracy(scores, tasks) | fields


def value_of(field: str, scores: Scores, tasks: int | None = None) -> float | None:
    """Returns one field of `run_metrics`. It is None if the run lacks its metric."""
    if parts := split_field(field, scores.get("users_metrics", {})):
        return _summary(scores, *parts, tasks)
    return _of_accuracy(scores, tasks).get(field)


def undefined_count(field: str, scores: Scores, tasks: int | None = None) -> int:
    """Returns how many of the values that a field is made of are undefined, and so are left out of it."""
    parts = split_field(field, scores.get("users_metrics", {}))
    return sum(group.count(None) for group in _terms(scores, *parts, tasks)) if parts else 0


def _rows(scores: Scores, metric: str) -> list[Row]:
    return scores["matrix"] if metric == "acc" else scores["matrices"][metric]


def _summary(scores: Scores, metric: str, ending: str, tasks: int | None) -> float | None:
    """Returns one summary of a metric's matrix, without the tasks on which the metric is undefined."""
    groups = [[each for each in group if each is not None] for group in _terms(scores, metric, ending, tasks)]
    if ending == "_next_worst" and any(groups):
        return min(groups[0], key=describe(metric, scores.get("users_metrics")).merit)
    return _mean([fmean(group) for group in groups if group])


def _terms(scores: Scores, metric: str, ending: str, tasks: int | None) -> list[Row]:
    """Returns groups of values. A summary is the mean of their means. It is empty if any is unmeasured."""
    r = _rows(scores, metric)[:tasks] if metric in metrics_in(scores) else []
    if not r or not all(r if ending else r[-1:]):
        return []
    last = len(r) - 1
    if ending == "_learning":
        return [[row[i] for i, row in enumerate(r)]]
    if _measured_current_only(scores, len(r)):
        return []
    if ending == "_bwt":
        pairs = ((r[last][j], r[j][j]) for j in range(last))
        return [[None if now is None or then is None else now - then for now, then in pairs]]
    if ending == "_incremental":
        return [row[: i + 1] for i, row in enumerate(r)]
    if ending == "":
        return [r[last][: last + 1]]
    # In the class scenario no task is measured before it begins.
    if "acc" in metrics_in(scores) and scores["matrix"][0][1:2] == [None]:
        return []
    if any(row < last for row in scores.get("lacks_next", {}).get(metric, ())):
        return []
    return [[r[i][i + 1] for i in range(last)]]


def _measured_current_only(scores: Scores, tasks: int) -> bool:
    """Returns whether the run evaluated only the current task. Old records show that only by gaps."""
    if "acc" in metrics_in(scores):
        return scores["matrix"][tasks - 1][0] is None
    return tasks > 1 and scores.get("current_only", False)


def _of_accuracy(scores: Scores, tasks: int | None) -> dict[str, float | None]:
    matrix, sizes = scores["matrix"][:tasks], scores.get("sizes")
    if "acc" not in metrics_in(scores) or _is_diagonal(matrix):
        undefined = dict.fromkeys(name for name in METRICS if name not in JOINT_METRICS)
        return undefined | {"learning_acc": _summary(scores, "acc", "_learning", tasks)}
    pooled = [fmean(row, sizes[: len(row)]) for row in _learned(matrix)] if sizes else []
    points = [
        cast(list[float], point["accuracy"][: point["task"] + 1])
        for point in scores["curve"] or []
        if point["task"] < len(matrix)
    ]
    others = {
        "pooled_acc": _mean(pooled[-1:]),
        "pooled_incremental_acc": _mean(pooled),
        "task_aware_acc": scores["task_aware"][len(matrix) - 1] if "task_aware" in scores else None,
        "anytime_acc": _mean([fmean(point) for point in points]),
    }
    return matrix_metrics(matrix, scores["initial"]) | others | _stability(_learned(matrix), points)


def _stability(rows: list[list[float]], points: list[list[float]]) -> dict[str, float | None]:
    """Returns De Lange et al.'s stability-gap measures. Each row and point ends with its current task."""
    if not points:
        return {"min_acc": None, "worst_case_acc": None}
    old = len(rows) - 1
    lowest = [min(each[task] for each in rows + points if len(each) > task + 1) for task in range(old)]
    return {"min_acc": _mean(lowest), "worst_case_acc": fmean([*lowest, rows[old][old]])}


def matrix_metrics(matrix: Sequence[Row], initial: Row) -> dict[str, float | None]:
    """Returns the summaries of an accuracy matrix. Transfer and forgetting need at least two rows."""
    r, last = _learned(matrix), len(matrix) - 1
    ahead = [(matrix[j - 1][j], initial[j]) for j in range(1, last + 1)]
    return {
        "acc": fmean(r[last]),
        "bwt": _mean([r[last][j] - r[j][j] for j in range(last)]),
        "fwt": _mean([before - blank for before, blank in ahead if before is not None and blank is not None]),
        "forgetting": _mean([max(r[i][j] for i in range(j, last)) - r[last][j] for j in range(last)]),
        "learning_acc": fmean(row[-1] for row in r),
        "incremental_acc": fmean(fmean(row) for row in r),
    }


def joint_metrics(
    matrix: Sequence[Row], joint: Sequence[Row], chance: Sequence[float]
) -> dict[str, float | None]:
    """Compares a matrix with joint training's. A value is None where its denominator is zero."""
    if matrix[0][0] is None:  # the problem has no accuracy
        return dict.fromkeys(JOINT_METRICS)
    r, j = _learned(matrix), _learned(joint)
    final = list(zip(r[-1], j[-1], chance[: len(r)], strict=True))
    diagonal = [(ours[-1], theirs[-1]) for ours, theirs in zip(r, j, strict=True)]
    ratio = omega = None
    whole = not (_is_diagonal(matrix) or _is_diagonal(joint))
    if whole and all(abs(theirs - guess) > 1e-9 for _, theirs, guess in final):
        ratio = fmean((ours - guess) / (theirs - guess) - 1 for ours, theirs, guess in final)
    if all(theirs for _, theirs in diagonal):
        omega = fmean(ours / theirs for ours, theirs in diagonal)
    return {"forgetting_ratio": ratio, "omega": omega}


def _is_diagonal(matrix: Sequence[Row]) -> bool:
    return matrix[-1][0] is None


def _learned(matrix: Sequence[Row]) -> list[list[float]]:
    """Returns the matrix's lower triangle, which is defined unless only the current task is evaluated."""
    return [cast(list[float], row[: i + 1]) for i, row in enumerate(matrix)]


def _mean(values: list[float]) -> float | None:
    return fmean(values) if values else None
