"""Continues a sweep's winners on a stream that has grown.

A continued run keeps its id. It is pending again, with a copy of its kept state as its checkpoint.
The state itself stays until the run is complete once more, so an interrupted or failed attempt loses nothing.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pydantic import ValidationError

from search_spaces.tuning import Point
from sweeper.scheduling.histories import Histories
from sweeper.spec.plan import Cell, Plan
from sweeper.store import continued
from sweeper.store.checkpoints import CheckpointStore
from sweeper.store.entries import WITH_RESULT, CellEntry, Position, RunEntry
from sweeper.store.ledger import Ledger
from sweeper.store.results import SPLITS, Results
from sweeper.store.selection import costs_of
from trainers import (
    AsChosen,
    DataError,
    KeptState,
    OptionError,
    Record,
    Run,
    Scores,
    config_from_params,
    fill_in,
    obstacle_to_going_on,
    summary_of,
)

# The keys of `benchmark` whose values may rise or get longer, if the earlier tasks stay the same.
_GROWING_KEYS = ("tasks", "group_order", "classes_per_task", "class_order", "dataset")


class CannotGoOn(Exception):
    """An error for a cell that cannot continue on a longer stream. The message says why."""


def lengthens(cell: Cell, old: CellEntry) -> bool:
    """Returns whether the cell is the old one with a stream that may be longer."""
    ours, theirs = json.loads(cell.identity), json.loads(old.identity)
    changed = {
        key: (before, after)
        for key in _GROWING_KEYS
        if (before := theirs["benchmark"].pop(key, None)) != (after := ours["benchmark"].pop(key, None))
    }
    before, after = changed.get("tasks", (None, None))
    had, has = changed.get("dataset", ([], []))  # a list, in a stream of datasets
    return (
        ours == theirs
        and not any(isinstance(each, dict) for pair in changed.values() for each in pair)
        and not any(f"benchmark.{key}" in old.grid | cell.grid for key in changed)
        and not (before and after and after < before)
        and (isinstance(has, list) and has[: len(had)] == had)
        and ("tasks" in changed or any(isinstance(after, list) for _, after in changed.values()))
    )


@dataclass(frozen=True)
class _Start:
    """The kept state from which a run goes on."""

    tasks_learned: int
    unchanged: int  # how many tasks of the state's stream still have the same data
    record: Record


@dataclass(frozen=True)
class _Move:
    """What is to happen to one run of a winner."""

    run: RunEntry
    params: dict[str, Any]
    start: _Start | None  # None if it has no usable state, and so starts from its first task

    @property
    def trains(self) -> bool:
        """Whether the run is trained. A run that diverged on an added task is tried again."""
        return self.run.state != "diverged" or "as_chosen" in (self.run.record or {})


@dataclass(frozen=True)
class CellGrowth:
    """How one cell goes on."""

    number: int
    choice: continued.Choice
    moves: list[_Move]
    tasks: int

    def __str__(self) -> str:
        starts = [move.start for move in self.moves if move.trains]
        learned = min((start.tasks_learned if start else 0 for start in starts), default=None)
        if learned is None:
            return "have no winner to continue"
        if learned == self.tasks:
            return "have no new task, so their winners are only evaluated again"
        new = self.tasks - learned
        return f"continue: their winners have learned {learned} task(s), and now learn {new} more"

    def enter(self, ledger: Ledger) -> None:
        """Makes the winners' runs pending, and closes the cell's search. Call it inside a transaction."""
        is_first_time = self.number not in continued.choices(ledger)
        for move in self.moves:
            run = move.run
            if is_first_time and run.record and run.state == "complete":
                seen = AsChosen(val=run.record["val"], costs=costs_of(run.record))
                run = replace(run, record=run.record | {"as_chosen": seen})
            ledger.set_params(run, move.params)
            if move.trains:
                _rewind(run, move.start, ledger)
        ledger.unpack(winners := [move.run.id for move in self.moves])
        # The other failed runs would be tried again, but their data may be gone, and they can no longer win.
        failed = {run.id for run in ledger.runs(self.number) if run.state == "failed"}
        ledger.set_state(failed - set(winners), "pruned")
        continued.close_search(self.number, self.choice, ledger)


class Continuation:
    def __init__(self, plan: Plan, ledger: Ledger, store: CheckpointStore) -> None:
        self._plan, self._ledger, self._store = plan, ledger, store
        self._histories = Histories(store, plan.datasets)

    def growth_of(self, cell: Cell, old: CellEntry) -> CellGrowth:
        """Works out how a cell goes on to its present stream, or raises `CannotGoOn`. It changes nothing."""
        if cell.identity != old.identity and not lengthens(cell, old):
            raise CannotGoOn("both its data and its settings have changed")
        if reason := obstacle_to_going_on(cell.confirm.typical, cell.confirm.info):
            raise CannotGoOn(reason)
        runs, moves = self._ledger.runs(old.number), []
        choice = continued.choices(self._ledger).get(old.number) or self._choice(old.number, runs)
        points = {trial.number: trial.point for trial in self._ledger.trials(old.number)}
        for run in runs:
            if choice.includes(run.trial, run.phase):
                if run.state == "complete" and not self._store.states_of(run.id):
                    raise CannotGoOn(_why_no_state(run))
                params = _on_the_present_stream(run, cell, points[run.trial])
                moves.append(_Move(run, params, self._start(run, params)))
        return CellGrowth(old.number, choice, moves, cell.confirm.tasks)

    def keep_histories(self, cells: Iterable[Cell], earlier: Iterable[str]) -> None:
        """Stores the checksums of the cells' data, and drops all others but those of the `earlier` data."""
        present = self._histories.keep(cell.confirm.typical.benchmark for cell in cells)
        if not self._runs_to_go():  # an unfinished run's state may need even older checksums
            self._store.keep_histories({*present, *earlier})

    def hand_over_states(self) -> None:
        """Gives a checkpoint to each run that is to go on and has none. It can be repeated."""
        ledger, store = self._ledger, self._store
        for cell, choice in continued.choices(ledger).items():
            for run in (run for run in ledger.runs(cell) if not choice.includes(run.trial, run.phase)):
                store.keep_states(run.id, ())  # a trial that lost the race may have some
        packed = {run for pack in ledger.packs() for run in pack.runs}
        for run in (run for run in self._runs_to_go() if run.record and run.id not in packed):
            start = self._start(run, run.params)
            if start and (state := KeptState.read(store.state(run.id, start.tasks_learned))):
                checkpoint = state.checkpoint(start.record, start.unchanged)
                store.write([run.id], Position(start.tasks_learned), [checkpoint])
            with ledger.transaction():
                _rewind(run, start, ledger)
            store.keep_states(run.id, range(start.tasks_learned + 1) if start else ())

    def _runs_to_go(self) -> list[RunEntry]:
        runs = (run for cell in continued.choices(self._ledger) for run in self._ledger.runs(cell))
        return [run for run in runs if run.state not in WITH_RESULT]

    @cached_property
    def _results(self) -> Results:
        return Results(self._ledger)

    def _choice(self, number: int, runs: list[RunEntry]) -> continued.Choice:
        if number in self._ledger.cells_set_aside() or not self._results.is_final(number):
            raise CannotGoOn("it has not finished its earlier stream. Finish it first, with the old data")
        tasks = max(run.tasks_learned for run in runs if run.phase == "search")
        front, search = [winner.trial for winner in self._results.fronts[number]], self._plan.settings.search
        return continued.Choice(tasks, front, confirming_only=bool(search.tasks or search.dataset))

    def _start(self, run: RunEntry, params: Mapping[str, Any]) -> _Start | None:
        """Returns the latest of the run's states that a fresh run on the present stream would reach too."""
        now = Run(config_from_params(params), run.seed)
        dataset, unchanged = self._plan.datasets.load(now.config.benchmark), None
        for learned in sorted(self._store.states_of(run.id) & {*range(run.tasks_learned + 1)}, reverse=True):
            if not (state := KeptState.read(self._store.state(run.id, learned))):
                continue
            if reason := state.obstacle(now, dataset):
                raise CannotGoOn(reason)
            try:
                unchanged = self._histories.unchanged_tasks(state.horizon, now.config.benchmark)
            except DataError as error:
                if unchanged is not None:  # a later state has shown that the data has only grown
                    break
                raise CannotGoOn(str(error)) from error
            if unchanged and state.has_other_moments(now, dataset):
                raise CannotGoOn("its new classes change the moments by which `normalize` scales all inputs")
            if run.record and state.serves(now, unchanged):
                return _Start(learned, unchanged, _with_later_values(state.record, run.record))
        return None


def with_choice(record: Record, run: RunEntry) -> Record:
    """Returns a run's new record, with the figures by which the search chose the run if it has gone on."""
    if run.record and "as_chosen" in run.record:
        return record | {"as_chosen": run.record["as_chosen"]}
    return record


def _on_the_present_stream(run: RunEntry, cell: Cell, point: Point) -> dict[str, Any]:
    """Returns the run's params with the cell's present benchmark."""
    try:
        now = cell.confirm.config(point, cell.schedules(run.params)).params()
        params = run.params | {key: now[key] for key in now if key.startswith("benchmark.")}
        config_from_params(params)
    except (OptionError, ValidationError) as error:
        raise CannotGoOn(f"its winner's settings are now refused ({summary_of(error)})") from error
    return params


def _why_no_state(run: RunEntry) -> str:
    causes = "An earlier release trained it, or its files in the folder `states` are gone"
    used_up = ", or its tasks had used up the classes" * (run.params["benchmark.stream"] == "split")
    return f"its winner kept no state to go on from. {causes}{used_up}"


def _rewind(run: RunEntry, start: _Start | None, ledger: Ledger) -> None:
    if run.record:
        record = start.record if start else _without_rows(run.record)
        ledger.set_record(run.id, with_choice(record, run), run.environment)
    ledger.set_state([run.id], "pending")


def _without_rows(record: Record) -> Record:
    blank = Scores(matrix=[], initial=[], chance=[], curve=None)
    return Record(val=record["val"] and blank, test=blank, diverged_in=None, seconds=0, stored_bytes=0)


def _with_later_values(of_state: Record, of_ledger: Record) -> Record:
    """Adds to a state's record the values that only the ledger has, such as those of `sweeper evaluate`."""
    for ours, theirs in ((of_state[split], of_ledger[split]) for split in SPLITS):
        if not ours or not theirs:
            continue
        matrices, learned = {"acc": theirs["matrix"], **theirs.get("matrices", {})}, len(ours["matrix"])
        for task in range(learned):
            fill_in(ours, task, {name: rows[task] for name, rows in matrices.items() if rows[task]})
        for name, rows in theirs.get("lacks_next", {}).items():
            ours.setdefault("lacks_next", {})[name] = [task for task in rows if task < learned]
        if "users_metrics" in theirs:
            ours["users_metrics"] = theirs["users_metrics"]
    return of_state
