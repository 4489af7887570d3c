"""Data queries for sets of data ids, judged by a real Butler."""

import itertools
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lsst.ctrl.bps.htcondor.analysis.jobs.data_id_condition import DataIdCondition
from lsst.ctrl.bps.htcondor.analysis.quanta import butler_query
from lsst.ctrl.bps.htcondor.analysis.quanta.butler_query import either_query, query_for
from lsst.daf.butler import Butler

VALUES = {"band": ["g", "r", "i z"], "patch": [0, 1, 2, 5], "tract": [7, 8, 9, 20]}
EVERY_ID = [dict(zip(VALUES, row, strict=True)) for row in itertools.product(*VALUES.values())]


def lists_of(*names):
    ids = st.sampled_from([{name: each[name] for name in names} for each in EVERY_ID])
    return st.lists(ids, min_size=1, max_size=25)


@given(
    st.tuples(lists_of(*VALUES)) | st.tuples(lists_of("patch", "tract"), lists_of("band", "tract")),
    st.sampled_from([12, 20, 600]),
    st.sampled_from([1, 150]),
)
def test_a_query_never_misses_an_id_and_says_whether_it_takes_more(lists, most_clauses, longest_list):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(butler_query, "_MOST_CLAUSES", most_clauses)
        patch.setattr(butler_query, "_LONGEST_LIST", longest_list)
        query = query_for(lists)
    wanted = [all(any(each.items() <= full.items() for each in ids) for ids in lists) for full in EVERY_ID]
    matched = list(map(DataIdCondition(query.text).judge, EVERY_ID))
    assert all(is_matched for is_matched, is_wanted in zip(matched, wanted, strict=True) if is_wanted)
    assert matched == wanted or not query.is_exact


def test_a_full_grid_is_two_ranges():
    grid = [{"visit": visit, "detector": detector} for visit in range(100, 600) for detector in range(189)]
    assert query_for([grid], "instrument = 'X'") == butler_query.Query(
        "(instrument = 'X') AND detector IN (0..188) AND visit IN (100..599)", is_exact=True
    )


def test_there_is_no_query_for_too_much_text():
    assert query_for([[{"group": f"g{number}"} for number in range(1000)]]) is None


@pytest.mark.parametrize(
    ("queries", "joined"),
    [
        (["i='X' AND a IN (1..9:2)", "a > 5 and i = 'X'"], "i = 'X' AND ((a IN (1..9:2)) OR (a > 5))"),
        (
            ["a = 1 OR b = 2", "(a = 3 OR b = 4) AND c = 5"],
            "((a = 1 OR b = 2) OR ((a = 3 OR b = 4) AND c = 5))",
        ),
        (["a = 1 OR b = 2", "a=1 or b=2"], "a = 1 OR b = 2"),
        (["a = 1", "a = 1 AND b = 2"], "a = 1"),
        (["a = 1", ""], ""),
    ],
)
def test_queries_are_joined(queries, joined):
    assert either_query(queries) == joined


@pytest.mark.parametrize(
    ("query", "most"),
    [
        ("i = 'X' AND a = {0}", 330),
        ("a > {0} AND b < {0}", 9),
        ("a NOT IN ({0}, 13, 15)", 5),
        ("NOT (a = {0} OR b IN (2, 4))", 5),
        ("(a = {0} AND b = 1) OR (a = 2 AND b = 2)", 4),
    ],
)
def test_queries_are_joined_only_while_butler_can_multiply_them_out(query, most):
    assert either_query([query.format(number) for number in range(most)])
    assert either_query([query.format(number) for number in range(most + 1)]) is None


EXPOSURES = [2026010100000 + 2 * number for number in range(1500)]
DETECTORS = range(40)


@pytest.fixture(scope="module")
def butler(tmp_path_factory):
    root = str(tmp_path_factory.mktemp("repo"))
    Butler.makeRepo(root)
    with Butler.from_config(root, writeable=True) as made:

        def add(kind, *records):
            made.registry.insertDimensionData(kind, *({"instrument": "Cam", **each} for each in records))

        made.registry.insertDimensionData("instrument", {"name": "Cam"})
        add("physical_filter", {"name": "r_57", "band": "r"})
        add("day_obs", {"id": 20260101})
        add("group", {"name": "g"})
        add("detector", *({"id": each, "full_name": str(each)} for each in DETECTORS))
        shared = {"physical_filter": "r_57", "day_obs": 20260101, "group": "g"}
        add("exposure", *({"id": each, "obs_id": str(each), **shared} for each in EXPOSURES))
        yield made


def pairs(count):
    chosen = random.Random(count).sample(list(itertools.product(EXPOSURES, DETECTORS)), count)
    return [{"exposure": exposure, "detector": detector} for exposure, detector in chosen]


@pytest.mark.parametrize(
    ("data_ids", "is_exact"),
    [
        (pairs(3000), True),
        ([{"exposure": each} for each in EXPOSURES[:1200]], True),
        (pairs(20_000), False),
    ],
    ids=["scattered", "one long list", "too many"],
)
def test_butler_takes_thousands(butler, data_ids, is_exact):
    query = query_for([data_ids], "instrument = 'Cam'")
    with butler.query() as asked:
        rows = asked.data_ids(["exposure", "detector"]).where(query.text)
        found = {(row["exposure"], row["detector"]) for row in rows}
    wanted = {
        (each["exposure"], detector)
        for each in data_ids
        for detector in ([each["detector"]] if "detector" in each else DETECTORS)
    }
    assert query.is_exact == is_exact
    assert found == wanted if is_exact else found > wanted
    assert len(query.text) < 100_000
