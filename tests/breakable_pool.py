"""The private pool, with what only tests need: a second schedd, and the daemons' process ids."""

from contextlib import suppress
from pathlib import Path

import psutil
from support import until

from lsst.ctrl.bps.htcondor.sandbox.pool import PrivatePool

SECOND_SCHEDD = """
DAEMON_LIST = $(DAEMON_LIST), SCHEDD2
SCHEDD2 = $(SCHEDD)
SCHEDD2_ARGS = -local-name schedd2
SCHEDD2.SCHEDD_NAME = second@localhost
SCHEDD2.SCHEDD_LOG = $(LOG)/SchedLog2
SCHEDD2.SPOOL = $(LOCAL_DIR)/spool2
SCHEDD2.SCHEDD_ADDRESS_FILE = $(LOCAL_DIR)/spool2/.schedd_address
SCHEDD2.SCHEDD_DAEMON_AD_FILE = $(LOCAL_DIR)/spool2/.schedd_classad
SCHEDD2.HISTORY = $(LOCAL_DIR)/spool2/history
SCHEDD2.JOB_QUEUE_LOG = $(LOCAL_DIR)/spool2/job_queue.log
"""
# What a client reads to find the local schedd, and to read its history.
CLIENT_SETTINGS = ("SCHEDD_NAME", "SCHEDD_ADDRESS_FILE", "SCHEDD_DAEMON_AD_FILE", "SPOOL", "HISTORY")
DAEMONS = ("master", "collector", "negotiator", "schedd", "schedd2", "startd")


class BreakablePool(PrivatePool):
    """A private pool with two schedds, whose daemons a test can freeze or kill."""

    def __init__(self, directory, extra_config="", daemons=None):
        super().__init__(directory, SECOND_SCHEDD + extra_config, daemons)

    def start(self):
        (self.directory / "spool2").mkdir(parents=True, exist_ok=True)
        super().start()

    @property
    def second_schedd_env(self):
        """The same as `env`, but with second@localhost as the local schedd."""
        overrides = "".join(f"{name} = $(SCHEDD2.{name})\n" for name in CLIENT_SETTINGS)
        path = self.directory / "condor_config.second"
        if not path.exists():
            path.write_text((self.directory / "condor_config").read_text() + overrides)
        env = self.env | {"CONDOR_CONFIG": str(path)}
        # An inherited variable outranks the file, so it must name the second schedd as well.
        for name in env:
            setting = name.upper().removeprefix("_CONDOR_")
            if setting in CLIENT_SETTINGS:
                env[name] = self._ask("condor_config_val", f"SCHEDD2.{setting}")
        return env

    def pid(self, daemon):
        """Return the id of a daemon's process, waiting for it if the master is starting it again."""
        assert daemon in DAEMONS
        assert self._keeper is not None, "the pool is not running"
        parent = self._keeper.pid if daemon == "master" else self.pid("master")
        return until(lambda: child_called(daemon, parent))


def child_called(daemon, parent):
    for child in psutil.Process(parent).children():
        with suppress(psutil.Error, IndexError):
            words = child.cmdline()
            name = "schedd2" if "schedd2" in words else Path(words[0]).name.removeprefix("condor_")
            if name == daemon:
                return child.pid
    return None
