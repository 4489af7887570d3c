"""Durations across a change of the clocks, whatever the zones of the writer and the reader.

No pool can be made to run on such a night, so a recorded run is moved there and slowed down.
"""

import datetime
import json
import os
import re
from zoneinfo import ZoneInfo

import pytest
from made_up_run import MadeUpRun
from support import operate, recorded

from lsst.ctrl.bps.htcondor.analysis import open_run
from lsst.ctrl.bps.htcondor.rundir.events.event_log import EventLog
from lsst.ctrl.bps.htcondor.rundir.events.event_times import Clock, LogZones

CALIFORNIA, CHILE, PARIS = "America/Los_Angeles", "America/Santiago", "Europe/Paris"
RECORDED_START = 1798205851
SLOWER = 600  # The run's 24 seconds become four hours.
FORMATS = {
    r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d": "%Y-%m-%d %H:%M:%S",
    r"\d\d/\d\d/\d\d \d\d:\d\d:\d\d": "%m/%d/%y %H:%M:%S",
    r"\w{3} \w{3} \d\d \d\d:\d\d:\d\d \d{4}": "%a %b %d %H:%M:%S %Y",
}


def utc(text, form="%Y-%m-%d %H:%M"):
    return datetime.datetime.strptime(text, form).replace(tzinfo=datetime.UTC).timestamp()


def moved(directory, start, schedd, dagman=None, name="25.14/ended"):
    """Return a recorded run as daemons in some zones would have written it, had it begun at a time in UTC."""
    run = recorded(f"htcondor/{name}", directory)

    def later(moment):
        return int(utc(start) + (int(moment) - RECORDED_START) * SLOWER)

    def rewritten(line, zone):
        line = re.sub(r"\b1798205\d{3}", lambda match: str(later(match[0])), line)
        for pattern, form in FORMATS.items():
            for text in re.findall(pattern, line)[:1]:
                line = line.replace(
                    text, datetime.datetime.fromtimestamp(later(utc(text, form)), zone).strftime(form)
                )
        return line

    for path in run.glob("recorded.*"):
        lines = []
        for line in path.read_text().splitlines(keepends=True):
            is_schedds = path.suffix == ".log" and not line.startswith("016")
            lines.append(rewritten(line, ZoneInfo(schedd if is_schedds else dagman or schedd)))
        path.write_text("".join(lines))
    return run


def figures(run):
    result = json.loads(operate("stats", run, "--json"))
    return result["labels"], result["time"], [note for note in result["notes"] if "monitor" not in note]


@pytest.mark.parametrize("reader", ["UTC", CALIFORNIA, PARIS])
@pytest.mark.parametrize(
    ("start", "schedd", "dagman"),
    [
        ("2026-11-01 01:15", "UTC", None),  # The logs have the hour that California repeats.
        ("2026-03-08 01:15", "UTC", None),  # And the hour that it leaves out.
        ("2026-11-01 08:15", CALIFORNIA, None),
        ("2026-11-01 09:15", CALIFORNIA, None),  # It begins in the second of the two hours.
        ("2026-11-01 04:45", CALIFORNIA, None),  # It ends in the first.
        ("2026-03-08 09:15", CALIFORNIA, None),
        ("2026-04-05 02:15", CHILE, None),
        ("2026-11-01 08:15", "UTC", CALIFORNIA),  # The user had set TZ, which DAGMan inherits.
        ("2026-07-01 08:15", CALIFORNIA, "Asia/Kolkata"),
    ],
)
@pytest.mark.any_version
def test_the_figures_do_not_depend_on_the_clocks(tmp_path, zone, start, schedd, dagman, reader):
    zone("UTC")
    expected = figures(moved(tmp_path / "plain", "2026-06-01 00:00", "UTC"))
    assert (expected[1]["seconds"], expected[2]) == (24 * SLOWER, [])
    zone(reader)
    assert figures(moved(tmp_path, start, schedd, dagman)) == expected


def test_a_run_that_ends_in_the_repeated_hour_has_its_true_length(tmp_path, zone):
    zone("UTC")
    assert figures(moved(tmp_path, "2026-11-01 05:45", CALIFORNIA))[1]["seconds"] == 24 * SLOWER


def test_a_live_run_is_anchored_by_the_time_of_its_log(tmp_path, zone):
    zone("UTC")
    run = moved(tmp_path, "2026-03-08 09:25", CALIFORNIA, name="25.14/live")
    log = run / "recorded.dag.nodes.log"
    last = re.findall(r"\) (\d{4}-\S+ \S+)", log.read_text())[-1]
    written = datetime.datetime.fromisoformat(last).replace(tzinfo=ZoneInfo(CALIFORNIA)).timestamp()
    os.utime(log, (written, written))
    ends = [each.end for job in open_run(run).jobs for each in job.tries if each.end]
    assert utc("2026-03-08 10:00") < max(ends) <= written


@pytest.mark.parametrize(
    ("reader", "times", "seconds", "doubt"),
    [
        ("UTC", ("00:30", "02:30"), 7200, None),
        (CALIFORNIA, ("00:30", "02:30"), 10800, "do not show whether those of its logs were"),
        (CALIFORNIA, ("01:10", "01:40"), 1800, "the hour that was repeated"),
        (CALIFORNIA, ("01:50", "01:10"), 1200, "do not show whether those of its logs were"),
        ("UTC", ("01:50", "01:10"), 0, "goes backwards"),
    ],
)
def test_without_true_times_a_duration_is_marked_as_uncertain(tmp_path, zone, reader, times, seconds, doubt):
    zone(reader)
    made = MadeUpRun(tmp_path)
    story = made.job("isr_0").start(after=0).end(after=60)
    for old, new in zip(("03:00", "03:01"), times, strict=True):
        story.text = story.text.replace(f"2026-01-02 {old}", f"2026-11-01 {new}")
    run = open_run(made.write(0))
    assert run.jobs[0].tries[0].seconds == seconds
    assert [doubt in warning for warning in run.warnings] == ([True] if doubt else [])


def test_an_event_that_is_a_little_out_of_order_is_not_the_change_of_the_clocks():
    clock = Clock(0, LogZones(ZoneInfo(CALIFORNIA), ZoneInfo(CALIFORNIA)))
    logged = ["01:30:05", "01:29:58", "01:59:58", "01:00:01", "01:59:59", "01:30:05", "02:00:00"]
    true = ["08:30:05", "08:29:58", "08:59:58", "09:00:01", "08:59:59", "09:30:05", "10:00:00"]
    found = [clock.time(f"001 (001.000.000) 2026-11-01 {each} Job".encode()) for each in logged]
    assert found == [utc(f"2026-11-01 {each}", "%Y-%m-%d %H:%M:%S") for each in true]
    assert not clock.is_in_doubt


@pytest.mark.parametrize(("suffix", "start"), [("", "2026-01-02 02:00"), ("Z", "2026-01-02 03:00")])
def test_a_log_that_htcondor_reads_for_us_is_in_the_zone_of_its_run(tmp_path, zone, suffix, start):
    zone(CALIFORNIA)
    event = {"MyType": "SubmitEvent", "EventTypeNumber": 0, "Cluster": 2, "Proc": 0, "Subproc": 0}
    event["EventTime"] = f"2026-01-02T03:00:00{suffix}"
    (tmp_path / "log").write_text(json.dumps(event, indent=4) + "\n")
    log = EventLog(tmp_path / "log", with_tries=True, zones=LogZones(ZoneInfo(PARIS))).update()
    assert log.jobs.by_key[2].submitted == utc(start)
