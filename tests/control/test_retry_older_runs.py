"""``retry`` and ``skip`` on runs of format 1, and of the published plugin."""

import pytest
from support import DATA, finish, operate, recorded, service, states, until

from lsst.ctrl.bps.htcondor import BadInputError
from lsst.ctrl.bps.htcondor.control import dagman_reload
from lsst.ctrl.bps.htcondor.rundir.reader import RunReader

pytestmark = pytest.mark.any_version


def unfinished(run):
    return {name: state for name, state in states(run).items() if state != "SUCCEEDED"}


@pytest.mark.parametrize("name", sorted(path.name for path in DATA.glob("restartable/*")))
def test_a_stopped_run_lets_the_dependants_of_a_skipped_job_run(pool, tmp_path, name, monkeypatch):
    run = recorded(f"restartable/{name}", tmp_path)
    monkeypatch.setenv("MENDED", "yes")
    operate("skip", run, "--job", "isr_0", "--run-dependants")
    assert service.restart(str(run))[0]
    assert finish(run) == "FAILED"
    assert unfinished(run) == {"isr_0": "FAILED"}
    assert len(list(run.glob("jobs/**/isr_0.*.log"))) == 1
    assert "cannot replace outputs" in operate("retry", run, "--job", "isr_0", code=1)


@pytest.mark.parametrize(
    ("name", "reason"), [("format1_gated", "its DAGMan can crash"), ("restartable/peer", "Another package")]
)
def test_a_dagman_that_may_not_recover_is_never_held(tmp_path, name, reason):
    run = RunReader(recorded(name, tmp_path)).read()
    with pytest.raises(BadInputError, match=f"{reason}.* Wait for the run to end"):
        dagman_reload.refuse_unsafe_reload(run, None, run.top.walk())


def test_format_1_can_be_retried_live_once_it_has_been_restarted(pool, tmp_path, monkeypatch):
    """In this run isr_0 fails unless MENDED is set, and isr_1 waits for the file that GO names."""
    run = recorded("format1_gated", tmp_path)
    monkeypatch.setenv("GO", str(tmp_path / "go"))
    operate("retry", run, "--state", "failed")
    until(lambda: any(run.glob("subdags/*_0/*.metrics")) and states(run)["isr_0"] == "FAILED")

    operate("skip", run, "--job", "isr_0", "--run-dependants")
    (tmp_path / "go").touch()
    assert finish(run) == "FAILED"
    assert unfinished(run) == {"isr_0": "FAILED"}
