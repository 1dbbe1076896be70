"""Finds the cells of a sweep whose streams have grown, and lets them go on or says why they cannot."""

from collections import Counter
from collections.abc import Collection, Mapping

from sweeper.errors import BadInput
from sweeper.scheduling import staleness
from sweeper.scheduling.continuing import CannotGoOn, CellGrowth, Continuation, lengthens
from sweeper.spec.plan import Cell, Plan
from sweeper.store.continued import choices
from sweeper.store.home import SweepFolder
from sweeper.store.ledger import Ledger

_MOST_REASONS = 20


class LongerStreams:
    """The cells whose streams have grown. Create it before the transaction that enrols the plan."""

    def __init__(
        self,
        plan: Plan,
        planned: Mapping[int, Cell],
        ledger: Ledger,
        folder: SweepFolder,
        fingerprints: Mapping[str, str],
    ) -> None:
        self._ledger, self._name = ledger, plan.settings.name
        self._continuation = Continuation(plan, ledger, folder.checkpoints)
        self._known = {entry.number: entry for entry in ledger.cells()}
        self._planned = {number: cell for number, cell in planned.items() if number in self._known}
        self._earlier_data: dict[str, str] = ledger.get("data", {})
        self.cells = self._with_longer_streams(fingerprints)
        started = {run.cell for run in staleness.kept_runs(ledger, folder)} if self.cells else set()
        self.unstarted = self.cells - started  # these are simply planned anew
        self.obstacles: dict[int, str] = {}
        self._growths: dict[int, CellGrowth] = {}
        for number in sorted(self.cells & started):
            try:
                self._growths[number] = self._continuation.growth_of(planned[number], self._known[number])
            except CannotGoOn as error:
                self.obstacles[number] = str(error)

    def _with_longer_streams(self, now: Mapping[str, str]) -> set[int]:
        """Returns the cells whose spec asks for more tasks, or whose groups may have grown."""
        then, found = self._earlier_data, set()
        for number, cell in self._planned.items():
            old, benchmark = self._known[number], cell.confirm.typical.benchmark
            has_other_data = then.get(benchmark.data_key) not in (None, now.get(benchmark.data_key))
            if (benchmark.has_groups and has_other_data) or (
                cell.identity != old.identity and lengthens(cell, old)
            ):
                found.add(number)
        models = {name: fingerprint for name, fingerprint in then.items() if name.startswith("the model ")}
        return found - staleness.with_changed_data(self._planned, models, now).keys()

    def refuse_obstacles(self, redone: Collection[int], names: Mapping[int, str]) -> None:
        by_reason: dict[str, list[str]] = {}
        for number in (each for each in self.obstacles if each not in redone):
            by_reason.setdefault(self.obstacles[number], []).append(names[number])
        lines = [
            f"{first}{f' and {len(others)} more' * bool(others)}: {reason}."
            for reason, (first, *others) in by_reason.items()
        ]
        if lines:
            raise BadInput(
                f"The sweep `{self._name}` exists, and its stream differs from it. "
                "Its winners cannot go on:\n  "
                + "\n  ".join(lines[:_MOST_REASONS])
                + "\nNothing was changed. `--redo stale` tunes and trains these cells anew, and lets any "
                "others go on. Another --name starts afresh."
            )

    def refuse_longer_searches(
        self, redone: Collection[int], names: Mapping[int, str], widened: Collection[int], races_more: bool
    ) -> None:
        """Raises if a continued cell's search is extended: new trials would not compare with the old."""
        for number in sorted({*choices(self._ledger), *self._growths}.difference(redone)):
            cell = self._planned[number]
            if number in widened or cell.trials > self._known[number].trials or (races_more and cell.racers):
                raise BadInput(
                    f"The search of {names[number]} of `{self._name}` cannot be extended, as its winner "
                    "goes on to a longer stream than its other trials have learned. "
                    f"`--redo {number}` tunes it anew."
                )

    def enter(self, cells: Mapping[int, Cell], cleared: Collection[int]) -> list[str]:
        """Makes the winners pending, and returns notes for the user. Call it inside the transaction."""
        self._continuation.keep_histories(cells.values(), self._earlier_data.values())
        going = [growth for number, growth in self._growths.items() if number not in cleared]
        for growth in going:
            growth.enter(self._ledger)
        return [f"{count} cell(s) {what}." for what, count in Counter(map(str, going)).items()]

    def hand_over_states(self) -> None:
        """Gives each continuing run its kept state as a checkpoint. Call it after the transaction."""
        try:
            self._continuation.hand_over_states()
        except CannotGoOn as error:
            raise BadInput(
                f"The sweep `{self._name}` cannot go on, as {error}. `--redo CELL` trains a cell anew."
            ) from error
