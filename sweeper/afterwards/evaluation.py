"""`sweeper evaluate`: adds metrics to the records of a sweep's winners, from their weights."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from sweeper.afterwards.agreement import require_agreement
from sweeper.afterwards.inputs import SameData, unchanged_code
from sweeper.afterwards.weights import model_of, weights_after
from sweeper.errors import BadInput
from sweeper.folders import PathArgument
from sweeper.metrics import first_metric
from sweeper.spec.code import METRIC, Code
from sweeper.spec.metric_checks import order_for_average_precision
from sweeper.spec.metric_names import check_metrics
from sweeper.store.addressing import cells_named
from sweeper.store.entries import RunEntry
from sweeper.store.home import SweepFolder
from sweeper.store.kept import SCORES_FILE, final_scores
from sweeper.store.ledger import Ledger
from sweeper.store.results import SPLITS, Results
from trainers import (
    FinalScores,
    OptionError,
    Record,
    config_from_params,
    describe_users_metric,
    fill_in,
    measured,
    name_of,
    needs_answers,
    problem_of,
)


@dataclass(frozen=True)
class Request:
    metrics: Sequence[str]
    cells: Sequence[str] = ()  # by default all
    data_dir: PathArgument = None
    trust: bool = False


@dataclass
class _Amendment:
    record: Record
    stamps: dict[str, str] = field(default_factory=dict)  # of the user's metrics
    scores: bytes | None = None  # the run's file of scores by test example, if it is to be written


def add_metrics(folder: SweepFolder, ledger: Ledger, request: Request, note: Callable[[str], None]) -> None:
    """Adds the metrics. It measures all winners before it writes, so that an error changes nothing."""
    results = Results(ledger)
    runs = _winning_runs(results, request.cells)
    if not runs:
        raise BadInput(f"`{folder.name}` has no winner yet. See `sweeper status`.")
    _check_names(request.metrics, runs, results)
    amendments = {}
    try:
        with unchanged_code(runs, ledger, request.metrics) as code:
            _refuse_changed_metrics(results.runs, code)
            data = SameData(ledger, request.data_dir, note)
            for run in runs:
                if amendment := _measure(folder, run, request, code, data, note):
                    amendments[run.id] = amendment
    except OptionError as error:
        raise BadInput(f"--metrics: {error}") from error
    if not amendments:
        raise BadInput(f"No winner of `{folder.name}` has weights that can be evaluated.")
    folder.checkpoints.keep(
        {SCORES_FILE: {run: each.scores for run, each in amendments.items() if each.scores}}
    )
    with ledger.transaction():
        for run in (run for run in runs if run.id in amendments):
            if (amendment := amendments[run.id]).record != run.record:
                ledger.amend_record(run.id, amendment.record, run.environment | amendment.stamps)


def _winning_runs(results: Results, cells: Sequence[str]) -> list[RunEntry]:
    """Returns the complete runs of each trial on a Pareto front, those of the search included."""
    known = list(results.cells.values())
    numbers = {number for each in cells for number in cells_named(each, known, "--cell")} or {*results.cells}
    runs = {
        run.id: run
        for number in sorted(numbers)
        for winner in results.fronts[number]
        for run in winner.runs + winner.searched
        if run.tasks_learned == winner.params["benchmark.tasks"]
    }
    return list(runs.values())


def _check_names(metrics: Sequence[str], runs: Sequence[RunEntry], results: Results) -> None:
    asked = {name_of(each) for each in metrics}
    others = [each["source"] for name, each in results.users_metrics.items() if name not in asked]
    try:
        check_metrics([*others, *metrics])
    except ValueError as error:
        raise BadInput(f"--metrics: {error}.") from None
    problems = dict.fromkeys(problem_of(run.params) for run in runs)
    for metric in metrics:
        if not any(metric in measured(problem, [metric]) for problem in problems):
            raise BadInput(f"--metrics: {' or '.join(problems)} has no {metric}.")


def _refuse_changed_metrics(runs: Sequence[RunEntry], code: Code) -> None:
    """Raises if a user's metric has changed, since one name must mean one function in a sweep."""
    for run in runs:
        for key, now in code.metric_stamps.items():
            if run.environment.get(key, now) != now:
                raise BadInput(
                    f"Cell {run.cell} has results of `{key.removeprefix(METRIC)}` from other code. "
                    "Give the new metric another name."
                )


def _measure(
    folder: SweepFolder,
    run: RunEntry,
    request: Request,
    code: Code,
    data: SameData,
    note: Callable[[str], None],
) -> _Amendment | None:
    """Measures the new metrics of one run. Warns and returns None if its weights cannot be used."""
    assert run.record
    whose, last = f"Cell {run.cell}, seed {run.seed},", run.tasks_learned - 1
    final = weights_after(folder, run, None)
    if not final or (fault := model_of(run, final, request.trust).cannot_be_scored):
        note(f"warning: {whose} is left out: {fault if final else 'its weights are gone'}.")
        return None

    amendment, rescorer = _Amendment(copy.deepcopy(run.record)), data.rescorer(run)
    metrics = measured(problem_of(run.params), request.metrics)
    if run.params.get("benchmark.text") and (needing := needs_answers(problem_of(run.params), metrics)):
        raise BadInput(
            f"--metrics: {needing[0]} needs prompts and answers, and cell {run.cell} has plain text."
        )
    if "average_precision" in metrics:
        _require_a_rare_positive_class(run, data)
    kept = folder.checkpoints.tasks_with_weights(run.id) | {last}
    if "cka" in metrics and len(kept) <= last:
        note(f"warning: {whose} gets no cka, which needs the weights after every task (`keep: tasks`).")
        metrics.remove("cka")
    for task in sorted(kept):
        model = model_of(run, weights_after(folder, run, task) or b"", request.trust)
        for split in SPLITS if not model.cannot_be_scored else ():
            if scores := amendment.record[split]:
                found = rescorer.evaluate(model, split, metrics)
                row = found.rows[first_metric(run.params)] if found else None
                require_agreement(run, split, task, row, lambda line: note(f"warning: {line}"))
                assert found
                fill_in(scores, task, found.rows)
                if found.examples:
                    amendment.scores = _improved_file(rescorer.named(found.examples), folder, run)
    if own := {name_of(each): describe_users_metric(each) for each in metrics if ":" in each}:
        amendment.stamps = code.metric_stamps
        for scores in filter(None, (amendment.record[split] for split in SPLITS)):
            scores["users_metrics"] = scores.get("users_metrics", {}) | own
    return amendment


def _require_a_rare_positive_class(run: RunEntry, data: SameData) -> None:
    benchmark = config_from_params(run.params).benchmark
    if order := order_for_average_precision(benchmark, data.as_read(run).info, run.seed):
        raise BadInput(
            f"--metrics: average_precision would judge the dominant class, {order[0]}. Use auroc, or train "
            f"with benchmark.class_order: [{', '.join(order)}]."
        )


def _improved_file(new: FinalScores, folder: SweepFolder, run: RunEntry) -> bytes | None:
    """Returns the run's file of scores, with what the new metrics need. Returns None if it is up to date."""
    try:
        old = final_scores(folder, run.id)
    except BadInput:
        old = None
    if old is None:
        return new.to_bytes()
    gains_scores = _kept_numbers(new) > _kept_numbers(old)
    if not gains_scores and new.tasks[0].left_out.keys() <= old.tasks[0].left_out.keys():
        return None
    tasks = [
        replace(ours if gains_scores else theirs, left_out={**ours.left_out, **theirs.left_out})
        for ours, theirs in zip(new.tasks, old.tasks, strict=True)
    ]
    return replace(old, tasks=tasks).to_bytes()


def _kept_numbers(kept: FinalScores) -> int:
    """Returns how many scores the first task has. In generation, those of an unmeasured metric are NaN."""
    scores = kept.tasks[0].scores
    return 0 if scores is None else int(np.count_nonzero(~np.isnan(scores)))
