"""Amending a DAG file, and putting it back."""

from hypothesis import given
from hypothesis import strategies as st

from lsst.ctrl.bps.htcondor.edits.amended_dag import write_amendments
from lsst.ctrl.bps.htcondor.rundir.dagman.amendments import Amendments, Standing
from lsst.ctrl.bps.htcondor.rundir.dagman.dagfile import parse_edge, read_dag

NODES = ["a", "b", "PRE", "CHILD_"]
PLAIN = "#BPS-FORMAT 2\n"
for name in NODES:
    PLAIN += f'JOB {name} "x.sub" DIR "jobs"\nSCRIPT PRE {name} /bin/true\nSCRIPT POST {name} /bin/true\n'
PLAIN += "PARENT a CHILD b PRE\nPARENT b PRE CHILD CHILD_\n"

node = st.sampled_from(NODES)
any_amendments = st.builds(
    Amendments,
    retries=st.dictionaries(node, st.integers(0, 3)),
    barred=st.dictionaries(node, st.builds(Standing, st.just("FAILED"), st.just("SUBMIT"), st.text())),
    skipped=st.dictionaries(node, st.booleans()),
    cut=st.dictionaries(node, st.lists(node, min_size=1)),
    must_fail=st.booleans(),
)


def pairs(edges):
    return {(parent, child) for parents, children in edges for parent in parents for child in children}


@given(st.lists(any_amendments, min_size=1, max_size=3))
def test_dagman_and_our_reader_see_the_same_dag_and_nothing_is_lost(tmp_path, series):
    path = tmp_path / "run.dag"
    path.write_text(PLAIN)
    plain = read_dag(path)
    declared = pairs(plain.edges())
    for amendments in series:
        write_amendments(read_dag(path), amendments)
        file, lines = read_dag(path), path.read_text().split("\n")
        assert file.amendments == amendments
        assert ([each.node for each in file.nodes], file.with_post) == (NODES, plain.with_post)

        left = {(parent, child) for parent, child in declared if child not in amendments.cut.get(parent, ())}
        assert pairs(file.edges()) == left
        assert pairs(parse_edge(line) for line in lines if line.startswith("PARENT ")) == left
        for name in NODES:
            scripts = [line.split()[-1] for line in lines if line.startswith(f"SCRIPT PRE {name} ")]
            assert scripts == ["/bin/false" if name in amendments.barred else "/bin/true"]

    write_amendments(read_dag(path), Amendments())
    assert path.read_text() == PLAIN
