"""Links to MLflow's pages. They are relative, so they work on any host and port."""

from urllib.parse import quote, urlencode

from sweeper.store.mlflow_layout import SWEEP_TAG, TABLE_VIEW, ExperimentIds

# Only this many cells have a saved view of their runs, as MLflow reads all views for each new run.
CELLS_WITH_VIEWS = 32
_WORKFLOW = {"workflowType": "machine_learning"}  # without it, a page is laid out for language models


def runs_page(experiment: str, **query: str) -> str:
    return _page(f"experiments/{experiment}/runs", **_WORKFLOW | query)


def table_page(experiment: str) -> str:
    return runs_page(experiment, viewStateShareKey=TABLE_VIEW)


def curves_page(experiments: ExperimentIds) -> str:
    return runs_page(experiments.table, viewStateShareKey="curves", compareRunsMode="CHART")


def view_of_runs(experiments: ExperimentIds, view: str, **query: str) -> str:
    return runs_page(experiments.runs, viewStateShareKey=view_key(experiments, view), **query)


def runs_of_cell(experiments: ExperimentIds, cell: int) -> str:
    if cell < CELLS_WITH_VIEWS:
        return view_of_runs(experiments, f"cell-{cell}")
    return runs_page(experiments.runs, searchFilter=runs_filter(experiments, cell=cell))


def tasks_page(experiments: ExperimentIds) -> str:
    return view_of_runs(experiments, "tasks", compareRunsMode="CHART")


def file_page(experiments: ExperimentIds, mlflow_run: str, file: str) -> str:
    return _page(f"experiments/{experiments.runs}/runs/{mlflow_run}/artifacts/{file}")


def view_key(experiments: ExperimentIds, view: str) -> str:
    return f"{view}-{experiments.sweep_id[:8]}" if experiments.is_guest else view


def runs_filter(experiments: ExperimentIds, **tags: object) -> str:
    """Returns a filter for a sweep's runs. It escapes nothing, so give it only our own words and numbers."""
    terms = [f"tags.{key} = '{value}'" for key, value in tags.items()]
    return " AND ".join([*terms, f"tags.`{SWEEP_TAG}` = '{experiments.sweep_id}'"])


def _page(path: str, **query: str) -> str:
    return f"#/{path}?{urlencode(query | _WORKFLOW, safe='/,', quote_via=quote)}"
