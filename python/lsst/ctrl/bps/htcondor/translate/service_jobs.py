"""What the two service jobs, the provisioning job and the supervisor, have in common."""

from __future__ import annotations

from ..dag import quoting
from ..dag.model import Description, HTCJob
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
