"""Keeping DAGMan's SERVICE nodes, for provisioning and for learning, out of the result of a run."""

from __future__ import annotations

import dataclasses

from ..dag.model import HTCJob, RunPlan


def _overlook_failed_services(final: HTCJob) -> None:
    """Have the final node succeed though a service job has died, or was refused by the site.

    DAGMan then tells the final node that a node has failed, but counts none.
    A POST script on the service node will not do: if the job is refused, DAGMan crashes.
    """
    arguments = final.options.post.removeprefix("final $JOB")
    final.options = dataclasses.replace(final.options, post=f"counted $JOB $FAILED_COUNT{arguments}")


def keep_from_failing_run(plan: RunPlan) -> None:
    """Make a run end as it would have without its service jobs, whatever becomes of them."""
    if plan.dag.final is not None and plan.dag.services:
        _overlook_failed_services(plan.dag.final)

    # A service job leaves DAGMan with a wrong count of idle jobs, if it has never started or if DAGMan
    # was held and released. At the end of the run DAGMan warns of that count, and by default it
    # takes the warning for a fatal error.
    plan.config.setdefault("DAGMAN_USE_STRICT", "0")
