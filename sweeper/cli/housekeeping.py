"""The commands that remove and rename sweeps."""

import sys
from typing import Annotated

import typer

import sweeper
from sweeper.cli.shared import HomeOption, SweepName, tell


def rm(
    name: SweepName,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Do not ask first. It only asks in a terminal.")
    ] = False,
    home: HomeOption = None,
) -> None:
    """Delete a sweep permanently, with its runs in MLflow."""
    if not yes and sys.stdin and sys.stdin.isatty():
        from sweeper.store.home import Home

        typer.confirm(
            f"Erase the sweep in {Home.at(home).existing(name).path} for good?", abort=True, err=True
        )
    sweeper.rm(name, home=home)
    tell(f"Removed {name}.")


def mv(
    name: SweepName,
    new: Annotated[str, typer.Argument(metavar="NEW", help="The new name.")],
    home: HomeOption = None,
) -> None:
    """Rename a sweep, in MLflow too."""
    sweeper.mv(name, new, home=home)
    tell(f"Renamed {name}. To resume or extend it, give its spec the name {new}.")
