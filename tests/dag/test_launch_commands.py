"""Whether HTCondor carries a job's files."""

import pytest

from lsst.ctrl.bps.htcondor.dag.launch_commands import carries_files


@pytest.mark.parametrize("default", [True, False])
@pytest.mark.parametrize(
    ("commands", "is_carried"),
    [
        ({"should_transfer_files": "YES"}, True),
        ({"should_transfer_files": "true"}, True),
        ({"should_transfer_files": "no"}, False),
        ({"should_transfer_files": "False"}, False),
        ({"should_transfer_files": "YES", "universe": "Local"}, False),
        ({"should_transfer_files": "IF_NEEDED"}, None),
        ({}, None),
    ],
    ids=str,
)
def test_only_commands_that_leave_it_open_get_the_default(commands, is_carried, default):
    assert carries_files(commands, default) is (default if is_carried is None else is_carried)
