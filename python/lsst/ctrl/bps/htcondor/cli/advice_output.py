"""``stats --advise``: memory requests as YAML for a submit file, or as JSON."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from ..analysis.memory_advice import Advice, Basis, TooLittleData
from ..text import printable
from .units import jobs

# The jobs whose settings have a section of their own at the top level.
_OWN_SECTION = ("finalJob", "customJob", "buildQuantumGraph", "preparePayloadWorkflow")


def _reason(advice: Advice | TooLittleData) -> str:
    if isinstance(advice, TooLittleData):
        if advice.measured == 0:
            return "too little data, as none of its jobs succeeded and ran long enough to be measured"
        measured = f"{advice.measured} of its {advice.jobs} jobs"
        return (
            f"too little data, as the memory of only {measured} was measured, and {advice.needed} are needed"
        )
    match advice.basis:
        case Basis.PEAK:
            reason = f"the peak of {jobs(advice.measured)} was {advice.evidence} MiB"
        case Basis.RETRY:
            reason = f"a job was killed at {advice.evidence} MiB, and then succeeded with more"
        case Basis.NEVER_ENOUGH:
            reason = f"a job was killed at {advice.evidence} MiB"
    if advice.never_enough:
        reason += f"; {jobs(advice.never_enough)} never had enough, so this may be too low"
    if advice.is_from_short_jobs:
        reason += "; the jobs were so short that the pool may have missed their peaks"
    return reason


def _effect(advice: Advice) -> str:
    if advice.saving_gib_hours is None:
        return ""
    verb = "saved" if advice.saving_gib_hours >= 0 else "cost"
    return f"; this would have {verb} {abs(advice.saving_gib_hours):.3g} GiB-hours"


def _cluster_labels(root: Path) -> set[str]:
    """Return the labels that are clusters, by the configuration that bps saved in the run directory."""
    for path in root.glob("*_config.yaml"):
        try:
            return set(yaml.load(path.read_bytes(), yaml.BaseLoader).get("cluster") or ())
        except (OSError, ValueError, yaml.YAMLError, AttributeError, TypeError):
            continue
    return set()


def as_yaml(root: Path, by_label: Mapping[str, Advice | TooLittleData]) -> str:
    """Return settings that a submit file can take in with ``includeConfigs``."""
    lines = ["# Memory requests in MiB. A label's request in the file that includes this one wins."]
    sections: dict[str, list[str]] = {}
    clusters = _cluster_labels(root)
    for label, advice in by_label.items():
        if isinstance(advice, TooLittleData):
            lines.append(f"# No advice for {printable(label)}: {_reason(advice)}.")
            continue
        setting = f"requestMemory: {advice.request}  # {_reason(advice)}{_effect(advice)}"
        if label in _OWN_SECTION:
            sections[label] = [f"  {setting}"]
        else:
            section = sections.setdefault("cluster" if label in clusters else "pipetask", [])
            section += [f"  {json.dumps(label)}:", f"    {setting}"]
    for name, section in sections.items():
        lines += [f"{name}:", *section]
    if not sections:
        lines.append("{}")  # bps refuses a file that has only comments.
    return "\n".join(lines)


def as_json(advice: Advice | TooLittleData) -> dict[str, Any]:
    """Return one label's advice with the keys that the manual lists."""
    if isinstance(advice, TooLittleData):
        return {
            "request_memory_mib": None,
            "at_least": False,
            "saving_gib_hours": None,
            "reason": _reason(advice),
        }
    return {
        "request_memory_mib": advice.request,
        "at_least": advice.never_enough > 0,
        "saving_gib_hours": advice.saving_gib_hours,
        "reason": _reason(advice),
    }
