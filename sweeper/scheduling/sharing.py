"""Decides which packs share a GPU worker. A CPU worker has one pack at a time."""

import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from sweeper.scheduling.workforce import Workforce
from sweeper.store.entries import PackEntry
from trainers import Footprint

# More packs than this only wait for each other, on the host and on the card.
MOST_PACKS_IN_A_WORKER = 16
_PACKS_CONSIDERED = 64  # from the front of the backlog


@dataclass(frozen=True)
class _Placed:
    worker: int
    pack: PackEntry


class Sharing:
    """Knows which worker has which packs."""

    def __init__(self, footprint_of: Callable[[PackEntry], Footprint]) -> None:
        self._footprint_of = footprint_of
        self._footprints: dict[int, Footprint] = {}  # by pack
        self._placed: dict[int, _Placed] = {}  # by pack
        self._new_worker = itertools.count()
        self._suspects: set[int] = set()  # runs that may have brought down a worker, and so train alone
        self._gpu_bytes = math.inf  # a limit on the estimates, once they have proved too low

    @property
    def workers(self) -> int:
        """The number of workers that have a pack."""
        return len({each.worker for each in self._placed.values()})

    def place(self, pack: PackEntry, beside: int | None) -> None:
        """Gives the pack to the worker that has the pack `beside`, or to a new worker."""
        worker = next(self._new_worker) if beside is None else self._placed[beside].worker
        self._placed[pack.id] = _Placed(worker, pack)

    def remove(self, pack: int) -> None:
        del self._placed[pack]
        self._footprints.pop(pack, None)

    def neighbours(self, pack: int) -> list[int]:
        return [each.id for each in self._worker_with(pack) if each.id != pack]

    def has_room(self, beside: int) -> bool:
        """Returns whether the worker that has this pack may take another at all."""
        held = self._worker_with(beside)
        return len(held) < MOST_PACKS_IN_A_WORKER and all(map(self._may_share, held))

    def first_that_fits(
        self, waiting: Iterable[PackEntry], beside: int, workforce: Workforce
    ) -> PackEntry | None:
        """Returns the first waiting pack that the worker has memory for.

        A GPU holds one dataset at a time.
        """
        held = [self._footprint(each) for each in self._worker_with(beside)]
        on_card = min(workforce.gpu_bytes or 0, self._gpu_bytes) - sum(each.gpu_bytes for each in held)
        on_host = math.inf if workforce.host_bytes is None else workforce.host_bytes
        on_host -= sum(each.host_bytes for each in held)
        for pack in filter(self._may_share, itertools.islice(waiting, _PACKS_CONSIDERED)):
            needs = self._footprint(pack)
            if (
                needs.data_key == held[0].data_key
                and needs.gpu_bytes <= on_card
                and needs.host_bytes <= on_host
            ):
                return pack
        return None

    def suspect(self, pack: PackEntry, out_of_memory: bool) -> None:
        """Makes a pack's runs train alone, after a fault in its turn has ended a shared worker."""
        self._suspects.update(pack.runs)
        if out_of_memory:
            self._gpu_bytes = sum(self._footprint(each).gpu_bytes for each in self._worker_with(pack.id)) / 2

    def clear_suspicion(self, pack: PackEntry) -> None:
        self._suspects.difference_update(pack.runs)

    def _worker_with(self, pack: int) -> list[PackEntry]:
        worker = self._placed[pack].worker
        return [each.pack for each in self._placed.values() if each.worker == worker]

    def _may_share(self, pack: PackEntry) -> bool:
        return self._footprint(pack).pauses and self._suspects.isdisjoint(pack.runs)

    def _footprint(self, pack: PackEntry) -> Footprint:
        if pack.id not in self._footprints:
            self._footprints[pack.id] = self._footprint_of(pack)
        return self._footprints[pack.id]
