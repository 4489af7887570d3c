"""The expressions of a job that learns, evaluated over generated histories.

They are held equal to a Python model, and compared with what the same job gets without learning.
"""

import dataclasses
import itertools

import classad2
import pytest
from fake_schedd import MEMORY_HOLDS, OTHER_HOLDS, Schedd
from hypothesis import given, settings
from hypothesis import strategies as st

from lsst.ctrl.bps.htcondor.memory.ladder import Ladder
from lsst.ctrl.bps.htcondor.memory.learned_expressions import slot_requirement
from lsst.ctrl.bps.htcondor.memory.learned_request import LearnedRequest, next_rung
from lsst.ctrl.bps.htcondor.memory.retry_policy import Learning, RetryPolicy

SITE_HOLD = (26, 0)
LADDERS = st.builds(
    Ladder,
    multiplier=st.sampled_from([1.01, 1.5, 2.0, 4.0]),
    limit=st.sampled_from([900, 1024, 3000, 4096, 100000]),
    limit_setting=st.just("memoryLimit"),
)
SIZES = st.sampled_from([128, 900, 1024, 1152, 2048, 3072, 8192])
ENDINGS = st.one_of(
    st.tuples(st.just("exit"), st.sampled_from([0, 1, 3, 137, 143])),
    st.tuples(st.just("signal"), st.sampled_from([6, 9, 15])),
    st.tuples(st.just("hold"), st.sampled_from([*MEMORY_HOLDS, *OTHER_HOLDS, SITE_HOLD])),
    st.just(("evict", 0)),
)
# The ways in which a pool or a program shows that memory has run out.
SYMPTOMS = st.sampled_from(
    [("hold", (34, 102)), ("hold", SITE_HOLD), ("signal", 9), ("signal", 6), ("exit", 1), ("evict", 0)]
)


def learning(rules):
    return dataclasses.replace(rules, learning=Learning(rules.ladder.limit, may_lower=rules.retries > 0))


def job(rules, base, size):
    """Return a queued job whose label has learned to ask for ``size`` in place of 1024."""
    schedd = Schedd(learning(rules), base)
    learn(schedd, rules, size)
    return schedd


def learn(schedd, rules, size):
    multiplier = rules.ladder and rules.ladder.multiplier
    value = LearnedRequest.on_ladder(size, 1024, multiplier).as_classad()
    schedd.ad["bps_memory_learned"] = classad2.ExprTree(value)


def play(schedd, endings, slots=()):
    requests, outcome = [], "idle"
    for ending, slot in zip(endings, itertools.chain(slots, itertools.repeat(0)), strict=False):
        if outcome == "idle":
            requests.append(schedd.start(slot))
            outcome = schedd.end(*ending)
    return requests, outcome


def model(rules, base, learned, endings, slots):
    """Return the requests of a job's tries, and how it is left."""
    ladder = rules.ladder
    users = ladder.first_request(base)
    request = learned.first_request(base, ladder.limit, may_lower=rules.retries > 0)
    rung = learned.first_rung(base, ladder)
    requests, failures, sigterms = [], 0, 0
    for (kind, value), slot in zip(endings, slots, strict=False):
        requests.append(request)
        outgrown = max(slot, request) if value in MEMORY_HOLDS else 0
        if ladder.is_at_limit(outgrown):
            return requests, "left"
        is_sigterm = (kind, value) in (("signal", 15), ("exit", 143))
        if request < users and (kind, value) != ("exit", 0):
            sigterms += is_sigterm
            request = rung = next_rung(ladder, users, outgrown)
            continue
        if kind == "evict" or value == (1, 0):
            continue
        if kind == "exit" and value in (0, *rules.final_exits):
            return requests, "left"
        sigterms += is_sigterm
        if is_sigterm and sigterms <= 3:
            continue
        failures += 1
        memory = kind == "signal" or value in MEMORY_HOLDS or (kind == "exit" and value > 128)
        if kind == "hold" and not (memory or value[0] == 12):
            return requests, "held"
        without_learning = base * ladder.multiplier ** (failures - 1)
        if failures > rules.retries or (memory and ladder.is_at_limit(min(rung, without_learning))):
            return requests, "left"
        if memory:
            rung = next_rung(ladder, ladder.next_request(rung), outgrown)
            request = max(request, rung)
    return requests, "idle"


@settings(max_examples=600)
@given(
    retries=st.integers(0, 4),
    final_exits=st.sampled_from([(), (1, 2), (137, 143)]),
    ladder=LADDERS,
    base=st.sampled_from([512, 1024]),
    size=SIZES,
    endings=st.lists(ENDINGS, min_size=1, max_size=8),
    slots=st.lists(st.sampled_from([0, 0, 640, 1024, 3200, 200000]), min_size=8, max_size=8),
)
def test_against_model(retries, final_exits, ladder, base, size, endings, slots):
    rules = RetryPolicy(retries, final_exits, ladder)
    learned = LearnedRequest.on_ladder(size, 1024, ladder.multiplier)
    assert play(job(rules, base, size), endings, slots) == model(rules, base, learned, endings, slots)


def live(schedd, need, symptom, mishaps, after_each_start=lambda: None):
    """Run a job that needs some memory and has some mishaps. Return its requests, and if it succeeded."""
    mishaps, requests = list(mishaps), []
    for _ in range(12):
        requests.append(schedd.start())
        after_each_start()
        ending = symptom if requests[-1] < need else mishaps.pop() if mishaps else ("exit", 0)
        if schedd.end(*ending) != "idle":
            break
    return requests, ending == ("exit", 0)


@settings(max_examples=400)
@given(
    retries=st.integers(0, 4),
    ladder=LADDERS,
    sizes=st.lists(SIZES, min_size=1, max_size=4),
    need=st.sampled_from([100, 500, 1000, 1500, 2500, 4000]),
    symptom=SYMPTOMS,
    mishaps=st.lists(st.sampled_from([("exit", 3), ("signal", 11), ("hold", (12, 2))]), max_size=2),
)
def test_no_job_fails_that_would_have_succeeded(retries, ladder, sizes, need, symptom, mishaps):
    rules = RetryPolicy(retries, (1, 2), ladder)
    _, would_succeed = live(Schedd(rules, 1024), need, symptom, mishaps)
    schedd = job(rules, 1024, sizes.pop())
    # The learned request goes on changing, while the job runs.
    requests, succeeds = live(
        schedd, need, symptom, mishaps, lambda: sizes and learn(schedd, rules, sizes.pop())
    )
    assert succeeds or not would_succeed
    assert requests == sorted(requests)
    assert requests[-1] <= ladder.limit
    assert all(request >= ladder.first_request(1024) for request in requests[1:])


RULES = RetryPolicy(3, (), Ladder(2.0, 100000, "memoryLimit"))
KILL = ("signal", 9)


def test_a_raised_job_climbs_the_users_ladder():
    assert play(job(RULES, 1024, 3072), [KILL] * 3) == ([3072, 4096, 8192], "idle")


@pytest.mark.parametrize(
    ("size", "slot", "requests"),
    [
        (600, 640, [600, 1024, 2048]),
        (600, 1024, [600, 2048, 4096]),
        (3000, 3072, [3000, 4096, 8192]),
        (3000, 5000, [3000, 10000, 20000]),
    ],
)
def test_a_job_leaves_the_users_ladder_only_if_it_has_outgrown_the_next_rung(size, slot, requests):
    assert play(job(RULES, 1024, size), [("hold", (34, 102))] * 3, [slot]) == (requests, "idle")


def test_jobs_keep_their_differences():
    assert [job(RULES, base, 256).start() for base in (512, 1024, 4000)] == [128, 256, 1000]


@pytest.mark.parametrize("size", [128, 8192])
def test_a_tune_wins(size):
    schedd = job(RULES, 1024, size)
    schedd.ad["bps_memory_tuned"] = 700
    assert play(schedd, [KILL] * 5) == ([700, 1400, 2800, 5600], "left")


def test_a_rung_from_before_a_restart_is_kept():
    schedd = job(RULES, 1024, 128)
    schedd.ad["bps_memory_reached"] = 2048
    assert play(schedd, [KILL] * 2) == ([2048, 4096], "idle")


def test_a_request_that_is_frozen_low_gets_only_one_free_try():
    schedd = job(RULES, 1024, 128)
    schedd.ad["RequestMemory"] = 128
    assert play(schedd, [KILL] * 9) == ([128] * 5, "left")


@pytest.mark.parametrize(("refusals", "requests"), [(1, [128, 1024, 2048]), (10, [1024, 2048])])
def test_a_start_that_a_machine_refuses_does_not_end_a_trial(refusals, requests):
    schedd = job(dataclasses.replace(RULES, retries=1), 1024, 128)
    for _ in range(refusals):
        schedd.start()
        schedd.ad.update({"LastVacateTime": 1, "JobStatus": 1})
    assert play(schedd, [KILL] * 9) == (requests, "left")


def test_a_hold_of_a_trial_that_is_counted_twice_is_still_free():
    schedd = job(dataclasses.replace(RULES, retries=1), 1024, 128)
    schedd.start()
    schedd.count("NumHolds")
    assert schedd.end("hold", SITE_HOLD) == "idle"
    assert play(schedd, [("evict", 0), KILL, KILL]) == ([1024, 1024, 2048], "left")


@pytest.mark.parametrize(("size", "expected"), [(128, 1024), (2048, 2048), (8192, 3000)])
def test_a_job_without_a_ladder_is_only_raised(size, expected):
    rules = RetryPolicy(3, learning=Learning(3000, may_lower=False))
    schedd = Schedd(rules, 1024)
    learn(schedd, rules, size)
    assert schedd.start() == expected


@pytest.mark.parametrize(
    ("size", "slot", "is_taken"),
    [
        (256, {"DynamicSlot": True, "TotalSlotMemory": 1024}, False),
        (256, {"DynamicSlot": True, "TotalSlotMemory": 384}, True),
        (256, {"TotalSlotMemory": 4096}, True),
        (1024, {"DynamicSlot": True, "TotalSlotMemory": 4096}, True),
    ],
)
def test_only_a_trial_refuses_the_slot_of_a_larger_job(size, slot, is_taken):
    ad = job(RULES, 1024, size).ad
    ad["Requirements"] = classad2.ExprTree(slot_requirement())
    assert ad.symmetricMatch(classad2.ClassAd(slot | {"Requirements": True})) == is_taken
