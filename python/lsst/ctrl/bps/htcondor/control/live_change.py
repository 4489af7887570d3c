"""Carrying out a retry or a skip in a live run, by amending its DAGs while their DAGMans are stopped.

The DAGs are written from the outside in. Until the innermost is written, its
jobs are reported as before. So if the command is cut short, repeating it selects
the same jobs, and finds the rest already done.
"""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Sequence

from lsst.ctrl.bps import WmsStates

from ..edits.amended_dag import write_amendments
from ..edits.dependants import Outlook, outlook
from ..edits.group_reruns import has_ended, lacked_inputs, run_groups_again
from ..edits.left_out_jobs import (
    Plans,
    bar_unlogged_failures,
    lead_edges_around,
    let_groups_succeed,
    standing_when_skipped,
    started_nodes,
    would_start_again,
)
from ..edits.recovery_files import forget_failures, reopen
from ..edits.restart_memory import memory_lines
from ..errors import PluginError
from ..rundir.dagman.amendments import Amendments
from ..rundir.dagman.dagfile import Kind
from ..rundir.events.event_log import EventLog
from ..rundir.journal.tune_entries import read_tunings
from ..rundir.run import Dag, Job, Run
from ..rundir.states.amended_states import standing_of
from .dagman_stop import dags_around


@dataclasses.dataclass(frozen=True, slots=True)
class Request:
    """What is to become of some jobs."""

    jobs: Sequence[Job]
    skip: bool | None = None
    """`None` to run them again. Otherwise they are skipped, and this says whether their dependants run."""

    def skips(self, run: Run) -> dict[str, bool]:
        """Return the jobs that will be skipped afterwards, by name."""
        skips: dict[str, bool] = {}
        for dag in run.top.walk():
            skipped = dag.file.amendments.skipped
            skips |= {node.name: skipped[node.node] for node in dag.file.nodes if node.is_skipped}
        for job in self.jobs:
            if self.skip is None:
                skips.pop(job.node.name, None)
            else:
                skips[job.node.name] = self.skip
        return skips

    def outlook(self, run: Run) -> Outlook:
        """Return what will run because of this."""
        return outlook(run, () if self.skip is False else self.jobs, self.skips(run))


def _add_retries(run: Run, dag: Dag, amendments: Amendments, jobs: list[Job]) -> None:
    # A barred job's own record may be that of an earlier attempt, so ask the log.
    logged = EventLog(run.layout.node_log(dag.file.path), names_nodes=True).update().jobs.by_node
    for node in (job.node.node for job in jobs):
        amendments.retries[node] = len(logged[node].with_earlier()) if node in logged else 0
        amendments.barred.pop(node, None)
        amendments.skipped.pop(node, None)
        amendments.memory[node] = ""
    tunings, _ = read_tunings(run.path)
    amendments.memory |= {line.split()[1]: line for line in memory_lines(jobs, True, tunings)}


def add_skips(amendments: Amendments, jobs: list[Job], run_dependants: bool) -> None:
    """Note that some jobs of a DAG are skipped, and bar those that DAGMan would start."""
    for job in jobs:
        amendments.skipped[job.node.node] = run_dependants
        if job.record is None or would_start_again(job) or job.node.node in amendments.barred:
            amendments.barred[job.node.node] = standing_when_skipped(job)


class _Planner:
    """Works out the amendments for a request, and which DAGs will start anew."""

    def __init__(self, run: Run, request: Request, expected: Outlook) -> None:
        self._run = run
        self._request = request
        self._outlook = expected
        self._selected = {job.node.key for job in request.jobs}
        self._stopped = {dag.file.path for dag in dags_around(run.top, request.jobs)}
        self.plans: Plans = {}
        self.to_go_on: list[Dag] = []
        """The stopped DAGs whose DAGMans have not ended."""

        self.to_reopen: list[Dag] = []
        """The groups whose DAGMans have ended, and will be submitted again."""

    def _plan_jobs(self, dag: Dag, amendments: Amendments, has_stopped: bool, was_removed: bool) -> bool:
        """Amend a DAG for its own jobs. Return whether it has new work."""
        selected = [job for job in dag.jobs if job.node.key in self._selected]
        has_work = bool(selected) and self._request.skip is not False
        if has_stopped:
            bar_unlogged_failures(dag, amendments)
        for job in dag.jobs if has_stopped and was_removed else ():
            if job.node.kind is Kind.PAYLOAD and job.node.key in self._outlook.unasked:
                amendments.barred[job.node.node] = standing_of(job)
        for job in dag.jobs if amendments.barred else ():
            if job.state is WmsStates.PRUNED and job.node.key in self._outlook.freed:
                has_work |= amendments.barred.pop(job.node.node, None) is not None

        if selected:
            if self._request.skip is None:
                _add_retries(self._run, dag, amendments, selected)
            else:
                add_skips(amendments, selected, self._request.skip)
            lead_edges_around(dag, amendments, started_nodes(dag))
        return has_work

    def plan(self, dag: Dag, group: Job | None = None) -> bool:
        """Plan a DAG, which may be that of a group, and those inside it. Return whether it has new work."""
        amendments = self.plans[dag.file.path] = copy.deepcopy(dag.file.amendments)
        has_stopped = dag.file.path in self._stopped
        if has_stopped and not (group and has_ended(group)):
            self.to_go_on.append(dag)
        was_removed = bool(group and group.record and group.record.removal)
        has_work = self._plan_jobs(dag, amendments, has_stopped, was_removed)

        again = lacked_inputs(dag, self._outlook.freed) if dag.inner else set()
        for member in [job for job in dag.jobs if job.node.node in dag.inner]:
            inner = dag.inner[member.node.node]
            if self.plan(inner, member):
                has_work = True
                if has_ended(member):
                    again.add(member.node.node)
            if member.node.node in again and has_ended(member):
                self.to_reopen.append(inner)
        run_groups_again(dag, amendments, again)
        return has_work or bool(again)


def write_failed(error: OSError) -> PluginError:
    """Return the error for a change that could not be written."""
    return PluginError(f"The change was not finished: {error}. When that is fixed, repeat this command.")


def carry_out(run: Run, request: Request, expected: Outlook) -> None:
    """Write a request into the files of a run that is `standing_still`, or raise `OSError`."""
    planner = _Planner(run, request, expected)
    planner.plan(run.top)
    let_groups_succeed(run, run.top, planner.plans)

    for dag in planner.to_reopen:
        reopen(run.layout, dag.file.path)
    goes_on = {dag.file.path for dag in (*planner.to_reopen, *planner.to_go_on)}
    for dag in run.top.walk():
        amendments = planner.plans[dag.file.path]
        if dag.file.path in goes_on:
            forget_failures(run.layout, dag, _nodes_to_run(dag, amendments, request))
        write_amendments(dag.file, amendments)


def _nodes_to_run(dag: Dag, amendments: Amendments, request: Request) -> set[str]:
    """Return the nodes whose failures DAGMan is going to put behind it."""
    old = dag.file.amendments
    nodes = {node for node, failures in amendments.retries.items() if old.retries.get(node) != failures}
    nodes |= old.barred.keys() - amendments.barred.keys()
    nodes.update(job.node.node for job in request.jobs if request.skip is None)
    # Check nodes and entry nodes fail in their PRE scripts, which run again.
    nodes.update(job.node.node for job in dag.jobs if job.node.kind is Kind.PLUMBING and not job.record)
    return nodes
