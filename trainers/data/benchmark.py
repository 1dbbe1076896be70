"""The `benchmark` section: which tasks to cut from which dataset."""

from typing import Self

import numpy as np
import torch

from trainers.config.options import OptionError
from trainers.data import groups
from trainers.data.benchmark_keys import MOST_TASKS, READING_KEYS, BenchmarkKeys, augmentations_in
from trainers.data.dataset import Dataset, DatasetInfo, Label, Moments
from trainers.data.names import check_order, refuse_missing_labels, refuse_stray_classes
from trainers.seeds import generator

_IMAGENET_MOMENTS: Moments = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


class Benchmark(BenchmarkKeys):
    @property
    def data_key(self) -> str:
        """A key that is equal for benchmarks that are cut from the same arrays."""
        details = [
            f"{key} [{', '.join(value)}]" if isinstance(value, list) else f"{key} {value}"
            for key in ("image_size", *READING_KEYS)
            if (value := getattr(self, key)) not in (None, "", [])
            and (key, value) != ("problem", "classification")
        ]
        if self.stream == "groups" and not self.group:
            details.append("in groups")
        if self.stream == "time":
            details.append(f"validation {self.validation:g}")
        return ", ".join([self.dataset_name, *details])

    def fitted(self, info: DatasetInfo) -> Self:
        """Returns these settings, checked against the dataset and with `classes_per_task` filled in."""
        self._check_stream(info)
        self._check_class_order(info)
        if self.has_groups:
            return self._fitted_to_groups(info)
        classes = len(self.class_order if isinstance(self.class_order, list) else info.class_sizes)
        fitted = self.model_copy(
            update={"classes_per_task": self.classes_per_task or self._even_share(classes)}
        )
        fitted._check_widths(classes, blame="classes_per_task" if self.classes_per_task else "tasks")
        fitted._check_no_task_is_empty(info)
        return fitted

    def _fitted_to_groups(self, info: DatasetInfo) -> Self:
        if not info.groups:
            raise OptionError(
                "benchmark.stream",
                f"{self.dataset} has no groups. They come from a column, an array or DOMAIN/CLASS folders",
            )
        check_order("group", info.groups, self.group_order)
        count = len(groups.in_order(info, self.group_order))
        key, other = ("period", "a longer period") if info.timed else ("group", "another column")
        key = "dataset" if self.stream == "datasets" else key
        if self._takes_all_groups and count > MOST_TASKS:
            problem = f"there are {count:,} {key}s, and a stream has at most {MOST_TASKS:,} tasks"
            raise OptionError(f"benchmark.{key}", f"{problem}. Choose {other}, or set `tasks`")
        if not self._takes_all_groups and self.tasks > count:
            raise OptionError("benchmark.tasks", f"there are only {count} {key}s. Remove `tasks` to use all")
        order = self.group_order or groups.in_time(info.groups) if self.stream == "groups" else None
        fitted = self.model_copy(update={"tasks": min(self.tasks, count), "group_order": order})
        if self.stream == "groups" and not self.shuffle:  # stored runs without it shuffled together
            fitted = fitted.model_copy(update={"shuffle": "by_group"})
        fitted._takes_all_groups = False
        classes, chosen = self._ordered_classes(info, 0), fitted.task_groups(info)
        groups.check_none_is_empty(info, chosen, classes, bool(self.validation))
        # In the domain scenario, each dataset numbers its classes from output 0, like a split stream.
        shares_classes = self.scenario == "domain" and self.stream != "datasets"
        shares_outputs = shares_classes or not self.problem_class.has_classes
        own = None if shares_outputs else groups.own_classes(info, chosen, classes)
        if self.scenario == "class" and not own:
            problem = f"the {key}s share classes, and the class scenario needs new ones in each task"
            raise OptionError("benchmark.scenario", f"{problem}. Use `domain` or `task`")
        if self.scenario == "domain" and own:
            shuffled = self.class_order in ("shuffled", "numpy")
            groups.check_outputs_agree(info, dict(zip(chosen, own, strict=True)), shuffled)
        counts = [len(each) for each in own] if own else len(classes)
        if self.classes_per_task not in (None, counts):
            problem = f"cannot be set, as each {key}'s examples decide its classes"
            raise OptionError(
                "benchmark.classes_per_task", f"{problem}. To use fewer, list them in class_order"
            )
        fitted = fitted.model_copy(update={"classes_per_task": counts})
        fitted._check_widths(len(classes), blame="scenario")
        return fitted

    def _even_share(self, classes: int) -> int:
        if self.stream != "split":
            return classes
        first = int(self.base_classes is not None)
        rest, tasks = classes - (self.base_classes or 0), self.tasks - first
        if rest < 1 or tasks < 1:
            problem = f"leaves nothing for later tasks, of {classes} classes and {self.tasks} task(s)"
            raise OptionError("benchmark.base_classes", f"{problem}. `tasks` counts the first one too")
        if rest % tasks:
            fitting = ", ".join(str(count + first) for count in range(1, rest + first) if rest % count == 0)
            problem = f"the {rest} classes of {self.dataset_name} don't divide into {tasks} tasks"
            if first:
                problem = f"the {rest} classes after the first task don't divide into the {tasks} other tasks"
            raise OptionError("benchmark.tasks", f"{problem}. Use one of {fitting}, or set classes_per_task")
        return rest // tasks

    def _check_widths(self, classes: int, blame: str) -> None:
        key, widths = "benchmark.classes_per_task", self.widths
        if isinstance(self.classes_per_task, list) and self.base_classes:
            raise OptionError(
                "benchmark.base_classes",
                "the list in classes_per_task already gives the first task's classes. Remove one",
            )
        if len(widths) != self.tasks:
            raise OptionError(key, f"lists {len(widths)} tasks, but `tasks` is {self.tasks}. Remove `tasks`")
        if (needed := sum(widths) if self.stream == "split" else widths[0]) > classes:
            source = "class_order lists" if isinstance(self.class_order, list) else f"{self.dataset_name} has"
            problem = f"this needs {needed} classes, but {source} {classes}"
            raise OptionError(key, f"{problem}. Use fewer tasks or classes per task")
        if min(widths) == 1 and self.scenario != "class" and self.problem_class.has_classes:
            problem = f"with one class per task, the {self.scenario} scenario leaves nothing to tell apart"
            raise OptionError(
                f"benchmark.{'base_classes' if self.base_classes == 1 else blame}",
                f"{problem}. Use more classes per task, or the class scenario",
            )

    def _check_class_order(self, info: DatasetInfo) -> None:
        order, count = self.class_order if isinstance(self.class_order, list) else None, len(info.class_sizes)
        if info.names:
            check_order("class", info.names, order)
            if order is None:
                refuse_stray_classes(info.names, info.class_sizes)
            if order is None and info.timed:
                refuse_missing_labels(info.names)
        elif unknown_labels := [label for label in order or () if label not in range(count)]:
            problem = (
                f"{self.dataset_name} has no class `{unknown_labels[0]}`: its labels go from 0 to {count - 1}"
            )
            raise OptionError("benchmark.class_order", problem)

    def _check_stream(self, info: DatasetInfo) -> None:
        for_images = {
            "stream": self.stream in ("rotated", "nonstationary"),
            "pad": self.pad,
            "augment": self.augment,
        }
        if info.texts and self.stream == "permuted":
            raise OptionError("benchmark.stream", "texts cannot be permuted. Use `split` or `groups`")
        if info.texts and self.transform:
            raise OptionError("benchmark.transform", f"takes tensors, but {self.dataset_name} holds texts")
        for key, used in for_images.items():
            if used and not info.images:
                raise OptionError(
                    f"benchmark.{key}",
                    f"needs images, but {self.dataset_name} holds "
                    + ("texts" if info.texts else "plain features"),
                )
        for_split = {
            "classes_per_task": isinstance(self.classes_per_task, list) and not self.has_groups,
            "base_classes": self.base_classes,
            "overlap": self.overlap,
        }
        for key, given in for_split.items():
            if given and self.stream != "split":
                problem = f"divides the classes among the tasks, which a {self.stream} stream does not"
                raise OptionError(f"benchmark.{key}", f"{problem}. Use `stream: split`")
        if self.overlap and self.tasks == 1:
            raise OptionError("benchmark.overlap", "needs other tasks to move examples to. Use more tasks")
        if self.task_free and self.scenario == "task":
            raise OptionError(
                "benchmark.task_free",
                "the task scenario gives the model each example's task. Use `domain` or `class`",
            )
        if self.normalize == "imagenet" and not (info.images and info.shape[0] == 3 and info.in_unit_range):
            problem = (
                f"ImageNet's moments are of RGB pixels in [0, 1], which {self.dataset_name} does not hold"
            )
            raise OptionError("benchmark.normalize", f"{problem}. Use `true`")
        clipping = {
            "stream": self.stream == "nonstationary",
            "augment": {"brightness", "autoaugment"}.intersection(augmentations_in(self.augment)),
        }
        for key, clips in clipping.items():
            if clips and not info.in_unit_range:
                raise OptionError(
                    f"benchmark.{key}", f"needs pixels in [0, 1], and {self.dataset_name} holds other values"
                )
        if self.stream != "recordings":
            return
        if not info.recordings:
            raise OptionError("benchmark.stream", f"{self.dataset_name} has no recordings; only core50 has")
        if self.tasks > len(info.recordings):
            raise OptionError(
                "benchmark.tasks", f"there are only {len(info.recordings)} recordings to train on"
            )
        if self.scenario == "class":
            raise OptionError("benchmark.scenario", "every recording shows the same classes. Use `domain`")

    def _check_no_task_is_empty(self, info: DatasetInfo) -> None:
        if info.target_names and (info.untested or (self.validation and not info.can_validate(0))):
            raise OptionError("benchmark.dataset", "has too few distinct examples to hold some out. Add more")
        too_small = {
            label
            for label in range(len(info.class_sizes))
            if self.validation and not info.can_validate(label)
        }
        for split, lacking in {"test": set(info.untested), "validation": too_small}.items():
            if len(lacking) >= min(self.widths) and (
                self.orders_classes_by_seed
                or any(lacking >= set(each) for each in self.task_classes(info, 0))
            ):
                problem = f"{len(lacking)} classes have no {split} examples, so a whole task could have none"
                raise OptionError(
                    "benchmark.dataset", f"{problem}. Add distinct examples, or use more classes per task"
                )

    @property
    def widths(self) -> tuple[int, ...]:
        """The number of classes in each task of a fitted benchmark."""
        counts = self.classes_per_task
        assert counts is not None
        return (
            tuple(counts)
            if isinstance(counts, list)
            else (self.base_classes or counts, *[counts] * (self.tasks - 1))
        )

    def outputs_per_task(self, info: DatasetInfo) -> tuple[int, ...]:
        """Returns the width of each task's head: its classes, or else all targets."""
        return (len(info.target_names),) * self.tasks if info.target_names else self.widths

    @property
    def orders_classes_by_seed(self) -> bool:
        return self.class_order in ("shuffled", "numpy") and self.seed is None

    @property
    def varies_inputs(self) -> bool:
        """Whether inputs are changed before the model sees them, as by augmentation or permutation."""
        return bool(
            self.augment
            or self.transform
            or self.pad
            or self.stream in ("permuted", "rotated", "nonstationary")
        )

    def input_shape(self, info: DatasetInfo) -> tuple[int, ...]:
        channels, *sides = info.shape
        return (channels, *(side + 2 * self.pad for side in sides))

    def moments(self, dataset: Dataset, run_seed: int) -> Moments | None:
        """Returns the means and standard deviations that standardise the inputs."""
        if not self.normalize:
            return None
        if self.normalize == "imagenet":
            return _IMAGENET_MOMENTS
        return dataset.moments(*self.normalized_by(dataset.info, run_seed))

    def target_moments(self, dataset: Dataset) -> Moments | None:
        """Returns what the problem standardises its targets by, from the first task's training data."""
        targets = dataset.train.targets
        if targets is not None and dataset.groups:
            targets = targets[dataset.groups.train == self.task_groups(dataset.info)[0]]
        return None if targets is None else self.problem_class.moments_of(targets)

    def normalized_by(self, info: DatasetInfo, run_seed: int) -> tuple[list[int] | None, int | None]:
        """Returns the classes, and the group or recording, from which `normalize: true` takes its moments.

        None stands for all. Only the first group is used, so that later groups do not leak into it.
        """
        classes = sorted({label for task in self.task_classes(info, run_seed) for label in task})
        first = 0 if self.stream == "recordings" else None
        return (
            classes if len(classes) < len(info.class_sizes) else None,
            self.task_groups(info)[0] if self.has_groups else first,
        )

    def seed_for(self, run_seed: int) -> int:
        return run_seed if self.seed is None else self.seed

    def task_classes(self, info: DatasetInfo, run_seed: int) -> list[list[int]]:
        """Returns the dataset's classes in each task, in the order of their output units."""
        order, start, tasks = self._ordered_classes(info, self.seed_for(run_seed)), 0, []
        if self.has_groups and isinstance(self.classes_per_task, list):
            return groups.own_classes(info, self.task_groups(info), order) or []
        for width in self.widths:
            tasks.append(order[start : start + width])
            start += width * (self.stream == "split")
        return tasks

    def task_groups(self, info: DatasetInfo) -> list[int]:
        """Returns the number of each task's group."""
        return groups.in_order(info, self.group_order)[: self.tasks]

    def group_names(self, info: DatasetInfo) -> list[Label]:
        """Returns the name of each task's group or period. Other streams have none."""
        return [info.groups[group] for group in self.task_groups(info)] if self.has_groups else []

    def _ordered_classes(self, info: DatasetInfo, seed: int) -> list[int]:
        count = len(info.class_sizes)
        if isinstance(self.class_order, list):
            return [(info.names or tuple(range(count))).index(label) for label in self.class_order]
        order = list(range(count))
        if self.class_order == "shuffled":
            order = torch.randperm(count, generator=generator(seed, "classes")).tolist()
        elif self.class_order == "numpy":  # NumPy takes a large seed only as 32-bit words
            order = (
                np.random.RandomState(seed if seed < 2**32 else divmod(seed, 2**32))
                .permutation(count)
                .tolist()
            )
        return sorted(order, key=lambda label: label >= info.leading)
