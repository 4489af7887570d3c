"""The end of a job whose shadow had to reconnect, as after a restart of the schedd."""

import pytest

from lsst.ctrl.bps.htcondor.rundir.events.event_log import EventLog

# HTCondor 25.14 wrote this. The table lacks its usual last column, "Allocated".
LOG = """\
000 (012.000.000) 2026-12-25 14:14:38 Job submitted from host: <127.0.0.1:33033>
    [ DAGNodeName = "a"; JobBatchName = "run.dag+1" ]
...
001 (012.000.000) 2026-12-25 14:14:43 Job executing on host: <127.0.0.1:44171>
...
005 (012.000.000) 2026-12-25 14:14:44 Job terminated.
\t(1) Normal termination (return value 0)
\t\tUsr 0 00:00:00, Sys 0 00:00:00  -  Run Remote Usage
\tPartitionable Resources :    Usage  Request
\t   Cpus                 :     0.01        2
\t   Disk (KB)            :    24     1048576
\t   Memory (MB)          :     7         128
...
"""


@pytest.mark.parametrize(("usage", "sample"), [("7", 7), (" ", None), ("?", None)])
def test_a_table_of_resources_without_shares(tmp_path, usage, sample):
    path = tmp_path / "log"
    path.write_text(LOG.replace(":     7 ", f":     {usage} "))
    log = EventLog(path, with_tries=True).update()
    record = log.jobs.by_node["a"]
    assert (record.state.name, log.damage) == ("SUCCEEDED", None)
    assert [(each.memory, each.sampled_memory, each.cpus) for each in record.tries] == [(128, sample, 2)]
