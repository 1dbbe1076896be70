"""Copies files from the driver's node to a worker's, so nodes need no shared disk and no downloads."""

import shutil
import socket
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import ray
from filelock import FileLock, Timeout
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

if TYPE_CHECKING:
    from trainers import ArrayFile, ModelFiles

Result = TypeVar("Result")

_PIECE_BYTES = 2**24


def this_node() -> str:
    return str(ray.get_runtime_context().get_node_id())


def scratch_folder() -> Path:
    """Returns Ray's session folder on this node, which is deleted with Ray."""
    context = ray.get_runtime_context()
    return Path(context.get_temp_dir(), context.get_session_name())


def on_node(
    node: str, function: Callable[..., Result], *arguments: Any, timeout: float | None = None
) -> Result:
    if this_node() == node:
        return function(*arguments)
    there = NodeAffinitySchedulingStrategy(node, soft=False)
    result: Result = ray.get(
        _call.options(scheduling_strategy=there).remote(function, *arguments), timeout=timeout
    )
    return result


def copy_models_here(models: Iterable["ModelFiles"], driver_node: str) -> None:
    """Copies pretrained models from the driver's node to this one, once for each node."""
    from trainers import provide

    for files in models:
        folder = (
            files.folder
            if this_node() == driver_node
            else scratch_folder() / f"sweeper-model-{files.revision}"
        )
        if folder != files.folder:
            with FileLock(f"{folder}.lock"):
                if not folder.exists():
                    _fetch(files, driver_node, folder)
        provide(replace(files, folder=folder))


def _fetch(files: "ModelFiles", node: str, folder: Path) -> None:
    shutil.rmtree(draft := folder.with_suffix(".draft"), ignore_errors=True)
    for path in files.paths:
        (copy := draft / path).parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(on_node(node, Path.read_bytes, files.folder / path))
    draft.rename(folder)


def copy_files_here(files: Iterable["ArrayFile"], driver_node: str, alive: Callable[[], None]) -> str | None:
    """Copies mapped data to this node's disk once, calling `alive` meanwhile. Returns any problem."""
    for file in files if this_node() != driver_node else ():
        copy = scratch_folder() / f"sweeper-images-{file.path.name}"
        try:
            while not copy.exists():
                with suppress(Timeout), FileLock(f"{copy}.lock", timeout=1):
                    if not copy.exists():
                        _copy(file, driver_node, copy, alive)
                alive()
        except OSError as error:
            return (
                f"The {file.size / 2**30:,.1f} GiB of data in {file.path} cannot be copied to "
                f"{copy.parent} on {socket.gethostname()}: {error.strerror or error}. Make room, start Ray "
                "with its temporary folder on a larger disk, or set a smaller benchmark.image_size."
            )
        file.use_copy(copy)
    return None


def _copy(file: "ArrayFile", node: str, copy: Path, alive: Callable[[], None]) -> None:
    from trainers import require_room

    (draft := copy.with_suffix(".draft")).unlink(missing_ok=True)
    require_room(copy.parent, file.size)
    try:
        with draft.open("wb") as sink:
            for start in range(0, file.size, _PIECE_BYTES):
                sink.write(on_node(node, _piece, file.path, start, min(_PIECE_BYTES, file.size - start)))
                alive()
        draft.rename(copy)
    finally:
        draft.unlink(missing_ok=True)


def _piece(path: Path, start: int, length: int) -> bytes:
    with path.open("rb") as file:
        file.seek(start)
        return file.read(length)


@ray.remote(num_cpus=0)
def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)
