"""The contract's check of `tune: true`. It is not in `trainers`, which cannot parse a range."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from search_spaces.nodes import Origin, plain
from search_spaces.tuning import corners
from sweeper.spec.searching import documented_ranges
from trainers import (
    Run,
    Subject,
    Violation,
    config_from_params,
    learn_next_task,
    scores_of,
)

Ranges = dict[str, list[Any]]  # by dotted key: the values to try


def ranges_of(subject: Subject) -> Ranges:
    axes = documented_ranges(subject.method_class.Options, Origin(subject.method))
    if not subject.problem.has_classes:  # then an option made for classes, such as a temperature, may be idle
        config = subject.run({}).config
        idle = config.method.idle_options(config.benchmark, config.train, subject.dataset.info)
        axes = {key: axis for key, axis in axes.items() if key not in idle}
    return {f"method.{key}": [plain(each) for each in corners(axis)] for key, axis in axes.items()}


def every_range_acts(subject: Subject) -> None:
    """Every range that `tune: true` searches changes its outcome."""
    ranges = ranges_of(subject)
    idle = [
        key
        for key in ranges
        if not any(_acts(subject, *each, key, ranges[key]) for each in _settings(subject, ranges, key))
    ]
    if idle:
        raise Violation(f"its runs come out the same with any {' and any '.join(idle)} in the range")


def _settings(subject: Subject, ranges: Ranges, key: str) -> Iterator[tuple[Run, dict[str, Any]]]:
    """Yields runs and settings to try, as an option may act only in a long run or with another's value."""
    others = [{other: values[end]} for end in (-1, 0) for other, values in ranges.items() if other != key]
    runs = [*(each[0] for each in subject.brief_runs()), subject.run({})]
    return ((run, changes) for changes in [{}, *others] for run in runs)


def _acts(subject: Subject, run: Run, changes: dict[str, Any], key: str, values: list[Any]) -> bool:
    first, *others = (run.config.params() | changes | {key: value} for value in values)
    expected = _outcome(subject, first)
    # A GPU may add in another order each time.
    tolerance = 0 if subject.device.type == "cpu" else 1e-4
    return any(
        found.shape != expected.shape or not torch.allclose(found, expected, tolerance, tolerance, True)
        for found in (_outcome(subject, params) for params in others)
    )


def _outcome(subject: Subject, params: dict[str, Any]) -> Tensor:
    """Returns the trained run's weights, and its scores on some examples of each task."""
    pack = subject.pack([Run(config_from_params(params).fitted(subject.dataset.info), 0)])
    pack.longest_phase = None  # a range may set a phase's length
    tasks = range(pack.stream.benchmark.tasks)
    for _ in tasks:
        list(learn_next_task(pack))
    inputs = [next(pack.stream.in_order(task, "test", limit=8)).x for task in tasks]
    scores = [scores_of(pack, x, task) for task, x in enumerate(inputs)]
    return torch.cat(
        [each.flatten() for each in [pack.method.trained_weights(), *pack.added.values(), *scores]]
    )
