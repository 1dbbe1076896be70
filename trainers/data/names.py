"""Checks the order that a spec gives for classes or groups against their names in the data."""

import re
import unicodedata
from collections.abc import Sequence

from trainers.config.options import OptionError, unknown
from trainers.data.dataset import Label

_SHORTEST_WORD = 3  # shorter names may differ only in case on purpose, as `Co` and `CO` do
_USUAL_CLASS_SIZE = 10  # if another class is smaller than this, a class of one example is plausible
_SPREADSHEET_ERROR = re.compile(r"#(DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!)")
_MISSING_LABELS = ("NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "\\N")


def check_order(what: str, names: Sequence[Label], order: Sequence[Label] | None) -> None:
    """Checks `class_order` or `group_order` against the names in the data.

    `what` is `class` or `group`. An explicit order confirms names that would otherwise look doubtful.
    """
    key = f"benchmark.{what}_order"
    if order is None:
        _refuse_doubtful(key, what, names)
    for name in order or ():
        if name not in names:
            padded = [each for each in names if str(each).isdecimal() and int(each) == name]
            if padded:
                raise OptionError(key, f'a name with a leading zero must stand in quotes: "{padded[0]}"')
            raise OptionError(key, unknown(what, name, list(map(str, names))))


def refuse_stray_classes(names: Sequence[Label], sizes: Sequence[int]) -> None:
    """Raises if a class of one example looks like a typing error, or a row such as `Mean` or `Total`."""
    strays = [name for name, size in zip(names, sizes, strict=True) if size == 1]
    others = {name: size for name, size in zip(names, sizes, strict=True) if size > 1}
    if not strays or len(others) < 2:
        return
    among_numbers = isinstance(strays[0], str) and not any(isinstance(name, str) for name in others)
    if among_numbers or min(others.values()) >= _USUAL_CLASS_SIZE:
        raise OptionError(
            "benchmark.class_order",
            f"the class `{strays[0]}` has one training example, and may be a typing error or a row of "
            "totals. Remove that, or list the classes here, with or without it",
        )


def refuse_missing_labels(names: Sequence[Label]) -> None:
    """Raises if a label such as `NULL` may mark rows that have no label yet."""
    for name in (name for name in names if name in _MISSING_LABELS):
        raise OptionError(
            "benchmark.class_order",
            f"the label `{name}` may be a class, or mark rows that have no label. Remove those rows, or "
            "list the classes here, with or without it",
        )


def _refuse_doubtful(key: str, what: str, names: Sequence[Label]) -> None:
    if what == "class" and tuple(names[:4]) == (-1, 0, 1, 2):
        raise OptionError(
            key,
            "the label -1 may be a class, or mark examples without one. "
            f"List the classes here, with or without it, as in {list(names[1:])}",
        )
    for name in names:
        if _SPREADSHEET_ERROR.fullmatch(str(name)):
            raise OptionError(
                key, f"the {what} `{name}` is a spreadsheet's error. Correct or remove its rows"
            )
    if pair := spelt_alike(names):
        raise OptionError(
            key,
            f"`{pair[0]}` and `{pair[1]}` differ only in spelling. If they are one {what}, "
            "correct the data; if they are two, list them here with the others",
        )


def spelt_alike(names: Sequence[Label]) -> tuple[Label, Label] | None:
    """Returns two names that differ only in case, spacing or a final period, if there are any."""
    spellings: dict[str, Label] = {}
    for name in names:
        spaced = " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split())
        word = "".join(filter(str.isprintable, spaced)).rstrip(".")
        if len(word) >= _SHORTEST_WORD and spellings.setdefault(word, name) != name:
            return spellings[word], name
    return None
