"""One `sweeper run`, from the checked plan to the finished mirror."""

import signal
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from importlib.util import find_spec

from search_spaces.tuning import count_points
from sweeper.driver.datasets import read_inputs, runs_of
from sweeper.driver.display import Display
from sweeper.driver.transcript import Transcript
from sweeper.errors import RESUME_ADVICE, BadInput, SweepError
from sweeper.executors.job import Executor, Job
from sweeper.mirror.process import Mirror, mirroring
from sweeper.process import signal_handlers
from sweeper.scheduling import redoing
from sweeper.scheduling.enrolment import Rerun, enrol
from sweeper.scheduling.scheduler import Scheduler
from sweeper.spec.plan import Plan
from sweeper.store.home import SweepFolder
from sweeper.store.ledger import Ledger
from sweeper.user_code.sources import importing_from

_SECONDS_BETWEEN_HEARTBEATS = 3
_SECONDS_FOR_MLFLOW_AFTER_A_STOP = 3
_SECONDS_TO_SAVE = 60
_NO_RERUN = Rerun()


def executor_for(address: str | None, in_this_process: bool, display: Display) -> Executor:
    if in_this_process:
        if address:
            raise BadInput(
                "--in-process trains here, and --address trains on a cluster. Give only one of them."
            )
        from sweeper.executors.in_process import in_process

        return in_process()
    if not find_spec("ray"):
        raise BadInput("Ray is not installed. Install it, or train without it by adding --in-process.")
    from sweeper.executors.ray import on_ray

    return on_ray(address, display.stage)


def drive(
    plan: Plan,
    folder: SweepFolder,
    executor: Executor,
    display: Display,
    rerun: Rerun = _NO_RERUN,
    mirrored: bool = True,
) -> None:
    if any(count_points(cell.search.space) > 1 for cell in plan.cells) and not find_spec("optuna"):
        raise BadInput("This spec tunes, which needs Optuna. Install it, or compare the values with a grid.")
    folder.require_ours_or_empty()
    inputs = read_inputs(plan, runs_of(plan.stages), display)
    try:
        with (
            folder.driven(),
            Ledger.open_or_create(folder.ledger) as ledger,
            importing_from(plan.code.sources),
        ):
            enrolled = enrol(plan, ledger, folder, inputs.fingerprints, rerun)
            display.log = folder.log("driver")
            with mirroring(folder, mirrored) as mirror:
                scheduler = Scheduler(enrolled.cells, plan, ledger, folder)
                scheduler.warn = display.note
                display.announce(folder.name, len(enrolled.cells), scheduler.progress)
                for note in [
                    *(f"warning: {each}" for each in plan.warnings + plan.idle_settings),
                    *enrolled.notes,
                ]:
                    display.note(note)
                transcript = Transcript(scheduler.name, display.output).add
                # The cache keeps a line that every pack logs from being written again.
                logged = cache(partial(display.note, shown=False))
                tick = _ticker(scheduler, ledger, display)
                job = Job(scheduler, plan, folder, inputs, display.note, transcript, logged, tick)
                _train(job, executor, ledger, mirror, display)
                if left := ledger.count_states(driven=False).get("pending"):
                    cause = (
                        "search.timeout has passed"
                        if scheduler.timed_out
                        else "Retuning waits for failed runs,"
                    )
                    display.note(f"{cause} with {left} runs to go. Run the same command to resume.")
                display.stage("Writing the results to MLflow")
                if problem := mirror.finish():
                    display.note(
                        f"MLflow is behind: {problem}\nNothing is lost, and `sweeper sync` will catch up."
                    )
            redoing.end_if_complete(ledger)
    except (sqlite3.OperationalError, OSError, SweepError) as error:
        if display.log and not folder.ledger.exists():
            raise SweepError(
                f"The sweep's folder {folder.path} was deleted or moved, so training has stopped."
            ) from error
        if isinstance(error, SweepError):
            raise
        raise SweepError(f"Cannot write to {folder.path}: {error}. {RESUME_ADVICE}") from error


def _train(job: Job, executor: Executor, ledger: Ledger, mirror: Mirror, display: Display) -> None:
    try:
        if not job.scheduler.finished:
            mirror.lower_priority()
            # A batch system sends this some time before the job's end.
            with (
                signal_handlers({signal.SIGUSR1: lambda number, frame: job.scheduler.ask_to_save()}),
                executor as train,
            ):
                train(job)
                if not job.scheduler.finished:
                    raise KeyboardInterrupt  # it was asked to save between two segments
                ledger.release_running()
                mirror.begin_to_finish()
    except (KeyboardInterrupt, SweepError) as error:
        display.note(f"Stopped. {error}", shown=False)
        if job.folder.ledger.exists():
            with suppress(sqlite3.OperationalError):  # the disk may be what is full
                ledger.release_running()
            mirror.finish(_SECONDS_FOR_MLFLOW_AFTER_A_STOP)
        raise
    ledger.release_running()


def _ticker(scheduler: Scheduler, ledger: Ledger, display: Display) -> Callable[[], None]:
    """Shows the progress, stores it in the ledger for `sweeper status`, and watches for a request to stop."""
    due, deadline = 0.0, None

    def tick() -> None:
        nonlocal due, deadline
        display.update(scheduler.progress)
        if time.monotonic() >= due:
            ledger.require_its_file()
            ledger.beat(scheduler.progress.seconds_left, scheduler.remarks())
            due = time.monotonic() + _SECONDS_BETWEEN_HEARTBEATS
        if scheduler.is_saving:
            deadline = deadline or time.monotonic() + _SECONDS_TO_SAVE
            if scheduler.has_saved or time.monotonic() > deadline:
                raise KeyboardInterrupt

    return tick
