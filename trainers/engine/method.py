"""The hooks through which a method shapes the training loop."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from trainers.config.options import Options as BaseOptions, unknown
from trainers.config.train_options import TaskOptions, TrainOptions
from trainers.data.batches import endless, epochs_of
from trainers.data.dataset import DatasetInfo
from trainers.data.splits import TaskSizes
from trainers.data.stream import Batch, Stream
from trainers.draws import Draws
from trainers.engine.class_weights import ClassWeights
from trainers.engine.logs import Logs
from trainers.engine.model import Model
from trainers.engine.optimizers import Optimizer, Pull, ShapeError
from trainers.engine.parts import PartMaker, parameters_in
from trainers.engine.predictor import Predictor
from trainers.engine.python_state import is_users_code
from trainers.engine.recording import Recording, Repeated
from trainers.engine.state import Stateful
from trainers.engine.updates import Descend, UpdateRules
from trainers.models.network import Heads, Network
from trainers.ops.cross_entropy import cross_entropy as cross_entropy  # users import it from here
from trainers.problems import Problem
from trainers.records import Scenario

# The engine calls these helpers too, so a subclass must not reuse their names.
_NOT_TO_OVERRIDE = ("example_weights", "for_each", "log")


class Context:
    """The parts of its pack that a method may use."""

    runs: int
    device: torch.device
    model: Model
    stream: Stream
    problem: Problem
    class_weights: ClassWeights | None
    draws: Draws
    optimizer: Optimizer
    part_optimizers: dict[str, Optimizer]
    rules: UpdateRules
    parts: PartMaker
    logs: Logs
    recording: Recording
    method_options: list[BaseOptions]  # each run's, as they hold in this task
    settings: list[TrainOptions]  # each run's `train` section, as it holds in this task
    train_alike: bool
    trains_first_task: bool
    task: int  # the latest that has begun, which a method on a task-free stream is not told


@dataclass(frozen=True)
class Phase:
    """More training after a task's own steps, in the engine's loop and with a fresh optimizer.

    Args:
        loss: Returns each run's loss on a batch, as the hook `loss` does.
        examples: The numbers of the examples to train on, [runs, n], such as `memory.stored()`. It may be a
            function that returns them, which is called after `begin`.
        train: Overrides of the `train` section, such as `{"epochs": 5, "lr": self.options.rate}`.
            The rate is constant unless this gives a schedule or a warm-up.
        parts: The names of the parts to train. By default all that are not frozen.
        begin: Prepares the phase. A run that resumes within the phase does not call it again.
        weights: Returns the [runs, n] tensor to move, instead of the method's `trained_weights()`.
        batches: Turns batches of examples' numbers into what `loss` gets. By default they are fetched.
        name: Names the random stream that orders the examples.
    """

    loss: Callable[[Any], Tensor]
    examples: Tensor | Callable[[], Tensor]
    train: Mapping[str, Any] = field(default_factory=dict)
    parts: Sequence[str] | None = None
    begin: Callable[[], None] | None = None
    weights: Callable[[], Tensor] | None = None
    batches: Callable[[Iterator[Tensor]], Iterator[Any]] | None = None
    name: str | None = None


class Method(Stateful):
    """Plain fine-tuning, until a subclass overrides some of the hooks.

    One object serves all runs of a pack, so every tensor has a leading axis over runs, and no run's row may
    affect another's. Attributes that a method sets are saved in checkpoints, and an `nn.Parameter` or an
    `nn.Module` among them is trained. Only a loss records gradients.
    """

    name: ClassVar[str] = ""
    results_version: ClassVar[int] = 1  # a built-in method raises it when its results are corrected
    scenarios: ClassVar[tuple[Scenario, ...]] = ("task", "domain", "class")
    """The scenarios that the method serves."""
    needs_classes: ClassVar[str] = ""  # the reason, if it can never serve a problem without classes
    takes_class_weights: ClassVar[bool] = True  # False if it does not learn its labels by `label_loss` alone
    default_outputs: ClassVar[Literal["seen", "all"]] = "seen"
    """The method's default for `train.outputs`."""
    default_model_options: ClassVar[Mapping[str, Any]] = {}
    """Defaults for the keys of `model` that the spec leaves out, as in `{"head": "cosine"}`."""
    needs_disjoint_tasks: ClassVar[bool] = False
    """True makes a spec with `benchmark.overlap` invalid for this method."""
    ends_last_task: ClassVar[bool] = True
    """False skips `end_task` after the last task, if that hook only prepares for the next task."""
    takes_gradient_steps: ClassVar[bool] = True
    """False says that the method ignores the `train` section, so tables leave out a tuned rate."""
    shortens_last_task: ClassVar[bool] = False
    """True says that the last task skips work that only a next task needs. When the stream grows, that task
    is learned again.
    """
    # If true, new output units must follow the old ones when heads grow.
    needs_units_in_place: ClassVar[bool] = False
    makes_one_pass: ClassVar[bool] = False
    """True says that the method sees each example once, whatever `train.epochs` or `train.steps` is."""
    trains_first_task: ClassVar[bool] = False
    """True makes an exception to `takes_gradient_steps` and `makes_one_pass`: if the model has a backbone to
    train, the first task is trained as `train` says."""
    phases_take_momentum: ClassVar[bool] = True
    """True says that a later phase may use SGD, so `train.momentum` has an effect even with Adam."""
    augments: ClassVar[bool] = True
    """False switches off `benchmark.augment` for the method's `batches`."""
    mixes_tasks: ClassVar[bool] = False  # its `training_order` holds examples of earlier tasks too
    runs_the_backbone: ClassVar[bool] = False
    """True says that the method needs a frozen backbone itself, and cannot use its cached features."""
    relative_cost: ClassVar[float] = 1  # a step's cost against fine-tuning; for estimates of the time left
    # A baseline may set this to a static method, which replaces `predict` in a time stream. It gets the
    # previous row's `y`, the problem and the number of active outputs. It returns [runs, batch, outputs].
    predict_from_previous: ClassVar[Any] = None
    exempt: ClassVar[Mapping[str, str]] = {}
    """The clauses of `sweeper check` that do not apply, with reasons: `{"memory": "it is a bound"}`."""
    smallest_model: ClassVar[Mapping[str, Any]] = {}
    """The `model` section for `sweeper check`, as in `{"name": "resnet18", "width": 2}`."""
    smallest_options: ClassVar[Mapping[str, Any]] = {}
    """Options for `sweeper check`, instead of defaults that take too long."""
    smallest_memory: ClassVar[int] = 12
    """The value of the option `memory` in `sweeper check`, whose data has nine classes."""

    problems: ClassVar[tuple[str, ...]] = ("classification",)
    """The problems that the method serves, such as `EVERY_PROBLEM`. A subclass does not inherit it."""
    checkpoints_within_task: ClassVar[bool] = False
    """True promises that the saved attributes are enough to resume after any step. A subclass does not
    inherit it.
    """
    handles_padding: ClassVar[bool] = False
    """True lets seeds whose tasks differ in size share a pack under `train.steps`. The method must then
    handle padding: the rows of `stream.examples` may end in −1, and a batch from `stream.in_order` may have a
    mask `batch.valid`, which is false for padding. A subclass does not inherit it.
    """

    # A step is recorded only if it changes no Python state. These attributes are exempt, as each step sets
    # them before it reads them. So is a `HostCounter`.
    step_attributes: ClassVar[tuple[str, ...]] = ("_Method__context",)
    never_recorded: ClassVar[str] = ""
    """Set it to a reason, such as "it reads the clock", to run all steps eagerly, without recording."""

    class Options(BaseOptions):
        pass

    unsaved: ClassVar[tuple[str, ...]] = (
        "options",
        "model",
        "heads",
        "stream",
        "draws",
        "optimizer",
        "settings",
    )
    """The attributes that checkpoints leave out. They are added to those of the base classes."""
    _never_saved: ClassVar[frozenset[str]] = frozenset({*unsaved, "_Method__context"})

    def __init_subclass__(cls) -> None:
        for promise in {"checkpoints_within_task", "handles_padding"} - vars(cls).keys():
            setattr(cls, promise, False)
        problems = vars(cls).get("problems", Method.problems)
        cls.problems = (problems,) if isinstance(problems, str) else problems
        cls._never_saved = Method._never_saved.union(*(vars(each).get("unsaved", ()) for each in cls.__mro__))

    def __init__(self, pack: Context, options: Any) -> None:
        for name in _NOT_TO_OVERRIDE:
            if getattr(type(self), name) is not getattr(Method, name):
                raise ShapeError(
                    f"{type(self).__name__} defines `{name}`, but `Method` uses that name. Rename it"
                )
        self.__context = pack
        self.options = options  # per-run options are tensors of shape [runs]
        self.model = pack.model
        self.heads = pack.model.network.heads
        self.stream = pack.stream
        self.draws = pack.draws
        self.optimizer = pack.optimizer
        self.settings = pack.settings
        self.task = 0  # the one being learned, from 0; always 0 on a task-free stream
        self.setup()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _PROPERTIES or (
            name in _FUNCTIONS and (isinstance(value, nn.Module) or not callable(value))
        ):
            raise ShapeError(
                f"{type(self).__name__} sets `self.{name}`, but `Method` uses that name. Rename it"
            )
        if isinstance(value, nn.Module | nn.Parameter) and name not in self._never_saved:
            value = self.__context.parts.adopted(value, name)
        super().__setattr__(name, value)

    def state(self) -> dict[str, Any]:
        # A module that was not turned into a part has no tensors to save. A loss function is an example.
        return {
            name: value
            for name, value in vars(self).items()
            if name not in self._never_saved and not isinstance(value, nn.Module)
        }

    def stored_bytes_by_run(self) -> list[int]:
        return [self.stored_bytes()] * self.__context.runs

    # What is known before training.

    @classmethod
    def check(cls, options: Any, network: Network, info: DatasetInfo) -> None:
        """Raises `OptionError(key, problem)` if the method cannot serve this network or this data."""

    @classmethod
    def spec_warning(cls, options: Any, train: TrainOptions, tasks: int) -> str | None:
        """Returns a warning if the settings would make the method look worse than it is.

        It may raise `OptionError` instead, to refuse the spec.
        """
        return None

    @classmethod
    def needs_boundaries(cls, options: Any) -> str | None:
        """Returns None if the method can learn a task-free stream, and otherwise advice for the user."""
        return "Give it a variant with `task_free: false`"

    @classmethod
    def needs_task_count(cls, options: Any, heads: Heads) -> str | None:
        """Returns a reason if training depends on the total number of tasks, so that the stream cannot grow.

        A user's method whose module reads `heads.tasks` or `benchmark.tasks` cannot continue to further tasks
        until it overrides this to return None.
        """
        return None

    @classmethod
    def train_section(cls, train: TrainOptions, options: Any) -> TrainOptions:
        """Returns the `train` section that holds for this method; by default the spec's."""
        return train.one_pass() if cls.makes_one_pass else train

    @classmethod
    def model_section(cls, model: Any, options: Any, tasks: int) -> Any:
        """Returns the spec's `model` section, with what this method adds to it."""
        return model

    @classmethod
    def examples_per_task(cls, sizes: TaskSizes, options: Any) -> list[int]:
        """Returns the number of examples in an epoch of each task. Override it if `batches` changes that."""
        return sizes.examples

    @classmethod
    def phase_steps(cls, task: int, options: Any, train: TrainOptions, sizes: TaskSizes) -> int:
        """Returns the number of steps that `later_phases` takes in a task, for progress and costs."""
        return 0

    @classmethod
    def memory_layout(cls, sizes: TaskSizes, options: Any) -> object:
        """Returns a JSON value that determines the shapes of the method's state.

        Seeds share a pack only if their values are equal.
        """
        return None

    @classmethod
    def state_bytes(cls, options: Any, network: Network) -> int:
        """Returns a run's bytes of state beyond a few copies of the weights. It limits the size of packs."""
        return 0

    @classmethod
    def activation_bytes(cls, options: Any, network: Network, batch_size: int) -> int:
        """Returns a run's bytes of activations outside the trained layers, such as in a prompted encoder."""
        return 0

    @classmethod
    def needs_a_pretrained_model(cls) -> bool:
        return cls.smallest_model.get("name") == "pretrained"

    # The hooks, in the order in which they are called.

    def setup(self) -> None:
        """Creates the method's state. It is called once, and again before a checkpoint is loaded."""

    def begin_task(self) -> None:
        """Prepares for a task. It is called before each task."""

    def trained_weights(self) -> Tensor:
        """Returns the [runs, n] tensor that the optimizer moves, besides the added parts.

        By default it is `self.model.weights`.
        """
        return self.model.weights

    def pull(self) -> Pull | None:
        """Returns a quadratic penalty for this task, or None. It is called before each task.

        The optimizer adds the penalty's gradient after `adjust_gradient`.
        """
        return None

    def path_integral(self) -> Tensor | None:
        """Returns a [runs, n] tensor to which each step of this task adds −gradient · change, or None."""
        return None

    def training_order(self) -> Iterator[Tensor]:
        """Yields the numbers of each step's examples, [seeds or runs, batch]."""
        return in_training_order(self.stream.examples(self.__latest_task()), self.settings[0], self.draws)

    def training_batch(self, examples: Tensor) -> Batch:
        task = None if self.mixes_tasks else self.__latest_task()
        return self.stream.fetch(examples, task, training=self.augments)

    def batches(self) -> Iterator[Batch]:
        """Yields the task's batches; by default shuffled, as `train` says.

        Overriding `training_order` instead is faster, as fetching is then recorded with the step.
        """
        for examples in self.training_order():
            yield self.training_batch(examples)

    def take_steps(self, batch: Batch, descend: Descend) -> None:
        """Trains on one batch.

        Each call of `descend(batch)` runs `loss` and `adjust_gradient`, and steps the optimizer. All calls
        for one batch count as one step of the task.
        """
        descend(batch)

    def loss(self, batch: Batch) -> Tensor:
        """Returns each run's loss, [runs]; by default the problem's. Only this hook records gradients."""
        return self.task_loss(self.model, batch)

    def adjust_gradient(self, gradient: Tensor, batch: Batch) -> None:
        """Changes the [runs, n] gradient of `trained_weights()` in place, in each step."""

    def after_step(self, batch: Batch) -> None:
        """Updates the method's state. It is called last in each step."""

    def later_phases(self) -> Iterable[Phase]:
        """Yields each `Phase` of further training that follows the task's steps."""
        return ()

    def end_task(self) -> None:
        """Finishes a task. It is called after each task, before evaluation."""

    def predict(self, x: Tensor, task: int | None) -> Tensor:
        """Returns scores, [runs, batch, active outputs]. `task` is None outside the task scenario."""
        return self.active(self.model(x), task)

    def predictor(self) -> Predictor:
        """Returns the `Predictor` that is saved for a winner. It must give the same scores as `predict`."""
        return Predictor([self.model])

    # Tools for the hooks.

    @property
    def batch_size(self) -> int:
        """The value of `train.batch_size` in this task."""
        return self.settings[0].batch_size

    @property
    def runs_train_alike(self) -> bool:
        """Whether all runs have the same `train` section, in every task."""
        return self.__context.train_alike

    @property
    def backbone_learns_first_task(self) -> bool:
        """Whether the class asks for `trains_first_task`, and this model has a backbone to train."""
        return self.__context.trains_first_task

    @property
    def problem(self) -> Problem:
        """What is learned. It has the loss of an example, and the forms of distillation and the Fisher."""
        return self.__context.problem

    @property
    def feature_size(self) -> int:
        """The width of the backbone's features."""
        return self.model.network.backbone.feature_size

    @property
    def classes_seen(self) -> int:
        """The number of classes so far, including this task's. They have the first output units."""
        return min(self.heads.classes_before(self.stream.tasks_met(self.__latest_task())), self.heads.units)

    @property
    def old_classes(self) -> int:
        """The number of classes before this task."""
        return min(self.heads.classes_before(self.stream.tasks_met(self.task - 1)), self.heads.units)

    def active(self, outputs: Tensor, task: int | Tensor | None) -> Tensor:
        """Returns the output units that the scenario counts for examples of `task`.

        In a batch of several tasks, narrower heads are padded with −10,000.
        """
        everything = self.settings[0].outputs == "all"
        seen = self.heads.tasks if everything else self.stream.tasks_met(self.__latest_task())
        return self.heads.active(outputs, task, seen)

    def label_loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Returns the problem's loss of the active `outputs`, [runs], under `train.class_weights`."""
        problem, active = self.__context.problem, self.active(outputs, batch.task)
        if (weights := self.example_weights(batch)) is None:
            return problem.loss(active, batch.y)
        return (weights * problem.losses(active, batch.y)).mean(1)

    def example_weights(self, batch: Batch) -> Tensor | None:
        """Returns each example's weight under `train.class_weights`, [runs, batch], or None without any."""
        weights = self.__context.class_weights
        return weights.of(batch.y, batch.task) if weights else None

    def task_loss(self, model: Model, batch: Batch) -> Tensor:
        """Returns `label_loss` of a training pass of `model`, [runs]."""
        return self.label_loss(model(batch.x, training=True), batch)

    def log(self, name: str, value: Tensor | float) -> None:
        """Logs a value, which becomes a curve over the steps. It is [runs], or one number for all runs."""
        if name == "loss":
            raise ShapeError("the engine logs `loss` itself. Give this another name")
        self.__context.logs.add(name, value)

    def for_each(self, kind: str, work: Callable[[Batch], None], batches: Iterable[Batch]) -> None:
        """Calls `work` on each batch. A GPU may replay the calls, so `work` must sum its results in place."""
        foreign = work if is_users_code(getattr(work, "func", work)) else None
        recorded = self.__context.recording.repeated(kind, work, foreign=foreign)
        for batch in batches:
            recorded(batch)
        if isinstance(recorded, Repeated):
            recorded.close()  # now, as the recording's last check needs the state to be unchanged

    def freeze(self, part: str, frozen: bool = True) -> None:
        """Stops training a part, such as "backbone", and keeps it in evaluation mode.

        Unfreezing the backbone or the head resets the model's optimizer.
        """
        for name, parameter in self.__parts_to_change(part).items():
            if parameter is not None:
                parameter.requires_grad_(not frozen)
            elif frozen and name not in self.model.frozen:
                self.model.frozen = [*self.model.frozen, name]
            elif not frozen and name in self.model.frozen:
                self.model.frozen = [each for each in self.model.frozen if each != name]
                self.optimizer.reset()  # Adam has counted steps that the part never took

    def reset_optimizers(self) -> None:
        """Resets momentum and Adam's moments, for the model and for all added parts."""
        for optimizer in [self.optimizer, *self.__context.part_optimizers.values()]:
            optimizer.reset()

    def set_rate_factor(self, part: str, factor: float | Tensor) -> None:
        """Multiplies a part's learning rate from now on, by a number or by [runs]."""
        factors = self.model.weights.new_ones(self.__context.runs) * factor
        self.__context.rules.rate_factors.update(dict.fromkeys(self.__parts_to_change(part), factors))

    def set_update_mask(self, part: str, mask: Tensor | None) -> None:
        """Lets a part's weights move only where the mask, [runs, n], is true. None removes the mask.

        Momentum and decay obey it too. Adam counts steps for the whole part, so a weight that was masked for
        long moves faster at first.
        """
        for name in self.__parts_to_change(part):
            self.__context.rules.masks.pop(name, None)
            if mask is not None:
                self.__context.rules.masks[name] = mask.reshape(len(mask), -1) != 0

    def __parts_to_change(self, part: str) -> dict[str, nn.Parameter | None]:
        self.__context.rules.follow(added_parts(self, self.__context))
        return parts_named(part, self, self.__context)

    def __latest_task(self) -> int:
        return self.__context.task if self.stream.benchmark.task_free else self.task


_PROPERTIES = frozenset(
    name for name, _ in inspect.getmembers(Method, lambda each: isinstance(each, property))
)
_FUNCTIONS = frozenset(name for name, _ in inspect.getmembers(Method, inspect.isroutine))


def added_parts(method: Method, context: Context) -> dict[str, nn.Parameter]:
    """Returns the method's added parts by name. A part with several names appears once, under the first.

    Modules that the method has put in lists or dicts become parts here.
    """
    for name, value in Method.state(method).items():
        vars(method)[name] = context.parts.adopted(value, name)
    found: dict[nn.Parameter, str] = {}
    for name, parameter in parameters_in(Method.state(method)):
        found.setdefault(parameter, f"self.{name}" if name in context.model.network.parts else name)
    return {name: parameter for parameter, name in found.items()}


def parts_named(part: str, method: Method, context: Context) -> dict[str, nn.Parameter | None]:
    """Returns the parts that a name stands for, by their first names. The model's parts map to None.

    The name of a list or a dict stands for all the parts that it holds.
    """
    if not isinstance(part, str):
        raise TypeError('give a part by its name, such as "projector" or "adapters.0"')
    added, of_model = added_parts(method, context), context.model.network.parts
    aliases, prefix = dict(parameters_in(Method.state(method))), f"{part.removeprefix('self.')}."
    meant = {parameter for name, parameter in aliases.items() if f"{name}.".startswith(prefix)}
    if meant and part in of_model:
        raise ValueError(
            f"the model has a `{part}`, and so has the method. Say `model.{part}` or `self.{part}`"
        )
    if (name := part.removeprefix("model.")) in of_model:
        return {name: None}
    if not meant:
        raise ValueError(unknown("part", part, [*of_model, *aliases]))
    return {name: parameter for name, parameter in added.items() if parameter in meant}


def in_training_order(
    examples: Tensor, train: TaskOptions, draws: Draws, purpose: str = "order"
) -> Iterator[Tensor]:
    """Yields a task's batches from [seeds, n]. An epoch's last batch may be short, except under `steps`."""
    if train.steps:
        return islice(endless(examples, train.batch_size, draws, purpose), train.steps)
    return epochs_of(examples, train.epochs or 1, train.batch_size, draws, purpose)
