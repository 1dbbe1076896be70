from collections.abc import Mapping
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from trainers.config.options import option
from trainers.data.stream import Batch
from trainers.engine.method import cross_entropy
from trainers.methods.common.class_members import members_of
from trainers.methods.common.contrast import Contrasting, contrastive_loss
from trainers.methods.common.new_classes import loss_among_new_classes
from trainers.methods.common.replay import memory_option
from trainers.models.network import ABSENT, Heads, Network
from trainers.ops.transfer import constant
from trainers.seeds import concat_batches, map_shared


class XDER(Contrasting):
    """eXtended Dark Experience Replay (Boschini et al., 2022).

    It is DER++ that keeps its stored logits up to date, and that prepares the heads of future tasks. A head
    is the output units of one task's classes.
    """

    name = "xder"
    checkpoints_within_task = handles_padding = needs_disjoint_tasks = True
    needs_classes = "it treats the logits of past, present and future classes differently"
    takes_class_weights = False
    scenarios = ("class",)
    relative_cost = 20
    smallest_options: ClassVar[Mapping[str, Any]] = {"views": 2, "contrast_batch": 8}

    class Options(Contrasting.Options):
        memory: int | None = memory_option(500)
        alpha: float = option(
            0.3,
            "The weight of the stored logits.",
            per_run=True,
            first_task=False,
            search="{loguniform: [0.03, 3]}",
            ge=0,
        )
        beta: float = option(
            0.8,
            "The weight of the stored labels.",
            per_run=True,
            first_task=False,
            search="{loguniform: [0.1, 3]}",
            ge=0,
        )
        gamma: float = option(
            0.85,
            "A stored logit that would exceed the true class's is scaled to this share of it.",
            per_run=True,
            first_task=False,
            gt=0,
            le=1,
        )
        contrast: float = option(
            0.05,
            "λ: the weight of the contrastive loss on future heads.",
            per_run=True,
            search="{loguniform: [0.005, 0.5]}",
            ge=0,
        )
        temperature: float = option(5, "τ of the contrastive loss.", per_run=True, gt=0)
        views: int = option(4, "The views of each example in the contrastive loss.", ge=2, le=100)
        contrast_batch: int = option(
            64, "Stored examples in the contrastive loss.", first_task=False, ge=1, le=10**4
        )
        similarity: float = option(
            0,
            "The weight of keeping stored examples as similar on future heads as their stored logits are.",
            per_run=True,
            first_task=False,
            ge=0,
        )
        constraint: float = option(
            0.1,
            "η: the weight of keeping other heads below an example's own.",
            per_run=True,
            search="{loguniform: [0.001, 1]}",
            ge=0,
        )
        margin: float = option(0.3, "By how much they are to stay below.", per_run=True, ge=0)
        past_constraint: bool = option(
            True, "The constraint covers past heads too, as in the paper.", first_task=False
        )

    @classmethod
    def needs_task_count(cls, options: Any, heads: Heads) -> str:
        return "it trains the heads of all later tasks from the start"

    @classmethod
    def activation_bytes(cls, options: Options, network: Network, batch_size: int) -> int:
        views = options.views * (batch_size + options.contrast_batch)
        return 24 * views * (views * network.heads.tasks + sum(layer.activations for layer in network.layers))

    def setup(self) -> None:
        self.memory = self.balanced_memory()
        self.logits = self.model.weights.new_zeros(len(self.model.weights), 0, self.heads.units)

    def begin_task(self) -> None:
        # How often each stored example was replayed in this task.
        self.replays = self.logits.new_zeros(self.logits.shape[:2])

    def loss(self, batch: Batch) -> Tensor:
        outputs = self.untracked(batch.x) if self.task else self.model(batch.x, training=True)
        loss = loss_among_new_classes(self, outputs, batch)
        # [runs, examples]: by how much a future head comes too close to the example's own.
        excess = [self.future_excess(outputs, batch)]
        if self.task:
            replayed_loss, replayed_excess = self.replay(batch)
            loss, excess = loss + replayed_loss, excess + replayed_excess
        if self.task and self.options.past_constraint:
            loss = loss + self.options.constraint * mean_of_positives(self.past_excess(outputs))
        if self.task + 1 < self.heads.tasks:
            loss = loss + self.options.constraint * mean_of_positives(torch.cat(excess, dim=1))
            loss = loss + self.future_preparation(batch)
        return loss

    def replay(self, batch: Batch) -> tuple[Tensor, list[Tensor]]:
        """Returns DER++'s two replayed losses and the batches' `future_excess`, and updates stored logits."""
        slots = [self.memory.slots(self.replay_batch) for _ in range(2)]
        first, second = map(self.memory.batch_at, slots)
        slots = [self.draws.seeds.spread(each) for each in slots]
        # Only this pass moves BatchNorm's statistics. It has a task's share of new examples for that.
        size = first.y.shape[1]
        mixed = concat_batches([first.x, batch.x[:, : size // self.task]])
        of_first, of_second = self.model(mixed, training=True)[:, :size], self.untracked(second.x)
        drift = (of_first - self.logits_at(slots[0])).square().mean((1, 2))
        labels = cross_entropy(of_second[:, :, : self.old_classes], second.y)

        is_first_use = (slots[1][:, :, None] != slots[0][:, None]).all(2)  # of an example in the second batch
        self.update_logits(slots[0], of_first.detach(), first.y, torch.ones_like(is_first_use))
        self.update_logits(slots[1], of_second.detach(), second.y, is_first_use)
        excess = [self.future_excess(of_first, first), self.future_excess(of_second, second) * is_first_use]
        return self.options.alpha * drift + self.options.beta * labels, excess

    def update_logits(self, slots: Tensor, outputs: Tensor, y: Tensor, counted: Tensor) -> None:
        """Renews an example's present and future logits with chance 1 / n, at its nth replay in this task."""
        self.replays.scatter_add_(1, slots, counted.to(self.replays.dtype))
        chance = self.draws.uniform("logits", slots.shape[1])
        chosen = counted & (chance * self.replays.gather(1, slots) < 1)
        stored = self.logits_at(slots)
        renewed = self.implanted(stored, outputs, y, slice(self.old_classes, None))
        self.logits.scatter_(
            1, slots[:, :, None].expand_as(stored), renewed.where(chosen[:, :, None], stored)
        )

    def implanted(self, stored: Tensor, outputs: Tensor, y: Tensor, units: slice) -> Tensor:
        """Returns `stored` with those units of `outputs`, scaled down if they exceed the true class's."""
        true, new = stored.gather(2, y[:, :, None]), outputs[:, :, units]
        largest = new.amax(2, keepdim=True)
        logits = stored.clone()
        logits[:, :, units] = new * (self.options.gamma[:, None, None] * true / largest).where(
            largest > true, 1
        )
        return logits

    def future_preparation(self, batch: Batch) -> Tensor:
        """Returns the losses by which each future head learns to tell the classes so far apart."""
        options, examples = self.options, self.draws.seeds.condense(batch.examples)
        if self.task:
            slots = self.memory.slots(options.contrast_batch)
            stored = self.memory.examples_at(slots)
            examples = torch.cat([stored, self.draws.seeds.match(examples, stored)], dim=1)
        plain = self.stream.fetch(examples)
        outputs = self.untracked(self.distorted(map_shared(self.repeated, plain.x)))
        members = self.repeated(members_of(self, plain).float())
        future = range(self.task + 1, self.heads.tasks)
        heads = [self.heads.of_task(outputs, task) for task in future]
        losses = [options.contrast * contrastive_loss(head, members, options.temperature) for head in heads]
        if self.task:
            logits = self.logits_at(self.draws.seeds.spread(slots))
            for task, head in zip(future, heads, strict=True):
                views = head.unflatten(1, (options.views, -1))[:, :, : logits.shape[1]]
                gap = similarities(views) - similarities(self.heads.of_task(logits, task))[:, None]
                losses.append(options.similarity * gap.square().mean((1, 2, 3)))
        return torch.stack(losses).sum(0) / len(future)

    def future_excess(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Returns [runs, batch]: the largest future logit plus the margin, less the own head's largest."""
        owners = constant(
            tuple(t for t, width in enumerate(self.heads.widths) for _ in range(width)), outputs
        )
        task = batch.task if isinstance(batch.task, int) else batch.task[:, :, None]
        own, future = (outputs.where(units, ABSENT).amax(2) for units in (owners == task, owners > self.task))
        excess: Tensor = future + self.options.margin[:, None] - own
        return excess

    def past_excess(self, outputs: Tensor) -> Tensor:
        """Returns [runs, batch]: the largest past probability plus the margin, less this task's largest."""
        probabilities, old = outputs[:, :, : self.classes_seen].softmax(2), self.old_classes
        past, present = probabilities[:, :, :old].amax(2).detach(), probabilities[:, :, old:].amax(2)
        excess: Tensor = past + self.options.margin[:, None] - present
        return excess

    def end_task(self) -> None:
        """Stores this task's examples, and renews the present and future logits of all earlier ones."""
        before, old = len(self.memory), self.old_classes
        places = self.memory.add_task(self.task)
        examples, is_new = self.memory.examples, places >= before
        # New examples pass through BatchNorm among themselves, as in training. They repeat to fill a row.
        new_first = examples.gather(1, (~is_new).to(torch.uint8).argsort(dim=1, stable=True))
        turns = torch.arange(len(self.memory), device=examples.device) % is_new.sum(1, True).clamp(min=1)
        ranks = (is_new.cumsum(1) - 1).clamp(min=0)
        logits = self.outputs_for(new_first.gather(1, turns)).take_along_dim(ranks[:, :, None], dim=1)
        if self.task:
            y = self.stream.classes(examples)
            of_new = self.implanted(logits, logits, y, slice(old))
            of_old = self.implanted(
                self.logits_at(places % before), self.outputs_for(examples), y, slice(old, None)
            )
            logits = of_new.where(is_new[:, :, None], of_old)
        self.logits = logits
        del self.replays

    def outputs_for(self, examples: Tensor) -> Tensor:
        """Returns the outputs for stored examples, augmented and in batches as they are in training."""
        parts = examples.split(self.batch_size, dim=1)
        return torch.cat([self.untracked(self.stream.fetch(part, training=True).x) for part in parts], dim=1)

    def untracked(self, x: Tensor) -> Tensor:
        """Returns the outputs of a training pass that leaves BatchNorm's running statistics as they are."""
        return self.model.at(self.model.weights, self.model.statistics.clone())(x, training=True)

    def logits_at(self, slots: Tensor) -> Tensor:
        return self.logits.take_along_dim(slots[:, :, None], dim=1)

    def repeated(self, rows: Tensor) -> Tensor:
        """Returns the batch once for each view: [runs, views · batch, ...]."""
        return torch.cat([rows] * self.options.views, dim=1)


def mean_of_positives(values: Tensor) -> Tensor:
    """Returns the mean of each row's positive values in [runs, n], or 0 if it has none."""
    return values.relu().sum(1) / (values > 0).sum(1).clamp(min=1)


def similarities(logits: Tensor) -> Tensor:
    """Returns the examples' inner products, with L1-normalised rows (Tung and Mori, 2019)."""
    return F.normalize(logits @ logits.mT, p=1, dim=-1)
