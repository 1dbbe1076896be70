"""What every backbone provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from trainers.config.options import OptionError, Options as BaseOptions, option
from trainers.data.dataset import DatasetInfo
from trainers.layers.base import Forward, Layer, Shape

Modules = Mapping[Layer, nn.Module]
ByLayer = Mapping[Layer, list[Tensor]]  # views of a pack's weights or statistics
Activation = Callable[[], nn.Module]


class Backbone(ABC):
    """Maps inputs to features. It holds the structure alone: the weights arrive with each pass."""

    class Options(BaseOptions):
        dropout: float = option(
            0,
            "The dropout rate after each hidden activation. On a pretrained model, dropout acts on the "
            "features.",
            per_run=True,
            ge=0,
            lt=1,
        )
        head: Literal["linear", "cosine"] = option(
            "linear",
            "The kind of output layer. `cosine` is σ · cos(weight, features), with a learned σ that "
            "starts at 1.",
        )
        init: str | None = option(None, "A winner's `weights.safetensors` to start from.", min_length=1)

    layers: list[Layer]
    feature_size: int
    width: int  # units, or channels, of its last hidden layer
    activation_names: list[str]  # the hidden layers whose activations a method can read
    perceptron: tuple[int, int, int] | None = None  # its inputs, width and depth, if it is a plain MLP
    convolutional = False
    last_relu = True
    opaque = False  # its layers are hidden from methods
    stackable = True  # packing its runs is worthwhile
    freezes_a_mode = False  # some BatchNorm or dropout of it stays in evaluation mode
    checksum = 0  # the checksum of its shared frozen tensors

    @abstractmethod
    def __init__(self, input_shape: Shape, options: Any) -> None: ...

    @abstractmethod
    def __call__(self, x: Tensor, forward: Forward) -> Tensor:
        """Maps [runs, batch, *input shape] to [runs, batch, features]."""

    @abstractmethod
    def module(self, layers: Modules, activation: Activation) -> nn.Module:
        """Builds the backbone in `torch.nn`. It calls `activation()` once for each hidden layer, in order."""

    @classmethod
    def fitted(cls, options: Any, info: DatasetInfo) -> Any:
        """Returns the options, checked against the dataset as it was read, with derived values filled in."""
        if info.texts:
            advice = "Use a text encoder: {name: pretrained, source: sentence-transformers/all-MiniLM-L6-v2}"
            raise OptionError("model.name", f"cannot read texts. {advice}")
        return options

    @classmethod
    def stored_options(cls, section: Mapping[str, Any]) -> Any:
        """Returns the options for a stored `model` section, so that its weights predict as they did."""
        return cls.Options.model_validate(section)

    @property
    def activation_places(self) -> list[int]:
        """The index among the hidden activations of each of `activation_names`."""
        return list(range(len(self.activation_names)))

    @property
    def needs_whole_batch(self) -> bool:
        """Whether splitting a training batch changes the result, as with BatchNorm."""
        return any(layer.needs_whole_batch for layer in self.layers)

    def activated(self, name: str, x: Tensor, forward: Forward) -> Tensor:
        """Returns the activations of the named hidden layer, from its linear output."""
        x = forward.with_lateral(name, x)
        rectifies = self.last_relu or name != self.activation_names[-1]
        return forward.named(name, forward.hidden(x.relu() if rectifies else x))

    @staticmethod
    def joined(features: Sequence[Tensor]) -> Tensor:
        """Returns the features of a batch from those of its pieces."""
        return torch.cat(list(features), dim=1)

    def take_options(self, options: Sequence[Any], parameters: ByLayer, statistics: ByLayer) -> None:  # noqa: B027
        """Writes per-run options, such as LoRA's alpha, into newly drawn weights and statistics."""

    def check_passes(self, trains_on_one: bool) -> None:  # noqa: B027
        """Raises `OptionError` if the backbone fails in a pass that training will make."""

    def unshared(self) -> Self:
        """Returns this backbone as format 1 stored it, with its frozen tensors in each run's statistics."""
        return self

    @staticmethod
    def head(options: Any) -> str:
        return str(options.head)

    @staticmethod
    def init(options: Any) -> str | None:
        """Returns the name of the file that its runs start from."""
        return str(options.init) if options.init else None

    @staticmethod
    def engine_dropout(options: Any) -> float:
        """Returns the dropout rate that the engine applies to hidden units."""
        return float(options.dropout)


class Staged(Backbone):
    """A backbone whose last stage can be run by itself, so that a method can keep several copies of it."""

    last_stage_layers: list[Layer]  # they end `layers`

    def __call__(self, x: Tensor, forward: Forward) -> Tensor:
        return self.last_stage(self.early_stages(x, forward), forward)

    @abstractmethod
    def early_stages(self, x: Tensor, forward: Forward) -> Tensor:
        """Returns the input of the last stage."""

    @abstractmethod
    def last_stage(self, x: Tensor, forward: Forward) -> Tensor:
        """Returns the features, given the output of `early_stages`."""


def last_relu_option() -> Any:
    return option(True, "Whether a ReLU follows the last hidden layer. Without it, features can be negative.")


def require_images(input_shape: Shape) -> None:
    if len(input_shape) != 3:
        raise OptionError("model.name", "needs images, but the dataset holds plain features. Use `mlp`")
