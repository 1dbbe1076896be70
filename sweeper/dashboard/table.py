"""The table of `sweeper best`, with a row for each cell, as the dashboard shows it."""

from sweeper.reporting.contests import benchmarks, leaders
from sweeper.reporting.rows import JsonRow
from sweeper.reporting.standings import standings
from sweeper.reporting.tables import standings_table
from sweeper.store.entries import RunEntry
from sweeper.store.mlflow_layout import fitting_key
from sweeper.store.naming import cell_name
from sweeper.store.results import Results


class CellTable:
    def __init__(self, results: Results) -> None:
        self.results = results
        self._cells = standings(results)
        self.rows = {cell.cell.number: cell.row for cell in self._cells}
        table = standings_table(self._cells)
        self.headlines = {cell.cell.number: fitting_key(f"test {cell.headline}") for cell in self._cells}
        self.lead = self._cells[0]  # the views are laid out for this cell's problem
        first = table.side  # the columns before it only repeat the cell's title
        self.columns = [fitting_key(name) for name in table.header[first:]]
        self.texts = {
            cell: dict(zip(self.columns, map(str, line[first:]), strict=True))
            for cell, line in zip(self.rows, table.rows, strict=True)
        }
        self.caption = " ".join([table.caption, *table.notes])
        self.titles = {cell: self._title(cell) for cell in results.cells}

    def best_first(self) -> list[int]:
        """Returns the cells benchmark by benchmark, with the best of each benchmark first."""
        groups = (sorted(group, key=lambda cell: -cell.merit) for group in benchmarks(self._cells))
        return [cell.cell.number for group in groups for cell in group]

    @property
    def has_several_benchmarks(self) -> bool:
        return len(benchmarks(self._cells)) > 1

    def best_run(self) -> RunEntry | None:
        """Returns the first winning run of the best cell."""
        winners = (self.results.winners.get(cell) for cell in self.best_first())
        return next((run for winner in winners if winner for run in winner.runs), None)

    def leaders(self) -> list[JsonRow]:
        return [cell.row for cell in leaders(self._cells)]

    def _title(self, cell: int) -> str:
        """Returns a cell's title. A sweep's only cell is named after its method."""
        params = self.rows[cell]["params"] or next((run.params for run in self.results.runs_of(cell)), {})
        return cell_name(self.results.cells[cell]) or params.get("method.name", f"cell {cell}")


def is_joint(row: JsonRow) -> bool:
    return bool(row["params"]) and row["params"]["method.name"] == "joint"
