"""Methods in plain PyTorch, which own their optimizer and their loop, and train one run at a time."""

import inspect
import pickle
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, RandomSampler

from trainers import flops
from trainers.data.dataset import DatasetInfo
from trainers.engine.idle_heads import must_spare_heads, sparing_idle_heads
from trainers.engine.method import Method
from trainers.engine.optimizers import ShapeError, adam_constants
from trainers.engine.plain import checks as plain_checks, pickling
from trainers.engine.plain.attribute_reads import attributes_read
from trainers.engine.plain.parts import CountedLoader, PlainNetwork, TaskData, evaluation_mode, modules_in
from trainers.engine.torch_optimizers import arguments_for, optimizer_class
from trainers.files.signing import current_trust
from trainers.files.tensor_file import as_bytes, as_tensor
from trainers.models.network import Network
from trainers.records import Scenario
from trainers.seeds import all_global_seeds, draw_seed, generator, global_seed
from trainers.torch_private import count_forward_hooks, own_tensors

# The declarations that a plain method shares with `Method`.
_DECLARATIONS = (
    *("Options", "problems", "scenarios", "default_outputs", "needs_disjoint_tasks", "relative_cost"),
    *("smallest_model", "smallest_options", "__doc__", "__module__"),
)
_ENGINE_ATTRIBUTES = ("options", "train", "log", "device", "task", "classes_seen", "_PlainMethod__label_loss")


class PlainMethod:
    """A method in plain PyTorch. Override `train_task`. Attributes are pickled between tasks.

    It may declare `problems`, `scenarios`, `default_outputs`, `needs_disjoint_tasks`, `exempt`,
    `smallest_model`, `smallest_options`, `check` and `spec_warning` as a `Method` does.

    Attributes:
        model: The spec's model as an ordinary module, with its dropout and normalising. It has `features`
            and `output`. `model(x, task)` gives the outputs that the scenario counts. Only the task
            scenario needs `task`, as one number or as one for each example.
        device: The device of the model and the batches.
        options: The method's options in this task, as plain values.
        train: The `train` section in this task. Under `train.steps`, `epochs` is 1.
        task: The task being learned, from 0.
        classes_seen: The number of classes so far, with this task's.
        log: `log(name, value)` logs a number, which becomes a curve. Log `loss` yourself.
    """

    problems: ClassVar[tuple[str, ...]] = ("classification",)
    scenarios: ClassVar[tuple[Scenario, ...]] = ("task", "domain", "class")
    default_outputs: ClassVar[Literal["seen", "all"]] = "seen"
    exempt: ClassVar[dict[str, str]] = {}
    unsaved: ClassVar[tuple[str, ...]] = ()
    """The attributes that `setup` makes anew when a run resumes. They must not hold the model."""
    ignores: tuple[str, ...] = ()
    """The keys that the method ignores on purpose, such as "clip_norm" or "model.width"."""
    runs_the_backbone: ClassVar[bool | None] = None
    """True gives the method a frozen pretrained model itself. Otherwise `x` is its cached features."""

    Options = Method.Options

    model: nn.Module
    options: Any
    train: Any
    task: int
    classes_seen: int
    device: torch.device
    log: Callable[[str, Tensor | float], None]  # keeps a number as a curve over the steps
    __label_loss: Callable[[Tensor, Tensor], Tensor]

    def setup(self) -> None:
        """Creates the method's state. It is called once, and again before a checkpoint is loaded."""

    def train_task(self, model: nn.Module, loader: DataLoader[Any]) -> None:
        """Learns a task. The model is in training mode.

        The loader gives shuffled and augmented `(x, y)` on the device, for one epoch or for all of
        `train.steps`. `loader.dataset` has `targets`. You can build your own loader on it, as long as that
        uses no worker processes.
        """
        raise NotImplementedError(f"{type(self).__name__} must override `train_task`")

    def predict(self, x: Tensor, task: int | None) -> Tensor:
        """Returns scores, [batch, active outputs]; by default the model's.

        All of the method's modules are in evaluation mode. `task` is None outside the task scenario.
        """
        scores: Tensor = self.model(x, task)
        return scores

    def label_loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Returns the problem's mean loss on a batch of this task, under `train.class_weights`."""
        _ = self.train.class_weights  # this counts as reading the key
        return self.__label_loss(outputs, y)

    def make_optimizer(self, parameters: Iterable[Any]) -> torch.optim.Optimizer:
        """Returns the `torch.optim` optimizer that `train` asks for.

        In the task scenario, `train.weight_decay` skips the heads that a step does not use. That holds for
        your own optimizers too, unless you step them with a closure.
        """
        train = self.train
        _ = train.reset_optimizer  # a new optimizer is a reset one, so this counts as reading the key
        if ":" in train.optimizer:
            named: torch.optim.Optimizer = optimizer_class(train.optimizer)(
                parameters, **arguments_for(train)
            )
            return named
        common = {"lr": train.lr, "weight_decay": train.weight_decay}
        momentum = {"momentum": train.momentum, "nesterov": train.nesterov and train.momentum > 0}
        beta1, beta2, eps = adam_constants(train)
        if train.optimizer == "sgd":
            return torch.optim.SGD(parameters, **common, **momentum)
        adam = torch.optim.AdamW if train.optimizer == "adamw" else torch.optim.Adam
        return adam(parameters, betas=(beta1, beta2), eps=eps, **common)


class _WatchedSettings:
    """The `train` section, which notes each key that is read from it."""

    def __init__(self, values: dict[str, Any], read: dict[str, Any]) -> None:
        self._values, self._read = values, read

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_") or key not in self._values:
            raise AttributeError(f"`train` has no key `{key}`")
        self._read[key] = self._values[key]
        return self._values[key]


def scores_of_plain(plain: PlainMethod, x: Tensor, task: int | None, seed: int = 0) -> Tensor:
    """Calls `predict` with all of the method's modules in evaluation mode."""
    attributes = object.__getattribute__(plain, "__dict__")  # `attributes_read` must not count this
    modules = [module for value in attributes.values() for module in modules_in(value)]
    # Evaluation may interrupt the training loop, and must not change that loop's random numbers.
    with evaluation_mode(modules), global_seed(seed, x.device):
        scores = plain.predict(x, task)
    if not isinstance(scores, Tensor) or scores.dim() != 2:
        raise ShapeError("`predict` must return scores of shape [batch, active outputs]")
    return scores


class PlainAdapter(Method):
    """Adapts a plain method to a pack of one run. `adapted` makes a subclass for each method."""

    plain_class: ClassVar[type[PlainMethod]]
    never_recorded = "it has its own training loop"
    unsaved = ("plain", "context", "network", "as_built", "bytes_as_built")

    def __init__(self, pack: Any, options: Any) -> None:
        assert pack.runs == 1
        self.context = pack
        self.read: dict[str, Any] = {}  # each key of `train`, with its value when it was last read
        self.pickled: Tensor | None = None
        self.signature = ""  # of `pickled`
        self.has_learned = "learning" in self.exempt  # training has changed what `predict` uses
        super().__init__(pack, options)
        with self._seeded("setup"):
            self.plain = self.plain_class()
            self.network = self.plain.model = PlainNetwork(self.model)
            self.as_built, self.bytes_as_built = _structure(self.network), _bytes_of(self.network)
            self._set_engine_attributes()
            # Building the model drew random numbers. Without a new seed, an ignored `model` key would
            # still change the results.
            ignores_the_model = any(key.partition(".")[0] == "model" for key in self.plain.ignores)
            with self._seeded("own setup") if ignores_the_model else nullcontext():
                self.plain.setup()

    @classmethod
    def check(cls, options: Any, network: Network, info: DatasetInfo) -> None:
        plain_checks.check_class(cls.plain_class, info.encoded == "features")
        if inspect.ismethod(own_check := getattr(cls.plain_class, "check", None)):
            own_check(options, network, info)

    def learn(self, counted: Callable[[Iterable[Any]], Iterator[Any]]) -> None:
        train, data = self.settings[0], TaskData(self.task, self.stream)
        examples = train.steps and train.steps * train.batch_size
        loader = CountedLoader(data, train.batch_size, sampler=RandomSampler(data, num_samples=examples))

        def served(batches: Iterable[Any]) -> Iterator[Any]:
            self.read |= {"batch_size": train.batch_size, "steps": train.steps}
            return counted(batches)

        loader.counted = served
        self._set_engine_attributes()
        with self._explaining_pickling_errors():
            watch = self.task == 0 or not self.has_learned
            changes = (
                plain_checks.Changes(self._saved_attributes(), self._rebuilt_on_resume) if watch else None
            )
        spares = must_spare_heads(self.heads, train, train.weight_decay > 0)
        with (
            self._seeded(self.task),
            torch.enable_grad(),
            sparing_idle_heads(self.network.output, self.heads, self.task) if spares else nullcontext(),
        ):
            self.plain.train_task(self.plain.model.train(), loader)
        del loader.counted
        plain_checks.require_settings_read(self.plain, train, self.read)
        if isinstance(self.plain.model, PlainNetwork):  # it may have put a copy there
            self.network = self.plain.model
        self.network.copy_into(self.model)
        self._require_unsaved_apart_from_model()
        vars(self).update(self.pickled_state(self._saved_attributes()))
        if changes and not self.has_learned:
            self._require_learning(changes)
        if changes and self.task == 0:
            self._require_model_used(changes)

    def predict(self, x: Tensor, task: int | None) -> Tensor:
        return scores_of_plain(self.plain, x[0], task)[None]

    @property
    def overrides_predict(self) -> bool:
        return type(self.plain).predict is not PlainMethod.predict or "predict" in vars(self.plain)

    @property
    def predicts_with_the_specs_model(self) -> bool:
        """Whether the method keeps the default `predict`, and has not changed its model's structure."""
        return not self.overrides_predict and _structure(self.plain.model) == self.as_built

    def pickled_state(self, attributes: Collection[str], with_examples: bool = False) -> dict[str, Any]:
        """Returns a state for `load_state` that restores the model and these attributes of the method."""
        saved = {name: value for name, value in self._saved_attributes().items() if name in attributes}
        with self._explaining_pickling_errors():
            content = pickling.dumps((self.network, saved), self._rebuilt_on_resume, with_examples)
        pickled = as_tensor(content)[None].to(self.context.device)
        return {"pickled": pickled, "signature": current_trust().signature(content)}

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state({"has_learned": True} | state)  # format 2 lacks `has_learned`
        assert self.pickled is not None
        package = self.plain_class.__module__.partition(".")[0]
        self.network, saved = pickling.loads(
            as_bytes(self.pickled), self.signature, self._rebuilt_on_resume, self.context.device, package
        )
        vars(self.plain).update(saved)
        self._set_engine_attributes()

    def stored_bytes(self) -> int:
        """Counts the tensors and examples that it holds and what it added to the model, but no optimizers."""
        model, held = self.plain.model, {}

        def is_leaf(value: object) -> bool:
            if isinstance(value, Tensor | np.ndarray | TaskData):
                held[id(value)] = value
            return id(value) in held or isinstance(value, torch.optim.Optimizer)

        pickling.visit(self._saved_attributes(), self._rebuilt_on_resume, is_leaf)
        own = held.keys() - set(map(id, [*model.parameters(), *model.buffers()]))
        return sum(held[each].nbytes for each in own) + self.bytes_added_to_model

    @property
    def bytes_added_to_model(self) -> int:
        return max(_bytes_of(self.plain.model) - self.bytes_as_built, 0)

    @property
    def _rebuilt_on_resume(self) -> list[object]:
        return [self, self.plain, self.stream]

    def _set_engine_attributes(self) -> None:
        plain, train = self.plain, self.settings[0]
        plain.task, plain.classes_seen, plain.device = self.task, self.classes_seen, self.context.device
        plain.options, plain.log = self.context.method_options[0], self._log
        vars(plain)["_PlainMethod__label_loss"] = self._label_loss  # a name that no subclass can have taken
        plain.train = _WatchedSettings(dict(train) | {"epochs": train.epochs or 1}, self.read)
        everything = train.outputs == "all"
        self.network.tasks_seen = self.heads.tasks if everything else self.stream.tasks_met(self.task)
        for dropout in self.network.dropouts:
            [dropout.p] = self.model.dropout_rates()

    def _label_loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        if len(outputs) != len(y) or outputs.shape[1:] != (y.shape[1:] or outputs.shape[1:2]):
            shapes = f"{list(outputs.shape)} and {list(y.shape)}"
            raise ShapeError(f"`label_loss` takes outputs [batch, active outputs] and their y, not {shapes}")
        losses, weights = self.problem.losses(outputs[None], y[None]), self.context.class_weights
        return (losses * weights.of(y[None], self.task) if weights else losses).mean()

    def _log(self, name: str, value: Tensor | float) -> None:
        if isinstance(value, Tensor) and value.numel() != 1:
            raise ShapeError(f"`log` takes one number, but `{name}` has shape {list(value.shape)}")
        self.context.logs.add(name, value.reshape(1) if isinstance(value, Tensor) else value)

    def _predict_a_batch(self) -> None:
        x = next(self.stream.in_order(self.task, limit=8)).x
        with torch.no_grad(), flops.uncounted():
            self.predict(x, self.task if self.heads.scenario == "task" else None)

    def _require_learning(self, changes: plain_checks.Changes) -> None:
        """Raises if training has not changed what `predict` uses.

        A method may put off training until its last task, unless it trains something else meanwhile.
        """
        plain, saved = self.plain, self._saved_attributes()
        instead = changes.trained_outside(plain.model, saved)
        used = {"model"}
        if self.overrides_predict:
            used = attributes_read(plain, "predict", self._predict_a_batch) - set(_ENGINE_ATTRIBUTES)
        what = ", ".join(f"`self.{name}`" for name in sorted(used)) or "none of its attributes"
        self.has_learned = any(name not in saved or changes.in_attribute(name, saved[name]) for name in used)
        if instead and not self.overrides_predict and plain.model is self.network:
            head = [each for each in self.network.output.parameters() if each.requires_grad]
            if self.has_learned and head and not changes.in_parameters(head):
                self.has_learned, what = False, "`self.model.output`"
        if not self.has_learned and (instead or self.task + 1 == self.heads.tasks):
            raise plain_checks.never_trained(plain, what, instead)

    def _require_model_used(self, changes: plain_checks.Changes) -> None:
        config = self.context.configs[0]
        keys = plain_checks.changed_model_keys(config.model_name, config.model)
        if not keys or (self.plain.model is self.network and not self.overrides_predict):
            return
        used = plain_checks.parts_called(self._predict_a_batch)
        for part, module in self.network.named_children():
            if changes.in_parameters(each for each in module.parameters() if each.requires_grad):
                used.add(part)
        if self.context.info.encoded == "features":  # the inputs come from the model
            used.add("features")
        plain_checks.require_model_used(self.plain, keys, used)

    def _require_unsaved_apart_from_model(self) -> None:
        parameters = list(self.plain.model.parameters())
        for name in self.plain.unsaved:
            if pickling.reaches(getattr(self.plain, name, None), parameters, self._rebuilt_on_resume):
                problem = f"`{name}` holds on to the model, which a checkpoint replaces"
                raise ShapeError(f"{problem}. Take it out of `unsaved`, or make it within `train_task`")

    def _saved_attributes(self) -> dict[str, Any]:
        left_out = (*_ENGINE_ATTRIBUTES, *self.plain.unsaved)
        return {name: value for name, value in vars(self.plain).items() if name not in left_out}

    @contextmanager
    def _explaining_pickling_errors(self) -> Iterator[None]:
        try:
            yield
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            advice = "Make that attribute in `setup`, and name it in the class's `unsaved`"
            raise ShapeError(f"the method cannot be saved: {error}. {advice}") from error

    def _seeded(self, purpose: int | str) -> AbstractContextManager[None]:
        seed = draw_seed(generator(self.draws.seeds.distinct[0], "plain", purpose))
        return all_global_seeds(seed, self.context.device)


def adapted(plain: type[PlainMethod]) -> type[Method]:
    exempt = dict.fromkeys(["packs", "divergence"], "a plain method trains alone")
    exempt |= dict.fromkeys(["memory", "batch_norm"], "a plain method's loop and state are its own")
    declared = {name: getattr(plain, name) for name in _DECLARATIONS if hasattr(plain, name)}
    if inspect.ismethod(spec_warning := getattr(plain, "spec_warning", None)):
        declared["spec_warning"] = spec_warning
    own = {
        "plain_class": plain,
        "exempt": exempt | plain.exempt,
        "runs_the_backbone": bool(plain.runs_the_backbone),
    }
    return type(plain.__name__, (PlainAdapter,), declared | own)


def _structure(model: nn.Module) -> list[object]:
    """Returns a description that changes when a module, a tensor or a hook is added, removed or reshaped."""
    return [
        (
            path,
            type(module),
            [(name, each.shape) for name, each in own_tensors(module) if each is not None],
            count_forward_hooks(module) + ("forward" in vars(module)),
        )
        for path, module in model.named_modules()
    ]


def _bytes_of(model: nn.Module) -> int:
    return sum(each.nbytes for each in [*model.parameters(), *model.buffers()])
