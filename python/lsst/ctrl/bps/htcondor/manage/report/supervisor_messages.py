"""Sentences about a run's supervisor and its notices, which ``bps report`` and ``bps-htcondor`` show."""

from __future__ import annotations

from ...conventions import SUPERVISOR_DIRECTORY
from ...rundir.dagman.dagman_job import read_dagman_job
from ...rundir.events.job_records import ENDED
from ...rundir.journal.notice_log import NoticeKind, read_notices
from ...rundir.run import Run
from ...rundir.states.supervisor_job import Fault, SupervisorFault, supervisor_fault
from ...rundir.supervisor_files import NOTIFY_OUTPUT, DutyName, read_duties
from ...text import printable
from .run_messages import shortened

_WITHOUT = {
    DutyName.LEARNING: "no memory request is learned",
    DutyName.MACHINES: "no sick machine is shut out",
    DutyName.IDLE_LIMIT: "jobs that wait out an outage count against DAGMan's limit on idle jobs",
    DutyName.NOTICES: "no notice is sent until the run ends",
}


def _what_happened(found: SupervisorFault) -> str:
    reason = shortened(found.reason)
    match found.fault:
        case Fault.NOT_SUBMITTED:
            return f"could not be submitted ({reason or 'HTCondor gave no reason'})"
        case Fault.IDLE:
            return (
                f"has been idle for {found.seconds:,.0f} s (the site's START_LOCAL_UNIVERSE decides when it"
                " starts)"
            )
        case Fault.HELD:
            return f"is held ({reason})"
        case Fault.REMOVED:
            return f"was removed ({reason})"
        case Fault.DIED:
            return "died"
        case Fault.HANGS:
            return f"hangs, and has given no sign of life for {found.seconds:,.0f} s"
        case Fault.DUTY_FAILS:
            return f"is not doing its work ({reason})"


def _describe_fault(run: Run) -> list[str]:
    found = supervisor_fault(run)
    if found is None or run.supervisor is None:
        return []
    undone = ", and ".join(_WITHOUT[duty] for duty in found.duties)
    sentence = f"The run's supervisor {_what_happened(found)}. That fails no job, but without it {undone}."
    if output := run.supervisor.output_file():
        sentence += f" Its output is in {output}"
    return [sentence]


def _is_too_late_to_tell(run: Run) -> bool:
    """Say whether a run sends notices, and both of the jobs that can tell of its end have left the queue."""
    if not run.status.is_over or DutyName.NOTICES not in read_duties(run.path):
        return False
    dagman = read_dagman_job(run.layout.dag)
    records = [dagman, run.supervisor.record if run.supervisor else None]
    return dagman is not None and all(record.state in ENDED for record in records if record)


def _describe_failed_notices(run: Run) -> list[str]:
    try:
        notices = read_notices(run.path, run.status.id)
    except OSError as error:
        return [f"Cannot tell whether the run's notices were sent: {error}."]
    failed = [notice for notice in notices if notice.problem]
    if _is_too_late_to_tell(run) and not any(notice.event is NoticeKind.ENDED for notice in notices):
        return [f"No notice of the run's end was sent. See the output in {run.path / SUPERVISOR_DIRECTORY}"]
    if not failed:
        return []
    sentence = (
        f"notifyCommand failed for {len(failed):,} of {len(notices):,} notices. At the last of those, which"
        f" was '{failed[-1].event}', it {failed[-1].problem}."
    )
    if (run.path / NOTIFY_OUTPUT).exists():
        sentence += f" What it printed is in {run.path / NOTIFY_OUTPUT}"
    return [sentence]


def describe_supervisor(run: Run) -> list[str]:
    """Return sentences if the supervisor is not at work, or ``notifyCommand`` has failed."""
    if run.supervisor is None:
        return []
    return list(map(printable, [*_describe_fault(run), *_describe_failed_notices(run)]))
