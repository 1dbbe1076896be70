"""Images, or a table's rows, that stay in a file, and are mapped into memory a batch at a time."""

import math
import mmap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

# Linux reads no more than this ahead for one request, on some disks.
_ADVICE_BYTES = 2**17
# Reading one row may map a whole huge page of 2 MiB.
_MAPPED_BYTES, _MAPPED_ROWS = 2**24, 32
_MAPPED_SPAN = 2**26
_VALUES_IN_A_BLOCK = 2**22

_copies: dict[str, Path] = {}  # local copies of files, by the file's name, which is a hash of its content


@dataclass(frozen=True)
class ArrayFile:
    """A `.npy` file of uint8 images, or of float32 rows."""

    path: Path  # on the machine that decoded them
    offset: int
    shape: tuple[int, ...]  # [n, channels, height, width], or [n, features]
    dtype: str = "uint8"

    @property
    def example_bytes(self) -> int:
        return math.prod(self.shape[1:]) * np.dtype(self.dtype).itemsize

    @property
    def size(self) -> int:
        return self.offset + self.shape[0] * self.example_bytes

    def use_copy(self, copy: Path) -> None:
        """Makes this process read the array from `copy` from now on."""
        _copies[self.path.name] = copy

    def read(self, rows: NDArray[np.int64]) -> NDArray[Any]:
        examples = np.empty((len(rows), *self.shape[1:]), self.dtype)
        self.prefetch(rows)  # so that the disk gets all requests at once
        self._read_into(examples, rows)
        return examples

    def _read_into(self, examples: NDArray[Any], rows: NDArray[np.int64]) -> None:
        """Reads rows into a buffer. Each mapping serves only a few rows, or rows that lie close together."""
        each, half = self.example_bytes, len(rows) // 2
        if (
            len(rows) > min(_MAPPED_ROWS, max(1, _MAPPED_BYTES // each))
            and np.ptp(rows) * each > _MAPPED_SPAN
        ):
            self._read_into(examples[:half], rows[:half])
            self._read_into(examples[half:], rows[half:])
        else:
            examples[:] = np.frombuffer(self._mapping(), self.dtype, offset=self.offset).reshape(self.shape)[
                rows
            ]

    def prefetch(self, rows: NDArray[np.int64]) -> None:
        """Asks the operating system to read these rows into its cache, and returns at once."""
        if not len(rows):
            return
        starts, mapping = self.offset + np.sort(rows) * self.example_bytes, self._mapping()
        ends = starts + self.example_bytes
        gaps = starts[1:] - ends[:-1] >= mmap.PAGESIZE  # adjacent rows are requested together
        for first, end in zip(
            starts[np.r_[True, gaps]].tolist(), ends[np.r_[gaps, True]].tolist(), strict=True
        ):
            for start in range(first - first % mmap.PAGESIZE, end, _ADVICE_BYTES):
                mapping.madvise(mmap.MADV_WILLNEED, start, min(_ADVICE_BYTES, end - start))

    def _mapping(self) -> mmap.mmap:
        """Maps the file anew. A lasting mapping would count every page it touched as our memory."""
        path = _copies.get(self.path.name, self.path)
        try:
            with path.open("rb") as file:
                return mmap.mmap(file.fileno(), self.size, access=mmap.ACCESS_READ)
        except (FileNotFoundError, ValueError) as error:
            raise OSError(f"{path} was deleted or cut short while in use. Run the command again.") from error


@dataclass(frozen=True, eq=False)
class MappedInputs:
    """Some of a file's examples. Indexing by rows reads them, as an array. A pickle holds no values."""

    file: ArrayFile
    rows: NDArray[np.int64]

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.file.dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.rows), *self.file.shape[1:])

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: int | slice | NDArray[Any]) -> NDArray[Any]:
        rows = np.asarray(self.rows[chosen])
        return self.file.read(rows.ravel()).reshape(*rows.shape, *self.file.shape[1:])

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return (self[row] for row in range(len(self)))

    def prefetch(self, chosen: slice | NDArray[Any]) -> None:
        self.file.prefetch(self.rows[chosen])

    def part(self, chosen: slice | NDArray[Any]) -> Self:
        return replace(self, rows=self.rows[chosen])


Inputs = NDArray[Any] | MappedInputs


def part_of(inputs: Inputs, chosen: slice | NDArray[Any]) -> Inputs:
    """Returns the chosen inputs. Memory-mapped inputs stay mapped."""
    return inputs.part(chosen) if isinstance(inputs, MappedInputs) else inputs[chosen]


def rows_in_a_block(inputs: Inputs) -> int:
    return max(1, _VALUES_IN_A_BLOCK // math.prod(inputs.shape[1:]))


def in_blocks(inputs: Inputs, rows: int) -> Iterator[NDArray[Any]]:
    for start in range(0, len(inputs), rows):
        if isinstance(inputs, MappedInputs):
            inputs.prefetch(slice(start + rows, start + 2 * rows))
        yield inputs[start : start + rows]
