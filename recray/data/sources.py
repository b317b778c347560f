"""Files, folders, globs and archives, as one list of parts."""

from __future__ import annotations

import gzip
import hashlib
import io
import posixpath
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import IO, Any

from pyarrow import fs

from recray.base.errors import InputError
from recray.base.files import Location

MAX_BYTES = 8 * 2**30  # of one file, unpacked
_NOT_DATA = re.compile(
    r"(^|/)([._]|~\$|readme|licen[cs]e)[^/]*$|(^|/)(__macosx|\.[^/]+)/|\.(md|pdf|crc|html|ya?ml|py)$"
)


@dataclass(frozen=True)
class Part:
    file: Location
    member: str | None = None  # within a zip archive

    def __str__(self) -> str:
        return f"{self.file}:{self.member}" if self.member else str(self.file)

    @property
    def name(self) -> str:
        return posixpath.basename(self.member or self.file.name).lower().removesuffix(".gz")

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        try:
            with self.file.open() as stream:
                if not self.member:
                    yield stream
                    return
                with zipfile.ZipFile(stream) as archive, archive.open(self.member) as member:
                    self._check(archive.getinfo(self.member).file_size)
                    yield member
        except (OSError, EOFError, zlib.error, zipfile.BadZipFile, RuntimeError) as error:
            raise InputError(f"Can't read {self}: {error}") from None

    def _check(self, size: int) -> None:
        if size > MAX_BYTES:
            raise InputError(f"{self} is over the limit of {MAX_BYTES / 2**30:g} GiB a file. Split it, or use Parquet.")

    def read(self) -> bytes:
        self._check(self.file.info().size or 0)
        with self._open() as stream:
            content = bytes(stream.read())
            if content.startswith(b"\x1f\x8b"):
                packed, unpacked = gzip.GzipFile(fileobj=io.BytesIO(content)), io.BytesIO()
                while chunk := packed.read(2**24):
                    self._check(unpacked.tell() + unpacked.write(chunk))
                content = unpacked.getvalue()
        return content

    def digest(self) -> str:
        self._check(self.file.info().size or 0)
        content = hashlib.sha256(posixpath.splitext(self.name)[1].encode())
        with self._open() as stream:
            while chunk := stream.read(2**22):
                content.update(chunk)
        return content.hexdigest()


def _matches(text: str) -> list[Location]:
    where = Location.of(text)
    if where.info().type == fs.FileType.File:
        return [where]
    steps = where.path.split("/")
    wild = next((at for at, step in enumerate(steps) if re.search(r"[*?\[]", step)), None)
    if where.exists() or wild is None:
        root, found = where, where.files(recursive=True)
    else:
        root = Location(where.system, "/".join(steps[:wild]) or "/")
        found = [
            file
            for file in root.files(recursive=wild < len(steps) - 1)
            if fnmatchcase(file.path, where.path.replace("**/", "*"))
            and ("**" in text or file.path.count("/") == len(steps) - 1)
        ]
    return [file for file in found if not _NOT_DATA.search(file.path[len(root.path) :].lower())]


def _natural(part: Part) -> list[Any]:
    """So that part-2 comes before part-10, since file order may be time order."""
    return [int(piece) if at % 2 else piece for at, piece in enumerate(re.split(r"(\d+)", str(part)))]


def expand(source: str | list[str], key: str) -> list[Part]:
    parts = []
    for text in [source] if isinstance(source, str) else source:
        found = []
        try:
            for file in _matches(text):
                if file.name.lower().endswith(".zip"):
                    names = zipfile.ZipFile(file.open()).namelist()
                    found += [Part(file, n) for n in names if not n.endswith("/") and not _NOT_DATA.search(n.lower())]
                else:
                    found.append(Part(file))
        except (OSError, zipfile.BadZipFile) as error:
            raise InputError(f"{key}: can't read {text}: {error}") from None
        if not found:
            raise InputError(f"{key}: found no file at {text}")
        parts += sorted(found, key=_natural)
    return parts
