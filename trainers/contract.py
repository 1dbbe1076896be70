"""The contract that every method must meet. `sweeper check` tests a user's method against it.

Each check trains small runs, by default on the digits, and raises `Violation` with what it found.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor

from trainers.config.options import OptionError, unknown
from trainers.data.dataset import Dataset
from trainers.data.readers.digits import digits_with_targets, load_digits
from trainers.data.readers.made_up_prompts import made_up_prompts
from trainers.data.stream import Batch
from trainers.engine.budget import with_allowances
from trainers.engine.config import Run
from trainers.engine.encoding import Encoding
from trainers.engine.evaluation import evaluate, scores_of
from trainers.engine.loop import learn_next_task
from trainers.engine.method import Method
from trainers.engine.pack import Pack
from trainers.engine.plain.method import PlainAdapter
from trainers.engine.python_state import is_users_code
from trainers.engine.recording import RecordingMismatch
from trainers.engine.saving.checkpoint import restore_checkpoints, save_checkpoints
from trainers.engine.segment import train_segment
from trainers.engine.state import tensors_in
from trainers.methods.registry import find_method
from trainers.metrics.catalog import ALWAYS, BUILT_IN
from trainers.models.language.random_gpt import RANDOM_GPT
from trainers.ops.graphs import recording_as_on_a_gpu
from trainers.ops.numerics import numerics
from trainers.problems import PROBLEMS, Problem
from trainers.records import Scenario, Split
from trainers.sections import config_from_params
from trainers.winner_check import fault_in_winner

_digits, _digits_with_targets = cache(load_digits), cache(digits_with_targets)

# A setting in which regularisers and replay are known to help.
_LEARNABLE = {
    **{
        "benchmark.dataset": "digits",
        "benchmark.stream": "permuted",
        "benchmark.tasks": 3,
        "benchmark.pad": 1,
    },
    **{
        "model.width": 64,
        "train.optimizer": "adam",
        "train.lr": 0.003,
        "train.batch_size": 64,
        "train.steps": 200,
    },
}
# Methods for pretrained models are made for new classes, and a frozen model cannot undo a permutation.
_NEW_CLASSES = {
    **{"benchmark.stream": "split", "benchmark.tasks": 2, "benchmark.pad": 0},
    **{"train.lr": 0.03, "train.batch_size": 32, "train.steps": 40},
}
# A setting so short that rounding errors have no time to grow.
_BRIEF = {
    **{
        "benchmark.stream": "split",
        "benchmark.tasks": 3,
        "benchmark.classes_per_task": 3,
        "benchmark.pad": 0,
    },
    **{"benchmark.train_size": 40, "benchmark.augment": True, "model.dropout": 0.2},
    **{
        "train.optimizer": "sgd",
        "train.lr": 0.02,
        "train.momentum": 0.5,
        "train.batch_size": 16,
        "train.steps": 4,
    },
}
_GENERATING = {
    **{"benchmark.stream": "groups", "model.name": "pretrained", "model.source": RANDOM_GPT.source},
    **{"model.lora.rank": 4, "train.lr": 0.03, "train.batch_size": 8, "train.steps": 30},
}
_LENGTH_KEYS = {"train.epochs", "train.steps", "train.flops"}
_STREAM_KEY_PREFIXES = ("benchmark.group", "benchmark.time", "benchmark.period")
_BRIEF_PHASE = 3  # steps
# Enough for a step to be recorded, checked and replayed.
_REPLAYED_STEPS = 9
_REPLAYED = {"benchmark.tasks": 2, "benchmark.train_size": 144, "train.steps": _REPLAYED_STEPS}
_BATCH_NORM = {"model.name": "resnet18", "model.width": 2}
# What a method's `exempt` can name.
CLAUSES = (
    "packs",
    "divergence",
    "resuming",
    "winner",
    "learning",
    "forgetting",
    "memory",
    "task_identity",
    "batch_norm",
)


class Violation(AssertionError):
    pass


class NotApplicable(Exception):
    pass


@dataclass(frozen=True)
class Subject:
    method: str
    settings: Mapping[str, Any]  # the method's options, and any overrides of the check's own settings
    device: torch.device
    dataset: Dataset = field(default_factory=_digits)  # the dataset that `settings` names

    def __post_init__(self) -> None:
        if self.dataset is _digits() and self.problem.generates:
            object.__setattr__(self, "dataset", made_up_prompts())
        if self.dataset.info.texts and self.problem.generates:
            object.__setattr__(self, "dataset", Encoding(self.run({}).config, self.dataset, Path()).dataset)
        if self.dataset is _digits() and not self.problem.has_classes:
            object.__setattr__(self, "dataset", _digits_with_targets(self.problem.name))

    @property
    def method_class(self) -> type[Method]:
        return find_method(self.method)

    @property
    def problem(self) -> type[Problem]:
        """The problem that the settings name, or else the first that the method supports."""
        name = self.settings.get("benchmark.problem") or next(iter(self.method_class.problems), "")
        if name not in PROBLEMS:
            raise OptionError("benchmark.problem", unknown("problem", name, PROBLEMS))
        return PROBLEMS[name]

    @property
    def scenarios(self) -> list[Scenario]:
        """The scenarios that the method and the problem share. If there are none, validation says why."""
        served = self.method_class.scenarios
        return [each for each in served if each in self.problem.scenarios] or list(self.problem.scenarios)

    def run(self, changes: Mapping[str, Any], seed: int = 0, method: str | None = None) -> Run:
        scenarios, smallest = self.scenarios, self.method_class.smallest_model
        scenario = "domain" if "domain" in scenarios else scenarios[-1]
        params = _LEARNABLE | {"method.name": self.method, "benchmark.scenario": scenario}
        params["benchmark.problem"] = self.problem.name
        if self.method_class.needs_a_pretrained_model():
            params |= self._fit(_NEW_CLASSES) | {"benchmark.scenario": scenarios[-1]}
        params |= {f"method.{key}": value for key, value in self.method_class.smallest_options.items()}
        if not self.dataset.info.images:
            del params["benchmark.pad"]
        model = {f"model.{key}": value for key, value in smallest.items()}
        layers = _GENERATING if self.problem.generates else model, self.settings, self._fit(changes)
        for layer in layers:
            if "model.name" in layer:
                params = {key: value for key, value in params.items() if not key.startswith("model.")}
            if not _LENGTH_KEYS.isdisjoint(layer):
                params = {key: value for key, value in params.items() if key not in _LENGTH_KEYS}
            params |= layer
        if method:  # another method, in the same setting
            params = {key: value for key, value in params.items() if not key.startswith("method.")}
            params["method.name"] = method
        config = config_from_params(params).fitted(self.dataset.info)
        return Run(with_allowances(config, seed, self.dataset, self.device), seed)

    def _fit(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        """Returns a check's changes to the settings, adapted to what this dataset allows."""
        info, fitted = self.dataset.info, dict(changes)
        if self.problem.generates:  # the data's own groups are its tasks
            for key in ("benchmark.stream", "benchmark.classes_per_task", "model.dropout"):
                fitted.pop(key, None)
        elif "benchmark.stream" in changes:
            classes = len(info.class_sizes)
            fitted |= {key: None for key in self.settings if key.startswith(_STREAM_KEY_PREFIXES)}
            fitted["benchmark.classes_per_task"] = min(classes // 3 if classes >= 6 else classes, 3)
            fitted["benchmark.stream"] = "split" if classes >= 6 else "permuted"
        for key in () if info.images else ("benchmark.pad", "benchmark.augment"):
            fitted.pop(key, None)
        return fitted

    def packs_of(self, runs: list[Run]) -> list[list[Run]]:
        return [[run] for run in runs] if issubclass(runs[0].config.method_class, PlainAdapter) else [runs]

    def require(self, clause: str) -> None:
        """Ends the check here if the method says that the clause does not apply to it."""
        if reason := self.method_class.exempt.get(clause):
            raise NotApplicable(reason)

    def brief_runs(self) -> Iterator[list[Run]]:
        """Yields, for each supported scenario, short runs that differ in seed and per-run options."""
        method, benchmark = self.method_class, self.run({}).config.benchmark
        for scenario in (each for each in self.scenarios if not (benchmark.task_free and each == "task")):
            changes = _BRIEF | {"benchmark.scenario": scenario}
            first = self.run(changes)
            changes |= {"model.dropout": 0, "train.lr": 0.03}
            for key, value in first.config.method:
                if method.Options.trait(key, "per_run") and isinstance(value, float):
                    try:
                        method.Options.model_validate(dict(first.config.method) | {key: value * 0.7})
                        changes[f"method.{key}"] = value * 0.7
                    except ValidationError:
                        continue
            yield self.packs_of([first, self.run(changes), replace(first, seed=1)])[0]

    def pack(self, runs: list[Run]) -> Pack:
        pack = Pack(runs, self.dataset, self.device)
        pack.longest_phase = _BRIEF_PHASE
        return pack


def equals_itself_alone(subject: Subject) -> None:
    """A run gives the same result alone and in a pack."""
    subject.require("packs")
    for runs in subject.brief_runs():
        pack = _finish(subject.pack(runs))
        together, logged = _outcome(pack), _logged(pack)
        for index, run in enumerate(runs):
            alone = _finish(subject.pack([run]))
            _require_close(together[index], _outcome(alone)[0], 1e-3, "a run's pack-mates change its outcome")
            for name, values in _logged(alone).items():
                problem = f"a run's pack-mates change what it logs as `{name}`"
                _require_close(logged[name][index], values[0], 1e-2, problem)
        same_seed = _outcome(_finish(subject.pack(runs[:2])))
        _require_close(together[:2], same_seed, 1e-3, "sharing batches changes a run's outcome")
    # A user's method need not be recordable, but must be right if it is recorded.
    if is_users_code(subject.method_class):
        with suppress(NotApplicable):
            replays_as_it_runs_eagerly(subject)


def is_unharmed_by_a_diverged_pack_mate(subject: Subject) -> None:
    """NaN in one run does not affect the others."""
    subject.require("divergence")
    runs = next(subject.brief_runs())
    poisoned = subject.pack(runs)
    poisoned.method.trained_weights()[1] = torch.nan
    calm, wild = _outcome(_finish(subject.pack(runs))), _outcome(_finish(poisoned))
    _require_close(calm[::2], wild[::2], _rounding(subject), "one run's NaN reaches the others")


def resumes_exactly(subject: Subject) -> None:
    """Resuming between tasks, or loading the winner, gives the model that was scored."""
    finished = [(runs, _finish(subject.pack(runs))) for runs in subject.brief_runs()]
    outcomes = [_outcome(pack) for _, pack in finished]
    for runs, pack in () if "winner" in subject.method_class.exempt else finished:
        if fault := fault_in_winner(pack, runs, subject.dataset):
            raise Violation(fault)
    subject.require("resuming")
    for (runs, _), whole in zip(finished, outcomes, strict=True):
        pack = subject.pack(runs)
        while pack.tasks_learned < pack.stream.benchmark.tasks:
            list(learn_next_task(pack))
            if pack.tasks_learned == 1 and runs[1:]:
                repacked = _resumed(subject, pack, runs, slice(1, None))
            pack = _resumed(subject, pack, runs)
        _require_close(
            _outcome(pack), whole, _rounding(subject), "some of its state is not in the checkpoint"
        )
        if "packs" not in subject.method_class.exempt:
            _require_close(_outcome(_finish(repacked)), whole[1:], 1e-3, "it cannot resume in another pack")


def resumes_within_a_task(subject: Subject) -> None:
    """Resuming after any step gives the result of an uninterrupted run."""
    for runs in subject.brief_runs():
        pack = subject.pack(runs)
        while pack.tasks_learned < pack.stream.benchmark.tasks:
            next(learn_next_task(pack), None)
            pack = _resumed(subject, pack, runs)
        problem = "within a task, some of its state is not in the checkpoint"
        _require_close(_outcome(pack), _outcome(_finish(subject.pack(runs))), _rounding(subject), problem)


def plans_its_phases(subject: Subject) -> None:
    """Its phases take the steps that `phase_steps` says, by which progress and costs are counted."""
    run = subject.run(_BRIEF | {"benchmark.tasks": 2})
    pack = Pack([run], subject.dataset, subject.device)
    for task, planned in enumerate(run.config.steps_by_task(subject.dataset.info, run.seed)):
        if (taken := len(list(learn_next_task(pack)))) != planned:
            raise Violation(
                f"task {task} takes {taken} steps, its phases included, and {planned} are planned"
            )


def learns_and_forgets_less_than_naive(subject: Subject) -> None:
    """It learns each new task, and forgets less than `naive`."""
    subject.require("learning")
    runs = [subject.run({}, seed) for seed in range(3)]
    naive = subject.run({}, method="naive").config
    # The metric is accuracy, R² or average precision. Generation uses exp(−nll), which is a probability.
    always = ALWAYS[subject.problem.name]
    metric = next((name for name in always if BUILT_IN[name].higher_is_better), always[0])

    def measure(of: list[Run]) -> tuple[float, float]:
        ends = [train_segment(pack, subject.dataset, subject.device) for pack in subject.packs_of(of)]
        records = [record for end in ends for record in end.records]
        if any(record["diverged_in"] is not None for record in records):
            raise Violation("it diverges")
        scores = [record["val"] or record["test"] for record in records]
        matrices: list[Any] = [
            each["matrix"] if metric == "acc" else each["matrices"][metric] for each in scores
        ]
        if subject.problem.generates:
            matrices = [torch.tensor(each).neg().exp().tolist() for each in matrices]
        tasks = range(len(matrices[0]))
        learned = min(fmean(matrix[task][task] for matrix in matrices) for task in tasks)
        return learned, fmean(
            matrix[task][task] - matrix[-1][task] for matrix in matrices for task in tasks[:-1]
        )

    by_naive = cache(lambda: measure([Run(naive, run.seed) for run in runs]))
    learned, lost = measure(runs)
    # Other data may be harder than the digits, of which `naive` learns nearly all.
    if learned < 0.7 and learned < 0.7 * (1 if subject.dataset is _digits() else by_naive()[0]):
        raise Violation(f"on one of the tasks it reaches only {learned:.0%}, and naive {by_naive()[0]:.0%}")
    if "forgetting" in subject.method_class.exempt:
        return
    if (lost_by_naive := by_naive()[1]) < 0.01:
        raise NotApplicable("it learns, but in this setting not even naive forgets")
    if lost >= lost_by_naive:
        what = {"acc": "accuracy", "nll": "probability"}.get(metric, metric)
        raise Violation(f"it loses {lost:.1%} of {what} on earlier tasks, and naive {lost_by_naive:.1%}")


def reads_the_past_only_through_its_memory(subject: Subject) -> None:
    """It reads other tasks' data only through its memory, and stores at most `memory` examples."""
    subject.require("memory")
    has_memory = "memory" in subject.method_class.Options.model_fields
    allowed = subject.method_class.smallest_memory if has_memory else 0
    budget = {"method.memory": allowed} if has_memory else {}
    if "memory_per_class" in subject.method_class.Options.model_fields and (
        not has_memory or "method.memory_per_class" in subject.settings
    ):
        allowed, budget = 2 * 9, {"method.memory_per_class": 2}
    # Padding gives inputs an unusual size, so that `_inputs_kept` cannot mistake other tensors for them.
    changes = _BRIEF | {"benchmark.pad": 1} | budget
    pack = subject.pack([subject.run(changes)])
    fetch, read = pack.stream.fetch, set[int]()

    def watched(
        examples: Tensor, task: int | None = None, split: Split = "train", training: bool = False
    ) -> Batch:
        if split != "train":
            raise Violation(f"it reads {split} data while it learns")
        read.update(examples.flatten().tolist())
        return fetch(examples, task, split, training)

    pack.stream.fetch = watched  # type: ignore[method-assign]
    for task in range(pack.stream.benchmark.tasks):
        kept = [each.flatten().tolist() for each in tensors_in(pack.method) if not each.is_floating_point()]
        read.clear()
        list(learn_next_task(pack))
        foreign = read - set(pack.stream.examples(task)[0].tolist())
        if len(foreign) > allowed:
            raise Violation(
                f"in task {task} it reads {len(foreign)} examples of other tasks, and may keep {allowed}"
            )
        if foreign - {example for numbers in kept for example in numbers}:
            raise Violation(f"in task {task} it reads examples of other tasks that it had not stored")
        if (copies := _inputs_kept(pack)) > allowed:
            raise Violation(f"after task {task} it holds copies of {copies} inputs, and may keep {allowed}")


def needs_no_task_identity(subject: Subject) -> None:
    """Outside the task scenario, it has no task identity at test time, not even from the batch."""
    subject.require("task_identity")
    if subject.problem.generates:
        raise NotApplicable("a language model is scored through its `predictor`, which is told no task")
    packs = [
        subject.pack(runs) for runs in subject.brief_runs() if runs[0].config.benchmark.scenario != "task"
    ]
    if not packs:
        raise NotApplicable("it serves the task scenario only")
    for pack in map(_finish, packs):
        inputs = _test_inputs(pack)
        by_task = torch.cat([scores_of(pack, x, 0) for x in inputs], dim=1)
        mixed = scores_of(pack, torch.cat(inputs, dim=1), 0)
        _require_close(
            by_task, mixed, 1e-4, "its predictions depend on which examples are evaluated together"
        )


def leaves_batch_norm_alone(subject: Subject) -> None:
    """Evaluation and importance passes leave BatchNorm's statistics and modes untouched."""
    subject.require("batch_norm")
    short = _BRIEF | {"benchmark.tasks": 2}
    try:
        as_it_is = subject.method_class.smallest_model or not subject.dataset.info.images
        runs = [subject.run(short if as_it_is else short | _BATCH_NORM)]
        if (
            not runs[0].config.network(subject.dataset.info).statistics_size
            and runs[0].config.model_name == "mlp"
        ):
            runs = [subject.run(short | {"model.batch_norm": True})]
    except OptionError as refusal:
        raise NotApplicable(str(refusal)) from refusal
    watched = subject.pack(runs)
    if not watched.model.statistics.numel():
        raise NotApplicable("its smallest model has no BatchNorm")
    for task in range(2):
        for _ in learn_next_task(watched):
            evaluate(watched, "val", task + 1)
            last_step = watched.model.copy()
        # A method that replaces the weights at a task's end has to estimate statistics for the new ones.
        if torch.equal(last_step.weights, watched.model.weights):
            _require_close(
                last_step.statistics, watched.model.statistics, 0, "`end_task` changes the statistics"
            )
    unwatched = _outcome(_finish(subject.pack(runs)))
    _require_close(_outcome(watched), unwatched, _rounding(subject), "evaluating it changes its outcome")


def replays_as_it_runs_eagerly(subject: Subject) -> None:
    """Its recorded steps and evaluations equal eager ones."""
    method = subject.method_class
    if method.never_recorded:
        raise NotApplicable(f"it is never recorded, as {method.never_recorded}")
    if subject.problem.generates:
        raise NotApplicable("a language model's steps are never recorded, as their shapes follow the texts")
    sizes = {"method.memory": method.smallest_memory} if "memory" in method.Options.model_fields else {}
    run = subject.run(_BRIEF | _REPLAYED | ({} if "method.memory_per_class" in subject.settings else sizes))
    outcomes = []
    for recording in (False, True):
        with recording_as_on_a_gpu():
            pack = Pack([run, run, replace(run, seed=1)], subject.dataset, subject.device)
            pack.recording.wanted, pack.longest_phase = recording, _REPLAYED_STEPS
            try:
                # Evaluations between two steps share their recording, so the later ones are replayed.
                rows = [
                    evaluate(pack, "test", task + 1)
                    for task in range(2)
                    for _ in learn_next_task(pack)
                    for _ in range(3 if task and pack.steps_in_task == _REPLAYED_STEPS - 2 else 0)
                ]
            except RecordingMismatch as mismatch:
                raise Violation(str(mismatch)) from mismatch
            outcomes.append((_outcome(pack), rows))
    (eager, eager_rows), (replayed, rows) = outcomes
    _require_close(replayed, eager, _rounding(subject), "recording its steps changes its outcome")
    if rows != eager_rows and not _rounding(subject):
        raise Violation("recording its evaluations changes its accuracy")
    if not pack.recording.replays["training steps"]:
        problem = (
            f"no step was replayed, as {pack.recording.obstacles.get('training steps', 'it takes too few')}"
        )
        # A user's method need not be recordable. It is then only slower on a GPU.
        is_users = is_users_code(method) or ":" in run.config.model_name
        raise NotApplicable(problem) if is_users else Violation(problem)


CHECKS: list[Callable[[Subject], None]] = [
    equals_itself_alone,
    is_unharmed_by_a_diverged_pack_mate,
    resumes_exactly,
    learns_and_forgets_less_than_naive,
    reads_the_past_only_through_its_memory,
    needs_no_task_identity,
    leaves_batch_norm_alone,
]


def checks_for(method: type[Method]) -> list[Callable[[Subject], None]]:
    """Returns the checks for all methods, and the checks of the features that this method uses."""
    for clause in method.exempt.keys() - set(CLAUSES):
        raise ValueError(f"`exempt`: {unknown('clause', clause, CLAUSES)}")
    further = {
        resumes_within_a_task: method.checkpoints_within_task,
        plans_its_phases: method.later_phases is not Method.later_phases,
        replays_as_it_runs_eagerly: not (is_users_code(method) or issubclass(method, PlainAdapter)),
    }
    return CHECKS + [check for check, applies in further.items() if applies]


def apply(check: Callable[[Subject], None], subject: Subject) -> None:
    with numerics(subject.device), torch.no_grad():
        check(subject)


def _resumed(subject: Subject, pack: Pack, runs: list[Run], chosen: slice = slice(None)) -> Pack:
    no_records: list[Any] = [None] * len(runs)
    resumed = subject.pack(runs[chosen])
    restore_checkpoints(resumed, save_checkpoints(pack, no_records)[chosen])
    return resumed


def _finish(pack: Pack) -> Pack:
    while pack.tasks_learned < pack.stream.benchmark.tasks:
        list(learn_next_task(pack))
    return pack


def _inputs_kept(pack: Pack) -> int:
    """Counts the tensors of an input's shape, flattened or not, that the method holds for a run."""
    # Without layers, inputs look like features, such as class means.
    if not pack.model.network.backbone.layers:
        return 0
    shape, size = pack.stream.shape, math.prod(pack.stream.shape)
    return sum(
        each[0].numel() // size
        for each in tensors_in(pack.method)
        if each.shape[1:][-len(shape) :] == shape or each.shape[2:][-1:] == (size,)
    )


def _test_inputs(pack: Pack) -> list[Tensor]:
    return [
        next(pack.stream.in_order(task, "test", limit=8)).x for task in range(pack.stream.benchmark.tasks)
    ]


def _outcome(pack: Pack) -> Tensor:
    """Returns [runs, n]: the trained weights, and the scores of some examples of each task."""
    scores = [scores_of(pack, x, task) for task, x in enumerate(_test_inputs(pack))]
    tensors = [pack.method.trained_weights(), *pack.added.values(), *scores]
    return torch.cat([each.reshape(pack.runs, each[0].numel()) for each in tensors], dim=1)


def _logged(pack: Pack) -> dict[str, Tensor]:
    """Returns the last value logged under each name, as [runs]."""
    return {
        name: torch.tensor([each["value"] or 0.0 for each in points]) for name, points in pack.logs.take()
    }


def _rounding(subject: Subject) -> float:
    """Returns the tolerance for comparing equal runs. A GPU may add in a different order each time."""
    return 0 if subject.device.type == "cpu" else 1e-3


def _require_close(first: Tensor, second: Tensor, tolerance: float, otherwise: str) -> None:
    if not torch.allclose(first, second, atol=tolerance / 10, rtol=tolerance):
        raise Violation(f"{otherwise} (by up to {(first - second).abs().max():.2g})")
