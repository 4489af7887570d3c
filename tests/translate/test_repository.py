"""Where butlerConfig leads: a relative path, and what the monitor of the final job watches."""

import os
from urllib.parse import unquote

import pytest
import yaml

from lsst.ctrl.bps import GenericWorkflowFile
from lsst.ctrl.bps.htcondor import HTCondorService
from lsst.ctrl.bps.htcondor.rundir.submitfile import read_commands
from lsst.ctrl.bps.htcondor.translate import monitoring
from lsst.ctrl.bps.transform import add_final_job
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


CHAIN = "lsst.daf.butler.datastores.chainedDatastore.ChainedDatastore"
CONFIG = "HERE/repo/butler.yaml"


def chain(*roots, **others):
    """Return the configuration of a chain, given a root or a section for each of its datastores."""
    members = [{"datastore": each if isinstance(each, dict) else {"root": each}} for each in roots]
    return {"datastore": {"cls": CHAIN, "datastores": members, **others}}


def constrained(**constraints):
    return {"root": "HERE/my repo", "constraints": constraints}


def final_commands(here, scenario, written, root="<butlerRoot>", **final):
    """Return the submit commands of bps's final job, for a repository's root or whole configuration."""
    for name in ("main/file", "my repo/file", "repo/empty/"):
        (here / name).mkdir()
    config = root if isinstance(root, dict) else {"datastore": {"root": root}}
    text = yaml.safe_dump(config)
    (here / "repo/butler.yaml").write_text(text.replace("HERE", str(here)))
    (here / "index.yaml").write_text(f"alias: {here}/repo\n")
    settings = {"payload": {"butlerConfig": written.replace("HERE", str(here))}}
    settings["finalJob"] = {"command1": "butler aggregate-graph {qgraphFile} {butlerConfig}", **final}
    scenario.add("job")
    scenario.workflow.add_file(GenericWorkflowFile("runQgraphFile", "/run.qg"))
    scenario.path.mkdir()
    add_final_job(scenario.config(**settings), scenario.workflow, str(scenario.path))
    scenario.prepare(**settings)
    return read_commands(scenario.path / "submit/finalJob.sub")


@pytest.mark.parametrize(
    ("written", "root", "watched"),
    [
        ("HERE/repo", "<butlerRoot>", [CONFIG]),
        ("file://HERE/repo/butler.yaml", "HERE/my repo", [CONFIG, "HERE/my repo/"]),
        ("alias", "file://HERE/main", [CONFIG, "HERE/main/"]),
        ("alias", chain("HERE/main", "s3://bucket/data"), [CONFIG, "HERE/main/"]),
        ("alias", "<butlerRoot>/empty", [CONFIG, "?HERE/repo/empty/"]),
        ("alias", chain("HERE/main", constrained(accept=["raw"])), [CONFIG, "HERE/main/", "?HERE/my repo/"]),
        ("alias", chain(constrained(reject=["all"])), [CONFIG, "?HERE/my repo/"]),
        ("alias", chain(constrained(reject=["raw"])), [CONFIG, "HERE/my repo/"]),
        (
            "alias",
            chain(
                "HERE/main", "HERE/my repo", datastore_constraints=[{"constraints": {"reject": ["all"]}}, {}]
            ),
            [CONFIG, "?HERE/main/", "HERE/my repo/"],
        ),
        ("alias", {"root": "HERE/${REPO}/../main"}, [CONFIG]),
        ("alias", "HERE/${REPO}/../main", [CONFIG]),
        ("HERE/${REPO}", "HERE/main", []),
        ("unknown", "HERE/main", []),
    ],
)
def test_the_final_job_has_the_local_paths_watched(here, scenario, caplog, written, root, watched):
    paths = final_commands(here, scenario, written, root)["My.bps_repository"].strip('"').split()
    assert [unquote(path).replace(str(here), "HERE") for path in paths] == watched
    assert ("The Butler unknown could not be asked" in caplog.text) == (written == "unknown")


def test_a_final_job_with_other_commands_is_not_watched(here, scenario):
    assert "My.bps_repository" not in final_commands(here, scenario, "alias", command1="true")


def test_a_repository_that_hangs_does_not_hang_the_submission(here, scenario, caplog, monkeypatch):
    monkeypatch.setattr(monitoring, "_SECONDS_FOR_BUTLER", 0.2)
    os.mkfifo(pipe := here / "stuck.yaml")  # Opening it takes until there is a writer.
    assert final_commands(here, scenario, "HERE/stuck.yaml")["My.bps_repository"] == '""'
    assert "stuck.yaml has not answered within 0.2 s" in caplog.text
    os.close(os.open(pipe, os.O_RDWR))
