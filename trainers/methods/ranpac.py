from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from trainers.config.options import option
from trainers.methods.common.closed_form import Classifier, ClosedForm, ridge_weights
from trainers.models.network import Network

_RIDGES = [10.0**power for power in range(-8, 9)]


class Projected(Classifier):
    @staticmethod
    def outputs(features: Tensor, solution: Mapping[str, Tensor]) -> Tensor:
        return Classifier.outputs(projected(features, solution["projection"]), solution)


class RanPAC(ClosedForm):
    """RanPAC (McDonnell et al., 2023) on a frozen backbone: ridge regression on random ReLU features."""

    name = "ranpac"
    checkpoints_within_task = True
    smallest_options: ClassVar[Mapping[str, Any]] = {"features": 200}

    class Options(ClosedForm.Options):
        features: int = option(
            10_000, "The number of random features; 0 regresses on the backbone's own.", ge=0, le=50_000
        )
        ridge: float | None = option(
            None,
            "λ, or `auto`: at each task the power of ten that does best on a fifth of its data.",
            null="auto",
            search="{loguniform: [0.01, 1e7]}",
            gt=0,
        )

    @classmethod
    def state_bytes(cls, options: Options, network: Network) -> int:
        return 3 * 8 * (options.features or network.backbone.feature_size) ** 2

    def setup(self) -> None:
        super().setup()
        self.projection = self.draws.normal("projection", self.feature_size, self.options.features).clone()
        size = self.options.features or self.feature_size
        self.gram, self.targets = self.zeros(size, size), self.zeros(size, self.heads.units)
        self.weight = self.zeros(self.heads.units, size)

    def observe(self, features: Tensor, labels: Tensor) -> None:
        hidden = projected(features.float(), self.projection).double()
        self.gram.baddbmm_(hidden.mT, hidden)
        self.targets.baddbmm_(hidden.mT, labels)

    def end_task(self) -> None:
        ridge = self.zeros() + (self.options.ridge or self.best_ridge())
        self.log("log10 ridge", ridge.log10())
        self.weight, self.solution = ridge_weights(self.gram, self.targets, ridge), None

    def best_ridge(self) -> Tensor:
        batches = list(self.stream.in_order(self.task))
        hidden = torch.cat(
            [projected(self.model.features(each.x), self.projection) for each in batches], dim=1
        )
        return chosen_ridge(hidden.double(), torch.cat([self.one_hot(each) for each in batches], dim=1))

    def solve(self) -> dict[str, Tensor]:
        return self.linear(self.weight) | {"projection": self.projection}

    def classifier(self) -> type[Classifier]:
        return Projected


def projected(features: Tensor, projection: Tensor) -> Tensor:
    return (features @ projection).relu() if projection.shape[2] else features


def chosen_ridge(hidden: Tensor, labels: Tensor) -> Tensor:
    """Returns each run's best λ on the last fifth of a task's examples, which come shuffled."""
    errors = held_out_errors(hidden.nan_to_num(), labels, max(int(0.8 * labels.shape[1]), 1))
    return labels.new_tensor(_RIDGES)[errors.argmin(1)]


def held_out_errors(x: Tensor, y: Tensor, fitted: int) -> Tensor:
    """Fits each ridge to the first `fitted` rows, and returns its error on the rest: [runs, ridges]."""
    (x, held_x), (y, held_y) = x.tensor_split([fitted], dim=1), y.tensor_split([fitted], dim=1)
    # With fewer examples than features, (XᵀX + λ)⁻¹ Xᵀ is the cheaper Xᵀ (XXᵀ + λ)⁻¹.
    dual = fitted < x.shape[2]
    values, vectors = torch.linalg.eigh(x @ x.mT if dual else x.mT @ x)
    left, right = (held_x @ x.mT if dual else held_x) @ vectors, vectors.mT @ (y if dual else x.mT @ y)
    predictions = (left @ (right / (values.clamp(min=0) + ridge)[:, :, None]) for ridge in _RIDGES)
    return torch.stack([(each - held_y).square().sum((1, 2)) for each in predictions], dim=1)
