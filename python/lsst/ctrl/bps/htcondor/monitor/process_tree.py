"""The job's processes, and the memory that they have together."""

import os
import resource
import time

TYPE_CHECKING = False  # Importing typing would take 10 ms.
if TYPE_CHECKING:
    from collections.abc import Callable

_SHARE_FOR_PAGES = 0.001
"""The share of a core that goes into finding the pages that processes share."""

_PIDS = 1 << 22  # Linux has no higher id for a process.
_FORKED_WITHOUT_EXEC = 0x40
_PAGE_KIB = resource.getpagesize() // 1024


def read(path: str) -> bytes:
    """Return a small file, or nothing if it is gone. This is three times as quick as with `open`."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, 1 << 14)
        finally:
            os.close(descriptor)
    except OSError:
        return b""


def number_in(text: bytes, name: bytes) -> int:
    """Return the number in a line such as ``VmHWM:  12 kB``, or 0 if there is no such line."""
    start = text.find(b"\n" + name + b":")
    return int(text[start + len(name) + 2 : start + 64].split(None, 1)[0]) if start >= 0 else 0


def answer_in_time(question: "Callable[[], bool]", seconds: float) -> "bool | None":
    """Call a function in a child, since a file system that is away can hold a process for ever.

    Return its answer, `False` if it raises an exception, or `None` if it takes too long.
    """
    child = os.fork()
    if child == 0:
        try:
            os._exit(question())
        finally:
            os._exit(0)
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        time.sleep(0.005)
        pid, status = os.waitpid(child, os.WNOHANG)
        if pid:
            return status == 1 << 8
    os.kill(child, 9)
    return None


class Allowance:
    """An amount that is used up, and that grows again by ``rate`` each second, up to ``most``."""

    def __init__(self, first: float, rate: float, most: float) -> None:
        self._left, self._rate, self._most = first, rate, most
        self._time = time.monotonic()

    def is_left(self) -> bool:
        """Say whether any is left."""
        now = time.monotonic()
        self._left = min(self._most, self._left + self._rate * (now - self._time))
        self._time = now
        return self._left > 0

    def use(self, amount: float) -> None:
        """Take an amount off, even if that is more than is left."""
        self._left -= amount


class Process:
    """One of the job's processes. Sizes are in KiB."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.parent = 0
        self.data = 0
        """Its pages that belong to no file."""

        self.data_before = 0
        self.shared_memory = 0
        """The part of its data that it has mapped so that other processes can use it too."""

        self.code = 0
        """The pages of its program and libraries."""

        self.files = 0
        """The most pages of other files that it has had mapped. They are page cache, and do not count."""

        self.highest = 0
        """The kernel's record of the most that it has had of all three together."""

        self.has_risen = False
        self.is_fork = True
        """Whether it still runs its parent's program, so that the two may share data."""

        self.inherited = 0
        """The part of its data that is counted for other processes."""

        self.faults = 0
        self.looks = 0

    @property
    def own(self) -> int:
        """The data that is counted for it."""
        return max(0, self.data - self.inherited)

    def update(self, status: bytes) -> None:
        """Take in the text of its ``status`` file."""
        self.looks += 1
        self.parent = number_in(status, b"PPid")
        self.shared_memory = number_in(status, b"RssShmem")
        data = number_in(status, b"RssAnon") + self.shared_memory
        self.data_before, self.data = self.data if self.looks > 1 else data, data
        mapped = number_in(status, b"RssFile")
        self.code = min(mapped, number_in(status, b"VmExe") + number_in(status, b"VmLib"))
        self.files = max(self.files, mapped - self.code)
        highest = number_in(status, b"VmHWM")
        self.has_risen, self.highest = highest > self.highest, highest

    def inherit(self, parent: "Process") -> None:
        """Guess what a new fork shares with its parent, which may have freed that since."""
        self.inherited = min(self.data, max(parent.data, parent.data_before))
        self.has_risen = self.highest > parent.highest  # After vfork, it shows its parent's record.

    def update_forking(self) -> int:
        """Find out whether it is still a fork. Return how much it has touched since the last call."""
        fields = read(f"/proc/{self.pid}/stat").rpartition(b")")[2].split()
        if not fields:
            return 0
        if self.is_fork and not int(fields[6]) & _FORKED_WITHOUT_EXEC:
            self.is_fork = False
            self.inherited = self.files = self.highest = 0
        earlier, self.faults = self.faults, int(fields[7])
        # One fault can bring in a huge page.
        return max((self.faults - earlier) * _PAGE_KIB, abs(self.data - self.data_before))

    def shared_with_others(self) -> "tuple[int, int]":
        """Return the part of its data that the kernel's proportional count gives to other processes.

        The second number is all of its data that another process has too.
        """
        text = read(f"/proc/{self.pid}/smaps_rollup")
        share = number_in(text, b"Pss_Anon") + number_in(text, b"Pss_Shmem") or number_in(text, b"Pss")
        if not share:
            return self.inherited, self.inherited
        data = number_in(text, b"Anonymous") + self.shared_memory  # It may have changed since the look.
        self.data = min(self.data, data)
        return max(0, data - share), number_in(text, b"Shared_Dirty") + number_in(text, b"Shared_Clean")


class ProcessTree:
    """The memory of all processes below this one, in KiB. Make it before the first is started.

    Looking from time to time would miss a spike. But the kernel keeps the
    highest size of each process, and tells a parent the highest of all that
    have ended. To those, we add what the other processes had at the time.
    """

    def __init__(self) -> None:
        if os.readlink("/proc/self") != str(os.getpid()) or not number_in(
            read("/proc/self/status"), b"RssAnon"
        ):
            raise OSError("/proc does not show the job's processes.")
        self.total = 0
        self.peak = 0
        self.processes: dict[int, Process] = {}
        self._newest_pids = [self._newest_pid()] * 2
        self._highest = 0
        self._beside_highest = 0
        self._touched = 0
        self._pages_time = 0.0
        self.cpu_for_pages = 0.0
        self._for_pages = Allowance(0.04, _SHARE_FOR_PAGES, 1.0)

    @staticmethod
    def _newest_pid() -> int:
        return int(read("/proc/loadavg").split()[-1])

    def _new_pids(self) -> "list[int]":
        """Return the ids that the machine has given out lately, oldest first.

        Not every kernel lists a process's children, and a large machine has too many
        processes to read. Each id comes twice, as it is given out before its process shows.
        """
        before, last = self._newest_pids[0], self._newest_pid()
        self._newest_pids = [self._newest_pids[1], last]
        if 0 <= last - before <= 500:
            return list(range(before + 1, last + 1))
        ages = [(last - int(name)) % _PIDS for name in os.listdir("/proc") if name.isdigit()]
        return [(last - age) % _PIDS for age in sorted(ages, reverse=True) if age < (last - before) % _PIDS]

    def _update_processes(self) -> None:
        earlier, self.processes = self.processes, {}
        for pid in [*earlier, *(pid for pid in self._new_pids() if pid not in earlier)]:
            status = read(f"/proc/{pid}/status")
            parent = number_in(status, b"PPid")
            is_ours = parent == os.getpid() or parent in earlier or parent in self.processes
            if not is_ours or number_in(status, b"Tgid") != pid:  # A thread has an id too.
                continue
            process = self.processes[pid] = earlier.get(pid) or Process(pid)
            if process.is_fork:
                self._touched += process.update_forking()
                if not process.is_fork:  # The status may be from just before it started its program.
                    status = read(f"/proc/{pid}/status")
            process.update(status)
            if process.is_fork and process.looks == 1 and parent in self.processes:
                process.inherit(self.processes[parent])

    def _count_shared_pages(self) -> None:
        """Find out again what forks share, if they have touched enough pages for that to have changed."""
        # A child of vfork touches few pages. Until its program starts, its parent's memory shows as its own.
        forks = [p for p in self.processes.values() if p.is_fork and p.looks > 1 and p.faults > 100]
        forks = [fork for fork in forks if fork.data > self.peak / 50]
        if not forks:
            return
        parents = {self.processes.get(fork.parent) for fork in forks}
        origins = [each for each in parents if each and not each.is_fork]
        self._touched += sum(each.update_forking() for each in origins)
        is_due = self._touched > self.peak / 20 and time.monotonic() > self._pages_time + 0.3
        if not is_due or not self._for_pages.is_left():
            return
        start = time.process_time()
        shared_by_origins = sum(each.shared_with_others()[0] for each in origins)
        shares = [fork.shared_with_others() for fork in forks]
        cost = time.process_time() - start
        self._for_pages.use(cost)
        self.cpu_for_pages += cost
        self._pages_time = time.monotonic()
        # When one ends, the shares of the others grow, and those that were read do not add up.
        if all(number_in(read(f"/proc/{each.pid}/status"), b"RssAnon") for each in origins + forks):
            self._touched = 0
            # An origin counts in full, which stays right when its forks end.
            # But a part of what it shares may be with forks that were not read.
            whole = sum(share for share, _ in shares) or 1
            for fork, (share, most) in zip(forks, shares):
                fork.inherited = min(most, share + share * shared_by_origins // whole)

    def look(self) -> None:
        """Bring `total` and `peak` up to date."""
        own_before = {pid: process.own for pid, process in self.processes.items()}
        self._update_processes()
        self._count_shared_pages()
        code = max((process.code for process in self.processes.values()), default=0)
        data, data_before = sum(process.own for process in self.processes.values()), sum(own_before.values())
        self.total = data + code
        self.peak = max(self.peak, self.total)
        for pid, process in self.processes.items():
            # Of the others, only what they had both before and after a spike is sure to have been there.
            others = min(data - process.own, data_before - own_before.get(pid, 0))
            beside = others + code - process.code - process.files - process.inherited
            if process.has_risen:
                self.peak = max(self.peak, process.highest + beside)
            if process.highest >= self._highest:
                self._highest, self._beside_highest = process.highest, beside

    def add_ended(self, highest: int) -> None:
        """Count the highest size that the kernel gives for a child that has ended, and for its children."""
        if highest > self._highest:  # We take it for that of the largest process which we saw.
            self.peak = max(self.peak, highest + self._beside_highest)
