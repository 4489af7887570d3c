"""The harness's side of the record, whose lines evidence.py explains."""

import time

from support import PATIENCE

from .checks import Fault
from .evidence import parse_record


class SeedFailed(Exception):
    """The faults that checks have found. The seed stops there, so that its directory shows them."""

    def __init__(self, faults):
        super().__init__("\n".join(map(str, faults)))
        self.faults = faults


def fail_on(faults):
    if faults:
        raise SeedFailed(faults)


class Record:
    """The file to which the jobs and the harness add lines."""

    def __init__(self, path):
        self.path = path
        path.touch()

    def lines(self):
        return parse_record(self.path.read_text())

    def has_started(self, name):
        return any(line.kind == "start" and line.name == name for line in self.lines())

    def note(self, kind, name="run", value=None, cluster=0):
        """Add a line, and return its number. Its value is by default the time, for a search of the logs."""
        with open(self.path, "a") as stream:
            stream.write(f"{kind} {name} {cluster} {value or time.strftime('%H:%M:%S')}\n")
        return max(line.number for line in self.lines() if (line.kind, line.name) == (kind, name))

    def wait_for(self, what, condition):
        """Return a condition's first true value. The seed fails if the jobs do nothing for a long time."""
        size = None
        while not (value := condition()):
            new_size = self.path.stat().st_size
            if new_size != size:
                size, deadline = new_size, time.monotonic() + PATIENCE
            if time.monotonic() > deadline:
                raise SeedFailed([Fault("progress", "the run", f"it stood still while we waited for {what}")])
            time.sleep(0.5)
        return value

    def let_it_grow(self, lines):
        """Wait for some more lines, or for some seconds if the jobs have not that much to do."""
        goal, deadline = len(self.lines()) + lines, time.monotonic() + 4
        self.wait_for("progress", lambda: len(self.lines()) >= goal or time.monotonic() > deadline)
