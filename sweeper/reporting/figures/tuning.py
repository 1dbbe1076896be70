"""The headline on validation data against each tuned setting, which shows where a method breaks."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from matplotlib.axes import Axes

from search_spaces.nodes import Range
from search_spaces.tuning import axes_at, tuned_key
from sweeper.reporting.caveats import where_tuned
from sweeper.reporting.figures import canvas
from sweeper.reporting.figures.canvas import COLOURS, Plot
from sweeper.reporting.figures.grouping import benchmark_heading
from sweeper.reporting.figures.labels import fitted
from sweeper.reporting.figures.sheet import Sheet, Trace
from sweeper.reporting.figures.subset import some_cells
from sweeper.reporting.standings import Standing, headline_words
from sweeper.reporting.words import axis_title, direction, listed
from sweeper.store.entries import UNFINISHED, RunEntry
from sweeper.store.naming import value_text
from sweeper.store.results import LOST, own_metrics

_MOST_SETTINGS = 12
_KINDS = ("complete", "winner", "some seeds lost", "pruned", "diverged or failed")


@dataclass(frozen=True)
class _Trial:
    number: int
    axis: Range | list[str]
    value: Any
    kind: str
    score: float | None  # over its complete seeds
    won: bool


def plots(cells: list[Standing]) -> Iterator[Plot]:
    of_key: dict[str, dict[Standing, list[_Trial]]] = defaultdict(dict)
    for cell in (cell for cell in cells if cell.cell.trials > 1):
        own = defaultdict(list)
        for key, trial in _trials(cell):
            own[key].append(trial)
        for key, trials in own.items():
            if any(trial.value != trials[0].value for trial in trials):
                of_key[key][cell] = trials
    words = {key: cells[0].axis_words(key, of_key) for key in of_key}
    rest = list(words.values())[_MOST_SETTINGS:]
    for key, name in canvas.file_names("tuning", list(of_key)[:_MOST_SETTINGS]).items():
        shown = some_cells(of_key[key], canvas.MOST_PANELS, "searches")
        note = shown.note + f" Not drawn: {listed(rest)}." * bool(rest)
        yield _against(name, words[key], {cell: of_key[key][cell] for cell in shown.kept}, note)


def _trials(cell: Standing) -> Iterator[tuple[str, _Trial]]:
    """Yields the trials that have ended, once for each setting that they tune."""
    space, points = cell.cell.space, cell.results.points[cell.cell.number]
    for number, runs in cell.results.trials(cell.cell.number).items():
        if all(run.state not in UNFINISHED for run in runs):
            seeds = (own_metrics(run, "val").get(cell.headline) for run in runs)
            values = [cell.metric.scale * value for value in seeds if value is not None]
            score, won = fmean(values) if values else None, number == cell.row["trial"]
            for name, axis in axes_at(space, points[number]).items():
                value = (
                    points[number][name] if isinstance(axis, Range) else json.loads(str(points[number][name]))
                )
                yield tuned_key(name), _Trial(number, axis, value, _kind(runs), score, won)


def _kind(runs: list[RunEntry]) -> str:
    states = {run.state for run in runs}
    if states.isdisjoint(LOST):
        return "complete" if "complete" in states else "pruned"
    return "some seeds lost" if "complete" in states else "diverged or failed"


def _against(name: str, words: str, searches: dict[Standing, list[_Trial]], note: str) -> Plot:
    sheet, handles, first = Sheet(list(map(benchmark_heading, searches))), {}, next(iter(searches))
    for panel, (cell, trials) in zip(sheet.grid, searches.items(), strict=True):
        placed = list(zip(_set_scale(panel, trials, sheet.panel_inches), trials, strict=True))
        for kind in _KINDS:
            if own := [
                (x, each.score) for x, each in placed if each.kind == kind or (kind == "winner" and each.won)
            ]:
                handles[kind] = _plot(panel, kind, [x for x, _ in own], [y for _, y in own])
        sheet.traces += [
            Trace(panel, f"trial {trial.number} of {cell.name}", x, trial.score, COLOURS[0])
            for x, trial in placed
            if trial.score is not None
        ]
        panel.margins(y=0.08)
        panel.grid()
    sheet.fit_scales(first.metric)
    if handles.keys() & {"pruned", "diverged or failed"}:
        for block in sheet.blocks:
            canvas.set_foot_apart(block, 1 + ("pruned" in handles))
        sheet.say("Trials that did not finish lie in the grey strip.")
    sheet.name_panels(
        list(map(sheet.search_name_of, searches)), words, axis_title(first.metric, "validation")
    )
    sheet.add_legend({kind: handles[kind] for kind in _KINDS if kind in handles})
    if any(where_tuned(cell.results) for cell in searches):
        sheet.say("It is measured on the data and the tasks that the search tunes on.")
    if any(len(cell.results.points[cell.cell.number][0]) > 1 for cell in searches):
        sheet.say("Other tuned settings vary too.")
    mean = ", as a mean over its complete seeds" * any(cell.cell.seeds[1:] for cell in searches)
    subject = f"{headline_words(first, 'validation')} of each trial against its {words}{mean}."
    return sheet.finish(name, subject + direction(first.metric), note)


def _plot(panel: Axes, kind: str, x: list[float], y: list[Any]) -> Any:
    if kind == "pruned":
        return canvas.at_foot(panel, x, "v", "0.4", row=1)
    if kind == "diverged or failed":
        return canvas.at_foot(panel, x, "x", COLOURS[3])
    if kind == "winner":
        return panel.plot(x, y, "o", color="black", mfc="none", ms=7, mew=0.7)[0]
    return panel.plot(
        x, y, "o" if kind == "complete" else "D", color=COLOURS[0 if kind == "complete" else 1]
    )[0]


def _set_scale(panel: Axes, trials: list[_Trial], inches: float) -> list[float]:
    """Scales the axis to the whole search range, and returns each trial's position on it."""
    axes, values = [trial.axis for trial in trials], [trial.value for trial in trials]
    ranges = [axis for axis in axes if isinstance(axis, Range)]
    if len(ranges) == len(axes):
        ends = [end for axis in ranges for end in (axis.low, axis.high)]
        logarithmic = all(axis.is_log for axis in ranges)
        panel.set_xscale("log" if logarithmic else "linear")
        panel.update_datalim([(end, 0) for end in ends], updatey=False)
        panel.autoscale(axis="x")
        if logarithmic:
            canvas.plain_log_ticks(panel.xaxis)
        elif all(axis.is_whole for axis in ranges):
            canvas.whole_ticks(panel.xaxis, 4)
        return values
    choices = [json.loads(text) for axis in axes if isinstance(axis, list) for text in axis]
    # A range may be one of the alternatives: then it is its values that were tried.
    options = list({json.dumps(each): each for each in choices + values}.values())
    if all(type(each) in (int, float) for each in options):
        options.sort()
    ticks = canvas.thinned(range(len(options)), max(int(inches / 0.35), 2))
    labels = fitted([_choice_text(options[tick], options) for tick in ticks], inches / len(ticks), 3)
    panel.set_xticks(ticks, labels)
    panel.set_xlim(-0.5, len(options) - 0.5)
    keys = [json.dumps(each) for each in options]
    return [keys.index(json.dumps(value)) for value in values]


def _choice_text(value: Any, among: list[Any]) -> str:
    """Returns a choice as text. A whole section is shown by its name, if that is unique."""
    names = [each.get("name") for each in among if isinstance(each, dict)]
    if isinstance(value, dict) and value.get("name") and names.count(value["name"]) == 1:
        return str(value["name"])
    # A choice keeps 1e30 as a whole number.
    return value_text(float(value) if type(value) is int and abs(value) >= 1e7 else value, 12)
