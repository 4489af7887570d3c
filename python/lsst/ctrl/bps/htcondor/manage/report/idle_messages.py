"""Why jobs are idle, in words, which ``bps report`` and ``bps-htcondor`` both show."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from lsst.ctrl.bps import WmsStates

from ...conventions import FINAL_LABEL
from ...errors import PluginError
from ...lookup import idle_jobs
from ...lookup.slot_matching import IdleReason, IdleVerdict
from ...memory.ladder import has_our_request
from ...rundir.run import Job, Run
from ...rundir.submitfile import read_commands
from ...text import printable
from .run_messages import shortened, tune_steps

_SETTINGS = {"cpus": "requestCpus", "memory": "requestMemory", "disk": "requestDisk"}
_UNITS = {"cpus": " CPUs", "memory": " MiB", "disk": " MB", "gpus": " GPUs"}

_START_WORKERS = "Start glideins or workers. The jobs will then run."
_OTHER_STEPS = {
    IdleReason.NO_SLOTS: _START_WORKERS,
    IdleReason.NO_SLOTS_IN_NODESET: _START_WORKERS,
    IdleReason.REFUSED_BY_MACHINES: (
        "Start glideins or workers that take these jobs, or change the jobs to meet the rule."
        " A glidein often takes only its owner's jobs, or only jobs of about its own size."
    ),
    IdleReason.SHUT_OUT: "Start other glideins or workers, or wait. A machine is shut out for an hour.",
    IdleReason.BUSY: "Wait. Other jobs are using the slots that would take these jobs.",
    IdleReason.THROTTLED: "Wait, or give bps-htcondor tune a larger --max-running for this label.",
}


def _listed(conditions: tuple[str, ...]) -> str:
    return shortened("; ".join(conditions))


def _unmet_needs(verdict: IdleVerdict) -> Iterator[str]:
    no_slot = f"No slot in the nodeset {verdict.nodeset}" if verdict.nodeset else "No slot"
    for name, most in verdict.largest or ():
        if name == "gpus" and not most:
            yield f"{no_slot} has a GPU"
        else:
            amount = f"{most}{_UNITS.get(name, '')}"
            yield f"{no_slot} can meet {_SETTINGS.get(name, f'request_{name}')}: the largest has {amount}"
    if verdict.container:
        yield f"{no_slot} can run their container, which needs: {_listed(verdict.container)}"
    if verdict.unmet:
        yield f"{no_slot} meets their requirement: {_listed(verdict.unmet)}"
    if verdict.conflicting:
        yield f"{no_slot} meets these requirements together: {_listed(verdict.conflicting)}"


def idle_summary(verdict: IdleVerdict) -> str:
    """Return what keeps some jobs from starting, without a full stop."""
    match verdict.reason:
        case IdleReason.NO_SLOTS:
            return "The pool has no slots"
        case IdleReason.NO_SLOTS_IN_NODESET:
            return f"The pool has no slots in the nodeset {verdict.nodeset}"
        case IdleReason.NEEDS_UNMET:
            general = "No slot meets all of the requests and requirements together"
            return ". ".join(_unmet_needs(verdict)) or general
        case IdleReason.REFUSED_BY_MACHINES:
            rule = shortened(verdict.start or "")
            return f"Every machine that is suitable refuses these jobs. The rule of one of them is: {rule}"
        case IdleReason.SHUT_OUT:
            return "The only machines that would take them are shut out, or have just failed them"
        case IdleReason.BUSY:
            return "The pool is only busy: it has slots that are large enough"
        case IdleReason.THROTTLED:
            return f"Their label has reached its limit, which is tune --max-running {verdict.max_running}"


def _can_tune(run: Run, labels: Collection[str], resources: Collection[str]) -> bool:
    if not run.top.file.is_ours or "memory" not in resources:
        return run.top.file.is_ours
    files = {job.node.path for job in run.jobs if job.node.label in labels}
    return all(has_our_request(read_commands(path)) for path in files)


def idle_steps(run: Run, verdict: IdleVerdict, labels: Collection[str]) -> list[str]:
    """Return what to do so that the idle jobs of some labels start. A command ends its step."""
    if verdict.reason is not IdleReason.NEEDS_UNMET:
        return [_OTHER_STEPS[verdict.reason]]
    if not verdict.fitting:
        return [
            "Start glideins or workers that have this, or submit the workflow again without asking for it."
            " For more, run 'condor_q -better-analyze' with a job's id."
        ]
    lower = dict(verdict.fitting)
    section = f"{FINAL_LABEL}." if list(labels) == [FINAL_LABEL] else ""
    settings = " and ".join(section + _SETTINGS[name] for name in lower)
    if not _can_tune(run, labels, lower):
        return [f"Add larger slots, or submit the workflow again with a lower {settings}."]
    steps = tune_steps(run, dict.fromkeys(labels, lower), "To ask for no more than a slot has")
    return [*steps, f"If that is too little, add larger slots. Otherwise lower {settings} for later runs."]


def idle_final_job(run: Run) -> Job | None:
    """Return a run's final job if it is waiting in the queue."""
    if not run.status.is_live or run.is_dagman_gone:
        return None
    return next((job for job in run.final_jobs if job.state is WmsStates.PENDING and not job.hold), None)


def describe_idle_final_job(run: Run) -> list[str]:
    """Return why the final job cannot start, followed by the way out. It is empty if some slot fits.

    bps's final job is larger than a small pool's machines, and nothing else would tell a newcomer.
    The pool is asked only while that job is idle.
    """
    job = idle_final_job(run)
    if job is None:
        return []
    try:
        verdict = idle_jobs.explain_one(run.status, job.id)
    except PluginError as error:
        said = (
            f"The final job is idle, and the pool could not be asked whether a slot fits it. {error.message}"
        )
        return [printable(" ".join(said.split()))]
    if verdict is None or verdict.has_a_slot:
        return []
    what = "fits no machine" if verdict.reason is IdleReason.NEEDS_UNMET else "cannot start"
    lead = f"The final job {what}, and the run's outputs do not reach the Butler until it has run."
    return list(
        map(printable, [f"{lead} {idle_summary(verdict)}.", *idle_steps(run, verdict, [job.node.label])])
    )
