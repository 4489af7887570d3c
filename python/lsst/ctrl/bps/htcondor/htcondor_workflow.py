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
from .learning.run_start import LearningStart
from .manage.batch_submission import add_to_control_run
from .manage.run_directory_checks import ready_for
from .pool import environment
from .pool.session import Session
from .rundir.private_files import hide_records
from .translate.workflow import plan_run


def _largest_slot(machines_pattern: str) -> int:
    """Ask the collector for the most memory (MiB) that a slot of these machines has."""
    with Session() as session:
        return session.largest_slot(machines_pattern)


class HTCondorWorkflow(BaseWmsWorkflow):
    """A workflow translated into a DAG, and the run directory that it is written to.

    `HTCondorService.prepare` makes one of these, and `HTCondorService.submit`
    takes it.

    Parameters
    ----------
    name : `str`
        The workflow's unique name.
    config : `lsst.ctrl.bps.BpsConfig`, optional
        The submission's configuration.

    Attributes
    ----------
    submit_path : `str` or `None`
        The run directory, once the workflow has been written.
    run_id : `str` or `None`
        The id of the run's DAGMan job, once the workflow has been submitted.
    """

    def __init__(self, name: str, config: BpsConfig | None = None) -> None:
        super().__init__(name, config)
        self._plan = RunPlan(HTCDag(name))
        self._learning: LearningStart | None = None

    @property
    def dag(self) -> HTCDag:
        """The top DAG, which has no jobs until a workflow is translated (`HTCDag`)."""
        return self._plan.dag

    @classmethod
    def from_generic_workflow(
        cls, config: BpsConfig, generic_workflow: GenericWorkflow, out_prefix: str, service_class: str
    ) -> Self:
        """Translate a workflow of bps's. Nothing is written, but ``<run>.env.info.yaml`` is made private.

        The runs in ``learnMemoryFrom`` are read now. One that cannot be read gives a warning.

        Parameters
        ----------
        config : `lsst.ctrl.bps.BpsConfig`
            The submission's configuration.
        generic_workflow : `lsst.ctrl.bps.GenericWorkflow`
            The workflow to translate.
        out_prefix : `str`
            The directory that the run will be written to.
        service_class : `str`
            The full name of the service class, which is recorded in the run.

        Returns
        -------
        workflow : `HTCondorWorkflow`
            The translated workflow, ready for `write`.

        Raises
        ------
        BadInputError
            Raised if a setting or a job is wrong. The message names it.
        UnreachableError, DeniedError
            Raised if ``memoryLimit`` is set to nothing, and the pool cannot be
            asked for its largest slot.
        """
        hide_records(Path(out_prefix))
        workflow = cls(generic_workflow.name, config)
        workflow.service_class = service_class
        attrs = {"bps_wms_service": service_class, "bps_wms_workflow": f"{cls.__module__}.{cls.__qualname__}"}
        workflow._plan, learning = plan_run(
            config, generic_workflow, os.fspath(out_prefix), attrs, _largest_slot
        )
        if learning:
            workflow._learning = LearningStart(learning)
        return workflow

    def write(self, out_prefix: str) -> None:
        """Write the run directory, and set ``submit_path``.

        Parameters
        ----------
        out_prefix : `str`
            The run directory. It is created if it does not exist.

        Raises
        ------
        BadInputError
            Raised if the directory holds a run that has been submitted, if its
            path has a character that HTCondor cannot take, or if a directory
            of the jobs is a symbolic link. Nothing is written then.
        PluginError
            Raised if a file cannot be written, or another command is at work
            in the directory.
        """
        root = os.path.realpath(out_prefix)
        try:
            with ready_for(self.name, self._plan, Path(root)):
                if self._learning:
                    self._learning.write(Path(root))
                write_run(self._plan, Path(root))
                environment.write_file_if_missing(Path(root), self._plan.config)
        except OSError as error:
            raise PluginError(f"Cannot write the run to {root}: {error}") from None
        self.submit_path = root

    def add_to_parent_workflow(self, config: BpsConfig) -> None:
        """Add this workflow's labels to the run whose job prepared it.

        bps calls this during a batch submission, so that reports on the run
        count the jobs of this workflow too.

        Parameters
        ----------
        config : `lsst.ctrl.bps.BpsConfig`
            The submission's configuration. Its ``submitPath`` is used if this
            workflow has not been written.

        Raises
        ------
        BadInputError
            Raised if the directory holds no run that prepares a workflow.
        """
        root = Path(self.submit_path or config["submitPath"])
        add_to_control_run(root, str(self.dag.attrs["bps_job_summary"]))
