"""What ``why`` and the page say about rescues."""

from __future__ import annotations

from collections.abc import Iterator

from ... import conventions
from ...analysis import Cause, CauseKind, Run
from ...analysis.causes import findings
from ...rundir.layout import quantum_graph_files
from ...shell_words import shell_word


def _change_for(cause: Cause) -> tuple[str, str] | None:
    """Return a fix that a retry cannot apply, and the option of ``rescue`` that does."""
    finding = cause.finding
    if isinstance(finding, findings.QuantumRaised):
        return "If the fix is a change of configuration", f"--config {shell_word(finding.task)}:FIELD=VALUE"
    if isinstance(finding, findings.QuantumDied) and finding.death is findings.Death.TIMEOUT:
        return "To give pipetask a longer timeout", "--set extraRunQuantumOptions=OPTIONS"
    if cause.kind is CauseKind.WALLTIME:
        return "To give more time to only what is left", "--set requestWalltime=SECONDS"
    if isinstance(finding, findings.OutOfMemory) and finding.end is findings.LadderEnd.OTHER_PLUGIN:
        return "To give more memory to only what is left", "--set requestMemory=MIB"
    return None


def rescue_steps(run: Run, cause: Cause) -> Iterator[str]:
    """Yield the advice to rescue a run, if a retry may not help with a cause."""
    change = _change_for(cause)
    if change and list(cause.labels) != [conventions.FINAL_LABEL] and quantum_graph_files(run.path):
        purpose, option = change
        when = " when the run has ended" if run.status.is_live else ""
        yield f"{purpose}, run{when}: bps-htcondor rescue {shell_word(run.path)} {option}"
