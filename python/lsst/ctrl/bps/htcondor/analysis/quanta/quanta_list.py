"""What has become of each quantum of some runs, and which are missing from the Butler."""

from __future__ import annotations

import dataclasses
import logging
import os
import uuid
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from frozendict import frozendict

from lsst.ctrl.bps import WmsStates

from ...errors import PluginError, UnreachableError
from ...garbage_collection import in_bulk
from ...rundir.graph_file import graph_file, read_components, repository_name
from ...rundir.layout import quantum_graph_files
from ...rundir.run import Job, Run
from ..causes.pruning import Pruning
from ..jobs.dealt_with import given_up_jobs
from ..jobs.selection import names_all_failures, runs_quanta
from ..opening import Runs, as_runs, open_run
from ..output.job_errors import read_job_errors
from .butler_contents import PATIENCE, Contents, ask_butler, repository_of
from .late_inputs import find_late_inputs
from .quantum_states import (
    FINISHED,
    Facts,
    QuantumState,
    decide_states,
    has_exited_well,
    lost_to_skips,
    may_have_begun,
    presumed_state,
)
from .run_quanta import RunGraph, Values, quanta_of_jobs

_LOG = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, slots=True)
class QuantumSummary:
    """One quantum, with its latest result.

    Attributes
    ----------
    task : `str`
        The label of its task.
    data_id : `~collections.abc.Mapping` [`str`, `int` or `str`]
        Its data id, with the implied dimensions too.
    state : `QuantumState`
        What has become of it.
    in_butler : `bool` or `None`
        Whether it has finished, and all that it wrote is in the Butler. It is
        `None` if the Butler could not be asked.
    is_partial : `bool`
        Whether it was made without an input that was skipped, or from a result
        that was. Such a quantum counts as missing, even if it is in the Butler.
    run : `str`
        The name of the run that this result is from.
    job : `str` or `None`
        The name of its job in that run, if a job's arguments name it.
    is_skipped : `bool`
        Whether it is missing for no other reason than ``bps-htcondor skip``. It is then
        unfinished in a job that was given up on or waits for one, or partial and in the Butler.
    """

    task: str
    data_id: Mapping[str, int | str]
    state: QuantumState
    in_butler: bool | None
    is_partial: bool
    run: str
    job: str | None
    is_skipped: bool


def is_missing(quantum: QuantumSummary) -> bool | None:
    """Say whether the Butler lacks the whole result of a quantum. `None` means that it could not be asked."""
    return None if quantum.in_butler is None else quantum.is_partial or not quantum.in_butler


@dataclasses.dataclass(frozen=True, slots=True)
class RunQuanta:
    """The quanta of one run."""

    run: Run
    graph: RunGraph
    quanta: dict[uuid.UUID, QuantumSummary]
    repository: str
    contents: Contents | None
    """It is `None` if the Butler could not be asked. `doubt` then says why."""

    doubt: str = ""


def has_run_final_job(run: Run) -> bool:
    """Say whether a run's final job has succeeded in the newest attempt."""
    return any(
        job.state in (WmsStates.SUCCEEDED, WmsStates.FAILED) and has_exited_well(job)
        for job in run.final_jobs
    )


def _is_batch(run: Run) -> bool:
    return "bps_lazy_mapping" in run.attrs


@dataclasses.dataclass(slots=True)
class _JobQuanta:
    """A job's quanta, and what its output says of them."""

    job: Job
    quanta: set[uuid.UUID]
    failed: set[uuid.UUID] = dataclasses.field(default_factory=set)
    has_all_failures: bool = False

    @property
    def hides_results(self) -> bool:
        """Whether its state and its output leave open which of its quanta have finished."""
        is_open = len(self.quanta) > 1 or self.job.state is WmsStates.UNKNOWN
        return (
            is_open and may_have_begun(self.job) and not (has_exited_well(self.job) or self.has_all_failures)
        )


def _read_jobs(run: Run, graph: RunGraph) -> list[_JobQuanta]:
    by_name = quanta_of_jobs(graph.tasks, filter(runs_quanta, run.jobs))
    jobs = [_JobQuanta(job, quanta) for job in run.jobs if (quanta := by_name.get(job.node.name))]
    clustered = [each for each in jobs if len(each.quanta) > 1]
    for each, errors in zip(clustered, read_job_errors([each.job for each in clustered]), strict=True):
        named = set(map(graph.id_of, errors.quanta))
        each.failed = {quantum for quantum in each.quanta if quantum in named}
        each.has_all_failures = each.failed == named and names_all_failures(each.job, errors)
    return jobs


def _facts(
    run: Run, graph: RunGraph, jobs: Sequence[_JobQuanta], contents: Contents | None
) -> dict[uuid.UUID, Facts]:
    """Return what is known of each quantum, in the order of the graph."""
    found, is_registered = contents or Contents(), has_run_final_job(run)
    # A batch submission writes its jobs only after its graph.
    without_job = QuantumState.NOT_RUN if _is_batch(run) and not jobs else QuantumState.UNKNOWN
    facts = {quantum: Facts("", without_job) for quantum in graph.tasks}
    failures = found.logged.union(*(each.failed for each in jobs))
    # A job that waits in the queue for another try, as in an outage, has not given up on any quantum.
    failures.difference_update(*(each.quanta for each in jobs if each.job.state is WmsStates.PENDING))

    bypassed = {name for name, runs_dependants in run.journal.skips.items() if runs_dependants}
    failed = [job for job in run.jobs if job.state is WmsStates.FAILED and job.node.name not in bypassed]
    behind = Pruning(run, (WmsStates.PRUNED, WmsStates.UNREADY)).jobs_behind(failed) if failed else []
    blocked, given_up = {job.node.name for job in behind}, given_up_jobs(run)
    for each in jobs:
        name = each.job.node.name
        presumed = presumed_state(
            each.job,
            is_alone=len(each.quanta) == 1,
            is_blocked=name in blocked,
            is_asked=contents is not None and (is_registered or each.hides_results),
            has_failure=not failures.isdisjoint(each.quanta),
            has_all_failures=each.has_all_failures,
        )
        # That outranks the log of an earlier try.
        proven = QuantumState.SUCCEEDED if has_exited_well(each.job) else None
        is_bypassed = name in bypassed or (each.job.state is WmsStates.SUCCEEDED and not proven)
        for quantum in each.quanta:
            facts[quantum] = Facts(name, presumed, proven, is_bypassed, name in given_up)

    for quantum in failures:
        facts[quantum].proven = facts[quantum].proven or QuantumState.FAILED
    for quantum in found.registered | found.unregistered:
        facts[quantum].proven = (
            QuantumState.NO_WORK if quantum in found.without_work else QuantumState.SUCCEEDED
        )
    return facts


@in_bulk()
def read_run_quanta(run: Run, patience: float = PATIENCE, away: dict[str, str] | None = None) -> RunQuanta:
    """Return the quanta of one run. Raise `PluginError` if its graph or its jobs' files cannot be read.

    ``away`` keeps the error of each repository that could not be asked, so that it is waited for only once.
    """
    away = {} if away is None else away
    path = graph_file(run.path)
    graph = RunGraph(path, read_components(path))
    jobs, parents, repository = _read_jobs(run, graph), graph.parents(), repository_of(run, graph)
    is_registered = has_run_final_job(run)
    hidden = {
        quantum: [parent for parent in parents.get(quantum, ()) if parent in each.quanta]
        for each in jobs
        if each.hides_results and not is_registered
        for quantum in each.quanta
    }
    contents = None
    if repository not in away:
        try:
            contents = ask_butler(graph, repository, hidden, patience)
        except UnreachableError as error:
            away[repository] = error.message

    facts = _facts(run, graph, jobs, contents)
    states, partial = decide_states(facts, parents)
    whole: Collection[uuid.UUID] = ()
    # A final job may leave the chain alone on purpose. One that has not ended may not have come to it.
    if contents and (contents.place_in_chain is not None or is_registered or not graph.header.output):
        whole = contents.registered - contents.incomplete
    name, skipped = run.name, lost_to_skips(facts, parents, states, partial)
    quanta_by_id = {
        quantum: QuantumSummary(
            task,
            frozendict(graph.data_id(quantum)),
            states[quantum],
            quantum in whole if contents else None,
            quantum in partial,
            name,
            facts[quantum].job or None,
            quantum in skipped and (quantum in whole or quantum not in partial),
        )
        for quantum, task in graph.tasks.items()
    }
    return RunQuanta(run, graph, quanta_by_id, repository, contents, "" if contents else away[repository])


def awaiting_butler(found: RunQuanta) -> list[QuantumSummary]:
    """Return the quanta whose whole results have been made, and have never reached the Butler."""
    removed = found.contents.incomplete if found.contents and has_run_final_job(found.run) else ()
    return [
        each
        for quantum, each in found.quanta.items()
        if each.state in FINISHED
        and each.in_butler is False
        and not each.is_partial
        and quantum not in removed
    ]


@dataclasses.dataclass(slots=True)
class AllQuanta:
    """The quanta of some runs and their rescues, each once."""

    quanta: list[QuantumSummary] = dataclasses.field(default_factory=list)
    by_run: list[RunQuanta] = dataclasses.field(default_factory=list)
    """The runs that were read, from the oldest results to the latest."""

    unread: list[str] = dataclasses.field(default_factory=list)
    """For each run whose quanta are left out, or whose inputs could not be checked, why."""

    without_quanta: list[Run] = dataclasses.field(default_factory=list)
    """The runs that are not of a pipeline."""

    late_inputs: list[tuple[Run, dict[str, int]]] = dataclasses.field(default_factory=list)
    """The runs that were begun too early, each with how many inputs came later, by dataset type."""

    repeated_tasks: list[str] = dataclasses.field(default_factory=list)
    """The tasks that have quanta in several output chains or repositories."""

    @property
    def doubts(self) -> list[str]:
        """Why the Butler could not be asked."""
        return list(dict.fromkeys(each.doubt for each in self.by_run if each.doubt))


def _submitted_at(found: RunQuanta) -> tuple[bool, float, float]:
    """Return a key that sorts runs by their last submission. One that has had none replaces no result."""
    status, made = found.run.status, found.graph.header.timestamp.timestamp()
    seconds = status.global_id.partition(f"#{status.id}#")[2]
    return status.state is not WmsStates.UNREADY, int(seconds) if seconds.isdecimal() else made, made


_Destination = tuple[str, str]
"""A repository, and the collection in it where a reader looks for a run's results."""


def _destinations(runs: Sequence[RunQuanta], away: Collection[str]) -> dict[Path, _Destination]:
    """Return the destination of each run. Without an output chain, a rescue has that of its run."""
    found: dict[Path, _Destination] = {}
    for each in sorted(runs, key=lambda each: each.graph.header.timestamp):
        name, header, rescued = repository_name(each.repository), each.graph.header, each.run.rescues.rescued
        if os.path.isabs(name) and each.repository not in away:
            name = os.path.realpath(name)
        found[each.run.path] = (rescued and found.get(rescued)) or (name, header.output or header.output_run)
    return found


def _oldest_first(runs: Iterable[RunQuanta], destinations: Mapping[Path, _Destination]) -> list[RunQuanta]:
    """Sort runs by submission. Among those of one output chain, the chain's order counts."""
    ordered = sorted(runs, key=_submitted_at)
    chains: dict[_Destination, list[tuple[int, int, RunQuanta]]] = {}
    for index, each in enumerate(ordered):
        if each.contents and (place := each.contents.place_in_chain) is not None:
            chains.setdefault(destinations[each.run.path], []).append((index, place, each))
    for members in chains.values():
        from_the_back = sorted(members, key=lambda member: -member[1])
        for (index, _, _), (_, _, each) in zip(members, from_the_back, strict=True):
            ordered[index] = each
    return ordered


def _is_of_pipeline(run: Run) -> bool:
    return bool(run.attrs.get("bps_run_quanta") or _is_batch(run) or quantum_graph_files(run.path))


def _check_inputs(result: AllQuanta, destinations: Mapping[Path, _Destination], patience: float) -> None:
    """Fill in which of the runs were begun before another of them had made their inputs."""
    repositories: dict[str, list[RunQuanta]] = {}
    for each in result.by_run:
        if each.contents and each.run.state is not WmsStates.UNREADY:
            repositories.setdefault(destinations[each.run.path][0], []).append(each)
    for runs in repositories.values():
        graphs = [each.graph for each in runs if each.contents and each.contents.registered]
        # A rescue has the inputs of its run, which speaks for both.
        steps = {each.graph: each.run for each in runs if each.run.rescues.rescued not in destinations}
        try:
            late = find_late_inputs(runs[0].repository, graphs, list(steps), patience)
        except UnreachableError as error:
            result.unread.append(f"It is not known whether each run had all of its inputs. {error.message}")
        else:
            result.late_inputs += [(steps[graph], counts) for graph, counts in late.items()]


def about_late_inputs(run: Run, counts: Mapping[str, int]) -> str:
    """Return the sentence on a run that was begun too early."""
    listed = ", ".join(f"{count:,} {name}" for name, count in counts.items())
    return (
        f"{run.name} was made without inputs that reached the Butler only after its quantum graph was built:"
        f" {listed}."
    )


@in_bulk()
def read_quanta(runs: Sequence[Run], patience: float = PATIENCE) -> AllQuanta:
    """Return the latest result of each quantum of some runs, and of the runs that rescue them."""
    result, away = AllQuanta(), dict[str, str]()
    to_read, seen = list(runs), {run.path for run in runs}
    for run in to_read:
        if (rescue := run.rescues.rescue) and rescue not in seen:
            seen.add(rescue)
            try:
                to_read.append(open_run(rescue))
            except (PluginError, OSError) as error:
                result.unread.append(f"The rescue of {run.name} cannot be read. {error}")
    for run in to_read:
        if not _is_of_pipeline(run) and any(map(_is_of_pipeline, to_read)):
            result.without_quanta.append(run)
            continue
        try:
            result.by_run.append(read_run_quanta(run, patience, away))
        except PluginError as error:
            result.unread.append(f"The quanta of {run.name} are not known. {error.message}")

    destinations = _destinations(result.by_run, away)
    result.by_run = _oldest_first(result.by_run, destinations)
    _check_inputs(result, destinations, patience)
    read = {each.run.path for each in result.by_run}
    latest: dict[str, dict[_Destination, dict[Values, QuantumSummary]]] = {}
    for each in result.by_run:
        destination = destinations[each.run.path]
        may_be_rescued = each.run.rescues.rescue is not None and each.run.rescues.rescue not in read
        for task, ids in each.graph.ids.items():
            for values, quantum in sorted(ids.items()):
                summary = each.quanta[quantum]
                if may_be_rescued and is_missing(summary):
                    summary = dataclasses.replace(summary, in_butler=None)
                latest.setdefault(task, {}).setdefault(destination, {})[values] = summary
    result.quanta = [each for of_task in latest.values() for own in of_task.values() for each in own.values()]
    result.repeated_tasks = [task for task, of_task in latest.items() if len(of_task) > 1]
    return result


def list_quanta(runs: Runs, *, timeout: float = PATIENCE) -> list[QuantumSummary]:
    """List the quanta of some runs, and say which are in the Butler.

    In each output chain a quantum counts once, by its task and data id, with its
    latest result. The rescues of the runs are read too, whether or not they are
    given. A warning is logged if one run was begun before another had made its inputs.

    Parameters
    ----------
    runs : `Run`, `OpenedRuns`, `~collections.abc.Iterable` [`Run`] or path
        A run, several, or a directory that holds runs.
    timeout : `float`, optional
        How many seconds to wait for each answer of the Butler. If it gives
        none, a warning is logged, and ``in_butler`` is `None`.

    Returns
    -------
    quanta : `list` [`QuantumSummary`]
        The quanta, task by task. ``pandas.DataFrame`` takes this list.

    Raises
    ------
    lsst.ctrl.bps.htcondor.PluginError
        Raised if a run or its quantum graph cannot be read, as the list would
        then lack quanta.
    """
    found = read_quanta(as_runs(runs), timeout)
    if found.unread:
        raise PluginError("\n".join(found.unread))
    for doubt in (*found.doubts, *(about_late_inputs(*each) for each in found.late_inputs)):
        _LOG.warning("%s", doubt)
    return found.quanta
