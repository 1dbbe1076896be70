"""The packs that wait for a worker. The ledger holds them too, so a resumed sweep forms the same ones."""

import math
import random
from collections import Counter, deque
from collections.abc import Collection, Sequence

from sweeper.store.entries import UNFINISHED, PackEntry, Position
from sweeper.store.ledger import Ledger


class Backlog:
    """The queue of waiting packs. Change it only inside a transaction. Splitting a pack loses no work."""

    def __init__(self, ledger: Ledger, largest: int | None) -> None:
        self._ledger = ledger
        self.packs: deque[PackEntry] = deque()
        # A resumed sweep may ask for smaller packs.
        for pack in reversed(ledger.packs()):
            if largest and len(pack.runs) > largest:
                self._cut(pack, largest)
            else:
                self.packs.appendleft(pack)

    def __bool__(self) -> bool:
        return bool(self.packs)

    def add(self, runs: Sequence[int], tasks_learned: int, until: int) -> None:
        self.packs.append(self._ledger.add_pack(runs, Position(tasks_learned), until))

    def put_back(self, pack: PackEntry) -> None:
        self._ledger.set_state(self._unfinished(pack), "pending")
        self.packs.appendleft(pack)

    def put_back_in_halves(self, pack: PackEntry) -> None:
        self._ledger.set_state(self._unfinished(pack), "pending")
        self._cut(pack, math.ceil(len(pack.runs) / 2))

    def put_back_without_checkpoints_of(self, pack: PackEntry, damaged: Collection[int]) -> None:
        runs = self._unfinished(pack)
        self._ledger.set_state(runs, "pending")
        whole, anew = [run for run in runs if run not in damaged], [run for run in runs if run in damaged]
        self._replace(pack, [(whole, pack.position), (anew, Position())])

    def bring_one_run_forward(self, failures: Counter[int]) -> bool:
        """Moves one run of the cell with the fewest failures to the front, as a pack of its own.

        Returns whether every waiting cell has had a failure.
        """
        packs = {run: pack for pack in self.packs for run in pack.runs}
        runs = [run for run in self._ledger.runs_by_id(packs) if run.state in UNFINISHED]
        random.Random(failures.total()).shuffle(runs)
        chosen = min(runs, key=lambda run: failures[run.cell])
        pack = packs[chosen.id]
        self.packs.remove(pack)
        others = [run for run in self._unfinished(pack) if run != chosen.id]
        self._replace(pack, [([chosen.id], pack.position), (others, pack.position)])
        return failures[chosen.cell] > 0

    def _cut(self, pack: PackEntry, size: int) -> None:
        runs = self._unfinished(pack)
        self._replace(
            pack, [(runs[first : first + size], pack.position) for first in range(0, len(runs), size)]
        )

    def _replace(self, pack: PackEntry, parts: list[tuple[list[int], Position]]) -> None:
        self._ledger.remove_pack(pack.id)
        self.packs.extendleft(
            reversed([self._ledger.add_pack(runs, position, pack.until) for runs, position in parts if runs])
        )

    def _unfinished(self, pack: PackEntry) -> list[int]:
        return [run.id for run in self._ledger.runs_by_id(pack.runs) if run.state in UNFINISHED]
