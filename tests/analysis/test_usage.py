"""The figures of `usage`, and the advice that follows from them. No daemon is there."""

import builtins
import json
import os
import re

import pytest
from made_up_run import MadeUpRun
from support import operate, recorded

from lsst.ctrl.bps.htcondor import analysis
from lsst.ctrl.bps.htcondor.analysis import LabelUsage, Spread


@pytest.fixture
def made(tmp_path):
    return MadeUpRun(tmp_path / "run")


def advice(made):
    found = json.loads(operate("stats", made.write(), "--advise", "--json"))["advice"]
    return {
        label: (each["request_memory_mib"], each["at_least"], each["reason"]) for label, each in found.items()
    }


def test_figures(made):
    made.job("isr_0").start(after=10).end(peak=300, after=100, cpu_seconds=50)
    made.job("isr_1").start(after=30).die().release().start(2048, after=20).end(
        peak=1500, after=200, cpu_seconds=200
    )
    made.job("isr_2").start(after=40).evict().start(after=50).end(1)
    made.waiting("coadd", after=["isr_2"])
    assert dict(analysis.usage(analysis.open_run(made.write()))) == {
        "isr": LabelUsage(
            jobs=3,
            tries=5,
            jobs_without_log=0,
            queue_seconds=Spread(5, 30, 50, 50),
            run_seconds=Spread(2, 150, 200, 200),
            cpu_efficiency=Spread(2, 0.75, 1, 1),
            peak_memory_mib=Spread(2, 900, 1500, 1500),
            request_memory_mib=Spread(3, 1024, 1024, 1024),
            out_of_memory_jobs=1,
            lost_core_hours=round((360 + 100 + 100) / 3600, 4),
            sampled_memory_mib=Spread(1, 10, 10, 10),  # Of the eviction.
            unmeasured_tries=1,  # The kill took the monitor too.
        ),
        "coadd": LabelUsage(1, 0, 0, None, None, None, None, None, 0, 0, None, 0),
    }


def test_stats_tells_peaks_from_lower_bounds(made):
    made.job("measured").start().end(peak=300, sample=8)
    made.job("sampled").start().end(peak=None, sample=166)
    made.job("partly_0").start().end(peak=300)
    made.job("partly_1").start().end(peak=None, sample=700)
    made.job("killed").start(512).die().remove()
    path = made.write()
    text = operate("stats", path)
    table = text.partition("What it cost")[0]
    cells = {words[0]: words[6] for words in map(str.split, table.splitlines()) if len(words) == 9}
    assert [cells[label] for label in ("measured", "sampled", "partly", "killed")] == [
        "300/300/300",
        ">=166/166/166",
        "300/300/300+",
        "killed",
    ]
    assert "did not measure the memory of 3 tries: sampled 1, partly 1, killed 1." in text
    assert "A >= marks the pool's sample." in " ".join(text.split())
    highest = {
        label: [each[key] and each[key]["max"] for key in ("peak_memory_mib", "sampled_memory_mib")]
        for label, each in json.loads(operate("stats", path, "--json"))["labels"].items()
    }
    assert highest == {
        "measured": [300, None],
        "sampled": [None, 166],
        "partly": [300, 700],
        "killed": [None, None],
    }
    operate("html", path, "-o", path / "page.html")
    bars = re.findall(r"<small>(.*) of 1,024 MiB", (path / "page.html").read_text())
    assert bars == ["300 / 300", "300 / 300+"]


@pytest.mark.parametrize(
    ("story", "core_seconds"),
    [
        (lambda job: job.start().end(1), 100),
        (lambda job: job.start().fail_and_requeue().start().end(1), 200),
        (lambda job: job.start(cpus=8).die().remove(), 8 * 360),  # A hold does not state the request.
        (lambda job: job.start(cpus=4).fail_and_requeue().start().end(), 4 * 100),
        (lambda job: job.start().evict().remove(), 100),
        (lambda job: job.start(), 0),
    ],
)
def test_every_try_that_ended_without_success_is_lost(made, story, core_seconds):
    story(made.job("isr_0"))
    lost = analysis.usage(analysis.open_run(made.write()))["isr"].lost_core_hours
    assert lost == round(core_seconds / 3600, 4)


def test_a_crash_is_no_evidence_of_a_need_for_memory(made):
    made.job("isr_crash").start(4096).die(signal=11).release().start(8192).end(peak=400)
    for index in range(999):
        made.job(f"isr_{index}").start(4096).end(peak=500)
    story = made.job("both").start(128).die().release()
    story.start(256).die(signal=6).release().start(512).die(signal=11).release().start(1024).end(peak=100)
    assert advice(made) == {
        "isr": (640, False, "the peak of 1,000 jobs was 500 MiB"),
        "both": (256, False, "a job was killed at 128 MiB, and then succeeded with more"),
    }


def test_small_labels_get_advice(made):
    made.job("grew").start(1024).die().release().start(2048).end(peak=1600)
    made.job("never").start(4096).die().remove()
    made.job("pair_0").start(4096).end(peak=1000)
    made.job("pair_1").start(4096).end(peak=900)
    made.job("brief").start(4096).end(peak=5, after=1)
    made.job("half_0").start(4096).end(peak=1000)
    made.waiting("half_1")
    assert advice(made) == {
        "grew": (1920, False, "the peak of 1 job was 1600 MiB"),
        "never": (8192, True, "a job was killed at 4096 MiB; 1 job never had enough, so this may be too low"),
        "pair": (1216, False, "the peak of 2 jobs was 1000 MiB"),
        "brief": (64, False, "the peak of 1 job was 5 MiB"),
        "half": (
            None,
            False,
            "too little data, as the memory of only 1 of its 2 jobs was measured, and 2 are needed",
        ),
    }


@pytest.mark.parametrize(("fault", "words"), [("missing", "is missing"), ("directory", "cannot be read")])
def test_stats_says_what_it_lacks(tmp_path, fault, words):
    run = recorded("peer/all_succeeded", tmp_path)
    (log,) = run.glob("*.nodes.log")
    whole = analysis.usage(analysis.open_run(run))
    log.unlink()
    if fault == "directory":
        log.mkdir()
    assert analysis.usage(analysis.open_run(run)) == whole  # From the jobs' own logs.

    for path in run.glob("jobs/isr/**/*.log"):
        path.unlink()
    isr = analysis.usage(analysis.open_run(run))["isr"]
    assert (isr.jobs_without_log, isr.tries) == (whole["isr"].jobs, 0)
    text = operate("stats", run)
    assert f"leave out {isr.jobs} jobs whose events are lost or cannot be read: isr {isr.jobs}." in text
    assert f"{log} {words}" in text
    assert ["isr", str(isr.jobs), "?"] in [line.split()[:3] for line in text.splitlines()]


def test_a_lost_log_of_an_earlier_attempt_is_named(tmp_path):
    run = recorded("peer/restarted", tmp_path)
    (log,) = run.glob("backups/001/*.nodes.log")
    log.unlink()
    assert [warning.partition(". ")[0] for warning in analysis.open_run(run).warnings] == [
        f"{log} is missing"
    ]


@pytest.mark.parametrize(
    "words", [["why"], ["stats", "--advise"], ["html", "-o", os.devnull]], ids=lambda w: w[0]
)
def test_a_command_reads_each_log_once(made, monkeypatch, words):
    for index in range(50):
        made.job(f"isr_{index}", "KeyError: 1\n").start().fail_and_requeue().start().end(1)
    made.write()
    real_open, ends = builtins.open, []

    def open_and_count(path, mode="r", **options):
        stream = real_open(path, mode, **options)
        if str(path) == str(made.log):
            read = stream.read
            stream.read = lambda size: ends.append(len(data := read(size))) or data
        return stream

    monkeypatch.setattr(builtins, "open", open_and_count)
    operate(words[0], made.path, *words[1:])
    assert made.log.stat().st_size <= sum(ends) < 1.2 * made.log.stat().st_size  # Its end is read again.
