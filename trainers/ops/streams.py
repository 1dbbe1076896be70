"""Lets one thread train several packs on one GPU: each pack takes short turns, on a CUDA stream of its own.

A turn only queues kernels. The card works them off while the other packs have their turns.
"""

import contextvars
import random
import time
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

import numpy as np
import torch

from trainers.ops.cpu.native import clock

Result = TypeVar("Result")

# A turn ends after this much of the host's time, or after this many steps.
_HOST_SECONDS_OF_A_TURN, _MOST_STEPS_IN_A_TURN = 0.008, 64
# Turns shrink to about this much of the card's time, because reading a result back waits for the queue.
_CARD_SECONDS_OF_A_TURN = 0.03
_MOST_TURNS_QUEUED = 2

# torch caches freed memory by stream, and has only 32 streams to hand out. So they are used again.
_idle_streams: dict[torch.device, list[torch.cuda.Stream]] = defaultdict(list)


def run_to_end(steps: Generator[Any, None, Result]) -> Result:
    """Runs a generator to its end, and returns its return value."""
    try:
        while True:
            next(steps)
    except StopIteration as end:
        result: Result = end.value
        return result


def in_turns(
    steps: Generator[None, None, Result],
    settings: Callable[[], AbstractContextManager[object]],
    device: torch.device,
    seed: int,
) -> Generator[bool, None, Result]:
    """Runs the steps a few at a time. Yields True after a turn, and False while the GPU is behind.

    Each turn enters `settings()`, and has the pack's own stream, context variables and global random state,
    which starts from `seed`. On a CPU nothing is gained by taking turns, so all steps are taken at once.
    """
    if device.type == "cpu":
        with settings():
            return run_to_end(steps)

    queue, context = _Queue(device), contextvars.copy_context()
    random_state = _RandomState.seeded(seed, device)

    def take_turn() -> None:
        deadline = time.monotonic() + _HOST_SECONDS_OF_A_TURN
        with torch.cuda.stream(queue.stream), settings():
            for _ in range(queue.steps_in_a_turn):
                next(steps)
                if time.monotonic() > deadline:
                    break

    try:
        while True:
            while queue.is_full():
                yield False
            random_state.restore()
            context.run(take_turn)
            random_state = _RandomState(device)
            queue.end_turn()
            yield True
    except Exception as end:
        # Wait for the pack's kernels, as they may read shared tensors that are freed once the pack ends.
        queue.stream.synchronize()
        if not isinstance(end, StopIteration):
            raise
        result: Result = end.value
        return result
    finally:
        _idle_streams[device].append(queue.stream)
        context.run(steps.close)


@contextmanager
def keeping_random_state(device: torch.device) -> Iterator[None]:
    """Restores the global random state afterwards, as a turn leaves its pack's state in place."""
    before = _RandomState(device)
    try:
        yield
    finally:
        before.restore()


class TimeShares:
    """Divides the wall time: a pack is charged its own turns, and an equal part of the time between turns."""

    def __init__(self) -> None:
        self._seconds: dict[int, float] = {}  # by pack
        self._charged_until = clock()
        self._in_turn = 0

    def join(self, pack: int) -> None:
        self._charge(list(self._seconds))
        self._seconds[pack] = 0.0

    def leave(self, pack: int) -> None:
        del self._seconds[pack]

    @contextmanager
    def turn_of(self, pack: int) -> Iterator[None]:
        self._charge(list(self._seconds))
        self._in_turn = pack
        try:
            yield
        finally:
            self._charge([pack])

    def clock(self) -> float:
        """Returns the seconds charged so far to the pack whose turn it is."""
        return self._seconds[self._in_turn] + clock() - self._charged_until

    def _charge(self, packs: list[int]) -> None:
        now = clock()
        for pack in packs:
            self._seconds[pack] += (now - self._charged_until) / len(packs)
        self._charged_until = now


class _Queue:
    """A stream, and the turns on it that the card has not finished."""

    def __init__(self, device: torch.device) -> None:
        self.stream = _idle_streams[device].pop() if _idle_streams[device] else torch.cuda.Stream(device)
        self.steps_in_a_turn = 1
        self._turns: deque[torch.cuda.Event] = deque()
        self._last_turn_ended = time.monotonic()
        self._waited = 0.0  # since then, for the card

    def is_full(self) -> bool:
        while self._turns and self._turns[0].query():
            self._turns.popleft()
        if len(self._turns) < _MOST_TURNS_QUEUED:
            return False
        self._waited = time.monotonic() - self._last_turn_ended
        return True

    def end_turn(self) -> None:
        """Ends a turn, and adapts the next one's length to how long this one waited for the GPU."""
        self._turns.append(self.stream.record_event())
        if self._waited > _CARD_SECONDS_OF_A_TURN:
            self.steps_in_a_turn = max(self.steps_in_a_turn // 2, 1)
        elif self._waited < _CARD_SECONDS_OF_A_TURN / 4:
            self.steps_in_a_turn = min(self.steps_in_a_turn * 2, _MOST_STEPS_IN_A_TURN)
        self._last_turn_ended, self._waited = time.monotonic(), 0.0


class _RandomState:
    """The state of the global generators of Python, NumPy and torch, which users' code may draw from."""

    def __init__(self, device: torch.device) -> None:
        self._python, self._numpy, self._torch = (
            random.getstate(),
            np.random.get_state(),
            torch.get_rng_state(),
        )
        # A CUDA graph keeps the state object that it was captured with. So packs swap objects, not values.
        self._cuda = _cuda_generator().graphsafe_get_state() if device.type == "cuda" else None

    @classmethod
    def seeded(cls, seed: int, device: torch.device) -> "_RandomState":
        random.seed(seed)
        np.random.seed(seed % 2**32)
        if device.type == "cuda":
            _cuda_generator().graphsafe_set_state(torch.Generator(device).manual_seed(seed))
        torch.default_generator.manual_seed(seed)
        return cls(device)

    def restore(self) -> None:
        random.setstate(self._python)
        np.random.set_state(self._numpy)
        torch.set_rng_state(self._torch)
        if self._cuda is not None:
            _cuda_generator().graphsafe_set_state(self._cuda)


def _cuda_generator() -> torch.Generator:
    index = torch.cuda.current_device()  # this starts CUDA, and so creates the generators
    return torch.cuda.default_generators[index]
