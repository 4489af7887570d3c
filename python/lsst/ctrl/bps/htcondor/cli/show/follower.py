"""``show --follow``: what a job writes while it runs, as `bytes`, with notes about it, as `str`."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Generator, Iterator

from lsst.ctrl.bps import WmsStates

from ...errors import PluginError
from ...lookup.lost_jobs import find_lost_jobs
from ...pool.job_tail import JobTail
from ...rundir.events.job_records import ENDED_OR_PRUNED, Outcome
from ...rundir.output_files import ERROR, written_in_place
from ...rundir.reader import RunReader
from ...rundir.run import Job, Run
from .log_output import files_of_try, read_pieces, schedd_of

_POLL_SECONDS = 1.0
_SCHEDD_CHECK_SECONDS = 60.0
# Just as a job starts or ends, condor_tail fails for a moment.
_FAILURES_IN_A_ROW = 3
_SECONDS_AFTER_FAILURES = 30.0


class _StreamReader:
    """Gives each byte of one output file of a try once, whether it comes from the worker or from the file."""

    def __init__(self, is_error: bool) -> None:
        self._is_error = is_error
        self._tail: JobTail | None = None
        self._tail_position = 0
        self._failures = 0
        self._next_tail_time = 0.0
        self._size = 0
        self._digest = hashlib.sha256()

    def _given(self, piece: bytes) -> bytes:
        self._size += len(piece)
        self._digest.update(piece)
        return piece

    def close(self) -> None:
        """Stop asking the worker."""
        if self._tail:
            self._tail.close()
            self._tail = None

    def _read_tail(self, tail: JobTail, end: float) -> Iterator[bytes]:
        while (seconds := end - time.monotonic()) > 0:
            piece = tail.read(seconds)
            if piece is None:
                self.close()
                return
            # A new condor_tail begins again at the beginning.
            repeated = max(0, self._size - self._tail_position)
            self._tail_position += len(piece)
            if piece[repeated:]:
                yield self._given(piece[repeated:])

    def from_worker(self, run: Run, job: Job, end: float) -> Iterator[bytes | str]:
        """Yield what the try writes, until a time at the latest."""
        if self._tail is None and time.monotonic() >= self._next_tail_time:
            try:
                self._tail = JobTail(schedd_of(run), job.id, self._is_error)
                self._tail_position = self._failures = 0
            except PluginError as error:
                self._failures += 1
                if self._failures >= _FAILURES_IN_A_ROW:
                    self._next_tail_time = time.monotonic() + _SECONDS_AFTER_FAILURES
                if self._failures == _FAILURES_IN_A_ROW:
                    yield f"The output is on the worker, and is shown when this try has ended. {error}"
        if self._tail:
            yield from self._read_tail(self._tail, end)

    def is_start_of(self, path: str) -> bool:
        """Say whether a file begins with all that has been given."""
        digest, left = hashlib.sha256(), self._size
        for piece in read_pieces(path):
            digest.update(piece[:left])
            left -= min(left, len(piece))
            if left == 0:
                break
        return digest.digest() == self._digest.digest()

    def rest_in(self, path: str) -> Iterator[bytes]:
        """Yield the part of the try's file that has not been given."""
        return map(self._given, read_pieces(path, self._size))


class Follower:
    """Follows one job from its last try on.

    Parameters
    ----------
    run : `Run`
        The run.
    job : `Job`
        The job.
    """

    def __init__(self, run: Run, job: Job) -> None:
        self._run_reader = RunReader(run.path, with_tries=True)
        self._run, self._job = run, job
        self._is_in_place = written_in_place(job.node)
        self._index = max(0, len(job.tries) - 1)
        self._readers: dict[str, _StreamReader] = {}
        self._schedd_checked = time.monotonic()

    def _read_again(self) -> None:
        run = self._run_reader.read()
        if time.monotonic() - self._schedd_checked > _SCHEDD_CHECK_SECONDS:
            run = find_lost_jobs(run)
            self._schedd_checked = time.monotonic()
        job = next((job for job in run.jobs if job.node.key == self._job.node.key), None)
        if job is None:
            raise PluginError(f"The job {self._job.node.name!r} is no longer in {run.path}.")
        self._run, self._job = run, job

    def _is_over(self) -> bool:
        run, job = self._run, self._job
        has_ended = job.state in ENDED_OR_PRUNED or job.node.name in run.lost_jobs
        return has_ended or run.is_dagman_gone or not run.status.is_live

    def _end_of_try(self) -> Iterator[bytes | str]:
        files = files_of_try(self._job, self._index)
        is_lost = False
        for stream, reader in self._readers.items():
            reader.close()
            if stream in files and reader.is_start_of(files[stream]):
                yield from reader.rest_in(files[stream])
            else:
                is_lost = True
        if is_lost:  # It never came back, or the next try has replaced it.
            yield f"Any further output of try {self._index + 1} is lost: no file has it."

    def _while_running(self, end: float) -> Iterator[bytes | str]:
        files = files_of_try(self._job, self._index)
        on_worker = []
        for stream, reader in self._readers.items():
            if not self._is_in_place[stream]:
                on_worker.append(reader)
            elif stream in files:
                yield from reader.rest_in(files[stream])
        seconds = (end - time.monotonic()) / max(1, len(on_worker))
        for reader in on_worker:
            yield from reader.from_worker(self._run, self._job, time.monotonic() + seconds)

    def _new_output(self, end: float) -> Iterator[bytes | str]:
        """Yield the rest of each try that has ended, and then what a running one writes until a time."""
        job = self._job
        while self._index < len(job.tries):
            this = job.tries[self._index]
            if not self._readers:
                where = f", on {this.machine}" if this.machine else ""
                yield f"Try {self._index + 1}{where}:"
                self._readers = {
                    stream: _StreamReader(is_error=stream == ERROR) for stream in self._is_in_place
                }
            if this is job.tries[-1] and this.outcome is Outcome.RUNNING and not self._is_over():
                yield from self._while_running(end)
                return
            yield from self._end_of_try()
            self._readers = {}
            self._index += 1

    def follow(self) -> Generator[bytes | str, None, None]:
        """Yield the job's output and notes about it, until the job or its run has ended."""
        announced = None
        seconds = _POLL_SECONDS
        try:
            while True:
                end = time.monotonic() + seconds
                yield from self._new_output(end)
                state, hold = self._job.state, self._job.hold
                if state in ENDED_OR_PRUNED:
                    yield f"The job is {state.name}."
                    return
                if self._is_over():
                    yield f"The job was last {state.name}, but its run has stopped or has lost it."
                    return
                if state not in (announced, WmsStates.RUNNING):
                    because = f" {hold.reason}" if hold and state is WmsStates.HELD else ""
                    yield f"Waiting for the job, which is {state.name}.{because}"
                announced = state
                time.sleep(max(0.0, end - time.monotonic()))
                start = time.monotonic()
                self._read_again()
                # A large run takes long to read, and that must not keep a core busy.
                seconds = max(_POLL_SECONDS, 5 * (time.monotonic() - start))
        finally:
            for reader in self._readers.values():
                reader.close()
