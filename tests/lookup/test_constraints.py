"""The condition for the jobs of many runs."""

import random
from pathlib import Path

import classad2
import pytest

from lsst.ctrl.bps.htcondor.lookup.constraints import in_directories, in_directory

NAMES = ["a", "A", "a-", "a0", "a.b", "a/jobs/b", "a/b", "ab", 'q"', "z", "é"]


def ads_of(root):
    node = {"JobUniverse": 5, "bps_isjob": "True", "DAGManJobId": 1}
    yield {"JobUniverse": 7, "Iwd": str(root)}
    yield node | {"Iwd": "/elsewhere", "DAGManNodesLog": f"{root}/subdags/g/g.dag.nodes.log"}
    yield node | {"Iwd": f"{root}/jobs/isr", "DAGManNodesLog": "/moved/x.log"}


@pytest.mark.parametrize("seed", range(10))
def test_the_search_selects_what_the_runs_do_one_by_one(seed):
    everything = [Path("/runs", name) for name in NAMES]
    roots = random.Random(seed).sample(everything, seed + 1)
    search, singly = (
        classad2.ExprTree(in_directories(roots)),
        [classad2.ExprTree(in_directory(r)) for r in roots],
    )
    ads = [classad2.ClassAd(ad) for root in everything for ad in ads_of(root)]
    expected = [any(each.eval(ad) is True for each in singly) for ad in ads]
    assert [search.eval(ad) is True for ad in ads] == expected
    assert 3 * len(roots) <= sum(expected) < len(ads)
