"""A checksum for each example of a dataset with groups, to tell added data from changed data."""

import io
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Self
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from trainers.data.dataset import DataError, Dataset, Examples, Label
from trainers.data.mapped import in_blocks, rows_in_a_block

Checksums = NDArray[np.uint64]


@dataclass(frozen=True)
class History:
    """The checksums of a dataset. Each array holds the training examples first, then the test examples."""

    names: NDArray[np.str_]  # of the groups
    groups: NDArray[np.int64]  # [examples]
    checksums: Checksums  # [examples]: of the input and the label
    tested: NDArray[np.bool_]  # [examples]
    file_order: NDArray[np.int64]  # [examples]: each one's rank in the user's files

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        groups, splits = dataset.groups, (dataset.train, dataset.test)
        assert groups
        members = np.concatenate([groups.train, groups.test])
        ranks = np.arange(len(members))
        if places := [each.places for each in splits if each.places]:
            files = sorted({file for each in places for file in each.files})
            numbers = [np.searchsorted(files, each.files)[each.file_numbers] for each in places]
            rows = np.concatenate([each.rows for each in places])
            ranks[np.lexsort((rows, np.concatenate(numbers)))] = np.arange(len(members))
        return cls(
            np.array([str(name) for name in groups.names]),
            members,
            np.concatenate([_checksums(each, dataset) for each in splits]),
            np.arange(len(members)) >= len(groups.train),
            ranks,
        )

    def to_bytes(self) -> bytes:
        np.savez(file := io.BytesIO(), **{each.name: getattr(self, each.name) for each in fields(self)})
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self | None:
        """Reads a history. Returns None if the file is damaged."""
        try:
            with np.load(io.BytesIO(content)) as arrays:
                return cls(*(arrays[each.name] for each in fields(cls)))
        except (BadZipFile, EOFError, KeyError, ValueError):
            return None

    def unchanged_tasks(self, now: Self, tasks: Sequence[Label], dataset: Dataset) -> int:
        """Returns how many of these groups are still the same: all, or all but a last one that has grown.

        Args:
            now: The history of `dataset`.

        Raises:
            DataError: Any other change. The message names the first example that differs.
        """
        for task, (old, new) in enumerate(zip(self._members(tasks), now._members(tasks), strict=True)):
            before, after = self.checksums[old], now.checksums[new]
            if np.array_equal(before, after) and np.array_equal(self.tested[old], now.tested[new]):
                continue
            if task == len(tasks) - 1 and _contains(after, before):
                return task
            difference = self._first_difference(old, now, new, dataset)
            raise DataError(f"the data of task {task} (`{tasks[task]}`) has changed: {difference}")
        return len(tasks)

    def _members(self, tasks: Sequence[Label]) -> Iterator[NDArray[np.int64]]:
        order = np.argsort(self.groups, kind="stable")
        starts = np.searchsorted(self.groups[order], np.arange(len(self.names) + 1))
        members = dict(zip(self.names.tolist(), np.split(order, starts[1:-1]), strict=True))
        return (members.get(str(name), order[:0]) for name in tasks)

    def _first_difference(
        self, old: NDArray[np.int64], now: Self, new: NDArray[np.int64], dataset: Dataset
    ) -> str:
        if not len(new):
            return "all its examples are gone"
        old, new = old[self.file_order[old].argsort()], new[now.file_order[new].argsort()]
        shared = min(len(old), len(new))
        counts = f"It had {len(old):,} examples, and now has {len(new):,}. " * (len(old) != len(new))
        for index in np.flatnonzero(self.checksums[old[:shared]] != now.checksums[new[:shared]])[:1]:
            return f"the first that differs is {dataset.place_of(new[index])}. {counts}".rstrip(". ")
        if len(new) > shared:
            return f"{dataset.place_of(new[shared])} is new, and only the last task may gain examples"
        if len(old) > shared:
            return f"the {len(old) - shared:,} example(s) after {dataset.place_of(new[-1])} are gone"
        for index in np.flatnonzero(self.tested[old] != now.tested[new])[:1]:
            split = "test" if now.tested[new[index]] else "training"
            return f"{dataset.place_of(new[index])} has moved to the {split} data"
        return f"its examples, from {dataset.place_of(new[0])} on, come in another order"


def _contains(whole: Checksums, part: Checksums) -> bool:
    """Returns whether each value occurs in `whole` at least as often as in `part`."""
    values, needed = np.unique(part, return_counts=True)
    ordered = np.sort(whole)
    found = np.searchsorted(ordered, values, "right") - np.searchsorted(ordered, values, "left")
    return bool((found >= needed).all())


def _checksums(examples: Examples, dataset: Dataset) -> Checksums:
    """Returns each example's checksum.

    Classes and targets are hashed by name, as a new class may change the numbers of the others.
    """
    inputs = np.fromiter(_input_checksums(examples), np.uint64, len(examples.labels))
    if examples.targets is None:
        names = dataset.names or range(int(examples.labels.max(initial=0)) + 1)
        return inputs + _factors(names)[examples.labels]
    for column, factor in zip(examples.targets.T, _factors(dataset.target_names), strict=True):
        bits = (column + 0.0).astype(np.float64).view(np.uint64)
        inputs += (bits ^ (bits >> np.uint64(32))) * factor  # a new label that is absent adds nothing
    return inputs


def _input_checksums(examples: Examples) -> Iterator[int]:
    for block in in_blocks(examples.inputs, rows_in_a_block(examples.inputs)):
        if block.dtype == object:
            yield from (zlib.crc32(text.encode(errors="backslashreplace")) for text in block)
        else:  # later rows may change the type in which a table is held
            yield from map(zlib.crc32, np.ascontiguousarray(block, np.float64 if block.ndim == 2 else None))


def _factors(names: Sequence[Label]) -> Checksums:
    """Returns an odd number of 64 bits for each name."""
    hashes = [zlib.crc32(str(name).encode(errors="backslashreplace")) for name in names]
    return np.array(hashes, np.uint64) * np.uint64(0x9E3779B97F4A7C15) | np.uint64(1)
