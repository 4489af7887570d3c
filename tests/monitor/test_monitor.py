"""The monitor's line, and the faults of a worker that the private pool cannot have."""

import ast
import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up_run import MadeUpRun
from support import operate

from lsst.ctrl.bps.htcondor.analysis import open_run
from lsst.ctrl.bps.htcondor.cli.show.log_output import output_of_each_try
from lsst.ctrl.bps.htcondor.monitor import chirp, error_line, monitor, packing
from lsst.ctrl.bps.htcondor.rundir.events.measurements import read_measurement

MONITOR = Path(monitor.__file__)
LINE = "bps_monitor 1 try=0 peak_kib=2049 cpu_ms=1500 exit=0 copied=1"


def test_its_syntax_is_that_of_python_3_6():
    files = [file for file in MONITOR.parent.glob("*.py") if file.name not in packing._STAY_HERE]
    tree = ast.parse("".join([packing.packed_monitor(), *map(Path.read_text, files)]), feature_version=(3, 6))
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    assert not any(node.level > 1 or node.module == "__future__" for node in imports)
    # Python 3.6 would evaluate an annotation such as list[str], and fail.
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    annotations = [
        part for each in functions for part in (each.returns, *(a.annotation for a in each.args.args))
    ]
    assert {type(each) for each in annotations if each} == {ast.Name, ast.Constant}


@pytest.mark.parametrize("ending", ["exit 42", "kill -TERM $$"])
@pytest.mark.parametrize("fault", ["no chirp", "closed port", "no ad", "broken file", "fails at a look"])
def test_a_job_keeps_its_result_whatever_becomes_of_the_monitor(tmp_path, fault, ending):
    text = packing.packed_monitor()
    look = "        tree = self._tree\\n"
    assert look in text
    changed = {"broken file": text[:5000] + "(", "fails at a look": text.replace(look, "        1 / 0\\n")}
    (tmp_path / "monitor.py").write_text(changed.get(fault, text))
    (tmp_path / "ad").write_text("NumJobStarts = 0\n")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        (tmp_path / "chirp").write_text(f"127.0.0.1 {closed.getsockname()[1]} cookie\n")
        variables = {"_CONDOR_CHIRP_CONFIG": "chirp", "_CONDOR_JOB_AD": "ad", "LD_X": "1", "a.b": "2"}
        variables.pop({"no chirp": "_CONDOR_CHIRP_CONFIG", "no ad": "_CONDOR_JOB_AD"}.get(fault), None)
        script = f"sleep 0.1; cat /proc/$$/environ; echo $PPID >&2; {ending}"
        launcher = [
            "/bin/bash",
            "-p",
            MONITOR.with_name("launch.sh"),
            "--monitor",
            "monitor.py",
            "/dev/null",
            "=",
        ]
        result = subprocess.run(
            [*launcher, "/bin/sh", "-c", script], env=variables, cwd=tmp_path, capture_output=True, text=True
        )
    assert result.returncode == (42 if ending == "exit 42" else -signal.SIGTERM)
    assert dict(entry.split("=") for entry in result.stdout.split("\0")[:-1]) == variables
    has_monitor = int(result.stderr) != os.getpid()
    assert has_monitor == (fault in ("closed port", "fails at a look"))


@contextlib.contextmanager
def monitored(directory, script, launcher=None, **variables):
    """Start a script under the monitor. Yield the monitor's process, and the socket of its starter."""
    (directory / "ad").write_text('NumJobStarts = 0\nbps_output_file = "a.out"\n')
    variables |= {"_CONDOR_CHIRP_CONFIG": "chirp", "_CONDOR_JOB_AD": "ad", "_CONDOR_SCRATCH_DIR": "."}
    (directory / "monitor.py").write_text(packing.packed_monitor())
    launcher = launcher or MONITOR.with_name("launch.sh")
    words = [
        "/bin/bash",
        "-p",
        launcher,
        "--monitor",
        "monitor.py",
        "/dev/null",
        "=",
        "/bin/sh",
        "-c",
        script,
    ]
    with socket.create_server(("127.0.0.1", 0)) as starter, open(directory / "out", "w") as out:
        starter.settimeout(60)
        (directory / "chirp").write_text(f"127.0.0.1 {starter.getsockname()[1]} cookie\n")
        with subprocess.Popen(words, env=variables, cwd=directory, stdin=subprocess.PIPE, stdout=out) as job:
            yield job, starter


def test_a_job_outlives_a_suspension(tmp_path):
    script = "for n in 1 2 3; do sleep 0.15; kill -STOP $PPID; sleep 0.15; kill -CONT $PPID; done; sleep 0.1"
    with monitored(tmp_path, script) as (job, starter):
        starter.close()
        assert job.wait() == 0


def test_a_starter_that_hangs_up_does_not_signal_the_job(tmp_path):
    with monitored(tmp_path, "echo a; read line; exit 0") as (job, starter):
        with starter.accept()[0] as connection, connection.makefile("rb") as requests:
            while not requests.readline().startswith(b"open"):
                connection.sendall(b"0\n")
            connection.sendall(b"3\nits status\n", socket.MSG_MORE)  # This arrives with the hang-up.
        starter.accept()[0].close()  # The monitor has lived to try again.
        starter.close()
    assert job.returncode == 0


def test_a_signal_does_not_wait_for_a_slow_starter(tmp_path):
    with monitored(tmp_path, "trap 'echo > told; exit 5' TERM; echo a; read line") as (job, starter):
        with starter.accept()[0] as connection:
            connection.recv(100)
            job.terminate()
            deadline = time.monotonic() + chirp._CHIRP_SECONDS - 1
            while not (tmp_path / "told").exists() and time.monotonic() < deadline:
                time.sleep(0.02)
            assert (tmp_path / "told").exists()
        starter.close()
    assert job.returncode == 5


def test_a_python_that_is_a_script_changes_no_variable(tmp_path):
    text = MONITOR.with_name("launch.sh").read_text()
    (tmp_path / "launch.sh").write_text(text.replace("in /usr/bin/python3 /usr/libexec/", "in /none/"))
    (tmp_path / "python3").write_text(f'#!/bin/sh\nADDED=yes exec {sys.executable} "$@"\n')
    (tmp_path / "python3").chmod(0o755)
    with monitored(tmp_path, "echo $PPID $ADDED", "launch.sh", PATH=str(tmp_path)) as (job, starter):
        starter.close()
    assert (tmp_path / "out").read_text() == f"{job.pid}\n"


@given(
    st.text(st.characters(categories=["L", "N", "P", "S", "Zs"]), max_size=40).map(str.strip)
    | st.just("a " * 900)
)
def test_an_error_comes_back_as_it_was_and_fits_in_an_event(error):
    line = f" {LINE} error={error_line.spelled(error)}"
    assert len(line) < 1023
    assert line.isascii()
    assert line.isprintable()
    assert "(" not in line
    found = read_measurement(line.encode()).error
    is_cut = len(error) > 600 and error.startswith(found)
    assert found == error or not error.isprintable() or is_cut or "://" in error


FORGED_END = "005 (002.000.000) 2026-01-02 03:04:05 Job terminated. (1) Normal termination (return value 0)"


@pytest.mark.parametrize(
    ("text", "peak"),
    [
        (LINE, 3),
        (f"{LINE} later_field=1 error=a b", 3),
        (f"{LINE} error={FORGED_END}", 3),
        (FORGED_END, None),
        (LINE.replace("bps_monitor 1", "bps_monitor 2"), None),
        (LINE.replace("try=0", "try=1"), None),
        (LINE.replace("2049", "9" * 400), None),
        (LINE.replace("2049", "-1"), None),
    ],
)
def test_what_a_job_writes_to_the_log_decides_no_state(tmp_path, text, peak):
    made = MadeUpRun(tmp_path)
    made.job("a").start().event("008", text)
    run = open_run(made.write(exit_code=None))
    [job] = run.jobs
    assert (job.state.name, job.tries[0].peak) == ("RUNNING", peak)
    assert not any("log" in warning for warning in run.warnings)


@pytest.mark.parametrize("url", ["postgresql://me:hunter2@db/x", "postgresql://db/x?password=hunter2"])
def test_the_monitor_writes_no_password_to_the_log(url):
    assert error_line.spelled(f"No {url} or s3://a/b") == "No postgresql://*** or s3://a/b"


def test_the_monitor_hides_the_signature_of_a_url_without_a_host():
    text = "Max retries exceeded with url: /a.fits?{} but why? raw?.fits =?= 1"
    assert error_line.spelled(text.format("Expires=1&Signature=hunter2")) == text.format("***")


@pytest.mark.parametrize(("number", "count"), [(signal.SIGSEGV, 1), (signal.SIGKILL, 0)])
def test_a_kill_that_takes_the_monitor_is_not_blamed_on_the_worker(tmp_path, number, count):
    made = MadeUpRun(tmp_path)
    made.job("a").start().event("005", "Job terminated.", f"\t(0) Abnormal termination (signal {number:d})")
    [job] = open_run(made.write(1)).jobs
    assert job.record.unmeasured == count


def test_a_password_in_an_error_is_masked():
    found = read_measurement(f" {LINE} error=No postgresql://me:hunter2@db/x%1B[0m".encode())
    assert found.error.startswith("No postgresql://me:***@db/x")
    assert "\x1b" not in found.error


@pytest.mark.parametrize(("ending", "is_memory"), [("signal=9", True), ("signal=15", False)])
def test_a_kill_is_known_though_its_hold_was_never_logged(tmp_path, ending, is_memory):
    made = MadeUpRun(tmp_path)
    made.job("a").start(4096).measure(4000, ending).remove()
    assert ("Ran out of memory at the limit" in operate("why", made.write())) is is_memory


def test_a_forgotten_start_gives_no_try_the_output_of_another(tmp_path):
    """The schedd forgets the first start, and the second try replaces that one's copy."""
    made = MadeUpRun(tmp_path)
    story = made.job("a").start().evict().start().event("008", LINE.replace("exit=0", "signal=15")).evict()
    story.start().event("008", LINE.replace("try=0", "try=1")).event(
        "005", "Job terminated.", "\t(1) Normal termination (return value 0)"
    )
    for number in (0, 1):
        (tmp_path / f"jobs/a/a.2.{number}.out").touch()
    [job] = open_run(made.write(0)).jobs
    assert [Path(files[".out"]).name if files else None for files in output_of_each_try(job)] == [
        None,
        "a.2.0.out",
        "a.2.1.out",
    ]
