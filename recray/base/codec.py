"""The stored form of everything: a safetensors file whose header holds a JSON skeleton. Never a pickle.

The names of records and of their fields are part of the format. A change to one needs a new
`FORMAT` and a migration, unless it is a new field with a default.
"""

import dataclasses
import json
from collections.abc import Callable
from typing import Any, TypeVar, dataclass_transform

import numpy as np
import pyarrow as pa
import safetensors.numpy
from scipy import sparse

from recray.base.errors import InputError

FORMAT = 2
_RECORDS: dict[str, type] = {}
_UPGRADES: dict[tuple[int, str], Callable[..., Any]] = {}
T = TypeVar("T")


@dataclass_transform(frozen_default=True)
def record(cls: type[T]) -> type[T]:
    """A frozen dataclass that can be stored. Its fields hold arrays, CSR matrices, records and JSON values."""
    _RECORDS[cls.__name__] = made = dataclasses.dataclass(frozen=True, eq=False)(cls)
    return made


def register_upgrade(old_format: int, name: str, upgrade: Callable[..., Any]) -> None:
    """Has the records called `name` in files of `old_format` built by `upgrade(**fields)`."""
    _UPGRADES[old_format, name] = upgrade


def encode(value: object) -> bytes:
    arrays: dict[str, np.ndarray] = {}
    kept: dict[int, tuple[str, np.ndarray]] = {}

    def keep(array: np.ndarray) -> str:
        if id(array) not in kept:  # an array that several records share is stored once
            kept[id(array)] = str(len(arrays)), array
            arrays[str(len(arrays))] = np.asarray(array, order="C")
        return kept[id(array)][0]

    def skeleton(part: Any) -> Any:
        if isinstance(part, np.ndarray) and part.dtype == object:
            text = pa.array(part, pa.large_string())
            offsets = np.frombuffer(text.buffers()[1], np.int64, len(text) + 1)
            return {"text": [keep(offsets), keep(np.frombuffer(text.buffers()[2], np.uint8, offsets[-1]))]}
        if isinstance(part, np.ndarray):
            return {"array": keep(part)}
        if sparse.issparse(part):
            return {"csr": [keep(part.data), keep(part.indices), keep(part.indptr)], "shape": [*map(int, part.shape)]}
        if dataclasses.is_dataclass(part):
            fields = {field.name: skeleton(getattr(part, field.name)) for field in dataclasses.fields(part)}
            return {"record": type(part).__name__, "fields": fields}
        if isinstance(part, dict):
            return {"dict": {key: skeleton(item) for key, item in part.items()}}
        if isinstance(part, list | tuple):
            return [skeleton(item) for item in part]
        return part.item() if isinstance(part, np.generic) else part

    header = json.dumps({"format": FORMAT, "value": skeleton(value)})
    return safetensors.numpy.save(arrays, {"recray": header})


def decode(content: bytes, source: object = "The file") -> Any:
    try:
        arrays = safetensors.numpy.load(content)
        header = json.loads(
            json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]["recray"]
        )
    except (safetensors.SafetensorError, KeyError) as error:
        raise InputError(f"{source} is damaged or was not written by recray: {error}") from None
    if header["format"] > FORMAT:
        raise InputError(f"{source} has format {header['format']}, from a newer recray. Upgrade to open it.")

    def build(part: Any) -> Any:
        match part:
            case {"text": [offsets, data]}:
                buffers = pa.py_buffer(arrays[offsets]), pa.py_buffer(arrays[data])
                return pa.LargeStringArray.from_buffers(len(arrays[offsets]) - 1, *buffers).to_numpy(False)
            case {"array": name}:
                return arrays[name]
            case {"csr": names, "shape": shape}:
                return sparse.csr_array(tuple(arrays[name] for name in names), shape=tuple(shape))
            case {"record": name, "fields": fields}:
                upgrade = _UPGRADES.get((header["format"], name))
                if upgrade:
                    return upgrade(**{key: build(item) for key, item in fields.items()})
                if name not in _RECORDS:
                    raise InputError(f"{source} holds a {name}. Import the module that defines it first.")
                return _RECORDS[name](**{key: build(item) for key, item in fields.items()})
            case {"dict": items}:
                return {key: build(item) for key, item in items.items()}
            case list():
                return [build(item) for item in part]
        return part

    return build(header["value"])
