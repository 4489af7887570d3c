"""Real processes under the monitor, with a stand-in for the starter."""

import concurrent.futures
import os
import shlex
import signal
import socketserver
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import processes_in

from lsst.ctrl.bps.htcondor.monitor import hangs, interface, packing

pytestmark = pytest.mark.any_version

PYTHON = f"{shlex.quote(sys.executable)} -S {shlex.quote(str(Path(__file__).with_name('stalls.py')))}"
# For each script, the functions that its stacks must name.
HUNG = {
    f"exec {PYTHON} deadlock_in_c": ["deadlock_in_c"],
    f"exec {PYTHON} silent_socket": ["silent_socket", "wake"],
    f"exec {PYTHON} polled_child": ["deadlock_in_c", "polled_child"],
    f"exec {PYTHON} captured_child": ["deadlock_in_c"],
    f"trap 'exit 0' TERM ABRT; {PYTHON} deadlock_in_c & while kill -0 $!; do sleep 0.5; done": [
        "deadlock_in_c"
    ],
}
SLOW = "computes reads receives receives_locally touches_pages runs_short_programs is_stopped is_suspended"


def run(directory, script, ad, answer=lambda request: -127 if len(request) > 993 else 0):
    """Run a script under the monitor. Return its exit code, its standard error and the monitor's requests."""
    requests = []

    class Starter(socketserver.StreamRequestHandler):
        def handle(self):
            for line in self.rfile:
                requests.append(line.decode().strip())
                self.wfile.write(b"%d\n" % answer(requests[-1]))

    directory.mkdir(exist_ok=True)
    (directory / "ad").write_text(ad)
    (directory / "monitor.py").write_text(packing.packed_monitor())
    launcher = ["/bin/bash", "-p", Path(packing.__file__).with_name("launch.sh"), "--monitor", "monitor.py"]
    with socketserver.TCPServer(("127.0.0.1", 0), Starter) as starter, open(directory / "err", "w") as error:
        (directory / "chirp").write_text(f"127.0.0.1 {starter.server_address[1]} cookie\n")
        threading.Thread(target=starter.serve_forever, args=[0.05]).start()
        try:
            code = subprocess.call(
                [*launcher, "/dev/null", "=", "/bin/sh", "-c", f"ulimit -c $(ulimit -Hc); {script}"],
                env={"_CONDOR_CHIRP_CONFIG": "chirp", "_CONDOR_JOB_AD": "ad", "PATH": os.defpath},
                cwd=directory,
                stderr=error,
                timeout=120,
            )
        finally:
            starter.shutdown()
    return code, (directory / "err").read_text(), requests


def run_all(tmp_path, scripts):
    with concurrent.futures.ThreadPoolExecutor(len(scripts)) as threads:
        ad = f"{interface.STALL_TIMEOUT} = 2\n"
        results = threads.map(lambda pair: run(tmp_path / str(pair[0]), pair[1], ad), enumerate(scripts))
        return dict(zip(scripts, results, strict=True))


def test_a_hung_job_is_killed_and_leaves_its_stacks(tmp_path):
    for script, (code, error, requests) in run_all(tmp_path, HUNG).items():
        assert code == -signal.SIGKILL, script
        assert error.startswith(f"\n{interface.HANG_MARK} Nothing has moved for "), script
        assert all(f" in {function}\n" in error for function in HUNG[script]), error
        assert f"set_job_attr_delayed {interface.HUNG} true" in requests
        assert requests[-2] == f"set_job_attr_delayed {interface.EXIT} 1"
    assert not list(tmp_path.glob("*/core*"))
    assert not processes_in(tmp_path)


def test_a_hang_that_cannot_be_reported_does_not_look_like_a_kill_for_memory(tmp_path):
    ad = f"{interface.STALL_TIMEOUT} = 1\n"
    code, error, _ = run(tmp_path, "exec sleep 100", ad, lambda request: 0 if "cookie" in request else -8)
    assert (code, interface.HANG_MARK in error) == (124, True)


def test_slow_progress_is_no_hang(tmp_path):
    for script, (code, error, requests) in run_all(
        tmp_path, [f"exec {PYTHON} {x}" for x in SLOW.split()]
    ).items():
        assert (code, error, [each.split()[0] for each in requests]) == (0, "", ["cookie", "ulog"]), script


@pytest.mark.parametrize(
    ("state", "sleeps", "cpu_seconds", "hides_io", "is_progress"),
    [
        ("S", 300, 0.03, False, False),
        ("S", 3000, 0.3, False, False),
        ("S", 30_000, 1.0, False, True),
        ("S", 3, 0.1, False, True),
        ("R", 0, 0.0, False, True),
        ("D", 1, 0.0, False, False),
        ("D", 300, 0.01, False, True),
        ("S", 0, 0.0, True, False),
        ("S", 1, 0.0, True, True),
    ],
)
def test_what_counts_as_progress_in_half_a_minute(state, sleeps, cpu_seconds, hides_io, is_progress):
    def activity(sleeps, seconds):
        thread = SimpleNamespace(
            state=state.encode(), sleeps=sleeps, seconds=seconds, bytes_read=0, place=b"0"
        )
        return SimpleNamespace(seconds=seconds, moved=0, pages=0, hides_io=hides_io, threads={"1": thread})

    assert hangs.has_worked(activity(0, 0), activity(sleeps, cpu_seconds), 30) is is_progress


def test_without_a_timeout_python_is_left_as_it_is(tmp_path):
    ad = f"{interface.KNOWS_OUTAGES} = true\n"
    code, error, requests = run(tmp_path, 'echo "Error: bad$PYTHONFAULTHANDLER" >&2; exit 3', ad)
    assert (code, error, [each.split()[0] for each in requests]) == (3, "Error: bad\n", ["cookie", "ulog"])


def test_the_word_of_a_try_that_was_then_evicted_is_taken_back(tmp_path):
    _, _, requests = run(tmp_path, "exit 1", f"NumJobCompletions = 2\n{interface.EXIT} = 3\n")
    assert f"set_job_attr_delayed {interface.EXIT} -1" in requests


@pytest.mark.parametrize(("lease", "signals"), [(1, False), (1000, True)])
def test_the_wait_for_the_shadow_ends_with_the_lease_or_a_signal(tmp_path, lease, signals):
    def answer(request):
        if signals and request.startswith("get_job_attr"):
            os.kill(int((tmp_path / "pid").read_text()), signal.SIGTERM)
        return 0 if request.startswith("cookie") else -127

    ad = f"{interface.KNOWS_OUTAGES} = true\nJobLeaseDuration = {lease}\n"
    code, _, requests = run(
        tmp_path, "echo $PPID > pid; echo 'a: Connection refused' >&2; exit 3", ad, answer
    )
    assert (code, {each.split()[0] for each in requests}) == (3, {"cookie", "get_job_attr"})
