"""Where the time went, on runs whose every second is known."""

import datetime
import json
import os
import shutil
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up_run import START, MadeUpRun, Story
from support import DATA, operate, recorded

from lsst.ctrl.bps.htcondor.analysis import open_run
from lsst.ctrl.bps.htcondor.analysis.figures.time_spent import time_spent

BY_HAND = "via condor_release (by user me)"
DEFAULTS = {"MAX_SUBMITS_PER_INTERVAL": 100, "USER_LOG_SCAN_INTERVAL": 5, "MAX_JOBS_IDLE": 1000}


def submitted_at(story, node, seconds):
    story.text, story.seconds = "", seconds
    return story.event("000", "Job submitted from host: <127.0.0.1:1>", f"    DAG Node: {node}")


class TimedRun(MadeUpRun):
    """A run whose jobs are submitted at chosen times, with a dagman.out of chosen lines."""

    def __init__(self, path, **settings):
        super().__init__(path)
        self.output = ""
        self.say(0, "** condor_dagman (CONDOR_DAGMAN) STARTING UP")
        self.say(0, *(f"DAGMAN_{name} setting: {value}" for name, value in (DEFAULTS | settings).items()))
        self.table(0)

    def at(self, seconds, name, after=()):
        self.edges += "".join(f"PARENT {parent} CHILD {name}\n" for parent in after)
        return submitted_at(self.job(name), name, seconds)

    def say(self, seconds, *lines):
        when = START + datetime.timedelta(seconds=seconds)
        self.output += "".join(f"{when:%m/%d/%y %H:%M:%S} {line}\n" for line in lines)

    def table(self, seconds, ready=0, queued=0, submitted=0, idle=0):
        if submitted:
            self.say(seconds, f"Just submitted {submitted} jobs this cycle...")
        row = f"    0       0 {queued:8}       0 {ready:7}          0        0        0"
        self.say(seconds, f"Number of idle job procs: {idle}", row)

    def finish(self, dagman):
        """Write the run, given the story of its DAGMan or the time of its end."""
        self.write()
        story = dagman if isinstance(dagman, Story) else Story(1, "").start(after=0).end(after=dagman)
        (self.path / "made.dag.dagman.log").write_text(story.text)
        (self.path / "made.dag.dagman.out").write_text(self.output)
        return self.path


def spent(path):
    return json.loads(operate("stats", path, "--json"))["time"]


def nonzero(parts):
    return {name: seconds for name, seconds in parts.items() if seconds}


def chain(path):
    return [(link["name"], nonzero(link["parts"])) for link in spent(path)["chain"]]


def throttles(path):
    return [(each["setting"], each["value"], each["seconds"]) for each in spent(path)["throttles"]]


def test_the_chain_goes_through_the_parent_that_finished_last(tmp_path):
    run = TimedRun(tmp_path)
    run.at(5, "long").start().end(after=400)
    run.at(5, "late").start(after=20).die().release().start(after=30).end()
    run.at(5, "unrelated").start().end(after=600)
    run.at(525, "child", after=["long", "late"]).start().fail_and_requeue().start().end()
    assert chain(run.finish(750)) == [
        ("late", {"waiting_for_dagman": 5, "waiting_for_slot": 50, "lost_to_retries": 360, "running": 100}),
        ("child", {"waiting_for_dagman": 10, "waiting_for_slot": 20, "lost_to_retries": 100, "running": 100}),
        (None, {"waiting_for_dagman": 5}),
    ]
    text = operate("stats", tmp_path)
    assert "The run took 0:12:30." in text
    assert "Lost to retries        0:07:40   61 %" in text


def test_holds_are_not_blamed_on_the_pool_or_on_dagman(tmp_path):
    run = TimedRun(tmp_path)
    first = run.at(0, "first").hold(1, 0, "For a look (by user me)", after=7)
    first.seconds += 1000
    first.release(BY_HAND).start(after=3).end()
    run.at(1715, "second", after=["first"]).start().end()
    dagman = Story(1, "").start(after=0).hold(1, 0, "Paused by bps-htcondor", after=1100)
    dagman.seconds += 610
    assert chain(run.finish(dagman.release(BY_HAND).start(after=0).end(after=115))) == [
        ("first", {"waiting_for_slot": 10, "held": 1000, "running": 100}),
        ("second", {"held": 600, "waiting_for_dagman": 5, "waiting_for_slot": 10, "running": 100}),
    ]


@pytest.mark.parametrize(
    ("story", "expected"),
    [
        (lambda job: job.wait("OSError", 120).release(after=170), {"waiting_out_outages": 170}),
        (lambda job: job.wait("OSError", 120).release(BY_HAND, after=50), {"waiting_out_outages": 50}),
        # The site's limit on releases has left these to a person.
        (
            lambda job: job.wait("OSError", 120).release(BY_HAND, after=900),
            {"waiting_out_outages": 120, "held": 780},
        ),
        (lambda job: job.review().release(BY_HAND, after=900), {"lost_to_retries": 450, "held": 810}),
        (lambda job: job.review().release(after=60), {"lost_to_retries": 420}),
        (lambda job: job.hang().release(after=60), {"lost_to_retries": 7260}),
        (
            lambda job: job.hold(6, 2, "Error from slot1@sick: No disk", after=1).release(after=60),
            {"lost_to_retries": 61},
        ),
        (
            lambda job: (
                job.wait("OSError", 120).hold(1, 0, "(by user me)", after=20).release(BY_HAND, after=70)
            ),
            {"waiting_out_outages": 20, "held": 70},
        ),
    ],
)
def test_a_hold_that_ends_by_itself_needed_no_person(tmp_path, story, expected):
    run = TimedRun(tmp_path)
    job = story(run.at(0, "job").start()).start().end()
    usual = {"waiting_for_slot": 20, "lost_to_retries": 360, "running": 100}
    assert chain(run.finish(job.seconds)) == [("job", usual | expected)]


def test_the_review_of_a_last_try_and_a_pause_during_a_wait(tmp_path):
    run = TimedRun(tmp_path)
    job = run.at(0, "job").start().wait("OSError", 120).release(after=1000).start().review().remove(after=90)
    dagman = Story(1, "").start(after=0).hold(1, 0, "Paused by bps-htcondor", after=400)
    dagman.release(BY_HAND, after=950).start(after=0).end(after=job.seconds - 1350)
    parts = {"waiting_for_slot": 20, "lost_to_retries": 450, "waiting_out_outages": 50, "held": 950}
    assert chain(run.finish(dagman)) == [("job", parts | {"running": 360})]


def test_a_job_that_never_started_in_an_earlier_attempt(tmp_path):
    run = TimedRun(tmp_path / "run")
    stuck = run.at(5, "stuck")
    stuck.seconds += 3600
    stuck.remove("Removed by DAGMan")
    dagman = Story(1, "").start(after=0)
    dagman.seconds = 3610
    run.finish(dagman.remove("via condor_rm (by user me)"))
    (run.path / "backups/001").mkdir(parents=True)
    for name in ("made.dag.nodes.log", "made.dag.dagman.out"):
        shutil.move(run.path / name, run.path / "backups/001")

    run.stories, run.output = [submitted_at(Story(4, ""), "stuck", 9005).start().end()], ""
    run.table(9001)
    dagman.text += submitted_at(Story(3, ""), "", 9000).start(after=0).end(after=115).text
    assert chain(run.finish(dagman)) == [
        ("stuck", {"waiting_for_dagman": 5, "waiting_for_slot": 3600}),
        (
            "stuck",
            {"waiting_for_dagman": 10, "between_attempts": 5390, "waiting_for_slot": 10, "running": 100},
        ),
    ]


def test_a_node_that_was_submitted_again_while_the_run_was_live(tmp_path):
    run = TimedRun(tmp_path)
    run.at(0, "job").start().end(code=1)
    run.stories.append(submitted_at(Story(9, ""), "job", 500).start().end())
    assert chain(run.finish(610)) == [
        ("job", {"waiting_for_slot": 20, "lost_to_retries": 490, "running": 100})
    ]


def test_the_wait_for_a_skip_is_not_blamed_on_dagman(tmp_path):
    run = TimedRun(tmp_path)
    run.at(0, "skipped").start().end(code=1)
    run.at(500, "child").start().end()
    run.edges += "#AMENDED PARENT skipped CHILD child\n"
    assert chain(run.finish(610)) == [
        ("skipped", {"waiting_for_slot": 10, "running": 100}),
        ("child", {"lost_to_retries": 390, "waiting_for_slot": 10, "running": 100}),
    ]


def test_a_live_run_counts_up_to_now_whatever_the_zone_of_its_logs(tmp_path):
    run = TimedRun(tmp_path)
    run.at(5, "job").start()
    run.finish(Story(1, "").start(after=0))
    before = time.time()
    for log in tmp_path.glob("*.log"):
        os.utime(log, (before - 7200, before - 7200))
    ((_, parts),) = chain(tmp_path)
    assert 7199 <= parts.pop("running") <= 7201 + time.time() - before
    assert parts == {"waiting_for_dagman": 5, "waiting_for_slot": 10}


def test_a_long_chain_is_cut_in_the_text_and_whole_in_json(tmp_path):
    run = TimedRun(tmp_path)
    for index in range(2000):
        run.at(110 * index, f"job_{index}", after=[f"job_{index - 1}"] if index else []).start().end()
    run.edges += "PARENT job_1999 CHILD job_0\n"  # Even a cycle must not make it hang.
    assert len(chain(run.finish(110 * 2000))) == 2000
    assert "(1,980 shorter ones)" in operate("stats", tmp_path)


ACTS = ["start", "evict", "die", "release", "end", "remove", "fail_and_requeue"]


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.integers(-50, 900), st.lists(st.sampled_from(ACTS), max_size=6)), max_size=5),
    st.integers(1, 1500),
)
def test_the_parts_add_up_whatever_the_events(tmp_path_factory, stories, length):
    run = TimedRun(tmp_path_factory.mktemp("run"))
    for index, (submitted, acts) in enumerate(stories):
        story = run.at(submitted, f"job_{index}", after=[f"job_{index // 2}"] if index else [])
        story.memory = 1024
        for act in acts:
            getattr(story, act)()
    result = time_spent(open_run(run.finish(length)))
    assert sum(result.parts.values()) == length
    assert all(seconds >= 0 for link in result.chain for seconds in link.parts.values())


@pytest.mark.parametrize(
    ("name", "jobs", "seconds"),
    [
        ("peer/groups", "pipetaskInit isr_0 isr_1 calibrate_1 summary_1 finalJob", 24),
        ("peer/restarted", "pipetaskInit isr_0 calibrate_0 finalJob isr_1 calibrate_1 coadd finalJob", 24),
        ("format1_gated", "isr_1 finalJob", 15),
    ],
)
def test_recorded_runs(name, jobs, seconds):
    result = spent(DATA / name)
    assert [link["name"] for link in result["chain"]] == [*jobs.split(), None]
    assert (result["seconds"], result["parts"]["unknown"], result["throttles"]) == (seconds, 0, [])


@pytest.mark.parametrize(
    ("lost", "unknown", "note"),
    [
        ("*.nodes.log", 13, None),
        ("*.dag", 13, None),
        ("*.dagman.out", 0, "no throttle can be named"),
        ("*.dagman.log", 0, "only from its first job"),
    ],
)
def test_what_is_lost_is_not_guessed(tmp_path, lost, unknown, note):
    path = recorded("peer/all_succeeded", tmp_path)
    for file in [*path.glob(lost), *path.glob("jobs/**/*.log")]:
        file.unlink()
    result = spent(path)
    assert result["parts"]["unknown"] == unknown
    assert [note in each for each in result["notes"]] == ([True] if note else [])


def throttled(path, slot_wait=10, first_lines=(), is_decisive=True, limits=None, **table):
    """Return a run in which DAGMan prints one table again and again, and submits a job after 600 s."""
    run = TimedRun(path, **limits or {})
    run.say(0, *first_lines)
    for seconds in range(0, 600, 5):
        run.table(seconds, ready=1, **table)
    run.table(600)
    run.at(600, "late").start(after=slot_wait).end()
    run.at(0, "other").start().end(after=100 if is_decisive else 5000)
    return run.finish(710 + slot_wait if is_decisive else 5015)


def test_a_throttle_is_named_only_if_it_cost_the_run_time(tmp_path):
    assert throttles(throttled(tmp_path / "a", submitted=100)) == [
        ("DAGMAN_MAX_SUBMITS_PER_INTERVAL", 100, 600)
    ]
    assert "at most 100 jobs every 5 s (DAGMAN_USER_LOG_SCAN_INTERVAL)" in operate("stats", tmp_path / "a")
    assert throttles(throttled(tmp_path / "below_the_limit", submitted=99)) == []
    assert throttles(throttled(tmp_path / "full_pool", submitted=100, slot_wait=900)) == []
    assert throttles(throttled(tmp_path / "off_the_chain", submitted=100, is_decisive=False)) == []


@pytest.mark.parametrize(
    "overruling",
    [
        ['argv[11] == "-MaxIdle"', 'argv[12] == "1000"'],
        ["\tMaximum Idle Jobs-------------: 1000"],
        ["Note: 0 total job deferrals because of -MaxIdle limit (1000)"],
    ],
)
def test_the_value_in_force_outranks_the_setting(tmp_path, overruling):
    options = {"limits": {"MAX_JOBS_IDLE": 5}, "first_lines": overruling}
    assert throttles(throttled(tmp_path / "a", idle=999, **options)) == []
    assert throttles(throttled(tmp_path / "b", idle=1000, **options)) == [("DAGMAN_MAX_JOBS_IDLE", 1000, 600)]


def test_a_limit_that_dagman_lowered_by_itself(tmp_path):
    notes = [
        "Note:  DAGMAN_MAX_SUBMITS_PER_INTERVAL has been changed to 2 because of your DAGMAN_MAX_JOBS_IDLE",
        "Note:  DAGMAN_USER_LOG_SCAN_INTERVAL has been changed to 2 because of the DAGMAN_MAX_SUBMITS_PER",
    ]
    path = throttled(tmp_path, limits={"MAX_JOBS_IDLE": 20}, first_lines=notes, submitted=2)
    assert throttles(path) == [("DAGMAN_MAX_SUBMITS_PER_INTERVAL", 2, 600)]
    said = operate("stats", path)
    assert ("2 jobs every 2 s" in said, "because DAGMAN_MAX_JOBS_IDLE is 20" in said) == (True, True)


@pytest.mark.parametrize(
    ("form", "is_read"),
    [
        ("%m/%d/%y %H:%M:%S.250 (pid:7) (D_ALWAYS)", True),
        ("%Y-%m-%dT%H:%M:%S", True),
        ("%s (D_ALWAYS)", True),
        ("%a %H:%M", False),
    ],
)
def test_a_sites_prefix_hides_no_throttle_or_is_owned_up_to(tmp_path, form, is_read):
    output = throttled(tmp_path, submitted=100) / "made.dag.dagman.out"
    lines = output.read_text().splitlines()
    output.write_text(
        "".join(
            f"{datetime.datetime.strptime(line[:17], '%m/%d/%y %H:%M:%S'):{form}}{line[17:]}\n"
            for line in [lines[0][:18] + "*" * 54, *lines]
        )
    )
    assert throttles(tmp_path) == [("DAGMAN_MAX_SUBMITS_PER_INTERVAL", 100, 600)] * is_read
    assert ("no throttle can be named" in " ".join(spent(tmp_path)["notes"])) != is_read


def test_refilling_a_full_queue_is_not_blamed_on_the_rate(tmp_path):
    deferred = ["Note: 7 total node deferrals because of -MaxIdle limit (1000)"]
    path = throttled(tmp_path, first_lines=deferred, submitted=100, idle=950)
    assert throttles(path) == [("DAGMAN_MAX_JOBS_IDLE", 1000, 600)]


def test_max_running_is_named_with_the_value_that_it_had_then(tmp_path):
    run = TimedRun(tmp_path)
    for index in range(6):
        run.at(index // 2 * 115, f"isr_{index}").start().end()
    for seconds, ready in ((0, 4), (115, 2), (230, 0)):
        run.table(seconds, ready=ready, queued=2, submitted=2)
        run.say(seconds, f"Note: {seconds + 4} total node deferrals because of node category throttles")
        run.table(seconds + 110, ready=ready)
    run.nodes += "MAXJOBS wms_max_running_isr 50\n"
    assert throttles(run.finish(340)) == [("maxRunning", 2, 220)]
