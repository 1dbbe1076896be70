"""Saves, loads and formats the differences that `sweeper compare` finds in a preset's sweep.

Their intervals need each test example's result, which the kept results lack. So they get a file of their own.
"""

import json
from pathlib import Path
from typing import Any

import sweeper
from reproduction.outcomes import FOLDER
from sweeper.reporting.verdicts.marks import BETTER_MARK, WORSE_MARK
from sweeper.store.naming import value_text

_AGAINST_RIVALS = ("method.name", {"best": None, "er": "er"})
_AGAINST_THE_PEAK = ("method.beta", {"peak": "beta=5"})
# By preset: the axis of its table, and for each column of differences what `compare` gets as `against`.
COMPARISONS: dict[str, tuple[str, dict[str, Any]]] = {
    "leaderboard": _AGAINST_RIVALS,
    "leaderboard-text": _AGAINST_RIVALS,
    "equal-compute": _AGAINST_RIVALS,
    "dirichlet-beta": _AGAINST_THE_PEAK,
    "dirichlet-beta-small": _AGAINST_THE_PEAK,
}

# By column and by the axis's value: the difference in points, and its interval unless it got no verdict.
Differences = dict[str, dict[str, list[float]]]


def load_differences(preset: str, folder: Path = FOLDER) -> Differences:
    kept: Differences = json.loads(_path(preset, folder).read_bytes())
    return kept


def save_differences(preset: str, sweep: sweeper.Sweep, folder: Path) -> None:
    axis, columns = COMPARISONS[preset]

    def column(against: str | None) -> str:
        rows = sweep.compare(against).to_pylist()
        return json.dumps({value_text(row["grid"][axis]): _points(row) for row in rows})

    lines = ",\n".join(f'"{name}": {column(against)}' for name, against in columns.items())
    path = _path(preset, folder)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")


def formatted(points: list[float] | None) -> str:
    """Formats a difference, as in "▲ +3.5 (1.2 to 5.9)"."""
    if not points:
        return ""
    mean, *interval = points
    text = f"{mean:+z.1f} (no verdict)"
    if interval:
        low, high = interval
        text = f"{BETTER_MARK * (low > 0)}{WORSE_MARK * (high < 0)} {mean:+z.1f} ({low:z.1f} to {high:z.1f})"
    return text.strip().replace("-", "−")


def _points(row: dict[str, Any]) -> list[float]:
    return [round(100 * row[key], 3) for key in ("difference", "low", "high") if row[key] is not None]


def _path(preset: str, folder: Path) -> Path:
    return folder / "differences" / f"{preset}.json"
