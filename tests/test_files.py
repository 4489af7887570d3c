"""Replacing a file in one step."""

import os
import stat

import pytest

from lsst.ctrl.bps.htcondor.files import PRIVATE, read_part, replacing, write_bytes


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664, 0o755])
def test_a_file_keeps_its_mode_and_its_links(tmp_path, mode):
    file, link = tmp_path / "file", tmp_path / "link"
    file.write_text("old")
    file.chmod(mode)
    link.symlink_to("file")
    with replacing(link) as stream:
        stream.write("new")
        assert {mode_of(path) for path in tmp_path.iterdir()} == {mode}
    assert (file.read_text(), mode_of(file), link.is_symlink()) == ("new", mode, True)


def test_a_private_file_is_private_whatever_was_there(tmp_path):
    other, file = tmp_path / "other", tmp_path / "file"
    other.write_text("old")
    file.symlink_to("other")
    write_bytes(file, b"secret", PRIVATE)
    assert (file.read_text(), mode_of(file), other.read_text()) == ("secret", PRIVATE, "old")


@pytest.mark.parametrize(
    ("name", "start", "part"),
    [("file", 1, b"bc"), ("file", -2, b"de"), ("file", -9, b"ab"), ("missing", 0, b""), ("pipe", 0, b"")],
)
def test_reading_a_part(tmp_path, name, start, part):
    (tmp_path / "file").write_text("abcde")
    os.mkfifo(tmp_path / "pipe")
    assert read_part(tmp_path / name, start, 2) == part
