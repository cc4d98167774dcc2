import errno
import os

import pytest

from nearkin.files.atomic import atomic_write


def write(path, then=None):
    with atomic_write(path) as file:
        file.write(b"new")
        if then:
            raise then


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "Disk full")])
def test_a_failure_keeps_the_old_file_and_leaves_no_draft(tmp_path, failure):
    path = tmp_path / "out.csv"
    path.write_bytes(b"old")
    with pytest.raises(type(failure)):
        write(path, failure)
    assert os.listdir(tmp_path) == ["out.csv"]
    assert path.read_bytes() == b"old"


def test_a_private_file_stays_private_and_a_link_stays_a_link(tmp_path):
    path, link = tmp_path / "model", tmp_path / "latest"
    path.touch(0o600)
    link.symlink_to(path)
    write(link)
    assert link.is_symlink()
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o600)


def test_an_error_names_the_file_asked_for(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"nowhere/out\.csv"):
        write(tmp_path / "nowhere" / "out.csv")


def test_a_pipe_is_written_in_place(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    write(tmp_path / "pipe")
    assert os.read(reader, 9) == b"new"
    os.close(reader)
