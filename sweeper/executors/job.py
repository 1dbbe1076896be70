"""The interface between the driver and an executor."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from sweeper.scheduling.scheduler import Scheduler
from sweeper.spec.plan import Plan
from sweeper.store.home import SweepFolder
from trainers import Dataset, Encoding, ModelFiles


@dataclass(frozen=True)
class Inputs:
    """What a sweep trains on."""

    fingerprints: dict[str, str]  # of each dataset as it was read, and of each model that runs start from
    datasets: dict[str, Dataset] = field(default_factory=dict)  # by `Config.data_key`
    # The datasets that an executor still has to encode.
    encodings: list[Encoding] = field(default_factory=list)
    # The pretrained models that training itself runs, beyond encoding.
    models: set[ModelFiles] = field(default_factory=set)
    init_files: dict[str, bytes] = field(default_factory=dict)  # each `model.init`, as it was fingerprinted


@dataclass(frozen=True)
class Job:
    scheduler: Scheduler
    plan: Plan
    folder: SweepFolder
    inputs: Inputs
    note: Callable[[str], None]  # tells the user
    printed: Callable[[int, str], None]  # takes what a pack has printed, and "" before its last report
    logged: Callable[[str], None]  # takes a line that the engine has logged
    tick: Callable[[], None]  # to be called every second or so; it raises if the sweep is to stop


# Entering one starts what it needs. Its value trains a job until the scheduler has nothing left to do.
Executor = AbstractContextManager[Callable[[Job], None]]
