"""Tells what kind of dataset lies at a user's path, and reads it."""

from dataclasses import replace
from pathlib import Path

from trainers.config.options import OptionError
from trainers.data.dataset import DataError, Dataset
from trainers.data.readers.arrays.npz import read_npz
from trainers.data.readers.choices import Choices
from trainers.data.readers.files.listing import DELIMITED, JSON_LINES, PARQUET, Listing, has_suffix, listing
from trainers.data.readers.images.archives import read_tiny_imagenet
from trainers.data.readers.images.decoding import SUFFIXES, Decoder
from trainers.data.readers.images.folders import LEVELS, read_folders


def read_path(path: Path, choices: Choices, decode: Decoder) -> Dataset:
    for_delimited = {"header": choices.header, "quote": choices.quote}
    if path.suffix.lower() == ".npz":
        refuse_unused(
            path, image_size=decode.side, text=choices.text, categorical=choices.categorical, **for_delimited
        )
        _refuse_time(path, choices)
        refuse_generation(path, choices)
        return read_npz(path, choices)
    if path.is_file():
        # Excel saves tab-separated text as .txt.
        if not has_suffix(path, (*PARQUET, *DELIMITED, *JSON_LINES, ".json", ".txt", ".tab")):
            raise DataError(
                f"{path} has no known format. A dataset is a .csv, .tsv, .jsonl, .parquet or .npz file, or a "
                "folder. Save a spreadsheet as `CSV UTF-8`."
            )
        found, tables = Listing(path), [path]
    else:
        found = listing(path, choices.ignore)
        tables = _tables(found, choices)
    if not tables or has_suffix(tables[0], (*PARQUET, *JSON_LINES, ".json")):
        refuse_unused(f"{path}, which is not read as CSV or TSV", **for_delimited)
    if tables:
        from trainers.data.readers.tables.reader import read_tables  # pyarrow is slow to import

        columns = tuple(name for name in choices.ignore if name not in found.ignored)
        return read_tables(found, tables, replace(choices, ignore=columns), decode)
    _refuse_time(path, choices)
    refuse_generation(path, choices)
    if not choices.has_classes:
        raise OptionError(
            "benchmark.problem",
            f"the folders of {path} give each image one class. For {choices.problem}, save the images with "
            "their targets as a Parquet or .npz file",
        )
    refuse_unused(
        f"{path}, a folder of images",
        group=choices.group,
        features=choices.features,
        categorical=choices.categorical,
        text=choices.text,
    )
    if unknown_names := [name for name in choices.ignore if name not in found.ignored]:
        raise OptionError("benchmark.ignore", f"{path} holds no file or folder `{unknown_names[0]}`")
    if (path / "val/val_annotations.txt").is_file():
        refuse_unused(path, label=choices.label, ignore=choices.ignore)
        return read_tiny_imagenet(path, decode)
    return read_folders(found, choices, decode)


def refuse_unused(dataset: object, **settings: object) -> None:
    for key, value in settings.items():
        if value or value is False:
            raise OptionError(f"benchmark.{key}", f"has no meaning for {dataset}. Remove it")


def refuse_generation(dataset: object, choices: Choices) -> None:
    if choices.generates:
        problem = f"generation needs a table of texts, which {dataset} is not"
        raise OptionError("benchmark.problem", f"{problem}. Save the texts as JSON Lines, CSV or Parquet")


def _refuse_time(path: Path, choices: Choices) -> None:
    if choices.period:
        problem = f"`time` needs a table, which {path} is not"
        raise OptionError("benchmark.stream", f"{problem}. Save the data as CSV or Parquet, or use `groups`")


def _tables(found: Listing, choices: Choices) -> list[Path]:
    """Returns the folder's tables, unless they are only metadata for its images."""
    parquet, delimited, images = (found.of_kind(kind) for kind in (PARQUET, DELIMITED, SUFFIXES))
    if parquet and not (
        images and {file.stem for file in parquet} == {"metadata"}
    ):  # as Hugging Face names it
        return parquet
    if not delimited and not images:
        return found.of_kind(JSON_LINES)
    folders = {image.parent for image in images} - {found.root}
    if not delimited or not folders:
        return delimited
    if len(folders) > 1 and choices.label in (None, *LEVELS) and not (choices.features or choices.group):
        return []
    raise DataError(
        f"{found.root} holds both tables, such as {delimited[0].name}, and images, which need a folder per "
        f"class. To read the tables alone, list {min(folders).relative_to(found.root).parts[0]} in "
        "benchmark.ignore."
    )
