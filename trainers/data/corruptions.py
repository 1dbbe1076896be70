"""Noise, blur and occlusion that grow from task to task (after Mai et al., 2021).

The first task is clean. An example's corruption is fixed, as it would be in a stored dataset.
"""

import math

import torch
from torch import Tensor

from trainers import flops
from trainers.data.benchmark import Benchmark
from trainers.seeds import Seeds, generator

# The size of each corruption in the last task, at severity 1.
_NOISE_DEVIATION = 0.36
_BLUR_DEVIATION_PER_SIDE = 0.03
_OCCLUDED_SHARE_OF_SIDE = 0.63

_WINDOWS = 1_000_003  # a prime


class Corruptions:
    def __init__(self, shape: tuple[int, ...], benchmark: Benchmark, seeds: Seeds) -> None:
        self._kind, self._seeds = benchmark.corruption, seeds
        self._level = torch.linspace(0, benchmark.severity, benchmark.tasks, device=seeds.device)
        if self._kind == "blur":
            deviations = self._level * _BLUR_DEVIATION_PER_SIDE * min(shape[1:])
            self._blurs = [_blur_matrices(side, deviations) for side in shape[1:]]
        else:
            # All examples share one long row of random numbers. An example's number picks its window in it.
            size, sampler = (math.prod(shape), torch.randn) if self._kind == "noise" else (2, torch.rand)
            sources = [generator(benchmark.seed_for(seed), "corruption") for seed in seeds.distinct]
            numbers = torch.stack([sampler(_WINDOWS + size, generator=source) for source in sources])
            self._windows = numbers.to(seeds.device).unfold(1, size, 1)

    def __call__(self, images: Tensor, task: Tensor, examples: Tensor) -> Tensor:
        if self._kind == "blur":
            down, across = (matrices[task][:, :, None] for matrices in self._blurs)
            with flops.uncounted():  # preparing data is not training
                return down @ images @ across.mT
        seed = self._seeds.match(torch.arange(len(self._windows), device=task.device)[:, None], examples)
        numbers, level = self._windows[seed, examples * 618_041 % _WINDOWS], self._level[task][:, :, None]
        if self._kind == "noise":
            return (images + (_NOISE_DEVIATION * level * numbers).view_as(images)).clamp_(0, 1)
        side = (_OCCLUDED_SHARE_OF_SIDE * level).clamp(max=1).mul(min(images.shape[3:])).round()
        rows, columns = (_stretch(images.shape[3 + axis], side, numbers[:, :, axis, None]) for axis in (0, 1))
        return images.masked_fill(rows[:, :, None, :, None] & columns[:, :, None, None, :], 1)


def _stretch(length: int, side: Tensor, uniform: Tensor) -> Tensor:
    """Returns a mask, [..., length], that is true on `side` consecutive places at a random offset."""
    offsets = torch.arange(length, device=side.device) - (uniform * (length - side + 1)).floor()
    return (offsets >= 0) & (offsets < side)


def _blur_matrices(length: int, deviations: Tensor) -> Tensor:
    """Returns Gaussian weights as [tasks, length, length]. They sum to 1 at the edges too."""
    places = torch.arange(length, device=deviations.device)
    return (-((places[:, None] - places) / deviations.clamp(min=1e-3)[:, None, None]).square() / 2).softmax(2)
