"""Parts that a method adds to the model: an `nn.Parameter`, or an `nn.Module` with a copy per run."""

import base64
import copy
import hashlib
import io
import pickle
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from trainers.draws import Draws
from trainers.engine.state import Stateful
from trainers.files import unpickling
from trainers.layers.base import Forward, Shape
from trainers.layers.layout import Layout
from trainers.layers.module import ModuleLayer, draws_in_training, trained_and_frozen
from trainers.layers.probing import shareable
from trainers.seeds import CPU, generator, global_seed


class Part(Stateful):
    """What a module becomes when a method assigns it. `weights` has shape [runs, parameters].

    Until the part is first used, or the hook that made it ends, attribute access goes to the original module.
    So the method can initialise the module as usual.
    """

    saved = ("weights", "statistics")
    checkpoint_kind = "part"
    weights: Tensor
    statistics: Tensor
    _layer: ModuleLayer
    _layout: Layout
    _recipe: dict[str, Any]

    def __init__(
        self, module: nn.Module, stack: Callable[[], tuple[ModuleLayer, dict[str, Any]]], draws: Draws
    ) -> None:
        self._unstacked: tuple[nn.Module, Callable[[], tuple[ModuleLayer, dict[str, Any]]]] | None = (
            module,
            stack,
        )
        self._draws = draws

    def __getattr__(self, name: str) -> Any:
        unstacked = vars(self).get("_unstacked")
        if not unstacked:
            raise _in_use(name)
        if name not in Part.__annotations__:
            return getattr(unstacked[0], name)
        self._unstacked, (self._layer, self._recipe) = None, unstacked[1]()
        self._layout = Layout([self._layer])
        weights, self.statistics = self._layout.initial(self._draws.seeds, "parts")
        # A module without parameters, such as dropout, is in training mode until it is frozen.
        trained = bool(self._layer.shapes) or not list(self._layer.template.parameters())
        self.weights = nn.Parameter(weights, requires_grad=trained)
        return getattr(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in Part.__annotations__ or name in ("_unstacked", "_draws"):
            super().__setattr__(name, value)
        elif self._unstacked:
            setattr(self._unstacked[0], name, value)
        else:
            raise _in_use(name)

    def __getitem__(self, index: Any) -> Any:
        return self.__getattr__("__getitem__")(index)

    def __call__(self, *inputs: Tensor, training: bool | None = None) -> Any:
        """Applies each run's module to its row of the inputs.

        By default, the module is in training mode if gradients are enabled and it is not frozen.
        """
        if training is None:
            training = torch.is_grad_enabled() and self.weights.requires_grad
        if any(len(x) not in (1, len(self.weights)) for x in inputs):
            raise ValueError(f"`{self._recipe['name']}` takes inputs with a leading axis over runs")
        parameters, statistics = (
            self._layout.split(self.weights),
            self._layout.split_statistics(self.statistics),
        )
        forward = Forward(parameters, statistics, training=self._draws if training else None)
        return self._layer.apply([x.expand(len(self.weights), *x.shape[1:]) for x in inputs], forward)

    def named_parameters(self) -> Iterator[tuple[str, Tensor]]:
        """Yields views of `weights`, each [runs, *shape], under the module's names."""
        if self._unstacked:
            return self._unstacked[0].named_parameters()
        return zip(self._layer.names, self._layout.split(self.weights)[self._layer], strict=False)

    def copy(self) -> Self:
        """Returns a frozen copy, such as a teacher."""
        weights, other = self.weights.detach().clone(), copy.copy(self)
        other.weights, other.statistics = nn.Parameter(weights, requires_grad=False), self.statistics.clone()
        return other

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy().requires_grad_(self.weights.requires_grad)

    def requires_grad_(self, trained: bool = True) -> Self:
        (self._unstacked[0] if self._unstacked else self.weights).requires_grad_(trained)
        return self

    def module(self, run: int) -> nn.Module:
        tensors = self._layout.split(self.weights.detach()), self._layout.split_statistics(self.statistics)
        return self._layer.module([tensor[run] for each in tensors for tensor in each[self._layer]])

    def recipe(self) -> dict[str, Any]:
        return self._recipe

    @classmethod
    def blank(cls, pack: Any, recipe: Any) -> Self:
        part: Self = pack.parts.remake(recipe)
        return part


def _in_use(name: str) -> AttributeError:
    advice = "It has `weights`, `named_parameters()` and `copy()`, and takes `training=` when called"
    return AttributeError(f"a module that is in use as a part has no `{name}`. {advice}")


class PartMaker:
    """Turns what a method assigns into parts.

    `setup` runs again when a run resumes, so a checkpoint refers to a part made in `setup` by its number. For
    a part made later, it stores the architecture. So only a part made in `setup` can share its frozen weights
    between runs, and leave them out of checkpoints.
    """

    def __init__(self, draws: Draws) -> None:
        self._draws = draws
        self._task: int | None = None  # None in `setup`
        self._of_setup: list[tuple[ModuleLayer, dict[str, Any]]] = []
        self._made: dict[nn.Module, Part] = {}
        self._random_states: dict[nn.Module, Tensor] = {}  # torch's random state as each layer was built
        self._drawn: set[str] = set()  # the fingerprints of those layers' default initial values
        self._owners: dict[Tensor, str] = {}

    @contextmanager
    def within_hook(self, name: str, task: int | None) -> Iterator[None]:
        """Seeds torch's global stream, alike for all runs, so that what the hook builds is reproducible."""

        def note(module: nn.Module, name: str, parameter: Tensor) -> None:
            self._random_states.setdefault(module, torch.get_rng_state())

        self._task = task
        with (
            global_seed(generator(0, name, task).initial_seed()),
            register_module_parameter_registration_hook(note),
        ):
            yield
        self._random_states, self._made, self._drawn, self._owners = {}, {}, set(), {}

    def adopted(self, value: Any, name: str) -> Any:
        """Returns the value with its modules turned into parts. Lists and dicts are changed in place."""
        match value:
            case nn.Parameter():
                runs, device = self._draws.seeds.runs, self._draws.seeds.device
                if value.shape[:1] != (runs,):
                    raise TypeError(
                        f"`{name}` has shape {list(value.shape)}, but needs a leading axis over runs"
                    )
                if value.device != device or not value.is_contiguous():
                    value.data = value.data.to(device).contiguous()
            case nn.ModuleList() | nn.ParameterList():
                return self.adopted(list(value), name)
            case nn.ModuleDict() | nn.ParameterDict():
                return self.adopted(dict(value.items()), name)
            case nn.Module() if "." in name or not _is_a_plain_function(value):
                if value not in self._made:
                    self._made[value] = Part(value, partial(self._stacked, value, name), self._draws)
                return self._made[value]
            case list() | dict():
                for key, item in list(value.items() if isinstance(value, dict) else enumerate(value)):
                    value[key] = self.adopted(item, f"{name}.{key}")
            case tuple() if type(value) is tuple:
                return tuple(self.adopted(list(value), name))
        return value

    def remake(self, recipe: dict[str, Any]) -> Part:
        layer: ModuleLayer | None
        if "architecture" in recipe:
            module = load_module(zlib.decompress(base64.b64decode(recipe["architecture"])))
            layer = ModuleLayer(copy.deepcopy(module), lambda seed: copy.deepcopy(module), (), recipe["name"])
        elif not (layer := next((each for each, own in self._of_setup if own == recipe), None)):
            raise ValueError(
                f"`setup` no longer makes its {recipe['name']} with the frozen weights of the checkpoint"
            )
        stacked = layer, recipe
        return Part(layer.template, lambda: stacked, self._draws)

    def _stacked(self, module: nn.Module, name: str) -> tuple[ModuleLayer, dict[str, Any]]:
        if any(map(nn.parameter.is_lazy, module.parameters())):
            raise TypeError(f"`{name}` has a lazy layer. Give it its size, such as `self.feature_size`")
        for parameter in trained_and_frozen(module)[0].values():
            if (owner := self._owners.setdefault(parameter, name)) != name:
                raise TypeError(f"`{owner}` and `{name}` share a layer. Make that layer a part of its own")
        redrawn = self._default_initialised_layers(module)

        def build(seed: int) -> nn.Module:
            built = copy.deepcopy(module)
            # The seed depends on the values that are replaced, so that copies of a layer stay equal.
            for path, fingerprint in redrawn.items():
                with global_seed(generator(seed, fingerprint).initial_seed()), torch.no_grad():
                    built.get_submodule(path).reset_parameters()  # type: ignore[operator]
            return built

        template, purpose = build(0), f"part {name}"
        recipe: dict[str, Any] = {"name": purpose, "task": self._task}
        if self._task is not None:
            return ModuleLayer(template, build, (), purpose), recipe | {"architecture": _architecture(module)}
        layer = ModuleLayer(template, build, shareable(template, build(1)), purpose)
        self._of_setup.append((layer, recipe | {"number": len(self._of_setup), "checksum": layer.checksum}))
        return self._of_setup[-1]

    def _default_initialised_layers(self, module: nn.Module) -> dict[str, str]:
        """Returns the fingerprints of the layers that still have torch's default initial values.

        Each seed draws these layers anew. Values that the method has set are kept.
        """
        states, self._random_states = self._random_states, {}
        for layer in filter(_can_be_drawn, states):
            again = copy.deepcopy(layer)
            with torch.random.fork_rng([]), torch.no_grad():
                torch.set_rng_state(states[layer])
                again.reset_parameters()  # type: ignore[operator]
            self._drawn.add(_fingerprint(again))
        found = {path: _fingerprint(layer) for path, layer in module.named_modules() if _can_be_drawn(layer)}
        return {path: fingerprint for path, fingerprint in found.items() if fingerprint in self._drawn}


def _can_be_drawn(layer: nn.Module) -> bool:
    return hasattr(layer, "reset_parameters") and not any(map(nn.parameter.is_lazy, layer.parameters()))


def _fingerprint(layer: nn.Module) -> str:
    digest = hashlib.blake2b(type(layer).__name__.encode(), digest_size=16)
    for tensor in layer.state_dict().values():
        digest.update(tensor.cpu().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _is_a_plain_function(module: nn.Module) -> bool:
    """Returns whether a module has no tensors and no dropout, like a loss function."""
    return not any(trained_and_frozen(module)) and not any(map(draws_in_training, module.modules()))


def parameters_in(value: Any, name: str = "") -> Iterator[tuple[str, nn.Parameter]]:
    """Yields the added parts in a method's state, by their dotted names."""
    for path, part in _parts_in(value, name):
        weights = part.weights if isinstance(part, Part) else part
        if isinstance(weights, nn.Parameter):
            yield path, weights


def shapes_of_modules(value: Any) -> dict[Tensor, list[Shape]]:
    """Returns, by the weights of each module in a method's state, the shapes of that module's parameters."""
    return {part.weights: part._layer.shapes for _, part in _parts_in(value, "") if isinstance(part, Part)}


def _parts_in(value: Any, name: str) -> Iterator[tuple[str, Part | nn.Parameter]]:
    if isinstance(value, Part | nn.Parameter):
        yield name, value
    elif isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _parts_in(item, f"{name}.{key}" if name else str(key))


def save_module(module: nn.Module) -> bytes:
    sink = io.BytesIO()
    try:
        torch.save(module, sink)
    except (pickle.PicklingError, AttributeError) as error:
        problem = f"{type(module).__name__} cannot be saved: {error}"
        raise TypeError(
            f"{problem}. Define its classes at the top of a file, and give it no lambda"
        ) from error
    load_module(sink.getvalue())  # fails now, not on resuming
    return sink.getvalue()


def load_module(content: bytes) -> nn.Module:
    try:
        module: nn.Module = unpickling.load(content, CPU)
    except unpickling.UnsafePickle as error:
        raise TypeError(f"a part may hold modules, tensors and plain values, but not `{error}`") from None
    return module


def _architecture(module: nn.Module) -> str:
    """Serialises a module with its values zeroed, so that they compress to almost nothing."""
    hollow = copy.deepcopy(module)
    for tensor in (*hollow.parameters(), *hollow.buffers()):
        tensor.data.zero_()
    return base64.b64encode(zlib.compress(save_module(hollow))).decode()
