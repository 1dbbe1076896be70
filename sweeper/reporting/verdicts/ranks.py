"""Each method's mean rank across benchmarks, which needs no common scale."""

from collections.abc import Sequence
from statistics import fmean

from sweeper.reporting.standings import Standing

RANKS_TEXT = "The mean rank is over the columns, with 1 for the best."
_DIGITS = 12  # means that differ only beyond these tie


def mean_ranks(rows: Sequence[Sequence[Standing | None]], field: str | None = None) -> list[float | None]:
    """Returns each row's mean rank over the columns, by this field or by each cell's headline.

    Only complete rows are ranked, so that every column has the same rivals. Ties share their ranks.
    No row has a rank while one of those cells is unfinished.
    """
    complete = {index: [cell for cell in row if cell] for index, row in enumerate(rows) if row and all(row)}
    ranked = {index: row for index, row in complete.items() if all(cell.method != "joint" for cell in row)}
    cells = [cell for row in ranked.values() for cell in row]
    if len(ranked) < 2 or not all(cell.final and _can_be_ranked(cell, field) for cell in cells):
        return [None] * len(rows)
    merits = {index: [_merit(cell, field) for cell in row] for index, row in ranked.items()}
    columns = list(zip(*merits.values(), strict=True))
    return [
        fmean(map(_rank, merits[index], columns)) if index in ranked else None for index in range(len(rows))
    ]


def _can_be_ranked(cell: Standing, field: str | None) -> bool:
    """Returns whether a cell gets a rank. Only a cell whose runs did not measure the field gets none."""
    field = field or cell.headline
    return not cell.has_figure or cell.mean(field) is not None or bool(cell.undefined(field))


def _merit(cell: Standing, field: str | None) -> tuple[float, ...]:
    """Returns a cell's sort key. Lost seeds and undefined tasks rank it lower, whatever its mean."""
    field = field or cell.headline
    if (mean := cell.ranked_mean(field)) is None:
        return (0,)
    merit = float(f"{cell.results.describe(field).merit(mean):.{_DIGITS}g}")
    return 1, cell.has_all_seeds, -cell.undefined(field), merit


def _rank(merit: tuple[float, ...], column: Sequence[tuple[float, ...]]) -> float:
    return sum(other > merit for other in column) + (column.count(merit) + 1) / 2
