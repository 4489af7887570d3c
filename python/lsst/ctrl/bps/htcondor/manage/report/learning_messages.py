"""Sentences about a run's learning job, which ``bps report`` and ``bps-htcondor`` both show."""

from __future__ import annotations

from ...rundir.run import Run
from ...rundir.states.provisioning_job import Provisioning, ProvisioningStatus, learning_status
from ...text import printable


def _what_happened(status: ProvisioningStatus) -> str:
    if status.progress is Provisioning.NOT_SUBMITTED:
        return f"could not be submitted ({status.reason or 'DAGMan logged no reason'})"
    if status.progress is Provisioning.HELD:
        return f"is held ({status.reason})"
    return f"was removed ({status.reason})" if status.reason else "died"


def describe_broken_learning(run: Run) -> list[str]:
    """Return a sentence if the run asked for learning, and the job that does it is dead, held or refused."""
    status = learning_status(run)
    if run.learning_job is None or status is None or not status.is_broken:
        return []
    if run.learning_job.hold and run.learning_job.hold.is_pause:
        return []
    output = run.learning_job.output_file()
    where = f" Its output is in {output}" if output else ""
    sentence = (
        f"The job that learns memory {_what_happened(status)}. That fails no job, but the requests stay"
        f" as they were then.{where}"
    )
    return [printable(sentence)]
