"""Selects the columns that are a model's inputs, and decides which hold numbers and which categories."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainers.data.column_encoding import GAP, category_name
from trainers.data.dataset import DataError
from trainers.data.readers.account import line, listed
from trainers.data.readers.choices import Choices
from trainers.data.readers.tables.columns import Columns, kind_in
from trainers.data.readers.tables.dates import readings_of
from trainers.data.readers.tables.formats import numerals
from trainers.data.readers.tables.formats.rows import Rows
from trainers.data.readers.tables.sentences import TEXTS_LOOKED_AT, are_sentences

_NUMBERS, _CATEGORIES = "numbers", "categories"
_NUMBERS_AS_TEXT, _MIXED = "numbers as text", "numbers mixed with words or units"
_AMOUNT = r"^[-+<>~≤≥$€£ ]*\d[\d.,]* ?[\pL°%/²³]{0,5}$"  # such as 70.5, 70.5 kg or <0.1
_NO_CANDIDATES = {"ignored", "the split", "the time", "empty", "nested values"}
_SAMPLED_ROWS = 10_000
_FEWEST_KEYS = 20  # fewer categories than this may all differ by chance in a small first task
_MOST_LISTED = 60


class Selection:
    """Judges the columns by the first task's rows, so that later rows do not change the inputs.

    Attributes:
        inputs: The columns that are used, in order.
        categories: Those of them that hold categories.
    """

    def __init__(self, columns: Columns, first_task: Sequence[Rows], choices: Choices) -> None:
        self._columns, self._first_task, self._choices = columns, first_task, choices
        self._path = first_task[0].path
        self._passed_over = dict(columns.passed_over)
        self._contents = {name: self._content(name) for name in columns.free}
        self.inputs = list(choices.features) or self._unnamed_inputs()
        self.has_texts = bool(choices.text or not self.inputs)
        if self.has_texts:
            self.inputs = [choices.text or self._only_text()]
        self.has_images = columns.kinds[self.inputs[0]] == "images"
        if not self.has_texts and not (self.has_images and len(self.inputs) == 1 and not choices.categorical):
            self._require_features()
        self.categories = {name for name in self.inputs if self._contents[name] == _CATEGORIES}
        for name in set(columns.free) - set(self.inputs):
            usable = self._contents[name] in (_NUMBERS, "images")
            self._passed_over[name] = "not asked for" if usable else self._contents[name]

    def pass_over(self, names: list[str], reason: str) -> None:
        self._passed_over |= dict.fromkeys(names, reason)
        self.inputs = [name for name in self.inputs if name not in names]
        if not self.inputs:
            texts = [name for name in self._columns.free if self._columns.kinds[name] == "text"]
            raise DataError(
                f"The only numeric column of {self._path}, `{names[0]}`, is {reason}. "
                "To use it, list it in benchmark.features."
                + (f" To train on texts, set `benchmark.text: {texts[0]}`." if texts else "")
                + self._advice_on_categories()
            )

    def account(self) -> list[str]:
        reasons = {name: self._passed_over[name] for name in self._columns.kinds if name in self._passed_over}
        lines = line("Columns used", self.inputs, _MOST_LISTED)
        lines += line("Columns not used", (f"{name} ({why})" for name, why in reasons.items()), _MOST_LISTED)
        if self.has_texts or self.has_images or not set(reasons.values()) - _NO_CANDIDATES:
            return lines
        advice = "To use one of these, list it with the others in benchmark.features."
        if {"free text", "keys", "times"} & set(reasons.values()):
            advice += " Free text, keys and times also need benchmark.categorical."
        return [*lines, advice + self._advice_on_categories()]

    def _advice_on_categories(self) -> str:
        left = [
            name for name, why in self._contents.items() if why == _CATEGORIES and name not in self.inputs
        ]
        return f" `features: all` adds {listed(left)}." if left and not self._choices.features else ""

    def _unnamed_inputs(self) -> list[str]:
        choices = self._choices
        wanted = (_NUMBERS, _CATEGORIES, _NUMBERS_AS_TEXT, _MIXED) if choices.all_features else (_NUMBERS,)
        return [name for name, content in self._contents.items() if content == "images"] or [
            name
            for name, content in self._contents.items()
            if content in wanted or name in choices.categorical
        ]

    def _content(self, name: str) -> str:
        """Returns `numbers`, `categories`, or else what the column holds."""
        choices, kind = self._choices, self._columns.kinds[name]
        field = next(
            (rows.field(name) for rows in self._first_task if rows.has(name)), pa.field(name, "null")
        )
        if kind == "images":
            return kind
        if pa.types.is_nested(field.type):
            return _NUMBERS if kind == "numbers" and name not in choices.categorical else "nested values"
        if name in choices.categorical:
            return _CATEGORIES
        early = kind_in(self._first_task, name) if choices.grouped or choices.period else kind
        if early == "empty" and name in choices.features and kind != "empty":
            return _NUMBERS if kind == "numbers" else _CATEGORIES
        if early == "empty":
            return "empty" if kind == "empty" else "empty in the first task"
        if (early if choices.period else kind) == "numbers":
            return _NUMBERS
        if kind == "numbers":  # the first period has mostly words, and later periods have numbers
            return _MIXED
        return "times" if pa.types.is_temporal(field.type) else self._content_of_texts(field)

    def _content_of_texts(self, field: pa.Field) -> str:
        cells: list[str] = []
        for rows in self._first_task:
            for block in rows.blocks(_SAMPLED_ROWS) if rows.has(field.name) else ():
                if len(cells) < _SAMPLED_ROWS:
                    values = block.values(field.name)
                    cells += map(str, values[values.mapped(lambda cell: category_name(cell) != GAP, bool)])
        distinct = pa.array(list(dict.fromkeys(cells)), pa.string())
        if pa.types.is_dictionary(field.type) or not cells:  # as pandas marks its categories
            return _CATEGORIES
        if numerals.kind_of([pa.array(cells)]) == "numbers":
            return _NUMBERS_AS_TEXT
        if _are_times(distinct[:TEXTS_LOOKED_AT]):
            return "times"
        amounts = np.asarray(pc.match_substring_regex(distinct, _AMOUNT))
        if amounts.sum() > _FEWEST_KEYS and amounts.mean() > 0.5:
            return _MIXED
        if 2 * len(distinct) <= len(cells) or len(distinct) <= _FEWEST_KEYS:
            return _CATEGORIES
        if are_sentences(cells[:TEXTS_LOOKED_AT]):
            return "free text"
        return _CATEGORIES if field.name in self._choices.features else "keys"

    def _require_features(self) -> None:
        as_categories = "To take each value as a category, list the column in benchmark.categorical"
        advice = {
            "free text": f"To train on the texts alone, name it in benchmark.text instead. {as_categories}",
            "times": f"To cut the data by it, name it in benchmark.time instead. {as_categories}",
            _NUMBERS_AS_TEXT: f"Save them as numbers. {as_categories}",
            _MIXED: f"Write plain numbers, and leave a cell empty for a gap. {as_categories}",
            "images": "A column of images must be the only input",
        }
        for name in self.inputs:
            if (content := self._contents[name]) not in (_NUMBERS, _CATEGORIES):
                raise DataError(
                    f"The column `{name}` of {self._path} {'is' if content == 'empty' else 'holds'} "
                    f"{content}, and cannot be a feature. {advice.get(content, 'Leave it out')}."
                )

    def _only_text(self) -> str:
        names = [name for name in self._columns.free if self._columns.kinds[name] == "text"]
        if not names:
            raise DataError(f"{self._path} has neither an image column nor numeric feature columns.")
        if names[1:]:
            raise DataError(
                f"{self._path} has no columns of numbers, and several of texts: {listed(names)}. "
                f"Name one in benchmark.text.{self._advice_on_categories()}"
            )
        if not are_sentences(values := self._columns.first[:TEXTS_LOOKED_AT].column(names[0]).to_pylist()):
            raise DataError(
                f"{self._path} has no columns of numbers, and `{names[0]}` seems to hold names or "
                f"codes rather than texts, such as {str(values[0])[:40]!r}. To read them as texts, set "
                f"`benchmark.text: {names[0]}`. To read them as categories, list the column in "
                "benchmark.categorical. Images must lie in a folder per class."
            )
        return str(names[0])


def _are_times(texts: pa.Array) -> bool:
    is_time = np.asarray(pc.match_substring_regex(texts, r"^\d\d?:\d\d"))
    for clocks in readings_of(texts, None).clocks.values():
        is_time = is_time | ~np.isnat(clocks)
    return bool(is_time.mean() > 0.5)
