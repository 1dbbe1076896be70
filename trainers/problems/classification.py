"""Each example has one class."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor

from trainers.draws import Draws
from trainers.ops.cross_entropy import cross_entropy
from trainers.problems.base import FisherKind, Problem, by_run


class Classification(Problem):
    """Classification, with the cross-entropy loss. `y`, [runs, batch], is the index of the right output."""

    name = "classification"
    scenarios = ("task", "domain", "class")
    default_scenario = None
    has_classes = True

    @staticmethod
    def predicted(outputs: Tensor) -> Tensor:
        return outputs.argmax(-1)

    @staticmethod
    def expected(outputs: Tensor) -> Tensor:
        return outputs.softmax(-1)

    @staticmethod
    def averaged(members: Tensor) -> Tensor:
        return members.softmax(-1).mean(0)

    def losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        return F.cross_entropy(outputs.mT, y, reduction="none")

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        return cross_entropy(outputs, y)

    @staticmethod
    def distillation(student: Tensor, teacher: Tensor, temperature: Tensor) -> Tensor:
        """Returns [runs]: T² times the mean cross-entropy of softened logits, [runs, ..., classes].

        The teacher may know only the first classes: its probabilities for the others are zero.
        """
        softening = by_run(temperature, student)
        log_q = (student / softening).log_softmax(-1)[..., : teacher.shape[-1]]
        return -((teacher / softening).softmax(-1) * log_q).sum(-1).flatten(1).mean(1) * temperature.square()

    def fisher_directions(
        self, outputs: Tensor, y: Tensor, kind: FisherKind, draws: Draws
    ) -> Iterable[Tensor]:
        p = outputs.mT.softmax(1).mT  # `softmax(2)`, but in the outputs' memory order
        classes = p.shape[2]
        # With respect to the logits, the gradient of log p(c | x) is onehot(c) − p.
        if kind == "exact":
            labels = torch.eye(classes, device=p.device)
            return (p[:, :, c, None].sqrt() * (labels[c] - p) for c in range(classes))
        if kind == "sampled":
            draw = draws.uniform("fisher labels", p.shape[1])
            label = (p.cumsum(2) < draw[:, :, None]).sum(2).clamp_(max=classes - 1)
        else:
            label = y if kind == "empirical" else outputs.max(2).indices
        return [(label[:, :, None] == torch.arange(classes, device=p.device)).to(p.dtype) - p]
