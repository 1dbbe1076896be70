"""Learning from the model as it was after the last task, as in "Three Continual Learning Scenarios"."""

from typing import Any, Literal

import torch
from torch import Tensor

from trainers.config.options import option
from trainers.engine.method import Method
from trainers.problems import Classification

distillation = Classification.distillation


def temperature_option(description: str) -> Any:
    return option(2, description, per_run=True, first_task=False, search="{loguniform: [0.25, 10]}", gt=0)


class Distilling(Method):
    """Keeps a teacher, which labels inputs on behalf of the earlier tasks."""

    class Options(Method.Options):
        temperature: float = temperature_option("Softens the teacher's targets.")
        reduction: Literal["sum", "mean"] = option(
            "sum",
            "How the distillation loss is reduced over classes. The published tables used the mean.",
            first_task=False,
        )

        def idle_options(self, benchmark: Any, train: Any, info: Any) -> dict[str, str]:
            problem, idle = benchmark.problem_class, {}
            if not problem.has_classes:
                idle["reduction"] = f"{problem.name} always takes the mean over its outputs"
            if not problem.has_logits:
                idle["temperature"] = f"{problem.name} has no logits to soften"
            return idle

    def end_task(self) -> None:
        self.teacher = self.model.copy()

    def distillation_loss(self, outputs: Tensor, x: Tensor, soft: Tensor | None = None) -> Tensor:
        """Returns the loss, [runs], of `outputs` against the teacher's, as a mean over earlier heads.

        A run distils where `soft`, [runs], is true or not given. Otherwise it takes the teacher's labels.
        """
        by_task = self.heads.scenario == "task"
        earlier = self.task if by_task else self.stream.tasks_met(self.task - 1)
        teachers = self.heads.each(self.teacher(x), earlier)  # each [runs, batch, heads, old classes]
        students = self.heads.each(outputs, earlier) if by_task else [self.active(outputs, None)[:, :, None]]
        problem, losses = self.stream.problem, []
        by_class = problem.has_classes and self.options.reduction == "mean"
        for student, teacher in zip(students, teachers, strict=True):
            loss = problem.distillation(student, teacher, self.options.temperature)
            loss = loss / student.shape[3] if by_class else loss
            if soft is not None:
                labels = problem.predicted(teacher).flatten(1, 2)
                loss = loss.where(soft, problem.loss(student.flatten(1, 2), labels))
            losses.append(loss * (teacher.shape[2] / earlier) if teachers[1:] else loss)
        return torch.stack(losses).sum(0) if losses[1:] else losses[0]
