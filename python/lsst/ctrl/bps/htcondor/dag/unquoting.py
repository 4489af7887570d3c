"""Reading text as HTCondor does. This undoes `quoting`, and also reads what others have written.

The steps are those that `quoting` lists: `expand`, then `split_arguments` or
`split_environment`, and then `at_start` for each word.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping

from ..errors import BadInputError

VARIABLE_MARK = "\0"
"""Stands before and after the name of a variable that ``$ENV(NAME)`` refers to. No other text can hold it."""

_MACRO = re.compile(r"\$\$|\$(?P<function>[A-Za-z_]*+)\((?P<body>[^()]*+)\)")
_MACRO_NAME = re.compile(r"[\w.+]+", re.ASCII)
_VARIABLE_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_OTHER_FUNCTION = re.compile(r"F[a-z]*|INT|REAL|STRING|SUBSTR|CHOICE|EVAL|RANDOM_\w+|BASENAME|DIRNAME|ENV")
_MACRO_AT_START = re.compile(r"\$\$\((?P<body>[^()]*+)\)")
_EARLIER_STARTS = ("[NumJobStarts?:0]", "[NumJobStarts]", "NumJobStarts")
_DEEPEST_MACRO = 20


def expand(text: str, macros: Mapping[str, str], directory: str, on_unknown: Callable[[str], None]) -> str:
    """Return a value of a submit file without its macros.

    Parameters
    ----------
    text : `str`
        The value.
    macros : `~collections.abc.Mapping` [`str`, `str`]
        All that the submit file defines, with the names in lower case.
    directory : `str`
        Where the job is submitted from.
    on_unknown : `~collections.abc.Callable`
        Is told of each macro whose value only HTCondor knows. Such a macro
        becomes empty text.
    """

    def expanded(value: str, depth: int) -> str:
        if depth > _DEEPEST_MACRO:
            raise BadInputError(f"The macros in {text[:80]!r} refer to themselves.")
        return _MACRO.sub(lambda match: replacement(match, depth), value)

    def replacement(match: re.Match[str], depth: int) -> str:
        function, body = match["function"], match["body"]
        if function is None:  # The schedd expands "$$(...)" later.
            return match[0]
        name, colon, default = body.partition(":")
        if function == "ENV" and _VARIABLE_NAME.fullmatch(body):
            return VARIABLE_MARK + body + VARIABLE_MARK
        if function == "Ff" and body.lower() in macros:
            path = expanded(macros[body.lower()], depth + 1)
            return os.path.normpath(os.path.join(directory, path))
        if function == "" and _MACRO_NAME.fullmatch(name):
            if name.lower() == "dollar":
                return "$"
            if name.lower() in macros or colon:
                return expanded(macros.get(name.lower()) or default, depth + 1)
        elif not _OTHER_FUNCTION.fullmatch(function):
            return match[0]
        on_unknown(match[0])
        return ""

    return expanded(text, 0)


def _split_quoted(value: str) -> list[str]:
    """Cut up a value that is in double quotes, in which single quotes keep a word together."""
    inside = value[1:-1]
    if len(value) < 2 or not value.endswith('"') or '"' in inside.replace('""', ""):
        raise BadInputError("a double quote is neither doubled nor the last character")
    # Every other stretch is between single quotes.
    stretches = inside.replace('""', '"').split("'")
    if len(stretches) % 2 == 0:
        raise BadInputError("a single quote is not closed")

    words: list[list[str]] = [[]]
    for index, stretch in enumerate(stretches):
        if index % 2 == 1:
            words[-1].append(stretch)
        elif not stretch and 0 < index < len(stretches) - 1:  # It is a doubled quote inside quotes.
            words[-1].append("'")
        else:
            for position, text in enumerate(stretch.replace("\t", " ").split(" ")):
                if position > 0:
                    words.append([])
                if text:
                    words[-1].append(text)
    return ["".join(pieces) for pieces in words if pieces]


def split_arguments(value: str) -> list[str]:
    """Return the words of an expanded value of ``arguments``, in either of HTCondor's two syntaxes."""
    if value.startswith('"'):
        return _split_quoted(value)
    return [word for word in value.replace('\\"', '"').replace("\t", " ").split(" ") if word]


def split_environment(value: str) -> list[str]:
    """Return each ``NAME=value`` in an expanded value of ``environment``, in either syntax."""
    if value.startswith('"'):
        return _split_quoted(value)
    return [entry.lstrip() for entry in value.split(";") if entry.strip()]


def at_start(word: str, earlier_starts: int, on_unknown: Callable[[str], None]) -> str:
    """Return a word as the schedd completes it for one try. What needs the machine stays as it is."""

    def replacement(match: re.Match[str]) -> str:
        body = match["body"]
        if body == "DOLLARDOLLAR":
            return "$$"
        if body in _EARLIER_STARTS:
            return str(earlier_starts)
        if body.startswith("bps_unset:"):
            return body.removeprefix("bps_unset:")
        on_unknown(match[0])
        return match[0]

    return _MACRO_AT_START.sub(replacement, word)
