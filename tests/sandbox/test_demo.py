"""The demo, as a user runs it."""

import pytest
from support import command


@pytest.mark.slow
def test_demo(tmp_path, htcondor_option, htcondor_version):
    output = command("bps-htcondor", "demo", "--directory", tmp_path, *htcondor_option).stdout
    assert "Starting a private pool of HTCondor {}.{}.{}".format(*htcondor_version) in output
    assert "measure_2 ran out of memory with 640 MiB, and succeeded with 1280" in output
    assert "The total in the Butler is 80200" in output
