"""Which errors ended a try, which rules they match, and what the job's expressions are told.

The texts in tests/data are real. Those in this file are model-made, after public reports
and the libraries' sources.
"""

import itertools
import random
import re
import traceback
from pathlib import Path
from urllib.parse import quote, unquote

import classad2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lsst.ctrl.bps.htcondor.analysis.output.output_tail import decisive_lines
from lsst.ctrl.bps.htcondor.monitor import failed_try, interface, passing_faults
from lsst.ctrl.bps.htcondor.monitor.final_errors import class_of, final_errors
from lsst.ctrl.bps.htcondor.monitor.portable_patterns import why_not_portable

# The monitor itself has no threads.
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")

DATA = Path(__file__).parents[1] / "data"
STALE = "OSError: [Errno 116] Stale file handle"


def real(name):
    _, *parts = re.split(r"^=== (\w+)\n", (DATA / "faults" / f"{name}.txt").read_text(), flags=re.M)
    return dict(zip(parts[::2], parts[1::2], strict=True))


PASSING, LASTING = real("passing"), real("lasting")


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    """Return a function that gives the rules which an output matches, and its error."""
    path = tmp_path_factory.mktemp("errors") / "out"

    def judge(output, *patterns, command="", knows_outages=True):
        path.write_text(output)
        ad = {
            interface.KNOWS_OUTAGES: b"true" if knows_outages else b"false",
            interface.RETRY_PATTERNS: " ".join(quote(each, safe="") for each in patterns).encode(),
        }
        matched, error = failed_try.Rules(ad, command).apply(str(path))
        return matched, unquote(error)

    return judge


def died(error, function="<module>"):
    return f'Traceback (most recent call last):\n  File "a.py", line 1, in {function}\n    work()\n{error}\n'


def caught(error):
    return died(error, "fetch")


def record(error, number=1):
    return (
        f"lsst.x ERROR: Execution of task 'isr' on quantum {{detector: {number}}} failed. Exception {error}\n"
    )


def quantum(error, number=1):
    given_up = f"0 (isr@{{detector: {number}}}) failed; processing will continue for remaining tasks."
    return f"{record(error, number)}lsst.x ERROR: {given_up}\n{caught(error)}"


SUMMARY = "lsst.cli ERROR: Caught an exception, details are in traceback:\n" + caught(
    "lsst.pipe.base.mp_graph_executor.MPGraphExecutorError: One or more tasks failed during execution."
)
CHATTER = "lsst.x INFO: A later quantum is at work.\n" * 30_000
DUMP = (
    "Fatal Python error: Segmentation fault\n\nCurrent thread 0x00007f (most recent call first):\n"
    '  File "/stack/errors.py", line 1 in fit\n\n'
    "Extension modules: lsst.pex.exceptions.exceptions (total: 1)\n"
)


@pytest.mark.parametrize("name", [*PASSING, *LASTING])
def test_real_errors(judge, name):
    matched, error = judge((PASSING | LASTING)[name])
    assert matched == ({0} if name in PASSING else set())
    assert class_of(error)


# Each passing fault, with an error that only looks like it.
PAIRS = [
    (STALE, "KeyError: 'Stale file handle'"),
    ("OSError: [Errno 5] Input/output error: '/a'", "OSError: [Errno 28] No space left on device: '/a'"),
    ("OSError: [Errno 107] Transport endpoint is not connected", "OSError: [Errno 122] Disk quota exceeded"),
    (
        "BrokenPipeError: [Errno 108] Cannot send after transport endpoint shutdown",
        "BrokenPipeError: [Errno 32] Broken pipe",
    ),
    ("OSError: [Errno 113] No route to host", "PermissionError: [Errno 13] Permission denied: '/a'"),
    ("socket.gaierror: [Errno -3] Temporary failure in name resolution", "ValueError: The fit timed out"),
    ("ConnectionResetError", "lsst.pipe.base.ConnectionsError: The connections disagree"),
    ("TimeoutError: [Errno 110] Connection timed out", "TimeoutError: The solver timed out"),
    ("socket.timeout: timed out", "subprocess.TimeoutExpired: Command 'a' timed out after 5 seconds"),
    (
        "RuntimeError: filesystem error: cannot copy: Stale file handle [/a]",
        "FileNotFoundError: [Errno 2] No such file or directory: '/a/Connection refused.txt'",
    ),
    (
        "OSError: Error reading bytes from file. Detail: [errno 5] Input/output error",
        "ValueError: I/O operation on closed file.",
    ),
    (
        "ValueError: Failure from formatter 'F' for dataset 1: [Errno 116] Stale file handle",
        "ValueError: 'Connection refused' is not a valid flag",
    ),
    ("ValueError: Can not write file x, status: 429 Too Many Requests", "ValueError: Only 429 of 503 stars"),
    (
        "ValueError: Unexpected response to HTTP request PUT https://a/b: 503 Service Unavailable",
        "RuntimeError: The fit of detector 503 has status 500",
    ),
    (
        "requests.exceptions.HTTPError: 502 Server Error: Bad Gateway for url: https://a",
        "requests.exceptions.HTTPError: 401 Client Error: Unauthorized for url: https://a/503",
    ),
    (
        "OSError: XRootD error: [ERROR] Operation expired",
        "OSError: [ERROR] Server responded with an error: [3011] No servers are available to read the file.",
    ),
    ("OSError: [FATAL] Connection error", "OSError: [FATAL] Auth failed"),
    (
        "psycopg2.OperationalError: ERROR:  no more connections allowed (max_client_conn)",
        'psycopg2.OperationalError: connection to server at "::1" failed: Connection refused\n'
        'connection to server at "127.0.0.1" failed: FATAL:  password authentication failed for user "me"',
    ),
    ("psycopg2.DatabaseError: query_wait_timeout", "psycopg2.errors.UniqueViolation: duplicate key"),
    (
        "psycopg2.OperationalError: FATAL:  the database system is starting up",
        "psycopg2.errors.InsufficientPrivilege: permission denied for table dataset",
    ),
    ("sqlite3.OperationalError: disk I/O error", "sqlite3.OperationalError: database or disk is full"),
    (
        'lsst.pex.exceptions.FitsError: \n  File "src/fits.cc", line 1, in read\n'
        "    cfitsio error (/none/a.fits): error reading from FITS file (108) {0}\n"
        "lsst::afw::fits::FitsError: 'cfitsio error'",
        "lsst.pex.exceptions.FitsError: cfitsio error (/none/a.fits): could not open the named file (104)",
    ),
    (
        "FileNotFoundError: Config location s3://a/b does not exist. (resolved from alias 'main')",
        "FileNotFoundError: Config location file:///a/b does not exist. (given 'b' and no known aliases)",
    ),
]


@pytest.mark.parametrize(
    "output_of", [died, lambda error: quantum(error) + SUMMARY], ids=["program", "quantum"]
)
@pytest.mark.parametrize(("passing", "lasting"), PAIRS)
def test_passing_faults_and_near_misses(judge, output_of, passing, lasting):
    assert (judge(output_of(passing))[0], judge(output_of(lasting))[0]) == ({0}, set())


BUG = "KeyError: 7"
OUTPUTS = {
    "nothing": ("", ""),
    "no error": ("all is well\n", ""),
    "shell": ("cp: cannot stat 'a'\ncleaning up\n", "cp: cannot stat 'a'"),
    "shell outage": (
        "cp: error reading 'a': Input/output error\n",
        "!cp: error reading 'a': Input/output error",
    ),
    "warning": ("WARNING: Connection refused; trying again\n", ""),
    "warning with a time": ("2026-01-02 03:04:05,678 - db - WARNING - Connection refused\n", ""),
    "warning of Python's": ("/a.py:3: UserWarning: Connection refused\n  warn(error)\n", "warn(error)"),
    "warning, then a bug": (f"WARNING: Connection refused\n{died(BUG)}done\n", BUG),
    "script's last words": (f"{died(STALE)}done\nError: it exited with code 1\n", f"!{STALE}"),
    "record at exit": (f"x INFO: Reading\n{died(STALE)}x INFO: Closing\n", f"!{STALE}"),
    "logged as the reason": (f"ERROR:root:No input\n{caught(STALE)}", f"!{STALE}"),
    "logged as a warning": (f"WARNING:root:Trying again\n{caught(STALE)}", ""),
    "survived": (f"ERROR:root:Trying again\n{died(STALE)}INFO:root:It worked\n", ""),
    "survived in silence": (caught(STALE) + "It worked\n", ""),
    "survived long ago": (died(STALE) + "A step is done.\n" * 100_000, ""),
    "survived, then a bug": (caught(STALE) + died(BUG), BUG),
    "survived, then a line": (died(STALE) + "Error: bad input\n", "Error: bad input"),
    "bug survived": (
        f"x WARNING: No flux\n{caught(BUG)}ssh: Connection refused\n",
        "!ssh: Connection refused",
    ),
    "cleaning up after a bug": (died(BUG) + "rm: cannot remove 'a': Stale file handle\n", BUG),
    "destructor after a bug": (f"{died(BUG)}Exception ignored in: <function a>\n{caught(STALE)}", BUG),
    "thread": (f"Exception in thread Thread-1:\n{caught(STALE)}", ""),
    "later line": (
        died("RuntimeError: No copy\nIt said\nStale file handle"),
        "!RuntimeError: Stale file handle",
    ),
    "bare line": (f"x ERROR: Failed\n{caught(STALE)}x WARNING: Shutting down\nError: \n", f"!{STALE}"),
    "crash": (f"Error: bad input\n{DUMP}", "Error: bad input"),
    "far from the end": (quantum(BUG) + CHATTER + SUMMARY, BUG),
    "among bugs": (
        quantum(BUG) + CHATTER + quantum(STALE, 2) + CHATTER + quantum(BUG, 3) + SUMMARY,
        f"!{STALE}",
    ),
    "quantum that survives": (f"x ERROR: Again\n{caught(STALE)}{quantum(BUG)}{SUMMARY}", BUG),
    "pipetask run again": (quantum(STALE) + SUMMARY + quantum(BUG) + SUMMARY, BUG),
    "pipetask survived": (quantum(STALE) + SUMMARY + died(BUG), BUG),
}


@pytest.mark.parametrize(("output", "error"), OUTPUTS.values(), ids=OUTPUTS)
def test_the_error_is_the_one_that_ended_the_try(judge, output, error):
    """An error with a "!" is a passing fault."""
    assert judge(output) == ({0} if error.startswith("!") else set(), error.removeprefix("!"))


@pytest.mark.parametrize(
    ("handler", "counts"),
    [
        ("raise RuntimeError('No input') from error", True),
        ("raise KeyError('No input') from error", True),
        ("raise RuntimeError('No input')", True),
        ("raise ValueError('No input')", True),
        ("raise ExceptionGroup('Two failed', [KeyError(1), error]) from None", True),
        ("raise ExceptionGroup('Two failed', [KeyError(1), OSError(5, 'Never raised')]) from None", True),
        ("raise ExceptionGroup('One failed', [KeyError(1)]) from None", False),
        ("raise RuntimeError('No input') from None", False),
        ("raise KeyError('No input')", False),
        ("{}[7]", False),
        ("int('x')", False),
        ("open('/none')", False),
        ("fall_back()", False),
    ],
)
def test_an_exception_inside_counts_if_the_outer_one_only_reports_it(judge, tmp_path, handler, counts):
    source = (
        "def fall_back():\n    raise RuntimeError('No stars')\n"
        f"try:\n    raise OSError(116, 'Stale file handle')\nexcept OSError as error:\n    {handler}\n"
    )
    (tmp_path / "a.py").write_text(source)
    with pytest.raises(Exception, match=r".") as raised:
        exec(compile(source, tmp_path / "a.py", "exec"), {})
    raised.value.__traceback__ = raised.tb.tb_next
    assert judge("".join(traceback.format_exception(raised.value)))[0] == ({0} if counts else set())


def test_an_error_that_matches_nothing_comes_after_the_one_inside_it(judge):
    inner, outer = judge(LASTING["s3_read_404"])[1].split(" -> ")
    assert (class_of(inner), outer) == ("NoSuchKey", "FileNotFoundError: No such resource: s3://bucket/404")


MIXED = (
    "AssertionError LookupError NoStarsError OperationalError PsfError RepeatableQuantumError RuntimeError"
)


@pytest.mark.parametrize("stack", ["newest", "oldest"])
@pytest.mark.parametrize(
    ("case", "classes"),
    [
        *((name, MIXED) for name in ("mixed.1", "mixed_short.1", "mixed_parallel.1")),
        ("fail_fast.1", "NoStarsError"),
        ("fail_fast_unprepared.1", "LookupError"),
        ("fail_fast_repeatable.20", "RepeatableQuantumError"),
        ("fail_fast_timeout.1", "MPTimeoutError"),
        ("invalid.21", "InvalidQuantumError"),
        ("invalid_parallel.1", "InvalidQuantumError"),
        ("unbuildable.1", "ValueError"),
        ("exits.7", "ERROR"),
        ("harmless.0", ""),
    ],
)
def test_each_failed_quantum_of_a_real_pipetask_has_one_error(stack, case, classes):
    numbers = itertools.count()
    errors = final_errors(str(DATA / "pipetask" / stack / f"{case}.out"), lambda error: next(numbers))
    own = [
        [name for name in map(class_of, error) if name != "MPGraphExecutorError"] for error in errors.values()
    ]
    # The newest pipetask has a bug of its own when a task cannot be built.
    assert sorted(names[0] for names in own if names != ["UnboundLocalError"]) == classes.split()


def test_quanta_that_fail_at_once_may_mix_their_lines(judge):
    chance = random.Random(1)
    for _ in range(100):
        outputs = [
            f"{record(error, n)}Process task-{{detector: {n}}}:\n{caught(error)}".splitlines(keepends=True)
            for n, error in enumerate([BUG, STALE, "NoStars: 3"])
        ]
        turns = [each for each in outputs for _ in each]
        chance.shuffle(turns)
        mixed = "".join([each.pop(0) for each in turns])
        assert 0 in judge(mixed + SUMMARY)[0], mixed


def test_each_error_goes_to_the_first_rule_of_the_user_that_matches(judge):
    output = (DATA / "pipetask/newest/mixed_parallel.1.out").read_text()
    assert judge(output)[0] == {0}
    assert judge(output, knows_outages=False)[0] == set()
    assert judge(output, "flux", "Only \\d obj", "NoStars")[0] == {0, 2}
    assert judge(output, "^ConnectionRefused", "e3q8")[0] == {1}
    assert judge(output, "é %41", "Is it running") == ({2}, "ending_tasks.OperationalError: Is it running?")


@pytest.mark.parametrize(
    ("output", "rules"),
    [
        ("cat: a.fits: Stale file handle\n", {0}),
        ("the server is busy\ncleaning up\n", {1}),
        ("the server is busy\n" + "working\n" * 10, set()),
        ("the server is busy\nError: no such band\n", set()),
        ("WARNING: the server is busy\n", set()),
        (died("KeyError: 7") + "the server is busy\n", set()),
    ],
)
def test_last_words_need_not_sound_like_an_error(judge, output, rules):
    assert judge(output, "^the server is busy")[0] == rules


def test_a_bad_pattern_matches_nothing(judge, monkeypatch, recwarn):
    monkeypatch.setattr(failed_try, "_SECONDS_FOR_PATTERN", 0.05)
    output = quantum("Bad: " + "a" * 60) * 50 + SUMMARY
    assert judge(output, "(a+)+b", "(", "[[x]y", "Bad")[0] == {4}
    assert not recwarn


@pytest.mark.parametrize(
    ("pattern", "reason"),
    [
        (r"busy|down \d+", None),
        (r"(?i)a\++[*+](?i:b)\\N(?<!x)", None),
        (r"a(b|c*+)", "possessive"),
        (r"a{1,2}+", "possessive"),
        (r"(?=(?>a))", "atomic"),
        (r"(?a:\w)", "flag"),
        (r"\N{DIGIT ONE}", "name"),
    ],
)
def test_patterns_that_a_worker_may_not_know(pattern, reason):
    assert reason in why_not_portable(pattern) if reason else why_not_portable(pattern) is None


@pytest.mark.parametrize(
    "command", ["pipetask --long-log run-qbb {} a.qg", "./final_job.bash a.qg {}/butler.yaml"]
)
def test_a_missing_file_is_an_outage_only_if_its_repository_was_away(judge, tmp_path, command):
    repository = tmp_path / "repo"

    def rules(name):
        output = LASTING[f"{name}_newest"].replace("/data/repo", str(repository))
        return judge(output, command=command.format(repository))[0]

    names = ["run_qbb_lacks_one_input", "aggregate_graph_with_read_only_database"]
    # A job that writes while the repository is away makes the directory again.
    (repository / "raw/pixels/20260101/101").mkdir(parents=True)
    assert [*map(rules, names)] == [{0}, {0}]
    elsewhere = died("FileNotFoundError: [Errno 2] No such file or directory: '/none/a'")
    assert judge(elsewhere, command=command.format(repository))[0] == set()
    (repository / "butler.yaml").touch()
    assert [*map(rules, names)] == [set(), set()]
    (repository / "raw/pixels/20260101/101/pixels_Cam_r_57_101_0_raw.yaml").touch()
    assert rules(names[0]) == {0}


@pytest.mark.parametrize(("size", "rules"), [(0, set()), (4000, set()), (5760, {0})])
def test_a_fits_file_that_is_cut_short_is_no_outage(judge, tmp_path, size, rules):
    (tmp_path / "a.fits").write_bytes(b" " * size)
    error = f"OSError: FITSIO status = 108: error reading from FITS file\nError reading:\n{tmp_path}/a.fits"
    assert judge(died(error))[0] == rules


def test_a_file_system_that_does_not_answer_is_away(judge, monkeypatch):
    monkeypatch.setattr(passing_faults, "_SECONDS_FOR_LOOK", 0)
    assert judge(LASTING["run_qbb_lacks_one_input_newest"], command="pipetask run-qbb /data/repo")[0] == {0}


WORDS = st.lists(
    st.text(st.characters(categories=["L", "N", "P", "S"]), max_size=9) | st.just('"\\' + "/a" * 200)
)


@given(WORDS, WORDS)
def test_the_error_fits_in_a_hold_reason_and_keeps_what_matched(judge, before, after):
    message = " ".join([*before, "postgresql://me:hunter2@db", "is busy", *after])
    matched, error = judge(died(f"Bad: {message}"), "is busy")
    spelled = failed_try.spelled(error)
    assert (matched, classad2.ExprTree(f'"{spelled}"').eval()) == ({1}, spelled)
    assert len(spelled) <= 300
    assert error.startswith("Bad: ")
    assert "is busy" in error
    assert "hunter2" not in error


def test_the_stacks_of_a_crash_change_no_report():
    output = "x INFO: Fitting\nterminate called after throwing an instance of 'std::bad_alloc'\n"
    assert decisive_lines(output + DUMP) == decisive_lines(output)


def test_rows_and_counts():
    ad = {interface.RETRY_PATTERNS: b"a b"}
    # The rules that each try matches, and then Hung, InARow, Counts, Lasted and Total.
    tries = [
        ({0}, [False, 1, [1, 0, 0], 0, 1]),
        ({0, 2}, [False, 2, [2, 0, 1], 100, 2]),
        ({2}, [False, 3, [0, 0, 2], 200, 3]),
        (set(), [True, 0, [0, 0, 0], 0, 3]),
        ({2}, [False, 1, [0, 0, 1], 0, 4]),
        (None, None),
        ({2}, [False, 1, [0, 0, 1], 0, 5]),
    ]
    for number, (matched, expected) in enumerate(tries):
        ad |= {"NumJobCompletions": b"%d" % number, "JobCurrentStartDate": b"%d" % (1000 + 100 * number)}
        if matched is None:
            continue
        facts = failed_try.facts_of_try(ad, 7.5, matched, "")
        assert facts[-1] == (interface.EXIT, str(number + 1))
        values = {name.removeprefix("ChirpBps"): classad2.ExprTree(value) for name, value in facts}
        assert [values[name].eval() for name in ("Hung", "InARow", "Counts", "Lasted", "Total")] == expected
        assert values["Since"].eval() + values["Lasted"].eval() == 1007 + 100 * number
        ad |= {f"ChirpBps{name}": str(value).encode() for name, value in values.items()}
