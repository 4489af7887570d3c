"""Run a command, and end every process that descends from it when our standard input closes.

HTCondor gives each daemon and job a session of its own, so no process group holds them all. This
script adopts their orphans instead. The kernel closes the pipe however the pool's owner ends, so
not even SIGKILL leaves a pool behind.

It is started by its path, and imports nothing of the plugin.
"""

from __future__ import annotations

import ctypes
import os
import select
import signal
import sys
import time
from contextlib import suppress

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_GRACE_SECONDS = 3


def _signal_descendants(number: signal.Signals) -> None:
    """Send a signal to our children, to their children, and so on."""
    # Process.children() raises where /proc is mounted with hidepid=1.
    processes = list(psutil.process_iter(["ppid"]))
    family = [psutil.Process()]
    for parent in family:
        family += [process for process in processes if process.info["ppid"] == parent.pid]
    for process in family[1:]:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def _reap() -> bool:
    """Collect the children that have ended, and say whether any are left."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _wait_for_the_end(received_signals: list[int]) -> None:
    """Return when our standard input closes, a signal comes, or no child is left."""
    while not received_signals and _reap():
        input_has_closed, _, _ = select.select([sys.stdin], [], [], 0.2)
        if input_has_closed:
            return


def _end_descendants(command: psutil.Process) -> None:
    """Ask the command to end, and after a short while kill whatever is left."""
    _signal_descendants(signal.SIGCONT)
    with suppress(psutil.NoSuchProcess):
        command.send_signal(signal.SIGQUIT)  # This is HTCondor's fast shutdown.
    deadline = time.monotonic() + _GRACE_SECONDS
    while _reap():
        if time.monotonic() > deadline:
            _signal_descendants(signal.SIGKILL)
        time.sleep(0.05)


def _keep(command: list[str]) -> None:
    """Run a command, and return once it and all of its descendants are gone."""
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot adopt orphaned processes")
    received_signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda number, _: received_signals.append(number))
    no_input = (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)
    process = psutil.Process(os.posix_spawn(command[0], command, os.environ, file_actions=[no_input]))
    _wait_for_the_end(received_signals)
    _end_descendants(process)


if __name__ == "__main__":
    _keep(sys.argv[1:])
