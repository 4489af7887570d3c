"""What the parts of one translation share."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Callable
from typing import Any

from lsst.ctrl.bps import BpsConfig

from ..dag.model import RunPlan
from .command import start_limits

_LOG = logging.getLogger(__name__)

LargestSlot = Callable[[str], int]
"""Takes a regular expression for machines' names, and returns the most memory
(MiB) that one of their slots has, or 0 if no machine matches."""


@dataclasses.dataclass(slots=True)
class Context:
    """One workflow on its way to becoming a run."""

    config: BpsConfig
    workflow: Any
    plan: RunPlan
    root: str
    """The run directory, with links resolved."""

    root_as_given: str
    """The run directory as bps spells it in the paths of files."""

    largest_slot: LargestSlot
    """The one question about the pool, which the caller answers."""

    nodeset: str = ""
    """The nodeset of the glideins that the run provisions."""

    environment_file: bool = False
    """Whether the launcher gives the shell's variables to the jobs."""

    inherited_size: int = dataclasses.field(default_factory=start_limits.inherited_size)
    """The bytes that the shell's variables take up."""

    warned_topics: set[str] = dataclasses.field(default_factory=set)

    def warn(self, message: str, topic: str | None = None) -> None:
        """Log a warning, unless there was one on its topic in this run."""
        topic = topic or message
        if topic not in self.warned_topics:
            self.warned_topics.add(topic)
            _LOG.warning("%s", message)

    def relative_to_run(self, path: str) -> str | None:
        """Return a path relative to the run directory, or `None` if it lies outside."""
        for root in (self.root, self.root_as_given):
            if path.startswith(root + "/"):
                return path.removeprefix(root + "/")
        return None
