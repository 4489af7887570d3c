"""What the parts of one translation share."""

from __future__ import annotations

import functools
import logging
import os
from collections.abc import Callable
from typing import Any

from lsst.ctrl.bps import BpsConfig

from .. import conventions
from ..dag import names
from ..dag.model import HTCDag, RunPlan
from ..text import mask_passwords
from .command import start_limits
from .settings.config_lookup import Lookup
from .settings.dagman_config import dagman_config

_LOG = logging.getLogger(__name__)

LargestSlot = Callable[[str], int]
"""Takes a regular expression for machines' names, and returns the most memory
(MiB) that one of their slots has, or 0 if no machine matches."""


class Context:
    """One workflow on its way to becoming a run. The arguments are those of `.workflow.plan_run`."""

    def __init__(self, config: BpsConfig, workflow: Any, out_prefix: str, largest_slot: LargestSlot) -> None:
        self.config = config
        self.workflow = workflow
        self.largest_slot = functools.cache(largest_slot)
        self._warned_topics: set[str] = set()

        self.root = os.path.realpath(out_prefix)
        self._root_as_given = os.path.abspath(out_prefix)  # bps spells it so in the paths of files.

        self.is_control: bool = workflow.name.endswith(conventions.CONTROL_SUFFIX)
        """Whether the workflow is the one that prepares the payload of a batch submission."""

        control_name = names.file_name(workflow.name + conventions.CONTROL_SUFFIX)
        self.has_control_dag = os.path.exists(f"{self.root}/{control_name}.dag")
        """Whether it is the payload of a batch submission, whose control DAG has the service jobs."""

        self.submit_directory = "submit/ctrl" if self.is_control else "submit"
        """Where its submit files go. A control workflow shares the run directory with its payload."""

        lookup = Lookup(config)
        self.plan = RunPlan(
            HTCDag(names.file_name(workflow.name)),
            config=dagman_config(lookup, self.warn),
            values_file=f"{self.submit_directory}/{conventions.VALUES_FILE}",
            has_per_job_files=lookup.flag("perJobSubmitFiles"),
            has_dot_file=lookup.flag("saveHTCdot"),
        )

        self.environment_file = lookup.flag("environmentFile", default=True)
        """Whether the launcher gives the shell's variables to the jobs."""

        self.inherited_size = start_limits.inherited_size()
        self.nodeset = ""
        """The nodeset of the glideins that the run provisions."""

    def warn(self, message: str, topic: str | None = None) -> None:
        """Log a warning, unless there was one on its topic in this run."""
        topic = topic or message
        if topic not in self._warned_topics:
            self._warned_topics.add(topic)
            _LOG.warning("%s", mask_passwords(message))

    def in_run(self, relative_path: str) -> str:
        """Return the whole path of a file in the run directory."""
        return f"{self.root}/{relative_path}"

    def relative_to_run(self, path: str) -> str | None:
        """Return a path relative to the run directory, or `None` if it lies outside."""
        for root in (self.root, self._root_as_given):
            if path.startswith(root + "/"):
                return path.removeprefix(root + "/")
        return None
