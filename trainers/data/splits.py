"""Which of a dataset's rows each task trains on and is evaluated on, and how many those are."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from trainers.data.benchmark import Benchmark
from trainers.data.dataset import Dataset, DatasetInfo
from trainers.data.validation import Holdout, training_size
from trainers.records import Split
from trainers.seeds import generator

_STREAMS_WITH_ROWS_BY_TASK = ("split", "recordings", "groups", "datasets")


def split_rows(benchmark: Benchmark, dataset: Dataset, run_seed: int) -> list[dict[Split, Tensor]]:
    """Returns each task's rows by split, or one entry if all tasks are made from the same rows.

    Every class gives the same share to validation and to `train_size`, so the sizes of the training data
    don't depend on which examples the seed picks.
    """
    if benchmark.stream == "time":
        return _rows_in_time(benchmark, dataset, run_seed)
    order = _shuffled_rows(benchmark, dataset, benchmark.seed_for(run_seed))
    labels, test_labels = torch.tensor(dataset.train.labels)[order], torch.tensor(dataset.test.labels)
    tasks, holdout = benchmark.task_classes(dataset.info, run_seed), Holdout(benchmark, dataset, order)
    trained, held_out, test_rows = [], [], []
    sources = _sources(benchmark, dataset.info)
    for task, classes in enumerate(tasks if benchmark.stream in _STREAMS_WITH_ROWS_BY_TASK else tasks[:1]):
        eligible, source = torch.ones(len(order), dtype=torch.bool), sources[task]
        tested = torch.isin(test_labels, torch.tensor(classes))
        if benchmark.stream == "recordings":
            eligible = torch.tensor(dataset.recordings == source)[order]
        elif benchmark.has_groups:
            assert dataset.groups
            eligible = torch.tensor(dataset.groups.train == source)[order]
            tested &= torch.tensor(dataset.groups.test == source)
        parts = [
            holdout.divide(((labels == label) & eligible).nonzero()[:, 0], label, source)
            for label in sorted(classes)
        ]
        trained.append(_interleaved([train for train, _ in parts], benchmark))
        held_out.append(torch.cat([val for _, val in parts]))
        test_rows.append(tested.nonzero()[:, 0])
    return [
        {"train": order[train.sort().values], "val": order[val.sort().values], "test": test}
        for train, val, test in zip(
            _with_overlap(trained, benchmark.overlap),
            holdout.unseen(held_out, trained),
            test_rows,
            strict=True,
        )
    ]


def _shuffled_rows(benchmark: Benchmark, dataset: Dataset, seed: int) -> Tensor:
    if not benchmark.keeps_groups_apart:
        return torch.randperm(len(dataset.train.labels), generator=generator(seed, "examples"))
    *tasks, unused = rows_by_task(benchmark, dataset)
    orders = (
        rows[torch.randperm(len(rows), generator=generator(seed, "examples", task))]
        for task, rows in enumerate(tasks)
    )
    return torch.cat([*orders, unused])


def rows_by_task(benchmark: Benchmark, dataset: Dataset) -> list[Tensor]:
    """Returns the training rows of each task's group, and last those of all other groups."""
    assert dataset.groups
    task_of_group = torch.full([len(dataset.groups.names)], benchmark.tasks)
    task_of_group[benchmark.task_groups(dataset.info)] = torch.arange(benchmark.tasks)
    tasks = task_of_group[torch.tensor(dataset.groups.train)]
    return list(tasks.argsort(stable=True).split(tasks.bincount(minlength=benchmark.tasks + 1).tolist()))


def _rows_in_time(benchmark: Benchmark, dataset: Dataset, run_seed: int) -> list[dict[Split, Tensor]]:
    """Returns each period's rows by split. Validation and test rows stay in time order."""
    periods, tasks = dataset.groups, list[dict[Split, Tensor]]()
    assert periods and periods.held_out is not None
    for task, classes in enumerate(benchmark.task_classes(dataset.info, run_seed)):
        rows, test = (
            np.arange(*each.searchsorted([task, task + 1])) for each in (periods.train, periods.test)
        )
        rows, test = (
            rows[np.isin(dataset.train.labels[rows], classes)],
            test[np.isin(dataset.test.labels[test], classes)],
        )
        train, val = rows[~periods.held_out[rows]], rows[periods.held_out[rows]]
        shuffle = generator(benchmark.seed_for(run_seed), "examples", task)
        train = train[torch.randperm(len(train), generator=shuffle).numpy()]
        labels = torch.from_numpy(dataset.train.labels[train])
        chosen = _interleaved([(labels == label).nonzero()[:, 0] for label in sorted(classes)], benchmark)
        splits: dict[Split, Any] = {"train": train[chosen.sort().values.numpy()], "val": val, "test": test}
        tasks.append({split: torch.from_numpy(each) for split, each in splits.items()})
    return tasks


class TaskSizes:
    """How many examples each task trains on, worked out without the data."""

    def __init__(self, benchmark: Benchmark, info: DatasetInfo, run_seed: int) -> None:
        self._benchmark = benchmark
        self.widths = benchmark.widths  # each task's number of classes
        self._own = [  # by task and class
            [training_size(benchmark, info, label, source) for label in sorted(classes)]
            for classes, source in zip(
                benchmark.task_classes(info, run_seed), _sources(benchmark, info), strict=True
            )
        ]

    @cached_property
    def examples(self) -> list[int]:
        if self._benchmark.overlap:
            return [len(classes) for classes in self._classes]
        return [min(sum(own), self._benchmark.train_size or sum(own)) for own in self._own]

    @cached_property
    def by_class(self) -> Tensor:
        """The number of examples of each class in each task: [tasks, classes of all tasks]."""
        return torch.stack(
            [classes.bincount(minlength=sum(map(len, self._own))) for classes in self._classes]
        )

    def without(self, by_class: Tensor) -> Self:
        """Returns the sizes with this many examples removed, given as [tasks, classes of all tasks]."""
        rest = copy.copy(self)
        rest.by_class = self.by_class - by_class
        rest.examples = rest.by_class.sum(1).tolist()
        return rest

    @cached_property
    def _classes(self) -> list[Tensor]:
        """The class of each example of each task, counted over all tasks."""
        tasks, first = [], 0
        for own in self._own:
            members = [torch.full((size,), first + place) for place, size in enumerate(own)]
            tasks.append(_interleaved(members, self._benchmark))
            first += len(own)
        return _with_overlap(tasks, self._benchmark.overlap)


def _sources(benchmark: Benchmark, info: DatasetInfo) -> Sequence[int | None]:
    """Returns the number of each task's group or recording, or None where a task draws on all examples."""
    if benchmark.has_groups:
        return benchmark.task_groups(info)
    return range(benchmark.tasks) if benchmark.stream == "recordings" else [None] * benchmark.tasks


def _interleaved(classes: Sequence[Tensor], benchmark: Benchmark) -> Tensor:
    """Returns at most `train_size` examples, ordered so that every prefix has the classes' proportions."""
    progress = torch.cat([torch.arange(len(each), dtype=torch.float64) / len(each) for each in classes])
    return torch.cat(list(classes))[progress.argsort(stable=True)[: benchmark.train_size]]


def _with_overlap(tasks: list[Tensor], overlap: float) -> list[Tensor]:
    """Moves the share `overlap` of each task's examples, its last ones, to the other tasks in equal parts."""
    if not overlap:
        return tasks
    parts_by_task: list[list[Tensor]] = [[] for _ in tasks]
    for task, examples in enumerate(tasks):
        kept = max(len(examples) - round(overlap * len(examples)), 1)
        for distance, stretch in enumerate([examples[:kept], *examples[kept:].tensor_split(len(tasks) - 1)]):
            parts_by_task[(task + distance) % len(tasks)].append(stretch)
    return [torch.cat(parts) for parts in parts_by_task]
