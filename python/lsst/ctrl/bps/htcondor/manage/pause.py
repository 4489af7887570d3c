"""Pausing a run by holding its DAGMans and its idle jobs.

DAGMan's own halt file will not do: a halted DAGMan ends the run, final job and
all, as soon as its queued jobs are done, and those still start.
"""

from __future__ import annotations

import time
from pathlib import Path

from .. import expressions
from ..errors import BadInputError, DeniedError
from ..pool.schedd import Schedd
from ..pool.session import Session
from . import ids

REASON = "Paused by bps-htcondor"

_PAUSED = f'JobStatus == {ids.HELD} && HoldReasonCode =?= 1 && regexp("^{REASON}", HoldReason)'
_CAN_START = (
    f"JobStatus == {ids.IDLE} || JobStatus == {ids.RUNNING} && JobUniverse == {ids.SCHEDULER_UNIVERSE}"
)


def _act(schedd: Schedd, root: Path, action: str, which: str) -> None:
    totals = schedd.act(action, expressions.all_of(ids.in_directory(root), which), REASON)
    if totals.get("TotalPermissionDenied"):
        raise DeniedError(f"Permission denied by {schedd}: the run belongs to someone else.")


def _count(schedd: Schedd, root: Path, which: str) -> int:
    return len(schedd.query(expressions.all_of(ids.in_directory(root), which), ["ClusterId"]))


def _live(session: Session, given: object, everywhere: bool) -> tuple[Schedd, Path]:
    root = ids.to_directory(session, given, everywhere)
    schedd = ids.home_schedd(session, root)
    if not _count(schedd, root, f"{ids.IS_RUN} && {ids.IS_ALIVE}"):
        raise BadInputError(f"The run in {root} is not under way. To run it again: bps restart --id {root}")
    return schedd, root


def pause(given: object, everywhere: bool = False) -> int:
    """Start no new jobs, and return how many are still running."""
    with Session() as session:
        schedd, root = _live(session, given, everywhere)
        _act(schedd, root, "Hold", _CAN_START)
        # A DAGMan finishes the batch that it is submitting before it stops.
        for _ in range(10):
            time.sleep(1)
            if not _count(schedd, root, _CAN_START):
                return _count(schedd, root, f"JobStatus == {ids.RUNNING}")
            _act(schedd, root, "Hold", _CAN_START)
        raise DeniedError(f"Some jobs of the run cannot be held on {schedd}. Is the run yours?")


def resume(given: object, everywhere: bool = False) -> int:
    """Release what `pause` held, and no other hold; return how many jobs."""
    with Session() as session:
        schedd, root = _live(session, given, everywhere)
        if paused := _count(schedd, root, _PAUSED):
            _act(schedd, root, "Release", _PAUSED)
            if _count(schedd, root, _PAUSED):
                raise DeniedError(f"Some jobs of the run cannot be released on {schedd}. Is the run yours?")
        return paused
