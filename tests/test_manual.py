"""The manual keeps in step with the product."""

import json
import re
from pathlib import Path

import pytest
import yaml
from support import DATA, operate

from lsst.ctrl.bps import htcondor
from lsst.ctrl.bps.htcondor import analysis

DOC = Path(__file__).parents[1] / "doc"


def flattened(tree, prefix=""):
    for key, value in tree.items():
        yield from flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


def test_the_table_of_settings_has_the_defaults():
    documented = {}
    for names, default in re.findall(r"\* - (`.*)\n +- (.*)", (DOC / "settings.rst").read_text()):
        if default[0] == "`" or default == "a script":
            value = yaml.safe_load(default.strip("`"))
            documented |= dict.fromkeys(re.findall(r"`(\S+?)`", names), value)
    defaults = flattened(yaml.safe_load(htcondor.HTC_DEFAULTS_URI.read()))
    assert documented == {
        key: "a script" if re.search("[;\n]", str(value)) else value for key, value in defaults
    }


def test_the_public_names_are_listed():
    listed = set(re.findall(r"`(\w+)[`(]", (DOC / "python.rst").read_text()))
    assert set(htcondor.__all__) - listed == set()


def json_keys(value, is_data=False):
    """Yield the keys in a JSON value, except those that are labels or states."""
    if isinstance(value, list):
        for item in value:
            yield from json_keys(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if not is_data:
                yield key
            yield from json_keys(item, is_data=key in ("counts", "labels", "memory_tried", "advice"))


@pytest.mark.parametrize("words", [["why"], ["stats", "--advise"]], ids=lambda words: words[0])
def test_the_json_keys_are_listed(words):
    printed = set(json_keys(json.loads(operate(*words, "--json", DATA / "htcondor/25.14/ended"))))
    listed = set(re.findall(r"`(\w+)`", (DOC / "commands.rst").read_text()))
    assert len(printed) > 15
    assert printed - listed == set()


def test_the_kinds_of_cause_are_listed():
    listed = set(re.findall(r"`(\w+)`", (DOC / "commands.rst").read_text()))
    assert set(analysis.CauseKind) - listed == set()
