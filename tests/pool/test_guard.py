"""The guard's deadline, where no daemon is needed."""

import contextlib
import time

import pytest

from lsst.ctrl.bps.htcondor import UnreachableError
from lsst.ctrl.bps.htcondor.pool.faults import Transient
from lsst.ctrl.bps.htcondor.pool.guard import DEFAULT_DEADLINE, Guard


@pytest.mark.parametrize("fails", [False, True])
def test_work_on_files_uses_up_none_of_the_deadline(monkeypatch, fails):
    monkeypatch.delenv("BPS_HTCONDOR_DEADLINE", raising=False)
    monkeypatch.setattr(time, "monotonic", lambda: 0)
    guard = Guard()
    with contextlib.suppress(OSError), guard.off_the_clock():
        monkeypatch.setattr(time, "monotonic", lambda: 1000)
        if fails:
            raise OSError("The disk is full.")
    assert guard.remaining() == DEFAULT_DEADLINE


def test_without_retries_the_first_failure_is_the_last():
    faults = [Transient("second"), Transient("first")]

    def fail(end):
        raise faults.pop()

    with pytest.raises(UnreachableError, match="Could not reach the schedd: first"):
        Guard().without_retries("the schedd", fail, patience=60)
