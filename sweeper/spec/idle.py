"""Refuses axes and milestones that have no effect in any run, and warns of other such idle settings."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from search_spaces.nodes import (
    Alternatives,
    Items,
    Node,
    Range,
    Section,
    SpaceError,
    Value,
    canonical,
    join,
    plain,
)
from search_spaces.tuning import Point, axes_at, corners, count_points, resolve, tuned_axes, tuned_key
from sweeper.spec.idle_keys import idle_settings, length_text, set_aside_by_method, unreached_milestones
from sweeper.spec.plan import Cell, Stage
from trainers import Config, OptionError, TrainOptions, config_from_sections

_TUNE = "method.tune"


@dataclass(frozen=True)
class _Use:
    """A value or an axis of the spec, in one of the cells that it applies to."""

    key: str
    node: Node
    cell: Cell
    stage: Stage  # a tuned axis must act in the search, and all else on the whole benchmark

    def configs(self) -> Iterator[Config]:
        """Yields the corners of the part of the cell's space that has this node."""
        space = _narrowed_to(self.stage.space, self.node) or self.stage.space
        if count_points(space) == 1 == count_points(self.stage.space):
            return iter([self.stage.typical])
        return _configs(self.stage, corners(space))

    def why_idle(self) -> str | None:
        return _why_idle(self.key, self.stage, self.configs())


def check_idle(cells: Sequence[tuple[Section, Cell]]) -> list[str]:
    """Raises `SpaceError` for what can act in no run, and returns warnings for the rest.

    Each cell comes with the sections of its variant as they were written. An axis is one node of the spec,
    however many variants and cells inherit it.
    """
    tuned, compared, fixed = (defaultdict[object, list[_Use]](list) for _ in range(3))
    written: dict[int, dict[int, tuple[str, Node]]] = {}  # each variant's axes
    for sections, cell in cells:
        if id(sections) not in written:
            written[id(sections)] = {id(axis): (key, axis) for key, axis in tuned_axes(sections)}
        axes = written[id(sections)]
        for key, axis in tuned_axes(cell.search.space):
            if count_points(axis) > 1:  # the ranges of `tune: true` count as one axis
                name = (key, id(axis)) if id(axis) in axes or not key.startswith("method.") else _TUNE
                tuned[name].append(_Use(key, axis, cell, cell.search))
        for key, axis in axes.values():
            if isinstance(axis, Alternatives) and axis.kind == "grid" and axis.items[1:] and key in cell.grid:
                compared[key, id(axis)].append(_Use(key, axis, cell, cell.confirm))
        for key, value in _values(cell.confirm.space):
            if key not in cell.grid:
                fixed[key, id(value) if key.endswith(".milestones") else canonical(value)].append(
                    _Use(key, value, cell, cell.confirm)
                )

    for group, uses in (tuned | compared).items():
        _refuse_idle_axis(uses, is_tune=group == _TUNE)
    warnings = [warning for uses in tuned.values() for use in uses for warning in _idle_axis_warnings(use)]
    for uses in fixed.values():
        warnings += _unreached(uses) or _idle_value_warnings(uses)
    return list(dict.fromkeys(warnings))


def idle_at(stage: Stage, point: Point) -> list[str]:
    """Returns the tuned keys that can take any value in this trial, and change nothing."""

    def with_value(name: str, value: float | str) -> Node:
        changed = point | {name: value}
        return resolve(stage.space, lambda each, axis: changed.get(each, _ends(axis)[0]))

    return [
        key
        for name, axis in axes_at(stage.space, point).items()
        for key in [tuned_key(name)]
        if _why_idle(key, stage, _configs(stage, (with_value(name, value) for value in _ends(axis))))
    ]


def _refuse_idle_axis(uses: list[_Use], is_tune: bool) -> None:
    if not all(use.why_idle() for use in uses):
        return
    use = uses[0]
    advice = "Remove the axis, or change the setting that disables it"
    if use.stage.tasks < use.cell.confirm.tasks and not replace(use, stage=use.cell.confirm).why_idle():
        advice = "Raise search.tasks"
    subject = f"finds nothing to search. {use.key} " if is_tune else ""
    problem = f"{subject}can act in none of its runs: {use.why_idle()}. {advice}"
    raise SpaceError(use.node.origin, _TUNE if is_tune else use.key, problem)


def _idle_axis_warnings(use: _Use) -> list[str]:
    if why := use.why_idle():
        return [f"{use.key} is tuned but has no effect in some cells: {why}. Their tables leave it out."]
    return []


def _idle_value_warnings(uses: list[_Use]) -> list[str]:
    """Warns of a fixed setting that has no effect in any cell, unless the method sets it aside itself."""
    use, *_ = uses
    section, *_, name = use.key.split(".")
    field = type(getattr(use.stage.typical, section)).model_fields.get(name)
    # `outputs` has a default for each scenario, which a variant may have to restore.
    if (
        not field
        or plain(use.node) == field.default
        or name == "outputs"
        or use.key in set_aside_by_method(use.stage.typical)
    ):
        return []
    return [f"{use.key} does nothing: {use.why_idle()}."] if all(each.why_idle() for each in uses) else []


def _unreached(uses: list[_Use]) -> list[str]:
    """Refuses a milestone that no run reaches, and warns of one that only some cells miss."""
    key, node = uses[0].key, uses[0].node
    if not (key.startswith("train.") and key.endswith(".milestones")):
        return []
    by_cell = [
        [train for config in use.configs() for train in _tasks_with_milestones(key, config)] for use in uses
    ]
    warnings = []
    for trains in [[train for each in by_cell for train in each], *by_cell]:
        missed = [set(unreached_milestones(train)) for train in trains]
        if trains and (late := sorted(set.intersection(*missed))):
            problem = f"a task of {length_text(trains[0])} ends before the rate can drop at {late}"
            if len(trains) == sum(map(len, by_cell)):
                advice = "Use earlier milestones, a longer task, or another train.schedule"
                raise SpaceError(node.origin, key, f"{problem}. {advice}")
            warnings.append(f"{key}: in some cells, {problem}.")
    return warnings


def _tasks_with_milestones(key: str, config: Config) -> list[TrainOptions]:
    """Returns the settings of the tasks that follow the milestones given under this key."""
    train = config.train
    first, later = [train.at_task(0)], [train.at_task(1)] * (config.benchmark.tasks > 1)
    if key != "train.first_task.milestones":
        first = later + ([] if "milestones" in train.first_task.given() else first)
    return [each for each in first if each.schedule == "multistep"]


def _why_idle(key: str, stage: Stage, configs: Iterable[Config]) -> str | None:
    """Returns a reason if the key has no effect in any of these configurations."""
    reason = None
    for config in configs:
        if not (found := idle_settings(config, stage.info, stage.tasks).get(key)):
            return None
        reason = reason or found
    return reason


def _configs(stage: Stage, spaces: Iterable[Node]) -> Iterator[Config]:
    for space in spaces:
        with suppress(OptionError):  # such a combination cannot run at all
            config = config_from_sections(plain(space))
            yield config.fitted(stage.info) if stage.info.class_sizes else config


def _ends(axis: Range | list[str]) -> Sequence[float | str]:
    return [axis.low, axis.high] if isinstance(axis, Range) else axis


def _narrowed_to(space: Node, node: Node) -> Node | None:
    """Returns the space, with each choice narrowed to the branch that holds `node`. None if it has none."""
    if space is node:
        return space
    if isinstance(space, Section):
        for name, entry in space.entries.items():
            if part := _narrowed_to(entry, node):
                return replace(space, entries=space.entries | {name: part})
    if isinstance(space, Alternatives):
        return next(filter(None, (_narrowed_to(item, node) for item in space.items)), None)
    return None


def _values(node: Node, key: str = "") -> Iterator[tuple[str, Node]]:
    """Yields each value that lies outside all tuned axes, with its dotted key."""
    if isinstance(node, Section) and "per_task" not in node.entries:
        for name, entry in node.entries.items():
            yield from _values(entry, join(key, name))
    elif isinstance(node, Value | Items):
        yield key, node
