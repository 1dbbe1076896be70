"""Tells which output unit each example belongs to, for statistics by class."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from trainers.data.stream import Batch
from trainers.engine.method import Method


def members_of(method: Method, batch: Batch) -> Tensor:
    """Returns a mask, [runs, batch, units], that is true at each example's output unit."""
    units = method.stream.classes(batch.examples) if method.heads.scenario == "task" else batch.y
    return units[:, :, None] == torch.arange(method.heads.units, device=units.device)


def inputs_and_members(method: Method) -> Iterator[tuple[Tensor, Tensor]]:
    """Yields the task's plain inputs with one-hot labels, [runs, batch, units]. Padding has no label."""
    for batch in method.stream.in_order(method.task):
        members = members_of(method, batch)
        yield batch.x, (members if batch.valid is None else members & batch.valid[:, :, None]).float()


def mean_directions(method: Method, examples: Tensor, units: int) -> Tensor:
    """Returns each class's mean direction, [runs, units, features]. An empty class gets 0."""
    model = method.model
    sums = model.weights.new_zeros(len(model.weights), units, method.feature_size)
    for batch in method.stream.in_batches(examples) if examples.numel() else ():
        sums += members_of(method, batch)[:, :, :units].float().mT @ F.normalize(
            model.features(batch.x), dim=2
        )
    return F.normalize(sums, dim=2)
