"""Reads the examples of `problem: generation`: prompts with answers, or plain texts."""

import unicodedata
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainers.data.dataset import BEFORE_ANSWER, DataError
from trainers.data.readers.account import listed
from trainers.data.readers.choices import Choices
from trainers.data.readers.examples.targets import NamedTargets
from trainers.data.readers.tables.formats.rows import Rows


class Answers(NamedTargets):
    """A placeholder for targets that are texts. Each answer is stored within its example's text."""

    def require_variety(self) -> None:
        pass

    def account(self) -> list[str]:
        return []


def with_usual_columns(choices: Choices, first: Rows) -> Choices:
    """Fills in the default columns `prompt` and `answer`, unless the spec names a `text` column."""
    if choices.text:
        return choices
    usual = replace(choices, prompt=choices.prompt or "prompt", answer=choices.answer or "answer")
    for key in (key for key in ("prompt", "answer") if not (getattr(choices, key) or first.has(key))):
        raise DataError(
            f"{first.path} has no column `{key}`. It has {listed(first.schema.names, 12)}. Name the columns "
            "with benchmark.prompt and benchmark.answer, or one column of plain text with benchmark.text."
        )
    return usual


def examples_in(parts: list[Rows], choices: Choices) -> tuple[NDArray[Any], Answers]:
    """Returns each example as one text, which `prompt_and_answer` takes apart."""
    columns = [_texts(parts, name) for name in (choices.prompt, choices.answer, choices.text) if name]
    texts = np.array(list(map(BEFORE_ANSWER.join, zip(*columns, strict=True))), dtype=object)
    return texts, Answers(np.zeros((len(texts), 0)), ("answer" if columns[1:] else "text",))


def _texts(parts: list[Rows], column: str) -> list[str]:
    texts = []
    for rows in parts:
        for row, cell in enumerate(rows.column(column).to_pylist()):
            text = str(cell) if type(cell) is int else cell
            if problem := _fault_in(text):
                raise DataError(f"{rows.place(row)}, column `{column}`, {problem}.")
            texts.append(unicodedata.normalize("NFC", text.replace("\r\n", "\n")))
    return texts


def _fault_in(cell: object) -> str | None:
    if cell is None or (isinstance(cell, str) and not cell.strip()):
        return "has no text. Give it one, or remove the row"
    if not isinstance(cell, str):  # a fraction or a truth value can be spelt in several ways
        return f"holds {str(cell)[:40]}, which is not a text. Save the column's values as strings"
    return "holds a NUL character. Remove it" if BEFORE_ANSWER in cell else None
