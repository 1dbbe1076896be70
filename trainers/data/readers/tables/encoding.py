"""Learns a table's encoding from the first task's training data, and applies it to all examples.

Rows that are added to later tasks must change neither the number of inputs nor the inputs of earlier rows.
So the first task settles the layout, with spare inputs for the categories that come later.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, chain, combinations

import numpy as np
from numpy.typing import NDArray

from trainers.data.column_encoding import GAP, Column, are_flags, category_inputs, number_inputs
from trainers.data.dataset import Dataset
from trainers.data.mapped import in_blocks, part_of, rows_in_a_block
from trainers.data.names import spelt_alike
from trainers.data.readers.account import line
from trainers.data.readers.cache import InputCache
from trainers.data.readers.tables.values import Feature

_MOST_OWN_INPUTS, _SPARE_INPUTS = 128, 12  # the limits for one column of categories
_MOST_ROWS_OF_A_MEDIAN = 50_000
_VALUES_IN_A_BLOCK = 2**22
_NEVER = np.iinfo(np.int64).max
_MOST_LISTED = 60


def with_encoding(
    dataset: Dataset, features: Sequence[Feature], order: Sequence[int], takes_all: bool, cache: InputCache
) -> Dataset:
    """Returns the dataset with its columns encoded. Its inputs must be as `Values` gives them.

    Args:
        order: The groups' numbers in the order of their tasks. Without groups, all examples are one task.
        takes_all: Whether the spec has `features: all`.
    """
    survey = _Survey(dataset, features, order)
    is_timed = dataset.groups is not None and dataset.groups.held_out is not None
    # Outside time streams, a table of complete numbers keeps one input for each column, as stored runs have.
    is_plain = not (is_timed or takes_all or survey.categories or survey.early_gaps.any())
    may_grow = dataset.groups is not None
    encoding, notes = [], _Notes()
    for feature, place in zip(features, survey.places, strict=True):
        if feature.kind == "category":
            encoding.append(column := _category_column(feature, *survey.categories[place], may_grow))
            notes.add_categories(column, len(feature.codes))
        elif feature.kind == "number":
            indicator = bool(survey.early_gaps[place] or (may_grow and not is_plain))
            column = {
                "name": feature.name,
                "kind": "number",
                "fill": survey.medians[place],
                "indicator": indicator,
            }
            encoding.append(column)
            notes.add_gaps(column, int(survey.gaps[place]))
        else:
            encoding.append({"name": feature.name, "kind": "list", "width": feature.width})
    dataset = replace(dataset, encoding=json.dumps(encoding), account=(*dataset.account, *notes.lines()))
    if not any(are_flags(encoding)) and not survey.gaps.any():
        return dataset
    training, width = len(dataset.train.labels), len(are_flags(encoding))
    shape = training + len(dataset.test.labels), width
    inputs = cache.keep_rows(shape, _encoded_blocks(dataset, features, encoding, width))
    return replace(
        dataset,
        train=replace(dataset.train, inputs=part_of(inputs, slice(training))),
        test=replace(dataset.test, inputs=part_of(inputs, slice(training, None))),
    )


class _Survey:
    """Statistics of each column, from one pass. `early` means in the first task's training data.

    Attributes:
        places: Each feature's first column in the inputs. The other attributes are indexed by these columns.
        categories: For each category's code, its early count and its first position in the stream.
    """

    def __init__(self, dataset: Dataset, features: Sequence[Feature], order: Sequence[int]) -> None:
        *self.places, width = accumulate((feature.width for feature in features), initial=0)
        by_place = dict(zip(self.places, features, strict=True))
        self.gaps, self.early_gaps = np.zeros((2, width), np.int64)
        self.categories = {
            place: (np.zeros(len(feature.codes), np.int64), np.full(len(feature.codes), _NEVER))
            for place, feature in by_place.items()
            if feature.kind == "category"
        }
        numbers = [place for place, feature in by_place.items() if feature.kind == "number"]
        groups, sample, seen = dataset.groups, [], 0
        early_rows = np.count_nonzero(groups.train == order[0]) if groups else len(dataset.train.labels)
        step = -(-early_rows // _MOST_ROWS_OF_A_MEDIAN) or 1
        for block, moments, early in _in_stream_order(dataset, order):
            gaps = np.isnan(block)
            self.gaps += gaps.sum(0)
            self.early_gaps += gaps[early].sum(0)
            sample.append(block[early[-seen % step :: step]][:, numbers])
            seen += len(early)
            for place, (counts, first_met) in self.categories.items():
                codes = block[:, place].astype(np.int64)
                np.add.at(counts, codes[early], 1)
                np.minimum.at(first_met, codes, moments)
        self.medians = dict(zip(numbers, map(_median, np.vstack(sample).T), strict=True))


def _in_stream_order(
    dataset: Dataset, order: Sequence[int]
) -> Iterator[tuple[NDArray[np.float32], NDArray[np.int64], NDArray[np.intp]]]:
    """Yields blocks of inputs, each with its rows' positions in the stream and its early rows' indices."""
    groups, count = dataset.groups, len(dataset.train.labels) + len(dataset.test.labels)
    task_of_group = np.full(len(groups.names) if groups else 1, -1)
    task_of_group[list(order) or [0]] = np.arange(len(order) or 1)
    for is_test, examples in enumerate((dataset.train, dataset.test)):
        start = 0
        for block in in_blocks(examples.inputs, rows_in_a_block(examples.inputs)):
            rows = np.arange(start, start := start + len(block))
            if groups:
                tasks = task_of_group[(groups.test if is_test else groups.train)[rows]]
            else:  # nothing will ever be trained on a category that only the test data has
                tasks = np.full(len(rows), -is_test)
            turns = 2 * tasks + is_test
            yield block, np.where(tasks < 0, _NEVER, turns * count + rows), np.flatnonzero(turns == 0)


def _median(values: NDArray[np.float32]) -> float:
    present = values[~np.isnan(values)]
    return float(np.median(present)) if len(present) else 0.0


def _category_column(
    feature: Feature, counts: NDArray[np.int64], first_met: NDArray[np.int64], may_grow: bool
) -> Column:
    """Returns the encoding of a categorical column.

    The first task's commonest categories get an input each. The others share the spare inputs.
    """
    names = list(feature.codes)
    early = sorted(np.flatnonzero(counts).tolist(), key=lambda code: (-counts[code], names[code]))
    own = sorted(names[code] for code in early[:_MOST_OWN_INPUTS])
    later = [code for code in first_met.argsort().tolist() if not counts[code] and first_met[code] < _NEVER]
    others = [names[code] for code in early[_MOST_OWN_INPUTS:] + later]
    spare = range(len(own), len(own) + _SPARE_INPUTS * bool(may_grow or others))
    # Each other category gets its own set of spare inputs: single ones first, then pairs, and so on.
    # Once all sets are taken, further categories count as unknown.
    sets = chain.from_iterable(combinations(spare, size) for size in range(1, _SPARE_INPUTS + 1))
    inputs = {name: [place] for place, name in enumerate(own)} | dict(
        zip(others, map(list, sets), strict=False)
    )
    return {
        "name": feature.name,
        "kind": "category",
        "width": spare.stop,
        "spare": len(spare),
        "inputs": inputs,
    }


def _encoded_blocks(
    dataset: Dataset, features: Sequence[Feature], encoding: list[Column], width: int
) -> Iterator[NDArray[np.float32]]:
    ends = list(accumulate(feature.width for feature in features))
    names = [list(feature.codes) for feature in features]

    def encoded(values: NDArray[np.float32], column: Column, categories: list[str]) -> NDArray[np.float32]:
        if column["kind"] == "category":
            codes, places = np.unique(values[:, 0].astype(np.int64), return_inverse=True)
            return category_inputs(column, [categories[code] for code in codes.tolist()])[places]
        return number_inputs(column, values[:, 0]) if column["kind"] == "number" else values

    for examples in (dataset.train, dataset.test):
        for block in in_blocks(examples.inputs, _VALUES_IN_A_BLOCK // width + 1):
            yield np.hstack(list(map(encoded, np.hsplit(block, ends[:-1]), encoding, names)))


class _Notes:
    """The account's lines on categories and gaps."""

    def __init__(self) -> None:
        self._items: dict[str, list[str]] = {}

    def add_categories(self, column: Column, count: int) -> None:
        known, own = set(column["inputs"]), column["width"] - column["spare"]
        if known - {GAP} <= {"yes", "no", "Y", "N", "y", "n"}:
            self._items.setdefault("Yes/no columns", []).append(column["name"])
            return
        details = f"{own}" + f", plus {len(known) - own:,} new or rare" * (len(known) > own)
        details += f", and {count - len(known):,} that count as unknown" * (count > len(known))
        if pair := spelt_alike(list(column["inputs"])):
            details += f"; `{pair[0]}` and `{pair[1]}` differ only in spelling, and count as two"
        self._items.setdefault("Categories", []).append(f"{column['name']} ({details})")

    def add_gaps(self, column: Column, count: int) -> None:
        heading = "Missing values, filled with the median and marked by a second input"
        if not column["indicator"]:
            heading = (
                "Missing values, filled with the median but not marked, "
                "as the first task's training data has none"
            )
        if count:
            self._items.setdefault(heading, []).append(
                f"{column['name']} ({count:,}, median {column['fill']:g})"
            )

    def lines(self) -> list[str]:
        return [
            text
            for heading in sorted(self._items)
            for text in line(heading, self._items[heading], _MOST_LISTED)
        ]
