"""The final job of a run that is being cancelled: a first cancel spares it, and a second removes it."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from ... import expressions
from ...errors import BadInputError
from ...lookup import constraints, job_ads
from ...pool.schedd import Ad, Schedd, job_id
from ...rundir.dagman import dagman_output
from ...rundir.reader import RunReader
from ...rundir.run import Dag, Job, Run

CANCEL_MARK = "bps_cancelled_once"
"""The attribute that a run's jobs get when a cancel leaves the run to end with its final job."""


@dataclasses.dataclass(frozen=True, slots=True)
class FinalStage:
    """A run's final job, and the DAGMan that submits it. In a batch submission that is the payload's."""

    run: Run
    dag: Dag
    job: Job
    cluster: int
    """The cluster of that DAGMan's job."""

    dagman_status: int | None
    """That DAGMan's ``JobStatus``, or `None` if it has left the queue."""

    @property
    def output(self) -> Path:
        """The file in which the DAGMan says what it does."""
        return self.run.layout.output(self.dag.file.path)

    @property
    def its_dagman(self) -> str:
        """The condition that the DAGMan's job meets."""
        return constraints.among_dagmans([self.cluster])

    @property
    def its_jobs(self) -> str:
        """The condition that the jobs of the DAGMan's nodes meet."""
        return f"DAGManJobId =?= {self.cluster}"

    @property
    def its_final_job(self) -> str:
        """The condition that the final job meets."""
        return f"{self.its_jobs} && DAGNodeName =?= {expressions.string(self.job.node.node)}"

    @property
    def is_to_come(self) -> bool:
        """Whether the DAGMan is in the queue, and had not submitted the final job when the run was read."""
        return self.dagman_status is not None and self.job.record is None

    def is_queued(self, schedd: Schedd) -> bool:
        """Say whether the final job is idle, running or held."""
        return bool(schedd.query(expressions.all_of(self.its_final_job, constraints.IS_ALIVE), ["ClusterId"]))

    def has_begun(self, schedd: Schedd) -> bool:
        """Say whether the final job is queued, or DAGMan has turned to it and is about to submit it."""
        if self.is_to_come and dagman_output.has_turned_to_final_node(self.output):
            return True
        return self.is_queued(schedd)


def find_final_stage(ads: list[Ad]) -> FinalStage | None:
    """Return the final stage of the run of some jobs, if they include that job or its DAGMan."""
    ours = [ad for ad in ads if job_ads.is_bps(ad)]
    if not ours:
        return None
    try:
        run = RunReader(job_ads.run_directory(next(filter(job_ads.is_dagman, ours), ours[0]))).read()
    except (BadInputError, OSError):  # Without its directory it could run nothing.
        return None
    inner = run.top.inner
    dags = [(job.id, inner[job.node.node]) for job in run.top.jobs if job.node.node in inner]
    for dagman_id, dag in [(run.status.id, run.top), *dags]:
        final = next((job for job in dag.jobs if job.node.is_final), None)
        if final and dagman_id:
            cluster = int(dagman_id.partition(".")[0])
            status = next((ad["JobStatus"] for ad in ours if ad["ClusterId"] == cluster), None)
            has_final_job = any(job_id(ad) == final.id for ad in ours)
            if status is not None or has_final_job:
                return FinalStage(run, dag, final, cluster, status)
    return None
