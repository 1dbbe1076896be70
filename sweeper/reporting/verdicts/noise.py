"""How much a run's test figure would vary on another sample of test data."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from sweeper.reporting.verdicts.intervals import KNOWN, Component
from sweeper.reporting.verdicts.jackknife import FROM_CLASSES, Array, has_jackknife, left_out
from sweeper.reporting.verdicts.terms import OTHER_ACCURACIES, Term, metric_of, terms_of
from trainers import FinalScores, Scores, TaskScores

_WITH_OWN_DATA = ("groups", "datasets")  # each task has its own test examples, the same for all seeds


class Untestable(Exception):
    """An error for a difference that can get no interval. The message says why."""


@dataclass(frozen=True)
class Noise:
    """A figure's variance over samples of test data, as `deviations` whose squares add up to it.

    Entry k stands for the same test data in every run, so deviations can be averaged and subtracted.
    """

    deviations: Array = field(default_factory=lambda: np.zeros(0))
    freedom: int | None = None  # None where the entries are single examples
    bound: float = 0  # the most that evaluations whose examples were not kept can add to the standard error

    def components(self) -> list[Component]:
        squares = self.deviations**2
        error = math.sqrt(squares.sum())
        # Satterthwaite's rule: if two models disagree on only five examples, the freedom is about 5.
        freedom = self.freedom or (1 / ((squares / error**2) ** 2).sum() if error else KNOWN)
        whole = error + self.bound
        return [Component(whole * error, freedom), Component(whole * self.bound, KNOWN)]


def weighted_sum(parts: Sequence[tuple[float, Noise]]) -> Noise:
    """Returns the noise of a weighted sum of figures, such as a mean over seeds or a difference."""
    deviations = np.zeros(max(len(noise.deviations) for _, noise in parts))
    for weight, noise in parts:
        deviations[: len(noise.deviations)] += weight * noise.deviations
    freedom = min(filter(None, (noise.freedom for _, noise in parts)), default=None)
    return Noise(deviations, freedom, sum(abs(weight) * noise.bound for weight, noise in parts))


def noise_of(field: str, scores: Scores, stream: str, read_examples: Callable[[], FinalScores]) -> Noise:
    """Returns the noise of one run's field, or raises Untestable."""
    metric, terms = metric_of(field, scores), terms_of(field, scores)
    if not terms:
        raise Untestable(f"the test examples behind {field} are not kept")
    if stream == "time" and field in OTHER_ACCURACIES:
        raise Untestable(f"{field} is not kept for single periods")
    earlier = [term for term in terms if not term.is_final]
    if stream == "time" or (earlier and metric != "acc" and stream in _WITH_OWN_DATA):
        return over_tasks(terms)
    if earlier and metric != "acc":
        raise Untestable(f"{field} needs earlier evaluations, and only the last one's test examples are kept")
    kept = read_examples()
    tasks = {each.task: each for each in kept.tasks}
    parts = [(t.weight, over_examples(metric, kept.problem, tasks[t.task])) for t in terms if t.is_final]
    sizes = scores.get("sizes") or [each.size for each in kept.tasks]  # old records have none
    bound = _bound(earlier, sizes, _are_disjoint(kept, len(scores["matrix"]))) if earlier else 0
    return weighted_sum([*parts, (1, Noise(bound=bound))])


def over_examples(metric: str, problem: str, task: TaskScores) -> Noise:
    """Returns the jackknife's noise on one task. An example has the same entry in every task that has it."""
    if (groups := task.left_out.get(metric)) is not None:
        return Noise(_deviations(groups, metric), freedom=len(groups) - 1)
    if not has_jackknife(metric, problem):
        raise Untestable(f"the test examples behind {metric} are not kept")
    if task.scores is None and metric not in FROM_CLASSES:
        raise Untestable(f"{metric} needs the logits of the test examples, which were too many to keep")
    deviations = _deviations(left_out(metric, problem, task), metric)
    kept_share = len(task.examples) / task.size  # the figure itself is of all examples
    return Noise(np.bincount(task.examples, deviations * math.sqrt(kept_share)))


def _deviations(values: Array, metric: str) -> Array:
    if len(values) < 2 or not np.isfinite(values).all():
        raise Untestable(f"on some task, {metric} rests on too few test examples")
    deviations: Array = (values.mean() - values) * math.sqrt(1 - 1 / len(values))
    return deviations


def over_tasks(terms: Sequence[Term]) -> Noise:
    """Returns the noise with the tasks as the sample, allowing for correlation between neighbours.

    This is the equal-weighted cosine estimator of Lazarus, Lewis, Stock and Watson (2018): only the
    slowest waves of the series count, and their number is the degrees of freedom.
    """
    by_task = defaultdict[int, float](float)
    for term in terms:
        by_task[term.task] += term.weight * term.value
    series = np.array([by_task[task] for task in sorted(by_task)])
    if len(series) < 2:
        raise Untestable("the figure is of a single period or group")
    waves = min(max(int(0.4 * len(series) ** (2 / 3)), 2), len(series) - 1)
    angles = np.outer(np.arange(1, waves + 1), np.arange(len(series)) + 0.5) * math.pi / len(series)
    return Noise(np.cos(angles) @ series * math.sqrt(2 / waves), freedom=waves)


def _bound(terms: Sequence[Term], sizes: Sequence[int], disjoint: bool) -> float:
    """Returns the largest standard error that a sum of accuracies can have, however they are correlated."""
    by_task = defaultdict[int, float](float)
    for term in terms:
        size = sizes[term.task]
        share = (term.value * size + 1) / (size + 2)  # so that an accuracy of 1 is not taken as certain
        by_task[term.task] += abs(term.weight) * math.sqrt(share * (1 - share) / size)
    return math.hypot(*by_task.values()) if disjoint else sum(by_task.values())


def _are_disjoint(kept: FinalScores, tasks: int) -> bool:
    """Returns whether no test example is in two tasks, which is false for a permuted stream."""
    examples = np.concatenate([each.examples for each in kept.tasks])
    return len(kept.tasks) == tasks and np.bincount(examples).max(initial=0) <= 1
