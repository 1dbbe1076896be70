"""Numbers as people and spreadsheets write them, in columns of text."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainers.data.column_encoding import GAPS_AMONG_NUMBERS
from trainers.data.dataset import DataError
from trainers.data.readers.tables.formats.rows import Kind

_USUAL_GAPS = pa.array(["", "NA", "N/A", "null", "NULL", "None", "?"])
_LONG_COLUMN = 10_000
_TRUTH = {"true": "1", "false": "0"}
_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}'’"  # between thousands


def _number(decimal: str, thousands: str) -> str:
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands}{_SPACES}][0-9]{{3}})+)"
    return f"[-+−]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"


_BY_DECIMAL_SIGN = {".": _number(".", ","), ",": _number(",", ".")}
_NUMBER = "|".join(_BY_DECIMAL_SIGN.values())
_FORMATTED_NUMBER = f'[-(\'$€£= "]*(?:{_NUMBER}|inf)[-)%$€£"{_SPACES}]*|true|false'


class Texts(NamedTuple):
    """Some cells of a column."""

    column: str
    cells: Any
    place: Callable[[int], str]

    def quote(self, row: int) -> str:
        return f"{self.place(row)} has {self.cells[row].as_py()!r} in the column `{self.column}`"


def is_number(text: str) -> bool:
    return bool(re.fullmatch(_NUMBER, text))


def kind_of(blocks: Iterable[Any]) -> Kind:
    """Returns whether a column is `empty`, `numbers` or `text`.

    A column that is mostly numbers counts as numbers, so that a typing error in it is reported.
    """
    present = numbers = 0
    for cells in blocks:
        if (plain := _plain(cells)) is not None:
            count = int(np.count_nonzero(~np.isnan(plain)))
            present, numbers = present + count, numbers + count
        else:
            cells = cells.filter(~_is_missing(cells))
            present, numbers = present + len(cells), numbers + int(_matches(cells, _FORMATTED_NUMBER).sum())
    return "empty" if not present else "numbers" if 2 * numbers >= present else "text"


def as_names(texts: list[str]) -> list[Any]:
    """Returns a column's distinct texts as names. Among numbers, `7.0` is 7 and `NA` is missing."""
    present = [text for text in texts if text.lower() not in GAPS_AMONG_NUMBERS]
    if not present or not all(map(is_number, present)):
        return texts
    wholes = list(map(_whole_number, present))
    names = dict(zip(present, present if None in wholes else wholes, strict=True))
    return [names.get(text) for text in texts]


def _whole_number(text: str) -> str | None:
    if re.fullmatch("-?[0-9]+(?:[.,](?:0{1,2}|0{4,}))?", text):  # `1.000` may be a thousand
        return re.sub("[.,]0+$", "", text)
    if re.fullmatch("-?[0-9](?:[.][0-9]+)?[eE][-+][0-9]{2}", text) and float(text).is_integer():
        return str(int(float(text)))
    return None


def as_numbers(texts: Texts, decimal: str) -> NDArray[np.float64]:
    """Parses the cells as numbers, with NaN for a missing value."""
    if decimal == "." and (plain := _plain(texts.cells)) is not None:
        return plain
    cells = pc.replace_substring_regex(_cleaned(texts), f"[+{_SPACES}{',' if decimal == '.' else '.'}]", "")
    cells = pc.replace_substring(pc.replace_substring(cells, ",", "."), "−", "-")
    return np.asarray(cells.cast(pa.float64()))


def _cleaned(texts: Texts) -> Any:
    """Returns the cells with null for a gap, and 1 or 0 for true or false. Raises for other non-numbers."""
    cells = texts.cells
    lower, missing = pc.utf8_lower(cells), _is_missing(cells)
    for word, digit in _TRUTH.items():
        cells = pc.if_else(pc.equal(lower, word), digit, cells)
    if len(bad := np.flatnonzero(~missing & ~_matches(cells, _NUMBER))):
        raise DataError(
            f"{texts.quote(bad[0])}, which is not a plain number. Write it as one, or list the column in "
            "benchmark.ignore. If it stands for a gap, leave the cell empty. If the column holds categories, "
            "list it in benchmark.categorical."
        )
    return pc.if_else(missing, None, cells)


def decimal_sign(all_texts: Callable[[], Iterator[Texts]], delimiter: str) -> str:
    """Returns a file's decimal sign. `all_texts` iterates over all of the file's numeric cells."""

    def not_plain() -> Iterator[Texts]:
        return (texts for texts in all_texts() if _plain(texts.cells) is None)

    def first_unlike(pattern: str, candidates: Iterator[Texts]) -> str | None:
        for texts in candidates:
            if len(rows := np.flatnonzero(~_matches(_cleaned(texts).fill_null("0"), pattern))):
                return texts.quote(rows[0])
        return None

    if delimiter != ";" and not any(not_plain()):
        return "."
    with_comma = first_unlike(_BY_DECIMAL_SIGN["."], not_plain())
    with_point = first_unlike(_BY_DECIMAL_SIGN[","], all_texts())
    if with_comma and with_point:
        raise DataError(f"{with_comma}, with a decimal comma. {with_point}, with a point. Use one sign.")
    if with_comma or with_point:
        return "," if with_comma else "."
    # Semicolons separate the columns where the comma is the decimal sign.
    usual, other = (",", ".") if delimiter == ";" else (".", ",")
    if unclear := first_unlike(f"[^{other}]*", all_texts()):
        raise DataError(
            f"{unclear}, where `{other}` may mark decimals or thousands. Save the file with commas "
            "between the columns, decimal points, and no thousands separators."
        )
    return usual


def _plain(cells: Any) -> NDArray[np.float64] | None:
    """Parses numbers in the plain form that programs write, which is fast. Returns None for others."""
    numbers = _cast(cells)
    return _cast(pc.if_else(pc.is_in(cells, _USUAL_GAPS), None, cells)) if numbers is None else numbers


def _cast(cells: Any) -> NDArray[np.float64] | None:
    with suppress(pa.ArrowInvalid):
        if len(cells) > _LONG_COLUMN:  # pyarrow is slow to fail on many words
            cells[:16].cast(pa.float64())
        return np.asarray(cells.cast(pa.float64()))
    return None


def _is_missing(texts: Any) -> NDArray[np.bool_]:
    return np.asarray(pc.is_in(pc.utf8_lower(texts), pa.array(GAPS_AMONG_NUMBERS)), dtype=bool)


def _matches(texts: Any, pattern: str) -> NDArray[np.bool_]:
    return np.asarray(pc.match_substring_regex(texts, f"^(?:{pattern})$", ignore_case=True), dtype=bool)
