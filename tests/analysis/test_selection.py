"""Selecting jobs by state, label, cause, name and data id."""

import operator

import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up_run import MadeUpRun
from support import DATA

from lsst.ctrl.bps import WmsStates
from lsst.ctrl.bps.htcondor import BadInputError, UnreachableError, analysis
from lsst.ctrl.bps.htcondor.analysis.causes import diagnosis
from lsst.ctrl.bps.htcondor.analysis.causes.diagnosis import diagnose_runs
from lsst.ctrl.bps.htcondor.analysis.jobs.data_id_condition import DataIdCondition
from lsst.ctrl.bps.htcondor.analysis.jobs.selection import Selection, select, select_in_runs
from lsst.ctrl.bps.htcondor.analysis.jobs.task_clusters import clusters_of_task

FAILED, HELD, SUCCEEDED = WmsStates.FAILED, WmsStates.HELD, WmsStates.SUCCEEDED


@pytest.fixture
def run(tmp_path):
    made = MadeUpRun(tmp_path / "run")
    made.job("isr_0").start().end()
    made.job("isr_1", "OSError: stale").start().end(1)
    made.job("isr_2", "KeyError: flat").start().end(1)
    made.job("coadd_r", "OSError: stale").start().end(1)
    made.job("pipetaskInit").start().end()
    path = made.write()
    tags = [
        f"isr_{n}\texposure=10{n}, detector={n}, group=0{n}, label=isr, node_number=x\n" for n in range(3)
    ]
    (path / "made.dataids").write_text("".join(tags) + "coadd_r\ttract=9, band=r, skymap=a, b\n")
    return analysis.open_run(path)


@pytest.fixture
def other_run(tmp_path):
    made = MadeUpRun(tmp_path / "other")
    made.job("warp_0").start().end()
    return analysis.open_run(made.write(0))


def names(run, **fields):
    return [job.node.name for job in select(run, Selection(**fields)).jobs]


def number_of(run, text):
    [number] = {cause.number for cause in analysis.diagnose(run).causes if text in cause.message}
    return number


def test_values_of_one_option_add_up_and_options_narrow(run):
    assert Selection().is_empty
    assert not Selection(where=("a=1",)).is_empty
    assert len(names(run)) == 5
    assert names(run, states=(FAILED, HELD), labels=("isr",)) == ["isr_1", "isr_2"]
    assert names(run, states=(SUCCEEDED,), labels=("isr", "coadd")) == ["isr_0"]
    assert names(run, jobs=("coadd_r", "3.0", "2")) == ["isr_0", "isr_1", "coadd_r"]
    assert names(run, causes=(number_of(run, "stale"),)) == ["isr_1", "coadd_r"]
    assert names(run, causes=(number_of(run, "stale"),), labels=("isr",)) == ["isr_1"]
    assert names(run, where=("detector=0", "band='r'")) == ["isr_0", "coadd_r"]


@pytest.mark.parametrize(
    ("where", "expected", "unjudged"),
    [
        ("exposure=102 AND detector=2", ["isr_2"], ["coadd_r"]),
        ("Detector in (0..2:2) and not exposure = 100", ["isr_2"], ["coadd_r"]),
        ("101 >= exposure", ["isr_0", "isr_1"], ["coadd_r"]),
        ("group = '01'", ["isr_1"], ["coadd_r"]),
        ("skymap = 'a, b'", ["coadd_r"], ["isr_0", "isr_1", "isr_2"]),
        ("band NOT IN ('g', 'i') OR detector = 1", ["isr_1", "coadd_r"], ["isr_0", "isr_2"]),
        ("NOT (band = 'r' AND detector = 1)", ["isr_0", "isr_2"], ["isr_1", "coadd_r"]),
        (" OR ".join(f"detector={n}" for n in range(2, 3000)), ["isr_2"], ["coadd_r"]),
    ],
    ids=range(8),
)
def test_where_selects_only_what_is_sure_to_match(run, where, expected, unjudged):
    [matches] = select_in_runs([run], Selection(where=(where,)))
    assert [job.node.name for job in matches.jobs] == expected
    assert [job.node.name for job in matches.unjudged] == unjudged
    assert f"could not judge {len(unjudged)} job" in matches.warnings[0]


def test_select_logs_the_jobs_that_it_could_not_judge(run, caplog):
    assert names(run, where=("band='r'",), states=(FAILED,)) == ["coadd_r"]
    assert "could not judge 2 jobs, which are left out (isr 2)" in caplog.text


def test_a_number_of_any_length_is_compared(run):
    assert names(run, where=(f"detector > 1.5 AND detector < {'9' * 5000}",)) == ["isr_2"]


def test_half_a_line_of_tags_is_not_believed(run):
    (run.path / "made.dataids").write_text("isr_0\texposure=10\nisr_1\texposure=10")
    assert names(run, where=("exposure=10",)) == ["isr_0"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"labels": ("isr", "irs")}, "no label 'irs'. It has: isr, coadd, pipetaskInit."),
        ({"states": (HELD,)}, "no held jobs. It has: 2 succeeded, 3 failed."),
        ({"jobs": ("coadd",)}, "no job 'coadd'. Give the whole name, such as 'coadd_r'."),
        ({"jobs": ("77.0",)}, "no job '77.0'. Give an id such as 123.0, or a name such as 'isr_0'"),
        ({"causes": (5,)}, "no cause 5. It has: "),
        ({"where": ("visit=1",)}, "no dimension 'visit'. It has: band, detector, exposure, group, skymap,"),
        ({"where": ("band=r",)}, "cannot judge band = r."),
        ({"where": ("band=1",)}, "must compare band with text in single quotes"),
        ({"where": ("detector<'1'",)}, "must compare detector with numbers"),
        ({"where": ("detector % 2 = 0",)}, "cannot judge"),
        ({"where": ("detector IN (a)",)}, "cannot judge a."),
        ({"where": ("detector=",)}, "does not parse"),
        ({"where": ('band="r"',)}, "does not parse"),
        ({"where": (" ",)}, "is empty"),
    ],
)
def test_what_the_run_lacks_is_one_message(run, fields, message):
    with pytest.raises(BadInputError) as caught:
        select(run, Selection(**fields))
    assert message in caught.value.message


def test_with_several_runs_one_that_has_it_is_enough(run, other_run):
    stale = number_of(run, "stale")
    selection = Selection((FAILED,), ("isr",), (stale,), ("isr_1",), ("detector=1",))
    assert [len(each.jobs) for each in select_in_runs([other_run, run], selection)] == [0, 1]
    with pytest.raises(BadInputError, match=r"No run has the label 'x'\. They have: warp, isr"):
        select_in_runs([other_run, run], Selection(labels=("x",)))


def test_a_number_that_two_causes_have_selects_neither(run, monkeypatch):
    monkeypatch.setattr(diagnosis, "number_of", lambda finding: 123456)
    with pytest.raises(BadInputError, match="2 different causes have the number 123456"):
        select(run, Selection(causes=(123456,)))


def test_a_cause_has_all_its_jobs_where_why_would_sample(run, monkeypatch):
    flat = number_of(run, "flat")
    stale = number_of(run, "stale")
    monkeypatch.setitem(diagnose_runs.__wrapped__.__kwdefaults__, "max_outputs", 1)
    assert names(run, causes=(flat, stale)) == ["isr_1", "isr_2", "coadd_r"]


def test_a_pool_that_was_not_asked_does_not_pass_for_a_missing_cause(tmp_path, monkeypatch):
    def explain_idle(path, _session):
        raise UnreachableError("The schedd is down.")

    monkeypatch.setattr(diagnosis, "explain_idle", explain_idle)
    made = MadeUpRun(tmp_path / "run")
    made.job("isr_0")
    with pytest.raises(BadInputError, match=r"no cause 5\..* The schedd is down"):
        select(analysis.open_run(made.write(None)), Selection(causes=(5,)))


def test_a_schedd_that_is_down_is_waited_for_once(tmp_path, monkeypatch):
    asked = []

    def explain_idle(path, _session):
        asked.append(path.name)
        if path.name != "elsewhere":
            raise UnreachableError("The schedd is down.")
        return {}

    monkeypatch.setattr(diagnosis, "explain_idle", explain_idle)
    runs = []
    for name in ("first", "second", "elsewhere"):
        made = MadeUpRun(tmp_path / name)
        made.job("isr_0")
        info = made.write(None) / "made.info.json"
        if name == "elsewhere":
            info.write_text(info.read_text().replace("nowhere", "elsewhere"))
        runs.append(analysis.open_run(made.path))

    diagnoses = diagnose_runs(runs)
    assert ["is down" in "".join(each.warnings) for each in diagnoses.values()] == [True, True, False]
    matches = select_in_runs(runs, Selection(causes=(diagnoses[runs[0]].causes[0].number,)))
    assert ["is down" in "".join(each.warnings) for each in matches] == [True, True, False]
    assert asked == ["first", "elsewhere"] * 2


def test_a_task_in_a_cluster_is_told_its_cluster(run):
    with (run.path / "submit/isr.sub").open("a") as stream:
        stream.write('My.bps_job_quanta = "bias:1;flat:2"\n')
    (run.path / "made_config.yaml").write_text(
        "bps_defined: {}\ncluster:\n  coadd: {pipetasks: 'warp, stack'}\n  gone: 1\n"
    )
    for task, cluster in (("flat", "isr"), ("stack", "coadd")):
        with pytest.raises(BadInputError, match=f"inside the cluster '{cluster}'.* Give --label {cluster}"):
            select(run, Selection(labels=(task,)))
    assert clusters_of_task(analysis.open_run(DATA / "restartable/peer"), "cal") == ["cal"]


SIGNS = {"=": operator.eq, "!=": operator.ne, "<": operator.lt, ">=": operator.ge}
SMALL = st.integers(0, 3)
# Each is a condition's text, and a function that judges a complete data id.
COMPARISONS = st.builds(
    lambda name, sign, value: (f"{name} {sign} {value}", lambda full: SIGNS[sign](full[name], value)),
    st.sampled_from("abc"),
    st.sampled_from(list(SIGNS)),
    SMALL,
)
CONDITIONS = st.recursive(
    COMPARISONS,
    lambda inner: st.one_of(
        st.builds(lambda x: (f"NOT ({x[0]})", lambda full: not x[1](full)), inner),
        st.builds(
            lambda x, y: (f"({x[0]} AND {y[0]})", lambda full: x[1](full) and y[1](full)), inner, inner
        ),
        st.builds(lambda x, y: (f"({x[0]} OR {y[0]})", lambda full: x[1](full) or y[1](full)), inner, inner),
    ),
    max_leaves=6,
)


@given(CONDITIONS, st.fixed_dictionaries(dict.fromkeys("abc", SMALL)), st.sets(st.sampled_from("abc")))
def test_a_verdict_on_part_of_a_data_id_holds_for_the_whole(condition, full, known):
    text, truth = condition
    judge = DataIdCondition(text).judge
    assert judge(full) is truth(full)
    assert judge({name: full[name] for name in known}) in (None, truth(full))
