"""The Markdown that MLflow shows above the table and on a cell's or a run's page."""

import re
from collections.abc import Mapping
from datetime import datetime, timedelta

from sweeper.dashboard import links
from sweeper.dashboard.table import CellTable, is_joint
from sweeper.reporting.words import counted
from sweeper.store.entries import UNFINISHED, RunEntry, State
from sweeper.store.mlflow_layout import CURVES_FILE, REPORT_FILE, RUNS_VIEW, TASKS_FILE, ExperimentIds

# In a note, the text below this marker is the user's, and is kept.
_END = "<!-- sweeper rewrites what is above this line -->"
_MOST_LEADERS, _LONGEST_TITLE = 3, 60
# How a sweep's note starts while a driver is at work. head.html also reads the note's first word.
RUNNING = "**Running**"


def with_users_text(ours: str, before: str) -> str:
    return f"{ours}\n\n{_END}\n\n{users_text(before)}".rstrip()


def our_text(note: str) -> str:
    return note.partition(_END)[0].strip()


def users_text(note: str) -> str:
    return note.split(_END, 1)[-1].strip()


def progress_text(states: Mapping[State, int], driven: bool, seconds_left: float | None = None) -> str:
    ended = {state: count for state, count in states.items() if state not in UNFINISHED}
    done, planned = sum(ended.values()), sum(states.values())
    others = ", ".join(f"{count:,} {state}" for state, count in ended.items() if state != "complete")
    others = others and f" ({others})"
    if not driven and done == planned:
        return f"**Finished:** {counted(planned, 'run')}{others}."
    text = f"{done:,} of {planned:,} runs done{others}"
    if not driven:
        return f"**Stopped:** {text}. The command that started it resumes it."
    if seconds_left is not None:
        text += f", about {timedelta(seconds=round(seconds_left))} left"
    # The note gives the time, because it stays as it is if the whole machine fails.
    return f"{RUNNING} at {datetime.now().astimezone():%Y-%m-%d %H:%M:%S %Z}: {text}."


def answer_text(experiments: ExperimentIds, table: CellTable) -> str:
    leaders, text = table.leaders(), ""
    if 0 < len(leaders) <= _MOST_LEADERS:
        final = all(row["final"] for row in table.rows.values())
        text, bold = ("Best", "**") if final else ("Best so far", "")
        text += " on each benchmark" * (len(leaders) > 1)
        text += ", joint aside" * (
            any(map(is_joint, table.rows.values())) and not any(map(is_joint, leaders))
        )
        named = [
            f"{bold}{_cell_link(experiments, table, cell)}{bold}, {_plain(table.headlines[cell])} "
            + _plain(table.texts[cell][table.headlines[cell]])
            for cell in (row["cell"] for row in leaders)
        ]
        text += f": {'; '.join(named)}."
    if count := len(table.results.stale):
        text += f" **{counted(count, 'stale cell')}**, with runs of other code."
    return text.strip()


def pages_text(experiments: ExperimentIds, summary: str | None) -> str:
    """Returns links to a sweep's pages. `summary` is the run that holds the report, once there is one."""
    pages = {"Report": links.file_page(experiments, summary, REPORT_FILE)} if summary else {}
    pages |= {"Table": links.table_page(experiments.table), "Curves": links.curves_page(experiments)}
    return _links(pages | {"All runs": links.view_of_runs(experiments, RUNS_VIEW)})


def links_to_report(note: str) -> bool:
    return "[Report](" in our_text(note)


def cells_text(experiments: ExperimentIds, table: CellTable) -> str:
    cells = table.best_first()
    pages = [_cell_link(experiments, table, cell) for cell in cells[: links.CELLS_WITH_VIEWS]]
    more = " · a further cell's page links to its runs" * (len(cells) > len(pages))
    tasks = _links({"One run's tasks": links.tasks_page(experiments)}) + ". " if table.best_run() else ""
    return f"{tasks}Runs of: {' · '.join(pages)}{more}\n\n{_plain(table.caption[:1500])}"


def cell_note(experiments: ExperimentIds, cell: int, columns: Mapping[str, str]) -> str:
    """Returns a cell's note, with the figures first, as a chart's tooltip shows only a note's start."""
    figures = ", ".join(f"{name} {text}" for name, text in columns.items() if text)
    pages = {"Its runs": links.runs_of_cell(experiments, cell), "Table": links.table_page(experiments.table)}
    return f"{_plain(figures[:500])}\n\n{_links(pages | {'Curves': links.curves_page(experiments)})}"


def run_note(experiments: ExperimentIds, run: RunEntry, mlflow_id: str) -> str:
    files = {"Its tasks on one chart": TASKS_FILE}
    files |= {"Its learning curves": CURVES_FILE} if run.params.get("train.eval_every") else {}
    pages = {text: links.file_page(experiments, mlflow_id, file) for text, file in files.items()}
    return _links(pages | {"Its cell's runs": links.runs_of_cell(experiments, run.cell)})


def is_outdated_run_note(note: str) -> bool:
    """Returns whether an earlier release wrote the note, with links to MLflow's one-coloured charts."""
    link = r"\[Its [^]]+\]\(#/[^ )]+\)"
    return "(#/metric?" in note and bool(re.fullmatch(f"{link}( · {link})*", note))


def _cell_link(experiments: ExperimentIds, table: CellTable, cell: int) -> str:
    return _links({_short(table.titles[cell]): links.runs_of_cell(experiments, cell)})


def _links(pages: Mapping[str, str]) -> str:
    return " · ".join(f"[{_plain(text)}]({page})" for text, page in pages.items())


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_TITLE else f"{text[: _LONGEST_TITLE - 21]}…{text[-20:]}"


def _plain(text: str) -> str:
    """Escapes text with character references. MLflow's Markdown ignores backslashes in tags and emoji."""
    return re.sub(r"[^\w ,=±–†‡°§¶…'.-]|_|\.(?!\d)", lambda match: f"&#{ord(match[0])};", text)
