"""Renames or deletes a sweep on an MLflow server, without touching anyone else's runs."""

from mlflow import MlflowClient
from mlflow.entities import Experiment

from sweeper.dashboard.notes import users_text
from sweeper.errors import SweepError
from sweeper.mirror.experiment import all_runs, find_table, keeps_files, tagged_runs
from sweeper.mirror.ownership import other_owner, own_id
from sweeper.mirror.runs import discard
from sweeper.stderr import STDERR
from sweeper.store.home import SweepFolder
from sweeper.store.mlflow_layout import (
    NOTE_TAG,
    SUMMARY_TAG,
    SWEEP_TAG,
    TABLE_TAG,
    VIEW_TAG,
    retired_name,
    table_names,
)


def withdraw(folder: SweepFolder, ledger_id: str, new_name: str | None = None) -> bool:
    """Deletes the sweep's runs. With `new_name`, experiments that hold only this sweep are renamed instead.

    Returns False if the server has nothing that was copied from this folder.
    """
    client = MlflowClient(folder.home.tracking_uri)
    if not (sweep_id := own_id(client, folder, ledger_id)):
        _explain_other_copy(client, folder, ledger_id)
        return False
    # Files that lie in the sweep's folder move with it, and MLflow could not be told.
    new_name = new_name if keeps_files(folder.home) else None
    # The table goes last. After an interruption, it still says which folder owns the runs.
    if runs := client.get_experiment_by_name(folder.name):
        _withdraw(client, runs, [SWEEP_TAG, SUMMARY_TAG], sweep_id, new_name)
    if table := find_table(client, folder.name, sweep_id):
        _withdraw(client, table, [TABLE_TAG], sweep_id, new_name and table_names(new_name, sweep_id)[0])
    return True


def _explain_other_copy(client: MlflowClient, folder: SweepFolder, ledger_id: str) -> None:
    runs = client.get_experiment_by_name(folder.name)
    if owner := other_owner(client, folder, ledger_id):
        print(
            f"MLflow keeps `{folder.name}`, as it was copied there from another folder: {owner}", file=STDERR
        )
    elif runs and tagged_runs(client, runs.experiment_id, SUMMARY_TAG, ledger_id):
        raise SweepError(
            f"`{folder.name}` stays as it is, as MLflow does not know which folder its runs came from. "
            "If this folder is the original, run `sweeper sync` on it, and try again. "
            "If it is a copy, unset MLFLOW_TRACKING_URI to skip the server."
        )


def _withdraw(
    client: MlflowClient, experiment: Experiment, tags: list[str], sweep_id: str, new_name: str | None
) -> None:
    if experiment.lifecycle_stage != "active":
        return
    number = experiment.experiment_id
    runs = all_runs(client, number)
    ours = [run for run in runs if sweep_id in map(run.data.tags.get, tags)]
    is_owner = experiment.tags.get(tags[0]) == sweep_id
    is_alone = is_owner and len(runs) == len(ours)
    if is_alone and new_name and not client.get_experiment_by_name(new_name):
        client.rename_experiment(number, new_name)
        return
    for run in ours:
        discard(client, run.info.run_id)
    if is_alone:
        client.rename_experiment(number, retired_name(experiment.name, number))
        client.delete_experiment(number)
        return
    for key, value in experiment.tags.items():
        if key.startswith(VIEW_TAG) and sweep_id in value:
            client.delete_experiment_tag(number, key)
    if is_owner and NOTE_TAG in experiment.tags:
        client.set_experiment_tag(number, NOTE_TAG, users_text(experiment.tags[NOTE_TAG]))
