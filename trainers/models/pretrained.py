"""A pretrained model as a backbone, frozen, fine-tuned or with LoRA."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, lru_cache, partial
from typing import Any, Literal, Self, cast

import torch
from pydantic import field_validator, model_validator
from torch import Tensor, nn
from torch.func import functional_call

from trainers.config.options import OptionError, option
from trainers.data.dataset import DatasetInfo
from trainers.layers.base import Forward, Shape
from trainers.layers.blocks import Borrower
from trainers.layers.example_costs import ExampleCosts, at_length, example_costs
from trainers.layers.module import ModuleLayer, checksum_of, trained_and_frozen
from trainers.layers.probing import measured_costs, sample_inputs
from trainers.models.backbone import Activation, Backbone, ByLayer, Modules
from trainers.models.encoders import Encoder, EncoderSettings, ImageEncoder, TextEncoder, released
from trainers.models.encoders.loading import Loader, by_its_library, check_images, load_encoder
from trainers.models.hub import ModelFiles, find_model
from trainers.models.lora.adapted import checked_targets
from trainers.models.lora.layer import LoraLayer
from trainers.models.lora.options import LoraOptions
from trainers.models.random_vit import RANDOM_VIT, random_vit
from trainers.torch_private import AnyBatchNorm

_SHORT_TEXT = 12  # tokens


class Pretrained(Backbone):
    """A model of timm, transformers or sentence-transformers, with its own preprocessing and pooling."""

    opaque = True

    class Options(Backbone.Options):
        source: str = option(
            ...,
            "An id on the Hugging Face hub, or a folder written by `save_pretrained`, timm's "
            "`save_for_hf` or sentence-transformers' `save`.",
            min_length=1,
        )
        revision: str | None = option(
            None,
            "A branch, tag or commit. By default the cached revision, or else the latest. A sweep records "
            "its revision, and refuses to resume with another.",
            coerce_numbers_to_str=True,
        )
        frozen: bool = option(
            True, "`false` fine-tunes the model, at `train.backbone_lr` times the rate, in packs of one."
        )
        resize: int | None = option(
            None, "The shorter side that images are resized to; by default the model's.", ge=1, le=4096
        )
        crop: int | None = option(
            None,
            "The side of the centre crop after resizing. If only one of `resize` and `crop` is given, the "
            "other is derived from it.",
            ge=1,
            le=4096,
        )
        normalize: bool = option(
            True,
            "Standardises pixels by the model's own mean and deviation. `benchmark.normalize` cannot be used "
            "with a pretrained model.",
        )
        pooling: Literal["mean", "first"] | None = option(
            None,
            "How a transformers model's last layer becomes features: the mean over its tokens, or the "
            "first token. By default the model decides.",
        )
        prefix: str | None = option(
            None,
            "A text to put before each input. It replaces the default prompt of a sentence-transformers "
            "model.",
        )
        max_tokens: int | None = option(
            None, "In generation, the most tokens of an example; by default the model's own limit.", ge=4
        )
        precision: Literal["fp32", "bf16"] = option("fp32", "The precision in which a frozen model computes.")
        lora: LoraOptions | None = option(
            None, "Trains low-rank adapters on the frozen model. `true` takes the defaults."
        )

        @field_validator("lora", mode="before", json_schema_input_type=LoraOptions | bool | None)
        @classmethod
        def _lora_as_a_switch(cls, value: Any) -> Any:
            return {} if value is True else None if value is False else value

        @model_validator(mode="after")
        def _one_way_to_train(self) -> Self:
            if self.lora and not self.frozen:
                raise OptionError(
                    "model.frozen", "must stay true with `lora`, which trains only the adapters"
                )
            if self.precision == "bf16" and not self.is_fixed:
                raise OptionError("model.precision", "applies only to a frozen encoder. Use train.precision")
            return self

        @property
        def is_fixed(self) -> bool:
            """Whether training leaves its features as they are."""
            return self.frozen and not self.lora

        def written(self) -> dict[str, Any]:
            written = {key: value for key, value in super().written().items() if key != "max_tokens" or value}
            return written | {f"lora.{key}": value for key, value in (written.pop("lora") or {}).items()}

        def shared(self) -> dict[str, Any]:
            shared = {key: value for key, value in super().shared().items() if key != "lora"}
            return shared | ({"lora": self.lora.shared()} if self.lora else {})

        def files(self) -> ModelFiles:
            return RANDOM_VIT if self.source == RANDOM_VIT.source else find_model(self.source, self.revision)

        def settings(self) -> EncoderSettings:
            return EncoderSettings(self.resize, self.crop, self.normalize, self.pooling, self.prefix)

        def encoder(self) -> Encoder:
            """Returns the frozen encoder, which the whole process shares. Copy it before you change it."""
            return _encoder(self.files(), self.settings(), by_its_library)

    def __init__(self, input_shape: Shape, options: Options) -> None:
        self.options, self._input_shape = options, input_shape
        layer: LoraLayer | _EncoderLayer
        if options.lora:
            layer = LoraLayer(options.encoder(), options.lora)
            layer.try_out(input_shape)
        else:
            layer = _EncoderLayer(options)
            layer.stackable = options.frozen  # stacked, fine-tuned copies of so large a model are no faster
        samples = options.encoder().samples(self._short_shape)
        layer.activations, layer.multiplications = measured_costs(layer, samples)
        self.layers, self.activation_names = [layer], list(layer.submodules)
        self.width = self.feature_size = options.encoder().feature_size
        self._layer, self.stackable = layer, layer.stackable

    @classmethod
    def stored_options(cls, section: Mapping[str, Any]) -> Any:
        """Returns stored options. A section without `pooling` needs the encoders of `released`."""
        return (cls.Options if "pooling" in section else _ReleasedOptions).model_validate(section)

    @classmethod
    def fitted(cls, options: Any, info: DatasetInfo) -> Any:
        if options.max_tokens:
            raise OptionError("model.max_tokens", "is for `problem: generation`. Remove it")
        of_texts = isinstance(encoder := options.encoder(), TextEncoder)
        if of_texts and not info.texts:
            raise OptionError(
                "model.source", f"{options.source} takes texts. Name their column in benchmark.text"
            )
        if not of_texts and not (info.images and info.shape[0] in (1, 3) and info.in_unit_range):
            raise OptionError(
                "model.source", f"{options.source} takes gray or RGB images, which this dataset does not hold"
            )
        if isinstance(encoder, ImageEncoder):
            check_images(encoder, tuple(info.shape), options.source)
        return cls.with_files_and_targets(options)

    @staticmethod
    def with_files_and_targets(options: Any) -> Any:
        """Returns the options with the model's revision, and with the layers that LoRA adapts."""
        files, encoder = options.files(), options.encoder()
        found: dict[str, Any] = {"source": files.source, "revision": files.revision}
        if lora := options.lora:
            found["lora"] = lora.model_copy(update={"targets": checked_targets(encoder.trunk, lora.targets)})
        return options.model_copy(update=found)

    def take_options(self, options: Sequence[Any], parameters: ByLayer, statistics: ByLayer) -> None:
        if isinstance(layer := self._layer, LoraLayer):
            for adapter in layer.adapters(parameters[layer], statistics[layer]).values():
                scale = adapter.scale.new_tensor([run.lora.alpha / run.lora.rank for run in options])
                adapter.B.mul_((adapter.scale / scale)[:, None, None])  # keeps what `model.init` has learned
                adapter.scale.copy_(scale)

    def __call__(self, x: Tensor, forward: Forward) -> Tensor:
        with precision_of(self.options, x.device):
            features = self.layers[0](x, forward)
        return forward.hidden(features.float())

    def apply(self, function: Callable[[Encoder, Tensor], Tensor], x: Tensor) -> Tensor:
        """Returns `function(encoder, x)`, with the frozen encoder on x's device and in its precision."""
        assert isinstance(self._layer, _EncoderLayer)
        with precision_of(self.options, x.device):
            return self._layer.lend(function, x)

    def example_costs(self, info: DatasetInfo, batch_size: int, longest: bool = False) -> ExampleCosts:
        """Returns one example's costs in a typical batch, or in the one with the `longest` text."""
        if not info.sample_texts:  # without samples, assume the longest possible text
            return self._costs_at(self._input_shape[0])
        lengths = (tokens_of(self.options.encoder(), info.sample_texts) >= 0).sum(1).float()
        # A batch is padded to its longest text.
        return self._costs_at(float(lengths.quantile(1 if longest else 1 - 1 / (batch_size + 1))))

    @property
    def blocks(self) -> int:
        """The number of blocks that activation checkpointing runs again."""
        return len(self._layer.blocks)

    def _costs_at(self, tokens: float) -> ExampleCosts:
        short, *doubled = self._measured
        return at_length(short, doubled[0], tokens / self._short_shape[0]) if doubled else short

    @cached_property
    def _measured(self) -> list[ExampleCosts]:
        """The costs of an image; or those of a short text, and of one twice as long."""
        shape = self._short_shape
        shapes = [shape, (2 * shape[0],)] if len(shape) == 1 else [shape]
        return [self._measure(each) for each in shapes]

    def _measure(self, shape: Shape) -> ExampleCosts:
        return example_costs(self._layer, sample_inputs(1, shape))

    @property
    def _short_shape(self) -> Shape:
        """The inputs' shape, or that of a short text. A long one would take a large model seconds."""
        shape = self._input_shape
        return (max(min(shape[0] // 2, _SHORT_TEXT), 1),) if len(shape) == 1 else shape

    def module(self, layers: Modules, activation: Activation) -> nn.Module:
        return nn.Sequential(layers[self.layers[0]])


class _ReleasedOptions(Pretrained.Options):
    def encoder(self) -> Encoder:
        return _encoder(self.files(), self.settings(), released.load)


def precision_of(options: Pretrained.Options, device: torch.device) -> AbstractContextManager[object]:
    """Returns the encoder's autocast context. Without one of its own, `train.precision` applies."""
    return torch.autocast(device.type, torch.bfloat16) if options.precision == "bf16" else nullcontext()


@lru_cache(maxsize=4)
def tokens_of(encoder: Any, texts: tuple[str, ...]) -> Tensor:
    """Returns `encoder.tokens(texts)`, from a cache."""
    rows: Tensor = encoder.tokens(texts)
    return rows


@lru_cache(maxsize=4)
def _encoder(files: ModelFiles, settings: EncoderSettings, load: Loader) -> Encoder:
    return random_vit(settings) if files == RANDOM_VIT else load_encoder(files, settings, load)


class _EncoderLayer(ModuleLayer):
    activations = multiplications = 0  # until they are measured

    def __init__(self, options: Pretrained.Options) -> None:
        def build(seed: int) -> nn.Module:
            return (
                copy.deepcopy(options.encoder()).requires_grad_(not options.frozen).train(not options.frozen)
            )

        template = options.encoder() if options.frozen else build(0)
        norms = (
            [] if options.frozen else [each for each in template.modules() if isinstance(each, AnyBatchNorm)]
        )
        moving = {id(buffer) for norm in norms for buffer in norm.buffers()}
        shared = [
            name for name, tensor in trained_and_frozen(template)[1].items() if id(tensor) not in moving
        ]
        super().__init__(template, build, shared, "module")
        self.stackable_over_examples = False

    @cached_property
    def checksum(self) -> int:
        """The shared tensors' checksum, without the preprocessing's constants, as in stored files."""
        return checksum_of(each for name, each in self.shared.items() if not name.startswith("preprocess."))

    def lend(self, function: Callable[[Encoder, Tensor], Tensor], x: Tensor) -> Tensor:
        borrower = Borrower(self.template, partial(function, cast(Encoder, self.template), x))
        if x.is_cpu:  # where the template lies
            return cast(Tensor, borrower.forward())
        shared = self.shared_on(x.device)
        tensors = {f"module.{slot}": shared[name] for slot, name in self._slots.items()}
        output: Tensor = functional_call(borrower, tensors, tie_weights=False)
        return output

    def initial(self, generator: torch.Generator) -> list[Tensor]:
        """Returns the pretrained tensors.

        It draws nothing, so a head starts as it does on cached features.
        """
        trained, frozen = trained_and_frozen(self.template)
        return [(trained | frozen)[name].detach().float() for name in self.names]
