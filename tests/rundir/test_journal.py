"""The journal: which changes are in force, and what becomes of lines that cannot be used."""

import getpass
import json
import resource
import time

import pytest
from support import operate, recorded, service

from lsst.ctrl.bps.htcondor.rundir.journal.changes import (
    Retry,
    Skip,
    Tune,
    read_journal,
    record_change,
    record_end,
)

SKIP = Skip(("a", "b"), run_dependants=True)


@pytest.mark.parametrize(
    ("end", "skips", "is_unfinished"),
    [(None, {"b": True}, True), (False, {"b": True}, False), (True, {"a": True, "b": True}, False)],
)
def test_a_change_is_in_force_from_its_beginning_unless_it_is_taken_back(tmp_path, end, skips, is_unfinished):
    record_change(tmp_path, SKIP)
    record_end(tmp_path)
    record_change(tmp_path, retry := Retry(("a",), "1.0"))
    if end is not None:
        record_end(tmp_path, is_taken_back=end)
    journal = read_journal(tmp_path)
    assert (journal.skips, journal.unfinished) == (skips, retry if is_unfinished else None)
    assert journal.ever_bypassed == {"a", "b"}


def test_a_skip_keeps_its_note_until_another_replaces_it_or_the_job_is_retried(tmp_path):
    before = time.time()
    for change in (
        Skip(("a", "b", "c"), False, "DM-1"),
        Skip(("a", "d"), True),
        Skip(("b",), False, "DM-2"),
        Retry(("c",)),
    ):
        record_change(tmp_path, change)
    notes = read_journal(tmp_path).skip_notes
    assert {name: note.text for name, note in notes.items()} == {"a": "DM-1", "b": "DM-2", "d": ""}
    assert notes["a"].user == getpass.getuser()
    assert before - 1 <= notes["a"].time.timestamp() <= time.time()


def test_tunes_add_up(tmp_path):
    for tune in (
        Tune("x", {"memory": 5, "cpus": 2}, {"2.0": 1}),
        Tune("x", {"cpus": 3}),
        Tune("y", {"disk": 1}),
    ):
        record_change(tmp_path, tune)
    journal = read_journal(tmp_path)
    assert journal.tunes["x"] == Tune("x", {"memory": 5, "cpus": 3}, {"2.0": 1})
    assert journal.tuned("disk") == {"y": 1}


@pytest.mark.parametrize(
    "line",
    [
        '{"change": "skip", "run_dependants": false, "jobs": "isr_0"}',
        '{"change": "skip", "run_dependants": "no", "jobs": ["isr_0"]}',
        '{"change": "retry", "jobs": [["isr_0"]]}',
        '{"change": "tune", "label": "isr", "memory": Infinity}',
        '{"change": "tune", "label": "isr", "max_running": 0}',
        '{"change": "tune", "label": "isr", "cpus": 1e99}',
        '{"change": "tune", "label": ["isr"], "cpus": 1}',
        '{"change": "tune", "label": "isr", "memory": 5, "earlier_tries": []}',
        '{"change": "new kind"}',
        '{"change": "sk',
        "[" * 100_000,
        "\0\0\0",
    ],
    ids=lambda line: ascii(line[:70]),
)
def test_a_line_that_cannot_be_used_is_reported_and_stops_no_command(tmp_path, line):
    run = recorded("restartable/format3", tmp_path)
    (run / "journal.jsonl").write_text(line)
    assert "1 lines of" in service.report(str(run))[1]
    operate("skip", run, "--job", "isr_0")
    journal = read_journal(run)
    assert (journal.changes, journal.unreadable_lines) == ((Skip(("isr_0",), False),), 1)


def test_a_full_disk_leaves_no_half_line(tmp_path):
    record_change(tmp_path, SKIP)
    before, limits = (tmp_path / "journal.jsonl").read_text(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 20, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            record_change(tmp_path, SKIP)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (tmp_path / "journal.jsonl").read_text() == before


@pytest.mark.parametrize(
    ("change", "fate"), [(Skip(("cal_0",), False), "now finished"), (Retry(("isr_0",)), "taken back")]
)
def test_the_next_command_deals_with_a_change_that_was_cut_short(tmp_path, change, fate):
    run = recorded("restartable/format3", tmp_path)
    operate("skip", run, "--job", "isr_0")
    if isinstance(change, Retry):
        (job_id,) = next(iter(json.loads(next(run.glob("*.info.json")).read_text()).values()))
        change = Retry(change.jobs, job_id)
    record_change(run, change)
    assert "cut short" in service.report(str(run))[1]
    assert "cut short" in " ".join(operate("why", run).split())

    assert f"Its change is {fate}" in operate("tune", run, "--label", "sum", "--cpus", 2)
    assert service.report(str(run))[1] == ""
    assert set(read_journal(run).skips) == {"isr_0", *change.jobs}
