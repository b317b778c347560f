"""Stage results, keyed by their own settings and the content of their inputs.

A result is a file and a manifest. The manifest is written last and no name is ever written
twice, so a killed or concurrent writer can't spoil a result, and nothing relies on rename.
"""

from __future__ import annotations

import hashlib
import json
import re
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from recray import __version__
from recray.base import codec, seeds
from recray.base.errors import RecrayError
from recray.base.files import Location

T = TypeVar("T")
_OWN = re.compile(r"\d{19}-[0-9a-f]{8}\.(json|safetensors)")


@dataclass
class Ref(Generic[T]):
    """A stored value. It is read on first use, and travels to other processes as its address."""

    file: Location
    digest: str
    _value: T | None = field(default=None, repr=False, compare=False)

    def get(self) -> T:
        if self._value is None:
            self._value = codec.decode(self.file.read(), self.file)
        return self._value

    def forget(self) -> None:
        self._value = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_value": None}


@dataclass(frozen=True)
class Entry:
    """The folder for one key."""

    folder: Location

    def find(self) -> Ref[Any] | None:
        """The newest whole result."""
        for manifest in reversed(self.folder.files()):
            if _OWN.fullmatch(manifest.name) and manifest.name.endswith(".json"):
                try:
                    entry = json.loads(manifest.read())
                except (ValueError, FileNotFoundError):  # cut off by a kill, or just replaced
                    continue
                file = self.folder / entry["file"]
                if file.info().size == entry["bytes"]:
                    return Ref(file, entry["digest"])
        return None

    def require(self) -> Ref[Any]:
        if (found := self.find()) is None:
            raise RecrayError(f"{self.folder} holds no whole result. Can every node reach the store?")
        return found

    def save(self, value: T, replace: bool = False) -> Ref[T]:
        return self.write(codec.encode(value), value, replace)

    def write(self, content: bytes, value: T | None, replace: bool = False) -> Ref[T]:
        older = [file for file in self.folder.files() if _OWN.fullmatch(file.name)] if replace else []
        name = f"{time.time_ns()}-{uuid.uuid4().hex[:8]}"
        ref = Ref(self.folder / f"{name}.safetensors", hashlib.sha256(content).hexdigest(), value)
        ref.file.write(content)
        manifest = {"format": codec.FORMAT, "file": ref.file.name, "bytes": len(content), "digest": ref.digest}
        (self.folder / f"{name}.json").write(json.dumps(manifest))
        for file in older:
            file.delete()
        return ref


@dataclass(frozen=True)
class Store:
    root: Location

    def entry(self, name: str, *inputs: object) -> Entry:
        return Entry(self.root / "stages" / f"{name}-{seeds.digest(__version__, _plain(inputs))}")

    def stage(self, name: str, inputs: object, build: Callable[[], T]) -> Ref[T]:
        entry = self.entry(name, inputs)
        return entry.find() or entry.save(build())

    @staticmethod
    def digest(value: object) -> str:
        return hashlib.sha256(codec.encode(value)).hexdigest()

    def put(self, name: str, value: T) -> Ref[T]:
        """Stores a value under its own content."""
        content = codec.encode(value)
        entry = self.entry(name, hashlib.sha256(content).hexdigest())
        found = entry.find()
        return Ref(found.file, found.digest, value) if found else entry.write(content, value)


def _plain(value: object) -> object:
    match value:
        case Ref():
            return value.digest
        case Entry():
            return value.folder.name
        case BaseModel():
            return value.model_dump(mode="json")
        case dict():
            return {key: _plain(item) for key, item in value.items()}
        case list() | tuple():
            return [_plain(item) for item in value]
    return value
