import torch
from torch import Tensor

from trainers.config.options import option
from trainers.methods.common.penalty import QuadraticPenalty, strength_option
from trainers.problems import EVERY_PROBLEM


class SI(QuadraticPenalty):
    """Synaptic Intelligence (Zenke et al., 2017; thesis 3.2.2). The paper's c is half of `strength`."""

    name = "si"
    problems = EVERY_PROBLEM
    checkpoints_within_task = handles_padding = True

    class Options(QuadraticPenalty.Options):
        strength: float = strength_option(3, search="{loguniform: [1e-4, 1e3]}")
        damping: float = option(
            0.1,
            "ξ, which bounds the importance of weights that barely moved.",
            per_run=True,
            next_task=True,
            gt=0,
        )

    def begin_task(self) -> None:
        self.contribution = torch.zeros_like(self.model.weights)  # ω, [runs, parameters]

    def path_integral(self) -> Tensor:
        # ω = −∫ g · dθ: each weight's part in the fall of the loss, penalty included.
        return self.contribution

    def end_task(self) -> None:
        # Ω += ω / (Δθ² + ξ)
        moved = self.model.weights - self.anchor
        self.importance += self.contribution / (moved.square() + self.options.damping[:, None])
        self.anchor = self.model.weights.clone()
        del self.contribution
