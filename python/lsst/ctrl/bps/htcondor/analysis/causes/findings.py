"""What can be wrong with a job, as data. Jobs with equal findings make one cause.

To add one, see doc/developers/architecture.rst, under "How to add a cause to why".

A cause's number is a hash of its class's name and of the fields that are
compared, so renaming either gives the cause another number.
"""

from __future__ import annotations

import dataclasses
import enum
import hashlib
import json
from collections.abc import Mapping
from typing import Any

from ...lookup.slot_matching import IdleReason, IdleVerdict
from ...rundir.events.events import Exit, Remover
from ...rundir.run import Obstacle, Step
from .live_rules import UsualTimes


class CauseKind(enum.StrEnum):
    """The broad kinds of cause. Each equals its name in lower case. Later releases may add more."""

    MEMORY = enum.auto()
    """The jobs ran out of memory, and get no more."""

    EXIT = enum.auto()
    """They exited with a code other than 0, or ``pipetask`` reported that quanta of theirs failed."""

    SIGNAL = enum.auto()
    """A signal killed them."""

    WALLTIME = enum.auto()
    """They ran for longer than ``requestWalltime``."""

    HUNG = enum.auto()
    """They made no progress for ``stallTimeout``, and have no retry left."""

    WAITING = enum.auto()
    """They have met a passing fault, and wait before they run again."""

    SLOW = enum.auto()
    """They are running, and have run far longer than the other jobs of their label."""

    RETRYING = enum.auto()
    """They have failed several times, and are still being tried."""

    EVICTED = enum.auto()
    """They have lost their machine again and again, and are still being tried."""

    HOLD = enum.auto()
    """They are held, or were held at their last try."""

    PAUSED = enum.auto()
    """``bps-htcondor pause`` holds them."""

    REMOVED = enum.auto()
    """A person or a rule removed them, or they were removed with the run."""

    SKIPPED = enum.auto()
    """``bps-htcondor skip`` gave up on them before they had failed."""

    DAGMAN = enum.auto()
    """DAGMan could not submit them, or their PRE or POST command failed."""

    NO_SLOTS = enum.auto()
    """They are idle, and the pool or their nodeset has no slots."""

    NO_MATCH = enum.auto()
    """They are idle, and no slot would take them even if it were empty."""

    BUSY = enum.auto()
    """They are idle only because other jobs are using the slots."""

    THROTTLED = enum.auto()
    """They are idle, and their label has reached the limit that ``tune --max-running`` set."""

    FAILED_STARTS = enum.auto()
    """They are idle, and machines have failed to start them several times in a row."""

    SUSPENDED = enum.auto()
    """They have a slot, but a person or the machine has suspended them."""

    IDLE = enum.auto()
    """They are idle or about to be retried, and no more is known."""

    UNKNOWN = enum.auto()
    """No file that can be read shows what became of them."""


@dataclasses.dataclass(frozen=True, slots=True)
class FailedQuantum:
    """A quantum that failed inside a job, as the job's output tells it.

    Attributes
    ----------
    task : `str`
        The label of its task.
    data_id : `~collections.abc.Mapping` [`str`, `int` or `str`]
        Its data id, with all of the dimensions that ``pipetask`` printed.
    exception : `str`
        The name of the exception's class, without its module. It is empty if
        the quantum raised none, because it crashed or was killed.
    message : `str`
        The first line of the exception's message that is not blank, joined with
        up to two that carry it on. Without an exception, it is what ``pipetask``
        said, such as ``killed by signal 11``, or "" if ``pipetask`` died too.
    inner_error : `str`
        The innermost error that the exception wraps or is chained to, such as
        ``OSError: [Errno 122] Disk quota exceeded``. It is empty if there is none.
    """

    task: str
    data_id: Mapping[str, int | str]
    exception: str
    message: str
    inner_error: str = ""


def _example() -> Any:
    """Declare a field that is taken from the first job of a cause, and may differ for the others."""
    return dataclasses.field(compare=False)


class LadderEnd(enum.Enum):
    """Why a job that ran out of memory did not get enough."""

    AT_LIMIT = enum.auto()
    OUT_OF_RETRIES = enum.auto()
    NO_LADDER = enum.auto()
    FROZEN = enum.auto()
    """Its request did not rise as its submit file says, because something changed it in the queue."""

    NOT_RELEASED = enum.auto()
    """It is held, and nothing is going to release it."""

    NOT_YET = enum.auto()
    """It is still being tried."""

    OTHER_PLUGIN = enum.auto()
    """The published plugin wrote the run, so the rules are not ours."""


@dataclasses.dataclass(frozen=True, slots=True)
class OutOfMemory:
    """The job's last try was killed for memory."""

    end: LadderEnd
    limit_setting: str | None = None
    """With ``AT_LIMIT``, the setting that the limit comes from."""

    obstacle: Obstacle | None = None
    """With ``NOT_RELEASED``, what the schedd said. `None` if the submit file has no rule for a release."""

    is_tunable: bool = False
    """Whether ``bps-htcondor tune`` can change the job's request."""

    kind = CauseKind.MEMORY


@dataclasses.dataclass(frozen=True, slots=True)
class EndedBadly:
    """The job exited with an error, or a signal killed it."""

    code: int
    by_signal: bool
    signature: str
    """`message` without the particulars of one job."""

    message: str = _example()
    """The line of its output that names an error, if there is one."""

    task: str | None = None
    """The task that ``pipetask`` was running at that moment."""

    @property
    def kind(self) -> CauseKind:
        """Its kind."""
        return CauseKind.SIGNAL if self.by_signal else CauseKind.EXIT


@dataclasses.dataclass(frozen=True, slots=True)
class QuantumRaised:
    """One of the job's quanta raised an exception."""

    task: str
    exception: str
    """It is empty if the output has no traceback that can be read."""

    signature: str
    """The exception's message without the particulars of one quantum."""

    message: str = _example()
    """The exception and its message."""

    kind = CauseKind.EXIT


class Death(enum.Enum):
    """How the process of one quantum ended, under ``pipetask -j``, if not by an exception."""

    EXIT = enum.auto()
    SIGNAL = enum.auto()
    TIMEOUT = enum.auto()
    """It ran for longer than pipetask's own limit."""


@dataclasses.dataclass(frozen=True, slots=True)
class QuantumDied:
    """The process of one of the job's quanta died, and ``pipetask`` lived to say so."""

    task: str
    death: Death
    code: int | None
    """The exit code or the signal of that process."""

    kind = CauseKind.EXIT


@dataclasses.dataclass(frozen=True, slots=True)
class OutOfTime:
    """The job ran for longer than it may."""

    kind = CauseKind.WALLTIME


@dataclasses.dataclass(frozen=True, slots=True)
class Hung:
    """The monitor stopped the job's last try, because it made no progress."""

    kind = CauseKind.HUNG


@dataclasses.dataclass(frozen=True, slots=True)
class WaitsOutFault:
    """The job has met a passing fault, and is held until its wait is over."""

    signature: str
    message: str = _example()
    """The error."""

    ends: tuple[float, ...] = dataclasses.field(default=(), compare=False)
    """When the first and the last of the waits of a cause end."""

    kind = CauseKind.WAITING


@dataclasses.dataclass(frozen=True, slots=True)
class Paused:
    """The job is held because its run is paused."""

    kind = CauseKind.PAUSED


@dataclasses.dataclass(frozen=True, slots=True)
class OnHold:
    """The job is held, or it failed because it was held at its last try."""

    code: int
    subcode: int
    is_still_held: bool
    looks_like_memory: bool
    is_tunable: bool
    """With `looks_like_memory`, whether ``bps-htcondor tune`` can change the job's request."""

    obstacle: Obstacle | None
    signature: str
    message: str = _example()

    exceeded: str | None = None
    """``disk`` or ``cpus``, if the job used more of that than it had asked for."""

    kind = CauseKind.HOLD


@dataclasses.dataclass(frozen=True, slots=True)
class WasRemoved:
    """The job was removed from the queue."""

    remover: Remover | None
    """`None` if the log does not say."""

    signature: str
    message: str = _example()

    kind = CauseKind.REMOVED


@dataclasses.dataclass(frozen=True, slots=True)
class Skipped:
    """A person gave up on the job, which had not failed by itself."""

    kind = CauseKind.SKIPPED


@dataclasses.dataclass(frozen=True, slots=True)
class StepFailed:
    """One of DAGMan's own steps for the job failed."""

    step: Step
    signature: str
    message: str = _example()

    kind = CauseKind.DAGMAN


@dataclasses.dataclass(frozen=True, slots=True)
class Idle:
    """The job is waiting in the queue."""

    verdict: IdleVerdict | None
    """`None` if the pool was not asked, or has no answer for this job."""

    @property
    def kind(self) -> CauseKind:
        """Its kind."""
        if self.verdict is None:
            return CauseKind.IDLE
        if self.verdict.reason in (IdleReason.NO_SLOTS, IdleReason.NO_SLOTS_IN_NODESET):
            return CauseKind.NO_SLOTS
        if self.verdict.reason is IdleReason.THROTTLED:
            return CauseKind.THROTTLED
        return CauseKind.BUSY if self.verdict.reason is IdleReason.BUSY else CauseKind.NO_MATCH


@dataclasses.dataclass(frozen=True, slots=True)
class StartsFail:
    """The job gets slots, but it is back in the queue each time before it has started."""

    signature: str
    message: str = _example()
    """The pool's reason for the last failure."""

    kind = CauseKind.FAILED_STARTS


@dataclasses.dataclass(frozen=True, slots=True)
class Suspended:
    """The job has started, and its processes are stopped."""

    kind = CauseKind.SUSPENDED


@dataclasses.dataclass(frozen=True, slots=True)
class StateUnknown:
    """The files that would show the job's state are lost, or are not understood."""

    kind = CauseKind.UNKNOWN


@dataclasses.dataclass(frozen=True, slots=True)
class Slow:
    """The job is running, and has run far longer than the others of its label."""

    label: str
    usual: UsualTimes = dataclasses.field(compare=False)

    kind = CauseKind.SLOW


@dataclasses.dataclass(frozen=True, slots=True)
class Retrying:
    """The job has failed several times, and is still in the queue."""

    failure: Finding
    """What it would have, had the last of those failures been final."""

    exits: tuple[Exit, ...] = dataclasses.field(default=(), compare=False)
    """The different ways in which the jobs of a cause exited at those failures."""

    kind = CauseKind.RETRYING


@dataclasses.dataclass(frozen=True, slots=True)
class Evicted:
    """The job has lost its machine again and again, and is still in the queue."""

    kind = CauseKind.EVICTED


Finding = (
    OutOfMemory
    | EndedBadly
    | QuantumRaised
    | QuantumDied
    | OutOfTime
    | Hung
    | WaitsOutFault
    | Paused
    | OnHold
    | WasRemoved
    | Skipped
    | StepFailed
    | Idle
    | StartsFail
    | Suspended
    | StateUnknown
    | Slow
    | Retrying
    | Evicted
)

WAITING = (Idle, WaitsOutFault, StartsFail, Suspended)
"""The findings of jobs that may yet succeed by themselves, and whose output says nothing about their wait."""

LIVE_TROUBLE = (Slow, Retrying, Evicted)
"""The findings of jobs that are being run, and do badly. They have not failed."""

NO_TROUBLE = (CauseKind.IDLE, CauseKind.BUSY, CauseKind.PAUSED)
"""The kinds of cause whose jobs only wait for their turn, or for the end of a pause."""

# Every number has six digits, and none starts with a zero that a spreadsheet would drop.
_LOWEST_NUMBER = 100_000
_COUNT_OF_NUMBERS = 900_000


def failure_of(finding: Finding) -> Finding:
    """Return the failure of a job that is being retried, or else the finding itself."""
    return finding.failure if isinstance(finding, Retrying) else finding


def _identity(value: object) -> object:
    """Return the parts of a finding that decide whether two are equal, as plain data.

    A field without a value is left out, so that a new optional field changes no existing number.
    """
    if isinstance(value, enum.Enum):
        return value.name
    if not dataclasses.is_dataclass(value):
        return value
    fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.compare}
    if isinstance(value, Retrying):  # Findings of different classes can have the same fields.
        return number_of(value.failure)
    return {name: _identity(each) for name, each in fields.items() if each is not None}


def number_of(finding: Finding) -> int:
    """Return the number of a cause. It is a hash of the finding, and depends on nothing else."""
    text = json.dumps([type(finding).__name__, _identity(finding)], sort_keys=True)
    return _LOWEST_NUMBER + int.from_bytes(hashlib.sha256(text.encode()).digest()) % _COUNT_OF_NUMBERS
