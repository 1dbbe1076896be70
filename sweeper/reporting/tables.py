"""Tables for people to read."""

import itertools
import json
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from search_spaces.tuning import tuned_axes
from sweeper.metrics import COSTS, split_field, undefined_count
from sweeper.reporting import caveats
from sweeper.reporting.benchmark_names import BENCHMARK
from sweeper.reporting.columns import Marker, check_field, column, fields_of_cells, fields_of_runs, units_text
from sweeper.reporting.contests import benchmarks, best_cells, contests
from sweeper.reporting.estimates import Estimate, decimals_of
from sweeper.reporting.joining import determines
from sweeper.reporting.legends import joined_text, settings_text
from sweeper.reporting.rows import JsonRow, cell_row
from sweeper.reporting.standings import (
    STALE_MARK,
    UNDEFINED_MARK,
    Standing,
    describe_among,
    is_name,
    keys_of,
    standings,
)
from sweeper.reporting.words import joined
from sweeper.store.naming import short_key, value_text
from sweeper.store.results import LOST, Evaluated, Sweeps
from trainers import Metric

ON, NO_VALUE = "✓", "–"  # a switch that is off is blank
# An axis whose short name is one of these keeps its long one.
_TAKEN = [
    f"run.{name}" for name in ("seed", "label", "n", "state", "phase", "trial", "trials", "sweep", "cell")
]


@dataclass(frozen=True)
class Amount:
    value: float | None
    decimals: int = 0

    def __str__(self) -> str:
        return "–" if self.value is None else f"{self.value:z,.{self.decimals}f}"


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str | int | Estimate | Amount]]
    caption: str = ""
    notes: list[str] = field(default_factory=list)  # caveats that a reader of its figures needs
    side: int = 1  # the number of columns that say what a row is
    groups: list[tuple[str, ...]] = field(default_factory=list)  # for each column, the titles above its own
    breaks: list[int] = field(default_factory=list)  # the rows that begin a group, but for the first
    best_means: str = "the best"

    @property
    def lines(self) -> list[Sequence[object]]:
        return [self.header, *self.rows]

    def is_numeric(self, index: int) -> bool:
        return all(not isinstance(row[index], str) for row in self.rows)

    def is_switch(self, index: int) -> bool:
        values = {row[index] for row in self.rows}
        return ON in values and values <= {ON, "", NO_VALUE}

    def groups_of(self, index: int) -> tuple[str, ...]:
        return self.groups[index] if self.groups else ()

    @property
    def bold_text(self) -> str:
        """The end of its caption, in a format that has bold type."""
        bold = any(isinstance(value, Estimate) and value.best for row in self.rows for value in row)
        return f" Bold marks {self.best_means}." * bold


class Span(NamedTuple):
    """A title over several columns."""

    title: str
    start: int
    columns: int


def spans(groups: Sequence[tuple[str, ...]]) -> list[list[Span]]:
    """Returns the header rows that stand above columns with these groups."""
    levels = []
    for level in range(len(groups[0]) if groups else 0):
        start, row = 0, []
        for path, run in itertools.groupby([each[: level + 1] for each in groups]):
            row.append(Span(path[-1], start, len(list(run))))
            start += row[-1].columns
        levels.append(row)
    return levels


def cells_table(sweeps: Sweeps) -> Table:
    return table_of_fronts(standings(sweeps))


def table_of_fronts(cells: list[Standing], marker: Marker | None = None, with_n: bool = True) -> Table:
    """Returns a row for each cell, and for each further trial on its Pareto front."""
    return standings_table([each for cell in cells for each in front_of(cell)], cells, marker, with_n)


def front_of(cell: Standing) -> list[Standing]:
    """Returns the cell and the other trials of its Pareto front, which are shown on the search's seeds."""
    number = cell.cell.number
    front = cell.results.fronts[number]
    if not front[1:] or "over" in cell.row:  # an average is of winners alone
        return [cell]
    searched = [replace(each, confirming=[]) for each in (front if front[0].confirming else front[1:])]
    return [
        cell,
        *(replace(cell, winner=each, row=cell_row(cell.results, number, each)) for each in searched),
    ]


def standings_table(
    cells: list[Standing],
    rivals: list[Standing] | None = None,
    marker: Marker | None = None,
    with_n: bool = True,
) -> Table:
    """Builds a table of cells, and marks the best of the `rivals` in each metric.

    The caption states what is the same in all rows. That includes the number of seeds, unless `with_n`.
    """
    rows, tuned = [cell.row for cell in cells], [_tuned_keys(cell) for cell in cells]
    constant = constant_keys(cells)
    columns: dict[str, list[Any]] = place_columns(
        cells, [key for key in keys_of(cells) if key not in constant]
    )
    columns = columns or {"cell": [row["cell"] for row in rows]}
    searched = [cell.results.objectives for cell, keys in zip(cells, tuned, strict=True) if keys]
    objectives = list(dict.fromkeys(objective for each in searched for objective in each))
    if any(each[1:] for each in searched):
        columns["trial"] = ["" if row["trial"] is None else row["trial"] for row in rows]
    side = len(columns)
    tested, transfers = fields_of_cells(cells), {cell.transfer for cell in cells}
    for name in tested:
        best = best_cells(rivals, name) if rivals and name not in transfers else set()
        columns[f"test {name}"] = [
            each.marked(marker.mark(cell, name, None) if marker else "")
            for cell, each in zip(cells, column(cells, name, best=best), strict=True)
        ]
    validated = [each for each in objectives if each not in COSTS]
    columns |= {f"val {name}": column(cells, name, "val") for name in validated}
    has_budget = any(cell.settings.get("train.flops") for cell in cells)
    columns |= {cost: column(cells, cost) for cost in [*objectives, *["flops"] * has_budget] if cost in COSTS}
    if any(cell.has_only_a_proxy for cell in cells):
        for name in objectives:
            values = [(row["objectives"] or {}).get(name) for row in rows]
            columns[f"search {name}"] = _plain_column(describe_among(cells, name), values)
    if with_n or len({row["n"] for row in rows}) > 1:
        columns["n"] = [row["n"] for row in rows]
    phases = {row["phase"] for row in rows}
    if any(cell.unconfirmed for cell in cells) or {"search", "confirm"} <= phases:
        columns["phase"] = [row["phase"] or "" for row in rows]
    if caveats.unequal_budgets(cells):
        columns["trials"] = [cell.cell.trials for cell in cells]
    if objectives:
        columns["tuned"] = [
            _settings_text(cell.winner.params, [key for key in keys if key not in cell.winner.idle])
            if cell.winner
            else ""
            for cell, keys in zip(cells, tuned, strict=True)
        ]
    if any(lost := [_lost_runs(cell) for cell in cells]):
        columns["lost runs"] = lost
    shown: list[tuple[Evaluated, str]] = [("test", name) for name in tested]
    shown += [("val", name) for name in validated]
    caption = cells_caption(cells, [describe_among(cells, name) for _, name in shown], "n" in columns)
    caption += settings_text(cells, constant, with_sweeps=True)
    notes = caveats.notes(cells, shown) + (marker.notes if marker else [])
    return replace(from_columns(columns, caption, notes, side), best_means=best_means(cells))


def best_means(cells: list[Standing], across: Collection[str] = ()) -> str:
    """Says among which cells a bold figure is the best, in a table with these axes across the top."""
    shared = {key: None for group in benchmarks(cells) for each in contests(group) for key in each.shared}
    within = [cells[0].axis_words(key, shared) for key in shared if key not in across]
    points = [{key: cell.text_of(key) for key in across} | {"name": cell.benchmark_name} for cell in cells]
    if not determines(across, "name", points):
        within.insert(0, "benchmark")
    scope = f" for each {joined(within)}" if within else " of each column" * bool(across)
    return f"the best{scope}" + ", joint training aside" * any(cell.method == "joint" for cell in cells)


def constant_keys(cells: list[Standing]) -> list[str]:
    """Returns the axes on which all cells have the same value. A single cell keeps those that name it."""
    keys = keys_of(cells)
    constant = [key for key in keys if len({cell.place.texts.get(key) for cell in cells}) == 1]
    if constant != keys:
        return constant
    naming = [key for key in keys if is_name(key) and key != BENCHMARK] or keys
    return [key for key in keys if key not in naming]


def _plain_column(metric: Metric, values: list[float | None]) -> list[Estimate]:
    decimals = decimals_of(metric, values)
    return [Estimate(metric, value, decimals=decimals) for value in values]


def cells_caption(cells: list[Standing], metrics: Iterable[Metric], has_n: bool = False) -> str:
    """Says what the figures are. With `has_n`, a column gives each row's number of seeds."""
    counts = sorted({cell.row["n"] for cell in cells if cell.has_figure})
    seeds = "n" if has_n else " to ".join(map(str, counts[:1] + counts[1:][-1:])) or "the"
    fresh = "fresh " * ({cell.row["phase"] for cell in cells} - {None} == {"confirm"})
    shown = list(metrics)
    only_costs = all(each.name in COSTS for each in shown)
    if counts == [1]:
        kind = f"from 1 {fresh}seed."
    else:
        kind = f"mean{' ± standard error' * (not only_costs)} over {seeds} {fresh}seeds."
    if only_costs:
        caption = f"{kind.capitalize()} Lower is better."
    elif (units := units_text(shown)) is None:
        caption = f"In percent: {kind}"
    else:
        caption = kind.capitalize() + units
    if len(ways := caveats.ways_of_choosing(cells)) != 1:
        return caption
    [way] = ways
    if len({(cell.sweep, cell.cell.number) for cell in cells}) == len(cells):
        way = way.replace("Pareto front", "best trial on its Pareto front")
    return f"{caption} Each cell shows its {way}."


def runs_table(sweeps: Sweeps, rows: list[JsonRow], metric: str | None = None) -> Table:
    """Builds a table with a row per run. A `metric`, which may be a cost, replaces the usual ones."""
    if metric:
        check_field(sweeps, metric)
    known = {(cell.sweep, cell.cell.number): cell for cell in standings(sweeps)}
    tuned = {cell: _tuned_keys(cell) for cell in known.values()}
    cells = [known[row.get("sweep", ""), row["cell"]] for row in rows]
    places = place_columns(cells, keys_of(cells))
    columns: dict[str, list[Any]] = (
        {"sweep": [cell.sweep for cell in cells]} if any(row.get("sweep") for row in rows) else {}
    )
    columns |= {key: [row[key] for row in rows] for key in ("cell", "trial", "seed")}
    if any(row["phase"] != "search" for row in rows):
        columns["phase"] = [row["phase"] for row in rows]
    columns |= places | {"state": [row["state"] + f" {STALE_MARK}" * bool(row["stale"]) for row in rows]}
    fields = [metric] if metric else fields_of_runs(list(tuned))
    validated = [metric] if metric else list(dict.fromkeys(cell.headline for cell in tuned))
    figures: list[tuple[Evaluated, str]] = [("val", name) for name in validated]
    figures += [("test", name) for name in fields]
    described = {name: describe_among(tuned, name) for name in fields}
    if metric and metric in COSTS:
        columns[metric] = _plain_column(described[metric], [row[metric] for row in rows])
        undefined: list[str] = []
    else:
        of_metrics, undefined = _run_columns(rows, cells, figures, described)
        columns |= of_metrics
    if any(tuned.values()):
        columns["tuned"] = [
            _settings_text(row["params"], tuned[cell]) for row, cell in zip(rows, cells, strict=True)
        ]
    if any(row["error"] for row in rows):
        columns["error"] = [(row["error"] or " ").strip("\n").splitlines()[-1].strip() for row in rows]
    scored = {
        f" Runs of the search{f' of {cell.sweep}' * bool(cell.sweep)} were scored{where}.": None
        for cell in tuned
        if (where := caveats.where_tuned(cell.results))
    }
    units = "" if metric in COSTS else units_text(described.values())
    caption = f"{'In percent.' if units is None else units}{''.join(scored)}"
    caption += f"{joined_text(list(tuned))} For matrices and all metrics, use --format json, csv or parquet."
    notes = caveats.stale_note(list(tuned)) + [f"{caveats.undefined_text(name)}." for name in undefined]
    return from_columns(columns, caption.lstrip(), notes + caveats.search_notes(list(tuned)))


def _run_columns(
    rows: list[JsonRow],
    cells: list[Standing],
    figures: list[tuple[Evaluated, str]],
    described: dict[str, Metric],
) -> tuple[dict[str, list[Estimate]], list[str]]:
    """Returns the columns of these fields, and the metrics that are undefined somewhere in them."""
    records = {
        (results, run.cell, run.trial, run.seed, run.phase): run.record
        for results in {cell.results for cell in cells}
        for run in results.runs
        if run.state == "complete"
    }
    # A figure on fewer tasks, or on other data, never shares a column with one on the benchmark.
    prefixes = [
        "search " if row["phase"] != "confirm" and cell.results.searches_a_proxy(row["cell"]) else ""
        for row, cell in zip(rows, cells, strict=True)
    ]
    columns, undefined = dict[str, list[Estimate]](), dict[str, None]()
    for prefix, (split, name) in itertools.product(sorted(set(prefixes)), figures):
        if not any(row[split] for row in rows):
            continue
        shown = [(row[split] or {}) if own == prefix else {} for row, own in zip(rows, prefixes, strict=True)]
        decimals = decimals_of(described[name], [each.get(name.removesuffix("_bwt")) for each in shown])
        estimates = columns[f"{prefix}{split} {name}"] = []
        for row, cell, values in zip(rows, cells, shown, strict=True):
            estimate = Estimate(described[name], values.get(name), decimals=decimals)
            record = records.get((cell.results, row["cell"], row["trial"], row["seed"], row["phase"]))
            if values and record and (scores := record[split]) and undefined_count(name, scores):
                estimate = replace(estimate, marks=UNDEFINED_MARK, instead="undefined")
                undefined[(split_field(name, cell.results.metric_names) or [name])[0]] = None
            estimates.append(estimate)
    return columns, list(undefined)


def from_columns(columns: dict[str, list[Any]], caption: str, notes: list[str], side: int = 1) -> Table:
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    return Table(list(columns), rows, caption, notes, side)


def place_columns(cells: list[Standing], keys: list[str]) -> dict[str, list[Any]]:
    """Returns a column for each of these axes, by its title."""
    titles = [cells[0].axis_name(key, [*keys, *_TAKEN]) for key in keys]
    return {
        title if titles.count(title) == 1 else f"{title} ({key})": side_texts(cells, key)
        for title, key in zip(titles, keys, strict=True)
    }


def side_texts(cells: list[Standing], key: str) -> list[str]:
    """Returns the cells' values on an axis. A switch is ✓ or blank, so a cell without one gets a dash."""
    texts = [cell.text_of(key) for cell in cells]
    if not any(isinstance(cell.settings.get(key), bool) for cell in cells):
        return texts
    return [{"true": ON, "false": "", "": NO_VALUE}.get(text, text) for text in texts]


def _tuned_keys(cell: Standing) -> list[str]:
    """Returns the params in which its trials differ, apart from the longer stream of a continued winner."""
    trials = [runs[0].params for runs in cell.results.trials(cell.cell.number).values()]
    keys = dict.fromkeys(key for params in trials for key in params) if trials[1:] else {}
    differing = [key for key in keys if len({json.dumps(each[key]) for each in trials if key in each}) > 1]
    if not cell.results.chosen_on(cell.cell.number):
        return differing
    axes = dict(tuned_axes(cell.cell.space))
    return [key for key in differing if key in axes or not key.startswith("benchmark.")]


def _settings_text(params: JsonRow, keys: list[str]) -> str:
    return " ".join(f"{short_key(key, keys)}={value_text(params[key], 3)}" for key in keys if key in params)


def _lost_runs(cell: Standing) -> str:
    counts = Counter(run.state for run in cell.results.runs_of(cell.cell.number) if run.state in LOST)
    return ", ".join(f"{count} {state}" for state, count in counts.items())
