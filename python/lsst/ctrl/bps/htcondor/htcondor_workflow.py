"""A workflow in HTCondor's terms."""

from __future__ import annotations

__all__ = ["HTCondorWorkflow"]

import os
from pathlib import Path
from typing import Self

from lsst.ctrl.bps import BaseWmsWorkflow, BpsConfig, GenericWorkflow

from .dag.model import HTCDag, RunPlan
from .dag.writer import write_run
from .errors import PluginError
from .manage.lazy import add_to_control_run
from .translate.workflow import check_directory, plan_run


class HTCondorWorkflow(BaseWmsWorkflow):
    """A DAG, and the run directory that it is written to.

    Parameters
    ----------
    name : `str`
        The workflow's unique name.
    config : `lsst.ctrl.bps.BpsConfig`, optional
        The submission's configuration.
    """

    def __init__(self, name: str, config: BpsConfig | None = None) -> None:
        super().__init__(name, config)
        self._plan = RunPlan(HTCDag(name))

    @property
    def dag(self) -> HTCDag:
        """The top DAG (`HTCDag`)."""
        return self._plan.dag

    @classmethod
    def from_generic_workflow(
        cls, config: BpsConfig, generic_workflow: GenericWorkflow, out_prefix: str, service_class: str
    ) -> Self:
        """Translate a workflow, or raise `BadInputError`. Writes nothing."""
        workflow = cls(generic_workflow.name, config)
        workflow.service_class = service_class
        attrs = {"bps_wms_service": service_class, "bps_wms_workflow": f"{cls.__module__}.{cls.__qualname__}"}
        workflow._plan = plan_run(config, generic_workflow, os.fspath(out_prefix), attrs)
        return workflow

    def write(self, out_prefix: str) -> None:
        """Write the run directory."""
        root = os.path.realpath(out_prefix)
        check_directory(root)
        try:
            write_run(self._plan, Path(root))
        except OSError as error:
            raise PluginError(f"Cannot write the run to {root}: {error}") from None
        self.submit_path = root

    def add_to_parent_workflow(self, config: BpsConfig) -> None:
        """Add this workflow's labels to the run whose job prepared it."""
        root = Path(self.submit_path or config["submitPath"])
        add_to_control_run(root, str(self.dag.attrs["bps_job_summary"]))
