"""Why a run is stuck, and what its jobs used, as typed results for notebooks and campaign tools.

``bps-htcondor`` only shows these results, so it cannot disagree with them.

Examples
--------
>>> from lsst.ctrl.bps.htcondor import analysis
>>> run = analysis.open_run("submit/nightly/20260101T000000Z")  # doctest: +SKIP
>>> for cause in analysis.diagnose(run).causes:  # doctest: +SKIP
...     print(cause.count, cause.kind, cause.message)
>>> analysis.usage(run)["isr"].peak_memory_mib.max  # doctest: +SKIP
"""

from ..learning.model import MemoryModel
from ..rundir.journal.changes import SkipNote
from ..rundir.run import Run
from .causes.bad_machines import BadMachine
from .causes.diagnosis import Cause, CauseJob, Diagnosis, diagnose
from .causes.findings import CauseKind, FailedQuantum
from .figures.cost import Cost, Hours, LabelCost, cost
from .figures.label_usage import LabelUsage, Spread, usage
from .jobs.job_rows import JobSummary, list_jobs
from .opening import OpenedRuns, open_run, open_runs
from .quanta.quanta_list import QuantumSummary, list_quanta
from .quanta.quantum_states import QuantumState

__all__ = [
    "BadMachine",
    "Cause",
    "CauseJob",
    "CauseKind",
    "Cost",
    "Diagnosis",
    "FailedQuantum",
    "Hours",
    "JobSummary",
    "LabelCost",
    "LabelUsage",
    "MemoryModel",
    "OpenedRuns",
    "QuantumState",
    "QuantumSummary",
    "Run",
    "SkipNote",
    "Spread",
    "cost",
    "diagnose",
    "list_jobs",
    "list_quanta",
    "open_run",
    "open_runs",
    "usage",
]
