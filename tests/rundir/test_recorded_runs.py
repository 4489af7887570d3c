"""One run as each tested HTCondor wrote it, and the same run in dialects that we do not know."""

import importlib.metadata
import json
import re

import pytest
from support import DATA, operate, recorded, report, service, states

from lsst.ctrl.bps.htcondor import analysis, read_node_status

VERSIONS = ["23.9", "25.14"]
FINISHED = {"good": "SUCCEEDED", "grown": "SUCCEEDED", "child": "PRUNED"} | dict.fromkeys(
    ["killed", "crashed", "bad", "retried", "post", "refused", "banned"], "FAILED"
)
LIVE = FINISHED | {"held": "HELD", "idle": "PENDING", "running": "RUNNING", "finalJob": "UNREADY"}
ENDED = FINISHED | {"held": "DELETED", "idle": "DELETED", "running": "DELETED", "finalJob": "SUCCEEDED"}


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(("when", "state", "jobs"), [("live", "RUNNING", LIVE), ("ended", "FAILED", ENDED)])
def test_report(version, when, state, jobs):
    run = DATA / "htcondor" / version / when
    assert f"$CondorVersion: {version}." in (run / "recorded.dag.dagman.out").read_text()
    (found,), message = service.report(str(run))
    assert (found.state.name, states(run), message) == (state, jobs, "")
    codes = {label: codes for label, codes in found.exit_code_summary.items() if codes}
    assert codes == {"killed": [9], "crashed": [11], "bad": [1], "retried": [3]}
    assert str(found.specific_info).splitlines() == [
        *(["1 held: For a look (by user daemon)"] if when == "live" else []),
        "1 removed by a rule of the site: Jobs of this kind are not allowed",
        "WARNING: DAGMan could not submit refused: Name an accounting group",
    ]


@pytest.mark.parametrize("version", VERSIONS)
def test_causes_and_usage(version):
    run = analysis.open_run(DATA / "htcondor" / version / "live")
    causes = {cause.jobs[0].name: cause for cause in analysis.diagnose(run, ask_pool=False).causes}
    assert {name: (cause.kind, cause.message) for name, cause in causes.items()} == {
        "killed": ("memory", ""),
        "crashed": ("signal", ""),
        "bad": ("exit", "KeyError: 7"),
        "retried": ("exit", ""),
        "post": ("dagman", ""),
        "refused": ("dagman", "Name an accounting group"),
        "banned": ("removed", "Jobs of this kind are not allowed"),
        "held": ("hold", "For a look (by user daemon)"),
        "idle": ("idle", ""),
    }
    assert causes["killed"].memory_tried == {"killed": (128, 256, 512)}
    assert (causes["bad"].pruned, causes["bad"].exit_code, causes["crashed"].signal) == (1, 1, 11)
    assert causes["post"].output_file == run.path / "jobs/post/post.post.out"
    assert [
        cause.output_file for cause in causes.values() if not (cause.output_file or run.path).exists()
    ] == []

    usage = analysis.usage(run)
    counts = {label: (usage[label].tries, usage[label].out_of_memory_jobs) for label in FINISHED}
    assert {label: pair for label, pair in counts.items() if pair[0] > 1} == {
        "grown": (2, 1),
        "killed": (3, 1),
        "crashed": (3, 0),
        "retried": (2, 0),
    }


@pytest.mark.parametrize("version", VERSIONS)
def test_why_blames_the_site_and_no_person_for_its_removal(version):
    causes = json.loads(operate("why", DATA / "htcondor" / version / "ended", "--json"))["causes"]
    assert {cause["summary"]: cause["count"] for cause in causes if cause["kind"] == "removed"} == {
        "Removed by a person: via condor_rm (by user daemon)": 3,
        "Removed by a rule of the site: Jobs of this kind are not allowed": 1,
    }


@pytest.mark.parametrize("version", VERSIONS)
def test_a_node_has_the_exit_of_its_last_try(version):
    nodes = {ad["DAGNodeName"]: ad for ad in read_node_status(DATA / "htcondor" / version / "ended").values()}
    assert [nodes["grown"].get(key) for key in ("ExitBySignal", "ExitCode", "HoldReason")] == [False, 0, None]
    assert [nodes["killed"].get(key) for key in ("ExitBySignal", "ExitSignal", "JobStatus")] == [True, 9, 3]


def rewritten(tmp_path, when, rewrite):
    run = recorded(f"htcondor/25.14/{when}", tmp_path)
    for log in [run / "recorded.dag.nodes.log", *run.glob("jobs/**/*.log")]:
        log.write_text(rewrite(log))
    return run


def as_json_events(log):
    import htcondor2

    def plain(value):
        return dict(value) if hasattr(value, "keys") else value

    with htcondor2.JobEventLog(str(log)) as events:
        ads = [{key: plain(value) for key, value in event.items()} for event in events.events(stop_after=0)]
    return "".join(json.dumps(ad, indent=1) + "\n" for ad in ads)


@pytest.mark.parametrize(
    "rewrite",
    [lambda log: log.read_text().replace("DAGNodeName = ", "dagnodename="), as_json_events],
    ids=["another spelling", "JSON"],
)
def test_htcondors_reader_takes_over(tmp_path, rewrite):
    run = rewritten(tmp_path, "live", rewrite)
    if rewrite is as_json_events and importlib.metadata.version("htcondor").startswith("24.0."):
        # That reader stops after the first of these events, without an error.
        assert [states(run)[name] for name in ("held", "idle", "running")] == ["UNKNOWN"] * 3
        assert "is not understood" in service.report(str(run))[1]
        return
    assert states(run) == LIVE
    (warning,) = service.report(str(run))[1].splitlines()
    assert "HTCondor's own, slower reader was used" in warning
    assert analysis.usage(analysis.open_run(run))["killed"].tries == 3


MADE_UP = {
    "node names": lambda log: re.sub(r'\[ DAGNodeName = "(\w+)".*', r"<vertex id='\1'/>", log.read_text()),
    "headings": lambda log: re.sub(r"(?m)^(\d{3}) \((\d+)\.000\.000\)", r"E\1 job=\2", log.read_text()),
    "separators": lambda log: log.read_text().replace("\n...\n", "\n~~~\n"),
    "endings": lambda log: re.sub(r"(?m)^0(0[15]|1[23]) ", r"9\1 ", log.read_text()),
}


@pytest.mark.parametrize("dialect", MADE_UP)
@pytest.mark.parametrize(("when", "truth"), [("live", LIVE), ("ended", ENDED)])
def test_a_made_up_dialect_gives_the_truth_or_unknown(tmp_path, dialect, when, truth):
    run = rewritten(tmp_path, when, MADE_UP[dialect])
    found = states(run)
    # DAGMan's own files call a job that was removed failed, and cannot say by whom.
    alike = {"DELETED": ("DELETED", "FAILED")}
    assert [
        name for name in truth if found[name] not in ("UNKNOWN", *alike.get(truth[name], [truth[name]]))
    ] == []
    if when == "live":
        assert [found[name] for name in ("held", "idle", "running")] == ["UNKNOWN"] * 3
        assert "No file shows what became of them" in operate("why", run)
    assert report(run).state.name == ("RUNNING" if when == "live" else "FAILED")
    for text in (service.report(str(run))[1], operate("why", run), operate("stats", run)):
        assert text.count("is not understood") == 1
