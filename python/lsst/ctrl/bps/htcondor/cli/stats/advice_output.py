"""``stats --advise``: memory requests as YAML for a submit file, or as JSON."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import yaml

from ...analysis import Run
from ...analysis.figures.memory_advice import Advice, Basis, Method, TooLittleData, advise_runs
from ...rundir.saved_config import read_clusters
from ...summaries import unpack_counts
from ...text import printable
from ..units import jobs

# The jobs whose settings have a section of their own at the top level.
_OWN_SECTION = ("finalJob", "customJob", "buildQuantumGraph", "preparePayloadWorkflow")


def _reason(advice: Advice | TooLittleData, method: Method) -> str:
    if isinstance(advice, TooLittleData):
        if advice.unmeasured:
            return (
                f"the monitor did not measure {advice.unmeasured:,} of its {jobs(advice.jobs)},"
                " and the pool's samples can be far below a peak"
            )
        if advice.measured == 0:
            return "too little data, as none of its jobs succeeded"
        measured = f"{advice.measured} of its {advice.jobs} jobs"
        return (
            f"too little data, as the memory of only {measured} was measured, and {advice.needed} are needed"
        )
    match advice.basis:
        case Basis.PEAK:
            reason = f"the peak of {jobs(advice.measured)} was {advice.evidence} MiB"
        case Basis.SAMPLE:
            reason = f"the pool saw a job use at least {advice.evidence} MiB"
        case Basis.RETRY:
            reason = f"a job was killed at {advice.evidence} MiB, and then succeeded"
            reason += " with more" if advice.request > advice.evidence else ""
        case Basis.NEVER_ENOUGH:
            reason = f"a job was killed at {advice.evidence} MiB"
        case Basis.LEAST_WASTE:
            reason = f"this wastes least on {jobs(advice.measured)}, which reached {advice.evidence} MiB"
        case Basis.FEW_JOBS:
            reason = f"{jobs(advice.measured)} reached {advice.evidence} MiB, and so few need a wide margin"
        case Basis.PERCENTILE:
            reason = f"{advice.evidence} MiB is enough for {method.percentile:g} % of {jobs(advice.measured)}"
    if advice.too_large:
        reason += f"; {jobs(advice.too_large)} would need memoryMultiplier and a retry to get more"
    if advice.unmeasured:
        reason += f"; the monitor did not measure {jobs(advice.unmeasured)}"
    if advice.never_enough:
        reason += f"; {jobs(advice.never_enough)} never had enough, so this may be too low"
    return reason


def _effect(advice: Advice) -> str:
    if advice.saving_gib_hours is None:
        return ""
    verb = "saved" if advice.saving_gib_hours >= 0 else "cost"
    return f"; this would have {verb} {abs(advice.saving_gib_hours):.3g} GiB-hours"


def _cluster_labels(run: Run) -> set[str]:
    """Return the labels that are clusters, by the configuration that bps saved in the run directory."""
    if clusters := read_clusters(run.path):
        return set(clusters)
    # Without it, a cluster shows itself by a label that is not one of the run's tasks.
    tasks = unpack_counts(run.attrs.get("bps_run_quanta", ""))
    if not tasks:
        return set()
    return {job.node.label for job in run.jobs} - {*tasks, "pipetaskInit"}


def as_yaml(runs: Sequence[Run], method: Method) -> str:
    """Return settings that a submit file can take in with ``includeConfigs``."""
    lines = ["# Memory requests in MiB. A label's request in the file that includes this one wins."]
    sections: dict[str, list[str]] = {}
    clusters = {label for run in runs for label in _cluster_labels(run)}
    for label, advice in advise_runs(runs, method).items():
        if isinstance(advice, TooLittleData):
            lines.append(f"# No advice for {printable(label)}: {_reason(advice, method)}.")
            continue
        setting = f"requestMemory: {advice.request}  # {_reason(advice, method)}{_effect(advice)}"
        if label in _OWN_SECTION:
            sections[label] = [f"  {setting}"]
        else:
            section = sections.setdefault("cluster" if label in clusters else "pipetask", [])
            key = yaml.safe_dump(label, default_style='"', width=math.inf).rstrip()
            section += [f"  {key}:", f"    {setting}"]
    for name, section in sections.items():
        lines += [f"{name}:", *section]
    if not sections:
        lines.append("{}")  # bps refuses a file that has only comments.
    return "\n".join(lines)


def _label_as_json(advice: Advice | TooLittleData, method: Method) -> dict[str, Any]:
    known = advice if isinstance(advice, Advice) else None
    return {
        "request_memory_mib": known and known.request,
        "at_least": bool(known and (known.never_enough or known.basis is Basis.SAMPLE)),
        "saving_gib_hours": known and known.saving_gib_hours,
        "reason": _reason(advice, method),
    }


def as_json(runs: Sequence[Run], method: Method) -> dict[str, dict[str, Any]]:
    """Return each label's advice, with the keys that the manual lists."""
    return {label: _label_as_json(advice, method) for label, advice in advise_runs(runs, method).items()}
