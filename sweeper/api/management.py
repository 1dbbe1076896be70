"""Removes and renames sweeps. After a crash at any point, the sweep is whole under one name, or gone."""

import os
import re
import shutil
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock, Timeout

from sweeper.errors import BadInput, SweepError
from sweeper.folders import PathArgument
from sweeper.mirror.own_store import forget, require_editable, update_paths
from sweeper.mirror.process import configure_mlflow, failure_text, mirroring
from sweeper.stderr import STDERR
from sweeper.store.contents import paths_made_by_sweeper
from sweeper.store.home import Home, SweepFolder
from sweeper.store.ledger import Ledger
from sweeper.store.ledger_file import ForeignFile

_TRASH = ".removed"  # no sweep's name starts with a dot


def rm(name: str, *, home: PathArgument = None) -> None:
    """Deletes a sweep that is not running: its files, and its runs and its table in MLflow.

    Files in its folder that sweeper did not make stay where they are.
    """
    folder = Home.at(home).existing(name)
    trash = folder.home.path / _TRASH
    try:
        with Ledger(folder.ledger) as ledger:
            sweep_id = ledger.get("id")
    except ForeignFile:
        raise
    except SweepError:  # a damaged sweep can be removed too
        sweep_id = None
    with _locked_while_idle(folder):
        # MLflow first, as `sync` can copy a sweep again for as long as its folder is there.
        if sweep_id:
            _withdraw_from_server(folder, sweep_id)
        elif not folder.home.uses_own_store:
            print(f"warning: its ledger is damaged, so MLflow's server keeps `{folder.name}`.", file=STDERR)
        forget(folder, sweep_id)
        try:
            trash.mkdir(exist_ok=True)
            # The ledger first: without it, the folder is no longer a sweep.
            ours = [folder.path] if folder.path.is_symlink() else paths_made_by_sweeper(folder.path)
            for path in sorted(ours, key=lambda path: path != folder.ledger):
                path.rename(trash / uuid.uuid4().hex)
        except OSError as error:
            raise SweepError(f"Cannot remove {folder.path}: {error.strerror}.") from error
    _empty(trash)
    if folder.path.exists():
        print(f"{folder.path} stays, with the files in it that sweeper did not make.", file=STDERR)


def _empty(trash: Path) -> None:
    """Deletes the contents of the trash folder, including what an earlier `rm` left when it crashed."""
    removed = [path for path in trash.iterdir() if re.fullmatch("[0-9a-f]{32}", path.name)]
    for path in removed:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path, ignore_errors=True)
        else:
            with suppress(OSError):
                path.unlink()
    if any(map(os.path.lexists, removed)):
        print(f"warning: some files could not be deleted. They are in {trash}.", file=STDERR)
    with suppress(OSError):
        trash.rmdir()


def mv(name: str, new: str, *, home: PathArgument = None) -> None:
    """Renames a sweep that is not running. From then on, `run` with the new name resumes it."""
    from sweeper.spec.settings import check_name

    folder = Home.at(home).existing(name)
    try:
        target = folder.home.folder(check_name(new))
    except ValueError as error:
        raise BadInput(f"The new name {error}.") from error
    if target == folder:
        raise BadInput(f"The sweep is named `{folder.name}` already.")
    if os.path.lexists(target.path):
        raise BadInput(f"{target.path} exists. Choose another name, or remove that first.")
    with _locked_while_idle(folder):
        with Ledger(folder.ledger) as ledger:
            sweep_id = ledger.get("id")
        require_editable(folder.home)
        on_server = _withdraw_from_server(folder, sweep_id, target.name)
        try:
            # The ledger first: while the folder has its old name, the same command finishes the job.
            _store_name(folder, target.name)
            folder.path.rename(target.path)
        except (OSError, sqlite3.Error) as error:
            with suppress(OSError, sqlite3.Error):
                _store_name(folder, folder.name)
            raise SweepError(f"Cannot rename {folder.path}: {error}.") from error
        # After a crash here, the next command that opens MLflow's store updates the paths.
        update_paths(target, sweep_id)
    if on_server:
        with mirroring(target) as mirror:
            if problem := mirror.finish():
                raise SweepError(
                    f"The sweep is now `{target.name}`, but MLflow is behind: {problem}\n"
                    "`sweeper sync` will catch up."
                )


@contextmanager
def _locked_while_idle(folder: SweepFolder) -> Iterator[None]:
    if folder.is_driven():
        raise SweepError(f"`{folder.name}` is running. Wait for it, or end it with `sweeper stop`.")
    with folder.driven():
        try:
            held = FileLock(folder.path / "mirror.lock").acquire(timeout=1)
        except Timeout:
            raise SweepError(f"`{folder.name}` is being copied to MLflow. Wait for that.") from None
        with held:
            yield


def _store_name(folder: SweepFolder, name: str) -> None:
    with Ledger(folder.ledger) as ledger:
        ledger.put("spec", ledger.get("spec", {}) | {"name": name})


def _withdraw_from_server(folder: SweepFolder, sweep_id: str, new_name: str | None = None) -> bool:
    """Deletes or renames the sweep on the MLflow server, if there is one. Returns whether it did."""
    if folder.home.uses_own_store:
        return False
    if not find_spec("mlflow"):
        print(f"warning: MLflow is not installed, so its server keeps `{folder.name}`.", file=STDERR)
        return False
    configure_mlflow()

    from sweeper.mirror.withdrawal import withdraw

    try:
        return withdraw(folder, sweep_id, new_name)
    except SweepError:
        raise
    except Exception as error:
        raise SweepError(
            f"`{folder.name}` stays as it is, as MLflow failed: {failure_text(error)}\n"
            "Try again, or unset MLFLOW_TRACKING_URI to skip the server."
        ) from error
