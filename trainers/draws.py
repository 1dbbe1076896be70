"""A pack's random numbers while it learns. They are drawn for many steps at once where that saves time."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from trainers.ops.transfer import upload
from trainers.seeds import CPU, Seeds, generator
from trainers.step_inputs import step_input

Distribution = Literal["uniform", "normal"]
_SAMPLERS = {"uniform": torch.rand, "normal": torch.randn}
# Each block of draws is twice as large as the one before, up to these limits.
_NUMBERS_IN_A_BLOCK = 2**19  # for each seed
_ORDERS_IN_A_BLOCK, _PLACES_IN_A_BLOCK = 256, 2**22


class Draws:
    """A pack's random numbers, with one stream for each purpose. The streams restart with each task.

    Args:
        device: Where numbers are drawn, if not on the pack's device. `CPU` gives every device the same ones.
    """

    def __init__(self, seeds: Seeds, device: torch.device | None = None) -> None:
        self.seeds = seeds
        self.device = device or seeds.device
        self.begin_task(0)

    def begin_task(self, task: int) -> None:
        self._task = task
        self._streams: dict[str, _RandomStream] = {}
        self._saved: dict[str, Any] = {}  # from a checkpoint: streams that have not been used since

    def state(self) -> dict[str, Any]:
        """Returns the streams' states, for a checkpoint within a task.

        Each purpose has a list: the device type, each run's generator state and, on a GPU, the position
        in the block that was drawn from that state.
        """
        saved = dict(self._saved)
        for purpose, stream in self._streams.items():
            states, *block = stream.state()
            of_runs = self.seeds.spread(torch.stack(states).to(self.seeds.device))
            saved[purpose] = [stream.generators[0].device.type, of_runs, *block]
        return saved

    def load_state(self, state: dict[str, Any]) -> None:
        self._streams, self._saved = {}, dict(state)

    def uniform(self, purpose: str, *shape: int) -> Tensor:
        """Returns uniform numbers in [0, 1), as [runs, *shape]."""
        return self.seeds.spread(self.uniform_by_seed(purpose, *shape))

    def uniform_by_seed(self, purpose: str, *shape: int) -> Tensor:
        return step_input(partial(self._numbers, "uniform", purpose, shape)).contiguous()

    def normal(self, purpose: str, *shape: int) -> Tensor:
        """Returns standard normal numbers, as [runs, *shape]."""
        return self.seeds.spread(step_input(partial(self._numbers, "normal", purpose, shape)).contiguous())

    def seeds_for(self, purpose: str) -> list[int]:
        """Returns a new seed for each run, for code that can only use torch's global stream."""
        drawn = [int(torch.randint(2**62, (), generator=each)) for each in self.streams(purpose)]
        fresh = dict(zip(self.seeds.distinct, drawn, strict=True))
        return [fresh[seed] for seed in self.seeds.of_runs]

    def shuffle(self, purpose: str, examples: Tensor, size: int | None = None) -> Tensor:
        """Returns each row of [seeds or runs, n] in a new order, or the first `size` of that order."""
        order = step_input(partial(self.next_order, purpose, examples.shape[1], size))
        return examples.gather(1, self.seeds.match(order.to(examples.device), examples))

    def next_order(self, purpose: str, count: int, size: int | None = None) -> Tensor:
        """Returns [seeds, size]: the start of a new permutation of `count`, the same on every device.

        Within a step, call it through `step_input`.
        """
        size = count if size is None else min(size, count)
        return self._stream(purpose, CPU).order(count, size, self.seeds.device)

    def streams(self, purpose: str, device: torch.device = CPU) -> list[torch.Generator]:
        """Returns a generator for each distinct seed, positioned just after the last number used."""
        return self._stream(purpose, device).settled()

    def _numbers(self, distribution: Distribution, purpose: str, shape: tuple[int, ...]) -> Tensor:
        return upload(self._stream(purpose, self.device).numbers(distribution, shape), self.seeds.device)

    def _stream(self, purpose: str, device: torch.device) -> "_RandomStream":
        if purpose not in self._streams:
            generators = [generator(seed, purpose, self._task, device=device) for seed in self.seeds.distinct]
            stream = self._streams[purpose] = _RandomStream(generators)
            if purpose in self._saved:
                kind, states, *block = self._saved.pop(purpose)
                stream.load_state(kind, self.seeds.condense(states).cpu(), *block)
        return self._streams[purpose]


@dataclass
class _Block:
    """Draws that were made ahead of their use."""

    kind: Distribution | int  # the distribution of the numbers, or the length of the permutations
    values: Tensor  # [seeds, numbers], or [orders, seeds, size]
    start: list[Tensor]  # the generators' states before it was drawn
    used: int = 0


class _RandomStream:
    """One purpose's generator for each seed.

    On a CPU, drawing ahead does not change the numbers. On a GPU the numbers depend on the blocks'
    lengths, so those lengths must depend only on the run's own requests, and not on its pack.
    """

    def __init__(self, generators: list[torch.Generator]) -> None:
        self.generators = generators
        self._device = generators[0].device
        self._block: _Block | None = None

    def numbers(self, distribution: Distribution, shape: tuple[int, ...]) -> Tensor:
        """Returns random numbers as [seeds, *shape]."""
        count, block = math.prod(shape), self._block
        if self._device.type == "cpu" or not count:  # drawing ahead saves little on a CPU
            self.settled()
            return self._drawn(distribution, shape)
        if not block or block.kind != distribution or block.used + count > block.values.shape[1]:
            wanted = min(2 * block.values.shape[1], _NUMBERS_IN_A_BLOCK) if block else 0
            block = self._begin_numbers(distribution, count * max(wanted // count, 1))
        block.used += count
        return block.values[:, block.used - count : block.used].view(-1, *shape)

    def order(self, count: int, size: int, device: torch.device) -> Tensor:
        """Returns a permutation's start as [seeds, size]. It draws ahead, expecting equal requests."""
        block = self._block if self._block and self._block.kind == count else None
        if not block or block.used == len(block.values) or size > block.values.shape[2]:
            most = min(_ORDERS_IN_A_BLOCK, _PLACES_IN_A_BLOCK // max(count * len(self.generators), 1))
            orders = max(min(2 * len(block.values), most), 1) if block else 1
            longest = max(size, block.values.shape[2]) if block else size
            start = [each.get_state() for each in self.settled() if orders > 1]
            values = upload(_permutations(self.generators, orders, count, longest), device)
            block = self._block = _Block(count, values, start)
        block.used += 1
        order = block.values[block.used - 1]
        return order if size == order.shape[1] else order[:, :size]

    def settled(self) -> list[torch.Generator]:
        """Drops the block, rewinds the generators over any unused permutations, and returns them."""
        block, self._block = self._block, None
        if block and isinstance(block.kind, int) and block.used < len(block.values):
            for each, state in zip(self.generators, block.start, strict=True):
                each.set_state(state)
                _random_words(each, block.used * max(block.kind - 1, 0))
        return self.generators

    def state(self) -> list[Any]:
        if (block := self._block) and isinstance(block.kind, str):
            return [block.start, [block.kind, block.values.shape[1], block.used]]
        return [[each.get_state() for each in self.settled()]]

    def load_state(self, device_type: str, states: Tensor, block: list[Any] | None = None) -> None:
        for each, state in zip(self.generators, states, strict=True):
            if device_type == self._device.type:
                each.set_state(state.clone())
            else:  # another kind of generator, which must not repeat the task's first draws
                each.manual_seed(generator(0, state.tolist()).initial_seed())
        if block and device_type == self._device.type:
            distribution, length, used = block
            self._begin_numbers(distribution, length).used = used

    def _begin_numbers(self, distribution: Distribution, length: int) -> _Block:
        start = [each.get_state() for each in self.generators]
        self._block = _Block(distribution, self._drawn(distribution, (length,)), start)
        return self._block

    def _drawn(self, distribution: Distribution, shape: tuple[int, ...]) -> Tensor:
        drawn = [
            _SAMPLERS[distribution](shape, generator=each, device=self._device) for each in self.generators
        ]
        return torch.stack(drawn) if drawn[1:] else drawn[0].unsqueeze(0)


def _permutations(generators: list[torch.Generator], orders: int, count: int, size: int) -> Tensor:
    """Returns [orders, seeds, size]: the first `size` numbers of `orders` calls of `torch.randperm`."""
    rows = orders * len(generators)
    if rows <= size or size >= count - 1:
        drawn = [torch.randperm(count, generator=each)[:size] for _ in range(orders) for each in generators]
        return torch.stack(drawn).view(orders, len(generators), size)
    # `torch.randperm` is a Fisher-Yates shuffle from the front, with a random word for each swap.
    # So the first `size` swaps decide the first `size` numbers. They are made for all rows at once.
    words = np.stack(
        [_random_words(each, orders * (count - 1)).reshape(orders, -1)[:, :size] for each in generators], 1
    )
    places = np.arange(size)
    partners = places + words.reshape(rows, size) % (count - places)
    table, every_row = np.tile(np.arange(count, dtype=np.int32), (rows, 1)), np.arange(rows)
    for place, partner in enumerate(partners.T):
        table[every_row, partner], table[:, place] = table[:, place].copy(), table[every_row, partner]
    return torch.from_numpy(table[:, :size].astype(np.int64)).view(orders, len(generators), size)


def _random_words(source: torch.Generator, count: int) -> Any:
    """Returns the generator's next 32-bit words, as a numpy array."""
    pairs = torch.empty(count // 2, dtype=torch.long).random_(-(2**63), None, generator=source).numpy()
    words = np.zeros(count, np.uint32)
    words[: count - count % 2 : 2], words[1::2] = pairs >> 32, pairs
    if count % 2:  # the last word is never used, so the generator only has to skip it
        torch.rand((), generator=source, dtype=torch.float32)
    return words
