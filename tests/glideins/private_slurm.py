"""A real Slurm of one node that listens on loopback only, unpacked from Debian's packages."""

import getpass
import os
import shlex
import socket
import subprocess
import sys

from support import until

from lsst.ctrl.bps.htcondor.sandbox import debian_packages, process_keeper
from lsst.ctrl.bps.htcondor.sandbox.pool import free_port

# Debian 12 has Slurm 22.05, which needs neither cgroups nor root.
SUITE = "bookworm"
PACKAGES = ("slurmctld", "slurmd", "slurm-client", "munge")
COMMANDS = ("sbatch", "scancel", "sinfo", "squeue", "srun")
DAEMONS = ("munged", "mungekey", "slurmctld-wlm", "slurmd-wlm", "slurmstepd-wlm")

# The node's size is nominal, so that what a glidein asks for never depends on the machine.
CONFIG = """\
ClusterName=private
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={controller_port}
SlurmdPort={node_port}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={socket}
PluginDir={plugins}
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
MailProg=/bin/true
KillWait=30
NodeName={host} NodeAddr=127.0.0.1 CPUs=128 RealMemory=524288
PartitionName=main Nodes=ALL Default=YES
"""

START = """\
cd {directory}
{sbin}/mungekey --keyfile munge.key
{sbin}/munged --foreground --force --socket {socket} --key-file "$PWD/munge.key" \\
    --pid-file "$PWD/munge.pid" --seed-file "$PWD/munge.seed" &
until [ -S {socket} ]; do kill -0 $! || exit 1; sleep 0.1; done
{sbin}/slurmctld-wlm -D &
{sbin}/slurmd-wlm -D -d {sbin}/slurmstepd-wlm &
wait
"""


def plugin_directory(prefix):
    (plugins,) = prefix.glob("usr/lib/*/slurm-wlm")
    return plugins


def make_runnable(prefix):
    plugins = plugin_directory(prefix)
    commands = [prefix / "usr/bin" / name for name in COMMANDS]
    daemons = [prefix / "usr/sbin" / name for name in DAEMONS]
    debian_packages.relocate(prefix, [*commands, *daemons, *plugins.iterdir()], [plugins])
    # The rest of usr/bin is not relocated, and must stay off PATH.
    (prefix / "slurm-bin").mkdir()
    for command in commands:
        (prefix / "slurm-bin" / command.name).symlink_to(command)


def unpacked_slurm():
    """Return the directory that holds Slurm, which is fetched on first use."""
    prefix = debian_packages.cache_directory() / f"slurm-{SUITE}-{os.uname().machine}"
    debian_packages.unpack(prefix, SUITE, PACKAGES, make_runnable)
    return prefix


class PrivateSlurm:
    """A context manager. When it ends, so do Slurm and all of its jobs."""

    def __init__(self, prefix, directory):
        self.prefix = prefix
        self.directory = directory
        self.config = directory / "slurm.conf"
        self.tools = prefix / "slurm-bin"

    def __enter__(self):
        for name in ("state", "spool"):
            (self.directory / name).mkdir(parents=True)
        munge_socket = self.directory / "munge"
        self.config.write_text(
            CONFIG.format(
                host=socket.gethostname().partition(".")[0],
                controller_port=free_port(),
                node_port=free_port(),
                user=getpass.getuser(),
                socket=munge_socket,
                plugins=plugin_directory(self.prefix),
                directory=self.directory,
            )
        )
        paths = {"directory": self.directory, "sbin": self.prefix / "usr/sbin", "socket": munge_socket}
        script = START.format(**{name: shlex.quote(str(path)) for name, path in paths.items()})
        with open(self.directory / "daemons.log", "wb") as log:
            self.keeper = subprocess.Popen(
                [sys.executable, "-P", process_keeper.__file__, "/bin/sh", "-c", script],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=os.environ | {"SLURM_CONF": str(self.config)},
                start_new_session=True,
            )
        try:
            until(self.is_ready)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info):
        self.keeper.terminate()
        self.keeper.communicate()

    def is_ready(self):
        log = (self.directory / "daemons.log").read_text(errors="replace")
        assert self.keeper.poll() is None, log
        assert "fatal:" not in log, log
        return self.run("sinfo", "--noheader", "--format=%t", check=False) == "idle"

    def run(self, command, *arguments, check=True):
        """Run one of Slurm's commands against this Slurm, and return what it printed."""
        env = os.environ | {"SLURM_CONF": str(self.config)}
        done = subprocess.run([self.tools / command, *arguments], env=env, capture_output=True, text=True)
        assert not check or done.returncode == 0, done.stderr
        return done.stdout.strip()

    def jobs(self, field):
        """Return one of squeue's fields, such as "%l", for every job so far, by the job's id."""
        lines = self.run("squeue", "--noheader", "--states=all", f"--format=%i {field}").splitlines()
        return dict(line.split(" ", 1) for line in lines)
