"""Finds a dataset by its name or its path."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from trainers.config.options import OptionError, unknown
from trainers.data.benchmark import Benchmark
from trainers.data.benchmark_keys import OWN_DATA_KEYS
from trainers.data.copies import refuse_duplicates, with_copies_found, with_duplicates_settled
from trainers.data.dataset import DataError, Dataset, DatasetInfo, Examples
from trainers.data.groups import as_tasks
from trainers.data.joining import joined, joined_info
from trainers.data.mapped import part_of
from trainers.data.readers.arrays import downloads
from trainers.data.readers.cache import InputCache
from trainers.data.readers.choices import Choices
from trainers.data.readers.converted import hugging_face
from trainers.data.readers.converted.torch_datasets import function_as_files
from trainers.data.readers.digits import load_digits
from trainers.data.readers.images import archives
from trainers.data.readers.images.decoding import Decoder, resized
from trainers.data.readers.own import read_path, refuse_generation, refuse_unused
from trainers.data.scales import outgrown_columns, unscaled_features

_FRAME = "data frame"
_HUB_ID_OR_FUNCTION = re.compile(r"hf:.+|[\w.]{2,}:\w+")  # an id on the hub, or `module:function`


@dataclass(frozen=True)
class Download:
    """A dataset that is downloaded automatically, as arrays."""

    info: DatasetInfo
    load: Callable[[Path], Dataset]  # from the data folder
    folders: tuple[str, ...] = ()  # where its files lie after the download


@dataclass(frozen=True)
class Archive:
    """A dataset of image files that the user unpacks in the data folder."""

    info: DatasetInfo  # describes the complete dataset
    folder: str
    contents: str
    read: Callable[[Path, Decoder], Dataset]

    def advice(self, data_dir: Path) -> str:
        return f"It is not downloaded automatically: {data_dir / self.folder} must hold {self.contents}."


CATALOG: dict[str, Download | Archive] = {
    "digits": Download(
        DatasetInfo((1, 8, 8), (143, 146, 142, 147, 145, 146, 145, 144, 140, 144), test_size=355),
        lambda _: load_digits(),
    ),
    "mnist": Download(
        DatasetInfo(
            (1, 28, 28), (5923, 6742, 5958, 6131, 5842, 5421, 5918, 6265, 5851, 5949), test_size=10_000
        ),
        partial(downloads.load_mnist_like, "MNIST"),
        ("MNIST/raw",),
    ),
    "fashion_mnist": Download(
        DatasetInfo((1, 28, 28), (6000,) * 10, test_size=10_000),
        partial(downloads.load_mnist_like, "FashionMNIST"),
        ("FashionMNIST/raw",),
    ),
    "cifar10": Download(
        DatasetInfo((3, 32, 32), (5000,) * 10, test_size=10_000),
        partial(downloads.load_cifar, "CIFAR10"),
        ("cifar-10-batches-py",),
    ),
    "cifar100": Download(
        DatasetInfo((3, 32, 32), (500,) * 100, test_size=10_000),
        partial(downloads.load_cifar, "CIFAR100"),
        ("cifar-100-python",),
    ),
    "cifar110": Download(
        DatasetInfo((3, 32, 32), (500,) * 110, leading=10, test_size=20_000),
        downloads.load_cifar110,
        ("cifar-10-batches-py", "cifar-100-python"),
    ),
    "tiny_imagenet": Archive(
        DatasetInfo((3, 64, 64), (500,) * 200, test_size=10_000),
        "tiny-imagenet-200",
        "train/CLASS/images/, val/images/ and val/val_annotations.txt, from Stanford's tiny-imagenet-200.zip",
        archives.read_tiny_imagenet,
    ),
    "mini_imagenet": Archive(
        DatasetInfo((3, 84, 84), (500,) * 100, test_size=10_000),
        "mini-imagenet",
        "images/, with Ravi and Larochelle's train.csv, val.csv and test.csv",
        archives.read_mini_imagenet,
    ),
    "core50": Archive(
        DatasetInfo((3, 128, 128), (2400,) * 50, recordings=((300,) * 50,) * 8, test_size=45_000),
        "core50_128x128",
        "s1/o1/ to s11/o50/, from the authors' core50_128x128.zip",
        archives.read_core50,
    ),
    "imagenet_r": Archive(
        DatasetInfo((3, 224, 224), (120,) * 200, test_size=6000),
        "imagenet-r",
        "a folder for each class, from the authors' imagenet-r.tar",
        archives.read_imagenet_r,
    ),
    "cub200": Archive(
        DatasetInfo((3, 224, 224), (30,) * 200, test_size=5794),
        "CUB_200_2011",
        "images/, images.txt and train_test_split.txt, from Caltech's CUB_200_2011.tgz",
        archives.read_cub200,
    ),
}


class Datasets:
    """Reads each dataset at most once."""

    def __init__(
        self,
        data_dir: Path,
        moved: Mapping[str, Path] | None = None,
        for_cluster: bool = False,
        memory: int | None = None,
    ) -> None:
        """Starts with no dataset loaded. `memory` is this process's limit in bytes, if it has one."""
        self.paths = dict(moved or {})  # where each dataset that was given as a path lies
        self.moved = set(self.paths)  # the datasets that were uploaded with a job, and are deleted with it
        self._for_cluster = for_cluster
        self.data_dir = data_dir
        self._cache = InputCache(data_dir / "decoded", memory)
        self._loaded: dict[str, Dataset] = {}
        self._group_orders: dict[str, list[int]] = {}  # the order of groups that each table was encoded for
        self._frames: list[object] = []

    def add_frame(self, frame: object) -> str:
        """Saves a data frame, and returns its name. The name does not depend on the rows, which may grow."""
        from trainers.data.readers.converted.frames import frame_as_parquet  # pyarrow is slow to import

        place = next((place for place, each in enumerate(self._frames) if each is frame), len(self._frames))
        name = f"{_FRAME} {place + 1}" if place else _FRAME
        if place == len(self._frames):
            self._frames.append(frame)
            self.paths[name] = frame_as_parquet(frame, self.data_dir / "converted")
        return name

    def is_elsewhere(self, benchmark: Benchmark) -> bool:
        """Returns whether the dataset is to be read only on the head of a cluster."""
        names = [each.dataset_name for each in _members(benchmark)]
        return self._for_cluster and any(
            _HUB_ID_OR_FUNCTION.fullmatch(each) or Path(each).expanduser().is_absolute() for each in names
        )

    def is_at_hand(self, benchmark: Benchmark) -> bool:
        """Returns whether the dataset can be loaded here without a download."""
        if benchmark.stream == "datasets":
            return all(map(self.is_at_hand, _members(benchmark)))
        entry = CATALOG.get(benchmark.dataset_name)
        if entry is None:
            return benchmark.data_key in self._loaded
        folders = entry.folders if isinstance(entry, Download) else [entry.folder]
        return all((self.data_dir / folder).is_dir() for folder in folders)

    def lacking(self, benchmark: Benchmark) -> str | None:
        """Returns advice if a named dataset is missing and is not downloaded automatically."""
        for name in (each.dataset_name for each in _members(benchmark) if not self._for_cluster):
            entry = CATALOG.get(name)
            if isinstance(entry, Archive) and not (self.data_dir / entry.folder).is_dir():
                return f"{name} is missing. {entry.advice(self.data_dir)}"
        return None

    def unscaled(self, benchmark: Benchmark) -> str | None:
        """Returns a warning if a loaded dataset has columns that are too large or too small to train on."""
        dataset = self._loaded.get(benchmark.data_key)
        if dataset and not benchmark.normalize and (features := unscaled_features(dataset)):
            return (
                f"Some features of {benchmark.dataset_name} are unscaled, which can ruin training: "
                f"{features}. Set `benchmark.normalize: true`."
            )
        if dataset and benchmark.stream == "time":
            of_inputs = dataset.moments(group=0) if benchmark.normalize and dataset.encoding else None
            if columns := outgrown_columns(dataset, of_inputs, benchmark.target_moments(dataset)):
                return (
                    f"Some columns of {benchmark.dataset_name} are still large after they are scaled by the "
                    f"first period, which can ruin training: {columns}. Start with a more typical period, "
                    "choose a longer `period`, or rescale these columns."
                )
        return None

    def info(self, benchmark: Benchmark, relative_to: Path) -> DatasetInfo:
        """Describes the dataset without downloading it. Files on disk are read, as they may be a subset."""
        entry, members = CATALOG.get(benchmark.dataset_name), _members(benchmark)
        if members[1:] and any(each.dataset_name in CATALOG for each in members):
            if all(each.dataset_name in CATALOG for each in members):
                _refuse_keys_for_own_data(benchmark)
            return joined_info({each.dataset_name: self.info(each, relative_to) for each in members})
        if isinstance(entry, Download) or (entry and not (self.data_dir / entry.folder).is_dir()):
            _refuse_keys_for_own_data(benchmark)
            side, channels = benchmark.image_size, entry.info.shape[0]
            return replace(entry.info, shape=(channels, side, side)) if side else entry.info
        try:
            dataset = self.load(benchmark, relative_to)
        except DataError as error:
            raise OptionError("benchmark.dataset", str(error)) from error
        if not entry and not benchmark.duplicates:  # a named dataset is scored as it was published
            refuse_duplicates(dataset, benchmark.dataset_name)
        if dataset.is_encoded and benchmark.stream == "groups":
            order = as_tasks(dataset.info.groups, benchmark.group_order)
            if self._group_orders.setdefault(benchmark.data_key, order) != order:
                raise OptionError(
                    "benchmark.group_order",
                    f"differs between cells, but the first task decides how the categories and gaps of "
                    f"{benchmark.dataset_name} are encoded. Run a sweep for each order",
                )
        return dataset.info

    def load(self, benchmark: Benchmark, relative_to: Path = Path()) -> Dataset:
        if benchmark.data_key not in self._loaded:
            try:
                dataset = self._read(benchmark, relative_to)
            except (OSError, UnicodeDecodeError) as error:
                raise DataError(f"{benchmark.dataset_name} cannot be read: {error}.") from error
            self._loaded[benchmark.data_key] = with_duplicates_settled(dataset, benchmark.duplicates)
        return self._loaded[benchmark.data_key]

    def _read(self, benchmark: Benchmark, relative_to: Path) -> Dataset:
        if benchmark.stream == "datasets":
            members = {each.dataset_name: self.load(each, relative_to) for each in _members(benchmark)}
            return joined(members, self._cache)
        entry, decode = CATALOG.get(benchmark.dataset_name), Decoder(self._cache, benchmark.image_size)
        if isinstance(entry, Download):
            dataset = with_copies_found(entry.load(self.data_dir))
            return _at_size(dataset, benchmark.image_size, self._cache) if benchmark.image_size else dataset
        if entry is None:
            return read_path(*self._as_files(benchmark, relative_to), decode)
        _refuse_keys_for_own_data(benchmark)
        try:
            return entry.read(self.data_dir / entry.folder, decode)
        except FileNotFoundError as error:
            advice = entry.advice(self.data_dir)
            raise DataError(f"{benchmark.dataset_name} lacks {error.filename}. {advice}") from error

    def _as_files(self, benchmark: Benchmark, relative_to: Path) -> tuple[Path, Choices]:
        """Returns where the user's data lies, converted if need be, and how to read it."""
        name, choices, cache = benchmark.dataset_name, _choices(benchmark), self.data_dir / "converted"
        path = self.paths.get(name, relative_to / Path(name).expanduser())
        if name.startswith(hugging_face.PREFIX):
            return hugging_face.hub_as_parquet(name, choices, cache)
        if _HUB_ID_OR_FUNCTION.fullmatch(name) and not path.exists():
            refuse_generation(name, choices)
            keys = benchmark.model_dump(include={*OWN_DATA_KEYS} - {"features", "ignore"})
            refuse_unused(f"{name}, whose examples are (input, label) or (input, label, group)", **keys)
            return function_as_files(name, choices, cache)
        _require_path(self.paths.setdefault(name, path), name)
        if hugging_face.is_saved_dataset(path):
            return hugging_face.saved_as_parquet(path, choices, cache)
        return path, choices


def _members(benchmark: Benchmark) -> list[Benchmark]:
    """Returns a benchmark for each dataset of a list. Built-in datasets get no keys for reading files."""
    if isinstance(benchmark.dataset, str):
        return [benchmark]
    return [
        benchmark.model_copy(
            update={"dataset": name, "stream": "split"}
            | dict.fromkeys(OWN_DATA_KEYS if name in CATALOG else ())
        )
        for name in benchmark.dataset
    ]


def _at_size(dataset: Dataset, side: int, cache: InputCache) -> Dataset:
    train, test = dataset.train, dataset.test
    images = resized(np.concatenate([train.inputs[:], test.inputs[:]]), side, int(dataset.peak), cache)
    return replace(
        dataset,
        train=Examples(part_of(images, slice(len(train.labels))), train.labels),
        test=Examples(part_of(images, slice(len(train.labels), None)), test.labels),
    )


def _require_path(path: Path, name: str) -> None:
    if not path.exists():
        if re.fullmatch(rf"{_FRAME}( \d+)?", name):
            raise DataError(f"no copy of the {name} is here. Give it to `sweeper.run` again, from Python.")
        if len(Path(name).parts) > 1 or path.suffix:
            raise DataError(f"there is no file or folder {path.absolute()}")
        raise DataError(f"{unknown('dataset', name, CATALOG)} (Nor is there a folder {path.absolute()}.)")


def _choices(benchmark: Benchmark) -> Choices:
    features, ignore = tuple(benchmark.features or ()), tuple(benchmark.ignore or ())
    all_features = features == ("all",)
    return Choices(
        benchmark.labels,
        benchmark.group,
        () if all_features else features,
        ignore,
        benchmark.stream == "groups",
        benchmark.text,
        benchmark.header,
        benchmark.quote,
        benchmark.problem if benchmark.names_its_problem else None,
        period=benchmark.period,
        time=benchmark.time,
        time_format=benchmark.time_format,
        validation=benchmark.validation,
        all_features=all_features,
        categorical=tuple(benchmark.categorical or ()),
        group_order=tuple(benchmark.group_order or ()),
        prompt=benchmark.prompt,
        answer=benchmark.answer,
    )


def _refuse_keys_for_own_data(benchmark: Benchmark) -> None:
    if not benchmark.problem_class.has_classes:
        problem = (
            f"{benchmark.dataset_name} has classes. {benchmark.problem.capitalize()} needs data of your own"
        )
        raise OptionError("benchmark.problem", problem)
    refuse_unused(benchmark.dataset_name, **benchmark.model_dump(include=set(OWN_DATA_KEYS)))
