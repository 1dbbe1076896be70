"""The `benchmark` section: which tasks to cut from which dataset."""

from typing import Any, Literal, Self

import torch
from pydantic import field_validator

from trainers.data.dataset import Outline
from trainers.options import OptionError, Options, option
from trainers.seeds import generator

Scenario = Literal["task", "domain", "class"]


class Benchmark(Options):
    dataset: str = option(..., "A dataset's name, or a path.", min_length=1, coerce_numbers_to_str=True)
    stream: Literal["split", "permuted", "rotated", "nonstationary", "recordings"] = option(
        ..., "How tasks are made: split, permuted, rotated, nonstationary or recordings."
    )
    scenario: Scenario = option(..., "What the model is told and asked at test time: task, domain or class.")
    tasks: int = option(..., "The number of tasks.", ge=1, le=1000)
    classes_per_task: int | None = option(None, "In a split stream, all classes ÷ tasks; else all.", ge=1)
    class_order: Literal["natural", "shuffled"] = option("natural", "The order in which classes are used.")
    seed: int | None = option(
        None, "Fixes permutations, class order and held-out data; else the run's.", ge=0
    )
    validation: float = option(0.1, "The share of each class's training data that is held out.", ge=0, lt=1)
    train_size: int | None = option(None, "The most training examples per task.", null="all", ge=1)
    pad: int = option(0, "Zeros added on each side of an image.", ge=0, le=256)
    augment: Literal[False, True, "crop", "flip"] = option(
        False, "Random crops and flips, or one of the two."
    )
    normalize: bool = option(False, "Standardise each channel; otherwise pixels lie in [0, 1].")
    corruption: Literal["noise", "blur", "occlusion"] = option(
        "noise", "What grows in a nonstationary stream."
    )
    severity: float = option(1, "Scales the corruption of a nonstationary stream.", ge=0, le=100)
    image_size: int | None = option(None, "Images are resized to squares of this side.", ge=1, le=4096)
    label: str | None = option(None, "The label column of a Parquet dataset.", coerce_numbers_to_str=True)

    @field_validator("augment", mode="before")
    @classmethod
    def _words_for_truth(cls, value: Any) -> Any:
        words = {
            "on": True,
            "yes": True,
            "true": True,
            "off": False,
            "no": False,
            "false": False,
            "none": False,
        }
        return words.get(value.lower(), value) if isinstance(value, str) else value

    @property
    def data_key(self) -> str:
        """Equal for benchmarks that are cut from the same arrays."""
        details = [f"{key} {value}" for key in ("image_size", "label") if (value := getattr(self, key))]
        return ", ".join([self.dataset, *details])

    def fitted(self, outline: Outline) -> Self:
        """These settings, checked against the dataset and with `classes_per_task` filled in."""
        self._check_stream(outline)
        classes = len(outline.class_sizes)
        groups = self.tasks if self.stream == "split" else 1
        if self.classes_per_task is None and classes % groups:
            fitting = ", ".join(str(count) for count in range(1, classes) if classes % count == 0)
            problem = f"the {classes} classes of {self.dataset} don't divide into {self.tasks} tasks"
            raise OptionError("benchmark.tasks", f"{problem}. Use one of {fitting}, or set classes_per_task")
        per_task = self.classes_per_task or classes // groups
        if per_task * groups > classes:
            problem = f"this needs {per_task * groups} classes, but {self.dataset} has {classes}"
            raise OptionError("benchmark.classes_per_task", f"{problem}. Use fewer tasks or classes per task")
        if per_task == 1 and self.scenario != "class":
            problem = f"with one class per task, the {self.scenario} scenario leaves nothing to tell apart"
            key = "classes_per_task" if self.classes_per_task else "tasks"
            raise OptionError(
                f"benchmark.{key}", f"{problem}. Use more classes per task, or the class scenario"
            )
        fitted = self.model_copy(update={"classes_per_task": per_task})
        fitted._check_no_task_is_empty(outline)
        return fitted

    def _check_stream(self, outline: Outline) -> None:
        for_images = {
            "stream": self.stream in ("rotated", "nonstationary"),
            "pad": self.pad,
            "augment": self.augment,
        }
        for key, used in for_images.items():
            if used and not outline.images:
                raise OptionError(
                    f"benchmark.{key}", f"needs images, but {self.dataset} holds plain features"
                )
        if self.stream == "nonstationary" and not outline.in_unit_range:
            raise OptionError(
                "benchmark.stream", f"needs pixels in [0, 1], and {self.dataset} holds other values"
            )
        if self.stream != "recordings":
            return
        if not outline.recordings:
            raise OptionError("benchmark.stream", f"{self.dataset} has no recordings; only core50 has")
        if self.tasks > len(outline.recordings):
            raise OptionError(
                "benchmark.tasks", f"there are only {len(outline.recordings)} recordings to train on"
            )
        if self.scenario == "class":
            raise OptionError("benchmark.scenario", "every recording shows the same classes. Use `domain`")

    def _check_no_task_is_empty(self, outline: Outline) -> None:
        too_small = {label for label, size in enumerate(outline.class_sizes) if size < 2 and self.validation}
        for split, lacking in {"test": set(outline.untested), "validation": too_small}.items():
            if len(lacking) >= self.task_width and (
                self.class_order == "shuffled"
                or any(lacking >= set(each) for each in self.task_classes(outline, 0))
            ):
                problem = (
                    f"{len(lacking)} classes have no {split} examples, which can leave a whole task without"
                )
                raise OptionError(
                    "benchmark.dataset", f"{problem}. Add examples, or use more classes per task"
                )

    @property
    def task_width(self) -> int:
        """`classes_per_task` of a fitted benchmark."""
        assert self.classes_per_task is not None
        return self.classes_per_task

    def input_shape(self, outline: Outline) -> tuple[int, ...]:
        channels, *sides = outline.shape
        return (channels, *(side + 2 * self.pad for side in sides))

    def seed_for(self, run_seed: int) -> int:
        return run_seed if self.seed is None else self.seed

    def tasks_differ_by_seed(self, outline: Outline) -> bool:
        """In size: they may wherever the class order decides which classes a task has."""
        return self.class_order == "shuffled" and self.task_width < len(outline.class_sizes)

    def task_classes(self, outline: Outline, run_seed: int) -> list[list[int]]:
        """The dataset's classes in each task, in the order of their output units."""
        order = list(range(len(outline.class_sizes)))
        if self.class_order == "shuffled":
            shuffled = torch.randperm(
                len(order), generator=generator(self.seed_for(run_seed), "classes")
            ).tolist()
            order = sorted(shuffled, key=lambda label: label >= outline.leading)
        stride = self.task_width if self.stream == "split" else 0
        return [order[task * stride : task * stride + self.task_width] for task in range(self.tasks)]

    def held_out(self, class_size: int) -> int:
        """How many of a class's training examples become validation data."""
        if not self.validation or class_size < 2:
            return 0
        return min(max(round(class_size * self.validation), 1), class_size - 1)

    def task_sizes(self, outline: Outline, run_seed: int) -> list[int]:
        """The number of training examples in each task."""
        sizes = []
        for task, classes in enumerate(self.task_classes(outline, run_seed)):
            of_class = outline.recordings[task] if self.stream == "recordings" else outline.class_sizes
            size = sum(of_class[label] - self.held_out(of_class[label]) for label in classes)
            sizes.append(min(size, self.train_size or size))
        return sizes
