"""The manual keeps in step with the product."""

import dataclasses
import re
from pathlib import Path

import pytest
import yaml

from lsst.ctrl.bps import htcondor
from lsst.ctrl.bps.htcondor.cli import advice, causes, usage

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


@pytest.mark.parametrize(
    "record", [causes.Diagnosis, causes.Cause, causes.Example, usage.Usage, usage.Spread, advice.Advice]
)
def test_the_json_keys_are_listed(record):
    listed = set(re.findall(r"`(\w+)`", (DOC / "commands.rst").read_text()))
    assert {field.name for field in dataclasses.fields(record)} - listed == set()
