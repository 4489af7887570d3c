"""Jobs whose peak memory is known: workloads.py NAME. Each block of memory has 200 MiB."""

import mmap
import os
import subprocess
import sys
import tempfile
import time

BLOCK = 200 << 20
PAGE = 4096
# Long enough for the monitor to get a turn on a machine that the other tests keep busy.
STAY = 4


def block():
    return bytearray(b"x") * BLOCK


def spike():
    time.sleep(0.5)
    block()
    time.sleep(0.5)


def spike_at_exit():
    kept = block()
    os._exit(not kept)


def hold():
    """Keep a block until standard input ends."""
    kept = block()
    print(len(kept), flush=True)
    sys.stdin.read()


def start(name, **options):
    return subprocess.Popen([sys.executable, "-IS", __file__, name], **options)


def holders(count):
    children = [start("hold", stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(count)]
    for child in children:
        child.stdout.readline()
    return children


def children_at_once():
    children = holders(2)
    time.sleep(STAY)
    for child in children:
        child.communicate()


def children_in_turn():
    for _ in range(3):
        holders(1)[0].communicate()


def spike_beside_parent():
    kept = block()
    time.sleep(STAY)
    start("spike").wait()
    return kept


def orphan():
    """The parent of a process ends, and that process goes on beside us."""
    words = ["sh", "-c", 'exec 3<&0; "$@" <&3 &', "", sys.executable, "-IS", __file__, "hold"]
    parent = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    parent.stdout.readline()
    parent.wait()
    kept = block()
    time.sleep(STAY)
    parent.communicate()
    return kept


def forks(count, work):
    """Have forks of this process do some work, and stay until all have done it."""
    (done, say_done), (ending, end) = os.pipe(), os.pipe()
    for _ in range(count):
        if os.fork() == 0:
            os.close(end)
            work()
            os.write(say_done, b".")
            os._exit(len(os.read(ending, 1)))
    for _ in range(count):
        os.read(done, 1)
    time.sleep(STAY)
    os.close(end)
    for _ in range(count):
        os.wait()


def forks_that_share():
    shared = block()
    forks(3, lambda: shared.count(b"y"))


def fork_that_writes():
    shared = block()
    forks(1, lambda: shared.__setitem__(slice(None, None, PAGE), bytes(BLOCK // PAGE)))


def page_cache():
    kept = block()
    with tempfile.TemporaryFile(dir=".") as file:
        file.write(kept)
        file.flush()
        with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
            mapped.find(b"y")
            time.sleep(STAY)


# The blocks that each has at its peak.
BLOCKS = {
    spike: 1,
    spike_at_exit: 1,
    children_at_once: 2,
    children_in_turn: 1,
    spike_beside_parent: 2,
    orphan: 2,
    forks_that_share: 1,
    fork_that_writes: 2,
    page_cache: 1,
}

if __name__ == "__main__":
    globals()[sys.argv[1]]()
