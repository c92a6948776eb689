"""The pictures of conversations: their placeholders among the tokens, and their part of a batch."""

import dataclasses
import functools
import importlib
import io
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .. import _processors, _wire
from .._native import Error

# Both are as in internal/decode/files.go.
_PICTURE_FIELD = re.compile(r"(?:.*\.)?(?:jpg|jpeg|jpe|jfif|mpo|png|webp|gif|bmp|tif|tiff|img|image)")
_DIGITS = re.compile(r"[0-9]+")

_QWEN = {"Qwen2VLProcessor", "Qwen2_5_VLProcessor", "Qwen3VLProcessor"}
_TYPE_KEYS = ("mm_token_type_ids", "token_type_ids")
_EXIF_ORIENTATION = 0x0112
COUNTS = "image.counts"


def picture_fields(names: Iterable[str]) -> list[str]:
    """In the order of their numbers."""
    pictures = filter(_PICTURE_FIELD.fullmatch, names)
    return sorted(pictures, key=lambda name: (_DIGITS.sub(lambda number: number[0].zfill(20), name), name))


def _opened(name: str, data: bytes) -> Any:
    try:
        return importlib.import_module("PIL.Image").open(io.BytesIO(data))
    except OSError:
        raise ValueError(f"field {name}: it is no picture, or a damaged one") from None


def _upright(name: str, data: bytes) -> Any:
    return importlib.import_module("PIL.ImageOps").exif_transpose(_opened(name, data))


def _upright_size(name: str, data: bytes) -> tuple[int, int]:
    """The height and width. A PNG's own getexif would decode it, and a TIFF's size is upright already."""
    picture = _opened(name, data)
    exif = importlib.import_module("PIL.Image").Image.getexif(picture)
    is_turned = picture.format != "TIFF" and "exif" in picture.info and exif.get(_EXIF_ORIENTATION) in (5, 6, 7, 8)
    return (picture.width, picture.height) if is_turned else (picture.height, picture.width)


class Document(NamedTuple):
    key: str
    row: int
    start: int
    end: int


class Vision:
    """What a processor with pictures does, as far as Tokenize and Loader must know."""

    def __init__(self, processor: Any) -> None:
        self._processor, self._pictures = processor, processor.image_processor
        self.is_qwen = any(kind.__name__ in _QWEN for kind in type(processor).__mro__)
        self.placeholder = str(getattr(processor, "boi_token", None) or processor.image_token)
        self._id = processor.tokenizer.convert_tokens_to_ids(self.placeholder)
        self._is_checked = self.is_qwen

    @property
    def settings(self) -> str:
        return str(self._pictures.to_json_string())

    # Tokenizing.

    def expand(self, ids: Any, labels: Any, fields: Mapping[str, Any], ignored: int) -> tuple[Any, Any]:
        """Gives each placeholder as many tokens as its picture takes."""
        names, places = picture_fields(fields), np.flatnonzero(ids == self._id)
        if len(names) != len(places):
            raise ValueError(f"its placeholders number {len(places)}, and its pictures {len(names)}")
        if not names:
            return ids, labels
        self._check_once()
        tokens = [self._tokens_of(name, fields[name]) for name in names]
        labels = _spliced(ids if labels is None else labels, places, [[ignored] * len(each) for each in tokens])
        return _spliced(ids, places, tokens), labels

    def _tokens_of(self, name: str, data: bytes) -> Any:
        if not self.is_qwen:
            return self._alone(_upright(name, data))["input_ids"][0]
        patches = self._pictures.get_number_of_image_patches(*_upright_size(name, data), {})
        return [self._id] * (patches // self._pictures.merge_size**2)

    def _alone(self, picture: Any, text: str = "") -> Any:
        return self._processor(
            text=[text or self.placeholder], images=[[picture]], add_special_tokens=False, return_tensors="np"
        )

    def _check_once(self) -> None:
        if self._is_checked:
            return
        text = f"user\n{self.placeholder}\nWhat?"
        ids = np.array(self._processor.tokenizer(text, add_special_tokens=False)["input_ids"])
        spliced = _spliced(ids, np.flatnonzero(ids == self._id), self._blank["input_ids"])
        if not np.array_equal(spliced, self._alone(_processors.blank_picture(), text)["input_ids"][0]):
            raise ValueError(
                f"{type(self._processor).__name__} changes the text around a picture, which Tokenize cannot"
            )
        self._is_checked = True

    @functools.cached_property
    def _blank(self) -> Any:
        return self._alone(_processors.blank_picture())

    # Loading.

    def loader_settings(self, given: Mapping[str, Any], is_packed: bool) -> dict[str, Any]:
        """Those that decode the pictures."""
        too_long = given.get("too_long")
        if is_packed and (too_long == "split" or (too_long == "truncate" and not self.is_qwen)):
            raise ValueError(f'too_long="{too_long}" would part pictures from their tokens: use "drop"')
        if is_packed and not self.is_qwen and "image_grid_thw" in self._blank:
            raise ValueError(f"the packed positions of {type(self._processor).__name__} are unknown: leave out pack")
        if given.get("image"):
            raise ValueError("the processor decides the pictures' steps, so leave out image")
        translation = _processors.translate(self._pictures)
        self._keys = [key for key in translation.layouts if self.is_qwen or key in self._blank]
        self._is_native = not translation.rest
        if translation.rest:
            return {"transform": functools.partial(self._process, given.get("transform"))}
        layouts = dict.fromkeys(translation.layouts, _wire.CONCATENATED)
        return {"image": dataclasses.replace(translation, steps=f"from=*,{translation.steps}", layouts=layouts)}

    def _process(self, then: Callable[[Any], Any] | None, sample: dict[str, Any]) -> Any:
        pictures = [_upright(name, sample.pop(name)) for name in picture_fields(sample)]
        made = _processors.run(self._pictures, pictures) if pictures else {}
        sample |= {key: made.get(key, np.zeros(0)) for key in self._keys} | {COUNTS: len(pictures)}
        sample = then(sample) if then else sample
        return {**sample, **{key: _wire.Array(sample[key], _wire.CONCATENATED) for key in self._keys}}

    def take(self, batch: Mapping[str, Any], ids: Any, documents: list[Document], row_length: int | None) -> "Pictures":
        """Finds each picture's tokens. One that truncation has cut goes, with the rest of its document."""
        counts = np.asarray(batch.get(COUNTS, np.zeros(len(documents), int)))
        arguments = {key: batch[key] for key in self._keys} if counts.any() else {}
        if not self.is_qwen:
            return Pictures(arguments, [], [])
        grids = np.asarray(arguments.get("image_grid_thw", np.zeros((0, 3), int)))
        merged = (grids[:, 1:] // self._pictures.merge_size).tolist()
        places, kept, cuts, first = [], [], [], 0
        for document, count in zip(documents, counts.tolist(), strict=True):
            own, length = merged[first : first + count], document.end - document.start
            is_token = np.concatenate([[False], ids[document.row, document.start : document.end] == self._id, [False]])
            runs = np.flatnonzero(is_token[1:] != is_token[:-1]).reshape(-1, 2).tolist()
            found, wanted = [end - start for start, end in runs], [rows * columns for rows, columns in own]
            if length == row_length:
                wanted = wanted[: len(found)]
                if found and len(found) == len(wanted) and runs[-1][1] == length and found[-1] < wanted[-1]:
                    cuts.append((document.row, max(runs.pop()[0] - 1, 0)))  # before the token that opens the picture
                    found, wanted = found[:-1], wanted[:-1]
            if found != wanted:
                raise Error(
                    f"sample {document.key!r} has {found} tokens for its pictures, and this processor gives {wanted}: "
                    "use the one that it was tokenized with, or tokenize again"
                )
            places += [
                _Place(document, document.start + start, *grid) for (start, _), grid in zip(runs, own, strict=False)
            ]
            kept += [number < len(runs) for number in range(count)]
            first += count
        if not all(kept):
            patches = np.flatnonzero(np.repeat(kept, grids.prod(1)))
            arguments = (
                {"pixel_values": batch["pixel_values"][patches], "image_grid_thw": grids[kept]} if any(kept) else {}
            )
        return Pictures(arguments, places, cuts)

    def stand_in(self, batch: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        """A blank picture's tokens and arrays, without which FSDP's other ranks would wait for the vision model."""
        if not (self.is_qwen and self._is_native):
            return self._blank["input_ids"][0], {key: np.array(self._blank[key]) for key in self._keys}
        merge, patches = self._pictures.merge_size, batch["pixel_values"]
        zeros = getattr(patches, "new_zeros", functools.partial(np.zeros, dtype=patches.dtype))
        return [self._id], {
            "pixel_values": zeros((merge**2, patches.shape[1])),
            "image_grid_thw": np.array([[1, merge, merge]]),
        }

    def token_types(self, ids: Any) -> dict[str, Any]:
        if self.is_qwen:
            return {"mm_token_type_ids": (ids == self._id).astype(np.int64)}
        blank = self._blank
        return {
            key: np.isin(ids, blank["input_ids"][blank[key] == 1]).astype(np.int64)
            for key in _TYPE_KEYS
            if key in blank
        }


class _Place(NamedTuple):
    """Where a picture's tokens begin in their row, and their grid."""

    document: Document
    start: int
    rows: int
    columns: int


class Pictures(NamedTuple):
    arguments: dict[str, Any]
    places: list[_Place]
    cuts: list[tuple[int, int]]  # the rows that end early, and where

    def rotary_positions(self, positions: Any) -> Any:
        """Qwen's four planes: a token's place in its document, and then its time, row and column."""
        planes = np.stack([positions] * 4)
        for document, start, rows, columns in self.places:
            own, end = planes[1:, document.row, : document.end], start + rows * columns
            own[:, start:end] = own[0, start] + np.indices((1, rows, columns)).reshape(3, -1)
            own[:, end:] -= rows * columns - max(rows, columns)
        return planes


def _spliced(values: Any, places: Any, replacements: Iterable[Any]) -> Any:
    first, *others = np.split(values, places)
    return np.concatenate(
        [first, *(part for new, old in zip(replacements, others, strict=True) for part in (new, old[1:]))]
    )
