"""A file is written whole or not at all, and a failure names its cause."""

import errno
import os
import resource
from contextlib import contextmanager

import pytest
from pyarrow import fs

import recray
from recray.base.errors import machine_faults
from recray.base.files import Location


@contextmanager
def room_for(size):
    """The system refuses to write more than `size` bytes to a file, as a full disk would."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.fixture(params=["disk", "object store"])
def folder(request, tmp_path):
    if request.param == "disk":
        return Location.of(tmp_path)
    (tmp_path / "bucket").mkdir()
    return Location(fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem()), "bucket")


def test_the_old_file_stays_until_the_new_one_is_whole(folder):
    file = folder / "out.csv"
    file.write("old")
    with pytest.raises(KeyboardInterrupt), file.writing() as stream:
        stream.write(b"half")
        stream.flush()
        assert (file.read(), folder.files()) == (b"old", [file])  # what a kill would leave
        raise KeyboardInterrupt
    assert file.read() == b"old"
    with file.writing() as stream:
        stream.write(b"new")
    assert (file.read(), folder.files()) == (b"new", [file])


def test_a_write_that_finds_no_room_keeps_the_old_file(tmp_path):
    file = Location.of(tmp_path / "config.yaml")
    file.write("old")
    with pytest.raises(recray.RecrayError, match=r"config\.yaml: the file would be larger"), room_for(10):
        file.write("x" * 100)
    assert (file.read(), os.listdir(tmp_path)) == (b"old", ["config.yaml"])


@pytest.mark.parametrize(("code", "cause"), [(errno.ENOSPC, "disk is full"), (errno.EROFS, "disk is read-only")])
def test_a_disk_fault_is_named_whoever_meets_it(tmp_path, code, cause):
    with pytest.raises(recray.RecrayError, match=f"a.csv: the {cause}"), Location.of(tmp_path / "a.csv").writing():
        raise OSError(code, os.strerror(code))
    with pytest.raises(recray.RecrayError, match=f"/spill: the {cause}"), machine_faults():
        raise OSError(code, os.strerror(code), "/spill")


def test_a_file_in_the_place_of_a_folder_is_named(tmp_path):
    (tmp_path / "model").write_text("mine")
    model = Location.of(tmp_path / "model")
    for attempt in (model.require_folder, model.files, lambda: (model / "a/b").write("x")):
        with pytest.raises(recray.InputError, match="model is a file"):
            attempt()
    assert model.read() == b"mine"


def test_replacing_a_file_keeps_its_link_and_its_mode(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to(tmp_path / "real")
    Location.of(tmp_path / "link").write("new")
    assert (tmp_path / "link").is_symlink()
    assert ((tmp_path / "real").read_text(), (tmp_path / "real").stat().st_mode & 0o777) == ("new", 0o600)
