"""Submitting at a site that makes Kerberos tickets for jobs."""

import threading

import pytest
from support import ads, command, finish, service, until

from lsst.ctrl.bps.htcondor import DeniedError

KERBEROS = """
CREDD.SEC_CREDENTIAL_DIRECTORY_KRB = $(LOCAL_DIR)/../credentials
DAEMON_LIST = $(DAEMON_LIST), CREDD
# In HTCondor 23.9 its port is fixed by default, so only one pool of a machine could have it.
CREDD_ARGS = -f
# These machines cannot fetch a credential.
JOB_TRANSFORM_NAMES = NoTicket
JOB_TRANSFORM_NoTicket @=end
  REQUIREMENTS JobUniverse == 5
  SET SendCredential false
@end
"""


@pytest.fixture
def credentials(tmp_path):
    """The credential daemon's directory."""
    directory = tmp_path / "credentials"
    directory.mkdir(mode=0o700)
    (directory / "CREDMON_COMPLETE").touch()
    return directory


@pytest.mark.parametrize("own_pool", [KERBEROS], indirect=True, ids=["Kerberos"])
def test_a_run_outlives_the_ticket(credentials, own_pool, scenario, tmp_path, monkeypatch):
    ticket, producer = tmp_path / "ticket", tmp_path / "producer"
    producer.write_text(f"#!/bin/sh\ncat - {ticket}\n")
    producer.chmod(0o755)
    monkeypatch.setenv("_CONDOR_SEC_CREDENTIAL_PRODUCER", str(producer))
    until(lambda: "CredD" in command("condor_status", "-any", "-af", "MyType").stdout)
    scenario.add("first", "wait")
    scenario.add("second", after=["first"])
    with pytest.raises(DeniedError, match=r"(?s)credentials could not be stored.*bps restart"):
        scenario.submit()
    assert ads("true") == []

    def credmon():
        while not stop.wait(0.2):
            for stored in credentials.glob("*.cred"):
                stored.with_suffix(".cc").touch()

    stop = threading.Event()
    threading.Thread(target=credmon, daemon=True).start()
    try:
        ticket.write_text("made up")
        assert service.restart(str(scenario.path))[0]
        ticket.unlink()
        assert [path.read_text() for path in credentials.glob("*.cred")] == ["made up"]
        scenario.release("first")
        assert finish(scenario.path) == "SUCCEEDED"
    finally:
        stop.set()
