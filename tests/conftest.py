"""One real pool for all tests, started before they are shared out to workers."""

import os
import shutil
import tempfile
from pathlib import Path

import hypothesis
import pytest
from support import Scenario

from lsst.ctrl.bps.htcondor import PluginError
from lsst.ctrl.bps.htcondor.sandbox.pool import PrivatePool
from lsst.ctrl.bps.htcondor.sandbox.user import become_ordinary_user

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
STRICT = "DAGMAN_USE_STRICT = 1\nNUM_CPUS = 48\n"


def pytest_configure(config):
    if hasattr(config, "workerinput") or config.option.markexpr == "not pool" or config.option.collectonly:
        return
    with config.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
        become_ordinary_user()
    # A strict DAGMan refuses to run under /tmp.
    base = Path(tempfile.mkdtemp(prefix="bps-tests-", dir="/var/tmp"))
    config.option.basetemp = config.option.basetemp or str(base / "tests")
    config.add_cleanup(lambda: shutil.rmtree(base, ignore_errors=True))
    pool = PrivatePool(base / "pool", STRICT)
    try:
        pool.start()
    except PluginError as error:
        os.environ[SHARED] = f"!{error}"
    else:
        config.add_cleanup(pool.stop)
        os.environ[SHARED] = "\n".join(f"{name}={value}" for name, value in pool.env.items())


def pytest_collection_modifyitems(items):
    for item in items:
        if {"pool", "own_pool"} & set(item.fixturenames):
            item.add_marker("pool")
    # The slowest first, so that they do not finish alone.
    items.sort(key=lambda item: (not item.get_closest_marker("slow"), not item.get_closest_marker("pool")))


@pytest.fixture(autouse=True)
def _no_real_pool(monkeypatch):
    """Keep every test away from whatever HTCondor this machine has."""
    monkeypatch.setenv("CONDOR_CONFIG", "ONLY_ENV")
    for name in [name for name in os.environ if name.startswith("_CONDOR_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def pool(_no_real_pool, monkeypatch):
    """Use the shared pool. Look only at your own jobs."""
    shared = os.environ.get(SHARED, "!it was not started")
    if shared.startswith("!"):
        pytest.fail(f"There is no pool: {shared[1:]}")
    for line in shared.splitlines():
        monkeypatch.setenv(*line.split("=", 1))


@pytest.fixture
def own_pool(_no_real_pool, tmp_path, monkeypatch, request):
    """Use a pool that the test may break."""
    with PrivatePool(tmp_path / "pool", STRICT + getattr(request, "param", "")) as private:
        for name, value in private.env.items():
            monkeypatch.setenv(name, value)
        yield private


@pytest.fixture
def scenario(tmp_path):
    return Scenario(tmp_path)
