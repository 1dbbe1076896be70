"""The folder that is sent with a job: this package, the request, and the user's modules and data."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from sweeper.errors import BadInput
from sweeper.service.request import MODULES, JobRequest
from sweeper.user_code import paths, transfer

# Ray's dashboard takes a request of this size, and a job's folder goes to it as an uncompressed zip file.
_MOST_BYTES = 100 * 2**20
_ZIP_BYTES_PER_ENTRY = 76  # and its name twice


@contextmanager
def staged(request: JobRequest, modules: dict[str, bytes], data: Mapping[str, Path]) -> Iterator[Path]:
    """Yields the folder to upload. It includes sweeper, so the version that checked the spec runs it."""
    _require_room(data.values(), data)  # before any is copied
    with tempfile.TemporaryDirectory() as scratch:
        folder, ignored = Path(scratch), shutil.ignore_patterns("__pycache__", ".*")
        for package in paths.own_packages():
            shutil.copytree(package, folder / package.name, ignore=ignored)
        release = version("continual-sweeper")
        metadata = f"Metadata-Version: 2.1\nName: continual-sweeper\nVersion: {release}\n".encode()
        transfer.unpack({f"continual_sweeper-{release}.dist-info/METADATA": metadata}, folder)
        transfer.unpack(modules, folder / MODULES)

        places = {
            written: f"data/{index}/{path.resolve().name}"
            for index, (written, path) in enumerate(data.items())
        }
        for written, path in data.items():
            (folder / places[written]).parent.mkdir(parents=True)
            if path.is_dir():
                shutil.copytree(path, folder / places[written], ignore=ignored)
            else:
                shutil.copy(path, folder / places[written])
        replace(request, data=places).write(folder)
        _require_room([folder], data)
        yield folder


def _require_room(paths: Iterable[Path], data: Mapping[str, Path]) -> None:
    size = 0
    for path in paths:
        for entry in (path, *path.rglob("*")):
            name = entry.relative_to(path)
            if not any(part.startswith(".") for part in name.parts):
                size += _ZIP_BYTES_PER_ENTRY + 2 * len(bytes(name)) + entry.is_file() * entry.stat().st_size
    if size > _MOST_BYTES:
        advice = (
            f"Copy {', '.join(data)} to the head, and give its absolute path"
            if data
            else "Install the modules there"
        )
        raise BadInput(
            f"The job would send {size / 2**20:,.1f} MiB, and Ray takes 100 with this package. {advice}."
        )
