"""Decides whether a finished run can continue to further tasks, and from which saved state."""

import ast
import inspect
import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from trainers.data.dataset import Dataset, DatasetInfo, Label, Moments
from trainers.engine.config import Config, Run, heads_for
from trainers.engine.kept_examples import task_labels
from trainers.engine.method import Method
from trainers.engine.python_state import is_users_code

_TASK_COUNT = re.compile(r"([\w.]+\.)?(heads|benchmark)\.tasks|(len|sum)\([\w.]+\.widths\)")


@dataclass(frozen=True)
class Horizon:
    """The stream that a state was trained on."""

    labels: list[list[Label]]  # for each task, the class or target of each of its outputs
    groups: list[Label]
    shape: list[int]  # of an input
    moments: list[Moments | None]  # the inputs' moments, and the targets'
    fingerprint: str

    @classmethod
    def of(cls, run: Run, dataset: Dataset) -> Self:
        benchmark, info = run.config.benchmark, dataset.info
        return cls(
            task_labels(benchmark, info, run.seed),
            benchmark.group_names(info),
            list(info.raw_shape if info.encoded else info.shape),
            [benchmark.moments(dataset, run.seed), benchmark.target_moments(dataset)],
            dataset.fingerprint,
        )

    @property
    def tasks(self) -> int:
        return len(self.labels)


def obstacle_to_going_on(config: Config, info: DatasetInfo) -> str | None:
    """Returns why no run with these settings can ever go on, or None."""
    benchmark, name = config.benchmark, config.method_name
    if benchmark.stream in ("rotated", "nonstationary"):
        return f"every task of a {benchmark.stream} stream depends on the number of tasks"
    if benchmark.overlap:
        return "under `overlap`, every task holds examples of the later ones"
    if benchmark.has_groups and not benchmark.keeps_groups_apart:
        return "under `shuffle: together`, every task's validation data depends on the later groups"
    declared = config.method_class.needs_task_count(config.method, heads_for(benchmark, info))
    if reason := declared or _reads_task_count(config):
        return f"{name} depends on the number of tasks: {reason}"
    return None


def _reads_task_count(config: Config) -> str | None:
    """Returns a reason if a user's modules read the number of tasks without defining `needs_task_count`."""
    classes = [each for each in config.method_class.__mro__ if is_users_code(each)]
    if any("needs_task_count" in vars(each) for each in classes):
        return None
    for module in (each.__module__ for each in classes if issubclass(each, Method)):
        with suppress(KeyError, OSError, TypeError):  # a class that was typed at a prompt has no source
            nodes = ast.walk(ast.parse(inspect.getsource(sys.modules[module])))
            reads = (ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute | ast.Call))
            for read in filter(_TASK_COUNT.fullmatch, reads):
                return f"{module} reads `{read}`. If that does no harm, define `needs_task_count`"
    return None


def relearns_last_task(config: Config) -> bool:
    """Returns whether a task is trained differently when it is the last, and so must be learned again."""
    method = config.method_class
    # Under a budget, the operations that `end_task` would have taken go into more steps.
    return method.shortens_last_task or (config.train.has_budget and not method.ends_last_task)


def states_to_keep(config: Config, info: DatasetInfo) -> list[int]:
    """Returns the numbers of tasks after which a run's state is kept, so that it can continue later."""
    benchmark = config.benchmark
    has_all_classes = benchmark.stream == "split" and sum(benchmark.widths) == len(info.class_sizes)
    if has_all_classes or obstacle_to_going_on(config, info):
        return []
    # A last group may gain examples, and is then learned again.
    before_last = benchmark.tasks > 1 and (benchmark.has_groups or relearns_last_task(config))
    return [benchmark.tasks - 1] * before_last + [benchmark.tasks]
