from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from trainers import flops
from trainers.config.options import option
from trainers.data.stream import Batch
from trainers.engine.model import Model
from trainers.engine.optimizers import gradient_of
from trainers.engine.updates import Descend
from trainers.methods.common.memory import Memory
from trainers.methods.common.replay import OnlineReplay
from trainers.models.network import Network
from trainers.ops.graphs import may_be_any, records_everything
from trainers.problems import EVERY_PROBLEM

_FIRST_SCORE = 0.1  # the score of the first batch, which has nothing to be compared with
_WEIGHTS_AT_ONCE = 2**21  # the most gradient entries of one run in a pass


class GSS(OnlineReplay):
    """Greedy Gradient-based Sample Selection (Aljundi et al., 2019): stores examples whose gradients differ.

    An example's score is its gradient's largest cosine with those of some stored batches.
    """

    name = "gss"
    problems = EVERY_PROBLEM
    checkpoints_within_task = handles_padding = True
    relative_cost = 15

    class Options(OnlineReplay.Options):
        updates: int = option(
            1,
            "Steps on each batch, each followed by one on a replayed batch.",
            search="{int: [1, 5]}",
            ge=1,
            le=1000,
        )
        compared: int = option(10, "Stored batches that a gradient is compared with.", ge=1, le=1000)

    @classmethod
    def state_bytes(cls, options: Options, network: Network) -> int:
        return 4 * (2 * options.compared * network.size + 3 * _WEIGHTS_AT_ONCE)

    def setup(self) -> None:
        self.memory = Memory(self)
        # Runs soon store different examples, and a recorded step cannot look whether they still agree.
        self.memory.may_share = not records_everything(self.model.weights.device)
        self.scores = self.model.weights.new_zeros(len(self.model.weights), 0)

    def take_steps(self, batch: Batch, descend: Descend) -> None:
        replayed = self.memory.slots(len(self.memory)).split(self.replay_batch, dim=1)
        for update in range(self.options.updates):
            descend(batch)
            if len(self.memory):
                descend(self.memory.batch_at(replayed[update % len(replayed)]))

    def after_step(self, batch: Batch) -> None:
        memory, capacity = self.memory, self.whole_capacity()
        if len(memory) == capacity:
            return self.exchange(_part(batch, slice(capacity)))
        batch = _part(batch, slice(capacity - len(memory)))
        if len(memory):
            scores = self.scores_of(batch, self.stored_directions())
        else:
            scores = self.scores.new_full(batch.examples.shape, _FIRST_SCORE)
        memory.examples = torch.cat([memory.examples, batch.examples], dim=1)
        self.scores = torch.cat([self.scores, scores], dim=1)
        return None

    def exchange(self, batch: Batch) -> None:
        """Lets each example compete for a high-scoring slot, if the batch opposes all stored directions."""
        stored, size = self.stored_directions(), batch.y.shape[1]
        # Drawn in any case, so that no run's numbers depend on its pack-mates.
        of_places, of_contests = self.draws.uniform("exchange", len(self.memory) + size).split(
            [len(self.memory), size], dim=1
        )
        before = flops.so_far()
        direction = self.directions(batch, 1)
        scoring_flops = flops.so_far() - before + 2 * stored.numel() * size
        opposes = (stored @ direction.mT).amax(1) < 0
        if not may_be_any(opposes):
            flops.add(scoring_flops)  # a run's cost must not depend on its pack-mates or its device
            return
        low, high = self.scores.aminmax(dim=1, keepdim=True)
        chances = (self.scores - low) / (high - low).clamp(min=1e-6) + 1e-6
        places = (of_places.log() / chances).topk(size, dim=1).indices  # a weighted draw without repeats
        old, new = self.scores.gather(1, places), self.scores_of(batch, stored)
        wins = opposes & (of_contests * (old + new + 2) < old + 1)
        self.scores.scatter_(1, places, new.where(wins, old))
        self.memory.examples.scatter_(
            1, places, batch.examples.where(wins, self.memory.examples.gather(1, places))
        )

    def stored_directions(self) -> Tensor:
        size = min(self.replay_batch, len(self.memory))
        count = min(self.options.compared, len(self.memory) // size)
        return self.directions(
            self.stream.fetch(self.memory.examples_at(self.memory.slots(count * size))), count
        )

    def scores_of(self, batch: Batch, stored: Tensor) -> Tensor:
        """Returns each example's largest cosine with the stored directions, as [runs, batch]."""
        parts = (
            _part(batch, slice(first, first + self.at_once()))
            for first in range(0, batch.y.shape[1], self.at_once())
        )
        return torch.cat(
            [(stored @ self.directions(part, part.y.shape[1]).mT).amax(1) for part in parts], dim=1
        )

    def directions(self, batch: Batch, groups: int) -> Tensor:
        """Returns the unit gradients of `groups` equal parts of the batch, as [runs, groups, n].

        They are taken in evaluation mode.
        """
        size, model, gradients = batch.y.shape[1] // groups, self.model, []
        for first in range(0, groups, self.at_once()):
            count = min(self.at_once(), groups - first)
            # Each group gets a copy of its run, so that one pass gives all their gradients.
            copies = model.at(
                *(each.repeat_interleave(count, 0) for each in (model.weights, model.statistics))
            )
            part = _part(batch, slice(first * size, (first + count) * size))
            part = _changed(part, lambda each: each.reshape(-1, size, *each.shape[2:]))
            gradient = gradient_of(partial(self.evaluated_loss, copies, part), copies.weights)
            gradients.append(gradient.view(len(model.weights), count, -1))
        return F.normalize(torch.cat(gradients, dim=1) if gradients[1:] else gradients[0], dim=2)

    def evaluated_loss(self, model: Model, batch: Batch) -> Tensor:
        return self.label_loss(model(batch.x), batch)

    def at_once(self) -> int:
        return max(_WEIGHTS_AT_ONCE // self.model.network.size, 1)


def _part(batch: Batch, which: slice) -> Batch:
    return _changed(batch, lambda each: each[:, which])


def _changed(batch: Batch, change: Callable[[Tensor], Tensor]) -> Batch:
    tensors: dict[str, Any] = {
        name: change(each) for name, each in vars(batch).items() if isinstance(each, Tensor)
    }
    return replace(batch, **tensors)
