"""The expressions for waits, hangs and reviews, evaluated over histories of a job."""

import dataclasses
import time

import classad2
import pytest
from fake_schedd import Schedd
from hypothesis import given, settings
from hypothesis import strategies as st
from retry_model import ENDINGS, LADDERS, model

from lsst.ctrl.bps.htcondor.memory import recovery_expressions
from lsst.ctrl.bps.htcondor.memory.ladder import Ladder
from lsst.ctrl.bps.htcondor.memory.recovery import REVIEW_SECONDS, Recovery, RetryRule
from lsst.ctrl.bps.htcondor.memory.retry_policy import Learning, RetryPolicy
from lsst.ctrl.bps.htcondor.rundir.events.events import Exit, Hold

AS_IN_BPS = RetryPolicy(5, (1, 2), Ladder(2.0, 4096, "memoryLimit"), recovery=Recovery(True))
FOR_EVER = 10**7


class Job(Schedd):
    """A job whose monitor reports, and whose supervisor may review it."""

    def __init__(self, rules=AS_IN_BPS, **changes):
        super().__init__(dataclasses.replace(rules, **changes), 128)

    def report(self, **values):
        values["Exit"] = self.ad.get("NumJobCompletions", 0) + 1
        self.ad.update({f"ChirpBps{name}": value for name, value in values.items()})

    def meet_fault(self, counts=(1,), lasted=0, in_a_row=1):
        total = self.ad.get("ChirpBpsTotal", 0) + 1
        self.report(
            Hung=False, InARow=in_a_row, Counts=list(counts), Lasted=lasted, Total=total, Error="E%281%29"
        )
        return self.end("exit", 1)

    def hang(self):
        self.report(Hung=True, InARow=0, Counts=[0], Error="")
        return self.end("signal", 9)

    def review(self, *machines):
        text = recovery_expressions.review(self.ad["NumShadowStarts"], machines, int(time.time()) + 60)
        self.ad["bps_review"] = classad2.ClassAd(text)
        return self.look()

    def logged_hold(self):
        return Hold(3, self.ad["HoldReasonSubCode"], self.ad["HoldReason"])

    def release_by_site(self):
        self.ad.update(
            {f"Last{name}": self.ad[name] for name in ("HoldReasonCode", "HoldReasonSubCode", "HoldReason")}
        )
        del self.ad["HoldReasonCode"], self.ad["HoldReasonSubCode"], self.ad["HoldReason"]
        self.ad.update({"JobStatus": 1, "ReleaseReason": "The system macro SYSTEM_PERIODIC_RELEASE"})


@settings(max_examples=300)
@given(
    retries=st.integers(0, 4),
    final_exits=st.sampled_from([(), (1, 2), (137, 143)]),
    ladder=st.none() | LADDERS,
    endings=st.lists(ENDINGS | st.just("fault"), min_size=1, max_size=9),
    is_reviewed=st.booleans(),
)
def test_faults_and_reviews_change_nothing_else(retries, final_exits, ladder, endings, is_reviewed):
    plain = RetryPolicy(retries, final_exits, ladder)
    job, requests, outcome = Job(plain, recovery=Recovery(True)), [], "idle"
    for ending in endings:
        if outcome != "idle":
            break
        request = job.start()
        if ending == "fault":
            assert (job.meet_fault(), job.look(FOR_EVER), job.ad.eval("RequestMemory")) == (
                "held",
                "idle",
                request,
            )
            continue
        requests.append(request)
        outcome = job.end(*ending)
        if outcome == "held" and job.ad["HoldReasonCode"] == 3:
            outcome = job.review() if is_reviewed else job.look(REVIEW_SECONDS)
    assert (requests, outcome) == model(plain, 128, [each for each in endings if each != "fault"], [0] * 9)


def wait_after(in_a_row, lasted=0, cluster=7, **times):
    job = Job(recovery=Recovery(True, **times))
    job.ad["ClusterId"] = cluster
    job.start()
    assert job.meet_fault(in_a_row=in_a_row, lasted=lasted) == "held"
    seconds = job.logged_hold().wait_seconds
    assert (job.look(seconds - 5), job.look(5)) == ("held", "idle")
    return seconds


@pytest.mark.parametrize(
    ("in_a_row", "lasted", "least"),
    [(1, 0, 120), (2, 150, 240), (4, 1000, 960), (5, 2000, 1920), (200, 40_000, 1920), (30, 43_000, 200)],
)
def test_waits_double_and_are_spread(in_a_row, lasted, least):
    waits = [wait_after(in_a_row, lasted, cluster) for cluster in range(5000, 5020)]
    assert least <= min(waits) < least * 1.1
    assert least * 1.4 < max(waits) < least * 1.5
    assert len(set(waits)) >= 15


@pytest.mark.parametrize(
    ("counts", "lasted", "outcome"),
    [
        ((9, 0, 0, 0), 99, "held"),
        ((9, 0, 0, 0), 100, "left"),
        ((0, 50, 0, 0), 99, "held"),
        ((0, 0, 2, 0), 0, "held"),
        ((0, 0, 3, 0), 0, "left"),
        ((0, 0, 0, 1), 0, "left"),
        ((1, 0, 0, 1), 0, "held"),  # One quantum has a bug, and another met an outage.
    ],
)
def test_rules_and_patience_outrank_the_retries(counts, lasted, outcome):
    rules = (RetryRule("a"), RetryRule("b", 2), RetryRule("c", 0))
    job = Job(final_exits=(), recovery=Recovery(True, rules, patience=100))
    job.start()
    assert job.meet_fault(counts, lasted) == outcome


def test_rules_alone_hold_no_other_failure():
    job = Job(recovery=Recovery(False, (RetryRule("a"),)))
    outcomes = [(job.start(), job.end("exit", 3)), (job.start(), job.meet_fault((0, 1)))]
    outcomes += [job.look(FOR_EVER), (job.start(), job.end("exit", 1))]
    assert outcomes == [(128, "idle"), (128, "held"), "idle", (128, "left")]


def test_the_log_gets_the_exit_the_request_and_the_error():
    waiting, hung, failed = Job(), Job(), Job()
    for job in (waiting, hung, failed):
        job.start()
    assert (waiting.meet_fault(), hung.hang(), failed.end("exit", 3)) == ("held",) * 3
    holds = [job.logged_hold() for job in (waiting, hung, failed)]
    assert [(hold.is_wait, hold.is_hang, hold.is_for_review, hold.exit, hold.error) for hold in holds] == [
        (True, False, False, Exit(1), "E(1)"),
        (False, True, False, Exit(9, by_signal=True), ""),
        (False, False, True, Exit(3), ""),
    ]
    assert {(hold.request, hold.moves_ladder, hold.looks_like_memory) for hold in holds} == {
        (128, False, False)
    }


def test_a_hang_uses_a_retry_and_no_more_memory():
    job = Job(retries=2)
    assert [(job.start(), job.hang(), job.review()) for _ in range(3)] == [
        (128, "held", outcome) for outcome in ("idle", "idle", "left")
    ]


def test_a_success_is_never_taken_for_an_earlier_fault():
    job = Job()
    job.start()
    job.report(Hung=False, InARow=1, Counts=[1], Lasted=0, Total=1)  # As if the schedd had forgotten an exit.
    assert job.end("exit", 0) == "left"


def test_a_pause_after_a_wait_climbs_no_memory():
    job = Job()
    job.start()
    job.meet_fault()
    job.ad["bps_paused"] = True
    assert job.look(FOR_EVER) == "held"
    job.ad["bps_paused"] = False
    assert (job.look(), job.hold(1, 0), job.start()) == ("idle", "idle", 128)


def test_a_review_counts_only_for_its_own_exit():
    job = Job(retries=0)
    job.start()
    assert (job.end("exit", 1), job.review("sick")) == ("held", "idle")
    job.start()
    assert (job.end("exit", 1), job.look(REVIEW_SECONDS)) == ("held", "left")


@pytest.mark.parametrize(("blamed", "outcome"), [((), "held"), (("sick",), "idle")])
def test_a_job_that_could_not_start_needs_a_person_unless_the_machine_is_blamed(blamed, outcome):
    job = Job(retries=0)
    job.start()
    assert (job.end("hold", (13, 2)), job.is_true("bps_is_waiting")) == ("held", True)  # So it is PENDING.
    assert (job.look(FOR_EVER), job.is_true("bps_is_waiting")) == ("held", False)
    assert job.review(*blamed) == outcome


def test_excused_tries_give_retries_back():
    job, outcomes = Job(retries=1), []
    job.ad["bps_excused"] = 2
    while "left" not in outcomes:
        job.start()
        job.end("exit", 3)
        outcomes.append(job.review())
    assert outcomes == ["idle", "idle", "idle", "left"]


def test_the_exit_code_that_aborts_the_run_reaches_dagman():
    job = Job(final_exits=(42,), recovery=Recovery(True, abort_exit=42))
    job.start()
    assert job.end("exit", 42) == "left"


def test_a_failed_trial_needs_no_review_and_a_wait_in_one_gives_no_further_retry():
    outcomes = []
    for first in (lambda job: job.end("exit", 1), lambda job: job.meet_fault() and job.look(FOR_EVER)):
        job = Job(retries=1, learning=Learning(4096, may_lower=True))
        job.ad["bps_memory_learned"] = classad2.ClassAd("[size = 64; of = 128; rungs = 0]")
        outcomes.append([(job.start(), first(job))])
        outcomes[-1] += [(job.start(), job.end("exit", 3) and job.review()) for _ in range(2)]
    assert outcomes == [[(64, "idle"), (128, "idle"), (128, "left")]] * 2


def test_a_users_rule_that_removes_held_jobs_spares_these():
    job = Job(remove_conditions=("(JobStatus == 5)",))
    job.start()
    assert (job.meet_fault(), job.look(FOR_EVER)) == ("held", "idle")
    job.start()
    assert (job.end("exit", 3), job.review()) == ("held", "idle")


@pytest.mark.parametrize(
    ("code", "retries", "is_removed"), [(1, 5, True), (3, 0, True), (3, 1, False), (139, 1, False)]
)
def test_a_site_that_releases_every_hold_gives_and_takes_no_retry(code, retries, is_removed):
    job = Job(retries=retries)
    job.start()
    job.end("exit", code)
    job.release_by_site()
    assert job.is_true("periodic_remove") == is_removed
    if not is_removed:
        job.start()
        job.end("exit", 0)
        assert not job.is_true("periodic_remove")


@pytest.mark.parametrize(
    ("avoided", "shut_out", "seconds", "taken"),
    [
        (None, None, 0, "abc"),
        ("a", None, 60, "bc"),
        (None, "bc", 60, "a"),
        ("a", "b", 60, "c"),
        ("a", "b", -1, "abc"),
    ],
)
def test_the_machines_that_a_job_takes(avoided, shut_out, seconds, taken):
    job, until = classad2.ClassAd(), int(time.time()) + seconds
    if avoided:
        job["bps_review"] = classad2.ClassAd(recovery_expressions.review(1, avoided, until))
    if shut_out:
        job["bps_is_shut_out"] = classad2.ExprTree(
            recovery_expressions.is_shut_out(dict.fromkeys(shut_out, until))
        )
    rule = classad2.ExprTree(recovery_expressions.machine_requirement())
    assert "".join(name for name in "abc" if rule.eval(job, classad2.ClassAd({"Machine": name}))) == taken


def test_autoclusters_go_by_the_supervisors_attributes_before_those_are_set():
    ad = Job(learning=Learning(4096, may_lower=True)).ad
    assert "bps_review" in ad.externalRefs(classad2.ExprTree(recovery_expressions.machine_requirement()))
    assert "bps_memory_learned" in ad.externalRefs(ad.lookup("RequestMemory"))
