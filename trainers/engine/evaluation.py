"""Measures a whole pack at once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from trainers.data.stream import PADDING
from trainers.engine import generation_evaluation, hook_checks
from trainers.engine.kept_examples import Quota, with_jackknife
from trainers.engine.pack import Pack
from trainers.files.final_scores import TaskScores
from trainers.metrics.catalog import ALWAYS, name_of
from trainers.metrics.classes import as_logits, mean_recall
from trainers.metrics.values import Scored, defined, values_of
from trainers.records import Row, Sample, Split

_COUNTED = ("acc", "balanced_acc")  # these follow from counts, so no scores are kept for them


@dataclass(frozen=True)
class Evaluation:
    """One run's values on every task."""

    rows: dict[str, Row]  # by the name of the metric
    task_aware: Row | None  # the accuracy if each example's task were told, in the class scenario
    # What is kept of the test examples after the last task; otherwise empty.
    examples: list[TaskScores] = field(compare=False)
    samples: Sequence[Sample] = ()  # a few of a language model's answers


def scores_of(pack: Pack, x: Tensor, task: int) -> Tensor:
    """Returns [runs, batch, outputs] for a task's inputs. Only the task scenario is told the task."""
    if pack.problem.generates:  # the batch's longest answer decides the width
        return pack.method.predict(x, None)
    heads = pack.model.network.heads
    seen = heads.classes_before(pack.stream.tasks_met(pack.task))
    widths = {"task": [heads.widths[task]], "domain": [heads.units], "class": [seen, heads.units]}[
        heads.scenario
    ]
    pack.recording.note_outside_call()
    returned = pack.method.predict(x, task if heads.scenario == "task" else None)
    scores = hook_checks.scores(returned, pack.runs, x.shape[1], widths)
    return scores[..., :seen] if heads.scenario == "class" else scores


class _Pass:
    """Evaluates one task after another. It is recorded, so it writes into persistent tensors."""

    def __init__(self, pack: Pack, split: Split, keeps_scores: bool, keeps_classes: bool = False) -> None:
        self._pack, self._split = pack, split
        self._keeps_scores, self._keeps_classes = keeps_scores, keeps_classes
        heads = pack.model.network.heads
        self._classes = heads.width if heads.scenario == "task" else heads.units
        # Counts of wrong predictions by class, then of right ones by class, then of task-aware right ones.
        self.counts = torch.zeros(pack.runs, 2 * self._classes + 1, dtype=torch.long, device=pack.device)
        self.finite = torch.ones(pack.runs, dtype=torch.bool, device=pack.device)
        self._one = self.counts.new_ones(())
        # The latest batch's scores, by batch size and task.
        self._latest: dict[tuple[int, int], dict[str, Tensor]] = {}
        self._kept: dict[str, Tensor] = {}  # the whole task's scores
        self._from_previous = pack.configs[0].method_class.predict_from_previous
        is_told = self._from_previous and pack.stream.benchmark.stream == "time"
        self._previous_labels = pack.stream.previous_labels(split) if is_told else None
        self._add = pack.recording.repeated("evaluations", self._add_eagerly)

    def over(self, task: int, own_units: Tensor | None = None) -> Scored | None:
        """Leaves the task's counts in `counts`. Returns its scores if it keeps any."""
        pack, stream, kept = self._pack, self._pack.stream, []
        # Only the task scenario's batches name their task, so that the others need only one recording.
        told = task if stream.benchmark.scenario == "task" else 0
        self.counts.zero_()
        for examples, valid in stream.numbers_in_batches(stream.examples(task, self._split), self._split):
            self._add((examples, valid, told, own_units))
            if latest := self._latest.get((examples.shape[1], told)):
                kept.append({name: each.clone() for name, each in latest.items()})
        self._kept = {name: torch.cat([each[name] for each in kept], 1) for name in (kept[0] if kept else ())}
        if "scores" not in self._kept:
            return None
        scores, targets = self._kept["scores"], self._kept["targets"]
        heads, has_classes = pack.model.network.heads, pack.problem.has_classes
        width = heads.widths[task] if heads.scenario == "task" else heads.units
        scores, sizes = as_logits(scores) if has_classes else scores, sizes_by_run(pack, task, self._split)
        self._kept["scores"] = scores
        return Scored(pack.problem.name, scores, targets, sizes, binary=has_classes and width == 2)

    def by_example(self, task: int) -> Iterator[TaskScores]:
        """Yields each run's scores by example, for the task that was evaluated last."""
        pack, kept = self._pack, {name: each.cpu().numpy() for name, each in self._kept.items()}
        numbers = example_rows(pack, task, self._split)
        seeds = pack.draws.seeds
        for run, size in enumerate(sizes_by_run(pack, task, self._split)):
            own = {name: each[run, :size] for name, each in kept.items()}
            rows = numbers[seeds.distinct.index(seeds.of_runs[run]), :size]
            yield TaskScores(task, size, rows, own["targets"], own.get("predicted"), own.get("scores"))

    def _add_eagerly(self, given: tuple[Tensor, Tensor | None, int, Tensor | None]) -> None:
        examples, valid, task, own_units = given
        pack = self._pack
        batch = pack.stream.fetch(examples, task, self._split)
        outputs, new = self._outputs(batch.x, examples, task), {}
        if pack.problem.has_classes:
            predicted = self._count(outputs, batch.y, valid, own_units)
            if self._keeps_classes:
                new = {"predicted": predicted, "targets": batch.targets}
        else:
            self.finite.logical_and_(outputs.isfinite().flatten(1).all(1))
        if self._keeps_scores:
            new |= {"scores": pack.problem.scores(outputs), "targets": batch.targets}
        key = examples.shape[1], task
        if new and key not in self._latest:  # the first call of each shape is never recorded
            self._latest[key] = {name: each.new_empty(each.shape) for name, each in new.items()}
        for name, tensor in new.items():
            self._latest[key][name].copy_(tensor)

    def _outputs(self, x: Tensor, examples: Tensor, task: int) -> Tensor:
        """Returns the method's scores, or those of a baseline that is told the previous row's label."""
        outputs = scores_of(self._pack, x, task)
        if self._from_previous and self._previous_labels:
            problem = type(self._pack.problem)
            outputs = self._from_previous(self._previous_labels(examples), problem, outputs.shape[2])
        return outputs

    def _count(
        self, scores: Tensor, labels: Tensor, valid: Tensor | None, own_units: Tensor | None
    ) -> Tensor:
        """Returns the predicted classes."""
        best, predicted = scores.max(2)
        self.finite.logical_and_(best.isfinite().all(1))
        weights = self._one.expand(labels.shape) if valid is None else valid.long()
        self.counts.scatter_add_(1, labels.add(predicted == labels, alpha=self._classes), weights)
        if own_units is not None:
            right = own_units[scores.mT.index_select(1, own_units).argmax(1)] == labels
            self.counts[:, -1].add_((right if valid is None else right & valid).sum(1))
        return predicted


@torch.no_grad()
def evaluate(
    pack: Pack, split: Split, seen: int, metrics: Sequence[str] | None = None
) -> list[Evaluation | None]:
    """Measures each run once `seen` tasks have begun. A run whose outputs are not finite gets None.

    Args:
        metrics: Names of metrics on scores, or `module:name`. By default, those that the problem always has.
    """
    benchmark, heads = pack.stream.benchmark, pack.model.network.heads
    metrics = ALWAYS[pack.problem.name] if metrics is None else metrics
    tasks, on_scores = evaluated_tasks(pack, seen), [each for each in metrics if each not in _COUNTED]
    if pack.problem.generates:
        return _of_language_models(pack, split, tasks, metrics)
    aware = benchmark.scenario == "class" and benchmark.stream == "split" and len(tasks) == seen
    units = torch.arange(heads.units, device=pack.device)
    pack.recording.note_outside_call()
    is_final = split == "test" and pack.tasks_learned == benchmark.tasks
    quotas = _quotas(pack, tasks, needs_scores=bool(on_scores)) if is_final else []
    examples: list[list[TaskScores]] = [[] for _ in range(pack.runs)]
    if (key := (split, bool(on_scores), is_final)) not in pack.recording.kept:  # a curve's points share one
        pack.recording.kept[key] = _Pass(pack, split, keeps_scores=bool(on_scores), keeps_classes=is_final)
    passes = pack.recording.kept[key]
    finite, counts = passes.finite.fill_(True), passes.counts.new_empty(len(tasks), *passes.counts.shape)
    values: dict[str, list[Row]] = {each: [] for each in on_scores}  # by task, then by run
    for place, task in enumerate(tasks):
        scored = passes.over(task, heads.of_task(units, task) if aware else None)
        counts[place] = passes.counts
        for metric in on_scores:
            values[metric].append(values_of(metric, scored))
        for run, whole in enumerate(passes.by_example(task) if is_final else ()):
            examples[run].append(quotas[run].applied_to(with_jackknife(whole, pack.problem.name, metrics)))
    if not pack.steps_in_task:
        pack.recording.release()
    values |= _from_counts(counts.cpu())

    def row(name: str, run: int) -> Row:
        return as_row([of_task[run] for of_task in values[name]], tasks, benchmark.tasks)

    def evaluation(run: int) -> Evaluation:
        rows = {name_of(each): row(each, run) for each in metrics}
        return Evaluation(rows, row("aware", run) if aware else None, examples[run])

    return [evaluation(run) if is_finite else None for run, is_finite in enumerate(finite.tolist())]


def _of_language_models(
    pack: Pack, split: Split, tasks: range, metrics: Sequence[str]
) -> list[Evaluation | None]:
    def evaluation(found: generation_evaluation.Measured) -> Evaluation:
        rows = {name: as_row(row, tasks, pack.stream.benchmark.tasks) for name, row in found.values.items()}
        return Evaluation(rows, None, found.examples, found.samples)

    pack.recording.note_outside_call()
    return [
        evaluation(each) if each else None
        for each in generation_evaluation.measure(pack, split, tasks, metrics)
    ]


def _quotas(pack: Pack, tasks: range, needs_scores: bool) -> list[Quota]:
    heads = pack.model.network.heads
    outputs = heads.width if heads.scenario == "task" else heads.units
    return [
        Quota.of(sum(sizes[tasks.start : tasks.stop]), outputs, pack.problem.has_classes, needs_scores)
        for sizes in task_sizes(pack, "test")
    ]


def _from_counts(counts: Tensor) -> dict[str, list[Row]]:
    """Returns values by task and run, from counts [tasks, runs, ...] as a `_Pass` leaves them."""
    wrong, right = counts[..., :-1].chunk(2, dim=2)
    examples = wrong + right
    sizes = examples.sum(2).double()
    values = {
        "acc": right.sum(2) / sizes,
        "balanced_acc": mean_recall(right, examples),
        "aware": counts[..., -1] / sizes,
    }
    return {name: list(map(defined, by_task)) for name, by_task in values.items()}


def evaluated_tasks(pack: Pack, seen: int) -> range:
    benchmark = pack.stream.benchmark
    if pack.settings[0].evaluate == "current":
        return range(max(seen - 1, 0), seen)
    # In the class scenario a task's classes have no outputs until it begins.
    return range(seen if benchmark.scenario == "class" else benchmark.tasks)


def as_row(values: Row, tasks: range, length: int) -> Row:
    """Returns the values of these tasks with None for all others."""
    return [None] * tasks.start + values + [None] * (length - tasks.stop)


@torch.no_grad()
def scored_examples(pack: Pack, task: int, split: Split) -> Scored:
    """Returns the pack's scores on a task, in the order of `pack.stream.examples(task, split)`."""
    scored = _Pass(pack, split, keeps_scores=True).over(task)
    if not pack.steps_in_task:
        pack.recording.release()
    assert scored
    return scored


def example_rows(pack: Pack, task: int, split: Split) -> NDArray[np.int64]:
    """Returns [seeds, n]: where the task's examples lie in the dataset's training or test data."""
    return pack.stream.rows_of(pack.stream.examples(task, split), split).cpu().numpy()


def sizes_by_run(pack: Pack, task: int, split: Split) -> list[int]:
    """Returns each run's number of examples in the task."""
    seeds = pack.draws.seeds
    of_seed = dict(zip(seeds.distinct, pack.stream.sizes(task, split), strict=True))
    return [of_seed[seed] for seed in seeds.of_runs]


def task_sizes(pack: Pack, split: Split) -> list[list[int]]:
    """Returns each run's number of examples in each task."""
    by_task = [sizes_by_run(pack, task, split) for task in range(pack.stream.benchmark.tasks)]
    return list(map(list, zip(*by_task, strict=True)))


def chance_rows(pack: Pack, split: Split) -> list[list[float]]:
    """Returns each run's expected accuracy on every task, if it guessed by the training class frequencies."""
    stream = pack.stream

    def shares(task: int, of: Split) -> Tensor:
        examples = stream.examples(task, of)
        own = (examples != PADDING) & (stream.tasks_of(examples, of) == task)
        counts = (
            F.one_hot(stream.places(examples, of), pack.model.network.heads.width) * own[:, :, None]
        ).sum(1)
        return counts.double() / own.sum(1, keepdim=True)

    chance = [(shares(task, "train") * shares(task, split)).sum(1) for task in range(stream.benchmark.tasks)]
    rows: list[list[float]] = pack.draws.seeds.spread(torch.stack(chance, dim=1)).tolist()
    return rows
