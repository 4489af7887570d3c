"""``why``: the jobs that failed, are held or are idle, grouped by cause."""

from __future__ import annotations

import dataclasses
import os
import shlex
from collections import Counter

from lsst.ctrl.bps import WmsStates

from ..errors import PluginError
from ..garbage_collection import in_bulk
from ..manage import pause, reports
from ..manage.matching import explain_idle
from ..rundir import dagman
from ..rundir.attempts import History, starts_by_host, with_attempts
from ..rundir.dataids import read_data_ids
from ..rundir.run import Run
from ..text import printable
from .idle_sentences import describe
from .logtail import read_log_tail
from .pruning import Pruning
from .verdicts import Judge, Verdict, is_out_of_memory

_EXAMPLES = 3
_TROUBLED = (WmsStates.FAILED, WmsStates.HELD, WmsStates.DELETED)


@dataclasses.dataclass(frozen=True, slots=True)
class Example:
    """One job of a cause."""

    name: str
    id: str
    data_id: str


@dataclasses.dataclass(frozen=True, slots=True)
class Cause:
    """The jobs with one cause. doc/commands.rst describes the fields."""

    kind: str
    summary: str
    count: int
    labels: dict[str, int]
    examples: list[Example]
    output_file: str | None
    last_lines: list[str]
    pruned: int
    memory_tried: dict[str, list[int]]
    advice: str


@dataclasses.dataclass(frozen=True, slots=True)
class Diagnosis:
    """All that ``why`` has to say."""

    run: str
    path: str
    state: str
    counts: dict[str, int]
    causes: list[Cause]
    notes: list[str]


def _bad_machine(run: Run, history: History) -> str:
    """Name a machine that has most failures, and far more than its share."""
    failures = Counter(
        a.host for _, attempts in history for a in attempts if a.failed and not a.out_of_memory
    )
    for host, count in failures.most_common(1):
        if not host or count < max(3, failures.total() / 2):
            break
        tries = starts_by_host(run)
        other_tries, other_failures = tries.total() - tries[host], failures.total() - count
        if other_tries >= 3 and count * other_tries >= 3 * other_failures * tries[host]:
            return (
                f"Failures cluster on {host}: {count} of its {tries[host]} attempts failed, against"
                f" {other_failures} of {other_tries} elsewhere. Report it, or rule it out with requirements."
            )
    return ""


def _run_notes(run: Run, has_causes: bool) -> list[str]:
    notes = []
    if trouble := reports.submit_trouble(run):
        notes.append(f"DAGMan cannot submit jobs: {trouble}")
    if (hold := run.status.hold) and hold.reason.startswith(pause.REASON):
        notes.append(f"The run is paused. To go on: bps-htcondor resume {shlex.quote(str(run.layout.root))}")
    elif hold:
        notes.append(f"DAGMan itself is held, so nothing is submitted: {hold.reason}")
    status = reports.provisioning_status(run)
    if run.service and (status.startswith("HELD") or "ended before" in status):
        notes.append(f"Provisioning has died: {status}. See {run.service.output_file()}")
    if run.status.state is WmsStates.FAILED and not has_causes:
        notes.append(f"DAGMan failed, though no job did. {dagman.fatal_error(run.layout)}".strip())
    return notes


def _idle(run: Run, notes: list[str]) -> dict[Verdict, History]:
    pending = [job for job in run.jobs if job.state is WmsStates.PENDING]
    groups: dict[Verdict, History] = {}
    verdicts = {}
    try:
        verdicts = explain_idle(run.layout.root) if pending else {}
    except PluginError as error:
        notes.append(f"The pool could not be asked why jobs are idle. {error.message}")
    unknown = Verdict("idle", "Waiting for a slot or for a retry", "Look again in a minute.")
    for job in pending:
        verdict = Verdict(*describe(verdicts[job.id])) if job.id in verdicts else unknown
        groups.setdefault(verdict, []).append((job, []))
    return groups


def _cause(verdict: Verdict, members: History, pruned: int, data_ids: dict[str, str]) -> Cause:
    tried: dict[str, list[int]] = {}
    for job, attempts in members:
        if is_out_of_memory(job):
            requests = [attempt.request for attempt in attempts if attempt.request]
            tried[job.node.label] = max(
                tried.get(job.node.label, []), requests, key=lambda r: (r[-1:], len(r))
            )
    shown = [job for job, _ in members[:_EXAMPLES]]
    files = [path for job, attempts in members[:_EXAMPLES] if attempts and (path := job.output_file())]
    output = next((path for path in files if os.path.exists(path)), files[0] if files else None)
    advice = verdict.advice
    if len(tried) == 1 and (requests := next(iter(tried.values()))):
        advice = advice.replace(
            "LABEL --memory MIB", f"{shlex.quote(next(iter(tried)))} --memory {2 * requests[-1]}"
        )
    return Cause(
        kind=verdict.kind,
        summary=verdict.summary,
        count=len(members),
        labels=dict(Counter(job.node.label for job, _ in members).most_common()),
        examples=[Example(job.node.name, job.id, data_ids[job.node.node]) for job in shown],
        output_file=str(output) if output else None,
        last_lines=list(read_log_tail(output).lines),
        pruned=pruned,
        memory_tried=tried,
        advice=advice,
    )


@in_bulk()
def diagnose(run: Run) -> Diagnosis:
    """Return a run's causes, largest first. Only idle jobs need a daemon."""
    history = with_attempts(run, lambda job: job.state in _TROUBLED)
    judge = Judge(run)
    notes: list[str] = []
    judged: dict[object, tuple[Verdict, History]] = {}
    for job, attempts in history:
        key, verdict = judge(job, attempts)
        judged.setdefault(key, (verdict, []))[1].append((job, attempts))
    groups = sorted([*judged.values(), *_idle(run, notes).items()], key=lambda group: -len(group[1]))
    data_ids = read_data_ids(run, [job for _, members in groups for job, _ in members[:_EXAMPLES]])
    pruning = Pruning(run)
    causes = [
        _cause(
            verdict,
            members,
            pruning.count(job for job, _ in members if job.state is not WmsStates.PENDING),
            data_ids,
        )
        for verdict, members in groups
    ]
    notes = [*_run_notes(run, bool(causes)), _bad_machine(run, history), *notes, *run.warnings]
    counts = {state.name: count for state, count in run.totals().items()}
    return Diagnosis(
        run.name,
        str(run.layout.root),
        run.status.state.name,
        counts,
        causes,
        [printable(n) for n in notes if n],
    )
