"""What the Butler has of a run's quanta.

As for ``lsst.pipe.base``, a quantum has finished if its metadata exists, and has
failed if only its log does. The registry is asked once for each dataset type.
The datastore, which needs no database, is looked at in two cases:

- for the quanta of unfinished clustered jobs, which no final job has registered;
- to tell whether a finished quantum that lacks an output ever wrote that.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import os
import string
import uuid
from collections.abc import Iterator, Mapping, Sequence

from lsst.daf.butler import (
    Butler,
    DatasetRef,
    MissingCollectionError,
    MissingDatasetTypeError,
    QuantumBackedButler,
)
from lsst.pipe.base.pipeline_graph import TaskNode
from lsst.pipe.base.quantum_graph import PredictedQuantumDatasetsModel

from ...errors import PluginError
from ...rundir.graph_file import read_components
from ...rundir.private_files import read_shell_variables
from ...rundir.run import Run
from ...rundir.saved_config import read_settings, unexpanded
from ...translate.butler_deadline import with_deadline
from .run_quanta import RunGraph, Values

PATIENCE = 60.0
"""How many seconds the Butler gets for each answer."""

ParentsByQuantum = Mapping[uuid.UUID, Sequence[uuid.UUID]]

_SAMPLE = 1000
_FILES_PER_LOOK = 1000
_QUANTA_PER_READ = 20_000


@dataclasses.dataclass(slots=True)
class Contents:
    """What the Butler has of one run. The sets hold the ids of quanta."""

    registered: set[uuid.UUID] = dataclasses.field(default_factory=set)
    """Those whose metadata is in the run's collection."""

    unregistered: set[uuid.UUID] = dataclasses.field(default_factory=set)
    """Those whose metadata was found only in the datastore."""

    logged: set[uuid.UUID] = dataclasses.field(default_factory=set)
    """Those that have a log, and no metadata."""

    without_work: set[uuid.UUID] = dataclasses.field(default_factory=set)
    """Those of `registered` that wrote none of their outputs."""

    incomplete: set[uuid.UUID] = dataclasses.field(default_factory=set)
    """Those of `registered` that wrote an output which is not in the collection."""

    unexplained: int = 0
    """How many of `registered` lack an output, and are only presumed never to have written it."""

    place_in_chain: int | None = None
    """How many collections come before the run's in its output chain, if it is there."""


def repository_of(run: Run, graph: RunGraph) -> str:
    """Return the ``butlerConfig`` that a run was submitted with, whatever this shell's variables are."""
    setting = unexpanded(read_settings(run.path), "butlerConfig")
    if not setting or "$" in setting:
        # The graph records the value that its variables had.
        setting = graph.header.metadata.get("butler_argument") or setting
    if not setting:
        raise PluginError(f"No file in {run.path} names the run's Butler repository.")
    variables = read_shell_variables(run.path)
    repository = string.Template(setting).safe_substitute(variables)
    if os.path.isabs(repository):  # Even a look at it could hang.
        return repository
    from_there = os.path.join(variables.get("PWD", ""), repository)
    return from_there if os.path.exists(from_there) else repository  # Otherwise it is an alias or a URI.


class _Inquiry:
    """The questions about one run. Each method yields after every answer, so that a deadline can be kept."""

    def __init__(self, graph: RunGraph, repository: str, to_look_for: ParentsByQuantum) -> None:
        self.contents = Contents()
        self._graph, self._repository, self._to_look_for = graph, repository, to_look_for
        self._absent: dict[uuid.UUID, list[str]] = {}
        """By finished quantum, the connections for which the collection has no dataset."""

        self._read: set[uuid.UUID] = set()
        """Those of them whose metadata has been read."""

    def ask(self) -> Iterator[None]:
        """Fill in `contents`."""
        header, tasks = self._graph.header, self._graph.pipeline.tasks
        with Butler.from_config(self._repository, writeable=False) as butler:
            yield
            with contextlib.suppress(MissingCollectionError, ValueError):
                chain = butler.collections.query(header.output, flatten_chains=True) if header.output else []
                self.contents.place_in_chain = list(chain).index(header.output_run)
            for label, quanta in self._graph.ids.items():
                if quanta:
                    yield from self._ask_registry(butler, tasks[label])
        if self._to_look_for.keys() <= self.contents.registered and not self._absent:
            return
        datastore = QuantumBackedButler.from_predicted(
            self._repository, [], [], self._graph.pipeline.universe, datastore_records={}
        )
        with contextlib.closing(datastore):
            for quanta in self._graph.ids.values():
                yield from self._look_for(datastore, list(filter(self._may_be_stored, quanta.values())))
                yield from self._explain(
                    datastore, [each for each in quanta.values() if each in self._absent]
                )

    def _quanta_with(self, butler: Butler, task: TaskNode, dataset_type: str) -> set[uuid.UUID]:
        """Return the quanta of a task for whose data ids the run's collection has a dataset of a type."""
        shared = task.dimensions & self._graph.pipeline.dataset_types[dataset_type].dimensions
        found: set[Values] = set()
        with contextlib.suppress(MissingCollectionError, MissingDatasetTypeError), butler.query() as query:
            for ref in query.datasets(dataset_type, self._graph.header.output_run, find_first=False):
                found.add(ref.dataId.subset(shared).required_values)
        quanta = self._graph.ids[task.label]
        if shared == task.dimensions:
            return {quantum for values, quantum in quanta.items() if values in found}
        data_ids = {quantum: self._graph.data_id(quantum) for quantum in quanta.values()}
        return {each for each, at in data_ids.items() if tuple(at[name] for name in shared.required) in found}

    def _ask_registry(self, butler: Butler, task: TaskNode) -> Iterator[None]:
        finished = self._quanta_with(butler, task, task.metadata_output.parent_dataset_type_name)
        self.contents.registered |= finished
        yield
        if task.log_output and len(finished) < len(self._graph.ids[task.label]):
            with_log = self._quanta_with(butler, task, task.log_output.parent_dataset_type_name)
            self.contents.logged |= with_log - finished
            yield
        for connection, edge in task.outputs.items() if finished else ():
            for quantum in finished - self._quanta_with(butler, task, edge.parent_dataset_type_name):
                absent = self._absent.setdefault(quantum, [])
                absent.append(connection)
                if len(absent) == len(task.outputs):
                    self.contents.without_work.add(quantum)
            yield

    def _predicted(
        self, quanta: Sequence[uuid.UUID]
    ) -> Iterator[tuple[PredictedQuantumDatasetsModel, DatasetRef, DatasetRef | None]]:
        """Yield each of some quanta with its datasets, its metadata and its log."""
        for index, quantum in enumerate(quanta):
            if index % _QUANTA_PER_READ == 0:
                components = read_components(self._graph.path, quanta[index : index + _QUANTA_PER_READ])
            predicted = components.quantum_datasets[quantum]
            task = self._graph.pipeline.tasks[predicted.task_label]
            [metadata] = predicted.outputs[task.metadata_output.connection_name]
            logs = predicted.outputs[task.log_output.connection_name] if task.log_output else []
            log = components.make_dataset_ref(logs[0]) if logs else None
            yield predicted, components.make_dataset_ref(metadata), log

    def _may_be_stored(self, quantum: uuid.UUID) -> bool:
        """Say whether to look for a quantum, once its parents have been looked for."""
        registered, unregistered = self.contents.registered, self.contents.unregistered
        if quantum in registered or quantum not in self._to_look_for:
            return False
        return all(each in registered or each in unregistered for each in self._to_look_for[quantum])

    def _look_for(self, datastore: QuantumBackedButler, quanta: Sequence[uuid.UUID]) -> Iterator[None]:
        predicted = self._predicted(quanta)
        while batch := list(itertools.islice(predicted, _FILES_PER_LOOK)):
            has_metadata = datastore.stored_many([metadata for _, metadata, _ in batch])
            has_log = datastore.stored_many([log for _, each, log in batch if log and not has_metadata[each]])
            for quantum, metadata, log in batch:
                if has_metadata[metadata]:
                    self.contents.unregistered.add(quantum.quantum_id)
                elif log and has_log[log]:
                    self.contents.logged.add(quantum.quantum_id)
            yield

    def _explain(self, datastore: QuantumBackedButler, quanta: list[uuid.UUID]) -> Iterator[None]:
        """Find which of one task's quanta wrote an output that is absent. If a sample shows none, stop."""
        sample = quanta[:: -(-len(quanta) // _SAMPLE) or 1]
        yield from self._read_metadata(datastore, sample)
        if len(sample) < len(quanta) and not self.contents.incomplete.isdisjoint(sample):
            yield from self._read_metadata(datastore, [each for each in quanta if each not in self._read])
        self.contents.unexplained += sum(each not in self._read for each in quanta)

    def _read_metadata(self, datastore: QuantumBackedButler, quanta: list[uuid.UUID]) -> Iterator[None]:
        for predicted, ref, _ in self._predicted(quanta):
            quantum = predicted.quantum_id
            absent = {
                str(each.dataset_id) for name in self._absent[quantum] for each in predicted.outputs[name]
            }
            # The file is gone if it was folded into a provenance graph. Then the registry's word stands.
            with contextlib.suppress(FileNotFoundError, KeyError):
                recorded = datastore.get(ref)["quantum"]
                self._read.add(quantum)
                # The stack for Python 3.11 lists none for a quantum that had no inputs.
                if "outputs" in recorded and not absent.isdisjoint(recorded.getArray("outputs")):
                    self.contents.incomplete.add(quantum)
                    self.contents.without_work.discard(quantum)
            yield


def ask_butler(graph: RunGraph, repository: str, to_look_for: ParentsByQuantum, patience: float) -> Contents:
    """Return what a Butler has of a graph, or raise `UnreachableError`.

    ``to_look_for`` has the quanta to look for in the datastore if the registry lacks
    them, each with the parents without which it cannot have run.
    """
    inquiry = _Inquiry(graph, repository, to_look_for)
    with_deadline(inquiry.ask(), repository, patience)
    return inquiry.contents
