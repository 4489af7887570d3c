"""The service jobs, and keeping the provisioning job's SERVICE node out of the result of a run."""

from __future__ import annotations

import dataclasses

from ..dag import quoting
from ..dag.model import Description, HTCJob, RunPlan
from .job_fields import output_commands
from .run_context import Context


def service_job(context: Context, name: str, program: dict[str, str], ending: dict[str, str]) -> HTCJob:
    """Return a job on the submit machine, given the commands for what it runs and for how it is stopped."""
    commands = {
        "universe": "local",
        **program,
        "should_transfer_files": "NO",
        **output_commands({}),
        **ending,
        "My.bps_job_name": quoting.attribute(name),
        "My.bps_job_label": quoting.attribute(name),
        "My.bps_job_quanta": '""',
    }
    description = Description(f"{context.submit_directory}/{name}@service.sub", commands)
    return HTCJob(name, name, name, description, f"jobs/{name}")


def _overlook_failed_services(final: HTCJob) -> None:
    """Have the final node succeed though a service job has died, or was refused by the site.

    DAGMan then tells the final node that a node has failed, but counts none.
    A POST script on the service node will not do: if the job is refused, DAGMan crashes.
    """
    arguments = final.options.post.removeprefix("final $JOB")
    final.options = dataclasses.replace(final.options, post=f"counted $JOB $FAILED_COUNT{arguments}")


def keep_from_failing_run(plan: RunPlan) -> None:
    """Make a run end as it would have without its provisioning job, whatever becomes of that."""
    if plan.dag.final is not None and plan.dag.service is not None:
        _overlook_failed_services(plan.dag.final)

    # A SERVICE node leaves DAGMan with a count of idle jobs other than 0, if its job is idle or held at the
    # end or, in HTCondor 23.9, if DAGMan has read its log again. DAGMan then warns of that count, and by
    # default it takes the warning for a fatal error.
    plan.config.setdefault("DAGMAN_USE_STRICT", "0")
