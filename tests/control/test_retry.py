"""Running failed jobs again, in live and in stopped runs."""

import json

import pytest
from run_changes import groups_in_queue, ordering, reach, starts, warnings
from support import Scenario, ads, command, finish, operate, report, service, until

import lsst.ctrl.bps
from lsst.ctrl.bps.htcondor.analysis import open_run
from lsst.ctrl.bps.htcondor.control import dagman_reload


def test_a_live_run_retries_only_what_was_selected(pool, scenario):
    scenario.add("keeper", "wait")
    scenario.add("done")
    scenario.add("twice", "exit:3,exit:4,ok", after=["done"])
    scenario.add("other", "exit:5,ok")
    scenario.add("child", after=["twice"])
    scenario.add("both", after=["twice", "other"])
    scenario.add("removed", "wait,ok")
    scenario.add("hungry", "need:512", memory_multiplier=2, number_of_retries=1)
    scenario.add("tuned", "kill,kill,ok", memory_multiplier=2, number_of_retries=1)
    scenario.final()
    scenario.submit()
    until(lambda: scenario.starts("removed"))
    reach(scenario, keeper="RUNNING", tuned="FAILED")
    command("condor_rm", "-constraint", scenario.constraint("removed"))
    reach(scenario, twice="FAILED", other="FAILED", removed="DELETED", hungry="FAILED", child="PRUNED")

    assert "Select the jobs" in operate("retry", scenario.path, code=1)
    assert "has failed: 1 running" in operate("retry", scenario.path, "--job", "keeper", code=1)
    before = (scenario.path / f"{scenario.name}.dag").read_text()
    said = operate("retry", scenario.path, "--job", "twice", "--dry-run")
    assert "1 job (twice) would run again" in said
    assert "1 job (child) would run" in said
    assert "1 job would stay pruned" in said
    assert (scenario.path / f"{scenario.name}.dag").read_text() == before
    assert not (scenario.path / "journal.jsonl").exists()

    operate("tune", scenario.path, "--label", "tuned", "--memory", 128)
    selected = ["hungry", "removed", "tuned", "twice"]
    operate("retry", scenario.id, *(f"--job={name}" for name in selected))
    until(lambda: report(scenario.path).exit_code_summary["twice"] == [4])
    reach(scenario, removed="SUCCEEDED", hungry="SUCCEEDED", tuned="SUCCEEDED", child="PRUNED")
    assert scenario.memory("hungry") == [128, 256, 256, 512]
    assert scenario.memory("tuned") == [128, 256, 128]

    # A paused run stays paused, and reports at once what will run.
    operate("pause", scenario.path)
    assert "stays paused" in operate("retry", scenario.path, "--label", "twice")
    waiting = {"twice": "READY", "child": "UNREADY", "both": "PRUNED", "other": "FAILED"}
    assert waiting.items() <= scenario.states().items()
    assert report(scenario.path).state.name == "HELD"
    operate("resume", scenario.path)
    reach(scenario, child="SUCCEEDED")
    assert warnings(scenario) == ""

    scenario.release("keeper")
    assert finish(scenario.path) == "FAILED"
    expected = dict.fromkeys(scenario.states(), 1) | {
        "twice": 3,
        "removed": 2,
        "hungry": 4,
        "tuned": 3,
        "both": 0,
    }
    assert starts(scenario) == expected
    journal = [json.loads(line) for line in (scenario.path / "journal.jsonl").read_text().splitlines()]
    assert [sorted(entry["jobs"]) for entry in journal if entry["change"] == "retry"] == [selected, ["twice"]]

    until(lambda: not scenario.queue())
    assert scenario.restart() == "SUCCEEDED"
    assert "RETRY" not in (scenario.path / f"{scenario.name}.dag").read_text()
    expected |= {"other": 2, "both": 1, "finalJob": 2}
    assert starts(scenario) == expected
    assert {job.node.name: len(job.tries) for job in open_run(scenario.path).jobs} == expected


def test_failures_that_no_job_had_are_retried_only_when_selected(pool, scenario, tmp_path):
    def needs(name):
        return f"/usr/bin/test -e {tmp_path / name}"

    scenario.add("keeper", "wait")
    for name in ("pre_a", "pre_b"):
        scenario.add(name, pre_cmdline=needs("fixed"))
    scenario.add("post", post_cmdline=needs("fixed"))
    scenario.add("unsent")
    scenario.add("unsentpost", post_cmdline="/bin/true")
    scenario.add("child", after=["pre_a", "post", "unsent", "unsentpost"])
    scenario.prepare(wmsConfig={"DAGMAN_MAX_SUBMIT_ATTEMPTS": 1})
    files = {path: path.read_text() for path in scenario.path.rglob("unsent*.sub")}
    for path, text in files.items():
        path.write_text(text.replace("queue\n", "request_cpus = ((\nqueue\n"))
    service.submit(scenario.prepared)
    failed = dict.fromkeys(["pre_a", "pre_b", "post", "unsent", "unsentpost"], "FAILED")
    reach(scenario, **failed)

    # The first retry finds nothing mended.
    selection = [word for name in failed if name != "pre_b" for word in ("--job", name)]
    operate("retry", scenario.path, *selection)
    until(lambda: len(scenario.starts("post")) == 2)
    reach(scenario, **failed)

    (tmp_path / "fixed").touch()
    for path, text in files.items():
        path.write_text(text)
    operate("retry", scenario.path, *selection)
    reach(scenario, child="SUCCEEDED")
    assert "submit" not in warnings(scenario)
    assert scenario.states()["pre_b"] == "FAILED"
    assert not scenario.starts("pre_b")

    operate("retry", scenario.path, "--state", "failed")
    scenario.release("keeper")
    assert finish(scenario.path) == "SUCCEEDED"
    assert starts(scenario) == dict.fromkeys(scenario.states(), 1) | {"post": 3}


def test_blocking_groups_live_and_ended(pool, scenario):
    scenario.add("keeper", "wait")
    for visit, plans in enumerate([("ok", "exit:1,exit:1,ok", "exit:2,ok"), ("wait", "exit:1,ok", "ok")]):
        for letter, plan in zip("abc", plans, strict=True):
            scenario.add(f"step_{visit}{letter}", plan, tags={"visit": visit})
    scenario.add("coadd", after=["step_1b"])
    ordering(scenario, "step", blocking=True)
    scenario.submit()

    def first_group_has_failed():
        reach(scenario, step_0b="FAILED", step_1a="PRUNED")
        until(lambda: not groups_in_queue(scenario))

    first_group_has_failed()
    operate("retry", scenario.path, "--job", "step_0b")
    until(lambda: len(scenario.starts("step_0b")) == 2)
    first_group_has_failed()
    assert (scenario.states()["step_0c"], len(scenario.starts("step_0c"))) == ("FAILED", 1)

    assert "4 jobs (3 step, 1 coadd) will run" in operate("retry", scenario.path, "--state", "failed")
    assert not {"FAILED", "PRUNED"} & {scenario.states()[name] for name in ("step_0b", "step_0c", "step_1a")}
    assert warnings(scenario) == ""
    reach(scenario, step_1a="RUNNING", step_1b="FAILED")
    operate("retry", scenario.path, "--state", "failed")
    reach(scenario, step_1a="RUNNING", step_1b="SUCCEEDED")

    scenario.release("step_1a")
    scenario.release("keeper")
    assert finish(scenario.path) == "SUCCEEDED"
    expected = dict.fromkeys(scenario.states(), 1) | {"step_0b": 3, "step_0c": 2, "step_1b": 2}
    assert starts(scenario) == expected
    assert {job.node.name: len(job.tries) for job in open_run(scenario.path).jobs} == expected


def test_non_blocking_groups_run_again_in_their_order(pool, scenario):
    """Group 0 fails twice, group 1 lacks its input, and group 2 is running when both are retried."""
    scenario.add("keeper", "wait")
    scenario.add("input", "exit:1,ok")
    scenario.add("step_0a", "exit:1,exit:1,ok", tags={"visit": 0})
    scenario.add("step_0b", tags={"visit": 0})
    scenario.add("step_1", after=["input"], tags={"visit": 1})
    scenario.add("step_2", "wait", tags={"visit": 2})
    scenario.add("step_3", tags={"visit": 3})
    scenario.add("after_0", after=["step_0a"])
    scenario.add("after_1", after=["step_1"])
    ordering(scenario, "step", blocking=False)
    scenario.final()
    scenario.submit()
    reach(scenario, step_0a="FAILED", step_1="PRUNED", step_2="RUNNING", after_0="PRUNED", after_1="PRUNED")

    said = operate("retry", scenario.path, "--state", "failed")
    assert all(name in said for name in ("step_1", "after_0", "after_1"))
    reach(scenario, input="SUCCEEDED")
    waiting = [scenario.states()[name] for name in ("step_0a", "step_1", "after_0", "after_1")]
    assert set(waiting) <= {"READY", "UNREADY"}
    assert warnings(scenario) == ""
    assert len(scenario.starts("step_0a")) == 1

    scenario.release("step_2")
    reach(scenario, step_0a="FAILED", after_0="PRUNED", after_1="SUCCEEDED", step_3="SUCCEEDED")
    times = [scenario.starts(name)[-1]["time"] for name in ("step_2", "step_0a", "step_1", "step_3")]
    assert times == sorted(times)

    operate("retry", scenario.path, "--state", "failed")
    scenario.release("keeper")
    assert finish(scenario.path) == "SUCCEEDED"
    assert set(scenario.states().values()) == {"SUCCEEDED"}
    assert starts(scenario) == dict.fromkeys(scenario.states(), 1) | {"input": 2, "step_0a": 3}
    assert warnings(scenario) == ""


def test_a_group_that_a_person_removed(pool, scenario):
    scenario.add("keeper", "wait")
    scenario.add("step_a", "wait,ok", tags={"visit": 0})
    scenario.add("step_b", "wait,ok", tags={"visit": 0})
    scenario.add("step_done", tags={"visit": 0})
    scenario.add("child", after=["step_a"])
    ordering(scenario, "step", blocking=True)
    scenario.submit()
    until(lambda: scenario.starts("step_a") and scenario.starts("step_b"))
    reach(scenario, step_done="SUCCEEDED")
    command("condor_rm", groups_in_queue(scenario)[0]["ClusterId"])
    until(lambda: not (groups_in_queue(scenario) or scenario.queue("step_a") or scenario.queue("step_b")))

    # The schedd may log no removal for a job that DAGMan removes at the same moment.
    is_logged = all(job.removal for job in open_run(scenario.path).jobs if job.state.name == "DELETED")
    said = operate("retry", scenario.path, "--job", "step_a", code=0 if is_logged else 1)
    scenario.release("keeper")
    if not is_logged:
        assert "Wait for the run to end" in said
        finish(scenario.path)
        operate("retry", scenario.path, "--job", "step_a")
    assert finish(scenario.path) == "FAILED"
    assert starts(scenario) == {"keeper": 1, "step_a": 2, "step_b": 1, "step_done": 1, "child": 0}
    assert (scenario.states()["step_a"], scenario.states()["step_b"]) == ("SUCCEEDED", "DELETED")


def test_a_stopped_run_restarts_only_the_selected_and_can_then_be_retried_live(pool, scenario):
    scenario.add("done")
    scenario.add("chosen", "exit:3,wait", after=["done"])
    scenario.add("left", "exit:4,ok", post_cmdline="/bin/true")
    scenario.add("last", "exit:6,ok")
    scenario.add("step_a", "exit:5,ok", tags={"visit": 0})
    scenario.add("step_b", tags={"visit": 0})
    for name in ("chosen", "left", "last"):
        scenario.add(f"after_{name}", after=[name])
    ordering(scenario, "step", blocking=False)
    scenario.final()
    assert scenario.run() == "FAILED"
    until(lambda: not scenario.queue())

    assert "would be restarted" in operate("retry", scenario.path, "--job", "chosen", "--dry-run")
    assert "was restarted as" in operate("retry", scenario.path, "--job", "chosen")
    reach(scenario, chosen="RUNNING")
    until(lambda: any(scenario.path.glob("subdags/*/*.metrics")) and not groups_in_queue(scenario))
    left = {"left": "FAILED", "last": "FAILED", "step_a": "FAILED", "after_left": "PRUNED"}
    assert left.items() <= scenario.states().items()

    operate("retry", scenario.path, "--job", "left", "--job", "step_a")
    scenario.release("chosen")
    assert finish(scenario.path) == "FAILED"
    down = {"last": "FAILED", "after_last": "PRUNED"}
    assert scenario.states() == dict.fromkeys(scenario.states(), "SUCCEEDED") | down
    assert report(scenario.path).exit_code_summary["last"] == [6]
    assert warnings(scenario) == ""

    until(lambda: not scenario.queue())
    assert scenario.restart() == "SUCCEEDED"
    twice = dict.fromkeys(["chosen", "left", "last", "step_a"], 2)
    assert starts(scenario) == dict.fromkeys(scenario.states(), 1) | twice | {"finalJob": 3}


@pytest.mark.parametrize("has_final", [True, False])
def test_a_run_that_moves_on_while_the_command_looks(pool, tmp_path, monkeypatch, has_final):
    scenario = Scenario(tmp_path)
    scenario.add("keeper", "wait")
    scenario.add("bad", "exit:1,ok")
    if has_final:
        scenario.final("wait")
    scenario.submit()
    reach(scenario, bad="FAILED")
    stop = dagman_reload.stop_dagmans

    def stop_too_late(*arguments):
        scenario.release("keeper")
        until(lambda: scenario.starts("finalJob") if has_final else not scenario.queue())
        return stop(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(dagman_reload, "stop_dagmans", stop_too_late)
        said = operate("retry", scenario.path, "--job", "bad", code=int(has_final))
    if has_final:
        assert "The final job has begun" in said
        assert "The final job has begun" in operate("retry", scenario.path, "--job", "bad", code=1)
        scenario.release("finalJob")
        assert finish(scenario.path) == "FAILED"
        assert starts(scenario) == {"keeper": 1, "bad": 1, "finalJob": 1}
    else:
        assert "was restarted as" in said
        assert finish(scenario.path) == "SUCCEEDED"
        assert starts(scenario) == {"keeper": 1, "bad": 2}


def test_a_service_node_runs_on_undisturbed(pool, scenario):
    scenario.add("keeper", "wait")
    scenario.add("bad", "exit:1,ok")
    scenario.prepare()
    starts_file = scenario.path / "service.starts"
    arguments = f"-c 'echo >> {starts_file}; exec sleep 600'"
    (scenario.path / "service.sub").write_text(
        f'universe = local\nexecutable = /bin/sh\narguments = "{arguments}"\nqueue\n'
    )
    with open(scenario.path / f"{scenario.name}.dag", "a") as stream:
        stream.write("SERVICE helper service.sub\n")
    service.submit(scenario.prepared)
    its_job = f'DAGManJobId == {scenario.prepared.run_id.partition(".")[0]} && DAGNodeName == "helper"'
    reach(scenario, bad="FAILED")
    until(starts_file.exists)

    operate("retry", scenario.path, "--job", "bad")
    reach(scenario, bad="SUCCEEDED")
    assert [ad["JobStatus"] for ad in ads(its_job)] == [2]
    scenario.release("keeper")
    assert finish(scenario.path) == "SUCCEEDED"
    until(lambda: not ads(its_job))
    assert starts_file.read_text() == "\n"


@pytest.mark.skipif(
    not hasattr(lsst.ctrl.bps, "GenericWorkflowLazyGroup"), reason="this bps has no batch submission"
)
def test_a_group_in_a_batch_submission(pool, scenario, tmp_path):
    scenario.add("keeper", "wait")
    scenario.add("step", "exit:1,ok", tags={"visit": 0})
    scenario.add("child", after=["step"])
    ordering(scenario, "step", blocking=False)
    scenario.final()
    scenario.prepare()
    # The payload is written already, so the job that would write it need do nothing.
    control = Scenario(tmp_path)
    control.workflow._name = f"{scenario.name}_ctrl"
    job = control.make("maker")
    fields = {"executable": job.executable, "arguments": job.arguments}
    control.workflow.add_job(lsst.ctrl.bps.GenericWorkflowLazyGroup("maker", "maker", **fields))
    control.submit()
    reach(scenario, step="FAILED", child="PRUNED")
    until(lambda: any(scenario.path.glob("subdags/*/*.metrics")))

    operate("retry", scenario.path, "--state", "failed")
    scenario.release("keeper")
    assert finish(scenario.path) == "SUCCEEDED"
    assert starts(scenario) == {"maker": 0, "keeper": 1, "step": 2, "child": 1, "finalJob": 1}
