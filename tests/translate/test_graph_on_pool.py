"""Ordering and the final job."""

import os
import re
import signal

import pytest
from support import finish, operate, recorded, report, service, states, until


def add_visits(scenario, plans, **ordering):
    scenario.add("init")
    for visit, plan in enumerate(plans):
        tags = {"visit": visit}
        scenario.add(f"isr_{visit}", plan, after=["init"], tags=tags)
        scenario.add(f"cal_{visit}", after=[f"isr_{visit}"], tags=tags)
        scenario.add(f"sum_{visit}", after=[f"cal_{visit}"], tags=tags)
    scenario.final()
    rule = {"labels": "isr,cal", "dimensions": "visit"} | ordering.pop("first", {})
    scenario.workflow.add_special_job_ordering({"first": rule} | ordering)


def unfinished(scenario):
    return {name: state for name, state in scenario.states().items() if state != "SUCCEEDED"}


@pytest.mark.parametrize("implementation", ["noop", "group"])
def test_order(pool, scenario, implementation, monkeypatch):
    monkeypatch.setenv("FROM_SHELL", "yes")
    add_visits(scenario, ["use:1", "ok"], first={"implementation": implementation})
    assert scenario.run(saveHTCdot=True, wmsConfig={"DAGMAN_MAX_JOBS_IDLE": 55}) == "SUCCEEDED"
    assert scenario.seen("cal_0")["time"] < scenario.seen("isr_1")["time"]
    assert scenario.seen("isr_1")["env"]["FROM_SHELL"] == "yes"
    assert report(scenario.id).run_summary == "init:1;isr:2;cal:2;sum:2;finalJob:1"
    assert list(scenario.path.glob("jobs/isr/1/isr_1.*.out"))
    assert '"isr_1" -> "cal_1"' in (scenario.path / f"{scenario.name}.dot").read_text()
    logs = list(scenario.path.rglob("*.dagman.out"))
    assert len(logs) == (3 if implementation == "group" else 1)
    assert all("-MaxIdle limit (55)" in log.read_text() for log in logs)


def test_blocking_groups_stop_later_ones(pool, scenario):
    add_visits(scenario, ["exit:1,ok", "ok"], first={"blocking": True})
    assert scenario.run() == "FAILED"
    assert unfinished(scenario) == {"isr_0": "FAILED"} | dict.fromkeys(
        ["cal_0", "sum_0", "isr_1", "cal_1", "sum_1"], "PRUNED"
    )
    assert scenario.restart() == "SUCCEEDED"
    assert len(scenario.starts("init")) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "more", [{}, {"second": {"labels": "sum", "dimensions": "visit"}}], ids=["one", "two"]
)
def test_non_blocking_groups_prune_only_their_own_and_restart_in_order(pool, scenario, more):
    add_visits(scenario, ["exit:1,use:1", "ok", "exit:1,ok"], **more)
    assert scenario.run() == "FAILED"
    lost = {"isr_0": "FAILED", "isr_2": "FAILED"} | dict.fromkeys(
        ["cal_0", "sum_0", "cal_2", "sum_2"], "PRUNED"
    )
    assert unfinished(scenario) == lost
    assert scenario.restart() == "SUCCEEDED"
    counts = {name: len(scenario.starts(name)) for name in scenario.states()}
    assert {name for name, count in counts.items() if count != 1} == {"isr_0", "isr_2", "finalJob"}
    assert scenario.seen("cal_0")["time"] < scenario.starts("isr_2")[1]["time"]
    runs, message = scenario.states(), service.report(str(scenario.path))[1]
    assert (set(runs.values()), message) == ({"SUCCEEDED"}, "")
    assert all(job.wms_id for job in report(scenario.path).jobs)


def test_a_failed_final_job_fails_the_run(pool, scenario):
    scenario.add("job")
    scenario.final("exit:2,ok")
    assert scenario.run() == "FAILED"
    assert unfinished(scenario) == {"finalJob": "FAILED"}
    assert scenario.restart() == "SUCCEEDED"
    assert len(scenario.starts("job")) == 1


def add_ordered_after(scenario, plans, **more):
    for visit, plan in enumerate(plans):
        scenario.add(f"isr_{visit}", plan, tags={"visit": visit})
        scenario.add(f"diff_{visit}", after=[f"isr_{visit}"], tags={"visit": visit})
    scenario.final()
    scenario.workflow.add_special_job_ordering({"order": {"labels": "diff", "dimensions": "visit"}} | more)


@pytest.mark.slow
def test_a_failure_before_a_group_spares_later_groups(pool, scenario):
    add_ordered_after(scenario, ["exit:1,ok", "use:1", "ok"])
    assert scenario.run() == "FAILED"
    assert unfinished(scenario) == {"isr_0": "FAILED", "diff_0": "PRUNED"}
    assert service.report(scenario.id)[1] == ""
    assert "Pruned   1 job" in operate("why", scenario.id)
    assert (
        scenario.seen("isr_1")["time"] + 4 < scenario.seen("diff_1")["time"] < scenario.seen("diff_2")["time"]
    )
    assert scenario.restart() == "SUCCEEDED"
    assert [len(scenario.starts(f"diff_{visit}")) for visit in range(3)] == [1, 1, 1]


def test_a_waiting_group_does_not_outlive_a_cancel(pool, scenario):
    add_ordered_after(scenario, ["ok", "ok"])
    scenario.add("slow", "wait")
    scenario.workflow.add_job_relationships("slow", "isr_0")
    scenario.submit()
    until(lambda: scenario.starts("slow"))
    assert service.cancel(scenario.id) == (True, "")
    assert finish(scenario.path) == "DELETED"
    assert [scenario.states()[name] for name in ("isr_0", "diff_0", "diff_1")] == ["PRUNED"] * 3
    assert service.report(scenario.id)[1] == ""


def times_started(run):
    """Return how often the DAGMan of a run's latest attempt has finished starting up."""
    (output,) = run.glob("*.dag.dagman.out")
    return output.read_text().count("Registering condor_event_timer")


def pause_and_resume(run):
    before = times_started(run)
    operate("pause", run)
    operate("resume", run)
    until(lambda: times_started(run) > before)


def wait_for_skip(run, group):
    """Wait until DAGMan has gone past a skipped group, and has failed its check node."""
    (output,) = run.glob("*.dag.dagman.out")
    failed = re.compile(rf"PRE Script of \w+ wms_check_status_{group} failed")
    until(lambda: failed.search(output.read_text()))


@pytest.mark.slow
def test_dagman_recovers_after_a_skipped_group(pool, scenario):
    """Nodes without a job, both ours and bps's, run after the recovery."""
    for visit in range(2):
        scenario.add(f"late_{visit}", "wait" if visit == 0 else "ok", tags={"visit": visit})
    rule = {"labels": "late", "dimensions": "visit", "implementation": "noop"}
    add_ordered_after(scenario, ["exit:1,ok", "wait"], noops=rule)
    scenario.submit()
    until(lambda: (scenario.path / f"{scenario.name}.dag.dagman.out").exists())
    wait_for_skip(scenario.path, "wms_group_order_0")
    lost = {"isr_0": "FAILED", "diff_0": "PRUNED"}
    assert lost.items() < scenario.states().items()

    pause_and_resume(scenario.path)
    scenario.release("isr_1")
    scenario.release("late_0")
    assert finish(scenario.path) == "FAILED"
    assert unfinished(scenario) == lost
    assert service.report(scenario.id)[1] == ""
    assert (scenario.starts("diff_0"), len(scenario.starts("finalJob"))) == ([], 1)
    assert times_started(scenario.path) == 2


@pytest.mark.slow
def test_dagman_recovers_after_a_skipped_group_of_format_1(pool, tmp_path, monkeypatch):
    """In this run isr_0 fails unless MENDED is set, and isr_1 waits for the file that GO names."""
    run = recorded("format1_gated", tmp_path)
    assert states(run) == {"finalJob": "SUCCEEDED"} | {
        f"{label}_{visit}": state
        for label, state in {"isr": "FAILED", "diff": "PRUNED"}.items()
        for visit in range(2)
    }
    monkeypatch.setenv("GO", str(tmp_path / "go"))
    assert service.restart(str(run))[0]
    until((run / "recorded.dag.dagman.out").exists)
    wait_for_skip(run, "wms_group_order_0")
    pause_and_resume(run)
    (tmp_path / "go").touch()
    assert finish(run) == "FAILED"
    lost = {name: state for name, state in states(run).items() if state != "SUCCEEDED"}
    assert lost == {"isr_0": "FAILED", "diff_0": "PRUNED"}
    assert not list(run.glob("jobs/**/diff_0.*.log"))

    monkeypatch.setenv("MENDED", "yes")
    assert service.restart(str(run))[0]
    assert finish(run) == "SUCCEEDED"
    assert [len(list(run.glob(f"jobs/**/diff_{visit}.*.log"))) for visit in range(2)] == [1, 1]


@pytest.mark.slow
def test_a_join_node_outlasts_a_failure_a_restart_and_a_recovery(pool, scenario):
    parents = ["first_0", "first_1", "first_2"]
    children = [f"second_{index}" for index in range(10)]
    for name, plan in zip(parents, ["ok", "exit:1,ok", "wait"], strict=True):
        scenario.add(name, plan)
    for name in children:
        scenario.add(name, "wait" if name == "second_0" else "ok", after=parents)
    scenario.submit()
    assert (scenario.path / f"{scenario.name}.dag").read_text().count("CHILD second_0") == 1
    lost = {"first_1": "FAILED"} | dict.fromkeys(children, "PRUNED")
    until(lambda: unfinished(scenario) == lost | {"first_2": "RUNNING"})
    scenario.release("first_2")
    assert finish(scenario.path) == "FAILED"
    assert "Pruned   10 jobs" in operate("why", scenario.id)

    assert service.restart(str(scenario.path))[0]
    until(lambda: scenario.starts("second_0"))
    output = (scenario.path / f"{scenario.name}.dag.dagman.out").read_text()
    os.kill(int(re.search(r"PID = (\d+)", output)[1]), signal.SIGKILL)
    scenario.release("second_0")
    assert finish(scenario.path) == "SUCCEEDED"
    assert scenario.states() == dict.fromkeys(parents + children, "SUCCEEDED")
    assert service.report(str(scenario.path))[1] == ""
    assert min(scenario.seen(name)["time"] for name in children) > scenario.starts("first_1")[1]["time"]


@pytest.mark.parametrize("direct", [True, False], ids=["direct", "condor_submit"])
def test_every_job_and_group_has_the_summaries(pool, scenario, direct):
    odd = """it's "odd" $(x)"""
    scenario.add("inner", label=odd, tags={"visit": 1})
    scenario.add("deep", label="outer", tags={"visit": 1, "detector": 2})
    scenario.add("shallow", label="outer", after=["inner"])
    scenario.final()
    scenario.workflow.add_special_job_ordering({"order": {"labels": odd, "dimensions": "visit"}})
    assert scenario.run(wmsConfig={"DAGMAN_USE_DIRECT_SUBMIT": direct}) == "SUCCEEDED"
    until(lambda: len(scenario.history()) == 6)
    summary = f"{odd}:1;outer:2;finalJob:1"
    assert [(ad["bps_job_summary"], ad["bps_run_quanta"]) for ad in scenario.history()] == [
        (summary, summary)
    ] * 6


@pytest.mark.slow
@pytest.mark.parametrize("own_pool", ["DEFAULT_USERLOG_FORMAT_OPTIONS = JSON\n"], indirect=True, ids=["json"])
def test_dagman_reads_its_own_events_at_a_site_with_json_logs(own_pool, scenario, tmp_path, monkeypatch):
    """Those are the events of nodes without a job, and of POST scripts, even if no job was submitted."""
    monkeypatch.setenv("MENDED", "yes")
    older = recorded("restartable/format1", tmp_path)
    assert service.restart(str(older))[0]

    for visit in range(2):
        scenario.add(f"lost_{visit}", tags={"visit": visit})
    scenario.final()
    scenario.workflow.add_special_job_ordering({"order": {"labels": "lost", "dimensions": "visit"}})
    scenario.prepare(wmsConfig={"DAGMAN_MAX_SUBMIT_ATTEMPTS": 1})
    for path in scenario.path.glob("subdags/*/*.dag"):
        path.with_suffix(".dag.condor.sub").mkdir()  # This keeps DAGMan from submitting the group.
    service.submit(scenario.prepared)
    assert finish(scenario.path) == "FAILED"
    assert scenario.states() == {"lost_0": "PRUNED", "lost_1": "PRUNED", "finalJob": "SUCCEEDED"}
    assert finish(older) == "SUCCEEDED"
