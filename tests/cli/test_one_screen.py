"""With many runs, why and watch fit one screen, hide nothing that differs, and give commands that work."""

import re
import subprocess
import types

import click
import pytest
from click.testing import CliRunner
from made_up_run import MadeUpRun, Story
from support import operate

from lsst.ctrl.bps.htcondor.cli.main import main
from lsst.ctrl.bps.htcondor.cli.many_runs import notes_of_runs
from lsst.ctrl.bps.htcondor.cli.watch import command as watch_command

RUNS = 53
FAILED = 19
PAUSE = 1, 0, "Paused by bps-htcondor (by user me)"
CHAINED = """\
ERROR 2026-01-02T03:00:00.000+00:00 lsst.pipe.base.single_quantum_executor (isr:{detector: 1})\
(executor.py:290) - Execution of task 'isr' on quantum {detector: 1} failed. \
Exception RuntimeError: cannot go on
Traceback (most recent call last):
  File "/a/b.py", line 1, in f
    g()
KeyError: 'psf_flux'

The above exception was the direct cause of the following exception:

Traceback (most recent call last):
  File "/a/c.py", line 1, in runQuantum
    outputs = self.run(
        exposure,
    ...<3 lines>...
    )
  File "/a/d.py", line 1, in run
    raise RuntimeError(
    ...<2 lines>...
    ) from error
RuntimeError: cannot go on
    because of this
    and that
    and more
"""


def write(path, state):
    """Write a run of four jobs, which have failed alike unless it has succeeded or is healthy."""
    run = MadeUpRun(path)
    (path / "made.qg").touch()  # With a graph, a rescue is advised too.
    names = [f"isr_{number}" for number in range(4)]
    for name in names:
        story = run.job(name, CHAINED).start()
        if state != "healthy":
            story.end(int(state != "succeeded"))
    if state != "succeeded":
        run.waiting("coadd", after=names)
    if state == "paused":
        run.job("flat").hold(*PAUSE)
    if state in ("skipped", "live and skipped"):
        run.journal(900, "skip", jobs=names, run_dependants=False, note="DM-1")
    run.write({"failed": 1, "skipped": 1, "succeeded": 0}.get(state))
    dagman = Story(1, "")
    dagman.text = (path / "made.dag.dagman.log").read_text()
    dagman.seconds = 1000
    if state == "paused":
        dagman.hold(*PAUSE)
    elif state == "cancelled":
        dagman.remove("via condor_rm (by user me)")
    (path / "made.dag.dagman.log").write_text(dagman.text)


def campaign(directory, most, *others, each=3):
    """Write runs in one state, apart from a few in each of some others."""
    states = [state for state in others for _ in range(each)]
    for number, state in enumerate([*states, *[most] * (RUNS - len(states))]):
        write(directory / f"run{number:02}", state)
    return directory


@pytest.mark.parametrize(
    "states",
    [["failed"], ["paused"], ["failed", "live", "paused", "cancelled", "succeeded", "skipped"]],
    ids=["failed", "paused", "mixed"],
)
def test_one_cause_takes_at_most_40_lines(tmp_path, states):
    text = operate("why", campaign(tmp_path, *states))
    assert len(text.splitlines()) <= 40
    assert "bps-htcondor rescue" in text
    quoted = re.findall(r"(?m)^ +\| (.*)", text)
    assert (quoted[0], quoted[-5:-3], quoted[-1]) == (
        "KeyError: 'psf_flux'",
        ["    raise RuntimeError(", "RuntimeError: cannot go on"],
        "    and more",
    )
    assert (f"are paused. To go on, run: bps-htcondor resume {tmp_path}\n" in text) == ("paused" in states)
    assert bool(re.search("Skipped  12 jobs, by ana on .*: DM-1", text)) == ("skipped" in states)


@pytest.mark.parametrize("left_out", [0, 1])
def test_runs_from_a_pattern_get_one_command_for_just_those(tmp_path, left_out):
    paths = [tmp_path / "a [b]" / f"it's {number}" / f"2026{number}" for number in range(5)]
    for path in paths:
        write(path, "failed")
    text = operate("why", *paths[left_out:])
    words = re.search("To give up on these jobs, run: bps-htcondor skip (.*) --cause", text)[1]
    expanded = subprocess.check_output(["bash", "-c", f"printf '%s\\n' {words}"], text=True).splitlines()
    assert expanded == list(map(str, paths[1:2] if left_out else paths))


@pytest.mark.parametrize(
    ("trouble", "is_for_one_run"),
    [
        (lambda story: story.end(1), False),
        (lambda story: story.hold(*PAUSE), False),
        (lambda story: story.hold(1, 0, "via condor_hold (by user me)"), True),
        (lambda story: story.wait("OSError: Stale file handle", 60), True),
        (lambda story: story.event("010", "Job was suspended."), True),
    ],
    ids=["failed", "paused", "held", "waiting", "suspended"],
)
def test_a_command_that_reaches_one_run_is_marked(tmp_path, trouble, is_for_one_run):
    for name in "ab":
        run = MadeUpRun(tmp_path / name)
        trouble(run.job("isr").start())
        run.write(None)
    for given in ([tmp_path], [tmp_path / "a", tmp_path / "b"]):
        assert ("do the same for the others" in operate("why", *given)) == is_for_one_run


def test_a_shared_line_hides_no_machine(tmp_path):
    for number in range(5):
        run = MadeUpRun(tmp_path / f"run{number}")
        for index in range(40):
            run.job(f"isr_{index}").start(machine=f"good{index % 4}").end()
        for index in range(12):
            run.job(f"flat_{index}").start(machine="bad2" if number == 4 else "bad1").fail_and_requeue()
            run.stories[-1].start(machine=f"good{index % 4}").end()
        run.write(0)
    assert "failures cluster on: bad1 (4 runs), bad2 (1 run)." in operate("why", tmp_path)


def test_notes_that_name_different_settings_share_no_line():
    limits = ["MAX_JOBS_PER_OWNER"] * 4 + ["MAX_JOBS_SUBMITTED"]
    notes = {f"run{n}": [f"isr_{n} would exceed {limit}"] for n, limit in enumerate(limits)}
    assert [line.split()[-1] for line in notes_of_runs(notes)] == limits[-2:]


def test_the_summary_of_a_cause_is_of_all_its_runs(tmp_path):
    for evictions in (3, 5):
        run = MadeUpRun(tmp_path / str(evictions))
        story = run.job("isr")
        for _ in range(evictions):
            story.start().evict()
        story.start()
        run.write(None)
    assert "2 jobs: Evicted 3 to 5 times" in operate("why", tmp_path)


def test_many_runs_that_cannot_be_read_share_a_line(tmp_path):
    text = operate("why", *(tmp_path / f"gone{number}" for number in range(RUNS)), code=1)
    assert (len(text.splitlines()), "(And 52 more like this.)" in text) == (1, True)


def interrupt(_):
    raise KeyboardInterrupt


def test_watch_gives_rows_to_the_runs_that_need_attention(tmp_path, monkeypatch):
    campaign(tmp_path, "healthy", "failed", "live", "live and skipped", "skipped", "succeeded", each=2)
    monkeypatch.setattr(watch_command, "time", types.SimpleNamespace(sleep=interrupt))
    terminal = {"TTY_COMPATIBLE": "1", "FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "100", "LINES": "24"}
    screen = click.unstyle(CliRunner().invoke(main, ["watch", str(tmp_path)], env=terminal).output)
    rows = re.findall(r"(?m)^(run\d+|\d+ runs) +([A-Z]+(?: and dealt with)?) +(\S+) done", screen)
    assert rows[-7:] == [
        ("run00", "FAILED", "0/5"),
        ("run01", "FAILED", "0/5"),
        ("run02", "RUNNING", "0/5"),
        ("run03", "RUNNING", "0/5"),
        ("45 runs", "RUNNING", "0/225"),
        ("2 runs", "FAILED and dealt with", "0/10"),
        ("2 runs", "SUCCEEDED", "8/8"),
    ]


def test_watch_prints_many_changes_in_few_lines_and_names_a_lone_one(tmp_path, monkeypatch):
    runs = [MadeUpRun(tmp_path / f"run{number:02}") for number in range(RUNS)]
    stories = [run.job("isr").start() for run in runs]
    for run in runs:
        (run.write(None) / "journal.jsonl").write_text("damaged\n")  # This gives each run a note.

    def end(numbers, code):
        for number in numbers:
            stories[number].end(code)
            runs[number].write(code)

    between_looks = [lambda: end([0], 0), lambda: (end([1], 1), end(range(2, RUNS), 0))]
    monkeypatch.setattr(watch_command, "time", types.SimpleNamespace(sleep=lambda _: between_looks.pop(0)()))
    lines = operate("watch", tmp_path, code=FAILED).splitlines()
    assert [line.partition(". In ")[0] for line in lines if line[0] in " !"] == [
        "  53 runs (run00, run01, and 51 more) are RUNNING: 0/53 done, 53 running",
        "! 53 runs (run00, run01, and 51 more)",
        "  run00 is SUCCEEDED: 1/1 done",
        "  run01 is FAILED: 0/1 done, 1 failed",
        "  51 runs (run02, run03, and 49 more) are SUCCEEDED: 51/51 done",
    ]
