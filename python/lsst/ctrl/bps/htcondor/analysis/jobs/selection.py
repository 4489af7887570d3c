"""Choosing jobs by state, label, cause, name and data id. All commands that take jobs share this."""

from __future__ import annotations

import dataclasses
import logging
import re
import sys
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence, Set, Sized
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from ...conventions import SIGNAL_EXITS
from ...errors import BadInputError
from ...garbage_collection import in_bulk
from ...pool.session import Session
from ...rundir.data_ids import read_tags
from ...rundir.run import Job, Run
from ...text import printable
from ..causes.diagnosis import Diagnosis, diagnose_runs
from ..causes.findings import LIVE_TROUBLE, WAITING, FailedQuantum, Finding
from ..output.job_errors import JobErrors, read_job_errors
from .data_id_condition import DataIdCondition
from .task_clusters import unknown_label_error

_LOG = logging.getLogger(__name__)

_ID = re.compile(r"([0-9]{1,18})(?:\.0)?")
_EXAMPLES = 3
_MOST_LISTED = 20


@dataclasses.dataclass(frozen=True, slots=True)
class Selection:
    """Which jobs are meant. A job must match each field that is not empty, in any one of its values."""

    states: tuple[WmsStates, ...] = ()
    labels: tuple[str, ...] = ()
    causes: tuple[int, ...] = ()
    """The numbers that ``why`` gives."""

    jobs: tuple[str, ...] = ()
    """Names, or HTCondor's ids."""

    where: tuple[str, ...] = ()
    """Conditions on data ids, in Butler's syntax."""

    @property
    def is_empty(self) -> bool:
        """Whether nothing was asked for, so that every job matches."""
        return not (self.states or self.labels or self.causes or self.jobs or self.where)


@dataclasses.dataclass(frozen=True, slots=True)
class Matches:
    """The jobs of one run that match a selection."""

    run: Run
    jobs: list[Job]
    quanta: Mapping[str, tuple[FailedQuantum, ...]] = dataclasses.field(default_factory=dict)
    """For each job that matches by some of its failed quanta, those quanta. It is keyed by the job's name."""

    unjudged: Sequence[Job] = ()
    """The jobs that match all else, and of whose data ids too little is known. They are not in `jobs`."""

    cause_warnings: tuple[str, ...] = ()
    """What could not be read or asked while the causes were worked out."""

    in_live_trouble: Set[str] = frozenset()
    """The names of the jobs that a selected cause calls slow, retrying or evicted."""

    @property
    def warnings(self) -> list[str]:
        """What the user must be told, so as not to take `jobs` for all that may match."""
        if not self.unjudged:
            return list(self.cause_warnings)
        labels = Counter(job.node.label for job in self.unjudged)
        by_label = _listed(f"{label} {count:,}" for label, count in labels.most_common())
        count = "1 job, which is" if len(self.unjudged) == 1 else f"{len(self.unjudged):,} jobs, which are"
        return [
            *self.cause_warnings,
            f"--where could not judge {count} left out ({by_label}). Neither tags nor failed quanta"
            " give all the dimensions that it needs.",
        ]


def runs_quanta(job: Job) -> bool:
    """Say whether a job may have quanta, and so a data id. The first and last jobs of a run have none."""
    return not job.node.is_final and job.node.label != "pipetaskInit"


def names_all_failures(job: Job, errors: JobErrors) -> bool:
    """Say whether a job's failed quanta, and those that wait for them, are all that it left undone."""
    if not errors.quanta or errors.stopped_early or job.state is not WmsStates.FAILED:
        return False
    # If it did not exit by itself, the output may be cut off, or be that of an earlier try.
    if job.exit is None or job.hold is not None:
        return False
    return not job.exit.by_signal and job.exit.code not in SIGNAL_EXITS


def _listed(items: Iterable[str]) -> str:
    texts = list(items)
    more = f", and {len(texts) - _MOST_LISTED:,} more" if len(texts) > _MOST_LISTED else ""
    return printable(", ".join(texts[:_MOST_LISTED]) + more) or "none"


def _lacking(runs: Sized, what: str, present: Iterable[str], hint: str = "") -> BadInputError:
    """Return an error such as "The run has no cause 1. It has: 2, 3."."""
    if len(runs) == 1:
        return BadInputError(f"The run has no {what}. It has: {_listed(present)}.{hint}")
    return BadInputError(f"The runs have no {what}. They have: {_listed(present)}.{hint}")


def _check_states(run: Run, states: Sequence[WmsStates]) -> None:
    """Refuse states if no job is in any of them. So "failed or held" is fine in a run without holds."""
    totals = run.totals()
    if not any(totals[state] for state in states):
        wanted = " or ".join(state.name.lower() for state in states)
        present = (f"{count:,} {state.name.lower()}" for state, count in totals.items())
        raise _lacking([run], f"{wanted} jobs", present)


def _check_labels(runs: Collection[Run], labels: Sequence[str]) -> None:
    missing = list(labels)
    for run in runs:
        present = {job.node.label for job in run.jobs}
        if not (missing := [label for label in missing if label not in present]):
            return
    raise unknown_label_error(runs, missing[0])


def _find_jobs(run: Run, given: Sequence[str]) -> dict[str, Job]:
    """Return the jobs that a run has for some names or ids, keyed by what was given.

    An id is ``123.0`` or ``123``, and may be that of a try before a restart. A
    name outranks an id that looks the same.
    """
    by_name = {job.node.node: job for job in run.jobs} | {job.node.name: job for job in run.jobs}
    found = {text: by_name[text] for text in given if text in by_name}
    ids = {text: f"{int(match[1])}.0" for text in given if (match := _ID.fullmatch(text))}
    if ids:
        by_id = {each.job_id: job for job in run.jobs for each in job.tries}
        by_id |= {job.id: job for job in run.jobs}
        found = {text: by_id[job_id] for text, job_id in ids.items() if job_id in by_id} | found
    return found


def _unknown_job_error(runs: Collection[Run], given: str) -> BadInputError:
    """Return the error for a name or id that none of some runs has. It gives a few of their names."""
    names, similar = list[str](), list[str]()
    for run in runs:
        names += [job.node.name for job in run.jobs[:_EXAMPLES]]
        similar += [job.node.name for job in run.jobs if given and given in job.node.name][:_EXAMPLES]
    examples = ", ".join(map(repr, list(dict.fromkeys(similar or names))[:_EXAMPLES]))
    start = f"The run has no job {given!r}." if len(runs) == 1 else f"No run has the job {given!r}."
    if not names:
        return BadInputError(f"{start} No jobs are listed at all.")
    kind = "Give the whole name," if similar else "Give an id such as 123.0, or a name"
    return BadInputError(f"{start} {kind} such as {examples}. 'bps-htcondor jobs' lists all.")


def _check_jobs(runs: Collection[Run], names: Sequence[str]) -> None:
    missing = list(names)
    for run in runs:
        found = _find_jobs(run, missing)
        if not (missing := [name for name in missing if name not in found]):
            return
    raise _unknown_job_error(runs, missing[0])


def _progress(job: Job) -> Hashable:
    """Return what stays the same for as long as a job's causes do."""
    return job.id, job.state, len(job.tries)


class KnownCauses:
    """What a selection needs of a run's diagnosis. It keeps neither that nor the run in memory."""

    def __init__(self, run: Run, diagnosis: Diagnosis, numbers: Sequence[int]) -> None:
        self.findings = [(cause.number, cause.finding) for cause in diagnosis.causes]
        self.warnings = tuple(warning for warning in diagnosis.warnings if warning not in run.warnings)
        self._quanta: dict[str, tuple[FailedQuantum, ...]] = {}
        self._in_live_trouble: set[str] = set()
        for cause in [cause for cause in diagnosis.causes if cause.number in numbers]:
            for job in cause.jobs:
                self._quanta[job.name] = self._quanta.get(job.name, ()) + job.quanta
            if isinstance(cause.finding, LIVE_TROUBLE):
                self._in_live_trouble.update(job.name for job in cause.jobs)
        self._progress = self._progress_in(run)

    def _progress_in(self, run: Run) -> list[Hashable]:
        return [_progress(job) for job in run.jobs if job.node.name in self._quanta]

    def is_true_of(self, run: Run) -> bool:
        """Say whether the jobs of the selected causes are as they were, in a later reading of the run."""
        return self._progress_in(run) == self._progress

    def narrow(self, matches: Matches) -> Matches:
        """Return those of some matches that have a selected cause, with the quanta that failed for it."""
        return dataclasses.replace(
            matches,
            jobs=[job for job in matches.jobs if job.node.name in self._quanta],
            quanta={name: each for name, each in self._quanta.items() if each},
            cause_warnings=self.warnings,
            in_live_trouble=self._in_live_trouble,
        )


def _diagnose(
    runs: Iterable[Run], numbers: Sequence[int], session: Session | None, ask_pool: bool = True
) -> dict[Run, KnownCauses]:
    """Read every output. In a sample, a cause would have only some of its jobs."""
    diagnoses = diagnose_runs(runs, ask_pool=ask_pool, max_outputs=sys.maxsize, session=session)
    return {run: KnownCauses(run, diagnosis, numbers) for run, diagnosis in diagnoses.items()}


def _diagnose_in_turn(
    runs: Iterable[Run], numbers: Sequence[int], session: Session
) -> dict[Path, KnownCauses]:
    """Diagnose one run at a time. Once all numbers are known to be those of failures, ask no daemon."""
    known, may_need_pool = {}, set(numbers)
    for run in runs:
        known[run.path] = causes = _diagnose([run], numbers, session, ask_pool=bool(may_need_pool))[run]
        may_need_pool -= {
            number
            for number, finding in causes.findings
            if not isinstance(finding, (*WAITING, *LIVE_TROUBLE))
        }
    return known


def _check_causes(runs: Sized, known: Iterable[KnownCauses], numbers: Sequence[int]) -> None:
    by_number: dict[int, set[Finding]] = {}
    doubts: dict[str, None] = {}  # The cause may be one that only the pool could have told.
    for causes in known:
        doubts |= dict.fromkeys(causes.warnings)
        for number, finding in causes.findings:
            by_number.setdefault(number, set()).add(finding)
    for number in numbers:
        findings = by_number.get(number)
        if not findings:
            hint = printable(" ".join(["", "'bps-htcondor why' says what each is.", *doubts]))
            raise _lacking(runs, f"cause {number}", map(str, by_number), hint)
        if len(findings) > 1:
            raise BadInputError(
                f"{len(findings)} different causes have the number {number}, so it selects neither."
                " Select their jobs with --label, --job or --where."
            )


class _Judge:
    """Applies ``--where`` to the jobs of one run: by their tags or, failing that, by their failed quanta."""

    def __init__(self, run: Run, condition: DataIdCondition) -> None:
        self._jobs = run.jobs
        self._verdict = condition.judge
        self._tags = read_tags(run)
        self._errors: dict[str, JobErrors] = {}

    def _read_outputs(self, jobs: Iterable[Job]) -> None:
        unread = [job for job in jobs if job.node.name not in self._errors]
        for job, errors in zip(unread, read_job_errors(unread), strict=True):
            self._errors[job.node.name] = errors

    def dimensions_in_tags(self) -> set[str]:
        """Return the dimensions that the tags of any job have."""
        return set().union(*self._tags.values())

    def dimensions_in_outputs(self) -> set[str]:
        """Return the dimensions that any failed quantum has."""
        self._read_outputs(self._jobs)
        return {name for errors in self._errors.values() for each in errors.quanta for name in each.data_id}

    def _by_quanta(self, job: Job, of_cause: Sequence[FailedQuantum]) -> tuple[FailedQuantum, ...] | None:
        """Return those of a job's failed quanta that match. `None` means that none does, but one may.

        If causes are selected, only the quanta of those count.
        """
        quanta = of_cause or self._errors[job.node.name].quanta
        tags = self._tags.get(job.node.node, {})
        verdicts = [self._verdict({**tags, **dict(quantum.data_id.items())}) for quantum in quanta]
        if any(verdicts):
            return tuple(quantum for quantum, verdict in zip(quanta, verdicts, strict=True) if verdict)
        is_sure = bool(of_cause) or names_all_failures(job, self._errors[job.node.name])
        return () if is_sure and None not in verdicts else None

    def narrow(self, matches: Matches) -> Matches:
        """Return those of some matches that also meet the condition."""
        candidates = list(filter(runs_quanta, matches.jobs))
        verdicts = [self._verdict(self._tags.get(job.node.node, {})) for job in candidates]
        in_doubt = [job for job, verdict in zip(candidates, verdicts, strict=True) if verdict is None]
        self._read_outputs(job for job in in_doubt if job.node.name not in matches.quanta)

        jobs, unjudged, quanta = [], [], dict(matches.quanta)
        for job, verdict in zip(candidates, verdicts, strict=True):
            name = job.node.name
            if verdict:
                jobs.append(job)
            elif verdict is None:
                matching = self._by_quanta(job, matches.quanta.get(name, ()))
                if matching:
                    jobs.append(job)
                    quanta[name] = matching
                elif matching is None:
                    unjudged.append(job)
        return dataclasses.replace(matches, jobs=jobs, quanta=quanta, unjudged=unjudged)


def _check_dimensions(runs: Sized, judges: Iterable[_Judge], needed: list[str]) -> None:
    present: set[str] = set()
    for judge in judges:
        present |= judge.dimensions_in_tags()
        if not present.issuperset(needed):
            present |= judge.dimensions_in_outputs()
        if present.issuperset(needed):
            return
    name = next(name for name in needed if name not in present)
    hint = " These are what the jobs' tags and their failed quanta give."
    raise _lacking(runs, f"dimension {name!r}", sorted(present), hint)


def _check_names(runs: Collection[Run], selection: Selection) -> None:
    if selection.labels:
        _check_labels(runs, selection.labels)
    if selection.jobs:
        _check_jobs(runs, selection.jobs)


def _by_state_and_name(run: Run, selection: Selection) -> Matches:
    jobs = list(run.jobs)
    if selection.states:
        jobs = [job for job in jobs if job.state in selection.states]
    if selection.labels:
        jobs = [job for job in jobs if job.node.label in selection.labels]
    if selection.jobs:
        named = {job.node.name for job in _find_jobs(run, selection.jobs).values()}
        jobs = [job for job in jobs if job.node.name in named]
    return Matches(run, jobs)


@in_bulk()
def select_in_runs(runs: Sequence[Run], selection: Selection) -> list[Matches]:
    """Return the jobs of each run that match a selection, in the run's own order.

    The caller must show each result's ``warnings``. `BadInputError` is raised
    for a label, job, cause or dimension that none of the runs has.
    """
    condition = DataIdCondition(*selection.where)
    if not runs:
        return []
    _check_names(runs, selection)
    results = [_by_state_and_name(run, selection) for run in runs]
    if selection.causes:
        known = _diagnose(runs, selection.causes, None)
        _check_causes(runs, known.values(), selection.causes)
        results = [known[each.run].narrow(each) for each in results]
    # Only failed quanta give some dimensions, so a run without the selected jobs may well lack them.
    if not selection.where or not any(each.jobs for each in results):
        return results

    judges = [_Judge(run, condition) for run in runs]
    _check_dimensions(runs, judges, condition.dimensions)
    return [judge.narrow(result) for judge, result in zip(judges, results, strict=True)]


def check_selection(runs: Collection[Run], selection: Selection, session: Session) -> dict[Path, KnownCauses]:
    """Raise as `select_in_runs` does, for runs that need not fit into memory together.

    This keeps no run. It may go through them several times, each time only as far as it must.
    If causes are selected, it returns what `select_checked` needs so as not to diagnose a run again.
    """
    condition = DataIdCondition(*selection.where)
    _check_names(runs, selection)
    known = _diagnose_in_turn(runs, selection.causes, session) if selection.causes else {}
    _check_causes(runs, known.values(), selection.causes)
    if selection.where and any(_by_state_and_name(run, selection).jobs for run in runs):
        _check_dimensions(runs, (_Judge(run, condition) for run in runs), condition.dimensions)
    return known


@in_bulk()
def select_checked(run: Run, selection: Selection, session: Session, known: KnownCauses | None) -> Matches:
    """Return one run's part of what `select_in_runs` gives, once `check_selection` has passed."""
    matches = _by_state_and_name(run, selection)
    if selection.causes and matches.jobs:
        if known is None or not known.is_true_of(run):
            known = _diagnose([run], selection.causes, session)[run]
        matches = known.narrow(matches)
    if selection.where and matches.jobs:
        matches = _Judge(run, DataIdCondition(*selection.where)).narrow(matches)
    return matches


def select(run: Run, selection: Selection) -> Matches:
    """Return the jobs of one run that a command is to change, and log any warnings.

    This raises as `select_in_runs` does, and also if no job is in any of the states.
    """
    [matches] = select_in_runs([run], selection)
    if selection.states:
        _check_states(run, selection.states)
    for warning in matches.warnings:
        _LOG.warning("! %s", warning)
    return matches
