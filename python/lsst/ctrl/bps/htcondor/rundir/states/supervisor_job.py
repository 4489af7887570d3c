"""How a run's supervisor stands."""

from __future__ import annotations

import dataclasses
import enum
import time

from lsst.ctrl.bps import WmsStates

from ...conventions import SUPERVISOR_DIRECTORY, SUPERVISOR_NODE
from ..dagman.dagfile import Kind, Node
from ..events.events import Remover
from ..events.job_logs import from_job_logs
from ..events.job_records import DELETED, FAILED, HELD, PENDING, RUNNING, SUCCEEDED
from ..events.log_zones import find_zones
from ..layout import Layout
from ..run import Job, Run
from ..supervisor_files import DutyName, read_duties, read_heartbeat, read_refusal
from .run_status import RunStatus

# A schedd that has room starts a local job within seconds.
_SECONDS_IN_QUEUE = 60
# Python may have to be imported from a slow file system.
_SECONDS_TO_FIRST_HEARTBEAT = 300


class Fault(enum.Enum):
    """Why a supervisor is not doing its work."""

    NOT_SUBMITTED = enum.auto()
    IDLE = enum.auto()
    HELD = enum.auto()
    REMOVED = enum.auto()
    DIED = enum.auto()
    HANGS = enum.auto()
    DUTY_FAILS = enum.auto()


@dataclasses.dataclass(frozen=True, slots=True)
class SupervisorFault:
    """What is wrong with a supervisor."""

    fault: Fault
    duties: list[DutyName]
    """The duties that are not being done."""

    reason: str = ""
    """HTCondor's own words, or the error of a duty."""

    seconds: float = 0.0
    """For how long it has been idle, or has given no sign of life."""


def read_supervisor_job(layout: Layout, status: RunStatus) -> Job:
    """Return the newest attempt's supervisor. It is no node of the DAG, so only its own log has it."""
    directory, name = str(layout.root / SUPERVISOR_DIRECTORY), SUPERVISOR_NODE
    node = Node(name, name, name, Kind.SERVICE, f"{name}.sub", directory, str(layout.dag))
    record = from_job_logs([node], status.cluster, True, find_zones(layout)).get(name)
    return Job(node, record.state if record else WmsStates.UNREADY, record)


def _fault_at_work(run: Run, job: Job, duties: list[DutyName]) -> SupervisorFault | None:
    """Judge a supervisor that the schedd has started."""
    heartbeat, now = read_heartbeat(run.path), time.time()
    if heartbeat is None and job.node.node != SUPERVISOR_NODE:  # Up to format 5, it writes none.
        return None
    age = now - job.record.tries[-1].start if job.record and job.record.tries else 0.0
    if heartbeat is None or now - heartbeat.time > age:  # That one is an earlier supervisor's.
        is_overdue = age > _SECONDS_TO_FIRST_HEARTBEAT
        return SupervisorFault(Fault.HANGS, duties, seconds=age) if is_overdue else None
    if now > heartbeat.next_by:
        return SupervisorFault(Fault.HANGS, duties, seconds=now - heartbeat.time)
    if faults := heartbeat.faults:
        return SupervisorFault(Fault.DUTY_FAILS, list(faults), "; ".join(dict.fromkeys(faults.values())))
    return None


def supervisor_fault(run: Run) -> SupervisorFault | None:
    """Return what is wrong with a run's supervisor, or `None` if it is well or the run has none."""
    job = run.supervisor
    if job is None or run.state is WmsStates.UNREADY:
        return None
    duties = read_duties(run.path)
    refusals = [each.reason for each in run.top.submit_failures if each.node == job.node.node]
    refusal = refusals[0] if refusals else read_refusal(run.path)
    if refusal is not None:
        return SupervisorFault(Fault.NOT_SUBMITTED, duties, refusal)
    # It ends by itself, and then succeeds, only if the run is over.
    if job.record is None or job.state is SUCCEEDED:
        return None
    if job.removal:
        is_with_run = job.removal.remover is Remover.RUN or run.state is DELETED
        return None if is_with_run else SupervisorFault(Fault.REMOVED, duties, job.removal.reason)
    if job.state is FAILED:
        return SupervisorFault(Fault.DIED, duties)
    if not run.status.is_live or run.is_dagman_gone:
        return None
    if job.state is HELD and job.hold:
        return None if job.hold.is_pause else SupervisorFault(Fault.HELD, duties, job.hold.reason)
    seconds = time.time() - job.record.waiting_since if job.record.submitted else 0.0
    if job.state is PENDING and seconds > _SECONDS_IN_QUEUE:
        return SupervisorFault(Fault.IDLE, duties, seconds=seconds)
    return _fault_at_work(run, job, duties) if job.state is RUNNING else None
