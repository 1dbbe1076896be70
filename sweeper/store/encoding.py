"""How the ledger stores records and params, so that it grows in step with a stream's length.

- A row of results that is mostly undefined, as under `evaluate: current`, is stored without its gaps.
- The runs of a retuned cell branch from each other, and so their lists begin alike. Each stores only what
  follows the part that it shares with a *base*: an unchanging value, which may itself have a base.
- Each text has a checksum, as SQLite does not notice a changed byte within a value.
"""

import json
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from trainers import Row

Value = dict[str, Any]  # a record, or params
# Nested like a value. In the place of each list it has the number of items shared with the base.
Shared = dict[str, Any]


@dataclass(frozen=True)
class Stored:
    rest: Value
    base: int | None = None
    shared: Shared | None = None

    def value(self, base: Value) -> Value:
        return _joined(base, self.shared or {}, self.rest)


def encode(value: Mapping[str, Any], base: int | None = None, base_value: Value | None = None) -> str:
    shared, rest = _split(base_value or {}, value)
    text = json.dumps([_with_rows(rest, _without_gaps), base, shared], separators=(",", ":"))
    return f'["{_checksum(text)}",{text}]'


def decode(text: str) -> Stored:
    """Decodes a stored text, or raises ValueError if it is damaged. Formats 1 and 2 stored plain JSON."""
    if text.startswith("{"):
        return Stored(json.loads(text))
    checksum, (rest, base, shared) = json.loads(text)
    if checksum != _checksum(text[len('["12345678",') : -1]):
        raise ValueError("a checksum does not match")
    return Stored(_with_rows(rest, _with_gaps), base, shared)


def _checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"


def _split(base: Value, value: Mapping[str, Any]) -> tuple[Shared, Value]:
    """Returns how many items each list of the value shares with the base, and the value without them."""
    shared: Shared = {}
    rest = dict(value)
    for key, ours in value.items():
        theirs = base.get(key)
        if isinstance(ours, dict) and isinstance(theirs, dict):
            shared[key], rest[key] = _split(theirs, ours)
        elif isinstance(ours, list) and isinstance(theirs, list):
            differing = (
                index for index, pair in enumerate(zip(ours, theirs, strict=False)) if pair[0] != pair[1]
            )
            shared[key] = next(differing, min(len(ours), len(theirs)))
            rest[key] = ours[shared[key] :]
    return {key: count for key, count in shared.items() if count}, rest


def _joined(base: Value, shared: Shared, rest: Value) -> Value:
    return rest | {
        key: _joined(base[key], count, rest[key])
        if isinstance(count, dict)
        else base[key][:count] + rest[key]
        for key, count in shared.items()
    }


def _with_rows(value: Value, change: Callable[[Any], Any]) -> Value:
    """Returns a record with each row of its matrices and curves changed. Params have none."""
    changed = dict(value)
    for split in ("val", "test"):
        if scores := value.get(split):
            changed[split] = scores | {"matrix": [change(row) for row in scores["matrix"]]}
            if matrices := scores.get("matrices"):
                changed[split]["matrices"] = {
                    name: list(map(change, rows)) for name, rows in matrices.items()
                }
            if curve := scores.get("curve"):
                changed[split]["curve"] = [_point_with_rows(point, change) for point in curve]
    return changed


def _point_with_rows(point: Value, change: Callable[[Any], Any]) -> Value:
    changed = point | {"accuracy": change(point["accuracy"])}
    if "metrics" in point:
        changed["metrics"] = {name: change(row) for name, row in point["metrics"].items()}
    return changed


def _without_gaps(row: Row) -> Row | dict[str, Any]:
    if 2 * row.count(None) <= len(row):
        return row
    return {"length": len(row), "at": [[task, each] for task, each in enumerate(row) if each is not None]}


def _with_gaps(stored: Row | dict[str, Any]) -> Row:
    if isinstance(stored, list):
        return stored
    row: Row = [None] * stored["length"]
    for task, accuracy in stored["at"]:
        row[task] = accuracy
    return row
