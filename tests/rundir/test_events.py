"""Our scanner gives the answers of HTCondor's own reader."""

import datetime
import random
import re
import time

import pytest
from support import DATA

from lsst.ctrl.bps.htcondor.rundir import events
from lsst.ctrl.bps.htcondor.rundir.attempts import read_log
from lsst.ctrl.bps.htcondor.rundir.eventlog import EventLog

LOGS = sorted(DATA.rglob("*.log"))
STYLES = [
    "%Y-%m-%d %H:%M:%S",
    "%m/%d %H:%M:%S",
    "%Y-%m-%dT%H:%M:%S",
    "%Y-%m-%d %H:%M:%S.250",
    "%Y-%m-%dT%H:%M:%SZ",
]


def theirs(path):
    import htcondor2

    with htcondor2.JobEventLog(str(path)) as log:
        return list(log.events(stop_after=0))


def expected_jobs(reference):
    """Return each job's state and exit code, the slow and plain way."""
    jobs = {}
    for event in reference:
        job, kind = (event.cluster, event.proc, event.get("Subproc", 0)), event.type.name
        state, code = jobs.get(job, ("PENDING", None))
        if state in ("SUCCEEDED", "FAILED", "DELETED") or kind == "POST_SCRIPT_TERMINATED":
            continue
        if kind == "EXECUTE":
            state, code = "RUNNING", None
        elif kind == "JOB_TERMINATED":
            code = event.get("ReturnValue", event.get("TerminatedBySignal"))
            state = "FAILED" if code else "SUCCEEDED"
        elif kind == "JOB_HELD":
            found = re.search(r"signal (\d+)|code \((\d+)", event["HoldReason"])
            state, code = "HELD", int(found[1] or found[2]) if found else None
        elif kind == "JOB_ABORTED":
            state = "FAILED" if "PeriodicRemove" in event["Reason"] else "DELETED"
        elif (kind, state) in (("JOB_RELEASED", "HELD"), ("JOB_EVICTED", "RUNNING")):
            state = "PENDING"
        jobs[job] = state, code
    return jobs


def compare(path):
    reference, clock = theirs(path), events.Clock(time.time())
    with open(path, "rb") as stream:
        ours = [event for batch in events.chunks(stream) for event in batch]
    assert [(int(event[:3]), clock.time(event)) for event in ours] == [
        (int(e.type), e.timestamp) for e in reference
    ]
    for event, other in zip(ours, reference, strict=True):
        if other.type.name == "JOB_HELD":
            assert events.hold_of(event) == events.Hold(
                other["HoldReasonCode"], other["HoldReasonSubCode"], other["HoldReason"]
            )
    log = EventLog(path).update()
    found = {tuple(map(int, key.split(b"."))): (t.state.name, t.exit_code) for key, t in log.by_key.items()}
    assert (found, log.problem) == (expected_jobs(reference), "")

    attempts = {}
    read_log(path, attempts)
    nodes = {e.cluster: e["LogNotes"][10:] for e in reference if "LogNotes" in e and e.cluster}
    for event in reference:
        if event.type.name == "JOB_TERMINATED" and "RequestMemory" in event and event.cluster in nodes:
            last = attempts[nodes[event.cluster]][-1]
            assert (last.request, last.peak or 0, last.cpus) == (
                event["RequestMemory"],
                event["MemoryUsage"],
                event["RequestCpus"],
            )
    return len(ours)


def test_recorded_logs():
    assert sum(map(compare, LOGS)) > 500


@pytest.mark.parametrize("style", STYLES)
def test_generated_logs(tmp_path, style):
    """Real jobs' events, renumbered, interleaved, stopped at random and dated anew."""
    rng = random.Random(style)
    stories = [path.read_text().split("\n...\n")[:-1] for path in LOGS if "jobs" in path.parts]
    waiting = []
    for cluster in rng.sample(range(1, 10**7), 300):
        story = rng.choice(stories)
        story = story[: rng.randint(1, 2 * len(story))]
        waiting.append(
            [
                re.sub(r"DAG Node: .*", f"DAG Node: n{cluster}", f"{e[:5]}{cluster:03d}{e[e.index('.') :]}")
                for e in story
            ]
        )
    now, text = datetime.datetime.now() - datetime.timedelta(minutes=5), ""
    while waiting:
        now += datetime.timedelta(seconds=rng.random() / 20)
        story = rng.choice(waiting)
        text += (
            re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", now.strftime(style), story.pop(0), count=1) + "\n...\n"
        )
        waiting = [story for story in waiting if story]
    (tmp_path / "log").write_text(text)
    assert compare(tmp_path / "log") > 1000


def test_an_old_style_date_belongs_to_the_year_before_the_log_was_written():
    clock = events.Clock(datetime.datetime(2027, 1, 2).timestamp())
    assert (
        clock.time(b"001 (1.0.0) 12/31 23:59:58 Job")
        == datetime.datetime(2026, 12, 31, 23, 59, 58).timestamp()
    )


def test_following_reads_only_what_is_new(tmp_path):
    source = next(DATA.glob("peer/memory_retry_then_success/*.nodes.log"))
    data, path = source.read_bytes(), tmp_path / "log"
    log = EventLog(path)
    for end in [*range(0, len(data), 97), len(data)]:
        path.write_bytes(b"?" * log.offset + data[log.offset : end])
        log.update()
    assert (log.by_node, log.problem) == (EventLog(source).update().by_node, "")
