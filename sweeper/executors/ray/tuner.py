"""Lets Ray Tune carry out what the scheduler decides. A Tune trial is a segment and those that join it."""

import itertools
import logging
import signal
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from sweeper.executors.assignment import Assignment
from sweeper.executors.encoding import fill
from sweeper.executors.job import Job
from sweeper.executors.output import place_of_crash
from sweeper.executors.ray import ray_private
from sweeper.executors.ray.allocation import Allocation
from sweeper.executors.ray.encoders import on_workers
from sweeper.executors.ray.nodes import this_node
from sweeper.executors.ray.worker import Payload, WorkerConfig, WorkerLocation, work
from sweeper.process import ENDING_SIGNALS, environment, signal_handlers
from sweeper.user_code import transfer
from trainers import current_trust

_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # the ledger is what a sweep resumes from
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",  # the searcher itself limits how many are underway
    "RAY_AIR_NEW_OUTPUT": "0",
}


class _NotSaved:
    """A mixin that keeps Tune from pickling our searcher and callbacks. A resume starts a fresh Tuner."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _NoWorkerAllowed(Exception):
    """Other sweeps have all of the cluster's workers for now."""


class _IdleWorkers(_NotSaved, FIFOScheduler):
    """Ends the workers that Tune keeps for reuse. Only a trial scheduler is given the controller for that."""

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        self._controller = tune_controller

    def end(self) -> None:
        ray_private.end_idle_actors(self._controller)


class SegmentSearcher(_NotSaved, Searcher):
    """Hands Tune the scheduler's segments, and the scheduler their reports."""

    def __init__(self, job: Job, allocation: Allocation) -> None:
        super().__init__()
        self._job, self._scheduler, self._allocation = job, job.scheduler, allocation
        self._active: dict[str, Payload] = {}
        self._assignments: dict[str, Assignment] = {}
        # The workers of the started trials that still have a pack.
        self._workers: dict[str, WorkerLocation] = {}
        self.stop_reason: BaseException | None = None
        self.idle_workers = _IdleWorkers()  # type: ignore[no-untyped-call]
        self._on_usr1 = signal.getsignal(signal.SIGUSR1)

    def suggest(self, trial_id: str) -> Any:
        # Tune takes SIGUSR1 just before its first call of this, and would stop without a checkpoint.
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGUSR1, self._on_usr1)
        with self._keeping_errors():
            self._allocation.refresh()
            # A worker is free for the next segment only once Tune has finished its trial.
            allowed = len(self._active) < self._allocation.allowed and not self.stop_reason
            if allowed and (segment := self._scheduler.next_segment(self._allocation.workforce)):
                self._active[trial_id] = Payload(segment)
                self._assignments[trial_id] = Assignment(self._job, segment)
                return {"segment": self._active[trial_id]}
            if not self._active:  # then Tune does nothing but ask, and cannot even end a worker
                self._job.tick()
                if not allowed:
                    raise _NoWorkerAllowed
            elif self._allocation.others_wait and len(self._workers) == len(self._active):
                self.idle_workers.end()
        return Searcher.FINISHED if self.stop_reason or self._scheduler.finished else None

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if not (messages := result["messages"].take()) or self.stop_reason:
            return
        with self._keeping_errors():
            assignment, allocation = self._assignments[trial_id], self._allocation
            if "worker" in result:
                self._workers[trial_id], fresh = result["worker"].take()
                allocation.demand.held = len(self._workers)
                if fresh:
                    allocation.demand.last_started_at = time.time()
            assignment.receive(messages)
            if not assignment.packs:
                self._release_worker(trial_id)
            # A worker that is owed to another sweep gets no more segments, so that it comes to an end.
            elif len(self._active) <= allocation.allowed and (
                segments := assignment.more(allocation.workforce, allocation.allowed)
            ):
                allocation.actor.add_segments(trial_id, segments)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        if not self.stop_reason:
            with self._keeping_errors():
                self._active.pop(trial_id).take()
                assignment, worker = self._assignments.pop(trial_id), self._release_worker(trial_id)
                printed, in_turn = worker.last_output() if worker else ("", None)
                assignment.worker_ended(in_turn, printed, place_of_crash(printed))
                # A sweep that has just begun to wait then gets this worker now, and not a segment later.
                self._allocation.refresh(at_once=True)

    def tick(self) -> None:
        with self._keeping_errors():
            self._allocation.refresh()
            hung = set(self._scheduler.hung_packs(self._job.note))
            for trial, worker in self._workers.items() if hung else ():
                if not hung.isdisjoint(self._assignments[trial].packs):
                    ray.kill(worker.actor)
            self._job.tick()

    def _release_worker(self, trial_id: str) -> WorkerLocation | None:
        worker = self._workers.pop(trial_id, None)
        self._allocation.demand.held = len(self._workers)
        return worker

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()

    @contextmanager
    def _keeping_errors(self) -> Iterator[None]:
        """Keeps an error as the reason to stop. Tune would wrap it in its own, or blame a trial for it."""
        try:
            yield
        except (Exception, KeyboardInterrupt) as error:
            if self.stop_reason and isinstance(error, KeyboardInterrupt):
                raise
            self.stop_reason = self.stop_reason or error


class _Stop(Exception):
    """An ordinary exception, on which Tune releases its workers."""


class _Ticker(_NotSaved, tune.Stopper):
    """Gives the driver a turn in each step of Tune's loop.

    It is not a `tune.Callback`, because Tune imports MLflow and other trackers if it is given any callback.
    """

    def __init__(self, searcher: SegmentSearcher) -> None:
        self._searcher = searcher

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        if not self._searcher.stop_reason:
            self._searcher.tick()
        if self._searcher.stop_reason:
            raise _Stop
        return False


def _worker_config(job: Job, allocation: Allocation) -> WorkerConfig:
    plan, datasets = job.plan, job.inputs.datasets
    for stage in plan.stages:
        for config, seed in itertools.product(stage.configs.values(), stage.seeds):
            if (key := config.data_key) in datasets and datasets[key].files:
                # The dataset keeps its moments, so that no worker has to read the whole file.
                config.benchmark.moments(datasets[key], seed)
    references = {
        id(dataset): ray.put(dataset) for dataset in {id(each): each for each in datasets.values()}.values()
    }
    return WorkerConfig(
        sweep_actor=allocation.actor,
        datasets={key: references[id(dataset)] for key, dataset in datasets.items()},
        checkpoints=job.folder.checkpoints,
        resources=plan.settings.resources,
        driver_node=this_node(),
        module_folders=plan.module_folders,
        modules=ray.put(transfer.gather(plan.module_folders) if plan.names_modules else {}),
        sources=plan.code.sources,
        models=job.inputs.models,
        init_files=ray.put(job.inputs.init_files) if job.inputs.init_files else None,
        files={file for dataset in datasets.values() for file in dataset.files},
        workforce=allocation.workforce,
        trust=current_trust(),
    )


def train(job: Job) -> None:
    allocation = Allocation(job)
    try:
        if allocation.gpu_problem:
            job.note(f"warning: Ray has GPUs, but training is on CPUs, because {allocation.gpu_problem}")
        fill(job.inputs.encodings, on_workers(job, allocation), job.note)
        worker_config = _worker_config(job, allocation)
        workforce = allocation.workforce
        job.note(f"Training on {workforce}{workforce.memory_limit_text(allocation.nodes)}")
        while not job.scheduler.finished:
            allocation.refresh()
            job.tick()
            if not allocation.allowed:
                time.sleep(0.2)
                continue
            with suppress(_NoWorkerAllowed):
                _run_tuner(SegmentSearcher(job, allocation), worker_config, job.folder.log("ray"))
    finally:
        allocation.close()


def _run_tuner(searcher: SegmentSearcher, worker_config: WorkerConfig, log: Path) -> None:
    each = worker_config.workforce
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        environment(_TUNE_SETTINGS),
        _ray_logs_in(log),
        _interrupts_stop(searcher),
        suppress(_Stop),
    ):
        tune.Tuner(
            tune.with_resources(
                tune.with_parameters(work, shared=worker_config), {"cpu": each.cpus, "gpu": each.gpus}
            ),
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                scheduler=searcher.idle_workers,
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="segments", storage_path=scratch, verbose=0, stop=_Ticker(searcher)
            ),
        ).fit()
    if searcher.stop_reason:
        raise searcher.stop_reason


@contextmanager
def _interrupts_stop(searcher: SegmentSearcher) -> Iterator[None]:
    """Delays a KeyboardInterrupt to Tune's next step, which stops the workers. A second is not delayed."""

    def on_signal(number: int, frame: object) -> None:
        if searcher.stop_reason:
            raise KeyboardInterrupt
        searcher.stop_reason = KeyboardInterrupt()

    interrupts = [
        number for number in ENDING_SIGNALS if signal.getsignal(number) is signal.default_int_handler
    ]
    with signal_handlers(dict.fromkeys(interrupts, on_signal)):
        yield


@contextmanager
def _ray_logs_in(path: Path) -> Iterator[None]:
    handler = logging.FileHandler(path, encoding="utf-8", delay=True)
    loggers = [logging.getLogger(name) for name in ("ray", "ray.tune", "ray.train")]
    before = [logger.handlers for logger in loggers]
    for logger in loggers:
        logger.handlers = [handler]
    try:
        yield
    finally:
        for logger, handlers in zip(loggers, before, strict=True):
            logger.handlers = handlers
        handler.close()
