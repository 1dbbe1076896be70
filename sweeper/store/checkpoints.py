"""Checkpoints, weights, test scores and last states on the driver's disk, in files of one run each."""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sweeper.store.contents import CHECKPOINT, DRAFT, HISTORY, STATE, TASK_WEIGHTS
from sweeper.store.entries import Position
from sweeper.store.kept import SCORES_FILE, WEIGHTS_FILE

_PLACES = "checkpoints/run*", "weights/run*", "weights/run*/*", "scores/run*", "states/run*/*", "history/*"


@dataclass(frozen=True)
class CheckpointStore:
    """The runs' checkpoint files. An old checkpoint stays until the ledger names the new one."""

    folder: Path  # the sweep's

    def write(self, runs: Sequence[int], position: Position, checkpoints: Sequence[bytes]) -> None:
        for run, checkpoint in zip(runs, checkpoints, strict=True):
            _write_whole(self._path(run, position), checkpoint)

    def read(self, runs: Sequence[int], position: Position) -> list[bytes]:
        """Returns the runs' checkpoints at a position. A missing file reads as empty."""
        return [_content(self._path(run, position)) for run in runs]

    def copy(self, run: int, other: int, position: Position) -> None:
        """Copies a checkpoint to a run that branches from this one, and links earlier tasks' weights."""
        self.write([other], position, self.read([run], position))
        for path in self._task_weights(run):
            (twin := self.kept_path(other, path.name)).parent.mkdir(exist_ok=True)
            try:
                twin.hardlink_to(path)
            except OSError:  # not every file system has links
                _write_whole(twin, path.read_bytes())

    def delete(self, runs: Iterable[int], position: Position) -> None:
        for run in runs:
            self._path(run, position).unlink(missing_ok=True)

    def saved_runs(self) -> set[int]:
        """Returns the runs that have a checkpoint, or a state to go on from."""
        return {int(name[1]) for kind in (CHECKPOINT, STATE) for name in self._named(kind).values()}

    def keep_only(self, positions: Mapping[int, Position]) -> None:
        """Deletes the checkpoints that a crash left behind, given where each unfinished run stands."""
        needed = {self._path(run, position) for run, position in positions.items()}
        for path in {*self._named(CHECKPOINT), *self._named(DRAFT)} - needed:
            path.unlink(missing_ok=True)

    def keep(self, files: Mapping[str, Mapping[int, bytes]]) -> None:
        """Writes files that outlast their runs, given by a name of `store.kept` and then by run."""
        for name, by_run in files.items():
            for run, content in by_run.items():
                _write_whole(self.kept_path(run, name), content)

    def delete_weights(self, runs: Iterable[int]) -> None:
        """Deletes all that is kept of these runs: their weights, test scores and states."""
        for run in runs:
            self.keep_states(run, ())
            for name in self.kept_names(run):
                self.kept_path(run, name).unlink(missing_ok=True)
            with suppress(OSError):  # there may be none, or the user may have a file in it
                self._task_folder(run).rmdir()

    def write_states(self, tasks: int, by_run: Mapping[int, bytes]) -> None:
        """Stores the states after so many tasks, from which the runs can go on to a longer stream."""
        for run, state in by_run.items():
            _write_whole(self._state_path(run, tasks), state)

    def state(self, run: int, tasks: int) -> bytes:
        return _content(self._state_path(run, tasks))

    def states_of(self, run: int) -> set[int]:
        """Returns the numbers of tasks after which the run's state is kept."""
        return {int(name[2]) for name in self._named(STATE, f"states/run{run}/*").values()}

    def keep_states(self, run: int, tasks: Collection[int]) -> None:
        """Deletes the run's states, except those after these numbers of tasks."""
        for other in self.states_of(run).difference(tasks):
            (path := self._state_path(run, other)).unlink(missing_ok=True)
            with suppress(OSError):  # it may hold another state
                path.parent.rmdir()

    def write_history(self, fingerprint: str, content: bytes) -> None:
        _write_whole(self._history_path(fingerprint), content)

    def history(self, fingerprint: str) -> bytes:
        """Returns the checksums of the examples of the dataset with this fingerprint."""
        return _content(self._history_path(fingerprint))

    def histories(self) -> set[str]:
        return {name[1] for name in self._named(HISTORY, "history/*").values()}

    def keep_histories(self, fingerprints: Collection[str]) -> None:
        """Deletes the datasets' histories, except those with these fingerprints."""
        for other in self.histories().difference(fingerprints):
            self._history_path(other).unlink(missing_ok=True)

    def kept_names(self, run: int) -> list[str]:
        final = [name for name in (WEIGHTS_FILE, SCORES_FILE) if self.kept_path(run, name).is_file()]
        return final + [path.name for path in self._task_weights(run)]

    def tasks_with_weights(self, run: int) -> set[int]:
        """Returns the tasks before the last after which the run's weights were kept."""
        return {int(path.stem.removeprefix("weights-task")) for path in self._task_weights(run)}

    def kept_path(self, run: int, name: str) -> Path:
        if name == WEIGHTS_FILE:
            return self.folder / "weights" / f"run{run}.safetensors"
        if name == SCORES_FILE:
            return self.folder / "scores" / f"run{run}.npz"
        return self._task_folder(run) / name

    def _task_folder(self, run: int) -> Path:
        return self.folder / "weights" / f"run{run}"

    def _task_weights(self, run: int) -> list[Path]:
        paths = sorted(self._task_folder(run).glob("*"))
        return [path for path in paths if TASK_WEIGHTS.fullmatch(path.relative_to(self.folder).as_posix())]

    def _state_path(self, run: int, tasks: int) -> Path:
        return self.folder / "states" / f"run{run}" / f"state-task{tasks}.safetensors"

    def _history_path(self, fingerprint: str) -> Path:
        return self.folder / "history" / f"{fingerprint}.npz"

    def _named(self, pattern: re.Pattern[str], *places: str) -> dict[Path, re.Match[str]]:
        """Returns the files that match. The user may keep others in the same folders."""
        paths = (path for place in places or _PLACES for path in self.folder.glob(place))
        names = {path: pattern.fullmatch(path.relative_to(self.folder).as_posix()) for path in paths}
        return {path: name for path, name in names.items() if name}

    def _path(self, run: int, position: Position) -> Path:
        within = f"-step{position.steps}" if position.steps else ""
        return self.folder / "checkpoints" / f"run{run}-task{position.tasks_learned}{within}.safetensors"


def _content(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _write_whole(path: Path, content: bytes) -> None:
    if path.parent.name.startswith("run"):  # never with `parents`, which would bring back a deleted sweep
        path.parent.parent.mkdir(exist_ok=True)
    path.parent.mkdir(exist_ok=True)
    draft = path.with_suffix(f".{os.getpid()}.draft")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()
