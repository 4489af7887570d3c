"""``stats --advise``: the memory that each label should ask for."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import math
from pathlib import Path

import yaml

from ..rundir.attempts import Attempt
from ..text import printable
from .usage import peak, seconds

HEADROOM = 1.2
_STEP = 64
_FEWEST, _ENOUGH = 3, 20
# Jobs whose settings have a section at the top level.
_OWN_SECTION = ("finalJob", "customJob", "buildQuantumGraph", "preparePayloadWorkflow")


@dataclasses.dataclass(frozen=True, slots=True)
class Advice:
    """A label's request. doc/commands.rst describes the fields."""

    request_memory_mib: int | None
    at_least: bool
    saving_gib_hours: float | None
    reason: str


def _wanted(attempts: list[Attempt]) -> float:
    """Return a request with which a job would not have been killed."""
    success = next((a for a in attempts if a.succeeded), None)
    # A crash counts if more memory cured it.
    killed = max((a.request or 0 for a in attempts if a.out_of_memory or (a.climbed and success)), default=0)
    if killed and not success:
        return max(2 * killed, peak(attempts) * HEADROOM)
    if killed and success and (success.peak or 0) <= killed:  # The samples missed its peak.
        return max(success.request or 0, killed * HEADROOM)
    return peak(attempts) * HEADROOM


def advise(jobs: list[list[Attempt]]) -> Advice:
    """Return the request that covers every job of a label that has data."""
    known = [attempts for attempts in jobs if peak(attempts)]
    if len(known) < (needed := max(_FEWEST, min(_ENOUGH, len(jobs)))):
        return Advice(
            None,
            False,
            None,
            f"too little data: {len(known)} of {len(jobs)} jobs have any, and it takes {needed}",
        )
    request = _STEP * math.ceil(max(map(_wanted, known)) / _STEP)
    unsolved = sum(not any(a.succeeded for a in attempts) for attempts in known)
    held = sum((a.request or 0) * seconds(a) for attempts in known for a in attempts)
    needed_time = sum(seconds(a) for attempts in known for a in attempts if not a.out_of_memory)
    reason = f"the peak of {len(known)} jobs was {'at least ' if unsolved else ''}{max(map(peak, known))} MiB"
    if unsolved:
        return Advice(request, True, None, f"{reason}; {unsolved} never had enough, so this may be too low")
    return Advice(request, False, round((held - request * needed_time) / 1024 / 3600, 4), reason)


def _clusters(root: Path) -> set[str]:
    for path in root.glob("*_config.yaml"):
        with contextlib.suppress(OSError, ValueError, yaml.YAMLError, AttributeError, TypeError):
            return set(yaml.load(path.read_bytes(), yaml.BaseLoader).get("cluster") or ())
    return set()


def as_yaml(root: Path, advice: dict[str, Advice]) -> str:
    """Return settings for ``includeConfigs``."""
    lines = ["# Memory requests in MiB. A label's request in the file that includes this one wins."]
    sections: dict[str, list[str]] = {}
    clusters = _clusters(root)
    for label, item in advice.items():
        if item.request_memory_mib is None:
            lines.append(f"# No advice for {printable(label)}: {item.reason}.")
            continue
        saving = item.saving_gib_hours
        effect = (
            ""
            if saving is None
            else f"; would have {'saved' if saving >= 0 else 'cost'} {abs(saving):.3g} GiB-hours"
        )
        entry = f"requestMemory: {item.request_memory_mib}  # {item.reason}{effect}"
        if label in _OWN_SECTION:
            sections[label] = [f"  {entry}"]
        else:
            section = sections.setdefault("cluster" if label in clusters else "pipetask", [])
            section += [f"  {json.dumps(label)}:", f"    {entry}"]
    for name, entries in sections.items():
        lines += [f"{name}:", *entries]
    return "\n".join(lines if sections else [*lines, "{}"])
