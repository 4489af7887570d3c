"""Sentences about a run as a whole, which ``bps report`` and ``bps-htcondor`` both show."""

from __future__ import annotations

from collections.abc import Mapping

from lsst.ctrl.bps import WmsStates

from ... import conventions
from ...dag.launch_commands import has_monitor
from ...errors import PluginError
from ...rundir.dagman.dagfile import Kind
from ...rundir.dagman.dagman_job import Crashes
from ...rundir.dagman.dagman_output import SubmitFailure
from ...rundir.dagman.reload_hold import is_locked, is_reload
from ...rundir.events.events import Exit, Remover
from ...rundir.layout import find_layout
from ...rundir.run import Dag, Job, Obstacle, Run
from ...rundir.states.provisioning_job import ProvisioningProgress, ProvisioningStatus
from ...rundir.states.run_status import read_status
from ...rundir.submitfile import read_commands
from ...shell_words import shell_word
from ...text import printable, without_ids

_MOST_REASONS = 5
_MOST_TUNE_COMMANDS = 5
_LONGEST_REASON = 1000

_CANNOT_WRITE_LOG = Exit(44)  # Any of HTCondor's daemons exits with this.

OBSTACLES = {
    Obstacle.RELEASE_LIMIT: "the site's SYSTEM_MAX_RELEASES allows it no further release",
    Obstacle.POLICY_REPLACED: "a site's job transform, or condor_qedit, has replaced its rule for a release",
    Obstacle.OVERDUE: "its release is more than an hour overdue, and the schedd cannot be asked why",
    Obstacle.PAUSED: "the run is paused",
}
"""Why a job is not released. Each completes the sentence "It stays held because …"."""


def restart_command(run: Run) -> str:
    """Return the command that restarts a run."""
    return f"bps restart --id {shell_word(run.path)}"


def tune_steps(run: Run, requests: Mapping[str, Mapping[str, int]], purpose: str) -> list[str]:
    """Return a step for each label that gives it new requests, which are named as the options of ``tune``."""
    steps = []
    for label, values in requests.items():
        options = " ".join(f"--{name} {value}" for name, value in values.items())
        command = f"bps-htcondor tune {shell_word(run.path)} --label {shell_word(label)} {options}"
        steps.append(f"{purpose}, run: {command}")
    if len(steps) > _MOST_TUNE_COMMANDS:
        steps[_MOST_TUNE_COMMANDS:] = ["Do the same for the other labels."]
    return steps


def shortened(reason: str, longest: int = _LONGEST_REASON) -> str:
    """Cut the middle out of a long reason or rule. What tells it from others is mostly at its end."""
    if len(reason) <= longest:
        return reason
    return f"{reason[: longest // 5]} … {reason[-(longest * 3 // 4) :]}"


def _name_of_dagman(run: Run, dag: Dag) -> str:
    return "DAGMan" if dag is run.top else f"The DAGMan of {dag.file.path.name}"


def describe_provisioning(status: ProvisioningStatus) -> str:
    """Return the state of the provisioning job, with its explanation."""
    reason = printable(shortened(status.reason))
    match status.progress:
        case ProvisioningProgress.NOT_STARTED:
            return "not started"
        case ProvisioningProgress.NOT_SUBMITTED:
            return f"not submitted ({reason or 'DAGMan logged no reason'})"
        case ProvisioningProgress.HELD:
            return f"HELD ({reason})"
        case ProvisioningProgress.STOPPED_WITH_RUN:
            return "SUCCEEDED (stopped with the run)"
        case ProvisioningProgress.ENDED_EARLY:
            removal = f". It was removed: {reason}" if reason else ""
            return f"{status.state.name} (it ended before the run did, so no more glideins came{removal})"
        case ProvisioningProgress.IN_QUEUE:
            return str(status.state.name)


def describe_submit_failures(run: Run, failures: list[SubmitFailure]) -> list[str]:
    """Return a sentence for each reason for which DAGMan could not submit nodes."""
    groups: dict[tuple[bool, str], list[SubmitFailure]] = {}
    for failure in failures:
        if failure.node not in conventions.SERVICE_NODES:  # Those have lines of their own.
            is_final = failure.gave_up or run.status.is_over
            groups.setdefault((is_final, without_ids(failure.reason)), []).append(failure)
    largest_first = sorted(groups.items(), key=lambda item: len(item[1]), reverse=True)

    sentences = []
    for (is_final, _), group in largest_first[:_MOST_REASONS]:
        verb = "could not submit" if is_final else "is failing to submit"
        which = group[0].node if len(group) == 1 else f"{len(group)} jobs, such as {group[0].node}"
        sentences.append(printable(f"DAGMan {verb} {which}: {group[0].reason or 'it logged no reason'}"))
    if others := sum(len(group) for _, group in largest_first[_MOST_REASONS:]):
        sentences.append(f"DAGMan could not submit {others} more jobs, for other reasons.")
    return sentences


def _describe_missing_dag(job: Job) -> str:
    return (
        f"{job.node.node} failed, because its DAG file {job.node.path} does not exist or cannot be read."
        " See the output of the job that comes before it, which should have written that file."
    )


def describe_dagman_failures(run: Run) -> list[str]:
    """Return a sentence for each way in which DAGMan itself, and no job, ended the run or a group."""
    removal = run.status.removal
    if removal and removal.is_by_policy:
        whose = "a rule of the site" if removal.remover is Remover.SITE_POLICY else "a rule in its own ad"
        return [printable(f"DAGMan itself was removed by {whose}: {shortened(removal.reason)}")]

    sentences: dict[str, str] = {}
    for dag in run.top.walk():
        for job in dag.jobs:
            if job.failure and job.node.kind is Kind.SUBDAG and job.node.node not in dag.inner:
                sentences.setdefault("no DAG", printable(_describe_missing_dag(job)))
        if dag.fatal_error is None:
            continue
        said = f"It said: {dag.fatal_error}" if dag.fatal_error else "It logged no error."
        if "is in /tmp" in dag.fatal_error:
            said += ". Move the run directory out of /tmp and restart it there, or set another submitPath."
        how = ", though none of its jobs did"
        if run.missing_jobs() or any(job.state is WmsStates.UNKNOWN for job in dag.jobs):
            how = ""
        elif dag.file.amendments.must_fail:
            how = ", and not because of the jobs that were left out"
        sentences.setdefault(without_ids(said), printable(f"{_name_of_dagman(run, dag)} failed{how}. {said}"))
    return list(sentences.values())[:_MOST_REASONS]


def describe_idle_dagmans(run: Run) -> list[str]:
    """Return a sentence if the schedd is not starting the DAGMan of the run, or those of some groups."""
    waiting = [dag for dag in run.top.walk() if dag.awaits_start and not dag.crashes]
    if not waiting or run.is_dagman_gone or not run.status.is_live:
        return []
    who = _name_of_dagman(run, waiting[0])
    if len(waiting) > 1 and waiting[0] is not run.top:
        who += (
            f", like those of {len(waiting) - 1:,} more groups," if len(waiting) > 2 else ", like one other,"
        )
    sentence = (
        f"{who} is idle in the queue, and submits no job until the schedd starts it. A schedd runs only as"
        " many DAGMans as MAX_RUNNING_SCHEDULER_JOBS_PER_OWNER and START_SCHEDULER_UNIVERSE allow, and may"
        " wait five minutes before it starts one again. If this lasts, ask your site about those settings."
    )
    return [printable(sentence)]


def _describe_crashes(run: Run, dag: Dag, crashes: Crashes) -> str:
    who = _name_of_dagman(run, dag)
    how = f"signal {crashes.exit.code}" if crashes.exit.by_signal else f"exit code {crashes.exit.code}"
    said = f" It said: {crashes.error}" if crashes.error else ""
    if crashes.exit == _CANNOT_WRITE_LOG:
        said = f" That code means that it cannot write its log, as when the disk or your quota is full.{said}"
    if crashes.count == 1:
        return (
            f"{who} died with {how}, and waits for the schedd to start it again. If it keeps dying, the run"
            f" cannot end by itself.{said}"
        )
    history = f"its last {crashes.count} starts ended with {how}"
    return f"The run cannot end by itself. {who} keeps dying: {history}.{said}"


def _describe_forgotten_holds(run: Run) -> list[str]:
    """Return a sentence if a command held DAGMan to change the run, and did not live to release it."""
    groups = [job for dag in run.top.walk() if dag.inner for job in dag.jobs if job.node.node in dag.inner]
    is_group_held = any(job.state is WmsStates.HELD and is_reload(job.hold) for job in groups)
    if not is_reload(run.status.hold) and not (is_group_held and not is_locked(run.path)):
        return []
    return [
        printable(
            "The run cannot end by itself. A bps-htcondor command held DAGMan to change the run, and was cut"
            " short. Repeat that command, or run:"
            f" bps-htcondor resume {shell_word(run.path)}"
        )
    ]


def describe_standstill(run: Run, with_holds: bool = True) -> list[str]:
    """Return why a live run cannot end by itself, followed by the way out. It is empty if the run can.

    Without ``with_holds``, a hold that an earlier command has left behind does not count.
    """
    restart = restart_command(run)
    if run.is_dagman_gone:
        return [
            f"The run cannot end by itself. Its DAGMan, {run.status.id}, is no longer in the queue and"
            " logged no end, so the states of its unfinished jobs are out of date.",
            printable(
                f"A restart loses no finished work. Cancel any jobs that are left, and then run: {restart}"
            ),
        ]
    sentences = [_describe_crashes(run, dag, dag.crashes) for dag in run.top.walk() if dag.crashes][
        :_MOST_REASONS
    ]
    if run.lost_jobs:
        count = len(run.lost_jobs)
        which = (
            f"{run.lost_jobs[0]}, which has"
            if count == 1
            else f"{count} jobs, such as {run.lost_jobs[0]}, that have"
        )
        sentences.append(
            f"The run cannot end by itself. DAGMan waits for {which} left the queue without an end in the"
            " event log."
        )
    elif run.has_torn_log:
        sentences.append(
            "An event is torn out of the log. If the run stops moving, DAGMan is waiting for that event,"
            " and the run cannot end by itself."
        )
    if not sentences:
        return _describe_forgotten_holds(run) if with_holds else []
    cancel = f"bps cancel --id {shell_word(run.path)}"
    sentences.append(f"This way out loses no finished work. When no job is running, run: {cancel}")
    sentences.append(f"When the run has then ended, run: {restart}")
    return list(map(printable, sentences))


def describe_rescues(run: Run) -> list[str]:
    """Return which run this one rescues, and which has rescued it."""
    sentences = []
    if rescued := run.rescues.rescued:
        sentences.append(f"This run is the rescue of {rescued}.")
    if rescue := run.rescues.rescue:
        try:
            state = f"is {read_status(find_layout(rescue)).state.name}"
        except (PluginError, OSError):
            state = "can no longer be read there"
        sentences.append(f"What this run left is dealt with by its rescue, {rescue}, which {state}.")
    return list(map(printable, sentences))


def describe_unmeasured_tries(run: Run) -> list[str]:
    """Return a sentence if tries of the newest attempt have ended without the monitor's report."""
    examples = {job.node.label: job.node for job in run.jobs if job.record and job.record.unmeasured}
    monitored = {label: node for label, node in examples.items() if has_monitor(read_commands(node.path))}
    if not monitored:
        return []
    count = sum(job.record.unmeasured for job in run.jobs if job.record and job.node.label in monitored)
    which = "1 try, of" if count == 1 else f"{count:,} tries, such as one of"
    name = next(iter(monitored.values())).name
    sentence = (
        f"The monitor did not report on {which} {name}. That changes no job's result,"
        " but leaves its peak memory unknown. The monitor needs Python 3.6 and chirp on the worker, and a"
        " connection to the submit machine as the try ends."
    )
    return [printable(sentence)]
