"""What is left of an exception's message without the particulars of one quantum."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator

LONGEST_MESSAGE = 1000
_MOST_WORDS = 40
_DEEPEST_NESTING = 4

_FROM_A_DIGIT_ON = re.compile(r"\d\w*")
_NUMBER_IN_LETTERS = re.compile(r"\b(?:nan|inf)\b", re.IGNORECASE)
_UNIT_OF_SIZE = re.compile(r"\b[KMGTPE]i?B\b")
_FILTER_NAME = re.compile(r"\b[A-Z]{2,10}-[A-Z]\b")  # Such as HSC-R. Other filters have a digit.
_PARTICULARS = (_NUMBER_IN_LETTERS, _UNIT_OF_SIZE, _FILTER_NAME)

# Butler wraps each error from reading or writing a dataset in these words. It goes on to name the
# dataset's type and its formatter, which do not count, because an outage hits datasets of any type.
_READ_WRAPPER = "Failure from formatter "
_WRITE_WRAPPER = "Failed to serialize dataset "

# The last choice is a half-open interval, such as "[0, 5)".
_INNERMOST_BRACKETS = re.compile(r"\{[^{}]*\}|\[[^\[\]]*\]|\[[-+.,0 ]*\)")
_OPEN_BRACKET = re.compile(r"[{\[]")
_QUOTED = re.compile(r"""(?<!\w)(?:'[^']*'|"[^"]*")""")
# The second choice is a column such as base_CircularApertureFlux_12_0_instFlux, up to its first digit.
_NAME = re.compile(r"([A-Za-z_]{4,})|([A-Za-z]++_[A-Za-z_]{4,}+)0")
_ONE_STRING = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""")
# These are not sentences: '/data/my run', and the filter 'g DECam SDSS c0001'.
_SENTENCE = re.compile(r"(?=[^ /]*+ ).*?[a-z]{3}")
_LIST_OF_ONE_NAME = re.compile(r"\[('\w++')\]")
_MISSING_MODULE = re.compile(r"No module named '[\w.]++")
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


def quoted_sentences(message: str) -> list[str]:
    """Return the sentences that a message quotes, as in ``Caused by OSError('No route')``."""
    return [each[1:-1] for each in _QUOTED.findall(message) if _SENTENCE.match(each)]


def wrapped_message(message: str) -> str:
    """Return the other error's message with which Butler ends its own, if it could not read a file."""
    return message.partition("):")[2].strip() if message.startswith(_READ_WRAPPER) else ""


def signature_of(message: str) -> str:
    """Return the words that a message has in common with those of other quanta that failed alike.

    For example, ``Only 3 objects in {visit: 7}`` gives ``only object in``.
    Cause numbers are derived from this, so a change here renumbers causes.
    """
    if message.startswith(_WRITE_WRAPPER):
        message = _WRITE_WRAPPER
    elif message.startswith(_READ_WRAPPER):
        message = _READ_WRAPPER + wrapped_message(message)
    if len(message) > LONGEST_MESSAGE:
        message = message[:LONGEST_MESSAGE].rpartition(" ")[0]
    # With their numbers and ids made alike, most messages of one cause are worked out only once.
    return _signature_of(_FROM_A_DIGIT_ON.sub("0", message))


def _words_of(text: str) -> Iterator[str]:
    """Yield the words that count, and then those of each sentence in quotes, also within brackets."""
    previous = ""
    for each in _QUOTED.sub(_name_or_placeholder, _without_brackets(text)).lower().split():
        word = each.strip(_PUNCTUATION)
        if _PLAIN_WORD.fullmatch(word) and previous not in _BEFORE_A_HOST:
            yield word.removesuffix("s")  # "1 star" is like "2 stars".
        previous = word
    for sentence in quoted_sentences(text):
        yield from _words_of(sentence)


@functools.lru_cache(maxsize=1024)
def _signature_of(text: str) -> str:
    if " " in text and _ONE_STRING.fullmatch(text):  # Python prints the message of a KeyError in quotes.
        text = text[1:-1].replace("\\'", "'")
    for particular in _PARTICULARS:
        text = particular.sub("0", text)
    text = _LIST_OF_ONE_NAME.sub(r"\1", text)
    text = _MISSING_MODULE.sub(lambda name: name[0].replace(".", "_").replace("0", ""), text)
    # Each word counts once, so that the length of an enumeration does not matter.
    return " ".join(list(dict.fromkeys(_words_of(text)))[:_MOST_WORDS])
