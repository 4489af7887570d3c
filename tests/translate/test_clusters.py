"""What the job of a cluster gets from its tasks' settings, through bps's own transform."""

import json
import re
from collections import Counter
from types import SimpleNamespace

import pytest

from lsst.ctrl.bps.htcondor import BadInputError, HTCondorService
from lsst.ctrl.bps.htcondor.rundir.submitfile import read_commands
from lsst.ctrl.bps.transform import create_generic_workflow

QUANTA = ["isr", "isr", "isr", "cal", "cal"]
CLUSTERING = "lsst.ctrl.bps.quantum_clustering_funcs.dimension_clustering"


def clustered(scenario, isr=(), cal=(), step=(), **settings):
    """Return the configuration of the cluster "step", given the sections of its tasks and its own."""
    return scenario.config(
        pipetask={"isr": dict(isr), "cal": dict(cal)},
        cluster={"step": {"pipetasks": "isr, cal"} | dict(step)},
        clusterAlgorithm=CLUSTERING,
        payload={"runInit": False, "payloadName": "pay"},
        finalJob={"whenRun": "NEVER"},
        runQgraphFile="/run.qg",
        runQuantumCommand="/bin/true {qgraphNodeId} {extraRunQuantumOptions}",
        **settings,
    )


def prepare(scenario, config, quanta=QUANTA):
    """Let bps make the job of one cluster, and return its submit commands."""
    cluster = SimpleNamespace(
        name="step_1",
        label="step",
        tags={},
        quanta_counts=Counter(quanta),
        qgraph_node_ids=range(len(quanta)),
    )
    graph = SimpleNamespace(
        clusters=lambda: [cluster],
        successors=lambda parent: [],
        get_quantum_info=lambda index: {"task_label": quanta[index]},
    )
    workflow = create_generic_workflow(config, graph, scenario.name, str(scenario.path))
    HTCondorService(config).prepare(config, workflow, str(scenario.path))
    return read_commands(scenario.path / "submit/step.sub")


def check(config):
    HTCondorService(config).run_submission_checks()
    return config


@pytest.mark.parametrize("with_checks", [True, False])
@pytest.mark.parametrize(
    ("setting", "isr", "cal", "command", "wanted"),
    [
        ("requestMemory", "{small}", "{big}", "My.bps_memory", "16000"),
        ("requestMemory", "900", "16000", "My.bps_memory", "16000"),
        ("requestMemory", "${SMALL}", "$VAST", "My.bps_memory", "16000"),
        ("requestMemory", "{small}", "bpsEval(max, 1, {big})", "My.bps_memory", "16000"),
        ("requestMemoryMax", "9000", "{big}", "My.bps_memory_limit", "16000"),
        ("requestCpus", "9", "10", "request_cpus", "10"),
        ("numberOfRetries", "9", "10", "My.JobMaxRetries", "10"),
        ("requestDisk", "10", "10", "request_disk", "50M"),
        ("requestDisk", "{small}", "${SMALL}", "request_disk", "4500M"),
        ("requestWalltime", "1:00:00", "30:00", "My.bps_walltime", "14400"),
    ],
)
def test_texts_are_combined_as_numbers(
    scenario, monkeypatch, with_checks, setting, isr, cal, command, wanted
):
    monkeypatch.setenv("SMALL", "900")
    monkeypatch.setenv("VAST", "16000")
    config = clustered(scenario, {setting: isr}, {setting: cal}, small=900, big=16000)
    assert prepare(scenario, check(config) if with_checks else config)[command] == wanted


@pytest.mark.parametrize("with_checks", [True, False])
def test_one_reference_may_mean_another_number_for_each_task(scenario, with_checks):
    config = clustered(scenario, {"size": 900}, {"size": 3000}, requestMemory="{size}", requestDisk="{size}")
    found = prepare(scenario, check(config) if with_checks else config)
    assert (found["My.bps_memory"], found["request_disk"]) == ("3000", "8700M")


@pytest.mark.parametrize("quanta", [QUANTA, QUANTA[::-1]])
def test_texts_give_the_ladder_that_numbers_give(scenario, quanta):
    isr = {"requestMemory": 900, "memoryMultiplier": 4, "numberOfRetries": 9}
    cal = {"requestMemory": 16000, "memoryMultiplier": 1.5, "numberOfRetries": 2}
    texts = [{key: str(value) for key, value in task.items()} for task in (isr, cal)]
    assert prepare(scenario, clustered(scenario, *texts), quanta) == prepare(
        scenario, clustered(scenario, isr, cal), quanta
    )


@pytest.mark.parametrize(
    ("isr", "cal", "command", "wanted"),
    [
        ({"requestMemory": "{big}"}, {}, "My.bps_memory", "16000"),
        ({"requestDisk": "10"}, {"requestDisk": 1}, "request_disk", "32M"),
        ({"requestDisk": 10}, {}, "request_disk", "30M"),
        ({"requestWalltime": "0:10:00"}, {"requestWalltime": 100}, "My.bps_walltime", "2000"),
        ({"priority": "-5"}, {"priority": -5}, "priority", "-5"),
    ],
    ids=str,
)
def test_the_checks_mend_a_mix_on_which_bps_would_crash(scenario, isr, cal, command, wanted):
    with pytest.raises((TypeError, RuntimeError)):
        prepare(scenario, clustered(scenario, isr, cal, big=16000))
    assert prepare(scenario, check(clustered(scenario, isr, cal, big=16000)))[command] == wanted


def test_a_referred_multiplier_is_mended_in_a_cluster_and_refused_elsewhere(scenario):
    plain = prepare(scenario, clustered(scenario, {"memoryMultiplier": 3}))
    assert prepare(scenario, check(clustered(scenario, {"memoryMultiplier": "{m}"}, m=3))) == plain
    with pytest.raises(BadInputError, match="memoryMultiplier must be a plain number"):
        check(scenario.config(memoryMultiplier="{m}", m=3))


@pytest.mark.parametrize("with_checks", [True, False])
def test_a_cluster_keeps_its_own_requests(scenario, with_checks):
    task = {"requestMemory": "9000", "requestDisk": "10"}
    config = clustered(scenario, task, task, {"requestMemory": "1000", "requestDisk": "10"})
    found = prepare(scenario, check(config) if with_checks else config)
    assert (found["My.bps_memory"], found["request_disk"]) == ("1000", "10M")


def test_a_program_keeps_its_own_requests(scenario):
    scenario.add("step", quanta_counts=Counter(QUANTA), request_memory="700", request_disk=7)
    scenario.prepare(requestMemory="900", requestDisk="10")
    found = read_commands(scenario.path / "submit/step.sub")
    assert (found["My.bps_memory"], found["request_disk"]) == ("700", "7M")


SHELL = {"bpsMakeCommand": False, "lsstVersion": "w"}
OF_A_LABEL = [
    {"profile": {"condor": {"+Marked": 7}}},
    {"nodeset": "{mine}", "mine": "big"},
    {"maxRunning": 3},
    {"releaseExpr": "HoldReasonCode == 99"},
    {"memoryLimit": 5000},
    {"overwriteJobFiles": True},
    {"learnMemory": True},
    {"subDirTemplate": "elsewhere"},
    SHELL | {"customEnvSetup": "echo $NOT_SET;"},
]


@pytest.mark.parametrize("settings", OF_A_LABEL, ids=json.dumps)
def test_a_setting_of_one_task_applies_as_if_the_cluster_had_it(scenario, settings):
    def written(**sections):
        commands = prepare(scenario, check(clustered(scenario, **sections)))
        return commands, (scenario.path / f"{scenario.name}.dag").read_text()

    without = written()
    assert written(cal=settings) == written(isr=settings, cal=settings) == written(step=settings) != without


@pytest.mark.parametrize(
    ("isr", "cal", "setting"),
    [
        ({"nodeset": "a"}, {"nodeset": "b"}, "nodeset"),
        ({"nodeset": "{n}", "n": "a"}, {"nodeset": "{n}", "n": "b"}, "nodeset"),
        ({"maxRunning": 1}, {"maxRunning": 2}, "maxRunning"),
        ({"releaseExpr": "true"}, {"releaseExpr": "false"}, "releaseExpr"),
        (
            {"profile": {"condor": {"rank": 1}}},
            {"profile": {"condor": {"Rank": 2}}},
            "profile.condor.[Rr]ank",
        ),
    ],
    ids=str,
)
def test_tasks_that_disagree_are_refused_unless_the_cluster_decides(scenario, isr, cal, setting):
    message = f"tasks (isr and cal|cal and isr) .* for {setting}: .*{re.escape('cluster.step')}"
    with pytest.raises(BadInputError, match=message):
        check(clustered(scenario, isr, cal))
    with pytest.raises(BadInputError, match=message):
        prepare(scenario, clustered(scenario, isr, cal))
    assert not scenario.path.exists()
    decided = prepare(scenario, check(clustered(scenario, isr, cal, step=cal)))
    assert decided == prepare(scenario, clustered(scenario, step=cal))


def test_what_bps_would_refuse_late_is_refused_early(scenario):
    with pytest.raises(BadInputError, match=r"tasks isr and cal .* for priority: 1 and 2"):
        check(clustered(scenario, {"priority": 1}, {"priority": 2}))


def test_tasks_may_spell_one_value_differently_and_add_to_a_profile(scenario):
    isr = {"memoryLimit": "5000", "profile": {"condor": {"+A": 1, "rank": 5}}}
    cal = {"memoryLimit": 5000.0, "profile": {"condor": {"+B": 2, "rank": "5"}}}
    found = prepare(scenario, check(clustered(scenario, isr, cal, profile={"condor": {"Rank": 0}})))
    assert [found[key] for key in ("My.bps_memory_limit", "My.A", "My.B", "rank")] == ["5000", "1", "2", "5"]


def test_a_time_that_leaves_out_a_task_is_not_enforced(scenario):
    timed = {"requestWalltime": 10, "enforceWalltime": True}
    with pytest.raises(BadInputError, match="would leave no time for cal"):
        check(clustered(scenario, timed))
    found = prepare(scenario, check(clustered(scenario, timed, {"requestWalltime": 1})))
    assert found["allowed_job_duration"] == "32"


def test_a_tasks_options_reach_the_command_of_its_cluster(scenario):
    config = clustered(scenario, cal={"extraRunQuantumOptions": "--fail-fast"})
    HTCondorService(config).run_submission_checks()
    assert "--fail-fast" in prepare(scenario, config).values()

    config = clustered(
        scenario, isr={"extraRunQuantumOptions": "-j 2"}, cal={"extraRunQuantumOptions": "-j 4"}
    )
    with pytest.raises(BadInputError, match=r"isr and cal .* extraRunQuantumOptions"):
        HTCondorService(config).run_submission_checks()


def test_a_reference_may_have_its_value_only_in_the_labels(scenario):
    sections = {"pipetask": {"pipetaskInit": {"set": "a"}, "job": {"set": "b"}}, "finalJob": {"set": "c"}}
    HTCondorService(scenario.config(nodeset="{set}", **sections)).run_submission_checks()
