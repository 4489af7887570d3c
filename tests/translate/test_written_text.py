"""What becomes of text that YAML reads as a number or a truth value, through bps itself."""

import pytest

from lsst.ctrl.bps.drivers import submitcmd_driver
from lsst.ctrl.bps.htcondor import BadInputError
from lsst.ctrl.bps.htcondor.rundir.submitfile import read_commands
from lsst.ctrl.bps.initialize import init_submission


def submit_yaml(directory, lines):
    """Return the path of a submit YAML that includes some lines."""
    (directory / "site.yaml").write_text(lines)
    (directory / "in.yaml").write_text(
        f"includeConfigs: [site.yaml]\npayloadName: pay\nsubmitPath: {directory}/run\n"
        "customJob: {executable: /bin/true, arguments: ''}\n"
    )
    return str(directory / "in.yaml")


# The lines, a setting, and its value once bps has run our checks.
CASES = [
    ("environment: {UMASK: 0022}", ".environment.UMASK", "0022"),
    ("environment: {DEBUG: no}", ".environment.DEBUG", "no"),
    ("environment: {DEBUG: false}", ".environment.DEBUG", "false"),
    ("environment:\n  EMPTY:", ".environment.EMPTY", ""),
    ("environment: {AT: 2026-01-02T03:04:05}", ".environment.AT", "2026-01-02T03:04:05"),
    ("pipetask: {isr: {environment: {V: 1.10}}}", ".pipetask.isr.environment.V", "1.10"),
    ("environment: {LIMIT: '{time}'}\ntime: 12:30", "time", "12:30"),
    ("environment: {N: '{n:03d}'}\nn: 010", "n", 10),
    ("nodeset: 2026_01", "nodeset", "2026_01"),
    ("nodeset: on", "nodeset", "on"),
    ("lsstVersion: 29.10", "lsstVersion", "29.10"),
    ("accountingGroup: 0123", "accountingGroup", "0123"),
    ("profile: {condor: {+Start: 12:30}}", ".profile.condor.+Start", "12:30"),
    ("profile: {condor: {should_transfer_files: NO}}", ".profile.condor.should_transfer_files", "NO"),
    ("requestMemory: 0512", "requestMemory", 512),
    # YAML reads these as they are meant.
    ("requestWalltime: 10:00:00", "requestWalltime", 36000),
    ("requestMemory: 16_000", "requestMemory", 16000),
    ("profile: {condor: {+WantGlidein: yes}}", ".profile.condor.+WantGlidein", True),
    ("profile: {condor: {allowed_job_duration: 1:00:00}}", ".profile.condor.allowed_job_duration", 3600),
    ("bpsUseShared: no", "bpsUseShared", False),
    ("payload: {ticket: 0123}", "ticket", 83),
    ("nodeset: null", "nodeset", None),
    ("extraRunQuantumOptions: -c a:b={flag}\nflag: true", "flag", True),
]


@pytest.mark.parametrize(("lines", "setting", "meant"), CASES)
def test_a_setting_is_what_was_written(tmp_path, lines, setting, meant):
    value = init_submission(submit_yaml(tmp_path, lines), runWmsSubmissionChecks=True)[setting]
    assert (value, type(value)) == (meant, type(meant))


@pytest.mark.parametrize(
    "line", ["site: {here: !include parts/a.yaml}", "site: !include {here: parts/a.yaml}"]
)
def test_a_file_that_yaml_includes_finds_its_own_beside_the_outer_file(tmp_path, line):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/a.yaml").write_text("includeConfigs: b.yaml")
    (tmp_path / "b.yaml").write_text("nodeset: 010")
    config = init_submission(submit_yaml(tmp_path, line), runWmsSubmissionChecks=True)
    assert config[".site.here.nodeset"] == "010"


def test_submitcmd_runs_no_checks_so_what_is_in_its_job_is_refused(tmp_path):
    submitcmd_driver(submit_yaml(tmp_path, "nodeset: 010\nenvironment: {A: true}"), dry_run=True)
    assert read_commands(tmp_path / "run/submit/customJob.sub")["My.JobNodeset"] == '"010"'
    (tmp_path / "other").mkdir()
    with pytest.raises(BadInputError, match=r"environment\.UMASK: 0022 as 18\. Put it in quotes"):
        submitcmd_driver(submit_yaml(tmp_path / "other", "environment: {UMASK: 0022}"), dry_run=True)


def test_a_saved_configuration_that_is_edited_is_read_afresh(tmp_path):
    lines = "bps_defined: {timestamp: T, textRestoredFor: T}\nnodeset: 010"
    assert init_submission(submit_yaml(tmp_path, lines), runWmsSubmissionChecks=True)["nodeset"] == "010"
