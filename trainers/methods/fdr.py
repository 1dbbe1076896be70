import torch
from torch import Tensor

from trainers.config.options import option
from trainers.data.stream import Batch
from trainers.methods.common.replay import Replaying, outputs_together
from trainers.problems import ALL_BUT_GENERATION

# Added under the square root. A task starts at distance 0, where rounding would decide the gradient.
_SMOOTHING = 1e-8


class FDR(Replaying):
    """Function distance regularisation (Benjamin et al., 2019): stored examples keep their probabilities."""

    name = "fdr"
    problems = ALL_BUT_GENERATION
    checkpoints_within_task = handles_padding = True
    default_outputs = "all"
    relative_cost = 2

    class Options(Replaying.Options):
        alpha: float = option(
            1,
            "The weight of the distance from the stored probabilities.",
            per_run=True,
            first_task=False,
            search="{loguniform: [0.1, 100]}",
            ge=0,
        )

    def setup(self) -> None:
        self.memory = self.balanced_memory()
        # Each stored example's logits, at the end of its task.
        self.logits = self.model.weights.new_zeros(len(self.model.weights), 0, self.heads.units)

    def loss(self, batch: Batch) -> Tensor:
        if not self.task:
            return super().loss(batch)
        slots = self.memory.slots(self.replay_batch)
        old = self.memory.batch_at(slots)
        stored = self.logits.take_along_dim(self.draws.seeds.spread(slots)[:, :, None], dim=1)
        outputs, of_old = outputs_together(self, batch.x, old.x)
        now, then = (self.problem.expected(self.active(each, old.task)) for each in (of_old, stored))
        distance = ((now - then).square().sum(2) + _SMOOTHING).sqrt().mean(1)
        loss: Tensor = self.label_loss(outputs, batch) + self.options.alpha * distance
        return loss

    def end_task(self) -> None:
        before = len(self.memory)
        places = self.memory.add_task(self.task)[:, :, None]
        logits = torch.cat(
            [self.model(batch.x) for batch in self.stream.in_batches(self.memory.stored())], dim=1
        )
        if before:
            logits = logits.where(places >= before, self.logits.take_along_dim(places % before, dim=1))
        self.logits = logits
