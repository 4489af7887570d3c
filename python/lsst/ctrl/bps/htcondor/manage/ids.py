"""From what a user types to the run or job that it means."""

from __future__ import annotations

import dataclasses
import math
import os
import re
import time
from pathlib import Path

from .. import expressions
from ..errors import BadInputError, PluginError, UnreachableError
from ..pool.schedd import Ad, Schedd, job_id
from ..pool.session import PATIENCE, Answers, Session
from ..rundir.dagman import read_status
from ..rundir.layout import find_layout

HISTORY_DAYS = 14.0
"""How far back an id is looked for, unless the user asks for more."""

DAY = 86400
SCHEDULER_UNIVERSE = 7
IDLE, RUNNING, REMOVED, COMPLETED, HELD = 1, 2, 3, 4, 5
IS_BPS = 'bps_isjob =?= "True"'
IS_ALIVE = f"JobStatus != {REMOVED} && JobStatus != {COMPLETED}"
IS_RUN = f"{IS_BPS} && JobUniverse == {SCHEDULER_UNIVERSE} && DAGManJobId is undefined"

JOB_ATTRIBUTES = (
    *("ClusterId", "ProcId", "GlobalJobId", "JobStatus", "JobUniverse"),
    *("Iwd", "DAGManJobId", "DAGManNodesLog", "bps_isjob"),
)
RUN_ATTRIBUTES = (
    *JOB_ATTRIBUTES,
    *("QDate", "ExitCode", "ExitBySignal", "DAG_NodesDone", "DAG_NodesFailed", "DAG_NodesFutile"),
    *(f"bps_{name}" for name in ("run", "operator", "payload", "project", "campaign", "runsite")),
    *("bps_job_summary", "bps_run_summary"),
)

_ID = re.compile(r"(\d{1,10})(?:\.(\d{1,10}))?|(.+)#(\d{1,10})(?:\.(\d{1,10}))?#(\d{1,12})", re.ASCII)


class NotFoundError(PluginError):
    """Every daemon that was asked answered, and none knows the id."""


@dataclasses.dataclass(frozen=True, slots=True)
class JobId:
    """``123``, ``123.0`` or ``schedd#123.0#time``."""

    text: str
    cluster: int
    proc: int | None
    schedd: str | None = None
    submitted: int = 0
    """0 if it is not known."""

    def on(self, schedd: str) -> str:
        """Return the id in global form."""
        return f"{schedd}#{self.cluster}{'' if self.proc is None else f'.{self.proc}'}#{self.submitted}"

    @property
    def constraint(self) -> str:
        """The condition that only this job, or cluster, meets."""
        return expressions.all_of(
            f"ClusterId == {self.cluster}",
            None if self.proc is None else f"ProcId == {self.proc}",
            f"GlobalJobId == {expressions.string(self.text)}" if self.submitted else None,
        )


@dataclasses.dataclass(frozen=True, slots=True)
class Found:
    """A job in a queue or a history."""

    schedd: Schedd
    ad: Ad
    missing: list[str]
    """Messages about the daemons that did not answer."""


def parse(given: object) -> JobId | Path:
    """Return an id, or the real path of a directory."""
    text = str(given)
    match = _ID.fullmatch(text.strip())
    if text and os.path.isdir(text):
        try:
            return find_layout(text).root
        except BadInputError:
            if not match:
                raise
    if not match:
        raise NotFoundError(
            f"{text!r} matches nothing. Give a job id (123, 123.0 or schedd#123.0#time) or a run directory."
        )
    if match[3]:
        return JobId(match[0], int(match[4]), int(match[5]) if match[5] else None, match[3], int(match[6]))
    return JobId(match[0], int(match[1]), int(match[2]) if match[2] else None)


def is_run(ad: Ad) -> bool:
    """Say whether an ad is that of a run's top DAGMan."""
    return (
        ad.get("bps_isjob") == "True"
        and ad.get("JobUniverse") == SCHEDULER_UNIVERSE
        and "DAGManJobId" not in ad
    )


def run_directory(ad: Ad) -> Path:
    """Return the directory of the run that a DAGMan or node job belongs to."""
    if "DAGManNodesLog" not in ad:
        return Path(ad.get("Iwd", ""))
    directory = Path(os.path.normpath(ad["DAGManNodesLog"])).parent
    return directory.parent.parent if directory.parent.name == "subdags" else directory


def in_directory(root: Path) -> str:
    """Return the condition that a run's DAGMan and node jobs meet."""
    prefix = expressions.string(f"{root}/")
    below = f"substr(DAGManNodesLog, size({prefix}))"
    return expressions.any_of(
        f"JobUniverse == {SCHEDULER_UNIVERSE} && Iwd =?= {expressions.string(str(root))}",
        f"isString(DAGManNodesLog) && substr(DAGManNodesLog, 0, size({prefix})) =?= {prefix}"
        f' && regexp("^(subdags/[^/]+/)?([.]/)*[^/]+$", {below})',
    )


def of_user(user: str | None) -> str | None:
    """Return the condition for a user's jobs, as owner or as bps operator."""
    if user is None:
        return None
    name = expressions.string(user)
    return f"Owner =?= {name} || bps_operator =?= {name}"


def ask_for(
    session: Session, wanted: JobId, everywhere: bool, constraint: str, since: float | None
) -> Answers[list[Ad]]:
    """Ask where an id may be: in the queue, and failing that the history."""

    def question(schedd: Schedd) -> list[Ad]:
        ads = schedd.query(constraint, RUN_ATTRIBUTES)
        return ads if ads or since is None else schedd.history(constraint, RUN_ATTRIBUTES, since, limit=1)

    if wanted.schedd:
        schedd = Schedd(session, wanted.schedd)
        return Answers([(schedd, question(schedd))], {})
    return session.ask(question, everywhere)


def only_match(wanted: JobId, answers: Answers[list[Ad]]) -> Found | None:
    """Return the one schedd's job that matched, or refuse if several did."""
    matches = [Found(schedd, ads[0], answers.missing) for schedd, ads in answers.found if ads]
    if len(matches) > 1:
        listed = ", ".join(match.ad["GlobalJobId"] for match in matches)
        raise BadInputError(f"The id {wanted.text} matches on several schedds. Give one of: {listed}")
    if not matches and answers.failures:
        raise UnreachableError("\n".join([f"Cannot tell where {wanted.text} is.", *answers.missing]))
    return matches[0] if matches else None


def find(session: Session, wanted: JobId, everywhere: bool = False, days: float | None = None) -> Found:
    """Return the job with an id, whether it is queued or finished."""
    days = max(days or 0, HISTORY_DAYS)
    since = wanted.submitted - 60 if wanted.submitted else time.time() - days * DAY
    answers = ask_for(session, wanted, everywhere, wanted.constraint, since)
    if found := only_match(wanted, answers):
        return found
    names = ", ".join(schedd.name for schedd, _ in answers.found)
    raise NotFoundError(
        f"No job with id {wanted.text} is in the queue of {names}, or in as much of the last {days:g} days"
        " as its history shows. Give the run directory instead, or try --global or a larger --hist."
    )


def directory_of(found: Found) -> Path | None:
    """Return a job's run directory, if it can be read and is still that run's."""
    try:
        layout = find_layout(run_directory(found.ad))
        status = read_status(layout)
    except (BadInputError, OSError):
        return None
    name = status.info.ad.get("bps_run") if status.info else None
    is_known = job_id(found.ad) in (status.id, *status.attempt_ids) or not status.attempt_ids
    same_name = name is not None and name == found.ad.get("bps_run")
    return layout.root if same_name or (name is None and (is_known or not is_run(found.ad))) else None


def require_bps(found: Found) -> Found:
    """Return a job, if bps submitted it."""
    if found.ad.get("bps_isjob") != "True":
        raise BadInputError(f"Job {found.ad['GlobalJobId']} was not submitted by bps. Use condor_q for it.")
    return found


def to_directory(session: Session, given: object, everywhere: bool = False) -> Path:
    """Return the run directory for any id. A path needs no daemon."""
    wanted = parse(given)
    if isinstance(wanted, Path):
        return wanted
    found = require_bps(find(session, wanted, everywhere))
    if not (path := directory_of(found)):
        raise BadInputError(
            f"Run {wanted.text} can no longer be read in {run_directory(found.ad)}. Give its directory."
        )
    return path


def home_schedd(session: Session, root: Path, patience: float = math.inf) -> Schedd:
    """Return the schedd that a run's newest attempt was submitted to."""
    status = read_status(find_layout(root))
    if status.info and status.global_id:
        return Schedd(session, status.info.schedd, patience=patience)
    if status.is_over or not status.id:
        return session.local(patience)
    answers = session.ask(
        lambda schedd: schedd.query(in_directory(root), ["ClusterId"], limit=1), True, min(patience, PATIENCE)
    )
    home = next((schedd for schedd, ads in answers.found if ads), None)
    if not home and answers.failures:
        raise UnreachableError("\n".join([f"Cannot tell where the run in {root} is.", *answers.missing]))
    return home or session.local(patience)
