"""What is left of an exception's message without the particulars of one quantum."""

from __future__ import annotations

import functools
import re

_MOST_WORDS = 24
_DEEPEST_NESTING = 4

_FROM_A_DIGIT_ON = re.compile(r"\d\w*")
_NUMBER_IN_LETTERS = re.compile(r"\b(?:nan|inf)\b", re.IGNORECASE)
_UNIT_OF_SIZE = re.compile(r"\b[KMGTPE]i?B\b")
_FILTER_NAME = re.compile(r"\b[A-Z]{2,10}-[A-Z]\b")  # Such as HSC-R. Other filters have a digit.
# Butler puts "(flat from URI)" in each error from reading a file, and an outage hits files of any type.
_DATASET_TYPE = re.compile(r"\(\w{1,200} from (?=[a-z0-9+]{1,20}://)")
_PARTICULARS = (_NUMBER_IN_LETTERS, _UNIT_OF_SIZE, _FILTER_NAME, _DATASET_TYPE)

# The last choice is a half-open interval, such as "[0, 5)".
_INNERMOST_BRACKETS = re.compile(r"\{[^{}]*\}|\[[^\[\]]*\]|\[[-+.,0 ]*\)")
_OPEN_BRACKET = re.compile(r"[{\[]")
_QUOTED = re.compile(r"""(?<!\w)(?:'[^']*'|"[^"]*")""")
# The second choice is a column such as base_CircularApertureFlux_12_0_instFlux, up to its first digit.
_NAME = re.compile(r"([A-Za-z_]{4,})|([A-Za-z]++_[A-Za-z_]{4,}+)0")
_ONE_STRING = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""")
_START_OF_INNER_MESSAGE = re.compile(r"""(?<=Error\()["']""")
# A word with a digit, a slash, "=", "@" or a dot inside is a number, an id, a path, a value or a host.
_PLAIN_WORD = re.compile(r"[^\d/\\=@.]{2,}")
_PUNCTUATION = ".,:;!?()<>'\"`+-"
_BEFORE_A_HOST = ("host", "hostname", "node", "machine")


def _without_brackets(message: str) -> str:
    """Drop data ids and lists. One that is not closed was cut off with the end of the message."""
    for _ in range(_DEEPEST_NESTING):
        message, count = _INNERMOST_BRACKETS.subn(" ", message)
        if not count:
            break
    return _OPEN_BRACKET.split(message, maxsplit=1)[0]


def _name_or_placeholder(quoted: re.Match[str]) -> str:
    """Keep a name such as ``'psf_flux'``, since another column is another cause, but not ``'g'``."""
    name = _NAME.fullmatch(quoted[0][1:-1])
    return name[1] or name[2] if name else "0"


def _with_sentences_unquoted(message: str) -> str:
    """Keep quotes around a whole sentence from making it look like one job's value.

    Python prints the message of a `KeyError` in quotes, and that of an inner
    exception as in ``Caused by OSError('No route')``.
    """
    if " " in message and _ONE_STRING.fullmatch(message):
        message = message[1:-1].replace("\\'", "'")
    return _START_OF_INNER_MESSAGE.sub(" ", message)


def signature_of(message: str) -> str:
    """Return the words that a message has in common with those of other quanta that failed alike.

    For example, ``Only 3 objects in {visit: 7}`` gives ``only object in``.
    Cause numbers are derived from this, so a change here renumbers causes.
    """
    # With their numbers and ids made alike, most messages of one cause are worked out only once.
    return _signature_of(_FROM_A_DIGIT_ON.sub("0", message))


@functools.lru_cache(maxsize=1024)
def _signature_of(message: str) -> str:
    text = _with_sentences_unquoted(message)
    for particular in _PARTICULARS:
        text = particular.sub("0", text)
    text = _QUOTED.sub(_name_or_placeholder, _without_brackets(text))
    kept: list[str] = []
    previous = ""
    for each in text.lower().split():
        word = each.strip(_PUNCTUATION)
        if _PLAIN_WORD.fullmatch(word) and previous not in _BEFORE_A_HOST:
            kept.append(word.removesuffix("s"))  # "1 star" is like "2 stars".
        previous = word
    # Each word counts once, so that the length of an enumeration does not matter.
    return " ".join(list(dict.fromkeys(kept))[:_MOST_WORDS])
