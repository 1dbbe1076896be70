"""The fully connected layer."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from trainers.backbones import products
from trainers.backbones.layers import Affine, Forward, Tap, filled, raised
from trainers.backbones.views import place_for_gradient
from trainers.seeds import map_shared


class Linear(Affine):
    """A pass may use a layer only once."""

    def __init__(self, inputs: int, outputs: int) -> None:
        self.shapes = [(outputs, inputs), (outputs,)]

    def compute(self, x: Tensor, forward: Forward) -> Tensor:
        weight, bias = forward.parameters[self]
        if torch.is_autocast_enabled(x.device.type):
            bias, x = bias.bfloat16(), map_shared(Tensor.bfloat16, x)
        if torch.is_grad_enabled() and (weight.requires_grad or x.requires_grad):
            output: Tensor = _Product.apply(weight, bias, x)
            return output.mT
        return products.outputs(weight.to(x.dtype), bias, x).mT

    def module(self, tensors: Sequence[Tensor]) -> nn.Module:
        outputs, inputs = self.shapes[0]
        return filled(nn.Linear(inputs, outputs), ["weight", "bias"], tensors)

    def patches(self, x: Tensor) -> Tensor:
        return x[:, :, None]

    def by_position(self, output: Tensor) -> Tensor:
        return output[:, :, None]

    def gradient_powers(self, tap: Tap, deltas: Sequence[Tensor], power: int) -> list[Tensor]:
        # One example's gradient is the outer product δ aᵀ, so its powers sum to (|δ|^p)ᵀ (|a|^p).
        delta, *others = (raised(each.mT, power) for each in deltas)  # [runs, units, batch]
        delta = sum(others, delta)
        weight = delta.new_empty(len(delta), *self.shapes[0])
        return [
            products.weight_gradient(delta, map_shared(lambda x: raised(x, power), tap.input), weight),
            delta.sum(2),
        ]


class _Product(torch.autograd.Function):
    """Rounds the weights to x's type itself, so that their gradient is widened straight into its place."""

    @staticmethod
    def forward(context: Any, weight: Tensor, bias: Tensor, x: Tensor) -> Tensor:
        rounded = weight.to(x.dtype)
        context.save_for_backward(weight, x)
        context.rounded = rounded.detach()
        return products.outputs(rounded, bias, x)

    @staticmethod
    def backward(context: Any, delta: Tensor) -> tuple[Tensor | None, ...]:
        (weight, x), (for_weight, for_bias, for_x) = context.saved_tensors, context.needs_input_grad
        higher_order, of_weight = torch.is_grad_enabled(), None
        rounded = weight.to(x.dtype) if higher_order else context.rounded
        if for_weight and higher_order:
            of_weight = delta @ x
        elif for_weight and weight.dtype == x.dtype:
            of_weight = products.weight_gradient(delta, x, place_for_gradient(weight))
        elif for_weight:
            narrow = products.weight_gradient(delta, x, x.new_empty(weight.shape))
            of_weight = place_for_gradient(weight).copy_(narrow)
        return (
            of_weight,
            delta.sum(2) if for_bias else None,
            products.input_gradient(rounded, delta).mT if for_x else None,
        )
