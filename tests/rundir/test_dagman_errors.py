"""Telling an error of DAGMan's own from its list of the nodes that have failed."""

import pytest

from lsst.ctrl.bps.htcondor.rundir.dagman import dagman_output

ERROR = "ERROR: aborting DAG because of bad event (005)"
ABORT = "Aborting DAG..."


def output(tmp_path, *lines):
    path = tmp_path / "run.dag.dagman.out"
    path.write_text("".join(f"01/02/26 03:04:05 {line}\n" for line in ("** STARTING UP", *lines)))
    return path


def listing(word, nodes=1):
    return [f"ERROR: the following {word}(s) failed:", *["      Node Name: isr"] * nodes, "-------\t<END>"]


@pytest.mark.parametrize("word", ["job", "Node"])
def test_an_error_is_found_before_the_list_that_follows_the_final_job(tmp_path, word):
    path = output(tmp_path, ERROR, ABORT, "Starting final node...", *listing(word), ABORT)
    assert not dagman_output.gave_up_for_failed_nodes(path)
    assert dagman_output.fatal_error(path) == ERROR


@pytest.mark.parametrize("nodes", [1, 10_000])
@pytest.mark.parametrize("word", ["job", "Node"])
def test_an_error_that_dagman_got_over_is_not_why_it_gave_up(tmp_path, word, nodes):
    path = output(tmp_path, "ERROR: submit attempt failed", *listing(word, nodes), ABORT)
    assert dagman_output.gave_up_for_failed_nodes(path)


@pytest.mark.parametrize(
    ("first", "later"),
    [
        ("01/02/26 03:04:05 ", "01/03/26 03:04:05 "),
        ("01/02/26 03:04:05 (D_ALWAYS) ", "01/02/26 03:04:06 (D_ALWAYS:2|D_FAILURE) "),
        ("01/02/26 03:04:05.678 (fd:3) (pid:77) ", "01/02/26 03:04:05.999 (fd:12) (pid:1234) "),
        ("1767323045 (pid:7) ", "1767323046 (pid:7) "),
        ("2026-01-02T03:04:05+0100  ", "2026-01-02T03:04:05-0100  "),
        ("[Wed Dec 31 23:59:59 PST] ", "[Thu Jan  1 00:00:01 PST] "),
        (" ", " "),
        # The form changes when DAGMan has read its settings.
        ("01/02/26 03:04:05 ", "01/02/26 03:04:05 UTC (pid:7) "),
        ("01/02/26 ", "01/02/26 03:04:05 "),
    ],
)
def test_no_prefix_hides_a_reason(tmp_path, first, later):
    lines = [
        "** STARTING UP",
        "DAG Input file is run.dag",
        "Submitting HTCondor Node isr job(s)...",
        "Failed to submit job isr: SCHEDD:2:Name a project (any)",
        "Node submit failed after 1 try.",
        ERROR,
    ]
    path = tmp_path / "run.dag.dagman.out"
    path.write_text(f"{first}{'*' * 54}\n" + "".join(f"{later}{line}\n" for line in lines))
    failure = dagman_output.SubmitFailure("isr", "Name a project (any)", gave_up=True)
    assert dagman_output.submit_failures(path, 0, set()) == {"isr": failure}
    assert dagman_output.fatal_error(path) == ERROR


@pytest.mark.parametrize("line", ["Failed to submit job isr: ", "ERROR: on Line 48 of submit file: "])
def test_a_submission_during_which_the_schedd_died_has_no_reason(tmp_path, line):
    path = output(
        tmp_path,
        "Submitting HTCondor Node isr job(s)...",
        "condor_write() failed: send() 29 bytes to local schedd returned -1",
        line,
        "Event: ULOG_SUBMIT_FAILURE for HTCondor Node isr (-1.-1.-1) {12/31/26 17:20:09} ",
        "Node submit failed after 1 try.",
    )
    assert dagman_output.submit_failures(path, 0, set())["isr"].reason == ""
