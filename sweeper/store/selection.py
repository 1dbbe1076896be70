"""The one place where a run's record is handed to selection, which gets no test figure."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sweeper.metrics import COSTS
from sweeper.search.evidence import Evidence, Outcome
from sweeper.search.front import Front
from sweeper.store.entries import UNFINISHED, RunEntry


def by_trial(runs: Iterable[RunEntry]) -> dict[int, list[RunEntry]]:
    """Groups one cell's runs of the search by trial."""
    trials = defaultdict(list)
    for run in runs:
        if run.phase == "search":
            trials[run.trial].append(run)
    return dict(trials)


def with_race(runs: Sequence[RunEntry]) -> dict[int, list[RunEntry]]:
    """Groups by trial the runs on which a cell's winner is chosen. A race counts once it is over."""
    trials, raced = by_trial(runs), [run for run in runs if run.phase == "race"]
    for run in raced if all(run.state not in UNFINISHED for run in raced) else ():
        trials[run.trial].append(run)
    return trials


def evidence(runs: Iterable[RunEntry]) -> list[Evidence]:
    """Returns each run's validation results and costs. For a continued run, those it was chosen by."""
    records = [run.record for run in runs if run.record]
    seen = [(chosen["val"], chosen["costs"]) for each in records if (chosen := each.get("as_chosen"))]
    return [
        Evidence(val, len(val["matrix"]), costs)
        for val, costs in seen or [(each["val"], costs_of(each)) for each in records]
        if val and val["matrix"]
    ]


def costs_of(record: Mapping[str, Any]) -> dict[str, float]:
    return {cost: record[cost] for cost in COSTS if record.get(cost) is not None}


def outcomes(trials: dict[int, list[RunEntry]]) -> dict[int, Outcome]:
    """Returns the outcome of each trial whose runs have all ended."""
    found = {}
    for number, runs in trials.items():
        states = {run.state for run in runs}
        if states.isdisjoint(UNFINISHED):
            lost = states & {"diverged", "failed"}
            found[number] = Outcome([] if lost else evidence(runs), pruned="pruned" in states)
    return found


def without_values(runs: Iterable[RunEntry], objectives: Sequence[str]) -> list[str]:
    """Returns the objectives that are undefined for all complete runs, and so cannot choose among them."""
    seeds = evidence(run for run in runs if run.state == "complete" and run.phase == "search")
    return [each for each in objectives if seeds and all(seed.value(each) is None for seed in seeds)]


def offer(front: Front, runs: Sequence[RunEntry]) -> list[int]:
    """Enters the trial of these runs. Returns the trials that drop out."""
    complete = [run for run in runs if run.state == "complete"]
    return front.offer(runs[0].trial, len(complete), evidence(complete))


def best_trials(trials: dict[int, list[RunEntry]], objectives: Sequence[str], places: int = 1) -> list[int]:
    """Returns the Pareto front or, with one objective, the best `places` trials. The winner comes first."""
    front = Front(objectives, places)
    for runs in trials.values():
        offer(front, runs)
    return front.trials()
