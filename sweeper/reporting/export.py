"""Copies a sweep's searches to an Optuna storage."""

import warnings

import optuna
from optuna.trial import FrozenTrial, TrialState

from sweeper.errors import BadInput
from sweeper.search.evidence import Outcome
from sweeper.search.studies import as_optuna_trial, directions
from sweeper.store.naming import cell_name
from sweeper.store.results import Results
from sweeper.store.selection import outcomes

_OWNER, _TRIALS = "sweeper.sweep", "sweeper.trials"


def optuna_trials(results: Results, cell: int) -> list[FrozenTrial]:
    """Returns a cell's trials for Optuna, with their own numbers. Unfinished ones count as running."""
    space, ended = results.cells[cell].space, outcomes(results.trials(cell))
    return [
        as_optuna_trial(space, point, ended[number], results.objectives)
        if number in ended
        else as_optuna_trial(
            space, point, Outcome([]), results.objectives, state_without_value=TrialState.RUNNING
        )
        for number, point in enumerate(results.points[cell])
    ]


def export_studies(name: str, results: Results, url: str) -> list[str]:
    """Writes a study for each cell, and returns their names. It replaces an earlier export of this sweep."""
    if not all(run.params["benchmark.validation"] for run in results.runs):
        raise BadInput(f"`{name}` has runs without validation data, and so no values for a study.")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        storage = optuna.storages.RDBStorage(url)
    except Exception as error:
        problem = " ".join(str(error.__cause__ or error).split())[:200]
        raise BadInput(
            f"Optuna cannot open that storage ({problem}). Give a URL such as sqlite:///studies.db."
        ) from error
    names = {
        number: f"{name} {number}: {cell_name(cell)}".rstrip(": ")[:500]
        for number, cell in results.cells.items()
    }
    owners = {study.study_name: study.user_attrs.get(_OWNER) for study in storage.get_all_studies()}
    if taken := [study for study in names.values() if owners.get(study, results.id) != results.id]:
        raise BadInput(f"That storage holds a study `{taken[0]}` that is not this sweep's. Use another.")
    for number, study_name in names.items():
        if study_name in owners:
            old = optuna.load_study(study_name=study_name, storage=storage)
            if len(old.trials) > old.user_attrs.get(_TRIALS, len(results.points[number])):
                raise BadInput(
                    f"The study `{study_name}` has gained trials since its export. Use another storage."
                )
    for number, study_name in names.items():
        if study_name in owners:
            optuna.delete_study(study_name=study_name, storage=storage)
        study = optuna.create_study(
            storage=storage,
            study_name=study_name,
            directions=directions(results.objectives, results.users_metrics),
        )
        study.set_user_attr(_OWNER, results.id)
        study.set_user_attr(_TRIALS, len(results.points[number]))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            study.set_metric_names(results.objectives)
        study.add_trials(optuna_trials(results, number))
    return list(names.values())
