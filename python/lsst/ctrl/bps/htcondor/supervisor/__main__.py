"""The supervisor's program: ``python -m lsst.ctrl.bps.htcondor.supervisor RUN_DIRECTORY [RESULT REASON]``."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import logging
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from ..polling import poll
from ..rundir.dagman.dagman_job import read_dagman_job
from ..rundir.events.events import Removal
from ..rundir.layout import find_layout
from ..rundir.states.run_status import RunStatus, read_status
from ..rundir.supervisor_files import DutyName, read_duties
from .duty import Duty
from .idle_limit import IdleLimit
from .learning import Learning
from .loop import Supervisor
from .machines import Machines
from .notices.delivery import turn_to_send
from .notices.notices import Notices, tell_of_end

# What makes each duty, given the run directory. translate/supervisor.py decides which a run has.
_DUTIES: dict[DutyName, Callable[[Path], Duty]] = {
    DutyName.LEARNING: Learning,
    DutyName.MACHINES: Machines,
    DutyName.IDLE_LIMIT: IdleLimit,
    DutyName.NOTICES: Notices,
}


_SECONDS_TO_LOG_A_REMOVAL = 3.0


def _interrupt(number: int, frame: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise KeyboardInterrupt


def _supervise(root: Path, names: list[DutyName]) -> None:
    Supervisor(root, {name: _DUTIES[name](root) for name in names if name in _DUTIES}).follow()


def _status_at_end(root: Path, state: WmsStates, removal_reason: str) -> RunStatus:
    """Return the status that a run will have once its DAGMan, which has exited, has left the queue."""
    removal = Removal(removal_reason) if state is WmsStates.DELETED else None
    if removal and removal.is_by_policy:
        state = WmsStates.FAILED
    return dataclasses.replace(read_status(find_layout(root)), state=state, hold=None, removal=removal)


def _tell_of_end_if_over(root: Path) -> None:
    """Send the last notice of a run that was removed while its DAGMan was held or idle, and so could not."""
    layout = find_layout(root)
    dagman = read_dagman_job(layout.dag)
    patience = 0 if dagman and dagman.state is WmsStates.RUNNING else _SECONDS_TO_LOG_A_REMOVAL
    if poll(lambda: read_status(layout).is_over, seconds=patience, pause=0.2):
        gc.collect()
        tell_of_end(root, read_status(layout))


def main(directory: str, result: str = "", removal_reason: str = "") -> None:
    """Supervise a run until it is over or, given the state in which it has ended, tell its owner of that."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    root = Path(directory).resolve()
    if result:
        tell_of_end(root, _status_at_end(root, WmsStates[result], removal_reason))
        return
    names = read_duties(root)
    logging.info("Supervising %s. The duties are: %s.", root, ", ".join(names))
    if DutyName.NOTICES not in names:
        _supervise(root, names)
        return
    signal.signal(signal.SIGTERM, _interrupt)
    with contextlib.suppress(KeyboardInterrupt):
        _supervise(root, names)
    with turn_to_send(root):  # A notice may be on its way.
        pass
    _tell_of_end_if_over(root)
    if not read_status(find_layout(root)).is_over:  # Success would pass for the end of its work.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)


if __name__ == "__main__":
    main(*sys.argv[1:])
