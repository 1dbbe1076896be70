"""The parts of a spec that concern the sweep as a whole, and so cannot be axes."""

import math
import re
import unicodedata
from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StrictInt, field_validator, model_validator

from sweeper.spec.metric_names import OBJECTIVES, check_metrics, check_objectives, needed_by
from trainers import OptionError, Options, option

DEFAULT_TRIALS = 16
MOST_RUNS = 100_000

Phase = Literal["search", "race", "confirm"]


def check_name(name: str) -> str:
    """Checks a sweep's name, which is also the name of its folder in the home."""
    name = unicodedata.normalize("NFC", name)
    if name.startswith(".") or re.search(r"[/\\\x00-\x1f]", name):
        raise ValueError(
            f"{name!r} would not be a folder of its own in the home. Use no slash and no leading dot"
        )
    if not name or name != name.strip() or len(name.encode(errors="replace")) > 200:
        raise ValueError("must have 1 to 200 bytes, and no space at either end")
    if name.lower().startswith("mlflow.db"):
        raise ValueError("is taken by MLflow's files in the home. Choose another")
    return name


def _text(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) and not isinstance(value, bool) else value


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | dict) else [value]


def _distinct(values: list[Any]) -> list[Any]:
    if repeated := [value for value, count in Counter(values).items() if count > 1]:
        raise ValueError(f"{repeated[0]} appears twice. Remove one")
    return values


Name = Annotated[str, BeforeValidator(_text), AfterValidator(check_name)]
Label = Annotated[str, BeforeValidator(_text), Field(min_length=1)]
SeedList = Annotated[
    list[Annotated[StrictInt, Field(ge=0, lt=2**63)]], Field(min_length=1), AfterValidator(_distinct)
]


Objective = Annotated[str, Field(examples=OBJECTIVES)]
Objectives = Annotated[
    list[Objective],
    Field(min_length=1),
    BeforeValidator(_listed, json_schema_input_type=Objective | list[Objective]),
    AfterValidator(_distinct),
]


class Race(Options):
    top: int = option(4, "How many of a cell's best trials get more seeds.", ge=2, le=MOST_RUNS)
    seeds: int = option(5, "How many more seeds each of these trials gets.", ge=1, le=1000)


def _dotted(point: Any, prefix: str = "") -> Any:
    """Flattens nested keys: {train: {lr: 0.1}} becomes {train.lr: 0.1}."""
    if not isinstance(point, dict):
        return point
    parts = (
        _dotted(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
        for key, value in point.items()
    )
    return {key: value for part in parts for key, value in part.items()}


Start = Annotated[dict[str, Any], BeforeValidator(_dotted), Field(min_length=1)]
Keys = Annotated[
    list[str], BeforeValidator(_listed, json_schema_input_type=str | list[str]), AfterValidator(_distinct)
]


class Search(Options):
    trials: int | None = option(
        None, f"Trials per cell. By default all points of a finite space, else {DEFAULT_TRIALS}.", ge=1
    )
    sampler: Literal["tpe", "gp", "random", "qmc", "nsga2"] = option(
        "tpe", "How Optuna chooses the next trials."
    )
    objective: Objectives = option(
        "acc",
        "The validation result that picks each cell's winner: any summary of a metric, or a cost. A "
        "list asks for a Pareto front. By default it is the problem's first metric. With `seconds`, "
        "each run trains and is timed alone.",
    )
    seed: int = option(0, "The sampler's seed.", ge=0)
    pruner: Literal["none", "median", "halving"] = option("none", "Stops poor trials between tasks.")
    start: list[Start] = option([], "Points to try first, as in `[{train.lr: 0.1}]`.", max_length=1000)
    retune: Keys = option([], "Tuned keys that are chosen anew at each task, as in `[method.beta]`.")
    race: Race | None = option(
        None, "Gives each cell's best trials more seeds before a winner is chosen. `true` takes the defaults."
    )
    confirm: int = option(
        0,
        "The number of fresh seeds on which each winner is rerun. With `tasks` or `dataset`, 0 means "
        "as many as `seeds`.",
        ge=0,
        le=MOST_RUNS,
    )
    tasks: int | None = option(None, "Tunes on only this many tasks, and confirms on all.", ge=1)
    dataset: str | None = option(
        None, "Tunes on this dataset, and confirms on the benchmark's.", min_length=1
    )
    timeout: float | None = option(
        None,
        "After this many seconds, a command starts no further pack. Running it again continues.",
        null="none",
        gt=0,
    )

    @field_validator("pruner", mode="before")
    @classmethod
    def _null_is_none(cls, value: Any) -> Any:
        return "none" if value is None else value

    @field_validator("race", mode="before")
    @classmethod
    def _true_is_the_usual_race(cls, value: Any) -> Any:
        return {} if value is True else None if value is False else value

    @model_validator(mode="after")
    def _a_race_has_one_objective(self) -> Self:
        if self.race and self.objective[1:]:
            raise OptionError(".race", "picks one winner, where several objectives ask for a front. Give one")
        return self


def first_round(budget: int) -> int:
    """Returns how many trials are drawn before a sampler, or the median pruner, has any results."""
    return min(max(4, budget // 4), 32)


def first_stop(tasks: int) -> int:
    """Returns when a pruner first judges: after a fifth of the tasks, and at least two, to see forgetting."""
    return max(2, math.ceil(tasks / 5))


class Resources(Options):
    cpus: float | None = option(
        None,
        "CPUs per worker. `auto` is 1, or up to 4 if there are far fewer runs than cores. With more "
        "than 1, torch's threads replace sweeper's kernels.",
        null="auto",
        ge=0.01,
    )
    gpus: float | None = option(
        None,
        "GPUs per worker. `auto` is 1 if the cluster has any. A fraction shares a GPU; few sweeps need it.",
        null="auto",
        ge=0,
        le=1,
    )
    workers: int | None = option(None, "The largest number of workers at once.", null="auto", ge=1)
    pack: int | None = option(None, "The largest number of runs in a pack.", null="auto", ge=1)
    checkpoint_every: float = option(
        30,
        "Seconds between checkpoints. Within a task they are at least a second apart, and take at "
        "most a tenth of the time.",
        ge=0,
    )
    retries: int = option(2, "How often a segment is tried again after its worker died or hung.", ge=0)
    patience: float | None = option(
        1800,
        "Seconds without a step or a batch after which a worker counts as hung. A warning comes after "
        "half of that, or after two minutes if that is sooner.",
        null="none",
        ge=1,
    )


class Settings(Options):
    name: Name = option(
        ...,
        "Names the sweep's folder and its MLflow experiment; the file's name by default. It has no "
        "slash and no leading dot.",
    )
    seeds: SeedList = option([0], "Each trial is run once with each seed.")
    metrics: Annotated[Keys, AfterValidator(check_metrics)] = option(
        [], 'Metrics to measure besides those that the problem always has, as in `[auroc, "mine:top2"]`.'
    )
    keep: Literal["last", "tasks"] = option(
        "last", "Which of the winners' weights are kept: those after the last task, or after every task."
    )
    names: dict[Label, Label] = option(
        {},
        "What tables and figures call a benchmark, an axis or a value, as in `{split mnist: S-MNIST, "
        "ewc: EWC}`.",
    )
    search: Search = option({}, "How tuned axes are searched.")
    resources: Resources = option({}, "The workers and their resources.")

    @model_validator(mode="after")
    def _the_objectives_are_known(self) -> Self:
        check_objectives(self.search.objective, self.metrics)
        return self

    @property
    def all_metrics(self) -> list[str]:
        """The metrics that the spec lists, and those that its objectives need."""
        return list(dict.fromkeys([*self.metrics, *needed_by(self.search.objective)]))


class VariantSettings(Options):
    label: Label = option(..., "The variant's name in tables.")
    seeds: SeedList | None = option(None, "Replaces the sweep's seeds.")
