"""Any `torch.optim.Optimizer` for a pack: each run gets an instance of its own."""

import inspect
import io
import math
import pickle
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn

from trainers.config.options import OptionError
from trainers.config.train_options import PASSED_KEYS, TaskOptions, TrainOptions
from trainers.importing import import_class, summary_of
from trainers.layers.base import Shape
from trainers.seeds import global_seed

_OPTIMIZER_KEYS = {"optimizer", "optimizer_options", *PASSED_KEYS}


def optimizer_class(reference: str) -> Any:
    return import_class(reference, torch.optim.Optimizer, "train.optimizer")


def keys_taken(reference: str) -> dict[str, Any]:
    """Returns the keys of `train` that the class takes, each with its default if that is a number."""
    parameters: dict[str, inspect.Parameter] = {}
    # A subclass that takes `**options` passes them on to its base class.
    for kind in (each for each in optimizer_class(reference).__mro__ if "__init__" in vars(each)):
        own = inspect.signature(kind.__init__).parameters
        parameters = dict(own) | parameters
        if not any(each.kind is each.VAR_KEYWORD for each in own.values()):
            break
    defaults = {key: parameters[key].default for key in PASSED_KEYS if key in parameters}
    # Older classes mark a missing default with an object, as in `lr=required`.
    return {key: each if isinstance(each, int | float) else None for key, each in defaults.items()}


def with_class_defaults(train: TrainOptions) -> TrainOptions:
    """Returns the settings with the class's own default for each of its keys that the spec leaves out."""
    defaults = keys_taken(train.optimizer)
    # `betas` and `eps` may stay None, and are then not passed.
    omitted = defaults.keys() - train.model_fields_set - {"betas", "eps"}
    return train.model_copy(update={key: defaults[key] for key in omitted if defaults[key] is not None})


def arguments_for(train: TaskOptions) -> dict[str, Any]:
    """Returns the keyword arguments of the class that `train.optimizer` names."""
    values = {key: getattr(train, key) for key in keys_taken(train.optimizer)}
    passed = {
        key: tuple(value) if key == "betas" else value for key, value in values.items() if value is not None
    }
    return passed | train.optimizer_options


def check_optimizer(train: TaskOptions, shapes: Sequence[Shape] | None) -> None:
    """Raises `OptionError` unless the class takes these settings, and can train tensors like `shapes`."""
    taken = keys_taken(train.optimizer)
    if "lr" not in taken:
        raise OptionError("train.optimizer", f"{train.optimizer} takes no `lr`, which the schedules set")
    for key in (key for key in PASSED_KEYS if key not in taken and getattr(train, key)):
        raise OptionError(f"train.{key}", f"{train.optimizer} has no `{key}`. Remove it")
    if shapes is None:
        return
    small = tuple(sorted({(2,) * len(shape) for shape in shapes}))
    if fault := _fault_in_a_step(
        optimizer_class(train.optimizer), train.model_dump_json(include=_OPTIMIZER_KEYS), small
    ):
        raise OptionError("train.optimizer", f"{train.optimizer} cannot train this model: {fault}")


@lru_cache(maxsize=256)
def _fault_in_a_step(kind: type, settings: str, shapes: tuple[Shape, ...]) -> str | None:
    """Tries a step, a checkpoint and another step on small tensors. Returns what is wrong, if anything."""
    train = TaskOptions.model_validate_json(settings)
    weights = torch.ones(sum(map(math.prod, shapes)))
    try:
        with torch.no_grad():
            optimizer = RunOptimizer(train, shapes, weights)
            optimizer.step(weights, weights, train.lr, seed=0)
            resumed = RunOptimizer(train, shapes, weights / 2)
            resumed.load(optimizer.saved())
            ends = [each.step(weights / 2, -weights / 3, train.lr, seed=1) for each in (optimizer, resumed)]
    except pickle.UnpicklingError:
        return "a checkpoint cannot hold its `state_dict`, which has more than tensors and plain values"
    except Exception as error:
        if "closure" in str(error):
            return "it needs a closure, and a step computes its loss only once. Use it in a plain method"
        return summary_of(error)
    if not torch.allclose(ends[0], ends[1], rtol=1e-6, atol=0, equal_nan=True):
        return (
            "it keeps state outside its `state_dict`, which a run would lose when it resumes. "
            "Keep that in `self.state` or `self.param_groups`"
        )
    return None


class RunOptimizer:
    """One run's optimizer. It sees the layers' tensors in their own shapes, as in a plain loop."""

    def __init__(self, train: TaskOptions, shapes: Sequence[Shape], weights: Tensor) -> None:
        self._shapes, self._sizes = shapes, list(map(math.prod, shapes))
        self._parameters = [nn.Parameter(each.clone()) for each in self._split(weights)]
        self._arguments = arguments_for(train)
        self._optimizer = optimizer_class(train.optimizer)(self._parameters, **self._arguments)
        # A class may give a group of tensors its own rate or decay. Schedules then scale that rate.
        self._built = [dict(group) for group in self._optimizer.param_groups]
        self.configure(train)

    def configure(self, train: TaskOptions) -> None:
        self._present = {key: value for key, value in arguments_for(train).items() if key != "lr"}

    def step(self, weights: Tensor, gradient: Tensor, rate: float, seed: int) -> Tensor:
        """Returns the run's weights, [n], after one step. `seed` is for a class that draws random numbers."""
        for parameter, values, part in zip(
            self._parameters, self._split(weights), self._split(gradient.clone()), strict=True
        ):
            parameter.copy_(values)
            parameter.grad = part
        for group, built in zip(self._optimizer.param_groups, self._built, strict=True):
            group["lr"] = rate * (built["lr"] / self._arguments["lr"])
            for key in PASSED_KEYS[1:]:
                if key in self._present and key in built and built[key] == self._arguments.get(key):
                    group[key] = self._present[key]
        with global_seed(seed, weights.device):
            self._optimizer.step()
        return torch.cat([each.detach().flatten() for each in self._parameters])

    def forget(self, chosen: Tensor) -> None:
        """Zeroes the optimizer's state for the weights where `chosen`, [n], is true."""
        for parameter, mask in zip(self._parameters, self._split(chosen), strict=True):
            for value in self._optimizer.state[parameter].values():
                if isinstance(value, Tensor) and value.dim() and value.shape == mask.shape:
                    value.masked_fill_(mask, 0)

    def saved(self) -> bytes:
        torch.save(self._optimizer.state_dict(), content := io.BytesIO())
        return content.getvalue()

    def load(self, content: bytes) -> None:
        self._optimizer.load_state_dict(torch.load(io.BytesIO(content), "cpu", weights_only=True))

    def _split(self, flat: Tensor) -> list[Tensor]:
        return [part.view(shape) for part, shape in zip(flat.split(self._sizes), self._shapes, strict=True)]
