"""What all layers have in common. A layer computes for all runs of a pack at once."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from trainers.draws import Distribution, Draws

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Forward:
    """All that one pass through a network needs besides its input."""

    parameters: dict[Layer, list[Tensor]]  # each [runs, *shape]
    statistics: dict[Layer, list[Tensor]] = field(default_factory=dict)  # such as BatchNorm's
    hidden: Callable[[Tensor], Tensor] = lambda units: units  # applied after each hidden activation
    training: Draws | None = None  # None in evaluation mode
    momentum: float | None = None  # if set, statistics are updated with this weight for the batch
    taps: list[Tap] | None = None
    activations: dict[str, Tensor | None] = field(default_factory=dict)  # those asked for, filled in by name
    laterals: dict[str, Tensor] = field(default_factory=dict)  # by the same names: added before the ReLU
    checkpointing: bool = False  # a module's blocks keep only their inputs for the backward pass
    examples: slice = field(default_factory=lambda: slice(None))  # the part of the batch that this pass takes

    def with_lateral(self, name: str, x: Tensor) -> Tensor:
        return x + self.laterals[name] if name in self.laterals else x

    def named(self, name: str, units: Tensor) -> Tensor:
        if name in self.activations:
            self.activations[name] = units
        return units


@dataclass(frozen=True)
class Tap:
    """What went into a layer and what came out, from which per-example gradients follow."""

    layer: Layer
    input: Tensor
    output: Tensor
    forward: Forward


class Layer(ABC):
    shapes: list[Shape]  # the shapes of one run's parameters
    statistic_shapes: Sequence[Shape] = ()
    positions = 1  # how often each weight is used for one example
    shared_bytes = 0  # the size of the frozen tensors that all runs share
    needs_whole_batch = False  # splitting a training batch changes the result, as with BatchNorm

    @property
    def initial_distribution(self) -> tuple[Distribution, float] | None:
        """How its initial weights are drawn, if known: ("uniform", bound) or ("normal", deviation)."""
        return None

    @property
    def activations(self) -> int:
        """How many numbers it computes for one example, and keeps for the backward pass."""
        return self.positions * self.shapes[0][0]

    @property
    def multiplications(self) -> int:
        """The multiplications of one example's forward pass."""
        return self.positions * sum(map(math.prod, self.shapes))

    def __call__(self, x: Tensor, forward: Forward) -> Tensor:
        output = self.compute(x, forward)
        if forward.taps is not None:
            forward.taps.append(Tap(self, x.detach(), output.requires_grad_(), forward))
        return output

    @abstractmethod
    def compute(self, x: Tensor, forward: Forward) -> Tensor: ...

    @abstractmethod
    def initial(self, generator: torch.Generator) -> list[Tensor]:
        """Returns one run's initial parameters and then its statistics, drawn as `torch.nn` draws them."""

    @abstractmethod
    def module(self, tensors: Sequence[Tensor]) -> nn.Module:
        """Returns this layer as a `torch.nn` module, from one run's parameters and then its statistics."""

    @abstractmethod
    def gradient_powers(self, tap: Tap, deltas: Sequence[Tensor], power: int) -> list[Tensor]:
        """Returns, for each parameter, Σ |one example's gradient|^power over the batch and over `deltas`.

        A delta is a gradient with respect to the tapped output, in evaluation mode.
        """


class Affine(Layer):
    """A weight matrix, and perhaps a bias, applied to a patch of the input at each position."""

    @abstractmethod
    def patches(self, x: Tensor) -> Tensor:
        """Returns the input's patches as [runs, batch, positions, inputs]."""

    @abstractmethod
    def by_position(self, output: Tensor) -> Tensor:
        """Returns the output as [runs, batch, positions, outputs]."""

    @property
    def initial_distribution(self) -> tuple[Distribution, float]:
        return "uniform", 1 / math.sqrt(math.prod(self.shapes[0][1:]))

    def initial(self, generator: torch.Generator) -> list[Tensor]:
        kind, scale = self.initial_distribution
        if kind == "normal":
            return [torch.randn(shape, generator=generator) * scale for shape in self.shapes]
        return [torch.empty(shape).uniform_(-scale, scale, generator=generator) for shape in self.shapes]


def filled(module: nn.Module, names: Sequence[str], tensors: Sequence[Tensor]) -> nn.Module:
    own = dict(module.named_parameters()) | dict(module.named_buffers())
    for name, tensor in zip(names, tensors, strict=True):
        own[name].data.copy_(tensor)
    return module
