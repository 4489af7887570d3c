"""A butlerConfig that is a relative path."""

import pytest

from lsst.ctrl.bps import GenericWorkflowFile
from lsst.ctrl.bps.htcondor import HTCondorService
from lsst.ctrl.bps.htcondor.rundir.submitfile import read_commands
from lsst.daf.butler import ButlerRepoIndex


@pytest.fixture
def here(tmp_path, monkeypatch):
    for name in ("repo", "main", "my repo"):
        (tmp_path / name).mkdir()
    (tmp_path / "repo/butler.yaml").touch()
    (tmp_path / "index.yaml").write_text("main: /repo/main\nelsewhere: /repo/other\n")
    monkeypatch.setenv(ButlerRepoIndex.index_env_var, str(tmp_path / "index.yaml"))
    monkeypatch.setenv("REPO", "repo")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("written", "wanted"),
    [
        ("repo", "HERE/repo"),
        ("./repo/butler.yaml", "HERE/repo/butler.yaml"),
        ("${REPO}/butler.yaml", "HERE/repo/butler.yaml"),
        ("{place}", "HERE/repo"),
        ("my repo", "file://HERE/my%20repo"),
        ("main", None),  # To the Butler, the alias comes first.
        ("elsewhere", None),
        ("/repo/main", None),
        ("s3://bucket/repo", None),
        ("${SET_ON_THE_WORKER}/repo", None),
    ],
)
def test_the_checks_make_it_absolute_at_each_level(here, scenario, written, wanted):
    setting = {"butlerConfig": written}
    config = scenario.config(payload=setting, site={"far": setting}, place="repo")
    HTCondorService(config).run_submission_checks()
    settings = config.toDict()
    found = {settings["payload"]["butlerConfig"], settings["site"]["far"]["butlerConfig"]}
    assert found == {wanted.replace("HERE", str(here)) if wanted else written}


def test_jobs_that_were_made_without_the_checks_get_it_too(here, scenario):
    scenario.workflow.add_file(GenericWorkflowFile("runQgraphFile", "/run.qg"))
    scenario.add("lazy", cmdvals={"butlerConfig": "repo"}).arguments = "{butlerConfig} -o repo"
    scenario.add("filled", cmdvals={"butlerConfig": "repo"}).arguments = "repo -o repo"
    scenario.final()
    scenario.workflow.get_final().arguments = "<FILE:runQgraphFile> repo"
    scenario.prepare(payload={"butlerConfig": "repo"})
    lazy, filled, final = (
        read_commands(scenario.path / f"submit/{label}.sub") for label in ("lazy", "filled", "finalJob")
    )
    assert lazy["bps.value0"] == f"{here}/repo"
    assert filled["arguments"].endswith(f' {here}/repo -o repo"')
    assert final["arguments"].endswith(f' /run.qg {here}/repo"')
