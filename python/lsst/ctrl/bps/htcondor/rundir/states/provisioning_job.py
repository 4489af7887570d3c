"""How a run's service jobs stand: the provisioning job, and the one that learns memory."""

from __future__ import annotations

import dataclasses
import enum

from lsst.ctrl.bps import WmsStates

from ..events.events import Remover
from ..events.job_records import ENDED
from ..run import Job, Run


class Provisioning(enum.Enum):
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

    progress: Provisioning
    state: WmsStates
    reason: str = ""
    """HTCondor's own words for a hold, a refusal, or a removal by a rule."""

    @property
    def is_broken(self) -> bool:
        """Whether the run gets no glideins, though it asked for them."""
        return self.progress in (Provisioning.NOT_SUBMITTED, Provisioning.HELD, Provisioning.ENDED_EARLY)


def provisioning_status(run: Run) -> ProvisioningStatus | None:
    """Return how a run's provisioning job stands, or `None` if it has none."""
    return _status_of(run, run.service) if run.service else None


def learning_status(run: Run) -> ProvisioningStatus | None:
    """Return how a run's learning job stands, or `None` if it has none. Its fates are the same."""
    job = run.supervisor
    if job is None:
        return None
    # It ends by itself, and then succeeds, only if the run is over.
    was_cancelled = job.state is WmsStates.DELETED and run.state is WmsStates.DELETED
    if job.state is WmsStates.SUCCEEDED or was_cancelled:
        return ProvisioningStatus(Provisioning.STOPPED_WITH_RUN, WmsStates.SUCCEEDED)
    return _status_of(run, job)


def _status_of(run: Run, job: Job) -> ProvisioningStatus:
    for failure in run.top.submit_failures:
        if failure.node == job.node.node:
            return ProvisioningStatus(Provisioning.NOT_SUBMITTED, job.state, failure.reason)
    if job.record is None and job.state is not WmsStates.UNKNOWN:
        return ProvisioningStatus(Provisioning.NOT_STARTED, job.state)
    if job.state is WmsStates.HELD and job.hold:
        return ProvisioningStatus(Provisioning.HELD, job.state, job.hold.reason)
    if job.removal and job.removal.remover is Remover.RUN:
        return ProvisioningStatus(Provisioning.STOPPED_WITH_RUN, WmsStates.SUCCEEDED)
    if job.state in ENDED:
        return ProvisioningStatus(
            Provisioning.ENDED_EARLY, job.state, job.removal.reason if job.removal else ""
        )
    return ProvisioningStatus(Provisioning.IN_QUEUE, job.state)
