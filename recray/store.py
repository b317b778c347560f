"""Stage results, keyed by their own settings and the content of their inputs.

A result is a manifest and the files whose digests it lists. The manifest is written last and no name is
ever written twice, so a killed or concurrent writer can't spoil a result, even on an object store.
A result whose files don't match their digests counts as missing.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import time
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Generic, TypeVar

from recray import __version__
from recray.base import codec, seeds
from recray.base.console import say
from recray.base.errors import DamagedError, RecrayError
from recray.base.files import MAPPED_FROM, Content, Location

T = TypeVar("T")
SETTLED_NS = 50_000_000  # a file's times can't show a change made within one clock tick of the one before
_STEM = r"\d{19}-[0-9a-f]{8}"
_MANIFEST = re.compile(rf"{_STEM}\.json")
_DATA = re.compile(rf"{_STEM}(\.\w+)?\.safetensors")
_digests: dict[object, str] = {}  # by `_identity`, so that a process hashes a file once


@dataclass
class Ref(Generic[T]):
    """A stored value. It is read on first use, and travels to other processes as its address.

    Attributes:
        file: Where the value is.
        digest: The file's SHA-256.
        beside: The values that were saved together with it, by name.
    """

    file: Location
    digest: str
    _value: T | None = field(default=None, repr=False, compare=False)
    beside: dict[str, Ref[Any]] = field(default_factory=dict)

    def get(self) -> T:
        """The value. The arrays of a large local file are memory-mapped. A damaged file is refused."""
        if self._value is None:
            self._value = codec.decode(self.content(), self.file)
        return self._value

    def content(self) -> Content:
        """The file's bytes, checked against the digest."""
        try:
            content = self.file.map()
        except FileNotFoundError:
            raise DamagedError(f"{self.file} is missing.") from None
        self.check(content)
        return content

    def check(self, content: Content | None = None) -> None:
        """Raises `DamagedError` unless the file, or its `content` if that is at hand, has the digest."""
        try:
            found = _digest_of(self.file, content)
        except FileNotFoundError:
            raise DamagedError(f"{self.file} is missing.") from None
        if found != self.digest:
            raise DamagedError(f"{self.file} is damaged: its content does not match its digest.")

    def forget(self) -> None:
        """Frees the value. The next `get` reads it again."""
        self._value = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_value": None}


@dataclass(frozen=True)
class Entry:
    """The `folder` for one key."""

    folder: Location

    def manifests(self) -> list[Location]:
        """The results' manifests, newest first. Reads none of them."""
        return [file for file in reversed(self.folder.files()) if _MANIFEST.fullmatch(file.name)]

    def find(self) -> Ref[Any] | None:
        """The newest whole result, passing over damaged ones."""
        for manifest in self.manifests():
            try:
                return self._open(manifest)
            except DamagedError as error:
                if manifest.exists():  # or else another process replaced it just now
                    _say_once(f"{error} It is left aside.")
        return None

    def newest(self) -> Ref[Any] | None:
        """The newest result, or None if there is none. Raises `DamagedError` if it is damaged."""
        while manifests := self.manifests():
            try:
                return self._open(manifests[0])
            except DamagedError:
                if manifests[0].exists():
                    raise
        return None

    def require(self) -> Ref[Any]:
        """The newest whole result, which must be there."""
        if (found := self.find()) is None:
            raise RecrayError(f"{self.folder} holds no whole result. Can every node reach the store?")
        return found

    def save(self, value: T, replace: bool = False, *, beside: Mapping[str, object] | None = None) -> Ref[T]:
        """Stores a result.

        Args:
            value: What to store. See `codec.record`.
            replace: Whether to delete the older results afterwards.
            beside: More values, each in a file of its own. They appear together with `value`, or not at all.
        """
        contents = {name: codec.encode(part) for name, part in (beside or {}).items()}
        return self.write(codec.encode(value), value, replace, beside=contents)

    def write(
        self, content: Content, value: T | None, replace: bool = False, *, beside: Mapping[str, Content] | None = None
    ) -> Ref[T]:
        """`save`, for a `content` that is encoded already. `value` is what it holds, if that is at hand."""
        older = self.manifests() + [f for f in self.folder.files() if _DATA.fullmatch(f.name)] if replace else []
        stem = f"{time.time_ns()}-{uuid.uuid4().hex[:8]}"
        described = self._write_file(stem, content)
        parts = {name: self._write_file(f"{stem}.{name}", part) for name, part in (beside or {}).items()}
        manifest = {"format": codec.FORMAT} | described | ({"beside": parts} if parts else {})
        (self.folder / f"{stem}.json").write(json.dumps(manifest))
        for file in older:
            file.delete()
        ref = self._ref(manifest)
        if not (self.folder.is_local and len(content) >= MAPPED_FROM):  # a map takes the place of a large value
            ref._value = value
        return ref

    def publish(self, source: Ref[T]) -> Ref[T]:
        """Makes a copy of `source`, with what is beside it, this entry's only result, unless it is that already."""
        there = self.find() if len(self.manifests()) == 1 else None
        if there and _all_digests(there) == _all_digests(source):
            return there
        beside = {name: part.content() for name, part in source.beside.items()}
        return self.write(source.content(), None, replace=True, beside=beside)

    def _write_file(self, stem: str, content: Content) -> dict[str, Any]:
        file = self.folder / f"{stem}.safetensors"
        file.write(content)
        return {"file": file.name, "bytes": len(content), "digest": hashlib.sha256(content).hexdigest()}

    def _ref(self, described: dict[str, Any]) -> Ref[Any]:
        if not _DATA.fullmatch(described["file"]):
            raise ValueError("a manifest names files of its own folder only")
        beside = {name: self._ref(part) for name, part in described.get("beside", {}).items()}
        return Ref(self.folder / described["file"], described["digest"], beside=beside)

    def _open(self, manifest: Location) -> Ref[Any]:
        try:
            ref = self._ref(json.loads(manifest.read()))
        except RecrayError:
            raise
        except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
            raise DamagedError(f"{manifest} is damaged: it should name a file and its digest.") from None
        for part in (ref, *ref.beside.values()):
            part.check()
        return ref


@dataclass(frozen=True)
class Store:
    """The stage results under the folder `root`."""

    root: Location

    def entry(self, name: str, *inputs: object) -> Entry:
        """The place of the stage `name` for `inputs`: JSON values, settings, and other stages' refs or entries."""
        return Entry(self.root / "stages" / f"{name}-{seeds.digest(__version__, _plain(inputs))}")

    def stage(self, name: str, inputs: object, build: Callable[[], T]) -> Ref[T]:
        """The result of the stage `name` for `inputs`. `build()` makes it, if it is missing or damaged."""
        entry = self.entry(name, inputs)
        return entry.find() or entry.save(build())

    @staticmethod
    def digest(value: object) -> str:
        """The digest that `value` would be stored with."""
        return hashlib.sha256(codec.encode(value)).hexdigest()

    def put(self, name: str, value: T) -> Ref[T]:
        """Stores `value` under `name` and its own content."""
        content = codec.encode(value)
        entry = self.entry(name, hashlib.sha256(content).hexdigest())
        found = entry.find()
        return Ref(found.file, found.digest, value) if found else entry.write(content, value)


def _all_digests(ref: Ref[Any]) -> tuple[str, dict[str, str]]:
    return ref.digest, {name: part.digest for name, part in ref.beside.items()}


@cache
def _say_once(message: str) -> None:
    say(message)


def _identity(file: Location) -> object | None:
    """What changes when the file does. None for a file so new that a change might not show."""
    if not file.is_local:
        info = file.info()
        return (str(file), info.size, info.mtime_ns) if info.is_file else None
    stat = os.stat(file.path)
    settled = time.time_ns() - stat.st_ctime_ns > SETTLED_NS
    return (file.path, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) if settled else None


def _digest_of(file: Location, content: Content | None) -> str:
    if content is not None and not file.is_local:  # each download is checked
        return hashlib.sha256(content).hexdigest()
    identity = _identity(file)
    if identity in _digests:
        return _digests[identity]
    with file.open() as stream:  # not through the map, which would make every page resident
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
    if identity is not None:
        _digests[identity] = digest
    return digest


def _plain(value: object) -> object:
    match value:
        case Ref():
            return value.digest
        case Entry():
            return value.folder.name
        case dict():
            return {key: _plain(item) for key, item in value.items()}
        case list() | tuple():
            return [_plain(item) for item in value]
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else value
