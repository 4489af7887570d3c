"""The state of a run as a whole. Finding it costs the same for a run of any size."""

from __future__ import annotations

import dataclasses
import json
import os
import signal
import time
from collections.abc import Mapping
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from ...files import read_tail, read_text
from ..dagman import dagman_output, nodestatus
from ..dagman.nodestatus import Status
from ..dagman.reload_hold import is_locked, is_reload
from ..damage import Damage, describe_damage, why_not_whole
from ..events.event_log import EventLog
from ..events.event_parser import SEPARATOR
from ..events.events import Hold, Removal
from ..events.job_records import ENDED, JobRecord
from ..info import Info, read_info
from ..layout import Layout, size_of

# DAGMan writes its metrics a moment before the schedd logs its end.
_SECONDS_TO_LOG_AN_END = 30


@dataclasses.dataclass(frozen=True, slots=True)
class RunStatus:
    """How the newest attempt of a run stands."""

    state: WmsStates
    """`WmsStates.UNREADY` if the run was never submitted."""

    id: str = ""
    """The id of its DAGMan job."""

    global_id: str = ""
    info: Info | None = None
    attempt_ids: tuple[str, ...] = ()
    """The ids of the DAGMan jobs of all attempts."""

    hold: Hold | None = None
    """Why DAGMan itself is held."""

    removal: Removal | None = None
    """Why DAGMan itself was removed."""

    damage: Mapping[Path, Damage] = dataclasses.field(default_factory=dict)

    is_reloading: bool = False
    """Whether a command has held DAGMan for a moment, to change the run. That counts as running."""

    @property
    def cluster(self) -> int:
        """The first part of `id`, or 0 without one. The jobs of earlier attempts have lower numbers."""
        return int(self.id.partition(".")[0] or 0)

    @property
    def is_over(self) -> bool:
        """Whether DAGMan will do nothing more."""
        return self.state in ENDED

    @property
    def is_live(self) -> bool:
        """Whether the run was submitted, and has not logged its end."""
        return not self.is_over and self.state is not WmsStates.UNREADY

    @property
    def is_paused(self) -> bool:
        """Whether ``bps-htcondor pause`` has held DAGMan."""
        return self.hold is not None and self.hold.is_pause

    @property
    def warnings(self) -> list[str]:
        """What a user should know about how sure this is."""
        if self.state is WmsStates.UNREADY:
            return ["The run has not been submitted."]
        return describe_damage(self.damage)


def _state_by_metrics(layout: Layout, job_id: str, min_age: float) -> WmsStates | None:
    """Return how an attempt ended, by the file that DAGMan writes when it exits."""
    try:
        metrics = json.loads(read_text(layout.file(layout.dag, ".metrics")))
        is_other_attempt = job_id and "dagman_id" in metrics and f"{metrics['dagman_id']}.0" != job_id
        if is_other_attempt or abs(time.time() - metrics.get("end_time", 0)) < min_age:
            return None
        return WmsStates.SUCCEEDED if metrics["exitcode"] == 0 else WmsStates.FAILED
    except (OSError, ValueError, KeyError, AttributeError, TypeError):
        return None


def _state_by_other_files(layout: Layout, job_id: str) -> WmsStates | None:
    """Return what DAGMan's own files say, for want of the log of its job."""
    if state := _state_by_metrics(layout, job_id, min_age=0):
        return state
    if mark := nodestatus.read_dag_mark(layout.file(layout.dag, ".node_status")):
        ends = {Status.DONE: WmsStates.SUCCEEDED, Status.ERROR: WmsStates.FAILED}
        return ends.get(mark.status, WmsStates.RUNNING)
    code = dagman_output.exit_status(layout.output(layout.dag))
    if code == 0:
        return WmsStates.SUCCEEDED
    return WmsStates.FAILED if code in (1, 2) else None


def _was_removed(layout: Layout) -> bool:
    mark = nodestatus.read_dag_mark(layout.file(layout.dag, ".node_status"))
    if mark and mark.details == "removed":
        return True
    return dagman_output.was_told_to_stop(layout.output(layout.dag))


def _state_by_record(layout: Layout, record: JobRecord) -> WmsStates | None:
    """Return the state of a run by the events of its DAGMan job."""
    if record.state is WmsStates.UNKNOWN:
        return None
    was_killed = record.exit and record.exit.by_signal and record.exit.code != signal.SIGSEGV
    if record.state is WmsStates.FAILED and was_killed and not record.removal:
        return WmsStates.RUNNING  # The schedd starts a killed DAGMan again.
    if record.state is WmsStates.PENDING and size_of(layout.output(layout.dag)):
        return WmsStates.RUNNING  # It has run before, and will go on.
    return record.state


def damage_at_ends(layout: Layout, dag: Path, is_over: bool) -> dict[Path, Damage]:
    """Return what is wrong with a DAG's large files, judging by their last bytes."""
    log, marks, output = layout.node_log(dag), layout.file(dag, ".node_status"), layout.output(dag)
    log_end = read_tail(log, len(SEPARATOR)).encode()
    is_whole = {
        log: log_end == SEPARATOR or log_end.endswith((b"}\n", b"</c>\n")),  # Text, JSON or XML.
        marks: nodestatus.is_whole(marks),
        output: read_tail(output, 1) == "\n" if is_over else os.access(output, os.R_OK),
    }
    damaged = {path: why_not_whole(path) for path, whole in is_whole.items() if not whole}
    if damaged and (not is_over or dagman_output.exited_without_submitting(output)):
        # DAGMan may have had nothing to write in them.
        return {path: how for path, how in damaged.items() if how not in (Damage.MISSING, Damage.EMPTY)}
    return damaged


def read_status(layout: Layout) -> RunStatus:
    """Return how a run's newest attempt stands."""
    status = _read_status(layout)
    if not is_reload(status.hold):
        return status
    if is_locked(layout.root):
        return dataclasses.replace(status, state=WmsStates.RUNNING, hold=None, is_reloading=True)
    return _read_status(layout)  # The command has died, unless it has just now finished.


def _read_status(layout: Layout) -> RunStatus:
    log = EventLog(layout.dagman_log, last_end_counts=True).update()
    info = read_info(layout.info)
    attempt_ids = tuple(record.id for record in log.jobs.by_key.values())
    log_damage = log.damage

    newest = log.jobs.newest
    if info and info.id not in attempt_ids:
        newest = None
        log_damage = log_damage or Damage.CUT_OFF
    job_id = info.id if info else ""
    state = None
    if newest:
        job_id = newest.id
        state = _state_by_record(layout, newest)
    if log_damage is Damage.NOT_UNDERSTOOD and state not in ENDED:
        state = None

    if state not in ENDED:
        if log_damage and log_damage.loses_events:
            state = _state_by_other_files(layout, job_id) or state
        elif ended := _state_by_metrics(layout, job_id, _SECONDS_TO_LOG_AN_END):
            state, log_damage = ended, Damage.INCOMPLETE
        if state is WmsStates.FAILED and _was_removed(layout):
            state = WmsStates.DELETED

    has_no_log = log.damage in (Damage.MISSING, Damage.EMPTY, Damage.CUT_OFF)
    has_begun = os.path.exists(layout.output(layout.dag)) or size_of(layout.node_log(layout.dag))
    if state is None and not info and has_no_log and not has_begun:
        return RunStatus(WmsStates.UNREADY)

    damaged = {log.path: log_damage} if log_damage else {}
    if info is None or info.is_stand_in:
        damaged[layout.info] = Damage.NOT_WRITTEN if info else why_not_whole(layout.info, Damage.GARBLED)
    return RunStatus(
        state=state or WmsStates.UNKNOWN,
        id=job_id,
        global_id=info.global_id if info and info.id == job_id else "",
        info=info,
        attempt_ids=attempt_ids,
        hold=newest.hold if newest and state is WmsStates.HELD else None,
        removal=newest.removal if newest else None,
        damage=damaged | damage_at_ends(layout, layout.dag, state in ENDED),
    )
