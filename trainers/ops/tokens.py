"""How a language model's work is cut into pieces that suit the device."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

# Takes some rows and their place among all rows. Returns a value for each.
OfRows = Callable[[Tensor, slice], Tensor]


def groups_by_length(lengths: Sequence[int], copies: int, device: torch.device) -> list[slice]:
    """Cuts ascending lengths into the groups that cost least, when each is padded to its longest.

    Each length occurs `copies` times. A pass costs its tokens, and an overhead that is worth a few
    tokens on a CPU and thousands on a GPU.
    """
    overhead = 64 if device.type == "cpu" else 8192
    cheapest: list[tuple[int, list[slice]]] = [(0, [])]  # for each number of the shortest examples
    for stop, length in enumerate(lengths, 1):
        costs = [
            cost + overhead + copies * (stop - start) * length for start, (cost, _) in enumerate(cheapest)
        ]
        start = costs.index(min(costs))
        cheapest.append((costs[start], [*cheapest[start][1], slice(start, stop)]))
    return cheapest[-1][1]


def tokens_in_a_pass(device: torch.device) -> int:
    """Returns how many tokens to evaluate at once."""
    return 1024 if device.type == "cpu" else 8192


def pieces_of(rows: Tensor, vocabulary: int) -> Iterator[slice]:
    """Yields ranges of the rows whose logits can be held at once."""
    size = max((2**23 if rows.is_cpu else 2**27) // vocabulary, 1)
    return (slice(start, start + size) for start in range(0, len(rows), size))


def values_by_row(function: OfRows, rows: Tensor, vocabulary: int) -> Tensor:
    """Returns the function's value for each row, without ever holding the logits of all rows.

    A row's value must depend on that row alone. Its gradient is computed in the forward pass, and the
    backward pass only scales it.
    """
    if rows.requires_grad and torch.is_grad_enabled():
        return _ValuesByRow.apply(rows, function, vocabulary)  # type: ignore[no-any-return]
    return torch.cat([function(rows[piece], piece) for piece in pieces_of(rows, vocabulary)])


def values_and_gradients(function: OfRows, rows: Tensor, vocabulary: int) -> tuple[Tensor, Tensor]:
    """Returns each row's value, and its gradient with respect to that row."""
    values, gradients = rows.new_empty(len(rows)), torch.empty_like(rows)
    for piece in pieces_of(rows, vocabulary):
        with torch.enable_grad():
            found = function(own := rows[piece].detach().requires_grad_(), piece)
            [gradient] = torch.autograd.grad(found.sum(), own)
        values[piece], gradients[piece] = found.detach(), gradient
    return values, gradients


class _ValuesByRow(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, function: OfRows, vocabulary: int) -> Tensor:
        values, gradients = values_and_gradients(function, rows, vocabulary)
        context.save_for_backward(gradients)
        return values

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, delta: Tensor) -> tuple[Tensor, None, None]:
        return delta[:, None] * context.saved_tensors[0], None, None
