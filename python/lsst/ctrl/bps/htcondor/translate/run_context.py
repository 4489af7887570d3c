"""What the parts of one translation share."""

from __future__ import annotations

import dataclasses
import logging
from typing import Any

from lsst.ctrl.bps import BpsConfig

from ..dag.model import RunPlan

_LOG = logging.getLogger(__name__)


@dataclasses.dataclass(slots=True)
class Context:
    """One workflow on its way to becoming a run."""

    config: BpsConfig
    workflow: Any
    plan: RunPlan
    root: str
    """The run directory, with links resolved."""

    root_as_given: str
    nodeset: str = ""
    """The nodeset of the glideins that the run provisions."""

    warned: set[str] = dataclasses.field(default_factory=set)

    def warn(self, message: str, topic: str | None = None) -> None:
        """Log a warning, unless there was one on its topic in this run."""
        if (topic or message) not in self.warned:
            self.warned.add(topic or message)
            _LOG.warning("%s", message)

    def inside(self, path: str) -> str | None:
        """Return a path relative to the run directory, if it lies in it."""
        for root in (self.root, self.root_as_given):
            if path.startswith(root + "/"):
                return path[len(root) + 1 :]
        return None
