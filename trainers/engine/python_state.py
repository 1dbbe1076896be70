"""A snapshot of the Python state that a step can reach. A replay could not repeat a change to it."""

import logging
import random
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trainers.data.stream import Batch
from trainers.engine.state import Stateful
from trainers.layers.module import ModuleLayer
from trainers.step_inputs import HostCounter

_PLAIN = (type(None), bool, int, float, str, bytes, range, slice, type(...))
# These libraries' variables are taken to be constant. Objects of their classes are still inspected.
_LIBRARIES = {
    *sys.stdlib_module_names,
    "numpy",
    "pydantic",
    "scipy",
    "timm",
    "torch",
    "torchvision",
    "trainers",
    "transformers",
}
_MOST_OBJECTS = 200_000


def is_users_code(thing: Any) -> bool:
    """Returns whether a class, function or module comes from outside sweeper and its libraries."""
    name = thing.__name__ if isinstance(thing, ModuleType) else getattr(thing, "__module__", None)
    return bool(name) and str(name).partition(".")[0] not in _LIBRARIES


class PythonState:
    """A snapshot of Python state. Tensors are compared by identity, as a replay does change their values.

    Of a user's code it also covers class attributes, closures, the globals that it names, and the global
    random streams of Python and numpy.
    """

    def __init__(self, roots: dict[str, Any], with_users_code: bool) -> None:
        self._values: dict[str, Any] = {}
        self._seen: dict[int, Any] = {}  # it keeps them alive, so that no other object gets their ids
        self._opaque_path: str | None = None  # the path of something whose state cannot be seen
        if with_users_code:
            roots = roots | {"random": hash(random.getstate()), "numpy.random": np.random.get_state()}
        waiting = list(roots.items())
        while waiting and not self._opaque_path:
            waiting += self._visit(*waiting.pop())

    def change_since(self, earlier: "PythonState") -> str | None:
        """Returns the path of a value that differs or may differ, such as `self.steps`."""
        if self._opaque_path or self._values == earlier._values:
            return self._opaque_path
        paths, absent = self._values.keys() | earlier._values.keys(), object()
        changed = (
            path for path in paths if self._values.get(path, absent) != earlier._values.get(path, absent)
        )
        return min(changed, key=len)

    def _visit(self, path: str, value: Any) -> Iterable[tuple[str, Any]]:
        """Notes the value, and returns what it holds."""
        if isinstance(value, _PLAIN):
            self._values[path] = repr(value) if isinstance(value, float) else value  # a NaN equals itself
            return ()
        is_new, self._seen[id(value)] = id(value) not in self._seen, value
        if isinstance(value, Tensor):
            is_dense = value.layout == torch.strided and not value.is_nested
            self._values[path] = id(value), is_dense and (value.data_ptr(), value.shape), value.requires_grad
            return ()
        if isinstance(value, type | ModuleType) or type(value).__module__.startswith("trainers."):
            self._values[path] = id(value)
        else:  # such an object may be created anew on each visit, so it is compared by its contents
            self._values[path] = value.__code__ if isinstance(value, FunctionType) else type(value)
        if len(self._seen) > _MOST_OBJECTS:
            self._opaque_path = path
        try:
            return [(path + name, item) for name, item in _contents(value)] if is_new else ()
        except Exception:  # as for a generator or a file
            self._opaque_path = path
            return ()


def _contents(value: Any) -> Iterator[tuple[str, Any]]:
    match value:
        case Mapping():
            yield from ((f"[{key!r}]", item) for key, item in value.items())
        case list() | tuple():
            yield from ((f"[{index}]", item) for index, item in enumerate(value))
        case set() | frozenset():
            yield "", repr(sorted(map(repr, value)))
        case np.ndarray() if not value.dtype.hasobject:
            yield "", hash(value.tobytes())
        case MethodType():
            yield from [(".__self__", value.__self__), (".__func__", value.__func__)]
        case partial():
            yield from [(".func", value.func), (".args", value.args), (".keywords", value.keywords)]
        case FunctionType():
            yield from _variables_of(value) if is_users_code(value) else ()
        case staticmethod() | classmethod():
            yield ".__func__", value.__func__
        case property():
            yield ".fget", value.fget
        case type():
            for each in filter(is_users_code, value.__mro__):
                yield from ((f".{name}", item) for name, item in vars(each).items() if _is_own(name, item))
        case ModuleType() | BuiltinFunctionType() | logging.Logger():
            return
        case ModuleLayer():
            yield "", value.template
        case Stateful() | nn.Module() | Batch():
            skipped = {name for each in type(value).__mro__ for name in vars(each).get("step_attributes", ())}
            for name, item in vars(value).items():
                if name not in skipped and not isinstance(getattr(type(value), name, None), HostCounter):
                    yield f".{name}", item
            yield ".__class__", type(value)
        case _ if type(value).__module__.startswith("trainers."):
            return  # the engine's streams and tables, which change only through `step_inputs`
        case _:
            # What pickle would save, which also reaches the state of counters, queues and random streams.
            recipe = value.__reduce_ex__(4)
            parts = [recipe] if isinstance(recipe, str) else recipe[1:]
            yield ".state", [list(each) if isinstance(each, Iterator) else each for each in parts]


def _is_own(name: str, item: Any) -> bool:
    """Returns whether a class's attribute is the user's, and not put there by Python or pydantic."""
    return isinstance(item, FunctionType) or not name.startswith(("__", "_abc", "Options"))


def _variables_of(function: FunctionType) -> Iterator[tuple[str, Any]]:
    yield ".__defaults__", [function.__defaults__, function.__kwdefaults__, vars(function)]
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        yield f": {name}", cell.cell_contents
    names = sorted(set(_names_in(function.__code__)))
    for name in (name for name in names if name in function.__globals__):
        yield f": {name}", (value := function.__globals__[name])
        if isinstance(value, ModuleType) and is_users_code(value):
            yield from ((f": {name}.{each}", vars(value)[each]) for each in names if each in vars(value))


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)
