"""The number of processes in bps's script for the final job."""

import pytest

from lsst.ctrl.bps.htcondor.edits.final_script import with_processes


@pytest.mark.parametrize(
    ("before", "cpus", "after"),
    [
        ("butler aggregate-graph g r -j 16 --register", 4, "butler aggregate-graph g r -j 4 --register"),
        ("butler aggregate-graph g r -j 16", 32, "butler aggregate-graph g r -j 32"),
        ("butler aggregate-graph g r -j8", 4, "butler aggregate-graph g r -j4"),
        (
            "butler aggregate-graph \\\n --processes=16\nmake -j 16",
            4,
            "butler aggregate-graph \\\n --processes=4\nmake -j 16",
        ),
        ("butler aggregate-graph g r -j 2", 4, None),
        ("# butler aggregate-graph g r -j 16", 4, None),
        ("butler aggregate-graph g r -j $N", 4, None),
    ],
)
def test_the_processes_follow_a_request_that_was_16(before, cpus, after):
    assert with_processes(before, cpus, "16") == (after or before)
