"""A dataset, in memory or with its images in a file."""

import hashlib
import json
import math
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from trainers.data.column_encoding import Column, are_flags
from trainers.data.mapped import ArrayFile, Inputs, MappedInputs, in_blocks, part_of, rows_in_a_block
from trainers.data.places import NO_ROW, Places

Label = int | str  # a class's or a group's name in the files
Encoded = Literal["features", "tokens"]
Targets = NDArray[np.float64] | NDArray[np.uint8]  # [n, outputs]: quantities, or 0 and 1 for each label
Moments = tuple[list[float], list[float]]  # each channel's mean, and its standard deviation

BEFORE_ANSWER = "\0"  # in generation, an example is one text: its prompt, this character and its answer


def prompt_and_answer(text: str) -> tuple[str | None, str]:
    """Splits an example of generation into prompt and answer. A plain text has no prompt."""
    prompt, has_prompt, answer = text.rpartition(BEFORE_ANSWER)
    return prompt if has_prompt else None, answer


class DataError(Exception):
    """Data that is missing or unreadable. The message says how to fix it."""


@dataclass(frozen=True)
class DatasetInfo:
    """A dataset's description, without its inputs: enough to check a spec and count its steps."""

    shape: tuple[int, ...]  # (channels, height, width), (features,), or () for texts
    class_sizes: tuple[int, ...]  # training examples of each class
    recordings: tuple[tuple[int, ...], ...] = ()  # the class sizes of each training recording
    leading: int = 0  # the number of classes that come first in any class order
    untested: tuple[int, ...] = ()  # classes without test examples
    in_unit_range: bool = True
    names: tuple[int | str, ...] = ()  # each class's label in the files, unless those count from 0
    test_size: int = 0
    groups: tuple[Label, ...] = ()  # in ascending order
    group_sizes: tuple[tuple[int, ...], ...] = ()  # training examples, by group and class
    group_test_sizes: tuple[tuple[int, ...], ...] = ()
    encoded: Encoded | None = None  # set if a pretrained model has encoded the inputs
    raw_shape: tuple[int, ...] = ()  # the shape before that encoding
    columns: tuple[str, ...] = field(default=(), compare=False)  # a table's input columns
    # By group and class: how often the rarest training input occurs. It is empty if all counts are 1.
    fewest_copies: tuple[tuple[int, ...], ...] = ()
    # The name of each output, in a problem without classes. All its examples then count as class 0.
    target_names: tuple[str, ...] = ()
    # Only in a time stream, by period and class: how many of the training examples are validation data.
    validation_sizes: tuple[tuple[int, ...], ...] = ()
    encoding: str = field(default="", compare=False)  # a table's `column_encoding`, as JSON
    # A sample of training texts from the shortest to the longest, for estimates of costs. Never stored.
    sample_texts: tuple[str, ...] = field(default=(), compare=False, repr=False)
    # The examples are texts for `problem: generation`, as they were read. Never stored.
    generates: bool = field(default=False, compare=False, repr=False)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "DatasetInfo":
        """Rebuilds the info from `dataclasses.asdict`, after JSON has turned its tuples into lists."""

        def with_tuples(value: Any) -> Any:
            return tuple(map(with_tuples, value)) if isinstance(value, list) else value

        return cls(**{key: with_tuples(value) for key, value in fields.items()})

    @property
    def column_encoding(self) -> list[Column]:
        """How a table's columns become inputs. Other data has none.

        Earlier releases kept only the columns' names. Their tables had only numbers, and no gaps to fill.
        """
        if self.encoding:
            return list(json.loads(self.encoding))
        if self.encoded or len(self.shape) != 1 or len(self.columns) not in (1, self.shape[0]):
            return []
        if len(self.columns) < self.shape[0]:
            return [{"name": self.columns[0], "kind": "list", "width": self.shape[0]}]
        return [{"name": name, "kind": "number", "fill": None, "indicator": False} for name in self.columns]

    @property
    def timed(self) -> bool:
        """Whether the groups are the periods of a time stream."""
        return bool(self.validation_sizes)

    def smallest_holdout(self, label: int, group: int = 0) -> int:
        """Returns the fewest examples of a class that can be held out, as copies are held out together."""
        return self.fewest_copies[group][label] if self.fewest_copies else 1

    def can_validate(self, label: int, group: int = 0) -> bool:
        """Returns whether a class has two distinct inputs: one to train on, and one to hold out."""
        size = (self.group_sizes[group] if self.groups else self.class_sizes)[label]
        return size >= 2 * self.smallest_holdout(label, group)

    @property
    def texts(self) -> bool:
        return not self.shape

    @property
    def images(self) -> bool:
        return len(self.shape) == 3

    def __str__(self) -> str:
        if self.generates:
            each = "prompts with answers" if self.target_names == ("answer",) else "texts"
            return f"{sum(self.class_sizes):,} training {each}"
        outputs = f"{len(self.class_sizes)} classes"
        if self.target_names:
            outputs = f"{len(self.target_names)} target{'s' * (len(self.target_names) > 1)}"
        if self.texts:
            return f"{outputs}, {sum(self.class_sizes):,} training texts"
        each = (
            f"images of {' × '.join(map(str, self.shape))}"
            if self.images
            else f"rows of {self.shape[0]} features"
        )
        return f"{outputs}, {sum(self.class_sizes):,} training {each}"


@dataclass(frozen=True)
class Examples:
    inputs: Inputs  # [n, *shape]; uint8 for images, unless they came as floats; objects for texts
    labels: NDArray[np.int64]  # [n], from 0; all 0 in a problem without classes
    targets: Targets | None = None  # only in a problem without classes
    places: Places | None = None  # only if they were read from the user's files

    def where(self, chosen: NDArray[np.bool_]) -> "Examples":
        targets = None if self.targets is None else self.targets[chosen]
        places = self.places and self.places[chosen]
        return Examples(part_of(self.inputs, chosen), self.labels[chosen], targets, places)


@dataclass(frozen=True)
class Groups:
    """The site, domain or period of each example."""

    names: tuple[Label, ...]  # in ascending order
    train: NDArray[np.int64]  # [n], from 0
    test: NDArray[np.int64]
    # Only in a time stream, whose examples lie in order of time: which training examples are validation data.
    held_out: NDArray[np.bool_] | None = None


@dataclass(frozen=True)
class Copies:
    """Which examples have equal inputs."""

    originals: NDArray[np.int64]  # [training examples]: the first training example with the same input
    duplicates: NDArray[np.bool_]  # [test examples]: whether a training example has the same input
    inseparable: bool = False  # there are too few distinct inputs to keep copies in one split

    @property
    def repeats(self) -> int:
        """The number of training examples whose input an earlier one has."""
        return int((self.originals != np.arange(len(self.originals))).sum())


@dataclass(frozen=True)
class Origin:
    encoded: Encoded
    raw_shape: tuple[int, ...]
    fingerprint: str  # checksum of the data as it was read
    peak: float  # the peak value of the data as it was read


@dataclass(frozen=True)
class Dataset:
    """Plain arrays, or a file, so that the workers of a node can share one copy."""

    train: Examples
    test: Examples
    peak: float = 255  # the stored value that stands for 1
    recordings: NDArray[np.int64] | None = None  # [n], from 0: which one each training example is from
    leading: int = 0
    names: tuple[int | str, ...] = ()
    groups: Groups | None = None  # only if it was read for a `groups` or `time` stream
    account: tuple[str, ...] = ()  # lines that tell the user what was taken from the files, and what was not
    origin: Origin | None = None  # if a pretrained model has encoded the inputs
    columns: tuple[str, ...] = ()
    copies: Copies | None = None  # set if any training example has a copy
    target_names: tuple[str, ...] = ()
    encoding: str = ""

    @cached_property
    def info(self) -> DatasetInfo:
        inputs, labels = self.train.inputs, self.train.labels
        classes = int(max(labels.max(), self.test.labels.max(initial=0))) + 1

        def sizes(of: NDArray[np.int64]) -> tuple[int, ...]:
            return tuple(np.bincount(of, minlength=classes).tolist())

        def by_group(members: NDArray[np.int64], of: NDArray[np.int64]) -> tuple[tuple[int, ...], ...]:
            counts = np.bincount(
                members * classes + of, minlength=len(groups.names) * classes if groups else 0
            )
            return tuple(map(tuple, counts.reshape(-1, classes).tolist()))

        groups = self.groups
        held_out = groups.held_out if groups else None
        recordings = range(0 if self.recordings is None else int(self.recordings.max()) + 1)
        return DatasetInfo(
            inputs.shape[1:],
            sizes(labels),
            tuple(sizes(labels[self.recordings == recording]) for recording in recordings),
            self.leading,
            tuple(label for label, size in enumerate(sizes(self.test.labels)) if not size),
            isinstance(inputs, MappedInputs)
            or inputs.dtype in (np.uint8, object)
            or bool(inputs.min() >= 0 and inputs.max() <= self.peak),
            self.names,
            len(self.test.labels),
            groups.names if groups else (),
            by_group(groups.train, labels) if groups else (),
            by_group(groups.test, self.test.labels) if groups else (),
            self.origin.encoded if self.origin else None,
            self.origin.raw_shape if self.origin else (),
            self.columns,
            self._fewest_copies(classes),
            self.target_names,
            by_group(groups.train[held_out], labels[held_out]) if groups and held_out is not None else (),
            self.encoding,
            evenly_by_length(inputs[:].tolist()) if inputs.dtype == object else (),
            generates=bool(self.target_names) and self.train.targets is None,
        )

    def place_of(self, example: int) -> str:
        """Says where an example is in the user's files. Test examples are numbered after training ones."""
        training = len(self.train.labels)
        split, index = (self.train, example) if example < training else (self.test, example - training)
        if not split.places:
            return f"{'training' if example < training else 'test'} example {index + 1:,}"
        file, row = split.places.files[split.places.file_numbers[index]], split.places.rows[index]
        return file if row == NO_ROW else f"data row {row + 1:,} of {file}"

    @property
    def nbytes(self) -> int:
        """The bytes that the dataset takes on a device. Memory-mapped inputs take none."""
        return sum(each.nbytes for each in self._arrays if not isinstance(each, MappedInputs))

    @property
    def _arrays(self) -> list[Any]:
        targets = [each.targets for each in (self.train, self.test) if each.targets is not None]
        return [self.train.inputs, self.train.labels, self.test.inputs, self.test.labels, *targets]

    @property
    def files(self) -> set[ArrayFile]:
        return {each.file for each in (self.train.inputs, self.test.inputs) if isinstance(each, MappedInputs)}

    @cached_property
    def fingerprint(self) -> str:
        if self.origin:
            return self.origin.fingerprint
        digest = hashlib.sha256()
        for array in self._arrays:
            digest.update(repr(array.shape).encode())
            if array.dtype == object:
                digest.update(json.dumps(array[:].tolist()).encode())
            else:
                for block in in_blocks(array, rows_in_a_block(array)):
                    digest.update(np.ascontiguousarray(block).data)
        if self.groups:  # `group_order` refers to the groups by name
            digest.update(repr(self.groups.names).encode())
            digest.update(np.concatenate([self.groups.train, self.groups.test]).data)
        if self.is_encoded:  # renamed categories may give the same arrays
            digest.update(self.encoding.encode())
        return digest.hexdigest()[:16]

    def moments(self, classes: Collection[int] | None = None, group: int | None = None) -> Moments:
        """Returns each channel's, or feature's, mean and standard deviation, with `peak` as 1.

        They are computed from the training examples of these classes, in this group or recording. The
        default is all training examples.
        """
        key = None if classes is None else frozenset(classes), group
        if key not in self._known_moments:
            labels, members = self.train.labels, self.groups.train if self.groups else self.recordings
            chosen = np.ones(len(labels), bool) if classes is None else np.isin(labels, list(classes))
            if group is not None:
                chosen &= members == group
            inputs = self.train.inputs if chosen.all() else part_of(self.train.inputs, chosen)
            means, deviations = self._known_moments[key] = _moments(inputs, self.peak)
            for index in np.flatnonzero(self._flags).tolist():  # a rare category would become a huge input
                means[index], deviations[index] = 0.0, 1.0
        return self._known_moments[key]

    @property
    def is_encoded(self) -> bool:
        """Whether it is a table with inputs for categories or gaps."""
        return any(self._flags)

    @property
    def _flags(self) -> list[bool]:
        return are_flags(json.loads(self.encoding or "[]"))

    @cached_property
    def _known_moments(self) -> dict[object, Moments]:
        return {}

    def _fewest_copies(self, classes: int) -> tuple[tuple[int, ...], ...]:
        if not self.copies:
            return ()
        strata = self.train.labels + (self.groups.train * classes if self.groups else 0)
        pairs, counts = np.unique(np.stack([strata, self.copies.originals]), axis=1, return_counts=True)
        fewest = np.ones(classes * (len(self.groups.names) if self.groups else 1), np.int64)
        fewest[strata] = len(strata)
        np.minimum.at(fewest, pairs[0], counts)
        return tuple(map(tuple, fewest.reshape(-1, classes).tolist())) if fewest.max() > 1 else ()


def evenly_by_length(texts: Collection[str]) -> tuple[str, ...]:
    """Returns 33 of the texts, at equal steps from the shortest to the longest."""
    by_length = sorted(texts, key=len)
    return tuple(by_length[step * (len(texts) - 1) // 32] for step in range(33 if texts else 0))


def _moments(inputs: Inputs, peak: float) -> Moments:
    origin = inputs[0].reshape(inputs.shape[1], -1)[:, :1].astype(np.float64)  # keeps large features exact
    sums = np.zeros((2, inputs.shape[1]))
    # Sums of floats depend on the block size, so it is fixed for them. Sums of bytes are exact.
    for block in in_blocks(inputs, min(512, rows_in_a_block(inputs)) if inputs.dtype == np.uint8 else 512):
        values = np.moveaxis(block, 1, 0).reshape(inputs.shape[1], -1) - origin
        sums += values.sum(1), np.square(values).sum(1)
    mean, mean_square = sums / (math.prod(inputs.shape) / inputs.shape[1])
    deviation = np.sqrt(np.maximum(mean_square - mean**2, 0)) / peak
    return ((origin[:, 0] + mean) / peak).tolist(), np.where(deviation > 0, deviation, 1).tolist()
