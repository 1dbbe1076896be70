"""What a trained method predicts with. It saves itself as tensors, and loads them as `torch.nn` modules."""

import json
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainers.engine.model import Model
from trainers.engine.parts import Part, load_module, save_module
from trainers.models.network import Heads, Network


@dataclass(frozen=True)
class Loaded:
    """One run's predictor in plain torch."""

    networks: nn.ModuleList  # each with `features` and `output`
    parts: nn.Module  # with the predictor's parts as attributes
    heads: Heads
    gated: bool  # each task has a network of its own
    settings: Mapping[str, Any] = field(default_factory=dict)  # the predictor's
    tasks_seen: int | None = None  # the number of tasks whose outputs are active, if not all

    def active(self, outputs: Tensor, task: int | None) -> Tensor:
        """Returns the active outputs among [batch, all units]."""
        return self.heads.active(outputs[None], task, self.tasks_seen or self.heads.tasks)[0]


def tasks_seen(params: Mapping[str, Any], tasks_learned: int) -> int | None:
    """Returns `Loaded.tasks_seen` for a run of these settings."""
    return None if params.get("train.outputs") == "all" or params.get("benchmark.overlap") else tasks_learned


@dataclass(frozen=True)
class Predictor:
    """What is kept of a winner. A subclass, at the top of its method's file, can override `scores`.

    Args:
        models: One model or several. Without `gates`, their probabilities or predictions are averaged.
        gates: For each task, a mask [runs, units] for each hidden layer. `models` then has one for each task.
        means: [runs, classes, features]: unit vectors that replace the output layer.
        parts: Added parts, or tensors with a leading axis over runs, for `scores` to use.
        settings: Plain values for `scores` to use, equal for all runs. They are saved as JSON.
    """

    models: Sequence[Model]
    gates: Sequence[Sequence[Tensor]] = ()
    means: Tensor | None = None
    parts: Mapping[str, Part | Tensor] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)

    @staticmethod
    def scores(loaded: Loaded, x: Tensor, task: int | None) -> Tensor:
        """Returns one run's scores, as [batch, active outputs]."""
        networks = [loaded.networks[task or 0]] if loaded.gated else loaded.networks
        scores = [loaded.active(network(x), task) for network in networks]
        return scores[0] if len(scores) == 1 else loaded.heads.problem.averaged(torch.stack(scores))

    def export(self, run: int) -> dict[str, Tensor]:
        alike = self.gates and all(model.weights is self.models[0].weights for model in self.models)
        tensors = {
            "weights": torch.stack([model.weights[run] for model in self.models[: 1 if alike else None]]),
            "statistics": torch.stack([model.statistics[run] for model in self.models]),
        }
        for layer, of_tasks in enumerate(zip(*self.gates, strict=True)):
            tensors[f"gates.{layer}"] = torch.stack([gate[run] for gate in of_tasks])
        if self.means is not None:
            tensors["means"] = self.means[run]
        if self.settings:
            text = json.dumps(dict(self.settings))
            tensors["settings"] = torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)
        for name, part in self.parts.items():
            if isinstance(part, Part):
                tensors[f"module.{name}"] = torch.frombuffer(
                    bytearray(save_module(part.module(run))), dtype=torch.uint8
                )
            else:
                tensors[f"tensor.{name}"] = part[run]
        return tensors

    @classmethod
    def load(cls, tensors: Mapping[str, Tensor], network: Network) -> Loaded:
        parts = nn.Module()
        for key, tensor in tensors.items():
            kind, _, name = key.partition(".")
            if kind == "module":
                parts.add_module(name, load_module(tensor.numpy().tobytes()))
            elif kind == "tensor":
                parts.register_buffer(name, tensor)
        networks = nn.ModuleList(
            _module(network, tensors, member) for member in range(len(tensors["statistics"]))
        )
        settings = json.loads(tensors["settings"].numpy().tobytes()) if "settings" in tensors else {}
        return Loaded(networks, parts, network.heads, "gates.0" in tensors, settings)


class GatedReLU(nn.Module):
    open: Tensor

    def __init__(self, open: Tensor) -> None:
        super().__init__()
        self.register_buffer("open", open)

    def forward(self, x: Tensor) -> Tensor:
        return x.relu() * self.open.view(-1, *[1] * (x.dim() - 2))


class NearestMean(nn.Module):
    means: Tensor

    def __init__(self, means: Tensor) -> None:
        super().__init__()
        self.register_buffer("means", means)

    def forward(self, features: Tensor) -> Tensor:
        return F.normalize(features, dim=1) @ self.means.T


def _module(network: Network, tensors: Mapping[str, Tensor], member: int) -> nn.Module:
    parameters = network.split(tensors["weights"][None, member % len(tensors["weights"])])
    statistics = network.split_statistics(tensors["statistics"][None, member])
    layers = {
        layer: layer.module([tensor[0] for tensor in parameters[layer] + statistics[layer]])
        for layer in network.layers
    }
    gates = (tensors[f"gates.{layer}"][member] for layer in range(len(tensors)))
    features = network.backbone.module(
        layers, (lambda: GatedReLU(next(gates))) if "gates.0" in tensors else nn.ReLU
    )
    output = NearestMean(tensors["means"]) if "means" in tensors else layers[network.output]
    return nn.Sequential(OrderedDict(features=features, output=output))
