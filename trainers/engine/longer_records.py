"""Extends a run's record when its stream gains tasks: each existing row gets an entry for each new task."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from trainers.records import Record, Row, Scores


def lengthened(record: Record, blank: Record, unchanged: int) -> Record:
    """Returns the record with each row extended. New tasks, and tasks whose data has changed, get None.

    Args:
        blank: The record of the same run before its first task, on the longer stream.
        unchanged: The number of tasks whose data is the same as before.
    """
    for scores, new in ((record["val"], blank["val"]), (record["test"], blank["test"])):
        if not scores or not new:
            continue
        for row in (row for row in _rows(scores) if row):
            row[unchanged:] = [None] * (len(new["initial"]) - unchanged)
        scores["initial"][unchanged:] = new["initial"][unchanged:]
        if "initials" in new:
            scores["initials"] = new["initials"]
        scores["chance"] = new["chance"]
    record["went_on"] = [*record.get("went_on", []), len(record["test"]["matrix"])]
    return record


def _rows(scores: Scores) -> Iterator[Row]:
    for matrix in [scores["matrix"], *scores.get("matrices", {}).values()]:
        yield from matrix
    for point in scores["curve"] or ():
        yield from [point["accuracy"], *point.get("metrics", {}).values()]


def fill_in(scores: Scores, task: int, rows: dict[str, Row]) -> None:
    """Adds values that were measured later to the rows after a task, without overwriting any."""
    for name, row in rows.items():
        if name == "acc":
            matrix = scores["matrix"]
        else:
            matrix = scores.setdefault("matrices", {}).setdefault(name, [[] for _ in scores["matrix"]])
        old = matrix[task] or row
        matrix[task] = [new if value is None else value for value, new in zip_longest(old, row[: len(old)])]
        if task in (lacking := scores.get("lacks_next", {}).get(name, [])):
            lacking.remove(task)


def note_missing_next(scores: Scores, measured: Sequence[str]) -> None:
    """Notes, for each metric that was not `measured`, that its last row has no value for the next task."""
    for name, matrix in scores.get("matrices", {}).items():
        if name not in measured and matrix[-1]:
            lacking = scores.setdefault("lacks_next", {})
            lacking[name] = sorted({*lacking.get(name, []), len(matrix) - 1})
