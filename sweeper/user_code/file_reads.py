"""Notes the files that a user's modules read from their own folder, so that an edit makes runs stale.

Python reports each `open` to an audit hook. The notes last as long as the process, because a module often
reads a file once and serves many runs from it.
"""

import hashlib
import os
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, lru_cache
from importlib.util import source_from_cache
from pathlib import Path
from types import FrameType
from typing import Any

from sweeper.user_code.paths import PACKAGES, is_installed

# By module, and by path from the folder that it is imported from: a file's checksum.
# None stands for a file that the module also writes, such as its cache or its log.
Reads = dict[str, dict[str, str | None]]

CHANGED = "changed"  # in the place of a checksum, where a file was read in two states

_folders: dict[str, Path] = {}  # the folder of each watched module
_reads: Reads = {}
_thread = threading.local()


def watch(folders: Mapping[str, Path]) -> None:
    """Starts to note what these modules read. Each comes with the folder that it is imported from."""
    for module, folder in folders.items():
        if _folders.get(module) != folder:
            _install_hook()
            _folders[module], _reads[module] = folder, {}


def so_far() -> Reads:
    return {module: dict(files) for module, files in _reads.items() if files}


def forget_if_changed(module: str) -> list[Path]:
    """Returns the files that have changed since the module read them. If any has, the notes start anew."""
    files = {_folders[module] / name: then for name, then in _reads.get(module, {}).items() if then}
    if changed := [path for path, then in files.items() if checksum(path) != then]:
        _reads[module] = {}
    return changed


def combined(earlier: str | None, later: str | None) -> str | None:
    """Merges two notes on the same file."""
    return earlier and later and (later if later == earlier else CHANGED)


def checksum(path: Path) -> str | None:
    """Returns a file's checksum, or None if the file cannot be read."""
    with suppress(OSError):
        if path.is_file():
            status = path.stat()
            return _checksum(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return None


@lru_cache(maxsize=2**16)
def _checksum(path: Path, *state: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


@cache
def _install_hook() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or isinstance(arguments[0], int) or getattr(_thread, "is_noting", False):
        return
    _thread.is_noting = True  # taking a checksum opens the file again
    try:
        with suppress(OSError, ValueError, TypeError):  # `open` itself reports a bad path
            _note(os.fsdecode(arguments[0]), arguments[2], sys._getframe().f_back)
    finally:
        _thread.is_noting = False


def _note(file: str, flags: int, caller: FrameType | None) -> None:
    if not caller or not (module := _watched_module(caller)):
        return
    is_import, writes = "importlib._bootstrap" in caller.f_code.co_filename, flags & (os.O_WRONLY | os.O_RDWR)
    if is_import and file.endswith(".pyc"):
        file = source_from_cache(file)
    # Source counts only where it is imported: Python also opens it to show a warning.
    if is_import != file.endswith(".py"):
        return
    path, folder = Path(os.path.normpath(Path(file).absolute())), _folders[module]
    path = path if path.is_relative_to(folder) else path.parent.resolve() / path.name
    if path.is_relative_to(folder) and _may_be_the_users(path.relative_to(folder), module, folder):
        name, files = path.relative_to(folder).as_posix(), _reads[module]
        if writes and not is_import:
            files[name] = None
        elif now := checksum(path):
            files[name] = combined(files.get(name, now), now)


def _watched_module(frame: FrameType | None) -> str | None:
    """Returns the innermost watched module on the stack, unless sweeper's own code is opening the file."""
    while frame:
        name = str(frame.f_globals.get("__name__"))
        if name in _folders or name.partition(".")[0] in PACKAGES:
            return name if name in _folders else None
        frame = frame.f_back
    return None


def _may_be_the_users(name: Path, module: str, folder: Path) -> bool:
    """Returns whether a file may be the user's. Libraries and hidden caches may lie in the same folder."""
    if is_installed(folder):
        return name.parts[0] == module.partition(".")[0]
    is_hidden = any(part.startswith(".") for part in name.parts[:-1])
    is_library = is_installed(name) or name.parts[0] in PACKAGES or _is_pythons(folder / name)
    return not (is_hidden or is_library)


def _is_pythons(path: Path) -> bool:
    return path.is_relative_to(Path(os.__file__).parent)
