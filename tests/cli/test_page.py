"""What the page shows, and the rarer branches of its templates, which no type checker reads."""

import datetime
import html
import re

import pytest
from made_up_run import START, MadeUpRun
from support import DATA, operate

from lsst.ctrl.bps.htcondor.cli.html.since_option import parse_since
from lsst.ctrl.bps.htcondor.learning.decisions import Decision, Reason, append_decision
from lsst.ctrl.bps.htcondor.memory.learning_plan import LearningLabel, LearningPlan


def many_labels(run):
    for index in range(201):
        run.job(f"label{index}").start().end()
    run.write(0)


def many_causes(run):
    for code in range(1, 23):
        run.job(f"isr_{code}").start().end(code)
    run.write()


def many_learned_labels(run):
    labels = [f"label{index}" for index in range(13)]
    for label in labels:
        run.waiting(label)
        append_decision(run.path, Decision(label, 1024, 4096, Reason.MEASURED, 1000, 9, 0, 0))
    learning = LearningLabel("x.learned", True, 4096, {}, 2.0, 20000, 3, True)
    (run.write() / "learning.json").write_text(LearningPlan(60, dict.fromkeys(labels, learning)).as_text())


def lost_dagman_log(run):
    run.job("isr").start().end()
    (run.write() / "made.dag.dagman.log").unlink()


def not_submitted(run):
    run.waiting("isr")
    for path in run.write().glob("made.*"):
        if path.name != "made.dag":
            path.unlink()


@pytest.mark.parametrize(
    ("write", "sentences"),
    [
        (many_labels, ["Only the first 200 of 201 labels are shown.", "500 / 500 of 1,024 MiB"]),
        (many_causes, ["2 other causes have 2 jobs."]),
        (many_learned_labels, ["Only the 12 labels where", "4096 as configured<br>1024 at"]),
        (lost_dagman_log, ["The log of the DAGMan job is lost"]),
        (not_submitted, ["The run has not begun.", "No job has started.", "memory has been measured."]),
    ],
)
@pytest.mark.parametrize("given", ["run", "."], ids=["alone", "with overview"])
def test_the_page_says_what_it_lacks(tmp_path, write, sentences, given):
    write(MadeUpRun(tmp_path / "run"))
    page = operate("html", tmp_path / given, "-o", "/dev/stdout")
    assert [sentence for sentence in sentences if sentence not in page] == []


def test_an_overview_of_no_runs_has_a_limited_number_of_notes(tmp_path):
    page = operate("html", *(tmp_path / f"gone{index}" for index in range(53)), "-o", "/dev/stdout", code=1)
    assert "No run could be read." in page
    assert "3 more notes are left out." in page


def test_a_path_brings_no_control_code_or_markup_into_the_page(tmp_path):
    run = MadeUpRun(tmp_path / "\x1b[2J\x07<b>{{7*7}}")
    run.job("isr").start().end()
    assert "/\ufffd&lt;b&gt;{{7*7}}, as of" in operate("html", run.write(0), "-o", "/dev/stdout")


def markup_of(*words):
    """Return the first section of a page, without the style sheet."""
    return operate("html", *words, "-o", "/dev/stdout").partition("</style>")[2].partition("</section>")[0]


def text_of(markup):
    without_titles = re.sub(r"<title>.*?</title>", "", markup)
    return " ".join(html.unescape(re.sub(r"<.*?>", " ", without_titles)).split())


@pytest.mark.parametrize(
    ("text", "now", "expected"),
    [
        ("8h", "2026-03-04T10:00+01:00", "2026-03-04T02:00+01:00"),
        ("90m", "2026-03-04T10:00+01:00", "2026-03-04T08:30+01:00"),
        ("1.5d", "2026-03-04T10:00+01:00", "2026-03-02T22:00+01:00"),
        ("08:00", "2026-03-04T10:00+01:00", "2026-03-04T08:00+01:00"),
        ("8:00", "2026-03-04T07:59+01:00", "2026-03-03T08:00+01:00"),
        ("23:30Z", "2026-03-04T00:10+01:00", "2026-03-02T23:30Z"),
        ("08:00", "2026-03-29T07:00+02:00", "2026-03-28T08:00+01:00"),
        ("02:30", "2026-10-25T02:10+01:00", "2026-10-25T02:30+02:00"),
        ("02:30", "2026-10-25T02:40+01:00", "2026-10-25T02:30+01:00"),
        ("2026-03-01", "2026-03-04T10:00+01:00", "2026-03-01T00:00+01:00"),
        ("2026-03-01 08:00", "2026-03-04T10:00+01:00", "2026-03-01T08:00+01:00"),
        ("2026-03-01T08:00-07:00", "2026-03-04T10:00+01:00", "2026-03-01T15:00Z"),
    ],
)
def test_the_forms_of_since(zone, text, now, expected):
    zone("Europe/Paris")
    now, expected = (datetime.datetime.fromisoformat(each).timestamp() for each in (now, expected))
    assert parse_since(text, now) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *(
            (text, "is not a time. Give a duration")
            for text in ("", "8", "-8h", "8 hours", "25:00", "2026-02-30")
        ),
        ("2999-01-01", "is in the future"),
        ("9" * 400 + "d", "is before 1970"),
    ],
)
def test_a_bad_since_is_refused_before_any_run_is_read(tmp_path, text, message):
    assert message in operate("html", "./nothing", "--since", text, "-o", tmp_path / "page.html", code=2)
    assert not list(tmp_path.iterdir())


def campaign(directory, runs, jobs=1):
    """Write runs in which a bug was retried, an outage was waited out, and one job has failed since."""
    for number in range(runs):
        run = MadeUpRun(directory / f"run{number}")
        for index in range(jobs):
            run.job(f"isr_{index}").start().end(1)
            run.again(f"isr_{index}", 1100).start().end()
        run.job("flat").start().wait("OSError: Stale file handle", 60).release(after=60).start().end()
        run.job("coadd", "KeyError: 7\n").start().end(2, after=2000)
        run.journal(1000 + number, "retry", "ben", jobs=[f"isr_{n}" for n in range(jobs)], begun=True)
        run.journal(1000 + number, "done", "ben")
        run.write()
    return directory


def test_one_command_on_many_runs_is_one_mark_and_one_row(tmp_path):
    markup = markup_of(campaign(tmp_path, 53))
    text = text_of(markup)
    assert "2 Jan 02 03:16:40 to 03:17:32 ben Retried 53 jobs (isr_0) 53 runs" in text
    assert (text.count("Retried"), text.count("Submitted"), text.count("Outage that hit 53 jobs")) == (
        1,
        1,
        1,
    )
    assert (markup.count("<path"), markup.count('<rect class="outage"')) == (2 * 3, 3)  # In three panels.
    assert "Running (0 now) 53 0 Failed (53 now) 106 0 Succeeded (106 now)" in text
    failed = re.search(r'<polyline class="failed" points="(.*?)"', markup)[1]
    heights = [float(point.split(",")[1]) for point in failed.split()]
    assert (heights[0], heights[2], heights[-3], heights[-1]) == (100, 0, 100, 0)  # It falls at the retry.
    assert markup.index("<h2>Causes") < markup.index("<h2>Runs")
    assert re.search(r"<dt>Runs</dt>\s*<dd>\s*<details><summary>53 runs", markup)
    assert "New since" not in text


def test_the_page_does_not_grow_with_the_jobs(tmp_path):
    small, large = (len(markup_of(campaign(tmp_path / str(jobs), 2, jobs))) for jobs in (10, 1000))
    assert large < 1.03 * small


@pytest.mark.parametrize("given", ["run0", "."], ids=["alone", "overview"])
def test_the_handover(tmp_path, given):
    since = START + datetime.timedelta(seconds=900)
    text = text_of(markup_of(campaign(tmp_path, 1) / given, "--since", since.isoformat()))
    new = text[text.index("New since 2026-01-02 03:15") : text.index("The course of")]
    assert (
        "Runs 0 submitted; 0 ended Jobs 1 succeeded; 1 failed Causes New, with 1 job. Exited with code 2"
        in new
    )
    assert re.search(r"Cause \d{6} 2 Jan 02 03:16:40 ben Retried 1 job", new)
    assert ("Outage" in new, "Outage that hit 1 job: OSError: Stale" in text) == (False, True)


def test_what_was_done_alike_just_before_is_not_new(tmp_path):
    since = START + datetime.timedelta(seconds=1003)
    new, rest = text_of(markup_of(campaign(tmp_path, 5), "--since", since.isoformat())).split(
        "The course of"
    )[:2]
    assert re.findall(r"(\d) Jan 02 ([\d:]+)[ to\d:]* ben Retried (\d) jobs", new) == [("3", "03:16:43", "2")]
    assert "2 Jan 02 03:16:40 to 03:16:42 ben Retried 3 jobs" in rest


def test_the_logs_and_the_journal_are_shown_in_the_readers_zone(zone):
    zone("Asia/Tokyo")
    text = text_of(markup_of(DATA / "format6_changed"))  # It was recorded in UTC.
    assert "Times are in JST (UTC+09:00)." in text
    assert "Jan 01 01:59:01 daemon Tuned tuned: memory 200 MiB, cpus 2, priority 3, max running 1" in text
    assert "Jan 01 01:58:58 daemon Retried 1 job (isr_0)" in text
    assert "1 Jan 01 01:58:31 operator Submitted" in text


def test_a_note_stays_text_and_damage_to_the_journal_is_said(tmp_path):
    run = MadeUpRun(tmp_path / "run")
    run.job("isr").start().end(1)
    run.journal(200, "skip", "<i>", jobs=["isr"], run_dependants=True, note="<script>{0}\x1b")
    run.journal(201, "pause", time="yesterday")
    run.journal(202, "from_a_later_release")
    markup = markup_of(run.write().parent)
    assert not re.search("<script|<i>|\x1b", markup)
    assert "<i> Skipped 1 job (isr), and let the dependants run <script>{0}" in text_of(markup)
    assert "as 2 lines of journal.jsonl cannot be read in 1 run (made)." in markup
    (run.path / "journal.jsonl").unlink()
    (run.path / "journal.jsonl").mkdir()
    assert "journal.jsonl cannot be opened in 1 run (made)." in markup_of(tmp_path)


def test_what_is_dealt_with_is_apart_and_not_red(tmp_path):
    rescued = MadeUpRun(tmp_path / "rescued")
    rescued.job("isr").start().end(1)
    rescued.journal(200, "rescue", by="/elsewhere", submitted=True)
    markup = markup_of(rescued.write().parent)
    assert "Causes All causes are dealt with. Causes that are dealt with 1 job" in text_of(markup)
    red = re.findall(r'<(\w+) class="(?:state )?failed"', markup)
    assert red == ["polyline", "span"]  # The chart's line, and its caption.

    other = MadeUpRun(tmp_path / "unrescued")
    other.job("isr").start().end(2)
    markup = markup_of(other.write().parent)
    assert re.findall(r'<article class="(\w+)"', markup) == ["failed", "dealt_with"]
    assert re.findall(r'"state (\w+)">FAILED', markup) == ["failed", "dealt_with"]


def test_how_each_cause_has_grown(tmp_path):
    run = MadeUpRun(tmp_path / "run")
    run.job("isr_skipped").start().end(1)
    run.journal(200, "skip", jobs=["isr_skipped"], run_dependants=False)
    run.job("isr_later").start().end(1, after=900)
    run.job("flat").start().end(2)
    run.again("flat", 700).start().end(2)
    run.job("bias").start().hold(1, 0, "via condor_hold (by user me)", after=900)
    run.job("dark").start().wait("OSError: Stale file handle", 3600)
    run.job("idle")
    since = START + datetime.timedelta(seconds=500)
    markup = markup_of(run.write(None), "--since", since.isoformat()).partition("The course of")[0]
    assert sorted(re.findall(r'<dd><b class="state failed">(.*?)</b> (\w+)', markup)) == [
        ("Grown by 1 job, from 1.", "Exited"),
        ("In trouble again, with 1 job.", "Exited"),
        ("New, with 1 job.", "Held"),
    ]
    assert "Outage that hit 1 job, 1 of them still waiting" in markup  # It began before, and is not over.
