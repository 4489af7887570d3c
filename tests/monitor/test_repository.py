"""A job whose Butler repository goes away."""

import re
from urllib.parse import quote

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
    assert (f"out of reach while the job ran: {tmp_path}/repo/butler.yaml" in printed) == (code == 75)
    assert any(f"{interface.COUNTS} {{1}}" in each for each in requests) == (code == 75)


@pytest.mark.parametrize(
    ("before", "script", "paths", "lost"),
    [
        ("", "true", ["repo/butler.yaml", "my data/"], None),
        ("", "mv repo away", ["repo/butler.yaml", "my data/"], "repo/butler.yaml"),
        ("", "mv repo away", [], "repo/butler.yaml"),
        ("", "mv my* away; mkdir 'my data'", ["repo/butler.yaml", "my data/"], "my data/"),
        ("", "mv my* away; sleep 30; mv away 'my data'", ["my data/"], "my data/"),
        ("my data/file", "true", ["repo/butler.yaml", "my data/"], "my data/"),
        ("my data/file", "true", ["repo/butler.yaml", "?my data/"], None),
        ("", "mv my* away", ["repo/butler.yaml", "?my data/"], "my data/"),
        ("repo/butler.yaml", "true", ["repo/butler.yaml", "my data/"], None),
        ("", "true", ["not/here/butler.yaml", "nor/here/"], None),
    ],
)
def test_a_final_job_fails_without_recovery(tmp_path, before, script, paths, lost):
    for name in {"repo/butler.yaml", "my data/file"} - {before}:
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    quoted = " ".join(quote(re.sub(r"^\??", rf"\g<0>{tmp_path}/", path)) for path in paths)
    ad = f'{interface.REPOSITORY} = "{quoted}"\n'
    ending, printed, requests = run(tmp_path, f": final_job.bash a.qg {tmp_path}/repo; sleep 1; {script}", ad)
    assert ending == (75 if lost else 0)
    assert printed.strip().partition("while the job ran: ")[2] == (f"{tmp_path}/{lost}" if lost else "")
    assert not any("set_job_attr" in each for each in requests)


def test_a_rule_of_the_user_can_match_the_loss(tmp_path):
    (tmp_path / "butler.yaml").touch()
    ad = f'{interface.REPOSITORY} = "{tmp_path}/butler.yaml"\n{interface.RETRY_PATTERNS} = "of%20reach"\n'
    ending, _, requests = run(tmp_path, "sleep 1; rm butler.yaml", ad)
    assert (ending, any(f"{interface.COUNTS} {{0,1}}" in each for each in requests)) == (75, True)
