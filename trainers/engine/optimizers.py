"""The optimizer of a pack's weights, [runs, n], with each run's own settings."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor

from trainers.config.train_options import TaskOptions, TrainOptions
from trainers.draws import Draws
from trainers.engine.state import BytesOfRuns, Moments, Stateful
from trainers.engine.torch_optimizers import RunOptimizer
from trainers.layers.base import Shape
from trainers.ops.tape import refuse_to_record
from trainers.ops.transfer import Table, upload
from trainers.ops.update import AdamConstants, Pull as Pull, Rule, update
from trainers.step_inputs import HostCounter, on_host, step_input


class ShapeError(ValueError):
    """A hook returned the wrong thing. It is the method's fault, whichever runs are in the pack."""


def gradient_of(loss: Callable[[], Tensor], weights: Tensor) -> Tensor:
    """Returns the gradient of each run's loss with respect to its row of `weights`, as [runs, n]."""
    _, [gradient] = losses_and_gradients(loss, [weights])
    if gradient is None:
        raise ValueError("the loss does not depend on these weights")
    return gradient


def losses_and_gradients(
    loss: Callable[[], Tensor], tensors: Sequence[Tensor]
) -> tuple[Tensor, Sequence[Tensor | None]]:
    """Returns the losses and their gradients, with None for a tensor that the loss does not use.

    This is the only place where training records gradients.
    """
    plain = [tensor.requires_grad_() for tensor in tensors if not tensor.requires_grad]
    try:
        with torch.enable_grad():
            losses = loss()
            if not isinstance(losses, Tensor) or losses.shape != tensors[0].shape[:1]:
                found = f"has shape {list(losses.shape)}" if isinstance(losses, Tensor) else f"is {losses!r}"
                raise ShapeError(f"a loss has one value per run, [{len(tensors[0])}], but this one {found}")
            return losses.detach(), torch.autograd.grad(losses.sum(), tensors, allow_unused=True)
    finally:
        for tensor in plain:
            tensor.requires_grad_(False)


class Optimizer(Stateful):
    """The optimizer of one tensor. `configure` gives it the settings of a task or a phase.

    SGD, Adam and AdamW step all runs at once. Any other class has an instance for each run.
    """

    saved = ("moments", "steps")
    checkpoint_kind = "optimizer"
    step_attributes = ("last_step",)
    steps = HostCounter()
    _instances: list[RunOptimizer]
    _saved_instances: list[bytes]  # their states from a checkpoint, which the next step loads
    _class: str | None  # their class, with its options

    def __init__(self, settings: Sequence[TaskOptions], device: torch.device) -> None:
        self._device = device
        self._shapes: Sequence[Shape] = ()
        self._draws: Draws | None = None
        # From the latest step of the current phase: the number of weights, and their rate factors.
        self.last_step: tuple[int, Tensor | None] | None = None
        self.reset()
        self.configure(settings)

    @classmethod
    def blank(cls, pack: Any, recipe: Any) -> Self:
        return cls(pack.settings, pack.device)

    def state(self) -> dict[str, Any]:
        saved = [each.saved() for each in self._instances] or self._saved_instances
        return super().state() | ({"instances": BytesOfRuns(saved), "class": self._class} if saved else {})

    def load_state(self, state: dict[str, Any]) -> None:
        """Loads a saved state. An optimizer that serves several identical runs keeps only one row."""
        self._instances, self._class = [], state.get("class")
        self._saved_instances = state.get("instances", [])[: len(self._settings)]
        self.moments = Moments(each[: len(self._settings)] for each in state["moments"])
        self.steps = state["steps"]

    def reset(self) -> None:
        refuse_to_record("it resets an optimizer")
        self.moments = Moments()  # Adam's two, or SGD's velocity
        self.steps = 0
        self._instances, self._saved_instances, self._class = [], [], None

    def describe_weights(self, shapes: Sequence[Shape], draws: Draws) -> None:
        """Gives a `module:Class` optimizer the shapes of a run's tensors, and its random numbers."""
        self._shapes, self._draws = shapes, draws

    def configure(self, settings: Sequence[TaskOptions]) -> None:
        self._settings, kind = list(settings), settings[0].optimizer
        for instance, run in zip(self._instances, settings, strict=False):
            if run.names_an_optimizer_class:
                instance.configure(run)
        adam = adam_constants(settings[0]) if kind in ("adam", "adamw") else None
        self._corrections = Table(self._device, adam.corrections) if adam else None
        momentum = self._column_unless_zero([run.momentum for run in settings]) if kind == "sgd" else None
        self._rule = Rule(
            adam=adam,
            decoupled=kind == "adamw",
            nesterov=settings[0].nesterov and momentum is not None,
            rate=self._column([run.lr for run in settings]),
            momentum=momentum,
            decay=self._column_unless_zero([run.weight_decay for run in settings]),
        )
        limits = [run.clip_norm or math.inf for run in settings]
        self._largest_norm = self._column(limits) if min(limits) < math.inf else None

    def begin_task(self, settings: Sequence[TrainOptions]) -> None:
        if settings[0].reset_optimizer:
            self.reset()
        self.configure(settings)

    def end_task(self) -> None:
        """Zeroes the velocity of the runs that have no momentum.

        They have a velocity only because other runs of the pack need one. A later task must not use it.
        """
        if self._rule.momentum is not None and self.moments:
            self.moments[0].masked_fill_(self._rule.momentum == 0, 0)

    def follow(self, leader: "Optimizer") -> None:
        """Copies the settings of `leader`'s first rows, and shares its scheduled rates from now on."""
        rows = len(self._settings)
        if self.rate._base is not leader.rate:
            self.configure(leader._settings[:rows])
            self._rule = self._rule._replace(rate=leader.rate[:rows])

    @property
    def rate(self) -> Tensor:
        """This step's learning rates, [runs, 1]. A schedule changes them in place."""
        return self._rule.rate

    @property
    def clips(self) -> bool:
        return self._largest_norm is not None

    def clip(self, gradients: Sequence[Tensor]) -> None:
        """Scales each run's gradients, [runs, n], in place, as `clip_grad_norm_` does."""
        if self._largest_norm is not None:
            norm = torch.stack([each.norm(dim=1) for each in gradients], dim=1).norm(dim=1, keepdim=True)
            scale = (self._largest_norm / (norm + 1e-6)).clamp_(max=1).nan_to_num_(1)
            for gradient in gradients:
                gradient.mul_(scale)

    def step(
        self,
        weights: Tensor,
        gradient: Tensor,
        pull: Pull | None = None,
        path: Tensor | None = None,
        factors: Tensor | None = None,
        decaying: Tensor | None = None,
    ) -> None:
        """Moves the weights in place, and may change the gradient. `ops.update` explains the arguments."""
        rule, self.last_step = self._rule, (weights.shape[1], factors)
        if self._settings[0].names_an_optimizer_class:
            self._step_each_run(weights, gradient, pull, path, factors, decaying)
            return
        if self._class:  # the class was used in an earlier task
            self.reset()
        count = 2 if rule.adam else rule.momentum is not None
        if len(self.moments) != count:
            self.moments = Moments(torch.zeros_like(weights) for _ in range(count))
            self.steps = 0 if rule.adam else self.steps
        on_host(self._count_step)
        corrections = step_input(self._adams_corrections) if rule.adam else None
        update(weights, gradient, rule, self.moments, corrections, pull, path, factors, decaying)

    def _step_each_run(
        self,
        weights: Tensor,
        gradient: Tensor,
        pull: Pull | None,
        path: Tensor | None,
        factors: Tensor | None,
        decaying: Tensor | None,
    ) -> None:
        refuse_to_record("it uses an optimizer given as module:Class")
        if pull:
            pull.add_to(gradient, weights)
        # The optimizer gets zeros for the weights that must not decay, as decay does not change a zero.
        shown = weights if decaying is None else weights * decaying
        seeds = self._draws.seeds_for("optimizer") if self._draws else [self.steps] * len(weights)
        instances, rates = self._instances_for(weights), self.rate[:, 0].tolist()
        after = torch.stack(
            [
                each.step(shown[run], gradient[run], rates[run], seeds[run])
                for run, each in enumerate(instances)
            ]
        )
        if factors is not None or decaying is not None:
            after = weights + (after - shown) * (1 if factors is None else factors)
        if path is not None:
            path.addcmul_(gradient, weights - after)
        weights.copy_(after)
        self.steps += 1

    def _instances_for(self, weights: Tensor) -> list[RunOptimizer]:
        train, size = self._settings[0], weights.shape[1]
        if self._class != (wanted := f"{train.optimizer} {sorted(train.optimizer_options.items())}"):
            self.reset()
            self._class = wanted
        if not self._instances:
            # A method's weights may be several copies of the model's, or have no layers at all.
            copies, rest = divmod(size, sum(map(math.prod, self._shapes)) or size + 1)
            shapes = [(size,)] if rest else [*self._shapes] * copies
            self._instances = [
                RunOptimizer(run, shapes, row) for run, row in zip(self._settings, weights, strict=True)
            ]
            for instance, saved in zip(self._instances, self._saved_instances, strict=False):
                instance.load(saved)
        return self._instances

    def forget(self, mark: Callable[[Tensor], None], weights: Tensor) -> None:
        """Forgets the moments of some weights. `mark` sets their places in a tensor [runs, n] to 0."""
        for moment in self.moments:
            mark(moment)
        if self._instances:
            mark(kept := torch.ones_like(weights))
            for instance, row in zip(self._instances, kept, strict=True):
                instance.forget(row == 0)

    def weights_moved(self) -> Tensor | int:
        """Returns how many of each run's weights the latest step could move."""
        size, factors = self.last_step or (0, None)
        return size if factors is None else factors.count_nonzero(1).cpu()

    def _count_step(self) -> None:
        self.steps += 1

    def _adams_corrections(self) -> Tensor:
        assert self._corrections
        return self._corrections.row(self.steps)

    def _column(self, values: list[float]) -> Tensor:
        return upload(torch.tensor([[float(value)] for value in values]), self._device)

    def _column_unless_zero(self, values: list[float]) -> Tensor | None:
        return self._column(values) if any(values) else None


def adam_constants(train: TaskOptions) -> AdamConstants:
    usual = AdamConstants()
    beta1, beta2 = train.betas or usual[:2]
    return AdamConstants(beta1, beta2, train.eps or usual.eps)


def scheduled_rates(settings: Sequence[TaskOptions], examples: int, steps: range) -> Tensor:
    """Returns the learning rates as [steps, runs, 1], for a task with this many examples."""
    last = settings[0].steps_for(examples) - 1
    # Among a schedule's settings, only `gamma` can differ between runs.
    by_gamma = {run.gamma: run for run in settings}
    factors = {
        gamma: [run.rate_factor(step, examples) for step in steps if step <= last]
        for gamma, run in by_gamma.items()
    }
    table = torch.tensor(list(factors.values()), dtype=torch.float64)
    of_runs = table[[list(factors).index(run.gamma) for run in settings]].T
    rates = of_runs * torch.tensor([run.lr for run in settings], dtype=torch.float64)
    return rates[:, :, None].to(torch.get_default_dtype()).contiguous()
