"""Some metrics of each cell, with axes down the side and others across the top."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sweeper.errors import BadInput
from sweeper.metrics import COSTS, field_of, split_field
from sweeper.reporting.caveats import notes
from sweeper.reporting.columns import Marker, check_field, column
from sweeper.reporting.contests import Contest, benchmarks, contests
from sweeper.reporting.costs import COST_MARKS, costs_text, in_units
from sweeper.reporting.estimates import Estimate
from sweeper.reporting.layout import Layout, Spot, lay_out
from sweeper.reporting.legends import settings_text
from sweeper.reporting.ranking import can_be_ranked, without_bounds
from sweeper.reporting.standings import Standing, describe_among
from sweeper.reporting.tables import Amount, Table, best_means, cells_caption, constant_keys, side_texts
from sweeper.reporting.verdicts.ranks import RANKS_TEXT, mean_ranks
from sweeper.reporting.words import joined, listed

ALL_COSTS = "costs"  # as a metric's name

Names = str | Sequence[str] | None  # one name, or several; each may hold several, with commas between them


@dataclass(frozen=True)
class _Column:
    titles: list[str]  # from the top down
    values: list[Any]


def overview(cells: list[Standing], marker: Marker | None = None) -> Table | None:
    """Returns the table of method × benchmark, or None if no method is on several benchmarks."""
    if not benchmarks(cells)[1:]:
        return None
    layout = lay_out(cells, [], ["benchmark"])
    has_one_metric = all(len({cell.headline for cell in each}) == 1 for each in layout.columns.values())
    spans_benchmarks = any(len(row) > 1 for row in layout.rows.values())
    return pivot_of(cells, None, "benchmark", None, marker) if has_one_metric and spans_benchmarks else None


def pivot_of(
    cells: list[Standing], rows: Names, columns: Names, metrics: Names, marker: Marker | None = None
) -> Table:
    """Builds a pivot table. Without `metrics`, each column shows the field that its cells are ranked by."""
    if not cells:
        raise BadInput("There are no cells to show yet.")
    layout = lay_out(cells, _split(rows), _split(columns))
    asked = asked_fields(cells, metrics)
    shown, said = _estimates(cells, asked)
    fields = {top: list(shown) if asked else [_headline(each)] for top, each in layout.columns.items()}
    sides = _side_columns(layout, cells)
    figures = _figure_columns(layout, cells, fields, shown, marker)
    ranks = _rank_column(layout, next(iter(shown)) if asked else None)
    breaks = _group_rows(layout, sides[0]) if _split(rows)[1:] else []

    constant = [key for key in constant_keys(cells) if key not in layout.down + layout.across]
    caption = _caption(cells, list(shown)) + said + _repeated_text(layout) + f" {RANKS_TEXT}" * bool(ranks)
    caption += settings_text(cells, constant)
    all_columns = sides + figures + ranks
    levels = max(len(each.titles) for each in all_columns)
    return Table(
        [each.titles[-1] for each in all_columns],
        [list(row) for row in zip(*(each.values for each in all_columns), strict=True)],
        caption,
        _notes(cells, list(shown)) + (marker.notes if marker else []),
        len(sides),
        [("",) * (levels - len(each.titles)) + tuple(each.titles[:-1]) for each in all_columns],
        breaks,
        "the best of each column" if _ranks_columns(layout) else best_means(cells, layout.across),
    )


def _split(names: Names) -> list[str]:
    given = [names] if isinstance(names, str) else names or []
    return [name.strip() for each in given for name in each.split(",")]


def asked_fields(cells: list[Standing], metrics: Names) -> list[str]:
    """Returns the fields and costs that `--metric` names."""
    sweeps = {str(index): each for index, each in enumerate({cell.results: None for cell in cells})}
    recorded = [cost for cost in COSTS if any(cell.mean(cost) is not None for cell in cells)] or list(COSTS)
    is_users = any(ALL_COSTS in each.fields for each in sweeps.values())
    fields = [
        each
        for name in _split(metrics)
        for each in (recorded if name == ALL_COSTS and not is_users else [name])
    ]
    for field in fields:
        check_field(sweeps, field)
        _check_defined(cells, field)
    return list(dict.fromkeys(fields))


def _headline(cells: list[Standing]) -> str:
    first, *others = headlines = list(dict.fromkeys(cell.headline for cell in cells))
    if others:
        raise BadInput(
            f"These cells are ranked by {joined(headlines)}. "
            "Choose the table's metric with --metric, or give each its column with --columns benchmark."
        )
    return first


_Shown = dict[str, tuple[str, dict[Standing, Estimate]]]  # by field: its title, and each cell's figure


def _estimates(cells: list[Standing], asked: list[str]) -> tuple[_Shown, str]:
    """Returns the figures to show, and sentences that state a cost which is the same in all cells.

    Beside other fields, a cost is given in a unit that suits it.
    """
    shown, said = _Shown(), ""
    leading = min(asked, key=lambda field: field in COSTS, default=None)  # its figures carry the cells' marks
    for field in asked or dict.fromkeys(cell.headline for cell in cells):
        title, estimates = field, column(cells, field, leading=field == leading or not asked)
        if field in COSTS and asked[1:]:
            if shown and cells[1:] and len({each.mean for each in estimates}) == 1:
                said += f" All have {estimates[0].figure} {estimates[0].metric.label}." * cells[0].has_figure
                continue
            title, estimates = in_units(field, estimates)
        shown[field] = title, dict(zip(cells, estimates, strict=True))
    return shown, said


def _side_columns(layout: Layout, cells: list[Standing]) -> list[_Column]:
    examples, axes = [next(iter(row.values())) for row in layout.rows.values()], layout.down + layout.across
    if not layout.down:
        methods = joined(list({cell.method_name: None for cell in cells}))
        return [_Column([cells[0].axis_name("method.name")], [methods])]
    return [_Column([cells[0].axis_heading(key, axes)], side_texts(examples, key)) for key in layout.down]


def _group_rows(layout: Layout, first: _Column) -> list[int]:
    """Blanks the first column's repeats, unless blank has a meaning there. Returns where groups begin."""
    outer = [side[0] for side in layout.rows]
    starts = [index for index in range(1, len(outer)) if outer[index] != outer[index - 1]]
    if len(starts) + 1 == len(outer) or {"", "true", "false"} & set(outer):
        return []
    first.values[1:] = [text * (index in starts) for index, text in enumerate(first.values[1:], 1)]
    return starts


def _figure_columns(
    layout: Layout, cells: list[Standing], fields: dict[Spot, list[str]], shown: _Shown, marker: Marker | None
) -> list[_Column]:
    held = [contest for group in benchmarks(cells) for contest in contests(group)]
    by_column, found = _ranks_columns(layout), []
    for top, members in layout.columns.items():
        values = dict(zip(layout.across, top, strict=True))
        here = [
            each for each in held if all(values.get(key, text) == text for key, text in each.shared.items())
        ]
        ranked = [Contest({}, "", group) for group in benchmarks(members)] if by_column else here
        contest_of = _only_contests(here, members)
        for field in fields[top]:
            title, estimates = shown[field]
            best = set() if field in COSTS else {cell for each in ranked for cell in each.best(field)}
            figures = []
            for row in layout.rows.values():
                if (cell := row.get(top)) is None:
                    figures.append(Estimate(describe_among(cells, field), None))
                    continue
                marks = (
                    marker.mark(cell, field, contest_of.get(cell)) if marker and field not in COSTS else ""
                )
                figures.append(replace(estimates[cell], best=cell in best).marked(marks))
            if not layout.across:
                titles = [title if field in COSTS else f"test {title}"]
            else:
                titles = layout.titles(top) + [title] * (len(shown) > 1)
            found.append(_Column(titles, figures))
    return found


def _only_contests(held: list[Contest], cells: Collection[Standing]) -> dict[Standing, Contest]:
    """Returns the contest of each cell that is in just one of these."""
    found: dict[Standing, list[Contest]] = {cell: [] for cell in cells}
    for contest in held:
        for cell in contest.cells:
            found.get(cell, []).append(contest)
    return {cell: own[0] for cell, own in found.items() if len(own) == 1}


def _ranks_columns(layout: Layout) -> bool:
    """Returns whether rows are ranked within each column, as in an ablation of one method."""
    methods = {(cell.cell.label, cell.method) for each in layout.columns.values() for cell in each}
    return len(methods) == 1 and len(layout.rows) > 1


def _rank_column(layout: Layout, field: str | None) -> list[_Column]:
    """Returns the column of mean ranks, if the table's columns span several benchmarks and can be ranked."""
    names = [{cell.benchmark_name for cell in each} for each in layout.columns.values()]
    if field in COSTS or any(len(each) > 1 for each in names) or len(set().union(*names)) < 2:
        return []
    if not all(
        can_be_ranked(without_bounds(each), field or each[0].headline) for each in layout.columns.values()
    ):
        return []
    ranks = mean_ranks([[row.get(top) for top in layout.columns] for row in layout.rows.values()], field)
    return [_Column(["mean rank"], [Amount(rank, 2) for rank in ranks])] * any(ranks)


def _repeated_text(layout: Layout) -> str:
    cells = layout.repeated()
    names = list({cell.name_in_benchmark: None for cell in cells})
    lacking = {cell.axis_words(key): None for key in layout.across for cell in cells if not cell.text_of(key)}
    some = joined(names) if not names[6:] and not any("," in name for name in names) else listed(names)
    has, stands = ("have", "are") if names[1:] else ("has", "is")
    return f" {some} {has} no {' or '.join(lacking)}, and {stands} repeated." * bool(cells)


def _notes(cells: list[Standing], fields: list[str]) -> list[str]:
    found = notes(cells, [("test", field) for field in fields])
    return [note for note in found if note.startswith(COST_MARKS)] if set(fields) <= set(COSTS) else found


def _caption(cells: list[Standing], fields: list[str]) -> str:
    metrics = [describe_among(cells, field) for field in fields]
    tested = joined([each.label for each in metrics if each.name not in COSTS])
    costs = [each.label for each in metrics if each.name in COSTS]
    spent = f"a run's {'costs' if costs[1:] else joined(costs)}" * bool(costs)
    title = ", and ".join(filter(None, [tested and f"test {tested}", spent]))
    caption = f"{title[0].upper()}{title[1:]}. {cells_caption(cells, metrics)}"
    caption += costs_text(fields) * (len(fields) > 1)
    if waiting := sum(cell.unconfirmed and cell.has_figure for cell in cells):
        caption += f" {waiting} cell(s) are not confirmed yet, and show the figure of their search."
    return caption


def _check_defined(cells: list[Standing], field: str) -> None:
    """Explains a table that would be empty because of the problem or of what was evaluated."""
    scored = [cell for cell in cells if cell.has_figure]
    if not scored or any(cell.mean(field) is not None or cell.undefined(field) for cell in scored):
        return
    if field in COSTS:
        raise BadInput(f"--metric: these runs are of a release that did not record {field}.")
    first = scored[0]
    metric, _ = split_field(field, first.results.metric_names) or ("acc", "")
    if metric == "acc" and all(cell.problem != "classification" for cell in scored):
        raise BadInput(f"--metric: {first.problem} has no {field}. It has {joined(first.shown_metrics)}.")
    if any(cell.current_only for cell in scored) and field != (instead := field_of(metric, "_learning")):
        raise BadInput(
            f"--metric: {field} is undefined here, under `train.evaluate: current`. Use {instead}."
        )
