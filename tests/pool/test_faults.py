"""Real faults, made by signalling the daemons of a pool of the test's own."""

import contextlib
import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from support import Scenario, ads, command, finish, report, service, until

from lsst.ctrl.bps import WmsStates
from lsst.ctrl.bps.htcondor import DeniedError, UnreachableError, condor_history, condor_q, condor_status
from lsst.ctrl.bps.htcondor.pool.faults import Transient
from lsst.ctrl.bps.htcondor.pool.guard import Guard
from lsst.ctrl.bps.htcondor.sandbox.pipeline import find_script

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def broken(pool, daemon, how):
    """Freeze a daemon, or kill it and keep the master from starting it again."""
    pid, master = pool.pid(daemon), pool.pid("master")
    stopped = pid if how == "frozen" else master
    os.kill(stopped, signal.SIGSTOP)
    if how != "frozen":
        os.kill(pid, signal.SIGKILL if how == "killed" else signal.SIGQUIT)
        # The stopped master cannot collect it.
        until(lambda: psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)
    try:
        yield
    finally:
        os.kill(stopped, signal.SIGCONT)


def three_runs(directory):
    """Return a run that is prepared, one that failed, and one that is queued."""
    fresh, failed, live = (Scenario(directory, name) for name in ("fresh", "failed", "live"))
    fresh.add("job")
    failed.add("job", "exit:1,ok")
    live.add("job", request_cpus=999)
    fresh.prepare()
    assert failed.run() == "FAILED"
    until(lambda: not failed.queue())
    live.submit()  # This also makes the schedd save its queue.
    until(lambda: live.states() == {"job": "PENDING"})
    return fresh, failed, live


def together(*calls):
    def outcome(call):
        try:
            return call()
        except UnreachableError as error:
            return error

    with ThreadPoolExecutor(len(calls)) as threads:
        return list(threads.map(outcome, calls))


@pytest.mark.parametrize("how", ["killed", "stopped"])
def test_schedd_comes_back(own_pool, tmp_path, caplog, how):
    fresh, failed, live = three_runs(tmp_path)
    with ThreadPoolExecutor() as threads:
        with broken(own_pool, "schedd", how):
            pending = threads.submit(
                together,
                lambda: service.submit(fresh.prepared).run_id,
                lambda: report(failed.id).run,
                lambda: service.get_status(live.id)[0],
                lambda: service.restart(str(failed.path))[1],
                lambda: service.cancel(live.id),
            )
            until(lambda: caplog.text.count("Waiting for the ") >= 5)
            assert not pending.done()
        results = pending.result()
    assert results[1:] == [failed.name, results[2], failed.name, (True, "")]
    assert results[2] in (WmsStates.RUNNING, WmsStates.DELETED)
    assert finish(fresh.path) == finish(failed.path) == "SUCCEEDED"
    until(lambda: not ads("true"))
    assert len(ads(f"{fresh.constraint()} && JobUniverse == 7", condor_history)) == 1


@pytest.mark.parametrize("how", ["frozen", "killed", "stopped"])
def test_schedd_stays_away(own_pool, tmp_path, monkeypatch, how):
    fresh, failed, live = three_runs(tmp_path)
    with broken(own_pool, "schedd", how), monkeypatch.context() as patch:
        patch.setenv("BPS_HTCONDOR_DEADLINE", "15")  # Nine workers must start in it, on a busy machine.
        results = together(
            lambda: service.submit(fresh.prepared),
            lambda: service.list_submitted_jobs(live.id),
            condor_q,
            lambda: service.report(live.id),
            service.report,
            lambda: service.get_status(live.id),
            lambda: service.restart(str(failed.path)),
            lambda: service.cancel(live.id),
            service.ping,
        )
        assert "Could not reach the " in service.report(is_global=True)[1]
        assert [type(result) for result in results[:3]] == [UnreachableError] * 3
        assert [result[0] for result in results[3:]] == [[], [], WmsStates.UNKNOWN, None, False, 1]
        for message in [*map(str, results[:3]), *(result[-1] for result in results[3:])]:
            assert "Could not reach the " in message
            assert "schedd" in message
            assert "localhost" in message
            assert "not found" not in message.lower()
        assert (failed.states(), live.states()) == ({"job": "FAILED"}, {"job": "PENDING"})
    assert fresh.restart() == failed.restart() == "SUCCEEDED"


def test_no_daemon_is_blamed_if_the_bindings_are_slow_to_start(monkeypatch):
    monkeypatch.setenv("BPS_HTCONDOR_DEADLINE", "0.001")
    with pytest.raises(UnreachableError, match="bindings did not read this machine's configuration"):
        condor_q()


@pytest.mark.any_version
def test_ctrl_c_while_frozen(own_pool):
    with broken(own_pool, "schedd", "frozen"):
        # A test run in the background would hand on an ignored SIGINT.
        words = ["env", "--default-signal=INT", find_script("bps"), "report"]
        with subprocess.Popen(words, stderr=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
            assert any("Waiting for the schedd" in line for line in process.stderr)
            process.send_signal(signal.SIGINT)
            assert (process.wait(100), process.stdout.read()) == (1, "")
            assert "Aborted!" in process.stderr.read()


def test_collector_down(own_pool, tmp_path, monkeypatch):
    fresh, failed, live = three_runs(tmp_path)
    assert command("bps", "ping").returncode == 0
    global_id = report(live.path).global_wms_id
    monkeypatch.setenv("BPS_HTCONDOR_DEADLINE", "30")
    with broken(own_pool, "collector", "killed"):
        assert service.submit(fresh.prepared).run_id
        assert service.restart(failed.id)[0]
        assert service.get_status(global_id) == (WmsStates.RUNNING, "")
        ping, (runs, message), slots = together(
            service.ping, lambda: service.report(is_global=True), condor_status
        )
        assert ping[0] == 1
        assert "the collector" in ping[1]
        assert "the schedd" not in ping[1]
        assert (len(runs), "the collector" in message, type(slots)) == (3, True, UnreachableError)
        assert service.cancel(global_id) == (True, "")


@pytest.mark.any_version
def test_one_of_two_schedds_is_dead(own_pool, scenario):
    scenario.add("job", request_cpus=999)
    scenario.submit()
    with broken(own_pool, "schedd2", "frozen"):
        summary, known, unknown, listed = together(
            lambda: service.report(is_global=True),
            lambda: service.report(scenario.id, is_global=True),
            lambda: service.report("777", is_global=True),
            lambda: service.list_submitted_jobs(user="nobody at all", is_global=True),
        )
    assert [[run.run for run in runs] for runs, _ in (summary, known, unknown)] == [[scenario.name]] * 2 + [
        []
    ]
    for message in (summary[1], known[1], unknown[1], str(listed)):
        assert "Could not reach the schedd second@localhost" in message
    assert "No job" not in unknown[1]


@pytest.mark.parametrize("own_pool", ["SCHEDD.DENY_WRITE = $(USERNAME)@*\n"], indirect=True)
def test_denied_is_not_retried(own_pool, scenario):
    """Retries would end in another error, at the deadline."""
    scenario.add("job")
    with pytest.raises(DeniedError, match="Permission denied by the schedd"):
        scenario.submit()
    assert "not a valid ClassAd" in service.report(pass_thru="a ==")[1]


@pytest.mark.parametrize("call", ["submit", "act"])
@pytest.mark.any_version
def test_a_lost_reply_is_not_acted_on_twice(pool, scenario, monkeypatch, call):
    """A real pool cannot be made to lose just one reply."""
    lost, once = threading.Event(), Guard.once

    def losing(self, daemon, name, *arguments):
        result = once(self, daemon, name, *arguments)
        is_hold = arguments[0].get("action") == "Hold"  # A cancel holds the jobs before it removes them.
        if name == call and not is_hold and not lost.is_set():
            lost.set()
            # The call has taken effect, and a repeat could now do harm.
            until(lambda: scenario.starts("job" if call == "submit" else "finalJob"))
            raise Transient("lost")
        return result

    monkeypatch.setattr(Guard, "once", losing)
    scenario.add("job", "wait")
    scenario.final("wait")
    scenario.submit()
    until(lambda: scenario.starts("job"))
    assert len(ads(f"{scenario.constraint()} && JobUniverse == 7")) == 1
    assert service.cancel(scenario.id) == (True, "")
    scenario.release("finalJob")
    until(lambda: not scenario.queue())
    assert lost.is_set()
    assert scenario.states() == {"job": "DELETED", "finalJob": "SUCCEEDED"}
