"""The monitor, which runs around a job on its worker, and tells the submit machine what the pool cannot see.

``launch.sh`` starts it, with the words of the job's command in variables. It
starts that command, hands it each signal, and ends in the same way. Meanwhile
it measures the memory of all the job's processes, and copies what the job
prints to the submit machine. At the end it writes a line such as this to the
run's event log::

    bps_monitor 1 try=0 peak_kib=317204 cpu_ms=5120 exit=1 copied=1 error=KeyError: 'g'

Each run has a copy of this file, which travels with its jobs. So it imports
only the standard library, and must work with Python 3.6, which RHEL 8 has.
Nothing that goes wrong here may change the job's result, and nothing is printed.
"""

import contextlib
import os
import resource
import signal
import socket
import sys
import time

MARK = "bps_monitor"
VERSION = 1
"""The version of the line's form. A new field needs no new version, as readers pass over unknown ones."""

OUTPUT_ATTRIBUTES = ("bps_output_file", "bps_error_file")
"""The job's attributes that say to which files its standard output and standard error are copied."""

_USUAL_PAUSE, _SHORT_PAUSE = 0.1, 0.02
# The shares of a core that go into looking at the processes, and into finding the pages that they share.
_SHARE_FOR_LOOKING, _SHARE_FOR_PAGES = 0.003, 0.001

_PIDS = 1 << 22  # Linux has no higher id for a process.
_FORKED_WITHOUT_EXEC = 0x40
_PAGE_KIB = resource.getpagesize() // 1024
_SET_DUMPABLE, _SET_CHILD_SUBREAPER = 4, 36

# After a fault of our own, a handler would have the same instruction run again for ever.
_FAULTS = {signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV}
_NOT_HANDED_ON = {signal.SIGCHLD, signal.SIGKILL, signal.SIGSTOP, *_FAULTS}

_CHIRP_SECONDS = 5.0
_PIECE_BYTES = 1 << 18
_MOST_BYTES_AT_ONCE = 1 << 22
_LONGEST_ERROR = 600  # An event holds 1,023 bytes.

START_OF_TRACEBACK = "Traceback (most recent call last):"
QUANTUM_RAISED = "} failed. Exception "
# pipetask raises this after it has logged the task's own exception. It is the same for every failure.
_SUMMARY_EXCEPTION = "MPGraphExecutorError: One or more tasks failed"
_ERROR_WORDS = (
    *("error", "fatal", "exception", "killed", " fault", "abort", "failed", "cannot", "unable to"),
    *("not found", "no such", "denied", "refused", "timed out", "no space", "disk full", "quota"),
)


def _read(path: str) -> bytes:
    """Return a small file, or nothing if it is gone. This is three times as quick as with `open`."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, 1 << 14)
        finally:
            os.close(descriptor)
    except OSError:
        return b""


def _number(text: bytes, name: bytes) -> int:
    """Return the number in a line such as ``VmHWM:  12 kB``, or 0 if there is no such line."""
    start = text.find(b"\n" + name + b":")
    return int(text[start + len(name) + 2 : start + 64].split(None, 1)[0]) if start >= 0 else 0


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
        self.parent = _number(status, b"PPid")
        self.shared_memory = _number(status, b"RssShmem")
        data = _number(status, b"RssAnon") + self.shared_memory
        self.data_before, self.data = self.data if self.looks > 1 else data, data
        mapped = _number(status, b"RssFile")
        self.code = min(mapped, _number(status, b"VmExe") + _number(status, b"VmLib"))
        self.files = max(self.files, mapped - self.code)
        highest = _number(status, b"VmHWM")
        self.has_risen, self.highest = highest > self.highest, highest

    def inherit(self, parent: "Process") -> None:
        """Guess what a new fork shares with its parent, which may have freed that since."""
        self.inherited = min(self.data, max(parent.data, parent.data_before))
        self.has_risen = self.highest > parent.highest  # After vfork, it shows its parent's record.

    def update_forking(self) -> int:
        """Find out whether it is still a fork. Return how much it has touched since the last call."""
        fields = _read(f"/proc/{self.pid}/stat").rpartition(b")")[2].split()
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
        text = _read(f"/proc/{self.pid}/smaps_rollup")
        share = _number(text, b"Pss_Anon") + _number(text, b"Pss_Shmem") or _number(text, b"Pss")
        if not share:
            return self.inherited, self.inherited
        data = _number(text, b"Anonymous") + self.shared_memory  # It may have changed since the look.
        self.data = min(self.data, data)
        return max(0, data - share), _number(text, b"Shared_Dirty") + _number(text, b"Shared_Clean")


class ProcessTree:
    """The memory of all processes below this one, in KiB. Make it before the first is started.

    Looking from time to time would miss a spike. But the kernel keeps the
    highest size of each process, and tells a parent the highest of all that
    have ended. To those, we add what the other processes had at the time.
    """

    def __init__(self) -> None:
        if os.readlink("/proc/self") != str(os.getpid()) or not _number(
            _read("/proc/self/status"), b"RssAnon"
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
        return int(_read("/proc/loadavg").split()[-1])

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
            status = _read(f"/proc/{pid}/status")
            parent = _number(status, b"PPid")
            is_ours = parent == os.getpid() or parent in earlier or parent in self.processes
            if not is_ours or _number(status, b"Tgid") != pid:  # A thread has an id too.
                continue
            process = self.processes[pid] = earlier.get(pid) or Process(pid)
            if process.is_fork:
                self._touched += process.update_forking()
                if not process.is_fork:  # The status may be from just before it started its program.
                    status = _read(f"/proc/{pid}/status")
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
        if all(_number(_read(f"/proc/{each.pid}/status"), b"RssAnon") for each in origins + forks):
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


class Chirp:
    """A connection to HTCondor's starter, which passes requests on to the submit machine."""

    def __init__(self, config: bytes) -> None:
        host, port, cookie = config.split()[:3]
        self._socket = socket.socket(socket.AF_INET6 if b":" in host else socket.AF_INET)
        self._socket.settimeout(_CHIRP_SECONDS)
        self._socket.connect((host, int(port)))
        self._answers = self._socket.makefile("rb")
        self.ask(b"cookie", cookie)

    def ask(self, *words: "bytes | int", data: bytes = b"", further_lines: int = 0) -> int:
        """Make one request, and return its result. Raise `OSError` if it is refused."""
        texts = [b"%d" % word if isinstance(word, int) else word for word in words]
        escaped = [text.replace(b"\\", b"\\\\").replace(b" ", b"\\ ") for text in texts]
        # A SIGPIPE would be handed on to the job.
        self._socket.sendall(b" ".join(escaped) + b"\n" + data, socket.MSG_NOSIGNAL)
        result = int(self._answers.readline() or -1)
        if result < 0:
            raise OSError(f"The starter answered {result}.")
        for _ in range(further_lines):
            self._answers.readline()
        return result

    def __enter__(self) -> "Chirp":
        return self

    def __exit__(self, *error: object) -> None:
        self._answers.close()
        self._socket.close()


class OutputCopy:
    """The copy on the submit machine of a file that the job prints to.

    HTCondor brings that file back only if the job ends by itself, and then replaces the copy.
    """

    def __init__(self, stream: int, destination: bytes) -> None:
        self._file = os.open(f"/proc/self/fd/{stream}", os.O_RDONLY)
        self._destination = destination
        self._sent: int | None = None
        """How far the file has been copied, or `None` if the copy has to start anew."""

    def is_behind(self) -> bool:
        """Say whether the job has printed what the copy lacks."""
        return os.fstat(self._file).st_size != (self._sent or 0)

    def send(self, chirp: Chirp) -> None:
        """Bring the copy up to date."""
        status = os.fstat(self._file)
        is_new = self._sent is None or self._sent > status.st_size
        position = 0 if is_new else self._sent or 0
        # The starter dies, and the job with it, if it cannot reach the submit machine for an "open".
        # For the same reason the file is not kept open: a new shadow would take its number for another's.
        chirp.ask(b"access", b".", os.F_OK)
        self._sent = None
        flags = b"wct" if is_new else b"wca"
        remote = chirp.ask(b"open", self._destination, flags, status.st_mode & 0o666, further_lines=1)
        try:
            skipped = status.st_size - position - _MOST_BYTES_AT_ONCE
            if skipped > 0:
                position += skipped
                note = b"\n[The monitor has left %d bytes out of this copy.]\n" % skipped
                chirp.ask(b"write", remote, len(note), data=note)
            for start in range(position, status.st_size, _PIECE_BYTES):
                piece = os.pread(self._file, min(_PIECE_BYTES, status.st_size - start), start)
                if piece and chirp.ask(b"write", remote, len(piece), data=piece) != len(piece):
                    raise OSError("The submit machine took only a part.")
            self._sent = status.st_size
        finally:
            chirp.ask(b"close", remote)


def _is_in_scratch_directory(stream: int) -> bool:
    """Say whether a standard stream is a file of the worker's, and not the run's own file or a pipe."""
    name = os.path.basename(os.readlink(f"/proc/self/fd/{stream}"))
    path = os.path.join(os.environ.get("_CONDOR_SCRATCH_DIR", "/dev/null"), name)
    return os.path.isfile(path) and os.path.samestat(os.stat(path), os.fstat(stream))


def _names_exception(line: str) -> bool:
    name = line.partition(":")[0]
    is_one_name = name.replace(".", "").replace("_", "").isalnum()
    return is_one_name and name.endswith(("Error", "Exception", "Exit", "Interrupt"))


def index_of_error(lines: "list[str]") -> "int | None":
    """Find the last Python exception or, failing that, the last line that sounds like an error.

    The lines must not be empty. The submit machine reads outputs by the same rule.
    """
    # The command "butler" ends with a bare "Error:", after it has logged the reason.
    lines = [" " if line.strip() == "Error:" else line for line in lines]
    exceptions = []
    is_in_traceback = False
    for index, line in enumerate(lines):
        if line.endswith(START_OF_TRACEBACK):
            is_in_traceback = True
        elif not line[0].isspace():
            if is_in_traceback or _names_exception(line):
                exceptions.append(index)
            is_in_traceback = False
    # Logging often goes on after the line that matters.
    if exceptions:
        tasks_own = [index for index in exceptions if _SUMMARY_EXCEPTION not in lines[index]]
        # A program may survive an exception, and then die of something else.
        fatal = [index for index in range(exceptions[-1] + 1, len(lines)) if "fatal" in lines[index].lower()]
        return (fatal or tasks_own or exceptions)[-1]
    lowered = "\n".join(lines).lower()
    position = max(map(lowered.rfind, _ERROR_WORDS))
    return lowered.count("\n", 0, position) if position >= 0 else None


def _lines_from_end(path: str) -> "list[str]":
    """Return the last lines of an output. If they only say that a quantum failed, return its error."""
    with open(path, "rb") as file:
        end = file.seek(0, os.SEEK_END)
        file.seek(max(0, end - (1 << 14)))
        tail = file.read(1 << 14).decode(errors="replace")
        if _SUMMARY_EXCEPTION in tail:
            for start in range(end, max(0, end - (256 << 20)), -_PIECE_BYTES):
                file.seek(max(0, start - _PIECE_BYTES))
                _, found, rest = file.read(_PIECE_BYTES + (1 << 12)).rpartition(QUANTUM_RAISED.encode())
                if found:
                    return [START_OF_TRACEBACK, rest.partition(b"\n")[0].decode(errors="replace") or "?"]
    return [line for line in tail.splitlines()[end > 1 << 14 :] if line.strip()]


def _error_in_output() -> str:
    """Return the line of the job's standard error, or else of its output, that says why it failed."""
    for path in filter(os.path.isfile, ("/proc/self/fd/2", "/proc/self/fd/1")):
        lines = _lines_from_end(path)
        index = index_of_error(lines)
        if index is not None:
            return lines[index].strip()
    return ""


def _without_password(word: str) -> str:
    """Hide a URL that may hold a password, as a site may also write each event to a log that all can read."""
    if "://" in word and ("@" in word or "?" in word):
        return word.partition("://")[0] + "://***"
    return word


def _spelled(text: str) -> str:
    """Return text as part of an event. Without parentheses, it cannot look like the heading of another."""
    data = " ".join(map(_without_password, text.split(" "))).encode()[: _LONGEST_ERROR + 1]
    spelled = "".join(
        chr(byte) if 32 <= byte < 127 and byte not in b"%()" else f"%{byte:02X}" for byte in data
    )
    # It is cut between words, so that no "%" loses its digits.
    return spelled if len(spelled) <= _LONGEST_ERROR else spelled[:_LONGEST_ERROR].rpartition(" ")[0]


def _job_attributes(*names: str) -> "dict[str, bytes]":
    """Return the texts of some attributes of the job's ad, without any quotes."""
    with open(os.environ["_CONDOR_JOB_AD"], "rb") as file:
        entries = (line.rstrip(b"\n").partition(b" = ") for line in file)
        found = ((name.decode(errors="replace"), value) for name, _, value in entries)
        return {name: value.strip(b'"') for name, value in found if name in names}


class Observer:
    """All that the monitor does apart from running the job. Make it before the job is started."""

    def __init__(self) -> None:
        self._tree = ProcessTree()
        self._cpu_seconds = 0.0
        self._for_looking = Allowance(0.03, _SHARE_FOR_LOOKING, 0.5)
        self._used_before = time.process_time()
        # The job may delete these files.
        self._chirp_config = _read(os.environ["_CONDOR_CHIRP_CONFIG"])
        counts = ("NumJobStarts", "NumJobCompletions")
        ad = _job_attributes(*counts, "MemoryProvisioned", *OUTPUT_ATTRIBUTES)
        self._earlier_tries = max(int(ad.get(name, 0)) for name in counts)
        slot_mib = ad.get("MemoryProvisioned", b"")
        self._slot_kib = int(slot_mib) * 1024 if slot_mib.isdigit() else 0

        self._copies = [
            OutputCopy(stream, ad[name])
            for stream, name in enumerate(OUTPUT_ATTRIBUTES, start=1)
            if name in ad and _is_in_scratch_directory(stream)
        ]
        self._has_copied = False
        # Each copy costs the submit machine, which may have thousands of running jobs.
        self._for_copies = Allowance(2, 1 / 30, 2)
        self._for_urgent_copies = Allowance(10, 1 / 10, 10)
        self._is_stopping = False
        if self._earlier_tries:  # The file may be one that all tries share, and hold the last one's output.
            self._copy_output()

    def _copy_output(self) -> None:
        try:
            if self._copies:
                with Chirp(self._chirp_config) as chirp:
                    for copy in self._copies:
                        copy.send(chirp)
                self._has_copied = True
        except socket.timeout:  # The starter cannot be reached, and each attempt would keep us from looking.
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
        return _SHORT_PAUSE if is_growing and not is_one_process else _USUAL_PAUSE

    def note_signal(self) -> None:
        """Note that the job has been sent a signal. A hard kill may follow."""
        self._is_stopping = True

    def note_ended(self, usage: "resource.struct_rusage") -> None:
        """Count what a child that has ended used."""
        self._cpu_seconds += usage.ru_utime + usage.ru_stime
        self._tree.add_ended(usage.ru_maxrss)

    def report(self, status: int) -> None:
        """Tell the submit machine of the try, whose status is given as `os.wait` does."""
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
        error = _spelled(_error_in_output()) if status and not is_signal else ""
        if error:
            words.append(f"error={error}")
        with Chirp(self._chirp_config) as chirp:
            chirp.ask(b"ulog", " ".join(words).encode())


def _set_process_option(option: int, value: int) -> None:
    import ctypes  # Late, because not every Python has it.

    ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _become_job(mask: "set[int | signal.Signals]") -> None:
    """Replace this process by the job, with all put back that the launcher and Python have changed."""
    environment = dict(os.environb)
    status = environment.pop(b"_bps_status")
    ignored = int(status.partition(b"\nSigIgn:")[2].split()[0], 16)
    for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGCHLD):
        signal.signal(number, signal.SIG_IGN if ignored >> (number - 1) & 1 else signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    words = [environment.pop(b"_bps_word_%d" % n) for n in range(int(environment.pop(b"_bps_words")))]
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    os.execve(words[0], words, environment)


def _hand_signals_on(job: int, signals: "set[int]", observer: Observer) -> None:
    """Have each signal reach the job at once, even while we wait for the starter."""

    def hand_on(number: int, frame: object) -> None:
        if number != signal.SIGCONT:
            observer.note_signal()
        with contextlib.suppress(OSError):  # It may have ended.
            os.kill(job, number)

    for number in signals - _NOT_HANDED_ON:
        signal.signal(number, hand_on)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, signals - _NOT_HANDED_ON)


def _wait_for(job: int, observer: "Observer | None") -> int:
    """Observe the job until it has ended, and return its status."""
    status, next_look = None, time.monotonic() + _SHORT_PAUSE
    while status is None:
        # The result is not used. If we are suspended until after the time is up, Python returns garbage.
        signal.sigtimedwait({signal.SIGCHLD}, max(0.0, next_look - time.monotonic()) if observer else 1)
        ended = []
        while status is None:
            pid, its_status, usage = os.wait4(-1, os.WNOHANG)
            if pid == 0:
                break
            ended.append(usage)
            status = its_status if pid == job else None
        if observer is None:
            continue
        try:
            for usage in ended:
                observer.note_ended(usage)
            if status is not None:
                observer.report(status)
            elif time.monotonic() >= next_look:
                next_look = observer.look() + time.monotonic()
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
        observer = Observer()
        _set_process_option(_SET_CHILD_SUBREAPER, 1)  # A process whose parent ends then stays in the tree.
        leads_session = os.getsid(0) == os.getpid()
        job = os.fork()
    except Exception:
        _become_job(mask)
    if job == 0:
        if leads_session:  # So a signal to the job's whole group works, and reaches it only once.
            os.setsid()
        _become_job(mask)
    _hand_signals_on(job, signals, observer)
    _end_like(_wait_for(job, observer))


if __name__ == "__main__":
    main()
