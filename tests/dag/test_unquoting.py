"""Reading submit files: what our writers spell comes back unchanged."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lsst.ctrl.bps.htcondor import BadInputError
from lsst.ctrl.bps.htcondor.cli.show.shell_command import quoted
from lsst.ctrl.bps.htcondor.dag import quoting, syntax, unquoting
from lsst.ctrl.bps.htcondor.rundir.submitfile import read_job_commands
from lsst.ctrl.bps.htcondor.translate.command.placeholders import EARLIER_STARTS

BITS = [*" a$()\\'\"#%;=é\t\x1b\udce9", "$$", "$(X)", "$(DOLLAR)", "$ENV(HOME)", "$$([1])", "DOLLARDOLLAR"]
TEXT = st.lists(st.sampled_from(BITS), max_size=8).map("".join)
MACROS = {quoting.Macro("$(bps.value0)"): "plain", EARLIER_STARTS: "3"}
WORDS = st.lists(st.lists(TEXT | st.sampled_from(list(MACROS)), max_size=3), max_size=4)


def expand(text, macros=None, unknown=None):
    return unquoting.expand(
        text, macros or {}, "/run/jobs", pytest.fail if unknown is None else unknown.append
    )


@settings(max_examples=300)
@given(WORDS, st.booleans())
def test_words_come_back_from_a_submit_file_and_from_vars(tmp_path_factory, words, through_vars):
    directory = tmp_path_factory.getbasetemp()
    spelled = quoting.words(words)
    commands = {"bps.value0": "another", "Arguments": '"other"' if through_vars else spelled}
    variables = [("bps.value0", "plain"), *([("arguments", spelled)] if through_vars else [])]
    lines = f'VARS job {syntax.variables_text(variables)}\nVARS job2 APPEND arguments="wrong"\n'
    (directory / "a.sub").write_text(syntax.submit_text(commands, "x"), "utf-8", "surrogateescape")
    (directory / "a.dag").write_text(lines, "utf-8", "surrogateescape")

    read = read_job_commands(directory / "a.sub", directory / "a.dag", "job")
    split = unquoting.split_arguments(expand(read["arguments"], read))
    assert [unquoting.at_start(word, 3, pytest.fail) for word in split] == [
        "".join(MACROS.get(piece, piece) for piece in word) for word in words
    ]


@given(TEXT)
def test_a_path_comes_back(text):
    try:
        spelled = quoting.literal(text)
    except BadInputError:
        return
    assert expand(spelled) == text


@settings(max_examples=25)
@given(st.lists(TEXT | st.sampled_from(["*", "`id`", "!x", "~"]), max_size=8))
def test_bash_reads_quoted_words_as_they_were(words):
    line = " ".join(map(quoted, ["printf", "%s\\0", "first", *words]))
    assert line.isprintable()
    printed = subprocess.run(["bash", "-c", line.encode()], capture_output=True, check=True).stdout
    assert printed.decode(errors="surrogateescape").split("\0")[1:-1] == words


@pytest.mark.parametrize(
    "text", ["$(A)/$(b)", "$(none:x y)$(a:z)", "$(DOLLAR)(a) $ $a $(a b) $x(a)", "$$(a) $(c)"]
)
def test_macros_expand_as_in_htcondor(text):
    import htcondor2

    macros = {"a": "1", "b": "<$(a)>", "c": "$(DOLLAR)(a)"}
    assert expand(text, macros) == htcondor2.Submit({"value": text, **macros}).expand("value")


def test_what_only_htcondor_knows_is_reported():
    unknown = []
    assert expand("a$(FULL_HOSTNAME)b$RANDOM_CHOICE(1,2)", unknown=unknown) == "ab"
    assert unquoting.at_start("$$(Memory)", 0, unknown.append) == "$$(Memory)"
    assert unknown == ["$(FULL_HOSTNAME)", "$RANDOM_CHOICE(1,2)", "$$(Memory)"]
    with pytest.raises(BadInputError, match="refer to themselves"):
        expand("$(a)", {"a": "x$(a)"})


def test_the_old_syntaxes():
    assert unquoting.split_arguments('one \\"two\\"  \'three') == ["one", '"two"', "'three"]
    assert unquoting.split_environment("one=1; two=a b;") == ["one=1", "two=a b"]


@pytest.mark.parametrize("value", ['"a "b" c"', '"it\'s"', '"open', '"'])
def test_what_htcondor_would_refuse_is_refused(value):
    with pytest.raises(BadInputError, match="quote"):
        unquoting.split_arguments(value)
