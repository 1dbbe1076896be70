from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from trainers.config.options import option
from trainers.data.stream import Batch
from trainers.engine.method import cross_entropy
from trainers.layers.cosine import Cosine
from trainers.methods.common.replay import OnlineReplay
from trainers.models.network import ABSENT

_SCALE = 10  # of the cosine head


class ERACE(OnlineReplay):
    """ER with asymmetric cross-entropy (Caccia et al., 2022): a new batch pushes no absent old class down."""

    name = "er_ace"
    results_version = 2  # version 1 had a linear head, one pass for both batches, and only the outputs seen
    checkpoints_within_task = handles_padding = True
    needs_classes = "its loss leaves out the classes that a batch lacks"
    takes_class_weights = False
    scenarios = ("domain", "class")
    default_outputs = "all"
    default_model_options: ClassVar[Mapping[str, Any]] = {"head": "cosine"}
    relative_cost = 2

    class Options(OnlineReplay.Options):
        alpha: float = option(
            1, "The weight of the replayed batch.", per_run=True, search="{loguniform: [0.1, 16]}", ge=0
        )

    def setup(self) -> None:
        self.memory = self.reservoir()
        self.met = self.model.weights.new_zeros(len(self.model.weights), self.heads.units, dtype=torch.bool)
        if isinstance(self.model.network.output, Cosine):
            self.fix_scale()

    def fix_scale(self) -> None:
        """Sets the cosine head's scale, and keeps it from being trained."""
        trained = torch.ones_like(self.model.weights)
        self.model.head_tensors()[1].fill_(_SCALE)
        self.model.head_tensors(trained)[1].zero_()
        self.set_update_mask("head", trained[:, self.model.network.parts["head"]])

    def loss(self, batch: Batch) -> Tensor:
        absent = self.met.scatter(1, batch.y, False)  # [runs, units]: met before, and not in this batch
        outputs = self.model(batch.x, training=True).masked_fill(absent[:, None], ABSENT)
        loss = cross_entropy(self.active(outputs, None), batch.y)
        if self.memory:
            # The replayed batch has a pass of its own, and so its own statistics in BatchNorm.
            loss = loss + self.options.alpha * self.task_loss(
                self.model, self.memory.sample(self.replay_batch)
            )
        return loss

    def after_step(self, batch: Batch) -> None:
        self.met.scatter_(1, batch.y, True)
        self.memory.offer(batch)
