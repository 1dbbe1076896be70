"""Cleans up a local Ray whose driver was killed. Ray's agents would outlive it, as would its folder."""

import os
import select
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def watched(folder: str) -> Iterator[Callable[[], object]]:
    """Starts the watchdog. It records new child processes until the block calls the yielded function."""
    others = [str(each.pid) for each in psutil.Process().children()]
    command = [sys.executable, "-P", "-m", __name__, folder, str(os.getpid()), *others]
    with subprocess.Popen(command, 0, stdin=subprocess.PIPE, start_new_session=True) as watchdog:
        pipe = watchdog.stdin
        assert pipe
        try:
            yield lambda: pipe.write(b"started")
        finally:
            watchdog.kill()


def _watch(folder: str, driver: int, others: set[int]) -> None:
    started: set[psutil.Process] = set()
    while True:
        told = select.select([0], [], [], 0.2)[0]
        with suppress(psutil.Error):
            for child in psutil.Process(driver).children():
                if child.pid not in others:
                    started.update([child, *child.children(recursive=True)])
        if told:
            break
    sys.stdin.buffer.read()  # until the driver is gone
    for process in started:
        with suppress(psutil.Error):
            process.kill()
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _watch(sys.argv[1], int(sys.argv[2]), {os.getpid(), *map(int, sys.argv[3:])})
