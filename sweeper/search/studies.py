"""Trials as Optuna holds them."""

from collections.abc import Sequence
from typing import Literal

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from search_spaces.nodes import Node, Range
from search_spaces.tuning import Point, axes_at
from sweeper.metrics import UsersMetrics, describe
from sweeper.search.evidence import Outcome, mean_value


def directions(objectives: Sequence[str], users: UsersMetrics) -> list[Literal["maximize", "minimize"]]:
    return ["maximize" if describe(each, users).higher_is_better else "minimize" for each in objectives]


def new_study(objectives: Sequence[str], users: UsersMetrics | None = None) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna.create_study(directions=directions(objectives, users or {}))


def as_optuna_trial(
    space: Node,
    point: Point,
    outcome: Outcome,
    objectives: Sequence[str],
    state_without_value: TrialState = TrialState.FAIL,
) -> FrozenTrial:
    """Converts a trial for Optuna. A trial has no value if a seed diverged or failed, for example."""
    values = [value for each in objectives if (value := mean_value(outcome.seeds, each)) is not None]
    state = (
        state_without_value
        if len(values) < len(objectives)
        else TrialState.PRUNED
        if outcome.pruned
        else TrialState.COMPLETE
    )
    # Optuna has room for a pruned trial's value only in a study with one objective.
    reached = {len(outcome.seeds[0].matrix): values[0]} if len(objectives) == len(values) == 1 else {}
    return create_trial(
        state=state,
        params=point,
        distributions={name: _distribution(axis) for name, axis in axes_at(space, point).items()},
        values=values if state == TrialState.COMPLETE else None,
        intermediate_values=reached,
    )


def _distribution(axis: Range | list[str]) -> BaseDistribution:
    if not isinstance(axis, Range):
        return CategoricalDistribution(axis)
    if axis.is_whole:
        return IntDistribution(int(axis.low), int(axis.high), axis.is_log, int(axis.step or 1))
    return FloatDistribution(axis.low, axis.high, axis.is_log, axis.step)
