"""Files, folders, globs and archives, as one list of parts."""

from __future__ import annotations

import bz2
import gzip
import hashlib
import io
import lzma
import posixpath
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

from pyarrow import fs

from recray.base.errors import InputError
from recray.base.files import Location

MAX_BYTES = 8 * 2**30  # of one file, unpacked
_CHUNK_BYTES = 2**26
_PACKINGS: dict[bytes, Callable[[IO[bytes]], Any]] = {  # by their first bytes
    b"\x1f\x8b": gzip.open,
    b"BZh91AY": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_NOT_DATA = re.compile(
    r"(^|/)([._]|~\$|readme|licen[cs]e)[^/]*$|(^|/)(__macosx|\.[^/]+)/|\.(md|pdf|crc|html|ya?ml|py|png|jpe?g)$"
)
_RUN_HEADER = b"# Written by recray"
_STORED = re.compile(r"\d{19}-[0-9a-f]{8}\.")  # how the name of every file of a model or a stage starts


@dataclass(frozen=True)
class Part:
    """A `file`, or one `member` of it if it is a zip archive."""

    file: Location
    member: str | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.member}" if self.member else str(self.file)

    @property
    def name(self) -> str:
        """In lower case, with no folder and no ending for its compression."""
        return re.sub(r"\.(gz|bz2|xz)$", "", posixpath.basename(self.member or self.file.name).lower())

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        self._check(self.file.info().size or 0)
        try:
            with self.file.open() as stream:
                if not self.member:
                    yield stream
                    return
                with zipfile.ZipFile(stream) as archive, archive.open(self.member) as member:
                    self._check(archive.getinfo(self.member).file_size)
                    yield member
        except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError) as error:
            raise InputError(f"Can't read {self}: {error}") from None

    def _check(self, size: float) -> None:
        if size > MAX_BYTES:
            raise InputError(
                f"{self} holds about {size / 2**30:.1f} GiB, over the limit of {MAX_BYTES / 2**30:g} GiB a file. "
                "Split it, or use Parquet."
            )

    def _unpacked(self, content: bytes, opener: Callable[[IO[bytes]], Any]) -> bytes:
        """These formats don't record a large size, so it is projected from the share that has been unpacked."""
        packed, unpacked = io.BytesIO(content), io.BytesIO()
        with opener(packed) as stream:
            while chunk := stream.read(_CHUNK_BYTES):
                unpacked.write(chunk)
                self._check(unpacked.tell() * len(content) / packed.tell())
        return unpacked.getvalue()

    def read(self) -> bytes:
        """The content, unpacked."""
        with self._open() as stream:
            content = bytes(stream.read())
            opener = next((opener for start, opener in _PACKINGS.items() if content.startswith(start)), None)
            return self._unpacked(content, opener) if opener else content

    def digest(self) -> str:
        """A hash of the content as it is stored, and of the name's ending."""
        content = hashlib.sha256(posixpath.splitext(self.name)[1].encode())
        with self._open() as stream:
            while chunk := stream.read(2**22):
                content.update(chunk)
        return content.hexdigest()


def _is_run_file(file: Location) -> bool:
    with file.open() as stream:
        return bool(stream.read(len(_RUN_HEADER)) == _RUN_HEADER)


def _without_results(root: Location, files: list[Location]) -> list[Location]:
    """Leaves out what recray wrote below `root`: runs, studies, models and stores."""
    folders, singles = set(), set()
    for file in files:
        folder = posixpath.dirname(file.path)
        if _STORED.match(file.name):
            singles.add(file.path)
            store, stages, _ = file.path.rpartition("/stages/")
            if stages:
                folders.add(store)
        elif file.name == "config.yaml" and _is_run_file(file):
            folders.add(folder)
            singles |= {f"{folder}/metrics.json", f"{folder}/trials.csv"}
        elif file.name == "table.md":  # a comparison's
            singles.add(f"{folder}/table.csv")
    inside = tuple(f"{folder}/" for folder in folders if len(folder) > len(root.path))  # `root` may hold data too
    return [file for file in files if file.path not in singles and not file.path.startswith(inside)]


def _matches(text: str) -> list[Location]:
    where = Location.of(text)
    if where.info().type == fs.FileType.File:
        return [where]
    fixed = re.match(r"([^*?\[]*)/([^/]*[*?\[].*)", where.path)
    if where.exists() or not fixed:
        root, found = where, _without_results(where, where.files(recursive=True))
    else:
        from fsspec.utils import glob_translate

        root, wanted = Location(where.system, fixed[1] or "/"), fixed[2]
        pattern = re.compile(re.escape(f"{fixed[1]}/") + glob_translate(re.sub(r"\*\*(?=[^/])", "**/*", wanted)))
        files = _without_results(root, root.files(recursive="/" in wanted or "**" in wanted))
        found = [file for file in files if pattern.match(file.path)]
    return [file for file in found if not _NOT_DATA.search(file.path[len(root.path) :].lower())]


def _parts_of(file: Location) -> list[Part]:
    if not file.name.lower().endswith(".zip"):
        return [Part(file)]
    with file.open() as stream, zipfile.ZipFile(stream) as archive:
        members = [member.filename for member in archive.infolist() if not member.is_dir()]
    return [Part(file, member) for member in members if not _NOT_DATA.search(member.lower())]


def _natural(part: Part) -> list[Any]:
    """So that part-2 comes before part-10, since file order may be time order."""
    return [int(piece) if at % 2 else piece for at, piece in enumerate(re.split(r"(\d+)", str(part)))]


def expand(source: str | list[str], key: str) -> list[Part]:
    """The parts at `source`, which is one or several files, folders or globs. `key` is its setting, for messages."""
    parts = []
    for text in [source] if isinstance(source, str) else source:
        try:
            found = [part for file in _matches(text) for part in _parts_of(file)]
        except (OSError, ValueError, zipfile.BadZipFile) as error:
            raise InputError(f"{key}: can't read {text}: {error}") from None
        if not found:
            raise InputError(f"{key}: found no file at {text}")
        parts += sorted(found, key=_natural)
    return parts
