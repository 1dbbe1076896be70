"""What follows from the ledger: each run's metrics, and each cell's winner."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from statistics import fmean, stdev
from typing import Any, Literal

from search_spaces.tuning import Point
from sweeper.metrics import (
    JOINT_METRICS,
    METRICS,
    UsersMetrics,
    describe,
    fields_of,
    headline_metric,
    joint_metrics,
    run_metrics,
)
from sweeper.search.evidence import merits
from sweeper.store.continued import choices
from sweeper.store.entries import UNFINISHED, WITH_RESULT, CellEntry, RunEntry
from sweeper.store.kept import KeepsFiles
from sweeper.store.ledger import Ledger
from sweeper.store.selection import best_trials, by_trial, evidence, with_race, without_values
from trainers import (
    ALWAYS,
    DOMINANT_SHARE,
    Metric,
    UsersMetric,
    is_per_task,
    measured,
    missed_by,
    name_of,
    problem_of,
)

Evaluated = Literal["val", "test"]

SPLITS: tuple[Evaluated, ...] = ("val", "test")
LOST = ("diverged", "failed")
_BEING_REDONE = "these are the old runs, until those of --redo are complete"


def own_metrics(run: RunEntry, split: Evaluated) -> dict[str, float | None]:
    """Returns the metrics that need no other run."""
    scores = run.record[split] if run.record and run.state == "complete" else None
    return dict.fromkeys(METRICS) | (run_metrics(scores) if scores else {})


@dataclass(frozen=True)
class Winner:
    """A cell's best trial, or another on its Pareto front."""

    cell: CellEntry
    trial: int
    point: Point
    searched: list[RunEntry]  # its complete runs of the search, and of the race
    confirming: list[RunEntry]  # its runs on fresh seeds that have ended
    searched_a_proxy: bool = False  # the search had fewer tasks, or other data, than the benchmark
    idle: Sequence[str] = ()  # the tuned keys that do nothing in this trial

    @property
    def runs(self) -> list[RunEntry]:
        """The complete runs that stand for it, all of which have learned the whole benchmark."""
        if self.searched_a_proxy and not self.confirming:
            return []
        return [run for run in self.confirming or self.searched if run.state == "complete"]

    @property
    def params(self) -> dict[str, Any]:
        return (self.confirming or self.searched)[0].params

    @property
    def phase(self) -> str:
        return "confirm" if self.confirming else "search"


class Results:
    """One consistent view of a sweep."""

    def __init__(self, ledger: Ledger, driven: bool = False, files: KeepsFiles | None = None) -> None:
        self.files = files  # where its winners' scores by test example lie
        with ledger.transaction():
            self.cells = {cell.number: cell for cell in ledger.cells(shown=True)}
            self.points = {
                cell: [trial.point for trial in ledger.trials(cell, shown=True)] for cell in self.cells
            }
            self.runs = ledger.runs(shown=True)
            self.failed = ledger.failed_runs()  # also among the new runs of a cell that `--redo` trains anew
            self.id: str = ledger.get("id")
            self.search: dict[str, Any] = ledger.get("search", {})
            self.spec: dict[str, Any] = ledger.get("spec", {})
            self.names: dict[str, str] = self.spec.get("names", {})  # the user's, for axes and their values
            self.asked_for: list[str] = ledger.get("metrics", [])  # by the spec, or by its objectives
            self.paths: dict[str, str] = ledger.get("paths", {})
            # The stale cells, each with its reason: as the last `run` found them, or corrected since.
            found = {int(cell): why for cell, why in ledger.get("stale", {}).items()}
            self.stale: dict[int, str] = _corrected_cells(self.cells, self.runs) | found
            self._idle: dict[str, dict[str, list[str]]] = ledger.get("idle", {})  # by cell, then by trial
            reasons = ledger.get("redo", {})
            for cell in sorted(ledger.cells_set_aside()):
                reason = reasons.get(str(cell)) or self.stale.get(cell)
                self.stale[cell] = "; ".join(filter(None, [reason, _BEING_REDONE]))
                self._idle.pop(str(cell), None)  # these may be of the new trials
            self._choices = choices(ledger, shown=True)
            self.widened = [int(cell) for cell in ledger.get("widened", {})]
            self.seconds_left: float | None = (ledger.heartbeat() or {}).get("seconds_left")
            self.remarks: list[str] = (ledger.heartbeat() or {}).get("remarks", [])
            self.states = ledger.count_states(driven)
        self.headline = headline_metric(run.params for run in self.runs)
        self.objectives: list[str] = self.search.get("objective", ["acc"])
        # Where nothing is tuned, the default objective may be undefined.
        if self.objectives in [[each[0]] for each in ALWAYS.values()] and all(
            cell.trials == 1 for cell in self.cells.values()
        ):
            self.objectives = [self.headline]
        self.driven = driven
        self._of_cell: dict[int, list[RunEntry]] = {cell: [] for cell in self.cells}
        for run in self.runs:
            self._of_cell[run.cell].append(run)

    @cached_property
    def users_metrics(self) -> UsersMetrics:
        """The user's own metrics, as the runs have recorded them. The latest run's description counts."""
        records = (run.record for run in sorted(self.runs, key=lambda run: run.revision) if run.record)
        return {
            name: each for record in records for name, each in record["test"].get("users_metrics", {}).items()
        }

    @cached_property
    def metric_names(self) -> list[str]:
        """The metrics that its problems always have, then those that were asked for or that a run has."""
        problems = dict.fromkeys(problem_of(run.params) for run in self.runs) or ["classification"]
        asked = (name_of(each) for problem in problems for each in measured(problem, self.asked_for))
        recorded = (
            name for run in self.runs if run.record for name in run.record["test"].get("matrices", {})
        )
        return list(dict.fromkeys([*asked, *recorded]))

    @cached_property
    def fields(self) -> list[str]:
        """The numbers that `val` and `test` have in each row."""
        return fields_of(self.metric_names)

    def describe(self, field: str) -> Metric:
        """Returns the label, direction and format of one of `fields`, or of a cost."""
        unrecorded = {
            name_of(each): UsersMetric(source=each, higher_is_better=True)
            for each in self.asked_for
            if ":" in each
        }
        return describe(field, {**unrecorded, **self.users_metrics})

    def has_a_dominant_class(self, cell: int) -> bool:
        """Returns whether one class has over 90% of a cell's examples. Earlier releases did not record it."""
        records = (run.record for run in self._of_cell[cell] if run.record)
        return any(record.get("largest_class", 0) > DOMINANT_SHARE for record in records)

    def trials(self, cell: int) -> dict[int, list[RunEntry]]:
        return by_trial(self._of_cell[cell])

    def contenders(self, cell: int) -> dict[int, list[RunEntry]]:
        """Returns a cell's trials, each with its runs of the search and of the race."""
        return with_race(self._of_cell[cell])

    def runs_of(self, cell: int) -> list[RunEntry]:
        return self._of_cell[cell]

    def is_final(self, cell: int) -> bool:
        """Returns whether a cell's search, race and confirmation have no more runs to come."""
        return cell in self._final

    def chosen_on(self, cell: int) -> int | None:
        """Returns on how many tasks the cell's settings were chosen, if its winner has gone on since."""
        return self._choices[cell].tasks if cell in self._choices else None

    def searches_a_proxy(self, cell: int) -> bool:
        """Returns whether a cell's search learns fewer tasks, or other data, than its benchmark has."""
        dataset, tasks, runs = self.search.get("dataset"), self.search.get("tasks"), self._of_cell[cell]
        if dataset and dataset != json.loads(self.cells[cell].identity)["benchmark"]["dataset"]:
            return True
        return bool(tasks and runs and tasks < max(run.params["benchmark.tasks"] for run in runs))

    def lost_runs(self, cell: int, winner: Winner | None) -> list[RunEntry]:
        """Returns the winner's runs that diverged or failed, or the cell's if it has no winner."""
        runs = (winner.confirming or self.contenders(cell)[winner.trial]) if winner else self._of_cell[cell]
        return [run for run in runs if run.state in LOST]

    def metrics(self, run: RunEntry, split: Evaluated) -> dict[str, float | None]:
        metrics = dict.fromkeys(self.fields) | own_metrics(run, split)
        joint = self._joint_run(run) if run.state == "complete" else None
        if (
            joint
            and joint.record
            and run.record
            and self._have_the_same_data(run, joint)
            and (ours := run.record[split])
            and (theirs := joint.record[split])
        ):
            metrics |= joint_metrics(ours["matrix"], theirs["matrix"], ours["chance"])
        return metrics

    def _have_the_same_data(self, run: RunEntry, other: RunEntry) -> bool:
        """Returns whether two runs have the same data. On a longer stream, losing trials keep the old."""
        fingerprints = {each.environment.get("data_fingerprint") for each in (run, other)}
        return not self._choices or len(fingerprints) == 1

    def summary(
        self, runs: Sequence[RunEntry], split: Evaluated
    ) -> dict[str, dict[str, float | None]] | None:
        """Returns each metric's mean and standard error over the runs."""
        if not runs or not runs[0].record or not runs[0].record[split]:
            return None
        rows = [self.metrics(run, split) for run in runs]
        # A joint cell that tunes nothing has no racing seeds.
        paired = [row for row, run in zip(rows, runs, strict=True) if run.phase != "race"] or rows
        return {
            metric: mean_and_sem([row[metric] for row in (paired if metric in JOINT_METRICS else rows)])
            for metric in self.fields
        }

    @cached_property
    def fronts(self) -> dict[int, list[Winner]]:
        """Each cell's Pareto front, with its winner first. A cell has none until a run has values."""
        fronts = {}
        for number, cell in self.cells.items():
            can_choose = cell.trials == 1 or not without_values(self._of_cell[number], self.objectives)
            trials = self.contenders(number) if can_choose else {}
            fresh = [
                run
                for run in self._of_cell[number]
                if run.phase == "confirm" and run.seed in cell.fresh_seeds
            ]
            fronts[number] = [
                Winner(
                    cell,
                    trial,
                    self.points[number][trial],
                    [run for run in trials[trial] if run.state == "complete"],
                    [run for run in fresh if run.trial == trial and run.state not in UNFINISHED],
                    self.searches_a_proxy(number),
                    self._idle.get(str(number), {}).get(str(trial), ()),
                )
                for trial in self._front(number, trials)
            ]
        return fronts

    def _front(self, cell: int, trials: dict[int, list[RunEntry]]) -> list[int]:
        if cell not in self._choices:
            return best_trials(trials, self.objectives)
        has_result = {run.trial for runs in trials.values() for run in runs if run.state == "complete"}
        return list(takewhile(has_result.__contains__, self._choices[cell].front))

    @cached_property
    def winners(self) -> dict[int, Winner]:
        return {cell: front[0] for cell, front in self.fronts.items() if front}

    @cached_property
    def _final(self) -> set[int]:
        return {number for number, cell in self.cells.items() if not self._has_runs_to_come(cell)}

    def _has_runs_to_come(self, cell: CellEntry) -> bool:
        """Returns whether a cell has unfinished runs, including those that the scheduler has yet to enter."""
        runs, trials = self._of_cell[cell.number], self.trials(cell.number)
        if any(run.state in UNFINISHED for run in runs) or len(trials) < cell.trials:
            return True
        is_open = cell.number not in self._choices
        if is_open and any(len(each) < len(cell.seeds) for each in trials.values()):
            return True
        if is_open and (race := self.search.get("race")):
            raced = Counter(run.trial for run in runs if run.phase == "race")
            racers = best_trials(trials, self.objectives, min(race["top"], cell.trials))
            if len(racers) > 1 and any(raced[trial] < race["seeds"] for trial in racers):
                return True
        winner = self.winners.get(cell.number)
        return winner is not None and len(winner.confirming) < len(cell.fresh_seeds)

    @cached_property
    def _joint_runs(self) -> dict[tuple[str, ...], dict[str, tuple[int, RunEntry]]]:
        """The runs of the `joint` cells' winners with their ranks, by tuned keys and then by setting."""
        joint = [winner for winner in self.winners.values() if winner.params["method.name"] == "joint"]
        joint = [winner for winner in joint if self.is_final(winner.cell.number)]
        joint.sort(key=lambda winner: merits(evidence(winner.searched), self.objectives), reverse=True)
        found: dict[tuple[str, ...], dict[str, tuple[int, RunEntry]]] = defaultdict(dict)
        for rank, winner in enumerate(joint):
            tuned = _tuned_keys(winner.cell)
            for run in winner.searched + winner.runs:
                found[tuned].setdefault(_setting(run, tuned), (rank, run))
        return found

    def _joint_run(self, run: RunEntry) -> RunEntry | None:
        matches = [
            match for tuned, runs in self._joint_runs.items() if (match := runs.get(_setting(run, tuned)))
        ]
        return min(matches, key=lambda match: match[0])[1] if matches else None


# One sweep, or several by their names.
Sweeps = Results | Mapping[str, Results]


def by_name(sweeps: Sweeps) -> Mapping[str, Results]:
    """Returns the sweeps by name. A sweep that is read alone has the empty name."""
    return {"": sweeps} if isinstance(sweeps, Results) else sweeps


def _corrected_cells(cells: Mapping[int, CellEntry], runs: Sequence[RunEntry]) -> dict[int, str]:
    """Returns the cells with results that a correction affects, as far as their settings tell."""
    return {
        run.cell: correction.reason
        for run in runs
        if run.record and run.state in WITH_RESULT
        for correction in missed_by(run.params, run.environment, cells[run.cell].given)
        if not correction.confirms
    }


def _tuned_keys(cell: CellEntry) -> tuple[str, ...]:
    sections = json.loads(cell.identity)
    entries = [
        (f"{name}.{key}", value) for name in ("benchmark", "model") for key, value in sections[name].items()
    ]
    return tuple(key for key, value in entries if isinstance(value, dict) and not is_per_task(value))


def _setting(run: RunEntry, ignored: tuple[str, ...]) -> str:
    """Returns a key for the run's benchmark, model and seed. It omits None, as old releases lack keys."""
    keys = sorted(
        key for key in run.params if key.startswith(("benchmark.", "model.")) and key not in ignored
    )
    return json.dumps(
        [run.phase, run.seed, *((key, run.params[key]) for key in keys if run.params[key] is not None)]
    )


def mean_and_sem(values: Sequence[Any]) -> dict[str, float | None]:
    if None in values:
        return {"mean": None, "sem": None}
    return {"mean": fmean(values), "sem": stdev(values) / math.sqrt(len(values)) if len(values) > 1 else None}
