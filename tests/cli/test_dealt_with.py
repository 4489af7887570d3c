"""Skipped failures stand apart in why, and let watch and quanta exit with 0 if they are allowed."""

import getpass
import json
import re
import types

import pytest
from enacted_run import EnactedRun, build_graph, by_detector
from made_up_run import MadeUpRun
from support import operate, recorded, report

from lsst.ctrl.bps.htcondor.cli.watch import command as watch_command

FAILED = 19


def made_up(path, other=lambda story: story.end(), final=0, exit_code=1):
    """Write a run in which isr_1 has failed and has pruned coadd_1."""
    run = MadeUpRun(path)
    run.job("isr_1", "ValueError: bad amplifier").start().end(1)
    run.waiting("coadd_1", after=["isr_1"])
    if other:
        other(run.job("isr_2", "ValueError: bad amplifier").start())
    else:
        run.waiting("isr_2")
    run.job("finalJob").start().end(final)
    run.nodes = run.nodes.replace("JOB finalJob", "FINAL finalJob")
    return run.write(exit_code)


@pytest.mark.parametrize(
    ("history", "options", "code"),
    [
        ({}, [], 0),
        ({"other": lambda story: story.end(1)}, [], FAILED),
        ({"other": lambda story: story.remove("via condor_rm (by user me)")}, [], FAILED),
        ({"other": None}, [], FAILED),
        ({"final": 1}, [], FAILED),
        ({}, ["--run-dependants"], FAILED),
    ],
    ids=["only that", "another failure", "a removal", "a job never ran", "no final job", "a restart is due"],
)
def test_watch_allows_only_what_was_skipped(tmp_path, history, options, code):
    run = made_up(tmp_path / "run", **history)
    operate("watch", run, "--allow-skipped", code=FAILED)
    operate("skip", run, "--job", "isr_1", *options)
    assert ("FAILED and dealt with" in operate("watch", run, "--allow-skipped", code=code)) == (code == 0)
    operate("watch", run, code=FAILED)
    assert report(run).state.name == "FAILED"
    needs_restart = bool(options) or history == {"other": None}
    assert ("the run has still to run 1 job. To go on, run: bps" in operate("why", run)) == needs_restart


def test_a_watch_that_lingers_sees_a_skip_in_a_run_that_has_ended(tmp_path, monkeypatch):
    run = recorded("peer/failed_with_pruned", tmp_path)
    skips = [lambda name=name: operate("skip", run, "--job", name) for name in ("isr_1", "isr_2")]
    monkeypatch.setattr(watch_command, "time", types.SimpleNamespace(sleep=lambda _: skips.pop(0)()))
    assert "is FAILED and dealt with" in operate("watch", run, "--allow-skipped", "--linger", 1000)
    assert not skips


def test_a_batch_submission_that_never_wrote_its_payload_is_no_success(tmp_path):
    run = MadeUpRun(tmp_path / "run")
    run.job("buildQuantumGraph").start().end(1)
    run.nodes += 'SUBDAG EXTERNAL payload "payload.dag"\n'
    run.edges += "PARENT buildQuantumGraph CHILD payload\n"
    operate("skip", run.write(), "--state", "failed")
    assert "dealt with" not in operate("watch", run.path, "--allow-skipped", code=FAILED)
    assert "a DAG file of the run was never written" in operate("why", run.path)


def test_why_shows_the_skipped_jobs_of_a_cause_apart_with_their_note(tmp_path):
    run = made_up(tmp_path / "run", other=lambda story: story.end(1))
    operate("skip", run, "--job", "isr_1", "--note", "DM-1 [red]")
    needs_person, dealt_with = operate("why", run).split("The failures below are dealt with")
    assert re.findall(r"Such as +(\w+)|(Pruned)", needs_person) == [("isr_2", "")]
    assert re.search(rf"Skipped  1 job, by {getpass.getuser()} on \w+ [\d :]+: DM-1 \[red]\n", dealt_with)
    assert "Pruned   1 job" in dealt_with
    assert ["also selects 1 job" in part for part in (needs_person, dealt_with)] == [True, False]

    first, second = json.loads(operate("why", run, "--json"))["causes"]
    assert (first["number"], first["is_dealt_with"], first["skip_notes"]) == (second["number"], False, [])
    assert [(each["text"], each["count"]) for each in second["skip_notes"]] == [("DM-1 [red]", 1)]
    assert "By chance" not in needs_person
    assert len(json.loads(operate("jobs", run, "--cause", first["number"], "--format", "json"))["jobs"]) == 2


def test_one_cause_in_many_runs_fits_one_screen_and_has_one_command(tmp_path):
    def lines(count):
        for number in range(count):
            run = made_up(tmp_path / str(count) / f"run{number}")
            (run / "journal.jsonl").write_text("damaged\n")  # This gives each run a note.
        return operate("why", tmp_path / str(count)).splitlines()

    few, many = lines(11), lines(53)
    assert len(few) == len(many) <= 40
    assert many[0] == "53 runs (run0, run1, and 51 more) are FAILED: 106 succeeded, 53 failed, 53 pruned"
    assert "and 51 more runs: 51 jobs" in "\n".join(many)

    [skip] = [line.split("bps-htcondor ")[1].split() for line in many if "To give up" in line]
    assert "53 changed" in operate(*skip, "--note", "DM-2")
    text = operate("why", tmp_path / "53")
    assert ("are FAILED and dealt with" in text, len(re.findall("53 jobs, by .*: DM-2", text))) == (True, 1)


def skipped(path, code):
    result = json.loads(operate("quanta", path, "--json", "--allow-skipped", code=code))
    return [(task["missing"], task["skipped"]) for task in result["tasks"].values()]


@pytest.mark.any_version
@pytest.mark.parametrize(
    ("failing", "bypassed", "final", "expected"),
    [
        ([1011], [], 0, [(1, 1), (1, 1), (2, 2)]),
        ([1011], ["step1_1"], 0, [(1, 1), (1, 1), (1, 1)]),
        ([1010, 1011], [], 0, [(2, 1), (2, 1), (2, 0)]),
        ([1011], [], 1, [(4, 1), (4, 1), (2, 2)]),
        ([1011], ["step1_1"], 1, [(4, 1), (4, 1), (2, 0)]),
    ],
    ids=["pruned", "partial", "another failure", "no final job", "partial and no final job"],
)
def test_quanta_allows_only_what_was_skipped(campaign_repo, tmp_path, failing, bypassed, final, expected):
    graph = build_graph(campaign_repo, isr={"failing": failing})
    enacted = EnactedRun(campaign_repo, graph, tmp_path / "run", by_detector)
    run = enacted.run_jobs(bypassed=bypassed).run_final_job(final).write()
    if not bypassed:
        assert {count for _, count in skipped(run, code=1)} == {0}
        operate("skip", run, "--job", "step1_1")
    is_allowed = all(missing == count for missing, count in expected)
    assert skipped(run, code=int(not is_allowed)) == expected
    assert ("--allow-skipped accepts" in operate("quanta", run, code=1)) == is_allowed
