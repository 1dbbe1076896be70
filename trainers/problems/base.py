"""What the engine and the methods ask of a problem."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, Literal

import torch
from numpy.typing import NDArray
from torch import Tensor

from trainers.draws import Draws
from trainers.records import Scenario

ProblemName = Literal["classification", "regression", "multilabel", "generation"]
FisherKind = Literal["predicted", "sampled", "empirical", "exact"]
TargetMoments = tuple[list[float], list[float]]  # each target's mean, and its standard deviation

_NOT_FOR_GENERATION = "generation has no `predicted`, `expected` or `averaged`, as it never holds all logits"


class Problem(ABC):
    """What is learned. In its methods, `outputs` are a model's active outputs, [runs, batch, outputs]."""

    name: ClassVar[ProblemName]
    scenarios: ClassVar[tuple[Scenario, ...]] = ("task", "domain")
    default_scenario: ClassVar[Scenario | None] = "domain"  # None if a spec must choose
    # With classes, a head has a unit for each, and splits and memories are stratified by task and class.
    # Without, a head has a unit for each target, and they are stratified by task alone.
    has_classes: ClassVar[bool] = False
    has_logits: ClassVar[bool] = True  # its outputs are logits, which a temperature can soften
    generates: ClassVar[bool] = False  # its inputs are texts, which hold the answers that are its targets

    def __init__(self, moments: TargetMoments | None, device: torch.device) -> None:
        """Stores `moments`, which `moments_of` gave for the first task."""
        self.moments = moments

    # Targets.

    @staticmethod
    def moments_of(targets: NDArray[Any]) -> TargetMoments | None:
        """Returns the moments that standardise targets [examples, outputs], or None if they stay raw."""
        return None

    def prepared(self, stored: Tensor) -> tuple[Tensor, Tensor]:
        """Turns a dataset's targets into what a loss gets, `y`, and into what a metric gets."""
        return stored, stored

    # Outputs.

    def read_outputs_of(self, backbone: Any) -> None:  # noqa: B027
        """Tells the problem which backbone makes its outputs. Only generation needs to know."""

    def at_full_width(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Returns the outputs in a shape that is the same for every batch, so that a memory can keep them."""
        return outputs

    def scores(self, outputs: Tensor) -> Tensor:
        """Returns what a metric or a user sees: logits, or predictions in the target's units."""
        return outputs

    @staticmethod
    def predicted(outputs: Tensor) -> Tensor:
        """Returns the most probable `y`."""
        raise NotImplementedError(_NOT_FOR_GENERATION)

    @staticmethod
    def expected(outputs: Tensor) -> Tensor:
        """Returns the mean of each output's target: its probability, or the prediction itself."""
        raise NotImplementedError(_NOT_FOR_GENERATION)

    @staticmethod
    def averaged(members: Tensor) -> Tensor:
        """Returns an ensemble's outputs, from its members' outputs stacked along a new first axis."""
        raise NotImplementedError(_NOT_FOR_GENERATION)

    # Losses.

    @abstractmethod
    def losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Returns the loss of each example, [runs, batch]."""

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Returns the mean loss over the batch, [runs]."""
        return self.losses(outputs, y).mean(1)

    def squared_errors(self, outputs: Tensor, stored: Tensor) -> Tensor:
        """Returns the squared differences from outputs that were kept `at_full_width`, [runs, batch, n]."""
        return (outputs - stored).square()

    def gradient_of_squared_norm(self, outputs: Tensor) -> Tensor:
        """Returns the gradient of ‖f‖² with respect to the outputs f."""
        return 2 * outputs

    @abstractmethod
    def distillation(self, student: Tensor, teacher: Tensor, temperature: Tensor) -> Tensor:
        """Returns the mean loss, [runs], of outputs [runs, ..., outputs] with a teacher's as targets."""

    @abstractmethod
    def fisher_directions(
        self, outputs: Tensor, y: Tensor, kind: FisherKind, draws: Draws
    ) -> Iterable[Tensor]:
        """Returns gradients with respect to the outputs, whose outer products add up to an example's Fisher.

        The Fisher is on the scale of `losses`: the exact one is the loss's second derivative.
        """


def along_each_output(lengths: Tensor) -> Iterable[Tensor]:
    """Returns the directions of a diagonal Fisher: `lengths`, with all outputs but one set to zero."""
    return (lengths * axis for axis in torch.eye(lengths.shape[2], device=lengths.device))


def by_run(values: Tensor, like: Tensor) -> Tensor:
    """Returns [runs] in a shape that broadcasts over `like`."""
    return values.view(-1, *[1] * (like.dim() - 1))
