"""What a reader should know before trusting a sweep's table."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from search_spaces.tuning import count_points, tuned_key
from sweeper.metrics import field_of, matrix_of, metrics_in, split_field
from sweeper.reporting.contests import benchmarks, contests
from sweeper.reporting.estimates import Estimate
from sweeper.reporting.headlines import ambiguous_metrics, headline_of, serves
from sweeper.reporting.ranking import tuned_for
from sweeper.reporting.standings import (
    LOST_MARK,
    NEGLIGIBLE_MARK,
    NEGLIGIBLE_RESTRAINT,
    RACED_MARK,
    STALE_MARK,
    UNDEFINED_MARK,
    UNFINISHED_MARK,
    UNTUNED_MARK,
    Standing,
    by_headline,
)
from sweeper.reporting.words import counted, joined, listed
from sweeper.search.edges import edges
from sweeper.search.evidence import Evidence, mean_value, merits
from sweeper.store.entries import CellEntry
from sweeper.store.naming import cell_name
from sweeper.store.results import Evaluated, Results, Sweeps, by_name, mean_and_sem
from sweeper.store.selection import best_trials, evidence, outcomes
from trainers import DOMINANT_SHARE, Metric, Row, problem_of

# Scores within `_ALIKE` count as equal. Above `_SOLVED`, equal scores only mean that the task is easy.
_ALIKE, _SOLVED = 0.01, 0.95
_STANDARD_ERRORS = 2  # a smaller lead is noise
_UNDEFINED_WHERE = {
    "auroc": ", as where all examples are of one class",
    "average_precision": ", as where all examples are of one class",
    "r2": ", as where the target is constant",
}


def range_warnings(sweeps: Sweeps) -> list[str]:
    return _edge_warnings(sweeps) + _flat_warnings(sweeps) + _noise_warnings(sweeps) + _tie_warnings(sweeps)


def _final_searches(results: Results) -> list[tuple[int, CellEntry]]:
    """Returns the cells whose search is over, as only those get advice."""
    return [
        (number, cell)
        for number, cell in results.cells.items()
        if cell.trials > 1 and results.is_final(number)
    ]


def _edge_warnings(sweeps: Sweeps) -> list[str]:
    return [
        f"{f'{name} {cell_name(winner.cell)}'.strip() or 'The winner'}: {tuned_key(axis)} = {value:.3g} "
        f"lies at the edge of its range ({end:g}). A better value may lie outside it. "
        + (
            f"Widen the range, and tune it anew with `--redo {winner.cell.number}`."
            if results.chosen_on(winner.cell.number)
            else "Widen the range and run the sweep again. Its finished trials are kept."
        )
        for name, results in by_name(sweeps).items()
        for winner in results.winners.values()
        if winner.cell.trials > 1
        and results.is_final(winner.cell.number)
        and not _all_tie(results, winner.cell.number)
        for axis, value, end in edges(winner.cell.space, winner.point)
        if axis not in results.search.get("retune", ()) and tuned_key(axis) not in winner.idle
    ]


def _all_tie(results: Results, cell: int) -> bool:
    """Returns whether several trials have ended, all with the very same matrices and objectives."""
    trials = list(outcomes(results.trials(cell)).values())
    figures = {
        repr([merits(trial.seeds, results.objectives), [_judged(results, seed) for seed in trial.seeds]])
        for trial in trials
    }
    return len(trials) > 1 and len(figures) == 1 and all(trial.complete for trial in trials)


def _judged(results: Results, seed: Evidence) -> list[Row]:
    """Returns the validation matrix of the metric that the search chooses by."""
    parts = split_field(results.objectives[0], results.metric_names)
    return (parts and matrix_of(seed.validation, parts[0])) or seed.matrix


def _are_alike(metric: Metric, scores: list[float]) -> bool:
    """Returns whether scores are nearly equal. For a metric with its own units, that is relative."""
    low, high = min(scores), max(scores)
    if metric.decimals is None:
        return high - low < _ALIKE * max(abs(low), abs(high))
    return high < low + _ALIKE and (high < _SOLVED if metric.higher_is_better else low > 1 - _SOLVED)


def _has_nothing_to_tune(results: Results, cell: int) -> bool:
    """Returns whether every tuned key is known to have no effect in the cell. Validation warns of that."""
    tuned = {tuned_key(axis) for point in results.points[cell] for axis in point}
    return cell in results.winners and tuned <= set(results.winners[cell].idle)


def _flat_warnings(sweeps: Sweeps) -> list[str]:
    """Warns of searches whose trials all score alike, as when a penalty is too weak in its whole range."""
    found = []
    for name, results in by_name(sweeps).items():
        for number, cell in _final_searches(results):
            if _has_nothing_to_tune(results, number):
                continue
            trials = outcomes(results.trials(number)).values()
            field = headline_of(problem_of(results.runs_of(number)[0].params), [results])
            values = (mean_value(trial.seeds, field) for trial in trials if trial.complete)
            metric, scores = results.describe(field), [value for value in values if value is not None]
            title = f"{name} {cell_name(cell)}".strip() or "The search"
            if _all_tie(results, number):
                found.append(
                    f"{title}: all {len(trials)} trials scored alike on every task, so the search chose "
                    "nothing, and the first trial stands in the table. What is tuned had no effect."
                )
            elif len(scores) == len(trials) >= 3 and _are_alike(metric, scores):
                low, high = (
                    Estimate(metric, pick(scores), decimals=1 if metric.percent else None)
                    for pick in (min, max)
                )
                found.append(
                    f"{title}: all {len(scores)} trials scored "
                    f"alike ({low} to {high} on validation data). "
                    "The range may lie where the setting has no effect."
                )
    return found


def _noise_warnings(sweeps: Sweeps) -> list[str]:
    """Warns of searches in which another seed might well have picked another winner."""
    unsure, untested = [], []
    for name, results in by_name(sweeps).items():
        for number, cell in _final_searches(results):
            if results.objectives[1:] or _all_tie(results, number) or not (gaps := _lead(results, number)):
                continue
            title = f"{name} {cell_name(cell)}".strip() or "the search"
            mean, sem = mean_and_sem(gaps).values()
            if mean is None or sem is None:
                untested.append(title)
            elif mean < _STANDARD_ERRORS * sem:
                lead = Estimate(results.describe(results.objectives[0]), mean, sem)
                unsure.append(f"{title} ({lead} over {len(gaps)} seeds)")
    advice = "To give the best trials more seeds, add `race: true` under `search`, and run the sweep again."
    if all("race" in results.search for results in by_name(sweeps).values()):
        advice = "Either trial would do. To tell them apart, raise `search.race.seeds`."
    return [
        *[f"The two best trials differ by no more than the seeds' noise in {listed(unsure)}. {advice}"]
        * bool(unsure),
        *[f"Only one seed chose the winner, so it may have won by luck: {listed(untested)}. {advice}"]
        * bool(untested),
    ]


def _tie_warnings(sweeps: Sweeps) -> list[str]:
    """Warns where retuning's candidates tied. In the first task that is usual, as a penalty acts later."""
    found = []
    for name, results in by_name(sweeps).items():
        for number, winner in results.winners.items():
            retuned = [key for key in results.search.get("retune", ()) if key in winner.point]
            rows: dict[tuple[int, int], set[str]] = defaultdict(set)
            searched = (run for run in results.runs_of(number) if run.phase == "search")
            for run in searched if retuned else ():
                for task, row in enumerate(
                    row for found in evidence([run]) for row in _judged(results, found)
                ):
                    rows[task, run.seed].add(repr(row))
            if rows and all(len(distinct) == 1 for (task, _), distinct in rows.items() if task):
                title = f"{name} {cell_name(winner.cell)}".strip() or "The search"
                found.append(
                    f"{title}: retuning chose nothing, as all values of {listed(retuned)} scored alike "
                    "in each task after the first. An option that acts only once a task has ended cannot "
                    "be chosen by that task. Tune it without search.retune."
                )
    return found


def _lead(results: Results, cell: int) -> list[float]:
    """Returns the winner's lead over the next best trial on validation data, for each seed that both have."""
    trials, [objective] = results.contenders(cell), results.objectives
    if len(best := best_trials(trials, [objective], 2) if len(trials) > 1 else []) < 2:
        return []
    ours, theirs = (
        {
            run.seed: merits(evidence([run]), [objective])[0]
            for run in trials[trial]
            if run.state == "complete"
        }
        for trial in best
    )
    gaps = (ours[seed] - theirs[seed] for seed in ours if seed in theirs)
    return list(filter(math.isfinite, gaps))  # an undefined objective has an infinite merit


def notes(cells: list[Standing], columns: Sequence[tuple[Evaluated, str]]) -> list[str]:
    """Returns the sentences that go under a table that has these fields of these cells."""
    found = _caveat_notes(cells) + undefined_notes(cells, columns) + _unmeasured_notes(cells, columns)
    found += _baseline_notes(cells) + _proxy_note(cells) + search_notes(cells) + _unranked_note(cells)
    return found + _headline_notes(cells) + _dominance_note(cells)


def mark_notes(cells: list[Standing]) -> list[str]:
    """Explains each mark that these cells' headlines carry."""
    return _caveat_notes(cells) + undefined_notes(cells, {("test", cell.headline): None for cell in cells})


def undefined_notes(cells: list[Standing], columns: Iterable[tuple[Evaluated, str]]) -> list[str]:
    where: dict[str, list[Standing]] = defaultdict(list)
    for split, field in columns:
        for cell in cells:
            if cell.undefined(field, split) and (parts := split_field(field, cell.results.metric_names)):
                where[parts[0]].append(cell)
    return [note for metric, some in where.items() for note in _note(undefined_text(metric), some)]


def undefined_text(metric: str) -> str:
    cause = _UNDEFINED_WHERE.get(metric, "")
    return f"{UNDEFINED_MARK} {metric} is undefined on some tasks{cause}, and its means leave them out"


def _unmeasured_notes(cells: list[Standing], columns: Sequence[tuple[Evaluated, str]]) -> list[str]:
    """Returns notes on the table's metrics that a cell's problem has, but its runs did not measure."""
    names = {name for cell in cells for name in cell.results.metric_names}
    metrics = {parts[0]: None for _, field in columns if (parts := split_field(field, names))}
    return [
        note
        for metric in metrics
        for note in _note(
            f"{metric} was not measured, and `sweeper evaluate` can add it",
            [
                cell
                for cell in cells
                if serves(cell.problem, metric)
                and any(metric not in metrics_in(record["test"]) for record in cell.records)
            ],
        )
    ]


def _caveat_notes(cells: list[Standing]) -> list[str]:
    untuned = _note(
        f"{UNTUNED_MARK} Untuned, unlike other cells, so a search may find a better figure",
        [cell for cell in cells if cell.untuned],
    )
    negligible = _note(
        f"{NEGLIGIBLE_MARK} The penalty was negligible. It held back under {NEGLIGIBLE_RESTRAINT:.0%} of the "
        "weights' movement, so this is close to fine-tuning. Tune its strength, or raise it",
        [cell for cell in cells if cell.negligible_penalty],
    )
    unfinished = unfinished_note([cell for cell in cells if cell.has_figure])
    return unfinished + _lost_note(cells) + stale_note(cells) + untuned + negligible + _raced_note(cells)


def _raced_note(cells: list[Standing]) -> list[str]:
    figures = {
        f"{cell.name} ({Estimate(cell.metric, cell.ranked_mean(cell.headline))} without them)": None
        for cell in cells
        if cell.extra_seeds
    }
    text = (
        f"{RACED_MARK} With seeds of a race that some rivals have not run. It is ranked without these seeds"
    )
    return [f"{text}: {listed(list(figures))}."] * bool(figures)


def _unranked_note(cells: list[Standing]) -> list[str]:
    if not tuned_for(cells)[1:]:
        return []
    held = (contest for group in benchmarks(cells) for contest in contests(group))
    aims = {joined(each): None for contest in held if (each := tuned_for(contest.rivals))[1:]}
    return [f"Rivals that were tuned for different metrics are not ranked: {listed(list(aims))}."] * bool(
        aims
    )


def unfinished_note(cells: list[Standing]) -> list[str]:
    text = f"{UNFINISHED_MARK} Unfinished, with runs to come that may change the figure"
    return _note(text, [cell for cell in cells if not cell.final])


def _proxy_note(cells: list[Standing]) -> list[str]:
    ways = {where_tuned(cell.results): None for cell in cells if cell.has_only_a_proxy}
    return [f"The search scores trials{way}. Only confirming gives the benchmark's figure." for way in ways]


def _note(text: str, cells: list[Standing]) -> list[str]:
    names = list(dict.fromkeys(cell.name for cell in cells))
    return [f"{text}: {listed(names)}."] if names else []


def _headline_notes(cells: list[Standing]) -> list[str]:
    """Returns notes on cells that are ranked by another metric than they would be on their own."""
    found, groups = [], by_headline(cells)
    for group in groups:
        first, metric = group[0], group[0].headline_parts[0]
        label = first.results.describe(metric).label
        if any(cell.current_only for cell in group) and any(cell.mean(metric) is not None for cell in group):
            found.append(
                f"Some cells evaluate only the current task, so all are ranked by {first.headline}, which "
                f"ignores forgetting. Read the others apart for their final {label}."
            )
        sweeps = {cell.results for cell in group}
        own = {headline_of(first.problem, [each]) for each in sweeps}
        if not own <= {first.headline, metric, field_of(metric, "_learning")}:
            found.append(
                f"The sweeps were judged by different metrics, so all are ranked by {first.headline}."
            )
    if groups[1:]:
        by_problem = len({group[0].problem for group in groups}) == len(groups)
        each = [
            f"{group[0].problem if by_problem else _benchmarks_text(group)} by {group[0].headline}"
            for group in groups
        ]
        found.append(
            f"The {'problems' if by_problem else 'metrics'} differ, and are ranked apart: {joined(each)}."
        )
    return found + [
        f"{name} is not the same function in all of these sweeps, so its values do not compare."
        for name in sorted(ambiguous_metrics({cell.results for cell in cells}))
    ]


def _baseline_notes(cells: list[Standing]) -> list[str]:
    """Says which cells of each time stream have a better mean than the baseline."""
    found, groups = [], benchmarks(cells)
    for group in groups:
        baseline = next((cell for cell in group if cell.is_the_baseline and cell.has_figure), None)
        rivals = [cell for cell in group if cell.has_figure and not cell.is_the_baseline]
        if not baseline or not rivals:
            continue
        better = [cell.name_in_benchmark for cell in rivals if cell.merit > baseline.merit]
        where = f" on {baseline.benchmark_name}" * (len(groups) > 1)
        outcome = f"{'These have' if better else 'No cell has'} a better mean {baseline.headline}{where}"
        found.append(
            f"{baseline.method} repeats the previous row's label, and is the baseline to beat. "
            + (f"{outcome}: {listed(better)}." if better else f"{outcome}.")
        )
    return found


def _benchmarks_text(cells: list[Standing]) -> str:
    return listed(list({cell.benchmark_name: None for cell in cells}))


def _dominance_note(cells: list[Standing]) -> list[str]:
    ranked_by_accuracy = (cell for cell in cells if cell.headline_parts[0] == "acc")
    if not any(cell.results.has_a_dominant_class(cell.cell.number) for cell in ranked_by_accuracy):
        return []
    return [
        f"One class has over {DOMINANT_SHARE:.0%} of the examples, so always predicting it has a high "
        "accuracy. Read balanced_acc, the mean of the classes' accuracies."
    ]


def _lost_note(cells: list[Standing]) -> list[str]:
    counts = {
        f"{cell.name} ({cell.row['n']} of {cell.row['n'] + cell.row['lost']})": None
        for cell in cells
        if cell.lost_seeds
    }
    return [f"{LOST_MARK} Only the seeds that did not diverge or fail: {listed(list(counts))}."] * bool(
        counts
    )


def stale_note(cells: list[Standing]) -> list[str]:
    reasons: dict[str, dict[str, None]] = defaultdict(dict)
    for cell in cells:
        if cell.row["stale"]:
            reasons[cell.row["stale"]][cell.name] = None
    return [f"{STALE_MARK} Stale ({reason}): {listed(list(names))}." for reason, names in reasons.items()]


def search_notes(cells: list[Standing]) -> list[str]:
    """Returns notes on searches that were not alike, or that saw only the start of the stream."""
    found, ways = _continued_notes(cells), ways_of_choosing(cells)
    if len(ways) > 1:
        each = [f"{way} in {', '.join(sweeps)}" for way, sweeps in ways.items()]
        found.append(f"The sweeps' objectives differ: {'; '.join(each)}.")
    if budgets := unequal_budgets(cells):
        *others, (usual, names) = sorted(budgets.items(), key=lambda item: (len(item[1]), -item[0]))
        each = [f"{counted(trials, 'trial')}: {listed(some)}." for trials, some in others]
        rest = "the other tuned cells" if names[3:] else listed(names)
        found.append(f"Budgets differ. With {' With '.join(each)} With {counted(usual, 'trial')}: {rest}.")
    return found


def _continued_notes(cells: list[Standing]) -> list[str]:
    tuned = [cell for cell in cells if cell.cell.trials > 1]
    names: dict[int, dict[str, None]] = defaultdict(dict)
    for cell in tuned:
        if tasks := cell.results.chosen_on(cell.cell.number):
            names[tasks][cell.name] = None
    return [
        f"Settings were chosen on the first {counted(tasks, 'task')}, before the stream grew"
        + (f": {listed(list(some))}." if len(some) < len({cell.name for cell in tuned}) else ".")
        for tasks, some in sorted(names.items())
    ]


def ways_of_choosing(cells: list[Standing]) -> dict[str, list[str]]:
    """Returns each way of choosing, such as "best trial by validation accuracy", with its sweeps."""
    ways = defaultdict(list)
    for name, results in {cell.sweep: cell.results for cell in cells if cell.cell.trials > 1}.items():
        chosen = "Pareto front" if results.objectives[1:] else "best trial"
        objectives = " and ".join(results.describe(each).label for each in results.objectives)
        race, retuned = results.search.get("race"), results.search.get("retune")
        raced = f", after a race of {race['top']} on {counted(race['seeds'], 'more seed')}" if race else ""
        anew = f", with {listed(retuned)} chosen anew at each task" if retuned else ""
        ways[f"{chosen} by validation {objectives}{where_tuned(results)}{anew}{raced}"].append(name)
    return ways


def where_tuned(results: Results) -> str:
    dataset, tasks = results.search.get("dataset"), results.search.get("tasks")
    return f" on {dataset}" * bool(dataset) + f" after the first {tasks} tasks" * bool(tasks)


def unequal_budgets(cells: list[Standing]) -> dict[int, list[str]]:
    """Returns the tuned cells' names by their number of trials, or nothing if the budgets are fair.

    A cell with fewer trials is fairly tuned if it has tried all of its points.
    """
    tuned = {cell.name: cell.cell for cell in cells if any(cell.results.points[cell.cell.number])}
    most = max((cell.trials for cell in tuned.values()), default=0)
    budgets = defaultdict(list)
    for name, cell in tuned.items():
        if cell.trials == most or cell.trials < count_points(cell.space):
            budgets[cell.trials].append(name)
    return budgets if len(budgets) > 1 else {}
