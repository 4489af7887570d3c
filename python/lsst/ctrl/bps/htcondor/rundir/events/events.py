"""What can happen to a job, as typed events.

The events are not frozen, only because a large run has millions of them and
frozen records are slow to build.
"""

from __future__ import annotations

import dataclasses
import enum
import re
import signal
from urllib.parse import unquote

from ... import conventions
from ...text import mask_passwords, printable

JobKey = int | tuple[int, int, int]
"""A job's cluster, proc and subproc. Nearly always the last two are 0, and then it is just the cluster."""

# The reasons that a job gives for its own holds, in every format of the run directory.
# An event has no other field that could carry these facts.
_EXIT_IN_REASON = re.compile(r"signal (\d{1,9})|code \(?(\d{1,9})")
_REQUEST_IN_REASON = re.compile(r"its (\d{1,10}) MiB")
_WAIT_IN_REASON = re.compile(r"waits (\d{1,10}) s to run again: (.*)")

_MACHINE_IN_REASON = re.compile(r"(?:^Error from|failure at execution point) slot[^\s:]*@([^\s:@]+)")
_MEMORY_WORDS = re.compile(r"memory|ResidentSetSize|\b(?:mem|ram|rss|oom)\b", re.IGNORECASE)
_HOLDS_FOR_A_LIMIT = (21, 34)  # By a machine's policy, and by the starter's own limits.
_EXCEEDED_BY_SUBCODE = {101: "cpus", 104: "disk"}
_HOLDS_BY_A_RULE = (3, 21, 26)  # The job's own rule, the machine's, and the site's.

_REMOVED_WITH_THE_RUN = re.compile(
    r"DAG [A-Z]\w+:|Removed by DAGMan|(?:Startup|Node) Error:|removed because <OtherJobRemove"
)
_BY_OWN_POLICY = re.compile(r"The job attribute \w+ expression")
# The schedd adds the user's name to any reason that a person gives. A site's rule may give any text.
_BY_A_PERSON = "(by user "


def job_key(cluster: int, proc: int, subproc: int) -> JobKey:
    """Return the key of a job."""
    return (cluster, proc, subproc) if proc or subproc else cluster


def job_id(key: JobKey) -> str:
    """Return a job's id as ``cluster.proc``."""
    return f"{key}.0" if isinstance(key, int) else f"{key[0]}.{key[1]}"


def cluster_of(key: JobKey) -> int:
    """Return the first part of a job's id. It is not positive if DAGMan made the id up."""
    return key if isinstance(key, int) else key[0]


@dataclasses.dataclass(frozen=True, slots=True)
class Exit:
    """How a process ended."""

    code: int
    """Its exit code, or the number of the signal that killed it."""

    by_signal: bool = False

    @property
    def is_success(self) -> bool:
        """Whether it exited with 0."""
        return self.code == 0 and not self.by_signal

    @property
    def is_sigterm(self) -> bool:
        """Whether it was told to stop, as each job of a glidein is when Slurm cancels that."""
        return self.code == (signal.SIGTERM if self.by_signal else 128 + signal.SIGTERM)

    @property
    def is_sigkill(self) -> bool:
        """Whether it was killed outright."""
        return self.by_signal and self.code == signal.SIGKILL


SUCCESS = Exit(0)


@dataclasses.dataclass(frozen=True, slots=True)
class Hold:
    """Why a job was held."""

    code: int
    subcode: int
    reason: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "reason", mask_passwords(self.reason))  # A failed transfer quotes its URL.

    @property
    def moves_ladder(self) -> bool:
        """Whether the memory ladder gives the job more memory after this hold."""
        # Before HTCondor 24.0.12, only the reason tells a disk hold from a memory hold.
        is_for_disk = self.subcode == 0 and "request_disk" in self.reason
        return (self.code, self.subcode) in conventions.MEMORY_HOLDS and not is_for_disk

    @property
    def is_wait(self) -> bool:
        """Whether the job waits out a passing fault."""
        return (self.code, self.subcode) == conventions.WAIT_HOLD

    @property
    def is_hang(self) -> bool:
        """Whether the monitor has stopped the job, because it made no progress."""
        return (self.code, self.subcode) == conventions.HANG_HOLD

    @property
    def is_for_review(self) -> bool:
        """Whether the job has simply failed, and is held only so that the supervisor can review that."""
        return (self.code, self.subcode) == conventions.REVIEW_HOLD

    @property
    def is_for_recovery(self) -> bool:
        """Whether it is of one of the three kinds above. The job's own rules end all of them."""
        return (self.code, self.subcode) in conventions.RECOVERY_HOLDS

    @property
    def wait_seconds(self) -> int:
        """How long the job waits out a passing fault, or 0."""
        match = _WAIT_IN_REASON.search(self.reason) if self.is_wait else None
        return int(match[1]) if match else 0

    @property
    def error(self) -> str:
        """The error after which the job waits, or ""."""
        match = _WAIT_IN_REASON.search(self.reason) if self.is_wait else None
        return printable(mask_passwords(unquote(match[2]))) if match else ""

    @property
    def failed_machine(self) -> str:
        """The machine that could not start the job, or "" if the hold blames none for that."""
        match = _MACHINE_IN_REASON.search(self.reason) if self.code in conventions.START_HOLDS else None
        return match[1] if match else ""

    @property
    def exit(self) -> Exit | None:
        """How the job ended, if its own rules held it for the way in which it ended."""
        if (self.code, self.subcode) != conventions.SIGNAL_HOLD and not self.is_for_recovery:
            return None
        match = _EXIT_IN_REASON.search(self.reason)
        if match is None:
            return None
        return Exit(int(match[1]), by_signal=True) if match[1] else Exit(int(match[2]))

    @property
    def request(self) -> int | None:
        """The MiB that the job had asked for, if the reason is its own and states that."""
        match = _REQUEST_IN_REASON.search(self.reason) if self.moves_ladder or self.is_for_recovery else None
        return int(match[1]) if match else None

    @property
    def is_crash(self) -> bool:
        """Whether the job died of a signal other than SIGKILL, which is the one for want of memory."""
        ending = None if self.is_for_recovery else self.exit
        # A shell reports signal N as the exit code 128 + N.
        return ending is not None and ending.code % 128 != signal.SIGKILL

    @property
    def is_out_of_memory(self) -> bool:
        """Whether this hold is evidence that the job needs more memory."""
        return self.moves_ladder and not self.is_crash

    @property
    def exceeded(self) -> str | None:
        """``disk`` or ``cpus``, if the job used more than its request. ``tune`` ends just these holds."""
        if self.code not in _HOLDS_FOR_A_LIMIT or self.moves_ladder:
            return None
        return "disk" if "request_disk" in self.reason else _EXCEEDED_BY_SUBCODE.get(self.subcode)

    @property
    def is_pause(self) -> bool:
        """Whether ``bps-htcondor pause`` made this hold."""
        return self.reason.startswith(conventions.PAUSE_REASON)

    @property
    def looks_like_memory(self) -> bool:
        """Whether a rule that the ladder does not know held the job, with words about memory."""
        if self.moves_ladder or self.is_for_recovery or self.exceeded or self.code not in _HOLDS_BY_A_RULE:
            return False
        return bool(_MEMORY_WORDS.search(self.reason))


class Remover(enum.Enum):
    """Who removed a job from the queue."""

    PERSON = enum.auto()
    RUN = enum.auto()
    """DAGMan, or the schedd on its behalf, because the run was ending."""

    OWN_POLICY = enum.auto()
    """An expression in the job's ad, as when its retries are used up."""

    SITE_POLICY = enum.auto()
    """A rule of the pool, such as ``SYSTEM_PERIODIC_REMOVE``."""


POLICIES = (Remover.OWN_POLICY, Remover.SITE_POLICY)
"""The removers that are rules."""


@dataclasses.dataclass(frozen=True, slots=True)
class Removal:
    """Why a job was removed."""

    reason: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "reason", mask_passwords(self.reason))

    @property
    def remover(self) -> Remover:
        """Who removed it."""
        if _REMOVED_WITH_THE_RUN.match(self.reason):
            return Remover.RUN
        if _BY_OWN_POLICY.match(self.reason):
            return Remover.OWN_POLICY
        if not self.reason or _BY_A_PERSON in self.reason:
            return Remover.PERSON
        return Remover.SITE_POLICY

    @property
    def is_by_policy(self) -> bool:
        """Whether a rule removed the job, which makes it a failure and not a cancel."""
        return self.remover in POLICIES


@dataclasses.dataclass(frozen=True, slots=True)
class Release:
    """Why a job's hold ended."""

    reason: str

    @property
    def is_by_site(self) -> bool:
        """Whether a rule of the pool released the job. The schedd tries the job's own rule first."""
        if not self.reason or _BY_OWN_POLICY.match(self.reason):
            return False
        return _BY_A_PERSON not in self.reason


@dataclasses.dataclass(slots=True)
class Resources:
    """What a try asked for and used. Memory is in MiB, and `None` means that the log does not say."""

    request: int | None = None
    sampled_memory: int | None = None
    cpus: int | None = None
    cpu_seconds: float | None = None


# A parser that is asked for states alone leaves out `time`, `machine`, the slot's size, `resources`
# and `measurement`.


@dataclasses.dataclass(slots=True)
class Submitted:
    """The job entered the queue."""

    job: JobKey
    node: str
    """Empty if the event names no DAG node."""

    time: float = 0.0


@dataclasses.dataclass(slots=True)
class Started:
    """A try began."""

    job: JobKey
    time: float = 0.0
    machine: str = ""
    slot_memory: int | None = None
    slot_cpus: int | None = None
    slot_disk: int | None = None
    """In KiB."""


@dataclasses.dataclass(slots=True)
class Measurement:
    """What the monitor says of a try. It comes from the job's machine, so it decides no state."""

    earlier_tries: int
    """The number in the name of the try's output. A schedd that has forgotten a start makes it too low."""

    peak: int
    """The most memory that all of its processes had at once, in MiB."""

    cpu_seconds: float
    exit: Exit
    has_copied: bool
    """Whether the monitor could copy the try's output to the submit machine."""

    error: str
    """The line of its output that says why it failed, if there is one."""


@dataclasses.dataclass(slots=True)
class Measured:
    """The monitor has reported on a try."""

    job: JobKey
    measurement: Measurement | None = None


@dataclasses.dataclass(slots=True)
class Remark:
    """A job has written some other text to the log. If that was its monitor, the try stays unmeasured."""

    job: JobKey


@dataclasses.dataclass(slots=True)
class Ended:
    """The job's last try ended, and the job left the queue."""

    job: JobKey
    exit: Exit
    time: float = 0.0
    resources: Resources | None = None


@dataclasses.dataclass(slots=True)
class Interrupted:
    """A try ended and the job stays in the queue: it was evicted, or it failed and will be retried."""

    job: JobKey
    exit: Exit | None
    failed_transfer: Hold | None
    """Since HTCondor 25.8.2, some failed transfers are evictions. They have the codes of a hold."""

    time: float = 0.0
    resources: Resources | None = None
    is_fault: bool = False
    """Whether the machine failed to start the job or was lost, which an eviction is not."""

    reason: str = dataclasses.field(default="", compare=False)  # The reader of HTCondor 24.0 drops it.
    """Without an `exit`, the pool's own words, if it logged any. They may have a password in them."""


@dataclasses.dataclass(slots=True)
class Suspended:
    """The job's processes were stopped, or were let go on."""

    job: JobKey
    is_suspended: bool
    time: float = 0.0


@dataclasses.dataclass(slots=True)
class Held:
    """The job was put on hold."""

    job: JobKey
    hold: Hold
    time: float = 0.0


@dataclasses.dataclass(slots=True)
class Released:
    """The job's hold ended."""

    job: JobKey
    release: Release
    time: float = 0.0


@dataclasses.dataclass(slots=True)
class Removed:
    """The job was taken out of the queue."""

    job: JobKey
    removal: Removal
    time: float = 0.0


@dataclasses.dataclass(slots=True)
class PostEnded:
    """The POST script of a node ended."""

    job: JobKey
    node: str
    exit: Exit
    time: float = 0.0


@dataclasses.dataclass(slots=True)
class PreSkipped:
    """The PRE script of a node told DAGMan to skip it. This has nothing to do with ``bps-htcondor skip``."""

    job: JobKey
    node: str


@dataclasses.dataclass(slots=True)
class Unreadable:
    """Something happened to the job, in words that we do not understand."""

    job: JobKey


Event = (
    Submitted
    | Started
    | Measured
    | Remark
    | Ended
    | Interrupted
    | Suspended
    | Held
    | Released
    | Removed
    | PostEnded
    | PreSkipped
    | Unreadable
)
