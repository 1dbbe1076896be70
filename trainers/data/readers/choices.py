"""What a spec says about reading the user's own files."""

from dataclasses import dataclass
from typing import Literal

from trainers.data.dataset import Label
from trainers.problems import PROBLEMS, ProblemName

CalendarPeriod = Literal["day", "week", "month", "quarter", "year"]
Period = CalendarPeriod | int  # a number counts rows
TimeFormat = Literal["dmy", "mdy", "ymd", "serial", "unix"]


@dataclass(frozen=True)
class Choices:
    """The `benchmark` keys that say how to read the files."""

    labels: tuple[str, ...] = ()  # `label`, which may be a list
    group: str | None = None
    features: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    grouped: bool = False  # `stream: groups`
    text: str | None = None
    header: bool | None = None  # None means true, unless the first line looks like an example
    quote: str | None = None  # None means `"`, unless a quoted cell seems to hold whole rows
    # None means classification, unless the labels do not look like classes.
    problem: ProblemName | None = None
    period: Period | None = None  # set exactly if the stream is `time`
    time: str | None = None
    time_format: TimeFormat | None = None
    validation: float = 0  # a time stream's validation share, which is chosen as the data is read
    all_features: bool = False  # `features: all`, which leaves `features` empty
    categorical: tuple[str, ...] = ()
    group_order: tuple[Label, ...] = ()
    prompt: str | None = None
    answer: str | None = None

    @property
    def named_columns(self) -> set[str | None]:
        """The columns to which the spec gives a role, by name or by default."""
        has_prompts = self.generates and not self.text
        return {
            *self.labels,
            self.group,
            self.time,
            self.text,
            *((self.prompt or "prompt", self.answer or "answer") if has_prompts else ()),
            *self.features,
            *self.categorical,
            *self.ignore,
        }

    @property
    def label(self) -> str | None:
        """The first label column, for problems that have only one."""
        return self.labels[0] if self.labels else None

    @property
    def fewest_columns(self) -> int:
        """The number of columns that a table needs. Only plain text needs no label or answer."""
        return 1 if self.generates and self.text else 2

    @property
    def has_classes(self) -> bool:
        return PROBLEMS[self.problem or "classification"].has_classes

    @property
    def generates(self) -> bool:
        return PROBLEMS[self.problem or "classification"].generates
