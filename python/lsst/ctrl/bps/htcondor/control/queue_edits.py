"""Giving a label's queued jobs new requests, in a number of calls that does not grow with theirs."""

from __future__ import annotations

from collections.abc import Mapping

from .. import expressions
from ..conventions import HELD_FOR_MEMORY, MEMORY_AT_START, MEMORY_MULTIPLIER, MEMORY_REACHED, MEMORY_TUNED
from ..errors import DeniedError
from ..lookup import job_ads
from ..memory.ladder import Ladder
from ..pool.schedd import Schedd
from ..rundir.journal.tune_entries import LabelChange

# The starter's own limits hold with code 34, and a machine's policy with 21.
_EXCEEDED_A_LIMIT = "member(HoldReasonCode, {21, 34}) =?= true"
_FOR_CPUS = "HoldReasonSubCode =?= 101"
# Before HTCondor 24.0.12, only the reason tells a hold for disk from one for memory.
_FOR_DISK = 'HoldReasonSubCode =?= 104 || regexp("request_disk", HoldReason) =?= true'


def hold_is_cured(change: LabelChange, memory: int | None) -> str:
    """Return the condition that a job is held for lack of something that is being tuned."""
    cured = ["false"]
    if memory is not None:
        cured.append(f"{HELD_FOR_MEMORY} =?= true")
    if change.cpus is not None:
        cured.append(expressions.all_of(_EXCEEDED_A_LIMIT, _FOR_CPUS))
    if change.disk is not None:
        cured.append(expressions.all_of(_EXCEEDED_A_LIMIT, _FOR_DISK))
    return expressions.all_of(f"JobStatus == {job_ads.HELD}", expressions.any_of(*cured))


def set_attributes(schedd: Schedd, selection: str, attributes: Mapping[str, str]) -> None:
    """Set attributes of some jobs, and make sure that all of them have the new values."""
    if not attributes:
        return
    is_stale = expressions.any_of(*(f"{name} =!= {value}" for name, value in attributes.items()))
    for _ in range(2):  # DAGMan may just have submitted a job from the file as it was.
        for name, value in attributes.items():
            schedd.edit(selection, name, value)
        if not schedd.query(expressions.all_of(selection, is_stale), ["ClusterId"], limit=1):
            return
    raise DeniedError(f"Permission denied by {schedd}: the run's jobs cannot be edited.")


def _restore_expressions(schedd: Schedd, selection: str, files: list[dict[str, str]]) -> None:
    """Give ``RequestMemory`` its expression back where ``condor_qedit`` has put a number there."""
    is_replaced = f'!regexp("{MEMORY_TUNED}", unparse(RequestMemory))'
    if not schedd.query(expressions.all_of(selection, is_replaced), ["ClusterId"], limit=1):
        return
    # There are two such expressions at most: one for jobs with a ladder, and one for those without.
    by_ladder = {Ladder.from_commands(commands) is not None: commands["request_memory"] for commands in files}
    for has_ladder, expression in by_ladder.items():
        alike = f"{MEMORY_MULTIPLIER} {'isnt' if has_ladder else 'is'} undefined"
        schedd.edit(expressions.all_of(selection, is_replaced, alike), "RequestMemory", expression)


def set_memory(schedd: Schedd, selection: str, memory: int, files: list[dict[str, str]]) -> None:
    """Give some jobs a new base request. ``files`` has the commands of their submit files."""
    set_attributes(schedd, selection, {MEMORY_TUNED: str(memory)})
    _restore_expressions(schedd, selection, files)

    # Jobs that had climbed above the new base come down to it.
    is_above = expressions.all_of(selection, f"JobStatus != {job_ads.RUNNING}", f"RequestMemory > {memory}")
    for name in (MEMORY_REACHED, f"MATCH_EXP_{MEMORY_AT_START}"):
        schedd.edit(is_above, name, "0")
