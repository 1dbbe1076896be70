"""Trains in this process, as the only worker. It needs no Ray."""

import itertools
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import psutil
import torch

from sweeper import machine
from sweeper.errors import SweepError
from sweeper.executors import encoding
from sweeper.executors.assignment import Assignment
from sweeper.executors.job import Job
from sweeper.executors.output import copied_to
from sweeper.executors.work import Interruption, Worker, device_of
from sweeper.process import signal_handlers, torch_threads
from sweeper.scheduling.messages import Message, Printed, Raised, Segment, Started
from sweeper.scheduling.workforce import Workforce
from sweeper.spec.plan import Plan
from trainers import CPU, Dataset, free_gpu_bytes, gpu_problem, providing_init_files

# If memory use grows by this share between packs, an out-of-memory error counts as a leak of the process.
_LEAK = 0.25


class _Hung(Interruption):
    pass


class _Stopped(Interruption):
    """Wraps an error of the driver, so that the engine does not take it for a failure of the run."""


@contextmanager
def in_process() -> Iterator[Callable[[Job], None]]:
    yield _train


def _train(job: Job) -> None:
    scheduler, workforce = job.scheduler, workforce_here(job.plan, job.inputs.datasets, job.note)
    device = device_of(workforce)
    job.note(f"Training in this process, on {'its GPU' if workforce.gpus else 'the CPU'}")
    fresh, held = True, _share_of_memory_held(device)

    def is_unfit(segment: Segment, report: Raised) -> bool:
        """Returns whether this process cannot train on: its GPU has failed, or it has leaked memory."""
        if workforce.gpus and gpu_problem():
            return True
        return report.inherited and len(segment.runs) == 1 and _share_of_memory_held(device) > held + _LEAK

    with torch_threads(int(job.plan.settings.resources.cpus or machine.cores()) or 1):
        encoding.fill(job.inputs.encodings, encoding.here(device, job.tick), job.note)
    with torch_threads(int(workforce.cpus)), providing_init_files(job.inputs.init_files):
        while segment := scheduler.next_segment(workforce):
            fault, fresh = _train_segments(job, segment, workforce, fresh), False
            if fault and is_unfit(*fault):
                cause = fault[1].traceback.strip().splitlines()[-1]
                raise SweepError(
                    f"This process cannot train any more runs after this error: {cause}\n"
                    "Run the same command to resume. Without --in-process, such a worker is replaced."
                )
            job.tick()


def _share_of_memory_held(device: torch.device) -> float:
    on_card = torch.cuda.memory_allocated() / torch.cuda.mem_get_info()[1] if device != CPU else 0
    return max(on_card, float(psutil.Process().memory_info().rss / machine.memory()))


def workforce_here(plan: Plan, datasets: Mapping[str, Dataset], note: Callable[[str], None]) -> Workforce:
    """Returns a workforce of one worker: this process."""
    asked = plan.settings.resources
    workforce = Workforce(1, max(1, asked.cpus or 1), 0, host_bytes=machine.memory())
    if asked.gpus == 0 or (asked.gpus is None and not torch.cuda.is_available()):
        return workforce
    if problem := gpu_problem():
        if asked.gpus:
            raise SweepError(f"resources.gpus asks for a GPU, but {problem}")
        note(f"warning: training on the CPU, because {problem}")
        return workforce
    free = int(free_gpu_bytes() * (asked.gpus or 1))
    return replace(workforce, gpus=1, gpu_bytes=free).with_room_for_data(datasets.values())


def _train_segments(
    job: Job, first: Segment, workforce: Workforce, fresh: bool
) -> tuple[Segment, Raised] | None:
    """Trains this segment and those that join it. Returns any error that may have broken the process."""
    scheduler, assignment = job.scheduler, Assignment(job, first)
    driving, in_turn = False, first.pack.id
    printed: list[tuple[int, str]] = []

    def drive(step: Callable[[], None]) -> None:
        nonlocal driving
        if driving:  # the timer has gone off in the middle of a report
            return
        driving = True
        try:
            step()
            job.tick()
        except Exception as error:
            raise _Stopped from error
        finally:
            driving = False

    def receive(messages: list[Message]) -> None:
        output = printed[:]
        del printed[: len(output)]
        by_pack = itertools.groupby(output, key=lambda message: message[0])
        assignment.receive([(pack, Printed("".join(text for _, text in texts))) for pack, texts in by_pack])
        assignment.receive(messages)

    def more() -> list[Segment]:
        segments: list[Segment] = []
        if workforce.gpus:
            drive(lambda: segments.extend(assignment.more(workforce, workers=1)))
        return segments

    def on_turn(pack: int) -> None:
        nonlocal in_turn
        in_turn = pack

    def look() -> None:
        receive([])
        if scheduler.hung_packs(job.note):
            raise _Hung

    worker = Worker(
        job.inputs.datasets.__getitem__,
        device_of(workforce),
        job.folder.checkpoints,
        job.plan.settings.resources,
        send=lambda messages: drive(lambda: receive(messages)),
        more=more,
        is_asked_to_save=lambda: scheduler.is_saving,
        on_turn=on_turn,
    )
    receive([(first.pack.id, Started())])
    try:
        with _every_second(lambda: drive(look)), copied_to(lambda text: printed.append((in_turn, text))):
            return worker.train(first, fresh)
    except _Hung:
        assignment.worker_ended(in_turn)
        return None
    except _Stopped as stop:
        assert stop.__cause__
        raise stop.__cause__ from None
    finally:
        receive([])
        for pack in assignment.packs:
            job.printed(pack, "")


@contextmanager
def _every_second(call: Callable[[], None]) -> Iterator[None]:
    """Calls a function every second from a SIGALRM handler, unless the caller uses that timer itself."""
    if threading.current_thread() is not threading.main_thread() or signal.getitimer(signal.ITIMER_REAL)[0]:
        yield
        return
    with signal_handlers({signal.SIGALRM: lambda number, frame: call()}):
        signal.setitimer(signal.ITIMER_REAL, 1, 1)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
