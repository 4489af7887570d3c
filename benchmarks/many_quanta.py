"""Time ``bps-htcondor quanta`` on a large run, and print a JSON line for each case.

    python many_quanta.py [QUANTA]

The graph has two tasks for each exposure and detector, and one that gathers
each exposure. It is written directly, and the SQLite registry is filled by bulk
inserts. The figures are of the whole command, imports included.

``killed``
    Every clustered job was killed, and no final job has run. So the datastore is
    searched for the metadata and the log of each quantum that may have run.
``complete``
    Each quantum has a job of its own, and all are in the Butler. One in a hundred had no work.
"""

from __future__ import annotations

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dagman_files
import workflows

from lsst.ctrl.bps.htcondor import HTCondorService
from lsst.ctrl.bps.htcondor.sandbox.pipeline import find_script
from lsst.daf.butler import Butler, DataCoordinate, DatasetRef, DimensionDataAttacher, DimensionRecordSet
from lsst.pipe.base import PipelineGraph, TaskMetadata
from lsst.pipe.base.quantum_graph import (
    PredictedDatasetModel,
    PredictedQuantumDatasetsModel,
    PredictedQuantumGraphComponents,
)

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import campaign_tasks  # type: ignore[import-not-found]
from made_up_run import MadeUpRun  # type: ignore[import-not-found]

COLLECTION = "out/1"
RECORDS: dict[str, dict[str, Any]] = {
    "instrument": {"name": "Cam"},
    "physical_filter": {"instrument": "Cam", "name": "r_57", "band": "r"},
    "day_obs": {"instrument": "Cam", "id": 1},
    "group": {"instrument": "Cam", "name": "g"},
}
SHARED_VALUES: dict[str, int | str] = {
    "instrument": "Cam",
    "band": "r",
    "physical_filter": "r_57",
    "day_obs": 1,
    "group": "g",
}


def make_repo(path: Path, exposures: int) -> Butler:
    """Return a repository with the dimension records, and no dataset."""
    Butler.makeRepo(str(path))
    butler = Butler.from_config(str(path), writeable=True)
    insert = butler.registry.insertDimensionData
    for element, record in RECORDS.items():
        insert(element, record)
    insert(
        "detector", *({"instrument": "Cam", "id": n, "full_name": str(n)} for n in range(workflows.DETECTORS))
    )
    shared = {"instrument": "Cam", "physical_filter": "r_57", "day_obs": 1, "group": "g"}
    insert("exposure", *({"id": n, "obs_id": str(n), **shared} for n in range(exposures)))
    return butler


def _quanta(pipeline: PipelineGraph, exposures: int) -> Iterator[PredictedQuantumDatasetsModel]:
    def quantum(label: str, inputs: dict[str, list[Any]], **where: int) -> PredictedQuantumDatasetsModel:
        task, data_id = pipeline.tasks[label], SHARED_VALUES | where
        values = [data_id[name] for name in task.dimensions.data_coordinate_keys]
        outputs = {
            edge.connection_name: [
                PredictedDatasetModel(
                    dataset_id=uuid.uuid4(),
                    dataset_type_name=edge.dataset_type_name,
                    data_coordinate=values,
                    run=COLLECTION,
                )
            ]
            for edge in task.iter_all_outputs()
        }
        return PredictedQuantumDatasetsModel(
            quantum_id=uuid.uuid4(), task_label=label, data_coordinate=values, inputs=inputs, outputs=outputs
        )

    for exposure in range(exposures):
        images = []
        for detector in range(workflows.DETECTORS):
            isr = quantum("isr", {}, exposure=exposure, detector=detector)
            calibrate = quantum(
                "calibrate", {"image": isr.outputs["out"]}, exposure=exposure, detector=detector
            )
            images += calibrate.outputs["out"]
            yield from (isr, calibrate)
        yield quantum("summarize", {"images": images}, exposure=exposure)


def make_graph(butler: Butler, repo: Path, exposures: int) -> PredictedQuantumGraphComponents:
    """Return the quantum graph."""
    pipeline = PipelineGraph()
    for task in (campaign_tasks.Isr, campaign_tasks.Calibrate, campaign_tasks.Summarize):
        pipeline.add_task(None, task)
    pipeline.resolve(butler.registry)
    graph = PredictedQuantumGraphComponents(pipeline_graph=pipeline)
    graph.header.output_run, graph.header.metadata = COLLECTION, {"butler_argument": str(repo)}
    dimensions = pipeline.get_all_dimensions()
    records = [
        DimensionRecordSet(butler.dimensions[name], butler.query_dimension_records(name, limit=None))
        for name in dimensions.elements
    ]
    graph.dimension_data = DimensionDataAttacher(records=records, dimensions=dimensions)
    quanta = sorted(
        _quanta(pipeline, exposures), key=lambda each: list(pipeline.tasks).index(each.task_label)
    )
    graph.quantum_datasets = {each.quantum_id: each for each in quanta}
    graph.set_thin_graph()
    graph.set_header_counts()
    return graph


def write_killed_run(path: Path, graph: PredictedQuantumGraphComponents) -> None:
    """Write a run with a job for each exposure, which was killed."""
    made, jobs = MadeUpRun(path), dict[Any, list[str]]()
    for each in graph.quantum_datasets.values():
        position = list(graph.pipeline_graph.tasks[each.task_label].dimensions.required).index("exposure")
        jobs.setdefault(each.data_coordinate[position], []).append(str(each.quantum_id))
    for exposure, ids in jobs.items():
        made.job(f"step1_{exposure}").start().die().remove()
        made.edges += f'VARS step1_{exposure} APPEND arguments="--qgraph-node-id {",".join(ids)}"\n'
    made.write()


def write_complete_run(path: Path, graph: PredictedQuantumGraphComponents) -> None:
    """Write a run with a job for each quantum, which has succeeded."""
    workflow, names = workflows.empty_workflow(), {}
    for number, each in enumerate(graph.quantum_datasets.values()):
        job = workflows.make_job(each.task_label, 2048, number=number)
        job.arguments, job.cmdvals = "run-qbb --qgraph-node-id {id}", {"id": str(each.quantum_id)}
        workflow.add_job(job)
        names[each.quantum_id] = job.name
    for parent, child in graph.thin_graph.edges:
        workflow.add_edge(names[parent], names[child])
    config = workflows.make_config(path)
    HTCondorService(config).prepare(config, workflow, str(path))
    dagman_files.write_dagman_files(path, finished=True, dialect="25.14")


def register_outputs(butler: Butler, graph: PredictedQuantumGraphComponents) -> None:
    """Register all outputs. Only the metadata of the quanta without work has files."""
    types = graph.pipeline_graph.dataset_types
    graph.pipeline_graph.register_dataset_types(butler, include_inputs=False)
    butler.collections.register(COLLECTION)
    refs: dict[str, list[DatasetRef]] = {}
    with butler.transaction():
        for number, each in enumerate(graph.quantum_datasets.values()):
            for connection, [dataset] in each.outputs.items():
                kind = types[dataset.dataset_type_name].dataset_type
                if number % 100 == 0 and connection == "_metadata":
                    metadata = TaskMetadata.from_dict({"quantum": {"outputs": []}})
                    butler.put(metadata, graph.make_dataset_ref(dataset))
                elif number % 100 or connection == "_log":
                    data_id = DataCoordinate.from_full_values(kind.dimensions, tuple(dataset.data_coordinate))
                    refs.setdefault(kind.name, []).append(
                        DatasetRef(kind, data_id, COLLECTION, id=dataset.dataset_id)
                    )
        for own in refs.values():
            butler.registry._importDatasets(own, expand=False, assume_new=True)


def write_runs(directory: Path, size: int) -> None:
    """Write a run for each case, and a repository for each."""
    exposures = -(-size // (2 * workflows.DETECTORS + 1))
    graph = None
    for case, write in (("killed", write_killed_run), ("complete", write_complete_run)):
        repo = directory / f"{case}_repo"
        with make_repo(repo, exposures) as butler:
            graph = graph or make_graph(butler, repo, exposures)
            graph.header.metadata["butler_argument"] = str(repo)
            write(directory / case, graph)
            graph.write(directory / case / "bench.qg", zstd_level=1)
            if case == "complete":
                register_outputs(butler, graph)


def measure(run: Path) -> dict[str, object]:
    """Run ``quanta``, check its answer, and return what it took."""
    started = time.perf_counter()
    process = subprocess.Popen([find_script("bps-htcondor"), "quanta", "--json", run], stdout=subprocess.PIPE)
    assert process.stdout is not None
    with process.stdout as printed:
        result = json.load(printed)
    usage = os.wait4(process.pid, 0)[2]
    seconds = time.perf_counter() - started
    total, in_butler, no_work = (
        sum(task[key] or 0 for task in result["tasks"].values()) for key in ("total", "in_butler", "no_work")
    )
    expected = (True, total, -(-total // 100)) if run.name == "complete" else (False, 0, 0)
    if (result["complete"], in_butler, no_work) != expected:
        raise SystemExit(f"wrong answer: {result}")
    return {
        "case": run.name,
        "quanta": total,
        "seconds": round(seconds, 1),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "peak_mib": usage.ru_maxrss // 1024,
    }


def main(size: int) -> None:
    """Measure both cases."""
    with tempfile.TemporaryDirectory() as name:
        # A child's peak starts at the size of its parent, so this process must stay small.
        writer = multiprocessing.Process(target=write_runs, args=(Path(name), size))
        writer.start()
        writer.join()
        if writer.exitcode:
            raise SystemExit(writer.exitcode)
        for case in ("complete", "killed"):
            print(json.dumps(measure(Path(name, case))), flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100_000)
