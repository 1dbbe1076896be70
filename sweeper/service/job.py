"""The program that a job runs on the head."""

import os
import signal
import sys
from dataclasses import replace
from pathlib import Path

from sweeper.errors import BadInput, SweepError
from sweeper.lookup import read_results
from sweeper.reporting.status import status_text
from sweeper.service.local import logs
from sweeper.service.request import MODULES, STATUS_MARK, JobRequest
from sweeper.store.home import Home


def main(request: JobRequest, upload: Path) -> int:
    # The job's own folder is temporary, so relative paths start at the head user's home folder.
    os.chdir(Path.home())
    home = Home.at(request.home)
    if request.verb != "run":
        folder, text = home.folder(request.name), ""
        if home.has(request.name):
            text = (
                status_text(request.name, read_results(folder))
                if request.verb == "status"
                else "".join(logs(folder, False))
            )
        print(STATUS_MARK + text, end="")
        return 0

    from sweeper.driver.display import Display
    from sweeper.driver.sweep import drive, executor_for
    from sweeper.scheduling.enrolment import Rerun
    from sweeper.spec.loading import Surroundings, load_plan
    from trainers import trusting_unsigned

    if request.tracking_uri:
        os.environ.setdefault("MLFLOW_TRACKING_URI", request.tracking_uri)
    shipped = {path: upload / place for path, place in request.data.items()}
    plan = load_plan(
        request.spec, surroundings=Surroundings(request.data_dir, shipped, modules=upload / MODULES)
    )
    plan, rerun = (
        replace(plan, code=replace(plan.code, commit=request.commit)),
        Rerun(request.redo, request.keep_stale),
    )
    with Display(quiet=False, is_the_log=True) as display, trusting_unsigned(request.trust_checkpoints):
        drive(plan, home.folder(request.name), executor_for("auto", False, display), display, rerun)
    results = read_results(home.folder(request.name))
    print(status_text(request.name, results), end="")
    if failed := [run.error for run in results.failed]:
        raise SweepError(f"{len(failed)} run(s) failed. The first error:\n{failed[0]}")
    return 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main(JobRequest.read(Path()), Path.cwd()))
    except KeyboardInterrupt:
        print("Stopped. Submit it again to resume.", file=sys.stderr)
        sys.exit(130)
    except (BadInput, SweepError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, BadInput) else 1)
