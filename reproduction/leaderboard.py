"""The table in which all methods had the same budget."""

from statistics import fmean

from reproduction.differences import Differences, formatted
from reproduction.outcomes import Cell
from reproduction.tables import markdown, score_of, tuned_values


def ranking(cells: list[Cell], differences: Differences) -> str:
    """Returns the leaderboard's table. `joint` sees all data, so it is a bound and has no rank."""
    by_accuracy = sorted(cells, key=lambda cell: -fmean(cell.acc.values() or [0]))
    rivals = [cell for cell in by_accuracy if cell.grid["method.name"] != "joint"]
    ranks = {id(cell): str(rank) for rank, cell in enumerate(rivals, 1)}
    has_flops = all(cell.flops for cell in cells)
    rows = [
        [
            ranks.get(id(cell), ""),
            f"`{cell.grid['method.name']}`",
            score_of(cell),
            *(formatted(differences[name].get(cell.grid["method.name"])) for name in ("best", "er")),
            f"{(cell.stored_bytes or 0) / 1000:,.0f}",
            f"{cell.seconds or 0:.1f}",
            *[f"{(cell.flops or 0) / 1e9:,.1f}"] * has_flops,
            tuned_values(cell),
        ]
        for cell in by_accuracy
    ]
    compared = ["against its best rival", "against `er`"]
    header = ["rank", "method", "acc", *compared, "stored kB", "seconds", *["GFLOPs"] * has_flops, "winner"]
    return markdown(header, rows, words=["method", *compared, "winner"])
