"""The supervisor's program: ``python -m lsst.ctrl.bps.htcondor.supervisor RUN_DIRECTORY``."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable
from pathlib import Path

from ..rundir.supervisor_files import DutyName, read_duties
from .duty import Duty
from .idle_limit import IdleLimit
from .learning import Learning
from .loop import Supervisor
from .machines import Machines

# What makes each duty, given the run directory. translate/supervisor.py decides which a run has.
_DUTIES: dict[DutyName, Callable[[Path], Duty]] = {
    DutyName.LEARNING: Learning,
    DutyName.MACHINES: Machines,
    DutyName.IDLE_LIMIT: IdleLimit,
}


def main(directory: str) -> None:
    """Supervise a run until it is over."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    root = Path(directory).resolve()
    names = read_duties(root)
    logging.info("Supervising %s. The duties are: %s.", root, ", ".join(names))
    Supervisor(root, {name: _DUTIES[name](root) for name in names if name in _DUTIES}).follow()


if __name__ == "__main__":
    main(sys.argv[1])
