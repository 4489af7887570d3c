"""Find HTCondor's daemons. The bindings on PyPI come without them."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from ..errors import PluginError
from . import debian_packages

RELEASES = {"stable": "trixie", "newest": "forky"}
"""The releases of HTCondor that can be asked for, each with the Debian suite that has it.

Debian 13 (trixie) stays on HTCondor 23.9. Debian testing (forky) follows HTCondor's newest release.
"""

_TOOLS = "condor-bin"
"""The directory of links to the unpacked programs. The rest of ``usr/bin`` must stay off ``PATH``."""

_SYSTEM_SBIN = "/usr/sbin"
_NEEDED = (
    *(f"sbin/condor_{name}" for name in ("master", "collector", "negotiator", "procd")),
    *(f"sbin/condor_{name}" for name in ("schedd", "shadow", "startd", "starter")),
    *(f"bin/condor_{name}" for name in ("config_val", "dagman", "status", "version")),
)


@dataclass(frozen=True, slots=True)
class Daemons:
    """A complete installation of HTCondor."""

    release_dir: Path
    """The directory that holds ``bin`` and ``sbin``."""

    tools: Path
    """The directory to put on ``PATH``."""

    @property
    def libexec(self) -> Path:
        """The directory of the helper programs, which each packager puts somewhere else."""
        for name in ("libexec/condor", "lib/condor/libexec"):
            if (self.release_dir / name).is_dir():
                return self.release_dir / name
        return self.release_dir / "libexec"

    def version(self) -> tuple[int, ...]:
        """Return the version of these daemons, such as ``(23, 9, 6)``."""
        program = self.tools / "condor_version"
        match = re.search(r"CondorVersion: (\d+)\.(\d+)\.(\d+)", debian_packages.run(program))
        if match is None:
            raise PluginError(f"{program} did not print a version.")
        return tuple(int(number) for number in match.groups())

    def search_path(self) -> str:
        """Return this process's ``PATH``, changed so that it leads to the tools of these daemons."""
        directories = os.get_exec_path()
        if self.tools.name == _TOOLS:
            # This directory holds nothing but HTCondor. It goes first, or else a run would get
            # the DAGMan of another HTCondor that the machine has.
            directories.insert(0, str(self.tools))
        else:
            # This may be /usr/bin, which must not hide the user's own Python.
            directories.append(str(self.tools))
        return os.pathsep.join(directories)


def find_daemons(release: str | None = None) -> Daemons:
    """Return HTCondor's daemons, unpacking Debian's into the user's cache when first needed.

    Parameters
    ----------
    release : `str`, optional
        A key of `RELEASES`. That release is used whatever the machine has installed. By default
        the machine's own daemons are used, and the stable release if it has none.

    Returns
    -------
    daemons : `Daemons`
        Where the programs are.

    Raises
    ------
    PluginError
        Raised if Debian's daemons are needed and cannot be had.
    """
    if release is None and (installed := _installed_daemons()):
        return installed
    suite = RELEASES[release or "stable"]
    prefix = debian_packages.cache_directory() / f"debian-{suite}-{os.uname().machine}"
    try:
        debian_packages.unpack(prefix, suite, ["condor"], _make_runnable)
    except (OSError, PluginError) as error:
        if release is not None:
            raise PluginError(
                f"Debian's {release} HTCondor could not be unpacked: {error}\n"
                "Leave out --htcondor to use an HTCondor that is installed on this machine."
            ) from error
        raise PluginError(
            f"This machine has no HTCondor daemons, and Debian's could not be unpacked: {error}\n"
            "Install HTCondor, so that condor_master is on PATH or in /usr/sbin. The package is "
            "'condor' in Debian 13 and in HTCondor's own apt and dnf repositories (https://htcondor.org). "
            "Its service need not run. The packages on PyPI and conda-forge have no daemons."
        ) from error
    return Daemons(prefix / "usr", prefix / _TOOLS)


def _make_runnable(prefix: Path) -> None:
    """Turn Debian's freshly unpacked HTCondor into one that runs where it is."""
    usr = prefix / "usr"
    tools = [*usr.glob("bin/condor_*"), *usr.glob("sbin/condor_*")]
    debian_packages.relocate(prefix, [*tools, *usr.glob("libexec/condor/*")])
    (prefix / _TOOLS).mkdir()
    # A few tools are in both bin and sbin, and get one link.
    by_name = {tool.name: tool for tool in tools}
    for name, tool in by_name.items():
        (prefix / _TOOLS / name).symlink_to(tool)
    debian_packages.run(usr / "bin/condor_version")


def _installed_daemons() -> Daemons | None:
    """Return the first complete installation on ``PATH`` or in ``/usr/sbin``."""
    for directory in (*os.get_exec_path(), _SYSTEM_SBIN):
        master = Path(directory, "condor_master")
        if not os.access(master, os.X_OK):
            continue
        release_dir = master.resolve().parent.parent
        if not all(os.access(release_dir / program, os.X_OK) for program in _NEEDED):
            continue
        # Inside another private pool, PATH leads to an unpacked copy with its own links.
        links = release_dir.parent / _TOOLS
        return Daemons(release_dir, links if links.is_dir() else release_dir / "bin")
    return None
