"""Finds stale cells, whose code has changed since their runs were made, and keeps copies of the code."""

import json
from collections.abc import Mapping

from pydantic import ValidationError

from sweeper.scheduling.input_files import FILES, InputFiles
from sweeper.spec.code import CODE, COMMIT, LIBRARY, METHOD_VERSION, METRIC
from sweeper.spec.plan import Cell, Plan
from sweeper.store.entries import WITH_RESULT, RunEntry
from sweeper.store.home import SweepFolder
from sweeper.store.ledger import Ledger
from sweeper.user_code.file_reads import Reads
from sweeper.user_code.sources import Sources, code_hash, file_name, fingerprint
from trainers import (
    Config,
    Correction,
    DataError,
    DatasetInfo,
    OptionError,
    Pretrained,
    config_from_params,
    corrections,
)

FAULT = "fault"  # in the environment of a run of ledger format 1 that is known to be wrong
_STAMP = (
    CODE,
    METHOD_VERSION,
    COMMIT,
    FAULT,
    FILES,
    LIBRARY,
    METRIC,
    corrections.ENVIRONMENT_KEY,
    corrections.BASELINE,
)


def kept_runs(ledger: Ledger, folder: SweepFolder) -> list[RunEntry]:
    """Returns the runs that have a result or a checkpoint."""
    saved = folder.checkpoints.saved_runs()
    return [run for run in ledger.runs() if run.record and (run.state in WITH_RESULT or run.id in saved)]


class Staleness:
    """Stamps each new run with its code and versions, and tells whether an older run's differ."""

    def __init__(self, plan: Plan, ledger: Ledger, folder: SweepFolder) -> None:
        self._code, self._datasets, self._folder = plan.code, plan.datasets, folder
        self._files = InputFiles(plan.code, ledger)
        self._given = {cell.number: cell.given for cell in ledger.cells()}
        self._copied: set[str] = set()
        self._stamped: set[int] = set()  # runs that the present code has trained, and that are not stale
        self._confirmed: dict[tuple[str, str], bool] = {}

    def reason(self, run: RunEntry) -> str | None:
        """Returns why the run is stale, or None. Runs of ledger format 1 do not name their code."""
        then, now = run.environment, self._code.stamp(run.params)
        if FAULT in then:
            return then[FAULT]
        if METHOD_VERSION in then and then[METHOD_VERSION] != now[METHOD_VERSION]:
            versions = f"version {then[METHOD_VERSION]} → {now[METHOD_VERSION]}"
            return f"the results of {run.params['method.name']} differ between releases ({versions})"
        if METHOD_VERSION in then and then.get(CODE) != now.get(CODE):
            return self._changed_modules(run)
        if changed := self._files.changed(run):
            return _have_changed(changed)
        for key in sorted(then.keys() & now.keys()):
            if key.startswith(METRIC) and then[key] != now[key]:
                return f"the code of the metric {key.removeprefix(METRIC)} has changed"
            if key.startswith(LIBRARY) and then[key] != now[key]:
                return f"the library {key.removeprefix(LIBRARY)} has changed ({then[key]} → {now[key]})"
        # An earlier release did not record which built-in method a user's method extends.
        baseline = {key: value for key, value in now.items() if key == corrections.BASELINE}
        missed = corrections.missed_by(run.params, {**baseline, **then}, self._given.get(run.cell, ()))
        return next((each.reason for each in missed if self._is_confirmed(each, run)), None)

    def of_cells(self, kept: list[RunEntry]) -> dict[int, str]:
        """Returns the stale cells, each with its reason."""
        stale: dict[int, str] = {}
        for run in kept:
            if run.cell not in stale and (reason := self.reason(run)):
                stale[run.cell] = reason
        return stale

    def stamp(self, run: RunEntry, resumed: bool, reads: Reads) -> dict[str, str]:
        """Returns what to record with the run. A run that goes on from a stale checkpoint stays stale."""
        if resumed and run.id not in self._stamped and self.reason(run):
            return self._code.metric_stamps | {
                key: value for key, value in run.environment.items() if key.startswith(_STAMP)
            }
        self._stamped.add(run.id)
        stamp = self._code.stamp(run.params)
        if CODE in stamp and stamp[CODE] not in self._copied:
            self._keep_a_copy(self._code.sources_of(run.params))
        for metric in self._code.metrics if len(self._stamped) == 1 else ():
            self._keep_a_copy(self._code.by_name[metric])
        # It keeps what it has measured with a metric that the spec no longer lists.
        earlier = {key: value for key, value in run.environment.items() if resumed and key.startswith(METRIC)}
        return earlier | stamp | corrections.stamp() | self._files.stamp(run, resumed, reads)

    def _keep_a_copy(self, sources: Sources) -> None:
        if (name := fingerprint(sources)) not in self._copied:
            for module, source in sources.items():
                path = self._folder.code(name) / file_name(module, source)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(source.text)
            self._copied.add(name)

    def _is_confirmed(self, correction: Correction, run: RunEntry) -> bool:
        if not correction.confirms:
            return True
        key = correction.name, json.dumps(run.params)
        if key not in self._confirmed:
            try:
                config = config_from_params(run.params)
                self._confirmed[key] = correction.confirms(config, self._datasets.load(config.benchmark))
            except (ValidationError, OptionError, DataError):  # this release refuses its settings or its data
                self._confirmed[key] = True
        return self._confirmed[key]

    def _changed_modules(self, run: RunEntry) -> str:
        copy = self._folder.code(run.environment.get(CODE, "none"))
        old = {path.relative_to(copy): code_hash(path.read_bytes()) for path in copy.rglob("*.py")}
        sources = self._code.sources_of(run.params)
        new = {file_name(module, source): code_hash(source.text) for module, source in sources.items()}
        changed = sorted(str(path) for path in old | new if old.get(path) != new.get(path))
        return _have_changed(changed if old and changed else ["the code"])


def _have_changed(names: list[str]) -> str:
    return f"{', '.join(names[:5])} {'have' if names[1:] else 'has'} changed"


def with_changed_data(
    cells: Mapping[int, Cell], then: Mapping[str, str], now: Mapping[str, str]
) -> dict[int, str]:
    """Returns the cells whose dataset, pretrained model or `model.init` has changed, with the reason."""
    changed = {name for name in then.keys() & now.keys() if not {*then[name].split()} <= {*now[name].split()}}
    return {
        number: f"the data of {name} has changed"
        for number, cell in (cells.items() if changed else ())
        for config in (*cell.search.configs.values(), *cell.confirm.configs.values())
        for name in changed & _inputs_of(config)
    }


def _inputs_of(config: Config) -> set[str]:
    model = config.model
    pretrained = model.files().source if isinstance(model, Pretrained.Options) else None
    return {config.benchmark.data_key} | {f"the model {each}" for each in (pretrained, config.init) if each}


def upgrade(
    ledger: Ledger, cells: Mapping[int, Cell], replaced: set[int], staleness: Staleness, tunes_seconds: bool
) -> None:
    """Upgrades a format 1 ledger inside a transaction. Its runs count as current unless known to be wrong."""
    points = {(cell, trial.number): trial.point for cell in cells for trial in ledger.trials(cell)}
    runs, params, faults = [run for run in ledger.runs() if run.cell not in replaced], {}, {}
    trained = {(run.cell, run.phase, run.trial) for run in runs if run.record}
    for cell, phase, trial in {(run.cell, run.phase, run.trial) for run in runs}:
        stage, key = cells[cell].stage(phase), (cell, phase, trial)
        config = stage.config(points[cell, trial])
        params[key] = config.params()
        if key in trained and (fault := _fault_in_format_1(config, stage.info, tunes_seconds)):
            params[key]["train.outputs"], faults[key] = "seen", fault
    for run in runs:
        # Settings that were added since are filled in.
        added = {
            key: value
            for key, value in params[run.cell, run.phase, run.trial].items()
            if key not in run.params
        }
        ledger.set_params(run, run.params | added)
        fault = faults.get((run.cell, run.phase, run.trial))
        if run.record:
            stamp = staleness.stamp(run, resumed=False, reads={})
            assumed = {key: stamp[key] for key in (CODE, METHOD_VERSION) if key in stamp}
            marks = {FAULT: fault} if fault else assumed | {"code.assumed": "true"}
            ledger.set_record(run.id, run.record, run.environment | marks)


def _fault_in_format_1(config: Config, info: DatasetInfo, tunes_seconds: bool) -> str | None:
    if config.train.outputs == "all":
        return (
            f"{config.method_name} in the class scenario from an earlier release "
            "trained only the outputs seen, and scored too low"
        )
    if config.network(info).backbone.freezes_a_mode:
        return f"an earlier release ran {config.model_name}'s frozen BatchNorm or dropout in training mode"
    if tunes_seconds:
        return (
            "an earlier release timed runs in packs, so their seconds do not compare with those of new runs"
        )
    return None
