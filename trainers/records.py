"""What training yields for a run, as plain JSON values."""

from typing import Literal, NotRequired, TypedDict

Split = Literal["train", "val", "test"]
Scenario = Literal["task", "domain", "class"]

RESTRAINT = "penalty restraint"  # the log of how much of the weights' movement a penalty held back in a task

# A metric's value on each task; None where it is undefined.
Row = list[float | None]


class CurvePoint(TypedDict):
    step: int  # counted from the start of the first task
    task: int  # the task being learned
    accuracy: Row
    metrics: NotRequired[dict[str, Row]]  # the first metric of a problem that has no accuracy


class UsersMetric(TypedDict):
    source: str  # `module:name`
    higher_is_better: bool


class Sample(TypedDict):
    """What a language model answered to one test example. Long texts are cut."""

    task: int  # the example's task
    tasks_learned: int  # the number of tasks that the model had learned when it answered
    prompt: str
    expected: str
    given: str


class Scores(TypedDict):
    matrix: list[Row]  # accuracies, with a row for each task learned, even if all are None
    initial: Row
    chance: list[float]  # the accuracy of guessing by each task's class shares
    curve: list[CurvePoint] | None
    # Records of ledger format 1 lack these.
    sizes: NotRequired[list[int]]  # the number of examples in each task
    task_aware: NotRequired[Row]  # after each task: the mean accuracy so far, if the task were told
    # The matrix of each metric but accuracy. A row is empty if the metric was not measured after that task.
    matrices: NotRequired[dict[str, list[Row]]]
    users_metrics: NotRequired[dict[str, UsersMetric]]  # by the names of their matrices
    current_only: NotRequired[bool]  # each row was measured on its own task alone
    # By metric: the rows that lack the next task, as the run went on without measuring that metric.
    lacks_next: NotRequired[dict[str, list[int]]]
    # Only in generation: each metric's row before any training, and a few answers after each task.
    initials: NotRequired[dict[str, Row]]
    samples: NotRequired[list[Sample]]


class LogPoint(TypedDict):
    step: int  # the last step of those averaged, counted as in a learning curve
    value: float | None  # None where it is not finite


class AsChosen(TypedDict):
    """What the search saw of a run, before the run went on to a longer stream."""

    val: Scores | None
    costs: dict[str, float]


class Record(TypedDict):
    val: Scores | None
    test: Scores
    diverged_in: int | None  # the task in which the run stopped being finite
    seconds: float
    stored_bytes: int
    # Runs that began under an earlier release lack these two.
    flops: NotRequired[int]  # the operations of its training so far, as if it were alone
    trained_parameters: NotRequired[int]  # the most that one phase of a task has moved
    flops_by_task: NotRequired[list[int]]  # under `train.flops`
    task_ends: NotRequired[list[int]]  # the step at which each task ended, counted as a learning curve's
    logs: NotRequired[dict[str, list[LogPoint]]]  # `loss`, and what the method logs; not in ledger format 1
    groups: NotRequired[list[int | str]]  # each task's group name, in a `groups` stream
    went_on: NotRequired[list[int]]  # the number of tasks learned at each point where the stream grew
    as_chosen: NotRequired[AsChosen]
    largest_class: NotRequired[float]  # the largest class's share of the training examples
