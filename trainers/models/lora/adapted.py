"""Puts adapters on a model's linear layers."""

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn

from trainers.config.options import OptionError, unknown
from trainers.models.lora.options import LoraOptions

# What the libraries call attention's queries, keys and values, or the one projection that gives them all.
_SEPARATE = (
    *(("query", "key", "value"), ("q_proj", "k_proj", "v_proj"), ("query_proj", "key_proj", "value_proj")),
    *(("q_lin", "k_lin", "v_lin"), ("q", "k", "v")),
)
_FUSED = ("qkv", "qkv_proj", "c_attn", "query_key_value", "Wqkv")
_FUSED_IN_THIRDS = ("qkv", "c_attn", "Wqkv")  # the others may interleave their heads


class LoraLinear(nn.Module):
    """base(x) + scale · x Aᵀ Bᵀ + x frozen_Aᵀ frozen_Bᵀ.

    Its own tensors may have a leading axis over runs. The batch then holds one run's examples after another.
    """

    scale: Tensor
    frozen_A: Tensor
    frozen_B: Tensor

    def __init__(self, base: nn.Module, options: LoraOptions, path: str) -> None:
        super().__init__()
        outputs, inputs = sides_of(base)
        count = options.fused_adapters if is_fused_in_thirds(path, outputs, inputs) else 1
        room = min(outputs, inputs) if options.frozen_rank == "full" else count * options.frozen_rank
        self.base, self.input, self.update = base, nn.Identity(), nn.Identity()  # two places for hooks
        self.A = nn.Parameter(torch.zeros(count * options.rank, inputs))
        self.B = nn.Parameter(torch.zeros(outputs, count * options.rank))
        self.register_buffer("scale", torch.tensor(options.alpha / options.rank))
        self.register_buffer("frozen_A", torch.zeros(room, inputs))
        self.register_buffer("frozen_B", torch.zeros(outputs, room))

    def __getattr__(self, name: str) -> Any:
        """Forwards to the base layer, as models read their layers' `weight` and similar attributes."""
        try:
            return super().__getattr__(name)
        except AttributeError:
            return getattr(super().__getattr__("base"), name)

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.base(x)
        rows = self.input(x.reshape(*self.scale.shape, -1, x.shape[-1]))  # [runs, tokens, inputs]
        change = self.update((rows @ self.A.mT * self.scale[..., None, None]) @ self.B.mT)
        if self.frozen_A.numel():
            change = change + rows @ self.frozen_A.mT @ self.frozen_B.mT
        return output + change.view(output.shape)  # type: ignore[no-any-return]


def sides_of(layer: Any) -> tuple[int, int]:
    """Returns a layer's outputs and inputs. GPT-2's `Conv1D` is a linear layer with a transposed weight."""
    rows, columns = layer.weight.shape
    return (rows, columns) if isinstance(layer, nn.Linear) else (columns, rows)


def is_fused_in_thirds(path: str, outputs: int, inputs: int) -> bool:
    """Returns whether a layer's outputs are attention's queries, then its keys, and then its values."""
    return path.rpartition(".")[2] in _FUSED_IN_THIRDS and outputs == 3 * inputs


def initial_a(shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    """Draws A as `nn.Linear` draws its weight. B starts at zero."""
    bound = 1 / math.sqrt(shape[-1])
    return torch.empty(shape).uniform_(-bound, bound, generator=generator)


def usual_targets(trunk: nn.Module, keys: bool = False) -> list[str]:
    """Returns the names of attention's query and value layers, or with `keys` of its key and value layers."""
    ends = _last_names(trunk)
    separate = [name for names in _SEPARATE if set(names) <= set(ends) for name in (names[keys], names[2])]
    if usual := separate + [name for name in _FUSED if name in ends]:
        return usual
    known = f"List some of: {', '.join(ends)}" if ends else "It has no linear layers to adapt"
    raise OptionError("model.lora.targets", f"this model has no attention under a usual name. {known}")


def checked_targets(trunk: nn.Module, targets: list[str] | None) -> list[str]:
    """Returns the targets, or the usual ones of this model. Raises `OptionError` if one names no layer."""
    paths = _linear_layers(trunk)
    for target in (each for each in targets or () if not any(_is_named(path, each) for path in paths)):
        raise OptionError("model.lora.targets", unknown("linear layer", target, _last_names(trunk)))
    return targets or usual_targets(trunk)


def with_adapters(encoder: Any, options: LoraOptions, sharing: bool) -> Any:
    """Returns a copy of a frozen encoder, with adapters in its `trunk`. `sharing` reuses its tensors."""
    tensors = [*encoder.parameters(), *encoder.buffers()] if sharing else []
    adapted = copy.deepcopy(encoder, {id(each): each for each in tensors})
    targets = checked_targets(adapted.trunk, options.targets)
    for path in _linear_layers(adapted.trunk):
        if any(_is_named(path, target) for target in targets):
            adapted.trunk.set_submodule(path, LoraLinear(adapted.trunk.get_submodule(path), options, path))
    return adapted.eval()


@torch.no_grad()
def merge_adapters(trunk: nn.Module) -> None:
    """Adds what each adapter does to its layer's weight, and removes the adapter."""
    for path, layer in adapters_in(trunk).items():
        change = layer.scale * layer.B @ layer.A + layer.frozen_B @ layer.frozen_A
        layer.weight.add_(change if isinstance(layer.base, nn.Linear) else change.T)
        trunk.set_submodule(path, layer.base)


def adapters_in(module: nn.Module) -> dict[str, LoraLinear]:
    return {path: each for path, each in module.named_modules() if isinstance(each, LoraLinear)}


def _linear_layers(trunk: nn.Module) -> list[str]:
    return [
        path
        for path, layer in trunk.named_modules()
        if isinstance(layer, nn.Linear) or type(layer).__name__ == "Conv1D"
    ]


def _last_names(trunk: nn.Module) -> list[str]:
    return list(dict.fromkeys(path.rpartition(".")[2] for path in _linear_layers(trunk)))


def _is_named(path: str, target: str) -> bool:
    return path == target or path.endswith(f".{target}")
