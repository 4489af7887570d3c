"""Changing several runs with one command."""

import gc
import json
import os
import shutil
import signal
import threading
from collections import Counter

import pytest
from made_up_run import MadeUpRun
from run_changes import reach
from support import PATIENCE, Scenario, finish, operate, until

from lsst.ctrl.bps.htcondor.analysis import diagnose, open_run
from lsst.ctrl.bps.htcondor.analysis.jobs import selection
from lsst.ctrl.bps.htcondor.cli.change.summary import Part, RunFate, RunOutcome, problems, summary
from lsst.ctrl.bps.htcondor.control import many_runs, shared_calls
from lsst.ctrl.bps.htcondor.control import skip as skipping
from lsst.ctrl.bps.htcondor.control.job_choice import NothingToChange
from lsst.ctrl.bps.htcondor.errors import UnreachableError
from lsst.ctrl.bps.htcondor.lookup.lock import locked
from lsst.ctrl.bps.htcondor.pool import guard
from lsst.ctrl.bps.htcondor.pool.faults import Transient
from lsst.ctrl.bps.htcondor.pool.guard import Guard
from lsst.ctrl.bps.htcondor.pool.session import Session
from lsst.ctrl.bps.htcondor.rundir.journal.changes import Skip, read_journal, record_change
from lsst.ctrl.bps.htcondor.rundir.journal.journal_file import EntryKind, append_entry
from lsst.ctrl.bps.htcondor.rundir.run import Run


def ended(path, exit_code=1, **errors):
    """Write a run whose jobs have printed these errors and failed, or with None have succeeded."""
    run = MadeUpRun(path)
    for name, error in errors.items():
        run.job(name, error).start().end(1 if error else 0)
    run.write(exit_code)
    return path


@pytest.fixture
def campaign(tmp_path):
    ended(tmp_path / "a", isr_0="OSError: stale", coadd_0=None)
    ended(tmp_path / "b", isr_0="OSError: stale", isr_1="KeyError: band")
    ended(tmp_path / "c", warp_0="KeyError: band")
    ended(tmp_path / "d", 0, isr_0=None)
    return tmp_path


def skipped(top):
    return {path.name: sorted(skips) for path in top.iterdir() if (skips := read_journal(path).skips)}


def kinds(path):
    return [json.loads(line)["change"] for line in (path / "journal.jsonl").read_text().splitlines()]


def test_a_label_that_only_some_runs_have(campaign):
    assert operate("skip", campaign, "--label", "isr", "--dry-run").splitlines() == [
        "4 runs: 2 would be changed, 2 with nothing to do.",
        "  3 jobs (3 isr) in 2 runs would stay FAILED, and no restart would run them.",
        "  Their dependants would not run. To let them, add --run-dependants.",
        "Nothing to do in 1 run (c): No job matches the selection.",
        "Nothing to do in 1 run (d): None of the jobs that match has failed or is held.",
    ]
    assert skipped(campaign) == {}
    assert operate("skip", campaign, "--label", "isr").startswith("4 runs: 2 changed, 2 with nothing")
    assert skipped(campaign) == {"a": ["isr_0"], "b": ["isr_0", "isr_1"]}


def test_a_cause_is_worked_out_once_for_each_run_and_selects_skipped_jobs_too(campaign, monkeypatch):
    operate("skip", campaign / "a", "--job", "isr_0")
    [number] = {each["number"] for each in json.loads(operate("why", campaign / "a", "--json"))["causes"]}
    diagnosed, diagnose = [], selection.diagnose_runs

    def noting(runs, ask_pool, **options):
        diagnosed.extend((run.path.name, ask_pool) for run in runs)
        return diagnose(runs, ask_pool=ask_pool, **options)

    monkeypatch.setattr(selection, "diagnose_runs", noting)
    said = operate("skip", campaign, "--cause", number, "--note", "DM-1")
    assert diagnosed == [("a", True), ("b", False), ("c", False), ("d", False)]
    assert "1 job (1 isr) in 1 run will stay skipped as before, with the note." in said
    assert [read_journal(campaign / name).skip_notes["isr_0"].text for name in "ab"] == ["DM-1"] * 2


def test_a_job_that_has_moved_on_since_the_check_is_diagnosed_again(tmp_path):
    made = MadeUpRun(tmp_path)
    first, second = made.job("isr_0", "OSError: stale").start().end(1), made.job("isr_1", "OSError: stale")
    made.write()
    [cause] = [each for each in diagnose(open_run(tmp_path)).causes if each.exit_code]
    chosen = selection.Selection(causes=(cause.number,))
    with Session() as session:
        known = selection.check_selection([open_run(tmp_path)], chosen, session)[tmp_path]
        first.text = first.text.replace("return value 1", "return value 0")
        second.start().end(1)
        made.write()
        matches = selection.select_checked(open_run(tmp_path), chosen, session, known)
    assert [job.node.name for job in matches.jobs] == ["isr_1"]


def test_causes_jobs_and_tunes_that_only_some_runs_have(campaign):
    causes = json.loads(operate("why", campaign / "c", "--json"))["causes"]
    operate("skip", campaign, "--cause", causes[0]["number"])
    assert skipped(campaign) == {"b": ["isr_1"], "c": ["warp_0"]}
    said = operate("retry", campaign, "--job", "isr_1", "--job", "warp_0", "--dry-run")
    assert "2 jobs (1 isr, 1 warp) in 2 runs would run again." in said
    assert "In 2 runs (b, c): The run has stopped, and would be restarted." in said
    said = operate("tune", campaign, "--label", "isr", "--cpus", 2)
    assert "3 jobs (3 isr) in 2 runs will ask for 2 CPUs." in said
    assert "Nothing to do in 1 run (c): The run has no label 'isr'." in said
    assert [bool(read_journal(campaign / name).tunes) for name in "abcd"] == [True, True, False, False]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("skip", "Select the jobs with"),
        ("skip --where=", "--where"),
        ("skip --label=", "No run has the label ''."),
        ("skip --label isr --label typo", "No run has the label 'typo'. They have: isr, coadd, warp."),
        ("tune --label typo --cpus 2", "No run has the label 'typo'."),
        ("skip --job isr_0 --job isr_7", "No run has the job 'isr_7'."),
        ("retry --cause 0", "The runs have no cause 0."),
        ("skip --where visit=1", "The runs have no dimension 'visit'."),
        ("skip --state failed --campaign other", "None of these runs is in the campaign 'other'."),
    ],
)
def test_what_no_run_has_is_one_error_before_any_change(campaign, words, message):
    [line] = operate(*words.split(), campaign, code=1).splitlines()
    assert message in line
    assert not list(campaign.glob("*/journal.jsonl"))


def test_a_refusal_stops_no_other_run_and_a_copy_is_left_out(campaign):
    shutil.copytree(campaign / "c", campaign / "c_copy")
    with Session() as session, locked(session, campaign / "a"), locked(session, campaign / "b"):
        said = operate("skip", campaign, campaign / "c", "--state", "failed", code=1).splitlines()
    assert said[0] == "4 runs: 1 changed, 1 with nothing to do, 2 with an error."
    assert said[-2].startswith(f"! {campaign}/c_copy is left out.")
    assert said[-1].startswith("Error in 2 runs (a, b). In a: Another command is submitting or changing")
    assert skipped(campaign) == {"c": ["warp_0"]}


def test_the_runs_of_others_are_changed_only_if_given_one_by_one(campaign, monkeypatch):
    other = os.geteuid() + 1
    monkeypatch.setattr(os, "geteuid", lambda: other)
    assert "None of these runs is yours" in operate("skip", campaign, "--state", "failed", code=1)
    said = operate("skip", campaign, campaign / "a", "--state", "failed")
    assert "Left alone 3 runs (b, c, d): The run belongs to " in said
    assert skipped(campaign) == {"a": ["isr_0"]}


def test_ctrl_c_finishes_the_run_that_is_begun_and_prints_the_summary(campaign, monkeypatch, request):
    # A shell has its background jobs ignore the signal.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    skip = skipping.skip

    def interrupted(*arguments):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return skip(*arguments)

    monkeypatch.setattr(many_runs, "_RUNS_AT_ONCE", 1)
    monkeypatch.setattr(skipping, "skip", interrupted)
    said = operate("skip", campaign, "--state", "failed", code=1)
    assert "4 runs: 1 changed, 3 not reached." in said
    assert (skipped(campaign), kinds(campaign / "a")) == ({"a": ["isr_0"]}, ["skip", "done"])
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_large_runs_are_not_in_memory_together(campaign, monkeypatch):
    counts, skip = [], skipping.skip

    def counting(*arguments):
        effect = skip(*arguments)
        counts.append(
            {each.path for each in gc.get_objects() if type(each) is Run and campaign in each.path.parents}
        )
        return effect

    monkeypatch.setattr(many_runs, "_DAG_BYTES_AT_ONCE", 1)
    monkeypatch.setattr(skipping, "skip", counting)
    operate("skip", campaign, "--label", "warp", "--label", "isr")
    assert counts == [{campaign / name} for name in "abc"]


@pytest.mark.parametrize("words", ["pause", "resume", "skip --state failed"])
def test_a_silent_schedd_is_waited_for_once(tmp_path, monkeypatch, words):
    for name in "abc":
        ended(tmp_path / name, None, isr_0="OSError: stale")
    ended(tmp_path / "d", isr_0="OSError: stale")
    sessions = set()

    def once(session, *_):
        sessions.add(session)
        raise Transient("it does not reply")

    monkeypatch.setenv("BPS_HTCONDOR_DEADLINE", "0.4")
    monkeypatch.setattr(many_runs, "_RUNS_AT_ONCE", 1)
    monkeypatch.setattr(Guard, "once", once)
    said = operate(*words.split(), tmp_path, code=1)
    assert "Error in 3 runs (a, b, c): Could not reach the schedd nowhere" in said
    assert len(sessions) == 1
    assert list(skipped(tmp_path)) == (["d"] if "skip" in words else [])


@pytest.mark.parametrize("first", [UnreachableError("It is down."), NothingToChange("It has ended.")])
def test_a_dagman_that_cannot_be_released_after_an_error_is_named(tmp_path, monkeypatch, first):
    for name in "ab":
        ended(tmp_path / name, None, isr_0="OSError: stale")

    def fail_after_the_hold(transaction, *_):
        transaction._stopped.add(transaction.layout.dag)
        raise first

    def once(*_):
        raise UnreachableError("It is down.")

    monkeypatch.setattr(skipping, "skip", fail_after_the_hold)
    monkeypatch.setattr(Guard, "once", once)
    said = operate("skip", tmp_path, "--state", "failed", code=1)
    assert f"Error in 2 runs (a, b): {first.message} The run's DAGMan may still be held." in said
    assert said.count("It is down.") == 1


def test_the_summary_grows_with_the_outcomes_and_not_with_the_runs():
    outcomes = {}
    for number in range(50):
        parts = [
            Part("Restarted.", detail=f"Its id is {number}."),
            Part("{jobs} {were} held.", Counter({"{a}": number == 49}), is_shown=number == 49),
            Part("{jobs} {will} run again.", Counter(isr=2)),
            Part("{jobs} {will} stay skipped.", Counter(), is_shown=False),
            Part(detail="Submit files: 1."),
        ]
        outcomes[f"r{number}"] = RunOutcome(parts=parts, warnings=[f"/runs/r{number}/x.log is cut off."])
        refusal = f"isr_{number} is still being removed." if number else "The run is\njust ending."
        outcomes[f"e{number}"] = RunOutcome(fate=RunFate.ERROR, reason=refusal)
    assert [*summary(outcomes, is_dry_run=False), *problems(outcomes)] == [
        "100 runs: 50 changed, 50 with an error.",
        "  1 job (1 {a}) in 1 run was held.",
        "  100 jobs (100 isr) in 50 runs will run again.",
        "  In 50 runs (r0, r1, and 48 more): Restarted.",
        "! In 50 runs (r0, r1, and 48 more). In r0: /runs/r0/x.log is cut off.",
        "Error in 1 run (e0): The run is just ending.",
        "Error in 49 runs (e1, e2, and 47 more). In e1: isr_1 is still being removed.",
    ]


@pytest.mark.parametrize("kind", [EntryKind.PAUSE, EntryKind.RESUME])
def test_a_pause_in_the_journal_neither_begins_nor_ends_a_change(tmp_path, kind):
    append_entry(tmp_path, kind, {})
    assert (read_journal(tmp_path).unfinished, read_journal(tmp_path).unreadable_lines) == (None, 0)
    record_change(tmp_path, change := Skip(("a",), False))
    append_entry(tmp_path, kind, {})
    assert read_journal(tmp_path).unfinished == change


def test_a_campaign_is_paused_resumed_and_retried(pool, tmp_path, monkeypatch):
    *live, stopped = runs = [Scenario(tmp_path / "submit" / name) for name in "abcd"]
    for run in runs:
        run.workflow.run_attrs["bps_campaign"] = stopped.name
        run.add("bad", "exit:1,ok")
        if run in live:
            run.add("keeper", "wait")
            run.add("later", after=["keeper"])
        run.submit()
    for run in live:
        reach(run, bad="FAILED", keeper="RUNNING")
    assert finish(stopped.path) == "FAILED"
    campaign, ids = ("--campaign", stopped.name), [run.id for run in live]

    assert "3 would be changed, 1 with nothing to do" in operate("pause", *campaign, "--dry-run")
    assert not list(tmp_path.rglob("journal.jsonl"))
    calls, workers, once, worker = [], [], Guard.once, guard.WorkerProcess
    monkeypatch.setattr(shared_calls, "_SECONDS_TO_WAIT_FOR_OTHERS", PATIENCE)
    monkeypatch.setattr(Guard, "once", lambda *words: calls.append(words[2]) or once(*words))
    monkeypatch.setattr(guard, "WorkerProcess", lambda: workers.append(1) or worker())
    said = operate("pause", *ids)
    assert "Paused, with 3 jobs (3 keeper) in 3 runs still running." in said
    assert (calls.count("act"), calls.count("query") < 9, len(workers)) == (1, True, 2)
    assert "The run is paused already." in operate("pause", *campaign)
    assert "3 would be changed" in operate("resume", *campaign, "--dry-run")
    assert [{ad["JobStatus"] for ad in run.queue() if ad["JobUniverse"] == 7} for run in live] == [{5}] * 3

    calls.clear()
    assert "in 3 runs will ask for 1 CPU." in operate("tune", *ids, "--label", "keeper", "--cpus", 1)
    assert calls.count("edit") == 2  # One sets the request, and one marks the held jobs for the resume.

    assert operate("resume", live[0].name) == "Resumed.\n"
    said = operate("retry", tmp_path / "submit", "--label", "bad")
    assert "4 jobs (4 bad) in 4 runs will run again." in said
    assert f"In 2 runs ({live[1].name}, {live[2].name}): The run stays paused" in said
    assert f"In 1 run ({stopped.name}): The run had stopped, and was restarted." in said
    until(lambda: len(live[0].starts("bad")) == 2)
    assert [len(run.starts("bad")) for run in live[1:]] == [1, 1]

    assert "4 runs: 2 changed, 2 with nothing to do." in operate("resume", *campaign)
    said = operate("retry", *campaign, "--running", "--label", "keeper")
    assert "3 jobs (3 keeper) in 3 runs were killed, and will start again." in said
    for run in live:
        run.release("keeper")
    assert [finish(run.path) for run in runs] == ["SUCCEEDED"] * 4
    assert [len(run.starts("keeper")) for run in live] == [2] * 3
    assert kinds(live[1].path) == ["pause", "tune", "done", "retry", "done", "resume", "retry_running"]
