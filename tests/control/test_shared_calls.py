"""Runs that share their calls to a schedd."""

import threading
import time
from pathlib import Path

import pytest

from lsst.ctrl.bps.htcondor import UnreachableError
from lsst.ctrl.bps.htcondor.control import many_runs, shared_calls
from lsst.ctrl.bps.htcondor.control.run_queue import RunQueue
from lsst.ctrl.bps.htcondor.pool.faults import Transient
from lsst.ctrl.bps.htcondor.pool.guard import Guard
from lsst.ctrl.bps.htcondor.pool.schedd import Schedd
from lsst.ctrl.bps.htcondor.pool.session import Session

ROOTS = [Path(f"/runs/{number}") for number in range(30)]


def side_by_side(change, roots=ROOTS):
    with Session() as session:
        many_runs.side_by_side(session, dict.fromkeys(roots, 0), change, on_interrupt=lambda: None)


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setattr(shared_calls, "_SECONDS_TO_WAIT_FOR_OTHERS", 60)


def test_runs_that_lag_catch_up_and_one_that_ends_is_not_waited_for(patient):
    calls = []

    def change(session, shared, root):
        number = int(root.name)
        for step in ["hold", *["look"] * (1 + number % 3), "release"] if number else []:
            shared.share(step, root, session, lambda roots, step=step: calls.append((step, len(roots))))

    side_by_side(change)
    assert calls == [("hold", 29), ("look", 29), ("look", 20), ("look", 10), ("release", 29)]


def test_a_run_that_is_stuck_stops_no_other(monkeypatch):
    monkeypatch.setattr(shared_calls, "_SECONDS_TO_WAIT_FOR_OTHERS", 0.05)
    has_called, was_in_time = threading.Event(), []

    def change(session, shared, root):
        if root == ROOTS[0]:
            was_in_time.append(has_called.wait(60))
        else:
            shared.share("hold", root, session, lambda _: has_called.set())

    side_by_side(change)
    assert was_in_time == [True]


def test_each_run_gets_the_error_of_a_shared_call(patient):
    calls, failed = [], []

    def fail(roots):
        calls.append(len(roots))
        raise UnreachableError("It is down.")

    def change(session, shared, root):
        try:
            shared.share("hold", root, session, fail)
        except UnreachableError:
            failed.append(root)

    side_by_side(change)
    assert (calls, set(failed)) == ([30], set(ROOTS))


class RecordingSchedd:
    name = "schedd"

    def __init__(self, session, ads, calls):
        self.session, self.ads, self.calls = session, ads, calls

    def query(self, condition, attributes, limit=-1):
        self.calls.append(sorted(self.session._keep_open))
        return [ad for root, ad in self.ads.items() if f'"{root}"' in condition]


def test_a_run_gets_only_its_own_jobs_and_a_shared_call_holds_the_locks_of_one_owner(patient):
    outer, nested, theirs = roots = [Path("/a"), Path("/a/jobs/x/b"), Path("/c")]
    ads = {root: {"Iwd": f"{root}/jobs/isr", "DAGManNodesLog": f"{root}/x.nodes.log"} for root in roots}
    calls, found = [], {}

    def change(session, shared, root):
        lock, owner = roots.index(root), "them" if root == theirs else "me"
        with session.sharing(lock):
            schedd = RecordingSchedd(session, ads, calls)
            found[root] = RunQueue(session, schedd, root, lock, shared, owner).query("true")

    side_by_side(change, roots)
    assert found == {root: [ads[root]] for root in (outer, nested, theirs)}
    assert sorted(calls) == [[0, 1], [2]]


def test_the_wait_for_a_slow_run_is_not_taken_for_a_slow_dagman(patient):
    answers, came_true = [True, False], []

    def change(session, shared, root):
        if root == ROOTS[0]:
            time.sleep(1)
            return
        queue = RunQueue(session, RecordingSchedd(session, {}, []), root, shared=shared)
        came_true.append(queue.wait_until(lambda: queue.has("true") or answers.pop(), 0.5))

    side_by_side(change, ROOTS[:2])
    assert came_true == [True]


def test_a_run_that_has_given_up_on_the_schedd_fails_no_run_that_is_at_work(patient, monkeypatch):
    def silent(*_):
        raise Transient("it does not reply")

    results = {}

    def change(_, shared, root):
        queue = RunQueue(sessions[root], Schedd(sessions[root], "schedd"), root, shared=shared)
        try:
            results[root] = queue.query("true")
        except UnreachableError:
            results[root] = "gave up"

    with Session() as command:
        sessions = {ROOTS[0]: Session(command)}
        monkeypatch.setattr(Guard, "once", silent)
        with pytest.raises(UnreachableError):
            Schedd(Session(command), "schedd", tries_again=False).ping()
        sessions[ROOTS[1]] = Session(command)
        monkeypatch.setattr(Guard, "once", lambda *_: [])
        side_by_side(change, ROOTS[:2])
    assert results == {ROOTS[0]: [], ROOTS[1]: "gave up"}
