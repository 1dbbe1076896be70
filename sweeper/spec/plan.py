"""A spec that has been checked and expanded into cells."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from search_spaces.grids import Place
from search_spaces.nodes import Node, Section, canonical, plain
from search_spaces.tuning import Point, at, count_points
from sweeper import machine
from sweeper.spec.code import Code
from sweeper.spec.settings import DEFAULT_TRIALS, Phase, Settings, first_round, first_stop
from trainers import Config, DatasetInfo, Datasets, config_from_sections, dropout_warning, examples_evaluated

_FEW_EXAMPLES = 10**7


def trial_budget(space: Section, trials: int | None) -> int:
    points = count_points(space)
    return int(min(points, trials or (DEFAULT_TRIALS if math.isinf(points) else points)))


@dataclass(frozen=True)
class Stage:
    """What a cell's runs train in one phase."""

    space: Section  # the four sections, with tuned axes but no grid
    info: DatasetInfo
    typical: Config  # with each tuned axis at its first value; for estimates
    seeds: list[int]
    tasks: int  # how many are learned
    run_bytes: int = 0  # the memory of its largest configuration
    configs: Mapping[str, Config] = field(default_factory=dict)  # one for each kind of data, by its key
    has_unset_shuffle: bool = False  # see `matching.with_stored_shuffle`
    token_warnings: Sequence[str] = ()  # warnings of examples that a language model does not see whole

    @cached_property
    def evaluated(self) -> int:
        """The number of examples that one run evaluates."""
        return examples_evaluated(self.typical, self.info, self.seeds[0], self.tasks) if self.seeds else 0

    def config(self, point: Point, schedules: Mapping[str, list[Any]] | None = None) -> Config:
        """Returns a point's configuration. `schedules` replaces some dotted keys by a value per task."""
        sections = plain(at(self.space, point))
        for dotted, values in (schedules or {}).items():
            section, key = dotted.split(".")
            sections[section][key] = {"per_task": values}
        config = config_from_sections(sections).fitted(self.info)
        if self.has_unset_shuffle and not sections["benchmark"].get("shuffle"):
            return replace(config, benchmark=config.benchmark.model_copy(update={"shuffle": None}))
        return config


@dataclass(frozen=True)
class Widened:
    """What a cell was before its search space last grew."""

    space: Node
    trials: int


@dataclass(frozen=True)
class Cell:
    label: str | None
    grid: Place
    trials: int  # where it is retuned, those of its first task
    search: Stage
    race: Stage  # as the search, on further seeds; without any if no race is held
    confirm: Stage  # the benchmark as the spec gives it; without seeds if no winner is rerun
    racers: int = 0
    starts: Sequence[Node] = ()  # parts of the search's space, in each of which one of the first trials lies
    retuned: Sequence[str] = ()  # dotted keys
    branches: int = 0  # the trials that each later task then adds
    widened: Widened | None = None

    @cached_property
    def identity(self) -> str:
        """The text by which the cell is recognised when its sweep is resumed or extended."""
        return canonical(self.confirm.space)

    def stage(self, phase: Phase) -> Stage:
        return {"search": self.search, "race": self.race, "confirm": self.confirm}[phase]

    def work(self) -> list[tuple[Stage, int]]:
        """Returns each phase's stage, with how many whole streams it learns for each seed."""
        later = (self.search.tasks - 1) * (self.branches + 1)
        streams = round((self.trials + later) / self.search.tasks) if self.retuned else self.trials
        return [(self.search, streams), (self.race, self.racers), (self.confirm, 1)]

    @property
    def all_trials(self) -> int:
        return self.trials + (self.search.tasks - 1) * self.branches

    @property
    def runs(self) -> int:
        raced = self.racers * len(self.race.seeds)
        return self.all_trials * len(self.search.seeds) + raced + len(self.confirm.seeds)

    def schedules(self, params: Mapping[str, Any]) -> dict[str, list[Any]]:
        """Returns the values per task of the retuned keys, from one trial's params."""
        return {key: params[key]["per_task"] for key in self.retuned}


@dataclass(frozen=True)
class Plan:
    settings: Settings
    cells: list[Cell]
    document: dict[str, Any]  # a spec that gives this plan, with every `--set` applied
    datasets: Datasets
    module_folders: list[str]  # where the user's modules may lie
    code: Code
    idle_keys: Sequence[str] = ()  # a warning for each setting that does nothing in some cells

    @property
    def stages(self) -> list[Stage]:
        return [stage for cell in self.cells for stage, _ in cell.work()]

    @property
    def warnings(self) -> list[str]:
        """Warnings of what is allowed, but may not be intended."""
        benchmarks = {
            stage.typical.benchmark.model_dump_json(): stage.typical.benchmark for stage in self.stages
        }
        of_data = {
            warning(each)
            for each in benchmarks.values()
            for warning in (self.datasets.lacking, self.datasets.unscaled)
        }
        of_data |= {each for stage in self.stages for each in stage.token_warnings}
        warnings, most = sorted(filter(None, of_data)), max(cell.trials for cell in self.cells)
        # A cell that tries all of its few points is at no disadvantage.
        if any(cell.trials < min(most, count_points(cell.search.space)) for cell in self.cells):
            warnings.append(
                f"Some cells get {DEFAULT_TRIALS} trials, and others {most} to try all their points. "
                "Set search.trials to give each the same budget."
            )
        trained = [stage for stage in self.stages if stage.seeds and stage.info.class_sizes]
        if any(stage.typical.train.has_budget and not stage.typical.allowances for stage in trained):
            warnings.append(
                "The steps that train.flops pays for are only estimated here. The workers will measure them."
            )
        if (needed := self.run_bytes) > (available := machine.memory()):
            warnings.append(
                f"The largest run needs about {needed / 2**30:,.0f} GiB of memory, and this machine allows "
                f"{available / 2**30:,.0f}. Use a smaller model or batch, or a larger machine."
            )
        for stage in sorted(trained, key=lambda stage: stage.evaluated, reverse=True)[:1]:
            seen = (
                stage.typical.steps(stage.info, stage.seeds[0], stage.tasks) * stage.typical.train.batch_size
            )
            # A training step costs about three forward passes.
            if stage.evaluated > max(3 * seen, _FEW_EXAMPLES):
                warnings.append(
                    f"A run evaluates {stage.evaluated:,} examples and trains on {seen:,}, so evaluation "
                    "will take most of its time. It grows with the square of the tasks, "
                    "and with a small train.eval_every."
                )
        return warnings

    @property
    def idle_settings(self) -> list[str]:
        """Warnings of settings that the search or a method is given but cannot use."""
        configs = [cell.search.typical for cell in self.cells]
        of_methods = [
            each.method_class.spec_warning(each.method, each.train, each.benchmark.tasks) for each in configs
        ]
        of_methods += [
            f"{each.method_name} is meant for `stream: time`. In a {each.benchmark.stream} stream it only "
            "repeats the last label that it trained on."
            for each in configs
            if each.method_class.predict_from_previous and each.benchmark.stream != "time"
        ]
        of_methods += [
            dropout_warning(
                stage.typical.train, stage.typical.network(stage.typical.encoded_info(stage.info))
            )
            for stage in self.stages
            if stage.typical.train.micro_batch and stage.info.class_sizes
        ]
        found = [self._idle_pruner(), self._idle_race(), *self.idle_keys, *dict.fromkeys(of_methods)]
        return list(filter(None, found))

    def _idle_pruner(self) -> str | None:
        pruner = self.settings.search.pruner
        searched = [cell for cell in self.cells if cell.trials > 1 and not cell.retuned]
        long = [cell for cell in searched if first_stop(cell.search.tasks) < cell.search.tasks]
        if pruner == "none":
            return None
        if not searched:
            cause = "no cell has several trials of the whole stream"
        elif not long:
            cause = "it judges trials after their second task at the earliest, and they have no third"
        elif pruner == "median" and all(cell.trials <= first_round(cell.trials) for cell in long):
            cause = f"it needs earlier rounds, and the first takes {first_round(1)} trials"
        else:
            return None
        return f"search.pruner: {pruner} can stop no trial, as {cause}."

    def _idle_race(self) -> str | None:
        idle = self.settings.search.race and not any(cell.racers for cell in self.cells)
        return "search.race does nothing, as no cell has several trials." if idle else None

    @cached_property
    def run_bytes(self) -> int:
        """The memory that the largest run takes."""
        return max(stage.run_bytes for stage in self.stages)

    @property
    def names_modules(self) -> bool:
        """Whether some model, method or metric is given as `module:name`."""
        return bool(self.code.metrics) or any(
            re.search(r'"[\w.]+:\w+"', cell.identity) for cell in self.cells
        )
