"""Reading finished runs in helper processes."""

import concurrent.futures
import dataclasses
import sys
import tempfile

import pytest
from support import DATA, until

from lsst.ctrl.bps.htcondor.analysis import open_run
from lsst.ctrl.bps.htcondor.analysis.opening import open_runs
from lsst.ctrl.bps.htcondor.rundir.many_runs import side_by_side
from lsst.ctrl.bps.htcondor.rundir.reader import RunReader

FINISHED = [*sorted(DATA.glob("peer/*")), DATA / "restartable/format2", DATA / "htcondor/25.14/ended"]


@pytest.fixture(autouse=True)
def temporary(monkeypatch, tmp_path):
    """Have one helper started even for small runs, and return the directory for temporary files."""
    monkeypatch.setattr(side_by_side, "BYTES_FOR_A_HELPER", 1)
    monkeypatch.setattr(side_by_side, "_cores", lambda: 2)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


def content(run):
    return [getattr(run, field.name) for field in dataclasses.fields(run)]


def test_a_helper_reads_what_the_caller_would_have_read_also_from_a_thread(temporary, monkeypatch):
    expected = [content(open_run(path)) for path in FINISHED]
    own_reads, read = [], RunReader.read

    def read_slowly(reader):
        until(lambda: len(list(temporary.glob("*/*.claimed"))) == len(FINISHED))
        own_reads.append(reader)
        return read(reader)

    monkeypatch.setattr(RunReader, "read", read_slowly)
    with concurrent.futures.ThreadPoolExecutor() as threads:
        opened = threads.submit(open_runs, FINISHED).result()
    assert list(map(content, opened.runs)) == expected
    assert len(own_reads) <= 1
    assert list(temporary.iterdir()) == []


@pytest.mark.parametrize("program", ["/no/such/python", "/bin/false"])
def test_the_caller_does_without_a_helper_that_fails(monkeypatch, program):
    monkeypatch.setattr(sys, "executable", program)
    assert [run.path for run in open_runs(FINISHED).runs] == FINISHED


def test_the_caller_reads_a_run_that_a_helper_claimed_and_never_delivered(temporary, monkeypatch):
    claim_and_die = f"""
import os, sys
for index in range({len(FINISHED)}):
    os.makedirs(f"{{sys.argv[1]}}/{{index}}.claimed", exist_ok=True)
"""
    monkeypatch.setattr(side_by_side, "_PROGRAM", claim_and_die)
    has_waited, read = [], RunReader.read

    def read_after_the_claims(reader):
        if not has_waited and list(temporary.iterdir()):
            has_waited.append(until(lambda: len(list(temporary.glob("*/*.claimed"))) == len(FINISHED)))
        return read(reader)

    monkeypatch.setattr(RunReader, "read", read_after_the_claims)
    assert [run.path for run in open_runs(FINISHED).runs] == FINISHED
