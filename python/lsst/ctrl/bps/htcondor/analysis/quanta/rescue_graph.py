"""The quantum graph of a rescue: some quanta of a run's own graph, with new outputs.

``lsst.pipe.base`` builds it, as it does for ``pipetask qgraph``. But it starts from
the run's graph, and not from a data query. ``--skip-existing-in`` would pass over
results that were made without a skipped input, take in data that has arrived
since, and read the pipeline's files as they are now.

Each quantum keeps the inputs that it had. Where the rescue makes one of them
again, the builder puts the new dataset in its place. An input that a finished
quantum had no work to make stays listed too. So the quanta behind it run, find
that they have no work either, and record that, as they would have in the run.
"""

from __future__ import annotations

import itertools
import uuid
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from lsst.daf.butler import Butler, DataCoordinate, DimensionDataAttacher
from lsst.pipe.base.configOverrides import ConfigOverrides
from lsst.pipe.base.pipeline_graph import PipelineGraph, TaskNode
from lsst.pipe.base.quantum_graph import PredictedQuantumDatasetsModel, PredictedQuantumGraphComponents
from lsst.pipe.base.quantum_graph_builder import QuantumGraphBuilder
from lsst.pipe.base.quantum_graph_skeleton import QuantumGraphSkeleton
from lsst.utils import doImportType

from ...errors import BadInputError, PluginError
from ...rundir.graph_file import read_components
from ...text import mask_passwords
from .config_override import ConfigOverride
from .quanta_list import RunQuanta
from .run_quanta import INPUTS_CHOSEN_AT

_NEW_RUN = "For that, submit a new run: 'bps-htcondor jobs RUN --format query' gives the data that is left."


def _error_text(error: Exception) -> str:
    return mask_passwords(f"{type(error).__name__}: {' '.join(str(error).split())}").rstrip(".")


def _configured_pipeline(old: PipelineGraph, overrides: Sequence[ConfigOverride]) -> PipelineGraph:
    """Return a pipeline with the configuration that a graph has recorded, and some changes."""
    pipeline = PipelineGraph(description=old.description, universe=old.universe, data_id=old.data_id)
    for label, task in old.tasks.items():
        try:
            task_class: Any = doImportType(task.task_class_name)
            config = task_class.ConfigClass()
            config.loadFromString(task.get_config_str())
        except Exception as error:  # This runs the task's own code.
            raise BadInputError(
                f"Cannot load the task {label} as the run had it. {_error_text(error)}. Set up your shell"
                " as you did for bps submit."
            ) from error
        changes = ConfigOverrides()
        for each in overrides:
            if each.task == label and each.field:
                changes.addValueOverride(each.field, each.value)
            elif each.task == label:
                changes.addFileOverride(each.value)
        try:
            changes.applyTo(config)
            pipeline.add_task(label, task_class, config)
        except Exception as error:
            raise BadInputError(
                f"Cannot change the configuration of {label}. {_error_text(error)}."
            ) from error
    return pipeline


def _types(edges: Iterable[Any]) -> set[str]:
    return {edge.parent_dataset_type_name for edge in edges}


def _check_connections(old: PipelineGraph, new: PipelineGraph, label: str) -> None:
    """Refuse a task that needs datasets of which the run's graph cannot tell the data ids."""
    before, task = old.tasks[label], new.tasks[label]
    if task.dimensions != before.dimensions:
        raise BadInputError(f"A rescue cannot change the dimensions of {label}. {_NEW_RUN}")
    inputs = _types(task.inputs.values())
    unknown = inputs - _types(before.inputs.values())
    unknown |= {name for name in inputs if old.producer_of(name) and not new.producer_of(name)}
    outputs = _types(task.outputs.values()) - _types(before.outputs.values())
    unknown |= {name for name in outputs if new.dataset_types[name].dimensions != task.dimensions}
    if unknown:
        raise BadInputError(
            f"With this configuration, {label} would need {', '.join(sorted(unknown))} in a way that the"
            f" run's graph does not have. A rescue cannot do that. {_NEW_RUN}"
        )


class _Builder(QuantumGraphBuilder):
    """Builds a graph of the quanta whose datasets have been read from another graph."""

    def __init__(self, old: PredictedQuantumGraphComponents, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._old = old

    def process_subgraph(self, subgraph: PipelineGraph) -> QuantumGraphSkeleton:
        """Return the quanta of some connected tasks, with their datasets."""
        old, skeleton = self._old, QuantumGraphSkeleton(subgraph.tasks)
        for label in subgraph.tasks:
            if old.header.n_task_quanta.get(label):
                _check_connections(old.pipeline_graph, subgraph, label)
            # The builder is to look only for the prerequisites that a new configuration has added.
            known = _types(old.pipeline_graph.tasks[label].prerequisite_inputs.values())
            finders = self.prerequisite_info[label].finders
            for name in [name for name, finder in finders.items() if finder.dataset_type_node.name in known]:
                del finders[name]
        for init in old.init_quanta.root:
            if init.task_label in subgraph.tasks:
                for dataset in itertools.chain.from_iterable(init.inputs.values()):
                    ref = old.make_dataset_ref(dataset)
                    skeleton.set_dataset_ref(ref, skeleton.add_dataset_node(ref.datasetType.name, ref.dataId))
        for quantum in old.quantum_datasets.values():
            if quantum.task_label in subgraph.tasks:
                self._add_quantum(skeleton, subgraph.tasks[quantum.task_label], quantum)
        return skeleton

    def _add_quantum(
        self, skeleton: QuantumGraphSkeleton, task: TaskNode, quantum: PredictedQuantumDatasetsModel
    ) -> None:
        old = self._old
        assert isinstance(old.dimension_data, DimensionDataAttacher)
        bare = DataCoordinate.from_full_values(task.dimensions, tuple(quantum.data_coordinate))
        [data_id] = old.dimension_data.attach(task.dimensions, [bare])
        key = skeleton.add_quantum_node(task.label, data_id)

        inputs, prerequisites = _types(task.inputs.values()), _types(task.prerequisite_inputs.values())
        for ref in map(old.make_dataset_ref, itertools.chain.from_iterable(quantum.inputs.values())):
            if ref.datasetType.name in prerequisites:
                skeleton.add_input_edge(key, skeleton.add_prerequisite_node(ref))
            elif ref.datasetType.name in inputs:
                node = skeleton.add_dataset_node(ref.datasetType.name, ref.dataId)
                skeleton.set_dataset_ref(ref, node)
                skeleton.add_input_edge(key, node)

        outputs = _types(task.iter_all_outputs())
        for ref in map(old.make_dataset_ref, itertools.chain.from_iterable(quantum.outputs.values())):
            if ref.datasetType.name in outputs:
                skeleton.add_output_edge(key, skeleton.add_dataset_node(ref.datasetType.name, ref.dataId))
        for name in outputs - _types(old.pipeline_graph.tasks[task.label].iter_all_outputs()):
            skeleton.add_output_edge(key, skeleton.add_dataset_node(name, data_id))


def _stored_inputs(quantum: PredictedQuantumDatasetsModel) -> set[uuid.UUID]:
    return {each for records in quantum.datastore_records.values() for each in records.dataset_ids}


def _check_is_exact(old: PredictedQuantumGraphComponents, new: PredictedQuantumGraphComponents) -> None:
    """Refuse a graph that lacks one of the quanta, or in which one would run without an input that it had."""
    built = {(each.task_label, *each.data_coordinate): each for each in new.quantum_datasets.values()}
    for before in old.quantum_datasets.values():
        quantum = built.get((before.task_label, *before.data_coordinate))
        dimensions = old.pipeline_graph.tasks[before.task_label].dimensions
        data_id = DataCoordinate.from_full_values(dimensions, tuple(before.data_coordinate))
        name = f"{before.task_label} {data_id}"
        if quantum is None:
            raise BadInputError(
                f"With this configuration, the pipeline no longer has the quantum {name}. A rescue cannot"
                f" leave it out. {_NEW_RUN}"
            )
        gone = _stored_inputs(before) - _stored_inputs(quantum)
        for dataset in itertools.chain.from_iterable(quantum.inputs.values()):
            if dataset.dataset_id in gone:
                raise BadInputError(
                    f"An input of {name} has been removed from the Butler: {dataset.dataset_type_name} in"
                    f" {dataset.run}. Submit a new run, which takes the inputs that there are now."
                )


def build_rescue_graph(
    found: RunQuanta, left: Collection[uuid.UUID], output_run: str, overrides: Sequence[ConfigOverride] = ()
) -> PredictedQuantumGraphComponents:
    """Return the graph for some quanta of a run. The outputs of all others must be in the Butler.

    Raises
    ------
    lsst.ctrl.bps.htcondor.PluginError
        Raised if an override is wrong, or if the graph would not have exactly those quanta.
    """
    old = read_components(found.graph.path, left)
    tasks = list(dict.fromkeys(each.task_label for each in old.quantum_datasets.values()))
    for override in overrides:
        if override.task not in tasks:
            raise BadInputError(
                f"No quantum of a task {override.task!r} is left, so its configuration cannot be changed. The"
                f" tasks that are left are: {', '.join(tasks)}."
            )
    pipeline = _configured_pipeline(old.pipeline_graph, overrides)
    header = old.header
    has_outputs = bool(found.contents and found.contents.registered)
    try:
        with Butler.from_config(found.repository, writeable=False) as butler:
            inputs = [header.output_run, *header.inputs] if has_outputs else header.inputs
            builder = _Builder(old, pipeline, butler, input_collections=inputs, output_run=output_run)
            own = {"butler_argument": found.repository, INPUTS_CHOSEN_AT: found.graph.inputs_chosen_at}
            new = builder.finish(header.output, header.metadata | own)
    except PluginError:
        raise
    except Exception as error:  # The Butler, the builder and the tasks' connections each have their own.
        raise PluginError(f"Cannot build the quantum graph of the rescue. {_error_text(error)}.") from error
    _check_is_exact(old, new)
    return new
