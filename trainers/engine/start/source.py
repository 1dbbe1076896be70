"""Finds and reads the file that `model.init` names."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from torch import Tensor

from trainers.config.options import OptionError, nested
from trainers.data.benchmark import Benchmark
from trainers.data.dataset import DatasetInfo, Moments
from trainers.files import tensor_file
from trainers.importing import searched_folders

_provided: dict[str, bytes] = {}


def init_error(name: str, problem: str) -> OptionError:
    return OptionError("model.init", f"{name} {problem}")


@contextmanager
def providing_init_files(contents: Mapping[str, bytes]) -> Iterator[None]:
    """Provides the contents of `model.init` files, by their names in the spec, so runs read no disk."""
    _provided.update(contents)
    try:
        yield
    finally:
        _provided.clear()


def read_init_file(name: str) -> bytes:
    """Returns the file's content. It is looked for beside the spec, and then in the current folder."""
    if name in _provided:
        return _provided[name]
    places = [Path(folder, Path(name).expanduser()).absolute() for folder in [*searched_folders(), "."]]
    path = next(filter(Path.exists, places), None)
    if path is None:
        raise OptionError("model.init", f"there is no file {places[0]}")
    if not path.is_file():
        raise init_error(name, "is not a file. Name a winner's file in a sweep's folder `weights`")
    try:
        return path.read_bytes()
    except OSError as error:
        raise init_error(name, f"cannot be read: {error.strerror}") from error


@dataclass(frozen=True)
class Source:
    """An earlier winner's bare network, and what it was trained on.

    Attributes:
        members: The weights and statistics of its network, or of each network of an ensemble.
        model: Its `model` section.
    """

    name: str
    members: list[tuple[Tensor, Tensor]]
    model: dict[str, Any]
    benchmark: Benchmark
    info: DatasetInfo
    seed: int
    moments: Moments | None
    target_moments: Moments | None
    peak: float | None
    version: int
    checksum: int | None  # the checksum of the frozen tensors that the file does not hold


def source_named(name: str) -> Source:
    return _source(name, read_init_file(name))


@lru_cache(maxsize=2)
def _source(name: str, content: bytes) -> Source:
    try:
        tensors, manifest = tensor_file.read(content)
    except tensor_file.DamagedFile as error:
        raise init_error(name, f"is not a winner's weights, or is damaged: {error}") from error
    if manifest["version"] > tensor_file.FORMAT_VERSION:
        raise init_error(name, "was written by a newer release of sweeper")
    if "outline" not in manifest:
        raise init_error(name, "is a checkpoint. Name a winner's file in the sweep's folder `weights`")
    sections = nested(manifest["params"])
    if "weights" not in tensors:
        raise init_error(
            name, f"has no weights to start from: {sections['method']['name']} kept its own network"
        )
    try:
        benchmark = Benchmark.model_validate(sections["benchmark"])
    except ValidationError as error:
        raise init_error(name, "has settings that this release does not know") from error
    return Source(
        name,
        _members(tensors, is_plain_predictor=not manifest.get("predictor")),
        sections["model"],
        benchmark,
        DatasetInfo.from_json(manifest["outline"]),
        manifest["seed"],
        manifest["moments"],
        manifest.get("target_moments"),
        manifest.get("peak"),
        manifest["version"],
        manifest.get("shared"),
    )


def _members(tensors: Mapping[str, Tensor], is_plain_predictor: bool) -> list[tuple[Tensor, Tensor]]:
    weights, statistics = tensors["weights"], tensors["statistics"]
    if is_plain_predictor:
        return list(zip(weights, statistics, strict=False))  # gated networks share one row of weights
    # A later network may depend on earlier ones, so the first is used, unless the last includes its weights.
    is_nested = bool(((weights[0] == weights[-1]) | (weights[0] == 0)).all())
    return [(weights[-1], statistics[-1]) if is_nested else (weights[0], statistics[0])]
