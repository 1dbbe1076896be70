from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from trainers.config.options import OptionError, option
from trainers.data.dataset import DatasetInfo
from trainers.data.stream import Batch
from trainers.engine.feature_watch import into_head
from trainers.engine.model import Model
from trainers.engine.predictor import Predictor
from trainers.layers.base import Forward
from trainers.layers.layout import Layout
from trainers.methods.common.aligning import aligning_ratio
from trainers.methods.common.exemplars import Herding
from trainers.methods.common.joint_classifier import (
    Concatenated,
    auxiliary_option,
    classified,
    fresh_classifier,
    old_or_new_loss,
    redraw_head,
    widened_classifier,
)
from trainers.methods.common.requirements import require_linear_head
from trainers.models.backbone import Staged
from trainers.models.network import Network


class MEMO(Herding):
    """The Memory-efficient Expandable Model (Zhou et al., 2023): shared early stages, a last stage per task.

    The model holds the shared stages and the newest last stage, and its head is the auxiliary classifier.
    """

    name = "memo"
    checkpoints_within_task = handles_padding = True
    relative_cost = 2.5
    unsaved = ("stage",)

    class Options(Herding.Options):
        auxiliary: float = auxiliary_option()
        train_shared: bool = option(
            True, "Whether the shared stages go on training after the first task.", first_task=False
        )

    @classmethod
    def check(cls, options: Any, network: Network, info: DatasetInfo) -> None:
        super().check(options, network, info)
        if not isinstance(network.backbone, Staged):
            advice = "Use `mlp`, `cnn`, `resnet18` or `resnet32`"
            raise OptionError("method.name", f"memo copies the last stage of a built-in model. {advice}")
        require_linear_head(cls.name, network)

    @classmethod
    def state_bytes(cls, options: Options, network: Network) -> int:
        classifier = 4 * network.heads.units * network.backbone.feature_size  # with its gradient and moments
        return 4 * network.heads.tasks * (_last_stage_of(network).size + classifier)

    @classmethod
    def activation_bytes(cls, options: Options, network: Network, batch_size: int) -> int:
        of_stage = sum(layer.activations for layer in _last_stage_of(network).layers)
        return 4 * batch_size * of_stage * (network.heads.tasks - 1) * options.train_shared

    def setup(self) -> None:
        super().setup()
        self.stage = _last_stage_of(self.model.network)
        self.earlier: list[list[Tensor]] = []  # each earlier task's last stage: its weights and statistics
        self.classifier = fresh_classifier(self)

    def begin_task(self) -> None:
        self.reset_optimizers()
        if not self.task:
            return
        # The new last stage starts as a copy of the one before.
        self.earlier.append([each.clone() for each in self.last_stage_in(self.model)])
        self.classifier = widened_classifier(self, self.classifier)
        redraw_head(self)
        if not self.options.train_shared:
            mask = torch.zeros_like(self.model.part("backbone"))
            mask[:, -self.stage.size :] = 1
            self.set_update_mask("backbone", mask)

    def loss(self, batch: Batch) -> Tensor:
        features = self.all_features(batch.x, training=True)
        loss = self.label_loss(classified(features, self.classifier), batch)
        if self.task:
            newest = features[:, :, -self.feature_size :]
            loss = loss + self.options.auxiliary * old_or_new_loss(self, newest, batch.y)
        return loss

    def end_task(self) -> None:
        if old := self.old_classes:  # the new classes' weights get the mean length of the old ones'
            weight = self.classifier[:, : self.classes_seen, 1:]
            weight[:, old:] *= aligning_ratio(weight, old)[:, :, None]
        self.add_exemplars()

    def predict(self, x: Tensor, task: int | None) -> Tensor:
        return self.active(classified(into_head(self.all_features(x)), self.classifier), task)

    def predictor(self) -> Predictor:
        """Returns a predictor with a whole network for each task: the shared stages and its last one."""
        models = [self.model.copy() for _ in self.earlier]
        for model, stage in zip(models, self.earlier, strict=True):
            for place, kept in zip(self.last_stage_in(model), stage, strict=True):
                place.copy_(kept)
        return Concatenated([*models, self.model], parts={"classifier": self.classifier})

    def features(self, x: Tensor) -> Tensor:
        return F.normalize(self.all_features(x), dim=2)

    def all_features(self, x: Tensor, training: bool = False) -> Tensor:
        """Returns each task's features side by side. Gradients pass through the frozen stages too."""
        trains_shared = training and (self.options.train_shared or not self.task)
        hidden = self.model.early_stages(x, training=trains_shared)
        hidden = hidden if trains_shared else hidden.detach()
        backbone, stage = cast(Staged, self.model.network.backbone), self.stage
        with self.model.precision(training):
            earlier = [
                backbone.last_stage(hidden, Forward(stage.split(weights), stage.split_statistics(statistics)))
                for weights, statistics in self.earlier
            ]
        newest = self.model.last_stage(hidden, training=training)
        return torch.cat([*(each.to(newest.dtype) for each in earlier), newest], dim=2)

    def last_stage_in(self, model: Model) -> list[Tensor]:
        """Returns views of the weights and statistics of the model's last stage."""
        shared_statistics = model.statistics.shape[1] - self.stage.statistics_size
        return [model.part("backbone")[:, -self.stage.size :], model.statistics[:, shared_statistics:]]


def _last_stage_of(network: Network) -> Layout:
    return Layout(cast(Staged, network.backbone).last_stage_layers)
