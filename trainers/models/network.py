"""A backbone with its output layer, and which of that layer's units count in each of the three scenarios."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import torch
from torch import Tensor, nn

from trainers.layers.base import Forward, Layer, Tap
from trainers.layers.cosine import Cosine
from trainers.layers.layout import Layout
from trainers.layers.linear import Linear
from trainers.models.backbone import Backbone
from trainers.ops.perceptron import Perceptron
from trainers.problems import PROBLEMS, Problem, ProblemName
from trainers.records import Scenario

# The logit of a unit that a narrower head lacks. Its probability is 0, and unlike −∞ it makes no NaN.
ABSENT = -1e4


@dataclass(frozen=True)
class Heads:
    """One output layer: a head for each task, or a single one in the domain scenario."""

    scenario: Scenario
    widths: tuple[int, ...]  # each task's number of classes, or of targets
    problem_name: ProblemName = "classification"  # not the class, which a plain method's pickle may not hold

    @property
    def problem(self) -> type[Problem]:
        return PROBLEMS[self.problem_name]

    @property
    def tasks(self) -> int:
        return len(self.widths)

    @cached_property
    def width(self) -> int:
        """The width of the widest head."""
        return max(self.widths)

    @property
    def units(self) -> int:
        return self.width if self.scenario == "domain" else sum(self.widths)

    def classes_before(self, task: int) -> int:
        return self._starts[task]

    def of_task(self, outputs: Tensor, task: int) -> Tensor:
        return outputs[..., self._starts[task] : self._starts[task + 1]]

    def active(self, outputs: Tensor, task: int | Tensor | None, seen: int) -> Tensor:
        """Returns the active units of [runs, batch, units] for `task`, once `seen` tasks have begun.

        Where examples of several tasks have heads of different widths, the narrower are filled with `ABSENT`.
        """
        if self.scenario == "domain":
            return outputs
        if self.scenario == "class":
            return outputs if self._starts[seen] == outputs.shape[-1] else outputs[..., : self._starts[seen]]
        assert task is not None, "the task scenario always names the task"
        if isinstance(task, int):
            return self.of_task(outputs, task)
        if self.units == self.tasks * self.width:
            heads = torch.unflatten(outputs, 2, (self.tasks, self.width))
            return heads.take_along_dim(task[:, :, None, None], dim=2)[:, :, 0]
        units = _unit_table(self.widths, outputs.device)[task]
        return outputs.gather(2, units.clamp(min=0)).masked_fill(units < 0, ABSENT)

    def each(self, outputs: Tensor, seen: int) -> list[Tensor]:
        """Returns the first `seen` tasks' heads, as [runs, batch, heads, units].

        Consecutive heads of the same width share a tensor. Outside the task scenario there is only one head.
        """
        if self.scenario != "task":
            return [self.active(outputs, None, seen)[:, :, None]]
        shapes = [(len(list(equal)), width) for width, equal in itertools.groupby(self.widths[:seen])]
        groups = outputs[..., : self._starts[seen]].split([math.prod(shape) for shape in shapes], dim=2)
        return [torch.unflatten(group, 2, shape) for group, shape in zip(groups, shapes, strict=True)]

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *itertools.accumulate(self.widths)]


@cache
def _unit_table(widths: tuple[int, ...], device: torch.device) -> Tensor:
    """Returns each head's units as [tasks, widest], padded with −1."""
    heads = torch.arange(sum(widths)).split(list(widths))
    return torch.nn.utils.rnn.pad_sequence(list(heads), True, -1).to(device)


class _NoHead(Layer):
    """The output layer of a backbone that has its own. It has no weights, and passes its input on."""

    def __init__(self, inputs: int, units: int) -> None:
        self.shapes = []

    activations = 0

    def compute(self, x: Tensor, forward: Forward) -> Tensor:
        return x

    def initial(self, generator: torch.Generator) -> list[Tensor]:
        return []

    def module(self, tensors: Sequence[Tensor]) -> nn.Module:
        return nn.Identity()

    def gradient_powers(self, tap: Tap, deltas: Sequence[Tensor], power: int) -> list[Tensor]:
        return []


_HEADS: dict[str, Callable[[int, int], Layer]] = {"linear": Linear, "cosine": Cosine, "none": _NoHead}


class Network(Layout):
    """A backbone and its head. Their weights lie one after the other in a run's flat vector."""

    def __init__(self, backbone: Backbone, heads: Heads, head: str = "linear") -> None:
        self.backbone = backbone
        self.heads = heads
        self.output: Layer = _HEADS[head](backbone.feature_size, heads.units)
        super().__init__([*backbone.layers, self.output])
        sizes = backbone.perceptron
        self.perceptron = Perceptron(*sizes, heads.units) if sizes and head != "cosine" else None
        boundary = self.size - sum(map(math.prod, self.output.shapes))
        self.parts = {"backbone": slice(0, boundary), "head": slice(boundary, self.size)}

    @property
    def multiplications(self) -> int:
        """The approximate multiplications of one example's forward pass."""
        return sum(layer.multiplications for layer in self.layers)
