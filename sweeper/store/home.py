"""Where sweeps lie on disk."""

import os
import re
import socket
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import quote, unquote

from filelock import FileLock, Timeout

from sweeper.errors import BadInput, SweepError
from sweeper.folders import PathArgument, home_folder
from sweeper.store.checkpoints import CheckpointStore
from sweeper.store.contents import conflicting_names
from sweeper.store.ledger import Ledger
from trainers import spelling_advice


def named_tracking_uri() -> str:
    """Returns MLFLOW_TRACKING_URI, or "". Raises `BadInput` for a store that can hold no sweep."""
    uri = os.environ.get("MLFLOW_TRACKING_URI", "")
    if re.match(r"databricks(-uc)?(:|$)", uri, re.IGNORECASE):
        raise BadInput(
            "MLFLOW_TRACKING_URI names Databricks, which is not supported: its experiments must be paths in "
            "a workspace, and a sweep's experiment has the sweep's name. Unset the variable to use the "
            "home's own store, or give the address of an MLflow server."
        )
    return uri


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def at(cls, given: PathArgument) -> Self:
        return cls(home_folder(given))

    @property
    def tracking_uri(self) -> str:
        return named_tracking_uri() or self.own_tracking_uri

    @property
    def own_tracking_uri(self) -> str:
        # Only what would end or escape the path in a URL is quoted, as MLflow also reads it as it stands.
        path = "".join(quote(character) if character in "%?#" else character for character in str(self.path))
        return f"sqlite:///{path}/mlflow.db"

    @property
    def uses_own_store(self) -> bool:
        """Whether MLflow's store is the home's mlflow.db, however MLFLOW_TRACKING_URI spells that."""
        scheme, _, path = self.tracking_uri.partition(":///")
        return scheme == "sqlite" and Path(unquote(path)).resolve() == (self.path / "mlflow.db").resolve()

    def names(self) -> list[str]:
        return sorted(ledger.parent.name for ledger in self.path.glob("*/ledger.db"))

    def folder(self, name: str) -> "SweepFolder":
        return SweepFolder(self.path / name)

    def has(self, name: str) -> bool:
        return unicodedata.normalize("NFC", name) in self.names()

    def existing(self, name: str) -> "SweepFolder":
        name, names = unicodedata.normalize("NFC", name), self.names()
        if name in names:
            return self.folder(name)
        advice = spelling_advice(Path(name).stem, names) or "See `sweeper list`, or give another --home."
        raise BadInput(f"There is no sweep named `{name}` in {self.path}. {advice}")


@dataclass(frozen=True)
class SweepFolder:
    path: Path

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def home(self) -> Home:
        return Home(self.path.parent)

    @property
    def ledger(self) -> Path:
        return self.path / "ledger.db"

    @property
    def artifacts(self) -> Path:
        return self.path / "artifacts"

    @property
    def checkpoints(self) -> CheckpointStore:
        return CheckpointStore(self.path)

    def code(self, fingerprint: str) -> Path:
        """Returns the folder with a copy of the user's modules that have this fingerprint."""
        return self.path / "code" / fingerprint

    def log(self, of: str) -> Path:
        return self.path / f"{of}.log"

    def require_ours_or_empty(self) -> None:
        try:
            names = conflicting_names(self.path)
        except OSError as error:
            raise BadInput(f"Cannot read {self.path}: {error.strerror}. Give another --home.") from error
        if names:
            shown = ", ".join(names[:5]) + ", ..." * bool(names[5:])
            raise BadInput(
                f"{self.path} is not a sweep: it has no ledger.db, and holds other files ({shown}). "
                "A sweep needs a folder of its own. Use another --name or --home, or move those files."
            )

    @contextmanager
    def driven(self) -> Iterator[None]:
        """Locks the sweep for one driver. The operating system releases the lock however the driver ends."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            # A reader may hold the lock for an instant, to see whether a driver does.
            held = FileLock(self.path / "driver.lock").acquire(timeout=1)
        except Timeout:
            raise SweepError(
                f"Another process is running `{self.name}`. Wait for it, or use --name."
            ) from None
        except OSError as error:
            raise BadInput(f"Cannot write to {self.path}: {error.strerror}. Give another --home.") from error
        with held:
            (self.path / "driver.pid").write_text(f"{os.getpid()} {socket.gethostname()}")
            yield

    @contextmanager
    def reading(self) -> Iterator[tuple[Ledger, bool]]:
        with Ledger(self.ledger) as ledger:
            yield ledger, self.is_driven()

    def kept(self, run: int, name: str) -> bytes | None:
        path = self.checkpoints.kept_path(run, name)
        return path.read_bytes() if path.is_file() else None

    def driver_pid(self) -> int | None:
        if not self.is_driven():
            return None
        pid, host = (self.path / "driver.pid").read_text().split()
        if host != socket.gethostname():
            raise SweepError(f"`{self.name}` is being run on {host}. Stop it there.")
        return int(pid)

    def is_driven(self) -> bool:
        try:
            with FileLock(self.path / "driver.lock", timeout=0):
                return False
        except Timeout:
            return True
        except OSError:  # a folder that we may only read
            return False
