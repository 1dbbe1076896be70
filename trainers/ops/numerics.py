"""The settings of the process under which a pack trains: floating point, and the C allocator."""

import ctypes
import platform
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any

import torch

_ONEDNN = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
_MIB = 2**20
_SECONDS_BETWEEN_RELEASES = 5
_released_at = 0.0
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


@contextmanager
def numerics(device: torch.device, precision: str = "fp32") -> Iterator[None]:
    """Sets torch's precision flags for `train.precision`. Outside autocast, a CPU always uses exact fp32."""
    with ExitStack() as stack:
        if device.type != "cpu":
            cudnn: Any = torch.backends.cudnn
            in_cudnn = precision in ("auto", "tf32")
            # Unless the older flag agrees with both of cuDNN's newer ones, `cudnn.flags()` raises.
            stack.enter_context(_set(cudnn, allow_tf32=in_cudnn))
            backends = [
                (torch.backends.cuda.matmul, precision == "tf32"),
                (cudnn.conv, in_cudnn),
                (cudnn.rnn, in_cudnn),
            ]
            for backend, allowed in backends:
                stack.enter_context(_set(backend, fp32_precision="tf32" if allowed else "ieee"))
            stack.enter_context(_set(cudnn, deterministic=True, benchmark=False))
            stack.enter_context(without_triton())
            # Backward passes stay in this thread, where their operations are counted.
            stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        else:
            keep_freed_memory()
            stack.enter_context(
                _set(_ONEDNN, fp32_precision="bf16" if _mkl_is_slow() and _onednn_keeps_fp32() else "ieee")
            )
            # Adam's moments decay into denormals, which a CPU handles very slowly.
            torch.set_flush_denormal(True)
            stack.callback(torch.set_flush_denormal, False)
        yield


def without_triton() -> AbstractContextManager[object]:
    """Stops torch from sending outer products to Triton, which needs gcc and Python's headers."""
    native: Any = getattr(torch.backends, "python_native", None)
    is_on = native and "triton" in native.all_dsls and native.triton.enabled
    return native.triton.disabled() if is_on else nullcontext()


@contextmanager
def _set(backend: Any, **settings: object) -> Iterator[None]:
    before = {name: getattr(backend, name) for name in settings}
    for name, value in settings.items():
        setattr(backend, name, value)
    try:
        yield
    finally:
        for name, value in before.items():
            setattr(backend, name, value)


@cache
def _mkl_is_slow() -> bool:
    """Returns whether the CPU is not Intel's, where MKL is slower. A timing could differ between workers."""
    info = Path("/proc/cpuinfo")
    return not (info.exists() and b"GenuineIntel" in info.read_bytes())


@cache
def _onednn_keeps_fp32() -> bool:
    """Returns whether oneDNN still computes in fp32 when it is allowed to use bf16.

    Allowing bf16 is the only way to make torch send fp32 products to oneDNN. oneDNN then really uses bf16
    only on processors where that is much faster, such as those with AMX.
    """
    source = torch.Generator().manual_seed(0)
    for rows, inner, columns in [(128, 100, 100), (1024, 784, 128)]:
        left, right = (
            torch.randn(2, rows, inner, generator=source),
            torch.randn(2, inner, columns, generator=source),
        )
        exact = left.double() @ right.double()
        with _set(_ONEDNN, fp32_precision="bf16"):
            errors = [(left @ right - exact).norm(), (left[0] @ right[0] - exact[0]).norm()]
        if max(errors) > 1e-5 * exact.norm():
            return False
    return True


@cache
def keep_freed_memory() -> None:
    """Makes malloc keep freed memory. Page faults for the same few megabytes can double a step's time."""
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 32 * _MIB)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 512 * _MIB)
        _GLIBC.mallopt(_M_TOP_PAD, 64 * _MIB)


def release_freed_memory() -> None:
    """Returns freed memory to the system between packs, as fragmentation would add up to gigabytes."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)


def limit_fragmentation() -> None:
    """Releases freed memory every few seconds, for work whose shapes vary from step to step.

    Such steps rarely fit the holes that earlier ones left. A process with distilgpt2 grew to 3.7 GB that way.
    """
    global _released_at
    if time.monotonic() > _released_at + _SECONDS_BETWEEN_RELEASES:
        release_freed_memory()
        _released_at = time.monotonic()
