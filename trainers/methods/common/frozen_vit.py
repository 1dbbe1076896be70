"""The base classes of methods that add prompts or adapters to a frozen Vision Transformer."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, cast

import torch
from torch import Tensor, nn

from trainers.config.options import OptionError
from trainers.config.train_options import TrainOptions
from trainers.data.dataset import DatasetInfo
from trainers.engine.feature_watch import from_backbone
from trainers.engine.method import Method
from trainers.engine.predictor import Loaded, Predictor
from trainers.layers.pieces import Piece, in_pieces, noise_of_batch
from trainers.models import vit
from trainers.models.network import Network
from trainers.models.pretrained import Pretrained
from trainers.models.random_vit import RANDOM_VIT

Encode = Callable[..., Tensor]  # `vit.features`, from its second argument on
Head = Callable[[Tensor], Tensor]  # from [runs, batch, width] to [runs, batch, units]


class ViTPredictor(Predictor):
    """Predicts with a frozen ViT. A subclass defines `outputs` for a pack, and a winner is a pack of one."""

    @staticmethod
    def outputs(encode: Encode, head: Head, x: Tensor, parts: Mapping[str, Tensor], settings: Any) -> Tensor:
        """Returns the scores, as [runs, batch, units]."""
        raise NotImplementedError

    @classmethod
    def scores(cls, loaded: Loaded, x: Tensor, task: int | None) -> Tensor:
        network: Any = loaded.networks[0]
        outputs = cls.outputs(
            lambda x, **changes: from_backbone(vit.features(network.features[0], x, **changes)),
            lambda features: network.output(features[0])[None],
            x[None],
            {name: tensor[None] for name, tensor in loaded.parts.named_buffers()},
            loaded.settings,
        )
        return loaded.active(outputs[0], task)


class FrozenViTMethod(Method):
    """A method on a frozen ViT. A subclass overrides `predictor`, with a `ViTPredictor` of tensors."""

    needs_classes = "it is made for tasks that bring new classes"
    takes_class_weights = False
    runs_the_backbone = True
    smallest_model: ClassVar[Mapping[str, Any]] = {"name": "pretrained", "source": RANDOM_VIT.source}

    @classmethod
    def check(cls, options: Any, network: Network, info: DatasetInfo) -> None:
        backbone, example = network.backbone, "timm/vit_base_patch16_224.augreg_in21k"
        if not isinstance(backbone, Pretrained):
            problem = f"{cls.name} needs a pretrained Vision Transformer"
            raise OptionError("model.name", f"{problem}. Use {{name: pretrained, source: {example}}}")
        if not vit.is_plain_vit(backbone.options.encoder()):
            problem = (
                f"{cls.name} needs timm's plain VisionTransformer, which {backbone.options.source} is not"
            )
            raise OptionError("model.source", f"{problem}. Use one such as {example}")
        if not backbone.options.is_fixed:
            key = "model.lora" if backbone.options.lora else "model.frozen"
            raise OptionError(key, f"{cls.name} keeps the pretrained weights frozen. Remove this")

    @classmethod
    def activation_bytes(cls, options: Any, network: Network, batch_size: int) -> int:
        return vit.pass_bytes(_backbone(network).options.encoder(), batch_size, cls.added_tokens(options))

    @classmethod
    def added_tokens(cls, options: Any) -> int:
        return 0

    def predict(self, x: Tensor, task: int | None) -> Tensor:
        kept: Any = self.predictor()
        x = x.expand(len(self.model.weights), *x.shape[1:])
        return self.active(kept.outputs(self.encode, self.model.head, x, kept.parts, kept.settings), task)

    def encode(
        self,
        x: Tensor,
        prompts: Tensor | None = None,
        prefixes: Mapping[int, Tensor] | None = None,
        adapter: vit.Adapter | None = None,
    ) -> Tensor:
        """Returns `vit.features` of x, on the trunk that all runs share."""
        backbone, limits = _backbone(self.model.network), self.model.limits

        def of_piece(piece: Piece) -> Tensor:
            features = partial(
                vit.features,
                prompts=None if prompts is None else prompts[:, piece.examples],
                prefixes={block: each[:, piece.examples] for block, each in (prefixes or {}).items()},
                adapter=adapter,
                checkpointing=limits.checkpointing,
            )
            return backbone.apply(features, x[:, piece.examples])

        pieces = in_pieces(of_piece, x.shape[1], limits.size() or x.shape[1])
        return from_backbone(torch.cat(pieces, dim=1) if pieces[1:] else pieces[0])

    def training_outputs(self, x: Tensor, **changes: Any) -> Tensor:
        """Returns the logits, [runs, batch, units], under `train.precision` and `model.dropout`."""
        with self.model.precision(training=True):
            features = self.encode(x, **changes)
        if (rates := self.model.dropout) is not None:
            features = self.dropped(features, rates, "dropout")
        return self.model.head(features)

    def dropped(self, units: Tensor, rates: Tensor, purpose: str) -> Tensor:
        """Applies dropout that follows each run's seed. `rates` has shape [runs]."""
        rates = rates.view(-1, *[1] * (units.dim() - 1))
        noise = noise_of_batch(
            lambda rows: self.draws.uniform(purpose, rows, *units.shape[2:]), units.shape[1]
        )
        kept: Tensor = (noise >= rates) / (1 - rates)
        return units * kept

    def uniform_parameter(self, purpose: str, *shape: int, bound: float = 1) -> nn.Parameter:
        """Returns a parameter of shape [runs, *shape], drawn uniformly from (−bound, bound)."""
        return nn.Parameter(bound * (2 * self.draws.uniform(purpose, *shape) - 1))


def blocks_of(network: Network) -> int:
    return len(_backbone(network).options.encoder().trunk.blocks)


def require_blocks(key: str, blocks: Sequence[int], network: Network) -> None:
    if len(set(blocks)) < len(blocks):
        raise OptionError(key, "names a block twice")
    if absent := [block for block in blocks if block not in range(blocks_of(network))]:
        raise OptionError(
            key, f"the model has blocks 0 to {blocks_of(network) - 1}, and no block {absent[0]}"
        )


def _backbone(network: Network) -> Pretrained:
    return cast(Pretrained, network.backbone)


def idle_key_loss(train: TrainOptions) -> dict[str, str]:
    """Reports `key_loss` as idle under plain Adam, which ignores the scale of the keys' only gradient."""
    tasks = [train.at_task(0), train]
    coupled = any(each.clip_norm or (each.weight_decay and each.optimizer == "adam") for each in tasks)
    is_adam = all(each.optimizer in ("adam", "adamw") and not each.eps for each in tasks)
    if coupled or train.values_per_task or not is_adam:
        return {}
    return {"key_loss": "it only scales the keys' gradient, which Adam undoes"}
