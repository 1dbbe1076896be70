"""Decides when to repeat a periodic job whose cost grows with the sweep."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

# A job may take these shares of processor time and of wall-clock time. The second includes a server's.
_SHARE_OF_A_CORE, _SHARE_OF_TIME = 1 / 20, 1 / 4


class Pace:
    """The schedule of a periodic job: the longer the job takes, the less often it is due."""

    def __init__(self, least_pause: float, first_after: float = 0) -> None:
        self._least_pause = least_pause
        self._due = time.monotonic() + first_after
        self.begin()

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def begin(self) -> None:
        self._began, self._used = time.monotonic(), _processor_time()

    def end(self) -> None:
        lasted, used = time.monotonic() - self._began, _processor_time() - self._used
        self._due = self._began + max(self._least_pause, used / _SHARE_OF_A_CORE, lasted / _SHARE_OF_TIME)

    @contextmanager
    def timed(self) -> Iterator[None]:
        self.begin()
        yield
        self.end()


def _processor_time() -> float:
    """Returns the processor time of this process and of its children that have ended."""
    return sum(os.times()[:4])
