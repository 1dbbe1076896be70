"""The commands that show sweeps' results."""

import os
import sys
import warnings
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

import sweeper
from sweeper.cli.shared import HomeOption, OutputOption, SweepName, as_json, emit, tell
from sweeper.errors import BadInput, SweepError

if TYPE_CHECKING:
    from sweeper.reporting.standings import Standing
    from sweeper.reporting.tables import Table
    from sweeper.reporting.verdicts.marks import Marks
    from sweeper.store.results import Results, Sweeps

_SUFFIX_FORMATS = {".json": "json", ".csv": "csv", ".parquet": "parquet", ".md": "markdown", ".tex": "latex"}
_SUFFIX_FORMATS |= {".yaml": "spec", ".yml": "spec"}
_FORMAT_HELP = "By default a table, or the format that the output file's suffix names."
# Every release's report contains these bytes near its start.
_HEAD_OF_A_REPORT = (
    b'<link rel="icon" href="data:,">\n<style>\n  body { font: 15px/1.5 system-ui, sans-serif;'
)

SweepNames = Annotated[
    list[str],
    typer.Argument(metavar="NAME...", help="A sweep's name, or several to show as one; see `sweeper list`."),
]
MathOption = Annotated[
    bool, typer.Option("--math", help="Typeset text between dollar signs in a label as a formula.")
]
RenameOption = Annotated[
    list[str] | None,
    typer.Option(metavar="OLD=NEW", help="Another name for an axis or a value, as in 'split mnist=S-MNIST'."),
]
AgainstOption = Annotated[
    str | None,
    typer.Option(
        metavar="LABEL", help="The baseline: a label, a method, a sweep, or settings such as memory=200."
    ),
]
OverOption = Annotated[
    list[str] | None, typer.Option(metavar="KEY", help="Average over this axis, as over seeds.")
]
WidthOption = Annotated[
    float | None,
    typer.Option(
        metavar="INCHES",
        min=1.5,
        max=20,
        help="LaTeX: the width to fit, such as 3.25 for a column.  [default: 4.75]",
    ),
]
FloatOption = Annotated[
    bool, typer.Option("--float", help="LaTeX: put the table in a float, with a caption.")
]


def read(name: str, home: Path | None) -> "Results":
    from sweeper.lookup import find_sweep, read_results
    from sweeper.store.home import Home

    return read_results(find_sweep(Home.at(home), name))


def _read_all(names: list[str], home: Path | None, rename: list[str] | None = None) -> "Sweeps":
    from sweeper.lookup import read_sweeps
    from sweeper.reporting.renaming import renamed
    from sweeper.store.home import Home

    return renamed(read_sweeps(Home.at(home), names if names[1:] else names[0]), _new_names(rename))


def _new_names(rename: list[str] | None) -> dict[str, str]:
    pairs = [each.partition("=") for each in rename or ()]
    for old, sign, new in pairs:
        if not (old.strip() and new.strip()):
            raise BadInput(
                f"--rename takes OLD=NEW, as in --rename ewc=EWC, but was given `{old}{sign}{new}`."
            )
    return {old.strip(): new.strip() for old, _, new in pairs}


def results(
    names: SweepNames,
    format: Annotated[
        Literal["table", "json", "csv", "parquet"] | None, typer.Option(help=_FORMAT_HELP)
    ] = None,
    metric: Annotated[str | None, typer.Option(help="Show only this metric or cost in the table.")] = None,
    output: OutputOption = None,
    home: HomeOption = None,
) -> None:
    """Show a row per run."""
    from sweeper.reporting.rows import run_rows
    from sweeper.reporting.tables import runs_table
    from sweeper.reporting.text import as_text

    chosen, found = format or _format_of(output, "json", "csv", "parquet"), _read_all(names, home)
    if metric and chosen != "table":
        raise BadInput(f"--metric applies only to a table, as {chosen} holds all metrics.")
    rows = run_rows(found)
    if chosen in ("csv", "parquet"):
        from sweeper.reporting.arrow import to_csv, to_parquet

        if chosen == "parquet" and not output and sys.stdout.isatty():
            raise BadInput("Parquet cannot be shown in a terminal. Name a file with -o.")
        emit(to_csv(rows) if chosen == "csv" else to_parquet(rows), output)
    else:
        emit(as_json(rows) if chosen == "json" else as_text(runs_table(found, rows, metric)), output)


def best(
    names: SweepNames,
    format: Annotated[
        Literal["table", "json", "markdown", "latex", "spec"] | None, typer.Option(help=_FORMAT_HELP)
    ] = None,
    rows: Annotated[
        list[str] | None,
        typer.Option(
            metavar="AXIS,...", help="Make a pivot table with these axes as rows. The first groups the rows."
        ),
    ] = None,
    columns: Annotated[
        list[str] | None,
        typer.Option(
            metavar="AXIS,...",
            help="Make a pivot table with these axes as columns. The first groups the columns.",
        ),
    ] = None,
    metric: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME,...",
            help="Make a pivot table of these test metrics or costs; `costs` means all four costs. "
            "By default the metric that ranks the cells.",
        ),
    ] = None,
    cell: Annotated[
        int | None, typer.Option(help="With --format spec: print only this cell's winner.")
    ] = None,
    against: AgainstOption = None,
    over: OverOption = None,
    width: WidthOption = None,
    floating: FloatOption = False,
    rename: RenameOption = None,
    math: MathOption = False,
    output: OutputOption = None,
    home: HomeOption = None,
) -> None:
    """Show a row per cell: its best trial on validation data."""
    from sweeper.reporting.pivot import asked_fields, pivot_of
    from sweeper.reporting.rows import cell_rows
    from sweeper.reporting.specs import as_yaml, winners_spec
    from sweeper.reporting.verdicts.averages import averaged, averages_text, rows_of
    from sweeper.store.results import Results

    chosen, pivoted = (
        format or _format_of(output, "json", "markdown", "latex", "spec"),
        rows or columns or metric,
    )
    if pivoted and chosen in ("json", "spec"):
        raise BadInput(f"--rows, --columns and --metric apply only to tables, and not to {chosen}.")
    _check_format_options(chosen, rename, math, width, floating)
    if cell is not None and chosen != "spec":
        raise BadInput("--cell goes with --format spec.")
    if (over or against is not None) and chosen == "spec":
        raise BadInput("--against and --over go with a table or with json, and not with --format spec.")
    if chosen == "spec" and names[1:]:
        raise BadInput("--format spec prints the winners of one sweep. Name only one.")
    found = _read_all(names, home, rename)
    if chosen == "spec":
        assert isinstance(found, Results)
        emit(as_yaml(winners_spec(names[0], found, cell)), output)
    elif chosen == "json" and not over and against is None:
        emit(as_json(cell_rows(found)), output)
    else:
        cells = averaged(found, over)
        marks = None if against is None else _marks(cells, against, asked_fields(cells, metric))
        if chosen == "json":
            verdicts = ({"verdict": marks.verdict(each, each.headline)} if marks else {} for each in cells)
            emit(as_json([row | more for row, more in zip(rows_of(cells), verdicts, strict=True)]), output)
        else:
            tables = (
                [pivot_of(cells, rows, columns, metric, marks)]
                if pivoted
                else _tables_of_best(cells, chosen, marks)
            )
            tables = [replace(table, caption=table.caption + averages_text(cells)) for table in tables]
            emit("\n".join(_formatted(table, chosen, math, width, floating) for table in tables), output)
    warn_of_ranges(found)


def _marks(cells: "list[Standing]", against: str, fields: list[str]) -> "Marks":
    from sweeper.reporting.verdicts.marks import Marks  # it imports SciPy, which is slow

    return Marks(cells, against, fields)


def _tables_of_best(cells: "list[Standing]", format: str, marks: "Marks | None") -> "list[Table]":
    """Returns the tables of `best` without a pivot. Only plain text gets the overview and the column n."""
    from sweeper.reporting.contests import benchmarks
    from sweeper.reporting.pivot import overview
    from sweeper.reporting.tables import table_of_fronts

    table = table_of_fronts(cells, marks, with_n=format == "table" and not benchmarks(cells)[1:])
    return [first, table] if format == "table" and (first := overview(cells, marks)) else [table]


def compare(
    names: SweepNames,
    against: AgainstOption = None,
    metric: Annotated[
        str | None, typer.Option(help="The test metric to compare. By default the one that ranks the cells.")
    ] = None,
    over: OverOption = None,
    format: Annotated[
        Literal["table", "json", "markdown", "latex"] | None, typer.Option(help=_FORMAT_HELP)
    ] = None,
    width: WidthOption = None,
    floating: FloatOption = False,
    rename: RenameOption = None,
    math: MathOption = False,
    output: OutputOption = None,
    home: HomeOption = None,
) -> None:
    """Test which differences from a baseline are real. The default baseline is each cell's best rival."""
    from sweeper.reporting.verdicts import differences
    from sweeper.reporting.verdicts.averages import averaged
    from sweeper.reporting.verdicts.table import difference_rows, differences_table

    chosen = format or _format_of(output, "json", "markdown", "latex")
    _check_format_options(chosen, rename, math, width, floating)
    found = differences.compare(averaged(_read_all(names, home, rename), over), against, metric)
    if chosen == "json":
        emit(as_json(difference_rows(found, against)), output)
    else:
        emit(_formatted(differences_table(found), chosen, math, width, floating), output)


def _check_format_options(
    format: str, rename: list[str] | None, math: bool, width: float | None, floating: bool
) -> None:
    if (width is not None or floating) and format != "latex":
        raise BadInput("--width and --float go with --format latex.")
    if rename and format in ("json", "spec"):
        raise BadInput(f"--rename is for tables, and {format} keeps the spec's own names.")
    if math and format not in ("latex", "markdown"):
        raise BadInput("--math goes with --format latex or markdown.")


def _formatted(
    table: "Table", format: str, math: bool, width: float | None = None, floating: bool = False
) -> str:
    from sweeper.reporting.latex import USUAL_WIDTH, as_latex
    from sweeper.reporting.tex import beyond_pdflatex
    from sweeper.reporting.text import as_markdown, as_text

    if format != "latex":
        return as_markdown(table, math) if format == "markdown" else as_text(table)
    latex = as_latex(table, math, width or USUAL_WIDTH, floating)
    if characters := beyond_pdflatex(latex):
        tell(f"warning: pdflatex cannot set {' '.join(characters[:10])} without a package for such letters.")
    return latex


def warn_of_ranges(found: "Sweeps") -> None:
    from sweeper.reporting.caveats import range_warnings

    for warning in range_warnings(found):
        tell(f"warning: {warning}")


def report(
    names: SweepNames,
    output: OutputOption = None,
    figures: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Also write each figure there, as PDF and PNG.")
    ] = None,
    rename: RenameOption = None,
    math: MathOption = False,
    home: HomeOption = None,
) -> None:
    """Write one self-contained HTML page; by default NAME.html, or NAME+NAME.html."""
    file = output or Path("+".join(Path(name).name for name in names) + ".html")
    if file.suffix.lower() in (".pdf", ".png", *_SUFFIX_FORMATS):
        raise BadInput(
            f"The report is HTML, and {file} would not open. For PDF and PNG files, use --figures."
        )
    if not output and os.path.lexists(file) and not _is_a_report(file):
        raise BadInput(f"{file} exists, and is not a report. Move it, or name the report's file with -o.")
    sweeps = names if names[1:] else names[0]
    emit(sweeper.report(sweeps, figures=figures, rename=_new_names(rename), math=math, home=home), file)
    emit(f"{file}\n")


def _is_a_report(file: Path) -> bool:
    with suppress(OSError), file.open("rb") as page:
        return _HEAD_OF_A_REPORT in page.read(10_000)
    return False


def export(
    name: SweepName,
    model: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write a winner there, as an MLflow model.")
    ] = None,
    cell: Annotated[
        str | None, typer.Option(metavar="LABEL|CELL", help="The winner's cell, if there are several.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="The run's seed. By default the winner's first.")] = None,
    trial: Annotated[int | None, typer.Option(help="Another trial on the cell's Pareto front.")] = None,
    after_task: Annotated[
        int | None,
        typer.Option(metavar="TASK", help="The weights after this task, from 0. Needs `keep: tasks`."),
    ] = None,
    trust: Annotated[
        bool, typer.Option("--trust", help="Load another installation's weights, even if that runs code.")
    ] = False,
    optuna: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Copy each cell's study there, as in sqlite:///studies.db."),
    ] = None,
    home: HomeOption = None,
    data_dir: Annotated[Path | None, typer.Option(help="Where the named datasets are.")] = None,
) -> None:
    """Write a winner as an MLflow model, or copy the studies to an Optuna storage."""
    winner: dict[str, Any] = {"cell": cell, "seed": seed}
    winner |= {"trial": trial, "after_task": after_task, "trust": trust, "data_dir": data_dir}
    with warnings.catch_warnings(record=True) as caught:
        written = sweeper.export(name, optuna=optuna, model=model, home=home, **winner)
    for each in caught:
        tell(f"warning: {each.message}")
    emit("".join(f"{each}\n" for each in written))


def ui(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="By default the latest sweep.")] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="By default 5000, or else any free port.")
    ] = None,
    home: HomeOption = None,
) -> None:
    """Serve the MLflow dashboard on 127.0.0.1, and print a link to the table."""
    tell("Starting the dashboard")
    with sweeper.ui(name, home=home, port=port) as dashboard:
        emit(dashboard.url + "\n")
        if dashboard.server:
            tell("Press Ctrl-C to stop it.")
        dashboard.wait()


def list_sweeps(home: HomeOption = None) -> None:
    """List the sweeps in the home."""
    from sweeper.reporting.tables import Table
    from sweeper.reporting.text import as_text

    table = Table(["name", "changed", "runs"], [])
    for sweep in sweeper.list_sweeps(home=home):
        try:
            runs = ", ".join(f"{count} {state}" for state, count in sweep.states().items())
        except SweepError as error:
            runs = str(error)
        changed = datetime.fromtimestamp(Path(str(sweep.path), "ledger.db").stat().st_mtime)
        table.rows.append([sweep.name, f"{changed:%Y-%m-%d %H:%M}", runs])
    if table.rows:
        emit(as_text(table))
    else:
        tell("There are no sweeps here yet. Try: sweeper run quickstart")


def _format_of(output: Path | None, *offered: str) -> str:
    implied = _SUFFIX_FORMATS.get(output.suffix.lower(), "table") if output else "table"
    if implied not in ("table", *offered):
        raise BadInput(
            f"{output} looks like {implied}, but this command writes: table, {', '.join(offered)}."
        )
    return implied
