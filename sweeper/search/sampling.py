"""Chooses the trials of one cell, a round at a time."""

import hashlib
import itertools
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence

import optuna
from optuna.samplers import BaseSampler, GPSampler, NSGAIISampler, QMCSampler, RandomSampler, TPESampler
from optuna.trial import TrialState

from search_spaces.nodes import Node, Range
from search_spaces.tuning import Point, all_points, at, count_points, resolve
from search_spaces.widening import contains, point_of
from sweeper.search.evidence import Outcome, merits, users_metrics
from sweeper.search.optuna_private import set_generation
from sweeper.search.studies import as_optuna_trial, new_study
from sweeper.spec.plan import Widened
from sweeper.spec.settings import Search, first_round

# The number of rounds after the first, random one.
# A sampler learns only between rounds, and the trials of a round share packs.
_ROUNDS = 6
_REDRAWS, _DRAWS_FOR_THE_NEW_PART = 20, 300
_SMALLEST_POPULATION = 4


def next_round(
    space: Node,
    search: Search,
    budget: int,
    points: Sequence[Point],
    outcomes: Mapping[int, Outcome],
    widened: Widened | None = None,
    starts: Sequence[Node] = (),
) -> list[Point]:
    """Returns the trials to add to a cell's `points`, or none while a round has to end first.

    The answer depends on the arguments alone, so a search is the same however it is interrupted or spread.
    """
    enumerated = count_points(space) <= budget
    learns = search.sampler in ("tpe", "gp", "nsga2") and not enumerated
    count = budget - len(points)
    if count <= 0 or (len(outcomes) < len(points) and (learns or search.pruner != "none")):
        return []
    first_size = first_round(budget)
    if widened and len(points) == widened.trials > 0 and not enumerated:
        return _in_the_new_part(space, widened.space, search, points, min(count, max(4, count // 4), 32))
    # The median that a trial has to reach comes from earlier rounds.
    if learns or search.pruner == "median":
        later = max(math.ceil((budget - first_size) / _ROUNDS), 2 if search.pruner == "halving" else 1)
        count = min(count, first_size - len(points) if len(points) < first_size else later)

    given = _start_points(space, starts, search) if len(points) < len(starts) else iter(())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        if enumerated:
            candidates = all_points(space)
        elif search.sampler == "qmc":
            candidates = _sobol_points(space, search)
        else:
            candidates = _sampled_points(
                space, search, points, outcomes if len(points) >= first_size else {}, count
            )
        return list(itertools.islice(_not_yet_tried(points, itertools.chain(given, candidates)), count))


def _start_points(space: Node, starts: Sequence[Node], search: Search) -> Iterator[Point]:
    """Yields a point for each of `starts`. Values that a start leaves open are drawn at random."""
    for place, start in enumerate(starts):
        study = new_study(["acc"])
        study.sampler = RandomSampler(_seed(search.seed, -1, place))
        yield point_of(at(start, _draw(start, study.ask())), space)


def _in_the_new_part(
    space: Node, before: Node, search: Search, earlier: Sequence[Point], count: int
) -> list[Point]:
    """Draws points at random in the new part of a widened space, which a trained sampler would avoid."""
    most = int(min(_DRAWS_FOR_THE_NEW_PART, count_points(space) - len(earlier)))
    drawn = itertools.islice(_sampled_points(space, search, earlier, {}, count), most)
    new, old = list[Point](), list[Point]()
    for point in drawn:
        (old if contains(before, at(space, point)) else new).append(point)
        if len(new) == count:
            break
    return (new + old)[:count]


def _not_yet_tried(earlier: Sequence[Point], candidates: Iterator[Point]) -> Iterator[Point]:
    taken = {_key(point) for point in earlier}
    for point in candidates:
        if _key(point) not in taken:
            taken.add(_key(point))
            yield point


def _sobol_points(space: Node, search: Search) -> Iterator[Point]:
    """Yields the points of one scrambled Sobol sequence, always from its start."""
    study = new_study(["acc"])
    study.sampler = QMCSampler(scramble=True, seed=_seed(search.seed), warn_independent_sampling=False)
    for number in itertools.count():
        trial = study.ask()
        point = _draw(space, trial)
        study.tell(trial, 0)
        if number:  # the first trial only shows the sampler the axes
            yield point


def _sampled_points(
    space: Node, search: Search, earlier: Sequence[Point], outcomes: Mapping[int, Outcome], count: int
) -> Iterator[Point]:
    evidence = [seed for outcome in outcomes.values() for seed in outcome.seeds]
    # Until a trial has values the points are random, and the direction of a user's metric is not known.
    study = new_study(
        search.objective if evidence else ["acc"] * len(search.objective), users_metrics(evidence)
    )
    for number, outcome in sorted(
        (_filled_in(outcomes, search) if search.sampler == "gp" else outcomes).items()
    ):
        # TPE ignores failed trials, and would go on proposing similar ones. Pruned trials rank last.
        trial = as_optuna_trial(
            space, earlier[number], outcome, search.objective, state_without_value=TrialState.PRUNED
        )
        # All are one generation, so that NSGA-II's parents are the best trials so far.
        set_generation(trial, 0)
        study.add_trial(trial)
    population = min(max(count, _SMALLEST_POPULATION), sum(each.complete for each in outcomes.values()))

    def sampler(seed: int, informed: bool) -> BaseSampler:
        if informed and search.sampler == "tpe":
            # The constant liar keeps the trials of one round apart.
            return TPESampler(
                seed=seed, n_startup_trials=0, multivariate=True, group=True, constant_liar=True
            )
        if informed and search.sampler == "gp":
            return GPSampler(seed=seed, n_startup_trials=1, warn_independent_sampling=False)
        if informed and search.sampler == "nsga2" and population > 1:
            return NSGAIISampler(population_size=population, seed=seed)
        return RandomSampler(seed)

    # A Gaussian process is slow to ask, and would give the same answer.
    redraws = 1 if search.sampler == "gp" else _REDRAWS
    taken = {_key(point) for point in earlier}
    for number in itertools.count(len(earlier)):
        # If the sampler keeps proposing a point that has been tried, a random point is used.
        for attempt in itertools.count():
            study.sampler = sampler(_seed(search.seed, number, attempt), bool(outcomes) and attempt < redraws)
            asked = study.ask()
            if _key(point := _draw(space, asked)) not in taken:
                break
            study.tell(asked, state=TrialState.FAIL)
        taken.add(_key(point))
        yield point


def _filled_in(outcomes: Mapping[int, Outcome], search: Search) -> Mapping[int, Outcome]:
    """Replaces incomplete outcomes by the worst complete one.

    A Gaussian process sees only complete trials, and would otherwise return to where the others ended.
    """
    complete = [each for each in outcomes.values() if each.complete]
    worst = min(complete, key=lambda each: merits(each.seeds, search.objective), default=None)
    return {number: each if each.complete else worst or each for number, each in outcomes.items()}


def _seed(*parts: int) -> int:
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=4).digest())


def _draw(space: Node, trial: optuna.Trial) -> Point:
    def pick(name: str, axis: Range | list[str]) -> float | str:
        if not isinstance(axis, Range):
            return trial.suggest_categorical(name, axis)
        if axis.is_whole:
            return trial.suggest_int(
                name, int(axis.low), int(axis.high), step=int(axis.step or 1), log=axis.is_log
            )
        return axis.nearest(trial.suggest_float(name, axis.low, axis.high, step=axis.step, log=axis.is_log))

    point: Point = {}
    resolve(space, lambda name, axis: point.setdefault(name, pick(name, axis)))
    return point


def _key(point: Point) -> frozenset[tuple[str, float | str]]:
    return frozenset(point.items())
