"""The columns of metrics in a table of cells: which there are, their values, and their units."""

from collections.abc import Collection, Iterable, Sequence
from typing import Protocol

from sweeper.errors import BadInput
from sweeper.metrics import COSTS, field_of, split_field
from sweeper.reporting.contests import Contest, benchmarks
from sweeper.reporting.costs import COST_MARKS
from sweeper.reporting.estimates import Estimate, decimals_of
from sweeper.reporting.standings import UNDEFINED_MARK, Standing, by_headline, describe_among
from sweeper.reporting.words import joined
from sweeper.store.results import Evaluated, Sweeps, by_name
from trainers import Metric, unknown

_STABILITY_GAP = ("min_acc", "worst_case_acc")
_IN_THE_TARGETS_UNITS = ("mae", "rmse")


class Marker(Protocol):
    """Adds marks of its own to a table's figures on test data."""

    @property
    def notes(self) -> list[str]:
        """The explanations of the marks. A table reads them after it has asked for all of its marks."""

    def mark(self, cell: Standing, field: str, contest: Contest | None) -> str:
        """Returns a figure's marks. With `contest`, they compare the cell only within that contest."""


def check_field(sweeps: Sweeps, field: str) -> None:
    known = [*{field: None for each in by_name(sweeps).values() for field in each.fields}, *COSTS]
    if field in known:
        return
    if parts := split_field(field):
        measured = joined(
            list({name: None for each in by_name(sweeps).values() for name in each.metric_names})
        )
        raise BadInput(
            f"--metric: {parts[0]} was not measured here, only {measured}. "
            f"If the problem has it, `sweeper evaluate NAME --metrics {parts[0]}` adds it to the winners."
        )
    raise BadInput(f"--metric: {unknown('metric', field, known)}")


def fields_of_runs(cells: Sequence[Standing]) -> list[str]:
    """Returns the fields that a table shows of test data, with those that rank the cells first."""
    fields = [cell.headline for cell in cells] or ["acc"]
    fields += [cell.transfer for cell in cells if cell.transfer]
    for group in by_headline(cells):
        metrics = [metric for cell in group for metric in cell.shown_metrics]
        if all(cell.leads_with_next_period for cell in group):
            first = group[0].headline_parts[0]
            fields += [f"{first}_next", f"{first}_next_worst"]
            fields += [metric if metric == "cka" else f"{metric}_next" for metric in metrics] + [first]
        else:
            summary = "_learning" * any(cell.current_only for cell in group)
            fields += [field_of(metric, summary) for metric in metrics]
    return list(dict.fromkeys(fields))


def fields_of_cells(cells: Sequence[Standing]) -> list[str]:
    """Returns the fields of a table of cells, with the stability gap if some cell has a learning curve."""
    has_gap = any(cell.mean(_STABILITY_GAP[0]) is not None for cell in cells)
    return [*fields_of_runs(cells), *_STABILITY_GAP * has_gap]


def column(
    cells: list[Standing],
    field: str,
    split: Evaluated = "test",
    best: Collection[Standing] = (),
    leading: bool = False,
) -> list[Estimate]:
    """Returns a field's estimate for each cell.

    A cell's marks, or the reason why it has no figure, go with its headline or with a `leading` column.
    """
    metric, decimals = describe_among(cells, field), dict[Standing, int]()
    # Benchmarks may differ in their units.
    for group in benchmarks(cells) if metric.decimals is None else ():
        levels = (cell.mean(field.removesuffix("_bwt"), split) or cell.mean(field, split) for cell in group)
        decimals |= dict.fromkeys(group, decimals_of(metric, levels))

    def estimate(cell: Standing) -> Estimate:
        mean, undefined = cell.mean(field, split), cell.undefined(field, split)
        leads = leading or (split, field) == ("test", cell.headline)
        marks = "".join(mark for mark in cell.caveat_marks if field not in COSTS or mark in COST_MARKS)
        return Estimate(
            metric,
            mean,
            cell.sem(field, split),
            marks=marks * leads + UNDEFINED_MARK * bool(undefined),
            best=cell in best,
            instead="undefined"
            if undefined
            else cell.why_no_figure
            if leads and not cell.has_figure
            else "–",
            decimals=decimals.get(cell),
        )

    return [estimate(cell) for cell in cells]


def units_text(metrics: Iterable[Metric]) -> str | None:
    """Returns sentences on the units and directions of these columns, or None if all are in percent."""
    shown = {each.name: each for each in metrics if each.name not in COSTS}.values()
    if all(each.percent for each in shown):
        return None
    kinds = {
        "In percent": [each.name for each in shown if each.percent],
        "In the target's units": [
            each.name for each in shown if each.name.partition("_")[0] in _IN_THE_TARGETS_UNITS
        ],
        "Lower is better": [each.name for each in shown if not each.higher_is_better],
    }
    return "".join(f" {kind}: {joined(names)}." for kind, names in kinds.items() if names)
