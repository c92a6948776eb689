"""Values on their way from and to Go, as MessagePack: see internal/libshardctl/wire.go."""

import json
from typing import Any

import msgpack
import numpy as np

_JSON, _ARRAY = 1, 2  # the types of our extensions


def pack(value: Any) -> bytes:
    packed: bytes = msgpack.packb(value)
    return packed


def of_json(text: bytes) -> Any:
    return msgpack.ExtType(_JSON, text)


def of_array(array: "np.ndarray[Any, Any]") -> Any:
    return msgpack.ExtType(_ARRAY, pack([array.dtype.name, array.shape, array.tobytes()]))


def unpack(data: bytes) -> Any:
    return msgpack.unpackb(data, ext_hook=_extension, timestamp=3, unicode_errors="replace")  # 3 gives a datetime


def _extension(kind: int, data: bytes) -> Any:
    if kind == _JSON:
        return json.loads(data.decode())
    dtype, shape, content = msgpack.unpackb(data)
    return np.frombuffer(bytearray(content), dtype).reshape(shape)[()]  # a single number is not left an array
