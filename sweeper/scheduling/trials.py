"""Takes each cell's search a step further whenever its runs allow: prunes, proposes, races and confirms."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from search_spaces.tuning import Point, all_points, count_points
from sweeper.errors import SweepError
from sweeper.scheduling import redoing, retuning
from sweeper.search.pruning import next_stop, survivors
from sweeper.spec.idle import idle_at
from sweeper.spec.plan import Cell
from sweeper.spec.settings import Phase, Search
from sweeper.store.checkpoints import CheckpointStore
from sweeper.store.continued import choices
from sweeper.store.entries import UNFINISHED, Position, RunEntry, TrialEntry
from sweeper.store.ledger import Ledger
from sweeper.store.selection import best_trials, by_trial, evidence, outcomes, with_race, without_values


@dataclass
class Moves:
    """The runs whose state a step of the search has changed, by their ids."""

    ready: list[int] = field(default_factory=list)  # new, or let through by the pruner
    pruned: list[int] = field(default_factory=list)


class Trials:
    """Advances each cell's search. Call it inside a transaction, as nearly all its state is in the ledger."""

    def __init__(
        self, cells: Mapping[int, Cell], search: Search, ledger: Ledger, checkpoints: CheckpointStore
    ) -> None:
        self._cells, self._search, self._ledger, self._checkpoints = cells, search, ledger, checkpoints
        self._changed, self._choices = set(cells), choices(ledger)
        for number, cell in cells.items():
            runs = by_trial(ledger.runs(number))
            for trial in filter(self._takes_more_seeds, ledger.trials(number)):
                had = {run.seed for run in runs[trial.number]}
                gained = [ledger.add_run(trial, seed) for seed in cell.search.seeds if seed not in had]
                if trial.pruned:
                    ledger.set_state(gained, "pruned")

    def _takes_more_seeds(self, trial: TrialEntry) -> bool:
        """Returns whether a trial may get more seeds. On a longer stream, only continued trials may."""
        return trial.cell not in self._choices or self._choices[trial.cell].includes(trial.number, "search")

    def mark_changed(self, cell: int) -> None:
        """Marks a cell for another look, as one of its runs has ended or waits for the pruner."""
        self._changed.add(cell)

    @property
    def may_advance(self) -> bool:
        return bool(self._changed)

    def advance(self) -> Moves:
        moves = Moves()
        for number in sorted(self._changed & self._choices.keys()):
            self._ledger.set_runs_to_come(number, 0)
            moves.ready += self._confirm(number, self._choices[number].front)
        for number in sorted(self._changed - self._choices.keys()):
            if self._search.pruner != "none" or self._cells[number].retuned:
                self._prune(number, moves)
            moves.ready += self._propose(number)
            redoing.replace_if_complete(number, self._ledger, self._checkpoints)
        self._changed.clear()
        return moves

    def _prune(self, number: int, moves: Moves) -> None:
        """Prunes a round's trials together, so that the order in which workers finish does not matter."""
        ledger, cell = self._ledger, self._cells[number]
        waiting = self._waiting(ledger.trials(number))
        trials = by_trial(ledger.runs(number))
        runs = [run for trial in waiting for run in trials[trial.number]]
        if not runs or any(run.state in UNFINISHED and not run.awaits_pruner for run in runs):
            return
        if cell.retuned and any(run.state == "failed" for run in runs):
            return  # a task's choice is final, so it waits until the failed runs are tried again
        states = {trial.number: {run.state for run in trials[trial.number]} for trial in waiting}
        contenders = {trial: evidence(trials[trial]) for trial in states if states[trial] == {"pending"}}
        complete = [outcome.seeds for outcome in outcomes(trials).values() if outcome.complete]
        learned = waiting[0].until or 0
        if cell.retuned:
            going_on, stop = (
                retuning.best_so_far(contenders, self._search),
                retuning.stop_after(cell, learned),
            )
        else:
            going_on = survivors(self._search, cell.search.tasks, contenders, complete)
            stop = next_stop(self._search, cell.search.tasks, learned, len(going_on), len(complete))
        for trial in waiting:
            paused = [run.id for run in trials[trial.number] if run.state == "pending"]
            if trial.number in going_on:
                ledger.put_trial(replace(trial, until=stop))
                moves.ready += paused + (
                    self._branch(trial, trials[trial.number], stop) if cell.retuned else []
                )
            # Not pruned: a trial whose failed run is retried later, or any trial if none is healthy.
            elif "failed" in states[trial.number] or not (contenders or complete):
                ledger.put_trial(replace(trial, until=None))
                moves.ready += paused
            else:
                ledger.put_trial(replace(trial, pruned=True))
                ledger.set_state(paused, "pruned")
                moves.pruned += paused

    @staticmethod
    def _waiting(trials: list[TrialEntry]) -> list[TrialEntry]:
        """Returns the trials that the pruner has yet to judge."""
        return [trial for trial in trials if trial.until and not trial.pruned]

    def _branch(self, best: TrialEntry, runs: list[RunEntry], stop: int | None) -> list[int]:
        """Adds the best trial's rivals for the next task. Their runs start from copies of its checkpoints."""
        ledger, learned, added = self._ledger, runs[0].tasks_learned, []
        rivals = retuning.rivals(self._cells[best.cell], self._search, best.point, best.params, learned)
        ledger.prepare_branching(best, runs)
        for number, (point, params) in enumerate(rivals, len(ledger.trials(best.cell))):
            ledger.put_trial(rival := TrialEntry(best.cell, number, point, params, stop), branched_from=best)
            for run in runs:
                assert run.record
                added.append(copy := ledger.add_run(rival, run.seed))
                ledger.set_record(copy, run.record, run.environment, branched_from=run.id)
                self._checkpoints.copy(run.id, copy, Position(learned))
        ledger.set_state(added, "pending")
        return added

    def _propose(self, number: int) -> list[int]:
        cell, ledger = self._cells[number], self._ledger
        trials, runs = ledger.trials(number), ledger.runs(number)
        new = self._next_round(number, trials, runs) if len(trials) < cell.trials else []
        planned = cell.all_trials if self._waiting(trials + new) else cell.trials
        to_come = max(planned - len(trials) - len(new), 0) * len(cell.search.seeds)
        raced = sum(run.phase == "race" for run in runs)
        if to_come or new or _are_underway(runs, "search"):
            to_race = max(cell.racers * len(cell.race.seeds) - raced, 0)
            ledger.set_runs_to_come(number, to_come + to_race + len(cell.confirm.seeds))
            return [ledger.add_run(trial, seed) for trial in new for seed in cell.search.seeds]
        if cell.trials > 1 and (undefined := without_values(runs, self._search.objective)):
            raise SweepError(
                f"Cell {number} has no winner: {undefined[0]} is undefined on the validation data of "
                "every task, as AUROC is where only one class occurs. Hold out more with "
                "benchmark.validation, or choose another search.objective, under a new --name."
            )
        if (racing := self._race(cell, trials, runs)) or _are_underway(runs, "race"):
            ledger.set_runs_to_come(number, len(cell.confirm.seeds))
            return racing
        ledger.set_runs_to_come(number, 0)
        if cell.trials > 1:
            self._note_idle_keys(number, trials, runs)
        if not cell.confirm.seeds:
            return []
        return self._confirm(number, best_trials(with_race(runs), self._search.objective))

    def _note_idle_keys(self, number: int, trials: list[TrialEntry], runs: list[RunEntry]) -> None:
        """Records the tuned keys that have no effect in a winner, so tables can omit them without torch."""
        stage, known = self._cells[number].search, self._ledger.get("idle", {})
        front = best_trials(with_race(runs), self._search.objective)
        idle = {str(trial): keys for trial in front if (keys := idle_at(stage, trials[trial].point))}
        if idle != known.get(str(number), {}):
            self._ledger.put("idle", known | {str(number): idle})

    def _next_round(self, number: int, trials: list[TrialEntry], runs: list[RunEntry]) -> list[TrialEntry]:
        cell, ended = self._cells[number], outcomes(by_trial(runs))
        stage = cell.search
        if count_points(stage.space) == 1:
            points: list[Point] = [next(all_points(stage.space))]
        else:
            from sweeper.search.sampling import next_round  # a plain grid need not wait for Optuna to load

            had, search = [each.point for each in trials], self._search
            if cell.retuned:
                search = retuning.in_one_round(search)
            points = next_round(stage.space, search, cell.trials, had, ended, cell.widened, cell.starts)
        if cell.retuned:
            stop, params = (
                retuning.stop_after(cell, 0),
                [retuning.first_params(cell, each) for each in points],
            )
        else:
            complete = sum(outcome.complete for outcome in ended.values())
            stop = next_stop(self._search, stage.tasks, 0, len(points), complete)
            params = [stage.config(each).params() for each in points]
        new = [
            TrialEntry(number, len(trials) + index, *trial, stop)
            for index, trial in enumerate(zip(points, params, strict=True))
        ]
        for trial in new:
            self._ledger.put_trial(trial)
        return new

    def _race(self, cell: Cell, trials: list[TrialEntry], runs: list[RunEntry]) -> list[int]:
        """Adds the race's runs. The search's seeds alone decide who races, and earlier racers stay in."""
        if not cell.racers:
            return []
        had = {(run.trial, run.seed) for run in runs if run.phase == "race"}
        racers = {*best_trials(by_trial(runs), self._search.objective, cell.racers), *dict(had)}
        return [
            self._ledger.add_run(trials[trial], seed, "race")
            for trial in (sorted(racers) if len(racers) > 1 else ())
            for seed in cell.race.seeds
            if (trial, seed) not in had
        ]

    def _confirm(self, number: int, front: list[int]) -> list[int]:
        cell = self._cells[number]
        if not (front and cell.confirm.seeds):
            return []
        winner, runs = self._ledger.trials(number)[front[0]], self._ledger.runs(number)
        had = {run.seed for run in runs if run.phase == "confirm" and run.trial == winner.number}
        params = cell.confirm.config(winner.point, cell.schedules(winner.params)).params()
        return [
            self._ledger.add_run(winner, seed, "confirm", params)
            for seed in cell.confirm.seeds
            if seed not in had
        ]


def _are_underway(runs: list[RunEntry], phase: Phase) -> bool:
    return any(run.phase == phase and run.state in UNFINISHED for run in runs)
