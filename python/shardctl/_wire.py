"""Values on their way from and to Go: see cmd/libshardctl/wire.go."""

import ctypes
import datetime
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import _fields, _native
from ._arrays import as_array

Answer = tuple[dict[str, Any], bytes]

_EPOCH = datetime.datetime.fromtimestamp(0, datetime.timezone.utc)


def unpack(packed: dict[str, int]) -> Any:
    data = bytearray((ctypes.c_char * packed["size"]).from_address(packed["address"]))
    _native.library().shardctlFree(packed["address"])
    view = memoryview(data)

    def restore(wrapper: dict[str, Any]) -> Any:
        kind, content = wrapper.popitem()
        if kind == "map":
            return dict(content or ())
        if kind == "microseconds":
            return _EPOCH + datetime.timedelta(microseconds=content)
        span = view[content[0] : content[1]]
        if kind == "array":
            return np.frombuffer(span, content[2]).reshape(content[3])[()]  # a single number is not left an array
        return json.loads(str(span, "utf-8")) if kind == "json" else bytes(span)

    return json.loads(data[packed["tree"] :], object_hook=restore)


def pack(value: Any) -> Answer:
    if isinstance(value, bytes | bytearray | memoryview):
        return {"Kind": "bytes"}, bytes(value)
    if isinstance(value, str):
        return {"Kind": "str"}, value.encode()
    if (array := as_array(value)) is not None:
        return _pack_arrays("array", {"": array})
    return {"Kind": "json"}, _fields.encode("json", value)


def _pack_arrays(kind: str, arrays: Mapping[str, "np.ndarray[Any, Any]"]) -> Answer:
    listed = [{"Name": name, "DType": a.dtype.name, "Shape": a.shape, "Size": a.nbytes} for name, a in arrays.items()]
    return {"Kind": kind, "Arrays": listed}, b"".join(array.tobytes() for array in arrays.values())
