"""Keeps the final weights of each cell's best trials so far, and of all that raced."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from sweeper.search.front import Front
from sweeper.spec.plan import Cell
from sweeper.store.checkpoints import CheckpointStore
from sweeper.store.entries import UNFINISHED, RunEntry
from sweeper.store.selection import offer


class WeightKeeper:
    def __init__(
        self,
        cells: Mapping[int, Cell],
        objectives: Sequence[str],
        store: CheckpointStore,
        runs: Sequence[RunEntry],
        closed: Collection[int] = (),
    ) -> None:
        """Starts from the ledger's runs. The `closed` cells have chosen their winners for good."""
        self._cells, self._store, self._closed = cells, store, closed
        self._fronts = {number: Front(objectives, cell.racers or 1) for number, cell in cells.items()}
        self._raced = {(run.cell, run.trial) for run in runs if run.phase == "race"}
        # The ended runs of trials that have runs to go.
        self._ended: dict[tuple[int, int], list[RunEntry]] = defaultdict(list)
        self._kept: dict[tuple[int, int], list[int]] = defaultdict(list)
        self._beaten: set[tuple[int, int]] = set()
        for run in runs:
            if run.state not in UNFINISHED:
                self.on_run_ended(run)

    def on_run_ended(self, ended: RunEntry) -> None:
        cell, trial = self._cells[ended.cell], (ended.cell, ended.trial)
        if ended.phase == "race":
            self._raced.add(trial)
        if (
            cell.trials == 1
            or ended.cell in self._closed
            or (ended.phase != "search" and trial in self._raced)
        ):
            return
        if trial in self._beaten:  # it was confirmed before the sweep was extended
            self._store.delete_weights([ended.id])
            return
        self._kept[trial].append(ended.id)
        if ended.phase == "confirm":
            return
        self._ended[trial].append(ended)
        # A failed run is tried again, and its trial may yet win.
        if len(runs := self._ended[trial]) == len(cell.search.seeds) and all(
            run.state != "failed" for run in runs
        ):
            for loser in offer(self._fronts[ended.cell], self._ended.pop(trial)):
                if (ended.cell, loser) not in self._raced:
                    self._beaten.add((ended.cell, loser))
                    self._store.delete_weights(self._kept.pop((ended.cell, loser)))
