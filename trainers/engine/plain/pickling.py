"""Pickles a plain method's attributes. Objects that a resumed run rebuilds are saved as references."""

import gc
import io
import types
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch.utils.data import TensorDataset

from trainers.engine.plain.parts import TaskData
from trainers.files import unpickling
from trainers.files.signing import current_trust

_outside: ContextVar[Sequence[object]] = ContextVar("outside")


def dumps(value: object, outside: Sequence[object], with_examples: bool = False) -> bytes:
    """Pickles a value. `with_examples` includes a task's examples, so that it loads without the data."""
    module = types.ModuleType("pickle")
    module.Pickler = _pickler(outside, with_examples)  # type: ignore[attr-defined]
    torch.save(value, content := io.BytesIO(), module)
    return content.getvalue()


def loads(
    content: bytes, signature: str, outside: Sequence[object], device: torch.device, package: str
) -> Any:
    """Unpickles a value. Only a trusted pickle may run code; any other goes to the restricted loader.

    `package` is the package of the user's method. The restricted loader may also restore its classes.
    """
    token = _outside.set(outside)
    try:
        if current_trust().covers(content, signature):
            return unpickling.load_trusted(content, device)
        return unpickling.load(
            content, device, [_found, TaskData, TensorDataset], ["trainers.models", package]
        )
    finally:
        _outside.reset(token)


def visit(value: object, outside: Sequence[object], is_leaf: Callable[[object], bool]) -> None:
    """Calls `is_leaf` on every object that `dumps` would save, without looking inside leaves."""
    leaves = staticmethod(lambda each: 0 if is_leaf(each) else None)
    type("Visitor", (_pickler(outside),), {"persistent_id": leaves})(io.BytesIO()).dump(value)


def reaches(value: object, wanted: Iterable[object], outside: Sequence[object]) -> bool:
    """Returns whether the value refers to a `wanted` object, other than through `outside` or globals."""
    targets, seen, waiting = set(map(id, wanted)), set(map(id, outside)), [value]
    while waiting:
        if id(each := waiting.pop()) in targets:
            return True
        shared = isinstance(each, type | types.ModuleType) or (type(each) is dict and "__builtins__" in each)
        if id(each) not in seen and not shared:
            seen.add(id(each))
            waiting += gc.get_referents(each)
    return False


def _pickler(outside: Sequence[object], with_examples: bool = False) -> type:
    import cloudpickle  # it can pickle lambdas, which schedulers hold

    places = {id(each): place for place, each in enumerate(outside)}

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: object) -> Any:
            if with_examples and isinstance(value, TaskData):
                return TensorDataset, value.tensors(), {"targets": value.targets}
            return (_found, (places[id(value)],)) if id(value) in places else super().reducer_override(value)

    return Pickler


def _found(place: int) -> object:
    return _outside.get()[place]
