"""Changes to the home's own mlflow.db that MLflow's client cannot make. They need no MLflow.

MLflow keeps the absolute path of each run's files, and offers no way to change it. Paths that a server
resolves would move along, but a client that opens the database itself could not read them.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from sweeper.errors import SweepError
from sweeper.mirror.schema import UnknownSchema, require_known_schema
from sweeper.store.home import Home, SweepFolder
from sweeper.store.ledger import Ledger
from sweeper.store.mlflow_layout import SUMMARY_TAG, SWEEP_TAG, TABLE_TAG, retired_name, table_names


@dataclass(frozen=True)
class _Experiment:
    id: int
    name: str
    is_table: bool
    sweep_id: str
    folder: SweepFolder  # in which MLflow looks for its files


def store_path(home: Home) -> Path:
    return home.path / "mlflow.db"


def require_editable(home: Home) -> None:
    """Raises `SweepError` if the store exists, and has a schema in which a sweep cannot be renamed."""
    if store_path(home).exists():
        with _editing(home) as db:
            require_known_schema(db)


def update_paths(folder: SweepFolder, sweep_id: str) -> None:
    """Updates the store's paths, after the home has been moved or this sweep renamed."""
    if not store_path(folder.home).exists():
        return
    with _editing(folder.home) as db:
        for experiment in _experiments(db):
            now = folder.home.folder(experiment.folder.name)
            if now != folder and _is_of(experiment, folder, sweep_id):
                now = folder if _rename(db, experiment, folder.name) else now
            if now != experiment.folder:
                _relocate(db, experiment, now)


def forget(folder: SweepFolder, sweep_id: str | None) -> None:
    """Erases a sweep's experiments. Without its id, those whose files lie in its folder.

    An experiment in which the user has logged runs of their own stays, with these runs.
    """
    if not store_path(folder.home).exists():
        return
    with _editing(folder.home) as db:
        for experiment in _experiments(db):
            if _is_of(experiment, folder, sweep_id) if sweep_id else experiment.folder.name == folder.name:
                _erase_experiment(db, experiment)


def sweep_id_in(folder: SweepFolder) -> str | None:
    """Returns the id of the sweep in a folder, or None if it holds no readable ledger."""
    try:
        with Ledger(folder.ledger) as ledger:
            return str(ledger.get("id"))
    except (OSError, sqlite3.Error, SweepError):
        return None


def _is_of(experiment: _Experiment, folder: SweepFolder, sweep_id: str) -> bool:
    """Returns whether an experiment is this sweep's. A copied folder has the same id, but does not own it."""
    named = folder.home.folder(experiment.folder.name)
    return experiment.sweep_id == sweep_id and (named == folder or sweep_id_in(named) != sweep_id)


@contextmanager
def _editing(home: Home) -> Iterator[sqlite3.Connection]:
    """Opens the home's store for one transaction."""
    path = store_path(home)
    try:
        with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as db:
            db.executescript("PRAGMA foreign_keys = ON; BEGIN IMMEDIATE; PRAGMA defer_foreign_keys = ON")
            with db:
                yield db
    except UnknownSchema as error:
        raise SweepError(
            f"{path} is left as it is: {error}. Move it out of the home, and try again: "
            "`sweeper ui` makes it anew from the sweeps."
        ) from error
    except sqlite3.Error as error:
        raise SweepError(
            f"{path} cannot be changed: {error}. If it is damaged, delete it: `sweeper ui` makes it anew."
        ) from error


def _experiments(db: sqlite3.Connection) -> list[_Experiment]:
    query = """
        SELECT experiment_id, name, key, value, artifact_location
        FROM experiments JOIN experiment_tags USING (experiment_id)
        WHERE key IN (?, ?) AND artifact_location LIKE 'file://%/artifacts' ORDER BY experiment_id DESC
    """
    return [
        _Experiment(id, name, key == TABLE_TAG, sweep_id, SweepFolder(Path(unquote(location[7:])).parent))
        for id, name, key, sweep_id, location in db.execute(query, [SWEEP_TAG, TABLE_TAG])
    ]


def _rename(db: sqlite3.Connection, experiment: _Experiment, sweep: str) -> bool:
    """Renames an experiment after its sweep. Returns False if the sweep has one of that name already."""
    require_known_schema(db)
    names = table_names(sweep, experiment.sweep_id) if experiment.is_table else (sweep,)
    holders = [each for each in _experiments(db) if each.name in names]
    if any(each.sweep_id == experiment.sweep_id for each in holders):
        return False
    name, rename = names[0], "UPDATE experiments SET name = ? WHERE experiment_id = ?"
    if holder := db.execute("SELECT experiment_id FROM experiments WHERE name = ?", [name]).fetchone():
        if experiment.is_table and not any(each.is_table and each.name == name for each in holders):
            name = names[-1]  # a sweep is named like this table
        else:  # left from a deleted sweep
            db.execute(rename, [retired_name(name, holder[0]), holder[0]])
    db.execute(rename, [name, experiment.id])
    return True


def _relocate(db: sqlite3.Connection, experiment: _Experiment, folder: SweepFolder) -> None:
    require_known_schema(db)
    values = folder.artifacts.as_uri(), experiment.id
    db.execute("UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?", values)
    db.execute(
        "UPDATE runs SET artifact_uri = ? || '/' || run_uuid || '/artifacts' WHERE experiment_id = ?", values
    )


def _erase_experiment(db: sqlite3.Connection, experiment: _Experiment) -> None:
    require_known_schema(db)
    inside = f"experiment_id = {experiment.id:d}"
    tagged = f"SELECT run_uuid FROM tags WHERE key IN {SWEEP_TAG, TABLE_TAG, SUMMARY_TAG}"
    # Noted first, as the tags are among the rows that go.
    db.execute(
        f"CREATE TEMP TABLE ours AS SELECT run_uuid FROM runs WHERE {inside} AND run_uuid IN ({tagged})"
    )
    _erase(db, "runs", "run_uuid IN ours")
    db.execute("DROP TABLE ours")
    if not db.execute(f"SELECT 1 FROM runs WHERE {inside}").fetchone():
        _erase(db, "experiments", inside)


def _erase(db: sqlite3.Connection, table: str, condition: str) -> None:
    """Deletes these rows, and those that refer to them, in whichever tables this MLflow has."""
    references = """
        SELECT tables.name, "from", "to" FROM sqlite_master AS tables, pragma_foreign_key_list(tables.name)
        WHERE tables.type = 'table' AND "table" = ? AND on_delete = 'NO ACTION'
    """
    ours = f"FROM {table} WHERE {condition}"
    for other, column, key in db.execute(references, [table]).fetchall():
        db.execute(f'DELETE FROM "{other}" WHERE "{column}" IN (SELECT "{key}" {ours})')
    db.execute(f"DELETE {ours}")
