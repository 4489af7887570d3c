"""A real HTCondor pool that belongs to one process."""

from __future__ import annotations

__all__ = ["PrivatePool"]

import os
import re
import socket
import subprocess
import sys
import time
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Self

from ..errors import PluginError
from . import keeper
from .daemons import Daemons, find_daemons

_START_SECONDS = 90
_RESTART_SECONDS = 30
_SETTING_PREFIX = "_CONDOR_"

# What a client reads to find the local schedd, and to read its history.
_SECOND_SCHEDD = "".join(
    f"{name} = $(SCHEDD2.{name})\n"
    for name in ("SCHEDD_NAME", "SCHEDD_ADDRESS_FILE", "SCHEDD_DAEMON_AD_FILE", "SPOOL", "HISTORY")
)


class PrivatePool:
    """A pool with two schedds, which listens on loopback only. Use it as a context manager.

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
        return self._env("condor_config")

    @property
    def second_schedd_env(self) -> dict[str, str]:
        """The same as `env`, but with ``second@localhost`` as the local schedd."""
        return self._env("condor_config.second")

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
        env = _environ_without_condor() | {name: self.env[name] for name in ("CONDOR_CONFIG", "PATH")}
        try:
            with open(self.directory / "log/master.out", "ab") as output:
                self._keeper = subprocess.Popen(
                    [sys.executable, "-I", keeper.__file__, daemons.release_dir / "sbin/condor_master", "-f"],
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    cwd=self.directory,
                    env=env,
                    start_new_session=True,
                )
            self._wait_until_ready(self._keeper, daemons, env)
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

    def pid(self, daemon: str) -> int:
        """Return the id of a daemon's process, waiting for it if the master is starting it again.

        Parameters
        ----------
        daemon : `str`
            ``master``, ``collector``, ``negotiator``, ``schedd``, ``schedd2`` or ``startd``.
        """
        if daemon not in ("master", "collector", "negotiator", "schedd", "schedd2", "startd"):
            raise ValueError(f"The pool has no daemon called {daemon!r}.")
        deadline = time.monotonic() + _RESTART_SECONDS
        while self._keeper is not None and time.monotonic() < deadline:
            parent = self._keeper.pid if daemon == "master" else self.pid("master")
            for pid in keeper.children(parent):
                if _daemon_name(pid) == daemon:
                    return pid
            time.sleep(0.1)
        raise PluginError(f"The {daemon} of the pool in {self.directory} is not running.")

    def _env(self, config: str) -> dict[str, str]:
        if self._daemons is None:
            raise PluginError(f"The pool in {self.directory} has not been started.")
        tools = self._daemons.tools
        env = {
            "CONDOR_CONFIG": str(self.directory / config),
            "PATH": self._daemons.search_path(),
        }
        # An inherited _CONDOR_X outranks the files and could lead to a real pool. Adding variables
        # cannot unset it, so give it the value that the files have for X.
        clean = _environ_without_condor() | env
        for name in os.environ:
            if name.upper().startswith(_SETTING_PREFIX):
                command = [str(tools / "condor_config_val"), name[len(_SETTING_PREFIX) :]]
                answer = subprocess.run(command, env=clean, capture_output=True, text=True, check=False)
                env[name] = answer.stdout.strip() if answer.returncode == 0 else ""
        return env

    def _configure(self, daemons: Daemons) -> None:
        for name in ("log", "spool", "spool2", "execute", "lock", "run"):
            (self.directory / name).mkdir(parents=True, exist_ok=True)
        config = (
            f"RELEASE_DIR = {daemons.release_dir}\n"
            f"LIBEXEC = {daemons.libexec}\n"
            f"LOCAL_DIR = {self.directory}\n"
            f"COLLECTOR_HOST = 127.0.0.1:{_free_port()}\n"
            f"{files('lsst.ctrl.bps.htcondor').joinpath('etc/pool.conf').read_text()}\n"
            f"{self._extra_config}\n"
        )
        (self.directory / "condor_config").write_text(config)
        (self.directory / "condor_config.second").write_text(config + _SECOND_SCHEDD)

    def _wait_until_ready(
        self, process: subprocess.Popen[bytes], daemons: Daemons, env: dict[str, str]
    ) -> None:
        command = [str(daemons.tools / "condor_status"), "-any", "-af", "MyType"]
        deadline = time.monotonic() + _START_SECONDS
        while process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.1)
            with suppress(subprocess.TimeoutExpired):
                ads = subprocess.run(command, env=env, capture_output=True, timeout=10).stdout.split()
                if ads.count(b"Scheduler") >= 2 and b"Machine" in ads:
                    return
        log = self.directory / "log"
        said = (log / "master.out").read_text(errors="replace").strip()
        raise PluginError(f"The private pool did not start. Its logs are in {log}.\n{said}".strip())


def _environ_without_condor() -> dict[str, str]:
    prefixes = (_SETTING_PREFIX, "CONDOR_")
    return {name: value for name, value in os.environ.items() if not name.upper().startswith(prefixes)}


def _daemon_name(pid: int) -> str | None:
    try:
        words = Path(f"/proc/{pid}/cmdline").read_text(errors="replace").split("\0")
    except OSError:
        return None
    return "schedd2" if "schedd2" in words else Path(words[0]).name.removeprefix("condor_")


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
