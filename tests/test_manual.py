"""The manual keeps in step with the product."""

import ast
import dataclasses
import importlib
import inspect
import json
import re
from pathlib import Path

import click
import pytest
import yaml
from support import DATA, operate

from lsst.ctrl.bps import htcondor
from lsst.ctrl.bps.cli import cmd as bps_commands
from lsst.ctrl.bps.htcondor import analysis, lssthtc
from lsst.ctrl.bps.htcondor.cli.main import main as bps_htcondor

ROOT = Path(__file__).parents[1]
DOC = ROOT / "doc"
PACKAGE = Path(htcondor.__file__).parent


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


def api_entries():
    """Yield the module, the name and the listed members of each entry of the Python reference."""
    entry = r"^\.\. (module|data|auto\w+):: ([\w.]+).*(?:\n +:members:(.*(?:\n +\w.*)*))?"
    for directive, name, members in re.findall(entry, (DOC / "api.rst").read_text(), re.MULTILINE):
        if directive == "module":
            module = importlib.import_module(name)
        else:
            yield module, name, re.findall(r"\w+", members)


def public_functions():
    """Return each function and method of the Python reference, by name."""
    found = {}
    for module, name, members in api_entries():
        value = getattr(module, name)
        found[name] = value
        found |= {f"{name}.{member}": getattr(value, member) for member in members}
    return {name: value for name, value in found.items() if inspect.isroutine(value)}


def section(value, title):
    """Return the lines of a numpydoc section that are not indented, which name its items."""
    parts = re.split(r"^(\w+)\n-{3,}\n", inspect.cleandoc(value.__doc__), flags=re.MULTILINE)
    text = dict(zip(parts[1::2], parts[2::2], strict=True)).get(title, "")
    return re.findall(r"^\S.*", text, re.MULTILINE)


def names_in(value, title):
    return [line.partition(" : ")[0].lstrip("*") for line in section(value, title)]


def test_the_reference_has_the_public_names_and_no_others():
    listed = {htcondor: set(), analysis: set(), lssthtc: set()}
    for module, name, _ in api_entries():
        listed[module].add(name)
    assert listed[analysis] == set(analysis.__all__)
    assert listed[lssthtc] == {*lssthtc.__all__, "_locate_schedds"}
    assert listed[htcondor] == set(htcondor.__all__) - set(lssthtc.__all__)
    assert set(lssthtc.__all__) <= set(htcondor.__all__)


def test_the_reference_has_the_public_methods_and_no_others():
    def own_members(cls):
        return {name for name in vars(cls) if not name.startswith("_")}

    assert {name: set(members) for _, name, members in api_entries() if members} == {
        "HTCondorService": own_members(htcondor.HTCondorService),
        "HTCondorWorkflow": own_members(htcondor.HTCondorWorkflow),
        "HTCDag": {"all_jobs"},
        "LabelCost": {"total", "failed_share"},
        "MemoryModel": own_members(analysis.MemoryModel),
    }


@pytest.mark.parametrize(
    ("cls", "public"),
    [
        (analysis.Run, ["name", "path", "state", "warnings"]),
        (htcondor.HTCDag, ["name", "attrs"]),
        (htcondor.HTCJob, ["name", "label"]),
    ],
)
def test_a_class_that_is_mostly_private_documents_only_its_public_attributes(cls, public):
    assert names_in(cls, "Attributes") == public
    assert all(hasattr(cls, name) for name in public)


@pytest.mark.parametrize(
    ("cls", "private"),
    [
        (analysis.BadMachine, []),
        (analysis.Cause, ["finding", "larger_requests"]),
        (analysis.CauseJob, []),
        (analysis.Diagnosis, ["overruled_ladders"]),
        (analysis.FailedQuantum, []),
        (analysis.JobSummary, []),
        (analysis.LabelUsage, []),
        (analysis.QuantumSummary, []),
        (analysis.Spread, []),
    ],
)
def test_a_result_documents_its_fields(cls, private):
    fields = [field.name for field in dataclasses.fields(cls)]
    assert names_in(cls, "Attributes") == [name for name in fields if name not in private]


@pytest.mark.parametrize("name", public_functions())
def test_a_public_function_documents_its_parameters_and_its_result(name):
    function = public_functions()[name]
    signature = inspect.signature(function)
    assert names_in(function, "Parameters") == [each for each in signature.parameters if each != "self"]
    has_result = signature.return_annotation not in (None, "None")
    assert bool(section(function, "Returns") or section(function, "Yields")) == has_result


def words_in_command_pages():
    return {word for page in DOC.glob("commands/*.rst") for word in re.findall(r"`(\w+)`", page.read_text())}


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
    listed = words_in_command_pages()
    assert len(printed) > 15
    assert printed - listed == set()


def test_the_kinds_of_cause_are_listed():
    listed = words_in_command_pages()
    assert set(analysis.CauseKind) - listed == set()


FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
# A command reaches to the end of its line or its quotation, or to the next program.
COMMAND = re.compile(r"(?<![\w./-])(bps|bps-htcondor) ([a-z-]+)((?:(?! bps)[^`\n|;&])*)")

# The pages and messages also show these programs, whose flags are not ours to check.
OTHER_PROGRAMS = re.compile(
    r"\b(allocateNodes\.py|bps_launch\.sh|pip|scons|unshare|pipetask|butler|pytest|(?:scripts|benchmarks)/\w+)\b"
)
# These build command lines for other programs.
NOT_MESSAGES = {
    "debian_packages.py",
    "final_script.py",
    "launch_commands.py",
    "monitor.py",
    "ordinary_user.py",
    "pipeline.py",
}


def flags_by_command():
    programs = {
        "bps": [value for value in vars(bps_commands).values() if isinstance(value, click.Command)],
        "bps-htcondor": bps_htcondor.commands.values(),
    }
    flags = {}
    for program, commands in programs.items():
        for command in commands:
            names = [name for option in command.params for name in (*option.opts, *option.secondary_opts)]
            flags[program, command.name] = {"--help", *names}
    return flags


def strings_in(path):
    """Yield the strings of a module, with an X for each value in an f-string."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.JoinedStr):
            yield "".join(part.value if isinstance(part, ast.Constant) else "X" for part in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def pages_and_messages():
    """Yield each paragraph of the manual and each string in the code, with the name of its file."""
    for path in [ROOT / "README.md", *DOC.rglob("*.rst")]:
        yield from ((path.name, paragraph) for paragraph in path.read_text().split("\n\n"))
    for path in PACKAGE.rglob("*.py"):
        if path.name not in NOT_MESSAGES:
            yield from ((path.name, text) for text in strings_in(path))


def unknown_flags(text, flags):
    """Return the flags in a text that their command lacks, and those that no command has."""
    unknown = set()
    for program, command, rest in COMMAND.findall(text):
        unknown |= set(FLAG.findall(rest)) - flags.get((program, command), set())
    if not OTHER_PROGRAMS.search(text):
        unknown |= set(FLAG.findall(text)).difference(*flags.values())
    return unknown


@pytest.mark.parametrize(
    ("text", "unknown"),
    [
        ("Run: bps restart --id X, or bps-htcondor tune X --label a --memory 2", set()),
        ("Run: bps restart --id X --global", {"--global"}),
        ("Run `bps-htcondor explain --json`.", {"--json"}),
        ("Add `--everywhere`.", {"--everywhere"}),
    ],
)
def test_the_check_of_flags_finds_wrong_ones(text, unknown):
    assert unknown_flags(text, flags_by_command()) == unknown


def test_pages_and_messages_recommend_only_flags_that_exist():
    flags = flags_by_command()
    texts = list(pages_and_messages())
    assert {"tutorial.rst", "cause_sentences.py"} <= {name for name, text in texts if FLAG.search(text)}
    assert {(name, flag) for name, text in texts for flag in unknown_flags(text, flags)} == set()


def test_every_flag_of_bps_htcondor_is_in_the_manual():
    documented = set(FLAG.findall("".join(path.read_text() for path in DOC.rglob("*.rst"))))
    ours = [flags for (program, _), flags in flags_by_command().items() if program == "bps-htcondor"]
    assert set(FLAG.findall(" ".join(set().union(*ours)))) - documented <= {"--help"}


@pytest.mark.parametrize(("page", "at_least"), [("architecture", 30), ("glossary", 5), ("testing", 5)])
def test_the_files_that_a_page_for_developers_names_exist(page, at_least):
    named = re.findall(r"`(\w[\w/]*(?:\.py|\.rst|/))`", (DOC / f"developers/{page}.rst").read_text())
    assert len(named) > at_least
    assert [name for name in named if not (PACKAGE / name).exists() and not (ROOT / name).exists()] == []


@pytest.mark.parametrize("name", ["README.md", "CHANGELOG.md"])
def test_the_links_outside_the_manual_lead_to_files(name):
    """Sphinx checks only the links between its own pages."""
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", (ROOT / name).read_text())
    assert targets
    assert [target for target in targets if not (ROOT / target).exists()] == []


def test_each_page_begins_with_its_title():
    """Sphinx takes the first heading for the title, and says nothing if the start of a page is lost."""
    title = re.compile(r"(\.\. _[\w-]+:\n\n)?.+\n=+\n")
    assert [page.name for page in DOC.rglob("*.rst") if not title.match(page.read_text())] == []
