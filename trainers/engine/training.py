"""The `train` section: how each task is learned."""

import math
from typing import Any, Literal, Self

from pydantic import field_validator, model_validator

from trainers.options import OptionError, Options, option


class Training(Options):
    optimizer: Literal["sgd", "adam"] = option("adam", "torch's SGD or Adam.")
    lr: float = option(1e-3, "The learning rate; 0.01 by default under SGD.", per_run=True, gt=0)
    momentum: float = option(0, "SGD's momentum. Adam ignores it.", per_run=True, ge=0, lt=1)
    weight_decay: float = option(0, "The L2 penalty, added to the gradient.", per_run=True, ge=0)
    batch_size: int = option(128, "Examples per step.", ge=1, le=10**6)
    epochs: int | None = option(None, "Passes over each task; 1 unless `steps` is given.", ge=1, le=10**6)
    steps: int | None = option(None, "Steps per task, instead of `epochs`.", ge=1, le=10**9)
    lr_decay: float = option(
        1, "Task t, from 0, uses max(lr · lr_decay^t, min_lr).", per_run=True, first_task=False, gt=0, le=1
    )
    min_lr: float = option(0, "The floor of the decaying rate.", per_run=True, ge=0)
    reset_optimizer: bool = option(
        False, "Forget momentum and Adam's moments at each new task.", first_task=False
    )
    eval_every: int | None = option(
        None, "Steps between the points of the learning curves.", null="off", ge=1
    )
    precision: Literal["fp32", "bf16"] = option("fp32", "Of the products in training. Weights stay fp32.")

    @model_validator(mode="before")
    @classmethod
    def _defaults_that_depend_on_others(cls, given: dict[str, Any]) -> dict[str, Any]:
        if given.get("epochs") is None and given.get("steps") is None:
            given = given | {"epochs": 1}
        return {"lr": 0.01} | given if given.get("optimizer") == "sgd" else given

    @field_validator("eval_every", mode="before")
    @classmethod
    def _off(cls, value: Any) -> Any:
        return None if value is False else value

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if self.epochs and self.steps:
            raise OptionError("train.steps", "`epochs` and `steps` both give a task's length. Remove one")
        return self

    def rate(self, task: int) -> float:
        return max(self.lr * self.lr_decay**task, self.min_lr)

    def steps_for(self, examples: int) -> int:
        return self.steps or (self.epochs or 1) * math.ceil(examples / self.batch_size)
