"""A cancel runs the final job, whatever DAGMan has yet to read in its log."""

import pytest
from support import command, finish, operate, service, until

# HTCondor's default. The private pool's DAGMan would read most events before a cancel could come.
SLOW_READING = {"DAGMAN_USER_LOG_SCAN_INTERVAL": 5}


def cancel(scenario):
    assert service.cancel(scenario.id) == (True, "")
    assert finish(scenario.path) == "DELETED"
    until(lambda: not scenario.queue())
    assert len(scenario.starts("finalJob")) == 1
    assert scenario.states()["finalJob"] == "SUCCEEDED"


@pytest.mark.parametrize("is_paused", [False, True], ids=["running", "paused"])
def test_a_job_with_children_has_just_succeeded(pool, scenario, is_paused):
    scenario.add("parent", "wait", post_cmdline="/bin/true")
    scenario.add("child", "wait", after=["parent"])
    scenario.add("other", "wait")
    scenario.add("next", "wait", after=["other"])
    scenario.final()
    scenario.submit(wmsConfig=SLOW_READING)
    until(lambda: scenario.starts("parent") and scenario.starts("other"))
    if is_paused:
        operate("pause", scenario.id)
    scenario.release("parent")
    scenario.release("other")
    until(lambda: not scenario.queue("parent") and not scenario.queue("other"))
    cancel(scenario)
    assert [scenario.states()[name] for name in ("parent", "other")] == ["SUCCEEDED"] * 2


def test_a_non_blocking_group_is_running(pool, scenario):
    for visit in range(2):
        scenario.add(f"isr_{visit}", "wait", tags={"visit": visit})
    scenario.workflow.add_special_job_ordering({"order": {"labels": "isr", "dimensions": "visit"}})
    scenario.final("use:1")  # It lasts until DAGMan has read the end of the group.
    scenario.submit()
    until(lambda: scenario.starts("isr_0"))
    cancel(scenario)
    assert scenario.states() == {"isr_0": "DELETED", "isr_1": "PRUNED", "finalJob": "SUCCEEDED"}


def test_dagman_reads_the_removal_of_a_group_before_it_learns_of_its_own(pool, scenario):
    for visit in range(2):
        scenario.add(f"isr_{visit}", "wait", tags={"visit": visit})
    scenario.workflow.add_special_job_ordering({"order": {"labels": "isr", "dimensions": "visit"}})
    scenario.final()
    scenario.submit(wmsConfig=SLOW_READING)
    until(lambda: scenario.starts("isr_0"))
    command("condor_rm", "-constraint", f"{scenario.constraint()} && DAGManJobId == {scenario.id}")
    until(lambda: list(scenario.path.glob("subdags/*/*.status.txt")))
    command("condor_rm", scenario.id)
    assert finish(scenario.path) == "DELETED"
    assert scenario.states() == {"isr_0": "DELETED", "isr_1": "PRUNED", "finalJob": "SUCCEEDED"}
