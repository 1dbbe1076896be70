"""Finds the user's classes and functions by their `module:name`."""

import importlib
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from trainers.config.options import OptionError, unknown

_PACKAGE = f"{Path(__file__).parent}/"


_searched: list[str] = []
_latest: list[str] = []


def search_in(folders: Iterable[str]) -> None:
    """Makes the modules in these folders importable: before an earlier spec's, but after the libraries."""
    _latest[:] = folders
    sys.path[:] = [folder for folder in sys.path if folder not in _searched]
    _searched[:] = [folder for folder in dict.fromkeys([*_latest, *_searched]) if folder not in sys.path]
    sys.path.extend(_searched)
    importlib.invalidate_caches()


def searched_folders() -> list[str]:
    """Returns the folders in which the latest spec's modules are looked for."""
    return list(_latest)


def import_module(reference: str, key: str) -> ModuleType:
    """Imports the module of `module:name`."""
    module_name = reference.partition(":")[0]
    if module_name == "__main__" or module_name.endswith(".py") or "/" in module_name:
        advice = "Write `my_module:MyClass` for a file my_module.py beside the spec, which workers can import"
        raise OptionError(key, f"`{module_name}` is not a module's name. {advice}")
    try:
        return importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            advice = f"Put {module_name}.py beside the spec or in the current folder, or install it"
            raise OptionError(key, f"there is no module `{module_name}`. {advice}") from error
        raise OptionError(key, f"importing `{module_name}` fails: {summary_of(error)}") from error


def import_class(reference: str, base: type | tuple[type, ...], key: str) -> Any:
    module, class_name = import_module(reference, key), reference.partition(":")[2]
    classes = {name: value for name, value in vars(module).items() if isinstance(value, type)}
    if class_name not in classes:
        raise OptionError(key, unknown("class", class_name, classes))
    if not issubclass(classes[class_name], base):
        bases = " or ".join(each.__name__ for each in (base if isinstance(base, tuple) else [base]))
        raise OptionError(key, f"`{class_name}` must be a subclass of {bases}")
    return classes[class_name]


def import_function(reference: str, key: str) -> Any:
    """Imports the function, or other callable, that `module:name` refers to."""
    module, name = import_module(reference, key), reference.partition(":")[2]
    if not callable(function := getattr(module, name, None)):
        known = [each for each, value in vars(module).items() if callable(value) and not each.startswith("_")]
        raise OptionError(key, unknown("function", name, known))
    return function


def summary_of(error: BaseException) -> str:
    """Describes an error in one line, with its place in the user's code if it has one."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [
        each
        for each in frames
        if not each.filename.startswith(_PACKAGE)
        and not any(part in each.filename for part in ("/torch/", "importlib"))
    ]
    place = f" ({own[-1].filename}:{own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{place}"
