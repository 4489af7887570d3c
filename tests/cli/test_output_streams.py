"""Full disks, terminals that are not UTF-8, and names that are not ASCII."""

import os
import resource
import subprocess

import pytest
import yaml
from made_up_run import MadeUpRun
from support import SERVICE_CLASS, find_script, operate, report

from lsst.ctrl.bps.htcondor import BadInputError
from lsst.ctrl.bps.htcondor.dag.directories import check_directory
from lsst.ctrl.bps.htcondor.shell_words import shell_word

LABEL = "étoile星🔭"
LATIN1 = {"PYTHONIOENCODING": "latin-1"}


@pytest.fixture
def run(tmp_path):
    made = MadeUpRun(tmp_path / os.fsdecode(b"caf\xc3\xa9 \xe9"))
    made.job("isr_0", "OSError: ★\n").start().die().release().start().end(1)
    made.nodes = made.nodes.replace('#LABEL "isr"', f'#LABEL "{LABEL}"')
    return made.write()


def start(*words, program="bps-htcondor", env=LATIN1, stdout=subprocess.PIPE, **options):
    words = [find_script(program), *words]
    return subprocess.run(words, stdout=stdout, stderr=subprocess.PIPE, env=os.environ | env, **options)


@pytest.mark.parametrize("words", [["why"], ["jobs", "--format", "csv"]], ids=["rich", "bytes"])
@pytest.mark.any_version
def test_a_full_disk_gives_one_message(run, words):
    with open("/dev/full", "wb") as full:
        done = start(*words, run, stdout=full)
    assert (done.returncode, done.stderr) == (
        1,
        b"Error: Cannot write the output: No space left on device.\n",
    )


@pytest.mark.any_version
def test_text_is_escaped_for_the_terminal_and_a_printed_command_still_works(run):
    text = start("why", run, check=True).stdout.decode("latin-1")
    assert "étoile\\u661f" in text
    command = text.partition("To list them all, run: bps-htcondor")[2].splitlines()[0]
    words = subprocess.check_output(["bash", "-c", f"printf '%s\\n' {command}"]).splitlines()
    assert words[:2] == [b"jobs", bytes(run)]


@pytest.mark.any_version
def test_csv_has_the_true_names_and_paths_on_any_terminal(run):
    data = start("jobs", run, "--format", "csv", check=True).stdout
    assert (LABEL.encode() in data, bytes(run / "jobs/isr") in data) == (True, True)


def test_advice_has_the_true_labels(run):
    assert list(yaml.safe_load(operate("stats", run, "--advise"))["pipetask"]) == [LABEL]


def test_bps_report_gets_names_that_it_can_print_and_other_callers_the_true_ones(run):
    done = start(
        "report", "--wms-service-class", SERVICE_CLASS, "--id", run, "--return-exit-codes", program="bps"
    )
    assert (done.returncode, done.stdout.count(b"\\xe9toile\\u661f")) == (0, 2), done.stderr
    assert list(report(run).job_summary) == [LABEL]


@pytest.mark.parametrize("word", ["a", "", "a b'c", "é'\\!$x", "a\nb\x1b", os.fsdecode(b"\xe91")])
def test_a_quoted_word_is_ascii_and_reaches_the_shell_unchanged(word):
    quoted = shell_word(word)
    assert (quoted.isascii(), quoted.isprintable()) == (True, True)
    assert subprocess.check_output(["bash", "-c", f"printf %s {quoted}"]) == os.fsencode(word)


def test_a_run_cannot_be_submitted_from_a_path_that_is_not_utf8(run):
    with pytest.raises(BadInputError, match="valid UTF-8"):
        check_directory(str(run))


@pytest.mark.any_version
def test_a_page_that_cannot_be_written_leaves_the_old_one(run, tmp_path):
    page = tmp_path / "pages/page.html"
    page.parent.mkdir()
    page.write_text("old")
    done = start(
        "html", run, "-o", page, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999))
    )
    assert (done.returncode, done.stderr.decode()) == (1, f"Error: Cannot write {page}: File too large.\n")
    assert [path.read_text() for path in page.parent.iterdir()] == ["old"]


def test_a_page_goes_through_a_link_and_into_an_open_file_or_a_device(run, tmp_path):
    page, link = tmp_path / "page.html", tmp_path / "link.html"
    link.symlink_to(page)
    operate("html", run, "-o", link)
    assert (link.is_symlink(), page.read_text().endswith("</html>\n")) == (True, True)
    with open(tmp_path / "open", "w+") as stream:
        operate("html", run, "-o", f"/dev/fd/{stream.fileno()}")
        assert stream.read().endswith("</html>\n")
    assert operate("html", run, "-o", "/dev/stdout").endswith("</html>\n")
    assert "No space left" in operate("html", run, "-o", "/dev/full", code=1)
