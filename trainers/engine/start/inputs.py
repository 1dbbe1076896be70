"""Adapts a winner's first layer to inputs that are scaled or encoded differently, keeping its outputs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from trainers.data.dataset import DatasetInfo, Moments
from trainers.engine.start.source import Source, init_error

# (old input, new input, factor). An old input equals the sum of factor · new input over its links.
Link = tuple[int, int, float]


@dataclass(frozen=True)
class InputChange:
    """How a run's inputs differ from the source's. The scales are [2, inputs]: means and deviations."""

    links: list[Link] | None  # None if each input means what it meant
    old_scale: Tensor
    new_scale: Tensor

    @property
    def rescales(self) -> bool:
        return not torch.equal(self.old_scale, self.new_scale)

    def applied_to(self, weight: Tensor, bias: Tensor) -> list[Tensor]:
        """Returns a linear layer's weight and bias for the new inputs. `weight` is [units, old inputs]."""
        (old_mean, old_deviation), (mean, deviation) = self.old_scale, self.new_scale
        unscaled = weight.double() / old_deviation
        offset = bias.double() - unscaled @ old_mean
        if self.links is not None:
            old, new, factors = zip(*self.links, strict=True)
            linked = unscaled[:, list(old)] * torch.tensor(factors, dtype=torch.float64)
            unscaled = linked.new_zeros(len(weight), len(mean)).index_add_(1, torch.tensor(new), linked)
        return [(unscaled * deviation).to(weight.dtype), (offset + unscaled @ mean).to(bias.dtype)]


def input_change(
    source: Source, info: DatasetInfo, shape: tuple[int, ...], moments: Moments | None
) -> InputChange:
    """Compares a run's inputs with the source's. Raises `OptionError` if they come from other columns."""
    old, new, links = _columns(source.info), _columns(info), None
    if old and new and old != new:
        _require_the_same_columns(source, old, new)
        links = list(_links(old, new))
        width = math.prod(shape)
        if source.info.shape == shape and links == [(each, each, 1) for each in range(width)]:
            links = None
    old_shape = source.benchmark.input_shape(source.info)
    return InputChange(links, _scale(source.moments, old_shape), _scale(moments, shape))


def _scale(moments: Moments | None, shape: tuple[int, ...]) -> Tensor:
    """Returns each input's mean and deviation as [2, inputs], rounded as training rounds them."""
    by_channel = torch.tensor(moments or ([0.0] * shape[0], [1.0] * shape[0])).double()
    return by_channel.repeat_interleave(math.prod(shape[1:]), dim=1)


def _columns(info: DatasetInfo) -> dict[str, Any]:
    """Returns a table's encoding by column, each with its first input as `start`. Other data has none."""
    columns, start = info.column_encoding, 0
    for column in columns:
        column["start"], start = start, start + column.get("width", 1 + column.get("indicator", 0))
    return {column["name"]: column for column in columns}


def _require_the_same_columns(source: Source, old: dict[str, Any], new: dict[str, Any]) -> None:
    if old.keys() != new.keys():
        lists = {"lacks": [name for name in old if name not in new], "adds": [n for n in new if n not in old]}
        change = " and ".join(f"{verb} {', '.join(names[:8])}" for verb, names in lists.items() if names)
        raise init_error(
            source.name, f"was trained on other columns: this run {change}. See benchmark.features"
        )
    for name, column in new.items():
        then, now = _kind(old[name]), _kind(column)
        if then != now:
            raise init_error(
                source.name, f"took the column `{name}` as {then}, and this run takes it as {now}"
            )


def _kind(column: Any) -> str:
    return f"a list of {column['width']} numbers" if column["kind"] == "list" else f"a {column['kind']}"


def _links(old: dict[str, Any], new: dict[str, Any]) -> Iterator[Link]:
    for name, column in new.items():
        within = {"number": _links_of_a_number, "category": _links_of_categories}.get(column["kind"])
        same = ((each, each, 1.0) for each in range(column.get("width", 0)))
        for then, now, factor in sorted(within(old[name], column) if within else same):
            yield old[name]["start"] + then, column["start"] + now, factor


def _links_of_a_number(old: Any, new: Any) -> Iterator[Link]:
    yield 0, 0, 1
    if new["indicator"] and old["indicator"]:
        yield 1, 1, 1
    if new["indicator"] and old["fill"] not in (None, new["fill"]):  # a gap still counts as the old median
        yield 0, 1, old["fill"] - new["fill"]


def _links_of_categories(old: Any, new: Any) -> Iterator[Link]:
    """Yields the links between two encodings of a categorical column.

    A category that the source never saw gets no link, unless its input was a spare one there.
    """
    matched = set()
    for category, inputs in new["inputs"].items():
        if len(inputs) == 1 and category in old["inputs"]:
            matched.add(inputs[0])
            yield from ((each, inputs[0], 1) for each in old["inputs"][category])
    taken = {each for inputs in old["inputs"].values() for each in inputs}
    if old["width"] == new["width"]:
        yield from ((each, each, 1) for each in set(range(new["width"])) - matched - taken)
