"""Which need no slot meets, on made-up slots. tests/lookup/test_idle_jobs.py has real ones."""

import classad2
import pytest

from lsst.ctrl.bps.htcondor.expressions import evaluate_as_the_daemons_do
from lsst.ctrl.bps.htcondor.lookup.slot_matching import Slot, conditions_in, judge
from lsst.ctrl.bps.htcondor.manage.report.idle_messages import idle_summary

USUAL = "(TARGET.Memory >= RequestMemory) && (TARGET.Cpus >= RequestCpus) && (TARGET.Disk >= RequestDisk)"
GPU = {"also": "TARGET.GPUs >= RequestGPUs", "RequestGPUs": 2}
ONLY_SMALL_JOBS = {"Requirements": classad2.ExprTree("TARGET.RequestMemory <= 1000")}


def slot(cpus=8, memory=16000, **others):
    sizes = {"TotalSlotCpus": cpus, "TotalSlotMemory": memory, "TotalSlotDisk": 1000 * 1024.0}
    return Slot({"Requirements": True, "State": "Claimed", "Cpus": 0, "Memory": 0} | sizes | others)


def verdict(slots, also="true", **requests):
    evaluate_as_the_daemons_do()
    job = {"RequestCpus": 1, "RequestMemory": 128, "RequestDisk": 1} | requests
    return judge(job | {"Requirements": classad2.ExprTree(f"({also}) && {USUAL}")}, slots)


@pytest.mark.parametrize(
    ("slots", "job", "summary", "fitting"),
    [
        ([{}], {}, "The pool is only busy: it has slots that are large enough", None),
        ([{}], GPU, "No slot has a GPU", None),
        (
            [{}],
            GPU | {"also": "countMatches(MY.RequireGPUs, TARGET.AvailableGPUs) >= RequestGPUs"},
            "No slot has a GPU",
            None,
        ),
        ([{"TotalSlotGPUs": 1}], GPU, "No slot can meet request_gpus: the largest has 1 GPUs", None),
        (
            [{}],
            GPU | {"RequestCpus": 9},
            "No slot can meet requestCpus: the largest has 8 CPUs. No slot has a GPU",
            None,
        ),
        (
            [{}],
            {"also": "TARGET.Licences >= RequestLicences", "RequestLicences": 1},
            "No slot can meet request_licences: the largest has 0",
            None,
        ),
        (
            [{"HasContainer": True}],
            {"also": "TARGET.HasContainer && TARGET.HasSIF"},
            "No slot can run their container, which needs: TARGET.HasSIF",
            None,
        ),
        (
            [{"Arch": "arm"}],
            {"also": 'Arch == "x && y" || Arch == "z"'},
            'No slot meets their requirement: Arch == "x && y" || Arch == "z"',
            None,
        ),
        (
            [{}],
            {"RequestCpus": 16, "RequestMemory": 32768},
            "No slot can meet requestCpus: the largest has 8 CPUs."
            " No slot can meet requestMemory: the largest has 16000 MiB",
            {"cpus": 8, "memory": 16000},
        ),
        (
            [{}],
            {"RequestDisk": 2000 * 1024},
            "No slot can meet requestDisk: the largest has 1000 MB",
            {"disk": 900},
        ),
        # The most CPUs and the most memory are on different machines.
        (
            [{"cpus": 12, "memory": 4000}, {"cpus": 2, "memory": 9000}],
            {"RequestCpus": 16, "RequestMemory": 8000},
            "No slot can meet requestCpus: the largest has 12 CPUs",
            {"cpus": 2},
        ),
        (
            [{"cpus": 16, "memory": 4000}, {"cpus": 2, "memory": 9000}],
            {"RequestCpus": 16, "RequestMemory": 8000},
            "No slot meets these requirements together:"
            " TARGET.Memory >= RequestMemory; TARGET.Cpus >= RequestCpus",
            {"cpus": 2},
        ),
        # The largest machine would refuse the job at its size.
        (
            [{"memory": 9000, **ONLY_SMALL_JOBS}, {"memory": 4000}],
            {"RequestMemory": 10000},
            "No slot can meet requestMemory: the largest has 9000 MiB",
            {"memory": 3968},
        ),
        (
            [{"memory": 1024, "Nodeset": "small"}, {}],
            {"RequestMemory": 2000, "JobNodeset": "small"},
            "No slot in the nodeset small can meet requestMemory: the largest has 1024 MiB",
            {"memory": 1024},
        ),
    ],
)
def test_the_need_is_named_with_the_requests_that_would_fit(slots, job, summary, fitting):
    found = verdict([slot(**each) for each in slots], **job)
    assert (idle_summary(found), found.fitting and dict(found.fitting)) == (summary, fitting)


@pytest.mark.parametrize(
    ("expression", "conditions"),
    [
        ("((a && (b || c)) && (d))", ["a", "b || c", "d"]),
        ("a && b || c", ["a && b || c"]),
        ("a && b ? c : d", ["a && b ? c : d"]),
        ("a =?= 1 && f(b && c)", ["a =?= 1", "f(b && c)"]),
        ("(a) == (b)", ["(a) == (b)"]),
        (r'a == "(\" && " && !(b && c)', [r'a == "(\" && "', "!(b && c)"]),
    ],
)
def test_requirements_are_split_only_where_each_part_must_hold(expression, conditions):
    assert conditions_in(expression) == conditions
