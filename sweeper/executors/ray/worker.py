"""The body of a Tune trial: it trains one segment or, on a GPU, several. Tune reuses the worker."""

import os
import socket
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, BinaryIO

import ray
import torch
from ray import tune

from sweeper.executors import output
from sweeper.executors.ray.nodes import copy_files_here, copy_models_here, on_node, scratch_folder, this_node
from sweeper.executors.ray.sweep_actor import SweepActor
from sweeper.executors.work import Worker, device_of
from sweeper.process import USER_HOME_VARIABLE
from sweeper.scheduling.messages import Message, NoGPU, Printed, Raised, Report, Segment, Started, Stepped
from sweeper.scheduling.workforce import Workforce
from sweeper.spec.settings import Resources
from sweeper.store.checkpoints import CheckpointStore
from sweeper.user_code import transfer
from sweeper.user_code.sources import Sources, importing_from
from trainers import (
    ArrayFile,
    Dataset,
    ModelFiles,
    Trust,
    gpu_problem,
    providing_init_files,
    search_in,
    trusting,
)

_SECONDS_FOR_LAST_OUTPUT = 10

_trained: list[int] = []  # the first pack of each trial that this process has had


@dataclass(frozen=True)
class WorkerConfig:
    """What all segments of a sweep share. Ray copies the value of a reference to each node once."""

    sweep_actor: SweepActor
    datasets: dict[str, "ray.ObjectRef[Dataset]"]
    checkpoints: CheckpointStore
    resources: Resources
    driver_node: str
    module_folders: list[str]  # on the driver's node
    modules: "ray.ObjectRef[dict[str, bytes]]"  # for the other nodes
    sources: Sources
    models: set[ModelFiles]
    init_files: "ray.ObjectRef[dict[str, bytes]] | None"
    files: set[ArrayFile]  # the files of the mapped datasets, whose references hold only labels and rows
    workforce: Workforce
    trust: Trust  # the driver's, so that any node can load what another has signed


@dataclass(frozen=True)
class WorkerLocation:
    """A worker's actor, its node, and the file there that holds its output."""

    actor: Any
    node: str
    output: Path

    @property
    def turn(self) -> Path:
        """The file that names the pack whose turn it is."""
        return self.output.with_suffix(".turn")

    def last_output(self) -> tuple[str, int | None]:
        """Returns a dead worker's last output and the pack that it was training, unless its node is gone."""
        with suppress(ray.exceptions.RayError):
            return on_node(self.node, _last_output, self.output, self.turn, timeout=_SECONDS_FOR_LAST_OUTPUT)
        return "", None


def _last_output(printed: Path, turn: Path) -> tuple[str, int | None]:
    with suppress(OSError, ValueError):
        pack = int(turn.read_text())
        return output.take(printed), pack
    return output.take(printed), None


class Payload:
    """Wraps a message, which Tune would otherwise copy, print and keep in memory."""

    def __init__(self, content: Any) -> None:
        self.content = content

    def __deepcopy__(self, memo: object) -> "Payload":
        return self

    def take(self) -> Any:
        content, self.content = self.content, None
        return content


class _DriverConnection:
    """A worker's connection to the driver, for one trial."""

    def __init__(
        self, config: WorkerConfig, location: WorkerLocation, turn_file: BinaryIO, pack: int
    ) -> None:
        self._config, self._output, self._turn_file = config, location.output, turn_file
        self._in_turn = pack
        self._printed: list[Message] = []
        self._added: list[Segment] = []

    def report(self, messages: list[Message], **more: Payload) -> None:
        """Sends messages, and waits until the driver has handled them."""
        tune.report({"messages": Payload(messages), **more})
        if self._config.workforce.gpu_bytes is not None:
            self._added += self._config.sweep_actor.take_segments(tune.get_context().get_trial_id())

    def send(self, messages: list[Message]) -> None:
        self._keep_output()
        printed, self._printed = self._printed, []
        self.report(printed + messages)
        output.expect_progress_within(self._config.resources.patience)

    def more(self) -> list[Segment]:
        added, self._added = self._added, []
        return added

    def on_turn(self, pack: int) -> None:
        if pack != self._in_turn:
            self._keep_output()
        self._in_turn = pack
        os.pwrite(self._turn_file.fileno(), b"%20d" % pack, 0)

    def _keep_output(self) -> None:
        if text := output.take(self._output):
            self._printed.append((self._in_turn, Printed(text)))


def work(config: dict[str, Any], shared: WorkerConfig) -> None:
    first: Segment = config["segment"].content
    fresh = not _trained
    _trained.append(first.pack.id)
    context = ray.get_runtime_context()
    scratch = scratch_folder()
    location = WorkerLocation(
        context.current_actor, context.get_node_id(), scratch / f"sweeper-{os.getpid()}.out"
    )
    with (
        location.turn.open("wb") as turn_file,
        output.written_to(location.output),
        importing_from(shared.sources),
        trusting(shared.trust),
        providing_init_files(ray.get(shared.init_files) if shared.init_files else {}),
    ):
        driver = _DriverConnection(shared, location, turn_file, first.pack.id)
        driver.report([(first.pack.id, Started())], worker=Payload((location, fresh)))
        search_in(
            shared.module_folders
            if this_node() == shared.driver_node
            else [_unpacked(shared.modules, scratch)]
        )
        if problem := _prepare(shared, fresh, lambda: driver.send([(first.pack.id, Stepped(None))])):
            driver.send([(segment.pack.id, problem) for segment in [first, *driver.more()]])
            return
        worker = Worker(
            lambda key: _dataset(shared.datasets[key]),
            device_of(shared.workforce),
            shared.checkpoints,
            shared.resources,
            driver.send,
            driver.more,
            is_asked_to_save=shared.sweep_actor.should_save,
            on_turn=driver.on_turn,
            at_store=partial(on_node, shared.driver_node),  # so that a cluster needs no shared file system
        )
        fault = worker.train(first, fresh)
    if fault:  # Tune starts a new worker where one has died
        os._exit(0)


def _prepare(config: WorkerConfig, fresh: bool, sign_of_life: Callable[[], None]) -> Report | None:
    """Makes this process ready to train, or returns why it cannot."""
    if USER_HOME_VARIABLE in os.environ:
        os.environ["HOME"] = os.environ[USER_HOME_VARIABLE]
    copy_models_here(config.models, config.driver_node)
    if problem := copy_files_here(config.files, config.driver_node, sign_of_life):
        return Raised(problem, affects_all_runs=True)
    torch.set_num_threads(max(1, int(config.workforce.cpus)))

    # A worker that was given no GPU may still see them all. One that was given one sees only that.
    if config.workforce.gpu_bytes is not None and fresh:
        if problem := gpu_problem():
            return NoGPU(socket.gethostname(), problem)
        torch.cuda.set_per_process_memory_fraction(float(config.workforce.gpus))
    return None


@lru_cache(maxsize=1)
def _dataset(reference: "ray.ObjectRef[Dataset]") -> Dataset:
    """Returns a dataset as the same object for each segment, so that it is uploaded to the GPU once."""
    return ray.get(reference)


@cache
def _unpacked(modules: "ray.ObjectRef[dict[str, bytes]]", scratch: Path) -> str:
    folder = tempfile.mkdtemp(prefix="sweeper-modules-", dir=scratch)
    transfer.unpack(ray.get(modules), Path(folder))
    return folder
