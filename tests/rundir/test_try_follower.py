"""The supervisor's lean reading of a run gives the same tries as the full one."""

import pytest
from support import DATA

from lsst.ctrl.bps.htcondor.rundir.events.try_follower import TryFollower
from lsst.ctrl.bps.htcondor.rundir.layout import find_layout
from lsst.ctrl.bps.htcondor.rundir.reader import RunReader


@pytest.mark.parametrize(
    "name", ["htcondor/23.9/live", "htcondor/25.14/ended", "peer/groups", "peer/restarted"]
)
def test_against_the_full_reading(name):
    expected = {job.node.name: job.tries for job in RunReader(DATA / name, with_tries=True).read().jobs}
    by_label = TryFollower().jobs_by_label(find_layout(DATA / name))
    assert {job.node.name: job.tries for jobs in by_label.values() for job in jobs} == expected
    assert any(expected.values())
