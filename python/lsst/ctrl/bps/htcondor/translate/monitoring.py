"""Which jobs get the monitor, and the submit commands that let it report."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from lsst.ctrl.bps import GenericWorkflowJob

from ..dag import launch_commands
from ..errors import UnreachableError
from ..monitor.interface import OUTPUT_ATTRIBUTES, REPOSITORY
from ..rundir.output_files import ERROR, OUTPUT, keeps_errors_apart, streamed_outputs
from .butler_deadline import with_deadline
from .run_context import Context
from .settings.label_settings import LabelSettings
from .settings.repository import local_paths

_LOG = logging.getLogger(__name__)

_SECONDS_FOR_BUTLER = 20.0


def is_monitored(context: Context, label: str, settings: LabelSettings, of_user: Mapping[str, str]) -> bool:
    """Say whether the monitor runs around the jobs of a label, given the user's own commands."""
    # A job on the submit machine has no chirp, by which the monitor reports.
    if not settings.monitor_jobs or launch_commands.is_local(of_user):
        return False
    if found := launch_commands.obstacle(of_user):
        key, way_out = found
        context.warn(f"With profile.condor.{key}, the monitor cannot measure the jobs of {label}. {way_out}")
    return not found


def monitor_commands(others: Mapping[str, str]) -> dict[str, str]:
    """Return the commands that a job needs for the monitor, given its others."""
    commands = {"My.WantRemoteUpdates": "true"}  # With this, it can write to the event log.
    if not launch_commands.carries_files(others):
        return commands
    streamed = streamed_outputs(others)
    for attribute, command, ending in zip(
        OUTPUT_ATTRIBUTES, ("output", "error"), (OUTPUT, ERROR), strict=True
    ):
        is_own_file = command == "output" or keeps_errors_apart(others)
        # The worker's ad has another name for the file, so the monitor gets this one as a string.
        fits_in_string = set(others[command]).isdisjoint('"\\')
        if is_own_file and fits_in_string and ending not in streamed and others[command] != "/dev/null":
            commands |= {"My.WantIOProxy": "true", f"My.{attribute}": f'"$({command})"'}
    return commands


def final_job_attributes(job: GenericWorkflowJob, repository: str) -> dict[str, str]:
    """Return the attributes that have the monitor fail a try of bps's final job whose repository is away.

    ``butler aggregate-graph`` would take each file that it cannot reach for one that was never made, and
    exit with 0. A final job that has only commands of the user's own gets no attribute.
    """
    script = Path(str(job.executable and job.executable.src_uri))
    if (
        script.name != "final_job.bash"
        or not script.is_file()
        or b"aggregate-graph" not in script.read_bytes()
    ):
        return {}
    paths: list[str] = []
    if "<ENV:" not in repository and "$" not in repository:  # An ad must not show where a variable leads.
        try:
            with_deadline(map(paths.append, local_paths(repository)), repository, _SECONDS_FOR_BUTLER)
        except UnreachableError as error:
            _LOG.warning("The final job may not notice if the Butler repository is away. %s", error.message)
    return {REPOSITORY: " ".join(quote(os.fsencode(path)) for path in paths)}
