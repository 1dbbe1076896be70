"""A pack's convolution and its gradients, by torch or by the CPU's kernels.

Images are [runs, batch, channels, height, width]. For torch and for the Winograd kernel, the runs' channels
lie side by side in memory, so that a pack is one grouped convolution. For the direct kernels, which suit few
channels, the batch axis comes last.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from trainers import flops
from trainers.ops.cpu import kernels
from trainers.ops.derivatives import gradients_by_torch, own_views
from trainers.ops.flat import place_for_gradient
from trainers.ops.powers import summed_powers
from trainers.ops.transfer import aligned
from trainers.seeds import is_shared, map_shared

# The kernels want a batch of several vectors. Below that, torch is as fast or faster.
_SMALLEST_BATCH = 48
# The Winograd kernel needs a full vector of channels on any processor.
MANY_CHANNELS = 16
# Tensor cores read a pixel's channels in pieces of so many bytes.
_TENSOR_CORE_BYTES = 16
# Whether a GPU pads each run's channels up to such a piece. perf/step_time.py measures both ways.
PADS_CHANNELS = True


def side_by_side(x: Tensor) -> Tensor:
    """Returns a pack's images as [batch, runs · channels, height, width], channels last."""
    return x.transpose(0, 1).flatten(1, 2).contiguous(memory_format=torch.channels_last)


def apart(x: Tensor, runs: int) -> Tensor:
    return torch.unflatten(x, 1, (runs, -1)).transpose(0, 1)


def kernels_serve(x: Tensor) -> bool:
    return x.shape[1] >= _SMALLEST_BATCH and kernels.serve(x)


def faster_on_streams(channels: int, precision: str) -> bool:
    """Returns whether ResNets of this width train faster on a GPU stream each than as one grouped pack.

    This follows the table in docs/gpu.md. With tensor cores, groups won where the channels are a multiple of
    8, and streams elsewhere. In strict fp32 it was the reverse.
    """
    return (channels % 8 == 0) == (precision == "fp32")


@dataclass(frozen=True)
class Convolution:
    """A pack's convolution, padded so that only the stride shrinks the image."""

    source: tuple[int, ...]  # channels, height and width
    channels: int
    kernel: int
    stride: int
    channels_last: bool  # never use the direct kernels; set for all layers of a network with many channels

    @cached_property
    def output_shape(self) -> tuple[int, ...]:
        return (self.channels, *((side - 1) // self.stride + 1 for side in self.source[1:]))

    @cached_property
    def suits_winograd(self) -> bool:
        return (self.kernel, self.stride) == (3, 1) and min(self.channels, self.source[0]) >= MANY_CHANNELS

    def flops_on(self, x: Tensor) -> int:
        """Returns the operations of one pass over the images, or of one of its two gradients."""
        return 2 * x.shape[0] * x.shape[1] * math.prod(self.output_shape) * self.source[0] * self.kernel**2

    @property
    def wiring(self) -> kernels.Wiring:
        return kernels.wiring(*self.source[1:], self.kernel, self.stride)

    def __call__(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if kernels_serve(x) and not self.channels_last:
            output: Tensor = _ByKernels.apply(self, x, weight, bias)
            return output.movedim(4, 1)
        fits = (
            x.shape[2] == self.source[0] and x.numel() and len(x) == len(weight) and weight[0].is_contiguous()
        )
        if self.suits_winograd and bias is None and fits and kernels.serve(x, weight):
            return apart(_Winograd.apply(side_by_side(x), weight), len(x))
        if x.is_cpu or len(x) == 1 or is_shared(x):
            return self.by_torch(x, weight, bias)
        more_outputs, more_inputs = (_missing_channels(count, x) for count in weight.shape[1:3])
        if more_inputs:
            x = F.pad(x.permute(1, 3, 4, 0, 2), [0, more_inputs]).permute(3, 0, 4, 1, 2)
        if more_inputs or more_outputs:
            weight = F.pad(weight, [0, 0, 0, 0, 0, more_inputs, 0, more_outputs])
            bias = None if bias is None else F.pad(bias, [0, more_outputs])
        before = flops.so_far()
        output = self.by_torch(x, weight, bias)
        if more_inputs or more_outputs:  # the channels of zeros are no part of a run's cost
            excess = flops.so_far() - before - self.flops_on(x)
            flops.add(-excess)
            if output.requires_grad:
                gradients = x.requires_grad + weight.requires_grad
                output.register_hook(lambda delta: flops.add(-excess * gradients))
        return output[:, :, : self.channels] if more_outputs else output

    def by_torch(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        # Slice only if runs share the input, as the gradient of a slice is not channels last.
        inputs = x[:1] if len(x) > 1 and is_shared(x) else x
        images, stride = aligned(side_by_side(inputs)), self.stride
        if self.kernel == 1 and stride > 1:
            # Left to skip pixels itself, oneDNN overruns a buffer when channels are few (its issue 6035).
            images, stride = F.avg_pool2d(images, 1, stride), 1
        filters, biases = aligned(weight.flatten(0, 1)), None if bias is None else aligned(bias.flatten())
        return apart(F.conv2d(images, filters, biases, stride, self.kernel // 2, 1, len(inputs)), len(x))

    def patches(self, x: Tensor) -> Tensor:
        """Returns the images' patches as [runs, batch, positions, inputs]."""

        def unfold(images: Tensor) -> Tensor:
            # Views and one copy, where `F.unfold` launches a kernel for each image on a GPU.
            padded = F.pad(images, [self.kernel // 2] * 4)
            windows = padded.unfold(3, self.kernel, self.stride).unfold(4, self.kernel, self.stride)
            positions = self.output_shape[1] * self.output_shape[2]
            return windows.movedim(2, 4).reshape(*images.shape[:2], positions, -1)

        return map_shared(unfold, x)

    def gradient_powers(self, x: Tensor, deltas: Sequence[Tensor], power: int) -> Tensor:
        """Returns Σ |one example's gradient of the filters|^power, over the batch and over `deltas`."""
        if power in (1, 2) and kernels_serve(x):
            return self.weight_gradient(x, *deltas, power=power)
        patches = self.patches(x)
        return torch.stack([summed_powers([delta.flatten(3) @ patches], power) for delta in deltas]).sum(0)

    def weight_gradient(self, x: Tensor, *deltas: Tensor, power: int = 0) -> Tensor:
        """Sums the filters' gradients over examples and deltas, or |gradient|^power if `power` is 1 or 2."""
        out = x.new_zeros(len(x), self.channels, self.source[0], self.kernel**2)
        for delta in deltas:
            kernels.filter_gradient(_columns(delta), _columns(x), out, self.wiring.of_taps, power)
            flops.add(self.flops_on(x))
        return torch.unflatten(out, 3, (self.kernel, self.kernel))


def _missing_channels(channels: int, x: Tensor) -> int:
    """Returns how many zero channels let a grouped convolution use tensor cores; 0 if channels are few."""
    if not PADS_CHANNELS or channels < MANY_CHANNELS:
        return 0
    if torch.is_autocast_enabled(x.device.type):
        return -channels % (_TENSOR_CORE_BYTES // torch.bfloat16.itemsize)
    cudnn: Any = torch.backends.cudnn
    return -channels % (_TENSOR_CORE_BYTES // x.element_size()) if cudnn.conv.fp32_precision == "tf32" else 0


class _ByKernels(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, conv: Convolution, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x, weight, bias)
        context.conv = conv
        out = x.new_empty(len(x), *conv.output_shape, x.shape[1])
        kernels.dense(weight.flatten(3), _columns(x), out, bias, conv.wiring.of_places)
        flops.add(conv.flops_on(x))
        return out

    @staticmethod
    def backward(context: Any, batch_last: Tensor) -> tuple[Tensor | None, ...]:
        conv, delta = context.conv, batch_last.movedim(4, 1)
        (x, weight, _), (_, for_x, for_weight, for_bias) = context.saved_tensors, context.needs_input_grad
        of_x = of_weight = None
        if torch.is_grad_enabled():  # for a derivative of higher order
            own = x.clone()  # each run gets its own gradient, even of an input that they share
            with flops.uncounted():
                output = conv.by_torch(own, weight, None)
            if for_x:
                (of_x,) = torch.autograd.grad(output, own, delta, create_graph=True)
            if for_weight:
                (of_weight,) = torch.autograd.grad(output, weight, delta, create_graph=True)
        else:
            if for_x:
                out = x.new_empty(len(x), *conv.source, x.shape[1])
                filters = weight.flatten(3).transpose(1, 2)
                kernels.dense(filters, _columns(delta), out, None, conv.wiring.of_sources)
                flops.add(conv.flops_on(x))
                of_x = out.movedim(4, 1)
            if for_weight:
                of_weight = conv.weight_gradient(x, delta)
        return None, of_x, of_weight, batch_last.sum((2, 3, 4)) if for_bias else None


class _Winograd(torch.autograd.Function):
    """Winograd's convolution. Its inputs and outputs are laid out as by `side_by_side`."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(x, weight)
        return kernels.winograd(x, weight)

    @staticmethod
    def backward(context: Any, delta: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (for_x, for_weight) = context.saved_tensors, context.needs_input_grad
        if torch.is_grad_enabled():
            x, weight = own_views(x, weight)
            with flops.uncounted():
                again = F.conv2d(x, weight.flatten(0, 1), padding=1, groups=len(weight))
            return tuple(gradients_by_torch(again, [x, weight], delta))
        delta = delta.contiguous(memory_format=torch.channels_last)
        return (
            kernels.winograd(delta, weight, backwards=True) if for_x else None,
            kernels.winograd_gradient(x, delta, place_for_gradient(weight)) if for_weight else None,
        )


def _columns(images: Tensor) -> Tensor:
    return map_shared(lambda own: own.flatten(2).mT, images)
