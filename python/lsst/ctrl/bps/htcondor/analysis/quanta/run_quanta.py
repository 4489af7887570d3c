"""A run's quantum graph, and which of its quanta some jobs have left undone."""

from __future__ import annotations

import re
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import networkx

from lsst.ctrl.bps import WmsStates
from lsst.pipe.base.quantum_graph import PredictedQuantumGraphComponents

from ...dag import unquoting
from ...errors import PluginError
from ...rundir.run import Job
from ...rundir.submitfile import read_commands_of_nodes
from ..causes.findings import FailedQuantum
from ..causes.pruning import Pruning
from ..jobs.selection import Matches, names_all_failures, runs_quanta
from ..output.job_errors import read_job_errors

_QUANTUM_ID = re.compile(r"[0-9a-f-]+")

INPUTS_CHOSEN_AT = "inputs_chosen_at"
"""The key in the metadata of a rescue's graph for `RunGraph.inputs_chosen_at`."""

Values = tuple[int | str, ...]
"""The values of the required dimensions of a data id."""


class RunGraph:
    """The quanta of a graph, without their datasets.

    Attributes
    ----------
    tasks : `dict` [`uuid.UUID`, `str`]
        The task of each quantum. A quantum comes after those that it needs.
    ids : `dict` [`str`, `dict` [`Values`, `uuid.UUID`]]
        The quanta of each task, by their data ids.
    edges : `list` [`tuple` [`uuid.UUID`, `uuid.UUID`]]
        Each quantum that makes an input of another, with that other.
    inputs_chosen_at : `float`
        When the graph was written, in seconds since 1970. A rescue has the time of its
        run, whose inputs it keeps. The header's own time would not do, as it has no zone.
    """

    def __init__(self, path: Path, components: PredictedQuantumGraphComponents) -> None:
        self.path, self.header, self.pipeline = path, components.header, components.pipeline_graph
        self.tasks: dict[uuid.UUID, str] = {}
        self.ids: dict[str, dict[Values, uuid.UUID]] = {}
        self._values: dict[uuid.UUID, list[Any]] = {}
        self._names: dict[str, tuple[str, ...]] = {}
        self.edges = components.thin_graph.edges
        self.inputs_chosen_at: float = self.header.metadata.get(INPUTS_CHOSEN_AT) or path.stat().st_mtime
        self.pipeline.sort()
        for label, task in self.pipeline.tasks.items():
            self._names[label] = tuple(task.dimensions.data_coordinate_keys)
            required, self.ids[label] = len(task.dimensions.required), {}
            for quantum in components.thin_graph.quanta.get(label, ()):
                self.tasks[quantum.quantum_id] = label
                self._values[quantum.quantum_id] = values = quantum.data_coordinate
                self.ids[label][tuple(values[:required])] = quantum.quantum_id

    def data_id(self, quantum: uuid.UUID) -> dict[str, int | str]:
        """Return the data id of a quantum, with its implied dimensions."""
        return dict(zip(self._names[self.tasks[quantum]], self._values[quantum], strict=True))

    def tasks_with_quanta(self) -> set[str]:
        """Return the labels of the tasks that have any quantum."""
        return {label for label, quanta in self.ids.items() if quanta}

    def makes(self, dataset_type: str) -> bool:
        """Say whether any quantum is to write a type of dataset."""
        if dataset_type not in self.pipeline.dataset_types:
            return False
        task = self.pipeline.producer_of(dataset_type)
        return task is not None and bool(self.ids.get(task.label))

    def parents(self) -> dict[uuid.UUID, list[uuid.UUID]]:
        """Return, for each quantum that has any, the quanta that make its inputs."""
        parents: dict[uuid.UUID, list[uuid.UUID]] = {}
        for parent, child in self.edges:
            parents.setdefault(child, []).append(parent)
        return parents

    def id_of(self, failure: FailedQuantum) -> uuid.UUID | None:
        """Return the id of a quantum that an output names, or `None` if the graph has no such quantum."""
        printed = dict(failure.data_id.items())
        try:
            required = self.pipeline.tasks[failure.task].dimensions.required
            return self.ids[failure.task][tuple(printed[name] for name in required)]
        except KeyError:
            return None


def quanta_of_jobs(quanta: Iterable[uuid.UUID], jobs: Iterable[Job]) -> dict[str, set[uuid.UUID]]:
    """Return those of some quanta that each of some jobs has in its arguments, by the job's name.

    Raises
    ------
    lsst.ctrl.bps.htcondor.PluginError
        Raised if a job's files cannot be read.
    """
    known = {str(quantum): quantum for quantum in quanta}
    found = {}
    try:
        for node, commands in read_commands_of_nodes(job.node for job in jobs):
            words = unquoting.expand("$(arguments)", commands, node.directory, lambda macro: None)
            found[node.name] = {known[each] for each in _QUANTUM_ID.findall(words) if each in known}
    except OSError as error:
        raise PluginError(f"Cannot read {error.filename}: {error.strerror}.") from None
    return found


def unfinished_quanta(matches: Matches, graph: RunGraph) -> set[uuid.UUID]:
    """Return the quanta that the selected jobs, and the jobs that wait for them, may have left undone.

    All that depends on these quanta is among them. `PluginError` is raised if a
    job's files cannot be read, or name no quantum of the graph.
    """
    unfinished = [job for job in matches.jobs if job.state is not WmsStates.SUCCEEDED]
    waiting = Pruning(matches.run, (WmsStates.PRUNED, WmsStates.UNREADY)).jobs_behind(unfinished)
    quanta = quanta_of_jobs(graph.tasks, filter(runs_quanta, [*unfinished, *waiting]))
    if without := [name for name, own in quanta.items() if not own]:
        raise PluginError(f"The arguments of {without[0]} name no quantum of the run's graph.")

    failed = [job for job in unfinished if job.state is WmsStates.FAILED and runs_quanta(job)]
    for job, errors in zip(failed, read_job_errors(failed), strict=True):
        if names_all_failures(job, errors):
            named = set(map(graph.id_of, matches.quanta.get(job.node.name, errors.quanta)))
            if named <= quanta[job.node.name]:
                quanta[job.node.name] &= named

    order = networkx.DiGraph(graph.edges)
    order.add_nodes_from(graph.tasks)
    layers = networkx.bfs_layers(order, list(set().union(*quanta.values())))
    return set().union(*layers)
