"""A pure function: (runs, their checkpoints, up to which task) → (records, new checkpoints)."""

import gc
import itertools
import logging
import math
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property, partial
from typing import Any

import torch

from trainers.data.dataset import Dataset
from trainers.data.stream import watching_batches
from trainers.engine.budget import with_allowances
from trainers.engine.config import Run
from trainers.engine.continuing import Horizon, states_to_keep
from trainers.engine.kept_examples import final_scores_of
from trainers.engine.longer_records import lengthened
from trainers.engine.loop import end_former_last_task, learn_next_task
from trainers.engine.optimizers import ShapeError
from trainers.engine.pack import Pack
from trainers.engine.recorder import Recorder
from trainers.engine.recording import RecordingMismatch
from trainers.engine.saving.checkpoint import (
    restore_checkpoints,
    save_checkpoints,
    tasks_learned_in,
    unchanged_tasks_in,
)
from trainers.engine.saving.weights import save_weights
from trainers.ops.cpu import native
from trainers.ops.numerics import numerics
from trainers.ops.streams import in_turns, run_to_end
from trainers.records import Record
from trainers.seeds import generator

_log = logging.getLogger("trainers")
# Within a task, checkpoints are at least this many seconds apart. The training between two of them also takes
# at least this many times as long as the last save did.
_SECONDS_BETWEEN_CHECKPOINTS, _TRAINING_PER_SAVING = 1.0, 10.0


@dataclass(frozen=True)
class Snapshot:
    """A pack between two steps."""

    tasks_learned: int
    records: list[Record]
    checkpoints: list[bytes] | None  # None once there is nothing left to learn
    # At the end, the complete runs' weights, by place in the pack.
    weights: dict[int, bytes] = field(default_factory=dict)
    steps: int = 0  # into the next task
    scores: dict[int, bytes] = field(default_factory=dict)  # by test example, of the runs that have `weights`


def train_segment(runs: Sequence[Run], dataset: Dataset, device: torch.device, **options: Any) -> Snapshot:
    """Trains a segment to its end. The options are those of `Training`."""
    training = Training(runs, dataset, device, **options)
    with training.settings():
        return run_to_end(training.steps())


@dataclass
class Training:
    """Trains until `until` tasks are learned (all, by default) or every run has diverged.

    Attributes:
        metrics: Metrics to measure besides those that the problem always has.
        on_checkpoint: Gets a snapshot every `checkpoint_every` seconds, and whenever `checkpoint_now` returns
            true. It is taken after a step if the method allows that, or else at the next task boundary.
        on_weights: Called after each task but the last, with that task and each run's weights by its index.
        on_states: Gets the number of tasks learned, and by each run's index a state that it can go on from.
        on_step: Gets the share of the whole stream's steps that is done.
        on_batch: A heartbeat. It is called for each batch, in evaluation and importance passes too.
        clock: Counts the seconds that are charged to these runs.
    """

    runs: Sequence[Run]
    dataset: Dataset
    device: torch.device
    _: KW_ONLY
    checkpoints: Sequence[bytes] | None = None
    until: int | None = None
    metrics: Sequence[str] = ()
    checkpoint_every: float = math.inf
    checkpoint_now: Callable[[], bool] = lambda: False
    on_checkpoint: Callable[[Snapshot], None] = lambda snapshot: None
    on_weights: Callable[[int, dict[int, bytes]], None] | None = None
    on_states: Callable[[int, dict[int, bytes]], None] | None = None
    on_step: Callable[[float], None] = lambda share: None
    on_batch: Callable[[], None] = lambda: None
    clock: Callable[[], float] = native.clock
    learner: "Learner" = field(init=False)  # the one that is training

    def __post_init__(self) -> None:
        self._tasks_at_start = tasks_learned_in(self.checkpoints[0]) if self.checkpoints else 0
        self._recording, self._has_saved = True, False
        self._note_checkpoint(took=0)

    @contextmanager
    def settings(self) -> Iterator[None]:
        """Sets up the process state under which `steps` must run."""
        precision = self.runs[0].config.train.precision
        with numerics(self.device, precision), torch.no_grad(), watching_batches(self.on_batch):
            yield

    def turns(self) -> Generator[bool, None, Snapshot]:
        """Trains the segment in short turns, between which other packs can use the same GPU."""
        seed = generator(self.runs[0].seed, "global", self._tasks_at_start).initial_seed()
        return in_turns(self.steps(), self.settings, self.device, seed)

    def steps(self) -> Generator[None, None, Snapshot]:
        """Trains the segment, and yields after each step. A plain method cannot pause."""
        self.runs = [self._with_allowances(run) for run in self.runs]
        try:
            return (yield from self._tasks())
        except RecordingMismatch as mismatch:
            _log.warning("A check failed: %s. The segment starts again, with eager steps.", mismatch)
        self._start_again()
        return (yield from self._tasks())

    def _with_allowances(self, run: Run) -> Run:
        return Run(with_allowances(run.config, run.seed, self.dataset, self.device), run.seed)

    @cached_property
    def _steps_before_task(self) -> list[int]:
        planned = self.runs[0].config.steps_by_task(self.dataset.info, self.runs[0].seed)
        return [0, *itertools.accumulate(planned)]

    def _start_again(self) -> None:
        """Drops all that was learned with recorded steps, and takes back any checkpoint made of it."""
        self._recording = False
        vars(self).pop("learner", None)
        gc.collect()  # a pack and its method refer to each other
        if self._has_saved:
            self._begin(self.checkpoints)
            self._save()

    def _tasks(self) -> Generator[None, None, Snapshot]:
        if self._tasks_at_start:
            self._begin(self.checkpoints)
            if self.learner.recorder.any_finite() and not self.learner.goes_on:
                yield from self._next_task()
        else:
            yield from self.first_task()
        pack, recorder = self.learner.pack, self.learner.recorder
        while pack.tasks_learned < self.runs[0].config.benchmark.tasks and recorder.any_finite():
            if self.on_weights:
                self.on_weights(pack.tasks_learned - 1, self._weights(recorder.records()))
            if pack.tasks_learned == self.until:
                return self.learner.snapshot()
            if self.checkpoint_now() or time.monotonic() - self._saved_at >= self.checkpoint_every:
                self._save()
            yield from self._next_task()
        self._keep_states()
        records = recorder.records()
        weights, benchmark = self._weights(records), pack.stream.benchmark
        scores = {
            run: final_scores_of(benchmark, pack.info, self.runs[run].seed, examples).to_bytes()
            for run, examples in enumerate(recorder.final_examples() if weights else ())
            if run in weights
        }
        return Snapshot(pack.tasks_learned, records, None, weights, scores=scores)

    def _weights(self, records: Sequence[Record]) -> dict[int, bytes]:
        """Returns the weights of the runs that have not diverged."""
        finite = [run for run, record in enumerate(records) if record["diverged_in"] is None]
        pack = self.learner.pack
        is_final = pack.tasks_learned == pack.stream.benchmark.tasks
        saved = save_weights(pack, self.runs, self.dataset, is_final) if finite else []
        return {run: saved[run] for run in finite}

    def _keep_states(self) -> None:
        pack = self.learner.pack
        if not self.on_states or pack.tasks_learned not in self._states_to_keep or pack.steps_in_task:
            return
        records = self.learner.recorder.records()
        try:
            states = save_checkpoints(pack, records, [Horizon.of(run, self.dataset) for run in self.runs])
        except (TypeError, ShapeError) as error:  # the results are still valid, so the run must not fail
            _log.warning("These runs will not be able to go on, as their state cannot be saved: %s", error)
            return
        finite = {run: state for run, state in enumerate(states) if records[run]["diverged_in"] is None}
        self.on_states(pack.tasks_learned, finite)

    @cached_property
    def _states_to_keep(self) -> list[int]:
        return states_to_keep(self.runs[0].config, self.dataset.info)

    def first_task(self) -> Iterator[None]:
        """Learns the first task. Runs whose settings differ only in later tasks learn it once, together.

        If the method reads one of those settings during the first task after all, each run learns it itself.
        """
        runs, checkpoints = self.runs, self.checkpoints
        keys = [(run.first_task_key, checkpoints and checkpoints[index]) for index, run in enumerate(runs)]
        leaders = [keys.index(key) for key in keys]
        options = [dict(run.config.method.at_task(0)) for run in runs]
        later = {
            key
            for own, leader in zip(options, leaders, strict=True)
            for key in own
            if own[key] != options[leader][key]
        }
        if len(set(leaders)) < len(runs):
            self._begin(checkpoints, leaders)
            options_read = self.learner.pack.options_read
            for _ in self.learner.steps() if later.isdisjoint(options_read) else ():
                if not later.isdisjoint(options_read):
                    break
                self._after_step()
                yield
            if later.isdisjoint(options_read):
                self._begin(self.learner.snapshot().checkpoints)
                return
        self._begin(checkpoints)
        yield from self._next_task()

    def _begin(self, checkpoints: Sequence[bytes] | None, leaders: Sequence[int] = ()) -> None:
        self.learner = Learner(
            self.runs,
            self.dataset,
            self.device,
            checkpoints,
            leaders,
            self.clock,
            self._recording,
            self.metrics,
        )

    def _next_task(self) -> Iterator[None]:
        self._keep_states()
        for _ in self.learner.steps(self._after_step):
            self._after_step()
            yield

    def _after_step(self) -> None:
        """Reports progress, and saves a checkpoint if due.

        It must be cheap: a replayed step may take 50 µs.
        """
        pack, before = self.learner.pack, self._steps_before_task
        self.on_step(min((before[pack.tasks_learned] + pack.steps_in_task) / before[-1], 1))
        if pack.method.checkpoints_within_task and (
            self.checkpoint_now() or (time.monotonic() >= self._due and self.clock() >= self._earliest_save)
        ):
            self._save()

    def _save(self) -> None:
        start = self.clock()
        self.on_checkpoint(self.learner.snapshot())
        self._has_saved = True
        self._note_checkpoint(took=self.clock() - start)

    def _note_checkpoint(self, took: float) -> None:
        self._saved_at = time.monotonic()
        self._due = self._saved_at + max(self.checkpoint_every, _SECONDS_BETWEEN_CHECKPOINTS)
        # This uses the pack's own clock, so that saving stays cheap however many packs share the worker.
        self._earliest_save = self.clock() + _TRAINING_PER_SAVING * took


class Learner:
    """A pack with its recorder. With `leaders`, run `leaders[i]` is trained in place of run i."""

    def __init__(
        self,
        runs: Sequence[Run],
        dataset: Dataset,
        device: torch.device,
        checkpoints: Sequence[bytes] | None,
        leaders: Sequence[int] = (),
        clock: Callable[[], float] = native.clock,
        recording: bool = True,
        metrics: Sequence[str] = (),
    ) -> None:
        leaders = leaders or range(len(runs))
        trained = sorted(set(leaders))
        self._places = [trained.index(leader) for leader in leaders]
        new_pack = partial(Pack, [runs[index] for index in trained], dataset, device, recording=recording)
        saved = [checkpoints[index] for index in trained] if checkpoints else []
        self.pack = new_pack()
        records = restore_checkpoints(self.pack, saved) if saved else None
        self.goes_on = bool(saved) and unchanged_tasks_in(saved[0]) is not None
        if records and self.goes_on:
            tasks_then, tasks_now = len(records[0]["test"]["initial"]), runs[0].config.benchmark.tasks
            if self.pack.tasks_learned == tasks_then < tasks_now:
                end_former_last_task(self.pack)
            blank = Recorder(new_pack(), None, len(runs), clock, metrics).records()
            records = list(map(lengthened, records, blank, (unchanged_tasks_in(each) or 0 for each in saved)))
        self.recorder = Recorder(self.pack, records, len(runs), clock, metrics)
        if self.goes_on:
            self.recorder.complete_last_row()

    def learn_task(self, after_step: Callable[["Learner"], None]) -> None:
        for _ in self.steps(lambda: after_step(self)):
            after_step(self)

    def steps(self, after_plain_step: Callable[[], None] = lambda: None) -> Iterator[None]:
        """Learns the next task, pausing after each step. A plain method calls `after_plain_step` instead."""

        def follow_plain_step() -> None:
            self._add_curve_point_if_due()
            after_plain_step()

        for _ in learn_next_task(self.pack, follow_plain_step):
            self._add_curve_point_if_due()
            yield
        self.recorder.add_matrix_row()

    def _add_curve_point_if_due(self) -> None:
        pack, eval_every = self.pack, self.pack.settings[0].eval_every
        if eval_every and not pack.phase and pack.steps_taken % eval_every == 0:
            self.recorder.add_curve_point()

    def snapshot(self) -> Snapshot:
        records = self.recorder.records()
        checkpoints = save_checkpoints(self.pack, records)
        of_runs = [records[place] for place in self._places], [checkpoints[place] for place in self._places]
        return Snapshot(self.pack.tasks_learned, *of_runs, steps=self.pack.steps_in_task)
