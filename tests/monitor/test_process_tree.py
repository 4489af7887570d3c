"""The monitor's sum over processes, at moments that are too short to arrange with real ones."""

import os

import pytest

from lsst.ctrl.bps.htcondor.monitor import observer as observing
from lsst.ctrl.bps.htcondor.monitor import process_tree

PARENT, CHILD = 5_000_001, 5_000_002


class Machine:
    """A made-up ``/proc``. Sizes are in MiB."""

    def __init__(self, monkeypatch, tree):
        self.tree = tree
        self.files = {}
        self.after_read = {}
        self.pids = []
        monkeypatch.setattr(process_tree, "read", self.read)
        monkeypatch.setattr(self.tree, "_new_pids", lambda: self.pids)

    def read(self, path):
        text = self.files.get(path, "")
        self.after_read.pop(path, lambda: None)()
        return text.encode()

    def set(self, pid, data, highest=0, is_fork=False, faults=0, shared=0, sharers=1):
        """Describe a process. Of its data, the part ``shared`` is had by ``sharers`` processes."""

        def lines(**sizes):
            return "".join(f"\n{name}: {size * 1024:.0f} kB" for name, size in sizes.items())

        self.pids = sorted({*self.pids, pid})
        family = f"\nTgid: {pid}\nPPid: {os.getpid() if pid == PARENT else PARENT}"
        self.files[f"/proc/{pid}/status"] = family + lines(RssAnon=data, VmHWM=max(data, highest))
        self.files[f"/proc/{pid}/stat"] = f"{pid} (a) S 0 0 0 0 0 {0x40 * is_fork} {faults}"
        self.files[f"/proc/{pid}/smaps_rollup"] = lines(
            Anonymous=data, Pss_Anon=data - shared + shared / sharers, Shared_Dirty=shared
        )

    def look(self):
        self.tree.look()
        return self.tree.peak / 1024


@pytest.fixture
def machine(monkeypatch):
    return Machine(monkeypatch, process_tree.ProcessTree())


def test_a_child_that_starts_its_program_during_a_look_does_not_double_its_parent(machine):
    machine.set(PARENT, 1000)
    machine.set(CHILD, 1000, is_fork=True)
    machine.after_read[f"/proc/{CHILD}/status"] = lambda: machine.set(CHILD, 1)
    assert machine.look() == 1001


def test_a_child_of_vfork_whose_program_is_slow_to_start_does_not_double_its_parent(machine):
    machine.set(PARENT, 1000, faults=250_000)
    machine.set(CHILD, 1000, is_fork=True, faults=20)
    assert [machine.look() for _ in range(3)] == [1000] * 3


def test_a_child_of_vfork_does_not_repeat_an_old_spike_of_its_parent(machine):
    machine.set(PARENT, 100, highest=1000)
    machine.look()
    machine.set(CHILD, 500)
    machine.look()
    machine.set(CHILD + 1, 100, highest=1000, is_fork=True)
    assert machine.look() == 1000


def test_what_a_parent_frees_after_it_has_forked_counts_once(machine):
    machine.set(PARENT, 1010, faults=250_000)
    machine.look()
    machine.set(PARENT, 10, highest=1010, faults=250_000)
    for pid in range(CHILD, CHILD + 4):
        machine.set(pid, 1000, is_fork=True, faults=500, shared=1000, sharers=4)
    assert [machine.look() for _ in range(3)] == [1010] * 3


def test_a_fork_keeps_its_own_pages_when_others_join_it(machine):
    machine.set(PARENT, 1000, faults=250_000, shared=1000, sharers=4)
    machine.set(CHILD, 1000, is_fork=True, faults=500, shared=1000, sharers=4)
    machine.look()
    for pid in (CHILD + 1, CHILD + 2):
        machine.set(pid, 1000, is_fork=True, faults=500, shared=1000, sharers=4)
    machine.look()
    machine.set(CHILD, 2000, is_fork=True, faults=250_000, shared=1000, sharers=4)
    assert machine.look() == 2000


def test_reading_the_pages_of_large_forks_does_not_delay_the_next_look(monkeypatch, tmp_path):
    (tmp_path / "ad").touch()
    monkeypatch.setenv("_CONDOR_JOB_AD", str(tmp_path / "ad"))
    monkeypatch.setenv("_CONDOR_CHIRP_CONFIG", os.devnull)
    used = [0.0]
    monkeypatch.setattr(observing.time, "process_time", lambda: sum(used))
    observer = observing.Observer(b"")
    machine = Machine(monkeypatch, observer._tree)
    machine.set(PARENT, 1000, faults=250_000, shared=1000, sharers=2)
    machine.set(CHILD, 1000, is_fork=True, faults=500, shared=1000, sharers=2)
    machine.after_read[f"/proc/{CHILD}/smaps_rollup"] = lambda: used.append(0.5)
    assert max(observer.look() for _ in range(2)) <= 0.1
    assert sum(used) == 0.5


def test_huge_pages_that_a_parent_and_its_fork_each_take_count_twice(machine):
    for size in (500, 1000, 1000):
        machine.set(PARENT, size, faults=size // 2)
        machine.set(CHILD, size, is_fork=True, faults=size // 2)
        machine.look()
    assert machine.look() == 2000
