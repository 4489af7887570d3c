"""What a retry policy must do, in plain Python, and the histories on which to try that."""

from fake_schedd import MEMORY_HOLDS, OTHER_HOLDS
from hypothesis import strategies as st

from lsst.ctrl.bps.htcondor.memory.ladder import Ladder

TRUE = "(false || true)"

LADDERS = st.builds(
    Ladder,
    multiplier=st.sampled_from([1.001, 1.1, 1.5, 2.0, 3.7]),
    limit=st.sampled_from([64, 128, 256, 384, 100000]),
    limit_setting=st.sampled_from(["memoryLimit", "requestMemoryMax"]),
)
ENDINGS = st.one_of(
    st.tuples(st.just("exit"), st.sampled_from([0, 1, 3, 128, 129, 137, 143, 192, 193, 200])),
    st.tuples(st.just("signal"), st.sampled_from([9, 11])),
    st.just(("signal", 15)),
    st.tuples(st.just("hold"), st.sampled_from(MEMORY_HOLDS + OTHER_HOLDS)),
    st.just(("evict", 0)),
)


def model(rules, base, endings, slots):
    """Return the requests of a job's tries, and how it is left."""
    requests, failures, sigterms = [], 0, 0
    ladder = rules.ladder
    is_released_by_user = TRUE in rules.release_conditions
    request = ladder.first_request(base) if ladder else base
    for (kind, value), slot in zip(endings, slots, strict=False):
        outgrown = slot if value in MEMORY_HOLDS else 0
        requests.append(request)
        if kind == "evict" or value == (1, 0):
            continue
        if kind == "exit" and value in (0, *rules.final_exits):
            return requests, "left"
        if (kind, value) in (("signal", 15), ("exit", 143)):
            sigterms += 1
            if sigterms <= 3:
                continue
        failures += 1
        memory = kind == "signal" or value in MEMORY_HOLDS or (kind == "exit" and 129 <= value <= 192)
        if kind == "hold" and not (memory or value[0] == 12 or is_released_by_user):
            return requests, "held"
        if failures > rules.retries or (memory and ladder and ladder.is_at_limit(request, outgrown)):
            return requests, "left"
        if memory and ladder:
            request = ladder.next_request(request, outgrown)
    return requests, "idle"
