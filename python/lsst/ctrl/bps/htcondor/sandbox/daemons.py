"""Find HTCondor's daemons. The bindings on PyPI come without them."""

from __future__ import annotations

__all__ = ["Daemons", "find_daemons"]

import os
from dataclasses import dataclass
from pathlib import Path

from ..errors import PluginError
from . import debian

_SYSTEM_SBIN = "/usr/sbin"
_NEEDED = (
    *(f"sbin/condor_{name}" for name in ("master", "collector", "negotiator", "procd")),
    *(f"sbin/condor_{name}" for name in ("schedd", "shadow", "startd", "starter")),
    *(f"bin/condor_{name}" for name in ("config_val", "dagman", "status")),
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
        places = (self.release_dir / name for name in ("libexec/condor", "lib/condor/libexec"))
        return next((place for place in places if place.is_dir()), self.release_dir / "libexec")


def find_daemons() -> Daemons:
    """Return the machine's own daemons, or else Debian's, unpacked once into the user's cache."""
    if installed := _installed():
        return installed
    prefix = _cache() / f"debian-{debian.SUITE}-{os.uname().machine}"
    try:
        debian.unpack(prefix)
    except (OSError, debian.UnpackError) as error:
        raise PluginError(
            f"This machine has no HTCondor daemons, and Debian's could not be unpacked: {error}\n"
            "Install HTCondor, so that condor_master is on PATH or in /usr/sbin. The package is "
            "'condor' in Debian 13 and in HTCondor's own apt and dnf repositories (https://htcondor.org). "
            "Its service need not run. The packages on PyPI and conda-forge have no daemons."
        ) from error
    return Daemons(prefix / "usr", prefix / debian.TOOLS)


def _installed() -> Daemons | None:
    for directory in (*os.get_exec_path(), _SYSTEM_SBIN):
        master = Path(directory, "condor_master")
        if os.access(master, os.X_OK):
            release_dir = master.resolve().parent.parent
            if all(os.access(release_dir / program, os.X_OK) for program in _NEEDED):
                # Inside another private pool, PATH leads to an unpacked copy with its own links.
                links = release_dir.parent / debian.TOOLS
                return Daemons(release_dir, links if links.is_dir() else release_dir / "bin")
    return None


def _cache() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (base if base.is_absolute() else Path.home() / ".cache").resolve() / "bps-htcondor"
