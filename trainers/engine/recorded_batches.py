"""Takes a batch apart, so that its tensors can be copied to where a recording reads them."""

import copy
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

from trainers.data.stream import Batch
from trainers.seeds import is_shared, map_shared


class Unrecordable(Exception):
    """Work that cannot be recorded. The message is the reason, and follows "as" in the log."""


def layout_of(batch: Any, device: torch.device) -> tuple[Hashable, list[Tensor]]:
    """Returns what must be equal for batches that share a recording, and the batch's tensors.

    If all runs share a tensor's rows, only one row of it is returned.
    """
    tensors: list[Tensor] = []

    def layout(value: Any) -> Hashable:
        if isinstance(value, Tensor):
            if value.device.type != device.type or value.requires_grad:
                raise Unrecordable("a batch holds a tensor that is on the host, or that needs a gradient")
            shared = value.dim() > 0 and value.shape[0] > 1 and is_shared(value)
            tensors.append(value[:1] if shared else value)
            return value.shape, value.dtype, shared
        if value is None or isinstance(value, int | float | str):
            return type(value).__name__, value
        if type(value) in (tuple, list):
            return type(value), *map(layout, value)
        if type(value) in (dict, Batch):
            items = value if isinstance(value, dict) else vars(value)
            return type(value), *((key, layout(item)) for key, item in items.items())
        raise Unrecordable(f"a batch holds a {type(value).__name__}")

    return layout(batch), tensors


def with_own_tensors(batch: Any) -> Any:
    """Returns a copy of the same layout."""
    match batch:
        case Tensor():
            return map_shared(torch.clone, batch) if batch.dim() else batch.clone()
        case tuple() | list():
            return type(batch)(map(with_own_tensors, batch))
        case dict():
            return {key: with_own_tensors(item) for key, item in batch.items()}
        case Batch():
            other = copy.copy(batch)
            vars(other).update(with_own_tensors(vars(batch)))
            return other
    return batch
