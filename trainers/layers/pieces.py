"""Gradient accumulation: a batch passes through a network piece by piece, and the loss sees all of it.

A piece's activations are dropped after its forward pass, and computed again when the backward pass reaches
that piece. So any loss has the value and the gradient that it has on the whole batch.
"""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from trainers import flops

Value = TypeVar("Value")


@dataclass(frozen=True)
class PassLimits:
    """The most examples that each kind of pass takes at a time, to save memory. None sets no limit."""

    training: int | None = None
    importance: int | None = None  # the limit for a pass that gives per-example gradients
    evaluation: int | None = None  # the limit for a pass without gradients
    checkpointing: bool = False  # a pretrained model's blocks keep only their inputs

    def size(self, for_importances: bool = False) -> int | None:
        """Returns the size for a pass that begins now."""
        if for_importances:
            return self.importance
        return self.training if torch.is_grad_enabled() else self.evaluation


@dataclass(frozen=True)
class Piece:
    """One pass over some of a batch's examples."""

    examples: slice
    batch_size: int
    is_repeated: bool  # the backward pass is recomputing it, so side effects must not happen again
    drawn: dict[object, Any]  # random numbers and other values that are cached for this batch
    turns: Iterator[int] = field(default_factory=count)


_piece: ContextVar[Piece | None] = ContextVar("piece", default=None)


def in_pieces(compute: Callable[[Piece], Value], batch_size: int, size: int) -> list[Value]:
    """Returns what `compute` gives for each piece of at most `size` examples."""
    drawn: dict[object, Any] = {}

    def of_piece(examples: slice, calls: Iterator[int]) -> Value:
        token = _piece.set(piece := Piece(examples, batch_size, next(calls) > 0, drawn))
        try:
            return compute(piece)
        finally:
            _piece.reset(token)

    *earlier, last = (slice(start, min(start + size, batch_size)) for start in range(0, batch_size, size))
    # The backward pass begins with the last piece, so dropping its activations would save nothing.
    return [*(recomputed(of_piece, each, count()) for each in earlier), of_piece(last, count())]


def recomputed(function: Callable[..., Value], *arguments: Any, draws: bool = False) -> Value:
    """Returns `function(*arguments)`, and keeps none of its activations. The backward pass calls it again.

    The second call's operations are not counted, so that `train.flops` pays for the same steps.

    Args:
        draws: The function may use torch's global random stream, which is then rewound for the second call.
    """
    if not torch.is_grad_enabled():
        return function(*arguments)
    result: Value = checkpoint(
        function,
        *arguments,
        use_reentrant=False,
        preserve_rng_state=draws,
        context_fn=lambda: (nullcontext(), _Uncounted()),
    )
    return result


def noise_of_batch(draw: Callable[[int], Tensor], rows: int) -> Tensor:
    """Returns `draw(rows)`, [runs, rows, ...]. A piece gets its rows of one draw for the whole batch.

    Every example has equally many rows, such as one for each of its tokens.
    """
    if not (piece := _piece.get()):
        return draw(rows)
    start, stop = piece.examples.start, piece.examples.stop
    each = rows // (stop - start)
    if (turn := next(piece.turns)) not in piece.drawn:
        piece.drawn[turn] = draw(each * piece.batch_size)
    noise: Tensor = piece.drawn[turn]
    return noise[:, each * start : each * stop]


def once_for_piece(make: Callable[[], Value]) -> Value:
    """Returns `make()`. A piece that is computed again gets what it got the first time."""
    if not (piece := _piece.get()):
        return make()
    if (key := (piece.examples.start, next(piece.turns))) not in piece.drawn:
        piece.drawn[key] = make()
    value: Value = piece.drawn[key]
    return value


class _Uncounted:
    """A reusable `flops.uncounted`. Each backward pass over a graph enters it again."""

    def __enter__(self) -> None:
        self._block = flops.uncounted()
        self._block.__enter__()

    def __exit__(self, *error: Any) -> None:
        self._block.__exit__(*error)
