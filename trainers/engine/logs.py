"""Logs the loss and a method's own values. Each point is a mean over several steps, summed on the device."""

import math
from numbers import Real

import torch
from torch import Tensor

from trainers.engine.optimizers import ShapeError
from trainers.records import LogPoint

_POINTS_IN_A_RUN, _FEWEST_STEPS, _MOST_NAMES = 100, 10, 100


def steps_per_point(steps_in_task: int, tasks: int) -> int:
    return max(math.ceil(steps_in_task / max(_POINTS_IN_A_RUN // tasks, 1)), _FEWEST_STEPS)


class Logs:
    """A pack's logged values. Only `take` reads from the device, so a CUDA graph can replay the rest."""

    def __init__(self, runs: int, device: torch.device) -> None:
        self._runs, self._device = runs, device
        self.open: dict[str, list[Tensor]] = {}  # the sum and the count since the last point, each [runs]
        self._closed: list[tuple[str, int, Tensor]] = []

    def add(self, name: str, value: Tensor | float) -> None:
        if not (value.shape == (self._runs,) if isinstance(value, Tensor) else isinstance(value, Real)):
            found = f"shape {list(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
            raise ShapeError(f"`log` takes a value for each run, [{self._runs}], but `{name}` has {found}")
        if name not in self.open:
            if not isinstance(name, str) or not name.strip() or len(self.open) == _MOST_NAMES:
                raise ShapeError(f"`log` takes a name and a value, and at most {_MOST_NAMES} names in a task")
            self.open[name] = [
                torch.zeros(self._runs, dtype=torch.float64, device=self._device) for _ in range(2)
            ]
        total, count = self.open[name]
        if isinstance(value, Tensor) and (value.requires_grad or value.device != self._device):
            value = value.detach().to(self._device)
        total.add_(value if isinstance(value, Tensor) else float(value))
        count.add_(1)

    def close(self, step: int) -> None:
        """Turns all values added since the last point into a new point."""
        for name, (total, count) in self.open.items():
            self._closed.append((name, step, torch.stack([total, count])))
            total.zero_()
            count.zero_()

    def end_task(self, step: int) -> None:
        self.close(step)
        self.open = {}

    @property
    def has_points(self) -> bool:
        return bool(self._closed)

    def take(self) -> list[tuple[str, list[LogPoint]]]:
        """Returns the new points, each with its name and a value for every run."""
        closed, self._closed = self._closed, []
        read = torch.stack([sums for _, _, sums in closed]).tolist() if closed else []
        return [
            (name, [LogPoint(step=step, value=_rounded(total / counts[0])) for total in totals])
            for (name, step, _), (totals, counts) in zip(closed, read, strict=True)
            if counts[0]
        ]


def _rounded(value: float) -> float | None:
    return float(f"{value:.5g}") if math.isfinite(value) else None
