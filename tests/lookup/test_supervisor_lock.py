"""The supervisor gives way to a person's command, and never makes one fail."""

import threading

from lsst.ctrl.bps.htcondor.lookup import lock
from lsst.ctrl.bps.htcondor.pool.session import Session


def test_the_supervisor_changes_nothing_while_a_command_is_at_work(tmp_path):
    with Session() as session, lock.locked(session, tmp_path), lock.locked_if_free(tmp_path) as is_locked:
        assert not is_locked
    with lock.locked_if_free(tmp_path) as is_locked:
        assert is_locked


def test_a_command_waits_for_the_supervisor(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "_SECONDS_FOR_SUPERVISOR", 600)
    has_lock = threading.Event()

    def command():
        with Session() as session, lock.locked(session, tmp_path):
            has_lock.set()

    thread = threading.Thread(target=command)
    with lock.locked_if_free(tmp_path):
        thread.start()
        assert not has_lock.wait(0.3)
    thread.join()
    assert has_lock.is_set()


def test_a_supervisor_that_hangs_stops_no_command(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "_SECONDS_FOR_SUPERVISOR", 0.1)
    with lock.locked_if_free(tmp_path) as is_locked, Session() as session, lock.locked(session, tmp_path):
        assert is_locked
