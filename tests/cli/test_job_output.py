"""What jobs print: which file is which try's, the two streams, and passwords."""

import json
import re
from pathlib import Path

import classad2
import pytest
from made_up_run import MadeUpRun
from support import operate, report

from lsst.ctrl.bps.htcondor import analysis

CARRIED = "should_transfer_files = YES\n"
STREAMED = CARRIED + "stream_output = true\n"
ENDINGS = {
    "f": lambda story: story.fail_and_requeue(peak=None),
    "F": lambda story: story.fail_and_requeue(),  # The monitor has reported, and could copy the output.
    "s": lambda story: story.die().release(),
    "e": lambda story: story.evict(),
    "m": lambda story: story.hold(34, 102, "Over the limit.").release(),
    "r": lambda story: story,
}


def run_with(tmp_path, tries, files, commands=CARRIED):
    """Write a run of one job whose tries failed, met a signal, were evicted, held for memory, or run."""
    made = MadeUpRun(tmp_path / "run")
    story = made.job("isr_0")
    for letter in tries:
        ENDINGS[letter](story.start())
    (made.path / "submit/isr.sub").write_text(commands)
    for name in files:
        (made.path / f"jobs/isr/isr_0.2.{name}").write_text(f"in {name}\n")
    return made.write(None)


@pytest.mark.parametrize(
    ("tries", "commands", "expected"),
    [
        ("fsf", CARRIED, ["0.out", "1.out", "2.out"]),
        ("emf", CARRIED, [None, None, "2.out"]),
        ("fm", CARRIED, ["0.out", None]),
        ("fr", CARRIED, ["0.out", None]),
        ("ff", CARRIED, ["0.out", None]),  # Someone has removed the second file.
        ("ff", CARRIED, [None, "1.out"]),
        ("ef", CARRIED, [None, "0.out"]),  # The schedd was restarted, and forgot the first start.
        ("efr", STREAMED, ["0.out", "1.out", "2.out"]),
        ("e", CARRIED + "stream_error = true\n", ["0.err"]),
        ("ff", CARRIED, [None, "out"]),
        ("fme", CARRIED, ["out", None, None]),
        ("fr", CARRIED, ["out", None]),
        ("Fme", CARRIED, [None, None, "out"]),
        ("eFm", CARRIED, ["0.out", "1.out", "2.out"]),
        ("fe", STREAMED, [None, "out"]),
        ("fr", CARRIED + "universe = local\n", [None, "out"]),
    ],
)
def test_each_try_is_shown_only_its_own_file(tmp_path, tries, commands, expected):
    path = run_with(tmp_path, tries, filter(None, expected), commands)
    shown = json.loads(operate("show", path, "isr_0", "--json"))
    paths = [name and f"{path}/jobs/isr/isr_0.2.{name}" for name in expected]
    assert [each["log"] for each in shown["history"]] == paths
    assert shown["log"] == paths[-1]


@pytest.mark.parametrize(
    ("counts", "number"),
    [
        ({}, 0),
        ({"NumJobStarts": 2, "NumJobCompletions": 1}, 2),
        ({"NumJobStarts": 0, "NumJobCompletions": 1}, 1),  # The schedd was restarted during the first try.
    ],
)
def test_the_number_in_the_name_of_the_next_output(scenario, counts, number):
    scenario.add("isr")
    scenario.prepare()
    [expression] = re.findall(
        r"(?m)^output = .*\$\$\(\[(.*)\]\)", (scenario.path / "submit/isr.sub").read_text()
    )
    assert classad2.ExprTree(expression).eval(classad2.ClassAd(counts)) == number


def test_the_log_of_any_try(tmp_path):
    path = run_with(tmp_path, "ffm", ["0.out", "1.out", "1.err"])

    def show(*words, code=0):
        return operate("show", path, "isr_0", *words, code=code)

    assert show("--log", "--try", 1) == "in 0.out\n"
    assert show("--log", "--try", 2) == "in 1.out\nin 1.err\n"
    assert [Path(word).name for word in show().split() if word.endswith((".out", ".err"))] == [
        f"isr_0.2.{name}" for name in ("0.out", "1.out", "1.err")
    ]
    error = show("--log", code=1)
    assert "no output of try 3 of 'isr_0'. It did not end by itself" in error
    assert "add --try 2" in error
    assert "has no try 4. Its last is try 3." in show("--log", "--try", 4, code=1)
    assert "Give --try with --log" in show("--try", 1, code=2)


PIPETASK = "Execution of task 'isr' on quantum {visit: 1} failed. Exception OSError: no flat\n"


@pytest.mark.parametrize(
    ("output", "errors", "message"),
    [
        ("reading", "OSError: slow disk\n", "OSError: slow disk"),
        ("OSError: slow disk", "bye\n", "OSError: slow disk"),
        ("INFO\n" * 300_000, PIPETASK + "INFO\n" * 10_000, "OSError: no flat"),
        (PIPETASK, "INFO\n" * 300_000, "OSError: no flat"),
    ],
    ids=["error", "output", "pipetask's error", "pipetask's output"],
)
def test_both_streams_are_searched(tmp_path, output, errors, message):
    made = MadeUpRun(tmp_path / "run")
    made.job("isr_0", output).start().end(1)
    (made.path / "jobs/isr/isr_0.2.err").write_text(errors)
    [cause] = analysis.diagnose(analysis.open_run(made.write())).causes
    assert cause.message == message
    assert any(message in line for line in cause.last_lines)
    assert "isr_0.2.err" in operate("why", made.path)
    assert json.loads(operate("jobs", made.path, "--format", "json"))["jobs"][0]["exception"] == message


@pytest.mark.parametrize(
    ("commands", "files"),
    [
        ("output = $(JOB).$(Cluster).out\nerror = HERE/a.err\n", ["jobs/isr/isr_0.2.out", "a.err"]),
        ("output = $(JOB).txt\nerror = $(output)\n", ["jobs/isr/isr_0.txt"]),
        ("Output = $(JOB)\\\n.txt\nerror = $(output)\n", ["jobs/isr/isr_0.txt"]),  # A continued line.
        ("output = /dev/null\nerror = ../$(ClusterId).$(Process).log\n", ["jobs/2.0.log"]),
        (
            "output = o.$(JOB).$$(NumJobStarts)\nerror = e.$(JOB).$$([NumJobStarts ?: 0])\n",
            ["jobs/isr/o.isr_0.1", "jobs/isr/e.isr_0.1"],
        ),
        (
            "initialdir = HERE\noutput = $(JOB).$(Cluster).out\nerror = $(JOB).$(Cluster).out\n",
            ["isr_0.2.out"],
        ),
    ],
)
def test_files_that_the_user_has_named_are_read(tmp_path, commands, files):
    made = MadeUpRun(tmp_path / "run")
    made.job("isr_0").start().fail_and_requeue(peak=None).start().end(1)
    (made.path / "submit/isr.sub").write_text(CARRIED + commands.replace("HERE", str(made.path)))
    paths = [made.path / name for name in files]
    for path in paths:
        path.write_text("KeyError: psf_flux\n" if path == paths[-1] else "reading\n")
    [cause] = json.loads(operate("why", made.write(), "--json"))["causes"]
    first, last = json.loads(operate("show", made.path, "isr_0", "--json"))["history"]
    wanted = [*map(str, paths), None][:2]
    assert "psf_flux" in cause["summary"]
    assert [cause["output_file"], cause["error_file"]] == [last["log"], last["error_log"]] == wanted
    assert first["log"] is None
    assert operate("show", made.path, "isr_0", "--log") == "".join(path.read_text() for path in paths)


def test_a_file_is_taken_for_a_jobs_own_only_if_no_other_job_writes_it(pool, scenario, caplog):
    for name, code in {"own": 1, "shared_0": 2, "shared_1": 0}.items():
        scenario.add(name, f"exit:{code}")
    names = {"own": {"output": "own.txt", "stderr": f"{scenario.directory}/own.err"}}
    names["shared"] = {"output": "all.txt", "error": "all.txt"}
    pipetask = {label: {"profile": {"condor": commands}} for label, commands in names.items()}
    assert scenario.run(pipetask=pipetask) == "FAILED"
    assert caplog.text.count("several jobs overwrite jobs/shared/all.txt") == 2
    assert "own" not in caplog.text

    causes = {cause.exit_code: cause for cause in analysis.diagnose(analysis.open_run(scenario.path)).causes}
    assert (causes[1].error_file, causes[2].output_file) == (scenario.directory / "own.err", None)
    assert all("planned failure" in cause.message for cause in causes.values())  # The monitor has said it.
    assert operate("show", scenario.path, "own", "--log").startswith("start 0\nRuntimeError: planned")
    assert "this job's alone" in operate("show", scenario.path, "shared_0", "--log", code=1)


def run_with_password(path, password):
    url = f"postgresql://bob:{password}@db/main?Signature=Zq{len(password)}/Zq"
    made = MadeUpRun(path)
    traceback = f'Traceback (most recent call last):\n  File "a.py", line 1\n    connect({url!r})\n'
    outputs = [
        f"{traceback}ValueError: cannot open {url}\n",
        f"{PIPETASK.strip()} in {url}\n{traceback}OSError: no flat in {url}\n",
        f"KeyError: {'x' * 268} {url}\n",  # A quoted line is cut within the password.
        f"{url} is down\n".ljust((1 << 14) + len("postgresql://b"), "\n"),  # So is the end of the file.
    ]
    for index, output in enumerate(outputs):
        made.job(f"isr_{index}", output).start().end(1)
    made.job("isr_held").hold(13, 2, f"Transfer input files failure: cannot fetch {url}")
    made.job("isr_removed").remove(f"The site does not allow {url}")
    made.waiting("isr_refused")
    (path / "submit/isr.sub").write_text(
        f"{CARRIED}executable = /bin/echo\narguments = {url}\ntransfer_input_files = {url}\n"
    )
    made.write()
    with (path / "made.dag.dagman.out").open("a") as stream:
        stream.write(
            f"Submitting HTCondor Node isr_refused job(s)...\nERROR: no plugin for {url}\n"
            "Node submit failed after 6 tries.\n"
        )
    return path


def test_no_answer_has_the_password_or_the_query_of_a_url(tmp_path):
    path = run_with_password(tmp_path / "one", "Zq@Zq/Zq:Zq")
    operate("html", path, "-o", tmp_path / "page.html")
    causes = analysis.diagnose(analysis.open_run(path)).causes
    answers = [
        (tmp_path / "page.html").read_text(),
        repr(causes),
        str(report(path).specific_info),
        operate("why", path),
        operate("why", path, "--json"),
        *(operate("jobs", path, "--format", form) for form in ("csv", "json")),
        *(operate("show", path, "isr_0", *words) for words in ([], ["--json"], ["--command"])),
    ]
    assert [("Zq" in text, "bob:***@db" in text) for text in answers] == [(False, True)] * len(answers)
    assert "Put it in that place before you run the command" in answers[-1]

    other = analysis.diagnose(analysis.open_run(run_with_password(tmp_path / "other", "it's{a}[word")))
    assert {cause.number for cause in other.causes} == {cause.number for cause in causes}
