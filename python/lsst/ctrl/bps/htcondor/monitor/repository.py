"""Noticing that a job's Butler repository has gone away, which the job itself may take for no error.

The Butler takes a file that it cannot reach for one that was never made. So a quantum has "no work" or
leaves inputs out, and the final job ingests nothing, and both exit with 0. Outputs may go to a new
directory in the old one's place. The submit machine uses `is_there` too, to choose what is watched.
"""

import _thread  # Importing threading would take longer.
import contextlib
import itertools
import os
import re
import time
from functools import partial

from .process_tree import answer_in_time

LOST_REPOSITORY = "Error: The Butler repository was out of reach while the job ran"

# As bps words its commands.
_REPOSITORY = re.compile(r"(?:-qbb|(?:final_job\.bash|-graph) +\S+) +['\"]?(?:file://)?(/[^\s'\";]+)")

_SECONDS_BETWEEN_LOOKS = 1.0
_SECONDS_TO_REPLACE = 0.1
_SECONDS_FOR_LAST_LOOK = 10


def butler_config_of(command: str) -> str:
    """Return the path of the ``butler.yaml`` of the repository that a command names, or ""."""
    named = _REPOSITORY.search(command)
    path = os.path.normpath(named.group(1)) if named else ""
    return path if path.endswith(".yaml") else path and f"{path}/butler.yaml"


def is_there(path: str) -> bool:
    """Say whether a file exists, or a directory has something in it.

    A file system that is not mounted leaves an empty directory, and the Butler makes one if there is none.
    """
    if not path.endswith("/"):
        return os.path.exists(path)
    try:
        with os.scandir(path) as entries:
            return any(entries)
    except PermissionError:  # Its files may be readable all the same.
        return True
    except OSError:
        return False


def _is_away(path: str) -> bool:
    if is_there(path):
        return False
    time.sleep(_SECONDS_TO_REPLACE)  # Someone may be saving a new version.
    return not is_there(path)


class RepositoryWatch:
    """Watches a repository's paths from a thread, since a file system can hold its caller for ever.

    A file system that only keeps the job waiting misleads nobody, and does not count. Nor does a repository
    of which no path has ever been there, because an alias can look like a path, or lead elsewhere here.
    """

    def __init__(self, paths: "list[str]") -> None:
        self._paths = paths
        self._was_there = False
        self.lost_path = ""
        """The path that was away, if one was."""

    def start(self) -> None:
        """Begin to watch."""
        _thread.start_new_thread(self._watch, ())

    def _watch(self) -> None:
        while not any(map(is_there, self._paths)):
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        self._was_there = True
        for path in itertools.cycle(self._paths):
            if _is_away(path):
                self.lost_path = path
                return
            time.sleep(_SECONDS_BETWEEN_LOOKS / len(self._paths))

    def look_once_more(self) -> None:
        """Bring `lost_path` up to date, when the job has ended."""
        if not self._was_there:
            return
        for path in self._paths:
            if not self.lost_path and answer_in_time(partial(_is_away, path), _SECONDS_FOR_LAST_LOOK):
                self.lost_path = path

    def print_error(self) -> str:
        """Write why the try has failed to its standard error, and return that."""
        error = f"{LOST_REPOSITORY}: {self.lost_path}"
        with contextlib.suppress(OSError):
            os.write(2, os.fsencode(f"\n{error}\n"))
        return error
