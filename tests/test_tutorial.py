"""The tutorial, typed into a shell as the page has it. It begins with the demo."""

import dataclasses
import os
import re
import subprocess
import sysconfig
import textwrap
from pathlib import Path

import pytest

from lsst.ctrl.bps import WmsStates
from lsst.daf.butler import Butler

PAGE = Path(__file__).parents[1] / "doc/tutorial.rst"
BLOCK = re.compile(r"^\.\. code-block:: (\w+)\n(?:   :caption: (.*)\n)?\n((?:   .*\n|\n)+)", re.MULTILINE)
END = "This command's exit code was"

# What the page leaves out, and what differs from run to run: paths, times, the user and ids.
VARYING = re.compile(r"\w*…|/home/me|\d{8}T\d{6}Z|#\d{10}|daemon|(?<=job )\d\.0|\d\.0\.out")
# Bars need a terminal, and the frames of a traceback depend on Python's version.
NOT_COMPARED = re.compile(r"━|^ *\|  ")


@dataclasses.dataclass
class Step:
    typed: str
    shown: list[str] = dataclasses.field(default_factory=list)


def read_steps():
    """Return what the page has the reader type, and the lines that it shows in answer."""
    steps = []
    for language, file_name, indented in BLOCK.findall(PAGE.read_text()):
        text = textwrap.dedent(indented).strip()
        if file_name:
            steps.append(Step(f"cat > {file_name} << 'EOF'\n{text}\nEOF"))
            continue
        for line in text.splitlines():
            if language == "bash" or line.startswith("$ "):
                steps.append(Step(line.removeprefix("$ ")))
            else:
                steps[-1].shown.append(line)
    return steps


def type_into_a_shell(steps, home, search_path):
    """Return the exit code and the output of each step.

    A shell reads its input a line at a time, so the one that the tutorial starts gets the rest.
    """
    script = "".join(f'{step.typed}\necho "{END} $?"\n' for step in steps)
    printed = subprocess.run(
        ["bash"],
        input=script,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        cwd=home,
        env=os.environ | {"HOME": str(home), "TMPDIR": str(home), "PATH": search_path},
        timeout=1500,
    ).stdout
    return [(int(code), output) for output, code in re.findall(rf"(?s)(.*?){END} (\d+)\n", printed)]


def is_in(output, line):
    """Say whether a line of the page was printed, however it was spaced and wrapped."""
    fixed_parts = VARYING.split(" ".join(line.split()))
    return re.search(r"\S*".join(map(re.escape, fixed_parts)), " ".join(output.split())) is not None


def lines_to_compare(step):
    lines = [line for line in step.shown if not NOT_COMPARED.search(line)]
    if step.typed.startswith("bps-htcondor stats"):  # Its figures are measured.
        return [line for line in lines if not re.search(r"\d|──", line)]
    return lines


@pytest.mark.slow
@pytest.mark.any_version
def test_the_tutorial(tmp_path, daemons, htcondor_version):
    steps = read_steps()
    # The demo and the private pool use the HTCondor that they find on PATH.
    search_path = os.pathsep.join([sysconfig.get_path("scripts"), daemons.search_path()])
    outputs = {}
    for step, (code, output) in zip(steps, type_into_a_shell(steps, tmp_path, search_path), strict=True):
        is_watching_a_failure = "watch" in step.typed and step.shown[0].endswith("is FAILED")
        assert code == (WmsStates.FAILED.value if is_watching_a_failure else 0), f"{step.typed}\n{output}"
        assert [line for line in lines_to_compare(step) if not is_in(output, line)] == [], output
        outputs[step.typed] = output

    demo = outputs["bps-htcondor demo --directory ~/tutorial"]
    assert "Starting a private pool of HTCondor {}.{}.{}".format(*htcondor_version) in demo
    assert "measure_2 ran out of memory with 640 MiB, and succeeded with 1280" in demo
    assert "The total in the Butler is 80200" in demo

    # The restart ran only what had not succeeded, and the result has every detector.
    assert re.search(r"(?m)^measure +4 +7 ", outputs["bps-htcondor stats 1.0"])
    with Butler.from_config(tmp_path / "tutorial/repo") as butler:
        assert butler.get("total", instrument="INSTRU", collections="gain")["value"] == 1.5 * 80200
