"""Submits, watches and stops sweeps on a cluster, through the Ray Jobs API."""

import logging
import os
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from ray.job_submission import JobDetails, JobStatus, JobSubmissionClient

from sweeper.errors import BadInput, SweepError
from sweeper.process import FOR_WORKERS, environment
from sweeper.service.request import STATUS_MARK, JobRequest
from sweeper.service.upload import staged

_ENTRYPOINT = "exec python -m sweeper.service.job"
_TIMEOUT_SECONDS = 120


class Cluster:
    def __init__(self, address: str) -> None:
        self._address = address if "://" in address else f"http://{address}"
        if not self._address.startswith(("http://", "https://")):
            raise BadInput(f"{address} is not the address of Ray's dashboard, such as http://127.0.0.1:8265.")
        logging.getLogger("ray").setLevel(logging.ERROR)
        for name in ("ray.dashboard.modules.dashboard_sdk", "ray.dashboard.modules.job.sdk"):
            logging.getLogger(name).setLevel(logging.ERROR)
        # Ray would prefer these variables to the address that it is given.
        with (
            self._handling_ray_errors(),
            environment({"RAY_API_SERVER_ADDRESS": self._address, "RAY_ADDRESS": self._address}),
        ):
            self._client = JobSubmissionClient(self._address)

    def submit(self, request: JobRequest, modules: dict[str, bytes], data: Mapping[str, Path]) -> str:
        with self._handling_ray_errors():
            latest = self._find(request.name)
            if latest and not latest.status.is_terminal():
                raise SweepError(
                    f"`{request.name}` is running on this cluster. Wait for it, stop it, or use --name."
                )
            return self._start(
                request, modules, data, {"sweeper.name": request.name, "sweeper.home": request.home or ""}
            )

    def status(self, name: str, home: str | None) -> str:
        """Returns a sweep's status. A short job reads it from the ledger, which outlasts Ray's jobs."""
        with self._handling_ray_errors():
            latest = self._find(name)
            home = home or (latest.metadata or {}).get("sweeper.home") if latest else home
            text = self._read_on_head(JobRequest("status", name, home))
            if not latest:
                return _of_a_known_sweep(text, name)
            job = self._client.get_job_info(str(latest.submission_id))
        last_line = (job.message or "").strip().rpartition("\n")[2]
        advice = f"; see `sweeper logs`. {last_line}".rstrip() if job.status == JobStatus.FAILED else ""
        return f"job {job.submission_id}: {job.status.value.lower()}{advice}\n{text}"

    def logs(self, name: str, follow: bool, home: str | None) -> Iterator[str]:
        with self._handling_ray_errors():
            if not self._find(name):  # the head has restarted, and Ray has forgotten its jobs
                yield _of_a_known_sweep(self._read_on_head(JobRequest("logs", name, home)), name)
                return
            job, shown = self._latest(name), 0
            while True:
                over = not follow or self._client.get_job_status(job).is_terminal()
                text = self._client.get_job_logs(job)
                if text[shown:]:
                    yield text[shown:]
                if over:
                    return
                shown = len(text)
                time.sleep(2)

    def stop(self, name: str) -> bool:
        with self._handling_ray_errors():
            job = self._latest(name)
            was_running = bool(self._client.stop_job(job))
            self._wait(job)
        return was_running

    def _read_on_head(self, request: JobRequest) -> str:
        reader = self._start(request, {}, {}, {})
        self._wait(reader)
        output: str = self._client.get_job_logs(reader)
        self._client.delete_job(reader)
        if STATUS_MARK not in output:
            raise SweepError(f"The head could not read the sweep:\n{output}")
        return output.split(STATUS_MARK, 1)[1]

    def _start(
        self,
        request: JobRequest,
        modules: dict[str, bytes],
        data: Mapping[str, Path],
        metadata: dict[str, str],
    ) -> str:
        # By default a job that is told to stop is killed 3 seconds later.
        variables = {"RAY_JOB_STOP_WAIT_TIME_S": "30"} | FOR_WORKERS
        with staged(request, modules, data) as folder:
            return self._client.submit_job(
                entrypoint=_ENTRYPOINT,
                submission_id=f"sweeper-{uuid.uuid4().hex[:12]}",
                runtime_env={"working_dir": os.fspath(folder), "env_vars": variables},
                metadata=metadata,
            )

    def _find(self, name: str) -> JobDetails | None:
        jobs = [job for job in self._client.list_jobs() if (job.metadata or {}).get("sweeper.name") == name]
        return max(
            (job for job in jobs if job.submission_id), key=lambda job: job.start_time or 0, default=None
        )

    def _latest(self, name: str) -> str:
        if not (job := self._find(name)):
            raise BadInput(f"No sweep named `{name}` has been submitted to this cluster since it started.")
        return str(job.submission_id)

    def _wait(self, job: str) -> None:
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while not self._client.get_job_status(job).is_terminal():
            if time.monotonic() > deadline:
                raise SweepError(f"The job {job} has not ended after {_TIMEOUT_SECONDS} seconds.")
            time.sleep(0.25)

    @contextmanager
    def _handling_ray_errors(self) -> Iterator[None]:
        try:
            yield
        except (BadInput, SweepError):
            raise
        except Exception as error:
            problem = " ".join(str(error).split())[:300]
            about_token = "auth" in f"{type(error).__name__} {problem}".lower()
            advice = (
                "Set RAY_AUTH_TOKEN to the cluster's token"
                if about_token
                else "Is that the address of its dashboard?"
            )
            raise SweepError(
                f"Ray at {self._address} refused or failed the request ({problem}). {advice}"
            ) from error


def _of_a_known_sweep(text: str, name: str) -> str:
    if not text:
        raise BadInput(
            f"There is no sweep named `{name}` on this cluster. If it was given a --home, give that."
        )
    return text
