"""Keeps an MLflow run for each of the ledger's. What has been copied is known from tags in MLflow itself."""

import json
import math
import shutil
import time
import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag, ViewType
from mlflow.utils.validation import MAX_PARAM_VAL_LENGTH

from sweeper.dashboard.notes import is_outdated_run_note, run_note
from sweeper.dashboard.task_chart import chart_files
from sweeper.metrics import JOINT_METRICS, first_metric, matrix_of
from sweeper.mirror.artifacts import matrix_file, write_artifacts
from sweeper.mirror.experiment import Experiments, adding_files, files_at, tagged_runs
from sweeper.mirror.series import detailed_metrics, log_points, logs_of, score_points
from sweeper.store.entries import UNFINISHED, CellEntry, RunEntry
from sweeper.store.home import SweepFolder
from sweeper.store.kept import KEPT_FILE, SCORES_FILE
from sweeper.store.mlflow_layout import (
    COPIED_TAG,
    NOTE_TAG,
    REPLACED,
    SWEEP_TAG,
    checksum,
    fitting_key,
    fitting_name,
)
from sweeper.store.naming import run_name
from sweeper.store.results import SPLITS, Results

# The first release's copies lack this tag, and the series that came with it.
_LOGGED_TAG = "sweeper.logged"
_SCORES_TAG = "sweeper.scores"  # the checksum of a winner's test scores, as they were copied
_DATA_TAG = "data_fingerprint"
_LONGEST_TAG = 8000
_STATUS = {"pending": "SCHEDULED", "running": "RUNNING", "complete": "FINISHED", "pruned": "KILLED"}


@dataclass
class _Copy:
    mlflow_id: str
    location: str  # of its files
    started: int
    tags: dict[str, str]  # the tags `error`, `winner` and `stale`, and the note, where it has them
    deleted: bool = False  # by a user
    revision: int = 0
    rows: int = 0  # the rows of the matrix whose points have all been copied
    digest: str = ""  # of those rows
    logged: dict[str, int] = field(default_factory=dict)  # how many points each of its logs has
    logs_digest: str = checksum([])
    has_gaps: bool = False  # whatever its revision, it lacks files or series
    latest: dict[str, float] = field(default_factory=dict)  # the latest values of the joint metrics
    params: dict[str, str] = field(default_factory=dict)
    data: str | None = None  # the fingerprint of the data
    is_complete: bool = False  # it has the final metrics


class RunCopies:
    def __init__(self, experiments: Experiments, folder: SweepFolder) -> None:
        self._experiments, self._client, self._folder = experiments, experiments.client, folder
        self._copies: dict[int, _Copy] = {}
        for run in tagged_runs(self._client, experiments.runs, SWEEP_TAG, experiments.sweep_id, ViewType.ALL):
            if run.data.tags.get(COPIED_TAG) != REPLACED:
                self._copies[int(run.data.tags["sweeper.run"])] = _read_copy(run, folder)
            elif run.info.lifecycle_stage != "deleted":
                self._client.delete_run(run.info.run_id)

    def copy(self, run: RunEntry, cell: CellEntry, asked_for: Collection[str]) -> None:
        """Copies a run to MLflow if it has changed. `asked_for` are the metrics that the spec names."""
        copy = self._copies.get(run.id) or self._create(run, cell)
        is_current = copy.revision == run.revision and not copy.has_gaps and _is_same_run(run, copy)
        if copy.deleted or is_current:
            return
        if _contradicts(run, copy):  # MLflow can neither take a point back nor change a param
            self._discard(copy)
            copy = self._create(run, cell)
        self._update(copy, run, cell, asked_for)

    def keep_only(self, runs: Collection[int]) -> None:
        """Discards the copies of all other runs, such as those of a cell that is trained again."""
        for run in self._copies.keys() - runs:
            if not (copy := self._copies.pop(run)).deleted:
                self._discard(copy)

    def _discard(self, copy: _Copy) -> None:
        if "winner" in copy.tags:
            self._withdraw_kept_files(copy)
        discard(self._client, copy.mlflow_id)

    def mark_stale(self, results: Results) -> None:
        for run, copy in self._shown(results):
            self._set_tag(copy, "stale", results.stale.get(run.cell))

    def mark_winners(self, results: Results) -> None:
        winners = {run.id for front in results.fronts.values() for winner in front for run in winner.runs}
        for run, copy in self._shown(results):
            won, had_won = run.id in winners, "winner" in copy.tags
            if won:
                self._add_kept_files(copy, run)
            elif had_won and not self._folder.checkpoints.kept_names(run.id):  # the sweep was extended
                self._withdraw_kept_files(copy)
            self._set_tag(copy, "winner", "true" if won else None)

    def _add_kept_files(self, copy: _Copy, run: RunEntry) -> None:
        """Copies a run's kept files. Weights never change, but `sweeper evaluate` may rewrite the scores."""
        store, is_new = self._folder.checkpoints, "winner" not in copy.tags
        content = self._folder.kept(run.id, SCORES_FILE)
        scores = f"{zlib.crc32(content):x}" if content else None
        for name in store.kept_names(run.id):
            is_outdated = name == SCORES_FILE and copy.tags.get(_SCORES_TAG) != scores
            if is_new or is_outdated or _lacks(copy, self._folder, name):
                with adding_files(self._client, copy.location) as files:
                    shutil.copyfile(store.kept_path(run.id, name), files / name)
        self._set_tag(copy, _SCORES_TAG, scores)

    def _withdraw_kept_files(self, copy: _Copy) -> None:
        files = files_at(self._client, copy.location)
        for name in (file.path for file in files.list_artifacts() if KEPT_FILE.fullmatch(file.path)):
            files.delete_artifacts(name)

    def add_joint_metrics(self, results: Results) -> None:
        for run, copy in self._shown(results):
            values = {
                f"{split}/{name}": value
                for split in SPLITS
                for name, value in results.metrics(run, split).items()
                if name in JOINT_METRICS
            }
            # Where the joint run is gone, NaN is the nearest to no value that MLflow allows.
            changed = [
                Metric(key, math.nan if value is None else value, _milliseconds(time.time()), 0)
                for key, value in values.items()
                if copy.latest.get(key) != value
            ]
            if changed:
                self._client.log_batch(copy.mlflow_id, changed)

    def _shown(self, results: Results) -> list[tuple[RunEntry, _Copy]]:
        return [
            (run, copy) for run in results.runs if (copy := self._copies.get(run.id)) and not copy.deleted
        ]

    def _set_tag(self, copy: _Copy, key: str, value: str | None) -> None:
        if value is None and key in copy.tags:
            self._client.delete_tag(copy.mlflow_id, key)
            del copy.tags[key]
        elif value is not None and copy.tags.get(key) != value[:_LONGEST_TAG]:
            copy.tags[key] = value[:_LONGEST_TAG]
            self._client.set_tag(copy.mlflow_id, key, copy.tags[key])

    def _create(self, run: RunEntry, cell: CellEntry) -> _Copy:
        tags = {SWEEP_TAG: self._experiments.sweep_id, "sweeper.run": run.id, "mlflow.source.name": "sweeper"}
        tags |= {"cell": run.cell, "trial": run.trial, "seed": run.seed, "phase": run.phase}
        tags |= {"label": cell.label} if cell.label else {}
        created = self._client.create_run(
            self._experiments.runs,
            _milliseconds(run.started_at),
            {key: str(tags[key]) for key in tags},
            fitting_name(run_name(cell, run)),
        ).info
        self._copies[run.id] = _Copy(created.run_id, created.artifact_uri, created.start_time, {})
        return self._copies[run.id]

    def _update(self, copy: _Copy, run: RunEntry, cell: CellEntry, asked_for: Collection[str]) -> None:
        client, finished = self._client, run.state not in UNFINISHED
        tags = run.environment | {"state": run.state}
        if run.state == "complete" and run.tasks_learned < (tasks := run.params["benchmark.tasks"]):
            tags["scored on"] = f"{run.tasks_learned} of {tasks} tasks"
        self._set_tag(copy, "error", run.error[-4000:] if run.error else None)
        if run.record:
            tags |= self._add_files(copy, run, run_name(cell, run), asked_for)
        # `sweeper evaluate` adds series to a run whose rows were all copied.
        from_the_start = copy.has_gaps or (finished and copy.rows == run.tasks_learned)
        points = list(score_points(run, 0 if from_the_start else copy.rows, asked_for))
        if _has_as_many_logs(run, copy):
            points += log_points(run, copy.logged)
            copy.logged = {name: len(series) for name, series in logs_of(run).items()}
            copy.logs_digest = _logs_digest(run, copy.logged)
        client.log_batch(
            copy.mlflow_id,
            # MLflow drops a repeated point only if its time is the same too.
            [Metric(key, value, _milliseconds(run.started_at), step) for key, value, step in points],
            [] if copy.revision else as_params(run.params),
            as_tags(tags),
        )
        status = _STATUS.get(run.state, "FAILED")
        if finished:
            client.set_terminated(copy.mlflow_id, status, _milliseconds(run.updated_at))
        elif copy.revision or status != "RUNNING":
            client.update_run(copy.mlflow_id, status)
        copy.revision, copy.has_gaps = run.revision, False
        if run.tasks_learned >= copy.rows:
            copy.rows, copy.digest = run.tasks_learned, _digest(run, run.tasks_learned)
        copy.params, copy.data = _param_texts(run), run.environment.get(_DATA_TAG)
        copy.is_complete = run.state == "complete"
        # These tags are written last, so that an interrupted copy is made again.
        client.log_batch(copy.mlflow_id, tags=as_tags(_progress_tags(copy)))

    def _add_files(
        self, copy: _Copy, run: RunEntry, title: str, asked_for: Collection[str]
    ) -> dict[str, str]:
        """Writes the run's charts and, once it has ended, its matrices. Returns the tags for them."""
        tags = {}
        if NOTE_TAG not in copy.tags:
            tags[NOTE_TAG] = copy.tags[NOTE_TAG] = run_note(self._experiments, run, copy.mlflow_id)
        with adding_files(self._client, copy.location) as files:
            for name, text in chart_files(run, title):
                (files / name).write_text(text, "utf-8")
            if run.state not in UNFINISHED and run.tasks_learned:
                tables = write_artifacts(run, title, files, detailed_metrics(run, asked_for))
                # `log_table` would append duplicate rows on a replay, so only its tag is set here.
                listed = [{"path": path, "type": "table"} for path in tables]
                tags["mlflow.loggedArtifacts"] = json.dumps(listed)
        return tags


def discard(client: MlflowClient, mlflow_id: str) -> None:
    """Deletes a copy in a way that lets it be made again, unlike a copy that a user has deleted."""
    client.set_tag(mlflow_id, COPIED_TAG, REPLACED)
    client.delete_run(mlflow_id)


def as_params(values: Mapping[str, object]) -> list[Param]:
    return [Param(fitting_key(key), str(value)) for key, value in values.items()]


def as_tags(values: Mapping[str, str]) -> list[RunTag]:
    return [RunTag(fitting_key(key), value) for key, value in values.items()]


def _contradicts(run: RunEntry, copy: _Copy) -> bool:
    """Returns whether the copy holds something that is no longer true of the run.

    That happens when a run starts over and comes out otherwise, and when a complete run goes on to new tasks.
    """
    finished = run.state not in UNFINISHED
    if copy.is_complete and not finished:
        return True
    if copy.rows and (finished or run.tasks_learned >= copy.rows) and _digest(run, copy.rows) != copy.digest:
        return True
    if (finished or _has_as_many_logs(run, copy)) and _logs_digest(run, copy.logged) != copy.logs_digest:
        return True
    return not _is_same_run(run, copy)


def _is_same_run(run: RunEntry, copy: _Copy) -> bool:
    """Returns whether the copy has the run's start, data and params.

    The start matters because two copies of a sweep's folder, each extended, give one id to different runs.
    """
    if run.started_at is not None and _milliseconds(run.started_at) != copy.started:
        return False
    if copy.data and run.environment.get(_DATA_TAG, copy.data) != copy.data:
        return False
    return all(copy.params.get(key, text) == text for key, text in _param_texts(run).items())


def _param_texts(run: RunEntry) -> dict[str, str]:
    return {fitting_key(key): str(value)[:MAX_PARAM_VAL_LENGTH] for key, value in run.params.items()}


def _has_as_many_logs(run: RunEntry, copy: _Copy) -> bool:
    return all(len(logs_of(run).get(name, [])) >= count for name, count in copy.logged.items())


def _digest(run: RunEntry, rows: int) -> str:
    matrix = run.record and (matrix_of(run.record["test"], first_metric(run.params)) or [])[:rows]
    return f"{zlib.crc32(repr(matrix).encode()):x}"


def _logs_digest(run: RunEntry, counts: Mapping[str, int]) -> str:
    return checksum([logs_of(run).get(name, [])[:count] for name, count in counts.items()])


def _progress_tags(copy: _Copy) -> dict[str, str]:
    logged = json.dumps([copy.logged, copy.logs_digest])
    return {
        COPIED_TAG: f"revision {copy.revision} rows {copy.rows} crc {copy.digest}",
        # With too many names to note, a later mirror sends all points again, and MLflow drops the repeats.
        _LOGGED_TAG: logged if len(logged) <= _LONGEST_TAG else json.dumps([{}, checksum([])]),
    }


def _read_copy(run: Run, folder: SweepFolder) -> _Copy:
    info, tags = run.info, run.data.tags
    kept = {key: tags[key] for key in ("error", "winner", "stale", NOTE_TAG, _SCORES_TAG) if key in tags}
    copy = _Copy(info.run_id, info.artifact_uri, info.start_time, kept, info.lifecycle_stage == "deleted")
    revision, rows, copy.digest = tags.get(COPIED_TAG, "revision 0 rows 0 crc 0").split()[1::2]
    copy.revision, copy.rows = int(revision), int(rows)
    if _LOGGED_TAG in tags:
        copy.logged, copy.logs_digest = json.loads(tags[_LOGGED_TAG])
    first_table = f"{matrix_file('test', first_metric(run.data.params))}.json"
    has_files = copy.rows and tags.get("state") not in UNFINISHED
    copy.has_gaps = _LOGGED_TAG not in tags or bool(has_files and _lacks(copy, folder, first_table))
    if is_outdated_run_note(tags.get(NOTE_TAG, "")):
        copy.has_gaps = True
        del copy.tags[NOTE_TAG]
    copy.params, copy.data = run.data.params, tags.get(_DATA_TAG)
    copy.is_complete = tags.get("state") == "complete"
    copy.latest = {
        key: value
        for key, value in run.data.metrics.items()
        if key.partition("/")[0] in SPLITS and key.endswith(JOINT_METRICS) and not math.isnan(value)
    }
    return copy


def _lacks(copy: _Copy, folder: SweepFolder, file: str) -> bool:
    """Returns whether a file is missing from the sweep's folder, as when that was replaced by a copy."""
    place = folder.artifacts / copy.mlflow_id / "artifacts"
    return copy.location == place.as_uri() and not (place / file).exists()


def _milliseconds(seconds: float | None) -> int:
    return int((seconds or 0) * 1000)
