"""Carries a run's tensors over to a network whose output layer has more units."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from trainers.data.dataset import Label
from trainers.models.network import Heads, Network

Labels = Sequence[Sequence[Label]]  # for each task, the class or target of each of its outputs


def unit_places(before: Labels, after: Labels, heads: Heads) -> list[int]:
    """Returns the new index of each old output unit. Raises KeyError if an old label is gone."""
    if heads.scenario == "domain" and any(head != after[0] for head in after):
        return list(range(max(map(len, before))))  # each task numbers its own classes from unit 0

    def units(labels: Labels) -> list[tuple[int, str]]:
        with_own_heads = labels[:1] if heads.scenario == "domain" else labels
        return [(task, str(label)) for task, head in enumerate(with_own_heads) for label in head]

    places = {unit: place for place, unit in enumerate(units(after))}
    return [places[unit] for unit in units(before)]


@dataclass
class Growth:
    """How one run's output layer grows, from the labels `before` to the labels `after`."""

    network: Network  # as it is now
    before: Labels
    after: Labels

    @property
    def is_needed(self) -> bool:
        return self._units.tolist() != list(range(self.network.heads.units))

    def applied_to(self, saved: Mapping[str, Tensor], fresh: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Returns a checkpoint's tensors with room for the new units.

        Args:
            fresh: The tensors of a newly built run, by the same paths. Their shapes show which tensors have
                an axis over the units, and their values fill the new entries. Other new entries are zero.
        """
        return {path: self._grown(path, tensor, fresh.get(path)) for path, tensor in saved.items()}

    def _grown(self, path: str, tensor: Tensor, fresh: Tensor | None) -> Tensor:
        network = self.network
        if path == "pack.rules.masks.head":
            start = network.parts["head"].start
            return tensor.new_ones(network.size - start).index_copy_(0, self._weights[start:] - start, tensor)
        if self._is_laid_out_as_weights(path, tensor, fresh):
            copies = tensor.unflatten(-1, (-1, len(self._weights)))
            copies = _scattered(copies, copies.dim() - 1, self._weights, network.size, fresh)
            if path.endswith(".weights") or (fresh is not None and fresh.is_floating_point() and fresh.any()):
                self._start_new_classes_at_the_mean(copies.view(-1, network.size))
            return copies.flatten(-2)
        if fresh is not None and fresh.dim() == tensor.dim():
            for axis, sizes in enumerate(zip(tensor.shape, fresh.shape, strict=True)):
                if sizes == (len(self._units), network.heads.units):
                    tensor = _scattered(tensor, axis, self._units, network.heads.units, fresh)
        return tensor

    def _is_laid_out_as_weights(self, path: str, tensor: Tensor, fresh: Tensor | None) -> bool:
        """Returns whether a tensor has the weights' layout. An ensemble's holds several networks in a row."""
        networks, rest = divmod(tensor.shape[-1] if tensor.dim() else 0, len(self._weights))
        if rest or not networks:
            return False
        if fresh is None:
            return networks == 1 or path.startswith("pack.optimizer.")
        return fresh.shape[-1:] == (networks * self.network.size,)

    def _start_new_classes_at_the_mean(self, weights: Tensor) -> None:
        """Sets each new unit of an old head to the mean of its old units, so no prediction changes."""
        network, heads = self.network, self.network.heads
        is_old = torch.zeros(heads.units, dtype=torch.bool).index_fill_(0, self._units, True)
        widths = [heads.units] if heads.scenario == "domain" else list(heads.widths)
        for tensor in (each for each in network.split(weights)[network.output] if each.shape[1] > 1):
            for head, old in zip(tensor.split(widths, dim=1), is_old.split(widths), strict=True):
                if old.any():
                    head[:, ~old] = head[:, old].mean(1, keepdim=True)

    @cached_property
    def _units(self) -> Tensor:
        return torch.tensor(unit_places(self.before, self.after, self.network.heads))

    @cached_property
    def _weights(self) -> Tensor:
        """The new place of each old weight in the flat vector."""
        start = self.network.parts["head"].start
        places = [torch.arange(start)]
        for shape in self.network.output.shapes:
            own = start + torch.arange(math.prod(shape)).view(shape)
            by_unit = shape[0] == self.network.heads.units  # a cosine head has one scale for all
            places.append((own[self._units] if by_unit else own).flatten())
            start += own.numel()
        return torch.cat(places)


def _scattered(tensor: Tensor, axis: int, places: Tensor, length: int, fresh: Tensor | None) -> Tensor:
    grown = tensor.new_zeros(*tensor.shape[:axis], length, *tensor.shape[axis + 1 :])
    if fresh is not None and fresh.numel() == grown.numel():
        grown.copy_(fresh.detach().reshape(grown.shape))
    return grown.index_copy_(axis, places, tensor)
