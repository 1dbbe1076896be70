"""A pack's convolution and its gradients, by torch or by the engine's own kernels.

Images are [runs, batch, channels, height, width]. For torch, the runs' channels lie side by side in memory,
so that it is one grouped convolution. For the kernels, the batch comes last.
"""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from trainers.backbones.layers import Shape
from trainers.native import kernels
from trainers.seeds import is_shared, map_shared

# The kernels want a batch of several vectors. Below that, torch is as fast or faster.
_SMALLEST_BATCH = 48


def side_by_side(x: Tensor) -> Tensor:
    """[batch, runs · channels, height, width]."""
    return x.transpose(0, 1).flatten(1, 2).contiguous(memory_format=torch.channels_last)


def apart(x: Tensor, runs: int) -> Tensor:
    return torch.unflatten(x, 1, (runs, -1)).transpose(0, 1)


def kernels_serve(x: Tensor) -> bool:
    return x.shape[1] >= _SMALLEST_BATCH and kernels.serve(x)


@dataclass(frozen=True)
class Filtering:
    source: Shape
    output: Shape
    kernel: int
    stride: int

    def __call__(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if not kernels_serve(x):
            return self.by_torch(x, weight, bias)
        output: Tensor = _ByKernels.apply(self, x, weight, bias)
        return output.movedim(4, 1)

    def by_torch(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        inputs, biases = x[:1] if is_shared(x) else x, None if bias is None else bias.flatten()
        stride = self.stride
        if self.kernel == 1 and stride > 1:
            # Left to skip pixels itself, oneDNN overruns a buffer when channels are few (its issue 6035).
            inputs, stride = inputs[..., ::stride, ::stride], 1
        output = F.conv2d(
            side_by_side(inputs), weight.flatten(0, 1), biases, stride, self.kernel // 2, 1, len(inputs)
        )
        return apart(output, len(x))

    @property
    def wiring(self) -> kernels.Wiring:
        return kernels.wiring(*self.source[1:], self.kernel, self.stride)

    def weight_gradient(self, x: Tensor, *deltas: Tensor, power: int = 0) -> Tensor:
        """By the kernels: summed over examples and deltas, as |each|^power if that is 1 or 2."""
        out = x.new_zeros(len(x), self.output[0], self.source[0], self.kernel**2)
        for delta in deltas:
            kernels.filter_gradient(_columns(delta), _columns(x), out, self.wiring.of_taps, power)
        return torch.unflatten(out, 3, (self.kernel, self.kernel))


class _ByKernels(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, filtering: Filtering, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x, weight, bias)
        context.filtering = filtering
        out = x.new_empty(len(x), *filtering.output, x.shape[1])
        kernels.dense(weight.flatten(3), _columns(x), out, bias, filtering.wiring.of_places)
        return out

    @staticmethod
    def backward(context: Any, batch_last: Tensor) -> tuple[Tensor | None, ...]:
        filtering, delta = context.filtering, batch_last.movedim(4, 1)
        (x, weight, _), (_, for_x, for_weight, for_bias) = context.saved_tensors, context.needs_input_grad
        of_x = of_weight = None
        if torch.is_grad_enabled():  # for a derivative of higher order
            own = x.clone()  # each run gets its own gradient, even of an input that they share
            output = filtering.by_torch(own, weight, None)
            if for_x:
                (of_x,) = torch.autograd.grad(output, own, delta, create_graph=True)
            if for_weight:
                (of_weight,) = torch.autograd.grad(output, weight, delta, create_graph=True)
        else:
            if for_x:
                out = x.new_empty(len(x), *filtering.source, x.shape[1])
                filters = weight.flatten(3).transpose(1, 2)
                kernels.dense(filters, _columns(delta), out, None, filtering.wiring.of_sources)
                of_x = out.movedim(4, 1)
            if for_weight:
                of_weight = filtering.weight_gradient(x, delta)
        return None, of_x, of_weight, batch_last.sum((2, 3, 4)) if for_bias else None


def _columns(images: Tensor) -> Tensor:
    return map_shared(lambda own: own.flatten(2).mT, images)
