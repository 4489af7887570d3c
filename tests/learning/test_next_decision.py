"""From the tries in a log to the decision about a label's first request."""

import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up_run import MadeUpRun

from lsst.ctrl.bps.htcondor.learning.decisions import Reason
from lsst.ctrl.bps.htcondor.learning.evidence import MemoryEvidence
from lsst.ctrl.bps.htcondor.learning.next_decision import MemoryNeed, decide, examine, rounded_up
from lsst.ctrl.bps.htcondor.learning.site_rules import SiteRules
from lsst.ctrl.bps.htcondor.memory.learning_plan import LearningLabel
from lsst.ctrl.bps.htcondor.rundir.reader import RunReader

PLAN = LearningLabel("isr.learned", True, 4096, {}, multiplier=2.0, limit=20000, retries=3, may_lower=True)
ANY_SITE = SiteRules()


@pytest.fixture
def run(tmp_path):
    return MadeUpRun(tmp_path / "run")


def decision_for(run, plan=PLAN):
    jobs = RunReader(run.write(exit_code=None), with_tries=True).read().jobs
    return decide("isr", plan, examine(plan, jobs), ANY_SITE, None)


def choose(wanted, latest=None, site=ANY_SITE, plan=PLAN, fits=10**6):
    return decide(
        "isr", plan, MemoryNeed(wanted, Reason.MEASURED, MemoryEvidence(), known_to_fit=fits), site, latest
    )


def succeed(run, count, **ending):
    for index in range(count):
        run.job(f"isr_{index}").start(4096).end(**ending)


def test_measured_jobs_lower_the_request(run):
    succeed(run, 50, peak=900)
    decision = decision_for(run)
    assert 900 < decision.memory <= 1152
    assert (decision.previous, decision.reason, decision.measured) == (4096, Reason.MEASURED, 50)


@pytest.mark.parametrize(
    ("count", "ending"),
    [(2, {"peak": 900}), (50, {"peak": None, "sample": 900}), (50, {"code": 1})],
)
def test_too_few_or_untrusted_jobs_change_nothing(run, count, ending):
    succeed(run, count, **ending)
    assert decision_for(run) is None


def test_a_lowered_request_has_room_for_the_monitor(run):
    succeed(run, 1000, peak=248)
    assert decision_for(run).memory == 384


def test_a_label_that_is_measured_only_in_part_is_not_lowered(run):
    succeed(run, 20, peak=900)
    for index in range(5):
        run.job(f"isr_unmeasured_{index}").start(4096).end(peak=None)
    decision = decision_for(run)
    assert (decision.memory, decision.reason, decision.unmeasured) == (4096, Reason.UNMEASURED, 5)


def test_samples_can_raise_a_request(run):
    succeed(run, 20, peak=None, sample=5000)
    assert decision_for(run, dataclasses.replace(PLAN, known_to_fit=8192)).memory == 5120


@pytest.mark.parametrize(
    ("need", "peak", "final", "waves_killed"),
    [
        pytest.param(310, 300, 384, 0, id="measured"),
        pytest.param(310, None, 4096, 0, id="unmeasured"),
        pytest.param(5000, None, 6656, 1, id="unmeasured and too large"),
        pytest.param(700, 300, 768, 1, id="the pool counts more than the monitor"),
        pytest.param(5000, 300, 8192, 1, id="the pool counts more than the user asks for"),
    ],
)
def test_a_request_settles(run, need, peak, final, waves_killed):
    """Jobs run ten at a time, and the pool's sample of each is 1 MiB."""
    latest, sizes = None, []
    for wave in range(20):
        for index in range(10):
            request = latest.memory if latest else PLAN.request
            story = run.job(f"isr_{wave}_{index}").start(request, after=1000 * wave)
            while request < need:
                request = PLAN.request if request < PLAN.request else 2 * request
                story.die().release().start(request)
            story.end(peak=peak, sample=1)
        jobs = RunReader(run.write(exit_code=None), with_tries=True).read().jobs
        latest = decide("isr", PLAN, examine(PLAN, jobs), ANY_SITE, latest) or latest
        sizes.append(latest.memory if latest else PLAN.request)
    assert sizes[5:] == [final] * 15
    assert sum(size < need for size in [PLAN.request, *sizes]) == waves_killed


def test_crashes_and_evictions_change_nothing(run):
    for index in range(30):
        run.job(f"isr_{index}").start(4096).evict().start(4096).die(signal=11).release()
    assert decision_for(run) is None


def test_a_job_that_asks_for_less_counts_in_proportion(run):
    for index in range(50):
        run.job(f"isr_{index}").start(1024).end(peak=450)
    plan = dataclasses.replace(PLAN, smaller_requests={f"isr_{index}": 1024 for index in range(50)})
    assert 1800 < decision_for(run, plan).memory <= 2304


def test_trials_that_fail_without_a_kill_set_a_floor(run):
    # A limit on virtual memory gives these jobs a MemoryError, though their peaks would fit.
    for index in range(30):
        run.job(f"isr_{index}").start(1024).fail_and_requeue(1).start(4096).end(peak=900)
    decision = decision_for(run)
    assert (decision.memory, decision.reason) == (2048, Reason.FAILED_TRIALS)


def test_a_trial_that_the_site_removed_ends_the_lowering(run):
    succeed(run, 50, peak=900)
    run.job("isr_removed").start(1024).remove("Your job used too much")
    decision = decision_for(run)
    assert (decision.memory, decision.reason) == (4096, Reason.FAILED_TRIALS)


def test_a_request_is_raised_only_to_a_size_that_has_started(run):
    for index in range(30):
        run.job(f"isr_{index}").start(4096).die().release().start(8192).die().release()
    decision = decision_for(run)
    assert (decision.memory, decision.reason) == (8192, Reason.LARGEST_SLOT)


@pytest.mark.parametrize(
    ("wanted", "site", "expected"),
    [
        (1000, SiteRules(release_limit=5), (1024, Reason.MEASURED)),
        (1000, SiteRules(release_limit=4), (4096, Reason.RELEASE_LIMIT)),
        (1000, SiteRules(rules_out_lowering=True), (4096, Reason.SITE_RULE)),
        (1000, SiteRules(rules_out_raising=True), (1024, Reason.MEASURED)),
        (8000, SiteRules(rules_out_raising=True), (4096, Reason.SITE_RULE)),
        (8000, SiteRules(release_limit=1, rules_out_lowering=True), (8192, Reason.MEASURED)),
    ],
)
def test_a_sites_rules_are_respected_and_put_on_record_once(wanted, site, expected):
    decision = choose(wanted, site=site)
    assert (decision.memory, decision.reason) == expected
    assert choose(wanted, decision, site) is None


def test_small_changes_are_not_made():
    assert choose(3700) is None
    first = choose(2000)
    assert [choose(wanted, first) for wanted in (1700, 1900, 2048)] == [None] * 3
    assert [choose(wanted, first).memory for wanted in (1600, 2100, 3900)] == [1664, 2304, 4096]


@given(
    wanted=st.lists(st.integers(1, 40000), max_size=6), may_lower=st.booleans(), fits=st.integers(0, 30000)
)
def test_a_decision_is_within_its_bounds_and_is_not_repeated(wanted, may_lower, fits):
    plan, latest = dataclasses.replace(PLAN, may_lower=may_lower), None
    for each in wanted:
        latest = choose(each, latest, plan=plan, fits=fits) or latest
        size = latest.memory if latest else plan.request
        assert (1 if may_lower else plan.request) <= size <= min(plan.limit, max(fits, plan.request))
        assert size >= min(each, plan.limit, max(fits, plan.request))
        assert choose(each, latest, plan=plan, fits=fits) is None


def test_there_are_few_sizes():
    assert sorted({rounded_up(size) for size in range(2049, 4097)}) == list(range(2304, 4097, 256))
    assert [rounded_up(size) for size in (1, 128, 129)] == [128, 128, 256]
