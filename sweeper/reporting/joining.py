"""Finds the keys that vary together, so that a table or a figure shows them as one axis.

One key of each such set stays an axis, and the others follow it. Where no single key would name a benchmark,
they all follow the axis `BENCHMARK`.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sweeper.reporting.benchmark_names import BENCHMARK, DATASET, STREAM, most_informative_first

Values = Mapping[str, Any]  # a cell's or a benchmark's values by key, each hashable
Follows = dict[str, str]  # for each key that is no axis, the axis that it follows


def determines(leads: Collection[str], key: str, points: Sequence[Values]) -> bool:
    """Returns whether points that agree on all `leads` also agree on `key`."""
    return _count([*leads, key], points) == _count(leads, points)


def join_benchmark_keys(keys: Collection[str], benchmarks: Sequence[Values]) -> tuple[list[str], Follows]:
    """Returns the keys that the axis `BENCHMARK` stands for, and the axis that each joined key follows.

    A key stays an axis if it varies by itself, as in a grid over datasets and numbers of tasks.
    """
    varying = [key for key in most_informative_first(keys) if _count([key], benchmarks) > 1]
    telling: list[str] = []
    for key in varying:
        if not determines(telling, key, benchmarks):
            telling.append(key)
    implied = [key for key in varying if key not in telling]

    def has_followers(lead: str) -> bool:
        return any(determines([lead], key, benchmarks) for key in implied)

    bound = [key for key in telling if not _varies_by_itself(key, telling, benchmarks)]
    joined = [
        key
        for key in telling
        if (key in bound and bound[1:]) or (key in (DATASET, STREAM) and has_followers(key))
    ]
    follows = dict.fromkeys(joined, BENCHMARK)
    for key in implied:
        leads = (lead for lead in telling if lead not in joined and determines([lead], key, benchmarks))
        follows[key] = next(leads, BENCHMARK)
    return joined, follows


def is_set_by_benchmark(key: str, cells: Sequence[Values]) -> bool:
    """Returns whether a key varies, but has one value for each method on each benchmark, as a rate may."""
    having = [cell for cell in cells if key in cell]
    # That methods have different models is too important for a caption.
    leads = {BENCHMARK} if key.startswith("model.") else {BENCHMARK, "label", "method.name"}
    if key == "sweep" and determines([key], BENCHMARK, having):
        # No sweep would have a row across the benchmarks, so any other key may tell the cells apart.
        leads = {other for cell in having for other in cell} - {key}
    return _count([key], having) > 1 and determines(leads, key, having)


def join_other_keys(keys: Sequence[str], cells: Sequence[Values]) -> Follows:
    """Maps each key to an earlier one that the same cells have, if their values pair off one to one."""
    leads: dict[tuple[int | None, ...], str] = {}
    follows = {}
    for key in keys:
        numbers: dict[Any, int] = {}
        pattern = tuple(
            numbers.setdefault(cell[key], len(numbers)) if key in cell else None for cell in cells
        )
        if len(numbers) > 1 and leads.setdefault(pattern, key) != key:
            follows[key] = leads[pattern]
    return follows


def _varies_by_itself(key: str, keys: list[str], points: Sequence[Values]) -> bool:
    """Returns whether a key has several values at every combination of the other keys."""
    values = defaultdict(set)
    for point in points:
        values[tuple(point.get(other) for other in keys if other != key)].add(point.get(key))
    return all(len(each) > 1 for each in values.values())


def _count(keys: Collection[str], points: Sequence[Values]) -> int:
    return len({tuple(point.get(key) for key in keys) for point in points})
