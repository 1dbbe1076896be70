"""Reads the column names from a delimited file's first line, and detects a missing header."""

import unicodedata
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainers.data.dataset import DataError
from trainers.data.readers.choices import Choices
from trainers.data.readers.tables.formats import numerals

FIRST_LINE = "The first line must name the columns"
_SAMPLED_ROWS = 10_000
_FEWEST_FREE_TEXTS = 10  # fewer labels than this can all differ by chance


def column_names(path: Path, columns: list[Any], examples: NDArray[np.bool_], choices: Choices) -> list[str]:
    """Returns the names in the columns' first row. `examples` marks the rows that hold data."""
    names = [unicodedata.normalize("NFC", column[0].as_py()) for column in columns]
    rows = np.flatnonzero(examples)
    rows = rows[:: len(rows) // _SAMPLED_ROWS + 1]
    counted = names == list(map(str, range(len(names))))  # as pandas names columns by default
    if not (choices.header or counted) and len(rows) and _is_an_example(names, columns, rows):
        raise DataError(
            f"{path} begins with an example, and not with the columns' names. Set `benchmark.header: false` "
            "to call the columns by their numbers, from 0. If that line does name them, set it to `true`."
        )
    # pandas and R leave the index, which comes first, without a name.
    first_named = next((place for place, name in enumerate(names) if name), 0)
    if "" in names[first_named:] or len(names) < choices.fewest_columns:
        raise DataError(
            f"{path} has a column without a name. {FIRST_LINE}, all of them. Remove any title above it or, "
            "if the file has no such line, set `benchmark.header: false`."
        )
    return [name or f"Unnamed: {place}" for place, name in enumerate(names)]


def _is_an_example(names: list[str], columns: list[Any], rows: NDArray[np.intp]) -> bool:
    """Returns whether the first line is an example rather than a header.

    Numbers may name columns, such as wavelengths, but then the label's name is unlike its values.
    """
    alike = False
    for name, column in zip(names, columns, strict=True):
        values = column.take(rows)
        if numerals.is_number(name) or (name and pc.any(pc.equal(values, name)).as_py()):
            alike = True
        elif name and not _is_free_text(name, values):
            return False
    return alike


def _is_free_text(name: str, values: Any) -> bool:
    """Returns whether a column holds sentences or keys. Its first cell then cannot show if it is a header."""
    varied = numerals.kind_of([values]) == "text" and 2 * len(values.unique()) > len(values)
    return varied and (len(values) >= _FEWEST_FREE_TEXTS or " " in name)
