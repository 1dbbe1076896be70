from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from trainers.config.options import option
from trainers.config.train_options import TrainOptions
from trainers.data.splits import TaskSizes
from trainers.data.stream import Batch
from trainers.engine.method import in_training_order
from trainers.methods.common.replay import Replaying, replay_batch_option
from trainers.problems import ALL_BUT_GENERATION

_FEWEST_EPOCHS = 3  # fewer get a warning: the user probably meant passes over the task
_AUTHORS_EPOCHS = 128


class GDumb(Replaying):
    """Greedy sampler and dumb learner (Prabhu et al., 2020): trains anew on a balanced memory alone.

    So an epoch is a pass over the memory.
    """

    name = "gdumb"
    problems = ALL_BUT_GENERATION
    checkpoints_within_task = handles_padding = mixes_tasks = True
    unsaved = ("mixes",)

    class Options(Replaying.Options):
        replay_batch: int | None = replay_batch_option(
            "All batches are replayed, so this replaces `batch_size`."
        )
        cutmix: float = option(
            0,
            "The chance that a batch is mixed by CutMix.",
            per_run=True,
            search="{uniform: [0, 1]}",
            ge=0,
            le=1,
        )

    @classmethod
    def spec_warning(cls, options: Options, train: TrainOptions, tasks: int) -> str | None:
        if not train.epochs or train.epochs >= _FEWEST_EPOCHS:
            return None
        problem = f"gdumb trains anew on its memory alone, for {train.epochs} pass(es)"
        return (
            f"{problem} where its authors take {_AUTHORS_EPOCHS}. Give it a variant with more train.epochs."
        )

    @classmethod
    def train_section(cls, train: TrainOptions, options: Options) -> TrainOptions:
        if train.epochs and "epochs" not in train.model_fields_set:
            train = train.changed({"epochs": _AUTHORS_EPOCHS})
        return train.changed({"batch_size": options.replay_batch or train.batch_size})

    @classmethod
    def examples_per_task(cls, sizes: TaskSizes, options: Options) -> list[int]:
        return cls.memory_sizes(sizes, options)[1:]

    def setup(self) -> None:
        self.memory = self.balanced_memory()

    def begin_task(self) -> None:
        self.memory.add_task(self.task)
        self.model.weights, self.model.statistics = self.model.initial()
        self.reset_optimizers()

    def training_order(self) -> Iterator[Tensor]:
        self.mixes = bool(self.options.cutmix.any())
        return in_training_order(self.memory.stored(), self.settings[0], self.draws)

    def loss(self, batch: Batch) -> Tensor:
        if not self.mixes:
            return super().loss(batch)
        # A batch is in random order, so each example's partner can be its neighbour.
        task = batch.task if isinstance(batch.task, int) else batch.task.roll(1, 1)
        partners, box = replace(batch, y=batch.y.roll(1, 1), task=task), self.box(batch.x)
        outputs = self.model(batch.x.roll(1, 1).where(box, batch.x), training=True)
        share = box.flatten(1).float().mean(1)
        return self.label_loss(outputs, batch).lerp(self.label_loss(outputs, partners), share)

    def box(self, x: Tensor) -> Tensor:
        """Returns CutMix's mask: a rectangle of an image, or part of a row, of uniform area.

        Edges may cut it.
        """
        sides = x.shape[2:][-2:]
        chance, area, *centres = (
            self.draws.uniform("cutmix", 2 + len(sides)).view(len(x), -1, *[1] * (x.dim() - 1)).unbind(1)
        )
        box: Tensor = chance < self.options.cutmix.view_as(chance)
        for axis, (side, centre) in enumerate(zip(sides, centres, strict=True), 1):
            places = (torch.arange(side, device=x.device).view(-1, *[1] * (len(sides) - axis)) + 0.5) / side
            box = box & ((places - centre).abs() < area ** (1 / len(sides)) / 2)
        return box
