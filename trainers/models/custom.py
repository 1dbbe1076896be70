"""A user's `torch.nn.Module` as a backbone, with its constructor's arguments as options."""

import copy
import inspect
import json
from collections.abc import Callable, Collection, Sequence
from functools import cache, cached_property
from typing import Any, ClassVar, Self, cast, get_type_hints

import torch
from pydantic import create_model
from torch import Tensor, nn

from trainers.config.options import OptionError, Options, option
from trainers.importing import import_class, summary_of
from trainers.layers.base import Forward, Shape
from trainers.layers.module import ModuleLayer, draws_in_training, modules_that_train
from trainers.layers.probing import (
    fault_in,
    measured_costs,
    needs_whole_batch,
    sample_inputs,
    shareable,
    training_pass,
    try_stacking,
)
from trainers.models.backbone import Activation, Backbone, Modules
from trainers.seeds import global_seed


class FeatureLayer(ModuleLayer):
    """A module that maps a batch of inputs to their features."""

    activations = multiplications = 0  # until they are measured

    def __init__(
        self, build: Callable[[int], nn.Module], input_shape: Shape, shared: Collection[str] | None = None
    ) -> None:
        template, other, x = build(0), build(1), sample_inputs(2, input_shape)
        with torch.no_grad():
            sample = other.eval()(x.clone())
        if not isinstance(sample, Tensor) or sample.dim() < 2 or len(sample) != 2:
            raise TypeError("`forward` must return one tensor of shape [batch, features]")
        self.feature_size = sample[0].numel()
        if shared is None and (shared := shareable(template, other)):
            training_pass(other := build(1), x)
            shared = shareable(template, other)
        super().__init__(template, build, shared, "module")

    def checked_output(self, output: Any, inputs: Sequence[Tensor]) -> Tensor:
        batch = len(inputs[0])
        if not isinstance(output, Tensor):
            raise TypeError(f"`forward` must return one tensor of features, not a {type(output).__name__}")
        # `squeeze()` also takes away the axis of a batch of one.
        if output.numel() != batch * self.feature_size or (batch > 1 and len(output) != batch):
            raise TypeError(f"`forward` must return [{batch}, {self.feature_size}], not {list(output.shape)}")
        return output.reshape(batch, self.feature_size)


class CustomBackbone(Backbone):
    """A user's module as a backbone.

    If the module's constructor takes `dropout`, `head` or `init`, that key goes to the module, and the engine
    does not apply it.
    """

    opaque = True
    module_class: ClassVar[type[nn.Module]]

    def __init__(self, input_shape: Shape, options: Options) -> None:
        self._input_shape = input_shape
        self._arguments = {key: value for key, value in options if not _is_for_the_engine(options, key)}
        given = "".join(f", {key}={value!r}" for key, value in self._arguments.items())
        self._call = f"{self.module_class.__name__}({input_shape}{given})"
        try:
            layer = FeatureLayer(self._build, input_shape)
            layer.activations, layer.multiplications = measured_costs(layer, sample_inputs(2, input_shape))
            # Faults are kept for `check_passes`, as stored weights must open in spite of them.
            self._fault = fault_in(layer, input_shape, [(False, 2), (True, 2), (False, 1)])
            self._fault_on_one = fault_in(layer, input_shape, [(True, 1)])
            if not self._fault:
                try_stacking(layer, input_shape)
        except Exception as error:
            raise OptionError("model.name", f"{self._call} fails: {summary_of(error)}") from error
        self.layers = [layer]
        self.feature_size, self.stackable, self.checksum = layer.feature_size, layer.stackable, layer.checksum
        self.activation_names = list(layer.submodules)
        frozen = set(layer.template.modules()) - set(modules_that_train(layer.template))
        self.freezes_a_mode = any(
            draws_in_training(each) or getattr(each, "track_running_stats", False) for each in frozen
        )
        convolutions = [each for each in layer.template.modules() if isinstance(each, nn.Conv2d)]
        self.convolutional = bool(convolutions) and len(input_shape) == 3
        self.width = convolutions[-1].out_channels if self.convolutional else self.feature_size

    def __call__(self, x: Tensor, forward: Forward) -> Tensor:
        return forward.hidden(self.layers[0](x, forward))

    def module(self, layers: Modules, activation: Activation) -> nn.Module:
        return Features(layers[self.layers[0]], nn.Flatten())

    @cached_property
    def needs_whole_batch(self) -> bool:
        layer = cast(FeatureLayer, self.layers[0])
        return layer.needs_whole_batch or (not self._fault and needs_whole_batch(layer, self._input_shape))

    def check_passes(self, trains_on_one: bool) -> None:
        if fault := self._fault or (trains_on_one and self._fault_on_one):
            raise OptionError("model.name", f"{self._call} {fault}")

    def unshared(self) -> Self:
        other = copy.copy(self)
        other.layers = [FeatureLayer(self._build, self._input_shape, shared=())]
        return other

    @staticmethod
    def head(options: Any) -> str:
        return str(options.head) if _is_for_the_engine(options, "head") else "linear"

    @staticmethod
    def init(options: Any) -> str | None:
        return Backbone.init(options) if _is_for_the_engine(options, "init") else None

    @staticmethod
    def engine_dropout(options: Any) -> float:
        return float(options.dropout) if _is_for_the_engine(options, "dropout") else 0

    def _build(self, seed: int) -> nn.Module:
        with global_seed(seed), torch.no_grad():
            module = self.module_class(self._input_shape, **self._arguments)
            if any(map(nn.parameter.is_lazy, [*module.parameters(), *module.buffers()])):
                modes = {each: each.training for each in module.modules()}
                module.eval()(torch.zeros(2, *self._input_shape))  # gives lazy layers their shapes
                for each, training in modes.items():
                    each.training = training
        return module


class Features(nn.Sequential):
    """A user's module with flattened outputs. A batch of one keeps its axis, even if the module squeezes."""

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self[0](x)
        return output.reshape(x.shape[0], -1)


def _is_for_the_engine(options: Options, key: str) -> bool:
    """Returns whether an option is the engine's. With `**kwargs`, the value of `head` or `init` decides."""
    if options.trait(key, "per_run") is None:
        return False
    value = dict(options)[key]
    if key == "init" and options.model_config.get("extra") == "allow":
        return value is None or str(value).endswith(".safetensors")
    return key != "head" or value in ("linear", "cosine")


@cache
def custom_backbone(reference: str) -> type[Backbone]:
    module_class = import_class(reference, nn.Module, "model.name")
    return type(
        module_class.__name__,
        (CustomBackbone,),
        {"module_class": module_class, "Options": _options(module_class)},
    )


def _options(module_class: type[nn.Module]) -> type[Options]:
    _, *parameters = inspect.signature(module_class.__init__).parameters.values()
    try:
        hints = get_type_hints(module_class.__init__)
    except NameError:  # a name imported for type checkers only
        hints = {}
    fields: dict[str, Any] = {}
    for parameter in parameters[1:]:  # the first is the input's shape
        default = ... if parameter.default is parameter.empty else parameter.default
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL) and _can_be_written(
            default
        ):
            scalar = isinstance(default, bool | int | float | str)
            fields[parameter.name] = (
                hints.get(parameter.name, bool | int | float | str | None if scalar else Any),
                default,
            )
    takes_any = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters)
    if takes_any:  # so a `head` or an `init` that the engine does not know is the module's
        fields.setdefault("head", (Any, option("linear", "The output layer: linear, or a scaled cosine.")))
        fields.setdefault("init", (Any, option(None, "A winner's `weights.safetensors` to start from.")))
    settings = {
        "extra": "allow" if takes_any else "forbid",
        "validate_default": False,
        "arbitrary_types_allowed": True,
    }
    return create_model("Options", __base__=Backbone.Options, __cls_kwargs__=settings, **fields)


def _can_be_written(default: object) -> bool:
    """Returns whether a default can be written in a spec, which an object such as `nn.ReLU` cannot."""
    try:
        json.dumps(None if default is ... else default)
    except TypeError:
        return False
    return True
