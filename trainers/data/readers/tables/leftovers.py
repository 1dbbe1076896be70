"""Refuses to skip files that look like the data in use, unless `benchmark.ignore` lists them."""

import re
from collections.abc import Collection
from pathlib import Path

import pyarrow as pa

from trainers.data.dataset import DataError
from trainers.data.readers.files.listing import DELIMITED, JSON_LINES, PARQUET, Listing, has_suffix
from trainers.data.readers.files.split_names import TEST_NAMES, VALIDATION_NAMES, split_named_in, topic_of

_AS_TEXT = (*DELIMITED, ".txt", ".tab")
_OTHER_TABLES = (
    ".xlsx",
    ".xls",
    ".ods",
    ".jsonl",
    ".npz",
    ".feather",
    ".arrow",
    ".zip",
    ".bz2",
    ".xz",
    ".zst",
)
_FIRST_BYTES = 2**16


def refuse_unread_tables(found: Listing, used: list[Path], columns: Collection[str], has_test: bool) -> None:
    """Raises if a table that was not read looks like the `used` files, whose `columns` are given."""
    names = [file.relative_to(found.root) for file in used]
    versions, topics = {(split_named_in(str(name)), _stem(name)) for name in names}, set(map(_topic, names))
    kind = next(each for each in (PARQUET, DELIMITED, JSON_LINES) if has_suffix(used[0], each))
    for file in sorted(set(found.files) - set(used)):
        name = file.relative_to(found.root)
        split, is_akin = split_named_in(str(name)), _topic(name) in {(), *topics}
        if has_suffix(
            file, kind
        ):  # an unused split is fine, but an unrelated name such as `test_tubes` is not
            is_data = not is_akin
        elif (split, _stem(name)) in versions or (split in VALIDATION_NAMES and has_test and is_akin):
            is_data = False
        elif has_suffix(file, _AS_TEXT) and set(columns) <= _first_cells(file):
            is_data = True
        else:
            is_test = split in TEST_NAMES and not has_test and is_akin
            is_data = is_test and has_suffix(file, (*_AS_TEXT, *_OTHER_TABLES))
        if is_data:
            raise DataError(
                f"{file} looks like data, but would be ignored beside {used[0].name}. To use it, save it "
                "in the same format, with `train` or `test` in its name. "
                f"Otherwise leave it out with `benchmark.ignore: [{name}]`."
            )


def _stem(file: Path) -> str:
    return file.name.partition(".")[0]


def _topic(name: Path) -> tuple[str, ...]:
    """Returns `topic_of` for the part of a path that names a split."""
    return topic_of(next(filter(split_named_in, name.parts[:-1]), _stem(name)))


def _first_cells(file: Path) -> set[str]:
    with pa.input_stream(file) as stream:
        lines = stream.read(_FIRST_BYTES).decode("utf-8-sig", errors="replace").splitlines()
    return {cell.strip('" ') for line in lines[:1] for cell in re.split("[,;\t|]", line)}
