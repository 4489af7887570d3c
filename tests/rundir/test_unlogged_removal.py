"""If two removals overlap, the schedd may drop a job from its queue and log nothing."""

import re

import pytest
from support import recorded, states


@pytest.mark.parametrize("version", ["23.9", "25.14"])
def test_the_waiting_jobs_of_a_cancelled_run_went_with_it(tmp_path, version):
    run = recorded(f"htcondor/{version}/ended", tmp_path)
    for name in ("held", "idle"):
        (own_log,) = run.glob(f"jobs/{name}/*.log")
        cluster = int(own_log.name.split(".")[1])
        for log in (own_log, run / "recorded.dag.nodes.log"):
            text, count = re.subn(rf"(?ms)^009 \({cluster:03d}\..*?^\.\.\.\n", "", log.read_text())
            assert count == 1
            log.write_text(text)
    # DAGMan did not learn of their ends either.
    (run / "recorded.node_status").unlink()
    # A DAGMan that fails may leave jobs behind. One that is removed does not.
    assert [states(run)[name] for name in ("held", "idle")] == ["HELD", "PENDING"]
    log = run / "recorded.dag.dagman.log"
    removal = r"009\1Job was aborted.\n\tCancelled through bps (by user me)\n...\n"
    log.write_text(re.sub(r"(?ms)^005(.*?)Job terminated.*", removal, log.read_text()))
    assert [states(run)[name] for name in ("held", "idle")] == ["DELETED", "DELETED"]
