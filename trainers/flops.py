"""Counts floating-point operations: two for each multiply-add of a product, a convolution or attention.

torch's operators are counted by `ops.counting`. The functions here are for work that torch does not see, such
as our own kernels, and for work that a pack does differently from a run that is alone.
"""

import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field

from torch import Tensor


@dataclass(slots=True)
class Tally:
    """A count of operations. A run is charged an equal share of `of_pack`, plus its entry in `by_run`."""

    of_pack: int = 0
    by_run: Counter[int] = field(default_factory=Counter)

    def of_runs(self, runs: int) -> list[int]:
        return [self.of_pack // runs + self.by_run[run] for run in range(runs)]


class _Current(threading.local):
    tally: Tally | None = None  # None while nothing is counted


current = _Current()


def add(operations: int) -> None:
    """Counts work that was done for all runs of the pack together."""
    if tally := current.tally:
        tally.of_pack += operations


def add_by_run(operations: Sequence[int]) -> None:
    """Counts work that differs between runs. A recorded step cannot use this."""
    if tally := current.tally:
        tally.by_run.update(dict(enumerate(operations)))


def so_far() -> int:
    """Returns the operations that have been counted for the whole pack so far."""
    return current.tally.of_pack if current.tally else 0


@contextmanager
def counted_in(tally: Tally | None) -> Iterator[None]:
    before, current.tally = current.tally, tally
    try:
        yield
    finally:
        current.tally = before


def uncounted() -> AbstractContextManager[None]:
    return counted_in(None)


@contextmanager
def counted_times(times: int) -> Iterator[None]:
    """Charges the work in the block `times` times, as it is done once for that many runs."""
    before = so_far()
    yield
    add((times - 1) * (so_far() - before))


@contextmanager
def in_part(used: Tensor) -> Iterator[None]:
    """Charges each run for the share of a padded batch's work that its row of `used` marks."""
    before = so_far()
    yield
    if work := so_far() - before:
        add(-work)
        add_by_run([work * own // used.numel() for own in used.sum(1).tolist()])
