"""Checks that a tuned cell can be judged by the search's objectives, and gives their default."""

from collections.abc import Sequence
from dataclasses import dataclass

from sweeper.metrics import COSTS, field_of, split_field
from sweeper.spec.settings import Search
from trainers import ALWAYS, DOMINANT_SHARE, ON_REQUEST, Config, DatasetInfo, largest_class_share

_ON_THE_CURVE = {"anytime_acc": "a mean over", "min_acc": "taken from", "worst_case_acc": "taken from"}


@dataclass(frozen=True)
class TunedCell:
    config: Config
    info: DatasetInfo  # without classes if the data lies elsewhere
    tasks: int  # the number of tasks that the search learns
    current_only: bool  # some trials have `train.evaluate: current`


def objectives_for(search: Search, problem: str) -> list[str]:
    return search.objective if "objective" in search.model_fields_set else [ALWAYS[problem][0]]


def objective_problem(search: Search, users: Sequence[str], cell: TunedCell) -> str | None:
    """Returns what is wrong with `search.objective` for this cell, given the names of the user's metrics."""
    benchmark = cell.config.benchmark
    if "objective" not in search.model_fields_set and (problem := _dominant_class(cell)):
        return problem
    problems = (_undefined(each, users, cell) for each in objectives_for(search, benchmark.problem))
    return next(filter(None, problems), None)


def _dominant_class(cell: TunedCell) -> str | None:
    benchmark = cell.config.benchmark
    if benchmark.problem != "classification" or not cell.info.class_sizes:
        return None
    if (share := largest_class_share(benchmark, cell.info, 0)) <= DOMINANT_SHARE:
        return None
    ending = "_learning" * cell.current_only
    return (
        f"is needed, as one class has {share:.1%} of the examples. Always predicting that class has "
        f"this accuracy, and may win. Choose balanced_acc{ending}, auroc{ending}, average_precision{ending} "
        f"or f1{ending}; or acc{ending}, if accuracy is what you want"
    )


def _undefined(objective: str, users: Sequence[str], cell: TunedCell) -> str | None:
    benchmark, problem = cell.config.benchmark, cell.config.benchmark.problem
    if objective in COSTS:
        return None
    metric, summary = split_field(objective, users) or ("acc", None)
    looks_ahead = objective == "fwt" or summary in ("_next", "_next_worst")
    if metric not in (has := [*ALWAYS[problem], *ON_REQUEST[problem], *users]):
        return f"{problem} has no {objective}. Its metrics are {', '.join(has)}"
    if cell.current_only and summary != "_learning":
        lacking = "the next task" if looks_ahead else "the earlier tasks"
        instead = field_of(metric, "_learning")
        return f"{objective} needs {lacking}, which `train.evaluate: current` leaves out. Use {instead}"
    if cell.tasks == 1 and (looks_ahead or summary == "_bwt" or objective in ("forgetting", "min_acc")):
        return f"{objective} is undefined for a single task. Choose another"
    if looks_ahead and benchmark.scenario == "class":
        return f"{objective} is undefined in the class scenario. Choose another"
    if metric == "cka" and (looks_ahead or summary == "_learning"):
        return f"{objective} says nothing, as cka compares old tasks with their own past. Choose another"
    if objective == "task_aware_acc" and (benchmark.scenario, benchmark.stream) != ("class", "split"):
        return "task_aware_acc is defined in the class scenario on a split stream only. Choose another"
    if objective in _ON_THE_CURVE and not _has_a_curve(cell):
        cause = f"{objective} is {_ON_THE_CURVE[objective]} the learning curve, which has no point"
        return f"{cause}. Set train.eval_every, to at most a run's steps"
    return None


def _has_a_curve(cell: TunedCell) -> bool:
    every = cell.config.train.eval_every
    if every is None or not cell.info.class_sizes:
        return every is not None
    return every <= sum(cell.config.steps_by_task(cell.info, 0, with_phases=False)[: cell.tasks])
