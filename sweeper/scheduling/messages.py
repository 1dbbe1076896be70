"""What the driver and a worker tell each other."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from sweeper.store.entries import PackEntry
from sweeper.user_code.file_reads import Reads
from trainers import Record


@dataclass(frozen=True)
class Segment:
    pack: PackEntry
    runs: list[tuple[dict[str, Any], int]]  # each one's params and seed
    last: bool  # its runs are complete when it ends
    metrics: Sequence[str] = ()  # measured beside those that the problem always has
    keeps_tasks: bool = False  # the weights are kept after every task


@dataclass(frozen=True)
class Started:
    """A worker has taken the segment up."""


@dataclass(frozen=True)
class Stepped:
    share: float | None  # the share of the whole stream's steps; None before the segment's first


@dataclass(frozen=True)
class Reached:
    """The pack has saved its checkpoints, or has nothing left to learn."""

    tasks_learned: int
    finished: bool  # the segment is over
    records: list[Record]
    environment: dict[str, str]
    steps: int = 0  # into the next task
    reads: Reads = field(default_factory=dict)  # the files that the user's modules have read in this process


@dataclass(frozen=True)
class Raised:
    """Training raised an exception."""

    traceback: str
    affects_all_runs: bool = False  # so smaller packs would not help
    breaks_worker: bool = False  # as after a CUDA error or running out of memory
    inherited: bool = False  # an earlier segment may have broken the worker
    out_of_memory: bool = False


@dataclass(frozen=True)
class Damaged:
    """These runs' checkpoints are damaged or missing."""

    runs: list[int]


@dataclass(frozen=True)
class CannotResume:
    """The pack's checkpoint is whole, but this command may not load it. The sweep stops, and keeps it."""

    reason: str


@dataclass(frozen=True)
class CouldNotSave:
    reason: str


@dataclass(frozen=True)
class NoGPU:
    """The worker was given a GPU, and cannot use it."""

    host: str
    problem: str


Report = Started | Stepped | Reached | Raised | Damaged | CannotResume | CouldNotSave | NoGPU


@dataclass(frozen=True)
class Printed:
    text: str


@dataclass(frozen=True)
class Logged:
    """A line of the engine's log, such as why it does not record a method's steps."""

    line: str


Message = tuple[int, Report | Printed | Logged]  # with the pack that it is about


def is_last(report: Report) -> bool:
    """Returns whether the worker is done with the segment."""
    return report.finished if isinstance(report, Reached) else not isinstance(report, Started | Stepped)
