"""Chooses which of a class's training examples become validation data."""

import math

import numpy as np
import torch
from torch import Tensor

from trainers.data.benchmark import Benchmark
from trainers.data.dataset import DataError, Dataset, DatasetInfo

# CORe50 films an object for 15 seconds. One second lies between the training and the validation frames.
_GAP_SHARE = 1 / 15


def training_size(benchmark: Benchmark, info: DatasetInfo, label: int, source: int | None) -> int:
    """Returns how many examples of a class are left to train on, in one group or recording, or in all."""
    if info.recordings:
        recordings = info.recordings if source is None else [info.recordings[source]]
        return sum(_training_frames(benchmark, sizes[label]) for sizes in recordings)
    size = (info.class_sizes if source is None else info.group_sizes[source])[label]
    if benchmark.stream == "time":
        return size - info.validation_sizes[source or 0][label]
    return size - held_out_size(benchmark, size, info.smallest_holdout(label, source or 0))


def _training_frames(benchmark: Benchmark, frames: int) -> int:
    held_out = held_out_size(benchmark, frames)
    return max(frames - held_out - math.ceil(frames * _GAP_SHARE), 1) if held_out else frames


def held_out_size(benchmark: Benchmark, size: int, smallest: int = 1) -> int:
    """Returns how many of a class's `size` examples are held out: none, or at least `smallest`."""
    if not benchmark.validation or size < 2 * smallest:
        return 0
    return min(max(round(size * benchmark.validation), smallest), size - smallest)


def _first_places(values: Tensor) -> Tensor:
    """Returns, for each value, the place at which it first occurs."""
    _, firsts, inverse = np.unique(values.numpy(), return_index=True, return_inverse=True)
    return torch.from_numpy(firsts[inverse])


class Holdout:
    """Chooses validation examples. It works on indices into `order`, the seed's shuffle of the rows."""

    def __init__(self, benchmark: Benchmark, dataset: Dataset, order: Tensor) -> None:
        self._benchmark, self._info, self._order = benchmark, dataset.info, order
        self._recordings = None if dataset.recordings is None else torch.tensor(dataset.recordings)[order]
        # Each example gets the index of the first example with the same input.
        self._inputs = (
            order.argsort()[torch.tensor(dataset.copies.originals)[order]] if dataset.copies else None
        )
        self._sets = self._inputs  # the sets of copies that stay together
        if self._inputs is not None and dataset.groups and benchmark.keeps_groups_apart:
            self._sets = _first_places(self._inputs + len(order) * torch.tensor(dataset.groups.train)[order])
        self._has_copies = None if self._sets is None else self._sets.bincount()[self._sets] > 1

    def divide(self, members: Tensor, label: int, source: int | None) -> tuple[Tensor, Tensor]:
        """Divides a class's examples, given as ascending indices, into training and held-out ones."""
        if self._recordings is not None:
            return self._split_in_time(members, self._recordings[members])
        count = held_out_size(self._benchmark, len(members), self._info.smallest_holdout(label, source or 0))
        # With many copies, hold out whole sets of them. With few, `unseen` simply drops the held-out ones.
        if self._has_copies is not None and 0 < count <= self._has_copies[members].sum():
            members = self._whole_sets_first(members, count)
        return members[count:].sort().values, members[:count]

    def _split_in_time(self, members: Tensor, recordings: Tensor) -> tuple[Tensor, Tensor]:
        """Holds out the end of each video, since neighbouring frames are nearly copies."""
        trained, held_out = [members[:0]], [members[:0]]
        for video in (members[recordings == each] for each in recordings.unique()):
            frames = video[self._order[video].argsort()]
            trained.append(frames[: _training_frames(self._benchmark, len(frames))])
            held_out.append(frames[len(frames) - held_out_size(self._benchmark, len(frames)) :])
        return torch.cat(trained).sort().values, torch.cat(held_out)

    def _whole_sets_first(self, members: Tensor, count: int) -> Tensor:
        """Reorders a class, so that as many whole sets of copies as fit into `count` come first."""
        assert self._sets is not None
        _, sets, sizes = self._sets[members].unique(return_inverse=True, return_counts=True)
        fits = []
        for size in sizes.tolist():
            fits.append(size <= count)
            count -= size * fits[-1]
        return members[(sets + len(sizes) * ~torch.tensor(fits)[sets]).argsort(stable=True)]

    def unseen(self, held_out: list[Tensor], trained: list[Tensor]) -> list[Tensor]:
        """Returns each task's held-out examples, except those with a copy in any task's training data."""
        if self._inputs is None:
            return held_out
        seen = torch.zeros(len(self._inputs), dtype=torch.bool)
        seen[self._inputs[torch.cat(trained)]] = True
        kept = [each[~seen[self._inputs[each]]] for each in held_out]
        for task, (before, after) in enumerate(zip(held_out, kept, strict=True)):
            if len(before) and not len(after):
                raise DataError(
                    f"Every validation example of task {task} has a copy that another class or group trains "
                    "on. Raise benchmark.validation, or remove the copies."
                )
        return kept
