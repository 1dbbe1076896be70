"""What `sweeper status --address` says of a job. A stand-in answers for Ray's client."""

from types import SimpleNamespace

import pytest
from ray.job_submission import JobStatus

from sweeper.service import remote
from sweeper.service.request import STATUS_MARK


@pytest.mark.parametrize(("message", "cause"), [(None, ""), ("Traceback\nNo disk.\n", " No disk.")])
def test_a_failed_job_is_shown_with_the_last_line_of_its_message_if_any(monkeypatch, message, cause):
    job = SimpleNamespace(submission_id="j1", start_time=1, status=JobStatus.FAILED, message=message)
    job.metadata = {"sweeper.name": "small"}
    client = SimpleNamespace(
        list_jobs=lambda: [job],
        get_job_info=lambda id: job,
        submit_job=lambda **options: "reader",
        get_job_status=lambda id: JobStatus.SUCCEEDED,
        get_job_logs=lambda id: f"{STATUS_MARK}small: stopped\n",
        delete_job=lambda id: True,
    )
    monkeypatch.setattr(remote, "JobSubmissionClient", lambda address: client)
    status = remote.Cluster("127.0.0.1:8265").status("small", None)
    assert status == f"job j1: failed; see `sweeper logs`.{cause}\nsmall: stopped\n"
