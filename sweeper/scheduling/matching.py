"""Matches a plan's cells with a sweep's existing cells, and updates those that have changed."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace

from search_spaces.merging import assign
from search_spaces.nodes import Node, Section, Value, as_section, canonical
from search_spaces.tuning import at, count_points
from search_spaces.widening import contains, point_of
from sweeper.spec.plan import Cell, Widened
from sweeper.store.entries import CellEntry, read_space
from sweeper.store.ledger import Ledger
from trainers import READING_KEYS

Key = tuple[str | None, str]  # a cell's label and identity


def numbered(
    planned: list[Cell], known: Mapping[int, CellEntry], *succeeds: Callable[[Cell, CellEntry], bool]
) -> dict[int, Cell]:
    """Numbers the planned cells.

    A cell takes the number of an equal cell in the ledger. Otherwise it takes that of an old cell which it
    replaces by one of the rules in `succeeds`, if the match is unique. Otherwise it gets a new number.
    """
    numbers: dict[Key, int] = {(entry.label, entry.identity): entry.number for entry in known.values()}
    keys = [(cell.label, cell.identity) for cell in planned]
    for rule in succeeds:
        gone = [known[numbers[key]] for key in numbers.keys() - set(keys)]
        pairs = [
            ((old.label, old.identity), key)
            for key, cell in zip(keys, planned, strict=True)
            if key not in numbers
            for old in gone
            if old.label in (None, cell.label) and rule(cell, old)  # a cell may gain a label
        ]
        for old_key, key in pairs:
            if sum(old_key == one or key == other for one, other in pairs) == 1:
                numbers[key] = numbers.pop(old_key)
    return {numbers.setdefault(key, len(numbers)): cell for key, cell in zip(keys, planned, strict=True)}


def widens(cell: Cell, old: CellEntry) -> bool:
    return cell.trials > 1 and not cell.retuned and contains(cell.confirm.space, _old_space(cell, old))


def _old_space(cell: Cell, old: CellEntry) -> Node:
    """Returns the old cell's space, with the defaults written out of the options that the new cell tunes."""
    space, fields = old.space, type(cell.confirm.typical.method).model_fields
    before, now = as_section(space).entries["method"], cell.confirm.space.entries["method"]
    if isinstance(before, Section) and isinstance(now, Section):
        for key in (now.entries.keys() - before.entries.keys()) & fields.keys():
            if count_points(now.entries[key]) > 1:
                space = assign(space, ["method", key], Value(fields[key].default, space.origin), "")
    return space


def reads_the_same(cell: Cell, old: CellEntry, then: Mapping[str, str], now: Mapping[str, str]) -> bool:
    """Returns whether a cell differs only in how its files are read, and gets the same data from them."""
    ours, theirs = json.loads(cell.identity), json.loads(old.identity)
    before = {key: theirs["benchmark"].pop(key, None) for key in READING_KEYS}
    for key in READING_KEYS:
        ours["benchmark"].pop(key, None)
    benchmark = cell.confirm.typical.benchmark
    old_key = benchmark.model_copy(update=before).data_key if ours == theirs else ""
    return old_key in then and then[old_key] == now.get(benchmark.data_key)


def update_reading_keys(number: int, cell: Cell, ledger: Ledger) -> None:
    """Updates the stored keys on reading files, for a cell that `reads_the_same`."""
    for phase in ("search", "confirm"):
        params = cell.stage(phase).typical.params()
        keys = [f"benchmark.{key}" for key in READING_KEYS]
        ledger.change_params(number, phase, {key: params[key] for key in keys if key in params})


def widen(number: int, cell: Cell, old: CellEntry, ledger: Ledger) -> bool:
    """Carries a cell's trials over to a wider space. Returns whether the space has really grown.

    If so, the cell gets as many trials again, unless the spec has raised `search.trials`.
    """
    trials, before = ledger.trials(number), _old_space(cell, old)
    for trial in trials:
        ledger.put_trial(replace(trial, point=point_of(at(before, trial.point), cell.confirm.space)))
    if contains(before, cell.confirm.space):
        return False
    budget = 0 if cell.trials > old.trials > 1 else len(trials) + cell.trials
    history = {"from": canonical(before), "kept": len(trials), "trials": budget}
    ledger.put("widened", ledger.get("widened", {}) | {str(number): history})
    return True


def forget_widening(cleared: set[int], ledger: Ledger) -> None:
    """Drops the extra budget of the cells that start anew."""
    widened = ledger.get("widened", {})
    ledger.put("widened", {cell: history for cell, history in widened.items() if int(cell) not in cleared})


def with_budgets(cells: Mapping[int, Cell], ledger: Ledger) -> dict[int, Cell]:
    """Returns the cells, with further trials for those that were widened, now or earlier."""
    found = dict(cells)
    for number, history in ((int(key), each) for key, each in ledger.get("widened", {}).items()):
        if cell := cells.get(number):
            # The search may run on another dataset.
            benchmark = {"benchmark": cell.search.space.entries["benchmark"]}
            before = Section(
                as_section(read_space(history["from"])).entries | benchmark, cell.search.space.origin
            )
            budget = int(min(max(cell.trials, history["trials"]), count_points(cell.search.space)))
            found[number] = replace(cell, trials=budget, widened=Widened(before, history["kept"]))
    return found


def with_stored_shuffle(cells: Mapping[int, Cell], ledger: Ledger) -> dict[int, Cell]:
    """Returns the cells, set to split each dataset as the sweep's stored trials do.

    Release 7946ecf had no `benchmark.shuffle`, and shuffled all groups together. While such trials remain,
    new trials and cells leave the key unset too, so that all are judged on the same validation data.
    """
    of_groups = {number: cell for number, cell in cells.items() if cell.search.typical.benchmark.has_groups}
    datasets = [
        cell.search.typical.benchmark.dataset
        for number, cell in of_groups.items()
        if any(
            trial.params["benchmark.stream"] == "groups" and "benchmark.shuffle" not in trial.params
            for trial in ledger.trials(number)
        )
    ]
    found = dict(cells)
    for number, cell in of_groups.items():
        if cell.search.typical.benchmark.dataset in datasets:
            search, race, confirm = (replace(stage, has_unset_shuffle=True) for stage, _ in cell.work())
            found[number] = replace(cell, search=search, race=race, confirm=confirm)
    return found
