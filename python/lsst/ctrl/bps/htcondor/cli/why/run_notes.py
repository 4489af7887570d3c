"""The notes about a run as a whole that ``why`` and the page show above the causes."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from lsst.ctrl.bps import WmsStates

from ...analysis import BadMachine, CauseKind, Diagnosis, Run
from ...analysis.causes.diagnosis import warnings_about_numbers
from ...analysis.causes.ladder_checks import LadderFault
from ...analysis.causes.shared_causes import errors_across_tasks, shared_causes
from ...analysis.jobs.dealt_with import has_unlisted_jobs, jobs_left
from ...analysis.jobs.partial_results import made_without
from ...manage.report import run_messages
from ...manage.report.supervisor_messages import describe_supervisor
from ...rundir.dagman.dagfile import PAYLOAD_KINDS
from ...rundir.dagman.dagman_output import idle_limit
from ...rundir.journal.shut_outs import ShutOut
from ...rundir.states.provisioning_job import provisioning_status
from ...shell_words import shell_word
from ...text import printable
from ..change.change_sentences import about_partial_results
from ..many_runs import names_of, some_runs
from ..units import clock_time, counted, jobs
from .cause_sentences import retry_command

_MOST_OF_A_KIND = 5

_LADDER_FAULTS = {
    LadderFault.FROZEN: (
        "was frozen: after a kill for memory, the request did not rise. A site's job transform, or"
        " condor_qedit, has replaced RequestMemory with a number."
    ),
    LadderFault.OTHER_STEPS: (
        "was overridden: after a kill for memory, the request was not the next rung. A site's job transform,"
        " or condor_qedit, has changed RequestMemory."
    ),
    LadderFault.RELEASED_BY_SITE: (
        "was overridden: a rule of the site, such as SYSTEM_PERIODIC_RELEASE, released them when their"
        " retries or their memory limit were used up."
    ),
}


def _dagman_notes(run: Run) -> Iterator[str]:
    # A payload job that DAGMan has given up on is one of the causes.
    failures = []
    for dag in run.top.walk():
        if dag.submit_failures:
            payload = {job.node.node for job in dag.jobs if job.node.kind in PAYLOAD_KINDS}
            failures += [each for each in dag.submit_failures if not (each.gave_up and each.node in payload)]
    yield from run_messages.describe_submit_failures(run, failures)
    yield from run_messages.describe_dagman_failures(run)
    yield from run_messages.describe_idle_dagmans(run)

    if (hold := run.status.hold) and not run.status.is_paused:
        yield f"DAGMan itself is held, so nothing is submitted: {run_messages.shortened(hold.reason)}"


def _pause_notes(all_runs: Collection[Run], runs: str) -> Iterator[str]:
    """Yield which of some runs are paused, with one command for all of them if ``runs`` names them."""
    paused = [run for run in all_runs if run.status.is_paused]
    if not paused:
        return
    names, resume_first = names_of(all_runs), f"bps-htcondor resume {shell_word(paused[0].path)}"
    if len(paused) == 1:
        which = names[paused[0].path] if len(all_runs) > 1 else "The run"
        yield printable(f"{which} is paused. To go on, run: {resume_first}")
    else:
        step = f"To go on, run: bps-htcondor resume {runs}" if runs else f"For each, do as in: {resume_first}"
        yield printable(f"{some_runs([names[run.path] for run in paused])} are paused. {step}")


def _idle_limit_notes(run: Run, diagnosis: Diagnosis) -> Iterator[str]:
    if not any(cause.kind is CauseKind.WAITING for cause in diagnosis.causes):
        return
    for dag in run.top.walk():
        waiting = sum(bool(job.is_in_queue and job.hold and job.hold.is_wait) for job in dag.jobs)
        ready = sum(job.state is WmsStates.READY for job in dag.jobs)
        if ready and 0 < (limit := idle_limit(run.layout.output(dag.file.path))) <= waiting:
            yield (
                f"Waiting jobs fill DAGMan's limit of {limit:,} idle jobs, so it holds back {jobs(ready)}."
                " The supervisor asks for a higher limit within a minute. But since HTCondor 25.10, DAGMan"
                " takes none above the site's DAGMAN_MAX_JOBS_IDLE, which only the site can lift."
            )


def _final_job_notes(run: Run, diagnosis: Diagnosis) -> Iterator[str]:
    for job in run.final_jobs:
        kinds = {cause.kind for cause in diagnosis.causes if job.node.label in cause.labels}
        if job.state is WmsStates.FAILED and not (job.exit and job.exit.is_success):
            what = "has failed"
        elif job.state in (WmsStates.DELETED, WmsStates.PRUNED) and run.status.is_over:
            what = "has not run to its end"
        elif job.state is WmsStates.HELD:
            what = "is held"
        elif kinds & {CauseKind.NO_SLOTS, CauseKind.NO_MATCH, CauseKind.FAILED_STARTS}:
            what = "cannot start"
        else:
            continue
        yield (
            f"The final job {what}, so the run's outputs have not reached the Butler, or not all of them."
            " No work is lost: they reach it when that job succeeds."
        )


def _provisioning_notes(run: Run) -> Iterator[str]:
    status = provisioning_status(run)
    if run.provisioning_job and status and status.is_broken:
        output = run.provisioning_job.output_file()
        where = f" Its output is in {output}" if output else ""
        yield f"The provisioning job is not working: {run_messages.describe_provisioning(status)}.{where}"


def _partial_results_notes(run: Run) -> Iterator[str]:
    try:
        skipped, dependants = made_without(run, run.jobs)
    except OSError as error:
        yield f"Cannot tell whether any job ran without the outputs of a skipped one: {error}."
        return
    if dependants:
        yield about_partial_results(run, skipped, dependants)


def _restart_notes(run: Run, diagnosis: Diagnosis) -> Iterator[str]:
    """Yield that a stopped run has work left, if no cause shows that because all are dealt with."""
    is_quiet = diagnosis.causes and all(cause.is_dealt_with for cause in diagnosis.causes)
    if not (is_quiet and run.status.is_over):
        return
    if left := jobs_left(run):
        yield (
            f"The failures are dealt with, but the run has still to run {jobs(len(left))}. To go on, run:"
            f" {run_messages.restart_command(run)}"
        )
    elif has_unlisted_jobs(run):
        yield (
            "The failures are dealt with, but a DAG file of the run was never written or cannot be read"
            " whole, so nothing shows that its jobs have run."
        )


def _machine_note(machine: BadMachine) -> str:
    return (
        f"Failures cluster on {machine.name}: {machine.failures:,} of its {machine.jobs:,} jobs failed there,"
        f" against {machine.failures_elsewhere:,} of {machine.jobs_elsewhere:,} elsewhere. Report the"
        " machine to your site, or rule it out with requirements in profile.condor."
    )


def _shut_out_note(run: Run, each: ShutOut) -> str:
    verb = "is" if run.status.is_live and each.until > time.time() else "was"
    return (
        f"Machine {each.machine} {verb} shut out until {clock_time(each.until)}. Of its {each.jobs:,} jobs"
        f" since {clock_time(each.since)}, {each.failures:,} had failed there, against"
        f" {each.failures_elsewhere:,} of {each.jobs_elsewhere:,} elsewhere, and {each.succeeded_elsewhere:,}"
        f" of them, such as {each.example}, had then succeeded on another machine. Report it to your site."
    )


def _machine_notes(run: Run, diagnosis: Diagnosis) -> Iterator[str]:
    latest = {each.machine: each for each in run.shut_outs}
    notes = {name: _shut_out_note(run, each) for name, each in latest.items()}
    notes |= {each.name: _machine_note(each) for each in diagnosis.bad_machines if each.name not in notes}
    yield from list(notes.values())[:_MOST_OF_A_KIND]
    if others := list(notes)[_MOST_OF_A_KIND:]:
        yield f"Failures also cluster on: {', '.join(others)}."


def _machines_of_all_runs(diagnoses: Mapping[Run, Diagnosis]) -> Iterator[str]:
    """Yield all machines that several runs blame. Where their notes share a line, that names only one."""
    by_run = [
        [*(each.machine for each in run.shut_outs), *(each.name for each in diagnosis.bad_machines)]
        for run, diagnosis in diagnoses.items()
    ]
    machines = Counter(name for names in by_run for name in dict.fromkeys(names))
    if len(machines) > 1 and sum(map(bool, by_run)) > 1:
        listed = (f"{name} ({counted(count, 'run')})" for name, count in machines.most_common())
        yield printable(f"Over all runs, failures cluster on: {', '.join(listed)}.")


def _notes_across_causes(diagnoses: Collection[Diagnosis], runs: str) -> Iterator[str]:
    """Yield which errors several tasks raised, and how many jobs have several causes."""
    for error in errors_across_tasks(diagnoses)[:_MOST_OF_A_KIND]:
        size = f"at least {jobs(error.jobs)}" if error.is_estimate else jobs(error.jobs)
        causes = ", ".join(f"{number} ({task})" for task, number in error.numbers.items())
        note = (
            f"{len(error.numbers)} tasks raised the same error in {size}, so look first at what they share,"
            f" such as a database or a file system: {error.message.rstrip('.')}. The causes are {causes}."
        )
        if runs:
            note += f" When it is fixed, run: {retry_command(runs, list(error.numbers.values()))}"
        yield printable(note)
    if several := sum(each.jobs_with_several_causes for each in diagnoses):
        is_estimate = any(cause.is_estimate for each in diagnoses for cause in each.causes)
        size = f"About {jobs(several)}" if is_estimate else jobs(several)
        yield (
            f"{size} failed for more than one cause. Such a job counts in each of its causes, so their counts"
            " add up to more than the number of jobs."
        )


def shared_notes(diagnoses: Mapping[Run, Diagnosis], runs: str = "") -> list[str]:
    """Return the sentences about several runs taken together. Any command in them has the words ``runs``."""
    about_numbers = warnings_about_numbers(cause.largest for cause in shared_causes(diagnoses))
    about_runs = [*_machines_of_all_runs(diagnoses), *_pause_notes(diagnoses, runs)]
    return [*about_runs, *_notes_across_causes(diagnoses.values(), runs), *about_numbers]


def own_notes(run: Run, diagnosis: Diagnosis) -> list[str]:
    """Return those notes about a run that `shared_notes` does not sum up."""
    notes = [*run_messages.describe_standstill(run), *_dagman_notes(run), *_provisioning_notes(run)]
    notes += _idle_limit_notes(run, diagnosis)
    notes += run_messages.describe_rescues(run)
    if not run.rescues.rescue:
        notes += (*_final_job_notes(run, diagnosis), *_partial_results_notes(run))
        notes += _restart_notes(run, diagnosis)
    notes += describe_supervisor(run)
    notes += run_messages.describe_unmeasured_tries(run)
    for (label, fault), count in diagnosis.overruled_ladders[:_MOST_OF_A_KIND]:
        notes.append(f"The memory ladder of {jobs(count)} of {label} {_LADDER_FAULTS[fault]}")
    if others := sum(count for _, count in diagnosis.overruled_ladders[_MOST_OF_A_KIND:]):
        notes.append(f"The memory ladder was also not followed by {jobs(others)}.")
    notes += _machine_notes(run, diagnosis)
    return [printable(note) for note in (*notes, *diagnosis.warnings)]


def run_notes(run: Run, diagnosis: Diagnosis) -> list[str]:
    """Return the sentences about what is wrong with a run, apart from its causes."""
    path = shell_word(run.path)
    return [*_pause_notes([run], path), *own_notes(run, diagnosis), *_notes_across_causes([diagnosis], path)]
