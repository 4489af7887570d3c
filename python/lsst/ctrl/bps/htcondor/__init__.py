"""An HTCondor plugin for the Batch Processing Service, ``lsst.ctrl.bps``."""

from ._version import __version__
from .dag.model import HTCDag, HTCJob
from .errors import BadInputError, DeniedError, PluginError, UnreachableError
from .htcondor_service import HTC_DEFAULTS_URI, HTCondorService
from .htcondor_workflow import HTCondorWorkflow
from .lssthtc import (
    WmsNodeType,
    condor_history,
    condor_q,
    condor_search,
    condor_status,
    read_node_status,
    update_job_info,
)

__all__ = [
    "HTC_DEFAULTS_URI",
    "BadInputError",
    "DeniedError",
    "HTCDag",
    "HTCJob",
    "HTCondorService",
    "HTCondorWorkflow",
    "PluginError",
    "UnreachableError",
    "WmsNodeType",
    "__version__",
    "condor_history",
    "condor_q",
    "condor_search",
    "condor_status",
    "read_node_status",
    "update_job_info",
]
