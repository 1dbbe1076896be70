"""The authoritative record of a sweep: a SQLite file that only the driver writes.

While `--redo` trains a cell anew, the cell's old rows stay in the same tables under the negative number
`~cell`. Training sees only the new rows. A reader asks for what is `shown`, and gets the old ones.
"""

import json
import sqlite3
import time
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Self, TypeVar, get_args

from sweeper.spec.settings import Phase
from sweeper.store.encoding import Value, decode, encode
from sweeper.store.entries import CellEntry, PackEntry, Position, RunEntry, State, TrialEntry
from sweeper.store.ledger_file import FORMAT_VERSION, LedgerFile
from trainers import Record

T = TypeVar("T")

_BASES = "bases (id INTEGER PRIMARY KEY AUTOINCREMENT, cell INTEGER NOT NULL, value TEXT NOT NULL)"
_SCHEMA = f"""
CREATE TABLE sweep (key TEXT PRIMARY KEY, value JSON TEXT NOT NULL);
CREATE TABLE cells (
    number INTEGER PRIMARY KEY, label TEXT, grid JSON TEXT NOT NULL, identity TEXT NOT NULL,
    seeds JSON TEXT NOT NULL, trials INTEGER NOT NULL, fresh_seeds JSON TEXT NOT NULL,
    runs_to_come INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE trials (
    cell INTEGER REFERENCES cells, number INTEGER, point JSON TEXT NOT NULL, params JSON TEXT NOT NULL,
    until INTEGER, pruned INTEGER NOT NULL, PRIMARY KEY (cell, number)
);
CREATE TABLE runs (
    id INTEGER PRIMARY KEY, cell INTEGER NOT NULL, trial INTEGER NOT NULL, seed INTEGER NOT NULL,
    phase TEXT NOT NULL, state TEXT NOT NULL DEFAULT 'pending', own_params TEXT,
    record JSON TEXT, error TEXT, environment JSON TEXT NOT NULL DEFAULT '{{}}',
    started_at REAL, updated_at REAL, revision INTEGER NOT NULL DEFAULT 0,
    UNIQUE (cell, trial, phase, seed), FOREIGN KEY (cell, trial) REFERENCES trials
);
CREATE INDEX runs_by_revision ON runs (revision);
CREATE TABLE packs (
    id INTEGER PRIMARY KEY AUTOINCREMENT, runs JSON TEXT NOT NULL, tasks_learned INTEGER NOT NULL,
    until INTEGER NOT NULL, steps INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE {_BASES};
"""
_RUNS = """
SELECT id, max(runs.cell, ~runs.cell) AS cell, trial, seed, phase, state, record, error, environment,
    started_at, updated_at, revision, coalesce(own_params, params) AS params,
    CASE phase WHEN 'search' THEN until END AS until
FROM runs JOIN trials ON trials.cell = runs.cell AND trials.number = runs.trial
"""
# Neither an id nor a revision is used again after its run has been removed.
_NEXT = (
    "1 + max(coalesce((SELECT max({0}) FROM runs), 0), "
    "coalesce((SELECT CAST(value AS INTEGER) FROM sweep WHERE key = 'removed {0}'), 0))"
)
_NEW_REVISION = f"updated_at = :now, revision = {_NEXT.format('revision')}"
_SILENT_SECONDS = 600


def _among(cell: str, shown: bool) -> str:
    """Returns a condition on a column of cell numbers, for the rows that are shown or for the new rows."""
    return f"~{cell} NOT IN (SELECT number FROM cells WHERE number < 0)" if shown else f"{cell} >= 0"


def _parsed(row: sqlite3.Row, *columns: str, **replaced: Any) -> dict[str, Any]:
    return dict(row) | {column: json.loads(row[column]) for column in columns} | replaced


class Ledger(LedgerFile):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._bases: dict[int | None, Value] = {None: {}}
        # A cache by stored text, as a retuned cell reads all its runs at each task.
        self._branched: dict[str, Value] = {}

    @classmethod
    def open_or_create(cls, path: Path) -> Self:
        if not path.exists():
            # It is built under another name, so that neither a reader nor a crash ever meets half a ledger.
            draft = path.with_suffix(".draft")
            draft.unlink(missing_ok=True)
            with closing(sqlite3.connect(draft, isolation_level=None)) as db:
                db.executescript(f"BEGIN; {_SCHEMA} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;")
                db.execute("INSERT INTO sweep VALUES ('id', ?)", [json.dumps(uuid.uuid4().hex)])
            draft.replace(path)
        return cls(path)

    def upgrade(self) -> None:
        """Brings the tables to the present format. Call it inside a transaction."""
        if self.version == 1:
            self._db.execute("ALTER TABLE packs ADD COLUMN steps INTEGER NOT NULL DEFAULT 0")
        if self.version < FORMAT_VERSION:
            self._db.execute(f"CREATE TABLE IF NOT EXISTS {_BASES}")
            self._db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    # Reading

    def get(self, key: str, default: Any = None) -> Any:
        found = self._select(lambda row: json.loads(row[0]), "SELECT value FROM sweep WHERE key = ?", key)
        return found[0] if found else default

    def cells(self, shown: bool = False) -> list[CellEntry]:
        def cell(row: sqlite3.Row) -> CellEntry:
            json.loads(row["identity"])  # to notice damage here, and not where it is used
            return CellEntry(**_parsed(row, "grid", "seeds", "fresh_seeds"))

        columns = "max(number, ~number) AS number, label, grid, identity, seeds, trials, fresh_seeds"
        return self._select(
            cell, f"SELECT {columns} FROM cells WHERE {_among('cells.number', shown)} ORDER BY 1"
        )

    def trials(self, cell: int, shown: bool = False) -> list[TrialEntry]:
        return self._select(
            lambda row: TrialEntry(**_parsed(row, "point", cell=cell, params=self._value(row["params"]))),
            f"SELECT * FROM trials WHERE cell IN (?1, ~?1) AND {_among('cell', shown)} ORDER BY number",
            cell,
        )

    def runs(self, cell: int | None = None, shown: bool = False) -> list[RunEntry]:
        of_cell = "" if cell is None else f"AND runs.cell IN ({cell:d}, ~{cell:d})"
        return self._runs(f"{_among('runs.cell', shown)} {of_cell} ORDER BY 2, phase DESC, trial, id")

    def runs_by_id(self, ids: Iterable[int]) -> list[RunEntry]:
        return [self._runs("id = ?", run)[0] for run in ids]

    def runs_changed_since(self, revision: int) -> list[RunEntry]:
        """Returns the shown runs that have changed after this revision, oldest change first."""
        return self._runs(f"revision > ? AND {_among('runs.cell', shown=True)} ORDER BY revision", revision)

    def failed_runs(self) -> list[RunEntry]:
        return self._runs("state = 'failed' AND runs.cell >= 0 ORDER BY 2, id")

    def packs(self) -> list[PackEntry]:
        """Returns the packs that are not finished."""
        return self._select(lambda row: PackEntry(**_parsed(row, "runs")), "SELECT * FROM packs ORDER BY id")

    def count_states(self, driven: bool) -> dict[State, int]:
        """Counts the runs by state. Runs not yet proposed, or left by a killed driver, are pending."""
        query = "SELECT state, count(*) FROM runs WHERE cell >= 0 GROUP BY state"
        states: dict[State, int] = dict(self._select(lambda row: (row[0], row[1]), query))
        to_come = sum(
            self._select(lambda row: int(row[0]), "SELECT runs_to_come FROM cells WHERE number >= 0")
        )
        states["pending"] = states.get("pending", 0) + to_come + (0 if driven else states.pop("running", 0))
        return {state: count for state, count in states.items() if count}

    def heartbeat(self) -> dict[str, Any] | None:
        """Returns the driver's latest progress report, or None if it has ended or fallen silent."""
        beat = self.get("heartbeat")
        return beat if beat and time.time() - beat["at"] < _SILENT_SECONDS else None

    def _select(self, build: Callable[[sqlite3.Row], T], query: str, *values: object) -> list[T]:
        with self._reading():
            return [build(row) for row in self._db.execute(query, values)]

    def _runs(self, condition: str, *values: object) -> list[RunEntry]:
        def run(row: sqlite3.Row) -> RunEntry:
            if row["state"] not in get_args(State):
                raise ValueError(f"run {row['id']} has an unknown state")
            record = None if row["record"] is None else self._value(row["record"])
            return RunEntry(**_parsed(row, "environment", params=self._value(row["params"]), record=record))

        return self._select(run, f"{_RUNS} WHERE {condition}", *values)

    # Records and params, which may be stored relative to a base

    def _value(self, text: str) -> Value:
        if text in self._branched:
            return self._branched[text]
        stored = decode(text)
        value = stored.value(self._base(stored.base))
        if stored.base:
            self._branched[text] = value
        return value

    def _base(self, base: int | None) -> Value:
        """Returns a base's value. A long stream's chain of bases is too deep for recursion."""
        chain, next_base = [], base
        while next_base not in self._bases:
            [text] = self._db.execute("SELECT value FROM bases WHERE id = ?", [next_base]).fetchone()
            chain.append((next_base, stored := decode(text)))
            next_base = stored.base
        for number, stored in reversed(chain):
            self._bases[number] = stored.value(self._bases[stored.base])
        return self._bases[base]

    def _encoded(self, value: Mapping[str, Any], like: str, *keys: int) -> str:
        """Encodes a value relative to the base of the text that the query `like` finds, if there is one."""
        found = self._db.execute(like, keys).fetchone()
        base = decode(found[0]).base if found and found[0] else None
        return encode(value, base, self._base(base))

    def prepare_branching(self, trial: TrialEntry, runs: Iterable[RunEntry]) -> None:
        """Makes bases of the trial's params and of its runs' records, for the trials that branch from it."""

        def rebase(table: str, column: str, row: str) -> None:
            [text] = self._db.execute(f"SELECT {column} FROM {table} WHERE {row}").fetchone()
            base = self._db.execute("INSERT INTO bases VALUES (NULL, ?, ?)", [trial.cell, text]).lastrowid
            value = self._base(base)
            self._db.execute(f"UPDATE {table} SET {column} = ? WHERE {row}", [encode(value, base, value)])

        rebase("trials", "params", f"cell = {trial.cell:d} AND number = {trial.number:d}")
        for run in runs:
            rebase("runs", "record", f"id = {run.id:d}")

    # Writing

    def put(self, key: str, value: Any) -> None:
        self._db.execute("INSERT OR REPLACE INTO sweep VALUES (?, ?)", [key, json.dumps(value)])

    def beat(self, seconds_left: float | None, remarks: Sequence[str] = ()) -> None:
        self.put("heartbeat", {"at": time.time(), "seconds_left": seconds_left, "remarks": remarks})

    def put_cell(self, cell: CellEntry) -> None:
        grid, seeds, fresh = map(json.dumps, (cell.grid, cell.seeds, cell.fresh_seeds))
        values = cell.number, cell.label, grid, cell.identity, seeds, cell.trials, fresh
        self._db.execute("INSERT OR REPLACE INTO cells VALUES (?, ?, ?, ?, ?, ?, ?, 0)", values)

    def set_runs_to_come(self, cell: int, count: int) -> None:
        self._db.execute("UPDATE cells SET runs_to_come = ? WHERE number = ?", [count, cell])

    def put_trial(self, trial: TrialEntry, branched_from: TrialEntry | None = None) -> None:
        like = "SELECT params FROM trials WHERE cell = ? AND number = ?"
        params = self._encoded(trial.params, like, trial.cell, (branched_from or trial).number)
        values = trial.cell, trial.number, json.dumps(trial.point), params, trial.until, trial.pruned
        self._db.execute("INSERT OR REPLACE INTO trials VALUES (?, ?, ?, ?, ?, ?)", values)

    def add_run(
        self,
        trial: TrialEntry,
        seed: int,
        phase: Phase = "search",
        own_params: Mapping[str, Any] | None = None,
    ) -> int:
        """Adds a run and returns its id. A confirming run has its own params, as its dataset may differ."""
        columns = "id, cell, trial, seed, phase, own_params"
        query = f"INSERT INTO runs ({columns}) VALUES ({_NEXT.format('id')}, ?, ?, ?, ?, ?)"
        values = [trial.cell, trial.number, seed, phase, encode(own_params) if own_params else None]
        return self._db.execute(query, values).lastrowid or 0

    def change_params(self, cell: int, phase: str, changes: Mapping[str, Any]) -> None:
        for run in (run for run in self.runs(cell) if run.phase == phase):
            self.set_params(run, run.params | dict(changes))

    def set_params(self, run: RunEntry, params: Mapping[str, Any]) -> None:
        if run.phase == "confirm":
            self._db.execute("UPDATE runs SET own_params = ? WHERE id = ?", [encode(params), run.id])
        else:
            row = f"WHERE cell = {run.cell:d} AND number = {run.trial:d}"
            text = self._encoded(params, f"SELECT params FROM trials {row}")
            self._db.execute(f"UPDATE trials SET params = ? {row}", [text])

    def set_state(self, runs: Iterable[int], state: State, error: str | None = None) -> None:
        query = (
            "UPDATE runs SET state = :state, error = :error, started_at = coalesce(started_at, :now), "
            f"{_NEW_REVISION} WHERE id = :id"
        )
        self._db.executemany(
            query, [{"id": run, "state": state, "error": error, "now": time.time()} for run in runs]
        )

    def release_running(self) -> None:
        """Marks all running runs as pending. Call it when no driver is at work."""
        with self.transaction():
            self.put("heartbeat", None)
            self.set_state(self._ids("state = 'running'"), "pending")

    def set_record(
        self, run: int, record: Record, environment: Mapping[str, str], branched_from: int | None = None
    ) -> None:
        values = {
            "id": run,
            "record": self._encoded(record, "SELECT record FROM runs WHERE id = ?", branched_from or run),
            "environment": json.dumps(environment),
            "now": time.time(),
        }
        self._db.execute(
            f"UPDATE runs SET record = :record, environment = :environment, {_NEW_REVISION} WHERE id = :id",
            values,
        )

    def amend_record(self, run: int, record: Record, environment: Mapping[str, str]) -> None:
        """Changes a finished run, in a ledger of any format. The run's time of ending stays."""
        like = "SELECT record FROM runs WHERE id = ?"
        text = self._encoded(record, like, run) if self.version >= 3 else json.dumps(record)
        changes = f"record = ?, environment = ?, revision = {_NEXT.format('revision')}"
        self._db.execute(f"UPDATE runs SET {changes} WHERE id = ?", [text, json.dumps(environment), run])

    def add_pack(self, runs: Sequence[int], position: Position, until: int) -> PackEntry:
        query = "INSERT INTO packs (runs, tasks_learned, steps, until) VALUES (?, ?, ?, ?)"
        added = self._db.execute(query, [json.dumps(runs), *position, until])
        return PackEntry(added.lastrowid or 0, list(runs), position.tasks_learned, until, position.steps)

    def advance_pack(self, pack: int, position: Position) -> None:
        self._db.execute("UPDATE packs SET tasks_learned = ?, steps = ? WHERE id = ?", [*position, pack])

    def remove_pack(self, pack: int) -> None:
        self._db.execute("DELETE FROM packs WHERE id = ?", [pack])

    # Training a cell anew

    def set_aside(self, cell: int) -> None:
        """Keeps the cell's trials and runs for readers, and leaves it without any for training."""
        self.unpack(self._ids(f"cell = {cell:d}"))
        self.set_state(self._ids(f"cell = {cell:d} AND state = 'running'"), "pending")
        self._db.execute("UPDATE cells SET number = ~number WHERE number = ?", [cell])
        for table in ("runs", "trials", "bases"):
            self._db.execute(f"UPDATE {table} SET cell = ~cell WHERE cell = ?", [cell])

    def cells_set_aside(self) -> set[int]:
        return set(self._select(lambda row: ~int(row[0]), "SELECT number FROM cells WHERE number < 0"))

    def drop_set_aside(self, cell: int) -> list[int]:
        """Removes the cell's old trials and runs, and returns the runs' ids."""
        self._db.execute("DELETE FROM cells WHERE number = ?", [~cell])
        return self.clear_cell(~cell)

    def clear_cell(self, cell: int) -> list[int]:
        """Removes the cell's trials and runs, and returns the runs' ids."""
        for column in ("id", "revision"):
            [last] = self._db.execute(f"SELECT {_NEXT.format(column)} - 1").fetchone()
            self.put(f"removed {column}", last)
        self.unpack(removed := self._ids(f"cell = {cell:d}"))
        for table in ("runs", "trials", "bases"):
            self._db.execute(f"DELETE FROM {table} WHERE cell = ?", [cell])
        return removed

    def unpack(self, runs: Sequence[int]) -> None:
        """Takes these runs out of their packs."""
        leaving = set(runs)
        for pack in self.packs():
            left = [run for run in pack.runs if run not in leaving]
            self._db.execute("UPDATE packs SET runs = ? WHERE id = ?", [json.dumps(left), pack.id])
        self._db.execute("DELETE FROM packs WHERE runs = '[]'")

    def _ids(self, condition: str) -> list[int]:
        return self._select(lambda row: int(row[0]), f"SELECT id FROM runs WHERE {condition}")
