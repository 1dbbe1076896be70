"""Where a stream's batches come from: tensors on the device, or a file on the host."""

import copy
import warnings
from collections import deque
from collections.abc import Iterator
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainers.data.dataset import Dataset, Examples
from trainers.data.mapped import MappedInputs
from trainers.draws import Draws

_BATCHES_AHEAD = 2
_MOST_EXPECTED = 64  # batches; a resumed run skips many without reading any


class Source:
    """The training examples, or the test examples."""

    def __init__(self, examples: Examples, device: torch.device) -> None:
        inputs, self._device = examples.inputs, device
        self._addresses: Tensor | None = None
        self._expected: deque[Tensor] = deque(maxlen=_MOST_EXPECTED)
        with warnings.catch_warnings():
            # Arrays in shared memory are read-only, and nothing here writes to them.
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            self.labels = torch.from_numpy(examples.labels).to(device)
            self.targets = None if examples.targets is None else torch.from_numpy(examples.targets).to(device)
            self.inputs = inputs if isinstance(inputs, MappedInputs) else torch.from_numpy(inputs).to(device)

    def numbered(self, addresses: Tensor) -> "Source":
        """Returns this source with renumbered examples: the number i stands for `addresses[i]`."""
        other = copy.copy(self)
        other._addresses = addresses.to(self._device)
        return other

    def addresses(self, examples: Tensor) -> Tensor:
        """Returns `task * n + row` for each example's number, where n is the number of rows."""
        return examples if self._addresses is None else self._addresses[examples]

    def take(self, rows: Tensor) -> Tensor:
        """Returns the stored inputs of these rows, on the device."""
        if isinstance(self.inputs, Tensor):
            return self.inputs.index_select(0, rows)
        images = torch.from_numpy(self.inputs[self._on_host(rows)])
        while self._expected:
            self.inputs.prefetch(self._on_host(self.addresses(self._expected.popleft())))
        return images.to(self._device)

    def in_batches(self, examples: Tensor, size: int) -> Iterator[Tensor]:
        """Yields [rows, n] in batches, and prefetches the next batches from disk."""
        batches = examples.split(size, dim=1)
        for place, batch in enumerate(batches):
            if isinstance(self.inputs, MappedInputs):
                last = place + _BATCHES_AHEAD
                self._expected.extend(batches[last if place else 1 : last + 1])
            yield batch

    def _on_host(self, examples: Tensor) -> NDArray[np.int64]:
        return np.array(examples.flatten().tolist(), np.int64) % len(self.labels)


_uploaded: dict[torch.device, tuple[Dataset, Source, Source]] = {}  # the latest dataset on each card
_trained_on: WeakKeyDictionary[Draws, Source] = WeakKeyDictionary()


def sources_for(dataset: Dataset, draws: Draws, addresses: Tensor | None = None) -> tuple[Source, Source]:
    """Returns the training and test sources. A GPU keeps the latest dataset from pack to pack."""
    device = draws.seeds.device
    if device in _uploaded and _uploaded[device][0] is dataset:
        _, train, test = _uploaded[device]
    else:
        _uploaded.pop(device, None)
        train, test = Source(dataset.train, device), Source(dataset.test, device)
    if device.type != "cpu":
        _uploaded[device] = dataset, train, test
    if addresses is not None:
        train = train.numbered(addresses)
    _trained_on[draws] = train
    return train, test


def training_batches(examples: Tensor, size: int, draws: Draws) -> Iterator[Tensor]:
    """Splits a pack's ordered examples into batches, which its source can then prefetch."""
    source = _trained_on.get(draws)
    return source.in_batches(examples, size) if source else iter(examples.split(size, dim=1))
