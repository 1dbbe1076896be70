"""The commands that read a sweep's results, as Python functions."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sweeper.afterwards.weights import find_weights, model_of, trained_model
from sweeper.errors import BadInput
from sweeper.folders import PathArgument
from sweeper.lookup import Readable, find_sweep, read_results, read_sweeps
from sweeper.reporting.rows import cell_rows, run_rows
from sweeper.store.entries import RunEntry, State
from sweeper.store.home import Home, SweepFolder
from sweeper.store.results import Sweeps
from trainers import Split

if TYPE_CHECKING:
    import pyarrow as pa

    from trainers import TrainedModel

Axes = str | Sequence[str]


class Sweep:
    """A sweep in the home or on an MLflow server. It may be running, and each call reads it afresh.

    In a notebook it shows the table of `sweeper best`.
    """

    def __init__(self, source: Readable) -> None:
        self._source = source

    def __repr__(self) -> str:
        return f"<Sweep {self.name!r}>"

    def _repr_html_(self) -> str:
        """Returns the table of `sweeper best`, which a notebook shows for a `Sweep`."""
        from sweeper.reporting.page import render_table
        from sweeper.reporting.tables import cells_table

        return render_table(cells_table(read_results(self._source)))

    @property
    def name(self) -> str:
        """The sweep's name."""
        return self._source.name

    @property
    def path(self) -> Path | None:
        """The sweep's folder, or None if that is not on this machine."""
        return self._source.path if isinstance(self._source, SweepFolder) else None

    def results(self) -> pa.Table:
        """Returns a row per run, with the fields of `sweeper results --format json`."""
        return _runs(read_results(self._source))

    def best(self, *, over: Axes = ()) -> pa.Table:
        """Returns a row per cell, with the fields of `sweeper best --format json`.

        `over` names axes to average over.
        """
        return _cells(read_results(self._source), over)

    def compare(self, against: str | None = None, *, metric: str | None = None, over: Axes = ()) -> pa.Table:
        """Returns a row per difference, with the fields of `sweeper compare --format json`.

        `against` is a label, a method, or settings such as "memory=200". By default it is each cell's best
        rival.
        """
        return _differences(read_results(self._source), against, metric, over)

    def report(
        self, *, figures: PathArgument = None, rename: Mapping[str, str] | None = None, math: bool = False
    ) -> str:
        """Returns the report as one HTML page that needs no network.

        `figures` is a folder that gets the figures as PDF and PNG. `rename` gives axes and their values other
        names, as in `{"ewc": "EWC"}`. With `math`, text between dollar signs in a label is set as a formula.
        """
        return _page(self.name, read_results(self._source), figures, rename, math)

    def spec(self, cell: int | None = None) -> dict[str, Any]:
        """Returns a spec without axes that trains one cell's winner, or every cell's."""
        from sweeper.reporting.specs import winners_spec

        return winners_spec(self.name, read_results(self._source), cell)

    def model(
        self,
        cell: int | str | None = None,
        *,
        seed: int | None = None,
        trial: int | None = None,
        after_task: int | None = None,
        trust: bool = False,
    ) -> TrainedModel:
        """Loads a cell's winner as a torch module.

        `cell` is a number, a label or a method's name. `seed` is by default the winner's first. `trial` picks
        another trial on the Pareto front. `after_task` counts from 0, and any but the last task needs `keep:
        tasks`. `trust` is as for `load_model`.
        """
        return model_of(*self._weights(cell, seed, trial, after_task), trust)

    def predictions(
        self,
        cell: int | str | None = None,
        *,
        seed: int | None = None,
        split: Split = "test",
        trial: int | None = None,
        after_task: int | None = None,
        data_dir: PathArgument = None,
        trust: bool = False,
    ) -> pa.Table:
        """Returns a row per example of each task learned, with its `task`, `target` and `scores`.

        `split` is `test`, `val` or `train`. The run is chosen as for `model`. Its data is read again, and
        must not have changed.
        """
        from sweeper.afterwards.predictions import predictions

        return predictions(
            self._source, *self._weights(cell, seed, trial, after_task), split, data_dir, trust
        )

    def export(
        self,
        folder: str | os.PathLike[str],
        cell: int | str | None = None,
        *,
        seed: int | None = None,
        trial: int | None = None,
        after_task: int | None = None,
        data_dir: PathArgument = None,
        trust: bool = False,
    ) -> Path:
        """Writes a winner as an MLflow model, and returns its folder. The run is chosen as for `model`.

        The folder must be new, empty or an earlier export. It warns if the model needs sweeper to load.
        """
        from sweeper.mirror.process import configure_mlflow

        run, weights = self._weights(cell, seed, trial, after_task)
        configure_mlflow()
        from sweeper.afterwards.mlflow_model import export_model

        path = Path(folder).expanduser()
        export_model(self._source, run, weights, path, data_dir, trust)
        if not read_results(self._source).is_final(run.cell):
            warnings.warn(f"Cell {run.cell} has runs to come, so its winner may still change.", stacklevel=2)
        return path

    def _weights(
        self, cell: int | str | None, seed: int | None, trial: int | None, after_task: int | None
    ) -> tuple[RunEntry, bytes]:
        from sweeper.reporting.specs import find_winner

        winner = find_winner(read_results(self._source), cell, trial)
        return find_weights(self._source, winner, seed, after_task)

    def states(self) -> dict[State, int]:
        """Returns the number of runs in each state. Runs that the search has yet to propose are pending."""
        with self._source.reading() as (ledger, driven), ledger.transaction():
            return ledger.count_states(driven)


def load(name: str, *, home: PathArgument = None) -> Sweep:
    """Returns the sweep of this name, from the home or else from the MLflow server."""
    return Sweep(find_sweep(Home.at(home), name))


def results(name: str | Sequence[str], *, home: PathArgument = None) -> pa.Table:
    """Returns `Sweep.results()` of a sweep, or of a list of sweeps with a column `sweep`."""
    return _runs(read_sweeps(Home.at(home), name))


def best(name: str | Sequence[str], *, over: Axes = (), home: PathArgument = None) -> pa.Table:
    """Returns `Sweep.best()` of a sweep, or of a list of sweeps with a column `sweep`."""
    return _cells(read_sweeps(Home.at(home), name), over)


def compare(
    name: str | Sequence[str],
    against: str | None = None,
    *,
    metric: str | None = None,
    over: Axes = (),
    home: PathArgument = None,
) -> pa.Table:
    """Returns `Sweep.compare()` of a sweep or a list of sweeps. `against` may also name one of them."""
    return _differences(read_sweeps(Home.at(home), name), against, metric, over)


def report(
    name: str | Sequence[str],
    *,
    figures: PathArgument = None,
    rename: Mapping[str, str] | None = None,
    math: bool = False,
    home: PathArgument = None,
) -> str:
    """Returns `Sweep.report()` of a sweep, or one report of a list of sweeps."""
    sweeps = read_sweeps(Home.at(home), name)
    return _page(name if isinstance(name, str) else " + ".join(name), sweeps, figures, rename, math)


def _runs(sweeps: Sweeps) -> pa.Table:
    from sweeper.reporting.arrow import RUN_COLUMNS, to_table

    return to_table(run_rows(sweeps), RUN_COLUMNS)


def _cells(sweeps: Sweeps, over: Axes) -> pa.Table:
    from sweeper.reporting.arrow import CELL_COLUMNS, to_table
    from sweeper.reporting.verdicts.averages import averaged, rows_of

    return to_table(rows_of(averaged(sweeps, over)) if over else cell_rows(sweeps), CELL_COLUMNS)


def _differences(sweeps: Sweeps, against: str | None, metric: str | None, over: Axes) -> pa.Table:
    from sweeper.reporting.arrow import DIFFERENCE_COLUMNS, to_table
    from sweeper.reporting.verdicts import differences
    from sweeper.reporting.verdicts.averages import averaged
    from sweeper.reporting.verdicts.table import difference_rows

    found = differences.compare(averaged(sweeps, over), against, metric)
    return to_table(difference_rows(found, against), DIFFERENCE_COLUMNS)


def _page(
    title: str, sweeps: Sweeps, figures: PathArgument, rename: Mapping[str, str] | None, math: bool
) -> str:
    from sweeper.reporting.figures import draw
    from sweeper.reporting.figures.folder import write_figures
    from sweeper.reporting.page import render_page
    from sweeper.reporting.renaming import renamed
    from sweeper.reporting.standings import standings

    sweeps = renamed(sweeps, rename or {})
    pictures = draw(standings(sweeps), ("png",) if figures is None else ("png", "pdf"), math)
    if figures is not None:
        write_figures(Path(figures).expanduser(), pictures)
    return render_page(title, sweeps, pictures)


def export(
    name: str,
    *,
    optuna: str | None = None,
    model: PathArgument = None,
    home: PathArgument = None,
    **winner: Any,
) -> list[str]:
    """Exports a sweep's studies, or one winner. Returns the studies' names, or the model's folder.

    Args:
        optuna: The URL of an Optuna storage, which gets a study for each cell.
        model: A folder, which gets an MLflow model.
        winner: With `model`: `cell`, `seed` and the other arguments of `Sweep.export`.
    """
    if (optuna is None) == (model is None):
        raise BadInput("Say what to export, with one of --model DIR and --optuna URL.")
    if model is not None:
        return [str(load(name, home=home).export(model, **winner))]
    for key in (key for key, value in winner.items() if value is not None and value is not False):
        raise BadInput(f"--{key.replace('_', '-')} goes with --model.")
    from sweeper.reporting.export import export_studies

    sweep = find_sweep(Home.at(home), name)
    return export_studies(sweep.name, read_results(sweep), str(optuna))


def load_model(path: str | os.PathLike[str], *, trust: bool = False) -> TrainedModel:
    """Loads a winner's `weights.safetensors`, as MLflow holds it.

    With `trust`, it also loads a plain method's weights from another installation, which may run code.
    """
    try:
        weights = Path(path).expanduser().read_bytes()
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}.") from error
    return trained_model(weights, str(path), trust)


def list_sweeps(*, home: PathArgument = None) -> list[Sweep]:
    """Returns the sweeps in the home."""
    folder = Home.at(home)
    return [Sweep(folder.folder(name)) for name in folder.names()]
