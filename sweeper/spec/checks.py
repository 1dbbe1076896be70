"""Checks the configurations that a cell's search could draw, before any is trained."""

import itertools
from dataclasses import dataclass
from typing import Any

from search_spaces.nodes import Items, Node, Section, SpaceError, Value, canonical, plain
from search_spaces.tuning import corners, tuned_axes
from sweeper.spec.budgets import with_counted_steps
from sweeper.spec.explain import checked, locate, name_advice, section_advice
from sweeper.spec.notation import written
from sweeper.spec.objectives import TunedCell, objective_problem
from sweeper.spec.settings import Settings
from trainers import (
    DEFAULT_NAMES,
    SECTIONS,
    Config,
    CustomBackbone,
    DatasetInfo,
    Datasets,
    OptionError,
    Start,
    find_method,
    name_of,
    options_class,
    read_init_file,
    rehearse,
    run_bytes,
    shared_bytes,
    token_warnings,
    trains_on_one,
)

# A search must not pick an easier problem.
_TUNABLE_IN_BENCHMARK = ("augment", "transform", "normalize")


@dataclass(frozen=True)
class _Corner:
    """One section of a cell, with each tuned axis at one of the values that are checked."""

    section: Section
    name: str
    options: Any


class CellChecker:
    """Checks cells, and caches the sections that it has checked, as the cells of a grid share most."""

    def __init__(self, settings: Settings, spec: Section, datasets: Datasets) -> None:
        self._datasets = datasets
        self._search = settings.search
        self._users_metrics = [name_of(each) for each in settings.metrics if ":" in each]
        self._spec = spec
        self._corners: dict[tuple[str, str], list[_Corner]] = {}
        self._rehearsed: set[str] = set()
        self._tokenized: set[str] = set()
        self.token_warnings: list[str] = []  # of all cells so far
        self.run_bytes = 0  # the memory of the largest configuration in the cell that was checked last
        # That cell's configurations: one for each kind of data and `model.init`.
        self.configs: dict[str, Config] = {}

    def check(self, space: Section) -> tuple[Config, DatasetInfo]:
        """Checks a cell, and returns its first configuration and its dataset's info."""
        sections = [self._section_corners(name, space.entries[name]) for name in SECTIONS]
        _check_tuned_benchmark(space, sections[0])
        self.run_bytes, self.configs = 0, {}
        # Sections can conflict only in options that all runs of a pack share.
        distinct = [{(c.name, str(c.options.shared())): c for c in reversed(each)} for each in sections[:3]]
        for benchmark, model, method in itertools.product(*(each.values() for each in distinct)):
            self._fitted(space, benchmark, model, method, sections[3][0])
        if (
            any(corner.options.task_free for corner in sections[0])
            or any(corner.options.names_an_optimizer_class for corner in sections[3])
            or any(corner.options.values_per_task for each in sections for corner in each)
        ):
            for index, corner in ((index, corner) for index, each in enumerate(sections) for corner in each):
                self._fitted(
                    space, *(corner if place == index else each[0] for place, each in enumerate(sections))
                )
        config, info = self._fitted(space, *(each[0] for each in sections))
        self._check_search(space, config, info)
        return config, info

    def _section_corners(self, key: str, node: Node) -> list[_Corner]:
        known_as = key, canonical(node)
        if known_as not in self._corners:
            self._corners[known_as] = [_check_section(key, corner) for corner in corners(node)]
        return self._corners[known_as]

    def _fitted(self, space: Section, *parts: _Corner) -> tuple[Config, DatasetInfo]:
        benchmark, model, method, train = parts
        kind = find_method(method.name)
        config = Config(
            benchmark.options, model.name, model.options, method.name, kind, method.options, train.options
        )
        try:
            if self._datasets.is_elsewhere(config.benchmark):
                config.check_without_data()
                return config, DatasetInfo((), ())
            info = self._datasets.info(config.benchmark, locate(benchmark.section, ["dataset"]).folder)
            fitted = config.fitted(info)
            fitted.check_without_data()  # again, as the data may have told the number of tasks
            # This may raise to refuse the spec.
            kind.spec_warning(fitted.method, fitted.train, fitted.benchmark.tasks)
            if fitted.generates:
                self._count_tokens(fitted)
            if fitted.init:
                self._check_init(fitted)
            fitted = with_counted_steps(fitted, info, 0, self._datasets)
            self.configs[fitted.data_key + (fitted.init or "")] = fitted
            if isinstance(fitted.network(fitted.encoded_info(info)).backbone, CustomBackbone):
                self._rehearse(fitted, info)
            self.run_bytes = max(self.run_bytes, run_bytes(fitted, info) + shared_bytes(fitted, info))
            return fitted, info
        except OptionError as error:
            resolved = Section(
                dict(zip(SECTIONS, (part.section for part in parts), strict=True)), space.origin
            )
            raise SpaceError(locate(resolved, error.key.split(".")), error.key, str(error)) from None

    def _count_tokens(self, config: Config) -> None:
        model = [
            value for name, value in config.model if name in ("source", "revision", "prefix", "max_tokens")
        ]
        if (key := repr([config.benchmark.data_key, model])) not in self._tokenized:
            self.token_warnings += token_warnings(config, self._datasets.load(config.benchmark))
            self._tokenized.add(key)

    def _check_init(self, config: Config) -> None:
        """Checks `model.init`. Before the data is downloaded, it can only check that the file is readable."""
        if self._datasets.is_at_hand(config.benchmark):
            Start(config, self._datasets.load(config.benchmark), seeds=[0])
        else:
            read_init_file(str(config.init))

    def _rehearse(self, config: Config, info: DatasetInfo) -> None:
        sections = [config.model_name, config.model.shared(), config.method_name, config.method.shared()]
        passes = [config.benchmark.input_shape(info), config.train.precision, trains_on_one(config, info)]
        key = repr([*sections, config.benchmark.scenario, *passes])
        if key not in self._rehearsed:
            rehearse(config, info)
            self._rehearsed.add(key)

    def _check_search(self, space: Section, config: Config, info: DatasetInfo) -> None:
        benchmark, search = config.benchmark, self._search
        tuned = next(tuned_axes(space), None)
        if tuned and not benchmark.validation:
            problem = f"is 0, but {tuned[0]} is tuned, and a search may look at validation data only"
            origin = locate(space, ["benchmark", "validation"])
            raise SpaceError(origin, "benchmark.validation", f"{problem}. Hold out some (0.1), or use a grid")
        if (tasks := search.tasks or benchmark.tasks) > benchmark.tasks:
            raise self._error("tasks", f"is {tasks}, but the benchmark has only {benchmark.tasks}. Use fewer")
        diagonal = any(
            each.options.evaluate == "current"
            for each in self._section_corners("train", space.entries["train"])
        )
        cell = TunedCell(config, info, tasks, diagonal)
        if tuned and (mistake := objective_problem(search, self._users_metrics, cell)):
            raise self._error("objective", mistake)

    def _error(self, key: str, problem: str) -> SpaceError:
        return SpaceError(locate(self._spec, ["search", key]), f"search.{key}", problem)


def _check_tuned_benchmark(space: Section, benchmarks: list[_Corner]) -> None:
    for key, value in benchmarks[0].options:
        if key not in _TUNABLE_IN_BENCHMARK and any(
            getattr(other.options, key) != value for other in benchmarks
        ):
            problem = (
                "cannot be tuned: the search would pick the easiest problem. Compare its values with a grid"
            )
            raise SpaceError(locate(space, ["benchmark", key]), f"benchmark.{key}", problem)


def _check_section(key: str, node: Node) -> _Corner:
    if not isinstance(node, Section):
        raise SpaceError(node.origin, key, f"takes keys with values. {section_advice(key, plain(node))}")
    name = node.entries.get("name", Value(DEFAULT_NAMES.get(key, ""), node.origin))
    if isinstance(name, Items):
        problem = f"takes one value, not a list. To compare them, write {{grid: {written(plain(name))}}}"
        raise SpaceError(name.origin, f"{key}.name", problem)
    try:
        options = options_class(key, str(plain(name)))
    except OptionError as error:
        raise SpaceError(name.origin, error.key, name_advice(key, plain(name)) or str(error)) from None
    return _Corner(
        node, str(plain(name)), checked(options, node, key, ["name"] if key in DEFAULT_NAMES else [])
    )
