"""A job that records what it sees, and then acts out a plan: probe.py RECORD PLAN ARGUMENT...

PLAN has a step for each start, separated by commas; the last one repeats.
"""

import json
import os
import re
import signal
import sys
import time

record, plan, *arguments = sys.argv[1:]
ad = {}
if "_CONDOR_JOB_AD" in os.environ:
    with open(os.environ["_CONDOR_JOB_AD"], errors="replace") as stream:
        ad = dict(re.findall(r"(?m)^(\w+) = (.*)$", stream.read()))
files = {name: open(name, errors="replace").read(99) for name in os.listdir() if os.path.isfile(name)}  # noqa: SIM115
seen = {"arguments": arguments, "env": dict(os.environ), "ad": ad, "files": files, "time": time.time()}
with open(record, "a+") as stream:
    stream.seek(0)
    start = len(stream.readlines())
    print(json.dumps(seen), file=stream)
print(f"start {start}", flush=True)

steps = plan.split(",")
step, _, value = steps[min(start, len(steps) - 1)].partition(":")
if step == "exit":
    print(f"RuntimeError: planned failure number {os.getpid()}", file=sys.stderr)
    sys.exit(int(value))
if step == "outage" and not os.path.exists(record + ".go"):
    raise OSError(116, "Stale file handle")
if step == "say":
    sys.exit(f"Error: {value}")
if step == "sick" and "SICK" in os.environ:
    raise ImportError("libblas.so.3")
if step == "hang":  # In a Python that reads its variables, as pipetask's does.
    os.execl(
        sys.executable, "python", "-Sc", "def wait_for_lock(): __import__('time').sleep(300)\nwait_for_lock()"
    )
if step == "kill" or (step == "need" and int(ad["RequestMemory"]) < int(value)):
    os.kill(os.getpid(), signal.SIGKILL if step == "need" or not value else int(value))
if step == "use":  # Beyond its slot it dies, as it would on a pool with cgroups.
    ballast = b"x" * (int(value) << 20)
    if int(value) > int(ad["MemoryProvisioned"]):
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(4)
if step == "overdraw":  # Beyond its slot it stays until it is held. For that, see FREQUENT_SAMPLES.
    ballast = b"x" * (int(value) << 20)
    time.sleep(120 if int(value) > int(ad["MemoryProvisioned"]) else 0)
if step == "term":  # It waits, and answers SIGTERM with an exit code, or else ignores it.
    signal.signal(signal.SIGTERM, (lambda *_: os._exit(int(value))) if value else signal.SIG_IGN)
    time.sleep(300)
if step == "wait":
    end = time.time() + 300
    while not os.path.exists(record + ".go") and time.time() < end:
        time.sleep(0.1)
    sys.exit(int(value or 0))
if step == "write":
    for name in (*arguments, "stray.txt"):
        with open(name, "w") as stream:
            stream.write("result")
