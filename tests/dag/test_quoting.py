"""Quoting, against readers that are not ours. Real jobs are in translate/."""

import os
import re
import subprocess
from importlib import resources

import classad2
from hypothesis import given, settings
from hypothesis import strategies as st

from lsst.ctrl.bps.htcondor import expressions
from lsst.ctrl.bps.htcondor.dag import names, quoting
from lsst.ctrl.bps.htcondor.translate.command.placeholders import Expander

BITS = [*" a$()\\'\"#%;é\t", "$$", "$(X)", "$(DOLLAR)", "$ENV(HOME)", "$$([1])", "DOLLARDOLLAR"]
TEXT = st.lists(st.sampled_from(BITS), max_size=8).map("".join)


def as_htcondor_reads(value):
    """Expand with HTCondor's own macro engine, then split by the manual's rules."""
    import htcondor2

    expanded = htcondor2.Submit({"arguments": value, "X": "expanded"}).expand("arguments")
    inside = expanded[1:-1]
    assert '"' not in inside.replace('""', "")
    words = re.findall(r"(?:[^ \t']|'(?:[^']|'')*')+", inside.replace('""', '"'))
    unquoted = [re.sub(r"'((?:[^']|'')*)'", lambda m: m[1].replace("''", "'"), word) for word in words]
    return [
        re.sub(r"\$\$(\((\w+|\[1\])\))?", lambda m: "$$" if m[2] in (None, "DOLLARDOLLAR") else "?", w)
        for w in unquoted
    ]


@given(st.lists(TEXT, max_size=4))
def test_words_survive(words):
    assert as_htcondor_reads(quoting.words([word] for word in words)) == words


@given(st.lists(TEXT, max_size=4))
def test_a_typed_line_is_cut_into_its_words(words):
    line = " ".join('"' + word.replace('"', '"\'"\'"') + '"' for word in words)
    assert ["".join(pieces) for pieces in Expander(str, {}.get).words(line, {})] == words


@given(TEXT)
def test_strings_in_constraints(text):
    assert classad2.ExprTree(expressions.string(text)).eval() == text


@settings(max_examples=15)
@given(st.lists(TEXT, max_size=6))
def test_script_words(tmp_path_factory, words):
    directory = tmp_path_factory.mktemp("node")
    script = resources.files("lsst.ctrl.bps.htcondor") / "etc" / "node.sh"
    spelled = " ".join(map(quoting.script_word, ["printf", "%s\\n", "first", *words])).split()
    subprocess.run(["/bin/sh", str(script), "pre", "node", *spelled], cwd=directory, check=True)
    assert (directory / "node.pre.out").read_text().split("\n")[1:-1] == words


def test_each_run_of_a_script_keeps_its_own_output(tmp_path):
    script = resources.files("lsst.ctrl.bps.htcondor") / "etc" / "node.sh"
    for word in ("first", "second", "third"):
        subprocess.run(
            ["/bin/sh", str(script), "post", "a", "0", ":printf", f":{word}"], cwd=tmp_path, check=True
        )
    outputs = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert outputs == {"a.post.1.out": "first", "a.post.2.out": "second", "a.post.out": "third"}


@given(
    st.text(max_size=20) | st.sampled_from(["..", "Parent", "wms_a", "wms a", "x" * 300, "a\n"]),
    st.text(max_size=3),
)
def test_names_are_safe_and_distinct(name, more):
    for make in (names.node_name, names.file_name):
        safe = make(name)
        assert re.fullmatch(r"\w[\w.=-]*", safe, re.ASCII)
        assert len(os.fsencode(safe)) < 220
        assert (make(name + more) == safe) == (more == "")
    assert not re.match(r"wms_|(?i:parent|child)$", names.node_name(name))
