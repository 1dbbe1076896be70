"""The winners' predictions on test examples, pooled over seeds: confusions, and errors by task."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainers import FinalScores


@dataclass(frozen=True)
class Confusion:
    classes: list[str]
    counts: NDArray[np.int64]  # [true, predicted]

    @property
    def shares(self) -> NDArray[Any]:
        """Each row's counts as shares of its total. A class without test examples has NaN."""
        totals = self.counts.sum(1, keepdims=True)
        return self.counts / np.where(totals, totals, np.nan)


def confusion(seeds: Sequence[FinalScores]) -> Confusion:
    """Counts confusions by class label, since each seed may give a class another output."""
    names = [{task.task: _class_names(seed, task.task) for task in seed.tasks} for seed in seeds]
    classes = _in_order([[name for of_task in seed.values() for name in of_task] for seed in names])
    places = {name: place for place, name in enumerate(classes)}
    counts = np.zeros((len(classes), len(classes)), np.int64)
    for seed, of_seed in zip(seeds, names, strict=True):
        for task in seed.tasks:
            place = np.array([places[name] for name in of_seed[task.task]])
            np.add.at(counts, (place[task.targets], place[task.predicted]), 1)
    return Confusion([str(name) for name in classes], counts)


def _class_names(seed: FinalScores, task: int) -> list[int | str]:
    """Returns a task's class names. A label that several tasks repeat in the class scenario gets its task."""
    outputs = seed.outputs(task)
    if len(set(outputs)) == len(outputs):
        return outputs
    return [f"{label} (task {own})" for own, labels in enumerate(seed.labels) for label in labels]


def _in_order(seeds: list[list[int | str]]) -> list[int | str]:
    """Returns the classes in the order of learning if all seeds share it, and otherwise sorted."""
    if all(each == seeds[0] for each in seeds):
        return list(dict.fromkeys(seeds[0]))
    return sorted({name for each in seeds for name in each}, key=lambda name: (isinstance(name, str), name))


def class_accuracies(seeds: Sequence[FinalScores]) -> dict[str, float]:
    found = confusion(seeds)
    return dict(zip(found.classes, found.shares.diagonal().tolist(), strict=True))


def label_f1(seeds: Sequence[FinalScores]) -> dict[str, float]:
    """Returns each label's F1 in a multilabel problem. It is NaN if the label is never true or predicted."""
    hits, mentions = defaultdict[str, int](int), defaultdict[str, int](int)
    for seed in seeds:
        for task in seed.tasks:
            assert task.scores is not None
            for label, true, predicted in zip(
                seed.outputs(task.task), task.targets.T > 0, task.scores.T > 0, strict=True
            ):
                hits[str(label)] += int((true & predicted).sum())
                mentions[str(label)] += int(true.sum() + predicted.sum())
    return {label: 2 * hits[label] / count if count else np.nan for label, count in mentions.items()}


def errors_by_task(seeds: Sequence[FinalScores], target: int) -> dict[int, NDArray[Any]]:
    """Returns prediction minus truth for one target of a regression."""
    errors = defaultdict(list)
    for task in (task for seed in seeds for task in seed.tasks):
        assert task.scores is not None
        errors[task.task].append(task.scores[:, target] - task.targets[:, target])
    return {task: np.concatenate(each) for task, each in errors.items()}
