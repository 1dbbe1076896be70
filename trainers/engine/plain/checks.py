"""Stops a plain method whose results would mislead, as when it ignores a setting or trains nothing."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

from trainers.config.options import OptionError, Options
from trainers.config.train_options import TrainOptions
from trainers.engine.optimizers import ShapeError
from trainers.engine.plain import pickling
from trainers.engine.plain.attribute_reads import names_in_code
from trainers.engine.plain.parts import PART_MARK
from trainers.files.tensor_file import checksum
from trainers.torch_private import AnyBatchNorm

# A plain method need not read these keys of `train`. The engine applies them, some through the task's `lr`.
_HANDLED_BY_THE_ENGINE = {"outputs", "eval_every", "evaluate", "first_task", "lr_decay", "min_lr"}
_DEFAULTS = dict(TrainOptions.model_validate({}))

_WALKS_MODULES = {"modules", "named_modules", "children", "named_children", "get_submodule", "trunk"}
# What a `Method` may define, and the engine never looks at in a plain method.
_ONLY_FOR_PACKS = (
    "begin_task",
    "end_task",
    "after_step",
    "augments",
    "makes_one_pass",
    "default_model_options",
)


class Misleading(ShapeError):
    """The run's results would come from an untrained model, or be labelled with an unused model."""


def check_class(kind: Any, on_cached_features: bool) -> None:
    """Raises `OptionError` if a plain method's class relies on something that the engine will not give it."""
    names = names_in_code(kind, "__init__", "setup", "train_task", "predict")
    for name in _ONLY_FOR_PACKS:
        if hasattr(kind, name) and name not in names:
            problem = f"{kind.__name__} defines `{name}`, which the engine uses only in a `Method`"
            raise OptionError("method.name", f"{problem}. Use it from `train_task`, or rename it")
    if on_cached_features and kind.runs_the_backbone is None and (walks := sorted(names & _WALKS_MODULES)):
        raise OptionError(
            "method.name",
            f"{kind.__name__} looks into a model (`{walks[0]}`), but this frozen model is replaced by its "
            "cached features. In the class, set `runs_the_backbone = True` to get the model itself, or "
            "`runs_the_backbone = False` if the features will do",
        )


def require_settings_read(plain: Any, train: TrainOptions, read: Mapping[str, Any]) -> None:
    """Raises if the method has not read a `train` key that is set. `read` has each key's last value read."""
    for key, value in train:
        if (
            _needs_no_reading(key, train, plain.task)
            or key in plain.ignores
            or f"train.{key}" in plain.ignores
        ):
            continue
        if value != read.get(key, _DEFAULTS[key]):
            raise ShapeError(
                f"train.{key} is {value} in task {plain.task}, but {type(plain).__name__} has not "
                f"read `self.train.{key}`. Use it, or name it in the class's `ignores`"
            )


def _needs_no_reading(key: str, train: TrainOptions, task: int) -> bool:
    match key:
        case "epochs" | "steps":  # one of the two is None
            return not getattr(train, key)
        case "precision":  # the engine sets torch's flags for TF32, but the method must apply bf16 itself
            return train.precision != "bf16"
        case "reset_optimizer":  # it acts between tasks
            return task == 0
        case "decay_idle_heads":  # `true` is what torch's own optimizers do
            return True
    return key in _HANDLED_BY_THE_ENGINE


def changed_model_keys(name: str, options: Options) -> dict[str, Any]:
    """Returns the keys of the `model` section that are not at their defaults."""
    fields = type(options).model_fields
    changed = {key: value for key, value in options if key not in fields or value != fields[key].default}
    return ({} if name == "mlp" else {"name": name}) | changed


def require_model_used(plain: Any, keys: Mapping[str, Any], used: Collection[str]) -> None:
    """Raises if a `model` key is set for a part of the model that the method never used.

    `used` holds the parts, `features` and `output`, that were trained or called.
    """
    for key, value in keys.items():
        part = "output" if key == "head" else "features"
        if part not in used and not {"model", f"model.{key}"} & set(plain.ignores):
            raise Misleading(
                f"model.{key} is {value}, but {type(plain).__name__} neither trains `self.model.{part}` nor "
                f'predicts with it. Use `self.model`, remove the key, or add "model.{key}" to its `ignores`'
            )


def parts_called(call: Callable[[], object]) -> set[str]:
    """Returns the parts of the spec's model, or of a copy of it, that `call` runs."""
    called = set()
    with register_module_forward_pre_hook(lambda module, inputs: called.add(vars(module).get(PART_MARK))):
        call()
    return {part for part in called if part}


class Changes:
    """Tells what a task's training has changed in a plain method's attributes."""

    def __init__(self, attributes: Mapping[str, Any], outside: Sequence[object]) -> None:
        self._outside = outside
        self._before = {name: self._fingerprint(value) for name, value in attributes.items()}
        self._parameters = {each: _checksum(each) for each in self._parameters_in(attributes)}

    def in_attribute(self, name: str, value: Any) -> bool:
        return self._before.get(name) != self._fingerprint(value)

    def in_parameters(self, parameters: Iterable[Tensor]) -> bool:
        return any(self._parameters.get(each) != _checksum(each) for each in parameters)

    def trained_outside(self, model: nn.Module, attributes: Mapping[str, Any]) -> str | None:
        """Returns the name of an attribute with parameters that were trained, and are not the model's."""
        of_model = set(model.parameters())
        for name, value in attributes.items():
            for each in set(self._parameters_in(value)) - of_model:
                trained = self.in_parameters([each]) if each in self._parameters else each.grad is not None
                if trained and not isinstance(value, torch.optim.Optimizer):
                    return name
        return None

    def _parameters_in(self, value: Any) -> list[Tensor]:
        return [
            each for each in self._contents(value) if isinstance(each, nn.Parameter) and each.requires_grad
        ]

    def _fingerprint(self, value: Any) -> list[object]:
        """Returns checksums of a value, without modes and BatchNorm's statistics, which any pass changes."""
        contents = self._contents(value)
        statistics = {
            id(each) for norm in contents if isinstance(norm, AnyBatchNorm) for each in norm.buffers()
        }
        found: list[object] = []
        for each in contents:
            if isinstance(each, Tensor) and id(each) not in statistics:
                found.append(_checksum(each))
            elif isinstance(each, np.ndarray):
                found.append(hash(each.tobytes()))
            elif type(each) in (int, float, bytes):
                found.append(hash(each))
        return found

    def _contents(self, value: Any) -> list[Any]:
        found = []

        def is_leaf(each: object) -> bool:
            found.append(each)
            return isinstance(each, Tensor | np.ndarray)

        pickling.visit(value, self._outside, is_leaf)
        return found


def _checksum(tensor: Tensor) -> int:
    return 0 if nn.parameter.is_lazy(tensor) else checksum([tensor.to_dense()])


def never_trained(plain: Any, what: str, trained_instead: str | None) -> Misleading:
    advice = (
        f"It trains `self.{trained_instead}`: use that in `predict`"
        if trained_instead
        else "Check that `train_task` calls `optimizer.step()`, and keeps what it learns in attributes"
    )
    return Misleading(
        f"what predicts was never trained: {type(plain).__name__} predicts with {what}, which training has "
        f'not changed. {advice}. If this is on purpose, give it `exempt = {{"learning": "the reason"}}`'
    )
