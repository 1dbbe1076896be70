"""The commands that check, train or maintain a sweep, as Python functions.

Heavy libraries are imported only by those that need them.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from search_spaces.presets import preset_files, summary
from sweeper.api.results import Sweep
from sweeper.errors import BadInput, SweepError
from sweeper.executors.ray import fork_server
from sweeper.folders import PathArgument
from sweeper.machine import require_posix
from sweeper.mirror.process import mirroring
from sweeper.stderr import STDERR
from sweeper.store.home import Home, named_tracking_uri
from sweeper.store.ledger import Ledger
from sweeper.viewer import Dashboard, dashboard

if TYPE_CHECKING:
    from sweeper.diagnostics.contract_check import Verdict
    from sweeper.diagnostics.time_estimate import Estimate
    from trainers import Finding

Spec = str | os.PathLike[str] | Mapping[str, Any]
Overrides = Mapping[str, Any] | Iterable[str]
Cells = str | int | Iterable[str | int]


@dataclass(frozen=True)
class Size:
    """The work that a spec asks for, as `validate` returns it."""

    name: str
    """The sweep's name."""
    cells: int
    """The number of cells."""
    trials: int
    """The number of trials in all cells."""
    runs: int
    """The number of runs in all cells."""
    steps: int
    """The training steps, before pruning. They are an estimate if a tuned key changes them."""
    data: dict[str, str] = field(default_factory=dict)
    """A one-line summary of each dataset that is given as a path."""
    warnings: list[str] = field(default_factory=list)
    """The spec's warnings."""
    evaluated: int = field(default=0, compare=False)
    """The number of examples that all runs evaluate, for their matrices and curves."""
    taken: dict[str, list[str]] = field(default_factory=dict, compare=False)
    """The splits, columns and files that were taken from each dataset in `data`."""
    estimate: Estimate | None = field(default=None, compare=False)
    """With `time`: the `hours`, the `workers` and each worker's `memory_bytes`."""
    idle_settings: list[str] = field(default_factory=list, compare=False)
    """Warnings of settings that have no effect, such as a pruner on two tasks."""
    run_bytes: int = field(default=0, compare=False)
    """An estimate of the largest run's memory, without that of Python and the data."""


def run(
    spec: Spec,
    *,
    set: Overrides = (),
    name: str | None = None,
    address: str | None = None,
    home: PathArgument = None,
    data_dir: PathArgument = None,
    quiet: bool = False,
    in_process: bool = False,
    redo: Cells = (),
    keep_stale: bool = False,
    trust_checkpoints: bool = False,
) -> Sweep:
    """Starts, resumes or extends a sweep, and returns when it is over. Failed runs are in its results.

    Args:
        spec: A file, a preset's name, or the spec as a mapping.
        set: Values to replace, as `{"train.lr": 0.1}` or `["train.lr=0.1"]`.
        name: Replaces the spec's name.
        address: A Ray cluster. By default, the Ray that this process is connected to, or a new local one.
        home: The folder of sweeps; by default `SWEEPER_HOME`, or `./sweeps`.
        data_dir: The folder of datasets and caches; by default `SWEEPER_DATA`, or `~/.cache/sweeper`.
        quiet: Shows no progress.
        in_process: Trains in this process, without Ray.
        redo: Cells to train anew: `"stale"`, a label, a method's name, a cell's number, or a list of these.
        keep_stale: Keeps runs whose code has changed since, and marks their cells as stale.
        trust_checkpoints: Loads another installation's checkpoints, even if loading them runs code.
    """
    require_posix()
    named_tracking_uri()  # refuses a store that could never hold the sweep
    has_ray = address or ((ray := sys.modules.get("ray")) and ray.is_initialized())
    with nullcontext() if in_process or has_ray else fork_server.running():
        from sweeper.spec.loading import Surroundings, load_plan

        plan = load_plan(spec, set, name, Surroundings(data_dir))

        from sweeper.driver.display import Display
        from sweeper.driver.sweep import drive, executor_for
        from sweeper.scheduling.enrolment import Rerun
        from trainers import trusting_unsigned

        folder = Home.at(home).folder(plan.settings.name)
        with Display(quiet) as display, trusting_unsigned(trust_checkpoints):
            drive(
                plan, folder, executor_for(address, in_process, display), display, Rerun.of(redo, keep_stale)
            )
    return Sweep(folder)


def validate(
    spec: Spec,
    *,
    set: Overrides = (),
    name: str | None = None,
    data_dir: PathArgument = None,
    time: bool = False,
) -> Size:
    """Checks a spec as `run` would, and returns its size. With `time`, it also times a few steps."""
    from sweeper.spec.budgets import with_counted_steps
    from sweeper.spec.loading import Surroundings, load_plan
    from trainers import CATALOG

    plan, timed = load_plan(spec, set, name, Surroundings(data_dir)), None
    if time:
        from sweeper.diagnostics.time_estimate import estimate
        from sweeper.driver.display import Display

        timed = estimate(plan, Display(quiet=True))
    benchmarks = (stage.typical.benchmark for stage in plan.stages)
    own = {each.data_key: plan.datasets.load(each) for each in benchmarks if each.dataset_name not in CATALOG}
    return Size(
        plan.settings.name,
        cells=len(plan.cells),
        trials=sum(cell.all_trials for cell in plan.cells),
        runs=sum(cell.runs for cell in plan.cells),
        steps=sum(
            count
            * with_counted_steps(stage.typical, stage.info, seed, plan.datasets).steps(
                stage.info, seed, stage.tasks
            )
            for cell in plan.cells
            for stage, count in cell.work()
            for seed in stage.seeds
        ),
        data={name: str(dataset.info) for name, dataset in own.items()},
        taken={name: list(dataset.account) for name, dataset in own.items()},
        warnings=plan.warnings,
        idle_settings=plan.idle_settings,
        estimate=timed,
        run_bytes=plan.run_bytes,
        evaluated=sum(
            count * len(stage.seeds) * stage.evaluated for cell in plan.cells for stage, count in cell.work()
        ),
    )


def sync(name: str, *, home: PathArgument = None) -> None:
    """Brings MLflow up to date with a sweep that is not running."""
    folder = Home.at(home).existing(name)
    with folder.driven(), Ledger(folder.ledger) as ledger, mirroring(folder) as mirror:
        ledger.release_running()
        if problem := mirror.finish():
            raise SweepError(f"MLflow could not be brought up to date: {problem}")


def evaluate(
    name: str,
    metrics: str | Iterable[str] = (),
    *,
    cells: Cells = (),
    home: PathArgument = None,
    data_dir: PathArgument = None,
    quiet: bool = False,
    trust: bool = False,
) -> Sweep:
    """Adds metrics to the winners of a sweep that is not running, from their weights.

    Args:
        metrics: Names, or `module:name` for your own. Those that the problem always has are added too.
        cells: Labels, methods' names or cells' numbers; by default all cells.
        quiet: Shows no warnings and no progress.
        trust: As for `load_model`.
    """
    from sweeper.afterwards.evaluation import Request, add_metrics

    def note(line: str) -> None:
        if not quiet:
            print(line, file=STDERR, flush=True)

    if named_tracking_uri() and not Home.at(home).has(name):
        raise BadInput(
            f"`{name}` is not in {Home.at(home).path}. `evaluate` writes to a sweep's folder, so it "
            "cannot work through MLflow. Run it on the machine that has the folder, or give another --home."
        )
    folder = Home.at(home).existing(name)
    names = [metrics] if isinstance(metrics, str) else list(dict.fromkeys(metrics))
    wanted = list(map(str, [cells] if isinstance(cells, str | int) else cells))
    with folder.driven(), Ledger(folder.ledger) as ledger:
        add_metrics(folder, ledger, Request(names, wanted, data_dir, trust), note)
        ledger.release_running()
        with mirroring(folder) as mirror:
            if problem := mirror.finish():
                note(f"MLflow is behind: {problem}\nNothing is lost, and `sweeper sync` will catch up.")
    return Sweep(folder)


def ui(
    name: str | None = None, *, home: PathArgument = None, port: int | None = None
) -> AbstractContextManager[Dashboard]:
    """Serves the MLflow dashboard during a `with` block. The block's value has the link as `url`."""
    return dashboard(Home.at(home), name, port)


def presets() -> dict[str, str]:
    """Returns a description of each preset, by its name."""
    return {name: summary(path) for name, path in preset_files().items()}


def methods() -> dict[str, dict[str, Any]]:
    """Returns each method's `summary`, `problems`, `scenarios` and `options`, by its name."""
    from trainers import find_method, method_names

    return {
        name: {
            "summary": " ".join((method.__doc__ or "").split("\n\n")[0].split()),
            "problems": list(method.problems),
            "scenarios": list(method.scenarios),
            "options": {
                key: {
                    "default": field.default,
                    "search": method.Options.trait(key, "search"),
                    "description": field.description,
                }
                for key, field in method.Options.model_fields.items()
            },
        }
        for name, method in ((name, find_method(name)) for name in method_names())
    }


def check(method: str, *, set: Overrides = (), data_dir: PathArgument = None) -> list[Verdict]:
    """Tests a method against the contract, and returns each clause's `clause`, `outcome` and `detail`.

    `set` gives the method's options, or other settings to test it with.
    """
    from sweeper.diagnostics.contract_check import verdicts

    return list(verdicts(method, set, data_dir))


def doctor(*, device: str | None = None, address: str | None = None) -> list[Finding]:
    """Tests that this machine, or each kind of node of a Ray cluster, trains correctly.

    Each finding has a `subject`, an `outcome` and a `detail`.
    """
    from sweeper.diagnostics.doctor import findings

    return list(findings(device, address))


def schema() -> dict[str, Any]:
    """Returns the JSON Schema of a spec."""
    from sweeper.spec.schema import spec_schema

    return spec_schema()
