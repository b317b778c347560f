"""Paths that work alike on a local disk and on any `pyarrow.fs` URI. A file is written whole or not at all."""

from __future__ import annotations

import contextlib
import mmap
import os
import posixpath
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import pyarrow as pa
from pyarrow import fs

from recray.base.errors import FileError, InputError, cause_of

MAPPED_FROM = 2**20  # bytes. A map holds a file descriptor, which a small file is not worth.
UNFINISHED = ".recray-part"  # ends the name of a file that is still being written
Content = bytes | bytearray | memoryview | mmap.mmap


def below(folder: str, name: str) -> str:
    """The path or URI of `name` within `folder`. A URI keeps its options."""
    path, mark, options = folder.partition("?") if "://" in folder else (folder, "", "")
    return f"{path.rstrip('/')}/{name}{mark}{options}"


@dataclass(frozen=True)
class Location:
    """A file or folder at `path` on the file system `system`. `folder / name` is a place within a folder."""

    system: fs.FileSystem = field(compare=False)
    path: str

    @staticmethod
    def of(where: str | os.PathLike[str]) -> Location:
        """The place that a local path or a URI, such as `s3://bucket/run`, names."""
        text = os.fspath(where)
        if "://" not in text:
            return Location(fs.LocalFileSystem(), os.path.abspath(os.path.expanduser(text)))
        try:
            system, path = fs.FileSystem.from_uri(text)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"Can't open {text}: {error}") from None
        return Location(system, path.rstrip("/"))

    def __truediv__(self, name: str) -> Location:
        return Location(self.system, posixpath.join(self.path, name))

    def __str__(self) -> str:
        return self.path if self.is_local else f"{self.system.type_name}://{self.path}"

    @property
    def name(self) -> str:
        """The last part of the path."""
        return posixpath.basename(self.path)

    @property
    def is_local(self) -> bool:
        """Whether this is on a disk of this machine, a mounted one included."""
        return self.system.type_name == "local"

    def info(self) -> fs.FileInfo:
        """The type, size and time of the last change."""
        with self._naming_faults("read"):
            return self.system.get_file_info(self.path)

    def exists(self) -> bool:
        """Whether a file or folder is here."""
        return bool(self.info().type != fs.FileType.NotFound)

    def require_folder(self) -> None:
        """Refuses a place that can't be a folder, because it or a folder above it is a file."""
        if not self.is_local:  # object stores have no folders
            return
        for place in (Path(self.path), *Path(self.path).parents):
            if os.path.isfile(place):
                raise FileError(f"{place} is a file, where recray needs a folder. Move it, or choose another place.")

    def files(self, recursive: bool = False) -> list[Location]:
        """The whole files in this folder, and in those below it if `recursive`, sorted. None if it is missing."""
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        with self._naming_faults("list"):
            try:
                found = self.system.get_file_info(selector)
            except FileNotFoundError:  # another process deleted a folder while it was being listed
                return self.files(recursive)
        paths = sorted(info.path for info in found if info.is_file and not info.path.endswith(UNFINISHED))
        return [Location(self.system, path) for path in paths]

    def open(self) -> pa.NativeFile:
        """The file, for reading. A missing one raises `FileNotFoundError`."""
        with self._naming_faults("read"):
            return self.system.open_input_file(self.path)

    def read(self) -> bytes:
        """The file's content."""
        with self.open() as stream, self._naming_faults("read"):
            return bytes(stream.read())

    def map(self) -> Content:
        """The file's content, writable. A large local file is mapped, so processes share what they don't change."""
        with self.open() as stream, self._naming_faults("read"):
            if self.is_local and stream.size() >= MAPPED_FROM:
                with open(self.path, "rb") as file:
                    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
            content = bytearray(stream.size())
            if content:
                stream.readinto(content)
            return content

    @contextlib.contextmanager
    def writing(self) -> Iterator[IO[bytes]]:
        """A stream whose content becomes this file when the block ends. After an error or a kill, the old one stays."""
        with self._naming_faults("write"), _replacing(self.path) if self.is_local else self._uploading() as stream:
            yield stream

    create = writing

    def write(self, content: Content | str) -> None:
        """Makes `content` this file, whole or not at all. Text is written as UTF-8."""
        data = content.encode() if isinstance(content, str) else content
        if self.is_local:
            with self.writing() as stream:
                stream.write(data)
            return
        # An object appears only when its upload is complete.
        with self._naming_faults("write"), self.system.open_output_stream(self.path, compression=None) as upload:
            upload.write(data)

    def delete(self) -> None:
        """Removes the file, or the folder with all that it holds. A missing one is no error."""
        with contextlib.suppress(FileNotFoundError), self._naming_faults("delete"):
            if self.info().type == fs.FileType.Directory:
                self.system.delete_dir(self.path)
            else:
                self.system.delete_file(self.path)

    @contextlib.contextmanager
    def _uploading(self) -> Iterator[IO[bytes]]:
        """Gathers the content on the local disk, since Arrow completes an upload even after an error."""
        with tempfile.TemporaryDirectory() as scratch:
            gathered = Location.of(scratch) / "content"
            with open(gathered.path, "wb") as stream:
                yield stream
            self.write(gathered.map())

    @contextlib.contextmanager
    def _naming_faults(self, verb: str) -> Iterator[None]:
        try:
            yield
        except FileError:
            raise
        except OSError as error:
            if isinstance(error, FileNotFoundError) and verb != "write":
                raise
            folder = self if verb == "list" else Location(self.system, posixpath.dirname(self.path))
            folder.require_folder()
            raise FileError(f"Can't {verb} {self}: {cause_of(error)}.") from None


@contextlib.contextmanager
def _replacing(path: str) -> Iterator[IO[bytes]]:
    """Writes beside the local file `path`, and then renames."""
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device must not be replaced
        with open(path, "wb") as stream:
            yield stream
        return
    target = Path(os.path.realpath(path))  # a link stays a link
    target.parent.mkdir(parents=True, exist_ok=True)
    unfinished = target.with_name(f".{uuid.uuid4().hex}{UNFINISHED}")
    try:
        with open(unfinished, "xb") as stream:
            replaces = target.exists()
            if replaces:
                with contextlib.suppress(OSError):  # some mounts have no modes
                    shutil.copymode(target, unfinished)
            yield stream
            if replaces:  # the old content goes only when the new one is on the disk
                stream.flush()
                os.fsync(stream.fileno())
        os.replace(unfinished, target)
    finally:
        with contextlib.suppress(OSError):
            unfinished.unlink()
