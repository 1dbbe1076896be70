"""Turns a watched step into a call that repeats it: a CUDA graph on a GPU, and the tape itself on a CPU."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

from trainers.ops.cuda.graphs import GraphPool, free_unused_graphs
from trainers.ops.tape import Tape

SWITCH = "SWEEPER_CUDA_GRAPHS"  # the environment variable that turns recording off, if it is 0
# Replaying on a CPU copies each of torch's results once more, and reuses none of the step's memory. Beyond
# these limits, that costs more than Python did.
_MOST_COPIED_BYTES, _MOST_HELD_BYTES = 2**21, 2**25
_as_on_a_gpu = ContextVar("as_on_a_gpu", default=False)


@contextmanager
def recording_as_on_a_gpu() -> Iterator[None]:
    """Makes a CPU record everything that a GPU would, however slowly. It is meant for checks."""
    token = _as_on_a_gpu.set(True)
    try:
        yield
    finally:
        _as_on_a_gpu.reset(token)


def records_everything(device: torch.device) -> bool:
    """Returns whether all work is recorded, as on a GPU. A CPU records only small built-in steps."""
    return device.type != "cpu" or _as_on_a_gpu.get()


def may_be_any(mask: Tensor) -> bool:
    """Returns `mask.any()`, or True where steps are recorded, as a recorded step cannot read the mask."""
    return records_everything(mask.device) or bool(mask.any())


class Graphs:
    """The recorded steps of one pack."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._pool: GraphPool | None = None
        self.switched_on = os.environ.get(SWITCH) != "0"
        # The number of eager steps before a recording. A GPU's libraries set themselves up in them. On a CPU
        # they keep short tasks from paying for a recording.
        self.warm_up = 2 if records_everything(device) else 24
        # How far a replayed step may differ, as a share of its change. A GPU may add in another order each
        # time.
        self.tolerance = 1e-2 if records_everything(device) else 0.0

    def new_tape(self) -> Tape:
        limits = None if records_everything(self._device) else (_MOST_COPIED_BYTES, _MOST_HELD_BYTES)
        return Tape(self._device, self._device.type == "cpu", limits)

    def record(self, tape: Tape, work: Callable[[], None]) -> Callable[[], None]:
        """Returns the call that repeats the work, which the tape has just watched. No tensor changes."""
        if self._device.type == "cpu":
            return tape.replay
        self._pool = self._pool or GraphPool()
        return self._pool.capture(work)

    def release(self) -> None:
        """Frees all graphs. None may be replayed afterwards."""
        self._pool = None
        free_unused_graphs()
