"""The duty that keeps the jobs which wait out an outage from using up DAGMan's limit on idle jobs.

DAGMan counts a held job as idle, and submits nothing while it has as many idle jobs as its limit allows. So
that limit is raised by the number of waiting jobs, and put back afterwards. Since HTCondor 25.10, DAGMan
takes no higher limit than the site's own.
"""

from __future__ import annotations

from collections import Counter
from pathlib import Path

from .. import expressions
from ..lookup import constraints
from ..lookup.run_lookup import home_schedd
from ..pool.schedd import Ad, Schedd
from ..pool.session import Session
from ..rundir.events.job_records import HELD
from .duty import Look

_LIMIT = "DAGMan_MaxIdle"
_OWN_LIMIT = "bps_own_max_idle"
"""While a DAGMan's limit is raised, this attribute of its job has the limit that it had before."""

_MOST_WAITING = 20_000
"""If an outage hits every job, the whole run must not pour into the queue."""


class IdleLimit:
    """The duty, for the run in the directory ``root``."""

    interval = 10.0

    def __init__(self, root: Path) -> None:
        self._ours = constraints.in_directory(root)
        self._may_be_raised = True  # By a supervisor that has died.
        self._asked: dict[int, tuple[int, int]] = {}
        """For each DAGMan, the limit that it was last asked to take, and the one that it had then."""

    def look(self, look: Look) -> None:
        """Give each DAGMan of the run the limit that its waiting jobs call for."""
        counts: Counter[str] = Counter()
        examples: dict[str, int] = {}
        for jobs in look.jobs_by_label.values():
            for job in jobs:
                if job.state is HELD and job.record and job.record.hold and job.record.hold.is_wait:
                    counts[job.node.dag] += 1
                    examples[job.node.dag] = job.record.cluster
        if not counts and not self._may_be_raised:
            return

        self._may_be_raised = True
        by_example = {examples[dag]: count for dag, count in counts.items()}
        wanted = expressions.any_of(constraints.IS_DAGMAN, constraints.among_clusters(sorted(by_example)))
        with Session() as session:
            schedd = home_schedd(session, look.run)
            ads = schedd.query(
                expressions.all_of(wanted, self._ours), ["ClusterId", "DAGManJobId", _LIMIT, _OWN_LIMIT]
            )
            waiting = {
                ad["DAGManJobId"]: by_example[ad["ClusterId"]] for ad in ads if ad["ClusterId"] in by_example
            }
            for ad in ads:
                if _LIMIT in ad and (_OWN_LIMIT in ad or ad["ClusterId"] in waiting):
                    self._set_limit(schedd, ad, waiting.get(ad["ClusterId"], 0))
        self._may_be_raised = bool(counts)

    def _set_limit(self, schedd: Schedd, dagman: Ad, waiting: int) -> None:
        cluster, present = dagman["ClusterId"], dagman[_LIMIT]
        own: int = dagman.get(_OWN_LIMIT) or present
        if _OWN_LIMIT not in dagman:
            schedd.edit(f"ClusterId == {cluster}", _OWN_LIMIT, str(own))
        wanted = own and own + min(waiting, _MOST_WAITING)  # A limit of 0 is none.
        if self._asked.get(cluster) != (wanted, present):
            schedd.limit_idle_jobs(cluster, wanted)
            self._asked[cluster] = wanted, present
        if not waiting:
            schedd.edit(f"ClusterId == {cluster}", _OWN_LIMIT, "undefined")
