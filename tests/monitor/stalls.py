"""Programs that hang, and programs that only look as if they did. The argument names one."""

import ctypes
import mmap
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import threading
import time

SECONDS = float(os.environ.get("SECONDS_OF_WORK", 5))


def for_a_while(step, pause=0.05):
    end = time.monotonic() + SECONDS
    while time.monotonic() < end:
        step()
        time.sleep(pause)


def connection():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return socket.create_connection(server.getsockname()), server.accept()[0]


def deadlock_in_c():
    mutex = ctypes.create_string_buffer(64)
    for _ in range(2):
        ctypes.PyDLL(None).pthread_mutex_lock(mutex)  # It keeps Python's own lock meanwhile.


def silent_socket():
    def wake():
        while True:
            time.sleep(0.05)

    threading.Thread(target=wake, daemon=True).start()
    ours, _theirs = connection()
    ours.recv(1)


def polled_child():
    child = multiprocessing.get_context("fork").Process(target=deadlock_in_c)
    child.start()
    while child.is_alive():
        time.sleep(0.1)


def captured_child():
    for number in (signal.SIGTERM, signal.SIGABRT, signal.SIGINT):
        signal.signal(number, lambda *_: os._exit(0))
    subprocess.run(
        [sys.executable, "-S", __file__, "deadlock_in_c"], capture_output=True, start_new_session=True
    )


def computes():
    def step():
        end = time.thread_time() + 0.012
        while time.thread_time() < end:
            pass

    for_a_while(step, 0.2)


def reads():
    with open("/dev/zero", "rb", buffering=0) as file:
        for_a_while(lambda: file.read(1))


def receives():
    ours, theirs = connection()
    for_a_while(lambda: (theirs.send(b"a"), ours.recv(1)))


def receives_locally():
    ours, theirs = socket.socketpair()
    threading.Thread(target=lambda: all(iter(lambda: ours.recv(1), b"")), daemon=True).start()
    for_a_while(lambda: theirs.send(b"a"))


def touches_pages():
    with open("pages", "w+b") as file:
        file.truncate(1 << 30)
        mapped, places = mmap.mmap(file.fileno(), 0), iter(range(0, 1 << 30, 1 << 20))
        mapped.madvise(mmap.MADV_RANDOM)
        for_a_while(lambda: mapped[next(places)])


def runs_short_programs():
    for_a_while(lambda: os.system("/bin/echo a > /dev/null"), 0.2)


def is_stopped():
    with subprocess.Popen(["sleep", "0.2"]) as child:
        child.send_signal(signal.SIGSTOP)
        time.sleep(SECONDS)
        child.send_signal(signal.SIGCONT)


def is_suspended():
    """Only the monitor can tell. A frozen cgroup shows no state of its own."""
    time.sleep(0.6)
    os.kill(os.getppid(), signal.SIGSTOP)
    time.sleep(SECONDS)
    os.kill(os.getppid(), signal.SIGCONT)
    time.sleep(0.4)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
