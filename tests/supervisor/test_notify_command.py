"""notifyCommand: its setting, commands that misbehave, and the manual's examples."""

import email.policy
import http.server
import json
import os
import re
import socketserver
import sys
import textwrap
import threading
from pathlib import Path

import psutil
import pytest
from support import until

from lsst.ctrl.bps.htcondor import BadInputError, HTCondorService
from lsst.ctrl.bps.htcondor.supervisor.notices.delivery import run_command
from lsst.ctrl.bps.htcondor.translate.settings.notify_settings import notify_settings

TEXT = "Run é has ended as FAILED.\nCause 123456: KeyError: '7' $(date)"
LINE = json.dumps({"event": "ended", "text": TEXT}).encode() + b"\n"


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ("/bin/echo 'a b' c\\ d '' | > $(date);", ["a b", "c d", "", "|", ">", "$(date);"]),
        (["/bin/echo", "a 'b", 7], ["a 'b", "7"]),
        ("/bin/echo ${HOOK} $HOOK/x $not_set {computeSite}", ["a b", "a b/x", "$not_set", "here"]),
        ("""/bin/echo '{"text": .text}' {text}""", ['{"text": .text}', "{text}"]),
    ],
)
def test_the_words(scenario, monkeypatch, written, words):
    monkeypatch.setenv("HOOK", "a b")
    assert notify_settings(scenario.config(notifyCommand=written)).command == ["/bin/echo", *words]


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"notifyCommand": "no-such-program s3cret"}, "begins with 'no-such-program'"),
        ({"notifyCommand": ["/bin/echo s3cret"]}, "first word must be a program"),
        ({"notifyCommand": "HOOK=s3cret /bin/echo"}, "No shell runs"),
        ({"notifyCommand": __file__}, "first word must be a program"),
        ({"notifyCommand": "/bin/echo 's3cret"}, "no closing quotation"),
        ({"notifyCommand": "/bin/echo s3cret ${NOT_SET}"}, "NOT_SET, which is not set"),
        ({"notifyCommand": True}, "as text or as a list"),
        ({"notifyCommand": {"url": "s3cret"}}, "as text or as a list"),
        ({"notifyCommand": ["/bin/echo", {"Subject": "s3cret"}]}, "Put quotes"),
        ({"notifyStalledAfter": 0}, "notifyStalledAfter"),
    ],
)
def test_a_bad_setting_is_refused_early(scenario, settings, said):
    with pytest.raises(BadInputError, match=said) as caught:
        HTCondorService(scenario.config(**settings)).run_submission_checks()
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize(
    ("script", "problem", "end"),
    [
        ("cat", "", LINE),
        ("echo no; exit 3", "exited with code 3", b"no\n"),
        ("kill -9 $$", "died of signal 9", b""),
        ("(sleep 0.1; echo late) &", "", b"late\n"),
        ("exec yes", "was killed, as it had not ended after 2 s", b"y\n"),
        ("trap '' TERM; sleep 600 & echo $! > child; wait", "was killed, as it had not ended after 2 s", b""),
        ("sleep 600 & echo $! > child", "", b""),
    ],
)
def test_a_command_harms_nothing(tmp_path, script, problem, end):
    found, printed = run_command(["/bin/sh", "-c", script], LINE, os.environ, tmp_path, seconds=2)
    assert (found, printed.endswith(end), len(printed) <= 4096) == (problem, True, True)
    if "child" in script:
        child = int((tmp_path / "child").read_text())
        until(lambda: not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE)


class MailServer(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                self.server.got = b"".join(iter(self.rfile.readline, b".\r\n"))
            self.wfile.write(b"221 bye\r\n" if line.upper().startswith(b"QUIT") else b"250 ok\r\n")


class Chat(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.got = self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.end_headers()


def try_example(number, handler, directory):
    """Run one of the manual's scripts against a server on this machine, and return what that got."""
    manual = (Path(__file__).parents[2] / "doc/notices.rst").read_text()
    script = textwrap.dedent(re.findall(r"code-block:: python\n\n((?:   .*\n|\n)+)", manual)[number])
    with socketserver.TCPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        address = f"127.0.0.1:{server.server_address[1]}"
        words = [sys.executable, "-c", script, "me@example.org", address]
        assert run_command(words, LINE, {"CHAT_WEBHOOK": f"http://{address}/hook"}, directory, 60) == (
            "",
            b"",
        )
        return server.got


def test_the_example_of_mail(tmp_path):
    mail = email.message_from_bytes(try_example(0, MailServer, tmp_path), policy=email.policy.default)
    assert (mail["To"], mail["Subject"]) == ("me@example.org", TEXT.splitlines()[0])
    assert mail.get_content().splitlines() == TEXT.splitlines()


def test_the_example_of_a_webhook(tmp_path):
    assert try_example(1, Chat, tmp_path) == ("/hook", {"text": TEXT})
