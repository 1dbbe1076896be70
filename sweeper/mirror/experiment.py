"""Finds or makes a sweep's two MLflow experiments: one of its runs, and one of its cells."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Experiment, Run, ViewType
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

from sweeper.mirror.batching import BatchingClient
from sweeper.mirror.own_store import store_path, update_paths
from sweeper.mirror.ownership import free_id, own_id, owner_tags
from sweeper.store.home import Home, SweepFolder
from sweeper.store.mlflow_layout import SWEEP_TAG, TABLE_TAG, ExperimentIds, retired_name, table_names

_PAGE = 1000


@dataclass(frozen=True)
class Experiments(ExperimentIds):
    client: BatchingClient


def connect(home: Home) -> BatchingClient:
    # Two processes that create one SQLite store at once break it.
    with _lock(home):
        store = store_path(home) if home.tracking_uri == home.own_tracking_uri else None
        if store and not store.exists():
            # The store is built under another name, as one whose migrations a crash cut short can never be
            # opened.
            for leftover in home.path.glob("mlflow.db.*.draft*"):
                leftover.unlink()
            draft = store.with_name(f"mlflow.db.{os.getpid()}.draft")
            # The client's default for the second argument puts the current folder in a query, unquoted.
            SqlAlchemyStore(home.own_tracking_uri.removesuffix("mlflow.db") + draft.name, home.path.as_uri())
            draft.replace(store)
        return BatchingClient(home.tracking_uri, store)


def open_experiments(folder: SweepFolder, ledger_id: str, only_to_look: bool = False) -> Experiments:
    """Finds or creates a sweep's two experiments.

    On a server, a copied folder gets experiments of its own. Until then, it may look at the original's.
    """
    client, sweep_id = connect(folder.home), ledger_id
    with _lock(folder.home):
        if folder.home.uses_own_store:
            update_paths(folder, sweep_id)
        elif known := own_id(client, folder, ledger_id):
            sweep_id = known
        elif not only_to_look:
            sweep_id = free_id(client, folder, ledger_id)
        runs, table = _of_runs(client, folder, sweep_id), _of_cells(client, folder, sweep_id)
        if not (folder.home.uses_own_store or only_to_look):
            for key, value in owner_tags(folder, ledger_id).items():
                if table.tags.get(key) != value:
                    client.set_experiment_tag(table.experiment_id, key, value)
    is_guest = runs.tags.get(SWEEP_TAG) != sweep_id
    return Experiments(sweep_id, runs.experiment_id, table.experiment_id, is_guest, client)


def find_table(client: MlflowClient, name: str, sweep_id: str) -> Experiment | None:
    for candidate in table_names(name, sweep_id):
        if (found := client.get_experiment_by_name(candidate)) and found.tags.get(TABLE_TAG) == sweep_id:
            return found
    return None


def tagged_runs(
    client: MlflowClient, experiment: str, tag: str, sweep_id: str, which: int = ViewType.ACTIVE_ONLY
) -> list[Run]:
    return all_runs(client, experiment, f"tags.`{tag}` = '{sweep_id}'", which)


def all_runs(
    client: MlflowClient, experiment: str, wanted: str = "", which: int = ViewType.ACTIVE_ONLY
) -> list[Run]:
    """Returns all matching runs, latest first. It reads every page now, as deletions would shift them."""
    pages = [client.search_runs([experiment], wanted, which, _PAGE)]
    while token := pages[-1].token:
        pages.append(client.search_runs([experiment], wanted, which, _PAGE, page_token=token))
    return [run for page in pages for run in page]


def files_at(client: MlflowClient, location: str) -> ArtifactRepository:
    """Returns the artifact repository at a location. The client's own would stay cached if the home moved."""
    return get_artifact_repository(location, client.tracking_uri)


@contextmanager
def adding_files(client: MlflowClient, location: str) -> Iterator[Path]:
    """Yields a folder whose files are added to a run's artifacts."""
    if location.startswith("file:///"):
        (folder := Path(unquote(location.removeprefix("file://")))).mkdir(parents=True, exist_ok=True)
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        yield Path(scratch)
        files_at(client, location).log_artifacts(scratch)


def keeps_files(home: Home) -> bool:
    """Returns whether the tracking store keeps artifacts itself, as a server does and a database does not."""
    return home.tracking_uri.startswith(("http:", "https:"))


def _lock(home: Home) -> FileLock:
    return FileLock(home.path / "mlflow.db.lock")


def _of_runs(client: MlflowClient, folder: SweepFolder, sweep_id: str) -> Experiment:
    found = _restored(client, client.get_experiment_by_name(folder.name))
    if found and TABLE_TAG in found.tags:  # this sweep is named like another's table
        _, aside = table_names(folder.name.removesuffix(" (table)"), found.tags[TABLE_TAG])
        client.rename_experiment(found.experiment_id, aside)
    # In the home's store, a deleted sweep left this experiment. On a server it may be someone else's.
    elif found and folder.home.uses_own_store and found.tags.get(SWEEP_TAG, sweep_id) != sweep_id:
        client.rename_experiment(found.experiment_id, retired_name(found.name, found.experiment_id))
    elif found:
        return found
    return _create(client, folder, folder.name, {SWEEP_TAG: sweep_id})


def _of_cells(client: MlflowClient, folder: SweepFolder, sweep_id: str) -> Experiment:
    """Finds or creates the experiment of a sweep's cells. It is never shared with another sweep."""
    if found := _restored(client, find_table(client, folder.name, sweep_id)):
        return found
    name, otherwise = table_names(folder.name, sweep_id)
    holder = client.get_experiment_by_name(name)
    if holder and folder.home.uses_own_store and TABLE_TAG in holder.tags:  # left from a deleted sweep
        _restored(client, holder)
        client.rename_experiment(holder.experiment_id, retired_name(name, holder.experiment_id))
    elif holder:
        name = otherwise
    return _create(client, folder, name, {TABLE_TAG: sweep_id})


def _restored(client: MlflowClient, experiment: Experiment | None) -> Experiment | None:
    if experiment and experiment.lifecycle_stage == "deleted":
        client.restore_experiment(experiment.experiment_id)
    return experiment


def _create(client: MlflowClient, folder: SweepFolder, name: str, tags: dict[str, str]) -> Experiment:
    location = None if keeps_files(folder.home) else folder.artifacts.as_uri()
    tags = tags | {"mlflow.experimentKind": "custom_model_development"}
    return client.get_experiment(client.create_experiment(name, location, tags))
