"""Each example has a text to write: the answer to its prompt, or all of a plain text."""

from collections.abc import Iterable
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from trainers.draws import Draws
from trainers.ops.tokens import OfRows, values_and_gradients, values_by_row
from trainers.problems.base import FisherKind, Problem


class Vocabulary(Protocol):
    """Makes logits of a language model's outputs at some tokens."""

    feature_size: int

    @property
    def vocabulary(self) -> int: ...

    def logits(self, outputs: Tensor) -> Tensor: ...


class Generation(Problem):
    """Generation, with the cross-entropy loss. `y`, [runs, batch, tokens], holds the answers, padded with −1.

    `outputs`, [runs, batch, tokens × width], has a vector for each token of an answer, and zeros after its
    end. A vector need not be the token's logits: only this class makes those, a few tokens at a time.
    """

    name = "generation"
    scenarios = ("domain",)
    generates = True
    _model: Vocabulary

    def read_outputs_of(self, backbone: Any) -> None:
        self._model = backbone

    def prepared(self, stored: Tensor) -> tuple[Tensor, Tensor]:
        return stored.long(), stored

    def at_full_width(self, outputs: Tensor, y: Tensor) -> Tensor:
        return F.pad(outputs, (0, y.shape[2] * self._model.feature_size - outputs.shape[2]))

    def losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        return self._token_losses(outputs, y).sum(2) / (y >= 0).sum(2)

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Returns the mean over all answer tokens of the batch, [runs]."""
        return self._token_losses(outputs, y).sum((1, 2)) / (y >= 0).sum((1, 2))

    def distillation(self, student: Tensor, teacher: Tensor, temperature: Tensor) -> Tensor:
        """Returns T² times the cross-entropy of softened logits, as the mean over all answer tokens."""
        vectors = self._by_token(student.flatten(2))
        present = _present(vectors)
        taught = self._by_token(teacher.flatten(2))[present]
        softening = temperature[:, None, None].expand_as(present)[present][:, None]

        def cross_entropy(rows: Tensor, piece: slice) -> Tensor:
            wanted = (self._model.logits(taught[piece]) / softening[piece]).softmax(1)
            return F.cross_entropy(self._model.logits(rows) / softening[piece], wanted, reduction="none")

        losses = self._at_tokens(cross_entropy, vectors, present)
        return losses.sum((1, 2)) / present.sum((1, 2)) * temperature.square()

    def squared_errors(self, outputs: Tensor, stored: Tensor) -> Tensor:
        """Returns [runs, batch, 1]: each example's mean over all logits of its answer's tokens."""
        vectors = self._by_token(outputs)
        present = _present(vectors)
        # Cuts the stored outputs to this batch's width, or pads them if the data has gained longer answers.
        wanted = self._by_token(F.pad(stored, (0, outputs.shape[2] - stored.shape[2])))[present]

        def squared_error(rows: Tensor, piece: slice) -> Tensor:
            return (self._model.logits(rows) - self._model.logits(wanted[piece])).square().mean(1)

        return (self._at_tokens(squared_error, vectors, present).sum(2) / present.sum(2))[:, :, None]

    def gradient_of_squared_norm(self, outputs: Tensor) -> Tensor:
        """Returns the gradient of ‖logits‖², averaged over each example's tokens."""
        gradients, counts = self._gradients(lambda rows, _: self._model.logits(rows).square().sum(1), outputs)
        return gradients / counts

    def fisher_directions(
        self, outputs: Tensor, y: Tensor, kind: FisherKind, draws: Draws
    ) -> Iterable[Tensor]:
        """Returns the Fisher's directions.

        Each token is treated as a class, given the true tokens before it.
        """
        assert kind != "exact", "validation refuses a backward pass for each token of the vocabulary"
        present = _present(self._by_token(outputs))
        true = y[:, :, : present.shape[2]][present]
        if kind == "sampled":  # at the width of `y`, so that a run's draws do not depend on its pack
            drawn = draws.uniform("fisher labels", *y.shape[1:]).expand_as(y)[:, :, : present.shape[2]][
                present
            ]

        def log_likelihood(rows: Tensor, piece: slice) -> Tensor:
            log_p = self._model.logits(rows).log_softmax(1)
            if kind == "sampled":
                below = log_p.detach().exp().cumsum(1) < drawn[piece, None]
                labels = below.sum(1).clamp(max=log_p.shape[1] - 1)
            else:
                labels = true[piece] if kind == "empirical" else log_p.argmax(1)
            return log_p.gather(1, labels[:, None])[:, 0]

        gradients, counts = self._gradients(log_likelihood, outputs)
        return [gradients / counts.sqrt()]  # as an example's loss is the mean over its tokens

    def _token_losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Returns [runs, batch, tokens], with zeros after each answer's end."""
        vectors = self._by_token(outputs)
        y = y[:, :, : vectors.shape[2]]
        labels = y[y >= 0]

        def cross_entropy(rows: Tensor, piece: slice) -> Tensor:
            return F.cross_entropy(self._model.logits(rows), labels[piece], reduction="none")

        return self._at_tokens(cross_entropy, vectors, y >= 0)

    def _at_tokens(self, function: OfRows, vectors: Tensor, present: Tensor) -> Tensor:
        """Returns the function's value at each token that is present, and zero elsewhere."""
        values = values_by_row(function, vectors[present], self._model.vocabulary)
        return values.new_zeros(present.shape).masked_scatter(present, values)

    def _gradients(self, function: OfRows, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the gradient of the function's sum over tokens, and each example's number of tokens."""
        vectors = self._by_token(outputs)
        present, gradients = _present(vectors), torch.zeros_like(vectors)
        gradients[present] = values_and_gradients(function, vectors[present], self._model.vocabulary)[1]
        return gradients.flatten(2), present.sum(2, keepdim=True)

    def _by_token(self, outputs: Tensor) -> Tensor:
        return torch.unflatten(outputs, 2, (-1, self._model.feature_size))


def _present(vectors: Tensor) -> Tensor:
    """Returns [runs, batch, tokens]: false after each answer's end."""
    return vectors.detach().any(3)
