"""Fields as Python values, by their last extension as in webdataset."""

import io
import json
from collections.abc import Callable
from typing import Any

import numpy as np

_TEXT = ("txt", "text")
_INTEGER = ("cls", "index", "id")


def _extension(field: str) -> str:
    return field.rpartition(".")[2]


def _integer(data: bytes) -> int:
    value = int(data.decode("utf-8-sig"))
    if not -(2**63) <= value < 2**63:
        raise ValueError(f"{value} does not fit in 64 bits")
    return value


def _array(data: bytes) -> Any:
    array = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    return array.astype(array.dtype.newbyteorder("="), order="C", copy=False)


def decoder_for(field: str) -> Callable[[bytes], Any] | None:
    """Returns None for a field that stays bytes. A decoder raises ValueError."""
    extension = _extension(field)
    if extension in _TEXT:
        return lambda data: data.decode("utf-8-sig")
    if extension in _INTEGER:
        return _integer
    if extension == "json":
        return json.loads
    return _array if extension == "npy" else None


def is_numeric(field: str) -> bool:
    return _extension(field) in (*_INTEGER, "npy")


def encode(field: str, value: Any) -> bytes:
    """The inverse of decoder_for. It raises TypeError for a value that would not read back as it is."""
    extension = _extension(field)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if extension == "json":
        return json.dumps(value, ensure_ascii=False, default=_plain).encode()
    if extension in _INTEGER and hasattr(value, "__index__"):
        return str(value.__index__()).encode()
    if extension == "npy" and hasattr(value, "__array__"):
        file = io.BytesIO()
        np.save(file, np.asarray(value), allow_pickle=False)
        return file.getvalue()
    if isinstance(value, str) and extension not in (*_INTEGER, "npy"):
        return value.encode()
    raise TypeError(
        f"a {type(value).__name__} does not go in a field of that name "
        "(an int goes in cls, a dict or list in json, an array in npy, and bytes anywhere)"
    )


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot be JSON")
