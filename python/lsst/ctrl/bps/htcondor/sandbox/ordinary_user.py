"""Let root use a private pool, though HTCondor refuses root's jobs."""

from __future__ import annotations

import os
import pwd
import subprocess
import sys
from pathlib import Path

from ..errors import PluginError

_ID = 1
_UNSHARE = ["unshare", "--user", f"--map-user={_ID}", f"--map-group={_ID}"]


def become_ordinary_user() -> None:
    """If this process is root's, start it again in a user namespace. Otherwise do nothing.

    In the namespace it is an ordinary user who still owns root's files, so no account has to be
    created. The program runs again from its first line: call this before doing anything else.
    """
    if os.getuid() != 0:
        return
    try:
        name = pwd.getpwuid(_ID).pw_name
        subprocess.run([*_UNSHARE, "true"], check=True, capture_output=True, text=True)
    except (subprocess.CalledProcessError, KeyError, OSError) as error:
        reason = error.stderr.strip() if isinstance(error, subprocess.CalledProcessError) else error
        raise PluginError(
            f"HTCondor refuses jobs from root, and `{' '.join(_UNSHARE)}` does not work here ({reason}). "
            "Run this as an ordinary user."
        ) from error
    sys.stdout.flush()
    sys.stderr.flush()
    env = {**os.environ, "USER": name, "LOGNAME": name, "HOME": str(Path.home())}
    os.execvpe(_UNSHARE[0], [*_UNSHARE, sys.executable, *sys.orig_argv[1:]], env)
