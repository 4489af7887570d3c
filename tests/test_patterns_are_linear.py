"""No regular expression takes more than linear time, whatever the text.

Python's engine cannot count its steps. So PCRE2, which backtracks in the same
way and can report each step, runs each pattern on texts that repeat the
pattern's own parts.
"""

import ast
import importlib
import itertools
import random
import re
from pathlib import Path

import pcre2
import pytest

from lsst.ctrl.bps import htcondor

pytestmark = pytest.mark.any_version

PACKAGE = Path(htcondor.__file__).parent
FOLDERS = ["analysis", "cli", "control", "dag", "edits", "lookup", "manage", "pool", "rundir", "translate"]
CHECKED = [*(f"{folder}/**/[a-z]*.py" for folder in FOLDERS), "expressions.py", "text.py"]
METHODS = {"match", "fullmatch", "search", "sub", "subn", "split", "findall", "finditer"}
FLAGS = {re.I: pcre2.I, re.M: pcre2.M, re.S: pcre2.S, re.X: pcre2.X}
PCRE2_AUTO_CALLOUT = 4  # This compile option of PCRE2's has no name in the bindings.
ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "0": "\0", "x1b": "\x1b"}
TOKEN = re.compile(
    r"""
      \[ \^? (?P<members> (?:\\.|[^]])+ ) \]
    | (?P<text> (?: \\[\Wnrt0x] | [^\\[(){|?*+.^$] )+ )
    | \( \? (?: P<\w+> | <?[:=!>] | \w+\) ) | \{ [\d,]+ \} | \\?.  # All else is syntax.
    """,
    re.VERBOSE,
)


def fragments(pattern):
    """Return the runs of plain text in a pattern, and the members of each class of characters."""
    source = pattern.pattern
    if pattern.flags & re.VERBOSE:
        source = re.sub(r"(\\.)|\s|#.*", r"\1", source)
    found = set()
    for token in TOKEN.finditer(source):
        text = token["text"] or re.sub(r"\\[dswDSW]|[^\\]-[^\\]", "", token["members"] or "")
        found.add(re.sub(r"\\(x1b|.)", lambda match: ESCAPES.get(match[1], match[1]), text))
    return found - {""}


def count_steps(pattern, method, text):
    """Return the items tried plus the characters passed, after checking that Python finds the same."""
    places = [0]

    def note_place(callout):
        places.append(callout.span()[1])
        return pcre2.CalloutReturn.PASS

    flags = sum(theirs for ours, theirs in FLAGS.items() if pattern.flags & ours)
    flags |= pcre2.ASCII | pcre2.NOOPT | PCRE2_AUTO_CALLOUT
    twin = pcre2.compile(
        pattern.pattern.encode(errors="surrogateescape"), flags, jit=False, callout=note_place
    )
    if method in ("match", "fullmatch"):
        assert bool(getattr(twin, method)(text.encode())) == bool(getattr(pattern, method)(text))
    else:
        found = [match[0].decode() for match in twin.finditer(text.encode()) if match[0]]
        assert found == [match[0] for match in pattern.finditer(text) if match[0]]
    return sum(1 + max(0, after - before) for before, after in itertools.pairwise(places))


def slow_text(pattern, method):
    """Return a text on which the steps grow faster than its length, or `None` if none is found."""
    own = sorted(fragments(pattern))
    pieces = [*own, "a", "1", " "]
    chance = random.Random(12)
    # First each piece, repeated after each opening. Then some mixtures.
    trials = [(start, piece, "\1") for start in ["", *own] for piece in pieces]
    for _ in range(60):
        start, first, second, last = chance.choices(["", *pieces], k=4)
        trials.append((start, first + second, last))
    for start, repeated, last in trials:
        steps = [count_steps(pattern, method, start + repeated * count + last) for count in (3, 6, 9, 12)]
        gains = [after - before for before, after in itertools.pairwise(steps)]
        if 0 < gains[0] < gains[1] < gains[2]:
            return start + repeated * 3 + last
    return None


def uses_of_patterns():
    """Yield each call with a pattern, whether that is a module's constant or written in the call."""
    for path in sorted(path for glob in CHECKED for path in PACKAGE.glob(glob)):
        name = ".".join(path.relative_to(PACKAGE).with_suffix("").parts)
        constants = vars(importlib.import_module(f"{htcondor.__name__}.{name}"))
        for call in ast.walk(ast.parse(path.read_text())):
            if not isinstance(call, ast.Call) or getattr(call.func, "attr", None) not in METHODS:
                continue
            owner = ast.unparse(call.func.value)
            if owner == "re":
                text = ast.literal_eval(call.args[0])
                pattern = re.compile(text.decode() if isinstance(text, bytes) else text)
            else:
                pattern = constants.get(owner)
            if isinstance(pattern, re.Pattern):
                if isinstance(pattern.pattern, bytes):
                    pattern = re.compile(pattern.pattern.decode(), pattern.flags | re.ASCII)
                yield pytest.param(pattern, call.func.attr, id=f"{name}.{owner}.{call.func.attr}")


@pytest.mark.parametrize(("pattern", "method"), list(uses_of_patterns()))
def test_the_steps_grow_no_faster_than_the_text(pattern, method):
    assert slow_text(pattern, method) is None


@pytest.mark.parametrize(
    ("pattern", "method"),
    [
        (r"\d+\.?\d*", "fullmatch"),
        (r"<ENV:[^>]*>", "sub"),
        (r"(a+)+b", "match"),
        (r"\s+$", "search"),
        (r"<ENV:[^>]*+>", "sub"),
    ],
)
def test_a_slow_pattern_is_noticed(pattern, method):
    assert slow_text(re.compile(pattern), method)


def test_the_patterns_are_found():
    assert len(list(uses_of_patterns())) > 30
