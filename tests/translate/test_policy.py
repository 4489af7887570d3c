"""The policy's expressions, evaluated over generated histories against a plain model."""

import classad2
from hypothesis import given, settings
from hypothesis import strategies as st

from lsst.ctrl.bps.htcondor.translate import policy

NAMES = {1: "UserRequest", 3: "JobPolicy", 12: "TransferOutputError", 13: "TransferInputError"}
NAMES |= {21: "StartdHeldJob", 34: "JobOutOfResources"}
ATTRIBUTES = {"request_memory": "RequestMemory"}
MEMORY_HOLDS = [(34, 0), (34, 102), (21, 102)]

ENDINGS = st.one_of(
    st.tuples(st.just("exit"), st.sampled_from([0, 1, 3, 128, 129, 137, 192, 193, 200])),
    st.tuples(st.just("signal"), st.sampled_from([9, 11])),
    st.tuples(
        st.just("hold"), st.sampled_from([*MEMORY_HOLDS, (34, 104), (21, 0), (12, 2), (13, 2), (1, 0)])
    ),
    st.just(("evict", 0)),
)


def model(rules, base, endings):
    """Return the requests of a job's tries, and how it is left."""
    requests, failures = [], 0
    request = min(base, rules.limit or base)
    for kind, value in endings:
        requests.append(request)
        if kind == "evict" or value == (1, 0):
            continue
        if kind == "exit" and value in (0, *rules.final_exits):
            return requests, "left"
        failures += 1
        memory = kind == "signal" or value in MEMORY_HOLDS or (kind == "exit" and 129 <= value <= 192)
        if kind == "hold" and not (memory or value[0] == 12 or rules.release):
            return requests, "held"
        if failures > rules.retries or (memory and rules.multiplier and request >= rules.limit):
            return requests, "left"
        if memory and rules.multiplier:
            request = min(int(request * rules.multiplier), rules.limit)
    return requests, "idle"


class Schedd:
    """Does to an ad what the schedd and the shadow do."""

    def __init__(self, rules, base):
        self.ad = classad2.ClassAd({"bps_memory": base, "JobStatus": 1})
        for key, text in policy.commands(rules, has_memory=True).items():
            self.ad[ATTRIBUTES.get(key, key.removeprefix("My."))] = classad2.ExprTree(text)
        self.holds = {}

    def count(self, name):
        self.ad[name] = self.ad.get(name, 0) + 1

    def is_true(self, name):
        return name in self.ad and self.ad.eval(name) is True

    def start(self):
        kept = {
            name: value[4:-2]
            for name in self.ad
            if isinstance(value := self.ad[name], str) and "$$(" in value
        }
        self.ad.update({f"MATCH_EXP_{name}": str(self.ad.eval(inner)) for name, inner in kept.items()})
        self.count("NumShadowStarts")
        self.ad["JobStatus"] = 2
        return self.ad.eval("RequestMemory")

    def hold(self, code, subcode):
        self.holds[NAMES[code]] = self.holds.get(NAMES[code], 0) + 1
        self.count("NumHolds")
        self.ad["NumHoldsByReason"] = classad2.ClassAd(self.holds)
        self.ad.update(
            {"JobStatus": 5, "LastJobStatus": 2, "HoldReasonCode": code, "HoldReasonSubCode": subcode}
        )
        release, remove = self.is_true("periodic_release"), self.is_true("periodic_remove")
        assert not (release and remove)
        if code == 1:
            assert (release, remove) == (False, False)
        elif not release:
            return "left" if remove else "held"
        del self.ad["HoldReasonCode"], self.ad["HoldReasonSubCode"]
        self.ad.update({"JobStatus": 1, "LastHoldReasonCode": code, "LastHoldReasonSubCode": subcode})
        return "idle"

    def end(self, kind, value):
        if value != (13, 2):  # That job never got its input.
            self.count("NumJobStarts")
        if kind == "hold":
            return self.hold(*value)
        if kind == "evict":
            return "idle"
        self.count("NumJobCompletions")
        self.ad.update(
            {"ExitBySignal": kind == "signal", "ExitSignal" if kind == "signal" else "ExitCode": value}
        )
        if self.is_true("on_exit_hold"):
            return self.hold(3, 34)
        return "left" if self.is_true("on_exit_remove") else "idle"


@settings(max_examples=600)
@given(
    retries=st.integers(0, 6),
    final_exits=st.sampled_from([(), (1, 2), (137,)]),
    ladder=st.sampled_from([(None, None), (2.0, 384), (1.5, 100000), (2.0, 64)]),
    release=st.sampled_from([None, "(false || true)"]),
    endings=st.lists(ENDINGS, min_size=1, max_size=9),
)
def test_against_model(retries, final_exits, ladder, release, endings):
    rules = policy.Policy(retries, final_exits, *ladder, release=release)
    schedd, requests, outcome = Schedd(rules, 128), [], "idle"
    for ending in endings:
        if outcome == "idle":
            requests.append(schedd.start())
            outcome = schedd.end(*ending)
    assert (requests, outcome) == model(rules, 128, endings)


def test_tuning_goes_on_from_the_new_base_and_raises_the_limit():
    schedd = Schedd(policy.Policy(9, (), 2.0, 1000), 128)
    requests = []
    for tuned in (None, 300, None, 2000, None):
        requests.append(schedd.start())
        if tuned:
            schedd.ad["bps_memory_tuned"] = tuned
        outcome = schedd.end("signal", 9)
    assert (requests, outcome) == ([128, 256, 512, 1000, 2000], "left")
