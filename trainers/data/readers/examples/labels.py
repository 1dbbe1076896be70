"""Turns inputs with labels, and groups, of any kind into a dataset in which both are counted from 0."""

import datetime
import math
import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainers.data.copies import copies_in, first_copies, must_repeat
from trainers.data.dataset import DataError, Dataset, Examples, Groups, Label
from trainers.data.mapped import Inputs, part_of
from trainers.data.places import Places
from trainers.data.readers.account import line
from trainers.data.readers.examples.coded import Coded, coded
from trainers.data.readers.examples.holdout import choose_test_data
from trainers.data.readers.examples.targets import NamedTargets


def clean_label(value: Any, where: str, what: str = "label") -> Label:
    """Returns a label in canonical form, so that `7`, `7.0` and `"7"` are one class."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str):
        value = unicodedata.normalize("NFC", value).strip()
        # "01" and "1" may be two classes.
        plain_number = value.isascii() and value.removeprefix("-").isdigit() and str(int(value)) == value
        value = int(value) if plain_number else value
    if value is None or value == "" or (isinstance(value, float) and math.isnan(value)):
        raise DataError(f"{where} has no {what}. Give it one, or remove it.")
    if isinstance(value, str):
        return value
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return int(value)
    message = f"{where} has the {what} {value!r}, but a {what} is a whole number or a name."
    if what == "label" and isinstance(value, float | Decimal | list):
        message += " If the labels are not classes, set `benchmark.problem` to `regression` or `multilabel`."
    raise DataError(message)


def clean_group(value: Any, where: str) -> Label:
    """Returns a group's name in canonical form. It may also be a date or a fraction, such as a dose."""
    if isinstance(value, Decimal):
        value = float(value)
    if isinstance(value, datetime.date):
        value = str(value).removesuffix(" 00:00:00")
    elif isinstance(value, float) and math.isfinite(value) and not value.is_integer():
        value = f"{value:.7g}"
    return clean_label(value, where, "group")


def labelled_dataset(
    inputs: Inputs,
    labels: Sequence[Label] | NamedTargets,
    training: int | None,
    peak: float = 255,
    groups: Sequence[Label] | None = None,
    source: str = "",
    notes: Sequence[str] = (),
    places: Places | None = None,
) -> Dataset:
    """Builds a dataset. Examples after the first `training` are test data; for None, see `choose_test_data`.

    For the dataset's `account`, `source` says where the splits come from, and `notes` are further lines.
    """
    targets, members = None, None
    if isinstance(labels, NamedTargets):
        targets, classes, names = labels, np.zeros(len(labels), np.int64), list[Label]([0])
    else:
        names = _class_names(labels := coded(labels), training)
        classes = _numbered(labels, names)
    if groups:
        group_names = sorted((groups := coded(groups)).present(), key=rising)
        members = _numbered(groups, group_names)
    firsts = first_copies(inputs)
    train: Any = slice(training)
    test: Any = slice(training, None)
    if training is None:
        test, inseparable = choose_test_data(inputs, classes, members, firsts)
        train, source = (
            ~test,
            "every fifth" + " of each class" * (not targets) + " in each group" * bool(groups),
        )
    else:
        inseparable = must_repeat(inputs)
    copies = copies_in(firsts[train], firsts[test], inseparable)
    del firsts
    splits = [
        Examples(
            part_of(inputs, chosen),
            classes[chosen],
            targets.values[chosen] if targets else None,
            places and places[chosen],
        )
        for chosen in (train, test)
    ]
    counts = f"{len(splits[0].labels):,} training and {len(splits[1].labels):,} test examples"
    account = [f"Splits: {counts} ({source})" if source else f"Splits: {counts}"]
    if targets:
        targets[train].require_variety()
    account += targets[train].account() if targets else _counted("Classes", names, classes[train])
    by_group = None if members is None else Groups(tuple(group_names), members[train], members[test])
    account += _counted("Groups", group_names, by_group.train) if by_group else []
    named = () if names == list(range(len(names))) else tuple(names)
    return Dataset(
        splits[0],
        splits[1],
        peak,
        names=named,
        groups=by_group,
        account=(*account, *notes),
        copies=copies,
        target_names=targets.names if targets else (),
    )


def _class_names(labels: Coded[Label], training: int | None) -> list[Label]:
    names = sorted(labels[:training].present(), key=lambda label: (isinstance(label, str), label))
    if len(names) < 2:
        raise DataError(f"The training data needs at least two classes, and has {len(names)}.")
    if strays := set(labels.present()) - set(names):
        raise DataError(
            f"The test data has the class `{min(strays, key=str)}`, which the training data lacks."
        )
    return names


def _numbered(values: Coded[Label], names: list[Label]) -> NDArray[np.int64]:
    numbers = {name: number for number, name in enumerate(names)}
    return values.mapped(numbers.__getitem__, np.int64)


def _counted(heading: str, names: list[Label], members: NDArray[np.int64]) -> list[str]:
    sizes = np.bincount(members, minlength=len(names))
    return line(heading, (f"{name} ({size:,})" for name, size in zip(names, sizes, strict=True)), most=10)


def rising(name: Label) -> tuple[bool, list[Any], str]:
    """Returns a sort key that puts numbers before names, and `site2` before `site10`."""
    text = str(name)
    if re.fullmatch(r"-?[0-9]+([.,][0-9]+)?", text):
        return False, [Decimal(text.replace(",", "."))], text
    pieces = re.split(r"([0-9]+)", text)
    return True, [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)], text
