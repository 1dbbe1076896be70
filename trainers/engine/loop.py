"""The one training loop."""

from collections.abc import Iterator
from functools import partial

import torch

from trainers.data.stream import Batch
from trainers.engine import graphs
from trainers.engine.gradients import gradient_of
from trainers.engine.pack import Pack


@torch.no_grad()
def learn_next_task(pack: Pack) -> Iterator[None]:
    """Trains the pack on its next task, pausing after each step."""
    method, optimizer, task = pack.method, pack.optimizer, pack.tasks_learned
    pack.draws.begin_task(task)
    optimizer.begin_task(task)
    method.task = task
    method.begin_task()

    weights, pull, path = method.trained_weights(), method.pull(), method.path_integral()

    def ordinary_step(batch: Batch) -> None:
        gradient = gradient_of(partial(method.loss, batch), weights)
        method.adjust_gradient(gradient, batch)
        optimizer.step(weights, gradient, pull, path)
        method.after_step(batch)

    recorded = graphs.wanted(pack.device) and graphs.is_steady(pack)
    step = graphs.RecordedStep(ordinary_step) if recorded else ordinary_step
    for batch in method.batches():
        step(batch)
        pack.steps_taken += 1
        yield

    if method.ends_last_task or task + 1 < pack.stream.benchmark.tasks:
        method.end_task()
    pack.tasks_learned += 1
