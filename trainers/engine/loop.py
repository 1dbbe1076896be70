"""The one training loop."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import count, islice
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor

from trainers import flops
from trainers.config.train_options import TaskOptions
from trainers.data.splits import TaskSizes
from trainers.engine import hook_checks
from trainers.engine.idle_heads import IdleHeads, must_spare_heads
from trainers.engine.method import Method, Phase, added_parts, in_training_order, parts_named
from trainers.engine.optimizers import Optimizer, ShapeError, scheduled_rates
from trainers.engine.pack import Pack
from trainers.engine.parts import shapes_of_modules
from trainers.engine.plain.method import PlainAdapter
from trainers.engine.python_state import is_users_code
from trainers.engine.restraint import log_restraint
from trainers.engine.updates import Step
from trainers.ops.transfer import Table


def learn_next_task(pack: Pack, after_plain_step: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Trains the pack on its next task, or on the rest of it, pausing after each step.

    A plain method's loop is its own and cannot be paused, so it calls `after_plain_step` instead.
    """
    return pack.meter.counting(_next_task(pack, after_plain_step))


@torch.no_grad()
def _next_task(pack: Pack, after_plain_step: Callable[[], object]) -> Iterator[None]:
    method, task, benchmark = pack.method, pack.tasks_learned, pack.stream.benchmark
    told = not benchmark.task_free
    if not pack.steps_in_task:
        pack.take_settings_of(task)
        assert not pack.settings[0].flops, "`with_allowances` must first turn the budget into steps"
        pack.draws.begin_task(task)
        for optimizer in [pack.optimizer, *pack.part_optimizers.values()]:
            optimizer.begin_task(pack.settings)
        if told or not task:
            method.task = task
            with pack.hook("begin_task", task):
                method.begin_task()
        pack.count_classes()

    if isinstance(method, PlainAdapter):
        _plain_steps(pack, method, after_plain_step)
    elif not pack.phase:
        yield from _own_steps(pack)
    for number, phase in enumerate(_later_phases(pack) if told else (), 1):
        if number >= pack.phase:
            yield from _later_steps(pack, phase)

    if told and (method.ends_last_task or task + 1 < benchmark.tasks):
        _end_task(pack, task)
    pack.logs.end_task(pack.steps_taken)
    pack.tasks_learned += 1
    pack.phase = pack.steps_in_task = 0


def end_former_last_task(pack: Pack) -> None:
    """Calls the `end_task` that was skipped after the last task, now that the stream has more tasks."""

    def work() -> Iterator[None]:
        pack.draws.begin_task(pack.task)
        _end_task(pack, pack.task)
        pack.logs.end_task(pack.steps_taken)
        yield

    if not (pack.method.ends_last_task or pack.stream.benchmark.task_free):
        deque(pack.meter.counting(work()), maxlen=0)


def _end_task(pack: Pack, task: int) -> None:
    with pack.hook("end_task", task):
        pack.method.end_task()
    pack.recording.release()


def _plain_steps(pack: Pack, method: PlainAdapter, after_step: Callable[[], object]) -> None:
    def counted(batches: Iterable[Any]) -> Iterator[Any]:
        for batch in batches:
            pack.begin_step()
            yield batch
            pack.steps_in_task += 1
            pack.steps_taken += 1
            with flops.uncounted():
                after_step()

    with pack.meter.watching_plain_task(method.plain.model):
        method.learn(counted)
    if not pack.steps_in_task:  # the method has made a loader of its own
        pack.steps_taken += pack.planned_steps[pack.tasks_learned]


def _own_steps(pack: Pack) -> Iterator[None]:
    method, config = pack.method, pack.configs[0]
    weights = hook_checks.trained_weights(method.trained_weights(), pack.runs)
    step = _step(pack, method.loss, weights, pack.settings, {"": pack.optimizer} | pack.part_optimizers)
    step.take_steps = method.take_steps
    step.adjust_gradient, step.after_step = method.adjust_gradient, method.after_step
    step.pull, step.path = (
        hook_checks.pull(method.pull(), weights),
        hook_checks.path(method.path_integral(), weights),
    )
    examples = 0
    if pack.settings[0].is_scheduled:
        sizes = TaskSizes(config.benchmark, pack.info, pack.draws.seeds.distinct[0])
        examples = method.examples_per_task(sizes, config.method)[pack.tasks_learned]
    batches: Callable[[], Iterator[Any]]
    if getattr(method.batches, "__func__", None) is Method.batches and not pack.stream.is_mapped:
        # Fetching is then part of the step, and is recorded with it.
        take = _recorded(
            pack, lambda numbers: step(method.training_batch(numbers)), type(method).training_order
        )
        batches = method.training_order
    else:
        take = _recorded(pack, step, method.batches)
        batches = lambda: hook_checks.batches(method.batches(), pack.runs)  # noqa: E731
    for _ in _steps(pack, step, take, batches, examples):
        pack.steps_taken += 1
        yield
    if pack.class_weights and not pack.tasks_learned:
        pack.class_weights.require_use(config.method_name)
    if step.pull:
        log_restraint(method, step.pull, pack.steps_in_task)
    for optimizer in [pack.optimizer, *pack.part_optimizers.values()]:
        optimizer.end_task()


def _later_phases(pack: Pack) -> Iterator[Phase]:
    """Yields the method's later phases. The hook may be a generator that adds parts between phases."""

    def phases() -> Iterator[Phase]:
        yield from pack.method.later_phases()

    remaining = phases()
    for number in count():
        with pack.hook(f"before phase {number}", pack.tasks_learned):
            phase = next(remaining, None)
        if phase is None:
            return
        yield hook_checks.phase(phase)


def _later_steps(pack: Pack, phase: Phase) -> Iterator[None]:
    if not pack.steps_in_phase:
        with pack.hook(f"phase {pack.phase}", pack.tasks_learned):
            if phase.begin:
                phase.begin()
        pack.phase_optimizers = {name: Optimizer(pack.settings, pack.device) for name in ["", *pack.added]}
    settings = [train.changed(_changes(phase, run)) for run, train in enumerate(pack.settings)]
    weights = hook_checks.trained_weights((phase.weights or pack.method.trained_weights)(), pack.runs)
    step = _step(pack, phase.loss, weights, settings, pack.phase_optimizers)
    if phase.parts is not None:
        step.only = [name for part in phase.parts for name in parts_named(part, pack.method, pack)]
    covered, purpose = (
        hook_checks.phase_examples(phase, pack.draws.seeds),
        phase.name or f"phase {pack.phase}",
    )
    examples = covered.shape[1]

    def batches() -> Iterator[Any]:
        order = in_training_order(covered, settings[0], pack.draws, purpose)
        return islice(phase.batches(order) if phase.batches else order, pack.longest_phase if examples else 0)

    def work(batch: Any) -> None:
        step(batch if phase.batches else pack.stream.fetch(batch, training=True))

    yield from _steps(pack, step, _recorded(pack, work, phase.loss, phase.batches), batches, examples)
    pack.phase_optimizers = {}


def _changes(phase: Phase, run: int) -> dict[str, Any]:
    given = {
        key: value[run].item() if isinstance(value, Tensor) else value for key, value in phase.train.items()
    }
    # The task's milestones and warm-up were meant for the task's length, perhaps in another unit.
    try:
        changes = TaskOptions.model_validate({"schedule": "constant", "warmup": 0, "milestones": []} | given)
    except ValidationError as error:
        problems = "; ".join(f"{', '.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        raise ValueError(f"a phase cannot train with {given}. {problems}") from None
    if (changes.schedule == "multistep") != bool(changes.milestones):
        raise ShapeError("a phase's `train` takes `schedule: multistep` and `milestones` together")
    if changes.flops:
        raise ShapeError(
            "a phase's `train` takes `epochs` or `steps`, but not `flops`. The task's budget covers it"
        )
    return changes.given()


def _step(
    pack: Pack,
    loss: Callable[[Any], Tensor],
    weights: Tensor,
    settings: Sequence[TaskOptions],
    optimizers: dict[str, Optimizer],
) -> Step:
    for optimizer in optimizers.values():
        optimizer.configure(settings)
    if settings[0].names_an_optimizer_class:
        _describe_weights(pack, weights, optimizers)
    added = {name: (each, optimizers[name]) for name, each in pack.added.items() if each is not weights}
    log = partial(pack.logs.add, f"loss of phase {pack.phase}" if pack.phase else "loss")
    step = Step(loss, log, pack.model, pack.rules, settings, weights, optimizers[""], added)
    network, decays = pack.model.network, any(run.weight_decay for run in settings)
    if must_spare_heads(network.heads, pack.settings[0], decays) and weights.shape[1] % network.size == 0:
        step.idle_heads = IdleHeads(pack.model, weights, pack.tasks_learned)
    return step


def _describe_weights(pack: Pack, weights: Tensor, optimizers: dict[str, Optimizer]) -> None:
    of_modules = shapes_of_modules(Method.state(pack.method))
    for name, tensor in ({"": weights} | pack.added).items():
        otherwise = [tuple(tensor.shape[1:])] if name else pack.model.network.shapes
        optimizers[name].describe_weights(of_modules.get(tensor, otherwise), pack.draws)


def _recorded(pack: Pack, work: Callable[[Any], None], *hooks: object) -> Callable[[Any], None]:
    """Returns `work` as a recorded step, unless the method is never recorded.

    `hooks` are functions that run between steps, or hold their own state. The recording also watches the
    state of those that a user wrote.
    """
    kind = "steps of later phases" if pack.phase else "training steps"
    if reason := pack.method.never_recorded:
        pack.recording.obstacles[kind] = reason
        return work
    foreign = [each for each in hooks if is_users_code(getattr(each, "func", each))]
    return pack.recording.repeated(kind, work, small=True, foreign=foreign)


def _steps(
    pack: Pack, step: Step, take: Callable[[Any], None], batches: Callable[[], Iterator[Any]], examples: int
) -> Iterator[None]:
    """Trains one phase, and yields after each step. The schedule spans the steps for `examples`."""
    train, remaining = step.settings[0], _after_checkpoint(pack, batches)
    planned = train.steps_for(examples) if train.is_scheduled else None
    rates = Table(pack.device, partial(scheduled_rates, step.settings, examples))
    for batch in remaining:
        if planned is not None:
            hook_checks.within_plan(pack.steps_in_phase < planned, planned)
            step.set_rates(rates.row(pack.steps_in_phase))
        if not pack.phase:
            pack.begin_step()
        take(batch)
        pack.steps_in_phase += 1
        pack.steps_in_task += 1
        yield
    pack.recording.release()
    pack.meter.end_phase(pack.all_optimizers())
    if planned and not pack.phase:
        hook_checks.within_plan(pack.steps_in_phase == planned, planned)
    hook_checks.no_new_parts(added_parts(pack.method, pack), pack.added)
    pack.phase, pack.steps_in_phase = pack.phase + 1, 0


def _after_checkpoint(pack: Pack, batches: Callable[[], Iterator[Any]]) -> Iterator[Any]:
    """Returns the batches that follow the checkpoint. The earlier ones are drawn again and dropped."""
    if not pack.steps_in_phase:
        return batches()
    saved = pack.draws.state()
    pack.draws.begin_task(pack.tasks_learned)
    remaining = batches()
    with pack.stream.skipping():
        deque(islice(remaining, pack.steps_in_phase), maxlen=0)
    pack.draws.load_state(saved)
    pack.meter.take_flops()  # the checkpoint's record has already counted the repeated work
    return remaining
