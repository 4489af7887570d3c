"""What runs cost and what they got over, on runs whose every second is known."""

import json
import os
import re
import shutil
import time

import pytest
from made_up_run import START, MadeUpRun, Story
from support import operate, recorded

from lsst.ctrl.bps.htcondor import analysis
from lsst.ctrl.bps.htcondor.analysis import Hours, LabelCost
from lsst.ctrl.bps.htcondor.rundir.journal.journal_file import EntryKind, append_entry

HOUR = 3600
STALE = "OSError: [Errno 116] Stale file handle: '/data/{}.fits'"


@pytest.fixture
def made(tmp_path):
    return MadeUpRun(tmp_path / "runs/run")


def stats(*given):
    return json.JSONDecoder().raw_decode(operate("stats", *given, "--json"))[0]  # Notes may follow.


def words(text):
    return " ".join(re.sub(r"</?t[dr]>", " ", text).split())


def without_slot_size(story):
    story.text = re.sub(r"\t(Cpus|Memory) = \d+\n", "", story.text)
    return story


@pytest.mark.parametrize(
    ("story", "expected"),
    [
        pytest.param(
            lambda job: job.start(1024, cpus=4, slot=8192).end(after=HOUR, cpu_seconds=1800),
            LabelCost(succeeded=Hours(1, 4, 0.5, 8)),
            id="the slot counts, and not the request",
        ),
        pytest.param(
            lambda job: without_slot_size(job.start(2048).end(1, peak=None, after=HOUR, cpu_seconds=900)),
            LabelCost(failed=Hours(1, 1, 0.25, 2)),
            id="without the slot and the monitor, the table of resources counts",
        ),
        pytest.param(
            lambda job: job.start(2048, cpus=2).review(after=HOUR, cpu_seconds=900).remove(),
            LabelCost(failed=Hours(1, 2, 0.25, 2)),
            id="a hold has no table",
        ),
        pytest.param(
            lambda job: job.start(cpus=10).die().remove(),
            LabelCost(failed=Hours(1, 1, 0, 0.1, tries_without_cpu_time=1)),
            id="a kill takes the monitor too",
        ),
        pytest.param(
            lambda job: without_slot_size(job.start().die().remove()),
            LabelCost(failed=Hours(1, 0, 0, 0.1, tries_without_cpu_time=1, tries_without_size=1)),
            id="no number of cores is guessed",
        ),
        pytest.param(
            lambda job: job.start(36864, cpus=36).evict().remove(),
            LabelCost(interrupted=Hours(1, 1, 0, 1)),
            id="an eviction is no failure",
        ),
        pytest.param(
            lambda job: job.start(),
            LabelCost(interrupted=Hours(1, tries_without_cpu_time=1, tries_without_end=1)),
            id="the end is lost",
        ),
    ],
)
def test_the_cost_of_a_try(made, story, expected):
    story(made.job("isr_0"))
    assert analysis.cost(analysis.open_run(made.write())).labels == {"isr": expected}


def test_a_running_try_and_a_wait_count_until_the_run_is_read(made):
    made.job("isr_0").start(4096, cpus=2)
    made.job("coadd_0").start().wait("OSError: stale", 2 * HOUR, after=0)
    for log in made.write(exit_code=None).glob("*.log"):
        os.utime(log, (time.time() - HOUR,) * 2)
    found = stats(made.path)
    running = found["cost"]["labels"]["isr"]["running"]
    assert [running[key] for key in ("core_hours", "gib_hours")] == pytest.approx([2, 4], abs=0.1)
    assert (running["tries_without_cpu_time"], running["tries_without_end"]) == (1, 0)
    (outage,) = found["recovery"]["troubles"]
    assert (outage["in_queue"], outage["waited_seconds"]) == (1, pytest.approx(HOUR, abs=90))


def test_stats_and_the_page_give_the_totals_of_a_campaign(made):
    made.job("isr_0").start(2048).end(after=3 * HOUR, cpu_seconds=1800)
    made.job("doomed_0").start(cpus=10).die().remove()
    other = MadeUpRun(made.path.with_name("other"))
    other.job("isr_0").start(2048).end(1, after=HOUR, cpu_seconds=1800)
    runs = made.write().parent
    shutil.copytree(other.write(), runs / "copy")
    for text in map(words, (operate("stats", runs), operate("html", runs, "-o", "/dev/stdout"))):
        text = text.replace("&gt;", ">")
        assert "isr 4.00 25 % 1.00 50 % 8.00 25 %" in text
        assert "doomed 1.00 100 % ? - 0.10 100 %" in text
        assert "(all labels) 5.00 40 % >=1.00 50 % 8.10 26 %" in text
        assert "the logs lack the CPU time of 1 try." in text
        assert "Recovery" not in text
    found = stats(runs)
    assert found["cost"]["all_labels"]["failed_share"]["core_hours"] == 0.4
    assert sorted(run["cost"]["all_labels"]["total"]["core_hours"] for run in found["runs"]) == [1, 4]
    assert "recovery" not in found
    assert analysis.cost(*map(analysis.open_run, runs.iterdir())).all_labels.total.core_hours == 5


def test_every_attempt_of_a_run_of_the_published_plugin_counts(tmp_path):
    run = recorded("peer/restarted", tmp_path)
    logs = [*run.glob("*.nodes.log"), *run.glob("backups/*/*.nodes.log")]
    starts = sum(log.read_text().count("Job executing on host") for log in logs)
    whole = analysis.cost(analysis.open_run(run)).all_labels
    assert (len(logs), whole.total.tries, whole.total.tries_without_size) == (2, starts, 0)
    assert whole.failed.tries > 0


def summaries(*given):
    keys = "kind", "subject", "jobs", "got_over", "gave_up", "ended_otherwise", "waited_seconds"
    return [
        (*(each[key] for key in keys), each["cost"]["tries"], each["cost"]["core_hours"])
        for each in stats(*given)["recovery"]["troubles"]
    ]


def test_an_outage_is_listed_once_with_what_became_of_its_jobs(made):
    def waited(name):
        return made.job(name).start().wait(STALE.format(name), 120).release(after=150).start()

    waited("isr_0").wait(STALE.format(7), 240).release(after=250).start().end()
    waited("isr_1").measure(500, "exit=1", after=360, error=STALE.format(8)).end(1, peak=None, after=0)
    waited("isr_2").review().remove()
    waited("isr_3").wait("Error: <b>busy</b>", 60).remove("via condor_rm (by user me)", after=30)
    assert summaries(made.write()) == [
        ("outage", STALE.format("isr_0"), 4, 1, 1, 2, 4 * 150 + 250, 6, 0.6),
        ("outage", "Error: <b>busy</b>", 1, 0, 0, 1, 30, 1, 0.1),
    ]
    page = operate("html", made.path, "-o", "/dev/stdout")
    assert "Outage: Error: &lt;b&gt;busy" in page
    for text in map(words, (operate("stats", made.path), page)):
        assert "Jan 02 03:06:10 to Jan 02 03:14:50" in text
        assert "4 jobs (isr 4): 1 got over it, 1 gave up, 2 failed otherwise or removed" in text
        assert "0:14:10 in all, and at most 0:06:40 for one job" in text
        assert "these troubles cost 7 tries, with 0.70 core-hours and 0.70 GiB-hours." in text


def test_hangs_and_machines(made):
    made.job("fit_0").start().hang().release(after=5).start().end()
    made.job("fit_1").start().hang().remove(after=90)
    made.job("isr_0").start(machine="sick").review().release(after=3).start().end()
    made.job("isr_1").start(machine="sick").review().release(after=3).start(machine="sick").end()
    made.job("isr_2").hold(6, 2, "Error from slot1@sick: Failed to execute").release(after=4).start().end()
    made.job("isr_3").start(machine="sick", after=2 * HOUR).review().remove()
    for name in ("isr_crash", "plain_crash"):  # Only the first label has autoRecover.
        made.job(name).start(machine="node2").die(signal=11).release().start().end()
    with open(made.path / "submit/isr.sub", "a") as submit_file:
        submit_file.write("My.bps_knows_outages = true\n")
    since = int(START.timestamp())
    counts = ("jobs", "failures", "jobs_elsewhere", "failures_elsewhere", "succeeded_elsewhere")
    entry = {"machine": "sick", "since": since, "until": since + HOUR, "example": "isr_0"}
    append_entry(made.write(), EntryKind.SHUT_OUT, entry | dict.fromkeys(counts, 3))
    assert summaries(made.path) == [
        ("hang", "fit", 2, 1, 1, 0, 95, 2, 4),
        ("shut_out", "sick", 3, 3, 0, 0, 10, 3, 0.2),
        ("sent_elsewhere", None, 3, 3, 0, 0, 7, 3, 0.2),
    ]
    assert stats(made.path)["recovery"]["cost"]["core_hours"] == 4.3


def test_copies_that_were_both_restarted_share_their_first_outage(made):
    made.job("isr_0").start().wait("OSError: stale", 60).remove(after=60)
    copy = shutil.copytree(made.write(), made.path.with_name("copy"))
    for cluster, run in {10: copy, 20: made.path}.items():
        (run / "backups/001").mkdir(parents=True)
        (run / made.log.name).rename(run / "backups/001" / made.log.name)
        again = Story(cluster + 1, "isr_0").start().wait("OSError: stale", 60).release(after=60).start().end()
        (run / made.log.name).write_text(again.text)
        with open(run / "made.dag.dagman.log", "a") as log:
            log.write(Story(cluster, "").start().end().text)
        (run / "made.info.json").write_text(json.dumps({"nowhere": {f"{cluster}.0": {}}}))
    assert summaries(made.path.parent) == [("outage", "OSError: stale", 1, 1, 0, 0, 180, 3, 0.3)]


def test_recovery_says_nothing_about_memory(made):
    story = made.job("isr_0").start(4096).wait("OSError: stale", 60).release().start(4096).hang().release()
    story.start(4096).review().release().start(4096).end(peak=200)
    found = stats(made.write(0), "--advise")
    isr = found["labels"]["isr"]
    assert [isr[key] for key in ("attempts", "out_of_memory_jobs", "unmeasured_tries")] == [4, 0, 0]
    assert (isr["peak_memory_mib"]["max"], found["advice"]["isr"]["request_memory_mib"]) == (200, 256)
    assert isr["lost_core_hours"] == found["cost"]["labels"]["isr"]["failed"]["core_hours"] == 2.2


def test_a_bad_option_is_refused_before_any_run_is_read(tmp_path):
    assert "--percentile must be above 0" in operate("stats", tmp_path / "none", "--percentile", "0", code=2)
