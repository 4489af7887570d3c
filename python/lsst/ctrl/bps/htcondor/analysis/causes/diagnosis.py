"""The jobs of a run that are in trouble, grouped by cause."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TypeVar

from frozendict import frozendict

from lsst.ctrl.bps import WmsStates

from ...errors import BadInputError, PluginError, UnreachableError
from ...garbage_collection import in_bulk
from ...lookup.idle_jobs import explain_idle
from ...lookup.slot_matching import IdleVerdict
from ...pool.session import Session
from ...rundir.data_ids import read_data_id_texts
from ...rundir.journal.changes import SkipNote
from ...rundir.run import Job, Run, Step
from ..jobs.dealt_with import is_dealt_with
from . import findings
from .bad_machines import BadMachine, bad_machines
from .classify import Classifier, classify_idle
from .findings import CauseKind, FailedQuantum, Finding, number_of
from .job_groups import JobGroup, JobGroups
from .ladder_checks import LadderFault, overruled_ladders
from .larger_requests import larger_requests
from .live_trouble import JobWithBadTries, LiveTrouble, find_live_trouble
from .output_findings import NOT_IN_OUTPUT, lines_to_show
from .pruning import Pruning

MOST_OUTPUTS = 50_000

_Answer = TypeVar("_Answer")

_TROUBLED = (WmsStates.FAILED, WmsStates.HELD, WmsStates.DELETED, WmsStates.UNKNOWN)
_JOBS_TO_TRY_FOR_OUTPUT = 3

# These stop a job at its work, so its output may tell more.
_TOLD_BY_OUTPUT = (findings.EndedBadly, findings.OutOfMemory, findings.OutOfTime, findings.Hung)
_NOT_FAILED = (*findings.WAITING, *findings.LIVE_TROUBLE)
# These say nothing new of a job that is known to be between its tries.
_PLAIN_WAITS = (CauseKind.IDLE, CauseKind.BUSY)


@dataclasses.dataclass(frozen=True, slots=True)
class CauseJob:
    """One job of a cause.

    Attributes
    ----------
    name : `str`
        The job's name.
    label : `str`
        Its task or cluster.
    id : `str`
        Its HTCondor id, such as ``123.0``, or "" if it was never submitted.
    data_id : `str`
        Its tags, such as ``visit=1, detector=2``. The published plugin records
        none, so in its runs this is the job's directory below its label.
    quanta : `tuple` [`FailedQuantum`, ...]
        Its quanta that failed for this cause or, if the job was killed, that
        were running then. Only the output of ``pipetask`` names any.
    try_seconds : `tuple` [`float`, ...]
        How long the tries lasted that the cause is about, apart from suspensions:
        for the kind ``slow`` the running one, for ``retrying`` those that failed,
        and for ``evicted`` those that were evicted. It is empty for other kinds.
    machine : `str`
        Where the last of those tries ran, or "".
    """

    name: str
    label: str
    id: str
    data_id: str
    quanta: tuple[FailedQuantum, ...] = ()
    try_seconds: tuple[float, ...] = ()
    machine: str = ""


@dataclasses.dataclass(frozen=True, slots=True)
class Cause:
    """The jobs that are in trouble for one reason.

    Attributes
    ----------
    kind : `CauseKind`
        The broad kind of the cause. Several causes may have the same.
    count : `int`
        The number of jobs.
    jobs : `tuple` [`CauseJob`, ...]
        All of the jobs. If the count is an estimate, these are the jobs whose
        output was read.
    is_estimate : `bool`
        Whether ``count`` and ``labels`` are scaled up from a random sample.
    labels : `~collections.abc.Mapping` [`str`, `int`]
        The number of jobs by label, the largest first.
    exit_code : `int` or `None`
        The jobs' exit code, if the kind is ``exit``. Jobs whose quanta failed
        alike may have gone on to exit with different codes. Then it is `None`.
        If the kind is ``retrying``, this, the signal, the message and the output are
        those of the jobs' last failures.
    signal : `int` or `None`
        The number of the signal, if the kind is ``signal``.
    message : `str`
        The error in the first job's output, or HTCondor's reason for holding,
        removing or refusing it. It is empty if there is none.
    output_file : `pathlib.Path` or `None`
        The output of one of the jobs, if such a file exists.
    error_file : `pathlib.Path` or `None`
        That job's standard error, if it is kept apart from ``output_file``.
    last_lines : `tuple` [`str`, ...]
        The decisive lines of that file, such as the end of this cause's traceback.
    pruned : `int`
        The jobs that ``jobs`` kept from running. A job that waits for several
        causes counts for the largest.
    memory_tried : `~collections.abc.Mapping` [`str`, `tuple` [`int`, ...]]
        If the cause is memory, or a hold that looks like it: for each label,
        the requests in MiB of the job that climbed highest. A try that outgrew
        a slot larger than its request has the size of that slot.
    number : `int`
        Six digits by which commands name the cause. They follow from what went
        wrong and from nothing else, so they are the same at any time and in any
        run. If only some of its jobs are dealt with, a cause is listed twice. If two
        different causes of a run have one number, the diagnosis has a warning.
    overlap : `int`
        How many of ``count`` have another cause as well, and count there too.
    skipped : `int`
        How many of ``jobs`` were given up on with ``bps-htcondor skip``.
    is_dealt_with : `bool`
        Whether ``jobs`` need no more attention, because they were skipped or the run was rescued.
    skip_notes : `~collections.abc.Mapping` [`SkipNote`, `int`]
        Why ``jobs`` were skipped, each note with its number of them.
    """

    kind: CauseKind
    count: int
    jobs: tuple[CauseJob, ...] = dataclasses.field(repr=False)
    is_estimate: bool
    labels: Mapping[str, int]
    exit_code: int | None
    signal: int | None
    message: str
    output_file: Path | None
    error_file: Path | None
    last_lines: tuple[str, ...]
    pruned: int
    memory_tried: Mapping[str, tuple[int, ...]]
    finding: Finding = dataclasses.field(repr=False)
    """Not public: all that is known, for the commands to put into words."""

    larger_requests: Mapping[str, int] = dataclasses.field(repr=False)
    """Not public: by label, what to ask for of the resource that the jobs ran out of."""

    number: int
    overlap: int
    skipped: int
    is_dealt_with: bool
    skip_notes: Mapping[SkipNote, int]


@dataclasses.dataclass(frozen=True, slots=True)
class Diagnosis:
    """What is wrong with a run.

    Attributes
    ----------
    counts : `~collections.abc.Mapping` [`lsst.ctrl.bps.WmsStates`, `int`]
        The number of jobs in each state that any job is in.
    causes : `tuple` [`Cause`, ...]
        The causes, the largest first, and those that are dealt with last. Each job
        that failed, was removed, is held, is idle, is suspended or is in an unknown state
        has one. A job whose quanta failed in different ways has one for each way. A job that
        is slow, keeps failing or keeps being evicted has one too, though it has not failed.
    bad_machines : `tuple` [`BadMachine`, ...]
        The machines on which failures cluster.
    warnings : `tuple` [`str`, ...]
        What could not be read or asked, and so is missing from the result.
    jobs_with_several_causes : `int`
        How many jobs have failed for more than one cause. If any have, the counts of the
        causes add up to more than the number of jobs.
    """

    counts: Mapping[WmsStates, int]
    causes: tuple[Cause, ...]
    bad_machines: tuple[BadMachine, ...]
    warnings: tuple[str, ...]
    overruled_ladders: tuple[tuple[tuple[str, LadderFault], int], ...] = dataclasses.field(repr=False)
    """Not public: a label and a fault, with the number of its jobs, the largest first."""

    jobs_with_several_causes: int


def _ask(run: Run, unreachable: dict[str, UnreachableError], question: Callable[[], _Answer]) -> _Answer:
    """Ask the pool about a run. ``unreachable`` keeps the error of each schedd that is down."""
    schedd = run.status.info.schedd if run.status.info else ""
    if schedd in unreachable:
        raise unreachable[schedd]
    try:
        return question()
    except UnreachableError as error:
        if schedd:  # Otherwise the error may be about finding this one run.
            unreachable[schedd] = error
        raise


def _by_finding(alike: Mapping[tuple[Finding, str], list[Job]], max_outputs: int) -> JobGroups:
    """Return jobs by their findings, given the findings that the logs show and the jobs' labels."""
    groups = JobGroups()
    to_read: list[tuple[Finding, list[Job]]] = []
    for (finding, _), jobs in alike.items():
        if isinstance(finding, _TOLD_BY_OUTPUT):
            to_read.append((finding, jobs))
        else:
            groups.add(finding, jobs)
    groups.add_by_output(to_read, max_outputs)
    return groups


def _add_live_trouble(groups: JobGroups, live: LiveTrouble, max_outputs: int) -> None:
    """Add the jobs that are being run and do badly. They may have other causes too."""
    failures = _by_finding(live.retrying, max_outputs)
    groups.by_finding |= {findings.Retrying(each): group for each, group in failures.by_finding.items()}
    groups.warnings += [*failures.warnings, *live.warnings]
    for (finding, _), jobs in live.others.items():
        groups.add(finding, jobs)
    if live.jobs:
        queued = [group for each, group in groups.by_finding.items() if isinstance(each, _NOT_FAILED)]
        causes = Counter(job.node.key for group in queued for job in group.jobs)
        for group in queued:
            group.overlap = max(group.overlap, sum(causes[job.node.key] > 1 for job in group.jobs))


def _grouped(
    run: Run, verdicts: Mapping[str, IdleVerdict], live: LiveTrouble, max_outputs: int
) -> tuple[JobGroups, JobGroups]:
    """Return the jobs that are in any trouble or are waiting, by finding, and then those dealt with."""
    classifier = Classifier(run)
    troubled: dict[tuple[Finding, str], list[Job]] = {}
    dealt_with: dict[tuple[Finding, str], list[Job]] = {}
    waiting: dict[tuple[Finding, str], list[Job]] = {}
    for job in run.jobs:
        if job.state in _TROUBLED:
            alike = dealt_with if is_dealt_with(run, job) else troubled
            alike.setdefault((classifier.classify(job), job.node.label), []).append(job)
        elif job.state is WmsStates.PENDING:
            finding = classify_idle(job, verdicts.get(job.id))
            if not (job.node.key in live.jobs and finding.kind in _PLAIN_WAITS):
                waiting.setdefault((finding, job.node.label), []).append(job)
        elif job.state is WmsStates.RUNNING and job.record and job.record.is_suspended:
            waiting.setdefault((findings.Suspended(), job.node.label), []).append(job)

    groups = _by_finding(troubled, max_outputs)
    for (finding, _), jobs in waiting.items():
        groups.add(finding, jobs)
    _add_live_trouble(groups, live, max_outputs)
    return groups, _by_finding(dealt_with, max_outputs - sum(map(len, troubled.values())))


def _memory_tried(jobs: list[Job]) -> dict[str, tuple[int, ...]]:
    highest: dict[str, tuple[int, ...]] = {}
    for job in jobs:
        requests = tuple(max(each.memory, each.outgrown_slot) for each in job.tries if each.memory)
        best = highest.get(job.node.label, ())
        highest[job.node.label] = max(best, requests, key=lambda tried: (tried[-1:], len(tried)))
    return highest


def _output_of(job: Job, finding: Finding) -> list[str]:
    """Return the files that show a finding, if they exist."""
    if isinstance(finding, _NOT_FAILED):
        return []
    if isinstance(finding, findings.StepFailed) and finding.step in (Step.PRE, Step.POST):
        path = f"{job.node.directory}/{job.node.node}.{finding.step.name.lower()}.out"
        return [path] if os.path.isfile(path) else []
    return job.output_files()


def _exit_code(jobs: list[Job]) -> int | None:
    """Return the code with which jobs exited, if it is the same for all that did exit."""
    codes = {job.exit.code for job in jobs if job.exit and not job.exit.by_signal}
    return codes.pop() if len(codes) == 1 else None


def _ends_of_waits(jobs: list[Job]) -> tuple[float, ...]:
    """Return when the first and the last of some jobs' waits end, if the logs were read with their times."""
    holds = [job.record.holds[-1] for job in jobs if job.record and job.record.holds]
    ends = sorted(each.start + each.hold.wait_seconds for each in holds)
    return (*ends[:1], *ends[-1:])


def _cause(run: Run, whole: Finding, group: JobGroup, pruning: Pruning, data_ids: Mapping[str, str]) -> Cause:
    jobs = group.jobs
    if isinstance(whole, findings.WaitsOutFault):
        whole = dataclasses.replace(whole, ends=_ends_of_waits(jobs))
    if isinstance(whole, findings.Retrying):
        whole = dataclasses.replace(whole, exits=tuple(dict.fromkeys(job.exit for job in jobs if job.exit)))
    finding = findings.failure_of(whole)
    output: list[str] = []
    last_lines: tuple[str, ...] = ()
    for job in jobs[:_JOBS_TO_TRY_FOR_OUTPUT]:
        if output := _output_of(job, finding):
            last_lines = lines_to_show(output, finding, group.in_output.get(job.node.key, NOT_IN_OUTPUT))
            break

    def cause_job(job: Job) -> CauseJob:
        quanta = group.in_output.get(job.node.key, NOT_IN_OUTPUT).quanta
        tries = (job.try_seconds, job.last_try.machine) if isinstance(job, JobWithBadTries) else ((), "")
        return CauseJob(job.node.name, job.node.label, job.id, data_ids[job.node.node], quanta, *tries)

    looks_like_memory = isinstance(finding, findings.OnHold) and finding.looks_like_memory
    is_about_memory = finding.kind is CauseKind.MEMORY or looks_like_memory
    exceeded = finding.exceeded if isinstance(finding, findings.OnHold) else None
    lacking = "memory" if is_about_memory else exceeded
    skip_notes = Counter(run.journal.skip_notes[job.node.name] for job in jobs if job.node.is_skipped)
    return Cause(
        kind=whole.kind,
        count=group.labels.total(),
        jobs=tuple(map(cause_job, jobs)),
        is_estimate=group.is_estimate,
        labels=frozendict(group.labels.most_common()),
        exit_code=_exit_code(jobs) if finding.kind is CauseKind.EXIT else None,
        signal=finding.code if isinstance(finding, findings.EndedBadly) and finding.by_signal else None,
        message=getattr(finding, "message", ""),
        output_file=Path(output[0]) if output else None,
        error_file=Path(output[1]) if output[1:] else None,
        last_lines=last_lines,
        pruned=0 if isinstance(whole, _NOT_FAILED) else len(pruning.jobs_behind(jobs)),
        memory_tried=frozendict(_memory_tried(jobs) if is_about_memory else {}),
        finding=whole,
        larger_requests=frozendict(larger_requests(run, jobs, lacking) if lacking else {}),
        number=number_of(whole),
        overlap=group.overlap,
        skipped=skip_notes.total(),
        is_dealt_with=all(is_dealt_with(run, job) for job in jobs),
        skip_notes=frozendict(skip_notes.most_common()),
    )


def warnings_about_numbers(causes: Iterable[Cause]) -> Iterator[str]:
    """Yield a warning for each number that different causes have."""
    for number, count in Counter({cause.finding: cause.number for cause in causes}.values()).items():
        if count > 1:
            yield (
                f"By chance, {count} different causes have the number {number}, so no command accepts it."
                " Select their jobs by label or by name."
            )


def diagnose(run: Run, *, ask_pool: bool = True, max_outputs: int = MOST_OUTPUTS) -> Diagnosis:
    """Group the jobs of a run that are in trouble by their causes.

    Jobs of ``pipetask`` have one cause if a quantum of each failed in the same
    task, with the same exception and, ids and paths aside, the same message.
    Other jobs that exited with an error have one cause if they have the same exit
    code and, ids and paths aside, the same error at the end of their output.

    Parameters
    ----------
    run : `Run`
        A run from `open_run`.
    ask_pool : `bool`, optional
        Whether to ask the pool why idle jobs are idle, and whether jobs that
        look slow are still running. That takes a few seconds at most, and is
        skipped if there are no such jobs. Without it, a running job's time is
        counted only until the last event in the run's logs.
    max_outputs : `int`, optional
        The most output files to read. If more jobs have failed, a random
        sample is read, and the causes that rest on it are marked as estimates.

    Returns
    -------
    diagnosis : `Diagnosis`
        The causes. A daemon that does not answer is one of its ``warnings``.

    Raises
    ------
    lsst.ctrl.bps.htcondor.BadInputError
        Raised if ``max_outputs`` is less than 1.
    """
    return diagnose_runs([run], ask_pool=ask_pool, max_outputs=max_outputs)[run]


@in_bulk()
def diagnose_runs(
    runs: Iterable[Run],
    *,
    ask_pool: bool = True,
    max_outputs: int = MOST_OUTPUTS,
    session: Session | None = None,
) -> dict[Run, Diagnosis]:
    """Do as `diagnose` does for each of some runs. A daemon that is down is waited for only once."""
    if max_outputs < 1:
        raise BadInputError(f"max_outputs must be 1 or more, not {max_outputs}.")
    unreachable: dict[str, UnreachableError] = {}
    diagnoses = {}
    for run in runs:
        counts, verdicts, warnings = run.totals(), {}, []
        if ask_pool and counts[WmsStates.PENDING]:
            try:
                verdicts = _ask(run, unreachable, functools.partial(explain_idle, run.path, session))
            except PluginError as error:
                warnings.append(f"The pool could not be asked why jobs are idle. {error.message}")
        ask_schedd = functools.partial(_ask, run, unreachable) if ask_pool else None
        both = _grouped(run, verdicts, find_live_trouble(run, ask_schedd, session), max_outputs)
        largest_first = [item for groups in both for item in groups.largest_first()]
        warnings += [warning for groups in both for warning in groups.warnings]
        data_ids = read_data_id_texts(run, [job for _, group in largest_first for job in group.jobs])
        pruning = Pruning(run)
        causes = tuple(_cause(run, finding, group, pruning, data_ids) for finding, group in largest_first)
        diagnoses[run] = Diagnosis(
            counts=frozendict(counts),
            causes=causes,
            bad_machines=bad_machines(run),
            warnings=(*warnings, *warnings_about_numbers(causes), *run.warnings),
            overruled_ladders=tuple(overruled_ladders(run).most_common()),
            jobs_with_several_causes=sum(groups.with_several for groups in both),
        )
    return diagnoses
