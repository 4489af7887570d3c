"""Judging one idle job against the pool's slots. No daemon is asked here.

A job starts only if both sides agree. The job's ``Requirements`` must hold for
the slot, and the slot's ``Requirements`` must hold for the job. Those of a slot
are the machine's own rule, ``START``, and a check that the request fits,
``WithinResourceLimits``.
"""

from __future__ import annotations

import dataclasses
import enum
import re
from collections.abc import Iterable, Sequence

import classad2

from ..memory.recovery_expressions import REVIEW, SHUT_OUT
from ..pool.schedd import Ad
from ..text import mask_passwords

TUNABLE = {"cpus": 1, "memory": 1, "disk": 1024}
"""The resources that ``tune`` can change, each with how many of an ad's units make one of the option's.

A slot's ad has the amount under that name, and a job's ad has "Request" before it.
"""

GPU_PREFIX = "gpus_"
"""A slot describes each of its GPUs in a nested ad, whose name is this and the GPU's id."""

# A machine rounds a request of memory up to this many MiB.
_MEMORY_STEP = 128
# The size of a slot's disk moves with what else is on its file system.
_SAFE_SHARE_OF_DISK = 0.9

# What HTCondor adds to the requirements of a job that has an image.
_CONTAINER_NAMES = {
    "hascontainer",
    "hasdocker",
    "hasdockerurl",
    "hassingularity",
    "hassif",
    "hassandboximage",
}

_NAME = re.compile(r"[A-Za-z_]\w*")
_SYNTAX = re.compile(r""""(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?|&&|\|\||=\?=|[?(){}\[\]]""")


class IdleReason(enum.Enum):
    """What keeps an idle job from starting."""

    NO_SLOTS = enum.auto()
    """The pool has no slots at all."""

    NO_SLOTS_IN_NODESET = enum.auto()
    """The pool has no slots in the job's nodeset."""

    NEEDS_UNMET = enum.auto()
    """No slot meets all of the job's requests and requirements."""

    REFUSED_BY_MACHINES = enum.auto()
    """Some slots would suit the job, but their machines' rules all refuse it."""

    SHUT_OUT = enum.auto()
    """Only machines that are shut out, or that the job avoids after a failure, would take it."""

    BUSY = enum.auto()
    """Some slots would take the job, but other jobs are using them."""

    THROTTLED = enum.auto()
    """Some slots would take the job, but its label has reached the limit that ``tune --max-running`` set."""


@dataclasses.dataclass(frozen=True, slots=True)
class IdleVerdict:
    """Why a job is idle. A field that does not go with the reason is `None`.

    Resources are named in lower case, as ``memory`` or ``gpus``, and sizes are in MiB.
    """

    reason: IdleReason

    nodeset: str | None = None
    """The job's nodeset, if only the slots of that were looked at, and none suits it."""

    largest: tuple[tuple[str, int], ...] | None = None
    """For ``NEEDS_UNMET``: each resource of which no slot has enough, with the most that any has."""

    container: tuple[str, ...] | None = None
    """For ``NEEDS_UNMET``: the conditions for running the job's image that no slot meets."""

    unmet: tuple[str, ...] | None = None
    """For ``NEEDS_UNMET``: the other parts of the job's requirements that no slot meets."""

    conflicting: tuple[str, ...] | None = None
    """For ``NEEDS_UNMET``, if some slot meets each part: as few parts as no slot meets together."""

    fitting: tuple[tuple[str, int], ...] | None = None
    """For ``NEEDS_UNMET``: lower requests with which an empty slot would take the job, if there are any."""

    start: str | None = None
    """For ``REFUSED_BY_MACHINES``: the ``START`` of one machine that refuses the job."""

    max_running: int | None = None
    """For ``THROTTLED``: the limit."""

    @property
    def has_a_slot(self) -> bool:
        """Whether the job will start on the pool as it is, if it waits."""
        return self.reason in (IdleReason.BUSY, IdleReason.THROTTLED, IdleReason.SHUT_OUT)


class Slot:
    """A static or partitionable slot.

    Attributes
    ----------
    now, empty : `classad2.ClassAd`
        Its ad as it is, and as it would be with no job in it.
    """

    def __init__(self, ad: Ad) -> None:
        self.now, self.empty = classad2.ClassAd(ad), classad2.ClassAd(ad)
        # A partitionable slot's Memory is what is left, and its TotalSlotMemory is the whole.
        for name in ad:
            if name.lower().startswith("totalslot") and name.lower() != "totalslots":
                self.empty[name[len("TotalSlot") :]] = ad[name]
        gpus = [ad[name] for name in ad if name.lower().startswith(GPU_PREFIX) and isinstance(ad[name], dict)]
        if gpus:
            self.empty["AvailableGPUs"] = list(map(classad2.ClassAd, gpus))
        # While a slot passes from one job to the next, it advertises that it takes none.
        if self.empty.get("State") in ("Matched", "Preempting") and self.empty.get("Requirements") is False:
            self.empty["Requirements"] = classad2.ExprTree("START && (WithinResourceLimits ?: true)")

    @property
    def is_unclaimed(self) -> bool:
        """Whether it is open to a new job. A partitionable slot is so even when little is left of it."""
        return bool(self.now.get("State") == "Unclaimed")


def names_in(expression: str) -> set[str]:
    """Return every word in an expression that could be the name of an attribute."""
    return set(_NAME.findall(expression))


def conditions_in(expression: str) -> list[str]:
    """Return the parts of an expression that must all hold. ``(a && (b || c)) && d`` has three."""
    found, to_split = [], [expression]
    while to_split:
        text = to_split.pop().strip()
        depth = 0
        outermost = []
        for token in _SYNTAX.finditer(text):
            depth -= token[0] in ")}]"
            if depth == 0:
                outermost.append(token)
            depth += token[0] in "({["
        marks = [token[0] for token in outermost]
        if "&&" in marks and "||" not in marks and "?" not in marks:
            cuts = [0, *(end for token in outermost if token[0] == "&&" for end in token.span()), len(text)]
            to_split += reversed([text[start:end] for start, end in zip(cuts[::2], cuts[1::2], strict=True)])
        elif marks == ["(", ")"] and text[0] == "(" and text[-1] == ")":
            to_split.append(text[1:-1])
        else:
            found.append(text)
    return found


def _is_true(expression: classad2.ExprTree, own: classad2.ClassAd, other: classad2.ClassAd) -> bool:
    result = expression.eval(scope=own, target=other)
    # "Undefined" and "error" are numbers to Python, but a refusal to HTCondor.
    return not isinstance(result, classad2.Value) and bool(result)


def _holds(rule: str, slot: classad2.ClassAd, job: classad2.ClassAd) -> bool:
    """Say whether one of a slot's expressions is true for a job, or is absent."""
    return rule not in slot or _is_true(classad2.ExprTree(rule), slot, job)


def _job_accepts(job: classad2.ClassAd, slot: classad2.ClassAd) -> bool:
    """Say whether a job's ``Requirements`` hold for a slot."""
    return bool(slot.matches(job))


def _slot_accepts(slot: classad2.ClassAd, job: classad2.ClassAd) -> bool:
    """Say whether a slot's ``Requirements`` hold for a job."""
    return bool(job.matches(slot))


def _suits(slot: Slot, job: classad2.ClassAd) -> bool:
    return _job_accepts(job, slot.empty) and _holds("WithinResourceLimits", slot.empty, job)


def _refusing_rule(slot: classad2.ClassAd, job: classad2.ClassAd) -> str:
    """Return the text of the rule by which a slot refuses a job."""
    # A machine that is draining overrides its START in its Requirements.
    rule = "Requirements" if _holds("Start", slot, job) else "Start"
    return str(slot.lookup(rule)) if rule in slot else "undefined"


def _amount(ad: classad2.ClassAd, name: str) -> float:
    """Return a number in an ad, or 0 if it has none."""
    value = ad.eval(name) if name in ad else 0
    return float(value) if type(value) in (int, float) else 0


def _lower_names(expression: str) -> set[str]:
    return names_in(expression.lower())


def _too_large(job: classad2.ClassAd, slots: Sequence[Slot], requirements: str) -> dict[str, int]:
    """Return the most that any slot has, of each resource of which that is too little."""
    names = _lower_names(requirements)
    offered = {name.removeprefix("available") for name in names} - TUNABLE.keys()
    others = sorted(name for name in offered if f"request{name}" in names)
    largest = {name: max(_amount(slot.empty, name) for slot in slots) for name in (*TUNABLE, *others)}
    return {
        name: int(most // TUNABLE.get(name, 1))
        for name, most in largest.items()
        if _amount(job, f"Request{name}") > most
    }


def _room_in(slot: Slot, name: str) -> int:
    """Return the largest request of a resource that is sure to fit an empty slot."""
    amount = int(_amount(slot.empty, name) // TUNABLE[name])
    if name == "memory" and amount > _MEMORY_STEP:
        return amount - amount % _MEMORY_STEP
    return int(amount * _SAFE_SHARE_OF_DISK) if name == "disk" else amount


def _fitting_requests(ad: Ad, job: classad2.ClassAd, slots: Sequence[Slot]) -> dict[str, int]:
    """Return the lower requests that make a job fit the slot with the most memory of those that can do."""
    asked = {name: _amount(job, f"Request{name}") for name in TUNABLE}

    def what_it_would_get(slot: Slot) -> list[float]:
        return [min(asked[name], _amount(slot.empty, name)) for name in ("memory", "cpus", "disk")]

    for slot in sorted(slots, key=what_it_would_get, reverse=True):
        lower = {name: _room_in(slot, name) for name in TUNABLE if asked[name] > _amount(slot.empty, name)}
        if lower and all(lower.values()):
            tuned = classad2.ClassAd(ad)
            tuned.update({f"Request{name}": amount * TUNABLE[name] for name, amount in lower.items()})
            if _suits(slot, tuned) and _slot_accepts(slot.empty, tuned):
                return lower
    return {}


def _conflicting(slots_meeting: dict[str, set[int]]) -> list[str]:
    """Return conditions that no slot meets together, and of which none can be left out."""
    kept = dict(slots_meeting)
    if not kept or set.intersection(*kept.values()):
        return []
    for condition in slots_meeting:
        others = [slots for each, slots in kept.items() if each != condition]
        if others and not set.intersection(*others):
            del kept[condition]
    return list(kept)


def _spelled_out(condition: str, job: classad2.ClassAd) -> str:
    """Return a condition to show. For the kind of a GPU, HTCondor's own only refers to the job's."""
    if "requiregpus" in _lower_names(condition) and "RequireGPUs" in job:
        condition = f"GPUs with {job.lookup('RequireGPUs')}"
    return mask_passwords(condition)


def _unmet_needs(ad: Ad, job: classad2.ClassAd, slots: Sequence[Slot], nodeset: str) -> IdleVerdict:
    """Return the verdict on a job that no slot suits."""
    requirements = str(job.lookup("Requirements")) if "Requirements" in job else "true"
    largest = _too_large(job, slots, requirements)
    explained = {f"request{name}" for name in largest}
    conditions = {
        text: classad2.ExprTree(text)
        for text in conditions_in(requirements)
        if not explained & _lower_names(text)
    }
    unmet = [
        text
        for text, condition in conditions.items()
        if not any(_is_true(condition, job, slot.empty) for slot in slots)
    ]
    conflicting = []
    if not largest and not unmet:
        conflicting = _conflicting(
            {
                text: {index for index, slot in enumerate(slots) if _is_true(condition, job, slot.empty)}
                for text, condition in conditions.items()
            }
        )
    container = [text for text in unmet if _CONTAINER_NAMES & _lower_names(text)]
    return IdleVerdict(
        IdleReason.NEEDS_UNMET,
        nodeset=nodeset or None,
        largest=tuple(largest.items()) or None,
        container=tuple(container) or None,
        unmet=tuple(_spelled_out(text, job) for text in unmet if text not in container) or None,
        conflicting=tuple(_spelled_out(text, job) for text in conflicting) or None,
        fitting=tuple(_fitting_requests(ad, job, slots).items()) or None,
    )


def willing_machines(ad: Ad, slots: Iterable[Slot], most: int) -> set[str]:
    """Return up to ``most`` machines that would take a job if they were empty, and if it avoided none."""
    job = classad2.ClassAd({name: ad[name] for name in ad if name not in (REVIEW, SHUT_OUT)})
    machines = set()
    for slot in slots:
        if _suits(slot, job) and _slot_accepts(slot.empty, job):
            machines.add(str(slot.now.get("Machine")))
            if len(machines) == most:
                break
    return machines


def judge(ad: Ad, slots: Sequence[Slot]) -> IdleVerdict | None:
    """Return why a job is idle, or `None` if a slot could take it right now.

    Call `expressions.evaluate_as_the_daemons_do` before any of the ads' expressions is parsed.
    """
    job = classad2.ClassAd(ad)
    nodeset = str(job.get("JobNodeset", ""))
    if nodeset:
        # HTCondor compares strings without regard to case.
        slots = [slot for slot in slots if str(slot.empty.get("Nodeset", "")).lower() == nodeset.lower()]
        if not slots:
            return IdleVerdict(IdleReason.NO_SLOTS_IN_NODESET, nodeset=nodeset)
    if not slots:
        return IdleVerdict(IdleReason.NO_SLOTS)

    suitable = [slot for slot in slots if _suits(slot, job)]
    if not suitable and ad.keys() & {REVIEW, SHUT_OUT}:
        without = {name: ad[name] for name in ad if name not in (REVIEW, SHUT_OUT)}
        return IdleVerdict(IdleReason.SHUT_OUT) if willing_machines(ad, slots, 1) else judge(without, slots)
    if not suitable:
        return _unmet_needs(ad, job, slots, nodeset)

    for slot in suitable:
        if slot.is_unclaimed and _job_accepts(job, slot.now) and _slot_accepts(slot.now, job):
            return None
    if any(_slot_accepts(slot.empty, job) for slot in suitable):
        return IdleVerdict(IdleReason.BUSY)
    return IdleVerdict(IdleReason.REFUSED_BY_MACHINES, start=_refusing_rule(suitable[0].empty, job))
