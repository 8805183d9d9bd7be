"""A file is replaced whole or not at all, keeps its permissions, and is not replaced unasked if it is the user's."""

import errno
import multiprocessing
import os
import stat
import time

import pytest

from penult.common.errors import InputError
from penult.common.files import replace_file, replacing
from penult.common.outputs import write_output


@pytest.fixture
def path(tmp_path):
    (tmp_path / "table.csv").write_bytes(b"old")
    return tmp_path / "table.csv"


@pytest.mark.parametrize("stop", [OSError, KeyboardInterrupt])
def test_the_old_file_outlasts_an_error(path, stop):
    with pytest.raises(stop), replacing(path) as draft:
        draft.write_bytes(b"half")
        raise stop
    assert path.read_bytes() == b"old" and list(path.parent.iterdir()) == [path]


def rewrite_for_ever(path):
    for number in range(10**6):
        replace_file(path, bytes([number % 256]) * 2**20)


def test_a_kill_leaves_one_whole_file(path):
    writer = multiprocessing.get_context("spawn").Process(target=rewrite_for_ever, args=[path])
    writer.start()
    while path.read_bytes()[0] in (ord("o"), 0) and writer.is_alive():
        time.sleep(0.003)
    writer.kill()
    writer.join()
    content = path.read_bytes()
    assert len(content) == 2**20 and len(set(content)) == 1


@pytest.mark.parametrize("mode", [0o600, 0o660, 0o755])
def test_mode_and_group_are_kept_and_the_draft_is_private(path, mode):
    group = 4242 if os.geteuid() == 0 else os.getgroups()[-1]
    os.chown(path, -1, group)
    path.chmod(mode)
    os.utime(path, (0, 0))
    with replacing(path) as draft:
        draft.write_bytes(b"new")
        assert not draft.stat().st_mode & 0o077
    found = path.stat()
    assert (path.read_bytes(), stat.S_IMODE(found.st_mode), found.st_gid) == (b"new", mode, group) and found.st_mtime


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to a group that it is not in")
def test_a_group_that_cannot_be_kept_does_not_pass_on_its_rights(path, monkeypatch):
    def refuse(*arguments):
        raise PermissionError

    os.chown(path, -1, 4242)
    path.chmod(0o664)
    monkeypatch.setattr(os, "chown", refuse)
    replace_file(path, b"new")
    assert stat.S_IMODE(path.stat().st_mode) == 0o644


def test_a_link_is_written_through(path):
    (link := path.with_name("link.csv")).symlink_to(path)
    replace_file(link, b"new")
    assert link.is_symlink() and path.read_bytes() == b"new"


def test_a_disk_that_cannot_sync_folders(path, monkeypatch):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", fsync)
    replace_file(path, b"new")
    assert path.read_bytes() == b"new"


def test_a_reader_on_windows_is_waited_for(path, monkeypatch):
    in_use, replace = PermissionError(errno.EACCES, "in use"), os.replace
    in_use.winerror, refusals = 32, [in_use] * 2

    def replace_later(*paths):
        if refusals:
            raise refusals.pop()
        replace(*paths)

    monkeypatch.setattr(os, "replace", replace_later)
    replace_file(path, b"new")
    assert path.read_bytes() == b"new"


def test_only_what_penult_wrote_is_replaced_unasked(path):
    with pytest.raises(InputError, match="--overwrite"):
        write_output(path, b"first")
    assert path.read_bytes() == b"old"
    write_output(path, b"first", overwrite=True)
    assert write_output(path, b"second").read_bytes() == b"second"
    path.write_bytes(b"second, with my notes")
    with pytest.raises(InputError, match="changed since"):
        write_output(path, b"third")
    assert write_output(path, b"third", mark=b"second").read_bytes() == b"third"


def test_an_output_is_written_where_no_receipt_can_be_kept(path, monkeypatch):
    monkeypatch.setenv("PENULT_CACHE_DIR", str(path))
    assert write_output(path.with_name("new.csv"), b"new").read_bytes() == b"new"
    with pytest.raises(InputError, match="not a file"):
        write_output(path.parent, b"new", overwrite=True)
