"""Jobs that have not failed, and are slow, keep failing or keep being evicted. No daemon is there."""

import dataclasses
import json
import math
import random
import statistics

import pytest
from made_up_run import MadeUpRun
from support import operate

from lsst.ctrl.bps.htcondor import analysis
from lsst.ctrl.bps.htcondor.analysis.causes import live_rules, live_trouble
from lsst.ctrl.bps.htcondor.analysis.causes.live_rules import UsualTimes
from lsst.ctrl.bps.htcondor.rundir.events.events import Hold
from lsst.ctrl.bps.htcondor.rundir.events.job_records import Outcome, Try
from lsst.ctrl.bps.htcondor.supervisor.notices.live_causes import is_failure

OUTCOMES = {
    "f": Outcome.FAILED,
    "m": Outcome.OUT_OF_MEMORY,
    "h": Outcome.HUNG,
    "w": Outcome.PASSING_FAULT,
    "e": Outcome.INTERRUPTED,
    "p": Outcome.INTERRUPTED,  # A person has held it.
    "r": Outcome.RUNNING,
}


def tries(letters):
    return [
        Try(7, 0, 0, "", None, outcome=OUTCOMES[each], hold=Hold(1, 0, "") if each == "p" else None)
        for each in letters
    ]


@pytest.mark.parametrize(
    ("seconds", "outlasting", "size", "limit"),
    [
        ([10], 1, 1, math.inf),
        ([1] * 5, 1, 1, 120),
        ([0] * 2, 1, 1, 190),
        ([100] * 4, 1, 1, 2000),  # A few jobs may all be of a quick kind,
        ([100] * 100, 1, 1, 1700),
        ([100] * 3000, 1, 1, 401),  # and many hardly are.
        ([100] * 25, 1, 10, 20_000),  # It has more quanta,
        ([100] * 25, 1, 0.1, 2000),  # or fewer, which need not make it quicker.
        ([100] * 25, 2, 1, 4760),  # Two are more likely a slower kind of job,
        ([100] * 5, 500, 1, 43_200),  # and even many are named in the end.
        ([10_000] * 5, 500, 1, 100_000),
        ([10, 30, 90, 290, 990], 1, 1, 99_000),  # The times vary widely.
        ([10] * 700 + [1000] * 300, 1, 1, 4030),  # Two kinds of job are no wide tail,
        ([100] * 999 + [5000], 1, 1, 20_150),  # and neither is one outlier.
    ],
)
def test_when_a_try_is_slow(seconds, outlasting, size, limit):
    assert live_rules.slow_after(UsualTimes.of(seconds), outlasting, size) == pytest.approx(limit)


def two_kinds(share, ratio):
    return lambda rng: rng.lognormvariate(0, 0.2) * (ratio if rng.random() < share else 1)


SHAPES = {
    "narrow": lambda rng: rng.lognormvariate(0, 0.3),
    "wide": lambda rng: rng.lognormvariate(0, 1),
    "very wide": lambda rng: rng.lognormvariate(0, 2),
    "heavy tail": lambda rng: rng.paretovariate(1.5),
    "30 % take 50 times as long": two_kinds(0.3, 50),
    "10 % take 10 times as long": two_kinds(0.1, 10),
}


def labels(shape, size, usual):
    """Return the sorted times of the jobs of many labels."""
    rng = random.Random(0)
    return [sorted(usual * SHAPES[shape](rng) for _ in range(size)) for _ in range(400)]


@pytest.mark.parametrize("size", [5, 10, 20, 100])
@pytest.mark.parametrize("shape", SHAPES)
def test_healthy_labels_seldom_raise_an_alarm(shape, size):
    def has_alarm(seconds):
        """Look just before each job ends. They start together, so only the quicker ones have ended."""
        # Nothing tells a lone job of a much slower kind from one that hangs, so that is to be named.
        is_alone = seconds[-1] > 20 * statistics.median_low(seconds[:-1])
        return any(
            seconds[ended] > live_rules.slow_after(UsualTimes.of(seconds[:ended]), size - ended)
            for ended in range(1, size - is_alone)
        )

    assert statistics.mean(map(has_alarm, labels(shape, size, usual=300))) < 0.05


@pytest.mark.parametrize(
    ("size", "usual", "minutes"), [(5, 2, 3), (10, 3, 3), (20, 5, 3), (10, 300, 110), (100, 300, 90)]
)
def test_a_hung_job_is_named_in_time(size, usual, minutes):
    limits = [live_rules.slow_after(UsualTimes.of(each), 1) for each in labels("narrow", size, usual)]
    assert statistics.median(limits) < 60 * minutes


@pytest.mark.parametrize(
    ("letters", "failures", "evictions"),
    [
        ("ffr", [], []),
        ("fefhr", [0, 2, 3], [1]),
        ("mmffr", [], []),
        ("mmmfr", [0, 1, 2], []),
        ("mmmfffm", [0, 1, 2, 6], []),
        ("wwwwfr", [], []),
        ("pepee", [], [1, 3]),  # The last was asked for.
    ],
)
def test_which_tries_count(letters, failures, evictions):
    assert live_rules.repeated_failures(tries(letters)) == failures
    assert live_rules.evictions(tries(letters), {("7.0", 4), ("8.0", 1)}) == evictions


@pytest.mark.parametrize(
    ("successes", "evictions", "queued", "limit"),
    [
        (0, 0, 5000, 3),
        (2, 1, 4, 3),
        (1000, 5, 1000, 3),
        (950, 51, 1000, 4),
        (700, 301, 100, 8),
        (10, 90, 9, 10),
    ],
)
def test_how_many_evictions_are_bad_luck(successes, evictions, queued, limit):
    assert live_rules.too_many_evictions(successes, evictions, queued) == limit


@pytest.fixture
def made(tmp_path):
    return MadeUpRun(tmp_path / "run")


def causes(made, exit_code=None):
    found = analysis.diagnose(analysis.open_run(made.write(exit_code)), ask_pool=False).causes
    return {(cause.kind, *(job.name for job in cause.jobs)): cause for cause in found}


def add_quick_jobs(made, label):
    for index in range(5):
        made.job(f"{label}_{index}").start().end(after=5)


def test_a_slow_job_is_judged_by_its_quanta_and_its_time_at_work(made):
    for label in ("hung", "large", "frozen", "thawed"):
        add_quick_jobs(made, label)
    made.job("hung_5").start(machine="node7")
    made.job("large_5").start()
    made.nodes += 'VARS large_5 APPEND My.bps_job_quanta="\\"isr:40;calibrate:40\\""\n'
    made.job("frozen_5").start().event("010", "Job was suspended.", after=500)
    made.job("thawed_5").start().event("010", "Job was suspended.", after=5).event("011", "", after=590)
    made.job("last").start().end(after=600)

    found = causes(made)
    assert found.keys() == {("slow", "hung_5"), ("suspended", "frozen_5")}
    slow = found["slow", "hung_5"]
    assert (slow.jobs[0].try_seconds, slow.jobs[0].machine, slow.pruned) == ((600,), "node7", 0)
    said = operate("why", made.path)
    assert "Running for 10m on node7, far longer than the 5 jobs of hung that have succeeded" in said
    assert f"retry {made.path} --cause {slow.number} --running" in said
    assert operate("jobs", made.path, "--cause", slow.number).count("hung_") == 1
    assert "slow" not in {kind for kind, *_ in causes(made, exit_code=1)}


@pytest.mark.parametrize(("by_schedd", "is_slow"), [({"7.0": 900}, True), ({"7.0": 30}, False), ({}, False)])
def test_only_the_schedd_counts_time_beyond_the_logs_last_event(made, monkeypatch, by_schedd, is_slow):
    add_quick_jobs(made, "isr")
    made.job("isr_5").start()
    run = analysis.open_run(made.write(None))
    unconfirmed = analysis.diagnose(run)
    assert unconfirmed.causes == ()
    assert any("slow ones may be missing" in warning for warning in unconfirmed.warnings)

    monkeypatch.setattr(live_trouble, "seconds_running", lambda *_: by_schedd)
    assert [cause.jobs[0].try_seconds for cause in analysis.diagnose(run).causes] == [(900,)] * is_slow
    assert analysis.diagnose(dataclasses.replace(run, is_dagman_gone=True)).causes == ()


def test_a_job_that_keeps_failing_has_the_words_of_its_failure_and_has_not_failed(made):
    def failing(name, times, error="KeyError: 'psf_flux'"):
        story = made.job(name)
        for index in range(times):
            story.start().fail_and_requeue()
            (made.path / f"jobs/isr/{name}.{story.cluster}.{index}.out").write_text(f"{error}\n")
        return story

    failing("isr_0", 3).start()
    (made.path / "jobs/isr/isr_0.2.3.out").write_text("OSError: the running try has got over this\n")
    failing("isr_1", 4)
    failing("isr_2", 2).start()
    failing("isr_3", 3, "OSError: disk full")
    made.job("isr_4", "KeyError: 'psf_flux'\n").start().end(3)
    made.waiting("coadd", after=["isr_0"])
    for name, kills in (("big_0", 2), ("big_1", 3)):
        story = made.job(name)
        for rung in range(kills):
            story.start(128 << rung).die().release()
        story.start(128 << kills)

    found = causes(made)
    retrying = [("retrying", "isr_0", "isr_1"), ("retrying", "isr_3"), ("retrying", "big_1")]
    assert found.keys() == {*retrying, ("exit", "isr_4")}
    assert [key for key, cause in found.items() if is_failure(cause)] == [("exit", "isr_4")]
    assert len({cause.number for cause in found.values()}) == 4
    cause = found[retrying[0]]
    assert (cause.exit_code, cause.pruned, cause.output_file.name) == (3, 0, "isr_0.2.2.out")
    summaries = {
        each["number"]: each["summary"] for each in json.loads(operate("why", made.path, "--json"))["causes"]
    }
    assert (
        summaries[cause.number]
        == f"Still trying after 3 to 4 failures: {summaries[found['exit', 'isr_4'].number]}"
    )
    assert (
        summaries[found[retrying[2]].number]
        == "Still trying after 3 failures, the last with signal 9: Ran out of memory"
    )


def test_evictions_count_unless_a_person_asked_for_them(made):
    for name in ("long_0", "asked_0"):
        made.job(name).start().evict().start().evict().start(machine="node3").evict()
    made.job("twice_0").start().evict().start().evict().start()
    entry = {"change": "retry_running", "jobs": ["asked_0"], "earlier_tries": {"3.0": 1}}
    (made.path / "journal.jsonl").write_text(json.dumps(entry) + "\n")

    found = causes(made)
    assert found.keys() == {("evicted", "long_0"), ("idle", "asked_0")}
    assert not is_failure(found["evicted", "long_0"])
    said = operate("why", made.path)
    assert "Evicted 3 times, after tries of 100s" in said
    assert "long_0 (job 2.0; 100s, 100s, 100s, the last on node3)" in said
