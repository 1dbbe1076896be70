"""Memories of past examples. They hold examples' numbers, and count the bytes that those would take."""

from functools import partial
from typing import Any, ClassVar, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from trainers.data.batches import shuffled
from trainers.data.stream import PADDING, Batch
from trainers.engine.method import Context, Method
from trainers.engine.state import Stateful
from trainers.ops.tape import refuse_to_record
from trainers.ops.transfer import Table
from trainers.step_inputs import HostCounter, step_input
from trainers.torch_private import version_of

_NEVER = 2**62  # the turn of an example that is not to be kept


class Memory(Stateful):
    unsaved = ("capacity", "per_class", "may_share", "_stream", "_draws", "_compared", "_by_seed", "_numbers")
    step_attributes: ClassVar[tuple[str, ...]] = ("_compared",)
    examples: Tensor  # [runs, slots]

    def __init__(self, method: Method | Context) -> None:
        self._stream, self._draws = method.stream, method.draws
        seeds = method.draws.seeds
        self.examples = torch.zeros(seeds.runs, 0, dtype=torch.long, device=seeds.device)
        self.may_share = True  # runs of one seed get one batch, for as long as their memories agree
        self._by_seed = True  # whether they agree
        self._compared: tuple[Tensor, int] | None = None  # `examples` and its version, when that was found

    def state(self) -> dict[str, Any]:
        """Returns the state to save, which includes a subclass's own attributes."""
        unsaved = {name for cls in type(self).__mro__ for name in vars(cls).get("unsaved", ())}
        return {name: value for name, value in vars(self).items() if name not in unsaved}

    @classmethod
    def blank(cls, pack: Any, recipe: Any) -> Self:
        return cls(pack, **recipe)

    def __len__(self) -> int:
        return self.examples.shape[1]

    def stored_bytes(self) -> int:
        return len(self) * self._stream.example_bytes

    def stored(self) -> Tensor:
        """Returns the examples' numbers: [runs, stored], or [seeds, stored] while a seed's runs agree."""
        return self._all_slots()[:, : len(self)]

    def sample(self, size: int) -> Batch:
        """Returns a training batch without repeats. It is smaller if the memory holds fewer examples."""
        return self.batch_at(self.slots(size))

    def slots(self, size: int) -> Tensor:
        """Returns random slots of the memory without repeats, as [seeds, size]."""
        return step_input(lambda: self._draws.next_order("replay", self._count(), size))

    def examples_at(self, slots: Tensor) -> Tensor:
        examples = self._all_slots()
        return examples.gather(1, self._draws.seeds.match(slots, examples))

    def _count(self) -> int:
        return len(self)

    def _all_slots(self) -> Tensor:
        if not self.may_share:
            return self.examples
        if not self._is_compared():
            self._by_seed = self._draws.seeds.agree(self.examples[:, : self._count()])
            self._compared = self.examples, version_of(self.examples)
        return self._draws.seeds.condense(self.examples) if self._by_seed else self.examples

    def _is_compared(self) -> bool:
        """Returns whether the runs' memories were compared after their last change.

        A comparison makes the host wait for a GPU.
        """
        known = self._compared
        return known is not None and known[0] is self.examples and known[1] == version_of(self.examples)

    def batch_at(self, slots: Tensor) -> Batch:
        return self._stream.fetch(self.examples_at(slots), training=True)


class BalancedMemory(Memory):
    """Shares its `capacity` evenly among the (task, class) pairs seen so far, or gives each `per_class`.

    Each example has a rank within its pair, and the lowest ranks are kept. So shares differ by one at most,
    and what a small class can't fill goes to the others. Among equal ranks the tasks take turns.
    In a problem without classes, each task is one pair.
    """

    checkpoint_kind = "balanced memory"
    balances_classes = True  # so `train.class_weights` counts earlier tasks as they are held here

    def __init__(
        self, method: Method | Context, capacity: int | None = None, per_class: int | None = None
    ) -> None:
        if (capacity is None) == (per_class is None):
            raise TypeError("a BalancedMemory takes either a `capacity` or a number `per_class`")
        super().__init__(method)
        self.capacity, self.per_class = capacity, per_class
        self.turns = self.examples.clone()  # rank · `_stride` + the place among its task's equals

    def recipe(self) -> dict[str, int | None]:
        return {"capacity": self.capacity, "per_class": self.per_class}

    def add_task(self, task: int) -> Tensor:
        """Stores a random choice of the task's training examples. It returns what `add` does."""
        examples = shuffled(self._stream.examples(task), self._draws, "memory")
        if self._stream.benchmark.overlap:  # a class may be here already, and its new examples queue behind
            examples = self._draws.seeds.spread(examples)
            both = self._stream.classes(torch.cat([self.examples, examples], dim=1))
            return self.add(examples, ranks_in_order(both)[:, len(self) :])
        ranks = ranks_in_order(self._stream.places(examples))
        return self.add(self._draws.seeds.spread(examples), self._draws.seeds.spread(ranks))

    def add(self, examples: Tensor, ranks: Tensor) -> Tensor:
        """Adds examples with their ranks, both [runs, n]. Rank 0 is the last of its class to be dropped.

        It returns where each stored example was before; a new one's place lies past the end.
        """
        self.turns, order = self._earliest(examples, ranks)
        self.examples = torch.cat([self.examples, examples], dim=1).gather(1, order)
        return order

    def largest_share(self, examples: Tensor) -> int:
        """Returns the most examples that one (task, class) pair would have after adding these."""
        turns, _ = self._earliest(examples, ranks_in_order(self._stream.places(examples)))
        return int(turns.max()) // self._stride + 1

    @property
    def _stride(self) -> int:
        """The most classes that are added at once."""
        benchmark = self._stream.benchmark
        return sum(benchmark.widths) if benchmark.overlap else max(benchmark.widths)

    def follow_longer_stream(self, old_widths: tuple[int, ...]) -> None:
        stride = max(old_widths)
        self.turns = self.turns // stride * self._stride + self.turns % stride

    def _earliest(self, examples: Tensor, ranks: Tensor) -> tuple[Tensor, Tensor]:
        padding = examples == PADDING
        rising, order = ranks.masked_fill(padding, ranks.max() + 1).contiguous().sort(dim=1, stable=True)
        among_equals = torch.arange(rising.shape[1], device=rising.device) - torch.searchsorted(
            rising, rising
        )
        new = rising.scatter(1, order, rising * self._stride + among_equals).masked_fill_(padding, _NEVER)
        turns, order = torch.cat([self.turns, new], dim=1).sort(dim=1, stable=True)
        counts = (turns < (self.per_class * self._stride if self.per_class else _NEVER)).sum(1)
        kept, *others = counts.clamp(max=self.capacity or _NEVER).unique().tolist()
        if others:
            raise ValueError("the runs' memories would differ in size, so they cannot share a pack")
        return turns[:, :kept].clone(), order[:, :kept]


def ranks_in_order(classes: Tensor) -> Tensor:
    """Returns, for classes of shape [rows, n], how many of the same class come before each."""
    return F.one_hot(classes).cumsum(1).gather(2, classes[:, :, None])[:, :, 0] - 1


class Reservoir(Memory):
    """Vitter's reservoir: all examples offered so far are equally likely to be in it.

    It can keep `width` numbers with each example. Its last slot is a bin for those that are turned away.
    """

    checkpoint_kind = "reservoir"
    offered = HostCounter()

    def __init__(self, method: Method | Context, capacity: int, width: int = 0) -> None:
        super().__init__(method)
        self.capacity = capacity
        self.examples = self.examples.new_zeros(len(self.examples), capacity + 1)
        self.values = torch.zeros(*self.examples.shape, width, device=self.examples.device)
        self.offered, self._numbers = 0, Table(self.examples.device)

    def recipe(self) -> dict[str, int]:
        return {"capacity": self.capacity, "width": self.values.shape[2]}

    def __len__(self) -> int:
        self._needs(self.capacity)
        return self._count()

    def __bool__(self) -> bool:
        self._needs(1)
        return self._count() > 0

    def stored_bytes(self) -> int:
        return super().stored_bytes() + self.values[0, : len(self)].nbytes

    def slots(self, size: int) -> Tensor:
        self._needs(size)
        return super().slots(size)

    def offer(self, batch: Batch, values: Tensor | None = None) -> None:
        """Offers each example of the batch for storing, with its `values` if the reservoir has a `width`."""
        size, seeds = batch.examples.shape[1], self._draws.seeds
        uniform = self._draws.uniform_by_seed("reservoir", size)
        slot = reservoir_slots(step_input(partial(self._number, size)), uniform, self.capacity)
        # Of several that draw one slot the last stays, as it would if they came one by one. All of them write
        # that one, so that the order of a GPU's writes does not matter.
        turn = torch.arange(size, device=slot.device).expand_as(slot)
        last = slot.new_zeros(len(slot), self.capacity + 1).scatter_reduce_(1, slot, turn, "amax")
        slot, stays = seeds.spread(slot), seeds.spread(last.gather(1, slot))
        still_known = self._is_compared() and (batch.by_seed or not self._by_seed)
        self.examples.scatter_(1, slot, batch.examples.gather(1, stays))
        if values is not None:
            values = self._stream.problem.at_full_width(values, batch.y)
            if (
                missing := values.shape[2] - self.values.shape[2]
            ) > 0:  # a language model's width is its data's
                self.values = F.pad(self.values, (0, missing))
            staying = values.gather(1, stays[:, :, None].expand_as(values))
            self.values.scatter_(1, slot[:, :, None].expand_as(values), staying)
        self._compared = (self.examples, version_of(self.examples)) if still_known else None

    def _count(self) -> int:
        offered: int = vars(self)["offered"]  # a step may read it here, as `_needs` guards each use
        return min(offered, self.capacity)

    def _needs(self, examples: int) -> None:
        """Keeps a step from being recorded until the memory holds this many examples."""
        if self._count() < min(examples, self.capacity):
            refuse_to_record("its memory is still filling")

    def _number(self, size: int) -> Tensor:
        """Counts `size` more offered examples, and returns their numbers, from 0."""
        self.offered += size
        return self._numbers.rows(self.offered - size, size)

    def sample_with_values(self, size: int) -> tuple[Batch, Tensor]:
        slots = self.slots(size)
        places = self._draws.seeds.spread(slots)[:, :, None].expand(-1, -1, self.values.shape[2])
        return self.batch_at(slots), self.values.gather(1, places)


def reservoir_slots(numbers: Tensor, uniform: Tensor, capacity: int) -> Tensor:
    """Returns each example's slot as [seeds, batch]. Slot `capacity` is for the rejected examples."""
    drawn = (uniform.double() * (numbers + 1)).long().clamp_(max=capacity)
    return torch.where(numbers < capacity, numbers, drawn)
