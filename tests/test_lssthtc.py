"""The functions that other packages call."""

import subprocess
import sys

import pytest
from made_up_run import MadeUpRun
from support import DATA, service, until

from lsst.ctrl.bps.htcondor import BadInputError, lssthtc


def test_queries(pool, scenario):
    import htcondor2

    scenario.add("done")
    scenario.add("idle", request_cpus=999, memory_multiplier=2)
    scenario.submit()
    until(lambda: scenario.history("done"))
    schedds = lssthtc._locate_schedds()
    (name,) = schedds
    assert isinstance(schedds[name], htcondor2.Schedd)
    for options in ({}, {"schedds": lssthtc._locate_schedds(True), "projection": ["RequestMemory"]}):
        found = lssthtc.condor_q(scenario.constraint("idle"), **options)
        assert list(found) == [name]
        ((job_id, ad),) = found[name].items()
        assert (job_id, ad["RequestMemory"], type(ad)) == (f"{ad['ClusterId']}.0", 128, dict)
        assert "JobNodeset" not in ad
    # ctrl_execute may also use the bindings directly.
    assert schedds[name].query(scenario.constraint("idle"), ["RequestMemory"])[0].eval("RequestMemory") == 128
    assert lssthtc.condor_q("false") == {}
    sizes = [len(lssthtc.condor_search(scenario.constraint(), hist)[name]) for hist in (None, 0.1)]
    assert sizes == [2, 3]
    collector = htcondor2.Collector(lssthtc.condor_status()["slot1@localhost"]["COLLECTOR_HOST_STRING"])
    assert (
        lssthtc.condor_status("PartitionableSlot", collector)["slot1@localhost"]["TotalSlotMemory"] == 32768
    )
    with pytest.raises(BadInputError, match="not a valid ClassAd"):
        lssthtc.condor_q("(")
    assert service.cancel(scenario.id)[0]


# Each query runs in a fork of a process that has not imported htcondor2, as the tests' own has.
FRESH_QUERIES = """
import os, sys
from lsst.ctrl.bps.htcondor import lssthtc
import classad2

def of_a_job(found):
    return next(ad["Words"] for jobs in found.values() for ad in jobs.values())

def of_a_slot(slots):
    return slots["slot1@localhost"]["Words"]

queries = [lssthtc.condor_q, lssthtc.condor_search, lssthtc.condor_history, lssthtc.condor_status]
assert "htcondor2" not in sys.modules
for query, constraint, words in zip(queries, [*sys.argv[1:], None], [of_a_job] * 3 + [of_a_slot]):
    if not os.fork():
        print(words(query(constraint)).eval(), flush=True)
        os._exit(0)
    os.wait()
"""
WORDS = 'size(split("a b c"))'


@pytest.mark.any_version
@pytest.mark.parametrize(
    "own_pool", [f"Words = {WORDS}\nSTARTD_ATTRS = Words\n"], indirect=True, ids=["words"]
)
def test_expressions_can_be_evaluated_in_a_fresh_process(own_pool, scenario):
    scenario.add("done")
    scenario.add("idle", request_cpus=999)
    scenario.submit(profile={"condor": {"My.Words": WORDS}})
    until(lambda: scenario.history("done"))
    constraints = map(scenario.constraint, ("idle", "idle", "done"))
    done = subprocess.run([sys.executable, "-c", FRESH_QUERIES, *constraints], capture_output=True, text=True)
    assert done.stdout.split() == ["3"] * 4, done.stderr


def test_update_job_info():
    jobs = {"a": {"1.0": {"x": 1, "y": 1}}}
    assert lssthtc.update_job_info(jobs, {"a": {"1.0": {"y": 2}, "2.0": {}}, "b": {"1.0": {"z": 3}}}) is jobs
    assert jobs == {"a": {"1.0": {"x": 1, "y": 2}, "2.0": {}}, "b": {"1.0": {"z": 3}}}


def test_read_node_status():
    nodes = lssthtc.read_node_status(DATA / "peer" / "failed_with_pruned")
    by_name = {ad["DAGNodeName"]: ad for ad in nodes.values()}
    assert len(by_name) == 9
    assert nodes["28.0"] is by_name["isr_2"]
    assert [nodes["28.0"][key] for key in ("NodeStatus", "bps_job_label", "ExitCode")] == [6, "isr", 3]
    assert (by_name["coadd"]["NodeStatus"], by_name["isr_0"]["NodeStatus"]) == (7, 5)
    assert by_name["coadd"]["Node"] == "coadd"
    assert (nodes["28.0"]["SlotName"], nodes["28.0"]["RequestMemory"]) == ("slot1_9@localhost", 128)
    assert (nodes["28.0"]["ToE"]["ExitBySignal"], nodes["28.0"]["ToE"]["ExitCode"]) == (False, 3)


def test_each_node_has_its_type():
    def types(run):
        nodes = lssthtc.read_node_status(DATA / run).values()
        return {ad["DAGNodeName"]: ad["wms_node_type"].name for ad in nodes}

    wanted = {"isr_0": "PAYLOAD", "finalJob": "FINAL", "wms_group_order1_100": "SUBDAG"}
    wanted["wms_check_status_wms_group_order1_100"] = "SUBDAG_CHECK"
    assert wanted.items() <= types("peer/groups").items()
    assert types("format4_changed")["wms_learn_memory"] == "SERVICE"
    assert {kind for node, kind in types("format1_gated").items() if node.startswith("wms_ready")} == {"NOOP"}


def test_the_nodes_of_groups():
    nodes = {ad["Node"]: ad for ad in lssthtc.read_node_status(DATA / "peer/groups").values()}
    wanted = {
        "wms_group_order1_100": ("order1", "7.0", ""),
        "wms_check_status_wms_group_order1_101": ("order1", "7.0", ""),
        "isr_0": ("isr", "29.0", "Job proc (44.0.0) failed with status 1"),
        "calibrate_0": ("calibrate", "29.0", "Had an ancestor node fail"),
        "isr_1": ("isr", "50.0", ""),
        "finalJob": ("finalJob", "7.0", ""),
    }
    keys = "bps_job_label", "DAGManJobID", "StatusDetails"
    assert {node: tuple(nodes[node][key] for key in keys) for node in wanted} == wanted


def test_a_node_has_the_events_of_its_last_try_in_any_attempt(tmp_path):
    assert all("SlotName" in ad for ad in lssthtc.read_node_status(DATA / "peer/restarted").values())
    made = MadeUpRun(tmp_path / "run")
    made.job("again").start(machine="first").hold(34, 102, "Too large").release().start(machine="second")
    made.job("removed").remove("No plugin for s3://bucket/a?Signature=Zq")
    again, removed = lssthtc.read_node_status(made.write(None)).values()
    assert (again["SlotName"], "HoldReason" in again, "ToE" in again) == ("slot1_1@second", False, False)
    assert again["submit_time"] <= again["job_held_time"] <= again["execute_time"]
    assert removed["Reason"] == "No plugin for s3://bucket/a?***"
