"""Runs of a real pipeline without a pool. Their quanta run in this process, and their logs are made up."""

import contextlib
import itertools
import json
import os
import uuid

import campaign_tasks
import networkx
import yaml
from made_up_run import MadeUpRun
from sample_repo import make_repo

from lsst.ctrl.bps import BPS_DEFAULTS, BpsConfig
from lsst.ctrl.bps.htcondor.sandbox.pipeline import SERVICE_CLASS
from lsst.daf.butler import Butler, CollectionType, DatasetType, QuantumBackedButler
from lsst.pipe.base import PipelineGraph
from lsst.pipe.base.all_dimensions_quantum_graph_builder import AllDimensionsQuantumGraphBuilder
from lsst.pipe.base.single_quantum_executor import SingleQuantumExecutor

STEP_1 = ("isr", "calibrate", "summarize")
STEP_2 = ("refine", "tabulate")
LAST_LINE = (
    "lsst.pipe.base.mp_graph_executor.MPGraphExecutorError: One or more tasks failed during execution.\n"
)
_SECONDS = itertools.count(1)


def make_campaign_repo(path):
    """Make a repository with the exposures 101 and 102, each with the detectors 0 and 1."""
    make_repo(path, [101, 102], "ab")
    with Butler.from_config(path, run="raw") as butler:
        bias = DatasetType(
            "bias", ("instrument", "detector"), "StructuredDataDict", universe=butler.dimensions
        )
        butler.registry.registerDatasetType(bias)
        for detector in range(2):
            butler.put({"bias": detector}, bias, instrument="Cam", detector=detector)
    return str(path)


def short_name(task, data_id):
    """Return a name such as "isr_1021" or "summarize_102"."""
    return f"{task}_" + "".join(str(data_id[each]) for each in ("exposure", "detector") if each in data_id)


def by_detector(name):
    return name if name.startswith("summarize") else f"step1_{name[-1]}"


def datasets(repo, chain, *types):
    """Return what a reader of a chain finds."""
    with Butler.from_config(repo) as butler:
        known = {each.name for each in butler.registry.queryDatasetTypes()}
        refs = [
            ref for name in known & set(types) for ref in butler.query_datasets(name, chain, explain=False)
        ]
        return {short_name(ref.datasetType.name, ref.dataId): butler.get(ref) for ref in refs}


def build_graph(repo, chain=None, tasks=STEP_1, where="", **configs):
    chain = chain or f"u/{uuid.uuid4().hex}"
    pipeline = PipelineGraph()
    for label in tasks:
        task = getattr(campaign_tasks, label.title())
        pipeline.add_task(label, task, task.ConfigClass(**configs.get(label, {})))
    with Butler.from_config(repo) as butler:
        inputs = [chain] if butler.collections.query(f"{chain}*") else ["raw"]
        run = f"{chain}/20260102T{next(_SECONDS):06d}Z"
        builder = AllDimensionsQuantumGraphBuilder(
            pipeline, butler, where=where, input_collections=inputs, output_run=run
        )
        return builder.finish(chain, {"butler_argument": repo, "data_query": where})


class EnactedRun:
    """Run a graph's jobs, then perhaps its final job, and then write the run directory."""

    def __init__(self, repo, components, path, cluster=lambda name: name):
        self.repo, self.components, self.path = repo, components, path
        self.chain, self.collection = components.header.output, components.header.output_run
        self.graph = components.assemble()
        self.quanta = self.graph.build_execution_quanta()
        self.order = self.graph.quantum_only_xgraph
        self.names = {
            each: short_name(node["task_label"], node["data_id"]) for each, node in self.order.nodes.items()
        }
        self.job_of = {each: cluster(self.names[each]) for each in self.graph}
        edges = {(self.job_of[a], self.job_of[b]) for a, b in self.order.edges}
        self.jobs = networkx.DiGraph(edge for edge in sorted(edges) if edge[0] != edge[1])
        self.jobs.add_nodes_from(self.job_of.values())
        self.made = MadeUpRun(path)
        self.final = None

    def _butler(self, quantum):
        return QuantumBackedButler.initialize(self.repo, quantum, self.graph.pipeline_graph.universe)

    def _run_job(self, job, stop_at):
        """Return the job's output, and whether it came to its end."""
        output, failed = "", set()
        executor = SingleQuantumExecutor(limited_butler_factory=self._butler)
        for each in [each for each in self.graph if self.job_of[each] == job]:
            node = self.order.nodes[each]
            task, data_id = node["task_label"], node["data_id"]
            if failed & networkx.ancestors(self.order, each):
                continue
            output += f"INFO: Preparing execution of quantum for label={task} dataId={data_id}.\n"
            if self.names[each] == stop_at:
                return output, False
            ending = "took 1 seconds"
            try:
                executor.execute(node["pipeline_node"], self.quanta[each], each)
            except RuntimeError as error:
                failed.add(each)
                ending = f"failed. Exception RuntimeError: {error}"
            output += f"INFO: Execution of task '{task}' on quantum {data_id} {ending}\n"
        return output + LAST_LINE * bool(failed), True

    def run_jobs(self, stop_at=None, then=lambda story: story, bypassed=(), keeps_output=True):
        """Run all that can run. One job stops in the quantum ``stop_at``, and has the story ``then``."""
        with self.graph.make_init_qbb(self.repo) as butler:
            self.graph.write_init_outputs(butler)
        down = set()
        for job in networkx.topological_sort(self.jobs):
            parents = list(self.jobs.predecessors(job))
            if down.intersection(parents):
                self.made.waiting(job)
                down.add(job)
            else:
                output, has_ended = self._run_job(job, stop_at)
                story = self.made.job(job, output if keeps_output else None).start()
                story.end(int(LAST_LINE in output)) if has_ended else then(story)
                if (LAST_LINE in output or not has_ended) and job not in bypassed:
                    down.add(job)
            ids = ",".join(str(each) for each in self.graph if self.job_of[each] == job)
            self.made.edges += f'VARS {job} APPEND arguments="run-qbb --qgraph-node-id {ids}"\n'
            self.made.edges += "".join(
                f"PARENT {each} CHILD {job}\n" for each in parents if each not in bypassed
            )
        if bypassed:
            skip = {"change": "skip", "run_dependants": True, "jobs": list(bypassed)}
            with open(self.path / "journal.jsonl", "a") as journal:
                journal.write(json.dumps(skip) + "\n")
        return self

    def run_final_job(self, code=0, updates_chain=True):
        self.final = self.made.job("finalJob").start().end(code)
        if code:
            return self
        refs = [ref for each in self.quanta.values() for refs in each.outputs.values() for ref in refs]
        if "isr" in {task for task, quanta in self.graph.quanta_by_task.items() if quanta}:
            refs.append(self.graph.get_init_outputs("isr")["schema"])
        with (
            self.graph.make_init_qbb(self.repo) as source,
            Butler.from_config(self.repo, writeable=True) as butler,
        ):
            butler.collections.register(self.collection)
            butler.transfer_from(source, refs, register_dataset_types=True, skip_missing=True)
            if updates_chain:
                if butler.collections.register(self.chain, CollectionType.CHAINED):
                    butler.collections.extend_chain(self.chain, self.components.header.inputs)
                butler.collections.prepend_chain(self.chain, self.collection)
        return self

    def write(self, exit_code=1, **settings):
        if self.final is None:
            self.made.waiting("finalJob")
        self.made.nodes = self.made.nodes.replace("JOB finalJob", "FINAL finalJob")
        self.made.nodes = f'SET_JOB_ATTR bps_run="{self.path.name}"\n{self.made.nodes}'
        self.made.write(exit_code)
        self.components.write(self.path / "made.qg")
        os.utime(self.path / "made.qg", (self.components.header.timestamp.timestamp(),) * 2)
        own = {"payload": {"butlerConfig": self.repo}, "bps_defined": {"operator": "me"}} | settings
        config = BpsConfig(own, defaults=BPS_DEFAULTS, wms_service_class_fqn=SERVICE_CLASS)
        (self.path / "made_config.yaml").write_text(yaml.safe_dump(config.toDict()))
        return self.path

    def remove(self, dataset_type, **data_id):
        with contextlib.closing(Butler.from_config(self.repo, writeable=True)) as butler:
            ref = butler.find_dataset(dataset_type, instrument="Cam", collections=self.collection, **data_id)
            butler.pruneDatasets([ref], purge=True, unstore=True)
