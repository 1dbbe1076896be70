"""The differences between pairs of cells, each with its interval and its verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Literal

from sweeper.errors import BadInput
from sweeper.metrics import COSTS, undefined_count, value_of
from sweeper.reporting.columns import check_field
from sweeper.reporting.headlines import ambiguous_metrics
from sweeper.reporting.standings import Standing, describe_among
from sweeper.reporting.verdicts.averages import has_random_axis, parts_of
from sweeper.reporting.verdicts.intervals import LEVEL, Component, Interval, corrected_intervals
from sweeper.reporting.verdicts.noise import Untestable, noise_of, weighted_sum
from sweeper.reporting.verdicts.pairing import Pair, with_baseline, with_best_rivals
from sweeper.reporting.verdicts.samples import Sample, components
from sweeper.reporting.verdicts.terms import metric_of
from sweeper.store.kept import final_scores
from sweeper.store.results import Results
from trainers import FinalScores, Metric

Verdict = Literal["better", "worse", "unclear"]


@dataclass(frozen=True)
class Difference:
    """A cell's mean on test data, minus the other's."""

    cell: Standing
    other: Standing
    metric: Metric
    mean: float | None
    interval: Interval | None = None
    why_untested: str | None = None  # set where there is no interval

    @property
    def verdict(self) -> Verdict:
        if self.interval is None or self.mean is None or self.interval.p >= LEVEL:
            return "unclear"
        return "better" if self.metric.merit(self.mean) > 0 else "worse"

    @property
    def within_noise(self) -> bool:
        return self.interval is not None and self.verdict == "unclear"


def compare(cells: list[Standing], against: str | None = None, *fields: str | None) -> list[Difference]:
    """Compares each cell with the one that `against` names, or else with its best rival.

    Without `fields`, or for one that is None, cells are compared by their headline.
    """
    pairs = []
    for field in fields or [None]:
        if field:
            check_field({cell.sweep: cell.results for cell in cells}, field)
        pairs += with_best_rivals(cells, field) if against is None else with_baseline(cells, against, field)
    if not pairs:
        raise BadInput("No two cells with results are rivals here, so there is nothing to compare.")
    return differences(pairs)


def differences(pairs: Sequence[Pair]) -> list[Difference]:
    """Tests the pairs as one family. A pair and its reverse count once."""
    sample_of = cache(_sample_or_reason)
    found, tested = [], dict[Pair, tuple[float, list[Component]]]()
    for pair in pairs:
        cells = pair.cell, pair.other
        ours, theirs = (cell.mean(pair.field) for cell in cells)
        mean = None if ours is None or theirs is None else ours - theirs
        difference = Difference(*cells, describe_among(cells, pair.field), mean)
        try:
            _check_comparable(difference, pair.field)
            assert mean is not None
            if pair.reverse not in tested:
                tested[pair] = mean, components(*(_or_raise(sample_of(cell, pair.field)) for cell in cells))
        except Untestable as reason:
            difference = replace(difference, why_untested=str(reason))
        found.append(difference)
    intervals = dict(zip(tested, corrected_intervals(list(tested.values())), strict=True))
    intervals |= {pair.reverse: Interval(-each.high, -each.low, each.p) for pair, each in intervals.items()}
    return [replace(each, interval=intervals.get(pair)) for each, pair in zip(found, pairs, strict=True)]


def family_size(found: Sequence[Difference]) -> int:
    """Returns the number of comparisons that p is corrected for."""
    return len({frozenset((each.cell, each.other, each.metric)) for each in found if each.interval})


def _check_comparable(difference: Difference, field: str) -> None:
    cell, other = difference.cell, difference.other
    if not (cell.final and other.final):
        raise Untestable("a cell is unfinished")
    if difference.mean is None:
        raise Untestable(f"a cell has no {field}")
    if field in COSTS:
        raise Untestable("costs are not tested")
    if (cell if difference.metric.merit(difference.mean) > 0 else other).lost_seeds:
        raise Untestable("the leading cell has lost seeds, which may be why it leads")
    sweeps = {part.results for each in (cell, other) for part in parts_of(each).values()}
    metric = metric_of(field, cell.records[0]["test"])
    if len(sweeps) > 1 and metric in ambiguous_metrics(sweeps):
        raise Untestable(f"{metric} stands for different code in the two sweeps")
    ours, theirs = (_undefined_by_seed(each, field) for each in (cell, other))
    if any(ours[seed] != theirs[seed] for seed in ours.keys() & theirs.keys()):
        raise Untestable(f"{metric} is defined on different tasks in the two cells")


def _undefined_by_seed(cell: Standing, field: str) -> dict[int, int]:
    runs = cell.winner.runs if cell.winner else []
    return {run.seed: undefined_count(field, run.record["test"]) for run in runs if run.record}


def _sample_or_reason(cell: Standing, field: str) -> Sample | str:
    values, noises = {}, []
    for level, part in parts_of(cell).items():
        for run in part.winner.runs if part.winner else []:
            assert run.record
            scores, read = run.record["test"], partial(_examples, part.results, run.id)
            try:
                noises.append(noise_of(field, scores, run.params["benchmark.stream"], read))
            except Untestable as reason:
                return str(reason)
            values[run.seed, level] = value_of(field, scores) or 0
    return Sample(values, weighted_sum([(1 / len(noises), noise) for noise in noises]), has_random_axis(cell))


def _or_raise(sample: Sample | str) -> Sample:
    if isinstance(sample, str):
        raise Untestable(sample)
    return sample


def _examples(results: Results, run: int) -> FinalScores:
    """Reads a run's results by test example. Unlike `Standing.final_scores`, it does not cache them."""
    try:
        kept = final_scores(results.files, run) if results.files else None
    except BadInput:
        kept = None
    if kept is None:
        raise Untestable(
            "a run's results by test example are missing or damaged, and `sweeper evaluate` may restore them"
        )
    return kept
