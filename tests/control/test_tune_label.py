"""CPUs, disk, priority and the number that may run: as settings, and through tune."""

import json
import re

import pytest
from run_changes import reach
from support import command, finish, operate, recorded, until

from lsst.ctrl.bps.htcondor import BadInputError
from lsst.ctrl.bps.htcondor.pool.schedd import Schedd
from lsst.ctrl.bps.htcondor.pool.session import Session


def requests(scenario, name):
    ad = scenario.starts(name)[-1]["ad"]
    return [int(ad[key]) for key in ("RequestCpus", "RequestDisk", "JobPrio")]


def most_queued(scenario, names):
    """Return how many of some jobs were ever in the queue at once, by the order of the logs."""
    most = 0
    for log in scenario.path.rglob("*.nodes.log"):
        text = log.read_text()
        submissions = re.findall(r"(?m)^000 \((\d+)\..*\n.*?(?:Node: |NodeName = \")([\w.-]+)", text)
        clusters = {cluster for cluster, name in submissions if name in names}
        count = 0
        for code, cluster in re.findall(r"(?m)^(\d{3}) \((\d+)\.", text):
            if cluster in clusters:
                count += (code == "000") - (code == "005")
                most = max(most, count)
    return most


def test_max_running_limits_one_label_also_in_groups(pool, scenario):
    grouped = [f"isr_{visit}_{detector}" for visit in range(2) for detector in range(2)]
    for name in grouped:
        scenario.add(name, tags={"visit": int(name.split("_")[1])})
    scenario.workflow.add_special_job_ordering({"order": {"labels": "isr", "dimensions": "visit"}})
    limited, free = [f"warp_{n}" for n in range(3)], [f"free_{n}" for n in range(3)]
    for name in (*limited, *free):
        scenario.add(name, "wait")
    settings = {"pipetask": {"isr": {"maxRunning": 1}}, "cluster": {"warp": {"maxRunning": 2}}}
    scenario.submit(**settings)
    until(lambda: sum(bool(scenario.starts(name)) for name in (*limited, *free)) >= 5)
    until(lambda: all(map(scenario.starts, free)))
    for name in (*limited, *free):
        scenario.release(name)
    assert finish(scenario.path) == "SUCCEEDED"
    assert [most_queued(scenario, names) for names in (grouped, limited, free)] == [1, 2, 3]


@pytest.mark.parametrize("value", [0, -1, "many", 1.5])
def test_a_bad_max_running_is_refused(scenario, value):
    scenario.add("job")
    with pytest.raises(BadInputError, match="maxRunning"):
        scenario.prepare(maxRunning=value)


def test_requests_change_for_queued_and_future_jobs(pool, scenario):
    # No machine has that many CPUs. The disk differs, so that one job has a request of its own.
    common = {"label": "job", "request_cpus": 999, "priority": 3}
    scenario.add("queued", request_disk=5, **common)
    scenario.add("future", "exit:1,ok", after=["queued"], request_disk=6, **common)
    scenario.add("other", request_cpus=1, request_disk=7, priority=4, after=["queued"])
    scenario.submit()
    until(lambda: scenario.queue("queued"))

    words = ("tune", scenario.id, "--label", "job", "--cpus", 2, "--disk", 9, "--priority", -5)
    assert "2 jobs of job would ask for 2 CPUs" in operate(*words, "--dry-run")
    assert not (scenario.path / "journal.jsonl").exists()
    assert [ad["RequestCpus"] for ad in scenario.queue("queued")] == [999]
    # The attributes are set one by one, and the job must not start in between.
    command("condor_hold", "-constraint", scenario.constraint("queued"))
    operate(*words)
    command("condor_release", "-constraint", scenario.constraint("queued"))
    assert finish(scenario.path) == "FAILED"
    assert requests(scenario, "queued") == requests(scenario, "future") == [2, 9 * 1024, -5]
    assert requests(scenario, "other") == [1, 7 * 1024, 4]

    # As if a second command had been killed right after it wrote the journal.
    file = scenario.path / "submit/job.sub"
    before = file.read_text()
    operate("tune", scenario.path, "--label", "job", "--cpus", 3)
    file.write_text(before)
    assert scenario.restart() == "SUCCEEDED"
    assert requests(scenario, "future") == [3, 9 * 1024, -5]
    lines = (scenario.path / "journal.jsonl").read_text().splitlines()
    assert [json.loads(line)["cpus"] for line in lines[::2]] == [2, 3]


def test_max_running_holds_back_queued_and_future_jobs(pool, scenario, monkeypatch):
    queued, future = [f"job_{n}" for n in range(4)], [f"job_later{n}" for n in range(3)]
    scenario.add("gate", "wait")
    for name in queued:
        scenario.add(name, "wait", request_cpus=999, concurrency_limit="database")
    for name in future:
        scenario.add(name, "wait", after=["gate"])
    scenario.add("marker", request_cpus=999)
    scenario.submit()
    until(lambda: scenario.starts("gate") and all(map(scenario.queue, [*queued, "marker"])))
    words = ("tune", scenario.id, "--label", "job", "--max-running")

    with monkeypatch.context() as patch:  # The pool's negotiator always answers.
        patch.setattr(Session, "default_concurrency_limit", lambda self, patience: None)
        assert "could not be held back" in operate(*words, 3)
    assert "7 jobs of job will run at most 2 at a time" in operate(*words, 2)
    (limits,) = {ad["ConcurrencyLimits"] for name in queued for ad in scenario.queue(name)}
    assert re.fullmatch(r"database,bps_max_running_\w+:[\d.]+", limits)

    # The negotiator counts a limit's users by their slots' ads, which come late on a busy machine. So the
    # last two jobs become fit to run only when it has begun a cycle in which it sees the first two.
    for name in queued[:2]:
        command("condor_qedit", "-constraint", scenario.constraint(name), "RequestCpus", 1)
    uses_limit = f'regexp("{limits.split(",")[1].partition(":")[0]}", ConcurrencyLimits)'
    slots = ("condor_status", "-constraint", f'{uses_limit} && Activity == "Busy"', "-af", "Name")
    until(lambda: len(command(*slots).stdout.split()) == 2)
    operate("tune", scenario.id, "--label", "marker", "--cpus", 1)
    reach(scenario, marker="SUCCEEDED", job_0="RUNNING", job_1="RUNNING")
    assert "tune --max-running" not in operate("why", scenario.id)  # No slot has 999 CPUs.
    operate("tune", scenario.id, "--label", "job", "--cpus", 1)
    until(lambda: any("concurrency" in ad.get("LastRejMatchReason", "") for ad in scenario.queue()))
    assert [scenario.states()[name] for name in queued] == ["RUNNING", "RUNNING", "PENDING", "PENDING"]

    def causes_if_the_pool_answers():
        answer = operate("why", scenario.id, "--json")
        return "could not be asked" not in answer and json.loads(answer)["causes"]

    (cause,) = until(causes_if_the_pool_answers)
    assert (cause["kind"], cause["labels"]) == ("throttled", {"job": 2})
    assert "tune --max-running 2" in cause["summary"]

    # DAGMan counts the jobs that it had submitted before it read its file again.
    scenario.release("gate")
    reach(scenario, gate="SUCCEEDED")
    for name in queued:
        scenario.release(name)
    until(lambda: sum(bool(scenario.starts(name)) for name in future) >= 2)
    for name in future:
        scenario.release(name)
    assert finish(scenario.path) == "SUCCEEDED"
    assert most_queued(scenario, [*queued, *future]) == 4
    assert most_queued(scenario, future) == 2
    assert len(scenario.starts("gate")) == 1


def test_the_limit_is_in_place_before_a_smaller_request_lets_jobs_start(pool, scenario, monkeypatch):
    names = ["job_1", "job_2"]
    for name in names:
        scenario.add(name, request_cpus=999)
    scenario.submit()
    until(lambda: all(map(scenario.queue, names)))
    edited = []
    edit = Schedd.edit
    monkeypatch.setattr(Schedd, "edit", lambda *words: edited.append(words[2]) or edit(*words))
    operate("tune", scenario.path, "--label", "job", "--cpus", 1, "--max-running", 1)
    assert edited.index("ConcurrencyLimits") < edited.index("RequestCpus")
    assert finish(scenario.path) == "SUCCEEDED"


def test_a_job_that_is_held_for_disk_is_released_in_few_calls_but_not_while_paused(
    pool, scenario, monkeypatch
):
    hold = {"periodic_hold": "RequestDisk < 8192", "periodic_hold_reason": '"over its request_disk"'}
    calls = []
    real_call = Schedd._call
    names = [f"few_{n}" for n in range(1)] + [f"many_{n}" for n in range(6)]
    for name in names:
        scenario.add(name, request_disk=5, request_cpus=999, profile={"condor": hold})
    scenario.submit()
    until(lambda: set(scenario.states().values()) == {"HELD"})
    # A starter gives this code only where it manages disks, which takes root.
    payload = f"{scenario.constraint()} && JobStatus == 5"
    command("condor_qedit", "-constraint", payload, "HoldReasonCode", 34, "HoldReasonSubCode", 104)

    monkeypatch.setattr(
        Schedd, "_call", lambda *args, **kwargs: calls.append(1) or real_call(*args, **kwargs)
    )
    counts = []
    operate("pause", scenario.path)
    for label, held in (("few", 1), ("many", 6)):
        calls.clear()
        output = operate("tune", scenario.path, "--label", label, "--disk", 8, "--cpus", 1)
        assert f"holds to release: {held}." in output
        counts.append(len(calls))
    assert counts[0] == counts[1] > 0
    assert "released when it is resumed" in output
    assert {ad["JobStatus"] for ad in scenario.queue()} == {5}
    operate("resume", scenario.path)
    assert finish(scenario.path) == "SUCCEEDED"


def test_tune_needs_something_to_change(tmp_path):
    run = recorded("restartable/format2", tmp_path)
    assert "Say what to change" in operate("tune", run, "--label", "any", code=2)


def test_tune_lifts_no_limit_that_was_made_by_hand(scenario):
    scenario.add("shared", category="database")
    scenario.prepare()
    dag = scenario.path / f"{scenario.name}.dag"
    dag.write_text(dag.read_text() + "MAXJOBS database 5\n")
    message = operate("tune", scenario.path, "--label", "shared", "--max-running", 1, code=1)
    assert "through the category database" in " ".join(message.split())
