from collections.abc import Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from trainers.config.options import option
from trainers.data.stream import Batch
from trainers.engine.method import Phase
from trainers.engine.predictor import Predictor
from trainers.methods.common.connection import Connecting, rate_option, start_option
from trainers.problems import ALL_BUT_GENERATION
from trainers.step_inputs import HostCounter, step_input

_DRAWS_AT_ONCE = 256


class Subspace(Connecting):
    """Subspace Connectivity (Doan et al., 2022; thesis 3.3.5 and 5.1), scored at the simplex's midpoint.

    Phase 1 learns a simplex of solutions to the task. Phase 2 joins it to the last task's midpoint.
    """

    name = "subspace"
    problems = ALL_BUT_GENERATION
    checkpoints_within_task = handles_padding = True
    step_attributes = ("alphas",)
    drawn = HostCounter()
    relative_cost = 2

    class Options(Connecting.Options):
        vertices: int = option(3, "The number of models that span the simplex.", ge=1, le=1000)
        beta: float = option(
            1,
            "Points are drawn from Dirichlet(β): 0 is a vertex, 1 is uniform, .inf is the midpoint.",
            per_run=True,
            search="{loguniform: [0.1, 100]}",
            ge=0,
            allow_inf_nan=True,
        )
        init_noise: float | None = option(
            None,
            "Vertices start as one model plus normal noise of this size; by default independently.",
            ge=0,
        )
        connect_lr: float = rate_option(0.02)
        start: float = start_option(0.1, "Phase 2 first moves each vertex this far to the last midpoint.")

    def setup(self) -> None:
        super().setup()
        count, noise = self.options.vertices, self.options.init_noise
        if noise is None:
            self.vertices = torch.cat([self.model.initial(vertex)[0] for vertex in range(count)], dim=1)
        else:
            copies = self.model.weights.repeat(1, count)
            self.vertices = copies + noise * self.draws.normal("vertices", copies.shape[1])

    @property
    def simplex(self) -> Tensor:
        """The simplex W, [runs, vertices, parameters].

        Between tasks, the model's weights are its midpoint.
        """
        return torch.unflatten(self.vertices, 1, (self.options.vertices, -1))

    def trained_weights(self) -> Tensor:
        return self.vertices

    def begin_task(self) -> None:
        self.drawn = 0  # the points drawn in this phase

    def loss(self, batch: Batch) -> Tensor:
        alpha = step_input(partial(self.next_alpha, self.options.vertices, "phase 1"))
        return self.task_loss(self.model.at(self.point(alpha)), batch)

    def next_alpha(self, size: int, purpose: str) -> Tensor:
        """Returns the next Dirichlet weights α, [runs, size]. They are drawn on the host in blocks."""
        if not (place := self.drawn % _DRAWS_AT_ONCE):
            self.alphas = dirichlet(self.options.beta, self.draws.uniform(purpose, 2, _DRAWS_AT_ONCE, size))
        self.drawn += 1
        return self.alphas[:, place]

    def point(self, alpha: Tensor) -> Tensor:
        """Returns the point Wᵀα, through which vertex i receives αᵢ times the gradient."""
        return (alpha[:, None] @ self.simplex)[:, 0]

    def later_phases(self) -> Iterator[Phase]:
        if self.task:
            yield self.connecting(self.start_towards_previous, self.trained_weights, self.connecting_loss)

    def start_towards_previous(self) -> None:
        self.tuned, self.drawn = self.simplex.mean(1), 0
        self.simplex.lerp_(self.model.weights[:, None], self.options.start[:, None, None])

    def connecting_loss(self, old: Batch, new: Batch) -> Tensor:
        alpha = step_input(partial(self.next_alpha, self.options.vertices + 1, "phase 2"))
        previous = self.model.weights
        inside, outside = self.point(alpha[:, :-1]), alpha[:, -1:]
        current = self.task_loss(self.model.at(inside + outside * self.tuned), new)
        # The earlier tasks share the memory evenly, so Σⱼ Lⱼ is their number times its mean loss.
        return current + self.task * self.task_loss(self.model.at(inside + outside * previous), old)

    def end_task(self) -> None:
        self.model.weights = self.simplex.mean(1)
        self.finish(self.model)
        del self.drawn, self.alphas
        if self.task:
            del self.tuned

    def predict(self, x: Tensor, task: int | None) -> Tensor:
        return self.active(self.model.at(self.simplex.mean(1))(x), task)

    def predictor(self) -> Predictor:
        return Predictor([self.model.at(self.simplex.mean(1))])


def dirichlet(beta: Tensor, uniform: Tensor) -> Tensor:
    """Turns uniform numbers, [runs, 2, n, size], into draws from Dirichlet(β), [runs, n, size].

    β = 0 gives a vertex, and β = ∞ the midpoint. Runs of one seed turn the same numbers into their points, so
    comparisons of β are paired.
    """
    from scipy.special import gammaincinv

    beta, size = beta.double().cpu()[:, None, None], uniform.shape[3]
    first, second = uniform.double().cpu().clamp(min=1e-12).unbind(1)
    # Gamma(β) underflows for small β. It is Gamma(β + 1) · U^(1/β), whose logarithm does not.
    finite = beta.clamp(1e-30, 1e30)
    log_gamma = torch.from_numpy(gammaincinv(finite.numpy() + 1, first.numpy())).log() + second.log() / finite
    points = torch.where(beta == 0, F.one_hot(second.argmax(2), size), log_gamma.softmax(2))
    return torch.where(beta.isinf(), 1 / size, points).float().to(uniform.device)
