"""The commands that check or train a sweep."""

import bdb
import shlex
import textwrap
from pathlib import Path
from typing import Annotated, Literal

import typer

import sweeper
from sweeper.cli.forced_exit import exiting_soon_after_sigterm
from sweeper.cli.shared import HomeOption, SweepName, emit, tell
from sweeper.errors import BadInput, SweepError
from sweeper.user_code.paths import users_traceback

SpecArgument = Annotated[str, typer.Argument(metavar="SPEC|PRESET", help="A YAML or JSON file, or a preset.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Replace a value, as in train.lr=0.01; for one variant or method, as in ewc:method.strength=5.",
    ),
]
NameOption = Annotated[str | None, typer.Option(help="Replace the spec's name.")]
RedoOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="stale|LABEL|CELL", help="Train these cells again from scratch, then drop their old runs."
    ),
]
KeepStaleOption = Annotated[
    bool,
    typer.Option("--keep-stale", help="Keep runs whose code has changed, and mark their cells as stale."),
]
TrustOption = Annotated[
    bool,
    typer.Option(
        "--trust-checkpoints", help="Load another installation's checkpoints, even if that runs code."
    ),
]
DataOption = Annotated[
    Path | None,
    typer.Option(help="The folder of datasets and caches.  [default: $SWEEPER_DATA or ~/.cache/sweeper]"),
]


def run(
    spec: SpecArgument,
    overrides: SetOption = None,
    name: NameOption = None,
    address: Annotated[str | None, typer.Option(help="A Ray cluster to use instead of this machine.")] = None,
    in_process: Annotated[
        bool, typer.Option("--in-process", help="Train in this process, without Ray.")
    ] = False,
    redo: RedoOption = None,
    keep_stale: KeepStaleOption = False,
    trust_checkpoints: TrustOption = False,
    home: HomeOption = None,
    data_dir: DataOption = None,
) -> None:
    """Start, resume or extend a sweep."""
    from sweeper.cli.reading import read, warn_of_ranges
    from sweeper.reporting.tables import cells_table
    from sweeper.reporting.text import as_text

    interrupted = "Interrupted. Run the same command again to resume."
    try:
        with exiting_soon_after_sigterm(interrupted):
            sweep = sweeper.run(
                spec,
                set=overrides or (),
                name=name,
                address=address,
                home=home,
                data_dir=data_dir,
                in_process=in_process,
                redo=redo or (),
                keep_stale=keep_stale,
                trust_checkpoints=trust_checkpoints,
            )
    except KeyboardInterrupt:
        tell(interrupted)
        raise typer.Exit(130) from None

    results = read(sweep.name, home)
    emit(as_text(cells_table(results)))
    warn_of_ranges(results)
    arguments = shlex.join([sweep.name, *(["--home", str(home)] if home else [])])
    tell(f"\nEvery run:      sweeper results {arguments}\nThe figures:    sweeper report {arguments}")
    tell(f"The dashboard:  sweeper ui {arguments}")
    if failed := results.failed:
        tell(f"\n{len(failed)} run(s) failed; the same command retries them. The first error:")
        tell(str(failed[0].error).rstrip())
        tell("`sweeper try` trains one run in this process, where it can be debugged.")
        raise typer.Exit(1)


def validate(
    spec: SpecArgument,
    overrides: SetOption = None,
    name: NameOption = None,
    time: Annotated[
        bool, typer.Option("--time", help="Train a few steps, to estimate time and memory.")
    ] = False,
    home: HomeOption = None,
    data_dir: DataOption = None,
) -> None:
    """Check a spec, and count its cells, trials, runs and steps. Starts nothing."""
    size = sweeper.validate(spec, set=overrides or (), name=name, data_dir=data_dir, time=time)
    for dataset, found in size.data.items():
        tell("\n  ".join([f"{dataset}: {found}", *size.taken[dataset]]))
    for warning in size.warnings + size.idle_settings:
        tell(f"warning: {warning}")
    counts = {"cell": size.cells, "trial": size.trials, "run": size.runs, "step": size.steps}
    emit(
        f"{size.name}: "
        + ", ".join(f"{count:,} {noun}{'s' * (count != 1)}" for noun, count in counts.items())
        + "\n"
    )
    tell(f"Besides these training steps, the runs evaluate {size.evaluated:,} examples.")
    if size.run_bytes > 2**28:
        gibibytes = size.run_bytes / 2**30
        tell(f"The largest run needs about {gibibytes:.1f} GiB of memory, besides Python and the data.")
    if timed := size.estimate:
        emit(
            f"About {_duration(timed.hours)} of training on this machine's {timed.workers} worker(s), "
            f"before pruning. Each takes about {timed.memory_bytes / 2**30:.1f} GiB of memory.\n"
        )


def _duration(hours: float) -> str:
    longer = [(count, unit) for count, unit in [(hours, "hours"), (60 * hours, "minutes")] if count >= 1.5]
    count, unit = longer[0] if longer else (3600 * hours, "seconds")
    return f"{float(f'{count:.2g}'):,g} {unit}"


def try_run(
    spec: SpecArgument,
    cell: Annotated[
        str | None,
        typer.Option(
            metavar="N|LABEL", help="The cell to train. By default the first that has code of your own."
        ),
    ] = None,
    overrides: SetOption = None,
    seed: Annotated[
        int | None, typer.Option(min=0, max=2**63 - 1, help="The run's seed. By default the spec's first.")
    ] = None,
    data_dir: DataOption = None,
) -> None:
    """Train one run in this process, to debug it. Keeps nothing."""
    from sweeper.diagnostics.single_run import try_run
    from sweeper.spec.loading import Surroundings, load_plan

    plan = load_plan(spec, overrides or (), None, Surroundings(data_dir))
    try:
        finite = try_run(plan, cell, seed, lambda line: print(line, flush=True))
    except (BadInput, SweepError, BrokenPipeError):
        raise
    except (KeyboardInterrupt, bdb.BdbQuit):
        raise typer.Exit(130) from None
    except Exception as error:
        tell(users_traceback(error))
        raise typer.Exit(1) from None
    raise typer.Exit(int(not finite))


def evaluate(
    name: SweepName,
    more: Annotated[list[str] | None, typer.Argument(metavar="M", hidden=True)] = None,
    metrics: Annotated[
        list[str] | None,
        typer.Option("--metrics", metavar="M...", help="The metrics to add, as in: auroc nll mine:top2"),
    ] = None,
    cell: Annotated[
        list[str] | None, typer.Option(metavar="LABEL|CELL", help="Only this cell's winner.")
    ] = None,
    trust: Annotated[
        bool, typer.Option("--trust", help="Load another installation's weights, even if that runs code.")
    ] = False,
    home: HomeOption = None,
    data_dir: DataOption = None,
) -> None:
    """Add metrics to a sweep's winners, from their weights."""
    from sweeper.cli.reading import read
    from sweeper.reporting.tables import cells_table
    from sweeper.reporting.text import as_text

    # An option takes one word, so the metrics after the first arrive as arguments.
    if more and not metrics:
        raise BadInput(f"Give one sweep's name, and put the metrics after --metrics: --metrics {more[0]}")
    names = [each for word in [*(metrics or ()), *(more or ())] for each in word.split(",") if each]
    sweep = sweeper.evaluate(name, names, cells=cell or (), home=home, data_dir=data_dir, trust=trust)
    emit(as_text(cells_table(read(sweep.name, home))))


def sync(name: SweepName, home: HomeOption = None) -> None:
    """Bring MLflow up to date with a sweep that is not running."""
    sweeper.sync(name, home=home)
    tell("MLflow is up to date.")


def check(
    method: Annotated[str, typer.Argument(metavar="METHOD", help="Such as my_module:MyMethod.")],
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Set one value, as in method.strength=5."),
    ] = None,
    data_dir: DataOption = None,
) -> None:
    """Test your own method against the contract that every method must meet."""
    from sweeper.diagnostics.contract_check import verdicts

    failed = False
    for verdict in verdicts(method, overrides or (), data_dir):
        detail = textwrap.indent(verdict.detail.strip(), " " * 9)
        emit(f"{verdict.outcome:8} {verdict.clause}\n{detail}".rstrip() + "\n")
        failed |= verdict.outcome == "failed"
    raise typer.Exit(int(failed))


def doctor(
    device: Annotated[
        Literal["cpu", "cuda"] | None, typer.Option(help="By default a GPU, if there is one.")
    ] = None,
    address: Annotated[
        str | None, typer.Option(help="Test one node of each kind in this Ray cluster.")
    ] = None,
) -> None:
    """Show this machine's hardware and software, and test that it trains correctly."""
    from sweeper.diagnostics.doctor import findings

    failed = False
    for finding in findings(device, address):
        emit(f"{finding.outcome:8} {finding.subject}: {finding.detail}\n")
        failed |= finding.outcome == "failed"
    raise typer.Exit(int(failed))
