"""Turns `train.flops` into each task's number of steps, by measuring a short trial of the method.

A schedule needs a task's length in advance, and the budget also covers work after the steps, such as an
importance pass. So a trial run learns each task for a few steps, and does all that other work. The cost of
further steps is extrapolated.
"""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import torch

from trainers.config.options import OptionError
from trainers.data.dataset import Dataset
from trainers.data.splits import TaskSizes
from trainers.engine.config import Allowance, Config, Run
from trainers.engine.loop import learn_next_task
from trainers.engine.method import Method
from trainers.engine.optimizers import ShapeError
from trainers.engine.pack import Pack
from trainers.engine.plain.method import PlainAdapter
from trainers.engine.state import Stateful, tensors_in
from trainers.seeds import global_seed

_FIRST_TRIAL, _GROWTH = 4, 4  # the steps of a task's first trial, and the factor for each further one
_MOST_STEPS = 10**9
_TOLERANCE = 0.01  # how far a task's cost may differ from the prediction, as a share of its budget
_planned: dict[tuple[object, ...], tuple[Allowance, ...]] = {}


def with_allowances(config: Config, seed: int, dataset: Dataset, device: torch.device) -> Config:
    """Returns the configuration with its steps fixed. Raises `OptionError` if the budget cannot be kept."""
    if not config.train.has_budget:
        return config
    info = dataset.info
    key = config.pack_key(info, seed), repr(info), config.method_class, config.network(info).backbone
    if key not in _planned:
        with global_seed(0, device), torch.no_grad():  # the real run must not notice the trial
            _planned[key] = _Planner(Run(replace(config, allowances=()), seed), dataset, device).plan()
    return replace(config, allowances=_planned[key])


def require_kept(config: Config, task: int, spent: int) -> None:
    """Raises if a task did not cost what the trial predicted."""
    budget, predicted = config.train.at_task(task).flops, config.allowances[task].flops
    if budget and abs(spent - predicted) > _TOLERANCE * budget:
        raise ShapeError(
            f"{config.method_name} cannot keep to train.flops: task {task} took {spent:.3g} operations, "
            f"but its first steps predicted {predicted:.3g}. Its steps differ in cost, so use train.steps"
        )


@dataclass
class _Trial:
    """What one task of a few steps cost."""

    up_to_step: list[int] = field(default_factory=list)  # operations since the task began
    stored_bytes: list[int] = field(default_factory=list)  # after each step
    up_to_phase_step: list[int] = field(default_factory=list)  # likewise, in the later phases
    total: int = 0

    @property
    def steps(self) -> int:
        return len(self.up_to_step)

    @property
    def step_flops(self) -> int:
        return _last_increase([0, *self.up_to_step])

    @property
    def has_settled(self) -> bool:
        """Whether further steps will cost the same. They may not while a memory is filling."""
        return (
            self.steps >= _FIRST_TRIAL
            and self.step_flops == _last_increase(self.up_to_step[:-1])
            and len(set(self.stored_bytes[1 - _FIRST_TRIAL :])) == 1
        )

    def cost(self, phase_steps: Callable[[int], int], steps: int) -> int:
        """Predicts the operations of the task with so many steps. Later phases may grow with them."""
        own = self.up_to_step[min(steps, self.steps) - 1] + max(steps - self.steps, 0) * self.step_flops
        phase_step_flops = _last_increase([self.up_to_step[-1], *self.up_to_phase_step])
        more_phase_steps = phase_steps(steps) - phase_steps(self.steps)
        return own + self.total - self.up_to_step[-1] + more_phase_steps * phase_step_flops


def _held_bytes(method: Method) -> int:
    """Returns the bytes in a method's state. Its own `stored_bytes` may fail within a task."""
    if isinstance(method, PlainAdapter):
        return method.stored_bytes()
    return sum(
        value.stored_bytes()
        if isinstance(value, Stateful)
        else sum(each.nbytes for each in tensors_in(value))
        for value in Method.state(method).values()
    )


def _last_increase(totals: list[int]) -> int:
    return totals[-1] - totals[-2] if totals[1:] else 0


class _Planner:
    def __init__(self, run: Run, dataset: Dataset, device: torch.device) -> None:
        self._config = config = run.config
        self._new_pack = partial(Pack, [run], dataset, device, recording=False)
        self._sizes = TaskSizes(config.benchmark, dataset.info, run.seed)
        self._examples = config.method_class.examples_per_task(self._sizes, config.method)
        # The steps of each task's latest trial.
        self._lengths: list[int | None] = [None] * config.benchmark.tasks
        self._pack = self._new_pack()

    def plan(self) -> tuple[Allowance, ...]:
        return tuple(self._allowance(task) for task in range(len(self._lengths)))

    def _allowance(self, task: int) -> Allowance:
        train = self._config.train_at(task)
        if train.flops and (train.epochs or train.steps):  # the method has fixed the length itself
            total = self._try(task, None).total
            self._require_budget(task, total, "its fixed amount of training")
            return Allowance(None, total)
        # A task without a budget is tried too, for the state that it leaves to the next.
        most = _MOST_STEPS if train.flops else max(train.steps_for(self._examples[task]), 1)
        length = min(_FIRST_TRIAL, most)
        while True:
            trial = self._try(task, length)
            cost = partial(trial.cost, partial(self._phase_steps, task))
            steps = most
            if train.flops:
                self._require_budget(task, cost(1), "one step and its other work")
                steps = bisect_right(range(1, most + 1), train.flops, key=cost)
                if steps == _MOST_STEPS:  # its steps are free, as when nothing is left to train
                    steps = length
            if steps == length or (steps > length and trial.has_settled):
                return Allowance(steps if train.flops else None, cost(steps))
            if steps < length:
                most = length - 1
            length = min(steps, _GROWTH * length)

    def _phase_steps(self, task: int, steps: int) -> int:
        config = self._config
        train = config.train.at_task(task).changed({"steps": steps})
        return config.method_class.phase_steps(task, config.method, train, self._sizes)

    def _require_budget(self, task: int, needed: int, what: str) -> None:
        train, name = self._config.train, self._config.method_name
        if needed > (budget := train.at_task(task).flops or 0):
            key = "train.first_task.flops" if train.first_task.flops and not task else "train.flops"
            problem = f"{name} needs {needed:.3g} operations in task {task} for {what}, and has {budget:.3g}"
            raise OptionError(key, f"{problem}. Raise the budget, or make the method cheaper")

    def _try(self, task: int, steps: int | None) -> _Trial:
        self._lengths[task] = steps
        if self._pack.tasks_learned > task:  # this task has been tried with another length
            self._pack = self._new_pack()
            for _ in range(task):
                self._learn()
        trial = self._learn()
        if steps and trial.steps != steps:
            problem = f"{self._config.method_name} took {trial.steps} steps where it was given {steps}"
            raise OptionError("train.flops", f"{problem}, so it cannot keep to a budget. Use train.epochs")
        return trial

    def _learn(self) -> _Trial:
        pack, trial = self._pack, _Trial()
        pack.configs = [replace(self._config, allowances=tuple(Allowance(each, 0) for each in self._lengths))]

        def note_step() -> None:
            trial.total += pack.meter.take_flops()[0]
            if pack.phase:
                trial.up_to_phase_step.append(trial.total)
            else:
                trial.up_to_step.append(trial.total)
                trial.stored_bytes.append(_held_bytes(pack.method))

        for _ in learn_next_task(pack, note_step):
            note_step()
        trial.total += pack.meter.take_flops()[0]
        return trial
