"""The course of runs, what people did to them, and what is new: the figures behind the page."""

import pytest
from made_up_run import START, MadeUpRun, Story
from support import DATA

from lsst.ctrl.bps.htcondor.analysis import diagnose, open_run
from lsst.ctrl.bps.htcondor.analysis.figures.actions import Action, Verb, actions_on, by_command
from lsst.ctrl.bps.htcondor.analysis.figures.course import JobSteps, Stage, course
from lsst.ctrl.bps.htcondor.analysis.figures.news import news
from lsst.ctrl.bps.htcondor.analysis.figures.troubles import troubles

ZERO = START.timestamp()
DONE, TAKEN_BACK = {"change": "done"}, {"change": "taken_back"}
RETRY = {"change": "retry", "jobs": ["isr"], "begun": True}
SKIP = {"change": "skip", "jobs": ["isr"], "run_dependants": False, "begun": True}
STALE = "OSError: Stale file handle"


@pytest.fixture
def made(tmp_path):
    return MadeUpRun(tmp_path / "run")


def steps_of(run):
    """Return the stages in which a run's only job stayed for any time."""
    steps = JobSteps(run, actions_on(run).listed).of(run.jobs[0])
    return {time - ZERO: stage for time, stage in steps}


@pytest.mark.parametrize(
    ("story", "is_live", "expected"),
    [
        (lambda job: job, True, {0: "waiting"}),
        (lambda job: job.start(), True, {0: "waiting", 10: "running"}),
        (lambda job: job.start().end(), False, {0: "waiting", 10: "running", 110: "succeeded"}),
        (lambda job: job.start().end(1), True, {0: "waiting", 10: "running", 110: "failed"}),
        (lambda job: job.start().evict(), True, {0: "waiting", 10: "running", 110: "waiting"}),
        (
            lambda job: job.start().fail_and_requeue().start().end(),
            False,
            {0: "waiting", 10: "running", 110: "waiting", 120: "running", 220: "succeeded"},
        ),
        (
            lambda job: job.start().die().remove(after=5),
            False,
            {0: "waiting", 10: "running", 370: "waiting", 375: "failed"},
        ),
        (lambda job: job.remove("via condor_rm (by user me)", after=5), False, {0: "waiting", 5: "outside"}),
    ],
)
def test_the_stages_of_a_job(made, story, is_live, expected):
    story(made.job("isr"))
    assert steps_of(open_run(made.write(None if is_live else 1))) == expected


@pytest.mark.parametrize(
    ("lines", "cleared"),
    [([(200, RETRY), (201, DONE)], 200), ([(200, RETRY), (201, TAKEN_BACK)], 500), ([], 500)],
)
def test_a_job_stands_failed_until_it_is_retried(made, lines, cleared):
    made.job("isr").start().end(1)
    made.again("isr", 500).start().end()
    for seconds, line in lines:
        made.journal(seconds, **line)
    expected = {0: "waiting", 10: "running", 110: "failed", cleared: "outside"}
    assert steps_of(open_run(made.write(0))) == expected | {500: "waiting", 510: "running", 610: "succeeded"}


def test_a_rescue_deals_with_a_failure_from_its_time_on(made):
    made.job("isr").start().end(1)
    made.journal(150, "rescue", by="/given/up", submitted=False)
    made.journal(200, "rescue", by="/the/rescue", submitted=False)
    made.journal(210, "rescue", by="/the/rescue", submitted=True)
    run = open_run(made.write())
    assert steps_of(run) == {0: "waiting", 10: "running", 110: "failed", 210: "dealt_with"}
    assert [each.verb for each in actions_on(run).listed] == ["submit", "rescue"]


@pytest.mark.parametrize("path", sorted(each.parent for each in DATA.rglob("*.info.json")), ids=str)
def test_the_course_of_a_recorded_run_ends_with_the_counts_of_its_report(path):
    run = open_run(path)
    found = course({run: actions_on(run)})
    last = {stage: sum(changes.values()) for stage, changes in found.changes.items()}
    totals = {state.name: count for state, count in run.totals().items()}
    ended = last[Stage.SUCCEEDED] + last[Stage.FAILED] + last[Stage.DEALT_WITH]
    assert ended + found.without_time == totals.get("SUCCEEDED", 0) + totals.get("FAILED", 0)
    assert last[Stage.SUCCEEDED] == totals.get("SUCCEEDED", 0)
    assert last[Stage.WAITING] + last[Stage.RUNNING] == sum(job.is_in_queue for job in run.jobs)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("peer/restarted", [("submit", "daemon"), ("restart", "")]),
        *(
            (name, [("submit", "operator"), ("retry", "daemon"), ("skip", "daemon"), ("tune", "daemon")])
            for name in ("format2_changed", "format6_changed")
        ),
    ],
)
def test_the_actions_on_a_recorded_run(name, expected):
    found = actions_on(open_run(DATA / name))
    assert [(each.verb, each.user) for each in found.listed] == expected
    assert not any(each.is_unfinished for each in found.listed)
    assert found.listed[-1].time < found.end < found.listed[0].time + 300


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([SKIP, DONE], [("skip", False)]),
        ([SKIP], [("skip", True)]),
        ([SKIP, TAKEN_BACK, RETRY, DONE], [("retry", False)]),
        ([SKIP, {"change": "pause"}, TAKEN_BACK], [("pause", False)]),
        ([SKIP, DONE, RETRY | {"jobs": 7}, TAKEN_BACK], [("skip", False)]),
        ([{"change": "retry_running", "jobs": ["isr"], "earlier_tries": {}}], [("retry_running", False)]),
        ([{"change": "rescue", "of": "/first", "attempt": "1.0"}, {"change": "learn"}], []),
    ],
)
def test_which_lines_of_the_journal_are_actions(made, lines, expected):
    for seconds, line in enumerate(lines, 1):
        made.journal(seconds, **line)
    _, *listed = actions_on(open_run(made.write())).listed
    assert [(each.verb, each.is_unfinished) for each in listed] == expected


@pytest.mark.parametrize(("retried_at", "third"), [(50, "restart"), (300, "retry")])
def test_a_cancel_and_a_restart_are_read_from_the_log(made, retried_at, third):
    made.journal(retried_at, **RETRY)
    first = Story(1, "").start().remove("Cancelled through bps (by user ben)", after=90)
    (made.write() / "made.dag.dagman.log").write_text(first.text + Story(9, "", at=301).start().text)
    listed = [
        (each.verb, each.user) for each in actions_on(open_run(made.path)).listed if each.time > ZERO + 50
    ]
    assert listed == [("cancel", "ben"), (third, "" if third == "restart" else "ana")]


@pytest.mark.parametrize(
    ("actions", "commands"),
    [
        ("a0 b1 c200 d400", ["abcd"]),
        ("a0 b301", ["a", "b"]),
        ("a0 b1 a60 b61", ["ab", "ab"]),
        ("a0 b60 a61 c62", ["a", "bac"]),
        ("a0 a0", ["a", "a"]),
        ("a0 B1 c2", ["ac", "b"]),
    ],
)
def test_which_actions_are_one_command(tmp_path, actions, commands):
    """Each word is a run and a time. In capitals, it is another user's."""
    runs = {name: open_run(MadeUpRun(tmp_path / name).write()) for name in "abcd"}
    given = [
        Action(Verb.PAUSE, str(word.isupper()), runs[word[0].lower()], int(word[1:]))
        for word in actions.split()
    ]
    assert ["".join(each.run.path.name for each in command) for command in by_command(given)] == commands


def test_an_error_that_comes_back_later_is_another_outage(made):
    made.job("isr_0").start().wait(STALE, 3600).release(after=3600).start().wait(
        STALE, 9
    ).release().start().end()
    made.job("isr_1").start(after=9000).wait(STALE, 60)
    found = troubles(open_run(made.write(None)))
    assert len(found.listed) == 1
    outages = [(each.first - ZERO, each.last - ZERO, each.jobs, each.waiting) for each in found.outages]
    assert outages == [(370, 4340, 1, 0), (9360, 9360, 1, 1)]


def test_what_is_new(made):
    for name, seconds, code in [("old", 100, 0), ("new", 900, 0), ("stale", 100, 2), ("fresh", 900, 3)]:
        made.job(name).start().end(code, after=seconds)
    made.job("grown_0").start().end(4, after=100)
    made.job("grown_1").start().end(4, after=900)
    for name, seconds, code in [("cured", 600, 0), ("again", 100, 5)]:
        made.job(name).start().end(5, after=seconds)
        made.again(name, 700).start().end(code)
    run = open_run(made.write())
    found = news({run: diagnose(run)}, {run: actions_on(run)}, ZERO + 500)
    assert (found.succeeded, found.failed) == (2, {Stage.FAILED: 3, Stage.SUCCEEDED: 1})
    causes = {
        each.cause.largest.exit_code: (each.jobs, each.again, each.cause.count) for each in found.causes
    }
    assert causes == {3: (1, 0, 1), 4: (1, 0, 2), 5: (1, 1, 1)}


@pytest.mark.parametrize(("since", "submitted", "ended"), [(0, 1, 1), (1, 0, 1), (110, 0, 1), (111, 0, 0)])
def test_which_runs_are_new(made, since, submitted, ended):
    run = open_run(made.write())
    found = news({run: diagnose(run)}, {run: actions_on(run)}, ZERO + since)
    assert (len(found.submitted), len(found.ended)) == (submitted, ended)


@pytest.mark.parametrize(
    ("story", "expected"),
    [
        (lambda job: job.start().end(1), {110: "failed", 200: "dealt_with"}),
        (
            lambda job: job.start().remove("via condor_rm (by user me)", after=90),
            {100: "outside", 200: "dealt_with"},
        ),
        (lambda job: job.start().remove("Skipped (by user me)", after=192), {202: "dealt_with"}),
    ],
)
def test_a_skip_deals_with_a_job_from_its_time_on(made, story, expected):
    story(made.job("isr"))
    made.journal(200, **SKIP)
    made.journal(205, **DONE)
    assert steps_of(open_run(made.write())) == {0: "waiting", 10: "running"} | expected
