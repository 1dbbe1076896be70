"""Cuts rows into the tasks of a time stream, and each task into training, validation and test data.

Every rule here looks only at a period and the periods before it. So when the data grows, the earlier tasks
stay as they were.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainers.data.copies import first_copies
from trainers.data.dataset import Copies, DataError, Dataset, Examples, Groups, Label
from trainers.data.dates import orders_in_time
from trainers.data.mapped import Inputs, part_of
from trainers.data.places import Places
from trainers.data.readers.account import line, listed
from trainers.data.readers.choices import CalendarPeriod, Period
from trainers.data.readers.examples.coded import Coded, coded
from trainers.data.readers.examples.targets import NamedTargets

FEWEST_ROWS = 5  # the fewest rows in a task, as its last fifth must hold a row


@dataclass(frozen=True)
class Times:
    """When each row happened."""

    instants: NDArray[Any]  # [rows]: anything that sorts in order of time
    local: NDArray[np.datetime64] | None  # [rows]: the time in the row's own zone. None for plain numbers
    source: str  # says where the times come from, and how they were read


@dataclass(frozen=True)
class Timeline:
    """The rows in order of time. All arrays have an entry for each row that belongs to a task."""

    order: NDArray[np.int64]  # the rows' numbers
    tasks: NDArray[np.int64]  # each row's task, in ascending order
    test: NDArray[np.bool_]
    validation: NDArray[np.bool_]
    names: tuple[str, ...]  # of the tasks
    account: tuple[str, ...]

    @property
    def first_training(self) -> NDArray[np.int64]:
        """The numbers of the first task's rows before its test data. Statistics may come only from these."""
        return np.asarray(self.order[(self.tasks == 0) & ~self.test])


def cut(times: Times | None, row_count: int, period: Period, validation: float) -> Timeline:
    """Cuts the rows into periods and splits. Without `times`, the rows are taken to be in time order."""
    order, how = _in_order(times, row_count)
    if isinstance(period, int):
        numbers = np.arange(row_count) // period
    else:
        assert times and times.local is not None
        # Clocks of different zones disagree. A period begins with its first row, and is never reopened.
        numbers = np.maximum.accumulate(_period_numbers(times.local[order], period))
    starts = np.flatnonzero(np.diff(numbers, prepend=numbers[0] - 1))
    ends, names, joined = [0], [], []
    for start, end in zip(starts.tolist(), [*starts[1:].tolist(), row_count], strict=True):
        if end - ends[-1] >= FEWEST_ROWS:
            first, last = (_name(int(numbers[row]), period) for row in (ends[-1], start))
            names.append(last if first == last else f"{first} to {last}")
            joined += names[-1:] * (first != last)
            ends.append(end)
    if not names:
        raise DataError(f"A task needs at least {FEWEST_ROWS} rows, and the data has {row_count}.")

    sizes = np.diff(ends)
    tested = sizes // FEWEST_ROWS
    held_out = np.round((sizes - tested) * validation).clip(int(validation > 0), sizes - tested - 1)
    tasks = np.repeat(np.arange(len(sizes)), sizes)
    rows_after = np.array(ends[1:])[tasks] - 1 - np.arange(len(tasks))  # in the same task
    test = rows_after < tested[tasks]
    account = [
        f"Time: {how}",
        *_describe_tasks(names, sizes.tolist()),
        *_describe_gaps(numbers[starts], period),
        *line(f"Periods joined, as a task needs {FEWEST_ROWS} rows", joined),
    ]
    if times:
        firsts, first_tested = (times.instants[order[rows]] for rows in (ends[:-1], ends[1:] - tested))
        tied = compress(names, firsts == first_tested)
        account += line("Periods split by the file's order, as their rows have equal times", tied)
    if waiting := row_count - ends[-1]:
        account.append(f"Rows left out: the last {waiting}, as a task needs {FEWEST_ROWS}")
    is_held_out = ~test & (rows_after < (tested + held_out)[tasks])
    return Timeline(order[: len(tasks)], tasks, test, is_held_out, tuple(names), tuple(account))


def require_files_in_order(files: Sequence[Path]) -> None:
    """Raises if the files' names leave their order in time unclear. It applies without a time column."""
    stems = [file.name.partition(".")[0] for file in files]
    patterns = {re.sub(r"\d", "0", str(file)) for file in files}
    if len(patterns) > 1 or (files[1:] and orders_in_time(stems) not in ([], [stems])):
        raise DataError(
            f"It is unclear in which order of time {listed(file.name for file in files)} follow each other. "
            "Name a column of times in benchmark.time, or number the files alike, as 001.csv and 002.csv."
        )


def _in_order(times: Times | None, row_count: int) -> tuple[NDArray[np.int64], str]:
    """Returns the rows' numbers in order of time, and says how that order was found."""
    if not times:
        return np.arange(row_count), "the order of the rows"
    earlier, later = times.instants[:-1], times.instants[1:]
    if (earlier <= later).all():
        return np.arange(row_count), times.source
    if (earlier >= later).all():  # then rows with equal times are taken to stand newest first, too
        return np.arange(row_count)[::-1], f"{times.source}; the newest row stands first"
    return times.instants.argsort(stable=True), f"{times.source}; the rows were sorted by it"


def _period_numbers(times: NDArray[np.datetime64], period: CalendarPeriod) -> NDArray[np.int64]:
    """Counts periods from the one that holds 1 January 1970, which was a Thursday."""
    unit, offset, length = {
        "day": ("D", 0, 1),
        "week": ("D", 3, 7),
        "month": ("M", 0, 1),
        "quarter": ("M", 0, 3),
        "year": ("M", 0, 12),
    }[period]
    return (times.astype(f"datetime64[{unit}]").astype(np.int64) + offset) // length


def _name(number: int, period: Period) -> str:
    if isinstance(period, int):
        return f"row {number * period + 1}"
    if period == "week":
        year, week, _ = np.datetime64(7 * number, "D").item().isocalendar()
        return f"{year}-W{week:02}"
    if period == "quarter":
        return f"{1970 + number // 4}-Q{number % 4 + 1}"
    unit: Any = {"day": "D", "month": "M", "year": "Y"}[period]
    return str(np.datetime64(number, unit))


def _describe_tasks(names: list[str], sizes: list[int]) -> list[str]:
    if not names[1:]:
        return [f"Periods: only {names[0]}"]
    smallest = sizes.index(min(sizes))
    rows = f"{sizes[0]:,} rows each"
    if max(sizes) > min(sizes):
        rows = f"{min(sizes):,} ({names[smallest]}) to {max(sizes):,} rows"
    first, last = names[0].split(" to ")[0], names[-1].split(" to ")[-1]
    return [f"Periods: {len(names):,}, from {first} to {last}, with {rows}"]


def _describe_gaps(present: NDArray[np.int64], period: Period) -> list[str]:
    gaps = [
        (_name(int(present[place]) + 1, period), _name(int(present[place + 1]) - 1, period))
        for place in np.flatnonzero(np.diff(present) > 1)
    ]
    texts = (first if first == last else f"{first} to {last}" for first, last in gaps)
    return line("Periods without rows, which make no task", texts)


def dataset_in_time(
    inputs: Inputs,
    labels: Sequence[Label] | NamedTargets,
    timeline: Timeline,
    peak: float = 255,
    notes: Sequence[str] = (),
    places: Places | None = None,
) -> Dataset:
    """Builds a dataset whose splits are in time order, from inputs and labels in the files' order."""
    order, test, train = timeline.order, timeline.test, ~timeline.test
    copies = _copies(first_copies(inputs)[order], timeline)  # before the splits take up memory too
    names: list[Label] = []
    if isinstance(labels, NamedTargets):
        targets, target_names = labels.values[order], labels.names
        classes, trained = np.zeros(len(order), np.int64), labels[order[train]]
        trained.require_variety()
        learned = trained.account()
    else:
        targets, target_names = None, ()
        names, classes, learned = _classes(coded(labels)[order], timeline)

    def examples(chosen: NDArray[np.bool_]) -> Examples:
        rows, own_targets = order[chosen], None if targets is None else targets[chosen]
        return Examples(part_of(inputs, rows), classes[chosen], own_targets, places and places[rows])

    splits = f"Splits: {train.sum():,} training and {test.sum():,} test examples (each period's last fifth)"
    return Dataset(
        examples(train),
        examples(test),
        peak,
        names=() if names == list(range(len(names))) else tuple(names),
        groups=Groups(
            timeline.names, timeline.tasks[train], timeline.tasks[test], timeline.validation[train]
        ),
        account=(splits, *timeline.account, *learned, *notes),
        copies=copies,
        target_names=target_names,
    )


def _classes(labels: Coded[Label], timeline: Timeline) -> tuple[list[Label], NDArray[np.int64], list[str]]:
    """Returns the classes' names, each row's class, and lines for the account.

    The first task's classes are sorted. Later ones follow as they appear, so that no number ever changes.
    """
    first_rows = dict(zip(labels.names, labels.first_places().tolist(), strict=True))
    names = sorted(labels.present(), key=first_rows.__getitem__)
    if len(names) < 2:
        raise DataError(f"The data needs at least two classes, and has only `{names[0]}`.")
    # Two classes are always sorted, as binary metrics take the second for the positive one.
    known = max(len(labels[: len(timeline.first_training)].present()), 2)
    names[:known] = sorted(names[:known], key=lambda label: (isinstance(label, str), label))
    numbers = {name: number for number, name in enumerate(names)}
    classes = labels.mapped(lambda name: numbers.get(name, -1), np.int64)
    sizes = np.bincount(classes[~timeline.test], minlength=len(names))
    first_tasks = timeline.tasks[[first_rows[name] for name in names]]
    later = (
        f"{name} ({timeline.names[task]})" for name, task in zip(names, first_tasks, strict=True) if task
    )
    account = line("Classes", (f"{name} ({size:,})" for name, size in zip(names, sizes, strict=True)), 10)
    return names, classes, account + line("Classes that first appear later", later)


def _copies(inputs: NDArray[np.int64], timeline: Timeline) -> Copies | None:
    """Marks the test examples whose input was trained on earlier. Equal `inputs` have equal numbers."""
    trained = np.flatnonzero(~timeline.test)
    first_trained = np.full(int(inputs.max()) + 1, len(inputs))
    np.minimum.at(first_trained, inputs[trained], trained)
    duplicates = first_trained[inputs[timeline.test]] < np.flatnonzero(timeline.test)
    return Copies(np.arange(len(trained)), duplicates) if duplicates.any() else None
