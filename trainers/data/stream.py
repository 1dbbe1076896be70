"""A sequence of tasks, served as batches on the device."""

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from trainers import flops
from trainers.data.augmentation import augmented
from trainers.data.benchmark import Benchmark
from trainers.data.corruptions import Corruptions
from trainers.data.dataset import Dataset
from trainers.data.previous import previous_answers
from trainers.data.sources import Source, sources_for
from trainers.data.splits import rows_by_task, split_rows
from trainers.data.transforms import Permutations, Rotations, Transform
from trainers.data.users_transform import transformed
from trainers.draws import Draws
from trainers.ops.gathering import Gatherer
from trainers.records import Split
from trainers.seeds import Seeds
from trainers.step_inputs import on_host

TRANSFORMS: dict[str, Callable[[tuple[int, ...], Benchmark, Seeds], Transform]] = {
    "permuted": Permutations,
    "rotated": Rotations,
    "nonstationary": Corruptions,
}
PADDING = -1  # fills up the rows of those seeds whose task has fewer examples than another seed's
_NUMBERS_IN_A_PASS = 25_000  # an evaluation batch has 16 examples for each time that an input fits in this

_on_batch: ContextVar[Callable[[], None]] = ContextVar("on_batch", default=lambda: None)


@dataclass(frozen=True)
class Batch:
    """The examples of one step, for all runs of a pack."""

    x: Tensor
    """The inputs, [runs, batch, *input shape]. Pixels lie in [0, 1]."""
    y: Tensor
    """The index of the correct class among the active outputs, [runs, batch]. In a problem without classes,
    the targets, [runs, batch, outputs].
    """
    task: int | Tensor
    """The task: one number for all examples, or [runs, batch]."""
    examples: Tensor
    """The examples' numbers, [runs, batch], by which `Stream.fetch` finds them again."""
    valid: Tensor | None = None
    """A mask, [runs, batch], that is false for padding. It is None if the pass has no padding."""
    unscaled: Tensor | None = None  # the targets before scaling, if they differ from `y`
    by_seed: bool = field(default=False, init=False)  # runs of one seed are known to have the same examples

    @property
    def targets(self) -> Tensor:
        """What a metric compares scores with: `y` in the dataset's own units."""
        return self.y if self.unscaled is None else self.unscaled


class Stream:
    """The tasks of one benchmark, for each seed of a pack.

    An example is known by one number, `task * n + row`, where n is the size of the dataset's training or
    test set. So a task is a list of numbers, and its images are made when a batch is fetched. With `overlap`,
    a task's list for training also holds numbers of other tasks.

    If the data can gain groups, n may change, which would invalidate the numbers in a method's memory. Such a
    stream numbers its training examples consecutively, task after task. `Source.addresses` turns such a
    number into `task * n + row`.
    """

    def __init__(self, benchmark: Benchmark, dataset: Dataset, draws: Draws) -> None:
        seeds, info = draws.seeds, dataset.info
        self.benchmark = benchmark
        self.problem = benchmark.problem_class(benchmark.target_moments(dataset), seeds.device)
        self.group_names = benchmark.group_names(dataset.info)
        self.shape = benchmark.input_shape(info)
        self.example_bytes: int = dataset.train.inputs[0].nbytes  # the size of one stored input
        # A memory-mapped dataset is fetched from the host, which a CUDA graph cannot do.
        self.is_mapped = bool(dataset.files)
        self._draws, self._seeds = draws, seeds
        self._peak = dataset.peak
        # Images are standardised by the model. Features are standardised here, before they are permuted.
        moments = None if info.images else benchmark.moments(dataset, seeds.distinct[0])
        self._moments = torch.tensor(moments, device=seeds.device) if moments else None
        addresses, self._number_of_row = None, None
        if benchmark.keeps_groups_apart:
            addresses, numbers = _counted_through_tasks(benchmark, dataset)
            self._number_of_row = numbers.to(seeds.device)
        train, test = sources_for(dataset, draws, addresses)
        self._sources = {"train": train, "val": train, "test": test}
        self._first_classes = torch.tensor([0, *itertools.accumulate(benchmark.widths)], device=seeds.device)
        self._dataset = dataset
        self._skipped: dict[object, Batch] | None = None

        places, owners = torch.zeros(2, len(seeds.distinct), len(info.class_sizes), dtype=torch.long)
        for row, seed in enumerate(seeds.distinct):
            for task, classes in enumerate(benchmark.task_classes(info, seed)):
                places[row, classes], owners[row, classes] = torch.arange(len(classes)), task
        self._place_in_task, self._task_of_class = places.to(seeds.device), owners.to(seeds.device)

        tasks = list(zip(*(split_rows(benchmark, dataset, seed) for seed in seeds.distinct), strict=True))
        self._sizes = [{split: [len(each[split]) for each in task] for split in task[0]} for task in tasks]
        self._rows = [
            {
                split: pad_sequence([each[split] for each in task], True, PADDING).to(seeds.device)
                for split in task[0]
            }
            for task in tasks
        ]

        kind = TRANSFORMS.get(benchmark.stream)
        self._transform = kind(self.shape, benchmark, seeds) if kind else None
        self._gatherers = {split: self._gatherer(source) for split, source in self._sources.items()}

    def _gatherer(self, source: Source) -> Gatherer | None:
        """Returns a fast `Gatherer` if a batch is just the stored inputs, scaled and perhaps permuted."""
        benchmark, transform = self.benchmark, self._transform
        orders = transform.orders if isinstance(transform, Permutations) else None
        if (
            self._moments is not None
            or benchmark.pad
            or (transform and orders is None)
            or not isinstance(source.inputs, Tensor)
            or not Gatherer.can_read(source.inputs, source.labels)
        ):
            return None
        first_classes = self._first_classes[:-1] * (benchmark.scenario == "class")
        return Gatherer(source.inputs, source.labels, self._peak, self._place_in_task, first_classes, orders)

    def examples(self, task: int, split: Split = "train") -> Tensor:
        """Returns a task's examples as [seeds, n]. Training examples are shuffled by the benchmark's seed."""
        rows, labels = self._rows[task % len(self._rows)][split], self._sources[split].labels
        if self._number_of_row is not None and split != "test":
            return self._number_of_row[rows].masked_fill_(rows == PADDING, PADDING)
        owners = self._task_of_class.gather(1, labels[rows]) if self.benchmark.overlap else task
        return (rows + owners * len(labels)).masked_fill_(rows == PADDING, PADDING)

    def sizes(self, task: int, split: Split = "train") -> list[int]:
        """Returns each seed's number of examples, without padding."""
        return self._sizes[task % len(self._sizes)][split]

    def tasks_met(self, task: int) -> int:
        """Returns the number of tasks whose classes have been seen by the end of this task."""
        return self.benchmark.tasks if self.benchmark.overlap and task >= 0 else task + 1

    def fetch(
        self, examples: Tensor, task: int | None = None, split: Split = "train", training: bool = False
    ) -> Batch:
        """Returns the batch of `examples`, [seeds or runs, batch]. Naming their common `task` saves work.

        Only a batch for `training` is augmented.
        """
        on_host(send_heartbeat)
        if self._skipped is None:
            return self._fetch(examples, task, split, training)
        if (kind := (examples.shape, task)) not in self._skipped:
            self._skipped[kind] = self._fetch(examples, task, split, training)
        return self._skipped[kind]

    @contextmanager
    def skipping(self) -> Iterator[None]:
        """Makes `fetch` repeat its first batch, to skip cheaply what was trained on before a checkpoint."""
        self._skipped = {}
        try:
            yield
        finally:
            self._skipped = None

    def _fetch(self, examples: Tensor, task: int | None, split: Split, training: bool) -> Batch:
        benchmark, gather, spread = self.benchmark, self._gatherers[split], self._seeds.spread
        if benchmark.overlap and split == "train":
            task = None
        augments = training and bool(benchmark.augment or benchmark.transform)
        addresses = self._sources[split].addresses(examples)
        gathered = gather(addresses, task is not None) if gather and not augments else None
        x, y, tasks = gathered or self._by_torch(addresses, task, split, augments)
        told = 0 if benchmark.task_free else spread(tasks) if task is None else task
        unscaled = None
        if (targets := self._sources[split].targets) is not None:
            y, unscaled = self.problem.prepared(targets[addresses % len(targets)])
            unscaled = spread(unscaled)
        batch = Batch(spread(x), spread(y), told, spread(examples), unscaled=unscaled)
        object.__setattr__(batch, "by_seed", examples.shape[0] == len(self._seeds.distinct))
        return batch

    def _by_torch(
        self, addresses: Tensor, task: int | None, split: Split, augments: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns a batch's inputs, labels and tasks, computed with torch's operators."""
        benchmark, source = self.benchmark, self._sources[split]
        rows = addresses % len(source.labels)
        tasks = (addresses if task is None else addresses[:, :1]) // len(source.labels)
        x = source.take(rows.flatten()).unflatten(0, rows.shape).float().div_(self._peak)
        if self._moments is not None:
            x = (x - self._moments[0]) / self._moments[1]
        if benchmark.pad:
            x = F.pad(x, [benchmark.pad] * 4)
        if augments and benchmark.transform:
            x = transformed(x, benchmark.transform, self._draws)
        elif augments:
            x = augmented(x, benchmark.augment, self._draws)
        if self._transform:
            x = self._transform(x, tasks, addresses)
        y = self._places_of_rows(rows, split)
        if benchmark.scenario == "class":
            y += self._first_classes[tasks]
        return x, y, tasks

    def previous_labels(self, split: Split) -> Callable[[Tensor], Tensor]:
        """In a time stream, returns a function that gives the `y` of the row just before each example."""
        benchmark, seeds = self.benchmark, self._seeds
        used = {
            label for task in benchmark.task_classes(self._dataset.info, seeds.distinct[0]) for label in task
        }
        answers = torch.from_numpy(previous_answers(self._dataset, used)[split == "test"]).to(seeds.device)

        def before(examples: Tensor) -> Tensor:
            found = answers[self.rows_of(examples, split)]
            if not self.problem.has_classes:
                return seeds.spread(self.problem.prepared(found)[0])
            y = seeds.match(self._place_in_task, examples).gather(1, found)
            if benchmark.scenario == "class":
                y += self._first_classes[self.tasks_of(examples, split)]
            return seeds.spread(y)

        return before

    def tasks_of(self, examples: Tensor, split: Split = "train") -> Tensor:
        source = self._sources[split]
        return source.addresses(examples) // len(source.labels)

    def rows_of(self, examples: Tensor, split: Split = "train") -> Tensor:
        """Returns where the examples lie in the dataset's training or test data."""
        source = self._sources[split]
        return source.addresses(examples) % len(source.labels)

    def places(self, examples: Tensor, split: Split = "train") -> Tensor:
        """Returns each example's class, counted within its task."""
        return self._places_of_rows(self.rows_of(examples, split), split)

    def _places_of_rows(self, rows: Tensor, split: Split) -> Tensor:
        return self._seeds.match(self._place_in_task, rows).gather(1, self._sources[split].labels[rows])

    def classes(self, examples: Tensor) -> Tensor:
        """Returns each training example's class, numbered across all tasks in any scenario.

        Padding gets the number after the last class.
        """
        classes = self._first_classes[self.tasks_of(examples)] + self.places(examples)
        return classes.where(examples != PADDING, self._first_classes[-1])

    def in_order(self, task: int, split: Split = "train", limit: int | None = None) -> Iterator[Batch]:
        """Yields the batches of one pass over a task, or over its first `limit` examples."""
        return self.in_batches(self.examples(task, split)[:, :limit], task, split)

    def in_batches(
        self, examples: Tensor, task: int | None = None, split: Split = "train"
    ) -> Iterator[Batch]:
        for part, valid in self.numbers_in_batches(examples, split):
            batch = self.fetch(part, task, split)
            if valid is None:
                yield batch
                continue
            with flops.in_part(valid):
                yield replace(batch, valid=valid)

    def numbers_in_batches(self, examples: Tensor, split: Split) -> Iterator[tuple[Tensor, Tensor | None]]:
        """Yields batches of examples, in a size that suits the inputs and the device, whatever the pack.

        If there is padding, it is replaced by an example, and a mask [runs, batch] is false there.
        """
        size = 16 * min(max(_NUMBERS_IN_A_PASS // math.prod(self.shape), 1), 16)
        size *= 1 if self._seeds.device.type == "cpu" else 2
        valid, split_up = examples != PADDING, self._sources[split].in_batches
        if valid.all():
            return zip(split_up(examples, size), itertools.repeat(None))
        masks = map(self._seeds.spread, valid.split(size, 1))
        return zip(split_up(examples.where(valid, examples[:, :1]), size), masks, strict=True)


def _counted_through_tasks(benchmark: Benchmark, dataset: Dataset) -> tuple[Tensor, Tensor]:
    """Numbers the training rows task after task. Returns each number's address, and each row's number."""
    tasks, size = rows_by_task(benchmark, dataset)[:-1], len(dataset.train.labels)
    addresses = torch.cat([task * size + rows for task, rows in enumerate(tasks)])
    numbers = torch.full([size], PADDING)
    numbers[addresses % size] = torch.arange(len(addresses))
    return F.pad(addresses, (0, 1), value=PADDING), numbers


def send_heartbeat() -> None:
    """Sends a heartbeat, which tells the watchdog that this pack has not hung."""
    _on_batch.get()()


@contextmanager
def watching_batches(on_batch: Callable[[], None]) -> Iterator[None]:
    token = _on_batch.set(on_batch)
    try:
        yield
    finally:
        _on_batch.reset(token)
