"""The stored form of everything: a safetensors file whose header holds a JSON skeleton. Never a pickle.

The names of records and of their fields are part of the format. A change to one needs a new
`FORMAT` and a migration, unless it is a new field with a default. A file also names the modules that
define its records, so that reading it imports those and no others.
"""

import contextlib
import dataclasses
import importlib
import json
import re
from collections.abc import Callable
from typing import Any, TypeVar, dataclass_transform

import numpy as np
import pyarrow as pa
import safetensors.numpy
from scipy import sparse

from recray.base.errors import DamagedError, InputError
from recray.base.files import Content

FORMAT = 2
LENGTH_BYTES = 8  # a safetensors file opens with its header's length
_DTYPES = {"BOOL": np.dtype(bool)} | {
    f"{kind.upper()}{8 * size}": np.dtype(f"<{kind}{size}")
    for kind, sizes in {"f": (2, 4, 8), "i": (1, 2, 4, 8), "u": (1, 2, 4, 8)}.items()
    for size in sizes
}
_RECORDS: dict[str, type] = {}
_UPGRADES: dict[tuple[int, str], Callable[..., Any]] = {}
_OWN_MODULE = re.compile(r"recray(\.[a-z]\w*)+")  # a file can have nothing else imported
T = TypeVar("T")


class UnknownRecord(InputError):
    """A file holds a record whose module has not been imported."""


@dataclass_transform(frozen_default=True)
def record(cls: type[T]) -> type[T]:
    """Makes `cls` a frozen dataclass that can be stored. Its fields hold arrays, CSR matrices, records and JSON."""
    owner = _RECORDS.get(cls.__name__, cls).__module__
    if owner != cls.__module__ and owner.startswith("recray."):
        raise TypeError(f"{owner} already has a record called {cls.__name__}, and files know records by name alone.")
    _RECORDS[cls.__name__] = made = dataclasses.dataclass(frozen=True, eq=False)(cls)
    return made


def register_upgrade(old_format: int, name: str, upgrade: Callable[..., Any]) -> None:
    """Has the records called `name` in files of `old_format` built by `upgrade(**fields)`."""
    _UPGRADES[old_format, name] = upgrade


def encode(value: object) -> bytes:
    """The file that holds `value`. Equal values give equal bytes."""
    arrays: dict[str, np.ndarray] = {}
    kept: dict[int, tuple[str, np.ndarray]] = {}  # holding an array keeps its id from being used again
    modules: dict[str, str] = {}

    def keep(array: np.ndarray) -> str:
        if id(array) not in kept:  # an array that several records share is stored once
            name = str(len(arrays))
            kept[id(array)] = name, array
            arrays[name] = np.asarray(array, order="C")
        return kept[id(array)][0]

    def skeleton(part: Any) -> Any:
        if isinstance(part, np.ndarray) and part.dtype == object:
            return {"text": [keep(array) for array in _text_arrays(part)]}
        if isinstance(part, np.ndarray):
            return {"array": keep(part)}
        if sparse.issparse(part):
            rows = part.tocsr()
            return {"csr": [keep(rows.data), keep(rows.indices), keep(rows.indptr)], "shape": [*map(int, rows.shape)]}
        if dataclasses.is_dataclass(part):
            modules[type(part).__name__] = type(part).__module__
            fields = {field.name: skeleton(getattr(part, field.name)) for field in dataclasses.fields(part)}
            return {"record": type(part).__name__, "fields": fields}
        if isinstance(part, dict):
            return {"dict": {key: skeleton(item) for key, item in part.items()}}
        if isinstance(part, list | tuple):
            return [skeleton(item) for item in part]
        return part.item() if isinstance(part, np.generic) else part

    header = json.dumps({"format": FORMAT, "value": skeleton(value), "modules": modules})
    return safetensors.numpy.save(arrays, {"recray": header})


def decode(content: Content, source: object = "The file") -> Any:
    """The value in a file's `content`. Its arrays are views of a writable buffer. Messages name `source`."""
    if isinstance(content, bytes):
        content = bytearray(content)
    try:
        metadata, arrays = _views(content)
        header = json.loads(metadata["recray"])
        version, root = int(header["format"]), header["value"]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise DamagedError(f"{source} is damaged or was not written by recray.") from None
    if version > FORMAT:
        raise InputError(f"{source} has format {version}, from a newer recray. Upgrade to open it.")

    def build(part: Any) -> Any:
        match part:
            case {"text": [offsets, data]}:
                buffers = pa.py_buffer(arrays[offsets]), pa.py_buffer(arrays[data])
                text = pa.LargeStringArray.from_buffers(len(arrays[offsets]) - 1, *buffers)
                return text.to_numpy(zero_copy_only=False)
            case {"array": name}:
                return arrays[name]
            case {"csr": names, "shape": shape}:
                return sparse.csr_array(tuple(arrays[name] for name in names), shape=tuple(shape))
            case {"record": name, "fields": fields}:
                make = _UPGRADES.get((version, name)) or _record_type(name, header.get("modules", {}), source)
                return make(**{key: build(item) for key, item in fields.items()})
            case {"dict": items}:
                return {key: build(item) for key, item in items.items()}
            case list():
                return [build(item) for item in part]
        return part

    return build(root)


def _record_type(name: str, modules: dict[str, str], source: object) -> type:
    if name not in _RECORDS and _OWN_MODULE.fullmatch(modules.get(name, "")):
        with contextlib.suppress(ModuleNotFoundError):
            importlib.import_module(modules[name])
    if name not in _RECORDS:
        raise UnknownRecord(f"{source} holds a {name}. Import the module that defines it first.")
    return _RECORDS[name]


def _text_arrays(strings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each string starts, and their UTF-8 bytes end to end."""
    _, starts, data = pa.array(strings, pa.large_string()).buffers()
    offsets = np.frombuffer(starts, np.int64, len(strings) + 1)
    return offsets, np.frombuffer(data, np.uint8, offsets[-1])


def _views(content: Content) -> tuple[dict[str, str], dict[str, np.ndarray]]:
    """A safetensors file's metadata and arrays. The library's own reader would copy each array."""
    data_start = LENGTH_BYTES + int.from_bytes(content[:LENGTH_BYTES], "little")
    tensors = json.loads(bytes(content[LENGTH_BYTES:data_start]))
    metadata = tensors.pop("__metadata__")
    arrays = {}
    for name, tensor in tensors.items():
        start, end = tensor["data_offsets"]
        data = memoryview(content)[data_start + start : data_start + end]
        arrays[name] = np.frombuffer(data, _DTYPES[tensor["dtype"]]).reshape(tensor["shape"])
    return metadata, arrays
