"""Jobs for which HTCondor carries no files, and counts no exits."""

import pytest
from support import report

from lsst.ctrl.bps import GenericWorkflowExec, GenericWorkflowFile
from lsst.ctrl.bps.htcondor import BadInputError

LOCAL = {"profile": {"condor": {"universe": "local"}}}
NO_TRANSFER = {"profile": {"condor": {"should_transfer_files": "NO"}}}


def test_retries_end_and_files_are_used_in_place(pool, scenario, tmp_path):
    (tmp_path / "graph.qg").write_text("graph")
    (tmp_path / "copy.sh").write_text('#!/bin/sh\nexec cp "$@"\n')
    (tmp_path / "copy.sh").chmod(0o755)
    for name, fields in {"local": LOCAL, "shared": NO_TRANSFER}.items():
        job = scenario.add(
            name, executable=GenericWorkflowExec("copy", f"{tmp_path}/copy.sh", True), **fields
        )
        job.arguments = f"<FILE:graph> <FILE:{name}>"
        scenario.workflow.add_job_inputs(name, [GenericWorkflowFile("graph", f"{tmp_path}/graph.qg", True)])
        result = GenericWorkflowFile(name, f"file://{tmp_path}/results/{name}.txt", True)
        scenario.workflow.add_job_outputs(name, [result])
    ladder = {"memory_multiplier": 2.0, "number_of_retries": 2}
    scenario.add("once", "exit:3", **LOCAL)
    scenario.add("mended", "exit:3,kill,ok", **ladder, **LOCAL)
    scenario.add("killed", "kill", **ladder, **LOCAL)
    scenario.add("terminated", "kill:15", **ladder, **LOCAL)
    scenario.final("exit:4", number_of_retries=1, **LOCAL)
    assert scenario.run(bpsUseShared=False) == "FAILED"

    assert [path.read_text() for path in (tmp_path / "results").iterdir()] == ["graph"] * 2
    starts = {"once": 1, "mended": 3, "killed": 3, "terminated": 3, "finalJob": 2}
    assert {name: len(scenario.starts(name)) for name in starts} == starts
    succeeded = {name for name, state in scenario.states().items() if state == "SUCCEEDED"}
    assert succeeded == {"local", "shared", "mended"}
    codes = report(scenario.path).exit_code_summary
    assert (codes["once"], codes["killed"], codes["finalJob"]) == ([3], [9], [4])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (LOCAL, "Give the path of 'graph.qg'"),
        ({"profile": {"condor": {"should_transfer_files": False}}}, "Give the path of 'graph.qg'"),
        ({"profile": {"condor": {"universe": "scheduler"}}}, "'local'"),
    ],
)
def test_what_cannot_work_is_refused(scenario, fields, message):
    scenario.add("job", **fields)
    scenario.workflow.add_job_inputs("job", [GenericWorkflowFile("graph", "s3://bucket/graph.qg", True)])
    with pytest.raises(BadInputError, match=message):
        scenario.prepare()
