"""Reads what `torch.save` wrote without running code that the file chooses.

The file may build tensors, arrays and containers, and fill in the attributes of modules, optimizers and
datasets. It may call no constructor and no other function. torch's own restricted loader cannot serve here:
it refuses optimizers and arrays, and calls the constructor of any class that it is allowed.
"""

import enum
import importlib
import importlib.util
import io
import pickle
import sys
import types
from collections.abc import Collection
from typing import Any, ClassVar

import numpy as np
import torch
from torch import nn

from trainers.torch_private import rebuild_tensor_subclass, records_in


class UnsafePickle(Exception):
    """The pickle needs more than the restricted loader allows. The message names what it needs."""


_BUILDERS = {
    "builtins": "bytearray bytes complex dict float frozenset int list range set slice tuple",
    "collections": "Counter OrderedDict defaultdict deque",
    "_codecs": "encode",  # pickle's protocol 2 writes bytes with it
    "numpy": "dtype",
    "numpy.core.multiarray": "_reconstruct scalar",
    "numpy._core.multiarray": "_reconstruct scalar",
    "torch": "Size device",
    "torch._tensor": "_rebuild_from_type_v2",
    "torch._utils": "_rebuild_parameter _rebuild_parameter_with_state _rebuild_tensor_v2 _rebuild_tensor_v3",
}
_PYTHON_2_NAMES = {"__builtin__": "builtins", "xrange": "range", "long": "int"}  # protocol 2 writes these
# Modules that stored pickles name, and where they are now.
_MOVED = {
    "trainers.engine.pickling": "trainers.engine.plain.pickling",
    "trainers.engine.plain": "trainers.engine.plain.method",
    "trainers.engine.plain_parts": "trainers.engine.plain.parts",
    "trainers.engine.train_options": "trainers.config.train_options",
}
_ACTIVATIONS = ("torch.nn.functional", "torch._C._nn")
_CODE_GENERATORS = ("torch.fx", "torch.jit", "torch.export", "torch._")  # their modules hold source code
_BASES = nn.Module, torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler, torch.utils.data.Dataset


def load(
    content: bytes, device: torch.device, builders: Collection[object] = (), packages: Collection[str] = ()
) -> Any:
    """Returns what the pickle holds, or raises `UnsafePickle`.

    Args:
        builders: Further functions that the pickle may call.
        packages: Further packages whose objects the pickle may create and fill in.
    """
    # For any other kind of file, `torch.load` does not use the unpickler that it is given.
    if not content.startswith(b"PK\x03\x04") or _is_torchscript(content):
        raise UnsafePickle("an archive of another kind")
    module = types.ModuleType("restricted_pickle")
    allowed = {"builders": list(builders), "packages": tuple(f"{each}." for each in packages)}
    module.Unpickler = type("Unpickler", (_Restricted,), allowed)  # type: ignore[attr-defined]
    return torch.load(io.BytesIO(content), device, module, weights_only=False)


def load_trusted(content: bytes, device: torch.device) -> Any:
    """Returns what the pickle holds, and runs whatever code it names."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            return super().find_class(_MOVED.get(module, module), name)

    module = types.ModuleType("trusted_pickle")
    module.Unpickler = Unpickler  # type: ignore[attr-defined]
    return torch.load(io.BytesIO(content), device, module, weights_only=False)


def _is_torchscript(content: bytes) -> bool:
    return "constants.pkl" in records_in(content)


class _Restricted(pickle._Unpickler):
    """The pure-Python unpickler, with a check on each instruction."""

    builders: list[object]
    packages: tuple[str, ...]
    stack: list[Any]

    def find_class(self, module: str, name: str) -> Any:
        module, name = _PYTHON_2_NAMES.get(module, module), _PYTHON_2_NAMES.get(name, name)
        value = vars(_imported(_MOVED.get(module, module))).get(name)
        if name in _BUILDERS.get(module, "").split():
            self.builders.append(value)
        elif not (self._is_builder(value) or self._may_be_named(value)):
            raise UnsafePickle(f"{module}.{name}")
        return value

    def _is_builder(self, value: object) -> bool:
        return any(value is each for each in self.builders)

    def _may_be_named(self, value: Any) -> bool:
        if isinstance(value, types.FunctionType | types.BuiltinFunctionType):
            return value.__module__ in _ACTIVATIONS and not value.__name__.startswith("_")
        known = isinstance(value, torch.dtype | enum.EnumType) or any(
            value is each for each in (torch.Tensor, np.ndarray)
        )
        return known or self._may_be_filled(value)

    def _may_be_filled(self, kind: Any) -> bool:
        if not isinstance(kind, type) or any(
            issubclass(each, nn.Module) and each.__module__.startswith(_CODE_GENERATORS)
            for each in kind.__mro__
        ):
            return False
        return issubclass(kind, _BASES) or f"{kind.__module__}.".startswith(self.packages)

    def _call(self) -> None:
        function, arguments = self.stack[-2:]
        if function is rebuild_tensor_subclass:  # it calls its first argument
            function = arguments[0]
        names_a_member = isinstance(function, enum.EnumType) and len(arguments) == 1
        if not (names_a_member or self._is_builder(function)):
            raise UnsafePickle(_name_of(function))
        super().load_reduce()  # type: ignore[misc]
        if isinstance(self.stack[-1], np.dtype) and self.stack[-1].kind not in "biufc":
            raise UnsafePickle("an array of other things than numbers")

    def _create(self) -> None:
        if not self._may_be_filled(self.stack[-2]):
            raise UnsafePickle(_name_of(self.stack[-2]))
        super().load_newobj()  # type: ignore[misc]

    def _fill(self) -> None:
        target, state = self.stack[-2:]
        if isinstance(target, np.dtype) and state[1] != ">":  # a type of numbers needs nothing more
            self.stack.pop()
            return
        if not (type(target) is np.ndarray or isinstance(target, dict) or self._may_be_filled(type(target))):
            raise UnsafePickle(f"a change to {_name_of(target)}")
        for part in state if isinstance(state, tuple) else [state]:
            for name in part if isinstance(part, dict) else ():
                if name in ("__class__", "__dict__", "__reduce__", "__reduce_ex__", "__setstate__"):
                    raise UnsafePickle(f"the attribute {name}")
        super().load_build()  # type: ignore[misc]

    def _refuse(self) -> None:
        raise UnsafePickle("a call of a constructor")

    dispatch: ClassVar[dict[int, Any]] = {
        **pickle._Unpickler.dispatch,
        **{pickle.REDUCE[0]: _call, pickle.NEWOBJ[0]: _create, pickle.BUILD[0]: _fill},
        **dict.fromkeys(
            pickle.INST + pickle.OBJ + pickle.NEWOBJ_EX + pickle.EXT1 + pickle.EXT2 + pickle.EXT4, _refuse
        ),
    }


def _imported(module: str) -> types.ModuleType:
    """Imports a module that a pickle names, or raises `UnsafePickle` if that could run untrusted code.

    It refuses `__main__`, the standard library's unloaded modules, and folders that are not packages.
    """
    if module not in sys.modules:
        parts = module.split(".")
        known = (
            parts[0].isidentifier() and parts[0] not in sys.stdlib_module_names and "__main__" not in parts
        )
        spec = importlib.util.find_spec(parts[0]) if known else None
        if not (spec and spec.has_location):
            raise UnsafePickle(f"the module {module}")
    return importlib.import_module(module)


def _name_of(value: Any) -> str:
    named = value if hasattr(value, "__qualname__") else type(value)
    return f"{named.__module__}.{named.__qualname__}"
