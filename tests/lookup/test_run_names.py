"""Finding runs by the name that bps prints, and by their output collections."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from made_up_run import MadeUpRun
from support import Scenario, finish, operate, report, service

from lsst.ctrl.bps import WmsStates
from lsst.ctrl.bps.htcondor import BadInputError, UnreachableError
from lsst.ctrl.bps.htcondor.analysis import open_run, open_runs
from lsst.ctrl.bps.htcondor.learning.run_start import _read_runs
from lsst.ctrl.bps.htcondor.lookup import run_lookup
from lsst.ctrl.bps.htcondor.lookup.run_names import RunName
from lsst.ctrl.bps.htcondor.pool.schedd import Schedd
from lsst.ctrl.bps.htcondor.pool.session import Session

ONE, TWO = "20260101T000000Z", "20260102T000000Z"


def save_settings(root, chain, timestamp):
    settings = {
        "bps_defined": {"timestamp": timestamp},
        "payload": {"output": chain, "outputRun": "{output}/{timestamp}"},
    }
    (root / "run_config.yaml").write_text(yaml.safe_dump(settings))


@pytest.mark.parametrize(
    ("text", "name", "directory", "chain", "expected"),
    [
        (f"u_me_x_{ONE}", f"u_me_x_{ONE}", "elsewhere", None, True),
        (f"u/me/x/{ONE}", f"u_me_x_{ONE}", "elsewhere", "u/me/x", True),
        ("u/me/x", f"u_me_x_{ONE}", "elsewhere", "u/me/x", True),
        ("u/me/x", "nightly", f"u/me/x/{ONE}", "u/me/x", True),
        ("u/me/x", f"u_me_x_{ONE}", f"u/me/x/{ONE}", None, True),
        (f"u/me/x/{ONE}", f"u_me_x_{ONE}", f"u/me/x/{ONE}", None, True),
        ("u/me", f"u_me_x_{ONE}", f"u/me/x/{ONE}", "u/me/x", False),
        ("u/me", f"u_me_x_{ONE}", f"u/me/x/{ONE}", None, False),
        ("u_me_x", f"u_me_x_{ONE}", f"u/me/x/{ONE}", "u/me/x", False),
        ("u/me/a/b", f"u_me_a_b_{ONE}", f"u/me/a_b/{ONE}", "u/me/a_b", False),
        ("u/me/a/b", f"u_me_a_b_{ONE}", f"u/me/a_b/{ONE}", None, False),
        ("u/me/x", f"u_me_x_{ONE}", f"u/me/x/{ONE}", "other", False),
    ],
)
def test_what_a_text_means(tmp_path, text, name, directory, chain, expected):
    root = tmp_path / directory
    root.mkdir(parents=True)
    if chain:
        save_settings(root, chain, ONE)
    assert RunName(text).means(name, root) is expected


def submitted_here(chain, timestamp):
    run = MadeUpRun(Path("submit", chain, timestamp).absolute())
    run.job("isr_0").start().end()
    root = run.write(0)
    ad = {"GlobalJobId": f"nowhere#1.0#{timestamp[:8]}", "bps_run": f"{chain}/{timestamp}".replace("/", "_")}
    (root / "made.info.json").write_text(json.dumps({"nowhere": {"1.0": ad}}))
    save_settings(root, chain, timestamp)
    return root


def test_without_a_schedd_only_a_name_with_its_timestamp_is_sure(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def silent(*_):
        raise UnreachableError("Could not reach the schedd.")

    monkeypatch.setattr(Session, "local_location", silent)
    root = submitted_here("u/me/x", ONE)
    assert [open_run(text).path for text in (f"u_me_x_{ONE}", f"u/me/x/{ONE}")] == [root, root]
    assert open_runs(f"u/me/x/{ONE}").is_single
    with pytest.raises(UnreachableError, match=f"means more runs than this one(.|\n)*{root}"):
        open_run("u/me/x")
    opened = open_runs("u/me/x")
    assert (opened.roots, len(opened.unreadable), opened.is_single) == ([root], 1, False)
    with pytest.raises(UnreachableError, match="cannot be told whether it names a run"):
        service.list_submitted_jobs("u/me/y")


def test_a_chain_means_all_of_its_runs_and_a_path_wins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Session, "local_location", lambda *_: {"Name": "here"})
    monkeypatch.setattr(Schedd, "history_is_capped", lambda *_: False)
    monkeypatch.setattr(run_lookup, "matches", lambda *_: [])
    first = submitted_here("u/me/x", ONE)
    shutil.copytree(first, f"{first}_copy")
    assert open_run("u/me/x").path == first
    second = submitted_here("u/me/x", TWO)
    assert open_runs("u/me/x").roots == [first, second]
    assert _read_runs(("u/me/x",)).by_label["isr"].peaks == 2
    with pytest.raises(BadInputError, match=f"means 2 runs. Give one of them:\n  {first}\n  {second}"):
        open_run("u/me/x")
    assert "matches nothing" in service.get_status("u/me")[1]
    shutil.copytree(second, "u/me/x")
    assert open_run("u/me/x").path == tmp_path / "u/me/x"


@pytest.mark.any_version
def test_bps_finds_a_run_in_the_queue_and_in_the_history_and_never_guesses(pool, tmp_path):
    first, second = Scenario(tmp_path / "a"), Scenario(tmp_path / "b")
    chain = f"u/{first.name}/x+y"

    def submit(run, timestamp):
        run.workflow.run_attrs["bps_run"] = name = f"{chain}/{timestamp}".replace("/", "_")
        run.add("job", "wait")
        run.submit()
        save_settings(run.path, chain, timestamp)
        return name

    name = submit(first, ONE)
    assert [report(text).wms_id for text in (name, f"{chain}/{ONE}", chain)] == [first.id] * 3
    assert service.cancel(name) == (True, "")
    assert finish(first.path) == "DELETED"
    submit(second, TWO)
    assert service.get_status(f"{chain}/{ONE}")[0] is WmsStates.DELETED
    assert ["means 2 runs" in each(chain)[-1] for each in (service.cancel, service.restart)] == [True, True]
    assert "2 runs: 1 would be changed, 1 with nothing to do." in operate("pause", chain, "--dry-run")
    assert service.restart(f"{chain}/{ONE}")[1] == name
    first.release("job")
    second.release("job")
    assert operate("watch", chain, "--interval", 1).count("is SUCCEEDED") == 2
