"""An exported model: from a data frame of raw inputs to a data frame of labels or values."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch

from trainers.data.column_encoding import category_name
from trainers.portable.runtime.description import Description, Label
from trainers.portable.runtime.inputs import examples_in
from trainers.portable.runtime.networks import BATCH, Network

_ROWS_AT_ONCE = {"table": 2**16}  # other examples may be large, and are read batch by batch


class Model:
    def __init__(self, description: Description, network: Network) -> None:
        self._description, self._network = description, network

    def predict(self, frame: pd.DataFrame, params: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """Returns a row for each of the frame's, under the same index. Bad input raises `ValueError`."""
        description, params = self._description, params or {}
        if description.kind in ("text", "image"):
            frame = _with_a_row_for_each(frame, description)
        tasks = _tasks_in(frame, description, params.get("task", -1))
        answers: list[Any] = [None] * len(frame)
        at_once = _ROWS_AT_ONCE.get(description.kind, BATCH)
        for task in dict.fromkeys(tasks):
            names = output_names(description, task)
            of_task = [row for row, each in enumerate(tasks) if each == task]
            for rows in (of_task[start : start + at_once] for start in range(0, len(of_task), at_once)):
                examples = examples_in(frame.iloc[rows], description, params.get("bits", 0))
                with torch.no_grad():
                    scores = self._network(examples, task).double().numpy()
                for row, answer in zip(rows, _answers(scores, names, description.problem), strict=True):
                    answers[row] = answer
        return pd.DataFrame(answers, index=frame.index, columns=output_columns(description))


def output_columns(description: Description) -> list[str]:
    if description.problem == "regression":
        return list(map(str, description.outputs[0]))
    return ["labels" if description.problem == "multilabel" else "label", "scores"]


def output_names(description: Description, task: int | None) -> list[Label]:
    """Returns each output's label. If that depends on an unknown task, the labels are joined, as `0 | 2`."""
    if task is not None or description.task_use == "none":
        return description.outputs[task or 0]
    width = max(map(len, description.outputs))
    choices = [
        list(dict.fromkeys(own[output] for own in description.outputs if output < len(own)))
        for output in range(width)
    ]
    if all(len(each) == 1 for each in choices):
        return [each for [each] in choices]
    return [" | ".join(map(str, each)) for each in choices]


def _answers(scores: Any, names: list[Label], problem: str) -> list[Any]:
    if np.isnan(scores).any():
        raise ValueError("The model's outputs are not numbers. Some input may be far too large.")
    if problem == "regression":
        return list(scores.tolist())
    scores, keys = scores[:, : len(names)], _distinct(names)
    by_name = [dict(zip(keys, row, strict=True)) for row in scores.tolist()]
    if problem == "multilabel":
        chosen: list[Any] = [[names[output] for output in np.flatnonzero(row > 0)] for row in scores]
    else:
        chosen = [names[output] for output in scores.argmax(1)]
    return list(zip(chosen, by_name, strict=True))


def _distinct(names: list[Label]) -> list[str]:
    """Returns unique output names. A permuted stream's class scenario repeats each label in each task."""
    if len(set(names)) == len(names):
        return list(map(str, names))
    return [f"{name} in task {output // len(set(names))}" for output, name in enumerate(names)]


def _with_a_row_for_each(frame: pd.DataFrame, description: Description) -> pd.DataFrame:
    """Expands `{"text": ["a", "b"]}` into two rows. MLflow makes it one row, with a list in its cell."""
    cell = frame[description.columns[0]].iloc[0] if len(frame) == 1 else None
    if not (isinstance(cell, list) and all(isinstance(each, str) for each in cell)):
        return frame
    return pd.DataFrame(frame.iloc[0].to_dict())


def _tasks_in(frame: pd.DataFrame, description: Description, for_all: int) -> list[int | None]:
    count = len(description.outputs)
    advice = f"The tasks go from 0 to {count - 1}"
    if for_all != -1:
        if for_all not in range(count):
            raise ValueError(f"The parameter `task` is {for_all}. {advice}.")
        return [for_all] * len(frame)
    column = next((name for name in description.task_columns if name in frame), None)
    if column is None:
        if description.task_use == "required":
            columns = " or ".join(f"`{name}`" for name in description.task_columns)
            raise ValueError(f"This model needs the task, as the column {columns}, or the parameter `task`.")
        return [None] * len(frame)
    names: list[Label] = list(range(count))
    if column == description.group_column:
        names = description.groups
        advice = f"The model has learned: {', '.join(map(str, names))}"
    # A data frame may hold the group `3` as 3.0, and a date as a timestamp.
    numbers = {spell(name): task for spell in (category_name, str) for task, name in enumerate(names)}
    cells = (int(cell) if isinstance(cell, bool) and "1" in numbers else cell for cell in frame[column])
    tasks = [numbers.get(str(cell), numbers.get(category_name(cell))) for cell in cells]
    if None in tasks:
        row = tasks.index(None)
        cell = frame[column].iloc[row]
        raise ValueError(f"Row {frame.index[row]} has `{cell}` in the column `{column}`. {advice}.")
    return tasks
