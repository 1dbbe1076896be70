"""Random generators that depend on a seed and a purpose alone, never on a run's pack-mates."""

import hashlib
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from trainers import flops

CPU = torch.device("cpu")


def generator(seed: int, *purpose: object, device: torch.device | None = None) -> torch.Generator:
    digest = hashlib.blake2b(repr((seed, *purpose)).encode(), digest_size=8).digest()
    return torch.Generator(device).manual_seed(int.from_bytes(digest, "little"))


@contextmanager
def global_seed(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Seeds torch's global random stream within the block. Ordinary modules draw from that stream."""
    on_gpu = device.type == "cuda"
    with torch.random.fork_rng([device] if on_gpu else []):
        torch.default_generator.manual_seed(seed)
        if on_gpu:
            torch.cuda.manual_seed(seed)
        yield


@contextmanager
def all_global_seeds(seed: int, device: torch.device) -> Iterator[None]:
    """Seeds the global streams of torch, NumPy and Python for one block, as a user's code may use any."""
    before = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed % 2**32)
    try:
        with global_seed(seed, device):
            yield
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])


def draw_seed(source: torch.Generator) -> int:
    return int(torch.randint(2**62, (), generator=source))


class Seeds:
    """The seeds of a pack's runs. What depends on the seed alone is made once per distinct seed."""

    def __init__(self, of_runs: Sequence[int], device: torch.device) -> None:
        self.distinct = list(dict.fromkeys(of_runs))
        self.of_runs = of_runs
        self.runs = len(of_runs)
        self.device = device
        self._index = torch.tensor([self.distinct.index(seed) for seed in of_runs], device=device)
        self._first_runs = torch.tensor([of_runs.index(seed) for seed in self.distinct], device=device)

    def spread(self, per_seed: Tensor) -> Tensor:
        """Expands [seeds, ...] to [runs, ...]. With one seed it returns a view, whose rows share memory."""
        if (rows := per_seed.shape[0]) == self.runs:
            return per_seed
        if rows == 1:
            return per_seed.expand(self.runs, *per_seed.shape[1:])
        return per_seed.index_select(0, self._index)

    def condense(self, per_run: Tensor) -> Tensor:
        """Reduces [runs, ...] to [seeds, ...], for values that depend on the seed alone."""
        return per_run.index_select(0, self._first_runs)

    def agree(self, per_run: Tensor) -> bool:
        """Returns whether runs of one seed have equal rows, so that `condense` loses nothing."""
        return len(self.distinct) == self.runs or torch.equal(self.spread(self.condense(per_run)), per_run)

    def match(self, per_seed: Tensor, other: Tensor) -> Tensor:
        """Returns `per_seed` with as many rows as `other`, which has one per seed or one per run."""
        return per_seed if per_seed.shape[0] == other.shape[0] else self.spread(per_seed)


def is_shared(x: Tensor) -> bool:
    """Returns whether all runs' rows of x share the same memory."""
    return x.shape[0] == 1 or x.stride(0) == 0


def map_shared(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Returns `function(x)`, computed only once if the runs share x."""
    if x.shape[0] == 1 or not is_shared(x):
        return function(x)
    with flops.counted_times(len(x)):
        result = function(x[:1])
    return result.expand(len(x), *result.shape[1:])


def concat_batches(parts: Sequence[Tensor]) -> Tensor:
    """Concatenates the parts along the batch axis. The runs share the result if they share every part."""
    if parts[0].shape[0] == 1 or not all(map(is_shared, parts)):
        return torch.cat(list(parts), dim=1)
    once = torch.cat([part[:1] for part in parts], dim=1)
    return once.expand(len(parts[0]), *once.shape[1:])
