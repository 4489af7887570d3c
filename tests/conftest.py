"""One real pool for all tests, started before they are shared out to workers."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import hypothesis
import pytest
from breakable_pool import BreakablePool
from support import Scenario

from lsst.ctrl.bps.htcondor import PluginError
from lsst.ctrl.bps.htcondor.sandbox.daemons import RELEASES, find_daemons
from lsst.ctrl.bps.htcondor.sandbox.ordinary_user import become_ordinary_user

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")

SHARED = "BPS_TEST_POOL"
# As on a real site, DAGMan's warnings are errors. The slots are for jobs that only wait.
STRICT = "DAGMAN_USE_STRICT = 1\nNUM_CPUS = 96\n"


# The versions that the manual calls tested. Debian's newest moves on, so it may also be a later one.
STABLE = (23, 9)
NEWEST = (25, 14)
HEADLINE = pytest.StashKey[str]()


def pytest_addoption(parser):
    parser.addoption(
        "--htcondor",
        choices=list(RELEASES),
        help="the HTCondor that the pool tests expect (default: this machine's own, or else stable)",
    )


def dotted(version):
    return ".".join(map(str, version))


def check_version(pool, daemons, release):
    """Return the version that the pool runs, or raise if it is not the expected one."""
    version = daemons.version()
    if release == "stable" and version[:2] != STABLE:
        raise PluginError(f"Expected HTCondor {dotted(STABLE)}, but got {dotted(version)}.")
    if release == "newest" and version[:2] < NEWEST:
        raise PluginError(
            f"Expected HTCondor {dotted(NEWEST)} or later, but got {dotted(version)}. "
            f"Delete {daemons.release_dir.parent} to have it fetched again."
        )
    # Ask the daemons that really run, and the DAGMan that a submission would find on PATH.
    for question in ("condor_status -schedd -af CondorVersion", "condor_dagman -version"):
        answer = subprocess.run(
            question.split(), env=os.environ | pool.env, cwd=pool.directory, capture_output=True, text=True
        )
        if f"CondorVersion: {dotted(version)} " not in answer.stdout:
            raise PluginError(f"Expected HTCondor {dotted(version)}, but `{question}` says: {answer.stdout}")
    return version


def pytest_configure(config):
    if hasattr(config, "workerinput"):
        # Linux shares the CPUs out among sessions. Each daemon and job has its own, so workers in one starve.
        os.setsid()
    if hasattr(config, "workerinput") or config.option.markexpr == "not pool" or config.option.collectonly:
        return
    with config.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
        become_ordinary_user()
    # A strict DAGMan refuses to run under /tmp.
    base = Path(tempfile.mkdtemp(prefix="bps-tests-", dir="/var/tmp"))
    config.option.basetemp = config.option.basetemp or str(base / "tests")
    config.add_cleanup(lambda: shutil.rmtree(base, ignore_errors=True))
    release = config.option.htcondor
    try:
        daemons = find_daemons(release)
        pool = BreakablePool(base / "pool", STRICT, daemons)
        config.add_cleanup(pool.stop)
        pool.start()
        version = check_version(pool, daemons, release)
    except PluginError as error:
        config.stash[HEADLINE] = f"There is no pool: {error}"
        os.environ[SHARED] = f"!{error}"
    else:
        config.stash[HEADLINE] = f"Pool tests expect and use HTCondor {dotted(version)}."
        os.environ[SHARED] = json.dumps(pool.env)


def pytest_terminal_summary(terminalreporter, config):
    if HEADLINE in config.stash:
        terminalreporter.write_line(config.stash[HEADLINE])


def pytest_collection_modifyitems(items):
    for item in items:
        if "daemons" in item.fixturenames:
            item.add_marker("pool")
    # The slowest first, so that they do not finish alone.
    items.sort(key=lambda item: (not item.get_closest_marker("slow"), not item.get_closest_marker("pool")))


@pytest.fixture(autouse=True)
def _no_real_pool(monkeypatch):
    """Keep every test away from whatever HTCondor this machine has."""
    monkeypatch.setenv("CONDOR_CONFIG", "ONLY_ENV")
    for name in [name for name in os.environ if name.startswith("_CONDOR_")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def daemons(pytestconfig):
    """The HTCondor that this test run expects. Every pool test depends on this, and fails without it."""
    shared = os.environ.get(SHARED, "!it was not started")
    if shared.startswith("!"):
        pytest.fail(f"There is no pool: {shared[1:]}")
    return find_daemons(pytestconfig.option.htcondor)


@pytest.fixture(scope="session")
def htcondor_version(daemons):
    """The daemons' version as three numbers, to compare as in ``htcondor_version >= (24, 7, 3)``."""
    return daemons.version()


@pytest.fixture
def htcondor_option(daemons, pytestconfig):
    """The words that make a command which starts its own pool use the expected HTCondor."""
    release = pytestconfig.option.htcondor
    return ["--htcondor", release] if release else []


@pytest.fixture
def pool(_no_real_pool, daemons, monkeypatch):
    """Use the shared pool. Look only at your own jobs."""
    for name, value in json.loads(os.environ[SHARED]).items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def own_pool(_no_real_pool, daemons, tmp_path, monkeypatch, request):
    """Use a pool that the test may break."""
    with BreakablePool(tmp_path / "pool", STRICT + getattr(request, "param", ""), daemons) as private:
        for name, value in private.env.items():
            monkeypatch.setenv(name, value)
        yield private


@pytest.fixture
def scenario(tmp_path):
    return Scenario(tmp_path)


@pytest.fixture
def zone(monkeypatch):
    """Return a function that moves this process, but not the pool, to another time zone."""

    def move(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    yield move
    monkeypatch.undo()
    time.tzset()


@pytest.fixture(scope="session")
def campaign_repo(tmp_path_factory):
    """A repository for `enacted_run`, in which each test writes to a chain of its own."""
    from enacted_run import make_campaign_repo

    return make_campaign_repo(tmp_path_factory.mktemp("campaign") / "repo")
