"""A dataset from tables: a column of images or texts, or columns of numbers and categories, with a label."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainers.data.dataset import DataError, Dataset, Label
from trainers.data.groups import as_tasks
from trainers.data.mapped import Inputs
from trainers.data.places import Places
from trainers.data.readers.account import line, listed
from trainers.data.readers.choices import Choices
from trainers.data.readers.examples.coded import Coded
from trainers.data.readers.examples.features import (
    refuse_copies_of_the_label,
    refuse_parts_of_the_targets,
    refuse_sorted_columns,
    row_counters,
)
from trainers.data.readers.examples.labels import clean_group, labelled_dataset, rising
from trainers.data.readers.examples.targets import NamedTargets
from trainers.data.readers.examples.timeline import Timeline, dataset_in_time
from trainers.data.readers.files.listing import JSON_LINES, PARQUET, Listing, has_suffix, refuse_pointer_file
from trainers.data.readers.images.decoding import Decoder
from trainers.data.readers.tables.columns import Columns
from trainers.data.readers.tables.encoding import with_encoding
from trainers.data.readers.tables.formats.delimited import read_delimited
from trainers.data.readers.tables.formats.json_lines import read_json_lines
from trainers.data.readers.tables.formats.parquet import read_parquet
from trainers.data.readers.tables.formats.rows import Rows, rows_at
from trainers.data.readers.tables.formats.spool import Spool
from trainers.data.readers.tables.leftovers import refuse_unread_tables
from trainers.data.readers.tables.media import images_in, texts_in
from trainers.data.readers.tables.prompts import examples_in, with_usual_columns
from trainers.data.readers.tables.selection import Selection
from trainers.data.readers.tables.splits import Splits
from trainers.data.readers.tables.targets import labels_in, names_in, require_numbers
from trainers.data.readers.tables.times import timeline_of
from trainers.data.readers.tables.values import Feature, Values, feature_in


def _read_file(root: Path, choices: Choices, spool: Spool, path: Path) -> Rows:
    refuse_pointer_file(path)
    if has_suffix(path, PARQUET):
        rows = read_parquet(path, spool)
    elif has_suffix(path, (*JSON_LINES, ".json")):
        rows = read_json_lines(path, spool)
    else:
        rows = read_delimited(path, choices, spool)
    # A partitioned table keeps some columns in its folders' names.
    for key, equals, value in (folder.partition("=") for folder in path.relative_to(root).parent.parts):
        if equals and not rows.has(key):
            rows = rows.with_constant(key, "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value))
    return rows


@dataclass(frozen=True)
class _Contents:
    """What is kept of the files, once their cells are no longer needed."""

    split: Callable[[], Dataset]  # splits the examples into training and test data
    columns: tuple[str, ...]
    features: list[Feature]  # none for images and texts
    order: list[int]  # the groups' numbers, in the order of their tasks
    notes: list[str]


@dataclass(frozen=True)
class _Examples:
    """The rows of all splits, as inputs and labels."""

    inputs: Inputs
    labels: Coded[Label] | NamedTargets
    peak: float
    columns: tuple[str, ...]  # of the inputs
    features: list[Feature]
    account: list[str]  # two lines on what is used, and then any on what is not


def read_tables(found: Listing, files: list[Path], choices: Choices, decode: Decoder) -> Dataset:
    with closing(Spool(decode.cache.folder)) as spool:
        splits = Splits(found.root, files, choices, partial(_read_file, found.root, choices, spool))
        if choices.all_features and splits.train[0].has("all"):  # then it names that column
            choices = replace(choices, features=("all",), all_features=False)
        if choices.generates:
            choices = with_usual_columns(choices, splits.train[0])
        contents = _contents(found, splits, choices, decode, spool)
    del splits  # with ten million rows, each array that is dropped frees 80 MB
    pa.default_memory_pool().release_unused()
    dataset = replace(contents.split(), columns=contents.columns)
    features, order, notes = contents.features, contents.order, contents.notes
    del contents
    if choices.generates:
        train, test = (replace(each, targets=None) for each in (dataset.train, dataset.test))
        dataset = replace(dataset, train=train, test=test)
    if features:
        dataset = with_encoding(dataset, features, order, choices.all_features, decode.cache)
    return replace(dataset, account=(*dataset.account, *notes))


def _contents(found: Listing, splits: Splits, choices: Choices, decode: Decoder, spool: Spool) -> _Contents:
    columns = Columns(splits.train, choices, splits.column)
    train, test = splits.labelled(columns.labels[0])
    parts, training = train + test, sum(map(len, train)) if test else None
    if choices.period and test:
        advice = f"List `{splits.column}` in benchmark.ignore" if splits.column else "Rename the files"
        raise DataError(
            f"{found.root} has splits of its own, but `stream: time` tests on the end of each period. "
            f"{advice}, so that all rows are one table."
        )
    timeline = timeline_of(parts, choices)
    groups = names_in(parts, choices.group, clean_group) if choices.group else None
    first_task, order = _first_task(parts, train, timeline, groups, choices)
    selection = None if choices.generates else Selection(columns, first_task, choices)
    if found.files:
        needed = [*columns.labels, *(selection.inputs if selection else filter(None, [choices.prompt]))]
        refuse_unread_tables(found, splits.files, needed, has_test=bool(test))
    if selection:
        examples = _labelled_examples(train, test, columns, selection, choices, decode, spool)
    else:
        examples = _generation_examples(parts, columns, choices)

    inputs, labels, peak = examples.inputs, examples.labels, examples.peak
    places = Places.of_rows([(rows.path, rows.positions) for rows in parts])
    notes, unused = examples.account[:2], examples.account[2:]
    if timeline:
        split = partial(dataset_in_time, inputs, labels, timeline, peak, notes, places)
    else:
        split = partial(
            labelled_dataset, inputs, labels, training, peak, groups, splits.source, notes, places
        )
    unused += line("Files used", [file.relative_to(found.root) for file in splits.files if found.files])
    unused += found.passed_over(splits.files) if found.files else []
    return _Contents(
        split, examples.columns, examples.features, order, unused + line("Rows left out", splits.left_out)
    )


def _generation_examples(parts: list[Rows], columns: Columns, choices: Choices) -> _Examples:
    used = {"Prompt": choices.prompt, "Answer": choices.answer, "Text": choices.text}
    account = [f"{part}: the column {name}" for part, name in used.items() if name]
    account += line("Columns not used", [name for name in columns.free if name != choices.prompt])
    return _Examples(*examples_in(parts, choices), 1, (choices.prompt or str(choices.text),), [], account)


def _labelled_examples(
    train: list[Rows],
    test: list[Rows],
    columns: Columns,
    selection: Selection,
    choices: Choices,
    decode: Decoder,
    spool: Spool,
) -> _Examples:
    parts, training = train + test, sum(map(len, train)) if test else None
    names_of_features = [] if selection.has_images or selection.has_texts else selection.inputs
    numeric = [name for name in names_of_features if name not in selection.categories]
    if choices.problem == "regression":
        require_numbers(parts[0], columns.labels)
        numeric = columns.labels + numeric
    parts = [rows.for_numbers(numeric) for rows in parts]
    labels = labels_in(parts, columns.labels, choices)
    features = [feature_in(parts[0], name, name in selection.categories) for name in names_of_features]
    inputs: Inputs
    if selection.has_images:
        inputs = images_in(parts, selection.inputs[0], training, decode, spool)
    elif selection.has_texts:
        inputs = texts_in(parts, selection.inputs[0])
    else:
        values = Values(parts, features)
        if not choices.features:
            selection.pass_over(
                counters := _row_counters(values.without(selection.categories)), "a row counter"
            )
            values = values.without(counters)
            _refuse_leaks(values.without((), len(train)), labels[:training], columns, choices)
        features = list(values.features)
        inputs = decode.cache.keep_rows(values.shape, values.blocks())
    account = [f"Label: the column{'s' * bool(columns.labels[1:])} {listed(columns.labels)}"]
    peak = 255 if selection.has_images else 1
    return _Examples(inputs, labels, peak, tuple(selection.inputs), features, account + selection.account())


def _first_task(
    parts: list[Rows],
    train: list[Rows],
    timeline: Timeline | None,
    groups: Coded[Label] | None,
    choices: Choices,
) -> tuple[list[Rows], list[int]]:
    """Returns the first task's training rows, and the groups' numbers in the order of their tasks."""
    if timeline:
        return rows_at(parts, np.sort(timeline.first_training)), list(range(len(timeline.names)))
    if not groups:
        return train, []
    names = sorted(groups.names, key=rising)
    order = as_tasks(names, choices.group_order)
    is_first = groups[: sum(map(len, train))].mapped(lambda name: name == names[order[0]], bool)
    return rows_at(train, np.flatnonzero(is_first)) or train, order


def _row_counters(values: Values) -> list[str]:
    return row_counters(values, values.names, _row_numbers(values)) if values.names else []


def _refuse_leaks(
    train: Values, labels: Coded[Label] | NamedTargets, columns: Columns, choices: Choices
) -> None:
    """Raises if a column could leak the label, unless the spec names it."""
    numbers = train.without({feature.name for feature in train.features if feature.kind == "category"})
    if isinstance(labels, NamedTargets):
        if numbers.names:
            refuse_parts_of_the_targets(numbers, numbers.names, labels.values)
        return
    if (unnamed := train.without(choices.categorical)).names:
        refuse_copies_of_the_label(unnamed, unnamed.names, labels, columns.like_labels)
    if numbers.names and not choices.period:  # in a time stream, columns and classes may well change together
        refuse_sorted_columns(numbers, numbers.names, labels, _row_numbers(numbers))


def _row_numbers(values: Values) -> NDArray[np.int64]:
    return np.concatenate([rows.numbers for rows in values.parts])
