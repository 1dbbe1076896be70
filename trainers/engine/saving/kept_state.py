"""The state that a finished run has kept, and whether it fits a longer stream."""

from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor

from trainers.data.dataset import Dataset, Label
from trainers.engine.config import Config, Run, heads_for
from trainers.engine.continuing import Horizon, relearns_last_task
from trainers.engine.growth import unit_places
from trainers.engine.plain.method import PlainAdapter
from trainers.engine.python_state import is_users_code
from trainers.files import tensor_file
from trainers.records import Record


@dataclass(frozen=True)
class KeptState:
    """A checkpoint between two tasks, which also describes the stream that it was trained on."""

    tensors: dict[str, Tensor]
    manifest: dict[str, Any]

    @classmethod
    def read(cls, content: bytes) -> Self | None:
        """Reads a kept state. Returns None if the file is damaged."""
        try:
            return cls(*tensor_file.read(content))
        except tensor_file.DamagedFile:
            return None

    @property
    def horizon(self) -> Horizon:
        return Horizon(**self.manifest["horizon"])

    @property
    def record(self) -> Record:
        record: Record = self.manifest["record"]
        return record

    def obstacle(self, run: Run, dataset: Dataset) -> str | None:
        """Returns why this state does not fit the run's stream, or None. `History` compares the examples."""
        then, now = self.horizon, Horizon.of(run, dataset)
        if now.tasks < then.tasks:
            return f"its stream had {then.tasks} tasks, and now has only {now.tasks}"
        for task, (old, new) in enumerate(zip(then.groups, now.groups, strict=False)):
            if str(old) != str(new):
                can_be_ordered = not dataset.info.timed and str(old) in map(str, dataset.info.groups)
                advice = ". List the old groups first in benchmark.group_order" * can_be_ordered
                return f"task {task} was `{old}`, and would now be `{new}`{advice}"
        for task, (before, after) in enumerate(zip(then.labels, now.labels, strict=False)):
            if not ({*map(str, before)} <= {*map(str, after)} if now.groups else before == after):
                change = f"had the classes {_listed(before)}, and would now have {_listed(after)}"
                return f"task {task} {change}" + ". Set benchmark.classes_per_task" * (not now.groups)
        if then.shape != now.shape:
            hint = ". `sweeper validate` shows how each column is now read" * bool(
                dataset.info.column_encoding
            )
            return f"an input had the shape {then.shape}, and now has {now.shape}{hint}"
        return _obstacle_to_growth(then, now, run.config, dataset)

    def has_other_moments(self, run: Run, dataset: Dataset) -> bool:
        pairs = zip(self.horizon.moments, Horizon.of(run, dataset).moments, strict=True)
        return any(list(then or ()) != list(now or ()) for then, now in pairs)

    def serves(self, run: Run, unchanged: int) -> bool:
        """Returns whether a fresh run would reach this state, given the number of `unchanged` tasks."""
        learned = len(self.record["test"]["matrix"])
        is_followed = learned == self.horizon.tasks < run.config.benchmark.tasks
        return learned <= unchanged and not (is_followed and relearns_last_task(run.config))

    def checkpoint(self, record: Record, unchanged: int) -> bytes:
        """Returns the checkpoint from which the run goes on."""
        return tensor_file.write(self.tensors, self.manifest | {"record": record, "unchanged": unchanged})


def _obstacle_to_growth(then: Horizon, now: Horizon, config: Config, dataset: Dataset) -> str | None:
    heads, method = heads_for(config.benchmark, dataset.info), config.method_class
    places = unit_places(then.labels, now.labels, heads)
    if places == list(range(heads.units)):
        return None
    if len(places) == heads.units:  # a fresh run would draw different initial weights for each class
        return (
            "its classes would come in another order. List them in their old order in benchmark.class_order"
        )
    growth = f"the output layer must grow from {len(places)} to {heads.units} units"
    if issubclass(method, PlainAdapter):
        return f"{growth}, and a plain method's model is its own"
    if ":" in config.train.optimizer and not config.train.reset_optimizer:
        return f"{growth}, and the state of {config.train.optimizer} cannot grow with it"
    if (method.needs_units_in_place or is_users_code(method)) and places != list(range(len(places))):
        advice = ". List the old classes first in benchmark.class_order" * (heads.scenario == "domain")
        return f"{growth}, and the state of {config.method_name} cannot follow old units that move{advice}"
    return None


def _listed(labels: list[Label]) -> str:
    return ", ".join(map(str, labels[:6])) + ", ..." * bool(labels[6:])
