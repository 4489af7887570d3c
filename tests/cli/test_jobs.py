"""The command jobs, in each of its formats."""

import csv
import errno
import io
import json
import re
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner
from made_up_run import MadeUpRun
from support import DATA, operate

from lsst.ctrl.bps.htcondor import analysis
from lsst.ctrl.bps.htcondor.analysis.output import job_errors, output_file
from lsst.ctrl.bps.htcondor.cli.main import main
from lsst.ctrl.bps.htcondor.sandbox.pipeline import find_script

MANUAL = Path(__file__).parents[2] / "doc/commands"


def jobs(*words, code=0):
    """Return standard output and standard error."""
    try:
        runner = CliRunner(mix_stderr=False)
    except TypeError:  # Since click 8.2 they are always kept apart.
        runner = CliRunner()
    result = runner.invoke(main, ["jobs", *map(str, words)], catch_exceptions=False)
    assert result.exit_code == code, result.stderr
    return result.stdout, result.stderr


def pipetask_log(*failures):
    """Return the output of a job in which some quanta failed. Each is a data id and an exception."""
    lines = [
        "lsst.pipe.base.single_quantum_executor ERROR: Execution of task 'isr' on quantum"
        f" {{{data_id}}} failed. Exception {exception}"
        for data_id, exception in failures
    ]
    summary = "One or more tasks failed during execution."
    lines.append(f"lsst.pipe.base.mp_graph_executor.MPGraphExecutorError: {summary}")
    return "\n".join(lines) + "\n"


def raw(exposure, detector):
    return (
        f"instrument: 'Cam', detector: {detector}, exposure: {exposure}, band: 'r', physical_filter: 'r_57'"
    )


def write(made, tags, data_query="exposure > 100"):
    path = made.write()
    (path / "made.dataids").write_text("".join(f"{node}\t{text}\n" for node, text in tags.items()))
    settings = {"bps_defined": {}, "least": 100, "payload": {"dataQuery": data_query}}
    (path / "made_config.yaml").write_text(json.dumps(settings))
    return path


@pytest.fixture
def clustered(tmp_path):
    made = MadeUpRun(tmp_path / "clustered")
    made.job("step_0").start().end()
    two = pipetask_log((raw(102, 1), "NoStars: Only 3"), (raw(103, 1), "OSError: stale"))
    made.job("step_1", two).start(machine="node7").end(1, peak=321)
    made.job("step_2", pipetask_log((raw(101, 2), "OSError: stale"))).start().end(1)
    made.job("step_3", "working\n").start().die().release().start(2048).die().remove()
    made.waiting("coadd_0", after=["step_1"])
    tags = {f"step_{number}": f"detector={number}" for number in range(4)}
    return write(made, tags | {"coadd_0": "skymap=sky, tract=9"}, "exposure > {least}")


def number_of(path, text):
    return next(
        each.number for each in analysis.diagnose(analysis.open_run(path)).causes if text in each.message
    )


def test_table(clustered, monkeypatch):
    monkeypatch.chdir(clustered)
    table, notes = jobs(".")
    assert [re.sub(" {2,}", "|", line) for line in table.splitlines()] == [
        "JOB|LABEL|ID|STATE|TRIES|MACHINE|MEMORY|PEAK|EXCEPTION|LOG",
        "step_0|step|2.0|SUCCEEDED|1|node1|1024|500|-|-",
        "step_1|step|3.0|FAILED|1|node7|1024|321|NoStars: Only 3 (+1)|jobs/step/step_1.3.out",
        "step_2|step|4.0|FAILED|1|node1|1024|500|OSError: stale|jobs/step/step_2.4.out",
        "step_3|step|5.0|FAILED|2|node1|2048|-|Job died of signal 9, which may mean that its 2048 MiB of..."
        "|jobs/step/step_3.5.out",
        "coadd_0|coadd|-|PRUNED|0|-|-|-|-|-",
    ]
    assert notes == ""
    assert jobs(".", "--label", "coadd", "--state", "FAILED") == ("", "! No job matches.\n")


def test_a_sample_is_not_given_as_a_peak(tmp_path):
    made = MadeUpRun(tmp_path / "run")
    made.job("isr_measured").start().end(peak=321, sample=8)
    made.job("isr_sampled").start().end(peak=None, sample=166)
    made.job("isr_unseen").start().end(peak=None, sample=0)
    path = write(made, {})
    table, notes = jobs(path)
    assert [line.split()[7] for line in table.splitlines()] == ["PEAK", "321", ">=166", "-"]
    assert "A >= marks the pool's sample." in notes
    keys = ("peak_memory_mib", "sampled_memory_mib")
    as_json = json.loads(jobs(path, "--format", "json")[0])["jobs"]
    assert [[job[key] for key in keys] for job in as_json] == [[321, 8], [None, 166], [None, None]]
    as_csv = csv.DictReader(io.StringIO(jobs(path, "--format", "csv")[0]))
    assert [[job[key] for key in keys] for job in as_csv] == [["321", "8"], ["", "166"], ["", ""]]
    assert "100s; 1024 MiB; the job has used at least 166\n" in operate("show", path, "isr_sampled")


def test_a_clustered_job_is_selected_by_its_failed_quanta(clustered):
    printed, notes = jobs(clustered, "--where", "exposure=103 AND band='r'", "--format", "json")
    result = json.loads(printed)
    [job] = result["jobs"]
    assert (job["name"], job["exception"], job["data_id"]) == ("step_1", "OSError: stale", {"detector": 1})
    assert [each["data_id"]["exposure"] for each in job["quanta"]] == [103]
    # step_2 names all that failed in it, so it is known not to match.
    assert "could not judge 3 jobs, which are left out (step 2, coadd 1)" in notes
    assert notes == f"! {result['notes'][0]}\n"

    listed = set(re.findall(r"`(\w+)`", (MANUAL / "jobs.rst").read_text()))
    assert {*result, *job, *job["quanta"][0]} <= listed


def test_a_cause_and_a_data_id_must_meet_in_one_quantum(clustered):
    stale = ["--cause", number_of(clustered, "stale"), "--format", "csv"]
    assert len(jobs(clustered, *stale)[0].splitlines()) == 3
    assert len(jobs(clustered, *stale, "--where", "exposure=102")[0].splitlines()) == 1


@pytest.mark.parametrize("text", ["=cmd|'/c calc'!A1 failed", "+1 failed", "-1 failed", "@SUM(1) failed"])
def test_no_cell_of_the_csv_is_a_formula(tmp_path, text):
    made = MadeUpRun(tmp_path / "run")
    made.job("isr_0", f'{text}, "so";\x1b[31m\n').start(machine=text.split()[0]).hold(13, 0, f" {text}")
    printed, _ = jobs(write(made, {}), "--format", "csv")
    [row] = csv.DictReader(io.StringIO(printed))
    assert row["exception"] == f'\'{text}, "so";'
    assert row["reason"].replace(" ", "") == f"'{text}".replace(" ", "")
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in row.values())
    assert set(row) <= set(re.findall(r"`(\w+)`", (MANUAL / "jobs.rst").read_text()))


def test_without_a_quantum_graph_the_query_is_the_runs_own(clustered, tmp_path):
    query, notes = jobs(clustered, "--job", "step_1", "--format", "query")
    assert query == "exposure > 100\n"
    assert "has no quantum graphs" in notes

    query, error = jobs(clustered, tmp_path / "gone", "--format", "query", code=1)
    assert query == ""
    assert "gone" in error


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["peer/all_succeeded"], "none of the selected jobs has an unfinished quantum"),
        (["peer/failed_with_pruned", "--state", "succeeded"], "none of the selected jobs has an unfinished"),
        (["peer/failed_with_pruned"], "nor its own data query are known"),
    ],
)
def test_there_is_no_query_without_work_or_without_knowing_the_data(words, message):
    query, error = jobs(DATA / words[0], *words[1:], "--format", "query", code=1)
    assert query == ""
    assert message in error


def test_several_runs_of_which_one_cannot_be_read(clustered, tmp_path):
    runs = [clustered, DATA / "peer/failed_with_pruned", tmp_path / "gone"]
    table, notes = jobs(*runs, "--state", "failed", code=1)
    assert {line.split()[0] for line in table.splitlines()} == {"RUN", "made", "u_demo_failed_with_pruned"}
    assert "gone" in notes
    result = json.loads(jobs(*runs, "--label", "coadd", "--format", "json", code=1)[0])
    assert result["runs"][0]["jobs"][0]["name"] == "coadd_0"
    assert len(result["unreadable"]) == 1
    _, error = jobs(*runs, "--label", "nowhere", code=1)
    assert "gone" in error
    assert "No run has the label 'nowhere'" in error


@pytest.mark.parametrize("where", [[], ["--where", "exposure=102"]])
def test_a_healthy_run_has_an_empty_list_of_failed_jobs(where):
    words = [DATA / "peer/all_succeeded", "--state", "failed", *where]
    assert jobs(*words) == ("", "! No job matches.\n")
    assert json.loads(jobs(*words, "--format", "json")[0])["jobs"] == []
    assert len(jobs(*words, "--format", "csv")[0].splitlines()) == 1
    assert jobs(*words, "--format", "query", code=1)[0] == ""


def test_runs_that_cannot_be_read_do_not_pass_for_runs_without_a_match(tmp_path):
    _, notes = jobs(tmp_path / "gone", tmp_path / "lost", "--state", "failed", code=1)
    assert ["gone" in notes, "lost" in notes, "No job matches" in notes] == [True, True, False]


def test_an_output_that_cannot_be_read_is_named(clustered, monkeypatch):
    stale = number_of(clustered, "stale")

    def open_output(paths):
        if "step_2" in paths[0]:
            raise OSError(errno.EIO, "Input/output error", paths[0])
        return output_file.open_output(paths)

    monkeypatch.setattr(job_errors, "open_output", open_output)
    note = "could not be read for 1 of the jobs, such as step_2: Input/output error."
    table, notes = jobs(clustered, "--cause", stale)
    assert ("step_2" in table, notes.count(note)) == (False, 1)
    assert note in json.loads(jobs(clustered, "--format", "json")[0])["notes"][0]
    assert note in analysis.diagnose(analysis.open_run(clustered)).warnings[0]


def test_a_job_keeps_its_error_when_it_is_selected_by_its_cause(tmp_path):
    made = MadeUpRun(tmp_path / "run")
    made.job("step_1", (DATA / "pipetask/newest/exits.7.out").read_text()).start().end(7)
    path = made.write()
    [job] = json.loads(jobs(path, "--cause", number_of(path, "gives up"), "--format", "json")[0])["jobs"]
    assert (job["exception"], len(job["quanta"])) == ("ERROR: the library gives up", 1)


@pytest.mark.any_version
def test_it_is_quiet_when_the_reader_has_gone(tmp_path):
    made = MadeUpRun(tmp_path / "run")
    for number in range(5000):
        made.job(f"isr_{number}").start().end()
    words = [find_script("bps-htcondor"), "jobs", made.write(0)]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"JOB")
        process.stdout.close()
        assert process.stderr.read() == b""
