"""NumPy archives: `x_train`, `y_train`, `x_test` and `y_test`, or `x` and `y`, under their usual names."""

import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainers.data.dataset import DataError, Dataset, Label
from trainers.data.places import Places
from trainers.data.readers.account import line
from trainers.data.readers.arrays.names import (
    Names,
    array_names,
    arrays_called,
    may_be_more_inputs,
    split_and_rest,
)
from trainers.data.readers.choices import Choices
from trainers.data.readers.examples.features import (
    first_unusable,
    refuse_copies_of_the_label,
    refuse_parts_of_the_targets,
    refuse_sorted_columns,
    row_counters,
)
from trainers.data.readers.examples.label_kinds import require_classes
from trainers.data.readers.examples.labels import clean_group, clean_label, labelled_dataset
from trainers.data.readers.examples.targets import NamedTargets, flags, output_names, quantities
from trainers.data.readers.files.listing import refuse_pointer_file
from trainers.data.readers.files.split_names import chosen_splits, names_both_splits, split_words


def read_npz(path: Path, choices: Choices) -> Dataset:
    refuse_pointer_file(path)
    try:
        with np.load(path) as archive:
            ignored = arrays_called(archive.files, choices.ignore)
            splits = array_names(path, [name for name in archive.files if name not in ignored], choices)
            arrays = {name: archive[name] for split in splits for name in split.values()}
            unused, label = [name for name in archive.files if name not in arrays], splits[0]["labels"]
            source = " and ".join(split["inputs"] for split in splits)
            count = len(_inputs(path, splits[0]["inputs"], arrays[splits[0]["inputs"]]))
            free = [name for name in unused if name not in ignored]
            _refuse_unused_inputs(path, archive, free, [arrays[split["inputs"]] for split in splits])
            if not splits[1:] and (told := _array_of_splits(path, archive, free, splits[0]["inputs"], count)):
                splits, source = _split_arrays(path, arrays, splits[0], told[1]), f"by the array {told[0]}"
                unused.remove(told[0])
    except (OSError, ValueError, EOFError, TypeError, zipfile.BadZipFile, zlib.error) as error:
        advice = "Save arrays of numbers or strings, not of objects, with numpy.savez."
        raise DataError(f"{path} is not a readable .npz file. {advice}") from error

    def per_example(role: str, clean: Callable[[Any, str], Label]) -> list[Label]:
        return [
            clean(value, f"`{split[role]}[{row}]` in {path}")
            for split in splits
            for row, value in enumerate(_values(path, arrays, split, role))
        ]

    blocks = [_inputs(path, split["inputs"], arrays[split["inputs"]]) for split in splits]
    if len({block.shape[1:] for block in blocks}) > 1:
        raise DataError(f"The training and test inputs of {path} differ in shape.")
    labels: list[Label] | NamedTargets
    if choices.has_classes:
        labels = per_example("labels", clean_label)
        if not choices.problem:
            require_classes(labels, split_and_rest(label)[1])
    else:
        labels = _targets(path, arrays, splits, split_and_rest(label)[1], choices)
    training = len(blocks[0]) if blocks[1:] else None
    groups = per_example("group", clean_group) if choices.grouped else None
    columns = tuple(entry for entry in choices.ignore if not arrays_called(ignored, [entry]))
    inputs, notes = _chosen_columns(path, splits, blocks, labels[:training], replace(choices, ignore=columns))
    inputs, peak = _arranged(path, inputs)
    rows = (
        arrays.get(_rows_of(split["inputs"]), np.arange(len(arrays[split["inputs"]]))) for split in splits
    )
    places = Places.of_rows([(path, each) for each in rows])
    notes = [f"Label: the array {label}", *notes, *line("Arrays not used", unused)]
    return labelled_dataset(inputs, labels, training, peak, groups, source, notes, places)


def _refuse_unused_inputs(path: Path, archive: Any, unused: list[str], used: list[NDArray[Any]]) -> None:
    for name in filter(may_be_more_inputs, unused):
        with suppress(ValueError):  # objects, which are never unpickled
            values = archive[name]
            # An array with a row for every example is another version of them, and not more examples.
            is_whole = not split_and_rest(name)[0] and values.shape[:1] == (sum(map(len, used)),)
            if values.shape[1:] == used[0].shape[1:] and len(values) > 1 and not is_whole:
                raise DataError(
                    f"The array `{name}` of {path} looks like more examples, but would be ignored. Join "
                    f"it to a split, or leave it out with `benchmark.ignore: [{name}]`."
                )


def _array_of_splits(
    path: Path, archive: Any, unused: list[str], inputs: str, count: int
) -> tuple[str, NDArray[Any]] | None:
    """Returns the name and the values of the array that gives each example's split, if there is one."""
    for name in unused:
        # Such as `is_test` or `train_idx`, but not `train_ids` beside `x_train`.
        hinted = "split" in name.lower() or split_and_rest(name)[0] not in ("", split_and_rest(inputs)[0])
        try:
            values = archive[name]
        except ValueError:  # objects, which are never unpickled
            values = np.zeros(0)
        if values.dtype.kind in "SU" and values.size == count:
            words = np.array(split_words(values.astype(str).ravel().tolist()))
            if names_both_splits(words.tolist()):
                return name, words
        if hinted:
            raise DataError(
                f"The array `{name}` of {path} seems to define the splits. Replace it by an array `split` of "
                f"the strings `train` and `test`, or leave it out with `benchmark.ignore: [{name}]`."
            )
    return None


def _split_arrays(
    path: Path, arrays: dict[str, NDArray[Any]], whole: Names, words: NDArray[Any]
) -> list[Names]:
    """Splits the arrays by `words`. Adds the parts to `arrays`, as `x[train]`, and returns their names."""
    for role in whole.keys() - {"inputs"}:
        _require_a_row_each(path, arrays, whole, role)
    train, tests = chosen_splits(set(words.tolist()), path)
    splits = {word: {role: f"{name}[{word}]" for role, name in whole.items()} for word in (train, *tests[:1])}
    for word, split in splits.items():
        arrays |= {name: arrays[whole[role]][words == word] for role, name in split.items()}
        arrays[_rows_of(split["inputs"])] = np.flatnonzero(words == word)
    return list(splits.values())


def _rows_of(share: str) -> str:
    """Returns the key under which `_split_arrays` stores a part's row numbers in the whole array."""
    return f"rows of {share}"


def _inputs(path: Path, name: str, inputs: NDArray[Any]) -> NDArray[Any]:
    if inputs.dtype.kind not in "biuf" or inputs.ndim not in (2, 3, 4) or not inputs.size:
        raise DataError(f"`{name}` in {path} must hold numbers: a row of features, or an image, per example.")
    return inputs


def _values(path: Path, arrays: dict[str, NDArray[Any]], split: Names, role: str) -> list[Any]:
    """Returns one label, or group, for each example."""
    name, values = split[role], _require_a_row_each(path, arrays, split, role)
    if values.size == len(values):
        return list(values.ravel().astype(str if values.dtype.kind == "M" else values.dtype).tolist())
    what = role.removesuffix("s")
    if len(bad := np.flatnonzero(((values == 1).sum(1) != 1) | ((values != 0).sum(1) != 1))):
        raise DataError(
            f"`{name}[{bad[0]}]` in {path} is not one-hot. An example has one {what}: a single 1 among zeros."
            + " For several, set `benchmark.problem` to `multilabel` or `regression`." * (role == "labels")
        )
    return list(values.argmax(1).tolist())


def _require_a_row_each(path: Path, arrays: dict[str, NDArray[Any]], split: Names, role: str) -> NDArray[Any]:
    """Returns the array, which has one value, or one row of numbers, for each example."""
    name, values, count = split[role], arrays[split[role]], len(arrays[split["inputs"]])
    has_rows = values.ndim == 2 and len(values) == count and values.size and values.dtype.kind in "biuf"
    if not has_rows and values.shape not in ((count,), (count, 1)):
        problem = f"`{name}` in {path} has shape {values.shape}"
        raise DataError(
            f"{problem}, but must hold one {role.removesuffix('s')} for each of the {count} examples."
        )
    return values


def _targets(
    path: Path, arrays: dict[str, NDArray[Any]], splits: list[Names], name: str, choices: Choices
) -> NamedTargets:
    blocks = [_require_a_row_each(path, arrays, split, "labels") for split in splits]
    blocks = [block.reshape(len(block), -1) for block in blocks]
    if any(block.dtype.kind not in "biuf" or block.shape[1] != blocks[0].shape[1] for block in blocks):
        raise DataError(f"The targets `{name}` in {path} must be numbers, as many for every example.")

    def place(row: int) -> str:
        split, row = (splits[0], row) if row < len(blocks[0]) else (splits[1], row - len(blocks[0]))
        return f"`{split['labels']}[{row}]` in {path}"

    values, names = np.concatenate(blocks), output_names(name, blocks[0].shape[1])
    if choices.problem == "regression":
        return quantities(values, names, place)
    return flags(values.T.tolist(), names, place)


def _chosen_columns(
    path: Path,
    splits: list[Names],
    blocks: list[NDArray[Any]],
    labels: list[Label] | NamedTargets,
    choices: Choices,
) -> tuple[NDArray[Any], list[str]]:
    """Returns the inputs of all splits, and lines for the account. Columns are named by number, from 0."""
    is_table = blocks[0].ndim == 2
    known = list(map(str, range(blocks[0].shape[1]))) if is_table else []
    if unknown_columns := sorted({*choices.features, *choices.ignore} - set(known)):
        has = f"its columns go from 0 to {len(known) - 1}" if is_table else "it holds images"
        raise DataError(
            f"{path} has no column `{unknown_columns[0]}` for benchmark.features or ignore: {has}."
        )
    names = [name for name in choices.features or known if name not in choices.ignore]
    if names != known:
        blocks = [block[:, list(map(int, names))] for block in blocks]
    for split, block in zip(splits, blocks, strict=True):
        if unusable := first_unusable(block.reshape(len(block), -1)):
            row, column, value = unusable
            place = f"the column {names[column]}" if is_table else "a pixel"
            raise DataError(
                f"`{split['inputs']}[{row}]` in {path} has {value} in {place}. Correct or remove it."
            )
    inputs, counters = np.concatenate(blocks), []
    if is_table and not choices.features:
        if counters := row_counters(inputs, names, np.arange(len(inputs))):
            inputs = inputs[:, [name not in counters for name in names]]
            names = [name for name in names if name not in counters]
        if isinstance(labels, NamedTargets):
            refuse_parts_of_the_targets(inputs[: len(labels)], names, labels.values)
        else:
            refuse_copies_of_the_label(inputs[: len(labels)], names, labels)
            refuse_sorted_columns(inputs[: len(labels)], names, labels, np.arange(len(labels)))
    if is_table and not names:
        raise DataError(f"No column of {path} is left as a feature. List some in benchmark.features.")
    reasons = [f"{name} (ignored)" for name in choices.ignore] + [f"{n} (a row counter)" for n in counters]
    return inputs, line("Columns used", choices.features, 12) + line("Columns not used", reasons)


def _arranged(path: Path, inputs: NDArray[Any]) -> tuple[NDArray[Any], float]:
    """Returns the inputs with channels first, and the stored value that stands for 1."""
    if inputs.ndim == 3:
        inputs = inputs[:, None]
    elif inputs.ndim == 4:
        first, last = inputs.shape[1], inputs.shape[3]
        if first == last and first > 1:
            raise DataError(
                f"It is unclear which axis of the shape {inputs.shape} in {path} holds the channels."
            )
        inputs = np.moveaxis(inputs, 3, 1) if last < first else inputs
    # Whole numbers from 0 to 255 are pixels, in whatever type they were saved.
    pixels = inputs.ndim == 4 or inputs.dtype == np.uint8
    if (
        pixels
        and inputs.min() >= 0
        and 1 < inputs.max() <= 255
        and np.array_equal(inputs, inputs.astype(np.uint8))
    ):
        return np.ascontiguousarray(inputs, dtype=np.uint8), 255
    return np.ascontiguousarray(inputs, dtype=np.float32), 1
