"""How a run's provisioning job stands."""

from __future__ import annotations

import dataclasses
import enum

from lsst.ctrl.bps import WmsStates

from ..events.events import Remover
from ..events.job_records import ENDED
from ..run import Run


class ProvisioningProgress(enum.Enum):
    """What has become of the provisioning job."""

    NOT_STARTED = enum.auto()
    NOT_SUBMITTED = enum.auto()
    """DAGMan tried to submit it, and failed."""

    IN_QUEUE = enum.auto()
    HELD = enum.auto()
    STOPPED_WITH_RUN = enum.auto()
    ENDED_EARLY = enum.auto()
    """It ended before the run did, so no more glideins came."""


@dataclasses.dataclass(frozen=True, slots=True)
class ProvisioningStatus:
    """How the provisioning job stands."""

    progress: ProvisioningProgress
    state: WmsStates
    reason: str = ""
    """HTCondor's own words for a hold, a refusal, or a removal by a rule."""

    @property
    def is_broken(self) -> bool:
        """Whether the run gets no glideins, though it asked for them."""
        return self.progress in (
            ProvisioningProgress.NOT_SUBMITTED,
            ProvisioningProgress.HELD,
            ProvisioningProgress.ENDED_EARLY,
        )


def provisioning_status(run: Run) -> ProvisioningStatus | None:
    """Return how a run's provisioning job stands, or `None` if it has none."""
    job = run.provisioning_job
    if job is None:
        return None
    for failure in run.top.submit_failures:
        if failure.node == job.node.node:
            return ProvisioningStatus(ProvisioningProgress.NOT_SUBMITTED, job.state, failure.reason)
    if job.record is None and job.state is not WmsStates.UNKNOWN:
        return ProvisioningStatus(ProvisioningProgress.NOT_STARTED, job.state)
    if job.state is WmsStates.HELD and job.hold:
        return ProvisioningStatus(ProvisioningProgress.HELD, job.state, job.hold.reason)
    if job.removal and job.removal.remover is Remover.RUN:
        return ProvisioningStatus(ProvisioningProgress.STOPPED_WITH_RUN, WmsStates.SUCCEEDED)
    if job.state in ENDED:
        return ProvisioningStatus(
            ProvisioningProgress.ENDED_EARLY, job.state, job.removal.reason if job.removal else ""
        )
    return ProvisioningStatus(ProvisioningProgress.IN_QUEUE, job.state)
