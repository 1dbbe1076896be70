"""The commands that read sweeps, in this process: a new one takes a second to start."""

import io
import json
from contextlib import redirect_stdout

from sweeper.cli import app
from sweeper.lookup import read_sweeps
from sweeper.reporting.pivot import pivot_of
from sweeper.reporting.standings import standings
from sweeper.store.home import Home


def output(*arguments):
    with redirect_stdout(io.TextIOWrapper(io.BytesIO())) as sink:
        app(list(map(str, arguments)), standalone_mode=False)
    return sink.buffer.getvalue().decode()


def rows_of(*arguments):
    return json.loads(output(*arguments, "--format", "json"))


def read(home, names):
    return read_sweeps(Home(home), names)


def pivot_table(sweeps, rows, columns, metrics):
    return pivot_of(standings(sweeps), rows, columns, metrics)
