"""A real HTCondor pool that belongs to one process."""

from __future__ import annotations

import os
import re
import socket
import subprocess
import sys
from pathlib import Path
from typing import Self

from ..errors import PluginError
from ..files import read_packaged
from ..polling import poll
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
        self._daemons = daemons or find_daemons()
        self._own_variables = {
            "CONDOR_CONFIG": str(self.directory / "condor_config"),
            "PATH": self._daemons.search_path(),
        }

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    @property
    def env(self) -> dict[str, str]:
        """The variables to add to a process's environment so that it uses this pool."""
        env = dict(self._own_variables)
        # An inherited _CONDOR_X outranks the files and could lead to a real pool. Adding variables
        # cannot unset it, so give it the value that the files have for X.
        for name in os.environ:
            if name.upper().startswith(_SETTING_PREFIX):
                env[name] = self._ask("condor_config_val", name[len(_SETTING_PREFIX) :])
        return env

    def start(self) -> None:
        """Start the daemons, and return once they can run jobs."""
        if self._keeper is not None:
            raise PluginError(f"The pool in {self.directory} is running already.")
        if os.getuid() == 0:
            raise PluginError("HTCondor refuses jobs from root. Call become_ordinary_user() first.")
        if re.search(r"\$[\w$]*\(|\n", str(self.directory)):
            raise PluginError(f"HTCondor's configuration cannot name the directory {str(self.directory)!r}.")
        self._configure()
        master = self._daemons.release_dir / "sbin/condor_master"
        try:
            with open(self.directory / "log/master.out", "ab") as output:
                self._keeper = subprocess.Popen(
                    [sys.executable, "-P", process_keeper.__file__, master, "-f"],
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    cwd=self.directory,
                    env=self._clean_environ(),
                    start_new_session=True,
                )
            self._wait_until_ready(self._keeper)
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

    def _clean_environ(self) -> dict[str, str]:
        """Return our environment for this pool, without the variables that could lead to another."""
        prefixes = (_SETTING_PREFIX, "CONDOR_")
        kept = {name: value for name, value in os.environ.items() if not name.upper().startswith(prefixes)}
        return kept | self._own_variables

    def _ask(self, tool: str, *arguments: str) -> str:
        """Return what one of HTCondor's tools prints about this pool, or "" if it fails."""
        env = self._clean_environ()
        command = [str(self._daemons.tools / tool), *arguments]
        try:
            done = subprocess.run(
                command, env=env, capture_output=True, text=True, timeout=_TOOL_SECONDS, check=True
            )
        except subprocess.SubprocessError:
            return ""
        return done.stdout.strip()

    def _configure(self) -> None:
        """Make the pool's directories, and write its configuration."""
        for name in ("log", "spool", "execute", "lock", "run"):
            (self.directory / name).mkdir(parents=True, exist_ok=True)
        config = (
            f"RELEASE_DIR = {self._daemons.release_dir}\n"
            f"LIBEXEC = {self._daemons.libexec}\n"
            f"LOCAL_DIR = {self.directory}\n"
            f"COLLECTOR_HOST = 127.0.0.1:{free_port()}\n"
            f"{read_packaged('etc/pool.conf')}\n"
            f"{self._extra_config}\n"
        )
        (self.directory / "condor_config").write_text(config)

    def _wait_until_ready(self, keeper: subprocess.Popen[bytes]) -> None:
        """Return once the collector knows every schedd, and the pool's slots if it has any."""
        configured = re.findall(r"\w+", self._ask("condor_config_val", "DAEMON_LIST"))
        schedds = [name for name in configured if name.startswith("SCHEDD")]

        def is_ready_or_gone() -> bool:
            known = self._ask("condor_status", "-any", "-af", "MyType").split()
            has_schedds = known.count("Scheduler") >= max(1, len(schedds))
            has_slots = "Machine" in known or "STARTD" not in configured
            return (has_schedds and has_slots) or keeper.poll() is not None

        if not poll(is_ready_or_gone, seconds=_START_SECONDS, pause=0.1) or keeper.poll() is not None:
            log = self.directory / "log"
            said = (log / "master.out").read_text(errors="replace").strip()
            raise PluginError(f"The private pool did not start. Its logs are in {log}.\n{said}".strip())


def free_port() -> int:
    """Return a port on loopback that nothing listens on at the moment."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
