"""A prepared workflow with any history, on which changes are written without a pool."""

import itertools
import json

from made_up_run import Story

from lsst.ctrl.bps.htcondor.dag.stored_dag import parse_dag
from lsst.ctrl.bps.htcondor.edits import run_files
from lsst.ctrl.bps.htcondor.edits.dependants import dependants_of_change
from lsst.ctrl.bps.htcondor.rundir.journal.changes import record_change, record_end
from lsst.ctrl.bps.htcondor.rundir.reader import RunReader


def short(name):
    """Return a node's name as the tests write it, such as G0, check_G0, again_1_G0 or X."""
    return (
        name.replace("wms_group_order_", "G")
        .replace("wms_left_out", "X")
        .replace("wms_", "")
        .replace("_status", "")
    )


class StagedRun:
    """A live run. `log` tells what its nodes have done."""

    def __init__(self, scenario, **settings):
        scenario.prepare(**settings)
        self.path, self._clusters = scenario.path, itertools.count(2)
        self.top = self.path / f"{scenario.name}.dag"
        self._dagman = Story(1, "").start()
        self._append(self.top, ".dagman.log", self._dagman.text)
        ad = {"ClusterId": 1, "GlobalJobId": "nowhere#1.0#1"}
        self.top.with_suffix(".info.json").write_text(json.dumps({"nowhere": {"1.0": ad}}))

    @staticmethod
    def _append(dag, suffix, text):
        with open(f"{dag}{suffix}", "a") as stream:
            stream.write(text)

    def _file(self, group):
        return next(self.path.glob(f"subdags/*_{group[1:]}/*.dag")) if group else self.top

    def _find(self, name):
        """Return the DAG file that has a node, and the node's full name."""
        for dag in (self.top, *self.path.glob("subdags/*/*.dag")):
            for node in self._in_force(dag).nodes:
                if short(node) == name:
                    return dag, node
        raise KeyError(name)

    def log(self, **fates):
        """Add events, in order. A fate is ok, failed, running, removed, "post failed" or "pre failed"."""
        for name, fate in fates.items():
            dag, node = self._find(name)
            if fate == "pre failed":
                self._append(
                    dag, ".dagman.out", f"01/02/26 03:00:00 PRE Script of node {node} failed with status 1\n"
                )
                continue
            story = Story(next(self._clusters), node).start()
            if callable(fate):
                fate(story)
            elif fate == "removed":
                story.remove("via condor_rm (by user me)")
            elif fate != "running":
                story.end(int(fate == "failed"))
            is_group = node.removeprefix("wms_again_1_").startswith("wms_group")
            if fate == "post failed" or (is_group and fate != "running"):
                code = f"\t(1) Normal termination (return value {99 if fate == 'post failed' else 0})"
                if "SCRIPT POST" in self._in_force(dag).nodes[node].commands:
                    story.event("016", "POST Script terminated.", code, f"    DAG Node: {node}")
            self._append(dag, ".nodes.log", story.text)
        return self

    def stop(self):
        self._append(self.top, ".dagman.log", self._dagman.end(1).text.partition("005 ")[1])
        self._append(self.top, ".dagman.log", self._dagman.text.partition("005 ")[2])
        return self

    def read(self):
        return RunReader(self.path, with_tries=True).read()

    def states(self):
        return {job.node.name: job.state.name for job in self.read().jobs}

    def write(self):
        """Write every DAG as for a reload, with the change that the journal has begun."""
        run = self.read()
        paths = {dag.file.path for dag in run.top.walk()}
        run_files.write_live_dags(run, run.journal, dependants_of_change(run, run.journal), paths, True)

    def change(self, *changes):
        for change in changes:
            record_change(self.path, change)
            self.write()
            record_end(self.path)
        return self

    def restart(self, retry=None):
        run = self.read()
        journal = run.journal.with_change(retry) if retry else run.journal
        run_files.write_next_attempt(run, journal, dependants_of_change(run, journal) if retry else None)
        return self

    @staticmethod
    def _in_force(dag):
        lines = [line for line in dag.read_text().splitlines() if not line.startswith("#")]
        # DAGMan reads the declarations first, wherever they stand.
        return parse_dag(sorted(lines, key=lambda line: not line.startswith(("JOB", "SUBDAG", "FINAL"))))

    def in_force(self, group=""):
        """Return the DAG that the DAGMan of a group, such as G0, or of the run reads."""
        return self._in_force(self._file(group))

    def nodes(self, group=""):
        return sorted(map(short, self.in_force(group).nodes))

    def edges(self, group=""):
        children = self.in_force(group).children
        return sorted(f"{short(parent)}>{short(child)}" for parent in children for child in children[parent])

    def commands(self, words, group=""):
        nodes = self.in_force(group).nodes
        return {short(name): node.commands[words] for name, node in nodes.items() if words in node.commands}
