"""One short seed of the chaos run. See doc/developers/chaos.rst for what to do if it fails."""

import os
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from chaos.__main__ import NO_VERDICT
from chaos.harm import runs_a_canary

pytestmark = pytest.mark.any_version


@pytest.mark.slow
def test_a_short_seed(htcondor_option):
    # It works in /var/tmp and not in tmp_path, so that the directory of a failure outlives the tests.
    result = subprocess.run(
        [sys.executable, "-m", "chaos", "--short", *htcondor_option, "1"],
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])},
        capture_output=True,
        text=True,
    )
    if result.returncode == NO_VERDICT:
        pytest.skip(result.stdout)
    assert result.returncode == 0, result.stdout + result.stderr
    for words in ("Seed 1 passed", " retry ", " skip ", " killed ", " cut short "):
        assert words in result.stdout
    assert re.search(r"outage [1-9]\d*, hang [1-9]", result.stdout)


def test_the_canary_tells_a_frozen_pool_from_a_sound_one(own_pool, tmp_path_factory):
    assert runs_a_canary(tmp_path_factory.mktemp("sound"))
    children = psutil.Process(own_pool.pid("master")).children()
    (procd,) = (child for child in children if child.name() == "condor_procd")
    procd.suspend()
    assert not runs_a_canary(tmp_path_factory.mktemp("frozen"), seconds=8)
