"""Checks features for values that cannot be trained on, and for columns that leak the label."""

from collections.abc import Collection, Sequence
from itertools import compress
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from trainers.data.dataset import DataError, Label
from trainers.data.readers.account import listed
from trainers.data.readers.examples.coded import coded

_SQUARE_OVERFLOWS = 1e19  # in float32
_ORDINARY = 1e12
# In fewer rows, measurements can look like a counter by chance.
_ROWS_OF_A_COUNTER, _ROWS_OF_A_KEY = 10, 30
_EXPECTED_REPEATS = 10
_FEWEST_SORTED_STEPS = 3
_LONGEST_CYCLE = 31  # a column that counts up to this many and restarts, like hours or days, is a feature
_FIRST_SAMPLE, _SECOND_SAMPLE = 256, 2**16  # these first rows rule out nearly every column cheaply
_ROWS_OF_A_FIT, _MOST_FITTED_COLUMNS = 2000, 500
_MOST_PARTS = 5  # an exact sum of more columns suggests synthetic data rather than a leak
_MOST_GAPS = 0.5  # the largest share of gaps in a column that takes part in a fit
_ROUNDING = 1e-5  # a share of the target's standard deviation


class Matrix(Protocol):
    """A table, with NaN for a gap, that is read only as `values[rows]` or `values[:, column]`."""

    def __len__(self) -> int: ...

    def __getitem__(self, chosen: Any, /) -> NDArray[Any]: ...


def first_unusable(values: NDArray[Any]) -> tuple[int, int, str] | None:
    """Returns the row, column and text of the first value in [rows, features] unfit for training."""
    if values.dtype.kind != "f" or not values.size:
        return None
    if float(values.min()) > -_SQUARE_OVERFLOWS and float(values.max()) < _SQUARE_OVERFLOWS:
        return None
    sizes = np.abs(values, dtype=np.promote_types(values.dtype, np.float32))
    # A column that is huge throughout is merely in small units, which `normalize` deals with.
    limits = np.where(np.median(sizes, axis=0) > _ORDINARY, np.finfo(np.float32).max, _SQUARE_OVERFLOWS)
    for row, column in np.argwhere(~(sizes <= limits))[:1].tolist():
        value = values[row, column]
        return row, column, f"{value:g}, too large to train on," if np.isfinite(value) else "no finite value"
    return None


def row_counters(values: Matrix, names: Sequence[str], rows: NDArray[np.int64]) -> list[str]:
    """Returns the columns that number the rows. They give the label away if the table was sorted by class.

    Args:
        values: [rows, features], in the order of the files.
        names: Each feature's column.
        rows: Each row's number in its file.
    """
    if len(values) < _ROWS_OF_A_COUNTER:
        return []
    start = values[:_FIRST_SAMPLE].astype(np.float64)
    varied = (np.diff(start, axis=0) != 0).mean(0) >= 0.8
    counters = []
    for index in np.flatnonzero(((start == start.round()) | np.isnan(start)).all(0) & varied).tolist():
        column, name = values[:, index].astype(np.float64, copy=False), names[index]
        present = ~np.isnan(column)
        if present.mean() < 0.8:
            continue
        column, row_steps = column[present], np.diff(rows[present])
        steps, span = np.diff(column), np.ptp(column) + 1
        distinct = (
            _are_distinct(column[:_SECOND_SAMPLE])
            and (column == column.round()).all()
            and _are_distinct(column)
        )
        # It may have gaps, start again in each file, or have been shuffled with the rows.
        counts = max((steps == each).mean() for each in (1, -1, row_steps)) >= 0.8
        sure = (distinct and (counts or span == len(column))) or (steps == row_steps).all()
        if sure and names.count(name) == 1:
            counters.append(name)
        elif sure or (counts and span > _LONGEST_CYCLE):
            raise _ambiguity_error([name], "counts the rows, at least in parts of the table")
        elif distinct and _may_be_a_key(steps, span):
            raise _ambiguity_error(
                [name], "has a whole number of its own for each row, as a row counter or a key has"
            )
    return counters


def _are_distinct(column: NDArray[Any]) -> bool:
    return len(np.unique(column)) == len(column)


def _may_be_a_key(steps: NDArray[Any], span: float) -> bool:
    """Returns whether distinct numbers are in order, or lie so close that measurements would repeat."""
    count = len(steps) + 1
    ordered = max((steps > 0).mean(), (steps < 0).mean()) >= 0.95
    return count >= _ROWS_OF_A_KEY and bool(ordered or count**2 / (2 * span) >= _EXPECTED_REPEATS)


def refuse_copies_of_the_label(
    values: Matrix, names: Sequence[str], labels: Sequence[Label], suspects: Collection[str] = ()
) -> None:
    """Raises if columns of the training rows reveal the label.

    `suspects` are columns that are named like labels, and may hold finer or coarser ones.
    """
    classes, sizes = _classes(labels)
    if len(sizes) < 2 or len(labels) < 2 * len(sizes):
        return
    sample = slice(None, None, max(1, len(labels) // _FIRST_SAMPLE))
    sampled, (_, first, places) = values[sample], np.unique(classes[sample], True, True)
    others = sampled[first[places]]
    fixed = {}  # the columns that have one value for each class, but not the same for all
    for index in np.flatnonzero(~((sampled < others) | (sampled > others)).any(0)).tolist():
        column = values[:, index].astype(np.float64, copy=False)
        present, codes = ~np.isnan(column), np.full(len(sizes), np.nan)
        codes[classes[present]] = column[present]
        if present.mean() >= 0.5 and codes.min() < codes.max() and (column == codes[classes])[present].all():
            fixed[index] = codes

    def tells_all(columns: list[int]) -> bool:
        return bool(columns) and np.unique([fixed[each] for each in columns], axis=1).shape[1] == len(sizes)

    # Several columns may reveal the label together, as those of a one-hot label do.
    if copies := [index for index in fixed if tells_all([index])] or (fixed if tells_all([*fixed]) else []):
        raise _ambiguity_error([names[index] for index in copies], "maps one to one to the labels")
    for index in (index for index, name in enumerate(names) if name in suspects):
        kinds, places = np.unique(values[:, index], return_inverse=True)
        if index in fixed or len(np.unique(places * len(sizes) + classes)) == len(kinds) <= len(labels) / 2:
            raise _ambiguity_error([names[index]], "holds finer or coarser labels")


def _classes(labels: Sequence[Label]) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """Returns each row's class, numbered without gaps, and the classes' sizes."""
    codes = coded(labels).codes
    sizes = np.bincount(codes)
    return (np.cumsum(sizes > 0, dtype=np.int32) - 1)[codes], sizes[sizes > 0]


def refuse_sorted_columns(
    values: Matrix, names: Sequence[str], labels: Sequence[Label], rows: NDArray[np.int64]
) -> None:
    """Raises if the rows are sorted by class and a column is sorted too, as it then reveals the class."""
    classes, sizes = _classes(labels)
    changes_if_shuffled = len(labels) * (1 - np.square(sizes / len(labels)).sum())
    if len(labels) < _ROWS_OF_A_KEY or np.count_nonzero(np.diff(classes)) >= changes_if_shuffled / 2:
        return
    within_a_file = np.diff(rows) > 0

    def ups_and_downs(columns: NDArray[Any]) -> tuple[Any, Any]:
        counted = within_a_file[: len(columns) - 1]
        return (columns[1:] > columns[:-1])[counted].sum(0), (columns[1:] < columns[:-1])[counted].sum(0)

    for index in np.flatnonzero(np.minimum(*ups_and_downs(values[:_FIRST_SAMPLE])) == 0).tolist():
        fewer, more = sorted(ups_and_downs(values[:, index]))
        if not fewer and more >= max(len(sizes), _FEWEST_SORTED_STEPS):
            raise _ambiguity_error([names[index]], "is in order, in rows that are sorted by class")


def refuse_parts_of_the_targets(values: Matrix, names: Sequence[str], targets: NDArray[Any]) -> None:
    """Raises if, in the training rows, a target follows exactly from some columns, such as their sum."""
    sample = slice(None, None, max(1, len(targets) // _ROWS_OF_A_FIT))
    x, y = values[sample], targets[sample]
    dense = np.isnan(x).mean(0) <= _MOST_GAPS
    complete = ~np.isnan(x[:, dense]).any(1)
    if complete.sum() < _ROWS_OF_A_KEY:
        dense, complete = ~np.isnan(x).any(0), np.ones(len(x), bool)
    if len(x) < _ROWS_OF_A_KEY or not dense.any():
        return
    x, y, names = _standardised(x[complete][:, dense]), _standardised(y[complete]), [*compress(names, dense)]
    for target in (each for each in y.T if len(np.unique(each)) >= _ROWS_OF_A_KEY):
        order = target.argsort()
        steps, rises = np.sign(np.diff(x[order], axis=0)), np.sign(np.diff(target[order]))[:, None]
        for index in np.flatnonzero((steps == rises).all(0) | (steps == -rises).all(0)).tolist():
            raise _ambiguity_error([names[index]], "is in the same order as a target, or in the reverse")
    if x.shape[1] > min(_MOST_FITTED_COLUMNS, len(x) // 2):
        return
    weights = np.linalg.lstsq(x, y, rcond=None)[0]
    for of_target in weights.T[(x @ weights - y).std(0) < _ROUNDING]:
        if 0 < len(parts := np.flatnonzero(np.abs(of_target) > 100 * _ROUNDING)) <= _MOST_PARTS:
            raise _ambiguity_error(
                [names[index] for index in parts.tolist()], "gives a target exactly, as a weighted sum"
            )


def _standardised(values: NDArray[Any]) -> NDArray[np.float64]:
    centred = values - values.mean(0, dtype=np.float64)
    return np.asarray(centred / np.where(centred.std(0) > 0, centred.std(0), 1))


def _ambiguity_error(names: list[str], finding: str) -> DataError:
    names = list(dict.fromkeys(names))
    quoted = listed(f"`{name}`" for name in names)
    subject = f"The set of columns {quoted}" if names[1:] else f"The column {quoted}"
    return DataError(
        f"{subject} {finding}, and could give the label away. Leave it out with "
        f"`benchmark.ignore: [{', '.join(names)}]`, or keep it by listing it with the others in "
        "benchmark.features."
    )
