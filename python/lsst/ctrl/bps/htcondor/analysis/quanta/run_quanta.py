"""A run's quantum graph, and which of its quanta some jobs have left undone."""

from __future__ import annotations

import re
import uuid
from collections.abc import Iterable, Iterator

import networkx

from lsst.ctrl.bps import WmsStates
from lsst.daf.butler import DataCoordinate
from lsst.pipe.base import QuantumGraph
from lsst.pipe.base.pipeline_graph import TaskImportMode
from lsst.pipe.base.quantum_graph import PredictedQuantumGraph

from ...dag import unquoting
from ...errors import PluginError
from ...rundir.layout import quantum_graph_files
from ...rundir.run import Job, Run
from ...rundir.submitfile import read_commands_of_jobs
from ..causes.findings import FailedQuantum
from ..causes.pruning import Pruning
from ..jobs.selection import Matches, names_all_failures, runs_quanta
from ..output.job_errors import read_job_errors

_QUANTUM_ID = re.compile(r"[0-9a-f-]+")


def read_quantum_graph(run: Run) -> PredictedQuantumGraph:
    """Return the graph in a run's directory, with the datasets of each quantum. No repository is asked.

    Raises
    ------
    lsst.ctrl.bps.htcondor.PluginError
        Raised if there is not just one graph, or if it cannot be read.
    """
    paths = quantum_graph_files(run.path)
    if len(paths) != 1:
        raise PluginError(f"{run.path} has {len(paths) or 'no'} quantum graphs.")
    [path] = paths
    try:
        if path.suffix == ".qgraph":
            return PredictedQuantumGraph.from_old_quantum_graph(QuantumGraph.loadUri(path))
        with PredictedQuantumGraph.open(path, import_mode=TaskImportMode.DO_NOT_IMPORT) as reader:
            reader.read_quantum_datasets()
            return reader.finish()
    except Exception as error:  # Each layer of the format has errors of its own.
        raise PluginError(f"Cannot read {path}: {str(error).rstrip('.')}.") from error


def quanta_of_jobs(run: Run, graph: PredictedQuantumGraph, jobs: Iterable[Job]) -> dict[str, set[uuid.UUID]]:
    """Return the ids of the quanta that each of some jobs has in its arguments, by the job's name.

    Raises
    ------
    lsst.ctrl.bps.htcondor.PluginError
        Raised if a job's files cannot be read, or name no quantum of the graph.
    """
    names = {job.node.name for job in jobs}
    known = {str(quantum): quantum for quantum in graph.quantum_only_xgraph}
    quanta = {}
    for dag in run.top.walk():
        nodes = {job.node.node: job.node for job in dag.jobs if job.node.name in names}
        if not nodes:
            continue
        try:
            for key, commands in read_commands_of_jobs(dag.file.path, {k: n.path for k, n in nodes.items()}):
                node = nodes[key]
                words = unquoting.expand("$(arguments)", commands, node.directory, lambda macro: None)
                quanta[node.name] = {known[each] for each in _QUANTUM_ID.findall(words) if each in known}
                if not quanta[node.name]:
                    raise PluginError(f"The arguments of {node.name} name no quantum of the run's graph.")
        except OSError as error:
            raise PluginError(f"Cannot read {error.filename}: {error.strerror}.") from None
    return quanta


def _ids_of(graph: PredictedQuantumGraph, failures: Iterable[FailedQuantum]) -> Iterator[uuid.UUID | None]:
    """Yield the id of each quantum that an output names, or `None` if the graph has no such quantum."""
    for failure in failures:
        try:
            dimensions = graph.pipeline_graph.tasks[failure.task].dimensions
            printed = dict(failure.data_id.items())
            values = tuple(printed[name] for name in dimensions.required)
            yield graph.quanta_by_task[failure.task][DataCoordinate.from_required_values(dimensions, values)]
        except KeyError:
            yield None


def unfinished_quanta(matches: Matches, graph: PredictedQuantumGraph) -> set[uuid.UUID]:
    """Return the quanta that the selected jobs, and the jobs that wait for them, may have left undone.

    All that depends on these quanta is among them. This raises as `quanta_of_jobs` does.
    """
    unfinished = [job for job in matches.jobs if job.state is not WmsStates.SUCCEEDED]
    waiting = Pruning(matches.run, (WmsStates.PRUNED, WmsStates.UNREADY)).jobs_behind(unfinished)
    quanta = quanta_of_jobs(matches.run, graph, filter(runs_quanta, [*unfinished, *waiting]))

    failed = [job for job in unfinished if job.state is WmsStates.FAILED and runs_quanta(job)]
    for job, errors in zip(failed, read_job_errors(failed), strict=True):
        if names_all_failures(job, errors):
            named = set(_ids_of(graph, matches.quanta.get(job.node.name, errors.quanta)))
            if named <= quanta[job.node.name]:
                quanta[job.node.name] &= named

    layers = networkx.bfs_layers(graph.quantum_only_xgraph, list(set().union(*quanta.values())))
    return set().union(*layers)
