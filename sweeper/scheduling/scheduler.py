"""Decides which segment is trained next, and writes what comes of it to the ledger."""

import math
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace

from sweeper.errors import RESUME_ADVICE, SweepError
from sweeper.scheduling.backlog import Backlog
from sweeper.scheduling.continuing import with_choice
from sweeper.scheduling.messages import (
    CannotResume,
    CouldNotSave,
    Damaged,
    NoGPU,
    Raised,
    Reached,
    Report,
    Segment,
    Started,
    Stepped,
)
from sweeper.scheduling.packing import Waiting, form_packs
from sweeper.scheduling.patience import Patience
from sweeper.scheduling.progress import Progress
from sweeper.scheduling.sharing import Sharing
from sweeper.scheduling.staleness import Staleness
from sweeper.scheduling.trials import Trials
from sweeper.scheduling.weights import WeightKeeper
from sweeper.scheduling.workforce import OtherSweeps, Workforce
from sweeper.spec.plan import Cell, Plan, Stage
from sweeper.store.continued import choices
from sweeper.store.entries import UNFINISHED, PackEntry, Position, RunEntry
from sweeper.store.home import SweepFolder
from sweeper.store.ledger import Ledger
from sweeper.store.naming import run_name
from trainers import Footprint, Run, config_from_params, footprint, states_to_keep

# A sweep whose runs all fail stops after 12 failures if every cell has been tried, and otherwise after 64.
_FAILURES_BEFORE_GIVING_UP = 12, 64


class Scheduler:
    """Schedules a sweep. Its state is rebuilt from the ledger, so it resumes where a killed one stopped."""

    def __init__(self, cells: Mapping[int, Cell], plan: Plan, ledger: Ledger, folder: SweepFolder) -> None:
        settings, checkpoints = plan.settings, folder.checkpoints
        self._cells, self._staleness = cells, Staleness(plan, ledger, folder)
        self._resources, self._metrics = settings.resources, settings.all_metrics
        self._keeps_tasks = settings.keep == "tasks"
        # A share of a pack's time would tell how a run was packed, not what its settings cost.
        self._is_timed = "seconds" in settings.search.objective
        self._largest_pack = 1 if self._is_timed else settings.resources.pack
        self._timeout = settings.search.timeout
        self._started_at: float | None = None
        self._ledger = ledger
        self._checkpoints = checkpoints
        self._active: dict[int, PackEntry] = {}
        self._sharing = Sharing(self._footprint)
        # Workers' deaths since the last checkpoint, by the pack's runs, since a pack's id can change.
        self._deaths: Counter[tuple[int, ...]] = Counter()
        self._failures: Counter[int] = Counter()  # by cell
        self._last_error = ""
        self._started: set[int] = set()  # the active packs that a worker has taken up
        self._patience = Patience(settings.resources.patience)
        self._unsaved: set[int] | None = None  # once all are asked to save, the packs that have yet to
        self.other_sweeps = OtherSweeps()  # the executor keeps it up to date
        self.warn: Callable[[str], None] = lambda warning: None  # the driver sets it, to tell the user
        with ledger.transaction():
            # Whatever made runs fail may have been fixed since.
            ledger.set_state(
                [run.id for run in ledger.runs() if run.state in ("running", "failed")], "pending"
            )
            self._trials = Trials(cells, settings.search, ledger, checkpoints)
            self._trials.advance()
            self._backlog = Backlog(ledger, self._largest_pack)
        runs = ledger.runs()
        packed = {run: pack.position for pack in self._backlog.packs for run in pack.runs}
        loose = [run for run in runs if run.state == "pending" and run.id not in packed]
        positions = packed | {run.id: Position(run.tasks_learned) for run in loose}
        checkpoints.keep_only(positions)
        self._one_has_paused = any(run.awaits_pruner for run in loose)  # so not every run fails
        self._unpacked = [run.id for run in loose if not run.awaits_pruner]
        self._closed = choices(ledger).keys()
        self._weights = WeightKeeper(cells, settings.search.objective, checkpoints, runs, self._closed)
        self.progress = Progress(
            cells, runs, positions, planned=sum(ledger.count_states(driven=True).values())
        )

    @property
    def finished(self) -> bool:
        more = self._backlog or self._unpacked or self._trials.may_advance
        return not self._active and (self.timed_out or not more)

    @property
    def timed_out(self) -> bool:
        return bool(
            self._timeout and self._started_at and time.monotonic() > self._started_at + self._timeout
        )

    @property
    def demand(self) -> int | None:
        """The number of workers that it has packs for, or None before it has formed any."""
        return self._sharing.workers + len(self._backlog.packs) or None

    def ask_to_save(self) -> None:
        """Stops new segments from starting, and asks the workers to save as soon as they can."""
        if self._unsaved is None:
            self._unsaved = set(self._started)

    @property
    def is_saving(self) -> bool:
        return self._unsaved is not None

    @property
    def has_saved(self) -> bool:
        return self._unsaved == set()

    def hung_packs(self, warn: Callable[[str], None]) -> list[int]:
        """Returns the packs that have hung, each only once. The executor ends their workers."""
        return self._patience.check(self.name, warn)

    def remarks(self) -> list[str]:
        """Returns notes on what the sweep's runs are waiting for."""
        waiting = [pack for pack in self._active.values() if pack.id not in self._started]
        cause = (
            "a worker to start" if waiting else f"a worker: it has {self._sharing.workers}, which are busy"
        )
        if holders := [f"the sweep `{name}` has {held}" for name, held in self.other_sweeps.holders]:
            capacity = self.other_sweeps.capacity
            cause = f"a worker: {', '.join(holders)} of the cluster's {capacity}, and they take turns"
        count = sum(len(pack.runs) for pack in (*waiting, *self._backlog.packs)) + len(self._unpacked)
        return [f"{count:,} run(s) wait for {cause}"] * bool(count) + list(self._patience.warnings.values())

    def next_segment(self, workforce: Workforce) -> Segment | None:
        """Returns the next segment for a worker that has no pack, or None."""
        if self._sharing.workers >= workforce.workers or self.timed_out or self.is_saving:
            return None
        # Searches are asked as late as can be, so that the rounds of several cells share packs.
        if not self._backlog:
            self._refill(workforce)
        with self._ledger.transaction():
            hopeless = bool(self._backlog) and self._should_give_up()
        if hopeless and not self._active:
            count = self._failures.total()
            raise SweepError(
                f"All of the {count} runs that were tried failed. The last error:\n{self._last_error}"
            )
        if hopeless or not self._backlog:
            return None
        return self._hand_out(self._backlog.packs[0], beside=None)

    def segments_beside(self, pack_id: int, workforce: Workforce, workers: int) -> list[Segment]:
        """Returns further segments for the GPU worker that has this pack, up to its share among `workers`."""
        is_closed = self.timed_out or self.is_saving or self._all_have_failed
        if workforce.gpu_bytes is None or self._is_timed or is_closed:
            return []
        if not self._backlog and self._sharing.has_room(pack_id):
            self._refill(workforce)
        share = math.ceil((len(self._active) + len(self._backlog.packs)) / workers)
        segments = []
        while (
            self._sharing.has_room(pack_id)
            and 1 + len(self._sharing.neighbours(pack_id)) < share
            and (pack := self._sharing.first_that_fits(self._backlog.packs, pack_id, workforce))
        ):
            segments.append(self._hand_out(pack, beside=pack_id))
        return segments

    def _hand_out(self, pack: PackEntry, beside: int | None) -> Segment:
        self._backlog.packs.remove(pack)
        self._sharing.place(pack, beside)
        runs = self._ledger.runs_by_id(pack.runs)
        self._started_at = self._started_at or time.monotonic()
        self._active[pack.id] = pack
        if not any(pack.position):  # an earlier try, perhaps with other code, may have left some
            self._checkpoints.delete_weights(run.id for run in runs if run.state in UNFINISHED)
        return Segment(
            pack,
            [(run.params, run.seed) for run in runs],
            pack.until == self._stage(runs[0]).tasks,
            self._metrics,
            self._keeps_tasks,
        )

    def report(self, pack_id: int, report: Report) -> None:
        pack = self._active[pack_id]
        self._patience.heard_from(pack.id)
        match report:
            case Started():
                runs = self._ledger.runs_by_id(pack.runs)
                with self._ledger.transaction():
                    self._ledger.set_state([run.id for run in runs if run.state in UNFINISHED], "running")
                self._started.add(pack.id)
                self.progress.begin(pack, runs)
            case Stepped(share) if share is not None:
                self.progress.advance(pack.id, share)
            case Reached():
                self._record_progress(pack, report)
            case Raised(breaks_worker=True) if self._sharing.neighbours(pack.id):
                self._requeue_shared_worker(pack, report.out_of_memory)
            case Raised(inherited=True) if (
                len(pack.runs) == 1 and self._deaths[*pack.runs] <= self._resources.retries
            ):
                self._deaths[*pack.runs] += 1
                self._put_back(pack)
            case Raised(traceback, affects_all_runs):
                (self._fail if affects_all_runs else self._isolate)(pack, traceback)
            case Damaged(runs):
                self.warn(
                    f"warning: {len(runs)} checkpoint(s) of {self.name(pack.id)} are damaged or missing. "
                    "Those runs start again from their first task."
                )
                with self._ledger.transaction():
                    self._backlog.put_back_without_checkpoints_of(pack, runs)
                self._release(pack)
                self._checkpoints.delete(runs, pack.position)
            case CannotResume(reason):
                raise SweepError(
                    f"The checkpoint of {self.name(pack.id)} is kept, but was not loaded: {reason}."
                )
            case CouldNotSave(reason):
                raise SweepError(f"Cannot write to {self._checkpoints.folder}: {reason}. {RESUME_ADVICE}")
            case NoGPU(host, problem):
                advice = "Repair that node, take it out of the cluster, or set resources.gpus to 0"
                raise SweepError(
                    f"A worker on {host} was given a GPU, but {problem}\n{advice}. {RESUME_ADVICE}"
                )

    def worker_ended(self, pack_id: int, where: str = "") -> None:
        """Handles a worker's end. If its pack was unfinished, another worker resumes it from the checkpoints.

        Of a worker with several packs, name the pack whose turn it was. `where` is what is known of the
        worker's end, such as " (Segmentation fault in loss, mine.py:7)".
        """
        pack = self._active.get(pack_id)
        if pack is None:
            return
        if self._sharing.neighbours(pack.id):
            self._requeue_shared_worker(pack)
            return
        self._deaths[*pack.runs] += 1
        times, hung = self._deaths[*pack.runs], pack.id in self._patience.hung
        # Each try of a pack that hangs costs the whole patience, so it is halved at once.
        if times <= self._resources.retries and not (hung and len(pack.runs) > 1):
            self._put_back(pack)
        elif hung:
            seconds = f"{self._resources.patience:g} s"
            self._isolate(
                pack,
                f"It made no progress for {seconds}, {times} time(s){where}. "
                "If it is only slow, raise resources.patience.",
            )
        else:
            self._isolate(
                pack, f"Its worker died, {times} time(s){where}. See `sweeper logs`, and the sweep's ray.log."
            )

    def _requeue_shared_worker(self, suspect: PackEntry, out_of_memory: bool = False) -> None:
        """Requeues all packs of a shared worker that died. None is blamed, and the suspect goes on alone."""
        self._sharing.suspect(suspect, out_of_memory)
        for pack in [*reversed(self._sharing.neighbours(suspect.id)), suspect.id]:
            self._put_back(self._active[pack])

    def _put_back(self, pack: PackEntry) -> None:
        with self._ledger.transaction():
            self._backlog.put_back(pack)
        self._release(pack)

    def name(self, pack: int) -> str:
        first, *others = self._ledger.runs_by_id(self._active[pack].runs)
        name = f"`{run_name(self._ledger.cells()[first.cell], first)}`"
        return f"the pack of {name} and {len(others)} more" if others else f"the run {name}"

    def _stage(self, run: RunEntry) -> Stage:
        return self._cells[run.cell].stage(run.phase)

    def _footprint(self, pack: PackEntry) -> Footprint:
        [run] = self._ledger.runs_by_id(pack.runs[:1])
        return footprint(config_from_params(run.params), self._stage(run).info, len(pack.runs))

    def _refill(self, workforce: Workforce) -> None:
        with self._ledger.transaction():
            moves = self._trials.advance()
            waiting = {
                run.id: Waiting(
                    Run(config_from_params(run.params), run.seed),
                    self._stage(run).info,
                    run.tasks_learned,
                    run.until or self._stage(run).tasks,
                    len(run.record["test"]["initial"]) if run.record and run.cell in self._closed else 0,
                )
                for run in self._ledger.runs_by_id(self._unpacked + moves.ready)
            }
            for pack in form_packs(waiting, workforce, self._largest_pack):
                self._backlog.add(pack, waiting[pack[0]].tasks_learned, waiting[pack[0]].until)
        self._unpacked = []
        for run in self._ledger.runs_by_id(moves.pruned):
            self._checkpoints.delete([run.id], Position(run.tasks_learned))
            self._weights.on_run_ended(run)
            self.progress.count(run)

    @property
    def _all_have_failed(self) -> bool:
        return self.progress.ended.keys() == {"failed"} and not self._one_has_paused

    def _should_give_up(self) -> bool:
        """Returns whether to stop because all runs fail. Until then, it tries one run of each cell."""
        if not self._all_have_failed:
            return False
        every_cell_had_a_try = self._backlog.bring_one_run_forward(self._failures)
        return self._failures.total() >= _FAILURES_BEFORE_GIVING_UP[0 if every_cell_had_a_try else 1]

    def _record_progress(self, pack: PackEntry, report: Reached) -> None:
        ledger, ended, paused = self._ledger, [], []
        position = Position(report.tasks_learned, report.steps)
        with ledger.transaction():
            for run, record in zip(ledger.runs_by_id(pack.runs), report.records, strict=True):
                if run.state not in UNFINISHED:
                    continue
                made_by = self._staleness.stamp(run, resumed=any(pack.position), reads=report.reads)
                ledger.set_record(run.id, with_choice(record, run), report.environment | made_by)
                # Until a segment ends, its worker may still take a checkpoint back.
                if (task := record["diverged_in"]) is not None and report.finished:
                    ledger.set_state(
                        [run.id], "diverged", f"Training reached NaN or infinity in task {task}."
                    )
                    ended.append(run.id)
                elif report.tasks_learned == self._stage(run).tasks:
                    ledger.set_state([run.id], "complete")
                    ended.append(run.id)
                elif report.finished:
                    ledger.set_state([run.id], "pending")
                    paused.append(run.id)
                    self._trials.mark_changed(run.cell)
            if report.finished:
                ledger.remove_pack(pack.id)
            else:
                ledger.advance_pack(pack.id, position)
        if position != pack.position:
            self._checkpoints.delete(pack.runs, pack.position)
        self._deaths.pop(tuple(pack.runs), None)
        if self._unsaved:
            self._unsaved.discard(pack.id)
        self._one_has_paused |= bool(paused)
        if report.finished:
            self._checkpoints.delete(set(pack.runs) - set(paused), position)
            self._sharing.clear_suspicion(pack)
            self._release(pack)
        else:
            self._active[pack.id] = replace(pack, tasks_learned=report.tasks_learned, steps=report.steps)
        self._on_runs_ended(ended)

    def _isolate(self, pack: PackEntry, error: str) -> None:
        """Halves a failed pack, to find the run that causes the error. A pack of one run fails."""
        if len(pack.runs) == 1:
            return self._fail(pack, error)
        with self._ledger.transaction():
            self._backlog.put_back_in_halves(pack)
        return self._release(pack)

    def _fail(self, pack: PackEntry, error: str) -> None:
        with self._ledger.transaction():
            failed = [run.id for run in self._ledger.runs_by_id(pack.runs) if run.state in UNFINISHED]
            self._ledger.remove_pack(pack.id)
            self._ledger.set_state(failed, "failed", error)
        self._release(pack)
        self._last_error = error
        self._checkpoints.delete(pack.runs, pack.position)
        self._on_runs_ended(failed)

    def _release(self, pack: PackEntry) -> None:
        del self._active[pack.id]
        self._sharing.remove(pack.id)
        for packs in (self._started, self._unsaved or set()):
            packs.discard(pack.id)
        self._patience.forget(pack.id)
        self.progress.end(pack.id)

    def _drop_outdated_states(self, ended: RunEntry) -> None:
        if ended.state == "diverged":
            self._checkpoints.keep_states(ended.id, ())
        elif ended.state == "complete" and ended.cell in self._closed:
            needed = states_to_keep(config_from_params(ended.params), self._stage(ended).info)
            self._checkpoints.keep_states(ended.id, needed)

    def _on_runs_ended(self, ended: list[int]) -> None:
        for run in self._ledger.runs_by_id(ended):
            self._failures[run.cell] += run.state == "failed"
            self._trials.mark_changed(run.cell)
            self._drop_outdated_states(run)
            self._weights.on_run_ended(run)
            self.progress.count(run)
