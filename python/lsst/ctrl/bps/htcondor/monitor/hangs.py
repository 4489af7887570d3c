"""Noticing that a job makes no progress, and stopping it.

A hung job is seldom quite still. Its threads wake for timers, and a parent polls its child. So CPU time alone
cannot tell it from one that gets little of a busy machine. But a thread that only polls goes back to sleep
within a fraction of a millisecond, and one that computes does not. doc/monitor.rst has the figures.
"""

import contextlib
import ctypes
import os
import resource
import signal
import socket
import stat
import struct
import time

from .interface import HANG_MARK
from .process_tree import ProcessTree, answer_in_time, number_in, read

_SECONDS_OF_WAKING = 0.001
"""The CPU time that a thread may use each time it wakes, without that being work."""

_SHARE_OF_WORK, _LEAST_WORK = 0.001, 0.005
"""The share of a core, and the seconds between two checks, from which the rest is progress."""

_BUSY_SHARE = 0.02
"""The share of a core from which a process is at work, however often it sleeps."""

_TICK = 1 / os.sysconf("SC_CLK_TCK")
_SHARE_FOR_CHECKS = 0.001
# The kernel's functions in which a thread waits for a socket. It wakes there only when bytes have moved.
_SOCKET_WAITS = (b"unix_stream", b"sk_wait", b"sk_stream_wait", b"skb_wait", b"sock_alloc_send")

_SECONDS_FOR_STACK, _SECONDS_FOR_STACKS, _SECONDS_TO_DIE = 3, 60, 2


def _stat_fields(pid: int) -> "list[bytes]":
    """Return the fields of a process's ``stat`` file from its state on, or none if it is gone."""
    return read(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def _entries(directory: str) -> "list[str]":
    try:
        return os.listdir(directory)
    except OSError:
        return []


def _link(path: str) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""


class Thread:
    """What the kernel has counted for a thread."""

    def __init__(self, directory: str) -> None:
        status = read(f"{directory}/status")
        self.state = status.partition(b"\nState:")[2].lstrip()[:1]
        self.sleeps = number_in(status, b"voluntary_ctxt_switches")
        self.seconds = int((read(f"{directory}/schedstat") or b"0").split()[0]) / 1e9
        self.bytes_read = number_in(b"\n" + read(f"{directory}/io"), b"rchar")
        self.place = read(f"{directory}/wchan")


class Activity:
    """What the kernel has counted for a process, with the children that it has waited for."""

    def __init__(self, pid: int) -> None:
        fields = _stat_fields(pid) or [b"0"] * 22
        self.seconds = sum(map(int, fields[11:15])) * _TICK
        self.pages = int(fields[21])
        io = read(f"/proc/{pid}/io")
        # What children have read is left out, since even "sleep" reads its libraries.
        self.moved = int(fields[9]) + sum(number_in(io, n) for n in (b"wchar", b"read_bytes", b"write_bytes"))
        """A number that grows with each write, and with each page that goes to or from a disk."""

        self.threads = {name: Thread(f"/proc/{pid}/task/{name}") for name in _entries(f"/proc/{pid}/task")}
        links = (_link(f"/proc/{pid}/fd/{name}") for name in _entries(f"/proc/{pid}/fd"))
        self.sockets = {int(link[8:-1]) for link in links if link.startswith("socket:[")}
        self.hides_io = not io


def _tcp_traffic(inodes: "set[int]") -> "dict[int, bytes]":
    """Return the counts of bytes of some TCP sockets, as ``ss -i`` gets them. ``/proc`` has none."""
    traffic = {}
    sock_diag, by_family, dump, info, all_but_idle = 4, 20, 0x301, 2, 0xFFF & ~(1 << 6 | 1 << 10)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, sock_diag) as kernel:
        kernel.settimeout(5)
        for family in (socket.AF_INET, socket.AF_INET6):
            request = struct.pack("=BBBxI48x", family, socket.IPPROTO_TCP, info, all_but_idle)
            kernel.send(struct.pack("=IHH8x", 16 + len(request), by_family, dump) + request)
            data, kind = b"", by_family
            while kind == by_family:
                data = data or kernel.recv(1 << 15)
                length, kind, result = struct.unpack_from("=IH10xi", data)
                message, data = data[:length], data[(length + 3) & ~3 :]
                if kind != by_family and result < 0 and family == socket.AF_INET:
                    raise OSError("The kernel does not list sockets.")
                inode = struct.unpack_from("=I", message, 84)[0] if kind == by_family else 0
                position = 88
                while inode in inodes and position < length:
                    size, name = struct.unpack_from("=HH", message, position)
                    if name == info:  # These are tcpi_bytes_acked and tcpi_bytes_received.
                        traffic[inode] = message[position + 124 : position + 140]
                    position += max(4, (size + 3) & ~3)
    return traffic


def has_worked(before: Activity, now: Activity, seconds: float) -> bool:
    """Say whether a process has made progress between two checks that are some seconds apart."""
    if now.moved != before.moved or now.pages > before.pages:
        return True
    if now.seconds - before.seconds > _BUSY_SHARE * seconds + 4 * _TICK:  # It is a sum of four rounded times.
        return True
    work = 0.0
    for name, thread in now.threads.items():
        earlier = before.threads.get(name)
        if earlier is None:
            continue
        sleeps = thread.sleeps - earlier.sleeps
        work += max(0.0, thread.seconds - earlier.seconds - sleeps * _SECONDS_OF_WAKING)
        is_starved = thread.state == earlier.state == b"R" and not sleeps
        # The answer to a "stat" counts no bytes. A file system that is away seldom wakes a thread.
        gets_answers = thread.state == earlier.state == b"D" and sleeps > max(1, seconds / 2)
        may_have_moved = sleeps and (now.hides_io or thread.place.startswith(_SOCKET_WAITS))
        if thread.bytes_read != earlier.bytes_read or is_starved or gets_answers or may_have_moved:
            return True
    return work > max(_LEAST_WORK, _SHARE_OF_WORK * seconds)


def _is_alive(pid: int) -> bool:
    fields = _stat_fields(pid)
    return bool(fields) and (fields[0] != b"Z" or fields[17] != b"1")


def _open_other_error_stream(pid: int) -> "int | None":
    """Open a process's standard error, at its end, if that is a pipe or a file and not the job's own."""
    with contextlib.suppress(OSError):
        path = f"/proc/{pid}/fd/2"
        status = os.stat(path)
        is_file = stat.S_ISREG(status.st_mode)
        if not os.path.samestat(status, os.fstat(2)) and (is_file or stat.S_ISFIFO(status.st_mode)):
            stream = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            if is_file:
                os.lseek(stream, 0, os.SEEK_END)
            return stream
    return None


def _print_stacks(pid: int) -> None:
    """Have Python's faulthandler print the stacks of a stopped process, which then dies."""
    # A limit of one byte also keeps the kernel from handing the core to a program. It is refused only if
    # the limit is 0 already. Not every Python has resource.prlimit.
    ctypes.CDLL(None).prlimit(pid, resource.RLIMIT_CORE, struct.pack("QQ", 1, 1), None)
    stream = _open_other_error_stream(pid)
    os.kill(pid, signal.SIGABRT)
    os.kill(pid, signal.SIGCONT)
    deadline, is_alive = time.monotonic() + _SECONDS_FOR_STACK, True
    while is_alive and time.monotonic() < deadline:
        time.sleep(0.02)
        is_alive = _is_alive(pid)
        if stream is not None:
            with contextlib.suppress(BlockingIOError):
                os.write(2, os.read(stream, 1 << 20))


def _signal_all(tree: ProcessTree, number: int) -> None:
    for _ in range(2):  # One may have started another just before.
        tree.look()
        for pid in tree.processes:
            with contextlib.suppress(OSError):
                os.kill(pid, number)


def kill_all(tree: ProcessTree) -> None:
    """Kill a job's processes. Wait for none that cannot die."""
    _signal_all(tree, signal.SIGKILL)
    deadline = time.monotonic() + _SECONDS_TO_DIE
    while any(map(_is_alive, tree.processes)) and time.monotonic() < deadline:
        time.sleep(0.02)


class HangWatch:
    """Watches the processes of a tree for progress.

    Parameters
    ----------
    tree : `ProcessTree`
        The job's processes, which the caller keeps up to date.
    timeout : `int`
        The seconds without progress after which the job is hung.
    """

    def __init__(self, tree: ProcessTree, timeout: int) -> None:
        self._tree, self._timeout = tree, timeout
        self._usual_interval = self._interval = min(30.0, max(0.25, timeout / 15))
        self._time = time.monotonic()
        self._unchecked = self._quiet = 0.0
        self._activities: dict[int, Activity] = {}
        self._traffic: dict[int, bytes] = {}

    def _check(self, seconds: float) -> None:
        before, self._activities = self._activities, {pid: Activity(pid) for pid in self._tree.processes}
        sockets = {inode for each in self._activities.values() for inode in each.sockets}
        traffic_before = self._traffic
        try:
            self._traffic = _tcp_traffic(sockets) if sockets else {}
        except (OSError, struct.error):
            for each in self._activities.values():
                each.hides_io |= bool(each.sockets)
        pairs = [(before[pid], now) for pid, now in self._activities.items() if pid in before]
        # What a new process does shows at the next check or, if it has ended by then, in its parent.
        is_new_work = any(
            now.moved or now.seconds > 4 * _TICK for pid, now in self._activities.items() if pid not in before
        )
        states = {thread.state for each in self._activities.values() for thread in each.threads.values()}
        has_traffic = self._traffic != traffic_before
        if not pairs or is_new_work or has_traffic or any(has_worked(*pair, seconds) for pair in pairs):
            self._quiet = 0.0
        elif states.isdisjoint((b"T", b"t")):  # Someone has stopped it, and may let it go on.
            self._quiet += seconds

    def is_hung(self, pause: float) -> bool:
        """Say whether nothing has moved for the timeout. Time beyond the planned ``pause`` does not count."""
        now = time.monotonic()
        # If we are late, the machine may have suspended us together with the job.
        self._unchecked += now - self._time if now - self._time < pause + 0.5 else pause
        self._time = now
        if self._unchecked >= self._interval:
            start = time.process_time()
            self._check(self._unchecked)
            self._unchecked = 0.0
            cost = time.process_time() - start
            self._interval = max(self._usual_interval, min(cost / _SHARE_FOR_CHECKS, self._timeout / 3))
        return self._quiet >= self._timeout

    def _describe(self) -> bool:
        """Write the mark, and then what each process waits for, to the job's standard error."""
        os.write(2, f"\n{HANG_MARK} Nothing has moved for {self._quiet:.0f} seconds.\n".encode())
        main_threads = {pid: each.threads.get(str(pid)) for pid, each in self._activities.items()}
        for pid in reversed(list(self._tree.processes)):  # A child is likelier to be the one that hangs.
            if not _is_alive(pid):
                continue
            with contextlib.suppress(OSError):
                name, main = read(f"/proc/{pid}/comm").strip(), main_threads.get(pid)
                place = b", at " + main.place if main and main.place.strip(b"0") else b""
                state = b" in state " + main.state if main else b""
                os.write(2, b"\nProcess %d (%b) waits%b%b.\n" % (pid, name, state, place))
                if "python" in os.path.basename(_link(f"/proc/{pid}/exe")):
                    _print_stacks(pid)
        return True

    def stop(self) -> None:
        """Keep the stacks of the job's Python processes, and kill all."""
        try:
            _signal_all(self._tree, signal.SIGSTOP)  # Then none acts on the end of another.
            # The job's output may be on the file system for which it waits.
            answer_in_time(self._describe, _SECONDS_FOR_STACKS)
        finally:
            kill_all(self._tree)
