"""A duty that fails or hangs stops no other, and reports say what is wrong with a supervisor."""

import threading
import time

import pytest
from made_up_run import MadeUpRun, Story
from support import operate, report, until

from lsst.ctrl.bps.htcondor.conventions import PAUSE_REASON
from lsst.ctrl.bps.htcondor.rundir.supervisor_files import (
    DutyName,
    Heartbeat,
    read_heartbeat,
    write_heartbeat,
)
from lsst.ctrl.bps.htcondor.supervisor import loop


class Duty:
    interval = 0.01

    def __init__(self, look):
        self.look = look


def test_a_duty_that_fails_or_hangs_stops_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_SECONDS_BETWEEN_HEARTBEATS", 0)
    monkeypatch.setattr(loop, "_LONGEST_LOOK", 1)
    run = MadeUpRun(tmp_path)
    (tmp_path / "jobs/wms_supervisor").mkdir(parents=True)
    story = run.job("isr_0").start()
    run.write(exit_code=None)
    looks, never = [], threading.Event()
    duties = {
        DutyName.LEARNING: Duty(lambda look: {}["bug"]),
        DutyName.NOTICES: Duty(lambda look: never.wait()),
        DutyName.MACHINES: Duty(looks.append),
    }
    thread = threading.Thread(target=loop.Supervisor(tmp_path, duties).follow, daemon=True)
    thread.start()
    faults = {"learning": "KeyError: 'bug'", "notices": "one look has taken over 1 s"}
    until(lambda: (heartbeat := read_heartbeat(tmp_path)) and heartbeat.faults == faults)
    assert looks[0].jobs_by_label is looks[-1].jobs_by_label  # Nothing was read again.

    before = len(story.text)
    with open(run.log, "a") as stream:
        stream.write(story.end().text[before:])
    until(lambda: looks[-1].jobs_by_label["isr"][0].state.name == "SUCCEEDED")
    assert looks[0].jobs_by_label["isr"][0].state.name == "RUNNING"
    run.write(exit_code=0)
    until(lambda: not thread.is_alive())
    never.set()


def beat(age, **faults):
    return lambda: Heartbeat(time.time() - age, time.time() - age + 45, faults)


BOTH = "no sick machine is shut out, and no notice is sent until the run ends."
FAULTS = {
    "well": (Story.start, beat(5), None),
    "hangs": (Story.start, beat(100), "hangs, and has given no sign of life for 10"),
    "hangs as it starts": (Story.start, None, "hangs, and has given no sign of life"),
    "a duty fails": (
        Story.start,
        beat(5, machines="No room"),
        "(No room). That fails no job, but without it no sick machine is shut out.",
    ),
    "idle": (lambda job: job, None, "has been idle for"),
    "paused": (lambda job: job.hold(1, 0, PAUSE_REASON), None, None),
    "held": (lambda job: job.hold(26, 0, "Too large"), None, "is held (Too large)"),
    "died": (lambda job: job.start().end(1), beat(100), f"died. That fails no job, but without it {BOTH}"),
    "removed": (lambda job: job.remove("via condor_rm (by user me)"), None, "was removed (via condor_rm"),
    "with the run": (
        lambda job: job.start().remove("Removed by DAGMan, as the run has ended"),
        beat(100),
        None,
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_what_reports_say(tmp_path, name):
    tell, heartbeat, expected = FAULTS[name]
    run = MadeUpRun(tmp_path)
    run.nodes += 'SET_JOB_ATTR bps_supervisor_job= "wms_supervisor"\n'
    run.job("isr_0").start()
    run.write(exit_code=None)
    for directory in ("helpers", "jobs/wms_supervisor"):
        (tmp_path / directory).mkdir()
    (tmp_path / "helpers/supervisor_duties").write_text("machines\nnotices\n")
    (tmp_path / "jobs/wms_supervisor/wms_supervisor.9.log").write_text(tell(Story(9, "")).text)
    if heartbeat:
        write_heartbeat(tmp_path, heartbeat())
    assert report(tmp_path).total_number_jobs == 1
    for text in (str(report(tmp_path).specific_info), operate("why", tmp_path)):
        assert expected in " ".join(text.split()) if expected else "run's supervisor" not in text
