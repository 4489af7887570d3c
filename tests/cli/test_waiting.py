"""What the commands say of jobs and DAGMans that wait, on runs whose true history is known."""

import json
import os
import shlex

import pytest
from made_up_run import MadeUpRun, Story
from support import operate, recorded, report, service

from lsst.ctrl.bps.htcondor.lookup import idle_jobs
from lsst.ctrl.bps.htcondor.lookup.slot_matching import IdleReason, IdleVerdict
from lsst.ctrl.bps.htcondor.pool.guard import Guard

pytestmark = pytest.mark.any_version

BUTLER = "the run's outputs have not reached the Butler"


@pytest.fixture
def made(tmp_path):
    return MadeUpRun(tmp_path / "run")


def why(path):
    answer = json.loads(operate("why", path, "--json"))
    causes = {label: cause for cause in answer["causes"] for label in cause["labels"]}
    return causes, " ".join(answer["notes"])


@pytest.fixture
def no_pool(monkeypatch):
    monkeypatch.setenv("BPS_HTCONDOR_DEADLINE", "0.5")


def fail_to_start(story, reason, times):
    for number in range(times):
        story.event("007", "Shadow exception!", f"\tError from slot1_{number}@node{number}: {reason}")
    return story


def final_job(made):
    story = made.job("finalJob")
    made.nodes = made.nodes.replace("JOB finalJob", "FINAL finalJob")
    return story


def test_only_failed_starts_in_a_row_are_a_cause(made, no_pool):
    fail_to_start(made.job("often"), "no ticket for https://me:secret@host", 3)
    fail_to_start(made.job("other"), "no scratch space", 30)
    fail_to_start(made.job("twice"), "no scratch space", 2)
    fail_to_start(made.job("again"), "no scratch space", 5).start().evict()
    for name, times in {"doubled": 2, "unexplained": 3}.items():
        story = made.job(name)
        for _ in range(times):  # HTCondor 23.9 logs two events for each.
            story.event("024", "Job reconnection failed", "    Job not found at execution machine")
            story.event("004", "Job was evicted.")
    story = made.job("evicted")
    for _ in range(5):
        story.start().evict()
    causes, _ = why(made.write(None))
    assert {name: cause["kind"] for name, cause in causes.items()} == {
        "often": "failed_starts",
        "other": "failed_starts",
        "twice": "idle",
        "again": "idle",
        "doubled": "idle",
        "unexplained": "failed_starts",
        "evicted": "evicted",
    }
    assert causes["often"]["summary"].endswith("slot1_2@node2: no ticket for https://me:***@host")
    assert causes["other"]["summary"].endswith("no scratch space")
    assert [name for name, cause in causes.items() if "StarterLog" in cause["advice"]] == ["unexplained"]


def test_a_job_is_suspended_only_until_it_goes_on_or_starts_anew(made):
    def suspended(name):
        return made.job(name).start().event("010", "Job was suspended.", "\tNumber of processes: 1")

    suspended("stopped")
    suspended("continued").event("011", "Job was unsuspended.")
    suspended("moved").evict().start()
    suspended("done").end()
    assert {name: cause["kind"] for name, cause in why(made.write(None))[0].items()} == {
        "stopped": "suspended"
    }


@pytest.mark.parametrize(
    ("hold", "submit_line", "option"),
    [
        ((34, 104, "Job has exceeded its disk"), "request_disk = 300M", "--disk 600"),
        ((34, 0, "Job has exceeded request_disk (1.50 GB)."), "request_disk = 300M", "--disk 3072"),
        ((21, 104, "disk usage exceeded request_disk, and not memory"), "", "--disk 2048"),
        ((21, 101, "cpu usage exceeded request_cpus"), "", "--cpus 2"),
        # The job asked for 256 MiB, and has shown that 1024 are too few.
        ((34, 102, "Job has gone over cgroup memory limit"), "", "--memory 2048"),
    ],
)
def test_the_advised_request_is_above_what_has_failed(made, hold, submit_line, option):
    story = made.job("isr").start(128).die().release().start(256, slot=1024)
    story.event("004", "Job was evicted.", *story.resources(10)).hold(*hold).remove()
    with open(made.path / "submit/isr.sub", "a") as file:
        file.write(f"{submit_line}\n")
    tune, retry, *_ = why(made.write())[0]["isr"]["advice"].splitlines()
    assert tune.endswith(f"--label isr {option}")
    assert "bps-htcondor retry" in retry
    operate(*shlex.split(tune.partition("run: bps-htcondor ")[2]))


def test_the_advised_disk_is_above_that_of_the_slot(made):
    story = made.job("isr").event("001", "Job executing on host: <127.0.0.1:2>", "\tDisk = 3145728")
    story.hold(21, 104, "disk usage exceeded request_disk")
    assert "--disk 6144\nThat also ends the hold." in why(made.write(None))[0]["isr"]["advice"]


def test_a_very_long_hold_reason_is_cut(made):
    reason = f"Transfer input files failure: {'/a/long/path, ' * 5000}No such file"
    made.job("isr").hold(13, 2, reason)
    path = made.write(None)
    for text in (why(path)[0]["isr"]["summary"], str(report(path).specific_info)):
        assert (len(text) < 1100, "Transfer input" in text, "No such file" in text) == (True, True, True)


@pytest.mark.parametrize(
    ("history", "exit_code", "note"),
    [
        (lambda story: story.start().end(1), 1, "has failed"),
        (lambda story: story.remove("via condor_rm (by user me)"), 1, "has not run to its end"),
        (lambda story: story.hold(13, 2, "No such file"), None, "is held"),
        (lambda story: story.start().end(), 1, None),
        (lambda story: story.start(), None, None),
    ],
)
def test_why_says_when_the_outputs_have_not_reached_the_butler(made, history, exit_code, note):
    made.job("isr").start().end(1)
    history(final_job(made))
    causes, notes = why(made.write(exit_code))
    assert f"The final job {note}, so {BUTLER}" in notes if note else BUTLER not in notes
    # A live run that has come to its final job refuses a retry.
    assert ("and the run has ended, run: bps-htcondor retry" in causes["isr"]["advice"]) == (
        exit_code is None
    )


def test_a_report_asks_no_daemon_until_the_final_job_is_idle_and_then_does_without(
    made, no_pool, monkeypatch
):
    calls, real = [], Guard.once
    monkeypatch.setattr(Guard, "once", lambda *arguments: calls.append(arguments[2]) or real(*arguments))
    idle = made.job("isr")
    made.waiting("finalJob")
    before = made.nodes = made.nodes.replace("JOB finalJob", "FINAL finalJob")
    assert (str(report(made.write(None)).specific_info), calls) == ("", [])

    idle.start().end()
    made.job("finalJob")
    made.nodes = before
    assert "could not be asked whether a slot fits it" in str(report(made.write(None)).specific_info)


def test_a_final_job_that_waits_for_glideins_is_not_called_too_large(made, monkeypatch):
    monkeypatch.setattr(idle_jobs, "explain_one", lambda *_: IdleVerdict(IdleReason.NO_SLOTS))
    final_job(made)
    said = str(report(made.write(None)).specific_info)
    assert ("The final job cannot start" in said, "fits no machine" in said) == (True, False)


def dagman_ends(made, exit_code, printed):
    """Write a run whose DAGMan has ended twice before it could open its own file."""
    made.waiting("isr")
    made.write(None)
    dagman = Story(1, "")
    for _ in range(2):
        dagman.start().fail_and_requeue(exit_code, peak=None)
    (made.path / "made.dag.dagman.log").write_text(dagman.text)
    (made.path / "made.dag.dagman.out").unlink()
    (made.path / "made.dag.lib.err").write_text(printed * 2)
    return why(made.path)[1]


def test_what_a_dagman_printed_is_quoted_once(made):
    notes = dagman_ends(made, 127, "cannot load libmunge\n\nfrom https://me:secret@host\n")
    assert "exit code 127. It said: cannot load libmunge; from https://me:***@host This way" in notes


def test_a_full_disk_is_named_though_it_left_no_trace(made, monkeypatch):
    """Without root, no disk can be filled."""
    assert "cannot write its log, as when the disk or your quota is full" in dagman_ends(made, 44, "")
    assert "The disk that holds" not in why(made.path)[1]
    real = os.statvfs(made.path)
    monkeypatch.setattr(os, "statvfs", lambda path: os.statvfs_result((*real[:3], 0, 0, *real[5:])))
    assert f"The disk that holds {made.path} is full" in why(made.path)[1]
    archive = os.statvfs_result((*real[:3], 0, 0, *real[5:8], os.ST_RDONLY, *real[9:]))
    monkeypatch.setattr(os, "statvfs", lambda path: archive)
    assert "The disk that holds" not in why(made.path)[1]


def test_a_dagman_that_the_schedd_does_not_start(made):
    made.waiting("isr")
    log = made.write(None) / "made.dag.dagman.log"
    log.write_text(Story(1, "").text)
    (made.path / "made.dag.dagman.out").unlink()
    assert "DAGMan" not in why(made.path)[1]
    os.utime(log, (0, 0))
    assert "DAGMan is idle in the queue" in why(made.path)[1]
    assert "DAGMan is idle in the queue" in str(report(made.path).specific_info)


@pytest.mark.parametrize("also_lost", ["*.nothing", "*.dagman.out", "*.dag"])
@pytest.mark.parametrize("when", ["ended", "live"])
def test_lost_logs_clear_no_job(tmp_path, no_pool, when, also_lost):
    run = recorded(f"htcondor/25.14/{when}", tmp_path)
    for pattern in ("*.nodes.log", "*.node_status", "jobs/**/*.log", also_lost):
        for path in list(run.glob(pattern)):
            path.unlink()
    os.utime(run / "recorded.dag.dagman.log", (0, 0))
    said = operate("why", run) + str(report(run).specific_info) + service.report(str(run))[1]
    assert "none of its jobs did" not in said
    assert "No job has failed" not in said
