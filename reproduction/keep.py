"""Runs a preset, or resumes it, and keeps each cell's winner in reproduction/results."""

import shlex
import subprocess
import sys

from reproduction.arguments import changes, parser_for, sweep_name
from reproduction.outcomes import Cell, Outcome, kept_cell
from sweeper.finding import find_sweep, read_results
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
    return kept_cell(winner["label"], runs[0]["params"]["benchmark.scenario"], winner["grid"], tuned, scores)


def main() -> None:
    args = parser_for("keep", __doc__).parse_args()
    name = sweep_name(args)
    command = ["sweeper", "run", args.preset, *(["--name", name] if args.part else []), *changes(args)]
    if status := subprocess.run([sys.executable, "-m", *command]).returncode:
        sys.exit(status)
    results = read_results(find_sweep(Home.at(None), name))
    outcome = outcome_of(command, args.hardware, args.note, run_rows(results), cell_rows(results))
    outcome.save(args.into / f"{name}.json")


if __name__ == "__main__":
    main()
