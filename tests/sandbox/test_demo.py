"""The demo, as a user runs it."""

import pytest
from support import command


@pytest.mark.pool
@pytest.mark.slow
def test_demo(tmp_path):
    output = command("bps-htcondor", "demo", "--directory", tmp_path).stdout
    assert "ran out of memory with 640 MiB, and succeeded with 1280" in output
    assert "The total in the Butler is 80200" in output
