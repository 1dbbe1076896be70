"""Datasets of Hugging Face: a folder from `save_to_disk`, or `hf:ID`. Both are kept as Parquet."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from trainers.data.dataset import DataError
from trainers.data.readers.choices import Choices
from trainers.data.readers.converted.store import converted, fingerprint_of
from trainers.data.readers.files.split_names import SPLIT_NAMES

PREFIX = "hf:"
_ADDRESS = re.compile(r"(?P<id>[\w.-]+(/[\w.-]+)?)(:(?P<subset>[^@]+))?(@(?P<revision>.+))?")
_ROWS_AT_ONCE = 1000


def is_saved_dataset(path: Path) -> bool:
    return (path / "dataset_dict.json").is_file() or all(
        (path / name).is_file() for name in ("state.json", "dataset_info.json")
    )


def saved_as_parquet(path: Path, choices: Choices, cache: Path) -> tuple[Path, Choices]:
    """Returns a folder of Parquet files, and how to read it. `ignore` may also name splits."""
    library = _library()
    try:
        loaded = library.load_from_disk(path)
    except Exception as error:
        raise DataError(f"`datasets` cannot load {path}: {error}") from error
    return _as_parquet(loaded if isinstance(loaded, dict) else {"train": loaded}, str(path), choices, cache)


def hub_as_parquet(name: str, choices: Choices, cache: Path) -> tuple[Path, Choices]:
    """Saves `hf:ID` or `hf:ID:SUBSET`, either with an optional `@REVISION`, as Parquet."""
    if not (address := _ADDRESS.fullmatch(name.removeprefix(PREFIX).strip())):
        raise DataError(
            f"`{name}` is not a dataset id. Write it as hf:owner/name, or hf:owner/name:subset@revision."
        )
    library = _library()
    if Path(address["id"]).is_dir():  # the library would read that instead
        raise DataError(
            f"There is a folder {address['id']} here, which hides {name}. Rename it, or remove `hf:`."
        )
    # Both would call servers other than the hub.
    library.config.HF_UPDATE_DOWNLOAD_COUNTS = library.config.USE_PARQUET_EXPORT = False
    try:
        loaded = library.load_dataset(address["id"], address["subset"], revision=address["revision"])
    except Exception as error:
        advice = " Here, name a subset as in hf:ID:SUBSET." * ("config" in str(error).lower())
        raise DataError(f"`datasets` cannot load {name}: {error}{advice}") from error
    return _as_parquet(loaded, name, choices, cache)


def _library() -> Any:
    try:
        import datasets.load
    except ImportError as error:
        advice = "Install the extra: pip install '.[datasets]'"
        raise DataError(f"Hugging Face's datasets need its library. {advice}") from error
    return datasets


def _as_parquet(splits: dict[str, Any], name: str, choices: Choices, cache: Path) -> tuple[Path, Choices]:
    import pyarrow.parquet as pq

    kept = {str(split): rows for split, rows in splits.items() if split not in choices.ignore}
    if unknown_splits := [split for split in kept if split not in SPLIT_NAMES]:
        raise DataError(
            f"{name} has the split `{unknown_splits[0]}`, which is neither training nor test data. "
            f"Leave it out with `benchmark.ignore: [{unknown_splits[0]}]`."
        )

    def write(folder: Path) -> None:
        for split, rows in kept.items():
            schema = rows.features.arrow_schema
            with pq.ParquetWriter(folder / f"{split}.parquet", schema) as writer:
                for table in rows.with_format("arrow").iter(_ROWS_AT_ONCE):
                    writer.write_table(table.cast(schema))

    files = [Path(each["filename"]) for rows in kept.values() for each in rows.cache_files]
    outline = [(split, len(rows), rows.features.to_dict()) for split, rows in kept.items()]
    folder = converted(cache, write, fingerprint_of(files, outline) if files else None)
    return folder, replace(choices, ignore=tuple(each for each in choices.ignore if each not in splits))
