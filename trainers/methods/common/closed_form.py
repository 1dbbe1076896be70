"""Methods without gradients: they sum up a frozen backbone's features, and solve for a classifier."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from trainers.data.stream import Batch
from trainers.engine.method import Method
from trainers.engine.predictor import Loaded, Predictor
from trainers.methods.common.class_members import members_of

UNSEEN = -1e30  # the score of a class without examples


class ClosedForm(Method):
    """A method without gradients.

    A subclass keeps sums in `observe`, and solves them for its `Classifier`.
    """

    needs_classes = "it classifies by statistics of each class"
    takes_gradient_steps = takes_class_weights = False
    makes_one_pass = True
    augments = False  # the sums should describe inputs as they are at test time
    relative_cost = 0.5
    unsaved = ("solution",)
    smallest_model: ClassVar[Mapping[str, Any]] = {"name": "linear"}

    def setup(self) -> None:
        self.freeze("backbone")
        self.freeze("head")
        self.counts = self.zeros(self.heads.units)
        self.sums = self.zeros(self.heads.units, self.feature_size)
        self.solution: dict[str, Tensor] | None = None

    def after_step(self, batch: Batch) -> None:
        features, labels = self.prepared(self.model.features(batch.x).double()), self.one_hot(batch)
        self.observe(features, labels)
        self.counts += labels.sum(1)
        self.sums += labels.mT @ features
        self.solution = None

    def prepared(self, features: Tensor) -> Tensor:
        """Returns the values that are summed in place of the features."""
        return features

    def observe(self, features: Tensor, labels: Tensor) -> None:
        """Receives features, [runs, batch, features], and one-hot labels, before they are summed."""

    def solve(self) -> dict[str, Tensor]:
        raise NotImplementedError

    def classifier(self) -> type["Classifier"]:
        return Classifier

    def predict(self, x: Tensor, task: int | None) -> Tensor:
        self.solution = self.solution or self.solve()
        return self.active(self.classifier().outputs(self.model.features(x), self.solution), task)

    def predictor(self) -> Predictor:
        return self.classifier()([self.model], parts=self.solution or self.solve())

    def zeros(self, *shape: int) -> Tensor:
        """Returns zeros for each run, in the float64 that sums of squares over a whole stream need."""
        return self.model.weights.new_zeros(len(self.model.weights), *shape, dtype=torch.float64)

    def one_hot(self, batch: Batch) -> Tensor:
        return members_of(self, batch).double()

    @property
    def means(self) -> Tensor:
        return self.sums / self.counts.clamp(min=1)[:, :, None]

    def linear(self, weight: Tensor, bias: Tensor | float = 0) -> dict[str, Tensor]:
        """Returns a linear classifier, from its weight [runs, units, features] and its bias [runs, units]."""
        bias = (torch.zeros_like(self.counts) + bias).masked_fill(self.counts == 0, UNSEEN)
        return {"weight": weight.float().contiguous(), "bias": bias.float()}


class Classifier(Predictor):
    @staticmethod
    def outputs(features: Tensor, solution: Mapping[str, Tensor]) -> Tensor:
        """Returns the scores, [runs, batch, units], of features [runs, batch, features]."""
        return torch.baddbmm(solution["bias"][:, None], features, solution["weight"].mT)

    @classmethod
    def scores(cls, loaded: Loaded, x: Tensor, task: int | None) -> Tensor:
        solution = {name: tensor[None] for name, tensor in loaded.parts.named_buffers()}
        features = loaded.networks[0].features(x)  # type: ignore[operator]
        return loaded.active(cls.outputs(features[None], solution)[0], task)


def solved(matrix: Tensor, right: Tensor) -> Tensor:
    """Returns matrix⁻¹ right for each run. A run whose matrix is singular or not finite gets NaN."""
    solution, failed = torch.linalg.solve_ex(matrix, right)
    result: Tensor = solution.masked_fill((failed != 0)[..., None, None], torch.nan)
    return result


def ridge_weights(gram: Tensor, targets: Tensor, ridge: Tensor) -> Tensor:
    """Returns the transpose of (G + λ I)⁻¹ C, [runs, units, features]."""
    regularised = gram.clone()
    regularised.diagonal(dim1=1, dim2=2).add_(ridge[:, None])
    return solved(regularised, targets).mT
