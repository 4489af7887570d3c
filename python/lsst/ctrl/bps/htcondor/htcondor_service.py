"""The interface that bps calls."""

from __future__ import annotations

__all__ = ["HTC_DEFAULTS_URI", "HTCondorService"]

from pathlib import Path
from typing import Any

from lsst.ctrl.bps import BaseWmsService, BpsConfig, GenericWorkflow, WmsRunReport, WmsStates
from lsst.daf.butler import Config
from lsst.resources import ResourcePath

from .errors import BadInputError, PluginError
from .garbage_collection import in_bulk
from .htcondor_workflow import HTCondorWorkflow
from .manage import cancel, query, restart, submit
from .pool.bindings import check_version
from .translate.workflow import check_settings

HTC_DEFAULTS_URI = ResourcePath("resource://lsst.ctrl.bps.htcondor/etc/htcondor_defaults.yaml")
"""The plugin's default settings (`lsst.resources.ResourcePath`)."""


class HTCondorService(BaseWmsService):
    """Runs bps workflows on HTCondor. Safe to use from several threads.

    A method whose result has a message puts any failure there. The others
    raise `PluginError`. An id is ``123``, ``123.0``, ``schedd#123.0#time`` or
    a run directory.
    """

    @property
    def defaults(self) -> Config:
        """The plugin's default settings (`lsst.daf.butler.Config`)."""
        return Config(HTC_DEFAULTS_URI)

    @property
    def defaults_uri(self) -> ResourcePath:
        """Where `defaults` come from (`lsst.resources.ResourcePath`)."""
        return HTC_DEFAULTS_URI

    def run_submission_checks(self) -> None:
        """Refuse settings that are wrong or missing, before any work is done."""
        config = (
            self.config
            if isinstance(self.config, BpsConfig)
            else BpsConfig(self.config, defaults=self.defaults)
        )
        check_version()
        check_settings(config)

    @in_bulk()
    def prepare(
        self, config: BpsConfig, generic_workflow: GenericWorkflow, out_prefix: str | None = None
    ) -> HTCondorWorkflow:
        """Write a workflow's run directory, or nothing if its input is bad."""
        if not (out_prefix := out_prefix or config["submitPath"]):
            raise BadInputError("There is no directory for the run. Set submitPath.")
        name = f"{type(self).__module__}.{type(self).__qualname__}"
        workflow = HTCondorWorkflow.from_generic_workflow(config, generic_workflow, out_prefix, name)
        workflow.write(out_prefix)
        return workflow

    def submit(self, workflow: HTCondorWorkflow, **kwargs: Any) -> HTCondorWorkflow:
        """Submit a prepared workflow exactly once, and set its ``run_id``."""
        if workflow is None or not workflow.submit_path:
            raise BadInputError(
                "There is no prepared workflow. For remoteBuild, use bpsBatchSubmission instead."
            )
        workflow.run_id = submit.submit(Path(workflow.submit_path)).id
        return workflow

    def restart(self, wms_workflow_id: str) -> tuple[str | None, str | None, str]:
        """Run again what did not finish; return the id, name and a message."""
        try:
            return restart.restart(wms_workflow_id)
        except (PluginError, OSError) as error:
            return None, None, str(error)

    def list_submitted_jobs(
        self,
        wms_id: str | int | None = None,
        user: str | None = None,
        require_bps: bool = True,
        pass_thru: str | None = None,
        is_global: bool = False,
    ) -> list[str]:
        """Return the global ids that `cancel` needs to remove what matches."""
        return cancel.list_jobs(wms_id, user, require_bps, pass_thru, is_global)

    def cancel(self, wms_id: str | int, pass_thru: str | None = None) -> tuple[bool, str]:
        """Remove an id's jobs. ``pass_thru`` is a constraint, ``-forcex``, or both."""
        try:
            cancel.cancel(wms_id, pass_thru)
        except (PluginError, OSError) as error:
            return False, str(error)
        return True, ""

    def get_status(
        self, wms_workflow_id: str | int, hist: float = 1, is_global: bool = False
    ) -> tuple[WmsStates, str]:
        """Return a run's state and a message, without reading about its jobs."""
        try:
            state, notes = query.status(wms_workflow_id, hist, is_global)
        except (PluginError, OSError) as error:
            return WmsStates.UNKNOWN, str(error)
        return state, "\n".join(notes)

    def report(
        self,
        wms_workflow_id: str | int | None = None,
        user: str | None = None,
        hist: float | None = 0,
        pass_thru: str | None = None,
        is_global: bool = False,
        return_exit_codes: bool = False,
    ) -> tuple[list[WmsRunReport], str]:
        """Return one run in detail, exit codes included, or a summary of all."""
        try:
            if wms_workflow_id is None:
                runs, notes = query.summary_report(user, hist, pass_thru, is_global)
            else:
                runs, notes = query.detailed_report(wms_workflow_id, hist, is_global)
        except (PluginError, OSError) as error:
            return [], str(error)
        return runs, "\n".join(f"WARNING: {note}" for note in notes)

    def ping(self, pass_thru: str | None = None) -> tuple[int, str]:
        """Return 0 if the local schedd and the collector work, else 1 and why."""
        problems = query.ping()
        return int(bool(problems)), "\n".join(problems)
