"""Enters a plan in the ledger: as a new sweep, as the same one again, or as an extension of it."""

import difflib
import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from pydantic import ValidationError

from sweeper.errors import BadInput
from sweeper.scheduling import matching, redoing, staleness
from sweeper.scheduling.continuing import lengthens
from sweeper.scheduling.longer_streams import LongerStreams
from sweeper.scheduling.metric_changes import metric_changes
from sweeper.spec.plan import Cell, Plan
from sweeper.spec.settings import Search
from sweeper.store.addressing import cells_named
from sweeper.store.continued import reopen_search
from sweeper.store.entries import CellEntry, RunEntry, TrialEntry
from sweeper.store.home import SweepFolder
from sweeper.store.ledger import Ledger
from sweeper.store.naming import cell_name, value_text
from trainers import config_from_params, corrected_defaults


@dataclass(frozen=True)
class Rerun:
    """The options `--redo` and `--keep-stale`."""

    redo: Sequence[str] = ()  # `stale`, or cells' labels, methods or numbers
    keep_stale: bool = False

    @classmethod
    def of(cls, redo: str | int | Iterable[str | int], keep_stale: bool) -> Self:
        return cls(list(map(str, [redo] if isinstance(redo, str | int) else redo)), keep_stale)


@dataclass(frozen=True)
class Enrolled:
    cells: dict[int, Cell]  # by their numbers, which never change once given
    notes: list[str]


def enrol(
    plan: Plan, ledger: Ledger, folder: SweepFolder, fingerprints: Mapping[str, str], rerun: Rerun
) -> Enrolled:
    """Enters a plan in the ledger. If it raises, nothing is entered."""
    search, name = _search_entry(plan.settings.search), plan.settings.name
    known, notes = {entry.number: entry for entry in ledger.cells()}, []
    data, judge = ledger.get("data", {}), staleness.Staleness(plan, ledger, folder)
    replaceable = _replaceable(plan, known, ledger, folder, judge, rerun)
    reads_the_same = partial(matching.reads_the_same, then=data, now=fingerprints)
    planned = matching.numbered(
        plan.cells,
        known,
        matching.widens,
        reads_the_same,
        lengthens,
        lambda cell, old: old.number in replaceable and cell.grid == old.grid,
    )
    longer = LongerStreams(plan, planned, ledger, folder, fingerprints)
    with ledger.transaction():
        grown, replaced = set(), set()
        for number in (
            each for each in known.keys() & planned.keys() if planned[each].identity != known[each].identity
        ):
            cell, old = planned[number], known[number]
            if matching.widens(cell, old):
                grown |= {number} if matching.widen(number, cell, old, ledger) else set()
            elif reads_the_same(cell, old):
                matching.update_reading_keys(number, cell, ledger)
            else:
                replaced |= set() if lengthens(cell, old) else {number}
                continue
            # It is stored now, as --redo may yet set it aside with its trials.
            ledger.put_cell(replace(old, identity=cell.identity))
        differences = _search_changes(ledger.get("search", search), search)
        lasting_cells = {number: entry for number, entry in known.items() if number not in replaced}
        _refuse_differences(differences, matching.with_budgets(planned, ledger), lasting_cells, name)
        if ledger.version == 1:
            staleness.upgrade(ledger, planned, replaced, judge, "seconds" in search["objective"])
        ledger.upgrade()

        kept = [run for run in staleness.kept_runs(ledger, folder) if run.cell not in replaced]
        old_cells = {number: cell for number, cell in planned.items() if number in lasting_cells}
        other_data = staleness.with_changed_data(old_cells, data, fingerprints)
        other_data = {number: why for number, why in other_data.items() if number not in longer.cells}
        stale = other_data | longer.obstacles | judge.of_cells(kept)
        entries = {number: cell_entry(number, cell) for number, cell in planned.items()}
        asked = {number for wanted in rerun.redo for number in _cells_meant(wanted, entries, stale)}
        # A job that requeues itself repeats its command, which must not start the same cells over.
        going_on = (asked & redoing.under_way(ledger)) - stale.keys() - replaced
        redone, were_stale = replaced | (asked - going_on), stale
        stale = {number: why for number, why in stale.items() if number not in redone}
        _refuse_other_data([other_data[number] for number in other_data.keys() - redone], name)
        names = {number: _named(entry) for number, entry in entries.items()}
        longer.refuse_obstacles(redone, names)
        races_more = search.get("race") != ledger.get("search", search).get("race")
        longer.refuse_longer_searches(redone, names, grown, races_more)
        _refuse_stale(stale, entries, kept, rerun, name)
        others = {number: cell for number, cell in planned.items() if number not in redone}
        cleared = redone | longer.unstarted | _outdated_without_results(others, kept, plan, ledger)
        for number in sorted(redone & {*known} & set(map(int, ledger.get("widened", {})))):
            if (had := known[number].trials) > planned[number].trials:
                notes.append(
                    f"warning: {_named(entries[number])} was widened to {had} trials, "
                    f"and starts anew with the spec's {planned[number].trials}."
                )
        removed = [run for number in cleared - redone for run in ledger.clear_cell(number)]
        for number in cleared - redone:
            reopen_search(number, ledger, is_set_aside=False)
        removed += redoing.begin(redone, were_stale, ledger)
        matching.forget_widening(cleared, ledger)
        cells = matching.with_stored_shuffle(matching.with_budgets(planned, ledger), ledger)

        notes += longer.enter(cells, cleared)
        if anew := redone & known.keys():
            notes.append(f"Training {len(anew)} cell(s) anew. Old results stay until the new are complete.")
        if going_on:
            notes.append(f"Going on with the unfinished --redo of {len(going_on)} cell(s).")
        for number in sorted(grown - cleared):
            had = len(ledger.trials(number))
            more = f"keeps its {had} trial(s), and gets {cells[number].trials - had} more"
            notes.append(f"The search of {_named(entries[number])} is widened: it {more}.")
        notes += [f"warning: {_named(entries[cell])} keeps stale runs: {stale[cell]}." for cell in stale]
        notes += metric_changes(plan, [run for run in kept if run.cell not in redone])
        ledger.put("metrics", plan.settings.all_metrics)
        ledger.put("stale", stale)
        ledger.put("spec", plan.document)
        ledger.put("search", search)
        ledger.put("data", dict(fingerprints))
        lasting = plan.datasets.paths.keys() - plan.datasets.moved
        ledger.put("paths", {written: str(plan.datasets.paths[written].resolve()) for written in lasting})
        for number, cell in cells.items():
            ledger.put_cell(cell_entry(number, cell))
    folder.checkpoints.delete_weights(removed)
    ledger.leave_wal_mode()
    longer.hand_over_states()
    return Enrolled(cells, notes)


def _search_entry(search: Search) -> dict[str, Any]:
    """Returns the search settings that a resumed sweep must keep. Newer keys appear only if they are used."""
    unused = {key for key in ("start", "retune", "race") if not getattr(search, key)}
    return search.model_dump(exclude={"trials", "confirm", "timeout", *unused})


def _search_changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    """Returns the forbidden changes to the search. Adding or enlarging a race is allowed."""
    race = after.get("race", {})
    grown = race and all(race[key] >= value for key, value in before.get("race", {}).items())
    return _changes("search", {**before, "race": race} if grown else before, after)


def cell_entry(number: int, cell: Cell) -> CellEntry:
    seeds, fresh_seeds = cell.search.seeds, cell.confirm.seeds
    return CellEntry(number, cell.label, cell.grid, cell.identity, seeds, cell.trials, fresh_seeds)


def _named(cell: CellEntry) -> str:
    return f"cell {cell.number}" + (f" ({cell_name(cell)})" if cell_name(cell) else "")


def _replaceable(
    plan: Plan,
    known: Mapping[int, CellEntry],
    ledger: Ledger,
    folder: SweepFolder,
    judge: staleness.Staleness,
    rerun: Rerun,
) -> set[int]:
    """Returns the sweep's cells that are to be redone, whose settings may therefore change."""
    found: set[int] = set()
    for wanted in rerun.redo:
        if wanted == "stale":
            methods = plan.code.by_name  # a method that the spec no longer names may be gone
            named = (
                run
                for run in staleness.kept_runs(ledger, folder)
                if ":" not in run.params["method.name"] or run.params["method.name"] in methods
            )
            found |= {run.cell for run in named if judge.reason(run)} | ledger.cells_set_aside()
        else:
            with suppress(BadInput):  # it may name a new cell
                found.update(cells_named(wanted, list(known.values()), "--redo"))
    return found


def _outdated_without_results(
    cells: Mapping[int, Cell], kept: list[RunEntry], plan: Plan, ledger: Ledger
) -> set[int]:
    """Returns the cells of which all runs failed or wait, and whose defaults have changed since.

    A run trains with the settings that were stored with its trial, so these cells must be planned anew.
    """

    def is_outdated(cell: Cell, trial: TrialEntry) -> bool:
        corrected = corrected_defaults(trial.params)
        if not (corrected or plan.code.by_name):
            return False
        then, now = trial.params, cell.search.config(trial.point, cell.schedules(trial.params)).params()
        if plan.code.by_name:  # the user may have changed any default
            return json.dumps(then) != json.dumps(now)
        return any(json.dumps(then[key]) != json.dumps(now[key]) for key in corrected)

    return {
        number
        for number in cells.keys() - {run.cell for run in kept}
        if any(is_outdated(cells[number], trial) for trial in ledger.trials(number))
    }


def _cells_meant(wanted: str, cells: Mapping[int, CellEntry], stale: Mapping[int, str]) -> list[int]:
    return list(stale) if wanted == "stale" else cells_named(wanted, list(cells.values()), "--redo")


def _refuse_other_data(reasons: list[str], name: str) -> None:
    """Raises if the data has changed. Such runs cannot be kept, as checkpoints name examples by position."""
    if reasons:
        raise BadInput(
            f"The sweep `{name}` exists, and its data differs from it:\n  "
            + "\n  ".join(sorted(set(reasons)))
            + "\nEither the files have changed, or this release reads them differently. "
            "`--redo stale` trains the affected cells anew. Another --name starts afresh."
        )


def _refuse_stale(
    stale: Mapping[int, str], cells: Mapping[int, CellEntry], kept: list[RunEntry], rerun: Rerun, name: str
) -> None:
    if stale and not rerun.keep_stale:
        lines = [f"{_named(cells[number])}: {why}" for number, why in stale.items()]
        shown = lines[:20] + [f"and {len(lines) - 20} more"] * bool(lines[20:])
        raise BadInput(
            f"The sweep `{name}` has stale cells, whose runs were made by other code:\n  "
            + "\n  ".join(shown)
            + "\n`--redo stale` trains them anew. `--keep-stale` keeps them, marked in every table. "
            "Another --name starts afresh."
        )
    for run in {(run.cell, run.trial): run for run in kept if run.cell in stale}.values():
        try:
            config_from_params(run.params)
        except ValidationError as error:
            problem = f"the present code refuses its option `{error.errors()[0]['loc'][0]}`"
            raise BadInput(
                f"The stale {_named(cells[run.cell])} cannot go on: {problem}. Use --redo."
            ) from None


def _refuse_differences(
    differences: list[str], cells: Mapping[int, Cell], known: Mapping[int, CellEntry], name: str
) -> None:
    added = [cell for number, cell in cells.items() if number not in known]
    for number, entry in known.items():
        if len(differences) < 10:
            differences += [
                line
                for line in _missing_from_plan(entry, cells.get(number), added)
                if line not in differences
            ]
    if differences:
        raise BadInput(
            f"The sweep `{name}` exists, and this spec differs from it:\n  "
            + "\n  ".join(differences)
            + "\nA spec may add grid values, variants, seeds, trials, tasks or a race, and widen what is "
            "tuned. `--redo CELL` trains a cell anew with other settings. For anything else, "
            "use --name, or remove the sweep with `sweeper rm`. "
            "What an earlier --set changed must be set again."
        )


def _missing_from_plan(old: CellEntry, new: Cell | None, added: list[Cell]) -> list[str]:
    """Returns lines that say what an existing cell has and the plan lacks."""
    if new:
        lost = [f"seed {seed} is gone" for seed in old.seeds if seed not in new.search.seeds]
        counts = {
            "trials": (old.trials, new.trials),
            "confirm": (len(old.fresh_seeds), len(new.confirm.seeds)),
        }
        if new.retuned and new.trials > old.trials:  # the tasks that are past have been chosen for good
            lost.append(
                f"search.trials: {old.trials} → {new.trials}, which a retuned cell cannot catch up on"
            )
        return lost + [f"search.{key}: {was} → {now}" for key, (was, now) in counts.items() if now < was]
    before = json.loads(old.identity)
    rivals = [cell.identity for cell in added if cell.label == old.label]
    nearest = difflib.get_close_matches(old.identity, rivals[:200], n=1, cutoff=0)
    if not nearest:
        return [f"the cell `{cell_name(old) or old.number}` is gone"]
    after = json.loads(nearest[0])
    return [line for section in before for line in _changes(section, before[section], after[section])]


def _changes(section: str, before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    def shown(values: Mapping[str, Any], key: str) -> str:
        return value_text(values[key], digits=15) if key in values else "(not set)"

    changed = [key for key in {**before, **after} if shown(before, key) != shown(after, key)]
    return [f"{section}.{key}: {shown(before, key)} → {shown(after, key)}" for key in changed]
