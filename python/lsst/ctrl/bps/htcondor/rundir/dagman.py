"""The state of a run as a whole, from files that stay small as it grows."""

from __future__ import annotations

import dataclasses
import json
import re
import time
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from ..files import read_tail, read_text
from . import events, nodestatus
from .eventlog import ENDED, EventLog
from .events import Hold
from .info import Info, read_info
from .layout import Layout, size_of
from .nodestatus import Status

_TAIL = 1 << 17
_STAMP = re.compile(r"^\d\d/\d\d/\d\d \d\d:\d\d:\d\d(?:\.\d+)? ", re.MULTILINE)
_SUBMIT_FAILED = re.compile(r"(?:Job|Node) submit (?:try \d+/\d+ failed|failed after)")
_COMPLAINT = re.compile(r"^.*(?:ERROR|[Ss]ubmit error|[Ff]ailed to|From submit).*", re.MULTILINE)


@dataclasses.dataclass(frozen=True, slots=True)
class RunStatus:
    """How the newest attempt stands."""

    state: WmsStates
    """`WmsStates.UNREADY` if the run was never submitted."""

    id: str
    global_id: str
    info: Info | None
    attempt_ids: tuple[str, ...]
    hold: Hold | None
    warnings: tuple[str, ...]

    @property
    def is_over(self) -> bool:
        """Whether DAGMan will do nothing more."""
        return self.state in ENDED


def _from_metrics(path: Path, job_id: str, min_age: float) -> WmsStates | None:
    try:
        metrics = json.loads(read_text(path))
        same_attempt = not job_id or f"{metrics.get('dagman_id', job_id[:-2])}.0" == job_id
        if same_attempt and abs(time.time() - metrics.get("end_time", 0)) >= min_age:
            return WmsStates.SUCCEEDED if metrics["exitcode"] == 0 else WmsStates.FAILED
    except (OSError, ValueError, KeyError, AttributeError, TypeError):
        pass
    return None


def _from_other_files(layout: Layout, job_id: str) -> WmsStates | None:
    """Return what DAGMan's own files say, for want of its event log."""
    if state := _from_metrics(layout.file(layout.dag, ".metrics"), job_id, min_age=0):
        return state
    if mark := nodestatus.read_dag_mark(layout.file(layout.dag, ".node_status")):
        return {Status.DONE: WmsStates.SUCCEEDED, Status.ERROR: WmsStates.FAILED}.get(
            mark.status, WmsStates.RUNNING
        )
    if match := re.search(
        r"EXITING WITH STATUS ([012])\n$", read_tail(layout.file(layout.dag, ".dagman.out"), 200)
    ):
        return WmsStates.SUCCEEDED if match[1] == "0" else WmsStates.FAILED
    return None


def _was_removed(layout: Layout) -> bool:
    mark = nodestatus.read_dag_mark(layout.file(layout.dag, ".node_status"))
    last_start = read_tail(layout.file(layout.dag, ".dagman.out"), _TAIL).rpartition("STARTING UP")[2]
    return bool(mark and mark.details == "removed") or "Received SIGUSR1" in last_start


def damage(layout: Layout, dag: Path, is_over: bool) -> list[str]:
    """Return warnings about a DAG's large files, judging by their ends."""
    log, marks, out = (layout.file(dag, suffix) for suffix in (".nodes.log", ".node_status", ".dagman.out"))
    whole = {
        log: read_tail(log, 5).encode() == events.SEPARATOR,
        marks: nodestatus.is_whole(marks),
        out: not is_over or read_tail(out, 1) == "\n",
    }
    return [
        f"{path} is {'cut off' if size_of(path) else 'missing or empty'}; using the other files."
        for path, is_whole in whole.items()
        if not is_whole and (is_over or size_of(path))
    ]


def read_status(layout: Layout) -> RunStatus:
    """Return the state of a run. Its cost does not grow with the run."""
    log, info = EventLog(layout.dagman_log, last_end_counts=True).update(), read_info(layout.info)
    ids = tuple(trace.id for trace in log.by_key.values())
    problem, last = log.problem, next(reversed(log.by_key.values()), None)
    if info and info.id not in ids:
        problem, last = problem or "is cut off", None
    job_id = last.id if last else info.id if info else ""

    state = last.state if last else None
    if last and state is WmsStates.FAILED and last.by_signal and last.exit_code != 11 and not last.removal:
        state = WmsStates.RUNNING  # The schedd starts a killed DAGMan again.
    elif last and state is WmsStates.PENDING and size_of(layout.file(layout.dag, ".dagman.out")):
        state = WmsStates.RUNNING
    if state not in ENDED:
        if problem:
            state = _from_other_files(layout, job_id) or state
        # DAGMan writes its metrics a moment before the schedd logs its end.
        elif ended := _from_metrics(layout.file(layout.dag, ".metrics"), job_id, min_age=30):
            state, problem = ended, "lacks the end of the run"
        if state is WmsStates.FAILED and _was_removed(layout):
            state = WmsStates.DELETED
    if state is None and not info and not size_of(layout.file(layout.dag, ".nodes.log")):
        return RunStatus(WmsStates.UNREADY, "", "", None, (), None, ("The run has not been submitted.",))

    warnings = [f"{log.path} {problem}; using the other files."] if problem else []
    if info is None:
        warnings.append(f"{layout.info} is missing or damaged; using the other files.")
    return RunStatus(
        state=state or WmsStates.UNKNOWN,
        id=job_id,
        global_id=info.global_id if info and info.id == job_id else "",
        info=info,
        attempt_ids=ids,
        hold=last.hold if last and state is WmsStates.HELD else None,
        warnings=(*warnings, *damage(layout, layout.dag, state in ENDED)),
    )


def submit_trouble(layout: Layout, dag: Path) -> str:
    """Return DAGMan's complaint if its latest submission failed, or ""."""
    since_success = read_tail(layout.file(dag, ".dagman.out"), _TAIL).rpartition("assigned HTCondor ID")[2]
    failures = list(_SUBMIT_FAILED.finditer(since_success))
    if not failures:
        return ""
    last_try = since_success[: failures[-1].start()].rpartition("Submitting ")[2]
    complaints = [
        line for line in _COMPLAINT.findall(_STAMP.sub("", last_try)) if "submit attempt failed" not in line
    ]
    return " ".join(complaints[:2]).strip()[:500] or "no reason is logged"


def fatal_error(layout: Layout) -> str:
    """Return the last error that the top DAGMan logged, or ""."""
    tail = _STAMP.sub("", read_tail(layout.file(layout.dag, ".dagman.out"), _TAIL))
    errors = (
        re.findall(r"^ERROR.*", tail, re.MULTILINE)
        or read_tail(Path(f"{layout.dag}.lib.err"), 500).splitlines()
    )
    return str(errors[-1]) if errors else ""
