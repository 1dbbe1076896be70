"""The command line that `keep` and `engine` have in common."""

import argparse
from pathlib import Path

from reproduction.outcomes import FOLDER
from search_spaces.presets import preset_files


def parser_for(module: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m reproduction.{module}", description=description)
    parser.add_argument("preset", choices=preset_files())
    parser.add_argument("--hardware", required=True, help='Such as "two cores of an AMD EPYC (Zen 4)".')
    parser.add_argument("--set", action="append", default=[], help="As in `sweeper run`.")
    parser.add_argument(
        "--part", help="A name for some of the preset's cells or seeds, to add to the others."
    )
    parser.add_argument("--note", default="", help="A sentence for the page, on how the sweep was cut down.")
    parser.add_argument("--into", type=Path, default=FOLDER)
    return parser


def sweep_name(args: argparse.Namespace) -> str:
    return f"{args.preset}.{args.part}" if args.part else str(args.preset)


def changes(args: argparse.Namespace) -> list[str]:
    return [word for change in args.set for word in ("--set", change)]
