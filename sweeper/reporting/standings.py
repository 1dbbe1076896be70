"""Each cell as a row of a table or a point of a figure: its settings, and its winner's results."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import TYPE_CHECKING, Any

from search_spaces.tuning import tuned_key
from sweeper.errors import BadInput
from sweeper.metrics import COSTS, describe, field_of, split_field, undefined_count
from sweeper.reporting.benchmark_names import (
    BENCHMARK,
    defines_benchmark,
)
from sweeper.reporting.headlines import headline_of, is_shown, looks_ahead, serves
from sweeper.reporting.placing import Place, places
from sweeper.reporting.rows import JsonRow, cell_row
from sweeper.reporting.words import setting_words, value_words
from sweeper.store.entries import CellEntry
from sweeper.store.kept import final_scores
from sweeper.store.naming import short_key, value_text
from sweeper.store.results import LOST, Evaluated, Results, Sweeps, Winner, by_name
from trainers import RESTRAINT, Metric, Record, problem_of, unknown

if TYPE_CHECKING:
    from trainers import FinalScores

UNFINISHED_MARK, LOST_MARK, STALE_MARK, UNTUNED_MARK, NEGLIGIBLE_MARK = "*", "†", "‡", "°", "§"
UNDEFINED_MARK, RACED_MARK = "¶", "‖"
NEGLIGIBLE_RESTRAINT = 0.1  # below it, the regularisers were measured to score like fine-tuning


@dataclass(frozen=True, eq=False)
class Standing:
    """One cell with its winner's results, as tables and figures show it."""

    sweep: str  # empty for a sweep that is read alone
    results: Results
    cell: CellEntry
    place: Place
    winner: Winner | None
    row: JsonRow
    headline: str  # the field that it is ranked by
    untuned: bool = False  # other cells of its table have been tuned in a way that it has not
    extra_seeds: frozenset[int] = frozenset()  # the seeds of its race that some of its rivals lack

    @property
    def settings(self) -> dict[str, Any]:
        return self.place.settings

    @property
    def method(self) -> str:
        return str((self.row["params"] or self.settings).get("method.name", ""))

    @property
    def method_name(self) -> str:
        """The name of its method, after the user's renaming."""
        return self.place.names.get(self.method, self.method)

    @property
    def name(self) -> str:
        return self._named_by(self.place.own)

    @property
    def name_in_benchmark(self) -> str:
        """Its name without the benchmark's axes, which is the same on every benchmark."""
        return self._named_by(key for key in self.place.own if not defines_benchmark(key))

    def _named_by(self, keys: Iterable[str]) -> str:
        return self.described(keys) or self.method_name or f"cell {self.cell.number}"

    @property
    def benchmark_name(self) -> str:
        """Its benchmark's short name, such as "split digits". Equal benchmarks and data have equal names."""
        return self.place.benchmark_name

    @property
    def benchmark_title(self) -> str:
        return self.place.benchmark_title

    def described(self, keys: Iterable[str]) -> str:
        """Describes the cell by these axes, as in "ewc, width 16"."""
        texts = self.place.texts
        own = sorted((key for key in keys if key in texts), key=lambda key: not is_name(key))
        return ", ".join(
            texts[key] if is_name(key) else value_words(key, texts[key], words=self.axis_words(key, texts))
            for key in own
        )

    def text_of(self, key: str) -> str:
        """Returns its value of any setting as a table shows it, or "" if it has none."""
        if key in self.place.texts:
            return self.place.texts[key]
        if key == BENCHMARK:
            return self.benchmark_name
        text = value_text(self.settings[key]) if key in self.settings else ""
        return self.place.names.get(text, text)

    def axis_name(self, key: str, among: Collection[str] = ()) -> str:
        """Returns an axis's name in a table's header, such as "lr"."""
        return self._users_name(key) or short_key(key, among)

    def axis_heading(self, key: str, among: Collection[str] = ()) -> str:
        """Returns an axis's name in a pivot, which is for a paper: "batch norm" for `batch_norm`."""
        return self._users_name(key) or short_key(key, among).replace("_", " ")

    def axis_words(self, key: str, among: Collection[str] = ()) -> str:
        """Returns an axis's name in a sentence or a figure, such as "learning rate"."""
        return self._users_name(key) or setting_words(key, among)

    def _users_name(self, key: str) -> str | None:
        return self.place.names.get(key) or self.place.names.get(short_key(key))

    @property
    def records(self) -> list[Record]:
        """The records of the runs that its figures are averaged over."""
        return [run.record for run in (self.winner.runs if self.winner else []) if run.record]

    @cached_property
    def final_scores(self) -> list["FinalScores"]:
        """Each seed's scores by test example, or none unless all were kept. Raises BadInput if damaged."""
        files, runs = self.results.files, self.winner.runs if self.winner else []
        found = [scores for run in runs if files and (scores := final_scores(files, run.id))]
        return found if len(found) == len(runs) else []

    @property
    def has_figure(self) -> bool:
        return bool(self.row["n"])

    @property
    def problem(self) -> str:
        return problem_of(self.settings)

    @cached_property
    def metric(self) -> Metric:
        """The label, direction and format of its headline."""
        return self.results.describe(self.headline)

    @cached_property
    def headline_parts(self) -> tuple[str, str]:
        """The metric and the summary that its headline consists of, such as ("auroc", "_learning")."""
        return split_field(self.headline, self.results.metric_names) or (self.headline, "")

    @property
    def leads_with_next_period(self) -> bool:
        return looks_ahead(self.settings) and self.headline_parts[1] in ("_next", "_next_worst")

    @property
    def is_the_baseline(self) -> bool:
        """Whether it is the baseline that the other cells of a time stream have to beat."""
        return self.method == "persistence" and self.settings.get("benchmark.stream") == "time"

    @property
    def transfer(self) -> str | None:
        """The field of the backward transfer that goes with its headline, if that is a final value."""
        metric, summary = self.headline_parts
        return None if summary else field_of(metric, "_bwt")

    @cached_property
    def current_only(self) -> bool:
        """Whether its runs evaluate only the task that they have just learned."""
        runs = self.results.runs_of(self.cell.number)
        return any(run.params.get("train.evaluate") == "current" for run in runs)

    @cached_property
    def shown_metrics(self) -> list[str]:
        """The metrics that get a column and figures."""
        asked_for, dominant = self.results.asked_for, self.results.has_a_dominant_class(self.cell.number)
        served = (name for name in self.results.metric_names if serves(self.problem, name))
        return [name for name in served if is_shown(name, asked_for, dominant)]

    @property
    def merit(self) -> float:
        """Its headline with a sign such that more is better. A cell without a value comes last."""
        return -math.inf if (mean := self.ranked_mean(self.headline)) is None else self.metric.merit(mean)

    def mean(self, field: str, split: Evaluated = "test") -> float | None:
        """Returns the mean over its seeds of a field or a cost, or None if it has none."""
        return self.row[field] if field in COSTS else self._summary(field, split).get("mean")

    def ranked_mean(self, field: str) -> float | None:
        """Returns its mean on test data without its `extra_seeds`, which may be easier or harder."""
        if not (self.winner and self.extra_seeds) or field in COSTS or self.mean(field) is None:
            return self.mean(field)
        shared = [run for run in self.winner.runs if run.seed not in self.extra_seeds]
        return (self.results.summary(shared, "test") or {}).get(field, {}).get("mean", self.mean(field))

    def sem(self, field: str, split: Evaluated = "test") -> float | None:
        return self._summary(field, split).get("sem")

    def _summary(self, field: str, split: Evaluated) -> dict[str, float | None]:
        fields: dict[str, dict[str, float | None]] = self.row[split] or {}
        return fields.get(field, {})

    def undefined(self, field: str, split: Evaluated = "test") -> float:
        """Returns how many values a seed's field leaves out on average, as the metric is undefined there."""
        counts = [undefined_count(field, scores) for record in self.records if (scores := record[split])]
        return fmean(counts or [0])

    @property
    def lost_seeds(self) -> bool:
        """Whether some seeds diverged or failed, so that its figure is a mean over the rest."""
        return self.has_figure and bool(self.row["lost"])

    @property
    def has_all_seeds(self) -> bool:
        """Whether none of its seeds was lost or is still to come."""
        seeds = self.cell.fresh_seeds if self.row["phase"] == "confirm" else self.cell.seeds
        return not self.lost_seeds and self.row["n"] >= len(seeds)

    @property
    def final(self) -> bool:
        return bool(self.row["final"])

    @cached_property
    def negligible_penalty(self) -> bool:
        """Whether its method has a penalty, which hardly held the weights back."""
        logs = (record.get("logs", {}).get(RESTRAINT, []) for record in self.records)
        shares = [point["value"] for points in logs for point in points if point["value"] is not None]
        return bool(shares) and fmean(shares) < NEGLIGIBLE_RESTRAINT

    @property
    def marks(self) -> str:
        """The marks of its headline."""
        return self.caveat_marks + UNDEFINED_MARK * bool(self.undefined(self.headline))

    @property
    def caveat_marks(self) -> str:
        """The marks that apply to all of its metrics."""
        applying = {
            UNFINISHED_MARK: self.has_figure and not self.final,
            LOST_MARK: self.lost_seeds,
            STALE_MARK: self.row["stale"],
            UNTUNED_MARK: self.untuned,
            NEGLIGIBLE_MARK: self.negligible_penalty,
            RACED_MARK: self.extra_seeds,
        }
        return "".join(mark for mark, applies in applying.items() if applies)

    @property
    def why_no_figure(self) -> str:
        """The reason why it has no figure, such as "pending" or "diverged"."""
        if not self.final:
            return "pending"
        if self.has_only_a_proxy:  # only the winner of a Pareto front is confirmed
            return "not confirmed"
        states = {run.state for run in self.results.lost_runs(self.cell.number, self.winner)}
        return ", ".join(state for state in LOST if state in states) or "pending"

    @property
    def why_no_value(self) -> str:
        """The reason why its headline has no value."""
        if not self.has_figure:
            return self.why_no_figure
        return "undefined" if self.undefined(self.headline) else "no value"

    @property
    def unconfirmed(self) -> bool:
        return self.row["phase"] == "search" and bool(self.cell.fresh_seeds)

    @property
    def has_only_a_proxy(self) -> bool:
        """Whether all its runs so far learned fewer tasks, or other data, than the benchmark has."""
        return bool(self.winner and self.winner.searched_a_proxy and not self.winner.confirming)


def standings(sweeps: Sweeps, over: Collection[str] = ()) -> list[Standing]:
    """Returns every cell, with a figure or without. The keys in `over` neither place nor name a cell."""
    placed, named, found = places(sweeps, over), by_name(sweeps), []
    on_benchmark = defaultdict(set)
    for (name, _), place in placed.items():
        on_benchmark[place.benchmark_name].add(named[name])
    headlines: dict[str, str] = {}
    for (name, number), place in placed.items():
        results, benchmark = named[name], place.benchmark_name
        if benchmark not in headlines:
            headlines[benchmark] = headline_of(
                problem_of(place.settings), on_benchmark[benchmark], looks_ahead(place.settings)
            )
        winner = results.winners.get(number)
        row = cell_row(results, number, winner)
        found.append(Standing(name, results, results.cells[number], place, winner, row, headlines[benchmark]))
    tuned = {cell: _tuned_keys(cell) for cell in found}
    anywhere = {key for keys in tuned.values() for key in keys}
    extra = _extra_seeds(found)
    return [
        replace(
            cell,
            untuned=cell.has_figure and _is_untuned(cell, tuned[cell], anywhere),
            extra_seeds=extra.get(cell, frozenset()),
        )
        for cell in found
    ]


def _extra_seeds(cells: list[Standing]) -> dict[Standing, frozenset[int]]:
    """Returns, for each cell, the seeds of its race that another cell of the benchmark has not run."""
    raced: dict[str, dict[Standing, frozenset[int]]] = defaultdict(dict)
    for cell in cells:
        if cell.winner and cell.has_figure and cell.row["phase"] == "search" and cell.method != "joint":
            runs = cell.winner.runs + cell.results.lost_runs(cell.cell.number, cell.winner)
            raced[cell.benchmark_name][cell] = frozenset(run.seed for run in runs if run.phase == "race")
    shared = {benchmark: frozenset.intersection(*seeds.values()) for benchmark, seeds in raced.items()}
    return {
        cell: own - shared[benchmark] for benchmark, seeds in raced.items() for cell, own in seeds.items()
    }


def _tuned_keys(cell: Standing) -> set[str]:
    """Returns the keys that its search tunes, without those that do nothing in its winner."""
    if cell.cell.trials == 1:
        return set()
    axes = {tuned_key(axis) for point in cell.results.points[cell.cell.number] for axis in point}
    return axes - set(cell.winner.idle if cell.winner else ())


def _is_untuned(cell: Standing, own: set[str], anywhere: set[str]) -> bool:
    """Returns whether other cells tune something that this cell has too, but neither tunes nor compares."""

    def is_option(key: str) -> bool:
        return key == "method" or (key.startswith("method.") and key != "method.name")

    if cell.is_the_baseline:  # the baseline has nothing to tune
        return False
    params, varied = cell.row["params"], own | cell.cell.grid.keys()
    # Whole numbers and words are mostly budgets and variants, such as `memory`, which are not for tuning.
    has_knobs = any(is_option(key) and isinstance(value, float | dict) for key, value in params.items())
    knobs_are_fixed = has_knobs and not any(map(is_option, varied))
    if own:
        return knobs_are_fixed and any(map(is_option, anywhere))
    return (knobs_are_fixed and bool(anywhere)) or any(not is_option(key) for key in anywhere - varied)


def describe_among(cells: Iterable[Standing], field: str) -> Metric:
    """Returns the label, direction and format of a field, which only some cells' sweeps may have."""
    having = next((cell.results for cell in cells if field in cell.results.fields), None)
    return having.describe(field) if having else describe(field)


def by_benchmark(cells: Iterable[Standing]) -> dict[str, list[Standing]]:
    """Groups the cells by the short name of their benchmark."""
    groups = defaultdict(list)
    for cell in cells:
        groups[cell.benchmark_name].append(cell)
    return groups


def by_headline(cells: Iterable[Standing]) -> list[list[Standing]]:
    """Groups the cells that can share a scale."""
    groups = defaultdict(list)
    for cell in cells:
        groups[cell.problem, cell.headline].append(cell)
    return list(groups.values())


def headline_words(cell: Standing, split: str = "test") -> str:
    """Returns what the cell is ranked by, to start a sentence with."""
    metric, summary = cell.headline_parts
    label = cell.results.describe(metric).label
    usual = {"": f"Final {split} {label}", "_learning": f"Mean {split} {label} on new tasks"}
    return usual.get(summary, f"{split.capitalize()} {cell.metric.label}")


def is_name(key: str) -> bool:
    """Returns whether a key's values are names, which a table can show without the key."""
    return key in ("sweep", "label") or key.endswith(".name")


def keys_of(cells: Iterable[Standing]) -> list[str]:
    """Returns the axes that place any of the cells in a table."""
    keys = dict.fromkeys(key for cell in cells for key in cell.place.own)
    return sorted(keys, key=lambda key: (key != "sweep", key != BENCHMARK, key != "label"))


def values_of(cells: list[Standing], key: str) -> list[Any]:
    return list(
        {cell.place.texts[key]: cell.settings[key] for cell in cells if key in cell.place.texts}.values()
    )


def axes_of(cells: list[Standing]) -> dict[str, list[Any]]:
    """Returns the axes that name the cells and in which they differ, each with its values."""
    return {key: values for key in keys_of(cells) if (values := values_of(cells, key))[1:]}


def benchmark_axes(cells: list[Standing]) -> list[str]:
    """Returns the axes that tell the cells' benchmarks apart."""
    return [key for key in axes_of(cells) if defines_benchmark(key)]


def find_axes(name: str, flag: str, cells: list[Standing]) -> list[str]:
    """Returns the dotted key that a user means by a name. `benchmark` may stand for several."""
    if name in ("benchmark", cells and cells[0].axis_name(BENCHMARK)):
        return benchmark_axes(cells) or [BENCHMARK]
    axes = keys_of(cells)
    settings = {key: None for cell in cells for key in cell.settings}
    placing = [*{key: None for cell in cells for key in cell.place.texts if key not in axes}, *axes]
    # The table's own axes come last, so that they win a short name which another setting has too.
    known = {short_key(key, [*settings, "run.label"]): key for key in settings} | {
        key: key for key in settings
    }
    known |= {short_key(key, placing): key for key in placing} | {short_key(key, axes): key for key in axes}
    shown = {cells[0].axis_name(key, axes): key for key in axes}
    if name not in known | shown:
        raise BadInput(f"{flag}: {unknown('axis', name, [*shown, *axes])}")
    return [(known | shown)[name]]


def best_of(cells: list[Standing], most: int) -> list[Standing]:
    """Returns the best of cells that have one headline, still in their order."""
    kept = set(sorted(cells, key=lambda cell: -cell.merit)[:most])
    return [cell for cell in cells if cell in kept]
