"""A run's model and a task's examples as an ordinary `nn.Module` and `Dataset`, for plain methods."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from trainers.data.stream import Stream
from trainers.engine.feature_watch import from_backbone
from trainers.engine.model import Model
from trainers.layers.module import ModuleLayer

PART_MARK = "_part_of_the_specs_model"  # marks the modules of the spec's model, and so their copies too


class Standardise(nn.Module):
    moments: Tensor

    def __init__(self, moments: Tensor) -> None:
        super().__init__()
        self.register_buffer("moments", moments[:, :, None, None], persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.moments[0]) / self.moments[1]


class PlainNetwork(nn.Module):
    """The model as an `nn.Module`: `features`, then `output`, cut to the scenario's active units."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        network, hidden = model.network, list[nn.Dropout]()
        tensors, statistics = network.split(model.weights), network.split_statistics(model.statistics)
        layers = {
            layer: layer.module([each[0].cpu() for each in tensors[layer] + statistics[layer]])
            for layer in network.layers
        }

        def activation() -> nn.Module:
            hidden.append(nn.Dropout(0))
            return nn.Sequential(nn.ReLU(), hidden[-1])

        self.features = network.backbone.module(layers, activation)
        if not hidden:  # then dropout acts on the features
            hidden.append(nn.Dropout(0))
            self.features.append(hidden[0])  # type: ignore[operator]
        self.output = layers[network.output]
        if model.moments is not None:
            self.features = nn.Sequential(Standardise(model.moments), self.features)
        self.heads, self.tasks_seen, self.dropouts = network.heads, 1, hidden

        for part, child in self.named_children():
            for module in child.modules():
                setattr(module, PART_MARK, part)
        paths = {module: path for path, module in self.named_modules()}
        self._frozen: list[nn.Module] = []
        self._names: list[list[str]] = []  # by layer: of its parameters, and then of its statistics
        for layer, module in layers.items():
            names = [name for name in module.state_dict() if name != "num_batches_tracked"]
            if isinstance(layer, ModuleLayer):
                names = layer.names
                of_template = layer.template.named_modules()
                self._frozen += [
                    module.get_submodule(name) for name, each in of_template if each in layer.frozen_modules
                ]
            self._names.append([f"{paths[module]}.{name}" for name in names])
        self.to(model.weights.device).train()

    def forward(self, x: Tensor, task: int | Tensor | None = None) -> Tensor:
        """Returns [batch, active outputs].

        The task scenario needs `task`: one for all, or one per example.
        """
        if self.heads.scenario == "task" and task is None:
            raise ValueError("in the task scenario, call it as model(x, task)")
        if isinstance(task, Tensor):
            task = task.to(x.device).expand(1, len(x))
        features = self.features(x)
        from_backbone(features[None])
        return self.heads.active(self.output(features)[None], task, self.tasks_seen)[0]

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self._frozen:
            module.eval()
        return self

    def copy_into(self, model: Model) -> None:
        """Copies into `model` every tensor that still has its original name and shape."""
        network, own = model.network, dict(self.named_parameters()) | dict(self.named_buffers())
        tensors, statistics = network.split(model.weights), network.split_statistics(model.statistics)
        for layer, names in zip(network.layers, self._names, strict=True):
            for name, place in zip(names, tensors[layer] + statistics[layer], strict=True):
                if name in own and own[name].shape == place.shape[1:]:
                    place[0] = own[name].detach()


class TaskData(Dataset[tuple[Tensor, Tensor]]):
    """A task's training examples as (x, y), on the device and augmented. It holds only their numbers."""

    def __init__(self, task: int, stream: Stream) -> None:
        self._task, self._stream = task, stream
        self._examples = self._stream.examples(task)

    def __len__(self) -> int:
        return self._examples.shape[1]

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        return self.__getitems__([range(len(self))[index]])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[tuple[Tensor, Tensor]]:
        places = torch.tensor([int(index) for index in indices]).to(self._examples.device)
        batch = self._stream.fetch(self._examples[:, places], self._task, training=True)
        return list(zip(batch.x[0], batch.y[0], strict=True))

    @property
    def targets(self) -> list[int]:
        return torch.cat([batch.y[0] for batch in self._stream.in_order(self._task)]).tolist()

    @property
    def nbytes(self) -> int:
        return len(self) * self._stream.example_bytes

    def tensors(self) -> tuple[Tensor, Tensor]:
        """Returns all inputs, without augmentation, and their labels."""
        batches = list(self._stream.in_order(self._task))
        return torch.cat([each.x[0] for each in batches]), torch.cat([each.y[0] for each in batches])

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return TaskData, (self._task, self._stream)


class CountedLoader(DataLoader[Any]):
    """A task's data loader, each of whose batches counts as a step while the task is learned."""

    counted: Callable[[Iterable[Any]], Iterator[Any]] = iter

    def __iter__(self) -> Any:
        return self.counted(super().__iter__())


def modules_in(value: Any, depth: int = 3) -> list[nn.Module]:
    """Returns the modules in a value, in its containers and in its objects' attributes."""
    if isinstance(value, nn.Module):
        return [value]
    if not depth or isinstance(value, Tensor | Dataset | torch.optim.Optimizer | type | ModuleType):
        return []
    if isinstance(value, list | tuple):
        # This runs for each evaluated batch, so a long list, such as a memory, is judged by its ends.
        if len(value) > 100 and not modules_in([value[0], value[-1]], depth):
            return []
        items: Iterable[Any] = value
    else:
        items = (value if isinstance(value, dict) else getattr(value, "__dict__", {})).values()
    return [module for item in items for module in modules_in(item, depth - 1)]


@contextmanager
def evaluation_mode(modules: Sequence[nn.Module]) -> Iterator[None]:
    modes = {each: each.training for module in modules for each in module.modules()}
    for module in modules:
        module.eval()
    try:
        yield
    finally:
        for module, training in modes.items():
            module.training = training
