"""Reading a DAG file back, and writing it with changes."""

import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import DATA

from lsst.ctrl.bps.htcondor.dag.edges import led_around
from lsst.ctrl.bps.htcondor.dag.stored_dag import amended_lines, parse_dag

NODES = ["a", "b", "PRE", "CHILD_"]
PLAIN = ["#BPS-FORMAT 4\n", "CONFIG dagman.conf\n"]
for name in NODES:
    PLAIN += ['#LABEL "x"\n', f'JOB {name} "x.sub" DIR "jobs"\n', f'VARS {name} APPEND a="b  c"\n']
    PLAIN += [f"SCRIPT DEFER 96 5 PRE {name} /bin/true POST a\n", f"SCRIPT POST {name} /bin/true\n"]
PLAIN += [
    'VARS ALL_NODES APPEND x="y"\n',
    "MAXJOBS few 2\n",
    "PARENT a CHILD b PRE\n",
    "PARENT b CHILD CHILD_\n",
]


def test_a_file_without_changes_stays_as_it_is():
    dag = parse_dag(PLAIN)
    assert list(dag.nodes["PRE"].commands) == ["SCRIPT DEFER 96 5 PRE", "SCRIPT POST"]
    assert list(amended_lines(dag, dag, "")) == PLAIN


def test_lines_as_a_person_may_type_them():
    typed = parse_dag(["Job  a\tx.sub\r\n", "  priority a 5\n", "PARENT a b CHILD c\n", "RETRY nobody 2"])
    expected = ["JOB a x.sub", "PRIORITY a 5", "RETRY nobody 2", "PARENT a CHILD c", "PARENT b CHILD c"]
    assert [line.strip() for line in typed.lines()] == expected


@given(st.lists(st.tuples(st.sets(st.sampled_from(NODES)), st.integers(0, 3), st.text()), max_size=3))
def test_dagman_reads_the_change_and_the_prepared_dag_is_never_lost(series):
    lines = PLAIN
    for kept, retries, note in series:
        prepared = parse_dag(lines)
        assert list(prepared.lines()) == PLAIN
        nodes = {name: prepared.nodes[name].with_commands({"RETRY": retries}) for name in kept}
        others = {"": [line for each in prepared.other_lines.values() for line in each]}
        wanted = dataclasses.replace(prepared, nodes=nodes, children={"a": ["b"]}, other_lines=others)
        lines = list(amended_lines(prepared, wanted, ascii(note)))
        read = parse_dag(line for line in lines if not line.startswith("#"))
        assert (read.nodes, read.children) == (wanted.nodes, wanted.children)
    assert list(parse_dag(lines).lines()) == PLAIN


def test_what_formats_2_and_3_changed_is_undone():
    old = ["#BPS-FORMAT 2", '#AMENDMENTS {"retries": {}}', "#ONLY-POST JOB a x.sub", "JOB a x.sub NOOP"]
    old += ["#ONLY-POST SCRIPT PRE a p", "#AMENDED PARENT a CHILD b", "#RESTART", "PARENT b CHILD c"]
    expected = ["#BPS-FORMAT 2", "JOB a x.sub", "SCRIPT PRE a p", "PARENT a CHILD b"]
    assert [line.strip() for line in parse_dag(old).lines()] == expected


def test_no_line_of_a_recorded_dag_is_lost():
    paths = [path for path in DATA.rglob("*.dag") if "#AMEND" not in path.read_text()]
    assert len(paths) > 20
    for path in paths:
        lines = path.read_text().partition("#RESTART")[0].splitlines()
        assert set(" ".join(parse_dag(lines).lines()).split()) == set(" ".join(lines).split()), path


@pytest.mark.parametrize(
    ("bypassed", "expected"),
    [("", "ab bc bd ed"), ("b", "ac ad ed"), ("ab", "ed"), ("d", "ab bc"), ("be", "ac ad")],
)
def test_edges_are_led_around_nodes(bypassed, expected):
    edges = led_around([(["b"], ["c", "d"]), (["a"], ["b"]), (["e"], ["d"])], set(bypassed))
    assert sorted(p + c for parents, children in edges for p in parents for c in children) == expected.split()
