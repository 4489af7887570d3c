"""A real HTCondor pool that belongs to one process."""

from __future__ import annotations

__all__ = ["PrivatePool", "free_port"]

import os
import re
import socket
import subprocess
import sys
import time
from importlib.resources import files
from pathlib import Path
from typing import Self

from ..errors import PluginError
from . import process_keeper
from .daemons import Daemons, find_daemons

_START_SECONDS = 90
_TOOL_SECONDS = 30
_SETTING_PREFIX = "_CONDOR_"


class PrivatePool:
    """A pool on this machine that listens on loopback only. Use it as a context manager.

    Parameters
    ----------
    directory : `pathlib.Path`
        Where the pool keeps its configuration, logs and queues. It is made if missing, and stays.
    extra_config : `str`, optional
        HTCondor settings that override the pool's own.
    daemons : `Daemons`, optional
        The HTCondor to run. By default, the one that `find_daemons` chooses.
    """

    def __init__(self, directory: Path, extra_config: str = "", daemons: Daemons | None = None) -> None:
        self.directory = directory.resolve()
        self._extra_config = extra_config
        self._keeper: subprocess.Popen[bytes] | None = None
        self._daemons = daemons

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    @property
    def env(self) -> dict[str, str]:
        """The variables to add to a process's environment so that it uses this pool."""
        if self._daemons is None:
            raise PluginError(f"The pool in {self.directory} has not been started.")
        env = self._own_variables(self._daemons)
        # An inherited _CONDOR_X outranks the files and could lead to a real pool. Adding variables
        # cannot unset it, so give it the value that the files have for X.
        for name in os.environ:
            if name.upper().startswith(_SETTING_PREFIX):
                setting = name[len(_SETTING_PREFIX) :]
                env[name] = self._ask(self._daemons, "condor_config_val", setting)
        return env

    def start(self) -> None:
        """Start the daemons, and return once they can run jobs."""
        if self._keeper is not None:
            raise PluginError(f"The pool in {self.directory} is running already.")
        if os.getuid() == 0:
            raise PluginError("HTCondor refuses jobs from root. Call become_ordinary_user() first.")
        if re.search(r"\$[\w$]*\(|\n", str(self.directory)):
            raise PluginError(f"HTCondor's configuration cannot name the directory {str(self.directory)!r}.")
        self._daemons = daemons = self._daemons or find_daemons()
        self._configure(daemons)
        master = daemons.release_dir / "sbin/condor_master"
        try:
            with open(self.directory / "log/master.out", "ab") as output:
                self._keeper = subprocess.Popen(
                    [sys.executable, "-P", process_keeper.__file__, master, "-f"],
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    cwd=self.directory,
                    env=_environ_without_condor() | self._own_variables(daemons),
                    start_new_session=True,
                )
            self._wait_until_ready(self._keeper, daemons)
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        """End the daemons and their jobs, and return once all are gone. Safe to repeat."""
        if self._keeper is not None:
            # A forked copy of this process may hold the pipe open, so closing it is not enough.
            self._keeper.terminate()
            self._keeper.communicate()
            self._keeper = None

    def _own_variables(self, daemons: Daemons) -> dict[str, str]:
        """Return the variables that lead to this pool's configuration and tools."""
        return {"CONDOR_CONFIG": str(self.directory / "condor_config"), "PATH": daemons.search_path()}

    def _ask(self, daemons: Daemons, tool: str, *arguments: str) -> str:
        """Return what one of HTCondor's tools prints about this pool, or "" if it fails."""
        env = _environ_without_condor() | self._own_variables(daemons)
        command = [str(daemons.tools / tool), *arguments]
        try:
            done = subprocess.run(
                command, env=env, capture_output=True, text=True, timeout=_TOOL_SECONDS, check=True
            )
        except subprocess.SubprocessError:
            return ""
        return done.stdout.strip()

    def _configure(self, daemons: Daemons) -> None:
        """Make the pool's directories, and write its configuration."""
        for name in ("log", "spool", "execute", "lock", "run"):
            (self.directory / name).mkdir(parents=True, exist_ok=True)
        config = (
            f"RELEASE_DIR = {daemons.release_dir}\n"
            f"LIBEXEC = {daemons.libexec}\n"
            f"LOCAL_DIR = {self.directory}\n"
            f"COLLECTOR_HOST = 127.0.0.1:{free_port()}\n"
            f"{files('lsst.ctrl.bps.htcondor').joinpath('etc/pool.conf').read_text()}\n"
            f"{self._extra_config}\n"
        )
        (self.directory / "condor_config").write_text(config)

    def _wait_until_ready(self, keeper: subprocess.Popen[bytes], daemons: Daemons) -> None:
        """Return once the collector knows every schedd, and the pool's slots if it has any."""
        configured = re.findall(r"\w+", self._ask(daemons, "condor_config_val", "DAEMON_LIST"))
        schedds = [name for name in configured if name.startswith("SCHEDD")]
        deadline = time.monotonic() + _START_SECONDS
        while keeper.poll() is None and time.monotonic() < deadline:
            time.sleep(0.1)
            known = self._ask(daemons, "condor_status", "-any", "-af", "MyType").split()
            has_schedds = known.count("Scheduler") >= max(1, len(schedds))
            has_slots = "Machine" in known or "STARTD" not in configured
            if has_schedds and has_slots:
                return
        log = self.directory / "log"
        said = (log / "master.out").read_text(errors="replace").strip()
        raise PluginError(f"The private pool did not start. Its logs are in {log}.\n{said}".strip())


def _environ_without_condor() -> dict[str, str]:
    """Return our environment without the variables that could lead to another pool."""
    prefixes = (_SETTING_PREFIX, "CONDOR_")
    return {name: value for name, value in os.environ.items() if not name.upper().startswith(prefixes)}


def free_port() -> int:
    """Return a port on loopback that nothing listens on at the moment."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
