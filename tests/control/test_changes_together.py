"""``retry``, ``skip`` and ``tune`` beside each other, and beside what else befalls a run."""

import pytest
from run_changes import ordering, reach, starts, warnings
from staged_run import StagedRun
from support import finish, operate, report, service, until

from lsst.ctrl.bps.htcondor.control import job_choice
from lsst.ctrl.bps.htcondor.control.transaction import Transaction
from lsst.ctrl.bps.htcondor.conventions import PAUSE_REASON

LADDER = {"memory_multiplier": 2, "number_of_retries": 1}


def test_a_run_that_learns_fails_for_a_skipped_job_and_for_no_retried_one(pool, scenario):
    """Such a run's last node goes by DAGMan's count of failed nodes, which must outlast each reload."""
    scenario.add("keeper", "wait")
    scenario.add("bad", "exit:3,exit:3,ok", **LADDER)
    scenario.add("hopeless", "exit:4,ok")
    scenario.add("child", after=["hopeless"])
    scenario.add("later", after=["keeper"])
    scenario.submit(learnMemory=True, learnMemoryInterval=1)
    reach(scenario, bad="FAILED", hopeless="FAILED")

    operate("skip", scenario.path, "--job", "hopeless", "--run-dependants")
    operate("retry", scenario.path, "--state", "failed")
    operate("tune", scenario.path, "--label", "later", "--max-running", 1, "--priority", 4)
    scenario.release("keeper")
    assert finish(scenario.path) == "FAILED"
    assert scenario.states() == dict.fromkeys(scenario.states(), "SUCCEEDED") | {"hopeless": "FAILED"}
    assert starts(scenario) == dict.fromkeys(scenario.states(), 1) | {"bad": 3}
    assert "DAGMan" not in warnings(scenario)


def test_a_skip_outlasts_a_cancel(pool, scenario):
    scenario.add("keeper", "wait,ok")
    scenario.add("unwanted", after=["keeper"])
    scenario.add("child", after=["unwanted"])
    scenario.add("step", "exit:3,ok", tags={"visit": 0})
    scenario.add("coadd", after=["step"])
    ordering(scenario, "step", blocking=False)
    scenario.final()
    scenario.submit()
    reach(scenario, step="FAILED")
    until(lambda: scenario.starts("keeper"))
    operate("skip", scenario.path, "--job", "unwanted", "--job", "step", "--run-dependants")
    reach(scenario, coadd="SUCCEEDED")
    service.cancel(str(scenario.path))
    assert finish(scenario.path) == "DELETED"
    until(lambda: not scenario.queue())
    skipped = {"unwanted": "FAILED", "step": "FAILED"}
    assert (skipped | {"keeper": "DELETED", "child": "PRUNED"}).items() <= scenario.states().items()

    assert scenario.restart() == "FAILED"
    assert scenario.states() == dict.fromkeys(scenario.states(), "SUCCEEDED") | skipped
    expected = {"keeper": 2, "unwanted": 0, "child": 1, "step": 1, "coadd": 1}
    assert expected.items() <= starts(scenario).items()
    assert report(scenario.path).exit_code_summary["step"] == [3]
    assert warnings(scenario) == ""


def test_jobs_that_are_left_out_hide_no_error_of_dagman(pool, scenario):
    scenario.add("chosen", "exit:3,ok")
    scenario.add("left", "exit:4,ok")
    assert scenario.run() == "FAILED"
    until(lambda: not scenario.queue())
    dag = scenario.path / f"{scenario.name}.dag"
    dag.write_text(dag.read_text() + "PARENT chosen CHILD nobody\n")
    operate("retry", scenario.path, "--job", "chosen")
    assert finish(scenario.path) == "FAILED"
    said = "DAGMan failed, and not because of the jobs that were left out. It said: "
    assert said in warnings(scenario)
    assert said in " ".join(operate("why", scenario.path).split())
    assert starts(scenario) == {"chosen": 1, "left": 1}


def test_undoing_the_skip_of_a_pruned_job_does_not_promise_to_run_it(scenario):
    scenario.add("first")
    scenario.add("second", after=["first"])
    run = StagedRun(scenario).log(first="failed").stop()
    operate("skip", run.path, "--job", "second")
    both = operate("retry", run.path, "--job", "second", "--job", "first", "--dry-run")
    assert (both[:8], "PRUNED" in both) == ("2 jobs (", False)
    assert operate("retry", run.path, "--job", "second", "--dry-run").startswith(
        "1 job (second) would be PRUNED"
    )


def test_a_job_that_a_pause_has_held_is_not_taken_for_one_in_trouble(scenario, monkeypatch):
    for name in ("isr_bad", "isr_held", "isr_paused", "coadd"):
        scenario.add(name)

    def held(reason):
        return lambda job: job.hold(1, 0, reason)

    paused = held(f"{PAUSE_REASON} (by user me)")
    run = StagedRun(scenario).log(isr_bad="failed", isr_held=held("By hand"), isr_paused=paused, coadd=paused)

    def said(name, *words, code=0):
        return " ".join(operate(name, run.path, *words, "--dry-run", code=code).split())

    monkeypatch.setattr(Transaction, "queue", None)
    assert "2 jobs (isr_bad, isr_held) would stay FAILED" in said("skip", "--label", "isr")
    assert "Left alone: 1 paused." in said("skip", "--label", "isr")
    assert "has failed or is held: 1 paused." in said("skip", "--label", "coadd", code=1)
    assert "1 job (coadd) would stay FAILED" in said("skip", "--job", "coadd")
    assert "1 job (isr_held) would stay held" in said("retry", "--label", "isr")


@pytest.mark.parametrize("name", ["running", "waiting"])
def test_a_skip_goes_by_how_the_run_has_ended_while_it_chose_its_jobs(scenario, monkeypatch, name):
    scenario.add("running")
    scenario.add("waiting", after=["running"])
    run = StagedRun(scenario).log(running="running")
    select = job_choice.select

    def select_slowly(*arguments):
        run.log(running="ok", waiting="ok").stop()
        return select(*arguments)

    monkeypatch.setattr(job_choice, "select", select_slowly)
    assert "1 succeeded" in operate("skip", run.path, "--job", name, code=1)
    assert not (run.path / "journal.jsonl").exists()
