"""The monitor, which runs around a job on its worker, and tells the submit machine what the pool cannot see.

``launch.sh`` starts it, with the words of the job's command in variables. It
starts that command, hands it each signal, and ends in the same way. Meanwhile
it measures the memory of all the job's processes, and copies what the job
prints to the submit machine. At the end it writes a line such as this to the
run's event log::

    bps_monitor 1 try=0 peak_kib=317204 cpu_ms=5120 exit=1 copied=1 error=KeyError: 'g'

If the job's ad asks for it, the monitor also stops a job that hangs or whose Butler repository
is away, and says in that ad which rules the errors of a failed try match. `interface` has the names.

`packing` puts this module and those that it imports into one file, which travels
with a run's jobs. So they import only each other and the standard library, and
must work with Python 3.6, which RHEL 8 has. Nothing that goes wrong here may
change the job's result, and nothing is printed unless the monitor fails the try.
"""

import contextlib
import os
import signal
import sys
import time

from .observer import SHORT_PAUSE, Observer

_SET_DUMPABLE, _SET_CHILD_SUBREAPER = 4, 36

# The exit code of a hung job whose ad could not be told, as that of "timeout". A death by SIGKILL would
# pass for a lack of memory.
_UNTOLD_HANG = 124

# After a fault of our own, a handler would have the same instruction run again for ever.
_FAULTS = {signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV}
_NOT_HANDED_ON = {signal.SIGCHLD, signal.SIGKILL, signal.SIGSTOP, *_FAULTS}


def _set_process_option(option: int, value: int) -> None:
    import ctypes  # Late, because not every Python has it.

    ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _take_words(environment: "dict[bytes, bytes]") -> "list[bytes]":
    """Remove the words of the job's command from the launcher's variables, and return them."""
    return [environment.pop(b"_bps_word_%d" % n) for n in range(int(environment.pop(b"_bps_words")))]


def _become_job(mask: "set[int | signal.Signals]", wants_stacks: bool = False) -> None:
    """Replace this process by the job, with all put back that the launcher and Python have changed."""
    environment = dict(os.environb)
    status = environment.pop(b"_bps_status")
    ignored = int(status.partition(b"\nSigIgn:")[2].split()[0], 16)
    for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGCHLD):
        signal.signal(number, signal.SIG_IGN if ignored >> (number - 1) & 1 else signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    words = _take_words(environment)
    if wants_stacks:  # Then Python prints its stacks when it gets SIGABRT.
        environment[b"PYTHONFAULTHANDLER"] = environment.get(b"PYTHONFAULTHANDLER") or b"1"
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    os.execve(words[0], words, environment)


def _hand_signals_on(job: int, signals: "set[int]", observer: Observer) -> None:
    """Have each signal reach the job at once, even while we wait for the starter."""

    def hand_on(number: int, frame: object) -> None:
        if number != signal.SIGCONT:
            observer.note_signal()
        if not observer.has_ended:  # Its id may then be another's.
            with contextlib.suppress(OSError):
                os.kill(job, number)

    for number in signals - _NOT_HANDED_ON:
        signal.signal(number, hand_on)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, signals - _NOT_HANDED_ON)


def _reap(job: int, observer: "Observer | None") -> "int | None":
    """Collect the children that have ended. Return the job's status if it is one of them."""
    status = None
    with contextlib.suppress(ChildProcessError):
        while True:
            pid, its_status, usage = os.wait4(-1, os.WNOHANG)
            if pid == 0:
                break
            status = its_status if pid == job else status
            if observer:
                observer.note_ended(usage)
    return status


def _wait_for(job: int, observer: "Observer | None") -> int:
    """Observe the job until it has ended or hangs, and return its status."""
    status, next_look, pause = None, time.monotonic() + SHORT_PAUSE, SHORT_PAUSE
    while status is None:
        # The result is not used. If we are suspended until after the time is up, Python returns garbage.
        signal.sigtimedwait({signal.SIGCHLD}, max(0.0, next_look - time.monotonic()) if observer else 1)
        status = _reap(job, observer)
        if observer is None:
            continue
        try:
            if observer.has_lost_repository(status):
                status = os.EX_TEMPFAIL << 8  # Whatever the job says, its results cannot be trusted.
                observer.kill_job()
                _reap(job, observer)
                observer.report(status, has_lost_repository=True)
            elif status is not None:
                observer.report(status)
            elif time.monotonic() >= next_look:
                last_pause, pause = pause, observer.look()
                next_look = time.monotonic() + pause
                if observer.hang_watch and observer.hang_watch.is_hung(last_pause):
                    status = _UNTOLD_HANG << 8  # However the job takes it.
                    observer.hang_watch.stop()
                    _reap(job, observer)
                    observer.report(int(signal.SIGKILL), is_hung=True)
                    status = int(signal.SIGKILL) if observer.has_told_ad else status
        except Exception:  # The try goes unmeasured, which the run's report says.
            observer = None
    return status


def _end_like(status: int) -> None:
    """End this process in the way that the job did."""
    if not os.WIFSIGNALED(status):
        os._exit(os.WEXITSTATUS(status))
    number = os.WTERMSIG(status)
    try:
        _set_process_option(_SET_DUMPABLE, 0)  # Our core would replace the job's.
        if number != signal.SIGKILL:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
        os.kill(os.getpid(), number)
    finally:
        os._exit(128 + number)  # The first process of a container cannot kill itself.


def main() -> None:
    """Run a job. With ``--check``, only fail if this Python cannot do so."""
    if sys.argv[1:] == ["--check"]:
        _set_process_option(_SET_CHILD_SUBREAPER, 0)
        return
    signals = {*range(1, 32), *range(signal.SIGRTMIN, signal.SIGRTMAX + 1)}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        observer = Observer(b" ".join(word[:4096] for word in _take_words(dict(os.environb))))
        _set_process_option(_SET_CHILD_SUBREAPER, 1)  # A process whose parent ends then stays in the tree.
        leads_session = os.getsid(0) == os.getpid()
        job = os.fork()
    except Exception:
        _become_job(mask)
    if job == 0:
        if leads_session:  # So a signal to the job's whole group works, and reaches it only once.
            os.setsid()
        _become_job(mask, wants_stacks=observer.hang_watch is not None)
    if observer.repository_watch:  # Its thread gets no signals, as they are still blocked.
        with contextlib.suppress(Exception):
            observer.repository_watch.start()
    _hand_signals_on(job, signals, observer)
    _end_like(_wait_for(job, observer))
