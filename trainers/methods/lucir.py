import math
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from trainers.config.options import OptionError, option
from trainers.data.dataset import DatasetInfo
from trainers.data.stream import Batch
from trainers.layers.cosine import Cosine
from trainers.methods.common.class_members import inputs_and_members
from trainers.methods.common.exemplars import HerdingAndBalancing, balance_epochs_option, balance_lr_option
from trainers.models.network import Network


class LUCIR(HerdingAndBalancing):
    """Hou et al.'s unified classifier (2019): cosines, features that keep their direction, and a margin."""

    name = "lucir"
    checkpoints_within_task = handles_padding = True
    default_model_options: ClassVar[Mapping[str, Any]] = {"head": "cosine", "last_relu": False}

    class Options(HerdingAndBalancing.Options):
        strength: float = option(
            5,
            "λ of the less-forget constraint, before it is multiplied by √(old ÷ new classes).",
            per_run=True,
            first_task=False,
            search="{loguniform: [0.3, 30]}",
            ge=0,
        )
        margin: float = option(
            0.5,
            "By how much an exemplar's own cosine is to exceed those of new classes.",
            per_run=True,
            first_task=False,
            search="{uniform: [0.1, 1.5]}",
            ge=0,
        )
        negatives: int = option(
            2, "K: the number of nearest new classes that the margin applies to.", first_task=False, ge=1
        )
        balance_epochs: int = balance_epochs_option(20)
        balance_lr: float = balance_lr_option(0.01, search="{loguniform: [1e-4, 0.1]}")

    @classmethod
    def check(cls, options: Any, network: Network, info: DatasetInfo) -> None:
        super().check(options, network, info)
        if not isinstance(network.output, Cosine):
            raise OptionError("model.head", "lucir needs a cosine head. Remove this")

    def begin_task(self) -> None:
        if not (old := self.old_classes):
            return
        # A new class starts at the mean direction of its features, and an old one stays where it is.
        (weight, _), new = self.model.head_tensors(), slice(old, self.classes_seen)
        sums = torch.stack(
            [members[:, :, new].mT @ self.features(x) for x, members in inputs_and_members(self)]
        )
        weight[:, new] = F.normalize(sums.sum(0), dim=2) * weight[:, :old].norm(dim=2).mean(1)[:, None, None]
        mask = torch.ones_like(self.model.weights)
        self.model.head_tensors(mask)[0][:, :old] = 0
        self.set_update_mask("head", mask[:, self.model.network.parts["head"]])

    def loss(self, batch: Batch) -> Tensor:
        features, outputs = self.model.activations(batch.x, "features", "outputs", training=True)
        loss, old, seen = self.label_loss(outputs, batch), self.old_classes, self.classes_seen
        if not old:
            return loss
        turned = 1 - F.cosine_similarity(features, self.teacher.features(batch.x), dim=2).mean(1)
        strength: Tensor = self.options.strength * math.sqrt(old / (seen - old))
        return loss + strength * turned + self.margin_loss(features, batch)

    def margin_loss(self, features: Tensor, batch: Batch) -> Tensor:
        """Returns the mean margin loss, [runs], of the batch's exemplars and their nearest new classes."""
        old, seen, (weight, _) = self.old_classes, self.classes_seen, self.model.head_tensors()
        cosines = F.normalize(features, dim=2) @ F.normalize(weight[:, :seen], dim=2).mT
        nearest = cosines[:, :, old:].topk(min(self.options.negatives, seen - old), dim=2).values
        short: Tensor = (
            self.options.margin[:, None, None] + nearest - cosines.gather(2, batch.y[:, :, None])
        ).relu()
        is_exemplar = batch.y < old
        return (short.mean(2) * is_exemplar).sum(1) / is_exemplar.sum(1).clamp(min=1)

    def begin_balancing(self) -> None:
        super().begin_balancing()
        self.set_update_mask("head", None)

    def end_task(self) -> None:
        super().end_task()
        self.teacher = self.model.copy()
