"""The job of ``bps submitcmd`` and the final job, into which bps puts the values of the shell's variables.

They may be secret. So the text is taken from the settings again, with ``<ENV:name>`` for each variable.
"""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Iterable
from typing import Any

from lsst.ctrl.bps import GenericWorkflowFile, GenericWorkflowJob

from ..monitoring import final_job_attributes
from ..settings import yaml_values
from ..settings.config_lookup import Lookup

_CUSTOM_LABEL, _FINAL_LABEL = "customJob", "finalJob"
LABELS = (_CUSTOM_LABEL, _FINAL_LABEL)

_VARIABLE = re.compile(r"\$(?P<bare>\w+)|\$\{(?P<in_braces>\w+)\}", re.ASCII)


def _marked(match: re.Match[str]) -> str:
    """Return the placeholder of a variable. bps leaves one that is not set for the job's own shell."""
    name = match["bare"] or match["in_braces"]
    return f"<ENV:{name}>" if name in os.environ else match[0]


def _as_written(filled: Any, marked: Any) -> Any:
    """Return ``marked`` if bps has made ``filled`` by putting values into it, and else ``filled``."""
    if not isinstance(marked, str) or "<ENV:" not in marked:
        return filled
    expanded = os.path.expandvars(re.sub("<ENV:([^<>]*)>", r"${\1}", marked))
    # bps leaves a variable that is not set as it was written, which may be without braces.
    return marked if re.sub("[{}]", "", expanded) == re.sub("[{}]", "", str(filled)) else filled


def corrected(
    job: GenericWorkflowJob, files: Iterable[GenericWorkflowFile], lookup: Lookup
) -> GenericWorkflowJob:
    """Return a copy of the job whose commands and environment only refer to the shell's variables.

    The final job also gets the paths of its repository for the monitor, unless a variable leads to them.
    """
    job = copy.copy(job)
    if job.label == _FINAL_LABEL:
        graph, _, repository = str(job.arguments).partition(" ")
        if repository:
            repository = _as_written(repository, lookup.value_for_command("butlerConfig"))
            job.arguments = f"{graph} {repository}"
            job.attrs = {**final_job_attributes(job, repository), **yaml_values.mapping("attrs", job.attrs)}
    elif isinstance(written := lookup.raw("arguments"), str):
        job.arguments = _VARIABLE.sub(_marked, written)
        for file in files:
            job.arguments = job.arguments.replace(f"{{{file.name}}}", f"<FILE:{file.name}>")
    job.pre_cmdline = _as_written(job.pre_cmdline, lookup.value_for_command("preCmdline"))
    job.post_cmdline = _as_written(job.post_cmdline, lookup.value_for_command("postCmdline"))

    # Only the bps for Python 3.11 has put values here.
    job.environment = dict(yaml_values.mapping("environment", job.environment))
    for name, written in yaml_values.mapping("environment", lookup.raw("environment")).items():
        if name in job.environment:
            marked = lookup.for_command(written, f"environment.{name}")
            job.environment[name] = _as_written(job.environment[name], marked)
    return job
