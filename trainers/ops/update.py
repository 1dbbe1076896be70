"""One step of torch's SGD, Adam or AdamW for a pack, with the quadratic penalty and SI's path integral.

The update is limited by memory bandwidth, so a CPU and a GPU each have a kernel that makes a single pass.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from trainers.ops.cpu import native
from trainers.ops.cuda.update import fused_update
from trainers.torch_private import fused_adam_


class AdamConstants(NamedTuple):
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8

    def corrections(self, steps: range) -> Tensor:
        """Returns [steps, 7]: each step's t, 1 − β₁ᵗ and 1 / √(1 − β₂ᵗ); then 1 − β₁, β₂, 1 − β₂ and ε.

        The result is always fp32, as torch's CUDA kernel reads the step's number as fp32, whatever its type.
        """
        t = torch.arange(steps.start, steps.stop, dtype=torch.float64)
        fixed = (1 - self.beta1, self.beta2, 1 - self.beta2, self.eps)
        columns = [t, 1 - self.beta1**t, 1 / (1 - self.beta2**t).sqrt()]
        return torch.stack(columns + [torch.full_like(t, each) for each in fixed], dim=1).to(torch.float32)


@dataclass(frozen=True)
class Pull:
    """The penalty strength / 2 · Σ importance · (θ − anchor)², whose gradient needs no autograd."""

    strength: Tensor
    """The penalty's weight, [runs]."""
    importance: Tensor
    """Each weight's importance, [runs, n]."""
    anchor: Tensor
    """The weights to pull towards, [runs, n]."""

    def add_to(self, gradient: Tensor, weights: Tensor) -> None:
        gradient.addcmul_((weights - self.anchor).mul_(self.importance), self.strength[:, None])


class Rule(NamedTuple):
    """The optimizer's settings. Each tensor is [runs, 1], or None where it would be 0 for all runs."""

    adam: AdamConstants | None
    decoupled: bool  # weight decay is decoupled, as in AdamW
    nesterov: bool
    rate: Tensor
    momentum: Tensor | None
    decay: Tensor | None


def update(
    weights: Tensor,
    gradient: Tensor,
    rule: Rule,
    moments: Sequence[Tensor],
    corrections: Tensor | None,
    pull: Pull | None = None,
    path: Tensor | None = None,
    factors: Tensor | None = None,
    decaying: Tensor | None = None,
) -> None:
    """Moves the weights, [runs, n], in place. It may change the gradient.

    Args:
        moments: Adam's two, or SGD's velocity if it has momentum.
        corrections: For Adam, this step's row of `AdamConstants.corrections`.
        pull: A quadratic penalty, whose gradient is added to `gradient`.
        path: Accumulates −gradient · change, which is each weight's contribution to the fall of the loss.
        factors: A factor on each weight's learning rate.
        decaying: A factor on each weight's decay.
    """
    first, second = [*moments, None, None][:2]
    importance, anchor, strength = (pull.importance, pull.anchor, pull.strength) if pull else [None] * 3
    rows = [weights, gradient, first, second, importance, anchor, path, factors, decaying]
    if all(_is_plain(each, weights) for each in rows) and _is_plain(strength, weights, axes=1):
        switches = {
            "adam": rule.adam is not None,
            "momentum": rule.momentum is not None,
            "nesterov": rule.nesterov,
            "decay": rule.decay is not None,
            "decoupled": rule.decoupled,
            "pull": pull is not None,
            "path": path is not None,
            "factors": factors is not None,
            "decaying": decaying is not None,
        }
        operands = [*rows, rule.rate, rule.momentum, rule.decay, strength, corrections]
        kernel = _update_in_c if weights.is_cpu else fused_update
        if kernel(weights.shape, operands, switches, [weights, first, second, path]):
            return
    update_by_torch(weights, gradient, rule, moments, corrections, pull, path, factors, decaying)


def update_by_torch(
    weights: Tensor,
    gradient: Tensor,
    rule: Rule,
    moments: Sequence[Tensor],
    corrections: Tensor | None,
    pull: Pull | None = None,
    path: Tensor | None = None,
    factors: Tensor | None = None,
    decaying: Tensor | None = None,
) -> None:
    if pull:
        pull.add_to(gradient, weights)
    if path is not None:
        before = weights.clone()
    decay = rule.decay if decaying is None or rule.decay is None else rule.decay * decaying
    direction = gradient if decay is None or rule.decoupled else gradient.addcmul(weights, decay)
    if rule.adam and corrections is not None:
        direction = _adams_direction(direction, moments, corrections[0], rule.adam)
        if rule.decoupled and decay is not None:
            direction.addcmul_(weights, decay)
    elif rule.momentum is not None:
        velocity = torch.addcmul(direction, moments[0], rule.momentum, out=moments[0])
        direction = direction.addcmul(velocity, rule.momentum) if rule.nesterov else velocity
    weights.addcmul_(direction, rule.rate if factors is None else rule.rate * factors, value=-1)
    if path is not None:
        path.addcmul_(gradient, before.sub_(weights))


def _adams_direction(
    gradient: Tensor, moments: Sequence[Tensor], step: Tensor, adam: AdamConstants
) -> Tensor:
    # The kernel behind torch.optim.Adam(fused=True). It has one rate, so it takes a step of −1 from zero.
    direction = torch.zeros_like(gradient, memory_format=torch.contiguous_format)
    fused_adam_(
        [direction], [gradient.contiguous()], [moments[0]], [moments[1]], [], [step], lr=-1.0,
        beta1=adam.beta1, beta2=adam.beta2, eps=adam.eps, weight_decay=0.0, amsgrad=False, maximize=False,
    )  # fmt: skip
    return direction


def _update_in_c(
    shape: torch.Size,
    operands: Sequence[Tensor | None],
    switches: dict[str, bool],
    writes: Sequence[Tensor | None],
) -> bool:
    if library := native.compiled("update.c", **switches):
        native.call(library.update, *shape, *operands, writes=writes)
    return library is not None


def _is_plain(tensor: Tensor | None, weights: Tensor, axes: int = 2) -> bool:
    """Returns whether a kernel can take the tensor as floats that are laid out like the weights."""
    return tensor is None or (
        isinstance(tensor, Tensor)
        and tensor.dtype == torch.float32
        and tensor.shape == weights.shape[:axes]
        and tensor.device == weights.device
        and tensor.is_contiguous()
    )
