"""Brings checkpoints of earlier formats to the present one."""

import math
from typing import Any

import torch
from torch import Tensor

from trainers.layers.module import ModuleLayer
from trainers.models.network import Network

_KINDS_BY_FIELDS = {("statistics", "weights"): "model", ("moments", "steps"): "optimizer"}


def checkpoint_from_format_1(manifest: dict[str, Any], tensors: dict[str, Tensor], network: Network) -> None:
    """Upgrades a checkpoint of format 1 in place.

    Format 1 was saved only between tasks, and had no added parts and no shared frozen weights.
    """
    state = manifest["state"] = _upgraded(manifest["state"], "pack")
    state["object"] |= {
        name: {"dict": []} for name in ("part_optimizers", "phase_optimizers", "draws", "logs")
    }
    state["object"] |= dict.fromkeys(["phase", "steps_in_phase", "steps_in_task"], 0)
    state["object"]["rules"] = {"object": {"rate_factors": {"dict": []}, "masks": {"dict": []}}}
    manifest["shared"] = network.backbone.checksum
    if any(layer.shared_bytes for layer in network.layers):
        _drop_shared_weights(tensors, network)


def _upgraded(node: Any, path: str) -> Any:
    match node:
        case {"object": old}:
            kind = _KINDS_BY_FIELDS.get(tuple(sorted(old)))
            fields = {name: _upgraded(item, f"{path}.{name}") for name, item in old.items()}
            if kind == "model":
                fields["frozen"] = []
            elif kind == "optimizer":
                fields["moments"] = {"moments": f"{path}.moments"}
            return {"object": fields, "kind": kind or ""}
        case {"dict": entries}:
            return {"dict": [[_key(key), _upgraded(item, f"{path}.{key}")] for key, item in entries]}
        case list():
            return [_upgraded(item, f"{path}.{index}") for index, item in enumerate(node)]
    return node


def _key(key: Any) -> Any:
    """Describes a dict's key, where format 1's JSON had turned a tuple into a list."""
    return {"tuple": list(map(_key, key))} if isinstance(key, list) else key


def _drop_shared_weights(tensors: dict[str, Tensor], network: Network) -> None:
    """Removes the shared frozen weights, which format 1 kept in the statistics of every model."""
    [layer], [old] = network.backbone.layers, network.backbone.unshared().layers
    assert isinstance(layer, ModuleLayer) and isinstance(old, ModuleLayer)
    sizes = list(map(math.prod, old.statistic_shapes))
    for path, tensor in tensors.items():
        if "statistics" in path.split(".") and tensor.shape == (sum(sizes),):
            pieces = dict(zip(old.names[len(old.shapes) :], tensor.split(sizes), strict=True))
            for name, shared in layer.shared.items():
                if not torch.equal(pieces.pop(name), shared.flatten().float()):
                    raise ValueError(
                        f"the model's frozen `{name}` is not the one that this run has been trained with"
                    )
            tensors[path] = torch.cat([tensor[:0], *pieces.values()])
