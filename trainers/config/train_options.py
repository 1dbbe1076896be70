"""The `train` section: how each task is learned."""

import math
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictInt, field_validator, model_validator

from trainers.config.options import OptionError, Options, option, unknown

_OPTIMIZERS = ("sgd", "adam", "adamw")
# An optimizer given as `module:Class` gets each of these keys that it has a parameter for.
PASSED_KEYS = ("lr", "weight_decay", "momentum", "nesterov", "betas", "eps")
_LENGTHS = ("epochs", "steps", "flops")  # the ways to give a task's length


class TaskOptions(Options):
    """The settings that may differ in the first task, and in a method's own phases."""

    optimizer: str = option(
        "adam",
        "`sgd`, `adam` or `adamw`; or any optimizer as `module:Class`, such as `torch.optim:RMSprop`.",
        examples=[*_OPTIMIZERS],
    )
    optimizer_options: dict[str, Any] = option(
        {}, "Extra keyword arguments for an optimizer given as `module:Class`."
    )
    lr: float = option(1e-3, "The learning rate. Under SGD the default is 0.01.", per_run=True, gt=0)
    momentum: float = option(0, "SGD's momentum. Adam ignores it.", per_run=True, ge=0, lt=1)
    nesterov: bool = option(False, "Uses Nesterov's form of SGD's momentum.")
    betas: list[Annotated[float, Field(ge=0, lt=1)]] | None = option(
        None, "The two decay rates of Adam and AdamW; by default `[0.9, 0.999]`.", min_length=2, max_length=2
    )
    eps: float | None = option(None, "The term in the denominator of Adam and AdamW; by default 1e-8.", gt=0)
    weight_decay: float = option(
        0,
        "An L2 penalty that is added to the gradient. Under AdamW it is decoupled, and the default is 0.01.",
        per_run=True,
        ge=0,
    )
    clip_norm: float | None = option(
        None,
        "Clips the whole gradient to this norm. The gradient includes a method's penalties and added parts, "
        "but not weight decay.",
        per_run=True,
        null="none",
        gt=0,
    )
    backbone_lr: float = option(1, "The backbone's learning rate, as a factor of `lr`.", per_run=True, ge=0)
    batch_size: int = option(128, "Examples per step. An epoch ends with a short batch.", ge=1, le=10**6)
    epochs: int | None = option(
        None, "Passes over each task; 1 unless `steps` or `flops` is given.", ge=1, le=10**6
    )
    steps: int | None = option(None, "Steps per task, instead of `epochs`.", ge=1, le=10**9)
    flops: float | None = option(
        None,
        "A budget of floating-point operations per task, such as `1e12`, instead of `epochs` or `steps`.",
        ge=1,
        le=1e21,
    )
    schedule: Literal["constant", "cosine", "quarter_cosine", "restarts", "multistep"] = option(
        "constant",
        "The learning-rate schedule within a task. `cosine` falls to 0. `quarter_cosine` is CODA-Prompt's "
        "schedule, which stays high for longer and changes once an epoch. `restarts` repeats the cosine "
        "over 1, 2, 4, … epochs. `multistep` needs `milestones`.",
    )
    milestones: list[Annotated[StrictInt, Field(ge=1)]] = option(
        [],
        "The epochs after which `multistep` multiplies the rate by `gamma`. Under `steps` or `flops` "
        "they count steps.",
    )
    gamma: float = option(0.1, "The factor by which `multistep` multiplies the rate.", per_run=True, gt=0)
    warmup: float = option(
        0,
        "The number of epochs in which the rate rises linearly at the start of a task. Under `steps` or "
        "`flops` it counts steps. A cosine begins after the warm-up, but milestones count from the start.",
        ge=0,
    )

    @field_validator("optimizer")
    @classmethod
    def _known_optimizer(cls, name: str) -> str:
        if name not in _OPTIMIZERS and ":" not in name:
            raise ValueError(
                unknown("value", name, [*_OPTIMIZERS, "module:Class, as in torch.optim:RMSprop"])
            )
        return name

    @field_validator("optimizer_options")
    @classmethod
    def _refuse_train_keys(cls, options: dict[str, Any]) -> dict[str, Any]:
        for key in (key for key in PASSED_KEYS if key in options):
            raise ValueError(f"`{key}` is a key of `train` itself. Write it as train.{key}")
        return options

    @property
    def names_an_optimizer_class(self) -> bool:
        return self.optimizer not in _OPTIMIZERS

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        given = [key for key in _LENGTHS if getattr(self, key)]
        if given[1:]:
            problem = f"`{given[0]}` and `{given[1]}` both give a task's length. Remove one"
            raise OptionError(f"train.{given[1]}", problem)
        return self

    def given(self) -> dict[str, Any]:
        return {key: value for key, value in self if key in self.model_fields_set}

    def steps_for(self, examples: int) -> int:
        return self.steps or (self.epochs or 1) * math.ceil(examples / self.batch_size)

    def rate_factor(self, step: int, examples: int) -> float:
        """Returns the schedule's factor on the learning rate at a step, from 0, of a task of this size."""
        epoch = math.ceil(examples / self.batch_size)
        unit = 1 if self.steps else epoch
        warmup = round(self.warmup * unit)
        if self.schedule == "multistep":
            drops = sum(step >= milestone * unit for milestone in self.milestones)
            return self.gamma**drops * min((step + 1) / max(warmup, 1), 1)
        if step < warmup:
            return (step + 1) / warmup
        if self.schedule == "constant":
            return 1
        done, period = step - warmup, self.steps_for(examples) - warmup
        if self.schedule == "quarter_cosine":  # as in its authors' code, it begins to fall one epoch late
            return math.cos(0.495 * math.pi * max(done // unit - 1, 0) / max(period / unit - 1, 1))
        if self.schedule == "restarts":
            period = epoch << (done // epoch + 1).bit_length() - 1
            done -= period - epoch
        return (1 + math.cos(math.pi * done / period)) / 2

    @property
    def is_scheduled(self) -> bool:
        return self.schedule != "constant" or self.warmup > 0


class TrainOptions(TaskOptions):
    lr_decay: float = option(
        1,
        "Task t, counted from 0, starts at the rate max(lr · lr_decay^t, min_lr).",
        per_run=True,
        first_task=False,
        gt=0,
        le=1,
    )
    min_lr: float = option(0, "The lowest rate that `lr_decay` can reach.", per_run=True, ge=0)
    reset_optimizer: bool = option(
        False, "Resets momentum and Adam's moments at each new task.", first_task=False
    )
    first_task: TaskOptions = option(
        {}, "Overrides keys for the first task. It takes any key from `optimizer` to `warmup`."
    )
    outputs: Literal["seen", "all"] | None = option(
        None,
        "In the class scenario, the output units that training uses. The default is `seen`, unless "
        "the method chooses `all`. Evaluation always uses the classes seen.",
    )
    class_weights: Literal["none", "balanced"] = option(
        "none", "`balanced` gives every class of a task the same share of the loss, however rare it is."
    )
    eval_every: int | None = option(
        None, "The steps between two points of the learning curves.", null="off", ge=1
    )
    evaluate: Literal["all", "current"] = option(
        "all",
        "The tasks that are evaluated. `current` evaluates only the task being learned, so 500 tasks "
        "cost 500 evaluations.",
    )
    precision: Literal["auto", "fp32", "tf32", "bf16"] = option(
        "auto",
        "`auto` is torch's default: TF32 in a GPU's convolutions, and fp32 elsewhere. `fp32` is exact "
        "everywhere. `tf32` also covers a GPU's matrix products. `bf16` runs convolutions and "
        "matrix products in bfloat16 during training, on a CPU too; weights and evaluation stay fp32.",
    )
    micro_batch: int | None = option(
        None,
        "Saves memory by passing at most this many examples through the model at a time. A step still "
        "learns from its whole batch.",
        ge=1,
        le=10**6,
    )
    activation_checkpointing: bool = option(
        False, "Saves memory by recomputing a pretrained model's blocks in the backward pass."
    )
    decay_idle_heads: bool = option(
        False,
        "In the task scenario, weight decay skips the heads that a step does not use. `true` decays "
        "all heads, as code with one output layer does.",
    )

    @model_validator(mode="before")
    @classmethod
    def _defaults_that_depend_on_others(cls, given: dict[str, Any]) -> dict[str, Any]:
        first = given.get("first_task")
        for prefix, keys in {
            "train": given,
            "train.first_task": first if isinstance(first, dict) else {},
        }.items():
            if keys.get("milestones") and "schedule" not in given | keys:
                raise OptionError(f"{prefix}.milestones", "act only under `schedule: multistep`. Add that")
        defaults = {"sgd": {"lr": 0.01}, "adamw": {"weight_decay": 0.01}}.get(str(given.get("optimizer")), {})
        return defaults | given | ({"first_task": {}} if first is None else {})

    @model_validator(mode="wrap")
    @classmethod
    def _one_epoch_by_default(cls, given: dict[str, Any], validate: Callable[[Any], Self]) -> Self:
        """Defaults to one epoch, and leaves it marked as unset so that a method can replace it."""
        if any(given.get(key) is not None for key in _LENGTHS):
            return validate(given)
        options = validate(given | {"epochs": 1})
        options.model_fields_set.discard("epochs")
        return options

    @field_validator("class_weights", mode="before")
    @classmethod
    def _no_weights(cls, value: Any) -> Any:
        return "none" if value is None or value is False else value

    @field_validator("eval_every", mode="before")
    @classmethod
    def _off(cls, value: Any) -> Any:
        return None if value is False else value

    @model_validator(mode="after")
    def _check_first_task_and_schedules(self) -> Self:
        if key := next(iter(self.first_task.values_per_task), None):
            raise OptionError(
                f"train.first_task.{key}", "applies only to the first task, so it takes one value"
            )
        first = self.at_task(0)
        for prefix, options in {"train": self, "train.first_task": first}.items():
            if options.optimizer_options and not options.names_an_optimizer_class:
                problem = f"are for an optimizer given as module:Class, and this one is {options.optimizer}"
                raise OptionError(f"{prefix}.optimizer_options", f"{problem}. Remove them")
            if options.schedule == "multistep" and not options.milestones:
                raise OptionError(f"{prefix}.schedule", "`multistep` needs `milestones`, as in [60, 120]")
        for key, used in {"milestones": first.schedule == "multistep", "warmup": first.warmup}.items():
            if (
                used
                and bool(first.epochs) != bool(self.epochs)
                and key not in self.first_task.model_fields_set
            ):
                problem = f"counts {'epochs' if first.epochs else 'steps'}, unlike the other tasks"
                raise OptionError("train.first_task", f"{problem}. Set train.first_task.{key}")
        return self

    def at_task(self, task: int) -> Self:
        """Returns the settings that apply in a task, with `lr` set to that task's rate."""
        options = super().at_task(task).changed({} if task else self.first_task.given())
        rate = max(options.lr * options.lr_decay**task, options.min_lr)
        return options.model_copy(update={"lr": rate, "first_task": _NO_CHANGES})

    def changed(self, changes: dict[str, Any]) -> Self:
        """Returns a copy with these changes.

        A new length replaces the old one, in whatever unit. A new optimizer drops the old one's options.
        """
        if changes.get("optimizer", self.optimizer) != self.optimizer:
            changes = {"optimizer_options": {}} | changes
        lengths = {key: changes.get(key) for key in _LENGTHS}
        others = {key: value for key, value in changes.items() if key not in lengths}
        return self.model_copy(update=others | (lengths if any(lengths.values()) else {}))

    @property
    def has_budget(self) -> bool:
        return bool(self.flops or self.first_task.flops)

    def one_pass(self) -> Self:
        """Returns the settings for a method that sees each example once and has no learning-rate schedule."""
        once: dict[str, Any] = {
            "epochs": 1,
            "steps": None,
            "schedule": "constant",
            "milestones": [],
            "warmup": 0,
        }
        return self.model_copy(update=once | {"first_task": _NO_CHANGES})

    def written(self) -> dict[str, Any]:
        written = {key: value for key, value in super().written().items() if key != "first_task"}
        # Stored runs lack these keys, and must still compare as equal.
        for key in ("class_weights", "betas", "eps", "micro_batch", "activation_checkpointing"):
            if written[key] in ("none", None, False):
                del written[key]
        written |= {
            f"optimizer_options.{key}": each for key, each in written.pop("optimizer_options").items()
        }
        return written | {f"first_task.{key}": value for key, value in self.first_task.given().items()}

    def shared(self) -> dict[str, Any]:
        first = {
            key: value for key, value in self.first_task.given().items() if not self.trait(key, "per_run")
        }
        return super().shared() | {"first_task": first}


_NO_CHANGES = TaskOptions()
