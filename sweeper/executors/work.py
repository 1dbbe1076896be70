"""What a worker does under any executor: train segments, and report on them."""

import gc
import platform
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import torch

from sweeper.collector import collecting_only_new_objects
from sweeper.executors.output import log_lines_sent_to
from sweeper.scheduling.messages import (
    CannotResume,
    CouldNotSave,
    Damaged,
    Logged,
    Message,
    Raised,
    Reached,
    Report,
    Segment,
    Started,
    Stepped,
)
from sweeper.scheduling.workforce import Workforce
from sweeper.spec.settings import Resources
from sweeper.store.checkpoints import CheckpointStore
from sweeper.store.entries import Position
from sweeper.store.kept import SCORES_FILE, WEIGHTS_FILE, weights_file
from sweeper.user_code import file_reads
from sweeper.user_code.paths import users_traceback
from trainers import (
    CPU,
    Dataset,
    NewerCheckpoint,
    Rescorer,
    Run,
    ShapeError,
    Snapshot,
    TimeShares,
    Training,
    UnsafePickle,
    config_from_params,
    is_fatal_to_the_process,
    is_whole,
    keeping_random_state,
    release_freed_memory,
    without_triton,
)

GPU = torch.device("cuda")
_SECONDS_BETWEEN_REPORTS = 2
_SECONDS_TO_WAIT_FOR_THE_CARD = 0.0002


class _SaveFailed(Exception):
    pass


class Interruption(BaseException):
    """Stops a worker's segments. It is a BaseException, so a user's `except Exception` cannot catch it."""


def device_of(workforce: Workforce) -> torch.device:
    return CPU if workforce.gpu_bytes is None else GPU


@dataclass
class _ActiveSegment:
    segment: Segment
    turns: Generator[bool, None, Reached | Damaged] = field(init=False)
    share_done: float | None = None  # None before its first step
    has_saved: bool = False  # since the driver asked for that


@dataclass
class Worker:
    """Trains segments. On a GPU several take turns, and on a CPU a segment is one long turn."""

    dataset: Callable[[str], Dataset]  # by its key
    device: torch.device
    store: CheckpointStore
    resources: Resources
    send: Callable[[list[Message]], None]
    more: Callable[[], Sequence[Segment]] = list  # the segments that the driver has added
    is_asked_to_save: Callable[[], bool] = lambda: False  # looked at after each report on progress
    on_turn: Callable[[int], None] = lambda pack: None
    # Calls a function where `store` is.
    at_store: Callable[..., Any] = lambda function, *arguments: function(*arguments)

    def __post_init__(self) -> None:
        self._active: dict[int, _ActiveSegment] = {}  # by pack
        self._outbox: list[Message] = []
        self._time = TimeShares()
        self._pause = min(
            _SECONDS_BETWEEN_REPORTS, (self.resources.patience or 4 * _SECONDS_BETWEEN_REPORTS) / 4
        )
        self._report_due, self._is_saving = 0.0, False
        self._may_have_more = self._is_new_process = False

    def train(self, first: Segment, fresh: bool) -> tuple[Segment, Raised] | None:
        """Trains until no segment is left, or returns the fault that has made the process unfit for more.

        The driver already knows that `first` has started. `fresh` is true for the process's first segment.
        """
        self._is_new_process, self._may_have_more = fresh, True
        with self._process_prepared(first.pack.id):
            self._start_segment(first)
            while self._start_added_segments():
                had_a_turn = False
                for each in list(self._active.values()):
                    outcome = self._give_a_turn(each)
                    if isinstance(outcome, Raised) and outcome.breaks_worker:
                        self._drop_all()
                        self._finish(each, outcome)
                        return each.segment, outcome
                    if not isinstance(outcome, bool):
                        self._finish(each, outcome)
                    had_a_turn |= outcome is not False
                if not had_a_turn:
                    time.sleep(_SECONDS_TO_WAIT_FOR_THE_CARD)
        return None

    @contextmanager
    def _process_prepared(self, pack: int) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(log_lines_sent_to(lambda line: self._outbox.append((pack, Logged(line)))))
            if self.device != CPU:
                stack.enter_context(keeping_random_state(self.device))
                # Otherwise each turn would register torch's operators anew.
                stack.enter_context(without_triton())
                stack.enter_context(collecting_only_new_objects())
            stack.callback(self._drop_all)
            yield

    def _start_segment(self, segment: Segment) -> None:
        each = self._active[segment.pack.id] = _ActiveSegment(segment)
        each.turns = self._turns(each)
        self._time.join(segment.pack.id)

    def _start_added_segments(self) -> bool:
        """Starts the segments that the driver has added. Returns whether any segment is active."""
        while self._may_have_more:
            self._may_have_more = False
            for segment in (segments := self.more()):
                self._start_segment(segment)
                self._is_new_process = False
            if segments:
                self._send([(segment.pack.id, Started()) for segment in segments])
        return bool(self._active)

    def _give_a_turn(self, each: _ActiveSegment) -> bool | Report:
        """Trains a segment for one turn. Returns its last report if it ended, else whether it did work."""
        self.on_turn(each.segment.pack.id)
        try:
            with self._time.turn_of(each.segment.pack.id):
                return next(each.turns)
        except StopIteration as end:
            report: Report = end.value
            return report
        except _SaveFailed as error:
            return CouldNotSave(str(error))
        except NewerCheckpoint as error:
            return CannotResume(str(error))
        except UnsafePickle as error:
            return CannotResume(
                f"it holds a pickle that needs `{error}`, and was not signed by your installation. "
                "Loading it could run any code. If you trust where the sweep comes from, add "
                "--trust-checkpoints. Otherwise, train its cell anew with --redo"
            )
        except Exception as error:
            breaks_worker = is_fatal_to_the_process(error)
            return Raised(
                users_traceback(error),
                affects_all_runs=isinstance(error, ShapeError),
                breaks_worker=breaks_worker,
                inherited=breaks_worker and not self._is_new_process,
                out_of_memory=isinstance(error, MemoryError | torch.OutOfMemoryError),
            )

    def _finish(self, each: _ActiveSegment, report: Report) -> None:
        self._drop(each.segment.pack.id)
        if isinstance(report, Raised) or self.device != CPU:
            gc.collect()  # a pack and its method refer to each other
        release_freed_memory()
        self._send([(each.segment.pack.id, report)])

    def _drop(self, pack: int) -> None:
        if each := self._active.pop(pack, None):
            self._time.leave(pack)
            with suppress(Exception):  # a broken process may fail to clean up
                each.turns.close()

    def _drop_all(self) -> None:
        for pack in list(self._active):
            self._drop(pack)

    def _send(self, messages: list[Message]) -> None:
        logged, self._outbox = self._outbox, []
        self.send(logged + messages)
        self._may_have_more = True

    def _turns(self, each: _ActiveSegment) -> Generator[bool, None, Reached | Damaged]:
        pack, saved = each.segment.pack, None
        if any(pack.position):
            saved = self.at_store(self.store.read, pack.runs, pack.position)
            if damaged := [run for run, data in zip(pack.runs, saved, strict=True) if not is_whole(data)]:
                return Damaged(damaged)
        runs = [Run(config_from_params(params), seed) for params, seed in each.segment.runs]
        dataset = self.dataset(runs[0].config.data_key)
        environment = _environment(self.device) | {"data_fingerprint": dataset.fingerprint}

        def on_checkpoint(snapshot: Snapshot) -> None:
            position = Position(snapshot.tasks_learned, snapshot.steps)
            self._save(self.store.write, pack.runs, position, snapshot.checkpoints)
            each.has_saved = self._is_saving
            reached = Reached(
                snapshot.tasks_learned,
                False,
                snapshot.records,
                environment,
                snapshot.steps,
                file_reads.so_far(),
            )
            self._send([(pack.id, reached)])

        def keep(files: dict[str, dict[int, bytes]]) -> None:
            """Stores the runs' final files, given by file name and then by the run's index in the pack."""
            by_run = {name: {pack.runs[at]: data for at, data in files[name].items()} for name in files}
            self._save(self.store.keep, by_run)

        def on_weights(task: int, weights: dict[int, bytes]) -> None:
            keep({weights_file(task): weights})

        def on_states(tasks: int, states: dict[int, bytes]) -> None:
            self._save(self.store.write_states, tasks, {pack.runs[at]: data for at, data in states.items()})

        end = yield from Training(
            runs,
            dataset,
            self.device,
            checkpoints=saved,
            until=pack.until,
            metrics=each.segment.metrics,
            checkpoint_every=self.resources.checkpoint_every,
            checkpoint_now=lambda: self._is_saving and not each.has_saved,
            on_checkpoint=on_checkpoint,
            on_weights=on_weights if each.segment.keeps_tasks else None,
            on_states=on_states,
            on_step=partial(self._on_step, each),
            on_batch=self._on_sign_of_life,
            clock=self._time.clock,
        ).turns()
        if end.checkpoints and not each.segment.last:
            self._save(self.store.write, pack.runs, Position(end.tasks_learned), end.checkpoints)
        if end.weights:
            keep({SCORES_FILE: end.scores, WEIGHTS_FILE: end.weights})
        for at in (at for at in end.weights if "went_on" in end.records[at]):
            if kept := self.at_store(self.store.tasks_with_weights, pack.runs[at]):
                rescorer = Rescorer(runs[at], dataset, self.device)
                read = partial(self._task_weights, pack.runs[at])
                rescorer.fill_gaps(end.records[at], sorted(kept), read, each.segment.metrics)
        return Reached(end.tasks_learned, True, end.records, environment, reads=file_reads.so_far())

    def _task_weights(self, run: int, task: int) -> bytes:
        self._on_sign_of_life()
        content: bytes = self.at_store(Path.read_bytes, self.store.kept_path(run, weights_file(task)))
        return content

    def _on_step(self, each: _ActiveSegment, share: float) -> None:
        is_first_or_last, each.share_done = each.share_done is None or share == 1, share
        if time.monotonic() >= self._report_due or (is_first_or_last and len(self._active) == 1):
            self._report_progress()

    def _on_sign_of_life(self) -> None:
        if time.monotonic() >= self._report_due:
            self._report_progress()

    def _report_progress(self) -> None:
        """Reports on all packs at once, so that one that waits for its turn does not count as hung."""
        self._send([(pack, Stepped(each.share_done)) for pack, each in self._active.items()])
        self._report_due, self._is_saving = time.monotonic() + self._pause, self.is_asked_to_save()

    def _save(self, write: Callable[..., None], *arguments: Any) -> None:
        try:
            self.at_store(write, *arguments)
        except OSError as error:
            raise _SaveFailed(getattr(error, "cause", error).strerror) from error


@cache
def _environment(device: torch.device) -> dict[str, str]:
    versions = {"version.python": platform.python_version()}
    for package in ("continual-sweeper", "torch", "torchvision", "ray", "optuna", "mlflow"):
        try:
            versions[f"version.{package.removeprefix('continual-')}"] = version(package)
        except PackageNotFoundError:  # a worker needs neither Optuna nor MLflow
            continue
    name = f" ({torch.cuda.get_device_name()})" if device.type == "cuda" else ""
    return versions | {"device": device.type + name}
