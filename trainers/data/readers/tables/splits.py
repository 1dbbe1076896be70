"""Decides which of a dataset's rows are training data and which are test data."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from trainers.data.dataset import DataError
from trainers.data.readers.account import listed
from trainers.data.readers.choices import Choices
from trainers.data.readers.examples.coded import Coded
from trainers.data.readers.files.listing import refuse_shared_files
from trainers.data.readers.files.shards import refuse_copies, refuse_unmatched, refuse_versions
from trainers.data.readers.files.split_names import (
    SPLIT_NAMES,
    TEST_NAMES,
    TRAIN_NAMES,
    chosen_splits,
    names_both_splits,
    split_named_in,
    split_words,
)
from trainers.data.readers.tables.columns import LABEL_NAME
from trainers.data.readers.tables.formats.rows import Rows

_SPLIT_FLAG = re.compile(r"(is[_ ]?)?(train|training)|is[_ ]?test", re.IGNORECASE)


class Splits:
    """Tells the splits by the words in the files' paths, or else by a column."""

    def __init__(self, root: Path, files: list[Path], choices: Choices, read: Callable[[Path], Rows]) -> None:
        self._root, self._choices, self._read = root, choices, read
        self._by_file: dict[str | None, list[Path]] = {}
        self._by_column: dict[str | None, list[Rows]] = {}
        self.files: list[Path] = []  # the files that were read
        self.column: str | None = None
        self.source = ""
        self.left_out: list[str] = []
        for file in files:
            self._by_file.setdefault(split_named_in(str(file.relative_to(root))), []).append(file)
        if None in self._by_file:
            if len(self._by_file) > 1:
                raise DataError(
                    f"{self._by_file[None][0]} belongs to no split. Put either `train` or `test` in its "
                    "name, or list it in benchmark.ignore."
                )
            self._part_by_column(self._rows(None), choices)
        self._train, self._tests = chosen_splits(self._by_column or self._by_file, root)
        self.train = self._rows(self._train)
        if not self.train:
            raise DataError(f"{root} holds no rows to train on.")
        if not self._by_column and not self._tests and self._tell_both_splits(self.train):
            self._part_by_column(self.train, choices)
            self._train, self._tests = chosen_splits(self._by_column, root)
            self.train = self._rows(self._train)

    def labelled(self, label: str) -> tuple[list[Rows], list[Rows]]:
        """Returns the training and test rows. If `test` has no labels, the next best split is used."""
        train, test, used = self._with_labels(self.train, label, self._train), [], [self._train]
        if not train:
            raise DataError(f"No training row of {self._root} has a label.")
        for name in self._tests:
            used.append(name)
            if test := self._with_labels(self._rows(name), label, name):
                told_by = f"the column {self.column}" if self.column else "the files' names"
                self.source = f"{self._train} and {name}, by {told_by}"
                break
        for other, parts in self._by_column.items():
            if other not in used:
                self.left_out.append(f"{sum(map(len, parts)):,} of the split {other}")
        files = [sorted({rows.path for rows in parts}) for parts in (train, test)]
        if not self._by_column:
            refuse_shared_files(*files)
        for joined in files:
            refuse_versions(self._root, joined)
            refuse_copies(self._root, joined)
        if not self._by_column:
            refuse_unmatched(self._root, *files)
            self._refuse_other_splits(train, {"test", "testing", used[-1]} & set(TEST_NAMES))
            self._refuse_other_splits(test, set(TRAIN_NAMES))
        return train, test

    def _tell_both_splits(self, parts: list[Rows]) -> bool:
        """Returns whether a column names both splits, as may happen in files that are all called `train`."""
        within = [words for rows in parts for words in _splits_within(rows, self._choices).values()]
        return names_both_splits(set().union(*within))

    def _refuse_other_splits(self, parts: list[Rows], others: set[str]) -> None:
        for rows in parts:
            for column, words in _splits_within(rows, self._choices).items():
                if words & others:
                    raise DataError(
                        f"The column `{column}` of {rows.path} has rows of the split "
                        f"`{min(words & others)}`, but the file's name gives another. To use the names, set "
                        f"`benchmark.ignore: [{column}]`. To use the column, rename the files."
                    )

    def _part_by_column(self, parts: list[Rows], choices: Choices) -> None:
        self.column = _split_column(parts, choices) if parts else None
        if not self.column:
            self._by_column["train"] = parts
            return
        for rows in parts:
            words = _words(rows, self.column)
            for word in sorted(set(words.names)):
                chosen = rows.where(words.mapped(word.__eq__, bool))
                if word not in SPLIT_NAMES:
                    raise DataError(
                        f"{chosen.place(0)} has the split `{word}`. Use train or test, "
                        f"or list `{self.column}` in benchmark.ignore."
                    )
                self._by_column.setdefault(word, []).append(chosen)

    def _rows(self, split: str | None) -> list[Rows]:
        if self._by_column:
            return self._by_column[split]
        self.files += self._by_file[split]
        return [rows for file in self._by_file[split] if len(rows := self._read(file))]

    def _with_labels(self, parts: list[Rows], label: str, split: str) -> list[Rows]:
        """Drops the unlabelled rows, which Hugging Face marks with -1 in a column of classes."""
        kept = [
            rows.where(rows.names(label).mapped(lambda name: name != -1, bool))
            if label in rows.declared_labels()
            else rows
            for rows in parts
        ]
        if lost := sum(map(len, parts)) - sum(map(len, kept)):
            self.left_out.append(f"{lost:,} without a label (-1)" + (f" in {split}" if self._tests else ""))
        return [rows for rows in kept if len(rows)]


def _split_column(rows: Sequence[Rows], choices: Choices) -> str | None:
    """Returns the column named `split`, or else the one that holds only words like `train` and `test`."""
    free = _free(rows[0], choices)
    for name in free:
        if name.lower() == "split":
            return name
        if _SPLIT_FLAG.fullmatch(name) and not choices.features and len(rows[0].column(name).unique()) == 2:
            raise DataError(
                f"The column `{name}` of {rows[0].path} seems to define the splits. Replace it by a "
                "column `split` of `train` and `test`, or list it in benchmark.ignore or benchmark.features."
            )
    found = [
        name
        for name in free
        if _begins_with_a_split(rows[0], name)
        and names_both_splits({word for each in rows for word in _words(each, name).names})
    ]
    if len(found) > 1:
        raise DataError(
            f"Each of the columns {listed(found)} of {rows[0].path} could define the splits. "
            "List all but one in benchmark.ignore."
        )
    return found[0] if found else None


def _splits_within(rows: Rows, choices: Choices) -> dict[str, set[str]]:
    """Returns the columns that hold only names of splits, each with those names."""
    found = {
        name: set(split_words(each for each in rows.values(name).names if each is not None)) - {""}
        for name in _free(rows, choices)
        if name.lower() == "split" or _begins_with_a_split(rows, name)
    }
    return {
        name: words for name, words in found.items() if words <= set(SPLIT_NAMES) or name.lower() == "split"
    }


def _free(rows: Rows, choices: Choices) -> list[str]:
    return [name for name in rows.schema.names if name not in choices.named_columns]


def _begins_with_a_split(rows: Rows, name: str) -> bool:
    return split_words(rows[:1].column(name).to_pylist())[0] in SPLIT_NAMES and not LABEL_NAME.fullmatch(name)


def _words(rows: Rows, name: str) -> Coded[str]:
    values = rows.values(name)
    return Coded(split_words(values.names), values.codes)
