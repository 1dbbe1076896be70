"""Decides which of several rivals is ahead, or that this cannot be said."""

from collections.abc import Collection, Sequence

from sweeper.metrics import SUMMARIES
from sweeper.reporting.estimates import decimals_of
from sweeper.reporting.headlines import ambiguous_metrics
from sweeper.reporting.standings import Standing, describe_among


def without_bounds(cells: Sequence[Standing]) -> list[Standing]:
    """Returns the cells without `joint`, which is an upper bound. If all are `joint`, it returns all."""
    return [cell for cell in cells if cell.method != "joint"] or list(cells)


def top_ranked(rivals: Sequence[Standing], field: str) -> list[Standing]:
    """Returns the rivals that tie for the first place, as printed.

    A cell that has lost seeds ranks lower, and so does one whose metric is undefined on more tasks.
    Seeds of a race that only some rivals ran do not count.
    """
    means = {cell: mean for cell in rivals if (mean := cell.ranked_mean(field)) is not None}
    if not means:
        return []
    metric = describe_among(means, field)
    decimals = decimals_of(metric, means.values())
    ranks = {
        cell: (cell.has_all_seeds, -cell.undefined(field), round(metric.scale * metric.merit(mean), decimals))
        for cell, mean in means.items()
    }
    top = max(ranks.values())
    return [cell for cell, rank in ranks.items() if rank == top]


def can_be_ranked(rivals: Collection[Standing], field: str) -> bool:
    """Returns whether all rivals measured the field with the same function, and had the same objective."""
    unmeasured = (
        cell.has_figure and cell.mean(field) is None and not cell.undefined(field) for cell in rivals
    )
    sweeps = {cell.results for cell in rivals}
    names = ambiguous_metrics(sweeps) if len(sweeps) > 1 else set()
    is_ambiguous = field in (name + summary for name in names for summary in SUMMARIES)
    return not (any(unmeasured) or is_ambiguous or tuned_for(rivals)[1:])


def tuned_for(cells: Collection[Standing]) -> list[str]:
    """Returns the objectives that chose these cells' winners."""
    return list({cell.results.objectives[0]: None for cell in cells if cell.cell.trials > 1})
