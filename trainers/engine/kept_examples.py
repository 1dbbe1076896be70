"""Chooses what is kept of the last evaluation, so that a run's file stays small."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from trainers.config.options import OptionError
from trainers.data.benchmark import Benchmark
from trainers.data.dataset import DatasetInfo
from trainers.files.final_scores import FinalScores, TaskScores, narrowed
from trainers.metrics.catalog import name_of
from trainers.metrics.values import Scored, values_of

MOST_NUMBERS = 2**21  # the most scores, or predicted classes, that a run keeps
_JACKKNIFE_GROUPS = 10


@dataclass(frozen=True)
class Quota:
    """How much of its last evaluation a run keeps. It depends only on the run's own test data."""

    keeps_scores: bool
    share: float  # of the examples

    @classmethod
    def of(cls, examples: int, outputs: int, has_classes: bool, needs_scores: bool) -> "Quota":
        """Returns a quota within `MOST_NUMBERS`. Classification drops its scores first, and then examples."""
        if has_classes and not (needs_scores and examples * outputs <= MOST_NUMBERS):
            return cls(False, MOST_NUMBERS / max(examples, 1))
        return cls(True, MOST_NUMBERS / max(examples * outputs, 1))

    def applied_to(self, whole: TaskScores) -> TaskScores:
        """Returns small copies, so that the arrays of a whole pack need not stay in memory."""
        chosen = slice(None) if self.share >= 1 else _uniform_by_example(whole.examples) < self.share
        return TaskScores(
            whole.task,
            whole.size,
            whole.examples[chosen],
            whole.targets[chosen] if whole.targets.dtype.kind == "f" else narrowed(whole.targets[chosen]),
            None if whole.predicted is None else narrowed(whole.predicted[chosen]),
            whole.scores[chosen].copy() if self.keeps_scores and whole.scores is not None else None,
            whole.left_out,
        )


def with_jackknife(whole: TaskScores, problem: str, metrics: Sequence[str]) -> TaskScores:
    """Adds jackknife values of the user's metrics, leaving out a tenth of the examples at a time.

    Comparisons estimate the metric's sampling error from these values, without running the user's code.
    """
    references = [each for each in metrics if ":" in each]
    if not references or whole.scores is None:
        return whole
    scores, targets = torch.from_numpy(whole.scores), torch.from_numpy(whole.targets)
    groups = jackknife_groups(whole.examples)

    def without(group: NDArray[np.bool_], reference: str) -> float | None:
        rest = torch.from_numpy(~group)
        scored = Scored(problem, scores[None, rest], targets[None, rest], [int(rest.sum())])
        try:
            return values_of(reference, scored)[0]
        except OptionError:  # the metric may fail without these examples, as when a class has no other
            return None

    left_out = {
        name_of(each): np.array([without(group, each) for group in groups], np.float64) for each in references
    }
    return replace(whole, left_out=left_out)


def jackknife_groups(examples: NDArray[np.int64]) -> list[NDArray[np.bool_]]:
    """Returns a mask over the examples for each tenth of them. They are the same in every run."""
    groups = (_uniform_by_example(examples) * _JACKKNIFE_GROUPS).astype(int)
    return [groups == group for group in range(_JACKKNIFE_GROUPS)]


def _uniform_by_example(examples: NDArray[np.int64]) -> NDArray[np.float64]:
    """Returns a number in [0, 1) for each example. All runs draw the same, so that their samples pair up."""
    return np.random.RandomState(0).rand(examples.max(initial=0) + 1)[examples]


def final_scores_of(
    benchmark: Benchmark, info: DatasetInfo, seed: int, tasks: Sequence[TaskScores]
) -> FinalScores:
    return FinalScores(benchmark.problem, benchmark.scenario, task_labels(benchmark, info, seed), tasks)


def task_labels(benchmark: Benchmark, info: DatasetInfo, seed: int) -> list[list[int | str]]:
    """Returns each task's classes or targets in the order of its outputs, as the data's files call them."""
    if info.target_names:
        return [list(info.target_names)] * benchmark.tasks
    classes = benchmark.task_classes(info, seed)
    return [[info.names[each] if info.names else each for each in task] for task in classes]
