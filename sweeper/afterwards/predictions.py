"""A winner's scores as a table, with a row for each example."""

import warnings
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from sweeper.afterwards.agreement import require_agreement
from sweeper.afterwards.inputs import SameData, unchanged_code
from sweeper.afterwards.weights import model_of
from sweeper.errors import BadInput
from sweeper.folders import PathArgument
from sweeper.lookup import Readable
from sweeper.metrics import first_metric
from sweeper.store.entries import RunEntry
from sweeper.store.kept import final_scores
from sweeper.store.results import SPLITS, Evaluated
from trainers import (
    Examples,
    FinalScores,
    Row,
    Scored,
    Split,
    TaskScores,
    TrainedModel,
    prompt_and_answer,
    values_of,
)


def predictions(
    sweep: Readable, run: RunEntry, weights: bytes, split: Split, data_dir: PathArgument, trust: bool
) -> pa.Table:
    if split not in ("train", *SPLITS):
        raise BadInput(f"split is {split!r}. Use train, val or test.")
    if split == "val" and not (run.record and run.record["val"]):
        raise BadInput(f"Cell {run.cell} has no validation data. See `benchmark.validation`.")
    with sweep.reading() as (ledger, _), unchanged_code([run], ledger):
        data, model = SameData(ledger, data_dir, note=lambda line: None), model_of(run, weights, trust)
        dataset = data.as_read(run)
        if model.generates:
            return _answers(run, data, model, split)
        is_final = split == "test" and model.tasks_learned == run.tasks_learned
        found = final_scores(sweep, run.id) if is_final else None
        if not found or not _is_complete(found):
            if model.cannot_be_scored:
                raise BadInput(f"The winner of cell {run.cell} cannot predict: {model.cannot_be_scored}.")
            rescorer = data.rescorer(run)
            found = rescorer.examples(model, split)
            # Training data has no recorded figure, so the model is checked on the test data.
            checked: Evaluated = "test" if split == "train" else split
            row = _row(run, found if checked == split else rescorer.examples(model, checked))
            require_agreement(run, checked, model.tasks_learned - 1, row, warnings.warn)
    examples = dataset.test if split == "test" else dataset.train
    return pa.concat_tables(_table(each, found, examples) for each in found.tasks)


def _answers(run: RunEntry, data: SameData, model: TrainedModel, split: Split) -> pa.Table:
    """Returns a language model's greedy answer to each example, and its loss on the true answer."""
    if model.cannot_be_scored:
        raise BadInput(f"The winner of cell {run.cell} cannot predict: {model.cannot_be_scored}.")
    rescorer, dataset = data.rescorer(run), data.as_read(run)
    checked: Evaluated = "test" if split == "train" else split
    found = rescorer.evaluate(model, checked, [first_metric(run.params)])
    row = found.rows[first_metric(run.params)] if found else None
    require_agreement(run, checked, model.tasks_learned - 1, row, warnings.warn)
    examples, tables = dataset.test if split == "test" else dataset.train, []
    for task, (rows, answered) in enumerate(rescorer.answers(model, split)):
        prompts, targets = zip(*map(prompt_and_answer, examples.inputs[rows]), strict=True)
        columns = _identifying(task, rows, examples) | {"prompt": prompts, "target": targets}
        columns |= {"answer": answered.given} if answered.given else {}
        tables.append(
            pa.table(columns | {"tokens": answered.tokens, "nll": answered.losses / answered.tokens})
        )
    return pa.concat_tables(tables)


def _identifying(task: int, rows: NDArray[np.int64], examples: Examples) -> dict[str, Any]:
    """Returns the columns that say which example a row is."""
    columns = {"task": pa.array(np.full(len(rows), task)), "example": pa.array(rows)}
    if examples.places:
        places = examples.places[rows]
        files = pa.array(places.files, pa.string()).take(places.file_numbers)
        columns |= {"file": files, "row": pa.array(places.rows, mask=places.rows < 0)}
    return columns


def _is_complete(kept: FinalScores) -> bool:
    """Returns whether a run's file has the scores of all test examples, so none need be computed."""
    return kept.tasks[0].scores is not None and not kept.is_sample and len(kept.tasks) == len(kept.labels)


def _row(run: RunEntry, found: FinalScores) -> Row:
    row: Row = [None] * len(found.labels)
    for each in found.tasks:
        scores, targets = torch.tensor(each.scores)[None], torch.tensor(each.targets)[None]
        [row[each.task]] = values_of(
            first_metric(run.params), Scored(found.problem, scores, targets, [each.size])
        )
    return row


def _table(task: TaskScores, found: FinalScores, examples: Examples) -> pa.Table:
    assert task.scores is not None
    columns = _identifying(task.task, task.examples, examples)
    columns["target"] = _per_example(task.targets)
    if task.predicted is not None:
        labels = _labels(found.outputs(task.task), every=[each for own in found.labels for each in own])
        columns["label"] = labels.take(task.targets)
        # In the domain scenario an output may be beyond the classes of this task.
        columns["predicted_label"] = labels.take(pa.array(task.predicted, mask=task.predicted >= len(labels)))
    return pa.table(columns | {"scores": _per_example(task.scores)})


def _labels(labels: list[int | str], every: list[int | str]) -> pa.Array:
    """Returns labels as a column of one type: numbers become text if any label is text."""
    return pa.array(labels if all(isinstance(each, int) for each in every) else list(map(str, labels)))


def _per_example(values: NDArray[Any]) -> pa.Array:
    """Returns a column with a value or a list for each example. Lists may differ in length between tasks."""
    if values.ndim == 1:
        return pa.array(values)
    return pa.LargeListArray.from_arrays(np.arange(len(values) + 1) * values.shape[1], values.ravel())
