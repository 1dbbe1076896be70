"""The keys of the `benchmark` section, and what can be checked of them without the data."""

from collections.abc import Callable, Iterator
from itertools import combinations
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, get_args

from pydantic import PrivateAttr, StrictInt, ValidationInfo, WithJsonSchema, field_validator, model_validator

from trainers.config.options import OptionError, Options, option, unknown
from trainers.data.dataset import DataError, Label
from trainers.data.readers.choices import CalendarPeriod, TimeFormat
from trainers.data.readers.examples.labels import clean_group, clean_label
from trainers.data.readers.examples.timeline import FEWEST_ROWS
from trainers.problems import PROBLEMS, Problem, ProblemName
from trainers.records import Scenario

MOST_TASKS = 1000
TIME_KEYS = ("time", "period", "time_format")
ANSWER_KEYS = ("prompt", "answer")
# These keys say how to read a user's files.
OWN_DATA_KEYS = (
    "label",
    "group",
    "features",
    "categorical",
    "ignore",
    "text",
    "header",
    "quote",
    *TIME_KEYS,
    *ANSWER_KEYS,
)
READING_KEYS = (*OWN_DATA_KEYS, "duplicates", "problem")

_TRUTH = dict.fromkeys(["on", "yes", "true"], True) | dict.fromkeys(["off", "no", "false", "none"], False)
_PERIODS = "Use day, week, month, quarter or year, or a number of rows"
_AUGMENTATIONS = ("crop", "resized_crop", "flip", "brightness", "autoaugment", "cutout")
_STREAMS_OF_GROUPS = ("groups", "time", "datasets")

StreamName = Literal[
    "split", "permuted", "rotated", "nonstationary", "recordings", "groups", "time", "datasets"
]


def _spellings() -> Iterator[str]:
    """Yields each valid choice of augmentations, in the order in which they act."""
    for count in range(1, len(_AUGMENTATIONS)):
        for words in combinations(_AUGMENTATIONS, count):
            if words[:2] != ("crop", "resized_crop"):
                yield "+".join(words)


if TYPE_CHECKING:
    Augment = bool | str
else:  # so that the spec's schema lists them
    Augment = Literal[False, True, *_spellings()]


# A spec may give the words in any order. The pattern also refuses `crop` together with `resized_crop`.
_WORD = f" *({'|'.join(_AUGMENTATIONS)}) *"
_ANY_ORDER = WithJsonSchema(
    {"type": "string", "pattern": rf"^(?!(?=.*\bcrop).*resized_crop){_WORD}(\+{_WORD})*$"}
)


def augmentations_in(augment: bool | str) -> list[str]:
    return augment.split("+") if isinstance(augment, str) else ["crop", "flip"] * augment


class BenchmarkKeys(Options):
    dataset: str | list[str] = option(
        ...,
        "A dataset's name, a path, `hf:ID` or `module:function`. `stream: datasets` takes a list of them.",
    )
    problem: ProblemName = option(
        "classification", "What is learned: classification, regression, multilabel or generation."
    )
    stream: StreamName = option(
        ...,
        "How tasks are made: split, permuted, rotated, nonstationary, recordings, groups, time or datasets.",
    )
    scenario: Scenario = option(
        ...,
        "What the model is told at test time. `task`: each task has a head, and the task is told. "
        "`domain`: one head, and the label is the class's position in its task. `class`: one head "
        "over all classes so far. Time streams and problems without classes take `domain` by default. "
        "To predict numbers or several labels, set `problem` instead.",
    )
    tasks: int = option(
        ...,
        "The number of tasks, at most 1,000. By default there is a task for each group, period or listed "
        "dataset, or for each entry of a list in `classes_per_task`.",
        ge=1,
        le=MOST_TASKS,
    )
    classes_per_task: int | list[StrictInt] | None = option(
        None,
        "The number of classes in a task. By default a split stream divides them evenly, and other "
        "streams use all. In a split stream, a list such as `[50, 10, 10]` gives each task's count.",
    )
    base_classes: int | None = option(
        None,
        "The number of classes in the first task of a split stream. The other tasks share the rest "
        "evenly: 50 classes and then five tasks of 10 is `base_classes: 50, tasks: 6`.",
        ge=1,
    )
    class_order: Literal["natural", "shuffled", "numpy"] | list[int | str] = option(
        "natural",
        "The order of the classes, or a list of the labels to use. `numpy` shuffles them with "
        "`RandomState(seed).permutation`, so `seed: 1993` gives iCaRL's order.",
    )
    seed: int | None = option(
        None,
        "Fixes the permutations, the class order and the held-out examples. By default it is the run's seed.",
        ge=0,
    )
    validation: float = option(
        0.1,
        "The share of each class's training data that is held out for validation. A time stream holds "
        "out this share of each period instead.",
        ge=0,
        lt=1,
    )
    train_size: int | None = option(
        None,
        "The largest number of training examples in a task. The classes keep their proportions.",
        null="all",
        ge=1,
    )
    overlap: float = option(
        0, "The share of each task's training examples that is moved to the other tasks.", ge=0, lt=1
    )
    task_free: bool = option(False, "Hides the boundaries between tasks from the method.")
    pad: int = option(
        0,
        "Pads each side of an image with this many black pixels, before it is permuted or rotated.",
        ge=0,
        le=256,
    )
    augment: Augment = option(
        False,
        "Augments training images: `crop` or `resized_crop`, `flip`, `brightness`, `autoaugment` and "
        "`cutout`, joined by `+`. `true` is `crop+flip`.",
    )
    transform: str | None = option(
        None, "A `module:function` that changes each batch of training inputs, instead of `augment`."
    )
    normalize: bool | Literal["imagenet"] = option(
        False,
        "Standardises each channel or feature: `true` by the training data, `imagenet` by ImageNet's "
        "mean and deviation. Otherwise pixels lie in [0, 1].",
    )
    corruption: Literal["noise", "blur", "occlusion"] = option(
        "noise", "The corruption that grows in a nonstationary stream."
    )
    severity: float = option(1, "Scales the corruption of a nonstationary stream.", ge=0, le=100)
    image_size: int | None = option(
        None, "Resizes images to squares of this side, except those of an `.npz` file.", ge=1, le=4096
    )
    label: str | list[str] | None = option(
        None,
        "The label's column or array, or a list of columns for several targets. For nested folders, "
        "`outer` or `inner` names the level of the classes.",
    )
    group: str | None = option(
        None,
        "The column or array that gives each example's task in a groups stream.",
        coerce_numbers_to_str=True,
    )
    group_order: list[Label] | None = option(
        None, "The groups to use, in order. By default all groups, in ascending order."
    )
    shuffle: Literal["by_group", "together"] | None = option(
        None,
        "`by_group` shuffles each group of a groups stream by itself, so that the stream can grow. "
        "That is the default. `together` draws one shuffle of all groups.",
    )
    time: str | None = option(
        None,
        "The column of dates in a time stream. Without it, the rows are taken to be in time order.",
        coerce_numbers_to_str=True,
    )
    period: CalendarPeriod | StrictInt | None = option(
        None, "The length of a task in a time stream: a calendar period, or a number of rows."
    )
    time_format: TimeFormat | None = option(None, "How to read ambiguous dates, such as 01/02/2024.")
    features: list[str] | None = option(
        None, "The columns to use. By default, the numeric columns. `all` adds the columns of categories."
    )
    categorical: list[str] | None = option(
        None, "Columns that hold categories, even if their values are numbers."
    )
    ignore: list[str] | None = option(None, "Columns, arrays, files or folders to leave out.")
    text: str | None = option(
        None,
        "The column of texts, if the table has several. In generation, a column of plain text, of which "
        "every token is predicted.",
        coerce_numbers_to_str=True,
    )
    prompt: str | None = option(
        None, "In generation, the column of prompts; by default `prompt`.", coerce_numbers_to_str=True
    )
    answer: str | None = option(
        None, "In generation, the column of answers; by default `answer`.", coerce_numbers_to_str=True
    )
    header: bool | None = option(
        None,
        "Whether the first line of a CSV or TSV file names its columns, which is the default. Without "
        "a header, columns are numbered from 0.",
    )
    quote: Literal['"', "'", "none"] | None = option(
        None,
        'The character that encloses cells of a CSV or TSV file; by default `"`. `none` reads quotes '
        "as ordinary text.",
    )
    duplicates: Literal["keep", "drop"] | None = option(
        None,
        "What to do with test examples that are also training examples. By default they are kept, but "
        "the data is refused if they exceed 1% of the test examples.",
    )
    _takes_all_groups: bool = PrivateAttr(default=False)

    def written(self) -> dict[str, Any]:
        """Returns the settings. Newer keys are left out if unset, so that stored runs still compare equal."""
        unset = {
            key
            for key in (
                "categorical",
                "header",
                "quote",
                "duplicates",
                "shuffle",
                "transform",
                *TIME_KEYS,
                *ANSWER_KEYS,
            )
            if getattr(self, key) is None
        }
        unset |= set() if self.names_its_problem else {"problem"}
        return {key: value for key, value in super().written().items() if key not in unset}

    @property
    def dataset_name(self) -> str:
        """`dataset` as one string, even if it is a list."""
        return self.dataset if isinstance(self.dataset, str) else " + ".join(self.dataset)

    @property
    def problem_class(self) -> type[Problem]:
        return PROBLEMS[self.problem]

    @property
    def has_groups(self) -> bool:
        """Whether each task is a group of the dataset. Periods and joined datasets count as groups."""
        return self.stream in _STREAMS_OF_GROUPS

    @property
    def keeps_groups_apart(self) -> bool:
        """Whether a task's examples, their order and their numbers are the same whatever groups follow."""
        return self.stream in ("time", "datasets") or self.shuffle == "by_group"

    @property
    def names_its_problem(self) -> bool:
        return "problem" in self.model_fields_set

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.label,) if isinstance(self.label, str) and self.label else tuple(self.label or ())

    @model_validator(mode="before")
    @classmethod
    def _default_scenario(cls, given: Any) -> Any:
        if not isinstance(given, dict) or given.get("scenario") is not None:
            return given
        problem = PROBLEMS.get(str(given.get("problem")))
        default = "domain" if given.get("stream") == "time" else problem and problem.default_scenario
        return given | {"scenario": default} if default else given

    @model_validator(mode="after")
    def _has_the_columns_of_its_problem(self) -> Self:
        given = [key for key in ANSWER_KEYS if getattr(self, key)]
        if given and not self.problem_class.generates:
            raise OptionError(f"benchmark.{given[0]}", "is for `problem: generation`. Set that, or remove it")
        if not self.problem_class.generates:
            return self
        if self.scenario == "task":
            raise OptionError(
                "benchmark.scenario", "a language model has one head for all tasks. Use `domain`"
            )
        if given and self.text:
            problem = "is for plain text, of which every token is predicted"
            raise OptionError("benchmark.text", f"{problem}. Remove it, or remove `{given[0]}`")
        for key in (key for key in ("label", "features", "categorical", "image_size") if getattr(self, key)):
            advice = "Name its columns with `prompt` and `answer`, or with `text`"
            raise OptionError(f"benchmark.{key}", f"has no meaning for generation. {advice}")
        return self

    @model_validator(mode="after")
    def _suits_its_problem(self) -> Self:
        if self.problem_class.has_classes:
            if self.labels[1:]:
                problem = "lists several columns, but classification has one label"
                raise OptionError("benchmark.label", f"{problem}. Set `problem` to multilabel or regression")
            return self
        advice = {
            "scenario": self.scenario not in self.problem_class.scenarios
            and f"Use `{'` or `'.join(reversed(self.problem_class.scenarios))}`",
            "stream": self.stream == "split" and "Use `groups`, with a column that tells each row's task",
            "classes_per_task": self.classes_per_task not in (None, 1) and "Remove it",
            "base_classes": self.base_classes and "Remove it",
            "class_order": self.class_order != "natural" and "Remove it",
            "overlap": self.overlap and "Remove it",
        }
        for key in (key for key, text in advice.items() if text):
            problem = f"`{getattr(self, key)}` needs classes, and {self.problem} has none"
            raise OptionError(f"benchmark.{key}", f"{problem}. {advice[key]}")
        return self

    @model_validator(mode="wrap")
    @classmethod
    def _groups_count_the_tasks(cls, given: Any, validate: Callable[[Any], Self]) -> Self:
        """Sets `tasks` to its maximum in a stream of groups, until the data says how many there are."""
        has_groups = isinstance(given, dict) and given.get("stream") in _STREAMS_OF_GROUPS
        if not has_groups or given.get("tasks") is not None:
            return validate(given)
        benchmark = validate(given | {"tasks": MOST_TASKS})
        benchmark._takes_all_groups = True
        return benchmark

    @model_validator(mode="after")
    def _groups_need_their_stream(self) -> Self:
        for key in ("group", "group_order", "shuffle"):
            if getattr(self, key) and self.stream != "groups":
                raise OptionError(
                    f"benchmark.{key}",
                    f"has no meaning in a {self.stream} stream. For a task per group, use `stream: groups`; "
                    "to leave a column out, `ignore`",
                )
        return self

    @model_validator(mode="after")
    def _a_list_of_datasets_is_a_stream(self) -> Self:
        if self.stream == "datasets" and (isinstance(self.dataset, str) or len(self.dataset) < 2):
            problem = "`stream: datasets` takes a list of two or more, as in [mnist, fashion_mnist]"
            raise OptionError("benchmark.dataset", problem)
        if self.stream != "datasets" and isinstance(self.dataset, list):
            raise OptionError(
                "benchmark.dataset",
                f"takes one value, not a list. To compare them, write {{grid: [{', '.join(self.dataset)}]}}. "
                "For a task for each, use `stream: datasets`. For the parts of one dataset, such as train "
                "and test, give their folder",
            )
        return self

    @model_validator(mode="after")
    def _one_way_to_augment(self) -> Self:
        if self.transform is not None and ":" not in self.transform:
            problem = f"takes module:function, as in my_module:jitter, and not `{self.transform}`"
            raise OptionError("benchmark.transform", f"{problem}. For crops and flips, use `augment`")
        if self.transform and self.augment:
            raise OptionError("benchmark.transform", "acts in the place of `augment`. Remove one of the two")
        return self

    @field_validator("dataset", mode="before", json_schema_input_type=str | float | list[str])
    @classmethod
    def _dataset_names(cls, value: Any) -> Any:
        names = value if isinstance(value, list) else [value]
        if not all(type(name) in (str, int, float) and str(name) for name in names):
            raise ValueError("takes a dataset's name or a path")
        return _distinct_names(names, lambda name, _: str(name)) if names is value else str(value)

    @model_validator(mode="after")
    def _time_needs_its_keys(self) -> Self:
        if self.stream != "time":
            for key in (key for key in TIME_KEYS if getattr(self, key)):
                problem = f"has no meaning in a {self.stream} stream"
                raise OptionError(f"benchmark.{key}", f"{problem}. For a task per period, use `stream: time`")
        elif not self.period:
            raise OptionError("benchmark.period", f"is needed by `stream: time`. {_PERIODS}")
        elif not self.time and (self.time_format or isinstance(self.period, str)):
            need = "`time_format`" if self.time_format else f"`period: {self.period}`"
            advice = "Name the column of dates. Without one, `period` is a number of rows"
            raise OptionError("benchmark.time", f"is needed by {need}. {advice}")
        return self

    @field_validator("period", mode="before")
    @classmethod
    def _known_period(cls, value: Any) -> Any:
        if type(value) is int:
            if value < FEWEST_ROWS:
                raise ValueError(f"counts rows, of which a task needs at least {FEWEST_ROWS}. {_PERIODS}")
        elif value is not None and value not in get_args(CalendarPeriod):
            raise ValueError(f"`{value}` is no period. {_PERIODS}")
        return value

    @model_validator(mode="before")
    @classmethod
    def _a_list_counts_the_tasks(cls, given: Any) -> Any:
        counts = given.get("classes_per_task") if isinstance(given, dict) else None
        return {"tasks": len(counts) or 1} | given if isinstance(counts, list) else given

    @field_validator("augment", mode="before", json_schema_input_type=Augment | Annotated[str, _ANY_ORDER])
    @classmethod
    def _augmentations(cls, value: Any) -> Any:
        """Normalises the spelling of `augment`, so that equal settings make one cell."""
        if not isinstance(value, str):
            return value
        if value.lower() in _TRUTH:
            return _TRUTH[value.lower()]
        words = {word.strip() for word in value.split("+")}
        if unknown_words := words - set(_AUGMENTATIONS):
            raise ValueError(unknown("value", min(unknown_words), ["true", "false", *_AUGMENTATIONS]))
        if {"crop", "resized_crop"} <= words:
            raise ValueError("takes `crop` or `resized_crop`, not both")
        return words == {"crop", "flip"} or "+".join(word for word in _AUGMENTATIONS if word in words)

    @field_validator("normalize", mode="before")
    @classmethod
    def _known_moments(cls, value: Any) -> Any:
        if isinstance(value, str) and len(value) > 1 and value.lower() not in _TRUTH:
            if value.lower() != "imagenet":
                raise ValueError(unknown("value", value, ["true", "false", "imagenet"]))
            return "imagenet"
        return value

    @field_validator("quote", mode="before")
    @classmethod
    def _no_quote(cls, value: Any) -> Any:
        return (
            "none"
            if str(value).lower() in ("none", "false", "off", "no", "") and value is not None
            else value
        )

    @field_validator("classes_per_task", mode="before")
    @classmethod
    def _counts(cls, value: Any) -> Any:
        if isinstance(value, list) and not (value and all(type(count) is int for count in value)):
            raise ValueError("a list holds each task's number of classes, as in [50, 10, 10]")
        return value

    @field_validator("classes_per_task")
    @classmethod
    def _no_task_without_classes(cls, value: int | list[int] | None) -> Any:
        if value is not None and (fewest := min(value) if isinstance(value, list) else value) < 1:
            raise ValueError(f"{fewest} is out of range. It must be at least 1")
        return value

    @field_validator("class_order", mode="before")
    @classmethod
    def _labels(cls, value: Any) -> Any:
        if not isinstance(value, list):
            return value
        if any(isinstance(entry, list) for entry in value):
            raise ValueError("takes one flat list of classes. Give each task's count in classes_per_task")
        if len(labels := _distinct_names(value, clean_label)) < 2:
            raise ValueError("a list names the classes in their order, and needs at least two")
        return labels

    @field_validator("group_order", mode="before", json_schema_input_type=list[str | float] | None)
    @classmethod
    def _groups(cls, value: Any) -> Any:
        if value is not None and not (isinstance(value, list) and value):
            raise ValueError("takes a list of groups, as in [2021, 2019]. Leave it out to use all, in order")
        return value and _distinct_names(value, clean_group)

    @field_validator("label", mode="before", json_schema_input_type=list[str | float] | str | float | None)
    @classmethod
    def _label_columns(cls, value: Any) -> Any:
        if value is None:
            return None
        names = value if isinstance(value, list) else [value]
        if not names or not all(type(name) in (str, int, float) for name in names):
            raise ValueError("takes a column's name or a list of names, as in [price, demand]")
        return _distinct_names(names, lambda name, _: str(name)) if names[1:] else str(names[0])

    @field_validator(
        "features",
        "categorical",
        "ignore",
        mode="before",
        json_schema_input_type=list[str | float] | str | None,
    )
    @classmethod
    def _columns(cls, value: Any, info: ValidationInfo) -> Any:
        if value is None:
            return None
        names = value if isinstance(value, list) else [value]
        if not all(isinstance(name, str | int | float) for name in names):
            raise ValueError("takes a list of columns, as in [age, height]")
        if not names and info.field_name == "features":
            raise ValueError("is empty. List at least one column, or write `all`")
        return _distinct_names(names, lambda name, _: str(name))


def _distinct_names(entries: list[Any], clean: Callable[[Any, str], Label]) -> list[Label]:
    try:
        names = [clean(entry, f"entry {place + 1}") for place, entry in enumerate(entries)]
    except DataError as error:
        raise ValueError(str(error).rstrip(".")) from None
    if len(set(names)) < len(names):
        raise ValueError(f"{max(names, key=names.count)} appears twice. Remove one")
    return names
