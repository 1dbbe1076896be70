"""Rows of a table's file, which remember their numbers for messages."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainers.data.dataset import DataError
from trainers.data.readers.examples.coded import Coded
from trainers.data.readers.tables.formats.cells import Cells

Kind = Literal["numbers", "images", "text", "empty"]

ROWS_IN_A_BLOCK = 2**18


@dataclass(frozen=True)
class Rows:
    """Some rows of a file. A subclass reads each format. Cells are read from the spool on demand."""

    path: Path
    schema: pa.Schema
    cells: Cells
    positions: NDArray[np.int64]  # in the file, rising from 0, without the header and the empty rows
    lines: NDArray[np.int64] | None  # the line on which each row begins, if it is a text file

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, chosen: slice | NDArray[Any]) -> Self:
        """Returns the rows chosen by a slice, a mask or ascending indices."""
        return replace(self, positions=self.positions[chosen])

    def where(self, chosen: NDArray[np.bool_]) -> Self:
        return self if chosen.all() else self[chosen]

    def blocks(self, size: int = ROWS_IN_A_BLOCK) -> Iterator[Self]:
        return (self[start : start + size] for start in range(0, len(self), size))

    @property
    def numbers(self) -> NDArray[np.int64]:
        """Each row's number, as messages show it."""
        return self.positions if self.lines is None else self.lines[self.positions]

    def place(self, row: int) -> str:
        if self.lines is None:
            return f"Row {self.positions[row]} (from 0) of {self.path}"
        return f"Line {self.lines[self.positions[row]]} of {self.path}"

    def has(self, name: str) -> bool:
        return bool(self.schema.get_field_index(name) >= 0)

    def field(self, name: str) -> pa.Field:
        if not self.has(name):
            raise DataError(
                f"{self.path} lacks the column `{name}`, which the first file has. "
                "Add it, or list the file in benchmark.ignore."
            )
        return self.schema.field(name)

    def column(self, name: str) -> Any:
        field = self.field(name)
        return pa.chunked_array(self.cells.arrays(field, self.positions), field.type)

    def with_constant(self, name: str, text: str) -> Self:
        self.cells.add_constant(name, text)
        return replace(self, schema=self.schema.append(pa.field(name, pa.string())))

    def values(self, name: str) -> Coded[Any]:
        """Returns a column's cells as Python's values."""
        column = self.column(name)
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        try:
            encoded = pc.dictionary_encode(column, null_encoding="encode").combine_chunks()
        except pa.ArrowNotImplementedError:  # as for lists
            return Coded(column.to_pylist(), np.arange(len(column)))
        return Coded(encoded.dictionary.to_pylist(), encoded.indices.to_numpy())

    def names(self, column: str) -> Coded[Any]:
        """Returns a column of labels or groups."""
        return self.values(column)

    def kind(self, name: str) -> Kind:
        raise NotImplementedError

    def for_numbers(self, names: Sequence[str]) -> Self:
        """Prepares `as_numbers` for these columns. A text file must find its decimal sign."""
        return self

    def as_numbers(self, name: str) -> NDArray[np.float64]:
        """Returns [rows, 1], or more for a column of lists. A gap is NaN."""
        raise NotImplementedError

    def images(self, column: str) -> Iterator[Any]:
        """Yields each row's bytes, or Hugging Face's `bytes` and `path`."""
        raise DataError(f"{self.path} holds no images in the column `{column}`, as the first file does.")

    def declared_labels(self) -> list[str]:
        """Returns the columns that the file says hold classes."""
        return []

    def declared_index(self) -> list[str]:
        return []


def rows_at(parts: Sequence[Rows], numbers: NDArray[np.int64]) -> list[Rows]:
    """Returns some rows of several parts. `numbers` rise, and count through all the parts."""
    starts = np.cumsum([0, *map(len, parts)])
    bounds = np.searchsorted(numbers, starts)
    return [
        parts[index][numbers[bounds[index] : bounds[index + 1]] - starts[index]]
        for index in np.flatnonzero(np.diff(bounds)).tolist()
    ]


def place_among(parts: Sequence[Rows], row: int) -> str:
    """Says where a row is in the files. `row` counts through all parts."""
    return rows_at(parts, np.array([row]))[0].place(0)
