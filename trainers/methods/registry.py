"""Finds a method by its name: built in, installed as an entry point, or given as `module:Class`."""

import importlib
import pkgutil
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path

import trainers.methods
from trainers.config.options import OptionError, unknown
from trainers.engine.method import Method
from trainers.engine.plain.method import PlainMethod, adapted
from trainers.importing import import_class

ENTRY_POINT_GROUP = "sweeper.methods"


@cache
def built_in_methods() -> dict[str, type[Method]]:
    files = pkgutil.iter_modules(trainers.methods.__path__, "trainers.methods.")
    values = [value for file in files for value in vars(importlib.import_module(file.name)).values()]
    methods = {each.name: each for each in values if isinstance(each, type) and issubclass(each, Method)}
    return {name: methods[name] for name in sorted(methods) if name}


def built_in(name: str) -> type[Method]:
    """Returns the class of a built-in method, to be extended: `class Mine(built_in("er")): ...`."""
    if name not in built_in_methods():
        raise ValueError(unknown("built-in method", name, built_in_methods()))
    return built_in_methods()[name]


def method_names() -> list[str]:
    return list(dict.fromkeys([*built_in_methods(), *sorted(entry_points(group=ENTRY_POINT_GROUP).names)]))


def reference_to(name: str) -> str | None:
    """Returns the `module:Class` of a method that is not built in, or None."""
    if ":" in name or name in built_in_methods():
        return name if ":" in name else None
    return next((each.value for each in entry_points(group=ENTRY_POINT_GROUP, name=name)), None)


@cache
def find_method(name: str) -> type[Method]:
    if name in built_in_methods():
        return built_in_methods()[name]
    if name.endswith(".py"):
        module = Path(name).stem
        raise OptionError("method.name", f"`{name}` is a file. Name the class in it, as `{module}:CLASS`")
    if not (reference := reference_to(name)):
        raise OptionError("method.name", unknown("method", name, method_names()))
    found = import_class(reference, (Method, PlainMethod), "method.name")
    method: type[Method] = adapted(found) if issubclass(found, PlainMethod) else found
    if not issubclass(method.Options, Method.Options):
        raise OptionError(
            "method.name", f"the `Options` of {method.__name__} must be a subclass of Method.Options"
        )
    return method
