"""Running one of our commands so that it can be stopped at a chosen point, and killed there.

The command runs in a fork of the harness, which saves the seconds that it takes to import bps.
"""

import io
import multiprocessing
import os
import stat
import sys
import threading
from collections import Counter
from contextlib import suppress
from importlib.metadata import entry_points
from typing import NamedTuple

import psutil
from support import service, until

JOURNAL = "journal.jsonl"


class Point(NamedTuple):
    """A point in a command's work: the first, second or later time that it does one kind of thing."""

    kind: str
    """Before it renames a file ("rename") or writes to the journal ("journal"), or after a "call" is sent."""

    count: int
    after_journal: bool = False
    """Whether the count begins only once the command has written to the journal."""

    def __str__(self):
        return f"{self.kind} {self.count}" + " after the journal" * self.after_journal


def _opens_journal_to_write(path, _mode, flags):
    return str(path).endswith(JOURNAL) and bool(flags & (os.O_WRONLY | os.O_RDWR))


def _is_call(event, function):
    """Say whether a profiler's event is a write to a pipe, which is how calls to HTCondor leave a command."""
    if event != "c_return" or function.__name__ != "write":
        return False
    stream = function.__self__
    return isinstance(stream, io.FileIO | io.BufferedWriter) and stat.S_ISFIFO(
        os.fstat(stream.fileno()).st_mode
    )


def _stop_at(point, harness):
    """Make this process tell the harness when it comes to a point, and wait there for an answer."""
    counts = Counter()

    def step(kind):
        if kind == "journal" or counts["journal"] or not point.after_journal:
            counts[kind] += 1
            if (kind, counts[kind]) == (point.kind, point.count):
                harness.send("here")
                harness.recv()

    def audit(event, arguments):
        if event == "os.rename":
            step("rename")
        elif event == "open" and _opens_journal_to_write(*arguments):
            step("journal")

    def profile(_frame, event, function):
        if _is_call(event, function):
            step("call")

    sys.addaudithook(audit)
    if point.kind == "call":  # Python has no audit event for a write.
        threading.setprofile(profile)
        sys.setprofile(profile)


def _restart(path):
    new_id, _, message = service.restart(path)
    print(message)
    sys.exit(0 if new_id else 1)


class CommandProcess:
    """A command that has been started. ``words`` are those after ``bps-htcondor``, or "restart" and a run."""

    def __init__(self, words, output_path, point=None):
        self._output_path = output_path
        context = multiprocessing.get_context("fork")
        self._pipe, their_end = context.Pipe()
        self._process = context.Process(target=self._run, args=(words, point, their_end), daemon=True)
        self._process.start()
        their_end.close()

    def _run(self, words, point, harness):
        self._pipe.close()
        with open(self._output_path, "w") as output:
            os.dup2(output.fileno(), 1)
            os.dup2(output.fileno(), 2)
        program = entry_points(group="console_scripts")["bps-htcondor"].load()
        if point:
            _stop_at(point, harness)
        if words[0] == "restart":
            _restart(words[1])
        program(words)

    def reaches_its_point(self):
        """Wait until the command stands at its point or has ended, and say which."""
        try:
            return bool(self._pipe.recv())
        except EOFError:
            return False

    def go_on(self):
        self._pipe.send("go on")

    def kill(self):
        """Send SIGKILL to the command alone, and wait for its children to end by themselves."""
        children = psutil.Process(self._process.pid).children(recursive=True)
        self._process.kill()
        self._process.join()
        until(lambda: not any(map(_is_alive, children)))

    def wait(self):
        """Return the command's exit code, and what it printed."""
        self._process.join()
        return self._process.exitcode, self._output_path.read_text()


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
