"""A job whose Butler repository goes away."""

import pytest
from test_hangs import run

from lsst.ctrl.bps.htcondor.monitor import interface

pytestmark = pytest.mark.any_version

RECOVERS = f"{interface.KNOWS_OUTAGES} = true\n"


@pytest.mark.parametrize(
    ("script", "repository", "ad", "code"),
    [
        ("mv repo away", "repo", RECOVERS, 75),
        ("mv repo away; mkdir repo; exit 1", "repo/butler.yaml", RECOVERS, 75),
        ("mv repo away; (sleep 60; touch survived) & wait", "repo", RECOVERS, 75),
        ("mv repo away; kill -9 $$", "repo", RECOVERS, -9),
        ("cp repo/butler.yaml new; mv new repo/butler.yaml", "repo", RECOVERS, 0),
        ("mv repo away", "an_alias", RECOVERS, 0),
        ("mv repo away", "repo", "", 0),
    ],
)
def test_the_try_ends_as_a_passing_fault(tmp_path, script, repository, ad, code):
    (tmp_path / "repo").mkdir()
    (tmp_path / "repo/butler.yaml").touch()
    ending, printed, requests = run(tmp_path, f": run-qbb {tmp_path / repository}; sleep 1; {script}", ad)
    assert (ending, (tmp_path / "survived").exists()) == (code, False)
    assert (f"went away while the job ran: {tmp_path}/repo/butler.yaml" in printed) == (code == 75)
    assert any(f"{interface.COUNTS} {{1}}" in each for each in requests) == (code == 75)
