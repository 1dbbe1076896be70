"""Decides, at a few task boundaries, which of a cell's trials go on."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, median

from sweeper.metrics import METRICS, describe, matrix_of, split_field
from sweeper.search.evidence import Evidence, merits, users_metrics
from sweeper.spec.settings import Search, first_stop
from trainers import Metric

Trial = Sequence[Evidence]  # one for each seed


def next_stop(search: Search, tasks: int, learned: int, contenders: int, complete: int) -> int | None:
    """Returns after how many tasks the contenders are next judged, or None if they run to the end."""
    stop = 2 * learned or first_stop(tasks)
    has_rivals = {"none": False, "median": complete > 0, "halving": contenders > 1}[search.pruner]
    return stop if has_rivals and stop < tasks else None


def survivors(
    search: Search, tasks: int, contenders: Mapping[int, Trial], complete: Sequence[Trial]
) -> set[int]:
    """Returns the contenders that go on. All of them have learned the same number of the `tasks`.

    A trial is judged by several figures, and being good by one of them is enough.
    """
    figures = {number: _figures(trial, search, tasks) for number, trial in contenders.items()}
    if not figures:
        return set()
    if search.pruner == "median":
        learned = len(next(iter(contenders.values()))[0].matrix)
        earlier = [_figures([seed.after(learned) for seed in trial], search, tasks) for trial in complete]
        bars = [median(values) for values in zip(*earlier, strict=True)]
        return {
            number
            for number, values in figures.items()
            if not bars or any(value >= bar for value, bar in zip(values, bars, strict=True))
        }
    rankings = [
        [number for _, number in sorted(zip((-value for value in values), figures, strict=True))]
        for values in zip(*figures.values(), strict=True)
    ]
    in_turns = list(dict.fromkeys(number for place in zip(*rankings, strict=True) for number in place))
    return set(in_turns[: math.ceil(len(in_turns) / 2)])


def _figures(trial: Trial, search: Search, tasks: int) -> tuple[float, ...]:
    """Returns a trial's objectives so far, and each mean over old tasks as projected to the last task."""
    users = users_metrics(trial)
    over_old_tasks = dict.fromkeys(
        parts[0]
        for objective in search.objective
        if (
            parts := split_field(
                objective.removeprefix("pooled_") if objective in METRICS else objective, users
            )
        )
        and parts[1] in ("", "_incremental")
    )
    projected = (
        fmean(_projected(seed, describe(name, users), tasks) for seed in trial) for name in over_old_tasks
    )
    return *merits(trial, search.objective), *projected


def _projected(seed: Evidence, metric: Metric, tasks: int) -> float:
    """Returns the final merit, if later tasks were learned and forgotten at the same rates as so far.

    By this figure a slow learner that forgets little is ahead of a fast one that forgets much.
    """
    rows = (matrix_of(seed.validation, metric.name) or [])[: seed.tasks]
    r = {
        (now, old): metric.merit(value)
        for now, row in enumerate(rows)
        for old, value in enumerate(row[: now + 1])
        if value is not None
    }
    learned = [r[now, old] for now, old in r if now == old]
    lost = [r[now - 1, old] - r[now, old] for now, old in r if (now - 1, old) in r]
    return fmean(learned or [-math.inf]) - max(fmean(lost or [0]), 0) * (tasks - 1) / 2
