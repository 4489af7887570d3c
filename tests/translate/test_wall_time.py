"""What Slurm is told for each way of writing provisioningMaxWallTime, through bps itself."""

import re

import pytest

from lsst.ctrl.bps.drivers import submitcmd_driver
from lsst.ctrl.bps.htcondor import BadInputError

SUBMIT_YAML = """\
customJob: {{executable: /bin/true, arguments: ""}}
payloadName: pay
submitPath: {directory}/run
provisionResources: true
"""


@pytest.fixture
def prepare(tmp_path, caplog, monkeypatch):
    """Prepare a run with more lines of YAML. Return the time for Slurm, and the warnings about it."""
    monkeypatch.setenv("HOME", str(tmp_path))

    def prepare(lines):
        (tmp_path / "my_config.yaml").write_text(SUBMIT_YAML.format(directory=tmp_path) + lines)
        submitcmd_driver(str(tmp_path / "my_config.yaml"), dry_run=True)
        script = (tmp_path / "run/provisioningJob.bash").read_text()
        warnings = [message for message in caplog.messages if "provisioningMaxWallTime" in message]
        return re.search(r"--maximum-wall-clock (\S+)", script)[1], warnings

    return prepare


def section(written):
    return f"provisioning:\n  provisioningMaxWallTime: {written}  # a comment\n"


@pytest.mark.parametrize(
    "written", ['"10:00:00"', "'30:00'", '"3600"', "1-00:00:00", "2-12", "01:00:00", "45", "UNLIMITED"]
)
def test_a_time_with_one_meaning_is_passed_on_in_silence(prepare, written):
    assert prepare(section(written)) == (written.strip("\"'"), [])


@pytest.mark.parametrize(
    ("written", "number"), [("10:00:00", 36000), ("1:00:00", 3600), ("30:00", 1800), ("0600", 384)]
)
def test_an_unquoted_time_reaches_slurm_as_it_was_written(prepare, written, number):
    time, (warning,) = prepare(section(written))
    assert time == written
    assert f"YAML read it as the number {number}. Slurm gets {written}," in warning


def test_a_bare_number_is_passed_on_with_what_slurm_makes_of_it(prepare):
    time, (warning,) = prepare(section("3600"))
    assert time == "3600"
    assert "Slurm reads as 3600 minutes" in warning
    assert '"3600" or "1:00:00"' in warning


@pytest.mark.parametrize(
    "lines",
    [
        "includeConfigs: [{included}]\n",
        "hours: 10:00:00\n" + section('"{{hours}}"'),
        "hours: &hours 10:00:00\n" + section("*hours"),
        section("36000") + "site: {{unused: {{provisioning: {{provisioningMaxWallTime: 10:00:00}}}}}}\n",
    ],
    ids=["included", "reference", "alias", "two spellings"],
)
def test_a_time_whose_text_is_lost_is_announced(prepare, tmp_path, lines):
    (tmp_path / "included.yaml").write_text(section("10:00:00"))
    time, (warning,) = prepare(lines.format(included=tmp_path / "included.yaml"))
    assert time == "36000"
    assert "Slurm reads as 36000 minutes" in warning
    assert '"36000" or "10:00:00"' in warning


@pytest.mark.parametrize("written", ["1.5", "3600.0", "10:00:00.5", "-5", "yes", "10h", "[1]", "1:2:3:x"])
def test_what_slurm_cannot_read_is_refused(prepare, written):
    with pytest.raises(BadInputError, match="provisioningMaxWallTime must be"):
        prepare(section(written))
