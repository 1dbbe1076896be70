"""`train.class_weights: balanced`, which gives every class of a task the same share of the loss."""

import torch
from torch import Tensor

from trainers.data.stream import PADDING, Stream
from trainers.engine.optimizers import ShapeError
from trainers.models.network import Heads
from trainers.seeds import Seeds


class ClassWeights:
    """A class with n of a task's N examples, in K classes, weighs N / (K · n), as in scikit-learn."""

    def __init__(self, stream: Stream, heads: Heads, seeds: Seeds) -> None:
        self._stream, self._seeds, self._scenario = stream, seeds, heads.scenario
        labels = heads.units if heads.scenario == "class" else heads.width
        self._table = torch.ones(seeds.runs, heads.tasks, labels, device=seeds.device)
        self.were_used = False

    def count(self, task: int, balanced_memory: Tensor | None, mixes_tasks: bool) -> None:
        """Sets the weights from the examples that a method trains on in this task.

        Args:
            balanced_memory: The examples in a class-balanced memory, [runs, n]. If given, earlier tasks are
                counted from it. It already oversamples rare classes, which must not be favoured twice.
            mixes_tasks: The method trains on several tasks as one set, so they are counted together.
        """
        stream, spread = self._stream, self._seeds.spread
        if balanced_memory is None:
            counts = self._counts(
                spread(torch.cat([stream.examples(each) for each in range(task + 1)], dim=1))
            )
        else:
            counts = self._counts(balanced_memory)
            if not (mixes_tasks and counts[:, task].any()):
                counts[:, task] = self._counts(spread(stream.examples(task)))[:, task]
        if mixes_tasks and self._scenario != "task":
            counts = counts.sum(1, keepdim=True)
        weights = counts.sum(2, keepdim=True) / ((counts > 0).sum(2, keepdim=True) * counts)
        self._table.copy_(weights.where(counts > 0, 1))

    def of(self, y: Tensor, task: int | Tensor) -> Tensor:
        """Returns each example's weight, in the shape of `y`. A run may have several rows of it."""
        self.were_used = True
        places = (y + task * self._table.shape[2]).reshape(len(self._table), -1)
        return self._table.flatten(1).gather(1, places).view(y.shape)

    def require_use(self, method: str) -> None:
        if not self.were_used:
            raise ShapeError(
                f"train.class_weights is balanced, but the loss of {method} calls neither `self.label_loss` "
                "nor `self.task_loss`, which apply the weights. Use one of them, or remove the key"
            )

    def _counts(self, examples: Tensor) -> Tensor:
        """Returns [runs, tasks, labels], from examples' numbers [runs, n]."""
        stream, valid = self._stream, examples != PADDING
        examples = examples.where(valid, examples[:, :1])
        y = stream.classes(examples) if self._scenario == "class" else stream.places(examples)
        places = y + stream.tasks_of(examples) * self._table.shape[2]
        counts = torch.zeros_like(self._table, dtype=torch.long)
        counts.flatten(1).scatter_add_(1, places, valid.long())
        return counts
