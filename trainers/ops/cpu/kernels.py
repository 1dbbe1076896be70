"""The kernels as functions of tensors. Each writes to `out`, in which each run's part must be contiguous.

Activations are matrices of shape [runs, features, batch], and an image's features are its channels' pixels.
"""

import ctypes
import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from trainers import flops
from trainers.ops import tape
from trainers.ops.cpu import native
from trainers.seeds import is_shared, map_shared
from trainers.torch_private import is_within_vmap_or_grad


@dataclass(frozen=True)
class Links:
    """A convolution's (output pixel, filter tap, input pixel) triples, grouped by one index, as in CSR.

    Group g is `pairs[starts[g] : starts[g + 1]]`, and each pair holds the other two indices.
    """

    starts: Tensor
    pairs: Tensor
    pixels: int  # the pixels of the image that the second index of a pair points into

    @classmethod
    def of(cls, count: int, pixels: int, triples: Iterable[tuple[int, int, int]]) -> "Links":
        """Builds the links from triples that begin with the index of their group, one of `count`."""
        table = torch.tensor(sorted(triples), dtype=torch.int32)
        starts = torch.searchsorted(table[:, 0].contiguous(), torch.arange(count + 1), out_int32=True)
        return cls(starts, table[:, 1:].contiguous(), pixels)

    def __len__(self) -> int:
        return len(self.starts) - 1


@dataclass(frozen=True)
class Wiring:
    """A convolution's links between filter taps, input pixels ("sources") and output pixels ("places")."""

    of_places: Links  # (tap, source)
    of_sources: Links  # (tap, place)
    of_taps: Links  # (place, source)


@cache
def wiring(height: int, width: int, kernel: int, stride: int) -> Wiring:
    centres = list(itertools.product(range(0, height, stride), range(0, width, stride)))
    offsets = list(itertools.product(range(-(kernel // 2), kernel // 2 + 1), repeat=2))
    joined = [
        (place, tap, (y + down) * width + x + right)
        for (place, (y, x)), (tap, (down, right)) in itertools.product(enumerate(centres), enumerate(offsets))
        if 0 <= y + down < height and 0 <= x + right < width
    ]
    return Wiring(
        Links.of(len(centres), height * width, joined),
        Links.of(height * width, len(centres), [(source, tap, place) for place, tap, source in joined]),
        Links.of(len(offsets), height * width, [(tap, place, source) for place, tap, source in joined]),
    )


def serve(*tensors: Tensor) -> bool:
    """Returns whether the kernels can take these tensors.

    They need a compiler, fp32 and one thread, and do not work under `torch.func`.
    """
    for each in tensors:
        if not each.is_cpu or each.dtype != torch.float32:
            return False
    if torch.is_autocast_enabled("cpu") or is_within_vmap_or_grad():
        return False
    return torch.get_num_threads() == 1 and native.compiled("dense.c") is not None


def dense(
    left: Tensor, right: Tensor, out: Tensor, bias: Tensor | None = None, links: Links | None = None
) -> None:
    """Computes left @ right + bias. With `links` it is a convolution, and `left` ends in an axis of taps."""
    left = _contiguous_by_run(left) if links else left
    links, (runs, rows, depth) = links or wiring(1, 1, 1, 1).of_places, left.shape[:3]
    _require_shape(right, runs, depth * links.pixels)
    sizes = runs, rows, depth, right.shape[2], len(links), links.pixels
    operands = left, *left.stride()[:3], *_matrices(right), *_biases(bias), out, out.stride(0)
    native.require_memory(
        native.call(library("dense.c").product, *sizes, links.starts, links.pairs, *operands)
    )


def sparse(left: Tensor, right: Tensor, out: Tensor, bias: Tensor | None, densest: float) -> None:
    """Computes `dense`, skipping the zeros of a run's `right` unless more than `densest` of it is nonzero."""
    (runs, rows, depth), columns = left.shape, right.shape[2]
    _require_shape(right, runs, depth)
    together = runs if is_shared(right) else 1
    left = left if left.stride()[1:] == (depth, 1) else left.contiguous()
    right, _, *steps = _matrices(right)
    sizes = together, rows, columns, depth, int(densest * depth * columns)
    for first in range(0, runs, together):
        own = slice(first, first + together)
        start = None if bias is None else bias[own]
        operands = left[own], left.stride(0), *_biases(start), right[own], *steps, out[own], out.stride(0)
        # One launch, as the choice depends on the batch, and a replay has to make it anew.
        tape.launch(partial(_sparse_or_dense, (*sizes, *operands), (left[own], right[own], out[own], start)))


def _sparse_or_dense(for_sparse: tuple[Any, ...], for_dense: tuple[Any, ...]) -> None:
    if not native.call(library("sparse.c").product, *for_sparse):
        dense(*for_dense)


def filter_gradient(delta: Tensor, x: Tensor, out: Tensor, links: Links, power: int = 0) -> None:
    """Adds each example's gradient to `out`, [runs, outputs, inputs, taps]. See `weight_gradient`."""
    _require_shape(x, len(delta), out.shape[2] * links.pixels)
    sizes = *out.shape, x.shape[2], delta.shape[1] // out.shape[1], links.pixels, power
    operands = *_matrices(delta), *_matrices(x), out
    native.require_memory(
        native.call(library("filters.c").gradient, *sizes, links.starts, links.pairs, *operands)
    )


def winograd(x: Tensor, weight: Tensor, backwards: bool = False) -> Tensor:
    """Convolves x, [batch, runs · channels, height, width]. With `backwards`, returns an input's gradient."""
    (batch, _, *sides), runs = x.shape, len(weight)
    inputs, outputs = weight.shape[1:3] if backwards else weight.shape[2:0:-1]
    y = x.new_empty(batch, *sides, runs * outputs)
    given = x, weight, weight.stride(0), backwards, y
    flops.add(2 * batch * math.prod(sides) * weight.numel())  # as for a direct convolution
    native.require_memory(
        native.call(library("winograd.c").convolve, runs, batch, *sides, inputs, outputs, *given)
    )
    return y.movedim(3, 1)


def winograd_gradient(x: Tensor, delta: Tensor, out: Tensor) -> Tensor:
    """Writes the filters' gradient to `out`, [runs, outputs, inputs, 3, 3]."""
    (batch, _, *sides), (runs, outputs, inputs) = x.shape, out.shape[:3]
    sizes = runs, batch, *sides, inputs, outputs
    flops.add(2 * batch * math.prod(sides) * out.numel())
    native.require_memory(
        native.call(library("winograd.c").filter_gradient, *sizes, x, delta, out, out.stride(0))
    )
    return out


def _require_shape(x: Tensor, runs: int, features: int) -> None:
    """Raises for a wrong shape. A user's method can pass anything, and C would read out of bounds."""
    if x.shape[:2] != (runs, features):
        raise ValueError(f"a layer takes {runs} × {features} (runs × features), not {len(x)} × {x.shape[1]}")


def library(source: str, **switches: bool) -> ctypes.CDLL:
    """Returns a compiled library. Call it only after `serve` has returned true."""
    built = native.compiled(source, **switches)
    assert built, f"the compiler built dense.c but not {source}"
    return built


def _contiguous_by_run(x: Tensor) -> Tensor:
    return x if x.stride(-1) == 1 else x.contiguous()


def _biases(bias: Tensor | None) -> tuple[Tensor | None, int]:
    """Returns the bias and its stride between runs."""
    return (None, 0) if bias is None else (bias := _contiguous_by_run(bias), bias.stride(0))


def _matrices(x: Tensor) -> tuple[Tensor, int, int, int]:
    """Returns x and its strides between runs, rows and columns. One of the last two is 1."""
    if 1 not in x.stride()[1:]:
        x = map_shared(lambda own: own.clone(memory_format=torch.contiguous_format), x)
    run, row, column = x.stride()
    return x, run, row, column
