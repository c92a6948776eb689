"""A sample's pictures, as the reader finds and sees them."""

import importlib
import io
import re
from collections.abc import Iterable
from typing import Any

# Both are as in internal/decode/files.go.
_PICTURE_FIELD = re.compile(r"(?:.*\.)?(?:jpg|jpeg|jpe|jfif|mpo|png|webp|gif|bmp|tif|tiff|img|image)")
_DIGITS = re.compile(r"[0-9]+")

_EXIF_ORIENTATION = 0x0112


def picture_fields(names: Iterable[str]) -> list[str]:
    return in_order(filter(_PICTURE_FIELD.fullmatch, names))


def in_order(names: Iterable[str]) -> list[str]:
    """Puts 9.jpg before 10.jpg."""
    return sorted(names, key=lambda name: (_DIGITS.sub(lambda number: number[0].zfill(20), name), name))


def _opened(name: str, data: bytes) -> Any:
    try:
        return importlib.import_module("PIL.Image").open(io.BytesIO(data))
    except OSError:
        raise ValueError(f"field {name}: it is no picture, or a damaged one") from None


def upright(name: str, data: bytes) -> Any:
    return importlib.import_module("PIL.ImageOps").exif_transpose(_opened(name, data))


def upright_size(name: str, data: bytes) -> tuple[int, int]:
    """The height and width. A PNG's own getexif would decode it, and a TIFF's size is upright already."""
    picture = _opened(name, data)
    exif = importlib.import_module("PIL.Image").Image.getexif(picture)
    is_turned = picture.format != "TIFF" and "exif" in picture.info and exif.get(_EXIF_ORIENTATION) in (5, 6, 7, 8)
    return (picture.width, picture.height) if is_turned else (picture.height, picture.width)
