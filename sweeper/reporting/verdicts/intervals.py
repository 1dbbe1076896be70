"""Intervals and p-values for differences whose variance has several sources."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import digamma, polygamma, stdtrit

LEVEL = 0.05
SMALLEST_P = 1e-12
_SMALLEST_POOL = 4  # variances
_MOST_GAINED = 4.0  # degrees of freedom. Comparisons that share a baseline look more alike than they are
KNOWN = 1e6  # the degrees of freedom of a variance that is not estimated


@dataclass(frozen=True)
class Component:
    """What one source of noise adds to the variance of a difference."""

    variance: float
    freedom: float  # the degrees of freedom of that estimate
    of_seeds: bool = False


@dataclass(frozen=True)
class Interval:
    low: float
    high: float
    p: float  # corrected. It is below LEVEL exactly if the interval leaves out 0


def corrected_intervals(differences: Sequence[tuple[float, Sequence[Component]]]) -> list[Interval]:
    """Tests a family of differences together, with the correction of Benjamini and Hochberg.

    A difference is real if it passes its own test, uncorrected, and also the corrected test with a moderated
    variance. Without the moderation, three seeds could pass no correction for many comparisons.
    """
    if not differences:
        return []
    means, own = zip(*differences, strict=True)
    moderated = with_moderated_variances(own)
    single = np.array(list(map(p_value, means, moderated)))
    ps, order = single.copy(), np.argsort(-single)
    ps[order] = np.minimum.accumulate(single[order] * len(ps) / np.arange(len(ps), 0, -1))
    # Real differences get the level of Benjamini and Yekutieli (2005), and the others one that fits their p.
    levels = LEVEL * np.maximum((ps < LEVEL).mean(), single / ps)
    found = []
    for mean, alone, pooled, level, p in zip(means, own, moderated, levels, ps.tolist(), strict=True):
        reach = max(margin(pooled, level), margin(alone, LEVEL))
        found.append(Interval(mean - reach, mean + reach, max(p, p_value(mean, alone))))
    return found


def with_moderated_variances(family: Sequence[Sequence[Component]]) -> list[list[Component]]:
    """Pools the variances over seeds across a family's comparisons, as limma does (Smyth, 2004).

    The more alike the variances are, the more degrees of freedom each gains. Unlike limma, it lowers none.
    """
    pool = [each for components in family for each in components if each.of_seeds and each.variance > 0]
    if len(pool) < _SMALLEST_POOL:
        return list(map(list, family))
    halves = np.array([each.freedom / 2 for each in pool])
    logs = np.log([each.variance for each in pool]) - digamma(halves) + np.log(halves)
    spread = logs.var(ddof=1) - polygamma(1, halves).mean()  # beyond what so few seeds explain
    gained = _MOST_GAINED
    if spread > polygamma(1, gained / 2):
        gained = 2 * brentq(lambda half: polygamma(1, half) - spread, 1e-6, gained / 2)
    typical = math.exp(logs.mean() + digamma(gained / 2) - math.log(gained / 2))

    def moderated(each: Component) -> Component:
        if not (each.of_seeds and each.variance > 0):
            return each
        mixed = (each.freedom * each.variance + gained * typical) / (each.freedom + gained)
        return Component(max(each.variance, mixed), each.freedom + gained)

    return [list(map(moderated, components)) for components in family]


def margin(components: Sequence[Component], level: float) -> float:
    """Returns half the width of Banerjee's interval, in which each component has its own quantile of t.

    Welch's approximation would be narrower, but is wrong too often with three seeds.
    """
    return math.sqrt(sum(each.variance * stdtrit(each.freedom, level / 2) ** 2 for each in components))


def p_value(difference: float, components: Sequence[Component]) -> float:
    """Returns the level at which the interval just reaches 0."""

    def excess(log_level: float) -> float:
        return margin(components, math.exp(log_level)) - abs(difference)

    lowest = math.log(SMALLEST_P)
    if excess(0) >= 0:
        return 1.0
    return SMALLEST_P if excess(lowest) <= 0 else math.exp(brentq(excess, lowest, 0))
