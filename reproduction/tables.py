"""The page's tables, in Markdown, from a sweep's cells. One that has not been run has none."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from reproduction.differences import Differences, formatted
from reproduction.outcomes import ERRORS, TASKS_IN_A_STRETCH, Cell, Outcome, pooled
from sweeper.store.naming import value_text
from sweeper.store.results import mean_and_sem

NOT_RUN = "not run"
SCENARIOS = ("task", "domain", "class")


@dataclass(frozen=True)
class Estimate:
    mean: float
    error: float | None  # the standard error; one seed has none

    @classmethod
    def of(cls, values: Iterable[float]) -> "Estimate":
        mean, error = mean_and_sem(list(values)).values()
        assert mean is not None
        return cls(mean, error)

    def __str__(self) -> str:
        return _number(self.mean) + ("" if self.error is None else f" ± {self.error:.2f}")

    def falls_short_of(self, other: "Estimate", points: float, errors: float) -> bool:
        """Returns whether it is lower by more than `points`, and by more than `errors` standard errors."""
        return other.mean - self.mean > max(points, errors * math.hypot(self.error or 0, other.error or 0))


def scenarios(
    cells: list[Cell], published: Mapping[str, Mapping[str, Sequence[float]]], points: float, errors: float
) -> str:
    rows = []
    for label, figures in published.items():
        row, counts = [label], set()
        for scenario in SCENARIOS:
            if scenario not in figures:
                row += ["", ""]
                continue
            cell, paper = _in_scenario(cells, label, scenario), Estimate(*figures[scenario])
            ours = score_of(cell)
            if cell and cell.acc:
                counts.add(len(cell.acc))
                if Estimate.of(cell.acc.values()).falls_short_of(paper, points, errors):
                    ours = _short(ours)
            row += [ours, str(paper)]
        rows.append([*row, ", ".join(map(str, sorted(counts)))])
    return markdown(["", *(title for each in SCENARIOS for title in (each, "paper")), "n"], rows)


def dark_experience(cells: list[Cell], published: Mapping[str, Mapping[str, Sequence[float]]]) -> str:
    """Compares cells with DER's paper. A figure may lie two of its deviations, or 1.5 points, below it.

    A label's part after a comma says what was varied. One run gives both columns, but in the task scenario.
    """
    rows, columns = [], next(iter(published.values()))
    for cell in cells:
        row, figures = [str(cell.label)], published[str(cell.label).partition(",")[0]]
        for column in columns:
            metric = "task_aware" if column == "Task-IL" and cell.scenario == "class" else "acc"
            mean, deviation = figures.get(column) or (0, 0)
            ours = _held_to(cell, mean - max(2 * deviation, 1.5), metric)
            row += [ours, f"{mean:.2f} ({deviation:.2f})"] if column in figures else ["", ""]
        rows.append([*row, str(len(cell.acc))])
    return markdown(["", *(title for each in columns for title in (each, "paper")), "n"], rows)


def within(cells: list[Cell], published: Mapping[str, Sequence[Any]], points: float) -> str:
    """Compares each cell with the published figure for its label, which it may miss by `points`."""
    rows = [
        [str(cell.label), _held_to(cell, figure - points), f"{figure} ({source})", str(len(cell.acc))]
        for cell in cells
        for figure, source in [published[str(cell.label)]]
    ]
    return markdown(["", "acc", "published", "n"], rows)


def plasticity(cells: list[Cell]) -> str:
    """Tabulates accuracy on new tasks, and its change over the second half, as it rises at first."""
    rows, stretches = [], max(len(each) for cell in cells for each in cell.on_new_tasks.values())
    places = [0, stretches // 2 - 1, stretches - 1]
    for cell in cells:
        first, middle, last = ([each[place] for each in cell.on_new_tasks.values()] for place in places)
        change = [after - before for before, after in zip(middle, last, strict=True)]
        rows.append(
            [
                f"`{cell.grid['method.name']}`",
                *(str(Estimate.of(each)) for each in (first, middle, last, change)),
            ]
        )
    spans = [f"tasks {place * TASKS_IN_A_STRETCH + 1}–{(place + 1) * TASKS_IN_A_STRETCH}" for place in places]
    return markdown(["", *spans, "change in the second half"], rows)


def tuned_by_scenario(cells: list[Cell]) -> str:
    labels = dict.fromkeys(str(cell.label) for cell in cells if cell.tuned)
    rows = [
        [label, *(tuned_values(_in_scenario(cells, label, each)) for each in SCENARIOS)] for label in labels
    ]
    return markdown(["tuned", *SCENARIOS], rows)


def along(
    cells: list[Cell], axis: str, published: Mapping[str, Mapping[Any, float]], baseline: Any = None
) -> str:
    """Tabulates the cells along an axis. Differences from the baseline value are paired by seed."""
    found = {cell.grid[axis]: cell for cell in cells}
    header = [axis.split(".")[-1], "acc", "bwt", *(f"{metric}, thesis" for metric in published)]
    rows = []
    for value in found or published["acc"]:
        cell = found.get(value)
        row = [str(value).replace("inf", "∞"), score_of(cell), score_of(cell, "bwt")]
        row += [_number(figures[value]) for figures in published.values()]
        if baseline in found:
            row.append(_lead(found[value], found[baseline]) if value != baseline else "")
        rows.append(row)
    return markdown(header + ([f"acc less that at {baseline}"] if baseline in found else []), rows)


def against_peak(cells: list[Cell], thesis: Mapping[Any, float], differences: Differences) -> str:
    """Returns a row for each β, with its difference from β = 5, which is the best in the thesis."""
    found, rows = {cell.grid["method.beta"]: cell for cell in cells}, []
    for beta, figure in thesis.items():
        cell, name = found.get(beta), value_text(beta)
        scores = [score_of(cell), score_of(cell, "bwt") if cell else "", _number(figure)]
        difference = formatted(differences["peak"].get(name))
        rows.append([name.replace("inf", "∞"), *scores, difference, tuned_values(cell)])
    header = ["β", "acc", "bwt", "acc, thesis", "against β = 5", "tuned"]
    return markdown(header, rows, words=header[-2:])


def by_method(cells: list[Cell], axis: str, metric: str = "acc") -> str:
    found = {(cell.grid[axis], cell.grid["method.name"]): cell for cell in cells}
    values, methods = (list(dict.fromkeys(each)) for each in zip(*found, strict=True))
    rows = [[str(value), *(score_of(found[value, each], metric) for each in methods)] for value in values]
    return markdown([f"{metric} by {axis.split('.')[-1]}", *(f"`{each}`" for each in methods)], rows)


def by_label(cells: list[Cell], published: Mapping[str, Sequence[float]]) -> str:
    found = {cell.label: cell for cell in cells}
    rows = [
        [label, score_of(found.get(label)), str(Estimate(*figure)), tuned_values(found.get(label))]
        for label, figure in published.items()
    ]
    return markdown(["", "acc", "published", "tuned"], rows)


def incremental(cells: list[Cell]) -> str:
    rows = [
        [
            cell.label or f"`{cell.grid['method.name']}`",
            *(score_of(cell, each) for each in ("last", "average", "bwt")),
        ]
        for cell in cells
    ]
    return markdown(["", "last", "average", "bwt"], rows)


def incremental_beside(cells: list[Cell], published: Mapping[str, Sequence[Any]]) -> str:
    """Returns a table with a row for each label that has results or a published figure."""
    by_label, rows = {str(cell.label): cell for cell in cells}, []
    for label in dict.fromkeys([*published, *by_label]):
        last, average, source = (str(each or "") for each in published.get(label, [None] * 3))
        ours = [score_of(by_label.get(label), metric) for metric in ("last", "average")]
        rows.append([label, ours[0], last, ours[1], average, source])
    return markdown(["", "last", "published", "average", "published", "source"], rows)


def beside(cells: list[Cell], others: Mapping[str, float], heading: str, only: str | None = None) -> str:
    """Tabulates each method's accuracy on all test examples beside another's. `only` names a sole method."""
    names = [str(cell.label or cell.grid.get("method.name", only)) for cell in cells]
    rows = [
        [f"`{name}`", score_of(cell, "last"), str(others.get(name, ""))]
        for name, cell in zip(names, cells, strict=True)
    ]
    return markdown(["", "ours", heading], rows)


def stability(cells: list[Cell]) -> str:
    """Tabulates the final accuracy beside the lowest on the learning curve."""
    rows = [["`er`", *(score_of(cell, each) for each in ("acc", "lowest", "worst_case"))] for cell in cells]
    return markdown(["", "`acc`", "`min_acc`", "`worst_case_acc`"], rows)


def against(cells: list[Cell], rival: str) -> str:
    """Tabulates the searches' winners, and their leads over the cell with the label `rival`."""
    other = next((cell for cell in cells if cell.label == rival), None)
    rows = [
        [
            cell.label or f"tuned: {tuned_values(cell)}",
            score_of(cell),
            score_of(cell, "bwt"),
            _lead(cell, other) if other and cell is not other else "",
        ]
        for cell in sorted(cells, key=lambda cell: cell is other)
    ]
    return markdown(["", "acc", "bwt", f"lead over {rival}, paired by seed"], rows)


def schedule_against_fixed(cells: list[Cell], key: str) -> str:
    """Tabulates a retuned cell, and its lead over each cell that fixes the key."""
    [retuned] = [cell for cell in cells if key in cell.tuned]
    schedule = ", ".join(f"{value:g}" for value in retuned.tuned[key]["per_task"])
    rows = [[f"by task: {schedule}", score_of(retuned), score_of(retuned, "bwt"), ""]]
    rows += [
        [str(cell.grid[key]), score_of(cell), score_of(cell, "bwt"), _lead(retuned, cell)]
        for cell in cells
        if cell is not retuned
    ]
    return markdown([key.split(".")[-1], "acc", "bwt", "the schedule's lead, paired by seed"], rows)


def next_period(cells: list[Cell]) -> str:
    """Tabulates the errors on the next period, the lowest first."""
    rows = [
        [
            cell.label or f"`{cell.grid['method.name']}`",
            *(score_of(cell, metric) for metric in ERRORS),
            tuned_values(cell),
        ]
        for cell in sorted(cells, key=lambda cell: fmean(cell.mae_next.values() or [math.inf]))
    ]
    return markdown(["", *(f"`{each}`" for each in ERRORS), "tuned"], rows, words=["tuned"])


def language(cells: list[Cell], tasks: Sequence[str]) -> str:
    """Returns each task's final nll beside the summaries. The first row is the pretrained model's own."""

    def figures(values: Iterable[float]) -> list[str]:
        return [f"{each:.2f}" for each in values]

    before = cells[0].nll_rows[0]
    rows = [["untrained", *figures([*before, fmean(before)]), "", "", ""]]
    for cell in cells:
        nll, change, matches = (fmean(each.values()) for each in (cell.nll, cell.nll_bwt, cell.exact_match))
        summaries = [f"{nll:.2f}", f"{change:+.2f}".replace("-", "−"), f"{matches:.1f}", tuned_values(cell)]
        rows.append([f"`{cell.grid['method.name']}`", *figures(cell.nll_rows[-1]), *summaries])
    return markdown(["", *tasks, "`nll`", "`nll_bwt`", "`exact_match`", "tuned"], rows, words=["tuned"])


def seed_counts(parts: Iterable[Outcome]) -> str:
    counts = {len(cell.acc or cell.on_new_tasks or cell.mae or cell.nll) for cell in pooled(parts)}
    return ", ".join(map(str, sorted(counts)))


def _in_scenario(cells: list[Cell], label: str, scenario: str) -> Cell | None:
    """Finds the cell with this label in a scenario. A variant for one scenario ends its label with it."""
    labels = (label, f"{label} {scenario}")
    return next((cell for cell in cells if cell.label in labels and cell.scenario == scenario), None)


def score_of(cell: Cell | None, metric: str = "acc") -> str:
    if cell is None:
        return NOT_RUN
    return str(Estimate.of(getattr(cell, metric).values())) if getattr(cell, metric) else "no complete run"


def _held_to(cell: Cell, floor: float, metric: str = "acc") -> str:
    values = getattr(cell, metric).values()
    return _short(score_of(cell, metric)) if values and fmean(values) < floor else score_of(cell, metric)


def _short(figure: str) -> str:
    return f"**{figure}** ↓"


def gaps_by_seed(cell: Cell, other: Cell) -> list[float]:
    return [acc - other.acc[seed] for seed, acc in cell.acc.items() if seed in other.acc]


def _lead(cell: Cell, other: Cell) -> str:
    gaps = gaps_by_seed(cell, other)
    return str(Estimate.of(gaps)) if gaps else ""


def tuned_values(cell: Cell | None) -> str:
    values = cell.tuned if cell else {}
    return ", ".join(f"{key.split('.')[-1]} {_two_digits(value)}" for key, value in values.items())


def _two_digits(value: float | str) -> str:
    if isinstance(value, bool | str):
        return str(value).lower()
    rounded = value if isinstance(value, int) else float(f"{value:.2g}")
    return f"{rounded:g}" if rounded < 10_000 else f"{rounded:.2g}".replace("e+0", "e").replace("e+", "e")


def _number(value: float) -> str:
    return f"{value:z.2f}".replace("-", "−")


def markdown(header: list[str], rows: list[list[str]], words: Collection[str] = ()) -> str:
    """Returns a Markdown table. The columns named in `words` hold text, and are aligned left."""
    rule = ["---", *("---" if title in words else "---:" for title in header[1:])]
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, rule, *rows))
