"""Unpack Debian's packages into a directory and make them run there, without root.

The packages may come from another Debian release than the machine has, and then need another C
library. So everything that they depend on is unpacked too, and their programs are pointed at that.
"""

from __future__ import annotations

import fcntl
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import click

from ..errors import PluginError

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


def cache_directory() -> Path:
    """Return the directory in the user's cache that unpacked packages are kept in."""
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))
    if not base.is_absolute():
        base = Path.home() / ".cache"
    return base.resolve() / "bps-htcondor"


def unpack(prefix: Path, suite: str, packages: Sequence[str], finish: Callable[[Path], None]) -> None:
    """Fill a directory with packages and all that they need, unless that has been done.

    One process works while the others wait. A marker file is written last, so what an interrupted
    process left behind is never used.

    Parameters
    ----------
    prefix : `pathlib.Path`
        The directory, which stands in for ``/``.
    suite : `str`
        The Debian release to take the packages from, such as ``trixie``.
    packages : `~collections.abc.Sequence` [`str`]
        The names of the packages.
    finish : `~collections.abc.Callable`
        Called with ``prefix`` once the files are there, to `relocate` the programs.

    Raises
    ------
    PluginError
        Raised if the packages cannot be had on this machine.
    """
    marker = prefix / ".complete"
    if marker.exists():
        return
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{prefix}.lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            _say(f"Waiting for another process that is filling {prefix}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        if marker.exists():
            return
        mirror = _mirror()
        _say(f"Unpacking {', '.join(packages)} from Debian {suite} into {prefix}. This is done only once.")
        if prefix.exists():
            shutil.rmtree(prefix)
        prefix.mkdir()
        # The name is new each time, because the apt-get of a killed process may still be running.
        work = Path(tempfile.mkdtemp(prefix=".apt-", dir=prefix))
        archives = _download(mirror, suite, [*packages, "patchelf"], work)
        _say(f"  3/4 extracting {len(archives)} packages")
        for archive in archives:
            run("dpkg-deb", "--extract", archive, prefix)
        _say("  4/4 pointing the programs at their libraries")
        finish(prefix)
        shutil.rmtree(work)
        marker.touch()


def relocate(prefix: Path, files: Iterable[Path], more_libraries: Iterable[Path] = ()) -> None:
    """Make programs and plugins use the loader and the libraries that were unpacked with them.

    Parameters
    ----------
    prefix : `pathlib.Path`
        The directory that `unpack` has filled.
    files : `~collections.abc.Iterable` [`pathlib.Path`]
        The files to change. Scripts, links and static programs among them are left alone.
    more_libraries : `~collections.abc.Iterable` [`pathlib.Path`], optional
        Directories to search for libraries, after the standard ones.
    """
    loader = next(prefix.glob("**/lib/*-linux-gnu*/ld*.so.*"), None)
    if loader is None:
        raise PluginError("the packages hold no dynamic loader.")
    # Debian 12 has libraries in both /lib and /usr/lib. Later releases have only the latter.
    architecture = loader.parent.name
    standard = [prefix / "usr/lib" / architecture, prefix / "lib" / architecture, prefix / "usr/lib"]
    search_path = ":".join(str(path) for path in (*standard, *more_libraries) if path.is_dir())
    patchelf = (loader, "--library-path", search_path, prefix / "usr/bin/patchelf")
    for file in files:
        if file.is_symlink() or not _prints_something(*patchelf, "--print-needed", file):
            continue
        options: list[str | Path] = ["--force-rpath", "--set-rpath", search_path]
        # A program names its loader, and a plugin does not.
        if _prints_something(*patchelf, "--print-interpreter", file):
            options += ["--set-interpreter", loader]
        run(*patchelf, *options, file)


def run(*command: str | Path) -> str:
    """Return what a command prints, or raise `PluginError` if it fails."""
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if done.returncode:
        raise PluginError(f"{Path(command[0]).name} exited with {done.returncode}: {done.stderr.strip()}")
    return done.stdout


def _mirror() -> str:
    """Return the Debian mirror in apt's sources. This needs no earlier ``apt-get update``."""
    if not shutil.which("apt-get"):
        raise PluginError("there is no apt-get on PATH.")
    targets = run("apt-get", "indextargets", "--no-release-info", "--format", "$(COMPONENT) $(REPO_URI)")
    match = re.search(r"^main (\S+/debian(\.list)?/?)$", targets, re.MULTILINE)
    if not match:
        raise PluginError("apt's sources name no Debian mirror.")
    if not _KEYRING.exists():
        raise PluginError("the package debian-archive-keyring is not installed.")
    return match[1]


def _download(mirror: str, suite: str, packages: Sequence[str], work: Path) -> list[Path]:
    """Fetch packages and all that they need, as apt would for an empty system."""
    for name in ("lists/partial", "archives/partial", "empty"):
        (work / name).mkdir(parents=True)
    (work / "status").touch()
    (work / "sources.list").write_text(f"deb [signed-by={_KEYRING}] {mirror} {suite} main\n")
    (work / "apt.conf").write_text(_APT_CONF.format(work=work))
    apt = ("apt-get", "-qq", "--config-file", work / "apt.conf")
    _say("  1/4 reading the list of packages")
    run(*apt, "update")
    _say("  2/4 downloading")
    run(*apt, "install", "--yes", "--download-only", "--no-install-recommends", *packages)
    return sorted(work.glob("archives/*.deb"))


def _prints_something(*command: str | Path) -> bool:
    """Say whether a command writes to its standard output, whatever its exit code."""
    return bool(subprocess.run(command, capture_output=True, check=False).stdout)


def _say(message: str) -> None:
    """Tell the user how far the work has come."""
    click.echo(message, err=True)
