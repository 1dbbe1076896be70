"""`stream: datasets`: joins several datasets into one, with a group for each and consecutive classes."""

import hashlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainers.config.options import OptionError
from trainers.data.copies import must_repeat, with_copies_found
from trainers.data.dataset import Dataset, DatasetInfo, Examples, Groups, evenly_by_length
from trainers.data.mapped import Inputs, in_blocks, part_of, rows_in_a_block
from trainers.data.readers.cache import InputCache


def joined_info(infos: dict[str, DatasetInfo]) -> DatasetInfo:
    """Joins the datasets' infos, given by name. Raises `OptionError` if one model cannot take them all."""
    shape, first = _common_shape(infos), next(iter(infos.values()))
    counts = [len(each.class_sizes) for each in infos.values()]
    starts = [0] * len(counts) if first.target_names else [0, *itertools.accumulate(counts)]
    classes = 1 if first.target_names else starts[-1]

    def placed(sizes: Sequence[int], start: int) -> tuple[int, ...]:
        return (*[0] * start, *sizes, *[0] * (classes - start - len(sizes)))

    sizes = [placed(each.class_sizes, start) for each, start in zip(infos.values(), starts, strict=False)]
    tests = [placed(_test_sizes(each), start) for each, start in zip(infos.values(), starts, strict=False)]
    tasks = _short_names(list(infos))
    names = [
        f"{task}/{label}"
        for task, each in zip(tasks, infos.values(), strict=True)
        for label in each.names or range(len(each.class_sizes))
    ]
    return DatasetInfo(
        shape,
        tuple(map(sum, zip(*sizes, strict=True))),
        in_unit_range=all(each.in_unit_range for each in infos.values()),
        names=() if first.target_names else tuple(names),
        test_size=sum(each.test_size for each in infos.values()),
        groups=tasks,
        group_sizes=tuple(sizes),
        group_test_sizes=tuple(tests),
        columns=first.columns,
        target_names=first.target_names,
        sample_texts=evenly_by_length([text for each in infos.values() for text in each.sample_texts]),
        generates=first.generates,
    )


def joined(datasets: dict[str, Dataset], cache: InputCache) -> Dataset:
    info, members = joined_info({name: each.info for name, each in datasets.items()}), list(datasets.values())
    for name in (name for name, each in datasets.items() if each.is_encoded):
        problem = f"{name} has categories or gaps, which each table would encode in its own way"
        raise OptionError(
            "benchmark.dataset", f"{problem}. Join the tables into one, and use `stream: groups`"
        )
    counts = [0 if info.target_names else len(each.info.class_sizes) for each in members]
    starts = [0, *itertools.accumulate(counts)]
    inputs, peak = _joined_inputs(members, info.shape, cache)
    training = sum(len(each.train.labels) for each in members)

    def split(parts: list[Examples], rows: slice) -> tuple[Examples, NDArray[np.int64]]:
        labels = np.concatenate([part.labels + start for part, start in zip(parts, starts, strict=False)])
        targets: Any = [part.targets for part in parts]
        examples = Examples(
            part_of(inputs, rows), labels, None if targets[0] is None else np.concatenate(targets)
        )
        return examples, np.repeat(np.arange(len(parts)), [len(part.labels) for part in parts])

    train, train_groups = split([each.train for each in members], slice(training))
    test, test_groups = split([each.test for each in members], slice(training, None))
    account = [
        line
        for name, each in datasets.items()
        for line in (f"{name}: {each.info}", *(f"  {line}" for line in each.account))
    ]
    whole = replace(
        members[0],
        train=train,
        test=test,
        peak=peak,
        recordings=None,
        leading=0,
        names=info.names,
        groups=Groups(info.groups, train_groups, test_groups),
        account=(f"Splits: {training:,} training and {len(test.labels):,} test examples", *account),
    )
    copies = with_copies_found(whole).copies
    return replace(whole, copies=copies and replace(copies, inseparable=must_repeat(inputs)))


def _test_sizes(info: DatasetInfo) -> list[int]:
    """Returns each class's even share of the test examples. Checks ask only whether a class has any."""
    classes = range(len(info.class_sizes))
    return [0 if label in info.untested else max(info.test_size // len(classes), 1) for label in classes]


def _short_names(names: list[str]) -> tuple[str, ...]:
    short = [name if ":" in name else PurePath(name).stem for name in names]
    return tuple(short if len(set(short)) == len(short) else names)


def _common_shape(infos: dict[str, DatasetInfo]) -> tuple[int, ...]:
    (name, first), shapes = next(iter(infos.items())), [each.shape for each in infos.values()]
    for other, info in infos.items():
        both = f"{name} ({first}) and {other} ({info})"
        if first.images and info.images and first.shape[1:] != info.shape[1:]:
            raise OptionError(
                "benchmark.image_size", f"{both} differ in size. Set this key to make them alike"
            )
        grey_and_colour = first.images and info.images and {first.shape[0], info.shape[0]} == {1, 3}
        if (first.shape != info.shape and not grey_and_colour) or first.target_names != info.target_names:
            raise OptionError("benchmark.dataset", f"one model cannot take both {both}")
        if not (first.images or first.texts) and first.columns != info.columns:
            raise OptionError(
                "benchmark.features", f"{name} and {other} have different columns. List them here"
            )
    return max(shapes)


def _joined_inputs(members: list[Dataset], shape: tuple[int, ...], cache: InputCache) -> tuple[Inputs, float]:
    """Returns all training inputs and then all test inputs, and the value that stands for 1."""
    parts = [(each.train.inputs, each.peak) for each in members] + [
        (each.test.inputs, each.peak) for each in members
    ]
    if not shape:
        return np.concatenate([texts[:] for texts, _ in parts]), 1
    are_bytes = all(inputs.dtype == np.uint8 for inputs, _ in parts)

    def blocks() -> Iterator[NDArray[Any]]:
        for inputs, peak in parts:
            for block in in_blocks(inputs, rows_in_a_block(inputs)):
                if not are_bytes:
                    block = block.astype(np.float32) / np.float32(peak)
                elif peak != 255:
                    block = np.round(block * (255 / peak)).astype(np.uint8)
                yield np.broadcast_to(block, (len(block), *shape))  # a gray image in all three channels

    whole = (sum(len(inputs) for inputs, _ in parts), *shape)
    if not are_bytes or cache.holds_resident(whole):
        return np.concatenate(list(blocks())), 255 if are_bytes else 1
    key = "joined-" + hashlib.sha256(" ".join(each.fingerprint for each in members).encode()).hexdigest()
    if (mapped := cache.find(key)) is None:
        mapped = cache.keep(key, whole, lambda: itertools.chain.from_iterable(blocks()))
    return mapped, 255
