"""The commands for a sweep that runs elsewhere: on a cluster or, with no `address`, in another process."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sweeper.errors import BadInput
from sweeper.folders import PathArgument
from sweeper.lookup import find_sweep, read_results
from sweeper.machine import require_posix
from sweeper.reporting.status import status_text
from sweeper.service import local
from sweeper.service.request import JobRequest
from sweeper.store.home import Home

if TYPE_CHECKING:
    from sweeper.service.remote import Cluster


def submit(
    spec: str | os.PathLike[str] | Mapping[str, Any],
    *,
    address: str,
    set: Mapping[str, Any] | Iterable[str] = (),
    name: str | None = None,
    home: str | None = None,
    data_dir: str | None = None,
    redo: str | int | Iterable[str | int] = (),
    keep_stale: bool = False,
    trust_checkpoints: bool = False,
) -> str:
    """Starts, resumes or extends a sweep on a cluster, and returns its name at once.

    `address` is that of Ray's dashboard. `home` and `data_dir` are folders on the head.
    """
    require_posix()
    from sweeper.scheduling.enrolment import Rerun
    from sweeper.spec.loading import Surroundings, load_plan
    from sweeper.user_code import transfer
    from trainers import OptionError, read_init_file

    plan = load_plan(spec, set, name, Surroundings(for_cluster=True))
    server = os.environ.get("MLFLOW_TRACKING_URI", "")
    request = JobRequest(
        "run",
        plan.settings.name,
        home and str(home),
        data_dir and str(data_dir),
        plan.document,
        tracking_uri=server if server.startswith(("http:", "https:")) else None,
        commit=plan.code.commit,
        redo=list(Rerun.of(redo, keep_stale).redo),
        keep_stale=keep_stale,
        trust_checkpoints=trust_checkpoints,
    )
    modules = transfer.gather(plan.module_folders) if plan.names_modules else {}
    # The job looks for `model.init` beside its modules. An absolute path is one on the head.
    files = {each.init for stage in plan.stages for each in (stage.typical, *stage.configs.values())}
    for file in (each for each in files if each and not Path(each).expanduser().is_absolute()):
        if ".." in Path(file).parts:
            raise BadInput(f"model.init: {file} cannot be sent. Put it in the spec's folder, or below it.")
        try:
            modules[file] = read_init_file(file)
        except OptionError as error:
            raise BadInput(f"model.init: {error}.") from error
    _cluster(address).submit(request, modules, plan.datasets.paths)
    return request.name


def status(name: str, *, address: str | None = None, home: PathArgument = None) -> str:
    """Returns a text with the runs by state, the best cell so far, and the time left."""
    if address:
        return _cluster(address).status(name, os.fspath(home) if home else None)
    return status_text(name, read_results(find_sweep(Home.at(home), name)))


def logs(
    name: str, *, follow: bool = False, address: str | None = None, home: PathArgument = None
) -> Iterator[str]:
    """Yields the sweep's log in pieces. With `follow`, it continues until the sweep ends."""
    if address:
        return _cluster(address).logs(name, follow, os.fspath(home) if home else None)
    return local.logs(Home.at(home).existing(name), follow)


def stop(name: str, *, address: str | None = None, home: PathArgument = None) -> bool:
    """Stops a sweep, waits for it, and returns whether it was running."""
    return _cluster(address).stop(name) if address else local.stop(Home.at(home).existing(name))


def _cluster(address: str) -> "Cluster":
    from sweeper.service.remote import Cluster

    return Cluster(address)
