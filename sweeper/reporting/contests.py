"""Which cells are rivals: those of one benchmark and data that differ in their method alone."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from sweeper.reporting.ranking import can_be_ranked, top_ranked, without_bounds
from sweeper.reporting.standings import Standing, axes_of, by_benchmark

PartialSpot = tuple[str | None, ...]  # a cell's values on some axes, with None where it has no value


@dataclass(frozen=True)
class Contest:
    """Cells that are ranked against each other, such as all methods at width 16."""

    shared: dict[str, str]  # the values of the axes on which its cells agree
    title: str  # those values, such as "width 16"
    cells: list[Standing]

    @property
    def rivals(self) -> list[Standing]:
        return without_bounds(self.cells)

    def name_of(self, cell: Standing, keys: Collection[str]) -> str:
        """Names a cell by its values on these axes, except those that the contest's title gives."""
        own = (key for key in cell.place.own if key in keys and cell.place.texts[key] != self.shared.get(key))
        return cell.described(own) or cell.method_name or cell.name

    def best(self, metric: str | None = None) -> list[Standing]:
        """Returns the cells that tie for first place. It is empty unless all are final and comparable."""
        rivals, field = self.rivals, metric or self.cells[0].headline
        decided = rivals[1:] and all(cell.final for cell in rivals) and can_be_ranked(rivals, field)
        return top_ranked(rivals, field) if decided else []


def benchmarks(cells: list[Standing]) -> list[list[Standing]]:
    """Groups the cells by their benchmark and its data."""
    return list(by_benchmark(cells).values())


def contests(cells: list[Standing]) -> list[Contest]:
    """Groups one benchmark's cells into contests.

    A cell without a value on an axis, as `naive` has no memory, joins the contest at every value.
    """
    values = _shared_axes(cells)
    spots = {
        cell: tuple(text if (text := cell.place.texts.get(key)) in values[key] else None for key in values)
        for cell in cells
    }
    found = []
    for spot, members in gathered(spots).items():
        shared = {key: value for key, value in zip(values, spot, strict=True) if value is not None}
        example = next(cell for cell in members if spots[cell] == spot)
        found.append(Contest(shared, example.described(shared), members))
    # With one method, the axes themselves are what is compared.
    return found if any(contest.rivals[1:] for contest in found) else [Contest({}, "", cells)]


def best_cells(cells: list[Standing], metric: str | None = None) -> set[Standing]:
    """Returns the winners of all contests, by default each by its own headline."""
    return {cell for group in benchmarks(cells) for each in contests(group) for cell in each.best(metric)}


def leaders(cells: list[Standing]) -> list[Standing]:
    """Returns the best cell so far on each benchmark that has a figure, whatever its other settings."""
    scored = [cell for cell in cells if cell.mean(cell.headline) is not None]
    ties = (top_ranked(without_bounds(group), group[0].headline) for group in benchmarks(scored))
    return [max(tied, key=lambda cell: cell.merit) for tied in ties if tied]


def gathered(spots: Mapping[Standing, PartialSpot]) -> dict[PartialSpot, list[Standing]]:
    """Groups cells by their spots. A cell that lacks a value joins each group that it otherwise matches."""
    at = defaultdict(list)
    for cell, spot in spots.items():
        at[spot].append(cell)
    partial = [spot for spot in at if None in spot]
    covering = {spot: [other for other in partial if other != spot and _covers(other, spot)] for spot in at}
    absorbed = {other for others in covering.values() for other in others}
    order = {cell: index for index, cell in enumerate(spots)}
    return {
        spot: sorted((cell for each in (spot, *others) for cell in at[each]), key=order.__getitem__)
        for spot, others in covering.items()
        if spot not in absorbed
    }


def _covers(wide: PartialSpot, spot: PartialSpot) -> bool:
    return all(ours in (None, theirs) for ours, theirs in zip(wide, spot, strict=True))


def _shared_axes(cells: list[Standing]) -> dict[str, set[str]]:
    """Returns the axes that rivals must agree on, with their values.

    A method's option counts only if several methods take the same values, as with memory. The same holds for
    a setting in which sweeps differ, since it may just be what suits each sweep's method.
    """
    shared = {}
    for key in [key for key in axes_of(cells) if key not in ("sweep", "label", "method.name")]:
        in_grid = [cell for cell in cells if key in cell.cell.grid]
        of_method = defaultdict(set)
        for cell in in_grid or [cell for cell in cells if key in cell.place.own]:
            of_method[cell.cell.label or cell.method].add(cell.place.texts[key])
        sets = list(of_method.values())
        alike = len(sets) > 1 and all(each == sets[0] for each in sets)
        if alike or (in_grid and not key.startswith("method.")):
            shared[key] = set().union(*sets)
    return shared
