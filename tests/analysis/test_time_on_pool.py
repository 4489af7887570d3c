"""Where the time went, and DAGMan's throttles, as real daemons log them."""

import json
import time

import htcondor2
import pytest
from support import Scenario, finish, operate, service, until


def spent(scenario):
    return json.loads(operate("stats", scenario.path, "--json"))["time"]


def named(scenario):
    return {each["setting"]: each["value"] for each in spent(scenario)["throttles"]}


def dagman_events(scenario):
    with htcondor2.JobEventLog(str(next(scenario.path.glob("*.dagman.log")))) as log:
        return list(log.events(stop_after=0))


def has_started_a_post_script(scenario):
    return any("Running POST script" in path.read_text() for path in scenario.path.glob("*.dagman.out"))


def wait_for(path):
    """Return a command that runs until a file exists, or its directory has gone."""
    script = path.with_suffix(".sh")
    script.write_text(f"while [ -d {path.parent} ] && [ ! -e {path} ]; do sleep 1; done\n")
    return f"/bin/sh {script}"


@pytest.mark.slow
def test_each_throttle_is_named_while_it_holds_a_run_back(pool, tmp_path):
    go = tmp_path / "go"
    cases = {
        "DAGMAN_MAX_JOBS_SUBMITTED": {"plan": "wait"},
        "DAGMAN_MAX_JOBS_IDLE": {"profile": {"condor": {"requirements": "Memory < 0"}}},
        "DAGMAN_MAX_PRE_SCRIPTS": {"pre_cmdline": wait_for(go)},
        "DAGMAN_MAX_POST_SCRIPTS": {"plan": "wait", "post_cmdline": wait_for(go)},
        "DAGMAN_MAX_SUBMITS_PER_INTERVAL": {},
        "maxRunning": {"plan": "wait"},
    }
    runs = {setting: Scenario(tmp_path, setting) for setting in cases}
    try:
        for setting, run in runs.items():
            config = {setting: 1}
            count = 2
            if setting == "DAGMAN_MAX_SUBMITS_PER_INTERVAL":
                config["DAGMAN_USER_LOG_SCAN_INTERVAL"], count = 10, 60
            elif setting == "DAGMAN_MAX_JOBS_IDLE":
                # DAGMan counts its idle jobs only between cycles, so it must not submit all in the first.
                config["DAGMAN_MAX_SUBMITS_PER_INTERVAL"], count = 2, 40
            for index in range(count):
                run.add(f"job_{index}", **cases[setting])
            run.submit(**config if setting == "maxRunning" else {"wmsConfig": config})

        # The job that ends last must be the one whose script has to wait.
        with_post = runs["DAGMAN_MAX_POST_SCRIPTS"]
        with_post.release("job_0")
        until(lambda: has_started_a_post_script(with_post))
        with_post.release("job_1")
        waiting = dict(runs)

        def all_are_named():
            for setting, run in list(waiting.items()):
                if named(run) == {setting: 1}:
                    del waiting[setting]
            return not waiting

        until(all_are_named)

        # The run is live, so a wait that has only just become long enough may drop out for a moment.
        def is_on_the_page():
            operate("html", runs["maxRunning"].path, "-o", tmp_path / "page.html")
            return "maxRunning = 1 for job kept" in (tmp_path / "page.html").read_text()

        until(lambda: "maxRunning = 1 for job kept" in operate("stats", runs["maxRunning"].path))
        until(is_on_the_page)
    finally:
        go.touch()
        for run in runs.values():
            if hasattr(run, "id"):
                service.cancel(run.id)


@pytest.mark.slow
def test_a_run_with_groups_a_join_a_pause_and_a_restart(pool, scenario, tmp_path):
    go = tmp_path / "go"
    scenario.add("init", post_cmdline=wait_for(go))
    # These reach their limit, but the run does not wait for them.
    limited = [scenario.add(f"limited_{index}").name for index in range(3)]
    for visit in (0, 1):
        scenario.add(f"inner_{visit}", "wait" if visit else "ok", after=["init"], tags={"visit": visit})
    scenario.add("flaky", "wait:3,ok", after=["inner_0", "inner_1", *limited], number_of_retries=1)
    for index in range(10):
        scenario.add(f"wide_{index}", "ok" if index else "wait:1,ok", after=["flaky", *limited])
    scenario.final()
    ordering = {"labels": "inner", "dimensions": "visit", "blocking": False}
    scenario.workflow.add_special_job_ordering({"order": ordering})
    scenario.submit(pipetask={"limited": {"maxRunning": 1}})
    assert "wms_shared_parents_" in next(scenario.path.glob("*.dag")).read_text()

    def have_succeeded(names):
        return {scenario.states()[name] for name in names} == {"SUCCEEDED"}

    def two_seconds_later():
        later = time.time() + 2
        until(lambda: time.time() > later)

    until(lambda: have_succeeded(limited) and spent(scenario)["parts"]["scripts"] >= 2)
    go.touch()
    until(lambda: scenario.starts("inner_1"))
    two_seconds_later()
    operate("pause", scenario.path)
    scenario.release("inner_1")
    until(lambda: spent(scenario)["parts"]["held"] >= 3)
    operate("resume", scenario.path)
    until(lambda: scenario.starts("flaky"))
    two_seconds_later()
    scenario.release("flaky")
    until(lambda: have_succeeded(f"wide_{index}" for index in range(1, 10)))
    two_seconds_later()
    scenario.release("wide_0")
    assert finish(scenario.path) == "FAILED"
    two_seconds_later()
    assert scenario.restart() == "SUCCEEDED"

    result, events = spent(scenario), dagman_events(scenario)
    assert [(link["attempt"], link["name"]) for link in result["chain"] if link["name"]] == [
        *[(1, name) for name in ("init", "inner_0", "inner_1", "flaky", "wide_0", "finalJob")],
        *[(2, name) for name in ("wide_0", "finalJob")],
    ]
    assert sum(result["parts"].values()) == result["seconds"] == events[-1].timestamp - events[0].timestamp
    assert [
        part for part, seconds in result["parts"].items() if not seconds and part != "waiting_for_slot"
    ] == ["waiting_out_outages", "unknown"]
    assert (result["throttles"], result["notes"]) == ([], [])
    assert "node category throttles" in next(scenario.path.glob("backups/001/*.dagman.out")).read_text()
