"""No regular expression takes more than linear time, whatever the text.

Python's engine cannot count its steps. So the small one here, which backtracks
in the same way, runs each pattern on texts that repeat the pattern's own parts.
"""

import ast
import importlib
import itertools
import random
import re
from pathlib import Path
from re import _parser

import pytest

from lsst.ctrl.bps import htcondor

PACKAGE = Path(htcondor.__file__).parent
FOLDERS = ["analysis", "cli", "control", "dag", "edits", "lookup", "manage", "pool", "rundir", "translate"]
CHECKED = [*(f"{folder}/**/[a-z]*.py" for folder in FOLDERS), "expressions.py", "text.py"]
METHODS = {"match", "fullmatch", "search", "sub", "subn", "split", "findall", "finditer"}
CATEGORIES = {
    "DIGIT": r"\d",
    "SPACE": r"\s",
    "WORD": r"\w",
    "NOT_DIGIT": r"\D",
    "NOT_SPACE": r"\S",
    "NOT_WORD": r"\W",
}
POSITIONS = {"BEGINNING": "^", "BEGINNING_STRING": r"\A", "END": "$", "END_STRING": r"\Z", "BOUNDARY": r"\b"}


class Engine:
    """Matches a pattern against one text, and counts the steps."""

    def __init__(self, pattern, text):
        self.text, self.flags, self.steps = text, pattern.flags, 0

    def is_in(self, character, kind, value):
        """Say whether a character fits a part of a pattern that takes just one."""
        match kind.name:
            case "LITERAL" if self.flags & re.IGNORECASE:
                return character.lower() == chr(value).lower()
            case "LITERAL":
                return character == chr(value)
            case "NOT_LITERAL":
                return character != chr(value)
            case "ANY":
                return character != "\n" or bool(self.flags & re.DOTALL)
            case "RANGE":
                return value[0] <= ord(character) <= value[1]
            case "CATEGORY":
                return bool(re.match(CATEGORIES[value.name.removeprefix("CATEGORY_")], character))
            case "IN" if value[0][0].name == "NEGATE":
                return not any(self.is_in(character, *item) for item in value[1:])
            case "IN":
                return any(self.is_in(character, *item) for item in value)
        raise NotImplementedError(kind)

    def repeats(self, least, most, parts, at, is_greedy):
        if least <= 0 and not is_greedy:
            yield at
        if most > 0:
            for end in self.ends(parts, at):
                if end > at or least > 0:
                    yield from self.repeats(least - 1, most - 1, parts, end, is_greedy)
        if least <= 0 and is_greedy:
            yield at

    def ends_of_part(self, kind, value, at):
        self.steps += 1
        match kind.name:
            case "SUBPATTERN":
                yield from self.ends(value[-1], at)
            case "BRANCH":
                for parts in value[1]:
                    yield from self.ends(parts, at)
            case "MAX_REPEAT" | "MIN_REPEAT":
                yield from self.repeats(*value, at, is_greedy=kind.name == "MAX_REPEAT")
            case "POSSESSIVE_REPEAT":
                yield from itertools.islice(self.repeats(*value, at, is_greedy=True), 1)
            case "ASSERT" | "ASSERT_NOT":
                direction, parts = value
                start = at if direction > 0 else at - parts.getwidth()[0]
                is_found = start >= 0 and next(self.ends(parts, start), None) is not None
                if is_found == (kind.name == "ASSERT"):
                    yield at
            case "AT":
                if re.compile(POSITIONS[value.name.removeprefix("AT_")], self.flags).match(self.text, at):
                    yield at
            case _:
                if at < len(self.text) and self.is_in(self.text[at], kind, value):
                    yield at + 1

    def ends(self, parts, at, index=0):
        """Yield each place at which the parts can end, in the order in which Python tries them."""
        if index == len(parts):
            yield at
            return
        for end in self.ends_of_part(*parts[index], at):
            yield from self.ends(parts, end, index + 1)


def count_steps(pattern, tree, method, text):
    """Return the steps of a call, after checking that Python finds the same."""
    engine = Engine(pattern, text)
    if method in ("match", "fullmatch"):
        is_found = any(method == "match" or end == len(text) for end in engine.ends(tree, 0))
        assert is_found == bool(getattr(pattern, method)(text))
        return engine.steps
    spans = []
    at = 0
    while at <= len(text):
        end = next(engine.ends(tree, at), at)
        if end > at:
            spans.append((at, end))
        at = max(end, at + 1)
    assert spans == [match.span() for match in pattern.finditer(text) if match[0]]
    return engine.steps


def fragments(node):
    """Yield the runs of plain text in a parsed pattern."""
    if not isinstance(node, _parser.SubPattern | list | tuple):
        return
    run = ""
    for item in node:
        if isinstance(item, tuple) and item and item[0] is _parser.LITERAL:
            run += chr(item[1])
        else:
            yield run
            run = ""
            yield from fragments(item)
    yield run


def slow_text(pattern, method):
    """Return a text on which the steps grow faster than its length, or `None` if none is found."""
    tree = _parser.parse(pattern.pattern, pattern.flags)
    own = sorted(set(fragments(tree)) - {""})
    pieces = [*own, "a", "1", " "]
    chance = random.Random(12)
    # First each piece, repeated after each opening. Then some mixtures.
    trials = [(start, piece, "\1") for start in ["", *own] for piece in pieces]
    for _ in range(60):
        start, first, second, last = chance.choices(["", *pieces], k=4)
        trials.append((start, first + second, last))
    for start, repeated, last in trials:
        steps = [
            count_steps(pattern, tree, method, start + repeated * count + last) for count in (3, 6, 9, 12)
        ]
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
    [(r"\d+\.?\d*", "fullmatch"), (r"<ENV:[^>]*>", "sub"), (r"(a+)+b", "match"), (r"\s+$", "search")],
)
def test_a_slow_pattern_is_noticed(pattern, method):
    assert slow_text(re.compile(pattern), method)


def test_the_patterns_are_found():
    assert len(list(uses_of_patterns())) > 30
