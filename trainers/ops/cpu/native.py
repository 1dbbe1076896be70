"""Compiles, caches and calls the kernels. Without a C compiler, torch does their work."""

import ctypes
import hashlib
import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from torch import Tensor

from trainers.caching import cache_folder, keep_copy
from trainers.ops import tape

_SOURCES = Path(__file__).parent
# No -ffast-math: a run's arithmetic stays IEEE's, NaN included.
_FLAGS = ["-O3", "-march=native", "-fno-math-errno", "-fno-trapping-math", "-shared", "-fPIC"]
_compiling: list[float] = []  # the seconds that each kernel took


def clock() -> float:
    """Returns a time in seconds that excludes compiling, so that the first run is not charged for it."""
    return time.monotonic() - sum(_compiling)


@contextmanager
def not_on_the_clock() -> Iterator[None]:
    start = time.monotonic()
    try:
        yield
    finally:
        _compiling.append(time.monotonic() - start)


@cache
@not_on_the_clock()
def compiled(source: str, **switches: bool) -> ctypes.CDLL | None:
    defines = [f"-D{name.upper()}={value:d}" for name, value in switches.items()]
    command = [*shlex.split(os.environ.get("CC", "cc")), *_FLAGS]
    try:
        kept = _cache_path(source, command, defines)
        with suppress(OSError):
            return ctypes.CDLL(str(kept))
        with tempfile.TemporaryDirectory() as scratch:
            library = Path(scratch, "kernel.so")
            subprocess.run(
                [*command, *defines, str(_SOURCES / source), "-o", library, "-lm"],
                check=True,
                capture_output=True,
            )
            keep_copy(library, kept)
            return ctypes.CDLL(str(library))
    except (OSError, RuntimeError, subprocess.CalledProcessError):
        return None


def _cache_path(source: str, command: list[str], defines: list[str]) -> Path:
    """Returns a library's cache path, named by its source, flags and processor, as nodes may share a home."""
    texts = [(_SOURCES / name).read_bytes() for name in (source, "vectors.h")]
    digest = hashlib.sha256(repr([texts, command, defines, _target(*command)]).encode()).hexdigest()[:24]
    return cache_folder() / f"{Path(source).stem}-{digest}.so"


@cache
def _target(*command: str) -> bytes:
    """Returns the compiler's macros, which name its version and the processor's instructions."""
    listing = [*command, "-dM", "-E", "-x", "c", os.devnull]
    return b"".join(sorted(subprocess.run(listing, check=True, capture_output=True).stdout.splitlines()))


@contextmanager
def switched_off() -> Iterator[None]:
    """Disables the kernels, so that they can be compared with plain torch."""
    global compiled
    real, compiled = compiled, cache(lambda source, **switches: None)
    try:
        yield
    finally:
        compiled = real


def call(
    function: "ctypes._NamedFuncPointer",
    *arguments: Tensor | int | None,
    writes: Iterable[Tensor | None] = (),
) -> int:
    """Calls a kernel. Every argument is a pointer or an int64_t, and both are passed the same way."""
    if function.argtypes is None:
        function.argtypes = [ctypes.c_void_p] * len(arguments)
    values = [each if each is None or isinstance(each, int) else each.data_ptr() for each in arguments]
    # The lambda's default argument keeps the tensors alive for as long as a tape may call it again.
    return tape.launch(lambda operands=arguments: int(function(*values)), writes)  # type: ignore[misc]


def require_memory(fitted: int) -> None:
    """Raises if a kernel has returned 0, which means that it could not allocate memory."""
    if not fitted:
        raise MemoryError
