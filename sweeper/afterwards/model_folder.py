"""Moves an exported model into its folder. It replaces only an earlier export, never the user's files."""

import hashlib
import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sweeper.errors import BadInput

_LISTING = "exported_files.json"  # the checksum of each file, as it was written
_ADDED_BY_MLFLOW = "registered_model_meta"  # when it loads the model from a registry


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Yields a temporary path to write to. It is renamed to `folder` if the block ends without an error."""
    try:
        folder = folder.resolve()
        _require_replaceable(folder)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".sweeper-export-", dir=folder.parent) as scratch:
            draft, earlier = Path(scratch, "model"), Path(scratch, "earlier")
            yield draft
            (draft / _LISTING).write_text(json.dumps(_checksums(draft), indent=1))
            _require_replaceable(folder)  # again, as exporting takes a while
            try:
                if folder.exists():
                    folder.rename(earlier)
                draft.rename(folder)
            finally:
                if earlier.exists() and not folder.exists():
                    earlier.rename(folder)
    except OSError as error:
        raise BadInput(f"Cannot write {folder}: {error.strerror or error}.") from error


def _require_replaceable(folder: Path) -> None:
    advice = "Name a new or empty folder"
    if not folder.exists():
        return
    if not folder.is_dir():
        raise BadInput(f"{folder} is a file, and a model is a folder. {advice}.")
    if Path.cwd().is_relative_to(folder):
        raise BadInput(f"The model cannot replace {folder}, as the command runs in it. {advice}.")
    if not any(folder.iterdir()):
        return
    listed = None
    with suppress(OSError, ValueError):
        listed = json.loads((folder / _LISTING).read_text())
    if not isinstance(listed, dict):
        raise BadInput(f"{folder} holds files that `sweeper export` did not write. {advice}.")
    for name, checksum in _checksums(folder).items():
        if listed.get(name) != checksum:
            change = "has been changed" if name in listed else "has been added"
            raise BadInput(f"{folder / name} {change} since the export, and would be lost. {advice}.")


def _checksums(folder: Path) -> dict[str, str]:
    found = {}
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder).as_posix()
        if path.is_symlink():
            found[name] = "a link"
        elif path.is_file() and name not in (_LISTING, _ADDED_BY_MLFLOW) and path.suffix != ".pyc":
            with path.open("rb") as file:
                found[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return found
