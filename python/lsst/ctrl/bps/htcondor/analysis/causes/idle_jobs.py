"""Why idle jobs are idle: the jobs and the pool's slots, judged against each other.

A job starts only if both sides agree. The job's ``Requirements`` must hold for
the slot, and the slot's ``Requirements`` must hold for the job. Those of a slot
are the machine's own rule, ``START``, and a check that the request fits,
``WithinResourceLimits``.
"""

from __future__ import annotations

import dataclasses
import enum
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import classad2

from ... import expressions
from ...conventions import THROTTLE_LIMIT_PREFIX
from ...lookup import constraints, job_ads, run_lookup
from ...pool import bindings
from ...pool.schedd import Ad, Schedd, job_id
from ...pool.session import Session
from ...rundir.journal.changes import read_journal

_PATIENCE = 5.0
"""The seconds that each daemon gets. The rest of ``why`` needs no daemon, and should not wait long."""

_MOST_GROUPS = 200
"""How many groups of alike jobs are judged, largest first. Each is compared with every slot."""

# A dynamic slot is a piece of a partitionable slot that a job is using.
_IS_WHOLE_SLOT = 'SlotType =!= "Dynamic"'

# Jobs of the scheduler, grid and local universes do not run in a slot.
_NEEDS_A_SLOT = "!member(JobUniverse, {7, 9, 12})"

# What slots have, by its name in their ads. A job's ad has "Request" before that name, and bps's setting
# has "request". Each comes with the unit of the setting, and how many of the ad's units make one of those.
_RESOURCES = {"Cpus": ("CPUs", 1), "Memory": ("MiB", 1), "Disk": ("MB", 1024)}


class IdleReason(enum.Enum):
    """What keeps an idle job from starting."""

    NO_SLOTS = enum.auto()
    """The pool has no slots at all."""

    NO_SLOTS_IN_NODESET = enum.auto()
    """The pool has no slots in the job's nodeset."""

    REQUEST_TOO_LARGE = enum.auto()
    """The job asks for more of one resource than the largest slot has."""

    REQUIREMENTS_UNMET = enum.auto()
    """No slot meets all of the job's requests and requirements together."""

    REFUSED_BY_MACHINES = enum.auto()
    """Some slots would suit the job, but their machines' rules all refuse it."""

    BUSY = enum.auto()
    """Some slots would take the job, but other jobs are using them."""

    THROTTLED = enum.auto()
    """Some slots would take the job, but its label has reached the limit that ``tune --max-running`` set."""


@dataclasses.dataclass(frozen=True, slots=True)
class IdleVerdict:
    """Why a job is idle. A field that does not go with the reason is `None`."""

    reason: IdleReason

    nodeset: str | None = None
    """For ``NO_SLOTS_IN_NODESET``: the job's nodeset."""

    setting: str | None = None
    """For ``REQUEST_TOO_LARGE``: the bps setting that is too large, such as ``requestMemory``."""

    largest: int | None = None
    """For ``REQUEST_TOO_LARGE``: the most that any slot has."""

    unit: str | None = None
    """For ``REQUEST_TOO_LARGE``: the unit of ``largest``, which is that of the setting."""

    start: str | None = None
    """For ``REFUSED_BY_MACHINES``: the ``START`` of one machine that refuses the job."""

    max_running: int | None = None
    """For ``THROTTLED``: the limit."""


@dataclasses.dataclass(frozen=True, slots=True)
class _Slot:
    """A static or partitionable slot."""

    now: classad2.ClassAd
    """Its ad as it is."""

    empty: classad2.ClassAd
    """Its ad as it would be with no job in it."""

    @property
    def is_unclaimed(self) -> bool:
        """Whether it is open to a new job. A partitionable slot is so even when little is left of it."""
        return bool(self.now.get("State") == "Unclaimed")


def _names_in(ads: Iterable[Ad]) -> set[str]:
    """Return every word in the ads' expressions that could be the name of an attribute."""
    texts = {str(value) for ad in ads for value in ad.values() if isinstance(value, classad2.ExprTree)}
    return {name for text in texts for name in re.findall(r"[A-Za-z_]\w*", text)}


def _emptied(ad: Ad) -> classad2.ClassAd:
    """Return a slot's ad as it would be with no job in it."""
    slot = classad2.ClassAd(ad)
    # A partitionable slot's Memory is what is left, and its TotalSlotMemory is the whole.
    for name in ad:
        if name.lower().startswith("totalslot") and name.lower() != "totalslots":
            slot[name[len("TotalSlot") :]] = ad[name]
    # While a slot passes from one job to the next, it advertises that it takes none.
    if slot.get("State") in ("Matched", "Preempting") and slot.get("Requirements") is False:
        slot["Requirements"] = classad2.ExprTree("START && (WithinResourceLimits ?: true)")
    return slot


def _query_slots(session: Session, names: set[str]) -> list[Ad]:
    """Return the slots' rules, and the named attributes, with all that these refer to."""
    projection = sorted({"Requirements", "Start", "WithinResourceLimits", *names})
    return session.slots(_IS_WHOLE_SLOT, projection, evaluate=False, patience=_PATIENCE)


def _distinct_slots(session: Session, names: set[str]) -> list[_Slot]:
    """Return one of each set of slots that are alike in the named attributes, their size and their rules."""
    names = names | _RESOURCES.keys()
    totals = {f"TotalSlot{name}" for name in names}
    ads = _query_slots(session, {"Nodeset", "State", *names, *totals})
    distinct = {repr(ad): ad for ad in ads}
    return [_Slot(classad2.ClassAd(ad), _emptied(ad)) for ad in distinct.values()]


def _groups_of_alike_jobs(schedd: Schedd, root: Path, names: set[str]) -> list[list[Ad]]:
    """Return a run's idle jobs in groups that get the same verdict, largest first.

    Parameters
    ----------
    schedd : `Schedd`
        The schedd that has the run.
    root : `pathlib.Path`
        The run directory.
    names : `set` [`str`]
        The attributes that the machines' rules may look at.
    """
    is_idle = expressions.all_of(
        constraints.in_directory(root), f"JobStatus == {job_ads.IDLE}", _NEEDS_A_SLOT
    )
    requests = {f"Request{name}" for name in _RESOURCES}
    projection = sorted({"ClusterId", "ProcId", "Requirements", "JobNodeset", *requests, *names})
    # A job's id sets it apart only if a machine's rule looks at it.
    ignored = {"clusterid", "procid", "servertime"} - {name.lower() for name in names}

    groups: dict[str, list[Ad]] = {}
    for ad in schedd.ads("query", False, constraint=is_idle, projection=projection):
        what_matters = {name: ad[name] for name in sorted(ad) if name.lower() not in ignored}
        groups.setdefault(repr(what_matters), []).append(ad)
    return sorted(groups.values(), key=len, reverse=True)


def _throttled_jobs(schedd: Schedd, root: Path) -> dict[str, int]:
    """Return, by job id, the limit of each job that ``tune --max-running`` is holding back right now."""
    limits = read_journal(root).tuned("max_running")
    if not limits:
        return {}
    has_our_limit = f'regexp("{THROTTLE_LIMIT_PREFIX}", ConcurrencyLimits) =?= true'
    ads = schedd.query(
        expressions.all_of(constraints.in_directory(root), has_our_limit),
        ["ClusterId", "ProcId", "JobStatus", "bps_job_label"],
    )
    running = Counter(ad.get("bps_job_label") for ad in ads if ad["JobStatus"] == job_ads.RUNNING)
    reached = {label: limit for label, limit in limits.items() if running[label] >= limit}
    return {job_id(ad): reached[ad["bps_job_label"]] for ad in ads if ad.get("bps_job_label") in reached}


def _job_accepts(job: classad2.ClassAd, slot: classad2.ClassAd) -> bool:
    """Say whether a job's ``Requirements`` hold for a slot."""
    return bool(slot.matches(job))


def _slot_accepts(slot: classad2.ClassAd, job: classad2.ClassAd) -> bool:
    """Say whether a slot's ``Requirements`` hold for a job."""
    return bool(job.matches(slot))


def _holds(rule: str, slot: classad2.ClassAd, job: classad2.ClassAd) -> bool:
    """Say whether one of a slot's expressions is true for a job, or is absent."""
    if rule not in slot:
        return True
    result = classad2.ExprTree(rule).eval(scope=slot, target=job)
    # "Undefined" and "error" are numbers to Python, but a refusal to HTCondor.
    return not isinstance(result, classad2.Value) and bool(result)


def _refusing_rule(slot: classad2.ClassAd, job: classad2.ClassAd) -> str:
    """Return the text of the rule by which a slot refuses a job."""
    # A machine that is draining overrides its START in its Requirements.
    rule = "Requirements" if _holds("Start", slot, job) else "Start"
    return str(slot.lookup(rule)) if rule in slot else "undefined"


def _too_large(job: classad2.ClassAd, slots: list[_Slot]) -> IdleVerdict | None:
    """Return a verdict if one request is beyond every slot."""
    for name, (unit, scale) in _RESOURCES.items():
        request = job.get(f"Request{name}")
        largest = max(slot.empty.get(name, 0) for slot in slots)
        if isinstance(request, int | float) and request > largest:
            return IdleVerdict(
                IdleReason.REQUEST_TOO_LARGE,
                setting=f"request{name}",
                largest=int(largest // scale),
                unit=unit,
            )
    return None


def _judge(job: classad2.ClassAd, slots: list[_Slot]) -> IdleVerdict | None:
    """Return why a job is idle, or `None` if a slot could take it right now."""
    nodeset = str(job.get("JobNodeset", ""))
    if nodeset:
        # HTCondor compares strings without regard to case.
        slots = [slot for slot in slots if str(slot.empty.get("Nodeset", "")).lower() == nodeset.lower()]
        if not slots:
            return IdleVerdict(IdleReason.NO_SLOTS_IN_NODESET, nodeset=nodeset)
    if not slots:
        return IdleVerdict(IdleReason.NO_SLOTS)

    suitable = [
        slot
        for slot in slots
        if _job_accepts(job, slot.empty) and _holds("WithinResourceLimits", slot.empty, job)
    ]
    if not suitable:
        return _too_large(job, slots) or IdleVerdict(IdleReason.REQUIREMENTS_UNMET)

    for slot in suitable:
        if slot.is_unclaimed and _job_accepts(job, slot.now) and _slot_accepts(slot.now, job):
            return None
    if any(_slot_accepts(slot.empty, job) for slot in suitable):
        return IdleVerdict(IdleReason.BUSY)
    return IdleVerdict(IdleReason.REFUSED_BY_MACHINES, start=_refusing_rule(suitable[0].empty, job))


def explain_idle(root: Path) -> dict[str, IdleVerdict]:
    """Say why each idle job of a run is idle.

    The number of daemon calls does not depend on the number of jobs.

    Parameters
    ----------
    root : `pathlib.Path`
        The run directory.

    Returns
    -------
    verdicts : `dict` [`str`, `IdleVerdict`]
        The verdicts by job id, such as ``"123.0"``. A job is left out if the
        slots do not explain its wait: it needs no slot, or a free one would
        take it. Such a job is about to start, or is kept back by something
        else, such as a concurrency limit that is not ours. Jobs are also left
        out beyond the 200 largest groups of alike jobs.

    Raises
    ------
    PluginError
        Raised if the schedd or the collector cannot be asked.
    """
    with Session() as session:
        schedd = run_lookup.home_schedd(session, run_lookup.FoundRun.at(root), _PATIENCE)
        # Each side's expressions name the attributes that we need from the other side.
        names_in_rules = _names_in(_query_slots(session, set()))
        groups = _groups_of_alike_jobs(schedd, root, names_in_rules)[:_MOST_GROUPS]
        if not groups:
            return {}
        slots = _distinct_slots(session, _names_in(group[0] for group in groups))
        throttled = _throttled_jobs(schedd, root)

    bindings.evaluate_as_the_daemons_do()
    verdicts = {}
    for group in groups:
        verdict = _judge(classad2.ClassAd(group[0]), slots)
        has_a_slot = verdict is None or verdict.reason is IdleReason.BUSY
        for job in map(job_id, group):
            if has_a_slot and job in throttled:
                verdicts[job] = IdleVerdict(IdleReason.THROTTLED, max_running=throttled[job])
            elif verdict is not None:
                verdicts[job] = verdict
    return verdicts
