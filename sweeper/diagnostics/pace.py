"""Times a few steps of one pack. If even a few would take long, it times smaller steps."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median_low
from typing import NamedTuple

import numpy as np
import psutil
import torch

from trainers import (
    Config,
    Dataset,
    DatasetInfo,
    Pack,
    PlainAdapter,
    Pretrained,
    Run,
    TaskSizes,
    answer_rows,
    example_cost,
    learn_next_task,
    scores_of,
    step_cost,
)

_STEPS, _TASKS, _MOST_ANSWERED = 12, 2, 32
# In multiplications. A lighter step is mostly overhead, so its time cannot be scaled up from a smaller one.
_HEAVY_STEP = 1e9


class MakesItsOwnLoaders(Exception):
    """Raised when a plain method's steps cannot be counted, because it makes its own loaders."""


@dataclass(frozen=True)
class Pace:
    """The timings of one run in its pack, in seconds."""

    first_step: float  # a step of the first task
    later_step: float
    phase_step: float
    boundary: float  # what a task takes besides its steps, such as an importance pass
    example: float  # to evaluate one example
    memory_bytes: int | None  # the memory of the process or its GPU; None unless whole steps were taken


@dataclass(frozen=True)
class _Sample:
    """The work that is timed."""

    runs: int
    steps: int
    batch_size: int
    examples: int  # of each task


class _Lap(NamedTuple):
    seconds: float
    flops: int


@torch.no_grad()
def measure_pace(
    config: Config,
    info: DatasetInfo,
    seeds: list[int],
    dataset: Dataset,
    device: torch.device,
    allowance: float,
    metrics: Sequence[str],
) -> Pace:
    """Trains two short tasks on the real data, in about `allowance` multiplications.

    Medians leave out the first steps, which compile kernels.
    """
    whole = _Sample(len(seeds), _STEPS, config.train.batch_size, _task_size(config, info, seeds[0]))
    sample = _affordable(whole, config, info, allowance, keeps_pack=device.type != "cpu")
    brief = _cut_down(config, sample, whole)
    pack = Pack(
        [Run(brief, seed) for seed in seeds[: sample.runs]], _with_typical_texts(dataset, config), device
    )
    # Most of these steps are then replayed, as most of a real task's are.
    pack.longest_phase, pack.recording.graphs.warm_up = _STEPS, 2
    if isinstance(pack.method, PlainAdapter):
        pack.method.plain.ignores += ("steps",)

    clock, boundaries = _Clock(pack), []
    for task in range(min(_TASKS, config.benchmark.tasks)):
        clock.lap(None)
        for _ in learn_next_task(pack, lambda: clock.lap(pack.tasks_learned)):
            clock.lap("phase" if pack.phase else task)
        if not clock.laps[0]:
            raise MakesItsOwnLoaders
        boundaries.append(clock.rest_of_task(task))
    if config.generates:
        rows = min(max(int(allowance / 6 / example_cost(config, info)), 1), _MOST_ANSWERED)
        example = _seconds_to_answer(pack, dataset, rows, metrics)
    else:
        example = _seconds_to_score(pack, clock, None if sample.steps == _STEPS else sample.batch_size)

    first, larger = clock.typical(0), step_cost(config, info) / step_cost(brief, info)
    later = clock.typical(1) if clock.laps[1] else first
    phase = clock.typical("phase") if clock.laps["phase"] else later
    # The last task may skip its end. Only the passes over a task's examples grow with their number.
    boundary = boundaries[-1 if config.benchmark.tasks > _TASKS else 0]
    in_passes = min(boundary.seconds, boundary.flops * first.seconds / max(first.flops, 1))
    return Pace(
        first.seconds * larger,
        later.seconds * larger,
        phase.seconds * larger,
        boundary.seconds + in_passes * (whole.examples / sample.examples - 1),
        example,
        clock.memory_bytes if (sample.runs, sample.batch_size) == (whole.runs, whole.batch_size) else None,
    )


class _Clock:
    """Keeps one run's share of the time and the operations between two calls of `lap`, by their kind."""

    def __init__(self, pack: Pack) -> None:
        self._pack, self._last = pack, 0.0
        self.laps: dict[object, list[_Lap]] = defaultdict(list)
        self.memory_bytes = 0

    def lap(self, kind: object) -> _Lap:
        on_gpu = self._pack.device.type == "cuda"
        if on_gpu:
            torch.cuda.synchronize()
        lap = _Lap((time.perf_counter() - self._last) / self._pack.runs, self._pack.meter.take_flops()[0])
        self.laps[kind].append(lap)
        held = torch.cuda.max_memory_allocated() if on_gpu else psutil.Process().memory_info().rss
        self._last, self.memory_bytes = time.perf_counter(), max(self.memory_bytes, held)
        return lap

    def typical(self, kind: object) -> _Lap:
        return median_low(self.laps[kind])

    def rest_of_task(self, task: int) -> _Lap:
        """Ends a task. Returns what it took before its first step, and after its last."""
        end = self.lap(None)
        if not self.laps[task] or self.laps[task][0].flops <= self.typical(task).flops:
            return end
        begin, step = self.laps[task][0], self.typical(task)
        return _Lap(end.seconds + max(begin.seconds - step.seconds, 0), end.flops + begin.flops - step.flops)


def _seconds_to_score(pack: Pack, clock: _Clock, limit: int | None) -> float:
    """Returns the time that a run takes for one example."""
    x = next(pack.stream.in_order(0, limit=limit)).x
    for _ in range(2):  # the first time warms up
        clock.lap(None)
        scores_of(pack, x, 0)
        seconds = clock.lap(None).seconds
    return seconds / x.shape[1]


def _seconds_to_answer(pack: Pack, dataset: Dataset, count: int, metrics: Sequence[str]) -> float:
    """Returns the time to answer one example in generation, timed on `count` evenly spread examples."""
    inputs = np.asarray(dataset.train.inputs)
    rows = torch.tensor(
        inputs[np.linspace(0, len(inputs) - 1, count + 2)[1:-1].astype(int)], device=pack.device
    )
    start = time.perf_counter()
    answer_rows(pack, rows, metrics)
    return (time.perf_counter() - start) / count


def _task_size(config: Config, info: DatasetInfo, seed: int) -> int:
    return max(TaskSizes(config.benchmark, info, seed).examples[:_TASKS])


def _affordable(
    whole: _Sample, config: Config, info: DatasetInfo, allowance: float, keeps_pack: bool
) -> _Sample:
    """Returns the largest sample within the allowance. The steps get two thirds of it."""

    def is_too_costly(sample: _Sample) -> bool:
        step = step_cost(_cut_down(config, sample, whole), info)
        return _TASKS * sample.steps * sample.runs * step > allowance * 2 / 3

    sample, smallest_batch = whole, 1 if isinstance(config.model, Pretrained.Options) else 2
    if step_cost(config, info) > _HEAVY_STEP and is_too_costly(sample):
        # On a CPU, a pack this heavy is no faster than its runs one by one.
        sample = replace(sample, runs=whole.runs if keeps_pack else 1)
        while is_too_costly(sample) and sample.steps > 2:
            sample = replace(sample, steps=max(sample.steps // 2, 2))
        while is_too_costly(sample) and sample.batch_size > smallest_batch:
            sample = replace(sample, batch_size=max(sample.batch_size // 2, smallest_batch))
        if is_too_costly(sample) and step_cost(_cut_down(config, sample, whole), info) > allowance / 3:
            sample = replace(sample, steps=1)
    if example_cost(config, info) * whole.batch_size * 3 > _HEAVY_STEP:
        # A method may pass a task's examples through the model, forward and backward.
        affordable = int(allowance / 3 / (_TASKS * sample.runs * 3 * example_cost(config, info)))
        fewest = max(2 * max(config.benchmark.widths), sample.batch_size)
        sample = replace(sample, examples=min(whole.examples, max(affordable, fewest)))
    return sample


def _cut_down(config: Config, sample: _Sample, whole: _Sample) -> Config:
    def smaller(size: int) -> int:
        return max(size * sample.batch_size // whole.batch_size, 1)

    short = {"steps": sample.steps, "schedule": "constant", "warmup": 0}
    train, first = config.train.changed(short | {"batch_size": sample.batch_size}), config.train.first_task
    if given := first.given():
        size = {"batch_size": smaller(first.batch_size)} if "batch_size" in given else {}
        first = first.model_copy(update={"epochs": None, "flops": None, **short, **size})
    method, benchmark = config.method, config.benchmark
    if replayed := getattr(method, "replay_batch", None):
        method = method.model_copy(update={"replay_batch": smaller(replayed)})
    if sample.examples < whole.examples:
        benchmark = benchmark.model_copy(update={"train_size": sample.examples})
    train = train.model_copy(update={"first_task": first})
    return replace(config, benchmark=benchmark, method=method, train=train, allowances=())


def _with_typical_texts(dataset: Dataset, config: Config) -> Dataset:
    """Returns the dataset with all texts of a typical length, so that a few steps are representative."""
    if dataset.info.encoded != "tokens":
        return dataset
    train, inputs = dataset.train, np.asarray(dataset.train.inputs)
    lengths = (inputs >= 0).sum(1)
    if not config.generates:  # then a batch is padded to its longest text
        row = np.abs(lengths - np.quantile(lengths, 1 - 1 / (config.train.batch_size + 1))).argmin()
        return replace(dataset, train=replace(train, inputs=inputs[[row] * len(inputs)]))
    answers = np.asarray(train.targets)
    sizes = (answers >= 0).sum(1)
    rows = [(np.abs(lengths - lengths.mean()) + np.abs(sizes - sizes.mean())).argmin()] * len(inputs)
    return replace(dataset, train=replace(train, inputs=inputs[rows], targets=answers[rows]))
