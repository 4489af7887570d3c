"""The memory ladder and retries, by what real jobs are given."""

import pytest
from support import FREQUENT_SAMPLES, command, finish, operate, report, service, until

from lsst.ctrl.bps import GenericWorkflowExec, GenericWorkflowFile
from lsst.ctrl.bps.htcondor import analysis

LADDER = {"memory_multiplier": 2, "number_of_retries": 5}
ONE_RETRY = {"number_of_retries": 1}
FLAT = {"memory_multiplier": None}


def test_ladder(pool, scenario):
    cases = {
        "needs": ("need:512", {}, [128, 256, 512], "SUCCEEDED", []),
        "ordinary": ("exit:3,exit:3,kill,ok", {}, [128, 128, 128, 256], "SUCCEEDED", []),
        "stays": ("kill,kill,exit:3,ok", {}, [128, 256, 512, 512], "SUCCEEDED", []),
        "limit": ("kill", {"request_memory_max": 384}, [128, 256, 384], "FAILED", [9]),
        "shell": ("exit:129,exit:192,exit:200,exit:128,ok", {}, [128, 256, 512, 512, 512], "SUCCEEDED", []),
        "shellEnd": ("exit:137", {"number_of_retries": 1}, [128, 256], "FAILED", [137]),
        "high": ("exit:200", {"number_of_retries": 1}, [128, 128], "FAILED", [200]),
        "mixed": ("exit:3,kill,exit:3,kill", {"number_of_retries": 3}, [128, 128, 256, 256], "FAILED", [9]),
        "flat": ("kill:10", {"memory_multiplier": None, "number_of_retries": 2}, [128] * 3, "FAILED", [10]),
        # The first three deaths by SIGTERM are taken for the end of a glidein, and cost nothing.
        "term": ("kill:15,exit:143,kill,kill:15,ok", ONE_RETRY, [128, 128, 128, 256, 256], "SUCCEEDED", []),
        "termEnd": ("kill:15", ONE_RETRY, [128, 128, 128, 128, 256], "FAILED", [15]),
        "termFlat": ("kill:15,exit:3,kill:15,exit:3", ONE_RETRY | FLAT, [128] * 4, "FAILED", [3]),
        "termLate": ("exit:3,kill:15,kill:15,exit:3,ok", ONE_RETRY | FLAT, [128] * 4, "FAILED", [3]),
        "termNone": ("kill:15", FLAT | {"number_of_retries": 0}, [128] * 4, "FAILED", [15]),
        "stops": ("exit:3,exit:2", {"retry_unless_exit": [1, 2]}, [128, 128], "FAILED", [2]),
        "stopsHigh": ("exit:137", {"retry_unless_exit": "137"}, [128], "FAILED", [137]),
        "none": ("exit:3", {"number_of_retries": 0}, [128], "FAILED", [3]),
        "noSlot": ("kill,ok", {"profile": {"condor": {"universe": "local"}}}, [128, 256], "SUCCEEDED", []),
    }
    for name, (plan, fields, *_) in cases.items():
        scenario.add(name, plan, **LADDER | fields)
    assert scenario.run() == "FAILED"
    states, codes = scenario.states(), report(scenario.path).exit_code_summary
    found = {name: (scenario.memory(name), states[name], codes[name]) for name in cases}
    assert found == {name: case[2:] for name, case in cases.items()}


@pytest.mark.parametrize("own_pool", [FREQUENT_SAMPLES], indirect=True, ids=["frequent_samples"])
def test_the_pools_own_hold_for_memory_moves_the_ladder(own_pool, scenario):
    scenario.add("real", "overdraw:200", **LADDER)
    scenario.add("realEnd", "overdraw:200", number_of_retries=1)
    # The pool rounds each of these slots up to 128 MiB.
    scenario.add("outgrew", "overdraw:200,kill,ok", request_memory=32, **LADDER)
    scenario.add("outgrewLimit", "overdraw:200", request_memory=32, request_memory_max=100, **LADDER)
    scenario.add("crashed", "kill:11,ok", request_memory=32, **LADDER)
    assert scenario.run() == "FAILED"
    states, codes = scenario.states(), report(scenario.path).exit_code_summary
    requests = [scenario.memory(name) for name in ("outgrew", "outgrewLimit", "crashed")]
    assert (requests, states["outgrewLimit"]) == ([[32, 256, 512], [32], [32, 64]], "FAILED")
    # The log has the same requests, so that nothing takes the ladder for overridden.
    run = analysis.open_run(scenario.path)
    assert [
        [each.memory for each in job.tries] for job in run.jobs if job.node.name == "outgrew"
    ] == requests[:1]
    assert "overridden" not in operate("why", scenario.path)
    assert (scenario.memory("real"), states["real"], codes["real"]) == ([128, 256], "SUCCEEDED", [])
    # The pool may stop this one's second try for the first one's peak, before the probe has recorded it.
    (ad,) = until(lambda: scenario.history("realEnd"))
    assert (ad["NumHolds"], ad["RequestMemory"], states["realEnd"], codes["realEnd"]) == (
        2,
        128,
        "FAILED",
        [],
    )


def test_evictions_and_other_holds_do_not_move_the_ladder(pool, scenario):
    scenario.add("evicted", "wait,wait,kill,ok", **LADDER | {"number_of_retries": 1})
    # This hold has the code of a memory hold, and the schedd counts it more than once.
    rule = "JobStatus == 2 && NumShadowStarts == 1 && time() > JobCurrentStartExecutingDate + 20"
    disk = {"condor": {"periodic_hold": rule, "periodic_hold_subcode": 104}}
    scenario.add("held", "wait,exit:3,kill,ok", profile=disk, **LADDER | {"number_of_retries": 9})
    scenario.submit(releaseExpr="HoldReasonSubCode == 104")
    for count in (1, 2):
        until(lambda count=count: len(scenario.starts("evicted")) == count)
        command("condor_vacate_job", "-constraint", scenario.constraint("evicted"))
    assert finish(scenario.path) == "SUCCEEDED"
    assert scenario.memory("evicted") == scenario.memory("held") == [128, 128, 128, 256]


def test_releases_are_bounded_even_without_a_start(pool, scenario):
    missing = GenericWorkflowExec("gone", "/no/such/program", transfer_executable=True)
    scenario.add("never", executable=missing, number_of_retries=2)
    scenario.add("silent", number_of_retries=2)
    scenario.workflow.add_job_outputs(
        "silent", [GenericWorkflowFile("out", str(scenario.directory / "out"), True)]
    )
    assert scenario.run(releaseExpr="false || member(HoldReasonCode, {6, 13}) ? true : false") == "FAILED"
    assert scenario.states() == {"never": "FAILED", "silent": "FAILED"}
    assert until(lambda: scenario.history("never"))[0]["NumHolds"] == 3
    assert len(scenario.starts("silent")) == 3


def test_a_persons_hold_stays(pool, scenario):
    scenario.add("job", "wait,ok", number_of_retries=0)
    scenario.add("clock", "wait,kill,ok", **LADDER)
    scenario.submit(releaseExpr="true")
    until(lambda: scenario.starts("job") and scenario.starts("clock"))
    command("condor_hold", "-reason", "for a {look}", "-constraint", scenario.constraint("job"))
    # Once the other job has been through its own hold, the policies have had their chance.
    command("condor_vacate_job", "-constraint", scenario.constraint("clock"))
    until(lambda: scenario.states()["clock"] == "SUCCEEDED")
    assert scenario.states()["job"] == "HELD"
    assert "1 held: for a {look}" in str(report(scenario.id).specific_info)
    command("condor_release", "-constraint", scenario.constraint("job"))
    assert finish(scenario.path) == "SUCCEEDED"


def test_walltime_is_enforced_only_on_request(pool, scenario):
    scenario.add("free", "use:1", request_walltime="1")
    scenario.add("bound", "wait", request_walltime=1, number_of_retries=3)
    assert scenario.run(pipetask={"bound": {"enforceWalltime": "true"}}) == "FAILED"
    assert scenario.states() == {"free": "SUCCEEDED", "bound": "FAILED"}
    assert scenario.seen("free")["ad"]["bps_walltime"] == "1"
    assert until(lambda: scenario.history("bound"))[0]["NumJobStarts"] <= 1
    assert "1 job: Ran out of time" in operate("why", scenario.path)


def test_evictions_for_a_failing_transfer_plugin_are_bounded(pool, scenario, htcondor_version):
    plugin = scenario.directory / "plugin"
    description = 'MultipleFileSupport = true\nPluginType = "FileTransfer"\nSupportedMethods = "broken"'
    plugin.write_text(f"#!/bin/sh\n[ \"$1\" = -classad ] || exit 1\necho '{description}'\n")
    plugin.chmod(0o755)
    scenario.add("plugin", profile={"condor": {"transfer_plugins": f"broken={plugin}"}})
    scenario.workflow.add_job_inputs("plugin", [GenericWorkflowFile("remote", "broken://nowhere/x", True)])
    # A file that the submit machine lacks still holds a job, for a person to see to.
    late = scenario.directory / "late"
    late.touch()
    scenario.add("missing", pre_cmdline=f"rm {late}", profile={"condor": {"skip_filechecks": True}})
    scenario.workflow.add_job_inputs("missing", [GenericWorkflowFile("late", str(late), True)])
    scenario.submit()

    until(lambda: [ad for ad in scenario.queue("missing") if ad["JobStatus"] == 5])
    late.touch()
    command("condor_release", "-constraint", scenario.constraint("missing"))
    until(lambda: scenario.states()["missing"] == "SUCCEEDED")
    if htcondor_version >= (25, 8, 2):
        assert finish(scenario.path) == "FAILED"
        (ad,) = until(lambda: scenario.history("plugin"))
        assert ad["NumVacates"] > 3
        assert "PeriodicRemove" in ad["RemoveReason"]
    else:
        until(lambda: scenario.states()["plugin"] == "HELD")
        assert service.cancel(scenario.id) == (True, "")


@pytest.mark.parametrize("own_pool", ["SYSTEM_PERIODIC_RELEASE = HoldReasonCode != 1\n"], indirect=True)
def test_a_site_that_releases_every_hold_does_not_undo_the_bounds(own_pool, scenario):
    # A try after the last one would wait, and so keep the run from ending.
    scenario.add("retries", "kill,kill,wait", **LADDER | {"number_of_retries": 1})
    scenario.add("limit", "kill,kill,wait", request_memory_max=256, **LADDER)
    scenario.add("climbs", "need:512", **LADDER | {"number_of_retries": 2})
    # The site's release of a hold that we would leave to a person stands.
    scenario.add("helped", "exit:3,ok", profile={"condor": {"on_exit_hold": "ExitCode == 3"}})
    assert scenario.run() == "FAILED"
    assert {name for name, state in scenario.states().items() if state == "SUCCEEDED"} == {"climbs", "helped"}
    assert scenario.memory("climbs") == [128, 256, 512]
    for name in ("retries", "limit"):
        (ad,) = until(lambda name=name: scenario.history(name))
        assert (scenario.memory(name)[:2], ad["NumHolds"]) == ([128, 256], 2)
