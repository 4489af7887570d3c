"""Which notices are due, given a run's events and what has been told."""

import dataclasses

import pytest
from made_up_run import MadeUpRun, look_at

from lsst.ctrl.bps import WmsStates
from lsst.ctrl.bps.htcondor.analysis import diagnose
from lsst.ctrl.bps.htcondor.conventions import HANG_HOLD, PAUSE_REASON, REVIEW_HOLD, WAIT_HOLD
from lsst.ctrl.bps.htcondor.rundir.journal.changes import Skip, record_change
from lsst.ctrl.bps.htcondor.rundir.journal.notice_log import Notice, NoticeKind, read_notices
from lsst.ctrl.bps.htcondor.rundir.reader import RunReader
from lsst.ctrl.bps.htcondor.supervisor.notices import live_causes
from lsst.ctrl.bps.htcondor.supervisor.notices.choice import Activity, activity_of, due_events
from lsst.ctrl.bps.htcondor.supervisor.notices.live_causes import LiveCauses
from lsst.ctrl.bps.htcondor.supervisor.notices.notices import tell_of_end

HOUR = 3600
WAITING = Activity(waiting={"isr": 1}, last_fault=1000)
RECOVERED = Activity(last_fault=1000, last_recovery=1010)


def told(event, time, *causes):
    return Notice(NoticeKind(event), "1.0", time, "RUNNING", "", causes)


CHOICES = {
    "nothing": ([], Activity(running=3), [], 5000, {}, []),
    "a first cause": ([], Activity(), [7], 0, {}, ["failure"]),
    "a cause that was told": ([told("failure", 0, 7)], Activity(), [7], 9 * HOUR, {}, []),
    "a second cause at once": ([told("failure", 0, 7)], Activity(), [7, 8], 9, {}, []),
    "a second cause later": ([told("failure", 0, 7)], Activity(), [7, 8], 10, {}, ["failure"]),
    "a cause at the end": ([told("failure", 0, 7)], Activity(), [8], 1, {"has_ended": True}, ["failure"]),
    "an outage": ([], WAITING, [], 1001, {}, ["outage"]),
    "an outage that goes on": ([told("outage", 5)], WAITING, [], 9000, {}, []),
    "a quiet moment": ([told("outage", 5)], RECOVERED, [], 1029, {}, []),
    "its end": ([told("outage", 5)], RECOVERED, [], 1030, {}, ["outage_over"]),
    "its end with the run's": (
        [told("outage", 5)],
        RECOVERED,
        [],
        1011,
        {"has_ended": True},
        ["outage_over"],
    ),
    "an end that was told": ([told("outage", 5), told("outage_over", 1030)], RECOVERED, [], 2000, {}, []),
    "the end of an untold one": ([], RECOVERED, [], 2000, {}, []),
    "a second outage": ([told("outage", 5), told("outage_over", 90)], WAITING, [], 1001, {}, ["outage"]),
    "a second outage ends later": (
        [told("outage", 5), told("outage_over", 90), told("outage", 900)],
        *(RECOVERED, [], 1059, {}, []),
    ),
    "giving up": (
        [told("outage", 5)],
        Activity(last_fault=1000, last_recovery=900),
        [7],
        9000,
        {},
        ["failure"],
    ),
    "not yet stalled": ([], Activity(), [], 99, {"stalls_at": 100}, []),
    "stalled": ([], Activity(), [], 100, {"stalls_at": 100}, ["stalled"]),
    "still stalled": ([told("stalled", 100)], Activity(last_try=5), [], 9000, {"stalls_at": 300}, []),
    "stalled again": (
        [told("stalled", 100)],
        Activity(last_try=200),
        [],
        300,
        {"stalls_at": 300},
        ["stalled"],
    ),
}


@pytest.mark.parametrize("name", CHOICES)
def test_what_is_due(name):
    *arguments, options, expected = CHOICES[name]
    assert due_events(*arguments, **options) == expected


def test_a_new_cause_each_minute_is_no_flood_and_each_is_told():
    notices = []
    for minute in range(13 * 60):
        causes = range(min(minute + 1, 12 * 60))
        if due_events(notices, Activity(), causes, minute * 60):
            notices.append(told("failure", minute * 60, *causes))
    assert len(notices) <= 30
    assert len(notices[-1].causes) == 12 * 60


def wait(story):
    """Add a try of 20 s, after which the job waits."""
    return story.start().hold(*WAIT_HOLD, "Job waits 60 s to run again: Stale%20file%20handle", after=20)


# A job's story, the seconds since its last event, and whether it waits and has shown the outage to be over.
OUTAGES = {
    "held": (wait, 1, True, False),
    "released": (lambda job: wait(job).release(), 9000, True, False),
    "only just running": (lambda job: wait(job).release().start(), 99, True, False),
    "running for long": (lambda job: wait(job).release().start(), 100, False, True),
    "held again": (lambda job: wait(wait(job).release()), 1, True, False),
    "succeeded": (lambda job: wait(job).release().start().end(after=1), 0, False, True),
    "gave up": (lambda job: wait(job).release().start().end(1, after=20), 9000, False, False),
    "gave up after long": (lambda job: wait(job).release().start().end(1, after=900), 9000, False, False),
    "gave up on hold": (lambda job: wait(job).remove(), 9000, False, False),
    "evicted": (
        lambda job: wait(job).release().start().event("004", "Job was evicted.", after=500),
        1,
        False,
        True,
    ),
}


@pytest.mark.parametrize("name", OUTAGES)
def test_what_a_job_says_of_an_outage(tmp_path, name):
    tell, seconds, waits, is_over = OUTAGES[name]
    run = MadeUpRun(tmp_path)
    story = tell(run.job("isr_0"))
    jobs = look_at(run).jobs_by_label
    now = jobs["isr"][0].record.submitted + story.seconds + seconds
    activity = activity_of(jobs, now)
    assert (activity.waiting, activity.error) == (({"isr": 1}, "Stale file handle") if waits else ({}, ""))
    assert due_events([told("outage", 0)], activity, [], now, has_ended=True) == ["outage_over"] * is_over


def test_a_live_run_has_the_causes_of_why_that_need_a_person(tmp_path):
    run = MadeUpRun(tmp_path)
    for index in range(3):
        run.job(f"bug_{index}", f"KeyError: {index}\n").start().end(1)
    run.job("memory_0").start().die().release().start(2048).die().remove()
    run.job("site_0").start().hold(26, 0, "Too many files")
    run.job("rule_0").remove("The system macro SYSTEM_PERIODIC_REMOVE expression 'x' evaluated to TRUE")
    wait(run.job("quiet_waits"))
    run.job("quiet_hung").start().hold(*HANG_HOLD, "Job hung")
    run.job("quiet_reviewed").start().hold(*REVIEW_HOLD, "Job exited with code 1")
    run.job("quiet_paused").hold(1, 0, PAUSE_REASON)
    run.job("quiet_climbs").start().die()
    run.job("quiet_retried").start().fail_and_requeue()
    run.job("quiet_removed").remove("via condor_rm (by user me)")
    run.job("quiet_done").start().end()
    causes = LiveCauses()
    causes.update(look_at(run))

    of_why = diagnose(RunReader(run.path, with_tries=True).read(), ask_pool=False).causes
    expected = {cause.number: cause.labels for cause in of_why if "quiet" not in cause.labels}
    assert {number: words.labels for number, words in causes.by_number.items()} == expected
    assert sorted(label for labels in expected.values() for label in labels) == [
        "bug",
        "memory",
        "rule",
        "site",
    ]


def test_a_rare_cause_does_not_wait_behind_a_common_one(tmp_path, monkeypatch):
    monkeypatch.setattr(live_causes, "_JOBS_AT_A_TIME", 3)
    run = MadeUpRun(tmp_path)
    for index in range(20):
        run.job(f"isr_{index}").start().end(2 if index == 15 else 1)
    causes = LiveCauses()
    causes.update(look_at(run))
    found = {words.summary: words.labels.total() for words in causes.by_number.values()}
    assert found == {"Exited with code 1": 2, "Exited with code 2": 1}


def test_a_job_that_could_not_start_is_told_of_once_its_review_leaves_it_held(tmp_path, monkeypatch):
    def with_schedds_word(run):
        return run.with_jobs({job.node.key: dataclasses.replace(job, state=state) for job in run.jobs})

    monkeypatch.setattr(live_causes, "confirm_releases", with_schedds_word)
    monkeypatch.setattr(live_causes, "_LONGEST_REST", 0)
    run = MadeUpRun(tmp_path)
    run.job("isr_1").hold(13, 2, "Error from slot1@node1: no such file")
    look, causes, counts = look_at(run), LiveCauses(), []
    for state in (WmsStates.PENDING, WmsStates.HELD):  # noqa: B007
        causes.update(look)
        counts.append(len(causes.by_number))
    assert counts == [0, 1]


def run_with_two_bugs(path):
    run = MadeUpRun(path)
    for name, code in (("isr_1", 1), ("isr_2", 1), ("isr_3", 1), ("coadd_1", 2)):
        run.job(name).start().end(code)
    return run


@pytest.mark.parametrize("was_seen_before", [False, True])
def test_jobs_that_are_skipped_before_their_notice_are_no_new_cause(tmp_path, monkeypatch, was_seen_before):
    monkeypatch.setattr(live_causes, "_LONGEST_REST", 0)
    look, causes = look_at(run_with_two_bugs(tmp_path)), LiveCauses()
    if was_seen_before:
        causes.update(look)
        assert len(causes.by_number) == 2
    record_change(look.root, Skip(("isr_1", "isr_2", "coadd_1"), run_dependants=False))
    causes.update(look)
    assert [words.labels for words in causes.by_number.values()] == [{"isr": 1}]


def test_the_last_notices_put_skipped_jobs_apart(tmp_path):
    path = run_with_two_bugs(tmp_path).write()
    record_change(path, Skip(("isr_1", "isr_2", "coadd_1"), run_dependants=False))
    status = RunReader(path).read().status
    tell_of_end(path, status)
    failure, end = read_notices(path, status.id)
    [new_cause] = failure.text.splitlines()[1:-1]
    assert new_cause.endswith("1 job of isr: Exited with code 1")
    listed = [line.partition(", ")[2] for line in end.text.splitlines() if line.startswith("Cause")]
    assert listed == [
        "1 job of isr: Exited with code 1",
        "2 jobs of isr: Dealt with: Exited with code 1",
        "1 job of coadd: Dealt with: Exited with code 2",
    ]
    assert len(end.causes) == 2
