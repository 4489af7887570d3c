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
    "written",
    [
        '"10:00:00"',
        "'30:00'",
        "2-12",
        "UNLIMITED",
        "10:00:00",
        "1:00:00",
        "30:00",
        "0600",
        "3600",
        "600",
        "45",
    ],
)
def test_a_time_reaches_slurm_as_it_was_written(prepare, written):
    assert prepare(section(written)) == (written.strip("\"'"), [])


@pytest.mark.parametrize("written", ["1:00:00", "3600"])
@pytest.mark.parametrize(
    "lines",
    [
        "includeConfigs: [DIRECTORY/included.yaml]\n",
        "includeConfigs: [other.yaml, included.yaml]\n",
        "includeConfigs: ${HOME}/other.yaml\n" + section("TIME"),
        "provisioning: {includeConfigs: inner.yaml}\n",
        "provisioning: !include inner.yaml\n",
        "hours: TIME\nlong: '{.hours}'\n" + section('"{long}"'),
        "hours: &hours TIME\n" + section("*hours"),
        "usual: &usual {provisioningMaxWallTime: TIME}\nprovisioning: {<<: *usual}\n",
        section("TIME") + "site: {unused: {provisioning: {provisioningMaxWallTime: 60:00}}}\n",
    ],
)
def test_the_text_is_found_wherever_it_was_written(prepare, tmp_path, lines, written):
    (tmp_path / "included.yaml").write_text(section(written))
    (tmp_path / "inner.yaml").write_text(f"provisioningMaxWallTime: {written}")
    (tmp_path / "other.yaml").write_text(section("60:00"))
    assert prepare(lines.replace("TIME", written).replace("DIRECTORY", str(tmp_path))) == (written, [])


@pytest.mark.parametrize("written", [36000, "{hours}"])
def test_a_doubtful_number_from_a_program_is_refused(scenario, written):
    scenario.add("job")
    with pytest.raises(BadInputError, match='"36000" or "10:00:00"'):
        scenario.prepare(
            provisionResources=True, provisioning={"provisioningMaxWallTime": written}, hours=36000
        )


def test_the_number_of_cm_service_is_passed_on_from_a_program_too(scenario, caplog):
    scenario.add("job")
    provisioning = {"provisioningMaxWallTime": 3600, "provisioningScriptConfig": ""}
    scenario.prepare(provisionResources=True, provisioning=provisioning)
    assert "--maximum-wall-clock 3600 " in (scenario.path / "provisioningJob.bash").read_text()
    assert "Slurm reads as 3600 minutes" in caplog.text


@pytest.mark.parametrize("written", ["1.5", "3600.0", "10:00:00.5", "-5", "yes", "10h", "[1]", "1:2:3:x"])
def test_what_slurm_cannot_read_is_refused(prepare, written):
    with pytest.raises(BadInputError, match="provisioningMaxWallTime must be"):
        prepare(section(written))


def test_braces_in_the_extra_options_are_never_dropped(prepare, tmp_path):
    lines = section('"1:00"') + "  provisioningExtraOptions: --exclude "
    prepare(lines + "n{1,2} {{text}} {payloadName}")
    assert "--exclude n{1,2} {text} pay s3df" in (tmp_path / "run/provisioningJob.bash").read_text()
    (tmp_path / "run").rename(tmp_path / "first")
    with pytest.raises(BadInputError, match=r"\{typo\} in provisioningExtraOptions has no value"):
        prepare(lines + "{typo}")
