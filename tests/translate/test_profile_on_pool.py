"""Users' own commands and a site's rules for submission, by what real jobs do."""

import re

import pytest
from support import Scenario, command, finish, until

LADDER = {"memory_multiplier": 2, "number_of_retries": 2}


def profile(commands):
    return {"profile": {"condor": commands}}


def test_own_conditions_apply_beside_ours(pool, scenario):
    # None of these may keep a job from climbing its ladder and then failing.
    bystanders = {
        "false": {"periodic_remove": "JobStatus == 1 && time() - EnteredCurrentStatus > 86400"},
        "anyHold": {"periodic_remove": "JobStatus == 5"},
        "undefined": {"+PeriodicRemove": "Misspelt > 1", "My.PeriodicRelease": "Misspelt > 1"},
        "error": {"PeriodicRemove": '"a" > 1', "periodic_release": '"a" > 1'},
        "always": {"periodic_release": True},
    }
    for name, commands in bystanders.items():
        scenario.add(name, "kill", **LADDER, **profile(commands))
    scenario.add("removed", request_cpus=999, **profile({"+PeriodicRemove": '"JobStatus == $(Process) + 1"'}))
    scenario.add("byAttribute", request_cpus=999, attrs={"PeriodicRemove": "JobStatus"})
    # The user's hold is not taken for a lack of memory, and the user's release is bounded.
    own_holds = {"on_exit_hold": "ExitCode == 3", "periodic_release": "HoldReasonCode == 3"}
    scenario.add("released", "exit:3,ok", **LADDER, **profile(own_holds))
    scenario.add("bounded", "exit:3", **LADDER, **profile(own_holds))
    scenario.add("person", "wait,ok", **LADDER, **profile({"periodic_release": True}))

    scenario.submit()
    until(lambda: scenario.starts("person"))
    command("condor_hold", "-constraint", scenario.constraint("person"))
    # These jobs need several rounds of the policies, in which the held one has its chance too.
    until(lambda: [ad["bps_job_name"] for ad in scenario.queue() if ad["JobUniverse"] == 5] == ["person"])
    assert (scenario.queue("person")[0]["JobStatus"], len(scenario.starts("person"))) == (5, 1)
    command("condor_release", "-constraint", scenario.constraint("person"))
    assert finish(scenario.path) == "FAILED"

    assert {name: scenario.memory(name) for name in bystanders} == {
        name: [128, 256, 512] for name in bystanders
    }
    assert (scenario.memory("released"), scenario.memory("bounded")) == ([128] * 2, [128] * 3)
    assert {name for name, state in scenario.states().items() if state == "SUCCEEDED"} == {
        "released",
        "person",
    }
    for name in ("removed", "byAttribute"):
        (ad,) = until(lambda name=name: scenario.history(name))
        assert "PeriodicRemove" in ad["RemoveReason"]


def test_what_the_warnings_say_is_true(pool, scenario):
    retries = {"memory_multiplier": 2, "number_of_retries": 3}
    scenario.add("memory", "kill", **retries, **profile({"RequestMemory": 200}))
    scenario.add("attribute", "kill", **retries, **profile({"+RequestMemory": 200}))
    scenario.add("remove", "exit:3", **retries, **profile({"on_exit_remove": True}))
    scenario.add("hold", "kill", **retries, **profile({"on_exit_hold": False}))
    scenario.add("retries", "exit:3", **retries, **profile({"max_retries": 1}))
    scenario.add("until", "exit:4,exit:3", **retries, **profile({"retry_until": 3}))
    scenario.add("success", "exit:4,exit:3", **retries, **profile({"success_exit_code": 3}))
    assert scenario.run() == "FAILED"
    assert set(scenario.states().values()) == {"FAILED"}
    assert {name: scenario.memory(name) for name in scenario.states()} == {
        "memory": [200] * 4,
        "attribute": [200] * 4,
        "remove": [128],
        "hold": [128] * 4,
        "retries": [128] * 2,
        "until": [128] * 2,
        "success": [128] * 2,
    }


def test_quotes_around_an_attribute_are_not_part_of_it(pool, scenario):
    meanings = {
        '"mine"': "mine",
        "mine": "mine",
        '""': "",
        '"3"': "3",
        r'"say \"$(this)\""': 'say "$(this)"',
        r'"a\b"': r"a\b",
        '"a" or "b"': '"a" or "b"',
        '"': '"',
    }
    written = {f"Text{index}": text for index, text in enumerate(meanings)}
    scenario.add("profile", **profile({f"+{name}": text for name, text in written.items()}))
    scenario.add("attrs", attrs=written)
    assert scenario.run() == "SUCCEEDED"
    for job in ("profile", "attrs"):
        (ad,) = until(lambda job=job: scenario.history(job))
        assert [ad[name] for name in written] == list(meanings.values())


NO_GETENV = """
SUBMIT_ALLOW_GETENV = false
Nodeset = "20260102T030405Z"
STARTD_ATTRS = $(STARTD_ATTRS) Nodeset
"""


@pytest.mark.parametrize("own_pool", [NO_GETENV], indirect=True)
def test_a_site_that_forbids_getenv(own_pool, scenario, monkeypatch):
    monkeypatch.setenv("LISTED", "yes")
    monkeypatch.setenv("UNLISTED", "no")
    evidence = scenario.directory / "provisioned"
    # The second job's command line differs, so it goes through VARS.
    scenario.add("job_1", environment={"OWN": "a;b"}, tags={"visit": 1})
    scenario.add("job_2", "wait", environment={"OWN": "a;b"}, tags={"visit": 1})
    scenario.add("grouped", tags={"visit": 1})
    scenario.workflow.add_special_job_ordering({"order": {"labels": "grouped", "dimensions": "visit"}})
    scenario.submit(
        profile={"condor": {"getenv": "PATH, LISTED"}},
        wmsConfig={"DAGMAN_MANAGER_JOB_APPEND_GETENV": "LISTED, UNLISTED"},
        provisionResources=True,
        provisioning={
            "provisioningMaxWallTime": "1:00:00",
            "provisioningScript": f"#!/bin/sh\nprintenv LISTED > {evidence}\nexec sleep 600\n",
            "provisioningScriptConfig": "",
        },
    )
    until(lambda: evidence.exists() and evidence.read_text() == "yes\n")
    scenario.release("job_2")
    assert finish(scenario.path) == "SUCCEEDED"
    for name in ("job_1", "job_2", "grouped"):
        environment = scenario.seen(name)["env"]
        assert (environment["LISTED"], "UNLISTED" in environment) == ("yes", False)
    assert scenario.seen("job_2")["env"]["OWN"] == "a;b"


@pytest.mark.parametrize("own_pool", ["DAGMAN_MAX_JOBS_IDLE = 20\n"], indirect=True)
def test_the_dag_file_sets_max_idle_but_lifts_no_cap(own_pool, tmp_path, htcondor_version):
    runs = {asked: Scenario(tmp_path, f"run{asked}") for asked in (5, 50)}
    for asked, scenario in runs.items():
        scenario.add("job")
        scenario.prepare(wmsConfig={"DAGMAN_MAX_JOBS_IDLE": asked})
        # HTCondor's own tool, so that nothing but the run's files can have an effect.
        command("condor_submit_dag", f"{scenario.name}.dag", cwd=scenario.path)
    limits = {}
    for asked, scenario in runs.items():
        assert finish(scenario.path) == "SUCCEEDED"
        log = (scenario.path / f"{scenario.name}.dag.dagman.out").read_text()
        limits[asked] = int(re.findall(r"-MaxIdle limit \((\d+)\)", log)[-1])
    # Before 25.10.1 the site's number is only a default, which the user's replaces.
    assert limits == {5: 5, 50: 20 if htcondor_version >= (25, 10, 1) else 50}
