"""The lock on a run directory."""

import fcntl
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from support import until

from lsst.ctrl.bps.htcondor import PluginError
from lsst.ctrl.bps.htcondor.lookup.lock import locked
from lsst.ctrl.bps.htcondor.pool.session import Session

HOLDER = """
import multiprocessing.connection, pathlib, sys
from lsst.ctrl.bps.htcondor.lookup.lock import locked
from lsst.ctrl.bps.htcondor.pool.session import Session

with Session() as session, locked(session, pathlib.Path(sys.argv[1])):
    session.allows_getenv()
    print("a worker is running", flush=True)
    sys.stdin.readline()
    multiprocessing.connection.Connection.poll = lambda *_: input("it has a call\\n")
    session.call("the bindings", "configuration", names=[])
"""


def can_lock(root):
    try:
        with Session() as session, locked(session, root):
            return True
    except PluginError as error:
        if "Another command is submitting or changing" in error.message:
            return False
        raise


def test_it_is_an_fcntl_lock_that_keeps_out_other_threads(tmp_path):
    with Session() as session, locked(session, tmp_path), ThreadPoolExecutor() as threads:
        with open(tmp_path / ".bps-htcondor.lock", "ab") as stream, pytest.raises(BlockingIOError):
            fcntl.lockf(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # Closing that other descriptor would have ended a lock that belonged to the process.
        assert not threads.submit(can_lock, tmp_path).result()
    assert can_lock(tmp_path)


def test_it_lasts_as_long_as_the_call_of_a_killed_holder(tmp_path):
    words = [sys.executable, "-c", HOLDER, tmp_path]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        assert holder.stdout.readline() == "a worker is running\n"
        [worker] = psutil.Process(holder.pid).children()
        worker.suspend()  # As if it were waiting for a slow schedd.
        try:
            print(file=holder.stdin, flush=True)
            assert holder.stdout.readline() == "it has a call\n"
            holder.kill()
            holder.wait()
            assert not can_lock(tmp_path)
        finally:
            os.kill(worker.pid, signal.SIGCONT)
    until(lambda: can_lock(tmp_path))


def test_a_missing_directory_gets_a_message(tmp_path):
    with pytest.raises(PluginError, match=r"Cannot lock .*gone: No such file"):
        can_lock(tmp_path / "gone")
