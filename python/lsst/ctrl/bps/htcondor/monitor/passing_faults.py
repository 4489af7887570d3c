"""Rule 0: the faults that pass by themselves, such as a file system or a database that is away.

tests/data/faults has a real text for most rows, and for errors that only look like them.
"""

import os
import re

from .final_errors import MISTAKES, class_of
from .process_tree import answer_in_time
from .repository import LOST_REPOSITORY, butler_config_of

_STATUS = "(?:408|429|500|502|503|504)"

# Only a library words an error like this. So these also count in a ValueError, in which the Butler
# and lsst.resources report other errors.
_EXACT = (
    # EIO, ENETDOWN to ECONNRESET, ENOTCONN, ESHUTDOWN, ETIMEDOUT to EHOSTUNREACH, ESTALE, EREMOTEIO, and DNS.
    r"\[[Ee]rrno (?:5|10[0-478]|11[0-36]|121|-[23])\]",
    # HTTP: lsst.resources, urllib3, urllib, requests, httpx and aiohttp
    rf"\bstatus:? {_STATUS} [A-Z]|HTTP request \w+ \S+: {_STATUS} |too many {_STATUS} error responses",
    rf"HTTP Error {_STATUS}:|\b{_STATUS} (?:Client|Server) Error: |(?:Client|Server) error '{_STATUS} ",
    rf"ClientResponseError: {_STATUS},|returned error: {_STATUS}\b",
    # S3
    rf"An error occurred \((?:{_STATUS}|SlowDown|ServiceUnavailable|InternalError|RequestTimeout"
    r"|TooManyRequests\w*|Throttl\w+|RequestLimitExceeded)\)",
    r"AWS Error (?:SLOW_DOWN|SERVICE_UNAVAILABLE|NETWORK_CONNECTION|INTERNAL_FAILURE)",
    # XRootD
    r"\[(?:ERROR|FATAL)\] (?:Operation expired|Socket (?:timeout|error|disconnected)|Connection error)",
    r"Server responded with an error: \[(?:3007|3024|3035)\]",  # An I/O error, too much load, a timeout.
    f"^{LOST_REPOSITORY}",
)

_WORDS = (
    # File systems, in the words of the C library and of gfortran, Arrow and HDF5, which quote it
    r"Stale (?:NFS )?file handle|Input/output error|Remote I/O error",
    r"Transport endpoint is not connected|Cannot send after transport endpoint shutdown",
    # The network
    r"Connection (?:refused|reset by peer|timed out)|Software caused connection abort",
    r"Network is (?:unreachable|down)|No route to host|Host is down",
    r"Temporary failure in name resolution|Name or service not known|Could not resolve host",
    r"^(?:[\w.]+\.)?(?:Connection(?:Refused|Reset|Aborted|Closed)?Error|EndpointConnectionError"
    r"|(?:Connect|Read|Write|Pool)Timeout(?:Error)?|RemoteDisconnected|IncompleteRead(?:Error)?"
    r"|ResponseStreamingError|ChunkedEncodingError|ServerDisconnectedError)\b",
    r"^(?:TimeoutError|socket\.timeout): (?:timed out|.{0,40}(?:read|write|handshake) operation timed out)",
    r"<urlopen error timed out>|Connection (?:aborted\.|broken: )|Server disconnected without sending",
    r"peer closed connection without sending|^curl: \((?:7|28|52|56)\)",
    # PostgreSQL
    r"(?:connection to server on socket .{1,200} failed|connect to server): No such file or directory",
    r"server closed the connection unexpectedly",
    r"the database system is (?:starting up|shutting down|in recovery mode|not (?:yet )?accepting)",
    r"terminating connection (?:due to administrator command|because of crash)",
    r"too many clients already|remaining connection slots are reserved|too many connections for ",
    r"SSL SYSCALL error|SSL connection has been closed unexpectedly|failed: timeout expired",
    r"connection timeout expired|OperationalError\W+timeout expired",
    r"Can't reconnect until invalid transaction is rolled back",
    # PgBouncer
    r"no more connections allowed|query_wait_timeout|client_login_timeout|server conn crashed",
    r"server login has been failing|pgbouncer cannot connect to server",
    # SQLite
    r"database is locked|unable to open database file|disk I/O error|OperationalError\W+locking protocol",
    # The Butler's own configuration, which bps could read. A name that is no path lacks its index of aliases.
    r"^FileNotFoundError: .*\((?:given '(?:/|\w+://)|resolved from alias )",
)

# An error may name both kinds, as when a database's first address is refused and its second wants a password.
_LASTING = re.compile(
    r"\[Errno (?:13|28|122)\]|Permission denied|No space left on device|Disk quota exceeded"
    r"|password authentication failed|no password supplied|FATAL: +(?:database|role) \S+ does not exist"
    r"|CERTIFICATE_VERIFY_FAILED"
)
_IS_EXACT = re.compile("|".join(_EXACT))
_HAS_WORDS = re.compile("|".join(_WORDS))
_QUOTED_PATH = re.compile(r"(?<=No such file or directory: )'[^']*'")

_FITS_BLOCK = 2880
_UNREAD_FITS = re.compile(r"error reading from FITS file")
_MISSING = re.compile(r"^FileNotFoundError|No such file or directory|could not open the named file")
_MOVED_DATABASE = re.compile(r"attempt to write a readonly database")
_PATH = re.compile(r"(?:file://|(?<![\w:/.]))(/[^\s'\"():,]+)")

_SECONDS_FOR_LOOK = 10
_MOST_LOOKS = 50


def _is_cut_short(path: str) -> bool:
    size = os.stat(path).st_size
    return size == 0 or (size % _FITS_BLOCK != 0 and not path.endswith(".gz"))


class PassingFaults:
    """Knows passing faults by their words or, where those are not enough, by a look at the files.

    Parameters
    ----------
    command : `str`
        The job's command, which may name a Butler repository.
    """

    def __init__(self, command: str) -> None:
        self._config = butler_config_of(command)
        self._answers: dict[str, bool | None] = {}

    def _look(self, path: str, at_size: bool = False) -> "bool | None":
        """Say whether a file is there or, with ``at_size``, is cut short. `None` is for no answer."""
        if path not in self._answers:
            if None in self._answers.values():
                return None
            if len(self._answers) >= _MOST_LOOKS:
                return at_size
            question = _is_cut_short if at_size else os.path.exists
            self._answers[path] = answer_in_time(lambda: question(path), _SECONDS_FOR_LOOK)
        return self._answers[path]

    def _find_by_looking(self, text: str) -> "re.Match[str] | None":
        # cfitsio has the same words for a fault of the disk and for a file that is cut short.
        found = _UNREAD_FITS.search(text)
        if found:
            paths = [path for path in _PATH.findall(text) if ".f" in os.path.basename(path)]
            return None if paths and self._look(paths[0], at_size=True) else found
        if not self._config:
            return None
        found = _MOVED_DATABASE.search(text)
        if found:
            return None if self._look(self._config) else found
        # One input that is missing is no outage. It is one if the repository is gone, or the input is back.
        found = _MISSING.search(text)
        root = os.path.dirname(self._config) + "/"
        paths = [path for path in _PATH.findall(text) if path.startswith(root)] if found else []
        return found if paths and (not self._look(self._config) or self._look(paths[0])) else None

    def search(self, text: str) -> "re.Match[str] | None":
        """Find the words that make one exception, or one line, a passing fault."""
        name = class_of(text)
        text = text.partition("\n[SQL: ")[0]  # SQLAlchemy adds the statement and its data.
        if name in MISTAKES or _LASTING.search(text):
            return None
        words = _QUOTED_PATH.sub(lambda path: " " * len(path.group()), text)
        found = _IS_EXACT.search(words) or (name != "ValueError" and _HAS_WORDS.search(words))
        return found or self._find_by_looking(text)
