"""Which errors of Rubin's pipelines are one cause, and which reason leads.

The table is model-made. Its wording follows lsst.daf.butler, lsst.resources, lsst.afw and the libraries below
them, and public reports of failed runs. Python itself prints each traceback.
"""

import itertools
import json
import traceback
from pathlib import Path

import pytest
from made_up_run import MadeUpRun
from support import operate

from lsst.ctrl.bps.htcondor import analysis
from lsst.daf.butler import Butler, DatasetType

pytestmark = pytest.mark.any_version


def error(name, message="", cause=None, context=None):
    """Return an exception that has been raised, of a class with this name."""
    module, _, name = name.rpartition(".")
    return raised(type(name, (Exception,), {"__module__": module or "builtins"})(message), cause, context)


def raised(exception, cause=None, context=None):
    try:
        raise exception
    except Exception:
        exception.__context__ = context
        if cause:
            exception.__cause__ = cause
        return exception


def uri(n):
    return f"file:///repo/u/someone/run_{n}/{'deep_coadd_direct_warp/' * 12}warp_{n}.fits"


def reading(n, inner):
    kind, formatter = [("raw", "lsst.obs.lsst.RawFormatter"), ("calexp.wcs", "Fits")][n % 2]
    start = f"Failure from formatter '{formatter}' for dataset {n}129add3-02b1-426c ({kind} from {uri(n)})"
    return error("ValueError", f"{start}: {inner}", inner)


def writing(n, inner):
    kind, formatter = [("dict", "Json"), ("lsst.afw.image.ExposureF", "lsst.obs.base.Fits")][n % 2]
    start = f"Failed to serialize dataset out@{{detector: {n}}} [sc=Data] (run=u/a id=0a{n}) of type {kind}"
    inner.add_note(f"{start} to temporary location {uri(n)}.")
    return error("RuntimeError", f"{start} using formatter {formatter}.", inner)


def from_cpp(name, text):
    place = '  File "src/fits.cc", line 1620, in void lsst::afw::fits::Fits::readImage(int)'
    return error(f"lsst.pex.exceptions.{name}", f"\n{place}\n    {text} {{0}}\nlsst::{name}: '{text}'\n")


def cfitsio(n, reason):
    # cfitsio breaks a path wherever its line is full.
    stack = f"cfitsio error stack:\n  {['ect_warp', 'add_dir'][n % 2]}\n  Error reading data buffer from file"
    return from_cpp("FitsError", f"cfitsio error ({uri(n)}): {reason} : Opening file '{uri(n)}'\n{stack}")


def database(n, name, text):
    inner = error(f"psycopg2.errors.{name}", text)
    sql = f"[SQL: INSERT INTO {['dataset', 'visit'][n % 2]} VALUES (%s)]\n(Background on this error at: e3q8)"
    return error("sqlalchemy.exc.DBAPIError", f"(psycopg2.errors.{name}) {text}\n{sql}", inner)


def no_connection(n, reason):
    text = f"HTTPSConnectionPool(host='s{n}.example.org', port=443): Max retries exceeded with url: /{n}"
    return error(
        "requests.ConnectionError", f"{text} (Caused by ProtocolError('Aborted.', Reset('{reason}')))"
    )


def s3(n, reason):
    inner = error("botocore.ClientError", f"An error occurred ({n}) when calling HeadObject: {reason}")
    return error("FileNotFoundError", f"No such resource: s3://bucket/{n}.fits", inner)


def transfers(n, inner):
    return raised(ExceptionGroup(f"Errors transferring {n} artifacts", [inner, *map(full, range(1, n))]))


def invalid(n, reason):
    text = f"1 validation error for Summary\npsfSigma\n  {reason} [type=float_type, input_value={n}]"
    return error("pydantic.ValidationError", f"{text}\n    For further information visit https://a.dev/{n}")


def full(n):
    return raised(OSError(122, "Disk quota exceeded", uri(n)))


# By the words that the summary must have before any wrapper, the error of job number n.
# Each row is one cause, and no two rows are.
ERRORS = {
    "tried to move past end": lambda n: reading(n, cfitsio(n, "tried to move past end of file (107)")),
    "could not open the named": lambda n: reading(n, cfitsio(n, "could not open the named file (104)")),
    "MemoryError: std::bad_alloc": lambda n: reading(n, error("MemoryError", "std::bad_alloc")),
    "Stale file handle": lambda n: reading(n, raised(OSError(116, "Stale file handle", uri(n)))),
    "PermissionError": lambda n: reading(n, raised(OSError(13, "Permission denied", uri(n)))),
    "magic bytes": lambda n: reading(n, error("pyarrow.ArrowInvalid", "Parquet magic bytes not found")),
    "Disk quota exceeded": lambda n: writing(n, full(n)),
    "No space left": lambda n: writing(n, raised(OSError(28, "No space left on device"))),
    "Expected bytes": lambda n: writing(n, error("TypeError", "Expected bytes, got a 'float' object")),
    "error writing to FITS": lambda n: writing(n, cfitsio(n, "error writing to FITS file (106)")),
    "403 Forbidden": lambda n: writing(
        n, error("ValueError", f"Can not write {uri(n)}, status: 403 Forbidden")
    ),
    "Too Many": lambda n: writing(
        n, error("ValueError", f"Can not write {uri(n)}, status: 429 Too Many Requests")
    ),
    "Not Found": lambda n: s3(n, "Not Found"),
    "Access Denied": lambda n: s3(n, "Access Denied"),
    "reset by peer": lambda n: no_connection(n, "Connection reset by peer"),
    "closed connection": lambda n: no_connection(n, "Remote end closed connection without response"),
    "UniqueViolation": lambda n: database(
        n, "UniqueViolation", f"duplicate key\nDETAIL:  Key (band)=({['red', 'blue'][n % 2]}) already exists."
    ),
    "DeadlockDetected": lambda n: database(n, "DeadlockDetected", f"deadlock\nDETAIL:  Process {n} waits."),
    "too many clients": lambda n: database(
        n, "OperationalError", f'"db{n}.org" failed:\nFATAL: too many clients'
    ),
    "bad password": lambda n: database(n, "OperationalError", f'"db{n}.org" failed:\nFATAL: bad password'),
    "Read-only": lambda n: transfers(n, raised(OSError(30, "Read-only file system", uri(n)))),
    "TimeoutError": lambda n: transfers(n, error("OSError", "Not copied", error("TimeoutError", f"{n} s"))),
    "valid number": lambda n: invalid(n, "Input should be a valid number"),
    "Field required": lambda n: invalid(n, "Field required"),
    "not convex": lambda n: from_cpp("RuntimeError", f"Polygon {n} is not convex."),
    "no candidates": lambda n: from_cpp("RuntimeError", f"Cell {n} has no candidates."),
    "lsst.ts.wep": lambda n: error("ModuleNotFoundError", "No module named 'lsst.ts.wep'"),
    "lsst.meas.piff": lambda n: error("ModuleNotFoundError", "No module named 'lsst.meas.piff'"),
    "psf_flux": lambda n: raised(KeyError("['psf_flux'] not in index")),
    "coord_ra": lambda n: raised(KeyError("['coord_ra'] not in index")),
    "too few stars": lambda n: error("RuntimeError", f"Fit {n} failed with 'too few stars: {n}'"),
    "matrix is singular": lambda n: error("RuntimeError", f"Fit {n} failed with 'matrix is singular'"),
    "token has expired": lambda n: error("ApiError", f"{{'id': {n}, 'detail': 'The token has expired'}}"),
    "service is down": lambda n: error("ApiError", f"{{'id': {n}, 'detail': 'The service is down'}}"),
    "No flat": lambda n: error(
        "LookupError", f"No flat for '{['g DECam SDSS c0001', 'VR DECam c7'][n % 2]}'"
    ),
    "No such file": lambda n: raised(OSError(2, "No such file", ["/data/my big run/a", "/b"][n % 2])),
    "no overlap": lambda n: error("RuntimeError", f"Warp {n} failed.\nReason: no overlap"),
    "bad WCS": lambda n: error("RuntimeError", f"Warp {n} failed.\nReason: bad WCS"),
    "Unable to allocate": lambda n: error(
        "MemoryError", f"Unable to allocate {n}. MiB for an array with shape ({n},) and data type float{n}"
    ),
    "LinAlgError": lambda n: error("RepeatableQuantumError", "", error("LinAlgError", "Singular matrix")),
    "ZeroDivisionError": lambda n: error("RepeatableQuantumError", "", context=error("ZeroDivisionError")),
    "No such amplifier": lambda n: error("ValueError", "No such amplifier", context=raised(KeyError(n))),
}


def printed(exception):
    return "".join(traceback.format_exception(exception))


def record(exception, detector):
    subject = f"Execution of task 'isr' on quantum {{detector: {detector}}}"
    return f"lsst.pipe.base ERROR: {subject} failed. Exception {type(exception).__name__}: {exception}\n"


def in_one_process(exception, detector=1):
    given_up = f"0 (isr@{{detector: {detector}}}) failed; processing will continue for remaining tasks."
    return f"{record(exception, detector)}lsst.pipe.base ERROR: {given_up}\n{printed(exception)}"


def in_own_process(exception):
    """Another process fails in the same words, and prints its traceback first."""
    other = error(type(exception).__name__, str(exception), error("OtherError"))
    tracebacks = (
        f"Process task-{{detector: {n}}}:\n{printed(each)}" for n, each in [(2, other), (1, exception)]
    )
    return record(exception, 1) + "".join(tracebacks)


def in_final_job(exception):
    after = "lsst.graph.scanner WARNING: Shutting down due to exception raised on another worker.\n"
    return f"lsst.graph CRITICAL: Exception raised on ingester: \n{printed(exception)}\n{after}Error: \n"


def causes_of(tmp_path, outputs):
    made = MadeUpRun(tmp_path / "run")
    for name, output in outputs.items():
        made.job(name, output).start().end(1)
    return analysis.diagnose(analysis.open_run(made.write())).causes


@pytest.mark.parametrize("output_of", [in_one_process, in_own_process, in_final_job, printed])
def test_each_row_is_one_cause_and_leads_with_its_reason(tmp_path, output_of):
    jobs = itertools.product(enumerate(ERRORS.values()), (2, 17))
    causes = causes_of(tmp_path, {f"row{row}_{n}": output_of(make(n)) for (row, make), n in jobs})
    found = {tuple(job.name for job in cause.jobs): cause.message for cause in causes}
    for row, reason in enumerate(ERRORS):
        lead = found.get((f"row{row}_2", f"row{row}_17"), "It is not one cause of its own").partition(" -> ")[
            0
        ]
        assert reason in lead
        assert not any(wrapper in lead for wrapper in ("Failure from", "Failed to serialize", "KeyError: 2"))


def test_the_installed_butler_wraps_errors_as_the_table_does(tmp_path):
    Butler.makeRepo(tmp_path / "repo")
    butler = Butler.from_config(tmp_path / "repo", run="run")
    outputs = {}
    for name in ("first", "second"):
        kind = DatasetType(name, [], "StructuredDataDict", universe=butler.dimensions)
        butler.registry.registerDatasetType(kind)
        with pytest.raises(RuntimeError) as unwritable:
            butler.put({"value": (each for each in name)}, name)
        path = Path(butler.getURI(butler.put({"value": 1}, name)).ospath)
        path.write_bytes(b"[" * path.stat().st_size)
        with pytest.raises(ValueError, match="Failure from formatter") as unreadable:
            butler.get(name)
        outputs[f"write_{name}"] = in_one_process(unwritable.value)
        outputs[f"read_{name}"] = in_one_process(unreadable.value)
    causes = causes_of(tmp_path, outputs)
    assert sorted((*cause.labels.items(), cause.message.partition(":")[0]) for cause in causes) == [
        (("read", 2), "ParserError"),
        (("write", 2), "RepresenterError"),
    ]


def test_the_commands_show_the_inner_error(tmp_path):
    bug = writing(2, error("TypeError", "Expected bytes"))
    quota, _ = causes_of(tmp_path, {"isr_1": in_one_process(writing(1, full(1))) + in_one_process(bug, 2)})
    run = tmp_path / "run"
    assert "isr raised OSError: [Errno 122] Disk quota exceeded" in operate("why", run)
    assert "TypeError: Expected bytes" in operate("show", run, "isr_1")
    (job,) = json.loads(operate("jobs", run, "--cause", quota.number, "--format", "json"))["jobs"]
    (quantum,) = job["quanta"]
    assert (quantum["exception"], quantum["message"][:19]) == ("RuntimeError", "Failed to serialize")
    assert quantum["inner_error"].startswith("OSError: [Errno 122]")
    assert job["exception"].startswith(f"{quantum['inner_error']} -> RuntimeError: Failed")


CHATTER = "lsst.scanner INFO: Shutting down\n" * 1000
LONG_MESSAGES = {
    "one line": "No inputs for " + "dataset that failed, " * 2000,
    "one word": "No inputs for " + "x" * 40_000,
    "many lines": "No inputs for these\n" + "raw\n" * 300,
    "lines that sound like errors": "No inputs for these\n" + "".join(f"{n} failed\n" for n in range(4000)),
    "a list": "No inputs for these:\n" + "raw\n" * 5000 + "flat: not found",
}


@pytest.mark.parametrize("message", LONG_MESSAGES.values(), ids=LONG_MESSAGES)
def test_a_long_exception_keeps_its_type(tmp_path, message):
    long = error("MissingInputs", message)
    started = "lsst.pipe.base INFO: Preparing execution of quantum for label=isr dataId={detector: 1}.\n"
    outputs = {
        "plain_1": CHATTER + printed(long),
        "final_1": in_final_job(long),
        "chained_1": printed(error("RuntimeError", "Gave up", long)),
        "quantum_1": in_one_process(long),
        "pipetask_1": started + printed(long),
    }
    causes = causes_of(tmp_path, outputs)
    assert sum(cause.count for cause in causes) == len(outputs)
    for cause in causes:
        assert cause.message.startswith("MissingInputs: No inputs for")
        assert any(line.startswith("MissingInputs") for line in cause.last_lines)


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        (f"{CHATTER}Error: \n", "OSError: Read-only"),
        (f"{CHATTER}cp: No space left\n", "cp: No space left"),
        ("copied a file\n" * 2000 + "cp: No space left\n", "cp: No space left"),
        (CHATTER, ""),
    ],
    ids=["bare line", "records", "plain lines", "no error"],
)
def test_an_exception_long_before_the_end_is_blamed_only_after_a_bare_error_line(tmp_path, ending, message):
    (cause,) = causes_of(tmp_path, {"job_1": printed(error("OSError", "Read-only")) + ending})
    assert cause.message == message
