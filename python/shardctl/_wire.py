"""Values on their way from and to Go, as MessagePack: see internal/libshardctl/wire.go."""

import ctypes
import gc
import importlib
import io
import json
import mmap
import pickle
import sys
from typing import Any

import msgpack
import numpy as np

_JSON, _ARRAY, _PICKLED = 1, 2, 6  # the types of our extensions. The library in Go has taken 3 to 5
_INLINE_ARRAY_BYTES = 4 << 10
_ALIGNMENT = 64
_LARGE_MESSAGE_BYTES = 16 << 10

# How Go batches the arrays of one name: see Layout in internal/output/array.go.
NO_LENGTHS, PADS_ALL, VIEWS_FIRST, JOINED = 1, 2, 4, 8
CONCATENATED = NO_LENGTHS | PADS_ALL | JOINED


class Array:
    """An array or a tensor that is to be sent."""

    def __init__(self, value: Any, layout: int = 0) -> None:
        self.layout, self.dtype = layout, ""
        if is_tensor(value):
            torch, value = sys.modules["torch"], value.detach().cpu()
            if value.dtype == torch.bfloat16:  # which NumPy can hold only as integers
                value, self.dtype = value.view(torch.int16), "bfloat16"
            value = value.numpy(force=True)
        self.values = value if value.dtype.isnative else value.astype(value.dtype.newbyteorder("="))
        self.dtype = self.dtype or _name_of(self.values.dtype)


_names: dict[Any, str] = {}


def _name_of(dtype: Any) -> str:
    """NumPy takes microseconds to spell a name."""
    return _names.get(dtype) or _names.setdefault(dtype, dtype.name)


def numpy_type(name: str) -> "np.dtype[Any]":
    if name == "bfloat16" and "ml_dtypes" not in sys.modules:
        raise TypeError("NumPy has no bfloat16: use torch, or import JAX or ml_dtypes first")
    return np.dtype(name)


def is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


class Outbox:
    """Packs values. Their large arrays go in memory that Go can reach, as far as they fit."""

    def __init__(self, memory: mmap.mmap) -> None:
        self._memory, self._address, self._end = memory, address_of(memory), 0
        self._pack_array = msgpack.Packer().pack
        self.pack = msgpack.Packer(default=self._extension).pack

    def clear(self) -> None:
        self._end = 0

    def _extension(self, array: Array) -> Any:
        values, start = array.values, self._end + -self._end % _ALIGNMENT
        if _INLINE_ARRAY_BYTES < values.nbytes <= len(self._memory) - start:
            np.ndarray(values.shape, values.dtype, self._memory, start)[...] = values
            self._end, content = start + values.nbytes, self._address + start
        else:
            content = values.tobytes()
        return msgpack.ExtType(_ARRAY, self._pack_array((array.dtype, values.shape, array.layout, content)))


def address_of(memory: mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


def pack(value: Any) -> bytes:
    packed: bytes = msgpack.packb(value)
    return packed


def of_json(text: bytes) -> Any:
    return msgpack.ExtType(_JSON, text)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """torch's own way is slow, and takes along all the memory that a view lies in."""
        if is_tensor(value) and type(value) is sys.modules["torch"].Tensor and value.is_cpu and not value.is_sparse:
            array = Array(value)
            return _tensor_of, (array.values, array.dtype)
        return NotImplemented


def of_object(value: Any) -> Any:
    """Wraps a value that Go only has to hand back."""
    file = io.BytesIO()
    _Pickler(file, pickle.HIGHEST_PROTOCOL).dump(value)
    return msgpack.ExtType(_PICKLED, file.getvalue())


def _tensor_of(values: "np.ndarray[Any, Any]", dtype: str) -> Any:
    torch = importlib.import_module("torch")
    return torch.from_numpy(values).view(getattr(torch, dtype))


def unpack(data: bytes | memoryview) -> Any:
    # All that is made here stays alive, and the collector would go through it again and again, for 4/5 of the time.
    if pauses := len(data) > _LARGE_MESSAGE_BYTES and gc.isenabled():
        gc.disable()
    try:
        return msgpack.unpackb(data, ext_hook=_extension, timestamp=3, unicode_errors="replace")  # 3 gives a datetime
    finally:
        if pauses:
            gc.enable()


def _extension(kind: int, data: bytes) -> Any:
    if kind == _JSON:
        return json.loads(data.decode())
    if kind == _PICKLED:
        return pickle.loads(data)  # which one of this loader's own workers has made
    name, shape, _, content = msgpack.unpackb(data)
    as_tensor = name == "bfloat16" and "torch" in sys.modules
    dtype = "int16" if as_tensor else numpy_type(name)
    if isinstance(content, int):
        array = np.empty(shape, dtype)
        ctypes.memmove(array.ctypes.data, content, array.nbytes)
    else:
        array = np.ndarray(shape, dtype, bytearray(content))
    return _tensor_of(array, name) if as_tensor else array[()]  # a single number is not left an array
