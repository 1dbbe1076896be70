"""Turns a table's columns into a network's inputs, as an encoding describes it.

Exported models carry a copy of this file, so it may import only the standard library and NumPy.

An encoding is a JSON list with an entry for each column, in the order of the inputs:

    {"name": "temp", "kind": "number", "fill": 0.2, "indicator": true}
    {"name": "vector", "kind": "list", "width": 768}
    {"name": "shop", "kind": "category", "width": 14, "spare": 12, "inputs": {"Leeds": [0], "Oslo": [1]}}

A number is one input, which is `fill` for a gap. With `indicator`, a second input is 1 for a gap. A category
sets the listed inputs to 1, and an unknown category sets none. The last `spare` inputs are shared by the
categories that have no input of their own.
"""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

Column = dict[str, Any]

GAP = ""  # the category of a missing value
GAPS_AMONG_NUMBERS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "?", "-", ".")  # in any case
# pandas reads these as missing. They count as one category, so that a file and its data frame agree.
_GAPS_AMONG_CATEGORIES = {"NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "<NA>", "NaT"}
_ANSWERS = {"yes": "yes", "true": "yes", "no": "no", "false": "no"}
_NUMERAL = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")


def encode(encoding: Sequence[Column], table: Any) -> NDArray[np.float32]:
    """Returns the inputs, [rows, inputs], for a data frame, a pyarrow table or a dict of columns.

    Raises:
        ValueError: A column is missing, or holds a value that does not suit it.
    """
    blocks = []
    for column in encoding:
        name = column["name"]
        cells = _cells(table, name)
        if column["kind"] == "category":
            blocks.append(category_inputs(column, [category_name(cell) for cell in cells]))
        elif column["kind"] == "list":
            blocks.append(_lists(cells, name, column["width"]))
        else:
            blocks.append(
                number_inputs(column, np.array([_number(cell, name) for cell in cells], np.float32))
            )
    return np.hstack(blocks)


def number_inputs(column: Column, values: NDArray[np.float32]) -> NDArray[np.float32]:
    """Returns the inputs for a numeric column. `values` is [rows], with NaN for a missing value."""
    gaps = np.isnan(values)
    filled = np.where(gaps, np.float32(column["fill"]), values)
    return np.column_stack([filled, gaps]) if column["indicator"] else filled[:, None]


def category_inputs(column: Column, categories: Sequence[str]) -> NDArray[np.float32]:
    inputs = np.zeros((len(categories), column["width"]), np.float32)
    for row, category in enumerate(categories):
        inputs[row, column["inputs"].get(category, [])] = 1
    return inputs


def category_name(cell: Any) -> str:
    """Returns one name for all the forms that files and data frames give a value: 3, 3.0 and "03" are "3"."""
    text = unicodedata.normalize("NFC", str(cell)).strip().removesuffix(" 00:00:00")
    if text in _GAPS_AMONG_CATEGORIES:
        return GAP
    if _NUMERAL.fullmatch(text):
        digits = f"{Decimal(text):f}"
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    return _ANSWERS.get(text.lower(), text)


def input_names(encoding: Sequence[Column]) -> list[str]:
    """Returns a name for each input. A spare input keeps its name when later categories take it."""
    names = []
    for column in encoding:
        name = column["name"]
        if column["kind"] == "category":
            own = column["width"] - column["spare"]
            in_order = sorted(column["inputs"], key=column["inputs"].get)
            names += [f"{name}={category}" for category in in_order[:own]]
            names += [f"{name}: spare {place}" for place in range(column["spare"])]
        elif column["kind"] == "list":
            names += [f"{name}[{place}]" for place in range(column["width"])]
        else:
            names += [name, f"{name} is missing"] if column["indicator"] else [name]
    return names


def are_flags(encoding: Sequence[Column]) -> list[bool]:
    """Returns for each input whether it stands for a category or a gap, and so is 0 or 1."""
    flags = []
    for column in encoding:
        if column["kind"] == "number":
            flags += [False, True] if column["indicator"] else [False]
        else:
            flags += [column["kind"] == "category"] * column["width"]
    return flags


def _cells(table: Any, name: str) -> list[Any]:
    try:
        column = table[name]
    except KeyError:
        raise ValueError(f"The column `{name}` is missing.") from None
    return list(column.to_pylist() if hasattr(column, "to_pylist") else column)


def _number(cell: Any, name: str) -> float:
    text = str(cell).strip().lower()
    if text in GAPS_AMONG_NUMBERS:
        return np.nan
    try:
        number = float(text == "true") if text in ("true", "false") else float(cell)
    except (TypeError, ValueError):
        raise ValueError(f"The column `{name}` takes numbers, and has {cell!r}.") from None
    if abs(number) > float(np.finfo(np.float32).max):
        raise ValueError(f"The column `{name}` has {number:g}, which is too large.")
    return number


def _lists(cells: list[Any], name: str, width: int) -> NDArray[np.float32]:
    problem = f"The column `{name}` takes a list of {width} numbers in each row, without gaps."
    try:
        values = np.array(cells, np.float32).reshape(len(cells), width)
    except (TypeError, ValueError):
        raise ValueError(problem) from None
    if not np.isfinite(values).all():
        raise ValueError(problem)
    return values
