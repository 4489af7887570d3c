"""What the monitor does while the job runs, and when it has ended."""

import contextlib
import os
import resource
import socket
import time

from .chirp import Chirp, Refused, Unreachable, job_attributes, unquoted
from .interface import (
    EXIT,
    KNOWS_OUTAGES,
    MARK,
    OUTPUT_ATTRIBUTES,
    RECOVERY_ATTRIBUTES,
    REPOSITORY,
    STALL_TIMEOUT,
    VERSION,
)
from .output_copy import OutputCopy, is_in_scratch_directory
from .process_tree import Allowance, ProcessTree, read

_OUTPUTS = ("/proc/self/fd/2", "/proc/self/fd/1")
_USUAL_PAUSE, SHORT_PAUSE = 0.1, 0.02
_SHARE_FOR_LOOKING = 0.003
"""The share of a core that goes into looking at the processes."""


class Observer:
    """All that the monitor does apart from running the job. Make it before the job is started."""

    def __init__(self, command: bytes) -> None:
        self._tree = ProcessTree()
        self._cpu_seconds = 0.0
        self._for_looking = Allowance(0.03, _SHARE_FOR_LOOKING, 0.5)
        self._used_before = time.process_time()
        # The job may delete these files.
        self._chirp_config = read(os.environ["_CONDOR_CHIRP_CONFIG"])
        counts = ("NumJobStarts", "NumJobCompletions")
        ad = job_attributes(*counts, "MemoryProvisioned", *OUTPUT_ATTRIBUTES, *RECOVERY_ATTRIBUTES)
        self._earlier_tries = max(int(ad.get(name, 0)) for name in counts)
        slot_mib = ad.get("MemoryProvisioned", b"")
        self._slot_kib = int(slot_mib) * 1024 if slot_mib.isdigit() else 0

        self._copies = [
            OutputCopy(stream, ad[name])
            for stream, name in enumerate(OUTPUT_ATTRIBUTES, start=1)
            if name in ad and is_in_scratch_directory(stream)
        ]
        self._has_copied = False
        # Each copy costs the submit machine, which may have thousands of running jobs.
        self._for_copies = Allowance(2, 1 / 30, 2)
        self._for_urgent_copies = Allowance(10, 1 / 10, 10)
        self._is_stopping = self.has_ended = self.has_told_ad = False
        self._ad, self._command, self._start = ad, command, time.monotonic()
        timeout = ad.get(STALL_TIMEOUT, b"")
        self.hang_watch = None
        if timeout.isdigit() and int(timeout):
            from .hangs import HangWatch

            self.hang_watch = HangWatch(self._tree, int(timeout))
        self.repository_watch = None
        if REPOSITORY in ad or ad.get(KNOWS_OUTAGES) == b"true":
            from .repository import RepositoryWatch, butler_config_of

            paths = [os.fsdecode(unquoted(each)) for each in ad.get(REPOSITORY, b"").split()]
            paths = paths or [butler_config_of(os.fsdecode(command))]
            self.repository_watch = RepositoryWatch(paths) if all(paths) else None
        # A try may have reported, and then been evicted. What it said must not pass for the word of this one.
        if ad.get(EXIT) == b"%d" % (int(ad.get("NumJobCompletions", 0)) + 1):
            with contextlib.suppress(OSError), Chirp(self._chirp_config) as chirp:
                chirp.set_attributes([(EXIT, "-1")])
        if self._earlier_tries:  # The file may be one that all tries share, and hold the last one's output.
            self._copy_output()

    def _copy_output(self) -> None:
        try:
            if self._copies:
                with Chirp(self._chirp_config) as chirp:
                    for copy in self._copies:
                        copy.send(chirp)
                self._has_copied = True
        except (socket.timeout, Unreachable):
            # The starter cannot be reached, and each attempt would keep us from looking.
            self._for_copies.use(10)
            self._for_urgent_copies.use(30)
        except OSError:  # The site may forbid it, or the schedd may be restarting.
            pass

    def look(self) -> float:
        """Measure the job, and copy its output if that is due. Return the seconds until the next look."""
        tree = self._tree
        total_before, peak_before = tree.total, tree.peak
        tree.look()
        rise = tree.total - total_before
        is_growing = rise > tree.peak / 100
        # A kill for memory takes the monitor too. It can come only at a size that the job has not had.
        may_be_killed = is_growing and tree.total + 3 * rise > max(peak_before, self._slot_kib / 2)

        if any(copy.is_behind() for copy in self._copies):
            is_urgent = may_be_killed or self._is_stopping
            allowance = self._for_urgent_copies if is_urgent else self._for_copies
            if allowance.is_left():
                allowance.use(1)
                self._copy_output()

        now = time.process_time() - tree.cpu_for_pages  # That has its own share, and must not delay a look.
        cost, self._used_before = now - self._used_before, now
        self._for_looking.use(cost)
        if not self._for_looking.is_left():
            return min(max(_USUAL_PAUSE, cost / _SHARE_FOR_LOOKING), 2 + len(tree.processes) / 50)
        # The kernel's own record has the peak of a single process.
        is_one_process = sum(each.data > tree.peak / 20 for each in tree.processes.values()) <= 1
        return SHORT_PAUSE if is_growing and not is_one_process else _USUAL_PAUSE

    def note_signal(self) -> None:
        """Note that the job has been sent a signal. A hard kill may follow."""
        self._is_stopping = True

    def note_ended(self, usage: "resource.struct_rusage") -> None:
        """Count what a child that has ended used."""
        self._cpu_seconds += usage.ru_utime + usage.ru_stime
        self._tree.add_ended(usage.ru_maxrss)

    def has_lost_repository(self, status: "int | None") -> bool:
        """Say whether the job's Butler repository has gone away. ``status`` is `None` while the job runs."""
        if self.repository_watch is None or (status is not None and os.WIFSIGNALED(status)):
            return False
        if status is not None:
            self.repository_watch.look_once_more()
        return bool(self.repository_watch.lost_path)

    def kill_job(self) -> None:
        """Kill the job's processes, before they can record what they have concluded."""
        from .hangs import kill_all

        kill_all(self._tree)

    def report(self, status: int, is_hung: bool = False, has_lost_repository: bool = False) -> None:
        """Tell the submit machine of the try, whose status is given as `os.wait` does."""
        self.has_ended = True
        matched: set[int] = set()
        error = ""
        own_error = (
            self.repository_watch.print_error() if has_lost_repository and self.repository_watch else ""
        )
        self._tree.look()
        if status or self._is_stopping:
            self._copy_output()
        is_signal = os.WIFSIGNALED(status)
        words = [
            f"{MARK} {VERSION} try={self._earlier_tries}",
            f"peak_kib={self._tree.peak} cpu_ms={round(self._cpu_seconds * 1000)}",
            f"signal={os.WTERMSIG(status)}" if is_signal else f"exit={os.WEXITSTATUS(status)}",
            f"copied={self._has_copied:d}",
        ]
        if is_hung:
            words.append("hung=1")
        elif status and not is_signal:
            with contextlib.suppress(Exception):  # The try is still measured.
                from .failed_try import Rules

                rules = Rules(self._ad, os.fsdecode(self._command))
                matched, error = rules.apply_to(own_error) if own_error else rules.apply(*_OUTPUTS)
        line = " ".join([*words, f"error={error}"] if error else words).encode()
        if is_hung or matched:
            self._report_for_recovery(line, matched, error)
        else:
            with Chirp(self._chirp_config) as chirp:
                chirp.ask(b"ulog", line)

    def _report_for_recovery(self, line: bytes, matched: "set[int]", error: str) -> None:
        """Tell the job's expressions too. Wait for a shadow that is away, as the starter would have to."""
        from .failed_try import facts_of_try

        lease = self._ad.get("JobLeaseDuration", b"")
        start = time.monotonic()
        deadline = start + (int(lease) if lease.isdigit() else 0)
        while True:
            try:
                with Chirp(self._chirp_config) as chirp:
                    chirp.check_shadow()
                    with contextlib.suppress(Refused):
                        seconds = time.monotonic() - self._start
                        chirp.set_attributes(facts_of_try(self._ad, seconds, matched, error))
                        self.has_told_ad = True
                    chirp.ask(b"ulog", line)
                return
            except (Refused, Unreachable):
                return
            except OSError:
                # Each attempt leaves lines in the starter's log.
                next_attempt = time.monotonic() + min(10, 0.5 + (time.monotonic() - start) / 5)
                while time.monotonic() < next_attempt:
                    if self._is_stopping or time.monotonic() > deadline:
                        return
                    time.sleep(0.1)
