"""Raw replies, keyed by content and only ever added to.

Workers write each reply to a small file as it arrives. The driver later joins those into Parquet, and
deletes them only once that file is whole.
"""

from __future__ import annotations

import json
import re
import uuid
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass

import pyarrow as pa
from pyarrow import compute as pc
from pyarrow import parquet

from recray.base.codec import FORMAT
from recray.base.files import Location
from recray.base.seeds import digest
from recray.llm.messages import Reply


@dataclass(frozen=True)
class ReplyStore:
    folder: Location

    @staticmethod
    def of(store: Location, model: str) -> ReplyStore:
        return ReplyStore(store / "replies" / f"{re.sub(r'[^A-Za-z0-9.-]', '_', model)[-60:]}-{digest(model)[:8]}")

    def add(self, batch: str, key: str, reply: Reply) -> None:
        (self.folder / "loose" / batch / f"{key}.json").write(json.dumps(asdict(reply)))

    def _loose(self, batch: str = "") -> Iterator[tuple[Location, str, str]]:
        def read(file: Location) -> str | None:
            try:
                return json.dumps(json.loads(file.read()))
            except (ValueError, FileNotFoundError):  # cut off by a kill, or joined by another run just now
                return None

        files = (self.folder / f"loose/{batch}".rstrip("/")).files(recursive=True)
        with ThreadPoolExecutor(16) as pool:
            for file, content in zip(files, pool.map(read, files), strict=True):
                if content is not None:
                    yield file, file.name.removesuffix(".json"), content

    def of_batch(self, batch: str) -> dict[str, Reply]:
        """What an earlier try at this batch got before its worker died."""
        return {key: Reply(**json.loads(content)) for _, key, content in self._loose(batch)}

    def join(self) -> None:
        if not (loose := list(self._loose())):
            return
        files, keys, contents = zip(*loose, strict=True)
        table = pa.table({"key": keys, "reply": contents}, metadata={"format": str(FORMAT)})
        with (self.folder / f"{uuid.uuid4().hex}.parquet").create() as stream:
            parquet.write_table(table, stream, compression="zstd")
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(Location.delete, files))

    def find(self, keys: Collection[str]) -> dict[str, Reply]:
        wanted = pa.array(keys, pa.string())
        found = {key: content for _, key, content in self._loose() if key in keys}
        for file in self.folder.files():
            try:
                table = parquet.read_table(pa.BufferReader(file.read()))
            except pa.ArrowInvalid:  # cut off by a kill, so its replies are still loose
                continue
            table = table.filter(pc.is_in(table["key"], wanted))
            found |= zip(table["key"].to_pylist(), table["reply"].to_pylist(), strict=True)
        return {key: Reply(**json.loads(content)) for key, content in found.items()}
