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
