"""Which reviews the supervisor gives, for races and names that a real pool cannot be made to have."""

import classad2
import pytest
from made_up_run import MadeUpRun, look_at

from lsst.ctrl.bps.htcondor.conventions import REVIEW_HOLD
from lsst.ctrl.bps.htcondor.supervisor import machines


class Queue:
    """A schedd with one job, which has failed on node1."""

    def __init__(self):
        self.ad = {"ClusterId": 2, "JobStatus": 5, "NumShadowStarts": 1}
        self.willing = {"node1", "node2"}
        self.reviews = []

    def query(self, condition, names):
        return [self.ad]

    def edit(self, condition, name, value):
        review = classad2.ClassAd(value)
        self.reviews.append((review["tries"], list(review["avoid"])))


@pytest.fixture
def queue(monkeypatch):
    queue = Queue()
    monkeypatch.setattr(machines, "home_schedd", lambda *_: queue)
    monkeypatch.setattr(machines, "machines_that_would_take", lambda *_: {2: queue.willing})
    return queue


@pytest.fixture
def look(tmp_path):
    run = MadeUpRun(tmp_path)
    run.job("isr_1").start().hold(*REVIEW_HOLD, "Job ended with exit code (1) within its 128 MiB")
    return look_at(run)


@pytest.mark.parametrize(("willing", "avoided"), [({"node1", "node2"}, ["node1"]), ({"NODE1"}, [])])
def test_a_job_is_sent_away_only_if_there_is_another_machine(queue, look, willing, avoided):
    queue.willing = willing
    machines.Machines(look.root).look(look)
    assert queue.reviews == [(1, avoided)]


def test_a_running_job_gets_no_review_until_it_is_held(queue, look):
    duty = machines.Machines(look.root)
    queue.ad["JobStatus"] = 2
    duty.look(look)
    assert queue.reviews == []
    queue.ad["JobStatus"] = 5
    for _ in range(2):
        duty.look(look)
    assert queue.reviews == [(1, ["node1"])]
