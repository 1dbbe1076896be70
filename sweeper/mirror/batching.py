"""An MLflow client that can write many runs to the home's own store in one transaction.

MLflow's client takes several transactions for each run, which is most of the time of a sweep of small runs.
"""

import itertools
import math
import sqlite3
import sys
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunData, RunInfo, RunTag
from mlflow.utils.validation import MAX_PARAM_VAL_LENGTH, MAX_TAG_VAL_LENGTH

from sweeper.mirror.schema import require_known_schema, unknown_table

_RUN = """
    INSERT INTO runs VALUES (?, ?, 'UNKNOWN', '', '', 'unknown', 'RUNNING', ?, NULL, '', 'active', ?, ?, NULL)
"""
_PARAM = "INSERT OR IGNORE INTO params VALUES (?, ?, ?)"
_TAG = "INSERT OR REPLACE INTO tags VALUES (?, ?, ?)"
_METRIC = (
    "INSERT OR IGNORE INTO metrics (key, value, timestamp, step, is_nan, run_uuid) VALUES (?, ?, ?, ?, ?, ?)"
)
_LATEST = """
    INSERT INTO latest_metrics VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (key, run_uuid) DO UPDATE
    SET value = excluded.value, timestamp = excluded.timestamp, step = excluded.step, is_nan = excluded.is_nan
    WHERE (excluded.step, excluded.timestamp, excluded.value) > (step, timestamp, value)
"""
_STATUS = "UPDATE runs SET status = ?, end_time = coalesce(?, end_time) WHERE run_uuid = ?"
_DELETE = "UPDATE runs SET lifecycle_stage = 'deleted', deleted_time = ? WHERE run_uuid = ?"
_MOST_ROWS = 50_000  # in a transaction, for which readers wait


class BatchingClient(MlflowClient):
    """An MLflow client that buffers writes to runs within `batch`. A crash loses only the latest ones."""

    def __init__(self, tracking_uri: str, store: Path | None) -> None:
        """Connects to MLflow. `store` is the file behind the URI, if that is the home's own store."""
        super().__init__(tracking_uri)
        self._store = store if store and _is_as_expected(store) else None
        self._rows: list[tuple[str, tuple[Any, ...]]] | None = None
        self._locations: dict[str, str] = {}  # where each experiment's files lie

    @contextmanager
    def batch(self) -> Iterator[None]:
        if not self._store or self._rows is not None:
            yield
            return
        self._rows, self._locations = [], {}
        try:
            yield
        finally:
            try:
                self.flush()
            finally:
                self._rows = None

    def flush(self) -> None:
        if not (self._rows and self._store):
            return
        rows, self._rows = self._rows, []
        with closing(_connect(self._store)) as db, db:
            db.executescript("PRAGMA foreign_keys = ON; PRAGMA cache_size = -65536; BEGIN IMMEDIATE")
            require_known_schema(db)  # the mirror then connects anew, and leaves the store to MLflow
            for statement, alike in itertools.groupby(rows, lambda row: row[0]):
                db.executemany(statement, (values for _, values in alike))

    def create_run(
        self,
        experiment_id: str,
        start_time: int | None = None,
        tags: dict[str, Any] | None = None,
        run_name: str | None = None,
    ) -> Run:
        if self._rows is None or not run_name:
            return super().create_run(experiment_id, start_time, tags, run_name)
        if len(self._rows) > _MOST_ROWS:
            self.flush()
        if experiment_id not in self._locations:
            self._locations[experiment_id] = self.get_experiment(experiment_id).artifact_location
        run, start = uuid.uuid4().hex, start_time or _now()
        location = f"{self._locations[experiment_id]}/{run}/artifacts"
        self._rows.append((_RUN, (run, run_name, start, location, int(experiment_id))))
        for key, value in ((tags or {}) | {"mlflow.runName": run_name}).items():
            self.set_tag(run, key, value)
        return Run(
            RunInfo(run, experiment_id, "unknown", "RUNNING", start, None, "active", location, run_name),
            RunData(),
        )

    def log_batch(
        self,
        run_id: str,
        metrics: Sequence[Metric] = (),
        params: Sequence[Param] = (),
        tags: Sequence[RunTag] = (),
        synchronous: bool | None = None,
    ) -> Any:
        if self._rows is None:
            return super().log_batch(run_id, metrics, params, tags, synchronous)
        points = [
            (each.key, _storable(each.value), each.timestamp, each.step, math.isnan(each.value), run_id)
            for each in metrics
        ]
        self._rows += [(statement, point) for statement in (_METRIC, _LATEST) for point in points]
        self._rows += [(_PARAM, (each.key, each.value[:MAX_PARAM_VAL_LENGTH], run_id)) for each in params]
        for tag in tags:
            self.set_tag(run_id, tag.key, tag.value)
        return None

    def set_tag(self, run_id: str, key: str, value: Any, synchronous: bool | None = None) -> Any:
        if self._rows is None:
            return super().set_tag(run_id, key, value, synchronous)
        return self._rows.append((_TAG, (key, str(value)[:MAX_TAG_VAL_LENGTH], run_id)))

    def set_terminated(self, run_id: str, status: str | None = None, end_time: int | None = None) -> None:
        if self._rows is None:
            return super().set_terminated(run_id, status, end_time)
        return self._rows.append((_STATUS, (status or "FINISHED", end_time or _now(), run_id)))

    def update_run(self, run_id: str, status: str | None = None, name: str | None = None) -> None:
        if self._rows is not None and status and not name:
            return self._rows.append((_STATUS, (status, None, run_id)))
        self.flush()
        return super().update_run(run_id, status, name)

    def delete_run(self, run_id: str) -> None:
        if self._rows is None:
            return super().delete_run(run_id)
        return self._rows.append((_DELETE, (_now(), run_id)))

    # Rare writes go through MLflow itself, after the buffered writes have been flushed.

    def get_run(self, run_id: str) -> Run:
        self.flush()
        return super().get_run(run_id)

    def delete_tag(self, run_id: str, key: str) -> None:
        self.flush()
        super().delete_tag(run_id, key)


def _connect(store: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{store.absolute().as_uri()}?mode=rw", uri=True, timeout=60, isolation_level=None)


def _is_as_expected(store: Path) -> bool:
    with closing(_connect(store)) as db:
        return not unknown_table(db)


def _storable(value: float) -> float:
    return 0 if math.isnan(value) else max(min(value, sys.float_info.max), -sys.float_info.max)


def _now() -> int:
    return int(time.time() * 1000)
