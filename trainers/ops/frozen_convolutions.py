"""A frozen convolutional module, laid out for the fastest passes that a CPU can make."""

import copy

import torch
from torch import Tensor, nn

from trainers.ops.convolution import MANY_CHANNELS
from trainers.ops.cpu import kernels


def frozen_copy(module: nn.Module, device: torch.device) -> nn.Module:
    """Returns the module for passes on the device that train nothing. The original stays as it is."""
    return for_the_cpu(module) if device.type == "cpu" else copy.deepcopy(module).to(device)


def for_the_cpu(module: nn.Module) -> nn.Module:
    """Returns a channels-last copy with Winograd convolutions, if the module has BatchNorm."""
    if not any(isinstance(each, nn.BatchNorm2d) for each in module.modules()):
        return module
    fast: nn.Module = copy.deepcopy(module).to(memory_format=torch.channels_last)
    for parent in list(fast.modules()):
        for name, child in parent.named_children():
            if type(child) is nn.Conv2d and _suits_winograd(child):
                setattr(parent, name, _Winograd(child))
    return fast


def _suits_winograd(conv: nn.Conv2d) -> bool:
    shape = conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups, conv.padding_mode
    is_plain = shape == ((3, 3), (1, 1), (1, 1), (1, 1), 1, "zeros") and conv.bias is None
    return is_plain and min(conv.in_channels, conv.out_channels) >= MANY_CHANNELS


class _Winograd(nn.Module):
    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.conv, self.filters = conv, conv.weight.detach().contiguous()[None]

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[1] == self.conv.in_channels and kernels.serve(x, self.filters):
            return kernels.winograd(x.contiguous(memory_format=torch.channels_last), self.filters)
        output: Tensor = self.conv(x)
        return output
