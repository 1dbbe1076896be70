"""Runs the mirror in a process of its own, so that neither MLflow nor drawing holds up training."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec

from sweeper.store.home import SweepFolder

COMMAND = [sys.executable, "-P", "-m", "sweeper.mirror"]
TOO_SLOW = "it takes too long"
_NICENESS = 10
# A mirror starves if it gets less than this share of a core for so many seconds.
_STARVING_SHARE, _WATCH_SECONDS = 0.12, 5


def configure_mlflow() -> None:
    """Sets MLflow's environment. Call it before MLflow is imported, here or in a child process."""
    # It otherwise sends telemetry, fetches a model catalog, and takes minutes to give up on a server.
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_MODEL_CATALOG_URI="")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "30")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")  # a request for each run


def failure_text(error: Exception) -> str:
    """Returns an error of MLflow's client as one short line."""
    text = " ".join(str(error).split())[:300]
    if "error code 401" in text:
        return "the server refuses the login. Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."
    return text


class Mirror:
    """The mirror that is used where MLflow is not installed. It copies nothing."""

    def lower_priority(self) -> None:
        pass

    def begin_to_finish(self) -> None:
        pass

    def finish(self, timeout: float | None = None) -> str | None:
        return "it is not installed here."

    def stop(self) -> None:
        pass


class MirrorProcess(Mirror):
    def __init__(self, folder: SweepFolder) -> None:
        self._folder, self._log = folder, folder.log("mirror")
        configure_mlflow()
        self._log.write_bytes(b"")
        self._start()

    def _start(self) -> None:
        self._has_low_priority = False
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                [*COMMAND, self._folder.path],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                # Ctrl-C is for the driver to handle. In a session of its own, Linux would ignore its `nice`.
                process_group=0,
            )

    def lower_priority(self) -> None:
        """Lowers the mirror's priority below that of training."""
        with suppress(ProcessLookupError):
            niceness = os.getpriority(os.PRIO_PROCESS, 0) + _NICENESS
            os.setpriority(os.PRIO_PGRP, self._process.pid, niceness)
            self._has_low_priority = True

    def begin_to_finish(self) -> None:
        """Says that the ledger is final, so that the mirror need not wait for Ray to shut down."""
        assert self._process.stdin
        if not self._process.stdin.closed:
            with suppress(BrokenPipeError), self._process.stdin as stdin:
                stdin.write(b"finish\n")

    def finish(self, timeout: float | None = None) -> str | None:
        """Waits until MLflow has caught up. Returns what went wrong, if it has not."""
        self.begin_to_finish()
        if timeout is None and self._has_low_priority and self._is_starved():
            self.stop()  # only root may raise a process's priority again, so a new one takes over
            self._start()
            self.begin_to_finish()
        try:
            self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            return TOO_SLOW
        if self._process.returncode == 0:
            return None
        lines = self._log.read_text(encoding="utf-8", errors="replace").strip().splitlines()
        return lines[-1] if lines else f"the mirror ended with status {self._process.returncode}"

    def _is_starved(self) -> bool:
        """Waits for the mirror's end, but returns True once it gets almost no time on a core."""
        while self._process.poll() is None:
            before = _processor_seconds(self._process.pid)
            try:
                self._process.wait(_WATCH_SECONDS)
            except subprocess.TimeoutExpired:
                if _processor_seconds(self._process.pid) - before < _STARVING_SHARE * _WATCH_SECONDS:
                    return True
        return False

    def stop(self) -> None:
        with self._process:
            if self._process.poll() is None:
                os.killpg(self._process.pid, signal.SIGKILL)


def _processor_seconds(pid: int) -> float:
    """Returns the time that a process and its children have used."""
    import psutil

    process, seconds = psutil.Process(pid), 0.0
    for each in [process, *process.children()]:
        with suppress(psutil.Error):
            seconds += sum(each.cpu_times()[:4])
    return seconds


@contextmanager
def mirroring(folder: SweepFolder, wanted: bool = True) -> Iterator[Mirror]:
    mirror = MirrorProcess(folder) if wanted and find_spec("mlflow") else Mirror()
    try:
        yield mirror
    finally:
        mirror.stop()
