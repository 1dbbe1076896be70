"""Opens a ledger's SQLite file, and turns every sign of damage into a message for the user."""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Self

from sweeper.errors import SweepError

FORMAT_VERSION = 3

# What SQLite answers to a damaged file, unlike a locked one or a full disk. ERROR is for a garbled schema.
_DAMAGE = sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR


class ForeignFile(SweepError):
    """A sound database that another program made."""


class LedgerFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        with ExitStack() as stack, self._reading():
            opened = path
            if not os.access(path.parent, os.W_OK) and _is_in_wal_mode(path):
                opened = Path(stack.enter_context(tempfile.TemporaryDirectory()), path.name)
                for file in (each for end in ("", "-wal") if (each := Path(f"{path}{end}")).exists()):
                    shutil.copyfile(file, opened.with_name(file.name))
            # With another mode, SQLite would put an empty file in the place of one that was deleted.
            uri = f"{opened.absolute().as_uri()}?mode=rw"
            self._db = sqlite3.connect(uri, uri=True, timeout=60, isolation_level=None)
            stack.callback(self._db.close)
            self._db.row_factory = sqlite3.Row
            self._check()
            self._cleanup = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    @property
    def version(self) -> int:
        """The ledger's format. Any version can be read, but only the present one can be run."""
        return int(self._db.execute("PRAGMA user_version").fetchone()[0])

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Opens a transaction: all of the writes happen or none, and a reader gets one consistent view."""
        self._db.execute("BEGIN")
        with self._db:
            yield

    def leave_wal_mode(self) -> None:
        """Turns off format 1's WAL mode, which is unsafe on network file systems, if no reader is open."""
        with suppress(sqlite3.OperationalError):
            self._db.execute("PRAGMA journal_mode = DELETE")

    def require_its_file(self) -> None:
        """Raises if the ledger's file has been deleted, as SQLite may go on writing to it."""
        self._path.stat()

    def copy_to(self, path: Path) -> None:
        with closing(sqlite3.connect(path)) as copy:
            self._db.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")

    def _check(self) -> None:
        tables = {row["name"] for row in self._db.execute("SELECT name FROM sqlite_master")}
        if self.version > FORMAT_VERSION and "sweep" in tables:
            raise SweepError(f"{self._path} was written by a newer release of sweeper. Upgrade to read it.")
        if tables and "sweep" not in tables:
            raise ForeignFile(f"{self._path} is not a sweep's ledger. Use another --name or --home.")
        if not self.version:
            raise ValueError("it has no format version" if tables else "it is empty")
        if (verdict := self._db.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
            raise ValueError(verdict.splitlines()[-1])

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """Turns errors in a query, or in decoding its rows, into a `SweepError`."""
        try:
            yield
        except (OSError, sqlite3.DatabaseError, ValueError, LookupError, TypeError) as error:
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
            if isinstance(error, OSError) or code not in _DAMAGE:
                raise SweepError(f"{self._path} cannot be read: {error}.") from error
            detail = "".join(filter(str.isprintable, str(error)))[:100]
            raise SweepError(
                f"{self._path} cannot be read, as it is damaged ({detail}). {_how_to_recover(self._path)}"
            ) from error


def _is_in_wal_mode(path: Path) -> bool:
    """Returns whether a file is in WAL mode, as in format 1. To read it, SQLite creates files beside it."""
    with path.open("rb") as file:
        return file.read(19)[18:] == b"\x02"


def _how_to_recover(path: Path) -> str:
    copies = {copy.stat().st_mtime: copy for copy in path.parent.glob(f"artifacts/*/artifacts/{path.name}")}
    backup = "a backup, or with the ledger.db of the sweep's `summary` run if an MLflow server has that"
    if copies:
        backup = (
            f"MLflow's copy of {datetime.fromtimestamp(max(copies)):%Y-%m-%d %H:%M}, {copies[max(copies)]}"
        )
    return f"Replace it with {backup}. Or start afresh with another --name."
