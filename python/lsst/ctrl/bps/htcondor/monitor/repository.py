"""Noticing that a job's Butler repository has gone away, which the job itself may take for no error.

The Butler takes a file that it cannot reach for one that was never made. So a quantum has "no work" or
leaves inputs out, and the final job ingests nothing, and both exit with 0. Outputs may go to a new
directory in the old one's place.
"""

import _thread  # Importing threading would take longer.
import contextlib
import os
import re
import time

from .error_line import spelled
from .process_tree import answer_in_time

# As bps words its commands.
_REPOSITORY = re.compile(r"(?:-qbb|(?:final_job\.bash|-graph) +\S+) +['\"]?(?:file://)?(/[^\s'\";]+)")

_SECONDS_BETWEEN_LOOKS = 1.0
_SECONDS_TO_REPLACE = 0.1
_SECONDS_FOR_LAST_LOOK = 10
_LONGEST_ERROR = 300


def butler_config_of(command: str) -> str:
    """Return the path of the ``butler.yaml`` of the repository that a command names, or ""."""
    named = _REPOSITORY.search(command)
    path = os.path.normpath(named.group(1)) if named else ""
    return path if path.endswith(".yaml") else path and f"{path}/butler.yaml"


class RepositoryWatch:
    """Watches a repository's ``butler.yaml`` from a thread, since a file system can hold its caller for ever.

    A file system that only keeps the job waiting misleads nobody, and does not count. Nor does a file that
    has never been there, because an alias can look like a path.
    """

    def __init__(self, config: str) -> None:
        self._config = config
        self.was_away = self._was_there = False

    def start(self) -> None:
        """Begin to watch."""
        _thread.start_new_thread(self._watch, ())

    def _is_away(self) -> bool:
        if os.path.exists(self._config):
            self._was_there = True
        elif self._was_there:
            time.sleep(_SECONDS_TO_REPLACE)  # Someone may be saving a new version.
            return not os.path.exists(self._config)
        return False

    def _watch(self) -> None:
        while not self._is_away():
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        self.was_away = True

    def print_error(self) -> str:
        """Write why the try has failed to its standard error, and return that as it is spelled in events."""
        error = f"Error: The Butler repository went away while the job ran: {self._config}"
        with contextlib.suppress(OSError):
            os.write(2, os.fsencode(f"\n{error}\n"))
        return spelled(error, _LONGEST_ERROR)

    def look_once_more(self) -> None:
        """Bring `was_away` up to date, when the job has ended."""
        if self._was_there and not self.was_away and answer_in_time(self._is_away, _SECONDS_FOR_LAST_LOOK):
            self.was_away = True
