"""Differences as a table, and as the rows of `sweeper compare --format json`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sweeper.reporting import caveats
from sweeper.reporting.benchmark_names import defines_benchmark
from sweeper.reporting.columns import column
from sweeper.reporting.estimates import Estimate
from sweeper.reporting.rows import JsonRow
from sweeper.reporting.standings import Standing, is_name
from sweeper.reporting.tables import Amount, Table, from_columns
from sweeper.reporting.verdicts.averages import averages_text
from sweeper.reporting.verdicts.differences import Difference, family_size
from sweeper.reporting.verdicts.intervals import LEVEL
from sweeper.reporting.words import counted, joined, listed


@dataclass(frozen=True)
class _PValue(Amount):
    decimals: int = 3

    def __str__(self) -> str:
        return "<0.001" if self.value is not None and self.value < 0.001 else super().__str__()


def difference_rows(found: Sequence[Difference], against: str | None = None) -> list[JsonRow]:
    def label(cell: Standing) -> str:
        return cell.cell.label or cell.method

    return [
        ({"sweep": each.cell.sweep, "against_sweep": each.other.sweep} if each.cell.sweep else {})
        | {
            "label": label(each.cell),
            "against": against or label(each.other),
            "grid": each.cell.row["grid"],
            "difference": each.mean,
            "low": each.interval and each.interval.low,
            "high": each.interval and each.interval.high,
            "p": each.interval and each.interval.p,
            "verdict": each.verdict,
            "untested": each.why_untested,
            "metric": each.metric.name,
            "benchmark": each.cell.benchmark_name,
            "cell": each.cell.cell.number,
            "against_cell": each.other.cell.number,
            "against_grid": each.other.row["grid"],
        }
        for each in found
    ]


def differences_table(found: Sequence[Difference]) -> Table:
    """Builds the table of differences. Of a pair and its reverse, it shows only the later one."""
    last = {(each.cell, each.other): index for index, each in enumerate(found)}
    found = [each for index, each in enumerate(found) if last.get((each.other, each.cell), -1) < index]
    cells = list({cell: None for each in found for cell in (each.cell, each.other)})
    names = [_names(each) for each in found]
    columns: dict[str, list[Any]] = {}
    if len({cell.benchmark_name for cell in cells}) > 1:
        columns["benchmark"] = [each.cell.benchmark_name for each in found]
    if any(shared for shared, _, _ in names):
        columns["at"] = [shared for shared, _, _ in names]
    columns |= {"cell": [ours for _, ours, _ in names], "against": [theirs for _, _, theirs in names]}
    metrics = list({each.metric.name: each.metric for each in found}.values())
    if metrics[1:]:
        columns["metric"] = [each.metric.name for each in found]
    side = len(columns)
    # A difference has the decimals of the figures that it is between.
    decimals = {
        (cell, metric.name): estimate.decimals
        for metric in metrics
        for cell, estimate in zip(cells, column(cells, metric.name), strict=True)
    }

    def figures(values: list[float | None]) -> list[Estimate]:
        return [
            Estimate(each.metric, value, decimals=decimals[each.cell, each.metric.name])
            for each, value in zip(found, values, strict=True)
        ]

    columns |= {
        "difference": figures([each.mean for each in found]),
        "low": figures([each.interval.low if each.interval else None for each in found]),
        "high": figures([each.interval.high if each.interval else None for each in found]),
        "p": [_PValue(each.interval.p if each.interval else None) for each in found],
        "verdict": [each.verdict if each.interval else "none" for each in found],
    }
    units = joined([f"test {each.label}{', in points' * each.percent}" for each in metrics])
    lower = joined([each.name for each in metrics if not each.higher_is_better])
    caption = f"The differences are in {units}: each cell minus the cell under “against”."
    caption += f" Lower is better: {lower}." * bool(lower) + averages_text(cells)
    if family_size(found):
        caption += f" From low to high is {method_text(found)}."
        caption += (
            " A difference is unclear if its interval holds 0, which does not show that the cells are equal."
        )
    notes = untested_notes(found) + caveats.notes(cells, [("test", each.name) for each in metrics])
    return from_columns(columns, caption, notes, side)


def method_text(found: Sequence[Difference]) -> str:
    """Returns words for the intervals: what they cover, and what they are corrected for."""
    size = family_size(found)
    correction = f", with Benjamini and Hochberg's correction for {counted(size, 'comparison')}" * (size > 1)
    return f"a {1 - LEVEL:.0%} interval over seeds and test data{correction}"


def untested_notes(found: Sequence[Difference]) -> list[str]:
    by_reason: dict[str, dict[str, None]] = defaultdict(dict)
    for each in found:
        if each.why_untested:
            by_reason[each.why_untested][each.cell.name] = None
    return [f"No verdict for {listed(list(names))}: {reason}." for reason, names in by_reason.items()]


def _names(difference: Difference) -> tuple[str, str, str]:
    """Returns the settings in which the cells do not differ, and each cell's name without those."""
    cells = cell, other = difference.cell, difference.other

    def is_shared(key: str) -> bool:
        texts = [each.place.texts[key] for each in cells if key in each.place.texts]
        return texts[0] == texts[1] if texts[1:] else not is_name(key) and cell.method != other.method

    def name(each: Standing) -> str:
        own = each.described(key for key in each.place.own if not is_shared(key)) or each.method_name
        return f"{own} {each.marks}".rstrip()

    shared = [key for key in cell.place.own if is_shared(key) and not defines_benchmark(key)]
    lacking = [key for key in other.place.own if key not in cell.place.texts and is_shared(key)]
    return (
        ", ".join(filter(None, [cell.described(shared), other.described(lacking)])),
        name(cell),
        name(other),
    )
