"""Copies a sweep from its ledger to MLflow: new runs at once, and the table and report periodically."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing

from sweeper.dashboard.notes import progress_text
from sweeper.dashboard.table import CellTable
from sweeper.mirror.cells import CellCopies
from sweeper.mirror.experiment import open_experiments
from sweeper.mirror.front import FrontPage
from sweeper.mirror.pace import Pace
from sweeper.mirror.runs import RunCopies
from sweeper.mirror.summary import Drawing, Summary
from sweeper.store.entries import CellEntry, RunEntry
from sweeper.store.home import SweepFolder
from sweeper.store.ledger import Ledger
from sweeper.store.results import Results

# The shortest time between two refreshes, in seconds. A shorter sweep gets only its final table and report.
PROGRESS_PAUSE, TABLE_PAUSE, REPORT_PAUSE = 5, 10, 45
_SECONDS_PER_BATCH = 2


class Replica:
    def __init__(self, folder: SweepFolder, ledger: Ledger) -> None:
        self._name, self._folder, self._ledger = folder.name, folder, ledger
        experiments = open_experiments(folder, ledger.get("id"))
        self._batch = experiments.client.batch
        self._runs, self._table = RunCopies(experiments, folder), CellCopies(experiments)
        self._summary, self._front = Summary(experiments), FrontPage(experiments)
        self._cells: dict[int, CellEntry] = {}
        self._set_aside: set[int] = set()
        self._revision, self._laid_out = 0, False
        self._progress_pace = Pace(PROGRESS_PAUSE)
        # What an earlier command left may be wrong by now, as when a cell is trained anew.
        self._table_pace = Pace(TABLE_PAUSE, 0 if self._table.exists else TABLE_PAUSE)
        self._report_pace = Pace(REPORT_PAUSE, REPORT_PAUSE)
        self._drawing: Drawing | None = None
        self._drawn: object = None  # how far the sweep was when its report was last drawn

    def catch_up(self, is_cancelled: Callable[[], bool] = lambda: False) -> None:
        """Copies what is new, while the sweep runs."""
        self._run_periodic_jobs()
        for _ in self._copying():
            if is_cancelled():
                return
            self._run_periodic_jobs()  # readers should not have to wait for a long queue of runs

    def mark_stopped(self) -> None:
        """Does the least that keeps MLflow from showing the sweep as running. It draws no report."""
        self.close()
        results = Results(self._ledger)
        self._show_end(results)
        for _ in self._copying():
            pass

    def conclude(self) -> None:
        """Catches up, and adds what has to wait for the end of the sweep, when it is known which runs won."""
        self.close()
        results = Results(self._ledger, files=self._folder)
        with closing(Drawing(self._name, results)) as drawing:
            self._show_end(results)  # first, as a command that was interrupted waits only briefly
            is_drawn = False
            for runs_left in self._copying():
                if runs_left and not is_drawn and drawing.is_over:  # `ui` waits for the report
                    is_drawn = self._add_last_report(drawing, results)
            with self._batch():
                self._runs.add_joint_metrics(results)
                self._runs.mark_winners(results)
                self._runs.mark_stale(results)
            if not (is_drawn or self._add_last_report(drawing, results)):
                raise ChildProcessError("The report could not be drawn. mirror.log says why.")
        self._front.mark_concluded(results)

    def _show_end(self, results: Results) -> None:
        self._summary.add_ledger(self._ledger)
        self._summary.set_status("SCHEDULED" if "pending" in results.states else "FINISHED")
        self._show_table(results)
        self._announce(progress_text(results.states, driven=False))

    def _add_last_report(self, drawing: Drawing, results: Results) -> bool:
        """Waits for the drawing, and returns whether it succeeded."""
        if files := drawing.wait():
            self._summary.add_report(files)
            self._announce(progress_text(results.states, driven=False))
        return bool(files)

    def close(self) -> None:
        if self._drawing:
            self._drawing.close()
            self._drawing = None

    def _copying(self) -> Iterator[int]:
        """Copies the runs that have changed, a few seconds' worth at a time. Yields how many are left."""
        with self._ledger.transaction():
            # The new runs of a redone cell are shown all at once, when its old ones go.
            if (aside := self._ledger.cells_set_aside()) != self._set_aside:
                self._set_aside, self._revision, self._cells = aside, 0, {}
            runs = deque(self._ledger.runs_changed_since(self._revision))
            asked_for = self._ledger.get("metrics", [])
        if not self._revision:
            self._runs.keep_only({run.id for run in runs})
        while runs:
            with self._batch():
                deadline = time.monotonic() + _SECONDS_PER_BATCH
                while runs and time.monotonic() < deadline:
                    self._copy(runs.popleft(), asked_for)
            yield len(runs)

    def _copy(self, run: RunEntry, asked_for: list[str]) -> None:
        if run.cell not in self._cells:
            self._cells = {cell.number: cell for cell in self._ledger.cells(shown=True)}
        self._runs.copy(run, self._cells[run.cell], asked_for)
        self._revision = run.revision

    def _run_periodic_jobs(self) -> None:
        if self._table_pace.is_due:
            with self._table_pace.timed():
                results = Results(self._ledger, driven=True)
                self._show_table(results)
                self._runs.mark_stale(results)
        elif not self._laid_out:
            self._front.lay_out(CellTable(Results(self._ledger, driven=True)))
        self._laid_out = True
        self._keep_report_current()
        if self._progress_pace.is_due:
            with self._progress_pace.timed():
                self._summary.add_ledger(self._ledger)
                self._summary.set_status("RUNNING")
                states = self._ledger.count_states(driven=True)
                self._announce(progress_text(states, True, self._seconds_left()))

    def _show_table(self, results: Results) -> None:
        table = CellTable(results)
        with self._batch():
            self._table.copy(table)
        self._front.lay_out(table)

    def _keep_report_current(self) -> None:
        if self._drawing and self._drawing.is_over:
            if files := self._drawing.wait():
                self._summary.add_report(files)
            self._report_pace.end()  # ends the periodic job that started the drawing
            self.close()
        elif not self._drawing and self._report_pace.is_due:
            with self._report_pace.timed():
                states, left = self._ledger.count_states(driven=False), self._seconds_left()
                about_to_end = left is not None and left < REPORT_PAUSE
                if "complete" in states and states != self._drawn and not about_to_end:
                    results = Results(self._ledger, True, self._folder)
                    self._drawing, self._drawn = Drawing(self._name, results), states

    def _seconds_left(self) -> float | None:
        return (self._ledger.heartbeat() or {}).get("seconds_left")

    def _announce(self, progress: str) -> None:
        self._front.announce(progress, self._summary.id if self._summary.has_report else None)
