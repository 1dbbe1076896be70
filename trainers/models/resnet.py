"""Residual networks for small images: a 3 × 3 stem, stages of basic blocks, and a global mean."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import torch.nn.functional as F
from torch import Tensor, nn

from trainers.config.options import option
from trainers.draws import Distribution
from trainers.layers.base import Forward, Layer, Shape
from trainers.layers.batch_norm import BatchNorm
from trainers.layers.convolution import Conv
from trainers.models.backbone import Activation, Backbone, Modules, Staged, last_relu_option, require_images
from trainers.ops.convolution import MANY_CHANNELS


class _HeConv(Conv):
    @property
    def initial_distribution(self) -> tuple[Distribution, float]:
        """He initialisation, scaled by the fan-out."""
        [(outputs, _, *kernel)] = self.shapes
        return "normal", math.sqrt(2 / (outputs * math.prod(kernel)))


class _NormalisedConv:
    def __init__(
        self, kind: Callable[..., Conv], source: Shape, channels: int, kernel: int = 3, stride: int = 1
    ) -> None:
        conv = kind(source, channels, kernel, stride, bias=False)
        self._conv, self._norm = conv, BatchNorm(channels)
        self.layers: list[Layer] = [conv, self._norm]
        self.output_shape = conv.output_shape

    def __call__(self, x: Tensor, forward: Forward) -> Tensor:
        return self._norm(self._conv(x, forward), forward)

    def rectified(self, x: Tensor, forward: Forward, added: Tensor | None = None) -> Tensor:
        return forward.hidden(self._norm.rectified(self._conv(x, forward), forward, added))

    def module(self, layers: Modules) -> nn.Module:
        return nn.Sequential(*(layers[layer] for layer in self.layers))


class Residual(nn.Module):
    def __init__(self, change: nn.Module, shortcut: nn.Module, activation: nn.Module) -> None:
        super().__init__()
        self.change, self.shortcut, self.activation = change, shortcut, activation

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.activation(self.change(x) + self.shortcut(x))
        return output


class PaddedShortcut(nn.Module):
    """He et al.'s option A: takes every second pixel, and doubles the channels by padding with zeros."""

    def forward(self, x: Tensor) -> Tensor:
        return F.pad(x[..., ::2, ::2], [0, 0, 0, 0, 0, x.shape[-3]])


class _Block:
    def __init__(
        self, kind: Callable[..., Conv], source: Shape, channels: int, stride: int, projects: bool
    ) -> None:
        self._first = _NormalisedConv(kind, source, channels, stride=stride)
        self.output_shape = self._first.output_shape
        self._second = _NormalisedConv(kind, self.output_shape, channels)
        self._projection = (
            _NormalisedConv(kind, source, channels, 1, stride) if stride > 1 and projects else None
        )
        self._shortcut = PaddedShortcut() if stride > 1 else nn.Identity()
        self.layers = (
            self._first.layers + self._second.layers + (self._projection.layers if self._projection else [])
        )
        self.name = ""  # the name of its stage, if it ends one
        self.rectifies = True

    def __call__(self, x: Tensor, forward: Forward) -> Tensor:
        shortcut = self._projection(x, forward) if self._projection else self._shortcut.forward(x)
        x, added = self._first.rectified(x, forward), forward.with_lateral(self.name, shortcut)
        if self.rectifies:
            return self._second.rectified(x, forward, added)
        return forward.hidden(self._second(x, forward) + added)

    def module(self, layers: Modules, activation: Activation) -> nn.Module:
        change = nn.Sequential(self._first.module(layers), activation(), self._second.module(layers))
        shortcut = self._projection.module(layers) if self._projection else type(self._shortcut)()
        return Residual(change, shortcut, activation() if self.rectifies else nn.Identity())


class _ResNet(Staged):
    """A ResNet, in which each stage after the first halves the image and doubles the channels."""

    convolutional = True
    blocks: ClassVar[tuple[int, ...]]  # in each stage
    conv: ClassVar[type[Conv]]
    projects: ClassVar[bool]  # its shortcuts between stages are 1 × 1 convolutions

    def __init__(self, input_shape: Shape, options: Any) -> None:
        require_images(input_shape)
        conv = partial(self.conv, channels_last=options.width >= MANY_CHANNELS)
        self._stem = _NormalisedConv(conv, input_shape, options.width)
        self._stages: dict[str, list[_Block]] = {}
        self.layers, shape = list(self._stem.layers), self._stem.output_shape
        for stage, count in enumerate(self.blocks):
            for stride in [2 if stage else 1, *[1] * (count - 1)]:
                block = _Block(conv, shape, options.width * 2**stage, stride, self.projects)
                self._stages.setdefault(f"stage{stage + 1}", []).append(block)
                self.layers += block.layers
                shape = block.output_shape
            block.name = f"stage{stage + 1}"
        self.last_relu = block.rectifies = options.last_relu
        self.width = self.feature_size = shape[0]
        self.activation_names = ["stem", *self._stages]
        self.last_stage_layers = [layer for each in self._stages[block.name] for layer in each.layers]

    @property
    def activation_places(self) -> list[int]:
        return list(itertools.accumulate((2 * count for count in self.blocks), initial=0))

    def early_stages(self, x: Tensor, forward: Forward) -> Tensor:
        x = forward.named("stem", self._stem.rectified(x, forward))
        for name in self.activation_names[1:-1]:
            x = self._stage(name, x, forward)
        return x

    def last_stage(self, x: Tensor, forward: Forward) -> Tensor:
        return self._stage(self.activation_names[-1], x, forward).mean((3, 4))

    def _stage(self, name: str, x: Tensor, forward: Forward) -> Tensor:
        for block in self._stages[name]:
            x = block(x, forward)
        return forward.named(name, x)

    def module(self, layers: Modules, activation: Activation) -> nn.Module:
        stem = [self._stem.module(layers), activation()]
        blocks = [block.module(layers, activation) for stage in self._stages.values() for block in stage]
        return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten())


class ResNet18(_ResNet):
    """The reduced ResNet-18 of the continual-learning literature (Lopez-Paz and Ranzato, 2017).

    It has a 3 × 3 stem, blocks 2-2-2-2 of 1, 2, 4 and 8 times `width` channels, and a global mean.
    """

    blocks, conv, projects = (2, 2, 2, 2), Conv, True

    class Options(Backbone.Options):
        width: int = option(20, "Channels in the first stage.", ge=1, le=512)
        last_relu: bool = last_relu_option()


class ResNet32(_ResNet):
    """CIFAR's ResNet-32 (He et al., 2016), the usual network of class-incremental papers.

    It has blocks 5-5-5 of 1, 2 and 4 times `width` channels, zero-padded shortcuts and He's initialisation.
    """

    blocks, conv, projects = (5, 5, 5), _HeConv, False

    class Options(Backbone.Options):
        width: int = option(16, "Channels in the first stage.", ge=1, le=512)
        last_relu: bool = last_relu_option()
