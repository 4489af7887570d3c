"""Our parser gives the events of HTCondor's own reader, and the fold gives what a plain reading does."""

import copy
import dataclasses
import datetime
import random
import re
import time

import pytest
from support import DATA

from lsst.ctrl.bps.htcondor.rundir.events import events
from lsst.ctrl.bps.htcondor.rundir.events.event_log import EventLog
from lsst.ctrl.bps.htcondor.rundir.events.event_parser import EventParser
from lsst.ctrl.bps.htcondor.rundir.events.event_times import Clock
from lsst.ctrl.bps.htcondor.rundir.events.htcondor_reader import read_with_htcondor

LOGS = sorted(DATA.rglob("*.log"))
STYLES = [
    "%Y-%m-%d %H:%M:%S",
    "%m/%d %H:%M:%S",
    "%Y-%m-%dT%H:%M:%S",
    "%Y-%m-%d %H:%M:%S.250",
    "%Y-%m-%dT%H:%M:%SZ",
]


def expected_jobs(path):
    """Return each job's state and exit code, the slow and plain way."""
    import htcondor2

    jobs = {}
    with htcondor2.JobEventLog(str(path)) as log:
        reference = list(log.events(stop_after=0))
    for event in reference:
        job, kind = events.job_key(event.cluster, event.proc, event.get("Subproc", 0)), event.type.name
        state, code = jobs.get(job, ("PENDING", None))
        if state in ("SUCCEEDED", "FAILED", "DELETED") or kind in ("POST_SCRIPT_TERMINATED", "PRESKIP"):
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
            state = "DELETED" if re.search("by user|OtherJobRemove", event["Reason"]) else "FAILED"
        elif (kind, state) in (("JOB_RELEASED", "HELD"), ("JOB_EVICTED", "RUNNING")):
            state, code = "PENDING", None
        jobs[job] = state, code
    return jobs


def comparable(event):
    """Leave out what HTCondor's reader drops: the table of an eviction, and a machine without a slot."""
    if isinstance(event, events.Interrupted):
        return dataclasses.replace(event, resources=None)
    if isinstance(event, events.Started) and event.slot_memory is None:
        return dataclasses.replace(event, machine="")
    return event


def compare(path):
    with open(path, "rb") as stream:
        ours = [event for batch in EventParser(Clock(time.time())).read(stream) for event in batch]
    theirs = read_with_htcondor(path, len(ours), names_nodes=False)
    assert list(map(comparable, ours)) == list(map(comparable, theirs)), path

    for with_tries in (False, True):
        log = EventLog(path, with_tries=with_tries).update()
        found = {
            key: (record.state.name, record.exit and record.exit.code)
            for key, record in log.jobs.by_key.items()
        }
        assert (found, log.damage) == (expected_jobs(path), None)
    return len(ours)


def test_recorded_logs():
    assert sum(map(compare, LOGS)) > 700


@pytest.mark.parametrize("style", STYLES)
def test_generated_logs(tmp_path, style):
    """Real jobs' events of both dialects, renumbered, interleaved, stopped at random and dated anew."""
    rng = random.Random(style)
    stories = [path.read_text().split("\n...\n")[:-1] for path in LOGS if "jobs" in path.parts]
    waiting = []
    for cluster in rng.sample(range(1, 10**7), 300):
        story = rng.choice(stories)
        story = story[: rng.randint(1, 2 * len(story))]
        waiting.append([f"{event[:5]}{cluster:03d}{event[event.index('.') :]}" for event in story])
    now, text = datetime.datetime.now() - datetime.timedelta(minutes=5), ""
    while waiting:
        now += datetime.timedelta(seconds=rng.random() / 20)
        event = rng.choice(waiting).pop(0)
        text += re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", now.strftime(style), event, count=1) + "\n...\n"
        waiting = [story for story in waiting if story]
    (tmp_path / "log").write_text(text)
    assert compare(tmp_path / "log") > 600


def test_an_old_style_date_belongs_to_the_year_before_the_log_was_written():
    clock = Clock(datetime.datetime(2027, 1, 2).timestamp())
    expected = datetime.datetime(2026, 12, 31, 23, 59, 58).timestamp()
    assert clock.time(b"001 (1.0.0) 12/31 23:59:58 Job") == expected


@pytest.mark.parametrize("version", ["23.9", "25.14"])
def test_following_reads_only_what_is_new_and_changes_no_earlier_record(tmp_path, version):
    source = DATA / "htcondor" / version / "ended/recorded.dag.nodes.log"
    data, path = source.read_bytes(), tmp_path / "log"
    log, snapshots = EventLog(path, with_tries=True), []
    for end in [*range(0, len(data), 97), len(data)]:
        path.write_bytes(b"?" * log.offset + data[log.offset : end])
        records = list(log.update().jobs.by_node.values())
        snapshots.append((records, copy.deepcopy(records)))
    assert (log.jobs.by_node, log.damage) == (EventLog(source, with_tries=True).update().jobs.by_node, None)
    assert all(records == copies for records, copies in snapshots)
