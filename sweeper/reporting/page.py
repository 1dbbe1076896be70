"""A sweep, or several, as one HTML page that needs no network."""

import base64
import re
from collections import defaultdict
from dataclasses import replace
from typing import Any

from jinja2 import Environment, PackageLoader, Template

from sweeper.reporting.answers import shown_examples
from sweeper.reporting.bounds import bounds
from sweeper.reporting.caveats import range_warnings, search_notes
from sweeper.reporting.contests import benchmarks, contests
from sweeper.reporting.figures import Picture, draw
from sweeper.reporting.figures.examples import unreadable_scores
from sweeper.reporting.fitting import Paper, breakable, columns_of
from sweeper.reporting.pivot import ALL_COSTS, overview, pivot_of
from sweeper.reporting.specs import as_yaml
from sweeper.reporting.standings import Standing, axes_of, benchmark_axes, best_of, standings
from sweeper.reporting.status import states_text
from sweeper.reporting.tables import Table, front_of, spans, standings_table
from sweeper.reporting.verdicts.differences import differences
from sweeper.reporting.verdicts.pairing import with_best_rivals
from sweeper.reporting.verdicts.table import differences_table
from sweeper.reporting.words import joined, listed
from sweeper.store.naming import cell_name, run_name
from sweeper.store.results import Results, Sweeps, by_name
from trainers import corrections

_MOST_ROWS, _MOST_BENCHMARKS = 200, 12
# A4 within a browser's margins. The page's 8 pt are of a font that is wider than TeX's.
_PAPER = Paper(width=7.4 * 72, em=11, padding=5)


def render_page(name: str, results: Sweeps, pictures: list[Picture] | None = None) -> str:
    cells, sweeps = standings(results), by_name(results)
    groups, sections = benchmarks(cells), defaultdict(list)
    for picture in draw(cells) if pictures is None else pictures:
        sections[picture.section].append((picture, base64.b64encode(picture.files["png"]).decode()))
    fronts = [
        each
        for cell in cells
        if cell.results.objectives[1:]
        for each in front_of(cell)
        if each.row["phase"] == "search" or not cell.results.fronts[cell.cell.number][1:]
    ]
    return _template("page.html").render(
        name=name,
        overview=_overview(groups),
        sweeps=[
            {
                "name": own,
                "states": states_text(each),
                "spec": as_yaml(each.spec),
                "widened": listed([cell_name(each.cells[cell]) or f"cell {cell}" for cell in each.widened]),
                "environment": _environment(each),
            }
            for own, each in sweeps.items()
        ],
        unfinished=any(each.states.keys() & {"pending", "running"} for each in sweeps.values()),
        # A benchmark's table says so of its own cells.
        warnings=search_notes(cells) * (len(groups) > 1) + range_warnings(results) + unreadable_scores(cells),
        benchmarks=[_benchmark(group) for group in groups[:_MOST_BENCHMARKS]],
        more_benchmarks=len(groups[_MOST_BENCHMARKS:]),
        fronts=standings_table(fronts[:_MOST_ROWS]) if fronts else None,
        sections=sections,
        answers=shown_examples(cells),
        costs=_costs([cell for cell in cells if cell.has_figure]),
        lost=_lost(results),
    )


def render_table(table: Table) -> str:
    """Returns one table with its caption and notes, as HTML for a notebook."""
    return _template("notebook.html").render(table=table)


def _template(name: str) -> Template:
    templates = Environment(loader=PackageLoader("sweeper.reporting", "."), autoescape=True, trim_blocks=True)
    templates.globals.update(paper=_PAPER, columns_of=columns_of, spans=spans, pieces_of=_pieces)
    return templates.get_template(name)


def _pieces(text: str) -> list[str]:
    """Splits a table's text at its spaces, which are kept, and wherever a long word may be broken."""
    return re.split("( |\u200b)", breakable(text, math=False))


def _benchmark(cells: list[Standing]) -> dict[str, Any]:
    shown, held = best_of(cells, _MOST_ROWS), contests(cells)
    best, pairs = {cell for contest in held for cell in contest.best()}, with_best_rivals(cells)
    found = differences([pair for pair in pairs if pair.cell in shown][:_MOST_ROWS])
    close = {each.cell for each in found if each.within_noise and each.other in best}
    return {
        "title": cells[0].benchmark_title,
        "table": standings_table(shown, cells, with_n=False),
        "marks": ["best" if cell in best else "close" if cell in close else "" for cell in shown],
        "metric": cells[0].metric.label,
        "more": len(cells) - len(shown),
        "within": joined(
            list({cells[0].axis_words(key): None for contest in held for key in contest.shared})
        ),
        "has_joint": any(cell.method == "joint" for cell in cells),
        "bounds": list(bounds(cells).items())[:_MOST_BENCHMARKS],
        "differences": differences_table(found) if found else None,
        "more_differences": len(pairs) - len(found),
    }


def _costs(cells: list[Standing]) -> Table | None:
    if not cells:
        return None
    table = pivot_of(cells[:_MOST_ROWS], [*benchmark_axes(cells), *_names_among(cells)], None, ALL_COSTS)
    more = len(cells[_MOST_ROWS:])
    left_out = f" {more:,} more cells are left out: see `sweeper best --metric costs`." * bool(more)
    return replace(table, caption=table.caption + left_out)


def _names_among(cells: list[Standing]) -> list[str]:
    return [key for key in axes_of(cells) if key in ("label", "method.name")]


def _overview(groups: list[list[Standing]]) -> Table | None:
    table = overview([cell for group in groups[:_MOST_BENCHMARKS] for cell in group])
    return table if table and len(table.rows) <= _MOST_ROWS else None


def _lost(sweeps: Sweeps) -> dict[str, list[str]]:
    lost = defaultdict(list)
    for name, results in by_name(sweeps).items():
        for run in results.runs:
            if run.error:
                lost[run.error].append(f"{name} {run_name(results.cells[run.cell], run)}".lstrip())
    return lost


def _environment(results: Results) -> dict[str, str]:
    """Returns the runs' environment. A sweep that was resumed elsewhere has several values for a key."""
    values: dict[str, dict[str, None]] = defaultdict(dict)
    for run in results.runs:
        for key, value in run.environment.items():
            if key == corrections.ENVIRONMENT_KEY:  # internal names, by which stale runs are found
                continue
            name = "method version" if key == "version.method" else key.removeprefix("version.")
            values[name.replace("_", " ")][value] = None
    return {key: ", ".join(found) for key, found in values.items()}
