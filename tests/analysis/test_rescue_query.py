"""The query for a rescue run, judged by the graphs that a real Butler builds with it."""

import functools
import json

import networkx
import pytest
import sky_repo
from made_up_run import MadeUpRun

from lsst.ctrl.bps import WmsStates
from lsst.ctrl.bps.htcondor import BadInputError, analysis
from lsst.ctrl.bps.htcondor.analysis.jobs.selection import Selection, select_in_runs
from lsst.ctrl.bps.htcondor.analysis.quanta import butler_query
from lsst.ctrl.bps.htcondor.analysis.quanta.rescue_query import rescue_query
from lsst.ctrl.bps.htcondor.cli.jobs.jobs_output import query_notes
from lsst.daf.butler import DatasetType
from lsst.pipe.base.tests.mocks import DynamicTestPipelineTaskConfig

LAST_LINE = (
    "lsst.pipe.base.mp_graph_executor.MPGraphExecutorError: One or more tasks failed during execution.\n"
)
CAM = "instrument = 'Cam'"
VISITS = "isr<raw calibrate<isr summary<calibrate"
COADDS = "summary<image warp<image<summary coadd<warp"


def name_of(node):
    """Return a name such as "isr_1_101": the task, and the numbers and bands of the data id."""
    values = (value for value in node["data_id"].required_values if value not in ("Cam", "map"))
    return "_".join([node["task_label"], *map(str, values)]).replace("'", "")


def inputs_by_quantum(graph):
    xgraph = graph.bipartite_xgraph
    return {
        name_of(node): {
            (xgraph.nodes[each]["dataset_type_name"], xgraph.nodes[each]["data_id"])
            for each in xgraph.predecessors(quantum)
        }
        for quantum, node in graph.quantum_only_xgraph.nodes.items()
    }


class FirstRun:
    """A real graph, and run directories in which its jobs have ended in any way."""

    def __init__(self, butler, pipeline, query=CAM, **options):
        self.build = functools.cache(lambda text: sky_repo.build_graph(butler, pipeline, text, **options))
        self.components = self.build(query)
        self.graph = self.components.assemble()
        self.inputs = inputs_by_quantum(self.graph)
        self.quanta = self.graph.quantum_only_xgraph
        self.ids = {name_of(node): quantum for quantum, node in self.quanta.nodes.items()}

    def output(self, name):
        node = self.quanta.nodes[self.ids[name]]
        return (
            f"lsst.pipe.base.single_quantum_executor ERROR: Execution of task '{node['task_label']}' on"
            f" quantum {node['data_id']} failed. Exception Bad{name.title().replace('_', '')}: no\n"
        )

    def write(self, path, *failed, cluster=name_of, unstarted=(), last=LAST_LINE, exit_code=1):
        """Write a run in which some quanta failed, and some jobs never started."""
        job_of = {quantum: cluster(node) for quantum, node in self.quanta.nodes.items()}
        jobs = networkx.DiGraph(
            (job_of[a], job_of[b]) for a, b in self.quanta.edges if job_of[a] != job_of[b]
        )
        jobs.add_nodes_from(job_of.values())
        outputs = {}
        for name in failed:
            job = job_of[self.ids[name]]
            outputs[job] = outputs.get(job, "") + self.output(name)
        waiting = set(unstarted).union(*(networkx.descendants(jobs, job) for job in [*outputs, *unstarted]))

        made = MadeUpRun(path)
        for job in jobs:
            if job in waiting:
                made.waiting(job, after=jobs.predecessors(job))
            elif job in outputs:
                made.job(job, outputs[job] + last).start().end(1)
            else:
                made.job(job).start().end()
            ids = ",".join(str(quantum) for quantum, each in job_of.items() if each == job)
            made.edges += f'VARS {job} APPEND arguments="run-qbb --qgraph-node-id {ids}"\n'
        made.write(exit_code)
        self.components.write(path / "made.qg")
        return path

    def rescued(self, query):
        """Return the quanta that a query gives, each of which must have the inputs that it had."""
        inputs = inputs_by_quantum(self.build(query.text).assemble())
        assert inputs == {name: self.inputs.get(name) for name in inputs}, query.text
        return set(inputs)


def ask(*paths, **fields):
    return rescue_query(select_in_runs(list(map(analysis.open_run, paths)), Selection(**fields)))


def notes(query):
    return " ".join(query_notes(query))


@pytest.fixture(scope="module")
def butler(tmp_path_factory):
    with sky_repo.make_repo(str(tmp_path_factory.mktemp("repo"))) as made:
        yield made


@pytest.fixture(scope="module")
def visits(butler):
    return FirstRun(butler, VISITS)


def of_visits(*numbers):
    names = ["isr_0_10{}", "isr_1_10{}", "calibrate_0_{}", "calibrate_1_{}", "summary_{}"]
    return {name.format(number) for name in names for number in numbers}


@pytest.mark.parametrize(
    ("pipeline", "own_query", "failed", "narrowing", "note"),
    [
        ("isr<raw", CAM, "isr_1_102", "detector = 1 AND exposure = 102", ""),
        ("isr<raw calibrate<isr", CAM, "isr_1_102", "detector = 1 AND visit = 2", ""),
        (VISITS, CAM, "isr_1_102", "visit = 2", ""),
        (VISITS, f"{CAM} AND\n detector = 1", "summary_2", "visit = 2", ""),
        ("summary<image refine<image<summary", CAM, "refine_1_3", "visit = 3", ""),
        (COADDS, "", "coadd_r_0_0", "visit IN (1..2) AND band = 'r' AND tract = 0 AND patch IN (0..1)", ""),
        (f"{COADDS} table<coadd", CAM, "summary_3", "visit IN (3..4) AND tract = 1", ""),
        ("isr<raw calibrate<isr warp<calibrate coadd<warp", CAM, "isr_0_105", "band = 'g'", "by: band."),
        ("warp<image coadd<warp hips<coadd", CAM, "coadd_g_0_0", "band = 'g'", "by: band."),
        ("summary<image allsky<summary", CAM, "summary_5", "", "No narrower query"),
        ("summary<image total<summary", CAM, "summary_2", "", "need all of the data"),
        ("summary<image table<sky", "", "summary_2", "", "No narrower query"),
        ("isr<raw night<isr", CAM, "isr_0_101", "", "No narrower query"),
    ],
    ids=[
        "nothing gathers",
        "exposures become visits",
        "a visit is gathered",
        "the run left out a detector",
        "a visit is gathered and scattered",
        "visits overlap patches",
        "visits overlap tracts",
        "no edge has exposure and patch",
        "healpix and band",
        "healpix alone",
        "a task without dimensions",
        "two pipelines side by side",
        "a value with a quote",
    ],
)
@pytest.mark.any_version
def test_whatever_fails_each_quantum_gets_the_same_inputs(
    butler, tmp_path, pipeline, own_query, failed, narrowing, note
):
    first = FirstRun(butler, pipeline, own_query)
    queries = {}
    for name, quantum in first.ids.items():
        queries[name] = ask(first.write(tmp_path / name, name))
        left = {quantum, *networkx.descendants(first.quanta, quantum)}
        assert {name_of(first.quanta.nodes[each]) for each in left} <= first.rescued(queries[name])

    own = own_query.replace("\n", " ")
    assert queries[failed].text.startswith(f"({own}) AND " if own and narrowing else own)
    added = set(queries[failed].text.replace(f"({own})", "").split(" AND ")) - {"", CAM, "skymap = 'map'"}
    assert added == set(narrowing.split(" AND ")) - {""}
    assert note in notes(queries[failed]) if note else not notes(queries[failed])


def by_detector(node):
    """Put isr and calibrate into one job for each detector."""
    return f"step_{node['data_id']['detector']}" if "detector" in node["data_id"] else name_of(node)


def by_filter(node):
    return f"step_{node['data_id']['physical_filter']}"


def cause_of(path, exception):
    return next(
        each.number for each in analysis.diagnose(analysis.open_run(path)).causes if exception in each.message
    )


def test_a_job_is_taken_by_the_quanta_that_it_names_or_else_whole(visits, tmp_path):
    path = visits.write(tmp_path / "named", "isr_0_101", "calibrate_1_3", cluster=by_filter)
    assert visits.rescued(ask(path)) == of_visits(1, 3)
    assert visits.rescued(ask(path, causes=(cause_of(path, "BadIsr"),))) == of_visits(1)
    assert visits.rescued(ask(path, where=("visit = 3",))) == of_visits(3)

    stopped_early = LAST_LINE.replace(
        "One or more tasks failed during execution.", "Task failed, exit code=1"
    )
    path = visits.write(tmp_path / "stopped", "isr_0_101", cluster=by_filter, last=stopped_early)
    assert visits.rescued(ask(path)) == of_visits(1, 2, 3, 4)


def test_a_cause_brings_all_the_jobs_that_it_pruned(visits, tmp_path):
    path = visits.write(tmp_path / "run", "isr_0_101", cluster=by_detector)
    assert visits.rescued(ask(path, causes=(cause_of(path, "BadIsr"),))) == of_visits(1, 2, 3, 4, 5)


def test_jobs_that_never_started_are_unfinished(visits, tmp_path):
    path = visits.write(tmp_path / "run", "isr_0_101", unstarted=["isr_1_103", "summary_4"])
    assert visits.rescued(ask(path)) == of_visits(1, 3, 4)
    assert visits.rescued(ask(path, states=(WmsStates.FAILED,))) == of_visits(1)
    assert visits.rescued(ask(path, labels=("summary",))) == of_visits(1, 3, 4)
    with pytest.raises(BadInputError, match="none of the selected jobs has an unfinished quantum"):
        ask(path, jobs=("summary_2",))

    query = ask(visits.write(tmp_path / "live", unstarted=["summary_4"], exit_code=None))
    assert visits.rescued(query) == of_visits(4)
    assert "has not ended" in notes(query)


def test_an_overlap_that_the_graph_hides_leaves_no_task_short(butler, tmp_path):
    """The first run skipped the only warp and coadd that show that visit 4 lies in tract 1."""
    butler.collections.register("done")
    for name, data_id in [
        ("warp", {"instrument": "Cam", "visit": 4}),
        ("coadd", {"band": "r"}),
    ]:
        for type_name, storage in [(name, sky_repo.STORAGE), (f"{name}_metadata", "TaskMetadata")]:
            kind = DatasetType(
                type_name, sky_repo.DIMENSIONS[name].split(), storage, universe=butler.dimensions
            )
            butler.registry.registerDatasetType(kind)
            butler.registry.insertDatasets(
                kind, [{"skymap": "map", "tract": 1, "patch": 1, **data_id}], "done"
            )
    first = FirstRun(butler, f"{COADDS} table<coadd", skip_existing_in=["done"])
    assert "coadd_r_1_1" not in first.ids
    for name in ("summary_3", "summary_4"):
        assert name in first.rescued(ask(first.write(tmp_path / name, name)))


def test_an_input_that_a_task_takes_from_another_quantum_is_kept(butler, tmp_path, monkeypatch):
    def add_the_exposure_before(self, adjuster):
        ids = {(each["exposure"], each["detector"]): each for each in adjuster.iter_data_ids()}
        for detector in range(2):
            if (102, detector) in ids and (101, detector) in ids:
                adjuster.add_input(ids[102, detector], "raw", ids[101, detector])

    monkeypatch.setattr(
        DynamicTestPipelineTaskConfig.ConnectionsClass, "adjust_all_quanta", add_the_exposure_before
    )
    first = FirstRun(butler, "isr<raw")
    assert len(first.inputs["isr_1_102"]) == 2
    assert first.rescued(ask(first.write(tmp_path / "run", "isr_1_102"))) == {"isr_1_101", "isr_1_102"}


def test_a_query_that_must_be_coarser_stays_whole(butler, tmp_path, monkeypatch):
    first = FirstRun(butler, COADDS)
    path = first.write(tmp_path / "run", "summary_5", "summary_3")
    exact = first.rescued(ask(path))
    monkeypatch.setattr(butler_query, "_MOST_CLAUSES", 7)
    query = ask(path)
    assert first.rescued(query) > exact
    assert "No narrower query" in notes(query)


def test_several_runs(butler, visits, tmp_path):
    one, two = visits.write(tmp_path / "one", "isr_0_101"), visits.write(tmp_path / "two", "summary_3")
    assert visits.rescued(ask(one, two)) == of_visits(1, 3)

    def made_with(name, query, *failed):
        return FirstRun(butler, VISITS, f"{CAM} AND {query}").write(tmp_path / name, *failed)

    left, right = (
        made_with("left", "detector = 0", "isr_0_101"),
        made_with("right", "detector = 1", "summary_3"),
    )
    query = ask(left, right, made_with("finished", "visit = 5"))
    assert visits.rescued(query) == of_visits(1, 3)
    assert "different data queries" in notes(query)

    # With a tract in the query, Butler would drop the detectors that lie in none.
    by_tract = made_with("tract", "skymap = 'map' AND tract = 1", "summary_3")
    with pytest.raises(BadInputError, match="one run at a time"):
        ask(one, by_tract)


def test_the_older_format_of_graph(visits, tmp_path):
    path = visits.write(tmp_path / "run", "isr_0_101")
    (path / "made.qg").unlink()
    for name in ("made.qgraph", "made_orig.qgraph"):
        visits.graph.to_old_quantum_graph().saveUri(path / name)
    assert visits.rescued(ask(path)) == of_visits(1)


def replace_in_dag(path, old, new):
    (path / "made.dag").write_text((path / "made.dag").read_text().replace(old, new))


@pytest.mark.parametrize(
    ("damage", "note", "text"),
    [
        (lambda path: (path / "made.qg").unlink(), "has no quantum graphs", "visit > 0"),
        (lambda path: (path / "made.qg").write_text("cut"), "Cannot read", "visit > 0"),
        (lambda path: (path / "submit/isr.sub").unlink(), "isr.sub: No such file", CAM),
        (lambda path: replace_in_dag(path, "VARS summary_1 ", "# "), "summary_1 name no quantum", CAM),
        (lambda path: replace_in_dag(path, "JOB summary_1 ", "FINAL summary_1 "), "final job", CAM),
    ],
    ids=["no graph", "broken graph", "no submit file", "no ids", "final job not run"],
)
def test_in_doubt_it_is_the_runs_own_query(visits, tmp_path, damage, note, text):
    path = visits.write(tmp_path / "run", "isr_0_101")
    settings = {"bps_defined": {}, "least": 0, "payload": {"dataQuery": "visit > {least}"}}
    (path / "made_config.yaml").write_text(json.dumps(settings))
    damage(path)
    query = ask(path)
    assert query.text == text
    assert note in notes(query)
    assert "this is the run's own query" in notes(query)
