"""Unpack Debian's HTCondor into a directory and make it run there, without root.

Debian 12 has no HTCondor. Debian 13's needs a newer C library, so its programs are pointed at the
loader and the libraries that are unpacked beside them.
"""

from __future__ import annotations

__all__ = ["TOOLS", "UnpackError", "cache_directory", "unpack"]

import fcntl
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import click

TOOLS = "condor-bin"
"""The directory of links to the patched programs. The rest of ``usr/bin`` must stay off ``PATH``."""

_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")

# The machine's update hooks act on the machine's own package cache, so they are cleared.
_APT_CONF = """\
Dir::Etc::sourcelist "{work}/sources.list";
Dir::Etc::sourceparts "{work}/empty";
Dir::Etc::preferences "{work}/empty/none";
Dir::Etc::preferencesparts "{work}/empty";
Dir::State "{work}";
Dir::State::lists "{work}/lists";
Dir::State::status "{work}/status";
Dir::Cache "{work}";
Dir::Cache::archives "{work}/archives";
APT::Default-Release "";
APT::Update::Error-Mode "any";
Acquire::Languages "none";
Acquire::Retries "3";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
"""


class UnpackError(Exception):
    """Debian's packages cannot be had on this machine."""


def cache_directory() -> Path:
    """Return the directory in the user's cache that unpacked packages are kept in."""
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))
    if not base.is_absolute():
        base = Path.home() / ".cache"
    return base.resolve() / "bps-htcondor"


def unpack(prefix: Path, suite: str) -> None:
    """Fill ``prefix`` with the HTCondor of a Debian suite, unless that has been done.

    One process works while the others wait. The marker is written last, so what an interrupted
    attempt left is never used.
    """
    marker = prefix / ".complete"
    if marker.exists():
        return
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{prefix}.lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            _say("Waiting for another process that is unpacking HTCondor")
            fcntl.flock(lock, fcntl.LOCK_EX)
        if marker.exists():
            return
        mirror = _mirror()
        _say(f"Unpacking Debian's HTCondor into {prefix} (once, about 250 MB)")
        if prefix.exists():
            shutil.rmtree(prefix)
        prefix.mkdir()
        # A new name each time, as the apt-get of a killed attempt may still be running.
        work = Path(tempfile.mkdtemp(prefix=".apt-", dir=prefix))
        packages = _download(mirror, suite, work)
        _say(f"  3/4 extracting {len(packages)} packages")
        for package in packages:
            _run("dpkg-deb", "--extract", package, prefix)
        _say("  4/4 pointing the programs at their libraries")
        _relocate(prefix)
        shutil.rmtree(work)
        marker.touch()


def _mirror() -> str:
    """Return the Debian mirror in apt's sources. This needs no earlier ``apt-get update``."""
    if not shutil.which("apt-get"):
        raise UnpackError("there is no apt-get on PATH.")
    targets = _run("apt-get", "indextargets", "--no-release-info", "--format", "$(COMPONENT) $(REPO_URI)")
    match = re.search(r"^main (\S+/debian(\.list)?/?)$", targets, re.MULTILINE)
    if not match:
        raise UnpackError("apt's sources name no Debian mirror.")
    if not _KEYRING.exists():
        raise UnpackError("the package debian-archive-keyring is not installed.")
    return match[1]


def _download(mirror: str, suite: str, work: Path) -> list[Path]:
    """Fetch HTCondor and all that it needs, as apt would for an empty system."""
    for name in ("lists/partial", "archives/partial", "empty"):
        (work / name).mkdir(parents=True)
    (work / "status").touch()
    (work / "sources.list").write_text(f"deb [signed-by={_KEYRING}] {mirror} {suite} main\n")
    (work / "apt.conf").write_text(_APT_CONF.format(work=work))
    apt = ("apt-get", "-qq", "--config-file", work / "apt.conf")
    _say("  1/4 reading the list of packages")
    _run(*apt, "update")
    _say("  2/4 downloading")
    _run(*apt, "install", "--yes", "--download-only", "--no-install-recommends", "condor", "patchelf")
    return sorted(work.glob("archives/*.deb"))


def _relocate(prefix: Path) -> None:
    usr = prefix / "usr"
    loader = next(usr.glob("lib/*-linux-gnu*/ld*.so.*"), None)
    if loader is None:
        raise UnpackError("the packages hold no dynamic loader.")
    libraries = loader.parent
    patchelf = (loader, "--library-path", libraries, usr / "bin/patchelf")
    options = ("--set-interpreter", loader, "--force-rpath", "--set-rpath", f"{libraries}:{usr / 'lib'}")
    tools = [*usr.glob("bin/condor_*"), *usr.glob("sbin/condor_*")]
    for program in (*tools, *usr.glob("libexec/condor/*")):
        if (
            _is_binary(program)
            and subprocess.run(
                [*patchelf, "--print-interpreter", program], capture_output=True, check=False
            ).stdout
        ):
            _run(*patchelf, *options, program)
    (prefix / TOOLS).mkdir()
    for name, program in {program.name: program for program in tools}.items():
        (prefix / TOOLS / name).symlink_to(program)
    _run(usr / "bin/condor_version")


def _is_binary(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(4) == b"\x7fELF"


def _run(*command: str | Path) -> str:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if done.returncode:
        raise UnpackError(f"{Path(command[0]).name} exited with {done.returncode}: {done.stderr.strip()}")
    return done.stdout


def _say(message: str) -> None:
    click.echo(message, err=True)
