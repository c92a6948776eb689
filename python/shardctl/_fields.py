"""Python values as fields, by their last extension as in webdataset."""

import functools
import io
import json
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import _wire

_INTEGER = ("cls", "index", "id")


def _extension(field: str) -> str:
    return field.rpartition(".")[2]


def key_of(sample: Mapping[str, Any], default: str) -> str:
    key = sample.get("__key__", default)
    if key is None:
        raise ValueError('the "__key__" of a sample is None')
    if isinstance(key, bytes):
        return key.decode()
    return str(key.item() if _wire.is_tensor(key) else key)


def encode_all(key: str, sample: Mapping[str, Any]) -> list[str | bytes]:
    """Each field's name, and then its contents."""
    fields: list[str | bytes] = []
    for field in sorted(sample):
        try:
            if not (field.startswith("__") and field.endswith("__")):
                fields += field, encode(field, sample[field])
        except (TypeError, ValueError) as error:
            raise TypeError(f'sample "{key}": field {field}: {error}') from None
    return fields


def encode(field: str, value: Any) -> bytes:
    """Raises TypeError for a value that would not read back as it is."""
    extension = _extension(field)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if extension == "json":
        return _encode_json(value).encode()
    if extension in _INTEGER and hasattr(value, "__index__"):
        return str(value.__index__()).encode()
    if extension == "npy" and (hasattr(value, "__array__") or isinstance(value, int | float)):
        array = _wire.Array(value if _wire.is_tensor(value) else np.asarray(value))
        values: bytes = array.values.tobytes()
        return _npy_header(array.dtype, array.values.dtype, array.values.shape) + values
    if (pillow := sys.modules.get("PIL.Image")) and isinstance(value, pillow.Image):
        return _picture(value, pillow.registered_extensions().get(f".{extension.lower()}"))
    if isinstance(value, str) and extension not in (*_INTEGER, "npy"):
        return value.encode()
    raise TypeError(
        f"a {type(value).__name__} does not go in a field of that name "
        "(an int goes in cls, a dict or list in json, an array in npy, a PIL image in jpg or png, and bytes anywhere)"
    )


@functools.lru_cache(maxsize=1 << 14)
def _npy_header(name: str, dtype: "np.dtype[Any]", shape: tuple[int, ...]) -> bytes:
    if dtype.hasobject:
        raise TypeError("an array of Python objects cannot be stored")
    described = "<V2" if name == "bfloat16" else np.lib.format.dtype_to_descr(dtype)  # as NumPy saves that of JAX
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": described, "fortran_order": False, "shape": shape})
    return file.getvalue()


def _picture(image: Any, format: str | None) -> bytes:
    if format not in ("JPEG", "PNG", "WEBP", "TIFF", "PPM", "BMP", "GIF"):
        raise TypeError("a PIL image goes in a field that is named for its format, such as jpg, png, webp or tif")
    file = io.BytesIO()
    try:
        image.save(file, format, **({"quality": 100} if format in ("JPEG", "WEBP") else {}))
    except OSError as error:
        raise TypeError(f'{error} (convert the image, as with image.convert("RGB"), or use another format)') from None
    return file.getvalue()


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot be JSON")


_encode_json = json.JSONEncoder(ensure_ascii=False, default=_plain).encode
