"""The commands for a sweep that runs elsewhere."""

import shlex
from typing import Annotated

import typer

import sweeper
from sweeper.cli.running import KeepStaleOption, NameOption, RedoOption, SetOption, SpecArgument, TrustOption
from sweeper.cli.shared import HomeOption, SweepName, emit, tell

AddressOption = Annotated[
    str | None,
    typer.Option(
        envvar="SWEEPER_ADDRESS", metavar="URL", help="The cluster's dashboard, for a submitted sweep."
    ),
]


def submit(
    spec: SpecArgument,
    address: Annotated[
        str,
        typer.Option(
            envvar="SWEEPER_ADDRESS", metavar="URL", help="Ray's dashboard, such as http://127.0.0.1:8265."
        ),
    ],
    overrides: SetOption = None,
    name: NameOption = None,
    redo: RedoOption = None,
    keep_stale: KeepStaleOption = False,
    trust_checkpoints: TrustOption = False,
    home: Annotated[
        str | None,
        typer.Option(help="The folder of sweeps on the head.  [default: its $SWEEPER_HOME, or ~/sweeps]"),
    ] = None,
    data_dir: Annotated[
        str | None, typer.Option(help="The data folder on the head.  [default: its $SWEEPER_DATA]")
    ] = None,
) -> None:
    """Start, resume or extend a sweep on a cluster, and return at once."""
    submitted = sweeper.submit(
        spec,
        address=address,
        set=overrides or (),
        name=name,
        home=home,
        data_dir=data_dir,
        redo=redo or (),
        keep_stale=keep_stale,
        trust_checkpoints=trust_checkpoints,
    )
    emit(f"{submitted}\n")
    arguments = shlex.join([submitted, "--address", address])
    tell(f"Submitted. To watch it:\n  sweeper status {arguments}\n  sweeper logs {arguments} --follow")


def status(name: SweepName, address: AddressOption = None, home: HomeOption = None) -> None:
    """Show a sweep's runs by state, the best so far, and the time left."""
    emit(sweeper.status(name, address=address, home=home))


def logs(
    name: SweepName,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep printing until the sweep ends.")
    ] = False,
    address: AddressOption = None,
    home: HomeOption = None,
) -> None:
    """Print a sweep's log: its progress, its warnings, and what training has printed."""
    for text in sweeper.logs(name, follow=follow, address=address, home=home):
        emit(text)


def stop(name: SweepName, address: AddressOption = None, home: HomeOption = None) -> None:
    """Stop a sweep. What it has finished or saved is kept."""
    if sweeper.stop(name, address=address, home=home):
        tell(f"Stopped. {'Submit' if address else 'Run'} it again to resume.")
    else:
        tell(f"{name} was not running.")
