"""Giving up on jobs, in live and in stopped runs."""

import dataclasses
import getpass
import math
import re

import classad2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up_run import MadeUpRun
from run_changes import groups_in_queue, ordering, reach, starts, warnings
from support import DATA, command, finish, operate, recorded, report, service, until

from lsst.ctrl.bps.htcondor import BadInputError
from lsst.ctrl.bps.htcondor.lookup import lost_jobs
from lsst.ctrl.bps.htcondor.lookup.constraints import among_clusters
from lsst.ctrl.bps.htcondor.pool.schedd import Schedd
from lsst.ctrl.bps.htcondor.rundir.journal.changes import read_journal


def refusal_to_restart(scenario):
    until(lambda: not scenario.queue())
    try:
        new_id, _, message = service.restart(str(scenario.path))
    except BadInputError as error:
        return error.message
    assert not new_id
    return message


@given(st.sets(st.integers(1, 60), min_size=1), st.integers(1, 60))
def test_only_the_chosen_clusters_are_removed(clusters, cluster):
    condition = classad2.ExprTree(among_clusters(sorted(clusters)))
    assert condition.eval(classad2.ClassAd({"ClusterId": cluster})) is (cluster in clusters)


def skips(path):
    """Return, for each skipped job, whether its dependants run, and its note."""
    journal = read_journal(path)
    assert journal.unfinished is None
    return {name: (journal.skips[name], note.text) for name, note in journal.skip_notes.items()}


@pytest.fixture
def ended(tmp_path):
    run = MadeUpRun(tmp_path)
    for name in ("isr_0", "isr_1", "isr_2"):
        run.job(name, "OSError: stale").start().end(1)
    run.waiting("coadd_0", after=["isr_0"])
    run.write()
    return tmp_path


def test_a_note_for_skipped_jobs_changes_nothing_else(ended):
    operate("skip", ended, "--job", "isr_0", "--run-dependants")
    operate("skip", ended, "--job", "isr_1", "--note", "DM-1")
    assert skips(ended) == {"isr_0": (True, ""), "isr_1": (False, "DM-1")}

    words = ("skip", ended, "--label", "isr", "--note", " DM-2:\n see db://me:secret@host ")
    assert "1 job (isr_0) would stay skipped as before, with the note." in operate(*words, "--dry-run")
    assert len(skips(ended)) == 2
    assert "1 job (isr_1) will stay skipped as before. To change that, name" in operate(*words)
    note = "DM-2: see db://me:***@host"
    after = {"isr_0": (True, note), "isr_1": (False, "DM-1"), "isr_2": (False, note)}
    assert skips(ended) == after

    # Only a job's name undoes what an earlier skip has given it.
    assert "Nothing to do in 1 run" in operate("skip", ended, ended, "--label", "isr")
    assert skips(ended) == after
    assert "1 job (isr_1) will lose an earlier note." in operate(
        "skip", ended, "--job", "isr_1", "--note", "x"
    )
    assert skips(ended)["isr_1"] == (False, "x")
    operate("skip", ended, "--job", "isr_1", "--run-dependants", "--note", "DM-3")
    operate("skip", ended, "--job", "isr_0")
    assert skips(ended) == {"isr_0": (False, note), "isr_1": (True, "DM-3"), "isr_2": (False, note)}


@pytest.mark.parametrize(("note", "message"), [("", "is empty"), (" \n", "is empty"), ("x" * 501, "has 501")])
def test_a_note_that_is_empty_or_huge_is_refused(ended, note, message):
    [line] = operate("skip", ended, "--label", "isr", "--note", note, code=1).splitlines()
    assert f"The note {message}" in line
    assert skips(ended) == {}


@pytest.mark.parametrize("name", sorted(path.name for path in DATA.glob("restartable/*")))
def test_an_ended_run_of_any_format_takes_a_note_and_reports_as_before(tmp_path, name):
    run = recorded(f"restartable/{name}", tmp_path)
    before = report(run)
    operate("skip", run, "--job", "isr_0", "--note", "DM-1")
    note = read_journal(run).skip_notes["isr_0"]
    assert (note.text, note.user) == ("DM-1", getpass.getuser())
    after = report(run)
    assert str(after.specific_info) == str(before.specific_info)
    assert dataclasses.replace(after, specific_info=before.specific_info) == before


def test_a_live_run_skips_jobs_in_any_state(pool, scenario):
    scenario.add("keeper", "wait")
    scenario.add("work_failed", "exit:3,ok", post_cmdline="/bin/true")
    scenario.add("work_held", "wait")
    scenario.add("work_running", "wait")
    scenario.add("work_waiting", after=["keeper"])
    scenario.add("hopeless", "exit:4,ok")
    for name in ("failed", "held", "running", "waiting"):
        scenario.add(f"after_{name}", after=[f"work_{name}"])
    scenario.add("after_hopeless", after=["hopeless"])
    scenario.final()
    scenario.submit()
    until(lambda: scenario.starts("work_held") and scenario.starts("work_running"))
    command("condor_hold", "-constraint", scenario.constraint("work_held"))
    reach(scenario, work_failed="FAILED", work_held="HELD", work_running="RUNNING", hopeless="FAILED")

    assert "Select the jobs" in operate("skip", scenario.path, code=1)
    assert "cannot be skipped" in operate("skip", scenario.path, "--job", "finalJob", code=1)
    assert "--job or --state" in operate("skip", scenario.path, "--label", "keeper", code=1)
    by_label = ("skip", scenario.path, "--label", "work", "--run-dependants")
    assert "To be removed from the queue: 1 held" in operate(*by_label, "--dry-run")
    assert not (scenario.path / "journal.jsonl").exists()

    operate("skip", scenario.path, "--label", "hopeless")
    assert "Left alone: 1 running, 1 unready" in operate(*by_label)
    reach(scenario, after_failed="SUCCEEDED", after_held="SUCCEEDED", work_running="RUNNING")
    operate("skip", scenario.path, "--job", "work_running", "--job", "work_waiting", "--run-dependants")
    reach(scenario, after_running="SUCCEEDED", work_waiting="FAILED", after_waiting="UNREADY")
    operate("skip", scenario.path, "--job", "work_waiting", "--job", "hopeless", "--note", "DM-1")
    assert skips(scenario.path).items() >= {("work_waiting", (True, "DM-1")), ("hopeless", (False, "DM-1"))}
    assert not scenario.starts("after_waiting")  # It still waits for what the skipped job waited for.

    assert "--job work_" in operate("retry", scenario.path, "--label", "work", code=1)
    scenario.release("keeper")
    assert finish(scenario.path) == "FAILED"
    down = {name: "FAILED" for name in scenario.states() if name.startswith(("work", "hopeless"))}
    expected = dict.fromkeys(scenario.states(), "SUCCEEDED") | down | {"after_hopeless": "PRUNED"}
    assert scenario.states() == expected
    assert report(scenario.path).exit_code_summary["work"] == [3]
    assert warnings(scenario) == ""

    assert operate("why", scenario.path).count("Dealt with:") == 3

    message = refusal_to_restart(scenario)
    assert "all that is left was skipped: 5 jobs" in message
    assert "--run-dependants" in message
    assert scenario.states() == expected

    operate("retry", scenario.path, "--job", "hopeless")
    assert finish(scenario.path) == "FAILED"
    assert scenario.states() == expected | dict.fromkeys(["hopeless", "after_hopeless"], "SUCCEEDED")
    assert report(scenario.path).exit_code_summary["work"] == [3]
    assert starts(scenario) == dict.fromkeys(expected, 1) | {"work_waiting": 0, "hopeless": 2, "finalJob": 2}


@pytest.mark.parametrize("blocking", [True, False], ids=["blocking", "non-blocking"])
def test_dependants_outside_a_group_run_and_the_run_still_fails(pool, scenario, blocking):
    scenario.add("keeper", "wait")
    scenario.add("step_0a", "exit:3,ok", tags={"visit": 0})
    scenario.add("step_0b", after=["step_0a"], label="late", tags={"visit": 0})
    scenario.add("step_1a", "exit:4,ok", tags={"visit": 1})
    scenario.add("step_1b", "wait", tags={"visit": 1})
    scenario.add("coadd", after=["step_0b", "step_1a"])
    ordering(scenario, "step,late", blocking)
    scenario.final()
    scenario.submit()
    reach(scenario, step_0a="FAILED")
    until(lambda: any(scenario.path.glob("subdags/*/*.metrics")))

    # The first group has ended, and the second is at work when its job is skipped.
    operate("skip", scenario.path, "--job", "step_0a", "--run-dependants")
    reach(scenario, step_1a="FAILED", step_1b="RUNNING")
    operate("skip", scenario.path, "--job", "step_1a", "--run-dependants")
    scenario.release("step_1b")
    reach(scenario, coadd="SUCCEEDED")
    until(lambda: not groups_in_queue(scenario))

    assert "a retry cannot replace outputs" in operate("retry", scenario.path, "--job", "step_0a", code=1)
    scenario.release("keeper")
    assert finish(scenario.path) == "FAILED"
    skipped = dict.fromkeys(["step_0a", "step_1a"], "FAILED")
    assert scenario.states() == dict.fromkeys(scenario.states(), "SUCCEEDED") | skipped
    assert starts(scenario) == dict.fromkeys(scenario.states(), 1)
    assert report(scenario.path).exit_code_summary["step"] == [3, 4]
    assert warnings(scenario) == ""
    assert "all that is left was skipped: 2 jobs" in refusal_to_restart(scenario)


def test_a_skip_that_is_undone_before_its_dependants_start_is_waited_for(pool, scenario):
    scenario.add("keeper", "wait")
    scenario.add("step", "exit:3,exit:4", tags={"visit": 0})
    scenario.add("coadd", after=["step", "keeper"])
    scenario.add("first", "exit:3,ok")
    scenario.add("second", "exit:5,ok", after=["first"])
    ordering(scenario, "step", blocking=False)
    scenario.submit()
    reach(scenario, step="FAILED", first="FAILED")
    operate("skip", scenario.path, "--state", "failed", "--run-dependants")
    reach(scenario, second="FAILED")
    log = scenario.path / f"{scenario.name}.dag.nodes.log"
    until(lambda: re.search(r"DAG Node: \w*check_status", log.read_text()))  # The group has passed.

    both = ("retry", scenario.path, "--job", "first", "--job", "second")
    assert "cannot make it wait" in operate(*both, code=1)
    operate("retry", scenario.path, "--job", "step")
    scenario.release("keeper")
    assert finish(scenario.path) == "FAILED"
    assert starts(scenario) == {"keeper": 1, "step": 2, "coadd": 0, "first": 1, "second": 1}

    until(lambda: not scenario.queue())
    operate(*both)
    assert finish(scenario.path) == "FAILED"
    assert scenario.starts("first")[1]["time"] < scenario.starts("second")[1]["time"]


def test_a_restart_honours_the_skips_of_a_stopped_run(pool, scenario):
    scenario.add("passed", "exit:3,ok", abort_on_value=1)
    scenario.add("hopeless", "exit:4,ok")
    scenario.add("mended", "exit:5,ok")
    scenario.add("step", "exit:6,ok", tags={"visit": 0})
    scenario.add("unwanted", after=["mended"])
    for name in ("passed", "hopeless", "step", "unwanted"):
        scenario.add(f"after_{name}", after=[name])
    ordering(scenario, "step", blocking=True)
    assert scenario.run() == "FAILED"
    until(lambda: not scenario.queue())

    said = operate("skip", scenario.path, "--job", "passed", "--job", "step", "--run-dependants")
    assert "2 jobs (after_passed, after_step) will run at a restart" in said
    operate("skip", scenario.path, "--job", "hopeless")
    operate("skip", scenario.path, "--job", "unwanted", "--run-dependants")
    assert scenario.states()["unwanted"] == "FAILED"

    assert scenario.restart() == "FAILED"
    down = dict.fromkeys(["passed", "hopeless", "step", "unwanted"], "FAILED") | {"after_hopeless": "PRUNED"}
    assert scenario.states() == dict.fromkeys(scenario.states(), "SUCCEEDED") | down
    codes = {label: codes for label, codes in report(scenario.path).exit_code_summary.items() if codes}
    assert codes == {"passed": [3], "hopeless": [4], "step": [6]}
    assert scenario.seen("after_unwanted")["time"] > scenario.starts("mended")[1]["time"]
    assert warnings(scenario) == ""


def test_many_jobs_take_no_more_requests_than_few(pool, scenario, monkeypatch):
    sizes = {"few": 2, "many": 20}
    scenario.add("keeper", "wait")
    for label, size in sizes.items():
        for index in range(size):
            scenario.add(f"{label}_{index}", profile={"condor": {"hold": "true"}})
    scenario.submit()
    until(lambda: list(scenario.states().values()).count("HELD") == sum(sizes.values()))

    # Waiting for DAGMan repeats one request for as long as it takes, so each is counted once.
    requests = set()
    call = Schedd._call

    def noting(self, name, /, **arguments):
        requests.add((name, repr(arguments)))
        return call(self, name, **arguments)

    def count(*words):
        requests.clear()
        with monkeypatch.context() as patch:
            patch.setattr(Schedd, "_call", noting)
            patch.setattr(lost_jobs, "QUIET_SECONDS", math.inf)
            operate(*words)
        return len(requests)

    few, many = (count("skip", scenario.path, "--label", label, "--run-dependants") for label in sizes)
    assert few == many
    until(lambda: list(scenario.states().values()).count("FAILED") == sum(sizes.values()))
    names = [[f"--job={label}_{index}" for index in range(size)] for label, size in sizes.items()]
    few, many = (count("retry", scenario.path, *some) for some in names)
    assert few == many
    until(lambda: list(scenario.states().values()).count("HELD") == sum(sizes.values()))
    command("condor_rm", "-constraint", scenario.constraint())
