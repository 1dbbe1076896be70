"""A spec as a tree whose every node remembers where it was written."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal


@dataclass(frozen=True)
class Origin:
    source: str
    line: int | None = None
    folder: Path = Path()  # what a path written there is relative to

    def __str__(self) -> str:
        return self.source if self.line is None else f"{self.source}:{self.line}"


class SpaceError(ValueError):
    """A mistake in a spec, with the place where it was written."""

    def __init__(self, origin: Origin, key: str, problem: str) -> None:
        super().__init__(": ".join(part for part in (str(origin), key, problem) if part))
        self.origin, self.key = origin, key


@dataclass(frozen=True)
class Value:
    value: Any
    origin: Origin


@dataclass(frozen=True)
class Items:
    items: tuple[Node, ...]
    origin: Origin


@dataclass(frozen=True)
class Section:
    entries: dict[str, Node]
    origin: Origin


@dataclass(frozen=True)
class Alternatives:
    """An axis over listed values: a `grid` compares them, a `choice` tunes them."""

    kind: Literal["grid", "choice"]
    items: tuple[Node, ...]
    origin: Origin


RangeKind = Literal["uniform", "loguniform", "int", "logint"]


@dataclass(frozen=True)
class Range:
    """A tuned axis over an interval, both ends included."""

    kind: RangeKind
    low: float
    high: float
    origin: Origin
    step: float | None = None

    @property
    def is_whole(self) -> bool:
        return self.kind in ("int", "logint")

    @property
    def is_log(self) -> bool:
        return self.kind in ("loguniform", "logint")

    @property
    def spacing(self) -> float | None:
        """The distance between neighbouring values, or None if the range is continuous."""
        return self.step or (1 if self.is_whole else None)

    @property
    def count(self) -> float:
        return round((self.high - self.low) / self.spacing, 0) + 1.0 if self.spacing else math.inf

    def value(self, place: int) -> float:
        """Returns a stepped range's value at an index. It adds in decimal, so 3 steps of 0.1 give 0.3."""
        exact = Decimal(repr(self.low)) + place * Decimal(repr(self.spacing))
        return int(exact) if self.is_whole else float(exact)

    def nearest(self, number: float) -> float:
        return self.value(round((number - self.low) / self.spacing)) if self.spacing else float(number)

    def holds(self, number: float) -> bool:
        return self.low <= number <= self.high and self.nearest(number) == number


Node = Value | Items | Section | Alternatives | Range


def as_section(node: Node) -> Section:
    assert isinstance(node, Section)
    return node


def plain(node: Node) -> Any:
    """Returns the node as it would be written in JSON."""
    match node:
        case Value(value):
            return value
        case Items(items):
            return [plain(item) for item in items]
        case Section(entries):
            return {key: plain(entry) for key, entry in entries.items()}
        case Alternatives(kind, items):
            return {kind: [plain(item) for item in items]}
        case Range(kind, low, high, step=step):
            return {kind: [low, high]} | ({"step": step} if step else {})


def canonical(node: Node) -> str:
    """Returns text that is equal for nodes that mean the same, ignoring key order and `1` against `1.0`."""
    return json.dumps(_whole_numbers_as_ints(plain(node)), sort_keys=True, ensure_ascii=False)


def _whole_numbers_as_ints(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _whole_numbers_as_ints(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return [_whole_numbers_as_ints(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def join(key: str, child: str) -> str:
    return f"{key}.{child}" if key else child
