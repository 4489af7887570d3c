"""A run directory grows in step with its workflow, and keeps the workflow's order."""

import networkx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lsst.ctrl.bps.htcondor.dag.joins import add_join_nodes
from lsst.ctrl.bps.htcondor.dag.model import HTCDag


def size_of(directory):
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


@pytest.mark.parametrize("kind", ["shared files", "own files", "groups"])
@pytest.mark.any_version
def test_a_thousand_labels_take_under_ten_megabytes(scenario, kind):
    for index in range(1000):
        scenario.add(f"measureProperty{index}", memory_multiplier=2, number_of_retries=2)
    if kind == "groups":
        for visit in range(300):
            scenario.add(f"ordered_{visit}", tags={"visit": visit})
        scenario.workflow.add_special_job_ordering({"order": {"labels": "ordered", "dimensions": "visit"}})
    scenario.prepare(perJobSubmitFiles=kind == "own files")
    assert size_of(scenario.path) < 10_000_000


def test_a_full_layer_has_few_edges_though_each_job_has_others_too(scenario):
    size = 100
    for index in range(size):
        scenario.add(f"first_{index}")
        scenario.add(f"ownChild_{index}", after=[f"first_{index}"])
        scenario.add(f"ownParent_{index}")
    for index in range(size):
        scenario.add(f"second_{index}", after=[f"ownParent_{index}", *(f"first_{i}" for i in range(size))])
    scenario.prepare()
    lines = (scenario.path / f"{scenario.name}.dag").read_text().splitlines()
    children = [line.partition(" CHILD ")[2].split() for line in lines if line.startswith("PARENT ")]
    assert sum(map(len, children)) == 4 * size


BLOCKS = st.lists(
    st.tuples(st.sets(st.integers(0, 11)), st.sets(st.integers(12, 40), min_size=8)), max_size=4
)


@given(BLOCKS)
def test_join_nodes_change_no_order(blocks):
    edges = {(f"n{a}", f"n{b}") for parents, children in blocks for a in parents for b in children}
    dag = HTCDag("run", children=networkx.to_dict_of_lists(networkx.DiGraph(sorted(edges))))
    add_join_nodes(dag)
    joins = {noop.node for noop in dag.noops}
    found = []
    for parent in dag.children.keys() - joins:
        for child in dag.children[parent]:
            found += [(parent, job) for job in (dag.children[child] if child in joins else [child])]
    assert sorted(found) == sorted(edges)
