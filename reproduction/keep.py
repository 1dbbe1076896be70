"""Runs a preset, or resumes it, and keeps each cell's winner in reproduction/results."""

import argparse
import shlex
import subprocess
import sys
from pathlib import Path

import sweeper
from reproduction.differences import COMPARISONS, save_differences
from reproduction.outcomes import FOLDER, Cell, Outcome, kept_cell
from search_spaces.presets import preset_files
from sweeper.lookup import find_sweep, read_results
from sweeper.reporting.rows import JsonRow, cell_rows, run_rows
from sweeper.store.home import Home


def outcome_of(
    command: list[str], hardware: str, note: str, runs: list[JsonRow], winners: list[JsonRow]
) -> Outcome:
    return Outcome(
        command=shlex.join(command),
        hardware=hardware,
        note=note,
        runs=len(runs),
        seconds=round(sum(run["seconds"] or 0 for run in runs)),
        cells=[_cell(winner, [run for run in runs if run["cell"] == winner["cell"]]) for winner in winners],
    )


def _cell(winner: JsonRow, runs: list[JsonRow]) -> Cell:
    shown = (winner["trial"], winner["phase"], "complete")
    scores = {run["seed"]: run["test"] for run in runs if (run["trial"], run["phase"], run["state"]) == shown}
    tuned = {
        key: value
        for key, value in (winner["params"] or {}).items()
        if any(run["params"].get(key) != value for run in runs)
    }
    cell = kept_cell(winner["label"], runs[0]["params"]["benchmark.scenario"], winner["grid"], tuned, scores)
    if scores:
        cell.stored_bytes, cell.seconds = round(winner["stored_bytes"]), round(winner["seconds"], 2)
        cell.flops = None if winner["flops"] is None else round(winner["flops"])
    return cell


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m reproduction.keep", description=__doc__)
    parser.add_argument("preset", choices=preset_files())
    parser.add_argument("--hardware", required=True, help='Such as "two cores of an AMD EPYC (Zen 4)".')
    parser.add_argument("--set", action="append", default=[], help="As in `sweeper run`.")
    parser.add_argument(
        "--part", help="A name for some of the preset's cells or seeds, to add to the others."
    )
    parser.add_argument(
        "--note", default="", help="A sentence for the kept file, on how the sweep was cut down."
    )
    parser.add_argument("--into", type=Path, default=FOLDER)
    parser.add_argument("--in-process", action="store_true", help="As in `sweeper run`.")
    return parser.parse_args()


def main() -> None:
    args = _arguments()
    name = f"{args.preset}.{args.part}" if args.part else args.preset
    changes = [word for change in args.set for word in ("--set", change)]
    command = ["sweeper", "run", args.preset, *(["--name", name] if args.part else []), *changes]
    command += ["--in-process"] * args.in_process
    if status := subprocess.run([sys.executable, "-m", *command]).returncode:
        sys.exit(status)
    results = read_results(find_sweep(Home.at(None), name))
    winners = cell_rows(results)
    outcome = outcome_of(command, args.hardware, args.note, run_rows(results), winners)
    for cell, row in zip(outcome.cells, winners, strict=True):
        for key in results.winners[row["cell"]].idle if row["cell"] in results.winners else ():
            cell.tuned.pop(key, None)  # its value has no effect
    outcome.save(args.into / f"{name}.json")
    if name in COMPARISONS:
        save_differences(name, sweeper.load(name), args.into)


if __name__ == "__main__":
    main()
