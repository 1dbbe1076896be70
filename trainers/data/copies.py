"""Finds examples with equal inputs, and decides about test examples that are also training examples."""

import hashlib
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainers.config.options import OptionError
from trainers.data.dataset import Copies, DataError, Dataset
from trainers.data.mapped import Inputs, in_blocks, rows_in_a_block

_TOLERATED_SHARE = 0.01  # the share of the test data that may be duplicates
_ROWS_PER_COMBINATION = 5


def first_copies(*parts: Inputs) -> NDArray[np.int64]:
    """Returns, for each example, the number of the first example with the same input.

    Examples are counted through all the parts. Labels play no role: a model has seen the input either way.
    """
    digests, start = np.empty((2, sum(map(len, parts))), np.uint64), 0
    for block in (block for part in parts for block in in_blocks(part, rows_in_a_block(part))):
        if block.dtype == object:
            contents: Any = (text.encode(errors="surrogatepass") for text in block)
        else:  # adding 0 turns -0.0 into 0.0
            contents = np.ascontiguousarray(block + 0 if block.dtype.kind == "f" else block)
        joined = b"".join([hashlib.sha256(content).digest() for content in contents])
        digests[:, start : (start := start + len(block))] = (
            np.frombuffer(joined, np.uint64).reshape(-1, 4).T[:2]
        )
    order, is_new = np.lexsort(digests), np.zeros(start, bool)  # a stable sort puts each original first
    for half in digests:
        half[:] = half[order]
        is_new[1:] |= half[1:] != half[:-1]
    del digests, half
    originals = np.where(is_new, np.arange(start), 0)
    firsts = np.empty(start, np.int64)
    firsts[order] = order[np.maximum.accumulate(originals, out=originals)]
    return firsts


def must_repeat(inputs: Inputs) -> bool:
    """Returns whether a table has far more rows than its columns have combinations of values."""
    if len(inputs.shape) != 2:
        return False
    values = [np.zeros(0, inputs.dtype)] * inputs.shape[1]
    for block in in_blocks(inputs, rows_in_a_block(inputs)):
        combinations = 1
        for index, column in enumerate(block.T):
            values[index] = np.union1d(values[index], column)
            combinations *= len(values[index])
            if combinations * _ROWS_PER_COMBINATION > len(inputs):
                return False
    return True


def copies_in(train: NDArray[np.int64], test: NDArray[np.int64], inseparable: bool = False) -> Copies | None:
    """Returns which examples are copies, or None if no training example has a copy.

    `train` and `test` are the two splits' parts of one result of `first_copies`.
    """
    first_trained = np.full(len(train) + len(test), len(train))
    np.minimum.at(first_trained, train, np.arange(len(train)))
    duplicates = first_trained[test] < len(train)
    if np.count_nonzero(first_trained < len(train)) == len(train) and not duplicates.any():
        return None
    return Copies(first_trained[train], duplicates, inseparable)


def with_copies_found(dataset: Dataset) -> Dataset:
    firsts, training = first_copies(dataset.train.inputs, dataset.test.inputs), len(dataset.train.labels)
    return replace(dataset, copies=copies_in(firsts[:training], firsts[training:]))


def refuse_duplicates(dataset: Dataset, name: str) -> None:
    """Raises `OptionError` if more than a hundredth of the test examples are also training examples."""
    copies, tested = dataset.copies, len(dataset.test.labels)
    if copies and (count := int(copies.duplicates.sum())) > _TOLERATED_SHARE * tested:
        cause = "It has too few distinct inputs to keep equal ones in one split. " * copies.inseparable
        raise OptionError(
            "benchmark.duplicates",
            f"{count:,} of the {tested:,} test examples of {name} ({count / tested:.1%}) are also training "
            f"examples, so a model could score by memorising them. {cause}Set `duplicates: drop` to leave "
            "them out of the test data, or `duplicates: keep` if equal inputs are separate observations",
        )


def with_duplicates_settled(dataset: Dataset, choice: str | None) -> Dataset:
    """Applies `benchmark.duplicates`, and adds what was found to the dataset's account."""
    if not (copies := dataset.copies):
        return dataset
    count, tested, lines = int(copies.duplicates.sum()), len(dataset.test.labels), []
    if choice == "drop":
        if count == tested > 0:
            raise DataError(
                f"All {tested:,} test examples are also training examples, so `benchmark.duplicates: drop` "
                "leaves none. Give the dataset other test data, or remove its test split."
            )
        dataset = without_duplicates(dataset)
    if count:
        found = f"{count:,} of the {tested:,} test examples are also training examples"
        lines.append(f"Duplicates: {found}, and are {'dropped' if choice == 'drop' else 'kept'}")
    is_timed = dataset.groups and dataset.groups.held_out is not None  # if so, time alone decides the splits
    if is_timed or (choice == "keep" and copies.inseparable):
        dataset = replace(dataset, copies=None)
    elif copies.repeats:
        lines.append(
            f"Copies: {copies.repeats:,} training examples repeat another, and stay in the same split"
        )
    splits, rest = dataset.account[:1], dataset.account[1:]
    return replace(dataset, account=(*splits, *lines, *rest))


def without_duplicates(dataset: Dataset) -> Dataset:
    """Returns the dataset without the test examples that are also training examples."""
    copies, groups = dataset.copies, dataset.groups
    if not copies or not copies.duplicates.any():
        return dataset
    kept = ~copies.duplicates
    return replace(
        dataset,
        test=dataset.test.where(kept),
        groups=replace(groups, test=groups.test[kept]) if groups else None,
        copies=replace(copies, duplicates=copies.duplicates[kept]),
    )
