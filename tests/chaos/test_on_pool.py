"""One short seed of the chaos run. See doc/developers/chaos.rst for what to do if it fails."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_a_short_seed(htcondor_option):
    # It works in /var/tmp and not in tmp_path, so that the directory of a failure outlives the tests.
    result = subprocess.run(
        [sys.executable, "-m", "chaos", "--short", *htcondor_option, "1"],
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Seed 1 passed" in result.stdout
