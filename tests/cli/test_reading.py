"""The commands that only read, on recorded runs. No daemon is there."""

import json
import re

import pytest
import yaml
from click.testing import CliRunner
from support import DATA, operate, recorded

from lsst.ctrl.bps.htcondor.cli.main import main
from lsst.ctrl.bps.htcondor.cli.watch.run_follower import Forecast


@pytest.mark.parametrize("name", sorted(main.commands))
def test_help_has_an_example(name):
    assert f"Example: bps-htcondor {name}" in operate(name, "--help")


def test_why_on_the_published_plugins_runs():
    causes = json.loads(operate("why", DATA / "peer/failed_with_pruned", "--json"))["causes"]
    assert [(c["summary"], c["labels"], c["pruned"]) for c in causes] == [
        ("Exited with code 1", {"isr": 1}, 2),
        ("Exited with code 3", {"isr": 1}, 1),
    ]
    assert causes[1]["output_file"].endswith("jobs/isr/102/isr_2.28.out")
    assert "Pruned   2 jobs" in operate("why", DATA / "peer/groups")
    assert "No job has failed" in operate("why", DATA / "peer/restarted")


def test_stats_on_the_published_plugins_runs():
    isr = json.loads(operate("stats", DATA / "peer/memory_retry_then_success", "--json"))["labels"]["isr"]
    assert (isr["jobs"], isr["attempts"], isr["out_of_memory_jobs"]) == (2, 4, 1)
    assert (isr["peak_memory_mib"], isr["request_memory_mib"]["median"]) == (None, 128)
    assert isr["sampled_memory_mib"]["count"] == 2
    assert json.loads(operate("stats", DATA / "peer/restarted", "--json"))["labels"]["isr"]["attempts"] == 3
    advice = operate("stats", DATA / "peer/all_succeeded", "--advise")
    assert (yaml.safe_load(advice), advice.count("the monitor did not measure")) == ({}, 5)


@pytest.mark.parametrize("content", ["missing", "directory", "huge", "binary", "escapes"])
def test_awkward_logs(tmp_path, content):
    run = recorded("peer/groups", tmp_path)
    log = run / "jobs/isr/100/isr_0.44.out"
    log.unlink()
    if content == "directory":
        log.mkdir()
    elif content != "missing":
        with open(log, "wb") as stream:
            stream.seek(50 << 30 if content == "huge" else 0)
            stream.write(bytes(range(256)) * 99 if content == "binary" else b"line\n" * 9999)
            stream.write(
                b""
                if content == "binary"
                else b"ValueError: \x1b[2J\x1b]0;x\x07\xc2\x9b[/b]<script>\r\nbye\n"
            )
    text = operate("why", run)
    assert text.replace("\n", "").isprintable()
    expected = {"missing": "missing or empty", "directory": "missing or empty", "binary": "(binary output)"}
    assert expected.get(content, "[/b]<script>") in text
    operate("html", run, "-o", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert not re.search(r"<script|https?:|src=|href=", page)
    assert page.count("<svg") == 3


@pytest.mark.parametrize(("name", "code"), [("peer/restarted", 0), ("peer/groups", 19), ("nothing", 10)])
@pytest.mark.parametrize("terminal", ["1", "0"])
def test_watch_exits_as_status_does(name, code, terminal):
    result = CliRunner().invoke(
        main,
        ["watch", str(DATA / name)],
        env={"TTY_COMPATIBLE": terminal, "FORCE_COLOR": "1" if terminal == "1" else None, "TERM": "xterm"},
    )
    assert result.exit_code == code
    assert ("━" in result.output) == (terminal == "1" and code != 10)


def test_html_survives_a_clock_that_goes_back(tmp_path):
    run = recorded("peer/all_succeeded", tmp_path)
    (log,) = run.glob("*.nodes.log")
    log.write_text(re.sub(r"(001 .* )06(:\d\d:\d\d)", r"\g<1>07\2", log.read_text()))
    operate("html", run, "-o", tmp_path / "page.html")
    assert "<polyline" in (tmp_path / "page.html").read_text()


def test_forecast():
    forecast = Forecast()
    assert [forecast.seconds_left(now, done, 100 - done) for now, done in ((0, 10), (5, 10), (60, 40))] == [
        None,
        None,
        120,
    ]


def test_tune_refuses_the_published_plugins_run(tmp_path):
    run = recorded("restartable/peer", tmp_path)
    assert "another package wrote it" in operate("tune", run, "--label", "isr", "--memory", "999", code=1)
