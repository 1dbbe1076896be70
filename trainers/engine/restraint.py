"""Estimates how much a quadratic penalty held the weights back, to detect a negligible penalty."""

import torch
from torch import Tensor

from trainers.engine.method import Method
from trainers.engine.optimizers import Pull, adam_constants
from trainers.records import RESTRAINT


def log_restraint(method: Method, pull: Pull, steps: int) -> None:
    """Logs the share of the weights' movement that the penalty took back in a task of so many steps.

    Each step shrinks a weight's distance from its anchor by the fraction rate · strength · importance. Let k
    be the sum of that fraction over the task. Under a constant gradient, the weight then moves (1 − e⁻ᵏ) / k
    as far as it would without the penalty. The mean is weighted by each weight's share of the penalty.
    """
    if method.settings[0].names_an_optimizer_class:  # its step sizes are unknown
        return
    weights, importance = method.trained_weights(), pull.importance.clamp(min=0)
    k = _rates(method, weights) * pull.strength[:, None] * importance * steps
    held_back = torch.where(k > 1e-3, 1 + torch.expm1(-k) / k, k / 2)
    parts = importance * (weights - pull.anchor).square()
    method.log(RESTRAINT, (parts * held_back).sum(1) / parts.sum(1))


def _rates(method: Method, weights: Tensor) -> Tensor:
    """Returns how far a gradient of 1 moves each weight in a step. A schedule would only lower that."""
    settings, optimizer = method.settings, method.optimizer
    if settings[0].optimizer == "sgd" or len(optimizer.moments) < 2:
        return weights.new_tensor([run.lr / (1 - run.momentum) for run in settings])[:, None]
    adam = adam_constants(settings[0])
    squares: Tensor = optimizer.moments[1] / (1 - adam.beta2**optimizer.steps)
    return weights.new_tensor([run.lr for run in settings])[:, None] / (squares.sqrt() + adam.eps)
