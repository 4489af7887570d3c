"""The job of ``bps submitcmd``, into which bps puts the values of the shell's variables.

They may be secret. So the text is taken from the settings again, with ``<ENV:name>`` for each variable.
"""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Iterable

from lsst.ctrl.bps import GenericWorkflowFile, GenericWorkflowJob

from . import yaml_values
from .config_lookup import Lookup

LABEL = "customJob"

_VARIABLE = re.compile(r"\$(?P<bare>\w+)|\$\{(?P<in_braces>\w+)\}", re.ASCII)


def _marked(match: re.Match[str]) -> str:
    """Return the placeholder of a variable. bps leaves one that is not set for the job's own shell."""
    name = match["bare"] or match["in_braces"]
    return f"<ENV:{name}>" if name in os.environ else match[0]


def without_values(
    job: GenericWorkflowJob, files: Iterable[GenericWorkflowFile], lookup: Lookup
) -> GenericWorkflowJob:
    """Return a copy of the job whose arguments and environment only refer to the shell's variables."""
    job = copy.copy(job)
    written = lookup.raw("arguments")
    if isinstance(written, str):
        job.arguments = _VARIABLE.sub(_marked, written)
        for file in files:
            job.arguments = job.arguments.replace(f"{{{file.name}}}", f"<FILE:{file.name}>")

    # Only the bps for Python 3.11 has put values here.
    job.environment = dict(yaml_values.mapping("environment", job.environment))
    for name, written in yaml_values.mapping("environment", lookup.raw("environment")).items():
        if name in job.environment and "<ENV:" not in str(job.environment[name]):
            text = lookup.for_command(written, f"environment.{name}")
            if "<ENV:" in str(text):
                job.environment[name] = text
    return job
