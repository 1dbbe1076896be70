"""A sweep's front page in MLflow: the experiments' saved views, and the note above their tables."""

from collections.abc import Mapping
from contextlib import suppress

from mlflow import MlflowClient, MlflowException

from sweeper.dashboard import notes
from sweeper.dashboard.links import runs_page, table_page
from sweeper.dashboard.table import CellTable
from sweeper.dashboard.views import runs_views, table_views
from sweeper.mirror.experiment import Experiments, open_experiments, tagged_runs
from sweeper.mirror.summary import Summary
from sweeper.store.home import SweepFolder
from sweeper.store.mlflow_layout import NOTE_TAG, SUMMARY_TAG, TABLE_TAG, checksum, table_names
from sweeper.store.results import Results

_CONCLUDED_TAG = "sweeper.concluded"
_LAYOUT = 3  # raise it to make `ui` copy finished sweeps again


class FrontPage:
    def __init__(self, experiments: Experiments) -> None:
        self._experiments, self._client = experiments, experiments.client
        self._answer = self._cells = ""

    def lay_out(self, table: CellTable) -> None:
        self._put(self._experiments.table, table_views(table))
        self._put(self._experiments.runs, runs_views(self._experiments, table))
        self._answer = notes.answer_text(self._experiments, table)
        self._cells = notes.cells_text(self._experiments, table)

    def announce(self, progress: str, summary: str | None) -> None:
        """Writes the note above the tables. `summary` is the run that holds the report, once there is one."""
        pages = notes.pages_text(self._experiments, summary)
        headline = " ".join(part for part in (progress, self._answer, pages) if part)
        note = {NOTE_TAG: f"{headline}\n\n{self._cells}"}  # MLflow shows one line until it is unfolded
        self._put(self._experiments.table, note)
        if not self._experiments.is_guest:
            self._put(self._experiments.runs, note)

    def mark_concluded(self, results: Results) -> None:
        self._put(self._experiments.table, {_CONCLUDED_TAG: _state(results)})

    def is_concluded(self, results: Results) -> bool:
        return self._tags(self._experiments.table).get(_CONCLUDED_TAG) == _state(results)

    def is_laid_out(self) -> bool:
        return NOTE_TAG in self._tags(self._experiments.table)

    def _put(self, experiment: str, tags: Mapping[str, str]) -> None:
        before = self._tags(experiment)
        for key, text in tags.items():
            value = notes.with_users_text(text, before.get(key, "")) if key == NOTE_TAG else text
            if value != before.get(key):
                self._client.set_experiment_tag(experiment, key, value)

    def _tags(self, experiment: str) -> dict[str, str]:
        return dict(self._client.get_experiment(experiment).tags)


def open_front(folder: SweepFolder, results: Results) -> tuple[str, bool]:
    """Returns the page that `ui` opens, and whether the sweep must be copied to MLflow first."""
    experiments = open_experiments(folder, results.id, only_to_look=not results.driven)
    front, page = FrontPage(experiments), table_page(experiments.table)
    if results.driven:
        if not front.is_laid_out():  # its mirror has only just started
            with suppress(MlflowException):  # and may be setting the same tags
                front.lay_out(CellTable(results))
                front.announce(notes.progress_text(results.states, True, results.seconds_left), None)
        return page, False
    if not tagged_runs(experiments.client, experiments.runs, SUMMARY_TAG, experiments.sweep_id):
        return page, True
    if not folder.home.uses_own_store:
        # This folder may be an older copy of one that is being run elsewhere. Only `sync` overwrites that.
        return page if front.is_laid_out() else runs_page(experiments.runs), False
    summary = Summary(experiments)
    return page, not (front.is_concluded(results) and summary.has_report) or summary.status == "RUNNING"


def current_notes(client: MlflowClient, starting_with: str = "") -> dict[str, str]:
    """Returns the notes above the sweeps' tables, by the sweeps' names."""
    wanted = f"tags.`{TABLE_TAG}` LIKE '%' AND tags.`{NOTE_TAG}` LIKE '{starting_with}%'"
    notes_by_sweep = {}
    for table in client.search_experiments(filter_string=wanted):
        name = table.name.rpartition(" (table")[0]
        if table.name in table_names(name, table.tags[TABLE_TAG]):  # not one that a deleted sweep left
            notes_by_sweep[name] = table.tags[NOTE_TAG]
    return notes_by_sweep


def _state(results: Results) -> str:
    runs = [(run.id, run.revision, run.updated_at) for run in results.runs]
    cells = [repr(cell) for cell in results.cells.values()]
    return checksum([_LAYOUT, results.spec.get("name"), runs, cells, results.states, results.stale])
