"""The policy's expressions, evaluated over generated histories against the ladder's Python model."""

import classad2
import pytest
from fake_schedd import MEMORY_HOLDS, Schedd
from hypothesis import given, settings
from hypothesis import strategies as st
from retry_model import ENDINGS, LADDERS, TRUE, model

from lsst.ctrl.bps.htcondor.memory.ladder import Ladder
from lsst.ctrl.bps.htcondor.memory.retry_policy import RetryPolicy, policy_commands

NEVER_TRUE = st.sampled_from(["(false)", "(Misspelt > 1)", '("a" > 1)', '("text")'])

# The size of each try's slot, unless its request is larger.
SLOTS = st.lists(st.sampled_from([0, 0, 200, 256, 1024, 200000]), min_size=9, max_size=9)


@settings(max_examples=600)
@given(
    retries=st.integers(0, 6),
    final_exits=st.sampled_from([(), (1, 2), (137, 143)]),
    ladder=st.none() | LADDERS,
    release=st.lists(NEVER_TRUE | st.just(TRUE), max_size=2).map(tuple),
    remove=st.lists(NEVER_TRUE, max_size=2).map(tuple),
    endings=st.lists(ENDINGS, min_size=1, max_size=9),
    slots=SLOTS,
)
def test_against_model(retries, final_exits, ladder, release, remove, endings, slots):
    rules = RetryPolicy(retries, final_exits, ladder, release, remove)
    schedd, requests, outcome = Schedd(rules, 128), [], "idle"
    for ending, slot in zip(endings, slots, strict=False):
        if outcome == "idle":
            requests.append(schedd.start(slot))
            outcome = schedd.end(*ending)
    assert (requests, outcome) == model(rules, 128, endings, slots)


@pytest.mark.parametrize(
    ("slot", "ending", "expected"),
    [
        *((1024, ("hold", hold), 2048) for hold in MEMORY_HOLDS),
        (3000, ("hold", (34, 102)), 4096),
        (4096, ("hold", (34, 102)), "left"),
        (64000, ("signal", 11), 256),
        (64000, ("signal", 9), 256),
        (64000, ("exit", 137), 256),
        (64000, ("hold", (12, 2)), 128),
        (64000, ("evict", 0), 128),
    ],
)
def test_only_the_machines_own_hold_makes_a_job_climb_from_its_slot(slot, ending, expected):
    schedd = Schedd(RetryPolicy(9, (), Ladder(2.0, 4096, "memoryLimit")), 128)
    schedd.start(slot)
    outcome = schedd.end(*ending)
    assert (schedd.start() if outcome == "idle" else outcome) == expected


@pytest.mark.parametrize(("retries", "outcome"), [(1, "idle"), (0, "left")])
def test_no_hold_is_ended_while_its_shadow_lives(retries, outcome):
    schedd = Schedd(RetryPolicy(retries, (), Ladder(2.0, 4096, "memoryLimit")), 128)
    schedd.start()
    schedd.ad["RemoteHost"] = "slot1@node"
    assert schedd.end("signal", 9) == "held"
    del schedd.ad["RemoteHost"]
    assert schedd.look() == outcome


def test_tuning_goes_on_from_the_new_base_and_raises_the_limit():
    schedd = Schedd(RetryPolicy(9, (), Ladder(2.0, 1000, "memoryLimit")), 128)
    requests = []
    for tuned in (None, 300, None, 2000, None):
        requests.append(schedd.start())
        if tuned:
            schedd.ad["bps_memory_tuned"] = tuned
        outcome = schedd.end("signal", 9)
    assert (requests, outcome) == ([128, 256, 512, 1000, 2000], "left")


@given(ladder=LADDERS, base=st.integers(1, 3000))
def test_a_tuned_job_climbs_the_tuned_ladder(ladder, base):
    schedd = Schedd(RetryPolicy(9, (), ladder), 128)
    schedd.ad["bps_memory_tuned"] = base
    tuned = ladder.tuned(base)
    request = tuned.first_request(base)
    for _ in range(5):
        assert schedd.start() == request
        assert schedd.end("signal", 9) == ("left" if tuned.is_at_limit(request) else "idle")
        if tuned.is_at_limit(request):
            break
        request = tuned.next_request(request)


def test_the_model_gives_the_manuals_requests():
    ladder = Ladder(2.0, 384, "memoryLimit")
    assert [ladder.first_request(base) for base in (128, 500)] == [128, 384]
    assert [ladder.next_request(request) for request in (128, 256, 384)] == [256, 384, 384]
    assert [ladder.is_at_limit(request) for request in (383, 384)] == [False, True]
    assert [ladder.tuned(base).limit for base in (100, 2000)] == [384, 2000]


@given(ladder=LADDERS)
def test_a_ladder_is_read_back_from_its_commands(ladder):
    commands = policy_commands(RetryPolicy(ladder=ladder), has_memory=True)
    assert Ladder.from_commands(commands) == ladder
    assert Ladder.from_commands(commands | {"My.bps_memory_tuned": "300"}) == ladder.tuned(300)
    assert Ladder.from_commands(commands | {"My.bps_memory_limit": "edited by hand"}) is None
    assert Ladder.from_commands(policy_commands(RetryPolicy(), has_memory=True)) is None


@pytest.mark.parametrize(
    ("retries", "evictions", "holds", "is_removed"),
    [(0, 3, 0, False), (0, 4, 0, True), (5, 5, 0, False), (5, 6, 0, True), (0, 9, 6, False), (0, 9, 5, True)],
)
def test_the_bound_on_evictions_for_failed_transfers(retries, evictions, holds, is_removed):
    schedd = Schedd(RetryPolicy(retries), 128)
    counts = {"TransferInputError": evictions - 1, "TransferOutputError": 1, "StartdShutdown": 50}
    schedd.ad["NumVacatesByReason"] = classad2.ClassAd(counts)
    schedd.ad["NumHoldsByReason"] = classad2.ClassAd({"TransferInputError": holds})
    assert schedd.is_true("periodic_remove") == is_removed
    assert schedd.hold(1, 0) == "idle"  # That checks that a person's hold is left alone.
