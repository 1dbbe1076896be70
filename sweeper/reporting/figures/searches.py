"""How each cell's search went, on validation data: its history, and which settings mattered."""

import itertools
import math
import warnings
from collections.abc import Iterator

from search_spaces.tuning import tuned_key
from sweeper.reporting.figures import canvas
from sweeper.reporting.figures.canvas import COLOURS, Plot
from sweeper.reporting.figures.grouping import benchmark_heading, ended_trials, objective_value
from sweeper.reporting.figures.labels import fitted
from sweeper.reporting.figures.sheet import Sheet, Trace
from sweeper.reporting.figures.subset import some_cells
from sweeper.reporting.standings import Standing
from sweeper.reporting.words import axis_title
from sweeper.store.results import Results
from trainers import Metric

_FEWEST_TRIALS_FOR_IMPORTANCES, _MOST_IMPORTANCES = 6, 8


def plots(cells: list[Standing]) -> Iterator[Plot]:
    if searched := [cell for cell in cells if len(ended_trials(cell)) > 1]:
        yield _history(searched)
        yield from _importances(searched)


def _objective(cell: Standing) -> Metric:
    return cell.results.describe(cell.results.objectives[0])


def _history(searched: list[Standing]) -> Plot:
    shown = some_cells(searched, canvas.MOST_PANELS, "searches")
    sheet, handles = Sheet(list(map(benchmark_heading, shown.kept))), {}
    for panel, cell in zip(sheet.grid, shown.kept, strict=True):
        objective, ended = _objective(cell), ended_trials(cell)
        values = {
            trial: objective_value(cell, each, objective.name)
            for trial, each in ended.items()
            if each.complete
        }
        if complete := {trial: value for trial, value in values.items() if not math.isnan(value)}:
            best = itertools.accumulate(complete.values(), max if objective.higher_is_better else min)
            [handles["complete"]] = panel.plot(list(complete), list(complete.values()), "o", color=COLOURS[0])
            [handles["best so far"]] = panel.step(list(complete), list(best), where="post", color=COLOURS[1])
        sheet.traces += [
            Trace(panel, f"trial {trial} of {cell.name}", trial, value, COLOURS[0])
            for trial, value in complete.items()
        ]
        if pruned := [trial for trial, each in ended.items() if each.seeds and each.pruned]:
            handles["pruned"] = canvas.at_foot(panel, pruned, "v", "0.4")
        if lost := [trial for trial, each in ended.items() if not each.seeds]:
            handles["diverged or failed"] = canvas.at_foot(panel, lost, "x", COLOURS[3])
        if undefined := [trial for trial in values if trial not in complete]:
            handles["undefined"] = canvas.at_foot(panel, undefined, "s", COLOURS[4])
        canvas.whole_ticks(panel.xaxis)
    # Sweeps may differ in their objective.
    objectives = dict(zip(sheet.grid, map(_objective, shown.kept), strict=True))
    titles = [axis_title(each, "validation") for each in objectives.values()]
    alike = len(set(titles)) == 1
    for sharing in sheet.blocks if alike else [[panel] for panel in sheet.grid]:
        canvas.share_y(sharing)
        sheet.fit_scale(sharing, objectives[sharing[0]])
        if handles.keys() - {"complete", "best so far"}:
            canvas.set_foot_apart(sharing)
            sheet.say("Trials that have no value, or that lost a seed, lie in the grey strip.")
    sheet.name_panels(list(map(sheet.search_name_of, shown.kept)), "trial", titles[0] * alike)
    for panel, title in zip(sheet.grid, [] if alike else fitted(titles, 1.1), strict=False):
        panel.set_ylabel(title)
    sheet.add_legend(handles)
    return sheet.finish(
        "search-history", "Each search's trials in order, on the tasks that it tunes on.", shown.note
    )


def _importances(searched: list[Standing]) -> Iterator[Plot]:
    large = [
        cell
        for cell in searched
        if cell.winner
        and len(cell.winner.point) > 1
        and sum(each.complete for each in ended_trials(cell).values()) >= _FEWEST_TRIALS_FOR_IMPORTANCES
    ]
    shown = some_cells(large, _MOST_IMPORTANCES, "searches")
    found = {cell: shares for cell in shown.kept if (shares := _shares(cell.results, cell.cell.number))}
    if not found:
        return
    sheet = Sheet(list(map(benchmark_heading, found)), 2, 0.4 + 0.24 * max(map(len, found.values())))
    for panel, (cell, shares) in zip(sheet.grid, found.items(), strict=True):
        keys = list(map(tuned_key, shares))
        panel.barh(range(len(shares)), list(shares.values()), color=COLOURS[0])
        panel.set_yticks(range(len(shares)), fitted([cell.axis_words(key, keys) for key in keys], 1))
        panel.set_xlim(0, 1)
        panel.invert_yaxis()
    sheet.name_panels(list(map(sheet.search_name_of, found)), "importance", inches=1.7)
    objectives = " or ".join({_objective(cell).label: None for cell in found})
    subject = (
        f"How much each tuned setting matters for the best validation {objectives}, by Optuna's PED-ANOVA. "
        "With few complete trials this is rough."
    )
    yield sheet.finish("importances", subject, shown.note)


def _shares(results: Results, cell: int) -> dict[str, float]:
    from optuna.importance import PedAnovaImportanceEvaluator, get_param_importances

    from sweeper.reporting.export import optuna_trials
    from sweeper.search.studies import new_study

    study, first = new_study(results.objectives, results.users_metrics), results.objectives[0]
    study.add_trials(optuna_trials(results, cell))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        evaluator = PedAnovaImportanceEvaluator(target_quantile=0.3)
        # With a target, Optuna takes the lowest values for the best.
        return get_param_importances(
            study, evaluator=evaluator, target=lambda trial: -results.describe(first).merit(trial.values[0])
        )
