"""Paths that work alike on a local disk and on any `pyarrow.fs` URI."""

from __future__ import annotations

import contextlib
import os
import posixpath
from dataclasses import dataclass, field

import pyarrow as pa
from pyarrow import fs

from recray.base.errors import InputError


def below(folder: str, name: str) -> str:
    """A path or URI within `folder`. A URI keeps its options."""
    path, mark, options = folder.partition("?") if "://" in folder else (folder, "", "")
    return f"{path.rstrip('/')}/{name}{mark}{options}"


@dataclass(frozen=True)
class Location:
    system: fs.FileSystem = field(compare=False)
    path: str

    @staticmethod
    def of(where: str | os.PathLike[str]) -> Location:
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
        return posixpath.basename(self.path)

    @property
    def is_local(self) -> bool:
        return self.system.type_name == "local"

    def info(self) -> fs.FileInfo:
        return self.system.get_file_info(self.path)

    def exists(self) -> bool:
        return bool(self.info().type != fs.FileType.NotFound)

    def files(self, recursive: bool = False) -> list[Location]:
        """The files in this folder, sorted. None if it is missing."""
        found = self.system.get_file_info(fs.FileSelector(self.path, allow_not_found=True, recursive=recursive))
        return [Location(self.system, path) for path in sorted(info.path for info in found if info.is_file)]

    def open(self) -> pa.NativeFile:
        return self.system.open_input_file(self.path)

    def read(self) -> bytes:
        with self.open() as stream:
            return bytes(stream.read())

    def create(self) -> pa.NativeFile:
        if self.is_local:  # object stores have no folders to make
            self.system.create_dir(posixpath.dirname(self.path))
        return self.system.open_output_stream(self.path, compression=None)

    def write(self, content: bytes | str) -> None:
        with self.create() as stream:
            stream.write(content.encode() if isinstance(content, str) else content)

    def delete(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            if self.info().type == fs.FileType.Directory:
                self.system.delete_dir(self.path)
            else:
                self.system.delete_file(self.path)
