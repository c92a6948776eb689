"""Python values as fields, by their last extension as in webdataset."""

import io
import json
import sys
from typing import Any

import numpy as np

_INTEGER = ("cls", "index", "id")


def _extension(field: str) -> str:
    return field.rpartition(".")[2]


def encode(field: str, value: Any) -> bytes:
    """Raises TypeError for a value that would not read back as it is."""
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
    if (pillow := sys.modules.get("PIL.Image")) and isinstance(value, pillow.Image):
        return _picture(value, pillow.registered_extensions().get(f".{extension.lower()}"))
    if isinstance(value, str) and extension not in (*_INTEGER, "npy"):
        return value.encode()
    raise TypeError(
        f"a {type(value).__name__} does not go in a field of that name "
        "(an int goes in cls, a dict or list in json, an array in npy, a PIL image in jpg or png, and bytes anywhere)"
    )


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
