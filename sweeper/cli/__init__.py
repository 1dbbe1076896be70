"""The `sweeper` command. Each command imports what it needs itself, so that `--help` answers at once."""

import faulthandler
import os
import signal
import sys

import typer

from sweeper.cli import catalog, detached, housekeeping, reading, running
from sweeper.cli.shared import tell
from sweeper.collector import collect_rarely
from sweeper.errors import BadInput, SweepError
from sweeper.machine import require_posix

app = typer.Typer(
    help="Hyperparameter sweeps for continual learning. To see one, try: sweeper run quickstart",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(running.run)
app.command()(running.validate)
app.command("try")(running.try_run)
app.command()(reading.results)
app.command()(reading.best)
app.command()(reading.compare)
app.command()(reading.report)
app.command()(running.evaluate)
app.command()(reading.ui)
app.command()(detached.submit)
app.command()(detached.status)
app.command()(detached.logs)
app.command()(detached.stop)
app.command()(running.sync)
app.command()(reading.export)
app.command("list")(reading.list_sweeps)
app.command()(housekeeping.rm)
app.command()(housekeeping.mv)
app.command()(catalog.presets)
app.command()(catalog.methods)
app.command()(running.check)
app.command()(running.doctor)
app.command()(catalog.schema)


def main() -> None:
    collect_rarely()
    if sys.stderr is None:  # it is closed, and the next file to be opened would take its number
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        os.set_inheritable(2, True)
        sys.stderr = os.fdopen(2, "w")
    faulthandler.enable(2)  # a crash in C then shows where Python was
    try:
        require_posix()
        # These signals clean up as Ctrl-C does.
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, signal.default_int_handler)
        app(prog_name="sweeper")
    except (BadInput, SweepError) as error:
        tell(f"error: {error}")
        sys.exit(2 if isinstance(error, BadInput) else 1)
