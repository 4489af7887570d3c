"""Why idle jobs are idle: their requests against the pool's slots."""

from __future__ import annotations

import dataclasses
import re
from pathlib import Path

import classad2

from .. import expressions
from ..pool.schedd import Ad, job_id
from ..pool.session import Session
from . import ids

_PATIENCE = 5.0
_MOST_KINDS = 200
# The resource in ads, the setting that requests it, its unit, and ad units per unit.
_RESOURCES = (
    ("Cpus", "requestCpus", "CPUs", 1),
    ("Memory", "requestMemory", "MiB", 1),
    ("Disk", "requestDisk", "MB", 1024),
)
_KIND = ("bps_job_label", "JobNodeset", *(f"Request{name}" for name, *_ in _RESOURCES))


@dataclasses.dataclass(frozen=True, slots=True)
class Verdict:
    """Why a job waits, and what to do about it."""

    kind: str
    summary: str
    advice: str


_NO_SLOTS = Verdict("no_slots", "The pool has no slots", "Start glideins or workers; the jobs will then run.")
_BUSY = Verdict(
    "busy",
    "The pool is only busy: it has slots that are large enough",
    "Wait. If nothing starts, 'condor_q -better-analyze' shows limits and machines' own rules.",
)


def _judge(job: Ad, slots: list[Ad]) -> Verdict:
    if nodeset := job.get("JobNodeset"):
        slots = [slot for slot in slots if str(slot.get("Nodeset", "")).lower() == str(nodeset).lower()]
        if not slots:
            return Verdict("no_slots", f"The pool has no slots in the nodeset {nodeset}", _NO_SLOTS.advice)
    if not slots:
        return _NO_SLOTS
    for name, setting, unit, scale in _RESOURCES:
        most = max(slot.get(name, 0) for slot in slots)
        if isinstance(asked := job.get(f"Request{name}"), int) and asked > most:
            summary = f"No slot can meet {setting}: the largest has {int(most // scale)} {unit}"
            return Verdict("no_match", summary, f"Lower {setting}, or add larger slots.")
    ad = classad2.ClassAd(job)
    if not any(classad2.ClassAd(slot).matches(ad) for slot in slots):
        return Verdict(
            "no_match",
            "No slot meets all of the requests and requirements together",
            "'condor_q -better-analyze' shows the clause. See requirements in profile.condor.",
        )
    return _BUSY


def _empty_slots(session: Session, names: set[str]) -> list[Ad]:
    """Return the distinct slots as they would be with no job in them."""
    totals = {name: f"TotalSlot{name}" for name, *_ in _RESOURCES}
    slots = session.slots(
        'SlotType =!= "Dynamic"', sorted({"Nodeset", *names, *totals.values()}), patience=_PATIENCE
    )
    emptied = (
        slot | {name: slot[total] for name, total in totals.items() if total in slot} for slot in slots
    )
    return list({repr(slot): slot for slot in emptied}.values())


def explain_idle(root: Path) -> dict[str, Verdict]:
    """Return a verdict for each idle job of a run, by job id."""
    with Session() as session:
        schedd = ids.home_schedd(session, root, _PATIENCE)
        idle = expressions.all_of(ids.in_directory(root), f"JobStatus == {ids.IDLE}")
        kinds: dict[object, list[Ad]] = {}
        for ad in schedd.query(idle, ["ClusterId", "ProcId", *_KIND]):
            kinds.setdefault(tuple(map(ad.get, _KIND)), []).append(ad)
        groups = {
            ads[0]["ClusterId"]: ads for ads in sorted(kinds.values(), key=len, reverse=True)[:_MOST_KINDS]
        }
        if not groups:
            return {}
        chosen = f"member(ClusterId, {{{', '.join(map(str, groups))}}})"
        # A projection brings along whatever its attributes refer to.
        samples = schedd.ads(
            "query", False, constraint=chosen, projection=["ClusterId", "Requirements", *_KIND]
        )
        names = {name for ad in samples for name in re.findall(r"[A-Za-z_]\w*", str(ad.get("Requirements")))}
        slots = _empty_slots(session, names)
    verdicts = {sample["ClusterId"]: _judge(sample, slots) for sample in samples}
    return {job_id(ad): verdict for cluster, verdict in verdicts.items() for ad in groups[cluster]}
