"""Finds a pretrained model's files: in a folder, or on the Hugging Face hub."""

import hashlib
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from importlib.util import find_spec
from pathlib import Path, PurePosixPath
from typing import Any, Self

from trainers.config.options import OptionError
from trainers.importing import searched_folders

_DESCRIPTIONS = ["*.json", "vocab.txt", "merges.txt", "*.model"]
_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")  # in order of preference
_MODULES = "modules.json"  # lists the parts of a model of sentence-transformers, each with its folder

_provided: dict[tuple[str, str | None], "ModelFiles"] = {}


@dataclass(frozen=True)
class ModelFiles:
    source: str  # an id on the hub, or an absolute path
    revision: str  # the hub's commit, or a hash of the folder's files
    folder: Path
    paths: tuple[Path, ...]  # within it

    @classmethod
    def at(cls, source: str, revision: str, folder: Path) -> Self:
        return cls(source, revision, folder, tuple(path.relative_to(folder) for path in _paths(folder)))

    def require_unchanged(self) -> None:
        """Raises `OptionError` if a folder's files have been replaced since their revision was taken."""
        if Path(self.source).is_absolute() and _revision_of(self.folder) != self.revision:
            raise OptionError("model.source", f"the files in {self.source} changed while they were in use")


def provide(files: ModelFiles) -> None:
    """Registers a model's files, so that a node without a network need not search for them."""
    _provided[files.source, files.revision] = files


def find_model(source: str, revision: str | None) -> ModelFiles:
    """Finds a model's files. A downloaded model is used at that commit, so its revision cannot drift."""
    if files := _provided.get((source, revision)):
        return files
    require("huggingface_hub")
    folders = [Path(each, Path(source).expanduser()) for each in [*searched_folders(), "."]]
    if not (folder := next(filter(Path.is_dir, folders), None)):
        return _from_the_hub(source, revision)
    if not _holds_a_model(folder):
        problem = f"{folder.absolute()} lacks config.json or model.safetensors"
        raise OptionError(
            "model.source", f"{problem}. Write it with `save_pretrained`, or timm's `save_for_hf`"
        )
    found = _revision_of(folder)
    if revision not in (None, found):
        raise OptionError("model.revision", f"the files in {folder} are of revision {found}, not {revision}")
    return ModelFiles.at(str(folder.resolve()), found, folder.resolve())


def require(package: str) -> None:
    if not find_spec(package):
        raise OptionError(
            "model.name", f"`pretrained` needs {package}. Install the extra: pip install '.[pretrained]'"
        )


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise OptionError("model.source", f"{path} is not valid JSON: {error}") from error


@cache
def _from_the_hub(source: str, revision: str | None) -> ModelFiles:
    from huggingface_hub import errors, snapshot_download

    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", source):
        raise OptionError("model.source", f"there is no folder {Path(source).expanduser().absolute()}")
    folder = None
    with suppress(OSError, ValueError):
        folder = Path(snapshot_download(source, revision=revision, allow_patterns=[], local_files_only=True))
    try:
        if not (folder and _is_complete(source, folder)):
            # The first call also caches the repository's listing, from which the files are then chosen.
            first = ["config.json", _MODULES]
            pinned = folder.name if folder else revision
            folder = Path(snapshot_download(source, revision=pinned, allow_patterns=first))
            snapshot_download(source, revision=folder.name, allow_patterns=_listed(source, folder))
    except errors.RevisionNotFoundError:
        raise OptionError("model.revision", f"{source} has no revision `{revision}`") from None
    except OptionError:
        raise
    except Exception as error:
        raise OptionError("model.source", _why_not_found(source, folder, error)) from error
    if not _holds_a_model(folder):
        raise OptionError(
            "model.source", f"{source} is not a model of timm or transformers: it lacks their files"
        )
    return ModelFiles.at(source, folder.name, folder)


def _why_not_found(source: str, cached: Path | None, error: Exception) -> str:
    from huggingface_hub import errors

    if cached:
        return (
            f"the cached copy of {source} may lack files that decide its features, and the hub did not give "
            f"them. Run `sweeper validate` once where the hub can be reached, or, if the copy is whole, "
            f"give its folder as the source: {cached}"
        )
    advice = (
        "Give an id such as timm/resnet18.a1_in1k, or a folder. A gated model needs HF_TOKEN"
        if isinstance(error, errors.HfHubHTTPError)
        else "The hub cannot be reached. Download it where it can, and give its folder"
    )
    return f"`{source}` is not a folder, and was not found on the hub. {advice}"


def _is_complete(source: str, folder: Path) -> bool:
    """Returns whether a cached model has all its files. `AutoModel`, for one, skips the pooling files."""
    from huggingface_hub import errors

    try:
        return all((folder / name).is_file() for name in _listed(source, folder))
    except errors.CachedRepoTreeNotFoundError:
        # Without the repository's listing, only an image model can be recognised as complete.
        return _holds_a_model(folder) and (
            (folder / "preprocessor_config.json").is_file()
            or "architecture" in read_json(folder / "config.json")
        )


def _listed(source: str, folder: Path) -> list[str]:
    """Returns the repository's files that make up the model, with its weights in one format."""
    from huggingface_hub import get_cached_repo_tree

    names = [each.path for each in get_cached_repo_tree(source, revision=folder.name)]
    wanted = _matching(names, _patterns(folder, ()))
    for part in _parts(folder):
        wanted += next(filter(None, (_matching(names, [str(part / each)]) for each in _WEIGHTS)), [])
    return wanted


def _matching(names: Iterable[str], patterns: list[str]) -> list[str]:
    """Returns the names that match a pattern. As with `Path.glob`, a star stays within one folder."""
    return [
        name
        for name in names
        if any(fnmatchcase(name, each) and name.count("/") == each.count("/") for each in patterns)
    ]


def _parts(folder: Path) -> set[PurePosixPath]:
    """Returns the folders, relative to a model's own, that hold its parts."""
    modules = read_json(folder / _MODULES) if (folder / _MODULES).is_file() else []
    try:
        parts = {PurePosixPath(), *(PurePosixPath(each["path"]) for each in modules)}
    except (KeyError, TypeError):
        raise OptionError("model.source", f"{folder / _MODULES} does not give each module's path") from None
    if any(part.is_absolute() or ".." in part.parts for part in parts):
        raise OptionError("model.source", f"{folder / _MODULES} names a folder outside the model's own")
    return parts


def _patterns(folder: Path, weights: Iterable[str]) -> list[str]:
    templates = ["*.jinja"] if (folder / _MODULES).is_file() else []
    return [str(part / each) for part in _parts(folder) for each in [*_DESCRIPTIONS, *templates, *weights]]


def _holds_a_model(folder: Path) -> bool:
    return any(
        (folder / part / "config.json").is_file()
        and any(path for each in _WEIGHTS for path in (folder / part).glob(each))
        for part in _parts(folder)
    )


def _paths(folder: Path) -> list[Path]:
    patterns = [*_patterns(folder, _WEIGHTS), "*/config.json"]
    return sorted({path for pattern in patterns for path in folder.glob(pattern)})


def _revision_of(folder: Path) -> str:
    """Returns a hash of a folder's files, cached by their ctime too, since an mtime can be set back."""
    stats = [(path, path.stat()) for path in _paths(folder)]
    return _hash(
        folder, tuple((path, (of.st_ino, of.st_size, of.st_mtime_ns, of.st_ctime_ns)) for path, of in stats)
    )


@cache
def _hash(folder: Path, files: tuple[tuple[Path, object], ...]) -> str:
    digest = hashlib.sha256()
    for path, _ in files:
        with path.open("rb") as file:
            digest.update(bytes(path.relative_to(folder)) + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]
