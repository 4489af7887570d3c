"""The calls of ``etc/node.sh``, which DAGMan makes before and after a node."""

from __future__ import annotations

import dataclasses
import enum


class Mode(enum.StrEnum):
    """What the node script is to do. ``translate/graph.py`` explains the modes for groups."""

    PRE = "pre"
    """Run the user's ``preCmdline``."""

    POST = "post"
    """Run the user's ``postCmdline``, and hand on the job's failure."""

    FINAL = "final"
    """Do the same for the final job, and also fail if any other node has."""

    FINAL_WITH_SERVICE = "counted"
    """Do as `FINAL` does, but succeed though a service node has died, or was refused by the site.

    DAGMan then tells the final node that a node has failed, but counts none.
    A POST script on the service node will not do: if the job is refused, DAGMan crashes.
    """

    RECORD = "record"
    """Write down how a non-blocking group has ended, and succeed."""

    CHECK = "check"
    """Fail if the file that `RECORD` has written shows a failure."""

    TOUCH = "touch"
    """Make a file."""

    EXISTS = "exists"
    """Fail unless a file exists."""

    GATE = "gate"
    """Ask to be run again later, until a node status file shows that a ready node has run or never will."""


# What DAGMan fills in for a mode, between the node's name and the other arguments.
_MACROS = {
    Mode.POST: ("$RETURN",),
    Mode.FINAL: ("$DAG_STATUS", "$RETURN"),
    Mode.FINAL_WITH_SERVICE: ("$FAILED_COUNT", "$DAG_STATUS", "$RETURN"),
    Mode.RECORD: ("$RETURN", "$DAG_STATUS"),
    Mode.GATE: ("$DAG_STATUS",),
}


@dataclasses.dataclass(frozen=True, slots=True)
class NodeScript:
    """One call of the node script. As text it is the arguments, such as ``post $JOB $RETURN :echo :hi``."""

    mode: Mode

    words: tuple[str, ...] = ()
    """The files that the mode needs, or the user's command as `quoting.script_word` spells it."""

    def __str__(self) -> str:
        return " ".join([self.mode, "$JOB", *_MACROS.get(self.mode, ()), *self.words])
