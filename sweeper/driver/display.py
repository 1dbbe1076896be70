"""Shows a sweep's progress on standard error: a live bar in a terminal, and a line now and then in a log."""

import time
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Self

from rich import progress as bars
from rich.console import Console

from sweeper.reporting.words import counted
from sweeper.scheduling.progress import Progress
from sweeper.stderr import STDERR

_SECONDS_BETWEEN_LINES = 15


class Display:
    def __init__(self, quiet: bool, is_the_log: bool = False) -> None:
        """Sets up the display. `is_the_log` is true in a submitted job, whose log is standard error."""
        self._is_the_log, self._has_output = is_the_log, False
        self._console = Console(
            file=STDERR, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        self._live = self._console.is_terminal and not quiet
        self._bar = bars.Progress(
            bars.SpinnerColumn(),
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(bar_width=20),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self._bar.add_task("", total=None)
        self._printed_at = time.monotonic()
        self.log: Path | None = None  # this file gets every note, shown or not

    def __enter__(self) -> Self:
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._live:
            self._bar.stop()

    def note(self, text: str, shown: bool = True) -> None:
        if shown:
            self._console.print(text)
        if self.log:
            with suppress(OSError), self.log.open("a", encoding="utf-8") as log:
                print(f"{datetime.now():%Y-%m-%d %H:%M:%S} {text}", file=log)

    def output(self, text: str) -> None:
        """Logs what training has printed."""
        if not (self._has_output or self._is_the_log):
            self._console.print("Training has printed something, which `sweeper logs` shows.")
        self._has_output = True
        self.note(text, shown=self._is_the_log)

    def announce(self, name: str, cells: int, progress: Progress) -> None:
        done = f", {progress.ended.total()} of them already finished" if progress.ended else ""
        self.note(f"{name}: {counted(cells, 'cell')}, {counted(progress.planned, 'run')}{done}")

    def stage(self, text: str) -> None:
        self._bar.update(self._task, description=text)
        self.note(text, shown=not self._live)

    def update(self, progress: Progress) -> None:
        if self._live:
            self._bar.update(self._task, description=_status(progress), total=1, completed=progress.share)
        if time.monotonic() - self._printed_at >= _SECONDS_BETWEEN_LINES:
            self._printed_at = time.monotonic()
            self.note(_status(progress), shown=not self._live)


def _status(progress: Progress) -> str:
    parts = [f"{progress.share:.0%}", f"{progress.ended.total()}/{progress.planned} runs done"]
    parts += [f"{progress.running} running"]
    parts += [f"{count} {state}" for state, count in progress.ended.items() if state != "complete"]
    if (left := progress.seconds_left) is not None:
        parts.append(f"about {timedelta(seconds=round(left))} left")
    return ", ".join(parts)
