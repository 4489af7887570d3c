"""Telling HTCondor's failures apart: those that may pass, refusals, and bad requests.

The bindings raise one class of exception for everything, so only the text
shows what happened. The patterns here match HTCondor 23.9 to 25.14.
"""

from __future__ import annotations

import re

from ..errors import BadInputError, DeniedError, PluginError, meaning_of_refusal_code
from ..text import mask_passwords, printable_line


class Transient(Exception):
    """A failure that may pass, so that the call is worth repeating."""


class QueueFull(Transient):
    """The schedd answered, but has no room for another job at present."""


class RefusedForNow(DeniedError):
    """A refusal that is not about the run, so that the same run can be submitted later."""


class CannotWrite(PluginError):
    """The worker could not write a file that a submission needs, and so did not call the schedd."""


# The schedd's own answer to a submission. All that follows the code is the site's text.
# Example: "Unable to commit transaction, SCHEDD:2:Name an accounting group"
_SCHEDD_ANSWER = re.compile(
    r"(?:Unable to commit\w* transaction|Failed to create new cluster)\W*(?:(?:SCHEDD|QMGMT):-?\d+:)+(.+)"
)
_NO_ROOM = re.compile(r"MAX_JOBS_(SUBMITTED|PER_OWNER) exceeded|(it has|you have) as many jobs as MAX_JOBS_")

# Either the two sides share no way to authenticate, or each way that they share failed.
_NOT_AUTHENTICATED = re.compile(r"No auth methods|AUTHENTICATE:1003")
# Authentication also fails when the daemon dies or stalls halfway through it.
_CONNECTION_BROKE = re.compile(r"AUTHENTICATE:100[26]|CEDAR:|SECMAN:2007")

_NOT_PERMITTED = re.compile(r"SECMAN:2010|DENIED|[Pp]ermission denied|not authorized")

# The bindings could not turn a submit description into a job. No daemon was involved.
_BAD_DESCRIPTION = re.compile(r"Failed to create (job|a cluster) ad")

# The exceptions that a daemon's fault can cause. Any other means that the request was wrong.
_DAEMON_FAULTS = ("HTCondorException", "NotListed", "RuntimeError")


def _masked_line(text: str) -> str:
    """Return text as a line that is safe to print."""
    return printable_line(mask_passwords(text))


def _reason_of_refusal(text: str) -> str | None:
    """Return why a schedd has turned a submission down, if it has."""
    if answer := _SCHEDD_ANSWER.match(text):
        return answer[1]
    return meaning_of_refusal_code(text)


def classify(daemon: str, kind: str, text: str, printed: str = "") -> Exception:
    """Return our error for an exception of the bindings.

    Parameters
    ----------
    daemon : `str`
        The daemon that was called, as a message should name it.
    kind : `str`
        The name of the exception's class.
    text : `str`
        The exception's text.
    printed : `str`, optional
        What the bindings printed meanwhile, which sometimes has the details.

    Returns
    -------
    error : `Exception`
        A `Transient` if the call should be repeated, and otherwise a `PluginError`.
    """
    if kind == CannotWrite.__name__:
        return CannotWrite(_masked_line(text))
    if kind == "NoCredential":
        # A URL in this text is one for the user to visit, so nothing in it is masked.
        said = printable_line(f"{text} {mask_passwords(printed)}")
        return RefusedForNow(
            "Nothing was submitted, because your credentials could not be stored for the run. Get or renew"
            f" those that your site uses, such as a Kerberos ticket or a token. HTCondor said: {said}"
        )

    # This comes next, because a site's reason may contain any of the words that we look for below.
    if reason := _reason_of_refusal(_masked_line(text)):
        if _NO_ROOM.match(reason):
            return QueueFull(reason)
        return DeniedError(f"The submission was refused by {daemon}: {reason}")

    text = _masked_line(f"{text} {printed}")
    if kind not in _DAEMON_FAULTS or _BAD_DESCRIPTION.search(text):
        return BadInputError(f"HTCondor rejected the request to {daemon}: {text or kind}")
    if _NOT_PERMITTED.search(text):
        return DeniedError(f"Permission denied by {daemon}: {text}")
    if _NOT_AUTHENTICATED.search(text) and not _CONNECTION_BROKE.search(text):
        return RefusedForNow(
            f"You have no credential that {daemon} accepts. Get or renew the one that your site uses,"
            f" such as a token or a Kerberos ticket. HTCondor said: {text}"
        )
    return Transient(text or "its reply was cut short")
