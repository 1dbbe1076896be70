"""Tells the files that sweeper made in a sweep's folder from the user's, which it must never touch."""

import re
from collections.abc import Iterator
from pathlib import Path

from sweeper.store.kept import KEPT_FILE

# A sweep's folder may hold these before its ledger exists. The last is written by macOS's file manager.
_BEFORE_THE_LEDGER = r"driver\.(lock|pid)|ledger\.draft(-journal)?|\.DS_Store"
_ARTIFACTS = (
    rf"(val|test)_matrix(_\w+)?\.(json|png)|{KEPT_FILE.pattern}|ledger\.db|report\.html|results\.parquet"
    r"|test_(tasks|curves)\.html"
)

CHECKPOINT = re.compile(r"checkpoints/run(\d+)-task\d+(-step\d+)?\.safetensors")
TASK_WEIGHTS = re.compile(r"weights/run\d+/weights-task\d+\.safetensors")
STATE = re.compile(r"states/run(\d+)/state-task(\d+)\.safetensors")
HISTORY = re.compile(r"history/([0-9a-f]{16})\.npz")
DRAFT = re.compile(
    r"((checkpoints|weights|scores|states)/run\d+((/weights|/state)?-task\d+(-step\d+)?)?|history/[0-9a-f]{16})"
    r"\.\d+\.draft"
)
_FILES = re.compile(
    "|".join(
        [
            _BEFORE_THE_LEDGER,
            r"ledger\.db(-journal|-wal|-shm)?|mirror\.lock|(driver|ray|mirror)\.log",
            CHECKPOINT.pattern,
            DRAFT.pattern,
            TASK_WEIGHTS.pattern,
            STATE.pattern,
            HISTORY.pattern,
            r"weights/run\d+\.safetensors|scores/run\d+\.npz",
            r"code/[0-9a-f]{12}/.+\.pyc?",
            rf"artifacts/[0-9a-f]{{32}}/artifacts/({_ARTIFACTS}|\.artifact\.uploading\..+)",
        ]
    )
)
_FOLDERS = re.compile(
    r"checkpoints|scores|history|(weights|states)(/run\d+)?|"
    r"code(/[0-9a-f]{12}(/.+)?)?|artifacts(/[0-9a-f]{32}(/artifacts)?)?"
)


def conflicting_names(folder: Path) -> list[str]:
    """Returns the names in a folder without a ledger that a new sweep would mix with its own files."""
    names = sorted(path.name for path in folder.iterdir()) if folder.is_dir() else []
    return (
        [] if "ledger.db" in names else [name for name in names if not re.fullmatch(_BEFORE_THE_LEDGER, name)]
    )


def paths_made_by_sweeper(folder: Path) -> list[Path]:
    """Returns the topmost files and folders that hold only what sweeper made. That may be `folder` itself."""

    def search(path: Path) -> Iterator[Path]:
        name = path.relative_to(folder).as_posix()
        if path.is_symlink() or not path.is_dir():
            if _FILES.fullmatch(name) and not path.is_symlink():
                yield path
        elif path == folder or _FOLDERS.fullmatch(name):
            inside = list(path.iterdir())
            ours = [each for child in inside for each in search(child)]
            yield from [path] if ours == inside else ours

    return list(search(folder))
