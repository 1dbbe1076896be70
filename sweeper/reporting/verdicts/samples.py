"""A cell's figure as a mean over runs and test data, and the variance of the difference of two such means."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from sweeper.reporting.verdicts.intervals import KNOWN, Component
from sweeper.reporting.verdicts.noise import Noise, Untestable, weighted_sum

_FEWEST_PAIRS = 3  # where cells share only some seeds, fewer than these are not worth pairing
_ROUNDING = 1e-6  # the relative error of a figure that is summed in float32

Means = Mapping[Hashable, float]


@dataclass(frozen=True)
class Sample:
    # By seed and by the value of the axis that is averaged over. That value is empty without such an axis.
    values: Mapping[tuple[int, str], float]
    noise: Noise  # the test-data noise of the values' mean
    axis_is_random: bool = True  # the axis is a sample, as class orders are and memory sizes are not

    def means_by(self, factor: int) -> Means:
        groups = defaultdict(list)
        for key, value in self.values.items():
            groups[key[factor]].append(value)
        return {key: fmean(values) for key, values in groups.items()}


def components(ours: Sample, theirs: Sample) -> list[Component]:
    """Returns what seeds, an averaged axis, test data and rounding add to the variance of the difference.

    Noise that needs two of these, such as one seed's luck on one example, is counted with both.
    So the sum errs on the large side.
    """
    found = weighted_sum([(1, ours.noise), (-1, theirs.noise)]).components()
    seeds, levels = ([ours.means_by(factor), theirs.means_by(factor)] for factor in (0, 1))
    for own_seeds, own_levels in zip(seeds, levels, strict=True):
        if len(own_seeds) == len(own_levels) == 1:
            raise Untestable("a cell has only one seed")
    if all("" not in each for each in levels) and levels[0].keys() != levels[1].keys():
        raise Untestable("the cells are averaged over different values")
    # With only one seed, the spread over the axis has to stand in for that of the seeds.
    if (ours.axis_is_random and theirs.axis_is_random) or min(map(len, seeds)) == 1:
        found += _of_factor(*levels)
    # Where two cells predict alike, nothing else varies, and their last digits would decide the verdict.
    largest = max(abs(value) for each in (ours, theirs) for value in each.values.values())
    found += [replace(each, of_seeds=True) for each in _of_factor(*seeds)]
    return [*found, Component((_ROUNDING * largest) ** 2, KNOWN)]


def _of_factor(ours: Means, theirs: Means) -> list[Component]:
    """Returns the variance that seeds or an axis add: paired where both cells have a value, else not."""
    shared = [key for key in ours if key in theirs]
    if len(shared) < _FEWEST_PAIRS and ours.keys() != theirs.keys():
        shared = []
    weighted = [
        (len(shared), [ours[key] - theirs[key] for key in shared]),
        (len(theirs) - len(shared), list(ours.values())),
        (len(ours) - len(shared), list(theirs.values())),
    ]
    return [
        Component(float(np.var(values, ddof=1)) * weight / (len(ours) * len(theirs)), len(values) - 1)
        for weight, values in weighted
        if weight and values[1:]
    ]
