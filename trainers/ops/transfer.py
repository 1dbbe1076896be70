"""Brings values from the host to the device without making either wait for the other."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

_ROWS_AT_ONCE, _MOST_ROWS = 1024, 2**20  # rows uploaded ahead: per row requested, and at most
_CUDNN_ALIGNMENT = 16  # bytes


def upload(values: Tensor, device: torch.device) -> Tensor:
    """Returns the values on the device. The host goes on while the copy waits its turn on the stream."""
    if values.device == device:
        return values
    return (values.pin_memory() if values.is_cpu and device.type == "cuda" else values).to(
        device, non_blocking=device.type != "cpu"
    )


def constant(values: tuple[float, ...], like: Tensor) -> Tensor:
    """Returns the values with the type and device of `like`. They are uploaded once. Do not change them."""
    return _constant(values, like.dtype, like.device)


@cache
def _constant(values: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=dtype, device=device)


def aligned(tensor: Tensor) -> Tensor:
    """Returns the tensor, or a copy if it is misaligned for cuDNN, as a view of flat weights may be."""
    starts_well = tensor.storage_offset() * tensor.element_size() % _CUDNN_ALIGNMENT == 0
    return tensor if tensor.is_cpu or starts_well else tensor.clone()


class Table:
    """Values that depend on a counter alone, such as a step's rates. They are uploaded many rows at a time.

    Args:
        rows_for: Computes on the host one row for each number of a range. By default a row is its number.
    """

    def __init__(self, device: torch.device, rows_for: Callable[[range], Tensor] | None = None) -> None:
        self._device = device
        self._rows_for = rows_for or (lambda numbers: torch.arange(numbers.start, numbers.stop))
        self._numbers, self._rows = range(0), torch.empty(0)

    def row(self, number: int) -> Tensor:
        place = self._place_of(number, 1)
        return self._rows[place]

    def rows(self, first: int, count: int) -> Tensor:
        place = self._place_of(first, count)
        return self._rows[place : place + count]

    def _place_of(self, first: int, count: int) -> int:
        if first < self._numbers.start or first + count > self._numbers.stop:
            self._numbers = range(first, first + count + min(count * _ROWS_AT_ONCE, _MOST_ROWS))
            self._rows = upload(self._rows_for(self._numbers), self._device)
        return first - self._numbers.start
