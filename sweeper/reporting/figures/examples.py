"""Where the winners go wrong: each class's accuracy and the confusions, or a regression's errors by task."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
from matplotlib.axis import Axis

from sweeper.errors import BadInput
from sweeper.reporting.examples import class_accuracies, confusion, errors_by_task, label_f1
from sweeper.reporting.figures import canvas
from sweeper.reporting.figures.canvas import COLOURS, COLUMN_WIDTH, TEXT_WIDTH, Plot
from sweeper.reporting.figures.grouping import benchmark_heading
from sweeper.reporting.figures.labels import fitted, inches_of, wrapped
from sweeper.reporting.figures.periods import label_tasks, task_word
from sweeper.reporting.figures.scales import PERCENT, exploded
from sweeper.reporting.figures.sheet import Sheet, Trace
from sweeper.reporting.figures.subset import some_benchmarks, some_cells
from sweeper.reporting.standings import Standing, by_benchmark, by_headline
from sweeper.reporting.words import listed
from trainers import BUILT_IN, FinalScores

_MOST_BENCHMARKS, _MOST_TARGETS = 6, 4
_NAME_INCHES = 2.4
_PERCENTILES = (5, 25, 50, 75, 95)

Kept = dict[Standing, list[FinalScores]]  # of each seed


def plots(cells: list[Standing]) -> Iterator[Plot]:
    """Yields the figures of each benchmark separately, since each has its own classes."""
    groups, left_out = _benchmarks(cells)
    for group, file in zip(groups.values(), canvas.file_names("", groups).values(), strict=True):
        heading = benchmark_heading(group[0])
        for plot in _of_a_benchmark(group):
            caption = f"On {heading}. " * bool(heading) + plot.caption + left_out
            yield replace(plot, name=plot.name + file * (len(groups) > 1), caption=caption)


def unreadable_scores(cells: list[Standing]) -> list[str]:
    """Returns a warning for each cell that these figures leave out because a file is damaged."""
    warnings = []
    for group in (group for alike in by_headline(cells) for group in _benchmarks(alike)[0].values()):
        for cell in some_cells(group, canvas.MOST_PANELS).kept:
            try:
                cell.final_scores  # noqa: B018
            except BadInput as error:
                warnings.append(f"{cell.name}: {error}")
    return warnings


def _benchmarks(cells: list[Standing]) -> tuple[dict[str, list[Standing]], str]:
    """Returns the cells with a figure of each benchmark that is drawn, and a note that names the others."""
    scored = [cell for cell in cells if cell.has_figure]
    groups, shown = by_benchmark(scored), some_benchmarks(scored, _MOST_BENCHMARKS)
    return {name: groups[name] for name in shown.kept}, shown.note


def _of_a_benchmark(cells: list[Standing]) -> Iterator[Plot]:
    kept: Kept = {}
    if cells[0].problem == "generation":  # the page shows some of its answers instead
        return
    for cell in some_cells(cells, canvas.MOST_PANELS).kept:
        with suppress(BadInput):  # the page says so
            kept |= {cell: cell.final_scores} if cell.final_scores else {}
    if not kept:
        return
    if cells[0].problem == "regression":
        yield from _errors(kept, len(cells))
        return
    yield _by_class(kept, len(cells))
    if cells[0].problem == "classification":
        ranked = sorted(kept, key=lambda cell: -cell.merit)
        yield _confusions({cell: kept[cell] for cell in (ranked[0], ranked[-1])}, len(cells))


def _note(kept: Kept, total: int) -> str:
    seeds = [seed for each in kept.values() for seed in each]
    text = " All seeds' test examples are pooled." * (len(seeds) > len(kept))
    if any(len(seed.tasks) < len(seed.labels) for seed in seeds):
        text += " Where only the current task is evaluated, only the last task's examples count."
    text += " Only a sample of the examples was kept." * any(seed.is_sample for seed in seeds)
    return text + f" It shows {len(kept)} of {total:,} cells." * (len(kept) < total)


def _names(sheet: Sheet, kept: Kept) -> list[str]:
    return [sheet.name_of(cell, of_headline=False) for cell in kept]


def _by_class(kept: Kept, total: int) -> Plot:
    is_multilabel = next(iter(kept)).problem == "multilabel"
    thing, measure = ("label", "F1") if is_multilabel else ("class", "accuracy")
    rows = [(label_f1 if is_multilabel else class_accuracies)(seeds) for seeds in kept.values()]
    classes = list({name: None for row in rows for name in row})
    percent = PERCENT.high * np.array([[row.get(name, np.nan) for name in classes] for row in rows])
    margin = max(inches_of(wrapped(cell.name_in_benchmark, _NAME_INCHES)) for cell in kept) + 0.9
    width = COLUMN_WIDTH if margin + 0.25 * len(classes) < COLUMN_WIDTH else TEXT_WIDTH
    sheet = Sheet([""], height=max(0.26 * len(rows), 1.05) + _label_height(classes), width=width)
    [panel] = sheet.grid
    texts = canvas.numbers_in(percent, (width - margin) / len(classes), 0, PERCENT)
    image = canvas.shade(panel, percent, PERCENT, texts)
    panel.set_yticks(range(len(kept)), sheet.labels(_names(sheet, kept), _NAME_INCHES, 2))
    _name_classes(panel.xaxis, classes, width - margin)
    panel.set_xlabel(thing)
    sheet.add_colour_bar(image, [panel], f"test {measure} (%)")
    if np.isnan(percent).any():
        sheet.say(f"A {thing} without test examples is blank.")
    return sheet.finish(
        f"by-{thing}", f"Each {thing}'s test {measure} after the last task.", _note(kept, total)
    )


def _confusions(kept: Kept, total: int) -> Plot:
    found = [confusion(seeds) for seeds in kept.values()]
    side = 1.2 if max(len(each.classes) for each in found) <= 4 else 1.9
    sheet = Sheet([""] * len(found), 2, side + 0.2 + _label_height(found[0].classes))
    for panel, each in zip(sheet.grid, found, strict=True):
        percent = PERCENT.high * each.shares
        texts = canvas.numbers_in(
            np.where(percent >= 0.5, percent, np.nan), side / len(each.classes), 0, PERCENT
        )
        image = canvas.shade(panel, percent, PERCENT, texts)
        _name_classes(panel.xaxis, each.classes, side)
        _name_classes(panel.yaxis, each.classes, side)
    sheet.name_panels(_names(sheet, kept), "predicted class", "true class")
    sheet.add_colour_bar(image, sheet.grid, "share of the true class (%)")
    subject = "What each class's test examples were taken for, after the last task."
    return sheet.finish("confusion", subject, _note(kept, total))


def _label_height(classes: list[str]) -> float:
    """Returns the inches that long names take under an axis, where they stand upright."""
    longest = max(map(inches_of, classes))
    return min(longest, 0.9) if longest > 0.2 else 0


def _name_classes(axis: Axis, classes: list[str], inches: float) -> None:
    ticks = canvas.thinned(range(len(classes)), max(int(inches / 0.16), 1))
    labels = fitted([classes[tick] for tick in ticks], 0.9, lines=1)
    crowded = axis.axis_name == "x" and max(map(inches_of, labels)) > inches / len(ticks)  # type: ignore[attr-defined]
    axis.set_ticks(ticks, labels, rotation=90 * crowded)


def _errors(kept: Kept, total: int) -> Iterator[Plot]:
    targets = [str(name) for name in next(iter(kept.values()))[0].labels[0]]
    rest = f" Not drawn: {listed(targets[_MOST_TARGETS:])}." * bool(targets[_MOST_TARGETS:])
    files, word = canvas.file_names("errors", targets[:_MOST_TARGETS]), task_word(kept)
    for index, target in enumerate(targets[:_MOST_TARGETS]):
        sheet, sizes = Sheet([""] * len(kept)), {}
        for panel, (cell, seeds) in zip(sheet.grid, kept.items(), strict=True):
            errors = {task: each for task, each in errors_by_task(seeds, index).items() if len(each)}
            spread = np.array([np.percentile(each, _PERCENTILES) for each in errors.values()])
            (lowest, low, median, high, highest), tasks = spread.T, list(errors)
            panel.axhline(0, color="black", lw=0.5)
            panel.vlines(tasks, lowest, highest, COLOURS[0], lw=0.7)
            panel.bar(tasks, high - low, 0.6, low, color=COLOURS[5], zorder=2)
            panel.hlines(median, np.subtract(tasks, 0.3), np.add(tasks, 0.3), "black", lw=0.9, zorder=3)
            sheet.traces += [Trace(panel, cell.name, tasks, ends, COLOURS[0]) for ends in (lowest, highest)]
            sizes[cell.name] = np.abs(spread)
            panel.use_sticky_edges = False
            label_tasks(panel.xaxis, cell, sheet.panel_inches)
            panel.grid(axis="y")
        sheet.fit_scales(BUILT_IN["mae"], exploded(sizes, higher_is_better=False))
        sheet.name_panels(_names(sheet, kept), word, f"error in {target}")
        subject = (
            f"Predicted minus true {target} on each {word}'s test examples, after the last {word}. "
            "A box spans the middle half of the errors around their median, and its line the middle 90%."
        )
        yield sheet.finish(files[target] if targets[1:] else "errors", subject, _note(kept, total) + rest)
