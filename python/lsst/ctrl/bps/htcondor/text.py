"""Text from logs: making it safe to show, and finding what is alike."""

from __future__ import annotations

import re

_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_HAS_ID = re.compile(r"[\d/@]").search

MASK = "***"
"""What stands in the place of a password, or of a URL's query."""

# People do not always escape a password, so it reaches to the last "@" before a space or the next URL.
_PASSWORD_AFTER_USER = re.compile(
    r"""
    (?P<before> ://
        (?! (?: localhost | [\w-]++\.[\w.-]++ ) :\d{1,5} [/'",] )  # This is a host and its port.
        (?! \[ ) [^\s/:]*+ :
    )
    (?P<password> (?: (?!://) \S )+ ) (?=@)
    """,
    re.VERBOSE,
)
_PASSWORD_IN_QUERY = re.compile(
    r"""(?P<before>[?&](?:password|sslpassword|passwd|pwd)=)(?P<password>['"]*+[^\s&'"]++)""", re.IGNORECASE
)
_NAME_OF_VARIABLE = re.compile(r"""['"]*+(?:\$\{\w++\}|<ENV:\w++>)['"]*+""")
# Libraries also quote a URL without its host. Only a "name=" then tells a query from a wildcard.
_QUERY = re.compile(
    r"""
    (?P<before> :// (?: (?!://) [^\s?'"<>] )*+ \? | / [^\s/?'"<>]*+ \? (?=[\w.%-]++=) )
    (?P<query> (?: ['"]{0,2} (?: \$\{\w++\} | <ENV:\w++> ) (?: ['"]{1,2} (?=&) )? | [^\s'"<>] )++ )
    """,
    re.VERBOSE,
)
_AFTER_A_URL = ".,:;)]}|"


def _masked(match: re.Match[str]) -> str:
    return match[0] if _NAME_OF_VARIABLE.fullmatch(match["password"]) else match["before"] + MASK


def _masked_query(match: re.Match[str]) -> str:
    written = match["query"]
    if all(_NAME_OF_VARIABLE.fullmatch(field.split("=", 1)[-1]) for field in written.split("&")):
        return match[0]
    query = written.rstrip(_AFTER_A_URL)
    if query.count("{") > query.count("}"):
        query = written[: len(query) + 1]
    closing_quote = query.count('"') % 2 * '"' + query.count("'") % 2 * "'"  # Around a variable.
    return match["before"] + MASK + closing_quote + written[len(query) :] if query else match[0]


def mask_passwords(text: str) -> str:
    """Return text without the passwords and the queries of its URLs. Call this before it is cut to a length.

    For example, ``postgresql://bob:secret@host/db`` gives ``postgresql://bob:***@host/db``.
    The query of a signed URL is as good as a password, so ``https://host/a?Signature=x``
    gives ``https://host/a?***``. A reference such as ``${PASSWORD}`` or
    ``<ENV:PASSWORD>`` is no secret, and stays.
    """
    if "://" in text:
        text = _PASSWORD_AFTER_USER.sub(_masked, text)
    lowered = text.lower() if "?" in text or "&" in text else ""
    if "password=" in lowered or "wd=" in lowered:  # This is much quicker than the pattern.
        text = _PASSWORD_IN_QUERY.sub(_masked, text)
    return _QUERY.sub(_masked_query, text) if "?" in text else text


def printable(text: str) -> str:
    """Return a line with nothing in it that a terminal would act on."""
    if text.isprintable():
        return text
    plain = _ESCAPE_SEQUENCE.sub("", text).replace("\t", " ")
    return "".join(char if char.isprintable() else "\ufffd" for char in plain)


def printable_line(text: str) -> str:
    """Return a message of any number of lines as one `printable` line, with single spaces."""
    return printable(" ".join(text.split()))


def without_ids(text: str) -> str:
    """Return what a message has in common with others like it: the words with no number, path or slot."""
    return " ".join(word for word in text.split() if not _HAS_ID(word))
