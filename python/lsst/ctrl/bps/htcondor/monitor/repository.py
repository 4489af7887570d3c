"""Noticing that a job's Butler repository has gone away, which the job itself may take for no error.

The Butler takes a file that it cannot reach for one that was never made. So a quantum has "no work" or
leaves inputs out, and the final job ingests nothing, and both exit with 0. Outputs may go to a new
directory in the old one's place. The submit machine uses `is_there` too, to choose what is watched.
"""

import _thread  # Importing threading would take longer.
import contextlib
import os
import re
import time
from functools import partial

from .interface import OPTIONAL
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
    Nor does a ``butler.yaml`` that has never been there: the job reads another one, or fails by itself.
    """

    def __init__(self, paths: "list[str]") -> None:
        self._paths = [path.lstrip(OPTIONAL) for path in paths]
        self._required = {path for path in paths if path.endswith("/") and not path.startswith(OPTIONAL)}
        self._expected: set[str] = set()
        self.lost_path = ""
        """The path that was away, if one was."""

    def start(self) -> None:
        """Begin to watch."""
        _thread.start_new_thread(self._watch, ())

    def _watch(self) -> None:
        while True:
            for path in self._paths:
                if path not in self._expected:
                    if is_there(path):
                        self._expected |= {path, *self._required}
                elif _is_away(path):
                    self.lost_path = path
                    return
            time.sleep(_SECONDS_BETWEEN_LOOKS)

    def look_once_more(self) -> None:
        """Bring `lost_path` up to date, when the job has ended."""
        for path in [each for each in self._paths if each in self._expected]:
            if not self.lost_path and answer_in_time(partial(_is_away, path), _SECONDS_FOR_LAST_LOOK):
                self.lost_path = path

    def print_error(self) -> str:
        """Write why the try has failed to its standard error, and return that."""
        error = f"{LOST_REPOSITORY}: {self.lost_path}"
        with contextlib.suppress(OSError):
            os.write(2, os.fsencode(f"\n{error}\n"))
        return error
