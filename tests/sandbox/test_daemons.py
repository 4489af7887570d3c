import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from lsst.ctrl.bps.htcondor.errors import PluginError
from lsst.ctrl.bps.htcondor.sandbox import daemons


def script(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.fixture
def path(tmp_path, monkeypatch):
    """The only directory with programs, on a machine with an empty cache."""
    directory = tmp_path / "path"
    directory.mkdir()
    monkeypatch.setenv("PATH", str(directory))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(daemons, "_SYSTEM_SBIN", str(directory))
    return directory


def test_says_what_to_install(path):
    with pytest.raises(PluginError, match=r"(?s)no apt-get.*Install HTCondor.*'condor'"):
        daemons.find_daemons()


def test_another_vendors_repository_is_no_debian_mirror(path):
    script(path / "apt-get", "echo stable file:/vendor/linux/debian/; echo main file:/ubuntu/")
    with pytest.raises(PluginError, match=r"(?s)no Debian mirror.*Install HTCondor"):
        daemons.find_daemons()


def test_an_interrupted_attempt_is_never_used(path, tmp_path):
    script(tmp_path / f"cache/bps-htcondor/debian-trixie-{os.uname().machine}/usr/sbin/condor_master")
    with ThreadPoolExecutor() as threads:
        attempts = [threads.submit(daemons.find_daemons) for _ in range(2)]
    assert [type(attempt.exception()) for attempt in attempts] == [PluginError, PluginError]


def test_prefers_a_complete_installation(path, tmp_path):
    release = tmp_path / "release"
    for program in daemons._NEEDED:
        script(release / program)
    (path / "condor_master").symlink_to(release / "sbin/condor_master")
    assert daemons.find_daemons() == daemons.Daemons(release, release / "bin")

    (release / "sbin/condor_startd").unlink()
    with pytest.raises(PluginError, match="Install HTCondor"):
        daemons.find_daemons()


@pytest.mark.parametrize(("release", "suite"), [("stable", "trixie"), ("newest", "forky")])
def test_a_release_that_is_asked_for_outranks_the_installed_one(path, tmp_path, release, suite):
    for program in daemons._NEEDED:
        script(tmp_path / "installed" / program)
    (path / "condor_master").symlink_to(tmp_path / "installed/sbin/condor_master")
    with pytest.raises(PluginError, match=f"(?s)Debian's {release} HTCondor.*Leave out --htcondor"):
        daemons.find_daemons(release)

    prefix = tmp_path / f"cache/bps-htcondor/debian-{suite}-{os.uname().machine}"
    script(prefix / ".complete")
    found = daemons.find_daemons(release)
    assert found.release_dir == prefix / "usr"
    assert found.search_path() == f"{prefix}/condor-bin:{path}"
