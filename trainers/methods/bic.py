import itertools
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from trainers.config.options import OptionError, option
from trainers.config.train_options import TrainOptions
from trainers.data.batches import concatenated
from trainers.data.dataset import DatasetInfo
from trainers.data.splits import TaskSizes
from trainers.data.stream import PADDING
from trainers.engine.method import Phase, cross_entropy
from trainers.methods.common.exemplars import HerdingAndDistilling
from trainers.methods.common.memory import BalancedMemory, ranks_in_order
from trainers.methods.common.requirements import require_linear_head
from trainers.models.network import Heads, Network

# The fit is convex and has two unknowns, so any solver that converges will do.
_SOLVER = {
    **{"optimizer": "adam", "lr": 0.05, "betas": None, "eps": None},
    **{"weight_decay": 0, "clip_norm": None, "schedule": "cosine"},
}
_SHIFT_DECAY = 0.1


class BiC(HerdingAndDistilling):
    """Bias Correction (Wu et al., 2019): new classes' logits become α · o + β, fitted to held-out examples.

    Those come from the training data, are never trained on, and count towards the memory.
    """

    name = "bic"
    phases_take_momentum = False
    checkpoints_within_task = handles_padding = True
    smallest_options: ClassVar[Mapping[str, Any]] = {"correction_steps": 30}
    smallest_memory = 2 * 9

    class Options(HerdingAndDistilling.Options):
        held_out: float = option(
            0.1,
            "The share of the memory that is held out. Each class gets at least one example.",
            gt=0,
            le=0.5,
        )
        correction_steps: int = option(200, "Steps that fit α and β.", first_task=False, ge=1, le=10**6)

    @classmethod
    def check(cls, options: Any, network: Network, info: DatasetInfo) -> None:
        require_linear_head(cls.name, network)
        key, least = ("memory", 2 * network.heads.units) if options.memory else ("memory_per_class", 2)
        if getattr(options, key) < least:
            raise OptionError(f"method.{key}", f"bic needs two examples of each class. Use {least} or more")

    @classmethod
    def examples_per_task(cls, sizes: TaskSizes, options: Any) -> list[int]:
        return super().examples_per_task(*_left_to_train_on(sizes, options))

    @classmethod
    def memory_layout(cls, sizes: TaskSizes, options: Any) -> object:
        held_out = _held_out(sizes.by_class.cumsum(0), sizes, options)
        return held_out.sum(1).tolist(), cls.memory_sizes(*_left_to_train_on(sizes, options))

    @classmethod
    def needs_task_count(cls, options: Options, heads: Heads) -> str | None:
        if _held_out_budget(options, heads.units) > _held_out_budget(options, 1):
            return "it holds out an example of each class, and `held_out` of its memory is less than that"
        return None

    @classmethod
    def phase_steps(cls, task: int, options: Options, train: TrainOptions, sizes: TaskSizes) -> int:
        return options.correction_steps if task else 0

    def setup(self) -> None:
        self.memory = BalancedMemory(self, *_exemplar_budget(self.options, self.heads.units))
        self.held_out = BalancedMemory(self, per_class=1)

    def begin_task(self) -> None:
        examples = self.draws.seeds.spread(self.stream.examples(self.task))
        ranks = ranks_in_order(self.stream.places(examples))
        self.held_out.per_class = _quota(self.options, self.heads.units, self.classes_seen)
        every = _spacing(self.options)
        self.held_out.add(examples.where(ranks % every == 1, PADDING), ranks // every)

    def new_examples(self) -> Tensor:
        rows = zip(self.stream.examples(self.task), self.held_out.stored(), strict=True)
        left = concatenated(
            [torch.stack([row.masked_fill(torch.isin(row, held), PADDING) for row, held in rows])]
        )
        return left[:, : int((left != PADDING).sum(1).max())]

    def later_phases(self) -> Iterator[Phase]:
        if self.task:
            train = _SOLVER | {
                "epochs": self.options.correction_steps,
                "batch_size": max(len(self.held_out), 1),
            }
            yield Phase(
                self.corrected_loss,
                self.held_out.stored(),
                train,
                parts=["correction"],
                begin=self.begin_correction,
                batches=lambda order: order,
            )

    def begin_correction(self) -> None:
        weights, stored = self.model.weights, self.held_out.stored()
        self.correction = nn.Parameter(weights.new_tensor([1, 0]).repeat(len(weights), 1))  # α and β
        outputs = [self.model(batch.x) for batch in self.stream.in_batches(stored)]
        self.logits = torch.cat(outputs, dim=1)[:, :, : self.classes_seen]

    def corrected_loss(self, _: Tensor) -> Tensor:
        """Returns the loss of the corrected logits on all held-out examples."""
        scale, shift = self.correction[:, :, None, None].unbind(1)
        old, new = self.logits.tensor_split([self.old_classes], dim=2)
        classes = self.stream.classes(self.held_out.examples)
        loss = cross_entropy(torch.cat([old, scale * new + shift], dim=2), classes)
        # Without examples of both kinds, the fit would only suppress the other.
        is_new = classes >= self.old_classes
        return (loss + _SHIFT_DECAY / 2 * shift.flatten().square()) * (is_new.any(1) & ~is_new.all(1))

    def end_task(self) -> None:
        if self.task:
            scale, shift = self.correction[:, :, None].unbind(1)
            self.correct_new_logits(scale, shift)
            self.log("scale", scale[:, 0])
            del self.correction, self.logits
        super().end_task()


def _held_out_budget(options: Any, classes: int) -> int:
    """Returns the held-out part of `memory`, or of `memory_per_class` if that is given."""
    budget, least = (options.memory, classes) if options.memory else (options.memory_per_class, 1)
    return max(int(options.held_out * budget), least)


def _exemplar_budget(options: Any, classes: int) -> tuple[int | None, int | None]:
    """Returns what is left of `memory` and of `memory_per_class` for exemplars."""
    held_out = _held_out_budget(options, classes)
    return (
        options.memory and options.memory - held_out,
        options.memory_per_class and options.memory_per_class - held_out,
    )


def _quota(options: Any, classes: int, seen: int) -> int:
    """Returns the number of held-out examples of each class."""
    return _held_out_budget(options, classes) // (seen if options.memory else 1)


def _spacing(options: Any) -> int:
    """Returns n, where every n-th example of a class may be held out, starting with its second."""
    return int(1 / options.held_out)


def _held_out(by_class: Tensor, sizes: TaskSizes, options: Any) -> Tensor:
    """Returns how many examples are held out, given the counts [tasks, classes] and each task's quota."""
    every = _spacing(options)
    quotas = [[_quota(options, sum(sizes.widths), seen)] for seen in itertools.accumulate(sizes.widths)]
    return ((by_class + every - 2) // every).minimum(torch.tensor(quotas))


def _left_to_train_on(sizes: TaskSizes, options: Any) -> tuple[TaskSizes, Any]:
    memory, per_class = _exemplar_budget(options, sum(sizes.widths))
    held_out = _held_out(sizes.by_class, sizes, options)
    return sizes.without(held_out), options.model_copy(
        update={"memory": memory, "memory_per_class": per_class}
    )
