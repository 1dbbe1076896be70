"""A pack's model: the weights of all its runs, and the network that uses them."""

import copy
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, Self, cast

import torch
from torch import Tensor

from trainers.config.options import unknown
from trainers.data.dataset import Moments
from trainers.draws import Draws
from trainers.engine.feature_watch import from_backbone, into_head, is_watching
from trainers.engine.state import Stateful
from trainers.layers.base import Forward, Layer, Tap
from trainers.layers.pieces import PassLimits, Piece, in_pieces, noise_of_batch, once_for_piece
from trainers.models.backbone import Staged
from trainers.models.network import Network
from trainers.ops.perceptron import Dropout
from trainers.seeds import map_shared

# Given a hidden layer's number and its units, [runs, batch, units or channels, ...], returns them changed.
Gate = Callable[[int, Tensor], Tensor]
# Given newly drawn weights and statistics, and a member's number, overwrites them with those of `model.init`.
Fill = Callable[[Tensor, Tensor, int], None]


class Model(Stateful):
    """A pack's model, with `weights` of shape [runs, parameters]. Each call says whether it is training."""

    saved = ("weights", "statistics", "frozen")
    checkpoint_kind = "model"

    def __init__(
        self,
        network: Network,
        draws: Draws,
        moments: Moments | None,
        bf16: bool,
        limits: PassLimits,
        fill: Fill | None = None,
    ) -> None:
        self.network, self.limits = network, limits
        self._draws = draws
        self._dropout: list[Tensor] = []  # the runs' rates, unless all are 0; copies share the list
        self.moments = torch.tensor(moments, device=draws.seeds.device) if moments else None
        self._bf16, self._fill = bf16, fill
        self.weights, self.statistics = self.initial()
        self.frozen: list[str] = []  # parts that get no gradient, and stay in evaluation mode

    @classmethod
    def blank(cls, pack: Any, recipe: Any) -> Self:
        model: Self = pack.model.copy()
        return model

    def set_dropout(self, rates: Sequence[float]) -> None:
        self._dropout[:] = [torch.tensor(rates, device=self.weights.device)] if any(rates) else []

    def dropout_rates(self) -> list[float]:
        return self._dropout[0].tolist() if self._dropout else [0.0] * len(self.weights)

    @property
    def dropout(self) -> Tensor | None:
        """The dropout rates as [runs], or None if all are 0."""
        return self._dropout[0] if self._dropout else None

    def part(self, name: str) -> Tensor:
        """Returns a view of the weights of `backbone` or `head`, as [runs, n]."""
        if name not in self.network.parts:
            raise ValueError(unknown("part", name, self.network.parts))
        return self.weights[:, self.network.parts[name]]

    def initial(self, member: int = 0) -> tuple[Tensor, Tensor]:
        """Returns starting weights and statistics. Each `member` of an ensemble draws different ones.

        `model.init` then overwrites those that its file has.
        """
        drawn = self.network.initial(self._draws.seeds, "weights", *([member] if member else []))
        if self._fill:
            self._fill(*drawn, member)
        return drawn

    def head_tensors(self, flat: Tensor | None = None) -> list[Tensor]:
        """Returns views of the output layer's weight, [runs, units, features], and of its bias or scale.

        They are taken from `flat`, if given, which is laid out as the weights are.
        """
        return self.network.split(self.weights if flat is None else flat)[self.network.output]

    def at(self, weights: Tensor, statistics: Tensor | None = None) -> Self:
        """Returns this network with other weights. It shares this model's statistics unless given others."""
        other = copy.copy(self)
        other.weights = weights
        other.statistics = self.statistics if statistics is None else statistics
        return other

    def copy(self) -> Self:
        other = self.at(self.weights.detach().clone(), self.statistics.clone())
        other.frozen = []
        return other

    def __call__(
        self, x: Tensor, *, training: bool = False, gate: Gate | None = None, taps: list[Tap] | None = None
    ) -> Tensor:
        """Returns [runs, batch, all output units]. `training` applies dropout and updates BatchNorm."""
        if not gate and taps is None and (outputs := self._in_one_call(x, training)) is not None:
            return outputs
        forward = self._forward(training, taps)
        with self.precision(training):
            return self.network.output(self._features(x, forward, gate), forward).float()

    def precision(self, training: bool) -> AbstractContextManager[object]:
        return (
            torch.autocast(self.weights.device.type, torch.bfloat16)
            if self._bf16 and training
            else nullcontext()
        )

    def features(self, x: Tensor, *, training: bool = False, gate: Gate | None = None) -> Tensor:
        """Returns the output layer's inputs, as [runs, batch, features]."""
        with self.precision(training):
            return self._features(x, self._forward(training), gate).to(self.weights.dtype)

    def early_stages(self, x: Tensor, *, training: bool = False) -> Tensor:
        """Returns the input of a built-in backbone's last stage."""
        stages = cast(Staged, self.network.backbone).early_stages
        with self.precision(training):
            return self._in_pieces(stages, self._inputs(x), self._forward(training))

    def last_stage(self, hidden: Tensor, *, training: bool = False) -> Tensor:
        """Returns the features, given the output of `early_stages`."""
        stage = cast(Staged, self.network.backbone).last_stage
        with self.precision(training):
            features = self._in_pieces(stage, hidden, self._forward(training))
        return from_backbone(features).to(self.weights.dtype)

    def head(self, features: Tensor) -> Tensor:
        """Applies the output layer to features, and returns [runs, batch, all output units]."""
        return self.network.output(into_head(features), self._forward(False)).float()

    def activations(
        self, x: Tensor, *names: str, training: bool = False, laterals: Mapping[str, Tensor] | None = None
    ) -> list[Tensor]:
        """Returns activations of one pass, each [runs, batch, ...]: hidden layers, `features`, `outputs`.

        `laterals` are added to a built-in model's hidden layers of those names, before their ReLU.
        """
        known = [*self.network.backbone.activation_names, "features", "outputs"]
        for name in set(names) - set(known):
            raise ValueError(unknown("activation", name, known))
        forward = self._forward(training)
        forward.laterals.update(laterals or {})
        forward.activations.update(dict.fromkeys(set(names) - {"features", "outputs"}))
        with self.precision(training):
            features = self._features(x, forward)
            outputs = self.network.output(features, forward) if "outputs" in names else None
        found = forward.activations | {"features": features, "outputs": outputs}
        for name in (name for name in names if found[name] is None):
            raise ValueError(f"the model's forward pass never calls `{name}`")
        return [cast(Tensor, found[name]).float() for name in names]

    def estimate_statistics(self, inputs: Iterable[Tensor]) -> None:
        """Replaces BatchNorm's statistics by their means over these batches."""
        examples = 0
        for x in inputs if self.statistics.numel() and "backbone" not in self.frozen else ():
            examples += x.shape[1]
            self._features(x, self._forward(False, momentum=x.shape[1] / examples))

    def _in_one_call(self, x: Tensor, training: bool) -> Tensor | None:
        """Returns a plain MLP's outputs from one fused kernel, or None if the kernel does not apply."""
        perceptron, drops = self.network.perceptron, training and bool(self._dropout)
        if not perceptron or self.frozen or (self._bf16 and training) or (drops and not perceptron.depth):
            return None
        if x.shape[1] > (self.limits.size() or x.shape[1]):
            return None
        if is_watching() or not perceptron.serves(self.weights, x := self._inputs(x).flatten(2)):
            return None
        if not drops:
            return perceptron(self.weights, x, None)
        if len(self._dropout[0]) != len(x):  # weights that are not one row for each run
            return None
        draws, shape = self._draws, (perceptron.width, x.shape[1])
        noise = torch.stack(
            [draws.uniform_by_seed("dropout", *shape) for _ in range(perceptron.depth)], dim=1
        )
        return perceptron(self.weights, x, Dropout(draws.seeds.spread(noise), self._dropout[0].float()))

    def _features(self, x: Tensor, forward: Forward, gate: Gate | None = None) -> Tensor:
        return from_backbone(
            self._in_pieces(lambda x, own: self.network.backbone(self._inputs(x), own), x, forward, gate)
        )

    def _in_pieces(
        self,
        layers: Callable[[Tensor, Forward], Tensor],
        x: Tensor,
        forward: Forward,
        gate: Gate | None = None,
    ) -> Tensor:
        """Applies the layers to x, in micro-batches of as many examples as `limits` allows."""
        size = self.limits.size(for_importances=forward.taps is not None)
        # BatchNorm's statistics need the whole batch. A module's inner activations may have no batch axis.
        is_indivisible = forward.momentum is not None or (
            self.network.backbone.opaque and forward.activations
        )
        if not size or x.shape[1] <= size or is_indivisible:
            return layers(x, replace(forward, hidden=self._hidden(forward, gate)))

        def of_piece(piece: Piece) -> tuple[Tensor, dict[str, Any]]:
            own = replace(
                forward,
                parameters=once_for_piece(self._parameters),  # each view may be used only once
                hidden=self._hidden(forward, gate),
                taps=[] if piece.is_repeated and forward.taps is not None else forward.taps,
                activations=dict.fromkeys(forward.activations),
                laterals={name: each[:, piece.examples] for name, each in forward.laterals.items()},
                examples=piece.examples,
            )
            return layers(map_shared(Tensor.contiguous, x[:, piece.examples]), own), own.activations

        outputs, activations = zip(*in_pieces(of_piece, x.shape[1], size), strict=True)
        for name in forward.activations:
            forward.activations[name] = torch.cat([each[name] for each in activations], dim=1)
        return self.network.backbone.joined(outputs)

    def _inputs(self, x: Tensor) -> Tensor:
        if x.shape[0] != self.weights.shape[0]:
            x = x.expand(len(self.weights), *x.shape[1:])
        if self.moments is not None:
            mean, deviation = self.moments[:, :, None, None]
            x = map_shared(lambda images: (images - mean) / deviation, x)
        return x

    def _forward(
        self, training: bool, taps: list[Tap] | None = None, momentum: float | None = None
    ) -> Forward:
        return Forward(
            self._parameters(),
            self.network.split_statistics(self.statistics),
            training=self._draws if training and "backbone" not in self.frozen else None,
            momentum=momentum,
            taps=taps,
            checkpointing=self.limits.checkpointing,
        )

    def _parameters(self) -> dict[Layer, list[Tensor]]:
        parameters = self.network.split(self.weights)
        for layer in self.network.backbone.layers if "backbone" in self.frozen else ():
            parameters[layer] = [each.detach() for each in parameters[layer]]  # spares its backward pass
        return parameters

    def _hidden(self, forward: Forward, gate: Gate | None) -> Callable[[Tensor], Tensor]:
        """Returns what follows each hidden activation of one pass: dropout, and then the gate."""
        layers = itertools.count()

        def hidden(units: Tensor) -> Tensor:
            units = self._dropped(units) if forward.training and self._dropout else units
            return gate(next(layers), units) if gate else units

        return hidden

    def _dropped(self, units: Tensor) -> Tensor:
        def draw(examples: int) -> Tensor:
            if units.dim() == 3:  # laid out as a linear layer's results are
                return self._draws.uniform("dropout", units.shape[2], examples).mT
            return self._draws.uniform("dropout", examples, *units.shape[2:])

        # Runs of one seed share the noise, and each compares it with its own rate.
        noise = noise_of_batch(draw, units.shape[1])
        rate = self._dropout[0].view(-1, *[1] * (units.dim() - 1))
        kept: Tensor = (noise >= rate) / (1 - rate)
        return units * kept.to(units.dtype)
