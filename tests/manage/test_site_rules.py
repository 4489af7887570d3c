"""Reports, restart and cancel under rules that real sites have."""

import json
import re
import shutil
import tempfile
from pathlib import Path

import pytest
from support import Scenario, command, finish, operate, report, service, until

pytestmark = pytest.mark.slow

LADDER = {"memory_multiplier": 2, "number_of_retries": 5}
RULES = """
SUBMIT_REQUIREMENT_NAMES = Account
SUBMIT_REQUIREMENT_Account = !member(bps_job_label ?: "", {"refused", "provisioningJob"})
SUBMIT_REQUIREMENT_Account_REASON = "Name an accounting group"
JOB_TRANSFORM_NAMES = Freeze Replace
JOB_TRANSFORM_Freeze @=end
  REQUIREMENTS bps_job_label =?= "frozen"
  EVALSET RequestMemory RequestMemory
@end
JOB_TRANSFORM_Replace @=end
  REQUIREMENTS bps_job_label =?= "replaced"
  SET PeriodicRelease false
@end
SYSTEM_PERIODIC_HOLD = bps_job_label =?= "large" && JobStatus == 2 && time() > JobCurrentStartExecutingDate
SYSTEM_PERIODIC_HOLD_REASON = "Memory use is above the site's limit"
SYSTEM_PERIODIC_REMOVE = bps_job_label =?= "banned"
SYSTEM_MAX_RELEASES = 3
"""


def why(run):
    answer = json.loads(operate("why", run, "--json"))
    return {next(iter(cause["labels"])): cause for cause in answer["causes"]}, answer["notes"]


def assert_named_files_exist(text, run):
    assert [
        path for path in re.findall(rf"{re.escape(str(run))}[^\s'\"\\]*", text) if not Path(path).exists()
    ] == []


@pytest.mark.parametrize("own_pool", [RULES], indirect=True)
def test_what_the_site_did_is_quoted_during_the_run_and_after(own_pool, daemons, scenario):
    has_release_limit = daemons.version() >= (24, 7, 3)
    scenario.add("refused")
    scenario.add("lost")
    scenario.add("banned", request_cpus=999)
    scenario.add("frozen", "kill", **LADDER | {"number_of_retries": 1})
    scenario.add("replaced", "kill", **LADDER)
    scenario.add("limited", "kill", **LADDER | {"number_of_retries": 3})
    scenario.add("large", "wait", **LADDER)
    scenario.add("parked", profile={"condor": {"hold": True}})
    scenario.prepare(wmsConfig={"DAGMAN_MAX_SUBMIT_ATTEMPTS": 1})
    (scenario.path / "submit/lost.sub").unlink()
    run_id = service.submit(scenario.prepared).run_id

    held = ["replaced", "large", "parked", *(["limited"] if has_release_limit else [])]
    names = ["refused", "lost", "banned", "frozen", "limited"]
    expected = dict.fromkeys(names, "FAILED") | dict.fromkeys(held, "HELD")
    until(lambda: scenario.states() == expected)
    assert scenario.memory("limited") == [128, 256, 512, 1024][: 3 if has_release_limit else 4]
    # The queue can lag behind the log.
    until(
        lambda: service.report(user=scenario.name)[0][0].job_state_counts == report(run_id).job_state_counts
    )

    causes, notes = why(run_id)
    assert "a site's job transform, or condor_qedit, has replaced its rule" in causes["replaced"]["summary"]
    assert ("SYSTEM_MAX_RELEASES" in causes["limited"]["summary"]) == has_release_limit
    assert "looks like a hold for memory" in causes["large"]["summary"]
    assert "--label large --memory 256" in causes["large"]["advice"]
    assert "the ladder was frozen" in causes["frozen"]["summary"]
    assert [note.partition(":")[0] for note in notes] == ["The memory ladder of 1 job of frozen was frozen"]
    assert ("SYSTEM_MAX_RELEASES" in str(report(run_id).specific_info)) == has_release_limit

    for is_over in (False, True):
        if is_over:
            assert service.cancel(run_id) == (True, "")
            assert finish(scenario.path) == "DELETED"
        for text in (str(report(run_id).specific_info), operate("why", run_id)):
            assert re.search("could not submit.*: Name an accounting group", text)
            assert re.search("could not submit.*lost.sub: No such file", text)
            assert re.search("by a rule of the site: .*SYSTEM_PERIODIC_REMOVE", text)
            assert "Removed by a person" not in text.replace("Removed by a person: Cancelled", "")
            assert_named_files_exist(text, scenario.path)

    # The same pool refuses the provisioning job.
    other = Scenario(scenario.directory, "other")
    other.add("job")
    other.submit(
        provisionResources=True,
        provisioning={"provisioningMaxWallTime": "1:00", "provisioningScriptConfig": ""},
        wmsConfig={"DAGMAN_MAX_SUBMIT_ATTEMPTS": 1},
    )
    until(lambda: other.queue("job"))
    for is_over in (False, True):
        if is_over:
            assert service.cancel(other.id) == (True, "")
            finish(other.path)
        for text in (str(report(other.id).specific_info), operate("why", other.id)):
            assert "not submitted (Name an accounting group)" in text
            assert_named_files_exist(text, other.path)


def test_a_run_under_tmp_says_so_and_restarts_once_it_is_moved(pool, tmp_path):
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        scenario = Scenario(tmp_path, f"{directory}/run")
        scenario.add("job")
        assert scenario.run() == "FAILED"
        assert scenario.states() == {"job": "PRUNED"}
        assert service.report(scenario.id)[1] == service.get_status(scenario.id)[1] == ""
        for text in (str(report(scenario.id).specific_info), operate("why", scenario.id)):
            assert re.search(
                "It said: Warning: default node log file .* is in /tmp.*Move the run directory", text
            )
        scenario.path = Path(shutil.move(scenario.path, tmp_path))
    assert scenario.restart() == "SUCCEEDED"


def test_a_group_that_cannot_start_is_explained(pool, scenario):
    scenario.add("job", tags={"visit": 1})
    scenario.workflow.add_special_job_ordering({"order": {"labels": "job", "dimensions": "visit"}})
    scenario.prepare()
    (dag,) = scenario.path.glob("subdags/*/*.dag")
    dag.write_text(dag.read_text() + "PARENT job CHILD nobody\n")
    service.submit(scenario.prepared)
    assert finish(scenario.path) == "FAILED"
    for text in (str(report(scenario.path).specific_info), operate("why", scenario.path)):
        assert re.search(
            f"The DAGMan of {dag.name} failed, though none of its jobs did. It said: .*nobody", text
        )


MOVED = """
DAGMAN_DEFAULT_NODE_LOG = $(LOCAL_DIR)/log/@(DAG_FILE).nodes.log
GLOBAL_JOB_ID_WITH_TIME = false
"""


@pytest.mark.parametrize("own_pool", [MOVED], indirect=True)
def test_a_moved_node_log_and_global_ids_without_a_time(own_pool, scenario):
    scenario.add("grown", "need:512", tags={"visit": 1}, **LADDER | {"number_of_retries": 1})
    scenario.add("slow", "wait", tags={"visit": 1})
    scenario.add("jobs", request_cpus=999, tags={"visit": "jobs"})
    scenario.workflow.add_special_job_ordering({"order": {"labels": "grown,slow", "dimensions": "visit"}})
    bystander = Scenario(scenario.directory, "run2")
    bystander.add("job", request_cpus=999)
    bystander.submit()
    scenario.submit()
    until(lambda: scenario.states() == {"grown": "FAILED", "slow": "RUNNING", "jobs": "PENDING"})
    assert list(scenario.path.rglob("*.nodes.log")) == []

    global_id = report(scenario.path).global_wms_id
    assert global_id.partition("#")[2] == scenario.id
    job_id = f"{scenario.queue('jobs')[0]['ClusterId']}.0"
    assert {(report(form).wms_id, service.report(form)[1]) for form in (global_id, job_id)} == {
        (scenario.id, "")
    }
    assert why(global_id)[0]["jobs"]["kind"] == "no_match"
    assert "queued jobs: 1" in operate("tune", global_id, "--label", "jobs", "--memory", 200)
    assert "with 1 job still running" in operate("pause", global_id)
    operate("resume", global_id)
    command("condor_qedit", job_id, "RequestCpus", "1")
    until(lambda: scenario.states()["jobs"] == "SUCCEEDED")

    assert service.list_submitted_jobs(global_id, pass_thru='bps_job_label == "slow"') == [global_id]
    assert service.cancel(global_id, 'bps_job_label == "slow"') == (True, "")
    assert finish(scenario.path) == "FAILED"
    scenario.release("slow")
    assert service.restart(global_id)[0]
    assert finish(scenario.path) == "SUCCEEDED"
    assert (scenario.memory("grown"), scenario.memory("jobs")) == ([128, 256, 256, 512], [200])
    answer = json.loads(operate("stats", global_id, "--json"))
    assert (answer["labels"]["grown"]["attempts"], answer["notes"]) == (4, [])
    assert bystander.states() == {"job": "PENDING"}
