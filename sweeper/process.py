"""Context managers that change the whole process for a while: variables, signal handlers and threads."""

import os
import signal
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

# A process reads this only when it starts. Huge pages take a sixth off a pack's step on a CPU.
FOR_WORKERS = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
# The environment of a Ray that sweeper starts itself.
STAY_LOCAL = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled:",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name: listen on loopback only
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_worker_niceness": "5",  # by default they would give way to the mirror
}
# Ray's processes get a temporary HOME. This variable holds the real one, which a worker restores.
USER_HOME_VARIABLE = "SWEEPER_USER_HOME"
ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_LONGEST_TEMP_PATH = 24


def folder_for_sockets() -> "tempfile.TemporaryDirectory[str]":
    """Returns a temporary folder with a short path, as sockets' paths are limited and Ray's lie deep."""
    short = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TEMP_PATH
    return tempfile.TemporaryDirectory(
        prefix="sweeper-", dir=None if short else "/tmp", ignore_cleanup_errors=True
    )


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def signal_handlers(handlers: Mapping[signal.Signals, Any]) -> Iterator[None]:
    """Sets these signal handlers for the block. Outside the main thread it does nothing."""
    allowed = handlers if threading.current_thread() is threading.main_thread() else {}
    before = {number: signal.signal(number, handler) for number, handler in allowed.items()}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
