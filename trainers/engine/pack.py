"""Runs of one shape, stacked to be trained together."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, cast

import torch
from torch import Tensor, nn

from trainers.config.options import Options
from trainers.data.benchmark import Benchmark
from trainers.data.dataset import Dataset, Moments
from trainers.data.stream import Stream
from trainers.draws import Draws
from trainers.engine.class_weights import ClassWeights
from trainers.engine.config import Run
from trainers.engine.logs import Logs, steps_per_point
from trainers.engine.meter import Meter
from trainers.engine.method import Context, added_parts
from trainers.engine.model import Fill, Model
from trainers.engine.optimizers import Optimizer, ShapeError
from trainers.engine.parts import PartMaker
from trainers.engine.pass_limits import pass_limits
from trainers.engine.predictor import Predictor
from trainers.engine.python_state import is_users_code
from trainers.engine.recording import Recording
from trainers.engine.start.weights import Start
from trainers.engine.state import Stateful, tensors_in
from trainers.engine.updates import UpdateRules
from trainers.layers.base import Forward
from trainers.models.language.backbone import Generative, Result
from trainers.models.language.model import LanguageModel
from trainers.models.network import Network
from trainers.seeds import Seeds


class Pack(Context, Stateful):
    saved = (
        *("model", "optimizer", "method", "rules", "part_optimizers", "phase_optimizers"),
        *("tasks_learned", "steps_taken", "phase", "steps_in_phase", "steps_in_task"),
    )

    def __init__(
        self,
        runs: Sequence[Run],
        dataset: Dataset,
        device: torch.device,
        recording: bool = True,
        draws_on: torch.device | None = None,
    ) -> None:
        """Builds the pack. Without `recording`, all steps are eager. `draws_on` is the device of `Draws`."""
        if len({run.config.pack_key(dataset.info, run.seed) for run in runs}) != 1:
            raise ValueError("the runs of a pack may differ only in their seeds and per-run options")
        self.configs = [run.config for run in runs]
        config, benchmark = self.configs[0], self.configs[0].benchmark
        self.runs, self.device, self.info = len(runs), device, dataset.info
        self.draws = Draws(Seeds([run.seed for run in runs], device), draws_on)
        self.stream, moments = self._open(benchmark, dataset)
        self.problem = self.stream.problem
        network, start = config.network(dataset.info), self._start(runs, dataset)
        self.problem.read_outputs_of(network.backbone)
        fill = partial(_fill, network, [each.model for each in self.configs], start)
        limits = pass_limits(config.train, network)
        self.model = Model(network, self.draws, moments, config.train.precision == "bf16", limits, fill)
        self.class_weights = None
        if config.train.class_weights == "balanced":
            self.class_weights = ClassWeights(self.stream, self.model.network.heads, self.draws.seeds)
        self.settings, self.train_alike = [], all(each.train == config.train for each in self.configs)
        self.trains_first_task = config.trains_first_task
        self._options: dict[str, Any] = {}
        self.options_read: set[str] = set()  # the options that the method has read so far
        self.rules, self.parts = UpdateRules(), PartMaker(self.draws)
        self.logs, self.meter = Logs(self.runs, device), Meter(self.runs)
        has_users_code = is_users_code(config.method_class) or self.model.network.backbone.opaque
        name = f"{config.method_name} on {config.model_name}"
        # A language model's shapes follow each batch's texts.
        recording &= not (config.method_class.never_recorded or self.problem.generates)
        self.recording = Recording(device, recording, name, self._reachable_objects, has_users_code)
        self.take_settings_of(0)
        self.optimizer = Optimizer(self.settings, device)
        self.part_optimizers: dict[str, Optimizer] = {}
        self.phase_optimizers: dict[str, Optimizer] = {}  # within a later phase
        self.added: dict[str, nn.Parameter] = {}
        self.learned_features: dict[str, torch.Tensor] = {}  # for `cka`: features at each task's end

        self.tasks_learned = 0
        self.steps_taken = 0  # in all tasks, without later phases: what learning curves count
        self.phase = self.steps_in_phase = self.steps_in_task = 0  # all 0 between tasks
        self.longest_phase: int | None = None  # limits the steps of later phases, for quick checks
        with self.hook("setup", None):
            self.method = config.method_class(self, PackOptions(self._options, self.options_read))
        for key in (
            key
            for key in self.options_read
            if any(key in each.method.values_per_task for each in self.configs)
        ):
            raise ShapeError(f"`{key}` has a value per task, but `setup` reads it. Read it in `begin_task`")

    def _open(self, benchmark: Benchmark, dataset: Dataset) -> tuple[Stream, Moments | None]:
        """Returns the stream, and the moments by which the model standardises images."""
        moments = benchmark.moments(dataset, self.draws.seeds.distinct[0]) if dataset.info.images else None
        return Stream(benchmark, dataset, self.draws), moments

    def _start(self, runs: Sequence[Run], dataset: Dataset) -> Fill | None:
        config = runs[0].config
        return Start(config, dataset, [run.seed for run in runs]).fill if config.init else None

    def on_language_model(self, run: int, function: Callable[[LanguageModel], Result]) -> Result:
        """Calls `function` on an ordinary language model with this run's current weights."""
        predictor, network = self.method.predictor(), self.model.network
        if type(predictor) is not Predictor or len(predictor.models) != 1:
            raise ShapeError("in generation, `predictor` must return a plain Predictor with one model")
        [model], backbone = predictor.models, cast(Generative, network.backbone)
        tensors = Forward(network.split(model.weights), network.split_statistics(model.statistics))
        return backbone.on_one_run(function, tensors, run)

    def count_classes(self) -> None:
        """Sets the class weights for the task that has begun."""
        if self.class_weights:
            held = vars(self.method).values()
            memory = next(
                (each.examples for each in held if getattr(type(each), "balances_classes", False)), None
            )
            self.class_weights.count(self.task, memory, self.method.mixes_tasks)

    def _reachable_objects(self) -> dict[str, Any]:
        """Returns the objects whose Python state a step could change."""
        return {
            "self": getattr(self, "method", None),
            "model": self.model,
            "layers": self.model.network.layers,
            "optimizers": [self.optimizer, self.part_optimizers, self.phase_optimizers],
            "rules": self.rules,
            "logs": self.logs.open,
        }

    def all_optimizers(self) -> list[Optimizer]:
        """Returns the engine's optimizers, and those that the method keeps as attributes."""
        own = [self.optimizer, *self.part_optimizers.values(), *self.phase_optimizers.values()]
        held = [each for each in vars(self.method).values() if isinstance(each, Optimizer)]
        return list(dict.fromkeys(own + held))

    def take_settings_of(self, task: int) -> None:
        self.task = task
        self.settings[:] = [each.train_in(task) for each in self.configs]
        self.method_options = [each.method.at_task(task) for each in self.configs]
        self._options.update(_stacked(self.method_options, self.device))
        backbone = self.model.network.backbone
        self.model.set_dropout([backbone.engine_dropout(each.model.at_task(task)) for each in self.configs])

    @cached_property
    def planned_steps(self) -> list[int]:
        """The number of steps in each task, without later phases."""
        return self.configs[0].steps_by_task(self.info, self.draws.seeds.distinct[0], with_phases=False)

    @cached_property
    def log_every(self) -> list[int]:
        return [steps_per_point(steps, len(self.planned_steps)) for steps in self.planned_steps]

    def begin_step(self) -> None:
        """Closes a log point if one is due. Doing so before a step lets the last point include `end_task`."""
        if self.steps_in_task and self.steps_in_task % self.log_every[self.tasks_learned] == 0:
            self.logs.close(self.steps_taken)

    @contextmanager
    def hook(self, name: str, task: int | None) -> Iterator[None]:
        """Wraps a hook that may add parts, and gives each new part its own optimizer."""
        with self.parts.within_hook(name, task):
            yield
            optimizers = {id(self.added[name]): each for name, each in self.part_optimizers.items()}
            added = added_parts(self.method, self)
        self.part_optimizers = {
            name: optimizers.get(id(each)) or Optimizer(self.settings, self.device)
            for name, each in added.items()
        }
        self.added = added
        self.rules.follow(added)

    def state(self) -> dict[str, Any]:
        within = self.steps_in_task
        return super().state() | {
            **({"learned_features": self.learned_features} if self.learned_features else {}),
            "draws": self.draws.state() if within else {},
            "logs": dict(self.logs.open) if within else {},
        }

    def load_state(self, state: dict[str, Any]) -> None:
        self.draws.begin_task(state["tasks_learned"])
        self.draws.load_state(state.pop("draws"))
        self.logs.open = state.pop("logs", {})
        super().load_state(state)
        self.take_settings_of(self.tasks_learned - (not self.steps_in_task))
        self.added = self.rules.added = added_parts(self.method, self)
        self.part_optimizers = {
            name: self.part_optimizers.get(name) or Optimizer(self.settings, self.device)
            for name in self.added
        }
        if self.class_weights and self.steps_in_task:
            self.count_classes()
            self.class_weights.were_used = True  # the steps before the checkpoint cannot be checked

    def finite_runs(self) -> list[bool]:
        """Returns, for each run, whether its weights are finite and its state has no NaN."""
        finite = self.method.trained_weights().isfinite().all(1)
        for tensor in tensors_in([self.model, self.method]):
            finite &= ~tensor.isnan()[..., None].flatten(1).any(1)
        return finite.tolist()


class PackOptions:
    """A method's options, with per-run options as tensors of shape [runs].

    Its own attributes are private, so that they cannot collide with an option's name.
    """

    def __init__(self, values: dict[str, Any], read: set[str]) -> None:
        self.__values, self.__read = values, read

    def __repr__(self) -> str:
        return f"Options({', '.join(f'{name}={value}' for name, value in self.__values.items())})"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self.__values:
            raise AttributeError(f"the method has no option `{name}`")
        self.__read.add(name)
        return self.__values[name]


def _fill(
    network: Network, options: list[Any], start: Fill | None, weights: Tensor, statistics: Tensor, member: int
) -> None:
    if start:
        start(weights, statistics, member)
    network.backbone.take_options(options, network.split(weights), network.split_statistics(statistics))


def _stacked(options: Sequence[Options], device: torch.device) -> dict[str, Any]:
    values = dict(options[0])
    for key in values.keys() - options[0].shared().keys():
        values[key] = torch.tensor([getattr(run, key) for run in options], device=device)
    return values
