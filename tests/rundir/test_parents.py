"""The edges from child to parent."""

from hypothesis import given
from hypothesis import strategies as st

from lsst.ctrl.bps.htcondor.rundir.dagman.dagfile import DagFile
from lsst.ctrl.bps.htcondor.rundir.dagman.parents import Parents

NODES = ["a", "ab", "b", "CHILDREN", "PARENTS"]
NAMES = st.lists(st.sampled_from(NODES), min_size=1, max_size=2).map(" ".join)
EDGES = st.builds("PARENT {} CHILD {}".format, NAMES, NAMES)


@given(
    st.lists(
        st.one_of(
            EDGES,
            EDGES,
            EDGES.map("#AMENDED {}".format),
            st.sampled_from(["", "JOB a a.sub", "#RESTART", "#ADDED"]),
        )
    )
)
def test_they_are_the_edges_of_the_dag_file(tmp_path_factory, lines):
    path = tmp_path_factory.getbasetemp() / "edges.dag"
    path.write_text("".join(f"{line}\n" for line in lines))
    edges = list(DagFile(path).declared_edges())
    for node in NODES:
        expected = {parent for parents, children in edges if node in children for parent in parents}
        assert set(Parents(DagFile(path)).of(node)) == expected
