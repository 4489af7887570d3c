"""Several runs at once: how they are found, and what stats, watch and html show of them."""

import html.parser
import json
import os
import re
import shutil
import signal
import types
import uuid
from pathlib import Path

import pytest
from click.testing import CliRunner
from made_up_run import MadeUpRun
from support import DATA, Scenario, command, finish, operate, recorded, service, until

from lsst.ctrl.bps.htcondor import BadInputError, PluginError
from lsst.ctrl.bps.htcondor.analysis.opening import open_runs
from lsst.ctrl.bps.htcondor.cli.main import main
from lsst.ctrl.bps.htcondor.cli.many_runs import distinct_names
from lsst.ctrl.bps.htcondor.cli.watch import command as watch_command
from lsst.ctrl.bps.htcondor.pool.faults import Transient
from lsst.ctrl.bps.htcondor.pool.guard import Guard
from lsst.ctrl.bps.htcondor.rundir.reader import RunReader


def paths(*given, **options):
    return [run.path for run in open_runs(given, **options).runs]


def stats(*words, code=0):
    result = CliRunner().invoke(main, ["stats", "--json", *map(str, words)], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return json.JSONDecoder().raw_decode(result.stdout)[0]  # An older click appends standard error.


def from_a_newer_release(path):
    path.mkdir(parents=True)
    (path / "new.dag").write_text("#BPS-FORMAT 99\n")
    return path


def test_a_directory_is_searched_at_any_depth_but_not_inside_runs(tmp_path):
    top = tmp_path / "submit"
    groups = recorded("peer/groups", top / "u/me/a")
    restarted = recorded("peer/restarted", top / "u/me/b")
    elsewhere = recorded("peer/all_succeeded", tmp_path / "other_disk")
    recorded("peer/all_succeeded", top / ".snapshot")
    recorded("peer/all_succeeded", tmp_path / "outside")
    (top / "u/moved").symlink_to(elsewhere.parent)
    for name, target in {"latest": groups, "up": tmp_path, "here": ".", "loop": "loop", "gone": "x"}.items():
        (top / "u/me" / name).symlink_to(target)
    (top / "notes.dag.txt").touch()

    assert paths(top) == [groups, restarted, elsewhere]
    assert paths(restarted, top / "u/me/latest", top, f"{groups}/") == [restarted, groups, elsewhere]
    assert [open_runs([each]).is_single for each in (groups, groups.parent)] == [True, False]


def test_a_campaign_picks_from_directories_without_a_daemon(tmp_path):
    ours, theirs = recorded("restartable/format2", tmp_path), recorded("peer/groups", tmp_path)
    assert (paths(tmp_path, campaign="all"), paths(ours, theirs, campaign="quick")) == ([ours], [theirs])
    next(theirs.glob("*.info.json")).unlink()
    assert paths(tmp_path, campaign="quick") == [theirs]
    with pytest.raises(BadInputError, match="Their campaigns are: 'all', 'quick'"):
        paths(tmp_path, campaign="ALL")


def test_bad_input(tmp_path):
    assert "Missing argument 'RUN'" in operate("stats", code=2)
    assert "is empty" in operate("stats", "--campaign", " ", code=1)
    assert "is not a run directory" in operate("stats", tmp_path, code=1)
    assert stats(tmp_path, "./nothing", code=1)["runs"] == []


@pytest.mark.parametrize("verb", ["stats", "watch", "html"])
def test_an_unreadable_run_hides_no_other(tmp_path, verb):
    recorded("peer/restarted", tmp_path / "submit")
    from_a_newer_release(tmp_path / "submit/new")
    page = tmp_path / "page.html"
    text = operate(verb, "./nothing", tmp_path / "submit", *(["-o", page] if verb == "html" else []), code=1)
    shown = page.read_text() if verb == "html" else text
    assert [words in shown for words in ("u_demo_restarted", "matches nothing", "has format 99")] == [
        True
    ] * 3


def test_stats_merges_the_tries_and_not_the_percentiles(tmp_path):
    for name, peaks in {"a": [100] * 39, "b": [900]}.items():
        run = MadeUpRun(tmp_path / name)
        for index, peak in enumerate(peaks):
            run.job(f"isr_{index}").start().end(peak=peak)
        run.write(0)
    result = stats(tmp_path)
    assert result["labels"]["isr"]["peak_memory_mib"] == {"count": 40, "median": 100, "p95": 100, "max": 900}
    assert result["runs"] == [stats(tmp_path / "a"), stats(tmp_path / "b")]
    # Both runs are called "made", so their directories tell them apart.
    lines = [line.split()[:3] for line in operate("stats", tmp_path).splitlines() if "SUCCEEDED" in line]
    assert lines == [["a", "SUCCEEDED", "39/39"], ["b", "SUCCEEDED", "1/1"]]


@pytest.mark.parametrize(("answers", "questions"), [(False, 1), (True, 3)])
def test_a_silent_schedd_is_waited_for_once_and_another_checks_each_run(
    tmp_path, monkeypatch, answers, questions
):
    for name in "abc":
        run = MadeUpRun(tmp_path / name)
        run.job("isr_0").start()
        for path in run.write(None).iterdir():
            os.utime(path, (1e9, 1e9))
    asked = []

    def once(_guard, daemon, *_):
        asked.append(daemon)
        if not answers:
            raise Transient("it does not reply")
        return []

    monkeypatch.setattr(Guard, "once", once)
    assert [run.is_dagman_gone for run in open_runs([tmp_path]).runs] == [answers] * 3
    assert asked == ["the schedd nowhere"] * questions


def test_runs_of_one_name_are_told_apart(tmp_path):
    for name in ("a", "b"):
        run = MadeUpRun(tmp_path / name)
        run.job("isr_0", "OSError: stale").start().end(1)
        run.write()
    assert operate("why", tmp_path).splitlines()[:2] == ["a is FAILED: 1 failed", "b is FAILED: 1 failed"]
    assert [line[0] for line in operate("jobs", tmp_path).splitlines()[1:]] == ["a", "b"]
    assert [line[:3] for line in operate("jobs", tmp_path, "--format", "csv").splitlines()[1:]] == [
        '"a"',
        '"b"',
    ]


def test_runs_with_only_the_root_in_common_keep_their_whole_paths():
    assert list(distinct_names({Path("/data/a"): "x", Path("/home/a"): "x"}).values()) == [
        "/data/a",
        "/home/a",
    ]


@pytest.mark.parametrize("terminal", ["1", "0"])
@pytest.mark.parametrize(("other", "code"), [("all_succeeded", 0), ("groups", 19)])
def test_watch_exits_as_the_worst_run(other, code, terminal):
    result = CliRunner().invoke(
        main,
        ["watch", str(DATA / "peer/restarted"), str(DATA / "peer" / other)],
        env={"TTY_COMPATIBLE": terminal, "FORCE_COLOR": "1" if terminal == "1" else None, "TERM": "xterm"}
        | {"COLUMNS": "120"},
    )
    assert result.exit_code == code
    assert ("━" in result.output) == (terminal == "1")
    assert [f"u_demo_{name}" in result.output for name in ("restarted", other)] == [True, True]


def test_watch_reads_a_finished_run_once_and_survives_one_that_vanishes(tmp_path, monkeypatch):
    runs = {name: MadeUpRun(tmp_path / name) for name in ("done", "live", "vanishing")}
    stories = {name: run.job("job").start() for name, run in runs.items()}
    stories["done"].end()
    for name, run in runs.items():
        run.write(0 if name == "done" else None)
    reads, read = [], RunReader.read
    monkeypatch.setattr(RunReader, "read", lambda *args: reads.append(run := read(*args)) or run)
    between_looks = [lambda: None, lambda: shutil.rmtree(tmp_path / "vanishing")]
    between_looks.append(lambda: (stories["live"].end(), runs["live"].write(0)))
    # The real time.sleep stays as it is, because waiting for a child process uses it too.
    monkeypatch.setattr(watch_command, "time", types.SimpleNamespace(sleep=lambda _: between_looks.pop(0)()))

    lines = [line for line in operate("watch", tmp_path, code=1).splitlines() if line.startswith("  ")]
    assert lines == [
        "  done is SUCCEEDED: 1/1 done",
        "  live is RUNNING: 0/1 done, 1 running",
        "  vanishing is RUNNING: 0/1 done, 1 running",
        "  vanishing is UNREADABLE",
        "  live is SUCCEEDED: 1/1 done",
    ]
    assert [run.path.name for run in reads].count("done") == 1


@pytest.mark.parametrize("seconds_between_searches", [0, 1e9])
def test_watch_picks_up_a_later_run_once_it_is_submitted(tmp_path, monkeypatch, seconds_between_searches):
    first, later = MadeUpRun(tmp_path / "first"), MadeUpRun(tmp_path / "later")
    stories = first.job("job").start(), later.job("job").start()
    first.write(None)
    between_looks = [
        lambda: shutil.copytree(first.path, tmp_path / "copy"),
        lambda: (later.path / "made.dag").write_text("#BPS-FORMAT 1\n"),  # It is being prepared.
        lambda: later.write(None),
    ]
    between_looks += [lambda: (stories[0].end(), first.write(0)), lambda: (stories[1].end(1), later.write(1))]
    monkeypatch.setattr(watch_command, "time", types.SimpleNamespace(sleep=lambda _: between_looks.pop(0)()))
    monkeypatch.setattr(watch_command, "_SECONDS_BETWEEN_SEARCHES", seconds_between_searches)

    lines = [
        line.split(":")[0] for line in operate("watch", tmp_path, code=19).splitlines() if line[0] == " "
    ]
    # If searches are rare, only the one before the end finds it.
    middle = ["first is SUCCEEDED", "later is RUNNING"]
    if not seconds_between_searches:
        middle = ["first is RUNNING", *middle[::-1]]
    assert list(map(str.strip, lines)) == ["made is RUNNING", *middle, "later is FAILED"]


@pytest.mark.any_version
def test_watch_picks_up_a_later_run_of_a_campaign(pool, tmp_path, monkeypatch):
    first, later = Scenario(tmp_path / "first"), Scenario(tmp_path / "later")
    for run, plan in ((first, "wait"), (later, "exit:1")):
        run.workflow.run_attrs["bps_campaign"] = first.name
        run.add("job", plan)
    first.submit()

    def between_looks(_):
        if not later.path.exists():
            later.run()  # It comes and goes between two searches.
            first.release("job")
            finish(first.path)

    monkeypatch.setattr(watch_command, "time", types.SimpleNamespace(sleep=between_looks))
    assert f"{later.name} is FAILED" in operate("watch", "--campaign", first.name, code=19)


def test_watch_prints_what_changes_in_one_run_and_stops_when_it_vanishes(tmp_path, monkeypatch):
    run = MadeUpRun(tmp_path / "run")
    run.job("coadd").start().end(code=1)
    isr = run.job("isr").start()
    path = run.write(None)
    between_looks = [lambda: None, lambda: (isr.end(), run.write(None)), run.write]
    between_looks += [lambda: None, lambda: shutil.rmtree(path)]
    monkeypatch.setattr(watch_command, "time", types.SimpleNamespace(sleep=lambda _: between_looks.pop(0)()))

    *lines, error = operate("watch", path, "--linger", 1000, code=10).splitlines()
    assert [re.sub(r"^[\d:]+ |, about .* left", "", line) for line in lines] == [
        "made (1.0) is RUNNING",
        "  coadd: 0/1 done, 1 failed",
        "  isr: 0/1 done, 1 running",
        "made (1.0) is RUNNING",
        "  isr: 1/1 done",
        "made (1.0) is FAILED",
    ]
    assert error.startswith("Error: ")
    assert str(path) in error


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], {None: ""}
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes
        if tag == "section":
            self.text[dict(attributes)["id"]] = ""

    def handle_data(self, data):
        self.text[list(self.text)[-1]] += data


def test_the_overview_leads_to_each_run_and_keeps_text_as_text(tmp_path):
    evil = "<img src=x onerror='a'>&amp;$body"
    for number in (1, 2):
        run = MadeUpRun(tmp_path / "submit" / f'{evil}"{number}')
        run.nodes += f'SET_JOB_ATTR bps_campaign= "{evil}"\n'
        run.job("isr_0", f"OSError: </style></title>{evil}\n").start().end(code=1)
        run.nodes = run.nodes.replace('#LABEL "isr"', f'#LABEL "{evil}"\n#NAME "{evil}"')
        run.write()
    from_a_newer_release(tmp_path / "submit" / evil)
    operate("html", tmp_path / "submit", "-o", tmp_path / "page.html", code=1)

    page = Page(tmp_path / "page.html")
    assert not page.tags & {"img", "script", "link", "iframe"}
    assert not [name for name, _ in page.attributes if name == "src" or name.startswith("on")]
    assert {value for name, value in page.attributes if name == "href"} == {"#overview", "#run-1", "#run-2"}
    assert list(page.text) == [None, "overview", "run-1", "run-2"]
    overview = page.text["overview"]
    assert overview.startswith(f"Campaign {evil}")
    assert (overview.count("Cause "), overview.count("2 jobs Exited with code 1")) == (1, 1)
    assert f'{evil}"2, as of' in page.text["run-2"]


def test_the_name_of_a_page_need_not_be_utf8(tmp_path):
    page = tmp_path / os.fsdecode(b"caf\xe9.html")
    assert operate("html", DATA / "peer/groups", "-o", page) == f"Wrote {tmp_path}/caf\ufffd.html\n"
    assert "u_demo_groups" in page.read_text()


@pytest.mark.any_version
def test_a_campaign_on_the_pool(pool, tmp_path):
    campaign = f'DP2 "{uuid.uuid4().hex}" \\ $(x)'
    runs = {name: Scenario(tmp_path, name) for name in ("live", "restarted", "moved", "other")}
    for name, run in runs.items():
        run.workflow.run_attrs["bps_campaign"] = campaign.lower() if name == "other" else campaign
        run.add("job", {"live": "wait", "restarted": "exit:1,ok"}.get(name, "ok"), tags={"visit": 1})
        if name == "live":
            run.workflow.add_special_job_ordering({"order": {"labels": "job", "dimensions": "visit"}})
        run.submit()
    live, restarted, moved, other = runs.values()
    assert [finish(run.path) for run in (restarted, moved, other)] == ["FAILED", "SUCCEEDED", "SUCCEEDED"]
    assert restarted.restart() == "SUCCEEDED"
    until(lambda: live.starts("job"))

    assert paths(campaign=campaign) == [live.path, moved.path, restarted.path]
    newest_id = service.report(str(restarted.path))[0][0].wms_id
    assert paths(restarted.id, newest_id, restarted.path) == [restarted.path]
    assert paths(tmp_path, campaign=campaign) == [live.path, moved.path, restarted.path]
    with pytest.raises(PluginError, match="No run of the campaign"):
        paths(campaign=f"{campaign}!")

    live.release("job")
    assert "3 runs: 3 succeeded" in operate("watch", "--campaign", campaign, "--interval", 0.5)

    os.rename(moved.path, tmp_path / "elsewhere")
    (unreadable,) = stats("--campaign", campaign, code=1)["unreadable"]
    assert (unreadable["given"], "can no longer be read" in unreadable["message"]) == (str(moved.path), True)


@pytest.mark.parametrize("own_pool", ["HISTORY_HELPER_MAX_HISTORY = 2"], indirect=True)
@pytest.mark.any_version
def test_a_campaign_says_what_may_be_missing(own_pool, scenario):
    scenario.add("job")
    assert scenario.run() == "SUCCEEDED"
    result = stats("--campaign", "all")
    assert ([run["path"] for run in result["runs"]], result["unreadable"]) == ([str(scenario.path)], [])
    until(lambda: "Older runs may be missing" in operate("stats", "--campaign", "all"))

    until(lambda: "second@localhost" in command("condor_status", "-schedd", "-af", "Name").stdout)
    frozen = own_pool.pid("schedd2")
    os.kill(frozen, signal.SIGSTOP)

    def has_the_run_and_names_the_schedd():
        text = operate("stats", "--campaign", "all", "--global", code=1)
        return "1/1" in text and "Runs may be missing. Could not reach the schedd second@localhost" in text

    try:
        # On a busy machine the collector or the other schedd, too, may be too slow for one question.
        until(has_the_run_and_names_the_schedd)
    finally:
        os.kill(frozen, signal.SIGCONT)
