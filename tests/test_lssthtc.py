"""The functions that other packages call."""

import pytest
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
