"""Connects to Ray. Without an address it starts one that stays on this machine and ends with the sweep."""

import importlib
import logging
import os
import re
import secrets
import shutil
import signal
import site
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import ray

from sweeper import machine
from sweeper.errors import SweepError
from sweeper.executors.ray import fork_server, ray_private
from sweeper.executors.ray.watchdog import watched
from sweeper.process import (
    FOR_WORKERS,
    STAY_LOCAL,
    USER_HOME_VARIABLE,
    environment,
    folder_for_sockets,
    signal_handlers,
)
from sweeper.user_code.paths import own_packages

# Tune starts processes of its own, so those that Ray would start in advance only compete with them.
NO_IDLE_WORKERS = {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}
WORKERS_ENVIRONMENT = {
    "worker_process_setup_hook": "sweeper.collector.collect_rarely",
    "env_vars": FOR_WORKERS,
}

# Ray reads the token once per process, so all the local clusters of a process share it.
_TOKEN = secrets.token_hex(32)
# Ray gives its node 30 seconds to come up, and has no setting for more.
_STARTS = 3


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Connects to Ray for the block. An existing connection of the calling program is used as it is."""
    if ray.is_initialized():
        yield
    elif address:
        try:
            # A job brings this package along. Otherwise it is sent now, for nodes that lack it.
            sent = (
                {}
                if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
                else {"py_modules": list(map(str, own_packages())), "env_vars": FOR_WORKERS}
            )
            _init(address, runtime_env=sent or None)
        except Exception as error:
            raise SweepError(f"Ray at {address} cannot be reached: {error}") from error
        try:
            yield
        finally:
            ray.shutdown()
    else:
        with local_ray():
            yield


@contextmanager
def staying_local() -> Iterator[tuple[str, dict[str, str]]]:
    """Keeps Ray on this machine. Yields its temporary folder, and more variables to start it with."""
    token = (
        {} if {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & os.environ.keys() else {"RAY_AUTH_TOKEN": _TOKEN}
    )
    with (
        folder_for_sockets() as scratch,
        environment(STAY_LOCAL | token),
        ray_private.listening_on_loopback(),
    ):
        # A head asks the cloud metadata addresses who it is, unless this file lies in its home folder.
        Path(scratch, "ray_bootstrap_config.yaml").write_text("{}\n")
        yield (
            scratch,
            {"HOME": scratch, USER_HOME_VARIABLE: str(Path.home()), "PYTHONUSERBASE": site.getuserbase()},
        )


@contextmanager
def local_ray() -> Iterator[None]:
    with staying_local() as (scratch, temporary_home), watched(scratch) as all_started:
        others, started = set(psutil.Process().children()), set()
        try:
            with environment(temporary_home | NO_IDLE_WORKERS), ThreadPoolExecutor() as meanwhile:
                meanwhile.submit(importlib.import_module, "pandas")  # a third of Tune's time to load
                _start(scratch, others)
            started = set(psutil.Process().children()) - others
            all_started()
            yield
        finally:
            _shut_down(started or set(psutil.Process().children()) - others)


def _start(scratch: str, others: set[psutil.Process]) -> None:
    for attempt in range(1, _STARTS + 1):
        try:
            for_workers = WORKERS_ENVIRONMENT | fork_server.for_workers()
            options = _resources() | {ray_private.TEMP_DIR: scratch}
            _init("local", include_dashboard=False, runtime_env=for_workers, **options)
            return
        except Exception as error:
            _shut_down(set(psutil.Process().children()) - others)
            if attempt == _STARTS or not re.search("timed out|timeout", str(error), re.IGNORECASE):
                cause = str(error).strip().partition(". ")[0].partition("\n")[0]
                advice = (
                    "The machine may be too busy. Try again later, or use --in-process, which needs no Ray"
                )
                raise SweepError(f"Ray did not start, in {attempt} attempt(s): {cause}. {advice}.") from error


def _resources() -> dict[str, int]:
    """Returns what this process may use. Ray would take the whole machine, and count Apple's GPU."""
    resources = {"num_cpus": machine.cores()} | ({"num_gpus": 0} if sys.platform == "darwin" else {})
    if (memory := machine.memory()) < psutil.virtual_memory().total:
        shared = shutil.disk_usage("/dev/shm").free if sys.platform == "linux" else memory
        store = max(min(int(0.3 * memory), int(0.9 * shared)), ray_private.SMALLEST_OBJECT_STORE_BYTES)
        resources |= {"object_store_memory": store, ray_private.MEMORY: memory - store}
    return resources


def _init(address: str, **options: Any) -> None:
    # Ray takes SIGTERM for itself, and would answer it with a stack dump.
    with signal_handlers({signal.SIGTERM: signal.getsignal(signal.SIGTERM) or signal.SIG_DFL}):
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
        except SystemExit:  # Ray's own signal handler ends in this way
            raise KeyboardInterrupt from None


def _shut_down(started: set[psutil.Process]) -> None:
    """Shuts Ray down, and kills its workers and agents, for which Ray itself does not wait."""
    processes = set(started)
    for process in started:
        with suppress(psutil.Error):
            processes.update(process.children(recursive=True))
    ray.shutdown()
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    deadline = time.monotonic() + 1
    while any(map(_is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.01)


def _is_alive(process: psutil.Process) -> bool:
    """Returns whether a process is running. A zombie counts as ended."""
    try:
        return bool(process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False
