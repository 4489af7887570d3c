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
from .manage import restart, submit
from .manage.cancel import job_removal
from .manage.report import run_reports
from .pool.bindings import check_version
from .pool.session import Session
from .rundir.private_files import hide_record_when_written
from .standard_streams import let_bps_print_any_text
from .translate.early_checks import check_settings

HTC_DEFAULTS_URI = ResourcePath("resource://lsst.ctrl.bps.htcondor/etc/htcondor_defaults.yaml")
"""The plugin's default settings (`lsst.resources.ResourcePath`)."""


class HTCondorService(BaseWmsService):
    """Runs bps workflows on HTCondor. Safe to use from several threads.

    A method whose result has a message puts any failure there. The others
    raise `PluginError`. An id is ``123``, ``123.0``, ``schedd#123.0#time``,
    a run directory, or a run name or output collection that means just one run.

    Parameters
    ----------
    config : `lsst.ctrl.bps.BpsConfig` or `dict`
        The submission's configuration. Only `run_submission_checks` reads it,
        so ``{}`` will do for all else.
    """

    def __init__(self, config: BpsConfig | dict[str, Any]) -> None:
        super().__init__(config)
        let_bps_print_any_text()

    @property
    def defaults(self) -> Config:
        """The plugin's default settings (`lsst.daf.butler.Config`)."""
        return Config(HTC_DEFAULTS_URI)

    @property
    def defaults_uri(self) -> ResourcePath:
        """Where `defaults` come from (`lsst.resources.ResourcePath`)."""
        return HTC_DEFAULTS_URI

    def run_submission_checks(self) -> None:
        """Check the settings, before bps spends hours on a quantum graph.

        This changes a `~lsst.ctrl.bps.BpsConfig` that the service was given.
        It applies ``bpsGenerateConfig``, puts back text that YAML has misread,
        makes a relative ``butlerConfig`` absolute, and turns the requests of
        clustered tasks into numbers.

        Raises
        ------
        BadInputError
            Raised if a setting is wrong or missing.
        PluginError
            Raised if HTCondor's Python bindings are too old.
        """
        check_version()
        if isinstance(self.config, BpsConfig):
            check_settings(self.config)
            hide_record_when_written(self.config)
        else:
            check_settings(BpsConfig(self.config, defaults=self.defaults))

    def prepare(
        self, config: BpsConfig, generic_workflow: GenericWorkflow, out_prefix: str | None = None
    ) -> HTCondorWorkflow:
        """Write the run directory for a workflow.

        Parameters
        ----------
        config : `lsst.ctrl.bps.BpsConfig`
            The submission's configuration.
        generic_workflow : `lsst.ctrl.bps.GenericWorkflow`
            The jobs, and the order among them.
        out_prefix : `str`, optional
            The run directory. The default is the setting ``submitPath``.

        Returns
        -------
        workflow : `HTCondorWorkflow`
            The workflow, ready for `submit`.

        Raises
        ------
        BadInputError
            Raised if a setting or a job is wrong, or the directory holds a run
            that has been submitted. Nothing is written then.
        PluginError
            Raised if the directory cannot be written.
        """
        directory = out_prefix or config["submitPath"]
        if not directory:
            raise BadInputError("There is no directory for the run. Set submitPath.")
        name = f"{type(self).__module__}.{type(self).__qualname__}"
        with in_bulk():
            workflow = HTCondorWorkflow.from_generic_workflow(config, generic_workflow, directory, name)
            workflow.write(directory)
        return workflow

    def submit(self, workflow: HTCondorWorkflow, **kwargs: Any) -> HTCondorWorkflow:
        """Submit a prepared workflow to the local schedd, exactly once.

        Parameters
        ----------
        workflow : `HTCondorWorkflow`
            The result of `prepare`.
        **kwargs
            Ignored. bps passes on options that other plugins use.

        Returns
        -------
        workflow : `HTCondorWorkflow`
            The same workflow, with its ``run_id`` set.

        Raises
        ------
        BadInputError
            Raised if the workflow is not prepared, or was submitted before.
        DeniedError
            Raised if the schedd refuses it.
        UnreachableError
            Raised if the schedd does not answer in time.
        PluginError
            Raised if a file cannot be written, as on a full disk.
        """
        if workflow is None or not workflow.submit_path:
            raise BadInputError(
                "There is no prepared workflow. For remoteBuild, use bpsBatchSubmission instead."
            )
        workflow.run_id = submit.submit(Path(workflow.submit_path)).id
        return workflow

    def restart(self, wms_workflow_id: str) -> tuple[str | None, str | None, str]:
        """Run the jobs of a run again that did not succeed, and its final job.

        Parameters
        ----------
        wms_workflow_id : `str`
            The run's id or directory.

        Returns
        -------
        new_id : `str` or `None`
            The id of the new attempt, or `None` if there is none.
        name : `str` or `None`
            The run's name, or `None` if it was not restarted.
        message : `str`
            Why it was not restarted, or else any warnings.
        """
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
        """Return the ids that `cancel` needs in order to remove the matching jobs.

        Parameters
        ----------
        wms_id : `str` or `int`, optional
            The id of a run or a job, or a run directory.
        user : `str`, optional
            The jobs' owner or bps operator.
        require_bps : `bool`, optional
            Whether to leave out the jobs that bps did not submit.
        pass_thru : `str`, optional
            A ClassAd expression that the runs or jobs must meet, as in `cancel`.
        is_global : `bool`, optional
            Whether to ask all schedds, and not only the local one.

        Returns
        -------
        ids : `list` [`str`]
            The fewest global ids that cover the jobs. Without an id, a user or
            a constraint, it is empty.

        Raises
        ------
        BadInputError
            Raised if the constraint is wrong, or several schedds have the id.
        UnreachableError
            Raised if nothing was found, and a schedd did not answer.
        """
        return job_removal.ids_to_cancel(wms_id, user, require_bps, pass_thru, is_global)

    def cancel(self, wms_id: str | int, pass_thru: str | None = None) -> tuple[bool, str]:
        """Remove a run or a job from the queue. Only a second cancel removes a run's final job.

        Parameters
        ----------
        wms_id : `str` or `int`
            The id of a run or a job, or a run directory.
        pass_thru : `str`, optional
            A ClassAd expression, ``-forcex``, or both. An expression that uses
            only the attributes of a run selects the whole run, and any other
            only the jobs that meet it.

        Returns
        -------
        removed : `bool`
            Whether any job was removed. None is in the first cancel of a run
            that has only its final job left.
        message : `str`
            Why none was, or else "".
        """
        try:
            job_removal.cancel(wms_id, pass_thru)
        except (PluginError, OSError) as error:
            return False, str(error)
        return True, ""

    def get_status(
        self, wms_workflow_id: str | int, hist: float = 1, is_global: bool = False
    ) -> tuple[WmsStates, str]:
        """Return the state of a run. This takes the same short time for a run of any size.

        Parameters
        ----------
        wms_workflow_id : `str` or `int`
            The run's id or directory. A directory needs no daemon.
        hist : `float`, optional
            The days of history in which to look for an id. At least 14 are
            searched.
        is_global : `bool`, optional
            Whether to look for an id on all schedds.

        Returns
        -------
        state : `lsst.ctrl.bps.WmsStates`
            The state, which is ``UNKNOWN`` if it could not be found out.
        message : `str`
            Why it could not, or else any warnings.
        """
        try:
            state, warnings = run_reports.status(wms_workflow_id, hist, is_global)
        except (PluginError, OSError) as error:
            return WmsStates.UNKNOWN, str(error)
        return state, "\n".join(warnings)

    def report(
        self,
        wms_workflow_id: str | int | None = None,
        user: str | None = None,
        hist: float | None = 0,
        pass_thru: str | None = None,
        is_global: bool = False,
        return_exit_codes: bool = False,
    ) -> tuple[list[WmsRunReport], str]:
        """Return one run in detail, or a summary of all.

        Parameters
        ----------
        wms_workflow_id : `str` or `int`, optional
            The run's id or directory. Without it, all runs are summarised.
        user : `str`, optional
            For the summary, the runs' owner or bps operator.
        hist : `float`, optional
            The days of history to search. For an id, at least 14 are.
        pass_thru : `str`, optional
            For the summary, a ClassAd expression that the DAGMan jobs must meet.
        is_global : `bool`, optional
            Whether to ask all schedds, and not only the local one.
        return_exit_codes : `bool`, optional
            Ignored, because a detailed report always has the exit codes.

        Returns
        -------
        runs : `list` [`lsst.ctrl.bps.WmsRunReport`]
            The reports. It is empty if the run could not be found or read.
        message : `str`
            Why it could not, or else any warnings.
        """
        try:
            if wms_workflow_id is None:
                runs, warnings = run_reports.summary_report(user, hist, pass_thru, is_global)
            else:
                runs, warnings = run_reports.detailed_report(wms_workflow_id, hist, is_global)
        except (PluginError, OSError) as error:
            return [], str(error)
        return runs, "\n".join(f"WARNING: {warning}" for warning in warnings)

    def ping(self, pass_thru: str | None = None) -> tuple[int, str]:
        """Check that the local schedd and the collector work for this user.

        Parameters
        ----------
        pass_thru : `str`, optional
            Ignored.

        Returns
        -------
        status : `int`
            0 if both work, and otherwise 1.
        message : `str`
            What is wrong with each that does not.
        """
        with Session() as session:
            problems = session.ping()
        return (1 if problems else 0), "\n".join(problems)
