"""The saved views of a sweep's experiments, as the state that MLflow's pages keep."""

import json
from collections.abc import Iterable
from typing import Any

from search_spaces.tuning import tuned_axes, tuned_key
from sweeper.dashboard.links import CELLS_WITH_VIEWS, runs_filter, view_key
from sweeper.dashboard.mlflow_private import CREATED_COLUMN
from sweeper.dashboard.table import CellTable
from sweeper.metrics import first_metric
from sweeper.reporting.standings import Standing
from sweeper.store.mlflow_layout import (
    CELL_KIND,
    KIND_TAG,
    PLACE_TAG,
    RUNS_VIEW,
    TABLE_VIEW,
    VIEW_TAG,
    ExperimentIds,
    field_key,
    fitting_key,
    log_key,
    progress_key,
    task_group,
    task_key,
)
from sweeper.store.results import Results

State = dict[str, Any]

_NAME, _DURATION = "attributes.`Run Name`", "duration"
# An experiment's tag holds 20,000 characters.
_MOST_SETTINGS, _MOST_LOGS, _MOST_TASKS = 12, 6, 24
# A page that was opened early must have room for the columns that only come later.
_USUAL_COLUMNS = ("n", "tuned", "lost runs")


def table_views(table: CellTable) -> dict[str, str]:
    """Returns the table's saved views. Readable tags come first, then the metrics and params, which sort."""
    lead, transfer = table.lead, table.lead.transfer or "bwt"
    usual = [f"test {lead.headline}", f"test {transfer}", f"val {lead.headline}", *_USUAL_COLUMNS]
    # The stability gap is known only once a run has a record.
    usual += ["test min_acc", "test worst_case_acc"] * bool(lead.settings.get("train.eval_every"))
    names = [*table.columns, *usual, "unfinished", "stale", "front"]
    widths = {_tag(fitting_key(name)): _width(name) for name in names}
    keys = [field_key("test", name) for name in (lead.headline, f"{lead.headline}_sem", transfer)]
    widths |= {_metric(key): 120 for key in (*keys, field_key("val", lead.headline))}
    widths |= _settings(table.results)
    state = _columns(widths, _name_width(table, 0))
    if table.has_several_benchmarks:  # figures of different benchmarks must not be ranked together
        state |= _order(_tag(PLACE_TAG), ascending=True)
    else:
        state |= _order(_metric(keys[0]), ascending=not lead.metric.higher_is_better)
    state["searchFilter"] = f"tags.{KIND_TAG} = '{CELL_KIND}'"
    courses = [_progress_key(split, lead) for split in ("test", "val")]
    state |= _charts(courses, lead) | {"runsHiddenMode": "SHOW_ALL"}
    # Only a link can open the charts. Opened from the menu, this view lists the curves' last values.
    ends = {_metric(key): 160 for key in courses}
    curves = state | _columns(ends, _name_width(table, 0))
    return {VIEW_TAG + TABLE_VIEW: _saved("Table", state), f"{VIEW_TAG}curves": _saved("Curves", curves)}


def runs_views(experiments: ExperimentIds, table: CellTable) -> dict[str, str]:
    results, lead = table.results, table.lead
    widths = {_tag("state"): 100, _tag("winner"): 80}
    widths |= {_tag("scored on"): 120} if results.search.get("tasks") else {}
    widths |= {_metric(field_key(split, lead.headline)): 110 for split in ("val", "test")}
    widths |= _settings(results) | {_tag("phase"): 90, _tag("stale"): 200, _tag("error"): 400}
    state = _columns(widths, _name_width(table, len(" trial 10 fresh seed 10000")))
    logged = (name for run in results.runs if run.record for name in run.record.get("logs", {}))
    logs = list(dict.fromkeys(logged))[:_MOST_LOGS]
    charts = [_progress_key("test", lead), *map(log_key, logs)]
    state |= _order(_tag("winner")) | _charts(charts, lead)

    def of(**tags: object) -> State:
        return state | {"searchFilter": runs_filter(experiments, **tags)}

    listed = {
        RUNS_VIEW: ("All runs", of()),
        "winners": ("Winners", of(winner="true") | {"runsHiddenMode": "FIRST_20_RUNS"}),
        "lost": (
            "Diverged and failed",
            state | {"searchFilter": f"status = 'FAILED' AND {of()['searchFilter']}"},
        ),
    }
    guest = f" ({experiments.sweep_id[:8]})" * experiments.is_guest
    views = {view: _saved(name + guest, state) for view, (name, state) in listed.items()}
    # These views have no name, so only a link opens them. MLflow's menu would show them without charts.
    if run := table.best_run():
        metric, tasks = first_metric(run.params), range(min(run.tasks_learned, _MOST_TASKS))
        one = of(cell=run.cell, trial=run.trial, seed=run.seed, phase=run.phase)
        keys = [task_key("test", metric, task) for task in tasks]
        views["tasks"] = json.dumps(one | _charts(keys, lead, columns=3))
    views |= {f"cell-{cell}": json.dumps(of(cell=cell)) for cell in results.cells if cell < CELLS_WITH_VIEWS}
    return {VIEW_TAG + view_key(experiments, view): text for view, text in views.items()}


def _progress_key(split: str, cell: Standing) -> str:
    return progress_key(split, cell.headline_parts[0], cell.current_only)


def _saved(name: str, state: State) -> str:
    return json.dumps({"name": name, "createdAt": 0, "state": json.dumps(state)})


def _settings(results: Results) -> dict[str, int]:
    """Returns the width of each setting's column: the tuned keys, then the compared ones."""
    cells = results.cells.values()
    tuned = [tuned_key(axis) for cell in cells if cell.trials > 1 for axis, _ in tuned_axes(cell.space)]
    keys = list(dict.fromkeys([*tuned, *(key for cell in cells for key in cell.grid)]))[:_MOST_SETTINGS]
    return {f"params.`{fitting_key(key)}`": min(max(100, 45 + 8 * len(key)), 240) for key in keys}


def _columns(widths: dict[str, int], name_width: int) -> State:
    # MLflow does not let the time of creation or the duration be hidden.
    ordered = {_NAME: name_width, CREATED_COLUMN: 40} | widths | {_DURATION: 90}
    return {"selectedColumns": list(widths), "columnOrder": list(ordered), "columnWidths": ordered}


def _order(column: str, ascending: bool = False) -> State:
    return {"orderByKey": column, "orderByAsc": ascending}


def _chart(key: str) -> State:
    return {
        "type": "LINE",
        "metricKey": key,
        "selectedMetricKeys": [key],
        "xAxisKey": "step",
        "yAxisKey": "metric",
        "scaleType": "linear",
        "xAxisScaleType": "linear",
        "lineSmoothness": 0,
        "selectedXAxisMetricKey": "",
        "yAxisExpressions": [],
        "range": {},
    }


def _charts(keys: Iterable[str], lead: Standing, columns: int = 2) -> State:
    """Returns a line chart for each key. MLflow adds one for every other metric, in folded sections."""
    cards = [
        _chart(key) | {"uuid": f"chart-{at}", "metricSectionId": "Curves"} for at, key in enumerate(keys)
    ]
    first = {"display": True, "columns": min(len(cards), columns), "cardHeight": 360}
    splits, metrics = ("test", "val", "test_curve", "val_curve"), ["acc", *lead.shown_metrics]
    groups = {task_group(split, metric): None for metric in metrics for split in splits}
    sections = [
        {"uuid": name, "name": name, "display": False, "isReordered": True}
        | (first if name == "Curves" else {})
        for name in ("Curves", *groups, "logs", "Model metrics")
    ]
    return {"compareRunCharts": cards, "compareRunSections": sections, "isAccordionReordered": True}


def _name_width(table: CellTable, added: int) -> int:
    longest = max(map(len, table.titles.values()), default=0)
    return min(max(130, 60 + 7 * (longest + added)), 420)


def _width(column: str) -> int:
    if column.startswith(("test ", "val ")):
        return max(130, 40 + 7 * len(column))
    return {"n": 56, "tuned": 200, "lost runs": 130, "stale": 200}.get(column, 120)


def _tag(key: str) -> str:
    return f"tags.`{key}`"


def _metric(key: str) -> str:
    return f"metrics.`{key}`"
