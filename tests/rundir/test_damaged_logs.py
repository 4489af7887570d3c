"""Real logs of both dialects, cut, glued and zeroed. A report gives the right states, or it warns."""

import contextlib
import functools
import os
import re
import shutil
import tracemalloc
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import DATA, operate, recorded, service, states

from lsst.ctrl.bps.htcondor import analysis
from lsst.ctrl.bps.htcondor.rundir.events.event_log import EventLog

pytestmark = pytest.mark.any_version

RUNS = [f"htcondor/{version}/{when}" for version in ("23.9", "25.14") for when in ("live", "ended")]
LOGS = [
    "recorded.dag.nodes.log",
    "recorded.dag.dagman.log",
    "recorded.node_status",
    "recorded.dag.dagman.out",
]
shares = st.floats(0, 1, exclude_max=True)


@pytest.fixture(scope="module")
def copy_of(tmp_path_factory):
    return functools.cache(lambda name: shutil.copytree(DATA / name, tmp_path_factory.mktemp("run") / "run"))


@functools.cache
def true_states(name):
    return states(DATA / name)


def states_and_message(run):
    (found,), message = service.report(str(run))
    return {job.name: job.state.name for job in found.jobs}, message


@contextlib.contextmanager
def damaged(path, data):
    whole = path.read_bytes()
    path.write_bytes(data)
    try:
        yield
    finally:
        path.write_bytes(whole)


def torn(data, share, lost_events):
    """Cut an event short and glue a later one on, as a disk does that is full for a moment."""
    starts = [match.start() for match in re.finditer(rb"(?m)^\d{3} \(", data)]
    cut = int(share * starts[-1])
    cut += cut in starts  # A whole event that is lost leaves no trace to find.
    later = [start for start in starts if start > cut]
    return data[:cut] + data[later[min(lost_events, len(later) - 1)] :]


@settings(max_examples=200)
@given(name=st.sampled_from(RUNS), share=shares, lost_events=st.integers(0, 3))
def test_glued_events_change_no_state(copy_of, name, share, lost_events):
    run, truth = copy_of(name), true_states(name)
    log = run / LOGS[0]
    with damaged(log, torn(log.read_bytes(), share, lost_events)):
        found, message = states_and_message(run)
    assert f"{log} has text that is torn" in message
    # Only the DAG's log has the end of a POST script, and a live run has not yet marked it.
    may_lag = {"good", "post"} if name.endswith("live") else set()
    assert {job for job in truth if found[job] != truth[job]} <= may_lag
    assert all(found[job] in (truth[job], "RUNNING") for job in may_lag)


@settings(max_examples=300)
@given(
    name=st.sampled_from(RUNS),
    file=st.sampled_from(LOGS),
    share=shares,
    size=st.sampled_from([1, 7, 300, 4096]),
    how=st.sampled_from(["zero", "insert", "cut"]),
)
def test_holes_and_cuts_give_the_right_states_or_a_warning(copy_of, name, file, share, size, how):
    run, truth = copy_of(name), true_states(name)
    data = (run / file).read_bytes()
    start = int(share * len(data))
    rest = {"zero": bytes(size) + data[start + size :], "insert": bytes(size) + data[start:], "cut": b""}[how]
    with damaged(run / file, data[:start] + rest):
        found, message = states_and_message(run)
        opened = analysis.open_run(run)
        counts = analysis.diagnose(opened, ask_pool=False).counts
        assert {state.name: count for state, count in counts.items() if count} == Counter(found.values())
        assert sum(usage.jobs for usage in analysis.usage(opened).values()) == len(truth)
    # A live run whose file ends early is the same run a little earlier.
    assert found == truth or file in message or (how == "cut" and name.endswith("live"))
    assert [job for job in truth if found[job] == "SUCCEEDED" != truth[job] and job != "post"] == []


@settings(max_examples=200)
@given(
    pieces=st.lists(
        st.tuples(st.sampled_from(RUNS), shares, st.integers(1, 900), st.binary(max_size=3)), max_size=8
    )
)
def test_any_mix_of_pieces_is_read_the_same_at_once_and_bit_by_bit(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "mixed.log"
    path.write_bytes(b"")
    followed = EventLog(path, with_tries=True)
    for name, share, size, noise in pieces:
        data = (DATA / name / LOGS[0]).read_bytes()
        with open(path, "ab") as stream:
            stream.write(data[int(share * len(data)) :][:size] + noise)
        followed.update()
    at_once = EventLog(path, with_tries=True).update()
    assert (followed.update().jobs.by_node, followed.damage) == (at_once.jobs.by_node, at_once.damage)


@pytest.mark.parametrize("file", LOGS)
@pytest.mark.parametrize("place", [0, 0.5, 1])
def test_a_huge_hole_takes_little_memory(tmp_path, file, place):
    run = recorded("htcondor/25.14/ended", tmp_path)
    data = (run / file).read_bytes()
    start = int(place * len(data))
    with open(run / file, "wb") as stream:
        stream.write(data[:start])
        stream.truncate(start + (1 << 28))
        stream.seek(0, os.SEEK_END)
        stream.write(data[start:])
    tracemalloc.start()
    try:
        assert states(run) == states(DATA / "htcondor/25.14/ended")
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.pool  # That tier never runs as root, who may read anything.
@pytest.mark.parametrize("file", [*LOGS, "recorded.info.json"])
@pytest.mark.parametrize("when", ["live", "ended"])
def test_a_file_that_we_may_not_read_is_called_that(tmp_path, file, when):
    run = recorded(f"htcondor/25.14/{when}", tmp_path)
    (run / file).chmod(0)
    for message in (service.report(str(run))[1], service.get_status(str(run))[1], operate("stats", run)):
        assert f"{run / file} may not be read by you" in message
        assert "cut off" not in message
