"""Batch normalisation of a pack's images, [runs, batch, channels, height, width].

`parameters` are the scale and the shift, and `statistics` the running mean and variance, each
[runs, channels]. With a `momentum`, the batch's own statistics are used, and the running ones are updated.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from trainers.ops.convolution import apart, kernels_serve, side_by_side
from trainers.ops.cpu import kernels, native
from trainers.ops.derivatives import gradients_by_torch, own_views
from trainers.ops.transfer import aligned

EPSILON = 1e-5


def batch_norm(
    x: Tensor, parameters: Sequence[Tensor], statistics: Sequence[Tensor], momentum: float | None
) -> Tensor:
    scale, shift = (aligned(part.flatten()) for part in parameters)
    mean, variance = (part.flatten().clone() for part in statistics)
    updating = _uses_the_batch(x, momentum)
    batch_last = x.movedim(1, 4)
    if in_one_piece := batch_last.is_contiguous() and kernels_serve(x):
        channels = batch_last.view(1, len(scale), -1)
    else:
        channels = aligned(side_by_side(x))
    output = F.batch_norm(channels, mean, variance, scale, shift, updating, momentum or 0.0, EPSILON)
    if updating:
        for old, new in zip(statistics, (mean, variance), strict=True):
            old.copy_(new.view_as(old))
    return output.view_as(batch_last).movedim(4, 1) if in_one_piece else apart(output, len(x))


def rectified_batch_norm(
    x: Tensor,
    parameters: Sequence[Tensor],
    statistics: Sequence[Tensor],
    momentum: float | None,
    added: Tensor | None,
) -> Tensor:
    """Returns ReLU(`batch_norm` + `added`). On a CPU, one kernel does it for channels-last images."""
    runs, training, own = len(x), _uses_the_batch(x, momentum), [*parameters, *statistics]
    fuses = (training or not torch.is_grad_enabled()) and x.stride(2) == 1
    if not (fuses and all(each.shape == (runs, x.shape[2]) for each in own) and kernels.serve(x, *own)):
        output = batch_norm(x, parameters, statistics, momentum)
        return (output if added is None else output + added).relu()
    scale, shift = (part.flatten().contiguous() for part in parameters)
    given = side_by_side(x), scale, shift, None if added is None else side_by_side(added)
    if momentum is None or not training:
        return apart(_rectified(*given, torch.stack(list(statistics)), training=False), runs)
    output, moments = _Rectified.apply(*given)
    unbiased = moments[0], moments[1] * (_pixels(x) / (_pixels(x) - 1))
    for kept, new in zip(statistics, unbiased, strict=True):
        kept.lerp_(new.view_as(kept), momentum)
    return apart(output, runs)


def _uses_the_batch(x: Tensor, momentum: float | None) -> bool:
    """Returns whether to use the batch's statistics. A single pixel has no variance, so it cannot."""
    return momentum is not None and _pixels(x) > 1


def _pixels(x: Tensor) -> int:
    return x.shape[1] * x.shape[3] * x.shape[4]


def _rectified(
    x: Tensor, scale: Tensor, shift: Tensor, added: Tensor | None, moments: Tensor, training: bool
) -> Tensor:
    y = torch.empty_like(x)
    given = x.numel() // len(scale), len(scale), x, scale, shift, added, y, moments, training
    native.require_memory(native.call(kernels.library("batch_norm.c").forward, *given))
    return y


class _Rectified(torch.autograd.Function):
    """Fused BatchNorm and ReLU on channels-last images. It also returns each channel's mean and variance."""

    @staticmethod
    def forward(
        context: Any, x: Tensor, scale: Tensor, shift: Tensor, added: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        y = _rectified(x, scale, shift, added, moments := x.new_empty(2, len(scale)), training=True)
        context.save_for_backward(x, scale, shift, added, y, moments)
        context.mark_non_differentiable(moments)
        return y, moments

    @staticmethod
    def backward(context: Any, delta: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        x, scale, shift, added, y, moments = context.saved_tensors
        if torch.is_grad_enabled():
            x, scale, shift, added = own_views(x, scale, shift, added)
            normalised = F.batch_norm(x, None, None, scale, shift, True, eps=EPSILON)
            again = (normalised if added is None else normalised + added).relu()
            return tuple(gradients_by_torch(again, [x, scale, shift, added], delta))
        of_x, of_sum, of_parameters = torch.empty_like(x), torch.empty_like(x), torch.empty_like(moments)
        delta = delta.contiguous(memory_format=torch.channels_last)
        given = x.numel() // len(scale), len(scale), x, scale, moments, y, delta, of_x, of_sum, of_parameters
        native.require_memory(native.call(kernels.library("batch_norm.c").backward, *given))
        return of_x, *of_parameters, None if added is None else of_sum
