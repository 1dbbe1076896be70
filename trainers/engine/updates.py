"""One training step: which parts it moves, by how much, and with which optimizer."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from trainers.config.train_options import TaskOptions
from trainers.engine.idle_heads import IdleHeads
from trainers.engine.model import Model
from trainers.engine.optimizers import Optimizer, Pull, ShapeError, losses_and_gradients
from trainers.engine.state import Stateful
from trainers.torch_private import foreach_copy_

Descend = Callable[[Any], None]  # takes one step of the optimizer on a batch


class UpdateRules(Stateful):
    """The rate factors and masks that a method has set, by the part's name."""

    saved = ("rate_factors", "masks")

    def __init__(self) -> None:
        self.rate_factors: dict[str, Tensor] = {}  # [runs]
        self.masks: dict[str, Tensor] = {}  # [runs, n]: true where a weight may move
        self.revision = 0  # rises with each change, so that a step can detect changes cheaply
        self.added: Mapping[str, nn.Parameter] = {}  # the added parts, by those names

    def follow(self, added: Mapping[str, nn.Parameter]) -> None:
        """Moves the rules of renamed parts to their new names, and drops the rules of removed parts."""
        names = {parameter: name for name, parameter in added.items()}
        renamed = {name: names.get(parameter) for name, parameter in self.added.items()}
        for rules in (self.rate_factors, self.masks):
            kept = {new: rule for name, rule in rules.items() if (new := renamed.get(name, name))}
            rules.clear()
            rules.update(kept)
        self.added, self.revision = added, self.revision + 1


@dataclass
class Step:
    """A gradient step on the model's weights, or what stands in for them, and on the added parts."""

    loss: Callable[[Any], Tensor]
    log_loss: Callable[[Tensor], None]
    model: Model
    rules: UpdateRules
    settings: Sequence[TaskOptions]
    weights: Tensor  # [runs, n]
    optimizer: Optimizer
    added: Mapping[str, tuple[nn.Parameter, Optimizer]]
    only: Collection[str] | None = None  # the parts that are trained, if not all
    take_steps: Callable[[Any, Descend], None] = lambda batch, descend: descend(batch)
    adjust_gradient: Callable[[Tensor, Any], object] = lambda gradient, batch: None
    after_step: Callable[[Any], None] = lambda batch: None
    pull: Pull | None = None
    path: Tensor | None = None
    idle_heads: IdleHeads | None = None  # if weight decay is to spare them
    _revision: int = -1
    # [runs, n] for each added part, and under "" for the weights; absent where all would be 1.
    _factors: dict[str, Tensor] = field(default_factory=dict)
    _masks: dict[str, Tensor] = field(default_factory=dict)

    def __call__(self, batch: Any) -> None:
        if self.only is None:
            self.take_steps(batch, self._descend)
        else:
            with self._others_frozen():
                self._descend(batch)
        self.after_step(batch)

    def set_rates(self, rates: Tensor) -> None:
        """Copies the learning rates, [runs, 1], in place, so that a recorded step sees them."""
        targets = [self.optimizer.rate, *(each.rate for _, each in self.added.values())]
        foreach_copy_(targets, [rates] * len(targets))

    def _descend(self, batch: Any) -> None:
        if self._revision != self.rules.revision:
            self._read_rules()
        tensors = {} if len(self.model.frozen) == len(self.model.network.parts) else {"": self.weights}
        tensors |= {name: parameter for name, (parameter, _) in self.added.items() if parameter.requires_grad}
        if not tensors:
            return
        losses, found = losses_and_gradients(partial(self.loss, batch), list(tensors.values()))
        self.log_loss(losses)
        # An added part's gradient is copied, as autograd may return a view, or one tensor for two parts.
        gradients = {
            name: each.reshape(len(each), -1).clone(memory_format=torch.contiguous_format) if name else each
            for name, each in zip(tensors, found, strict=True)
            if each is not None
        }
        if not gradients:
            raise ValueError("the loss depends on none of the weights that are trained")
        pull = self.pull
        if "" in gradients:
            if self.idle_heads:
                self.idle_heads.follow(gradients[""])
            returned = self.adjust_gradient(gradients[""], batch)
            if isinstance(returned, Tensor) and returned is not gradients[""]:
                raise ShapeError("`adjust_gradient` changes the gradient in place, and returns nothing")
            if pull and self.optimizer.clips:
                pull.add_to(gradients[""], self.weights)
                pull = None
        for name, gradient in gradients.items():
            if name in self._masks:
                gradient.mul_(self._masks[name])
        self.optimizer.clip(list(gradients.values()))
        for name, gradient in gradients.items():
            if name:
                parameter, optimizer = self.added[name]
                optimizer.step(parameter.data.view_as(gradient), gradient, factors=self._factors.get(name))
            else:
                decaying = self.idle_heads.decaying if self.idle_heads else None
                self.optimizer.step(self.weights, gradient, pull, self.path, self._factors.get(""), decaying)

    def _read_rules(self) -> None:
        model, rules = self.model, self.rules
        self._revision, self._factors, self._masks = rules.revision, {}, {}
        for name in self.added.keys() & {*rules.rate_factors, *rules.masks}:
            self._set(name, *self._rule(name, self.added[name][0][0].numel()))

        backbone_lr = [run.backbone_lr for run in self.settings]
        if set(backbone_lr) != {1} or model.network.parts.keys() & {
            *rules.rate_factors,
            *rules.masks,
            *model.frozen,
        }:
            copies, rest = divmod(self.weights.shape[1], model.network.size)
            if rest:
                raise ShapeError(
                    "`trained_weights` are not copies of the model's, so they have no backbone or head"
                )
            backbone, head = (self._rule(name, model.part(name).shape[1]) for name in ("backbone", "head"))
            backbone[0].mul_(self.weights.new_tensor(backbone_lr)[:, None])
            self._set("", *(torch.cat(pair * copies, dim=1) for pair in zip(backbone, head, strict=True)))

    def _rule(self, name: str, size: int) -> tuple[Tensor, Tensor]:
        """Returns a part's rate factors and its mask, each [runs, size]."""
        factors = self.weights.new_ones(len(self.weights), size)
        mask = self.rules.masks.get(name, factors == 1)
        if mask.shape != factors.shape:
            raise ShapeError(f"the mask of `{name}` has shape {list(mask.shape)}, not {list(factors.shape)}")
        if name in self.rules.rate_factors:
            factors *= self.rules.rate_factors[name][:, None]
        return factors, mask & (name not in self.model.frozen)

    def _set(self, name: str, factors: Tensor, mask: Tensor) -> None:
        """Stores a part's rate factors and mask.

        A masked weight never moves, and its gradient counts as 0.
        """
        self._factors[name] = factors * mask
        if self.rules.masks or self.model.frozen:
            self._masks[name] = mask

    @contextmanager
    def _others_frozen(self) -> Iterator[None]:
        """Freezes the parts outside `only` for one step, so that no checkpoint sees them frozen."""
        only, before = self.only or (), self.model.frozen
        paused = [each for name, (each, _) in self.added.items() if each.requires_grad and name not in only]
        self.model.frozen = [name for name in self.model.network.parts if name not in only or name in before]
        for parameter in paused:
            parameter.requires_grad_(False)
        try:
            yield
        finally:
            self.model.frozen = before
            for parameter in paused:
                parameter.requires_grad_()
