"""The output of a running job, which is on its worker until it ends.

The bindings cannot fetch it, so this runs HTCondor's ``condor_tail``. That
hangs if it is asked for a stream that the job writes straight to the run directory.
"""

from __future__ import annotations

import os
import select
import shutil
import subprocess

from ..errors import PluginError, UnreachableError
from ..text import printable_line
from .guard import deadline_seconds

# condor_tail starts this far from the end. With the most that it takes, it starts at the beginning.
_ALL_BYTES = (1 << 31) - 1
_LONGEST_PROBE_SECONDS = 20.0
_PIECE_BYTES = 1 << 16


def _command(schedd: str, job_id: str, is_error: bool, most_bytes: int) -> list[str]:
    program = shutil.which("condor_tail")
    if program is None:
        raise PluginError("HTCondor's condor_tail is not on PATH.")
    # Unless standard output is asked for by its name on the worker, HTCondor 25.14 repeats what it follows.
    wanted = ["-stderr", job_id] if is_error else [job_id, "_condor_stdout"]
    return [program, "-name", schedd, "-maxbytes", str(most_bytes), "-no-stdout", *wanted]


def _fetch(command: list[str], seconds: float) -> bytes:
    try:
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        raise UnreachableError(f"condor_tail got no answer in {seconds:g} s.") from None
    except OSError as error:
        raise PluginError(f"condor_tail cannot be started: {error.strerror}.") from None
    if result.returncode != 0:
        complaint = printable_line(result.stderr.decode(errors="replace")).rstrip(".")
        raise PluginError(f"condor_tail failed: {complaint or 'it gave no reason'}.")
    return result.stdout


def output_so_far(schedd: str, job_id: str, is_error: bool) -> bytes:
    """Return what a running job has written to its standard output or error, or raise `PluginError`."""
    return _fetch(_command(schedd, job_id, is_error, _ALL_BYTES), deadline_seconds())


class JobTail:
    """The output of a running job from its beginning, as the job writes it. Call `close` at the end.

    Parameters
    ----------
    schedd : `str`
        The name of the job's schedd.
    job_id : `str`
        The job.
    is_error : `bool`
        Whether to give its standard error, and not its standard output.

    Raises
    ------
    lsst.ctrl.bps.htcondor.PluginError
        Raised if the job's worker cannot be reached.
    """

    def __init__(self, schedd: str, job_id: str, is_error: bool) -> None:
        # Once it follows, a condor_tail that hangs looks like a job that is quiet. So it is tried first.
        _fetch(_command(schedd, job_id, is_error, 1), min(_LONGEST_PROBE_SECONDS, deadline_seconds()))
        self._process = subprocess.Popen(
            [*_command(schedd, job_id, is_error, _ALL_BYTES), "-follow"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )

    def read(self, seconds: float) -> bytes | None:
        """Return the next piece, which is empty if none came in time, or `None` if no more will come."""
        stream = self._process.stdout
        assert stream is not None
        if not select.select([stream], [], [], seconds)[0]:
            return b""
        return os.read(stream.fileno(), _PIECE_BYTES) or None

    def close(self) -> None:
        """End ``condor_tail``."""
        with self._process as process:
            process.kill()
