from collections.abc import Mapping
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from trainers.config.options import OptionError, option
from trainers.config.train_options import TrainOptions
from trainers.data.dataset import DatasetInfo
from trainers.data.stream import Batch
from trainers.methods.common.frozen_vit import Encode, FrozenViTMethod, Head, ViTPredictor, idle_key_loss
from trainers.methods.common.new_classes import loss_among_new_classes
from trainers.models.network import Network


class NearestPrompts(ViTPredictor):
    @staticmethod
    def outputs(encode: Encode, head: Head, x: Tensor, parts: Mapping[str, Tensor], settings: Any) -> Tensor:
        chosen = distances(encode(x), parts["keys"]).topk(settings["top"], largest=False).indices
        return head(encode(x, prompts=joined(parts["prompts"], chosen)))


class L2P(FrozenViTMethod):
    """Learning to Prompt (Wang et al., 2022): an image takes the pool's prompts whose keys it matches."""

    name = "l2p"
    checkpoints_within_task = handles_padding = True
    smallest_options: ClassVar[Mapping[str, Any]] = {"pool": 4, "length": 1, "top": 3}

    class Options(FrozenViTMethod.Options):
        pool: int = option(10, "M, the number of prompts.", search="{choice: [10, 20, 30]}", ge=1, le=10_000)
        length: int = option(5, "The tokens of a prompt.", search="{choice: [5, 10, 20]}", ge=1, le=1000)
        top: int = option(5, "N, the number of prompts that an image takes.", ge=1)
        key_loss: float = option(
            0.1,
            "λ, the weight of the distances between a query and its keys.",
            per_run=True,
            search="{loguniform: [0.01, 1]}",
            ge=0,
        )
        diversify: bool = option(
            False, "In training, multiply a key's distance by how often earlier tasks chose it."
        )
        batchwise: bool = option(
            True, "In training, a batch takes the prompts that most of its images chose."
        )

        def idle_options(self, benchmark: Any, train: TrainOptions, info: DatasetInfo) -> dict[str, str]:
            return idle_key_loss(train) if self.key_loss and not self.values_per_task else {}

    @classmethod
    def check(cls, options: Options, network: Network, info: DatasetInfo) -> None:
        super().check(options, network, info)
        if options.top > options.pool:
            raise OptionError("method.top", f"is more than the {options.pool} prompts of the pool")

    @classmethod
    def needs_boundaries(cls, options: Options) -> str | None:
        return "Remove `diversify`" if options.diversify else None

    @classmethod
    def added_tokens(cls, options: Options) -> int:
        return options.top * options.length

    def setup(self) -> None:
        pool, width = self.options.pool, self.feature_size
        self.prompts = self.uniform_parameter("prompts", pool, self.options.length, width)
        self.keys = self.uniform_parameter("keys", pool, width)
        self.uses = self.keys.new_zeros(self.keys.shape[:2])  # [runs, pool]: how often each was chosen

    def begin_task(self) -> None:
        self.reset_optimizers()
        # The paper's h. It stays above 0, so that the nearest still wins among prompts never chosen.
        self.frequencies = F.normalize(self.uses, p=1, dim=1) + 1e-9

    def loss(self, batch: Batch) -> Tensor:
        distance = distances(self.encode(batch.x), self.keys)
        chosen = self.choose(distance.detach())
        self.uses += self.votes(chosen)
        outputs = self.training_outputs(batch.x, prompts=joined(self.prompts, chosen))
        matching = distance.gather(2, chosen).sum(2).mean(1)
        loss: Tensor = loss_among_new_classes(self, outputs, batch) + self.options.key_loss * matching
        return loss

    def choose(self, distance: Tensor) -> Tensor:
        """Returns the prompts to train, as [runs, batch, top]."""
        if self.options.diversify:
            distance = distance * self.frequencies[:, None]
        chosen = distance.topk(self.options.top, largest=False).indices
        if self.options.batchwise:
            ranking = self.votes(chosen).argsort(dim=1, descending=True, stable=True)
            return ranking[:, None, : self.options.top].expand_as(chosen)
        return chosen

    def votes(self, chosen: Tensor) -> Tensor:
        """Counts how often each prompt was chosen, as [runs, pool]."""
        return (chosen[..., None] == torch.arange(self.options.pool, device=chosen.device)).sum((1, 2))

    def predictor(self) -> ViTPredictor:
        parts = {"prompts": self.prompts, "keys": self.keys}
        return NearestPrompts([self.model], parts=parts, settings={"top": self.options.top})


def distances(queries: Tensor, keys: Tensor) -> Tensor:
    """Returns the cosine distance γ of each query from each key, as [runs, batch, pool]."""
    return 1 - F.normalize(queries, dim=2) @ F.normalize(keys, dim=2).mT


def joined(prompts: Tensor, chosen: Tensor) -> Tensor:
    """Concatenates each example's chosen prompts into [runs, batch, top · length, width].

    `prompts` is [runs, pool, length, width], and `chosen` is [runs, batch, top].
    """
    taken = prompts.take_along_dim(chosen.flatten(1)[:, :, None, None], dim=1)
    return taken.reshape(*chosen.shape[:2], -1, prompts.shape[3])
