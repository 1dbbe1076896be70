"""Saves and restores a winner that needs its method's own `predict` to make predictions.

The weights then hold the attributes that `predict` reads. Loading runs the method's `setup` in a pack that
has no data, and puts those attributes in place, as resuming does.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from trainers.data.benchmark import Benchmark
from trainers.data.dataset import DatasetInfo, Moments
from trainers.data.stream import Stream
from trainers.engine.config import Run
from trainers.engine.pack import Pack
from trainers.engine.plain.attribute_reads import attributes_read
from trainers.engine.plain.method import PlainAdapter, scores_of_plain
from trainers.engine.plain.parts import modules_in
from trainers.engine.predictor import Predictor
from trainers.engine.state import Reader, Writer
from trainers.problems import Problem
from trainers.seeds import CPU
from trainers.torch_private import add_child, tree_map


@dataclass(frozen=True)
class Outline:
    """What a winner's file says of the data that it was trained on."""

    info: DatasetInfo
    moments: Moments | None
    target_moments: Moments | None


def describe(pack: Pack, predict: Callable[[], object]) -> tuple[Any, dict[str, Tensor]]:
    """Returns JSON, and tensors with a row for each run, of the state that `predict` reads."""
    method, writer = pack.method, Writer(pack.runs)
    if isinstance(method, PlainAdapter):
        names = attributes_read(method.plain, "predict", predict)
        state = method.pickled_state(names | {"model"}, with_examples=True)
    else:
        names = attributes_read(method, "predict", predict)
        state = {name: value for name, value in method.state().items() if name in names}
    return writer.describe(state | {"task": method.task}, "method"), writer.tensors


@dataclass(frozen=True)
class Saved:
    """All that it takes to restore one run's method."""

    run: Run
    outline: Outline
    state: Any
    tensors: Mapping[str, Tensor]
    tasks_learned: int

    def module(self, device: torch.device = CPU) -> "PlainWinner | PackedWinner":
        pack = self.restored(device)
        return PlainWinner(pack.method) if isinstance(pack.method, PlainAdapter) else PackedWinner(self, pack)

    @torch.no_grad()
    def restored(self, device: torch.device) -> Pack:
        pack = _PackWithoutData([self.run], self.outline, device)  # type: ignore[arg-type]
        pack.take_settings_of(self.tasks_learned - 1)
        if not isinstance(pack.method, PlainAdapter):  # a plain method's model is in its pickle
            pack.model.weights.copy_(self.tensors["weights"])
            pack.model.statistics.copy_(self.tensors["statistics"])
        with pack.parts.within_hook("load", pack.task):
            pack.method.load_state(
                Reader([dict(self.tensors)], pack).rebuild([self.state], pack.method.state())
            )
        return pack


class PlainWinner(nn.Module):
    """Calls a plain method's `predict`. `parts` has the modules among the method's attributes."""

    def __init__(self, adapter: PlainAdapter) -> None:
        super().__init__()
        self.method, self.parts = adapter.plain, nn.Module()
        self.method.log = _log_nothing
        for name, value in vars(self.method).items():
            if modules := modules_in(value):
                add_child(self.parts, name, value if isinstance(value, nn.Module) else nn.ModuleList(modules))

    def forward(self, x: Tensor, task: int | None) -> Tensor:
        self.method.device = x.device
        return scores_of_plain(self.method, x, task)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Lets `.to(device)` reach the tensors that the method keeps outside its modules."""

        def moved(value: Any) -> Any:
            if isinstance(value, nn.Parameter):
                value.data = fn(value.data)
                return value
            return fn(value) if isinstance(value, Tensor) else value

        vars(self.method).update(tree_map(moved, dict(vars(self.method))))
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        return self


class PackedWinner(nn.Module):
    """Calls a `Method`'s `predict` in a pack of one, which it makes anew on the device of the inputs."""

    def __init__(self, saved: Saved, pack: Pack) -> None:
        super().__init__()
        self._saved, self._pack = saved, pack

    def forward(self, x: Tensor, task: int | None) -> Tensor:
        if x.device != self._pack.model.weights.device:
            self._pack = self._saved.restored(x.device)
        with torch.no_grad():
            return self._pack.method.predict(x[None], task)[0]

    def bare_networks(self) -> nn.ModuleList:
        """Returns frozen copies of the method's model as ordinary modules."""
        return Predictor.load(self._saved.tensors, self._pack.model.network).networks.requires_grad_(False)


class _StreamWithoutData:
    tasks_met = Stream.tasks_met

    def __init__(self, benchmark: Benchmark, info: DatasetInfo, problem: Problem) -> None:
        self.benchmark, self.shape, self.problem = benchmark, benchmark.input_shape(info), problem
        self.group_names, self.is_mapped = benchmark.group_names(info), False

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"it needs the training data (`stream.{name}`), which a winner does not hold")


class _PackWithoutData(Pack):
    def _open(self, benchmark: Benchmark, dataset: Any) -> tuple[Any, Moments | None]:
        problem = benchmark.problem_class(dataset.target_moments, self.device)
        return _StreamWithoutData(
            benchmark, dataset.info, problem
        ), dataset.moments if dataset.info.images else None

    def _start(self, runs: Any, dataset: Any) -> None:
        """Skips `model.init`, as a winner has its own weights."""


def _log_nothing(name: str, value: Tensor | float) -> None:
    pass
