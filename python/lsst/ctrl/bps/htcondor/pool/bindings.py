"""The bindings themselves, for callers that hand us their objects or want them.

The bindings are imported late: they complain on a machine without HTCondor.
"""

from __future__ import annotations

import multiprocessing
import time
from typing import Any

import classad2
from packaging.version import Version

from ..errors import PluginError
from .faults import Transient, classify
from .guard import Guard
from .schedd import Ad
from .session import COLLECTOR

OLDEST = Version("24.0")


def check_version() -> None:
    """Refuse bindings that are too old. EUPS, unlike pip, does not check."""
    found = Version(classad2.version())
    if found < OLDEST:
        raise PluginError(f"HTCondor's Python bindings are {found}. Install {OLDEST} or later.")


def schedd_at(location: Ad) -> Any:
    """Return an ``htcondor2.Schedd``. No daemon is called."""
    import htcondor2

    return htcondor2.Schedd(classad2.ClassAd(location))


def location_of(schedd: Any) -> Ad:
    """Return the address of an ``htcondor2.Schedd``."""
    return {"MyAddress": schedd._addr, "CondorVersion": schedd._version}


def slots_of(guard: Guard, collector: Any, constraint: str) -> list[Ad]:
    """Return the slot ads of an ``htcondor2.Collector``.

    The object does not reveal its address, so an ordinary worker cannot be told
    whom to ask. A fork of this process has the object itself. Forking is safe
    here: the bindings hold the GIL, so no other thread can be inside them.
    """
    from . import worker

    arguments = {"constraint": constraint, "projection": [], "evaluate": False, "collector": collector}

    def ask_in_a_fork(end: float) -> list[Ad]:
        reader, writer = multiprocessing.Pipe(duplex=False)
        child = multiprocessing.get_context("fork").Process(
            target=lambda: writer.send(worker.answer("slots", arguments))
        )
        with reader, writer:
            child.start()
            try:
                if not reader.poll(max(0.0, end - time.monotonic())):
                    raise Transient("it does not reply")
                error_kind, answer = reader.recv()
            finally:
                child.kill()
                child.join()
        if error_kind:
            raise classify(COLLECTOR, error_kind, answer)
        return list(answer)

    return guard.retrying(COLLECTOR, ask_in_a_fork)
