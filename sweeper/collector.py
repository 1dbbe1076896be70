"""Tunes Python's garbage collector in the processes that sweeper starts."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager


def collect_rarely() -> None:
    """Makes garbage collection rare. By default it takes a quarter of torch's import, and 1 s at exit."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


@contextmanager
def collecting_only_new_objects() -> Iterator[None]:
    """Makes `gc.collect()` quick, by hiding the libraries' many objects from it."""
    if gc.get_freeze_count():  # the process has already frozen its objects
        yield
        return
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
