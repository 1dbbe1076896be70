"""Class-incremental learning in the manner of iCaRL: herded exemplars, trained on with each task's data."""

import math
from collections.abc import Iterator
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from trainers import flops
from trainers.config.options import OptionError, option
from trainers.config.train_options import TrainOptions
from trainers.data.batches import concatenated
from trainers.data.dataset import DatasetInfo
from trainers.data.splits import TaskSizes
from trainers.data.stream import PADDING, Batch
from trainers.engine.method import Phase, in_training_order
from trainers.methods.common.distillation import distillation, temperature_option
from trainers.methods.common.replay import Replaying, memory_option, replay_batch_option
from trainers.models.network import Network
from trainers.records import Scenario

_BALANCING = {
    "optimizer": "sgd",
    "momentum": 0.9,
    "nesterov": False,
    "weight_decay": 5e-4,
    "schedule": "cosine",
}


class Herding(Replaying):
    needs_classes = "it keeps exemplars of each class, and sets old classes against new ones"
    takes_class_weights = False
    needs_disjoint_tasks = mixes_tasks = True
    scenarios: ClassVar[tuple[Scenario, ...]] = ("class",)
    relative_cost = 1.8

    class Options(Replaying.Options):
        memory: int | None = memory_option(2000)
        replay_batch: int | None = replay_batch_option(
            "Exemplars added to each batch; by default they are shuffled in with the task's data."
        )

    @classmethod
    def check(cls, options: Any, network: Network, info: DatasetInfo) -> None:
        if options.memory and options.memory < network.heads.units:
            problem = f"{cls.name} needs an exemplar of each class. Use {network.heads.units} or more"
            raise OptionError("method.memory", problem)

    @classmethod
    def examples_per_task(cls, sizes: TaskSizes, options: Any) -> list[int]:
        if options.replay_batch:
            return sizes.examples
        return [new + old for new, old in zip(sizes.examples, cls.memory_sizes(sizes, options), strict=False)]

    def setup(self) -> None:
        self.memory = self.balanced_memory()

    def new_examples(self) -> Tensor:
        """Returns this task's examples that are trained on and may become exemplars, as [seeds, n]."""
        return self.stream.examples(self.task)

    def training_order(self) -> Iterator[Tensor]:
        return self.with_replay(in_training_order(self.epoch_examples(), self.settings[0], self.draws))

    def epoch_examples(self) -> Tensor:
        """Returns what an epoch covers: the new examples and, without `replay_batch`, the exemplars."""
        if not self.task or self.options.replay_batch:
            return self.new_examples()
        return concatenated([self.draws.seeds.spread(self.new_examples()), self.memory.examples])

    def with_replay(self, order: Iterator[Tensor]) -> Iterator[Tensor]:
        """Adds `replay_batch` exemplars to each batch of examples' numbers, if that option is given."""
        added = self.options.replay_batch if self.task else None
        for chosen in order:
            if added:
                replayed = self.draws.shuffle("replay", self.memory.examples, added)
                chosen = torch.cat([self.draws.seeds.spread(chosen), replayed], dim=1)
            yield chosen

    def add_exemplars(self) -> None:
        new = self.new_examples()
        examples = self.draws.seeds.spread(new)
        features = torch.cat(
            [self.features(batch.x) for batch in self.stream.in_batches(new, self.task)], dim=1
        )
        places = self.stream.places(examples).masked_fill(examples == PADDING, -1)
        self.memory.add(examples, herding_ranks(features, places, self.memory.largest_share(examples)))

    def features(self, x: Tensor) -> Tensor:
        """Returns the features, normalised to unit length."""
        return F.normalize(self.model.features(x), dim=2)


class HerdingAndDistilling(Herding):
    """Minimises (1 − λ) · cross-entropy + λ · distillation, where λ is the share of old classes."""

    class Options(Herding.Options):
        temperature: float = temperature_option("Softens the teacher's and the student's outputs.")

    def loss(self, batch: Batch) -> Tensor:
        outputs, old = self.model(batch.x, training=True), self.old_classes
        loss = self.label_loss(outputs, batch)
        if not old:
            return loss
        temperature = self.options.temperature
        kept = distillation(outputs[:, :, :old], self.teacher(batch.x)[:, :, :old], temperature)
        return loss.lerp(kept / temperature.square(), old / self.classes_seen)

    def correct_new_logits(self, scale: Tensor, shift: Tensor | float = 0) -> None:
        """Scales and shifts the new classes' logits in the head, and so in the next teacher.

        Both are [runs, 1].
        """
        (weight, bias), new = self.model.head_tensors(), slice(self.old_classes, self.classes_seen)
        weight[:, new] *= scale[:, :, None]
        bias[:, new] = scale * bias[:, new] + shift

    def end_task(self) -> None:
        self.add_exemplars()
        self.teacher = self.model.copy()


class HerdingAndBalancing(Herding):
    """From the second task on, it ends each by training a classifier on the exemplars, which are balanced."""

    classifier_part: ClassVar[str] = "head"
    phases_take_momentum = False

    @classmethod
    def phase_steps(cls, task: int, options: Any, train: TrainOptions, sizes: TaskSizes) -> int:
        batches = math.ceil(cls.memory_sizes(sizes, options)[task + 1] / train.batch_size)
        return options.balance_epochs * batches if task else 0

    def later_phases(self) -> Iterator[Phase]:
        if self.task and self.options.balance_epochs:
            train = _BALANCING | {"epochs": self.options.balance_epochs, "lr": self.options.balance_lr}
            yield Phase(
                self.balancing_loss, self.memory.stored, train, [self.classifier_part], self.begin_balancing
            )

    def begin_balancing(self) -> None:
        self.add_exemplars()

    def balancing_loss(self, batch: Batch) -> Tensor:
        return self.loss(batch)

    def end_task(self) -> None:
        if not (self.task and self.options.balance_epochs):
            self.add_exemplars()


def balance_epochs_option(default: int) -> Any:
    return option(default, "Passes over the exemplars that end a task.", first_task=False, ge=0, le=10_000)


def balance_lr_option(default: float, search: str, schedule: str = "falls along a cosine") -> Any:
    return option(
        default,
        f"The learning rate of the balancing. It {schedule}.",
        per_run=True,
        first_task=False,
        needs="balance_epochs",
        search=search,
        gt=0,
    )


def herding_ranks(features: Tensor, classes: Tensor, count: int) -> Tensor:
    """Returns the order in which herding picks from each class, as [runs, n], with `count` if not picked.

    The k-th pick is the example that brings the mean of the picks closest to the mean of its class.
    Padding has a negative class.
    """
    ranks = torch.full_like(classes, count)
    runs = torch.arange(len(features), device=features.device)
    for label in classes[classes >= 0].unique():
        sizes = (classes == label).sum(1).tolist()
        size = max(sizes)
        # Each run is charged for the size of its own class.
        flops.add_by_run([2 * own * features.shape[2] * min(count, own) for own in sizes])
        free, rows = (part[:, :size] for part in (classes == label).sort(dim=1, descending=True, stable=True))
        # [runs, size, features]
        members = features.take_along_dim(rows[:, :, None], dim=1) * free[:, :, None]
        mean = members.sum(1) / free.sum(1, keepdim=True)
        lengths, wanted = members.square().sum(2), torch.zeros_like(mean)
        for rank in range(min(count, size)):
            wanted += mean  # k · mean, less the picks so far
            with flops.uncounted():  # ‖member − wanted‖², less a constant
                distance = lengths - 2 * (members @ wanted[:, :, None])[:, :, 0]
            pick = distance.nan_to_num().masked_fill_(~free, torch.inf).argmin(1)
            row = rows[runs, pick]
            ranks[runs, row] = torch.where(free[runs, pick], rank, ranks[runs, row])
            wanted -= members[runs, pick]
            free[runs, pick] = False
    return ranks
