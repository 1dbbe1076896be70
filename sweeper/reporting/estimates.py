"""A metric's value as a table shows it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from trainers import Metric

_MOST_DECIMALS = 10
_TOO_LONG = 1e10  # from here on a number is written with an exponent


@dataclass(frozen=True)
class Estimate:
    """A mean over seeds with its standard error, or one run's value."""

    metric: Metric
    mean: float | None
    sem: float | None = None
    marks: str = ""  # the table's notes explain these
    best: bool = False
    instead: str = "–"  # shown if the mean is missing
    decimals: int | None = None  # its column's decimals; by default the metric's own

    @property
    def figure(self) -> str:
        if self.mean is None:
            return self.instead
        decimals = decimals_of(self.metric, [self.mean]) if self.decimals is None else self.decimals
        values = (self.metric.scale * value for value in (self.mean, self.sem) if value is not None)
        return " ± ".join(number_text(value, decimals) for value in values)

    def marked(self, marks: str) -> "Estimate":
        """Returns the estimate with these marks added in front."""
        return replace(self, marks=marks + self.marks)

    def __str__(self) -> str:
        return self.figure + self.marks


def number_text(value: float, decimals: int) -> str:
    if abs(value) >= _TOO_LONG or (decimals > _MOST_DECIMALS and value):
        return re.sub(r"e\+?(-?)0*", r"e\1", f"{value:.3e}")
    return f"{value:z,.{min(decimals, _MOST_DECIMALS)}f}"


def decimals_of(metric: Metric, values: Iterable[float | None]) -> int:
    """Returns the decimals of a column. They suit its best value, so a run that blew up hides no digits."""
    return metric.decimals_for([max(filter(None, values), key=metric.merit, default=None)])
