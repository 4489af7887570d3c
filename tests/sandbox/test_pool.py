import os
import signal
import subprocess
import sys

import pytest
from breakable_pool import BreakablePool
from support import processes_in, until

from lsst.ctrl.bps.htcondor.errors import PluginError
from lsst.ctrl.bps.htcondor.sandbox.pool import PrivatePool

LOCAL_SCHEDD = "import htcondor2 as h; print(h.Collector().locate(h.DaemonType.Schedd)['Name'])"


def run(env, *command, cwd=None):
    done = subprocess.run(command, env=os.environ | env, cwd=cwd, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_two_schedds_on_loopback_whatever_is_inherited(tmp_path, monkeypatch, daemons):
    monkeypatch.setenv("_CONDOR_SCHEDD_ADDRESS_FILE", str(tmp_path / "other-pool"))
    monkeypatch.setenv("_condor_SCHEDD_NAME", "other@localhost")
    before = dict(os.environ)
    with BreakablePool(tmp_path / "a pool" / ("deep/" * 30), daemons=daemons) as pool:
        first = run(pool.env, sys.executable, "-c", LOCAL_SCHEDD)
        second = run(pool.second_schedd_env, sys.executable, "-c", LOCAL_SCHEDD)
        assert second == "second@localhost"
        assert first not in (second, "other@localhost")
        assert set(run(pool.env, "condor_status", "-schedd", "-af", "Name").split()) == {first, second}
        sockets = [s for process in processes_in(tmp_path) for s in process.net_connections()]
        assert {s.laddr.ip for s in sockets if s.laddr} == {"127.0.0.1"}
    assert os.environ == before
    assert processes_in(tmp_path) == []


@pytest.mark.any_version
def test_pid_follows_a_restarted_daemon(tmp_path, daemons):
    with BreakablePool(tmp_path, daemons=daemons) as pool:
        pids = {name: pool.pid(name) for name in ("master", "collector", "schedd", "schedd2", "startd")}
        assert len(set(pids.values())) == 5
        os.kill(pids["schedd2"], signal.SIGKILL)
        until(lambda: pool.pid("schedd2") != pids["schedd2"])
        assert pool.pid("schedd") == pids["schedd"]


@pytest.mark.any_version
def test_stop_ends_jobs_and_frozen_daemons(tmp_path, daemons):
    started = tmp_path / "started"
    job = tmp_path / "job.sh"
    job.write_text(f"#!/bin/sh\ntrap '' TERM QUIT\nsetsid sleep 600 &\ntouch '{started}'\nsleep 600\n")
    job.chmod(0o755)
    (tmp_path / "job.sub").write_text('executable = job.sh\nenvironment = "PATH=/usr/bin:/bin"\nqueue\n')
    (tmp_path / "run.dag").write_text("JOB a job.sub\n")
    with BreakablePool(tmp_path / "pool", daemons=daemons) as pool:
        run(pool.second_schedd_env, "condor_submit_dag", "run.dag", cwd=tmp_path)
        until(started.exists)
        assert len(run(pool.second_schedd_env, "condor_q", "-af", "ClusterId").split()) == 2
        assert run(pool.env, "condor_q", "-af", "ClusterId") == ""
        for daemon in ("schedd2", "startd", "master"):
            os.kill(pool.pid(daemon), signal.SIGSTOP)
    assert processes_in(tmp_path) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda n: n.name)
@pytest.mark.any_version
def test_the_pool_ends_with_its_owner(tmp_path, number, htcondor_option):
    sandbox = [sys.executable, "-m", "lsst.ctrl.bps.htcondor.sandbox", *htcondor_option]
    with subprocess.Popen(
        [*sandbox, "sh", "-c", "echo ready; exec cat"],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        # A shell that runs the tests in the background has them ignore SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as owner:
        assert owner.stdout.readline() == b"ready\n"
        assert "condor_master" in [process.name() for process in processes_in(tmp_path)]
        owner.send_signal(number)
        assert owner.wait(60) != 0
    if number == signal.SIGKILL:
        until(lambda: not processes_in(tmp_path))
    else:
        assert processes_in(tmp_path) == []
        assert list(tmp_path.iterdir()) == []


def test_a_pool_that_cannot_start_says_why(tmp_path, daemons):
    with pytest.raises(PluginError, match=r"(?s)did not start.*Configuration Error"):
        PrivatePool(tmp_path, extra_config="this is no setting", daemons=daemons).start()
    assert processes_in(tmp_path) == []
