"""Decides which of a table's columns is the label, and which columns cannot be inputs."""

import re
from collections.abc import Sequence

import pyarrow as pa

from trainers.config.options import unknown
from trainers.data.dataset import DataError
from trainers.data.readers.account import listed
from trainers.data.readers.choices import Choices
from trainers.data.readers.tables.formats.rows import Kind, Rows
from trainers.data.readers.tables.sentences import TEXTS_LOOKED_AT, are_sentences

LABEL_NAME = re.compile(r"y|(.*[_ .-])?(labels?|class|target|category)([_ ]?id)?", re.IGNORECASE)
# Row numbers and keys. In a table sorted by class they would give the label away.
_KEY_NAME = re.compile(
    r"Unnamed: [\d.]+|__index_level_\d+__|index|idx|level_0|(.*[_ .-])?id|(?-i:.*[a-z]I[dD])", re.IGNORECASE
)
# Names such as `shop_category` or `ticket_class` are features as often as labels.
_WEAK_LABEL_NAME = re.compile(r"(.*[_ .-]class|.*category)([_ ]?id)?", re.IGNORECASE)
_MOST_GUESSED_CLASSES = 100
_MOST_GRADES = 10  # fractions with more values than this are measurements


class Columns:
    """The role of each column, decided from the training rows.

    Attributes:
        first: The training rows of the first file.
        free: The columns that are left to be inputs.
        passed_over: The columns that are not free, apart from the label and the group, each with the reason.
    """

    def __init__(self, train: Sequence[Rows], choices: Choices, split: str | None) -> None:
        self.first, self._choices = train[0], choices
        self.kinds = {name: kind_in(train, name) for name in self.first.schema.names}
        self._check_choices()
        without_data = self._without_data(split)
        free = [name for name in self.kinds if name not in without_data and name != choices.group]
        images = [name for name in free if self.kinds[name] == "images"]
        if len(images) > 1 and not (choices.features or choices.generates):
            raise DataError(
                f"{self.first.path} has several image columns: {listed(images)}. "
                "Name one in benchmark.features."
            )
        generated = [choices.answer or str(choices.text)] * choices.generates
        self.labels = (
            generated
            or list(choices.labels)
            or [self._label([n for n in free if n not in images], bool(images))]
        )
        self.free = [name for name in free if name not in self.labels]
        self.passed_over = {name: why for name, why in without_data.items() if name not in self.labels}

    @property
    def like_labels(self) -> list[str]:
        declared = self.first.declared_labels()
        return [name for name in self.kinds if name in declared or LABEL_NAME.fullmatch(name.strip())]

    def _check_choices(self) -> None:
        choices, path = self._choices, self.first.path
        if choices.grouped and not choices.group:
            raise DataError(
                f"`stream: groups` needs benchmark.group, the column of {path} that tells each row's task. "
                f"It has {listed(sorted(self.kinds, key=lambda name: self.kinds[name] != 'text'), 12)}."
            )
        given: dict[str, list[str | None]] = {
            "label": [*choices.labels],
            "group": [choices.group],
            "time": [choices.time],
            "text": [choices.text],
            "prompt": [choices.prompt],
            "answer": [choices.answer],
        }
        roles: dict[str, str] = {}
        for key, names in (given | {"features": [*choices.features], "ignore": [*choices.ignore]}).items():
            for name in filter(None, names):
                if name not in self.kinds or (key in given and self.kinds[name] == "images"):
                    known = [each for each, kind in self.kinds.items() if kind != "images"]
                    raise DataError(f"{path}: benchmark.{key}: {_unknown_column(name, known)}")
                if roles.setdefault(name, key) != key:
                    raise _named_twice(name, roles[name], key)
        for name in choices.categorical:
            if name not in self.kinds:
                raise DataError(f"{path}: benchmark.categorical: {_unknown_column(name, list(self.kinds))}")
            if roles.get(name, "features") != "features":
                raise _named_twice(name, roles[name], "categorical")
            if choices.features and name not in choices.features:
                raise DataError(f"`{name}` is in benchmark.categorical. Add it to benchmark.features too.")
        has_features = choices.features or choices.all_features or choices.categorical
        if choices.text and has_features:
            raise DataError("benchmark.text takes one column of texts, in the place of benchmark.features.")
        if choices.text and (kind := self.kinds[choices.text]) != "text":
            found = "is empty" if kind == "empty" else f"holds {kind}"
            raise DataError(
                f"benchmark.text takes one column of texts, but `{choices.text}` of {path} {found}."
            )

    def _without_data(self, split: str | None) -> dict[str, str]:
        choices, index, reasons = self._choices, self.first.declared_index(), {}
        for name, kind in self.kinds.items():
            if name in choices.ignore:
                reasons[name] = "ignored"
            elif name == choices.time:
                reasons[name] = "the time"
            elif (
                name in (choices.group, choices.text, *choices.features, *choices.categorical)
                or kind == "images"
            ):
                continue
            elif name == split or name.lower() == "split":
                reasons[name] = "the split"
            elif name in index or _KEY_NAME.fullmatch(name):
                reasons[name] = "a row number or key"
        return reasons

    def _label(self, free: list[str], beside_images: bool) -> str:
        choices = self._choices
        taken = choices.named_columns
        others = [name for name in free if name not in taken and self.kinds[name] != "empty"]
        named = [name for name in self.like_labels if name not in taken]
        texts = [name for name in others if self.kinds[name] == "text"]
        if not choices.has_classes:  # then any column could be a target, and only a name can tell
            candidates = [name for name in named if name != "y" or "x" not in free]
            candidates = [] if any(map(_WEAK_LABEL_NAME.fullmatch, candidates)) else candidates
        elif named == ["y"] and "x" in free:  # `y` may then be a coordinate
            candidates = list(dict.fromkeys(["y", *texts]))
        elif beside_images:
            candidates = named or others
        elif named:
            candidates = named + self._rivals(named, others)
        else:
            numbers = [name for name in others if name not in texts]
            candidates = texts and texts + [name for name in numbers if self._has_few_values(name)]
            if len(candidates) == 1 and self._holds_texts(candidates[0]):
                candidates = []
            elif len(candidates) == len(others) == 2:  # texts, and their label
                candidates = [name for name in candidates if not self._holds_texts(name)] or candidates
        if len(candidates) != 1:
            columns = listed((f"`{name}`" for name in candidates or others), 12)
            raise DataError(
                f"It is unclear which column of {self.first.path} is the label: {columns}. "
                "Name it with benchmark.label."
            )
        return candidates[0]

    def _rivals(self, named: list[str], others: list[str]) -> list[str]:
        """Returns the other possible labels, if the only hint is a name such as `category`."""
        if named[1:] or not _WEAK_LABEL_NAME.fullmatch(named[0]) or self.first.declared_labels():
            return []
        suspects = others[:1] if others[-1:] == named else others
        return [name for name in suspects if name not in named and self._has_few_values(name)]

    def _has_few_values(self, name: str) -> bool:
        """Returns whether the column has few enough distinct values to be a label."""
        if pa.types.is_nested(self.first.field(name).type):
            return False
        values, count = set(self.first.names(name).names) - {None}, len(self.first)
        whole = all(re.fullmatch(r"-?\d+|true|false", str(value).lower()) for value in values)
        if whole or self.kinds[name] == "text":
            return 1 < len(values) <= min(_MOST_GUESSED_CLASSES, count // 2)
        return 1 < len(values) <= min(_MOST_GRADES, count // _MOST_GRADES)

    def _holds_texts(self, name: str) -> bool:
        """Returns whether the column holds sentences that hardly ever repeat, and so is no label."""
        column = self.first.column(name)
        if pa.types.is_nested(column.type) or len(column) <= _MOST_GRADES:
            return False
        return len(column.unique()) > 0.9 * len(column) and are_sentences(
            column[:TEXTS_LOOKED_AT].to_pylist()
        )


def kind_in(parts: Sequence[Rows], name: str) -> Kind:
    """Returns the column's kind in the first part that has a value in it."""
    kinds = (rows.kind(name) for rows in parts if rows.has(name))
    return next((kind for kind in kinds if kind != "empty"), "empty")


def _named_twice(name: str, key: str, other: str) -> DataError:
    return DataError(
        f"The column `{name}` is in both benchmark.{key} and benchmark.{other}. Remove it from one."
    )


def _unknown_column(name: str, known: list[str]) -> str:
    for each in known:
        if each.lower() == name.lower():
            return f"unknown column `{name}`. Did you mean `{each}`?"
    if "," in name:
        return f"unknown column `{name}`. For several, write a list: [{name}]"
    problem = unknown("column", name, known)
    return problem if len(problem) < 300 else f"unknown column `{name}`. Use one of: {listed(known, 12)}"
