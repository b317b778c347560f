"""Raw replies, keyed by content and only ever added to.

Workers write each reply to a small file as it arrives. The driver later joins those into Parquet, and
deletes them only once that file is whole. A reply that can't be read counts as missing, so it is asked for again.
"""

from __future__ import annotations

import functools
import json
import re
import uuid
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass

import pyarrow as pa
from pyarrow import compute as pc
from pyarrow import parquet
from pydantic import TypeAdapter

from recray.base.codec import FORMAT
from recray.base.console import say
from recray.base.files import Location
from recray.base.seeds import digest
from recray.llm.messages import Reply

ROW_GROUP = 1024  # replies; damage to a file's middle costs no more than these
READERS = 16  # threads, since each file on an object store is a round trip
_DAMAGE = (pa.ArrowException, OSError, ValueError, KeyError)
_REPLY = TypeAdapter(Reply)


def _parse(content: str | bytes) -> Reply:
    return _REPLY.validate_python(json.loads(content))


@functools.cache
def _report_damage(file: str) -> None:
    say(f"{file} is damaged. The replies that can't be read from it are asked for again.")


def _read_joined(file: Location, wanted: pa.Array) -> dict[str, Reply]:
    found: dict[str, Reply] = {}
    content = file.read()
    try:
        source = parquet.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
    except _DAMAGE:
        _report_damage(str(file))
        return found
    for group in range(source.num_row_groups):
        try:
            table = source.read_row_group(group)
            table = table.filter(pc.is_in(table["key"], wanted))
            found |= zip(table["key"].to_pylist(), map(_parse, table["reply"].to_pylist()), strict=True)
        except (*_DAMAGE, TypeError):
            _report_damage(str(file))
    return found


def _read_loose(file: Location) -> Reply | None:
    try:
        return _parse(file.read())
    except FileNotFoundError:  # joined by another run just now
        return None
    except ValueError:
        _report_damage(str(file))
        file.delete()
        return None


@dataclass(frozen=True)
class ReplyStore:
    """One model's replies, in `folder`."""

    folder: Location

    @staticmethod
    def of(store: Location, model: str) -> ReplyStore:
        """The replies of `model` within a run's `store`."""
        readable = re.sub(r"[^A-Za-z0-9.-]", "_", model)[-60:]
        return ReplyStore(store / "replies" / f"{readable}-{digest(model)[:8]}")

    def add(self, batch: str, key: str, reply: Reply) -> None:
        """Keeps the `reply` to the request with this `key`, which was part of a worker's `batch`."""
        (self.folder / "loose" / batch / f"{key}.json").write(json.dumps(asdict(reply)))

    def _loose(self, batch: str = "") -> dict[Location, Reply]:
        folder = self.folder / f"loose/{batch}".rstrip("/")
        files = [file for file in folder.files(recursive=True) if file.name.endswith(".json")]
        with ThreadPoolExecutor(READERS) as pool:
            return {file: reply for file, reply in zip(files, pool.map(_read_loose, files), strict=True) if reply}

    def of_batch(self, batch: str) -> dict[str, Reply]:
        """What an earlier try at this `batch` got before its worker died; with "", what any batch got."""
        return {file.name.removesuffix(".json"): reply for file, reply in self._loose(batch).items()}

    def count_loose(self) -> int:
        """How many replies have arrived since the last `join`."""
        try:
            return len((self.folder / "loose").files(recursive=True))
        except OSError:  # a file was renamed while it was listed
            return 0

    def join(self) -> None:
        """Moves the loose replies into one new file."""
        if not (loose := self._loose()):
            return
        keys = [file.name.removesuffix(".json") for file in loose]
        contents = [json.dumps(asdict(reply)) for reply in loose.values()]
        table = pa.table({"key": keys, "reply": contents}, metadata={"format": str(FORMAT)})
        with (self.folder / f"{uuid.uuid4().hex}.parquet").writing() as stream:
            parquet.write_table(table, stream, row_group_size=ROW_GROUP, compression="zstd", write_page_checksum=True)
        with ThreadPoolExecutor(READERS) as pool:
            list(pool.map(Location.delete, loose))

    def find(self, keys: Collection[str]) -> dict[str, Reply]:
        """The stored replies to the requests with these `keys`."""
        found = {key: reply for key, reply in self.of_batch("").items() if key in keys}
        wanted = pa.array(keys, pa.string())
        for file in self.folder.files():
            if file.name.endswith(".parquet"):
                found |= _read_joined(file, wanted)
        return found
