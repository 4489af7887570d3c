"""Running ``notifyCommand``, so that it does no harm whatever it does, and recording what was told."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import json
import logging
import os
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...conventions import ENVIRONMENT_FILE, SUPERVISOR_DIRECTORY
from ...files import PRIVATE, read_variables, write_bytes
from ...lookup.lock import locked_or_late
from ...polling import poll
from ...rundir.journal.notice_log import NOTICE_LOG, Notice, read_notices
from ...rundir.supervisor_files import NOTIFY_OUTPUT, read_notify_settings

_LOG = logging.getLogger(__name__)

SECONDS_FOR_COMMAND = 15.0
# A program such as mail leaves the sending to a child, which the end of our job would kill.
_SECONDS_FOR_CHILDREN = 5.0

_PIPE_BYTES = 1 << 16
_KEPT_BYTES = 4096


def _has_processes(group: int) -> bool:
    try:
        os.killpg(group, 0)
    except OSError:
        return False
    return True


def run_command(
    command: Sequence[str], line: bytes, variables: Mapping[str, str], directory: Path, seconds: float
) -> tuple[str, bytes]:
    """Give a command a line as its input. Return how it failed, or "", and the end of what it printed."""
    printed = b""
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    process = subprocess.Popen(
        command, **pipes, bufsize=0, env=variables, cwd=directory, start_new_session=True
    )
    given, output = process.stdin, process.stdout
    assert given
    assert output
    for stream in (given, output):
        os.set_blocking(stream.fileno(), False)

    def exchange() -> bool:
        """Write and read as much as the pipes take and hold, so that a flood costs little."""
        nonlocal line, printed
        if not given.closed:
            try:
                line = line[given.write(line) or 0 :]
            except BrokenPipeError:
                line = b""
            if not line:
                given.close()
        printed = (printed + (output.read(_PIPE_BYTES) or b""))[-_KEPT_BYTES:]
        return True

    has_ended = poll(lambda: exchange() and process.poll() is not None, seconds=seconds, pause=0.02)
    patience = min(seconds, _SECONDS_FOR_CHILDREN) if has_ended else 0
    if not poll(lambda: exchange() and not _has_processes(process.pid), seconds=patience, pause=0.02):
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
    exchange()
    given.close()
    output.close()
    if not has_ended:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(1)
        return f"was killed, as it had not ended after {seconds:g} s", printed
    code = process.returncode
    return f"died of signal {-code}" if code < 0 else f"exited with code {code}" if code else "", printed


@contextlib.contextmanager
def turn_to_send(root: Path) -> Iterator[None]:
    """Let only one of the supervisor and DAGMan's starter send at a time, unless the other hangs."""
    seconds = SECONDS_FOR_COMMAND + _SECONDS_FOR_CHILDREN + 1
    with locked_or_late(root / SUPERVISOR_DIRECTORY / ".notices.lock", seconds):
        yield


class Sender:
    """Sends the notices of one attempt of a run.

    Parameters
    ----------
    root : `pathlib.Path`
        The run directory.
    name : `str`
        The run's name.
    attempt_id : `str`
        The id of its DAGMan job.
    """

    def __init__(self, root: Path, name: str, attempt_id: str) -> None:
        self._root = root
        self._name = name
        self._id = attempt_id
        self._unrecorded: list[Notice] = []

    def told(self) -> list[Notice]:
        """Return the notices that have been sent, oldest first."""
        return sorted([*read_notices(self._root, self._id), *self._unrecorded], key=lambda each: each.time)

    def send(self, notice: Notice) -> None:
        """Send a notice. Call this in `turn_to_send`."""
        if not self._record(notice):
            self._unrecorded.append(notice)  # A full disk is no reason to keep quiet.
        problem = self._run(notice)
        self._record(dataclasses.replace(notice, problem=problem))
        _LOG.info("Told of %s%s.", notice.event, f", but the command {problem}" if problem else "")

    def _record(self, notice: Notice) -> bool:
        try:
            with open(self._root / NOTICE_LOG, "ab") as stream:
                stream.write(notice.as_line())
                stream.flush()
                os.fsync(stream.fileno())
        except OSError as error:
            _LOG.warning("A notice cannot be recorded: %s", error)
            return False
        return True

    def _run(self, notice: Notice) -> str:
        time = datetime.datetime.fromtimestamp(notice.time, datetime.UTC)
        message = {
            "event": notice.event,
            "run": self._name,
            "path": str(self._root),
            "id": notice.id,
            "time": time.isoformat(timespec="seconds"),
            "state": notice.state,
            "causes": notice.causes,
            "text": notice.text,
        }
        line = json.dumps(message).encode() + b"\n"
        try:
            command = read_notify_settings(self._root).command
            variables = {**os.environ, **read_variables(self._root / ENVIRONMENT_FILE)}
            problem, printed = run_command(command, line, variables, self._root, SECONDS_FOR_COMMAND)
        except OSError as error:
            problem, printed = f"could not be started ({error})", b""
        if problem:
            with contextlib.suppress(OSError):  # It may have printed a secret.
                write_bytes(self._root / NOTIFY_OUTPUT, printed, PRIVATE)
        return problem
