"""The pictures and videos of conversations: their placeholders among the tokens, and their part of a batch."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from .. import _processors, _wire
from .._native import Error
from . import _videos
from ._pictures import picture_fields, upright, upright_size
from ._rows import Document, Place, Rows

_QWEN = {"Qwen2VLProcessor", "Qwen2_5_VLProcessor", "Qwen3VLProcessor"}
_TYPE_KEYS = ("mm_token_type_ids", "token_type_ids")
_COUNTS = "image.counts"


class Vision:
    """What a processor with pictures does, as far as Tokenize and Loader must know."""

    def __init__(self, processor: Any) -> None:
        self._processor, self._pictures = processor, processor.image_processor
        self._family = next((kind.__name__ for kind in type(processor).__mro__ if kind.__name__ in _QWEN), "")
        self.is_qwen = self._is_checked = bool(self._family)
        self.placeholders = {"image": str(getattr(processor, "boi_token", None) or processor.image_token)}
        self.placeholders |= {"video": processor.video_token} if self.is_qwen else {}
        self._ids = {kind: processor.tokenizer.convert_tokens_to_ids(text) for kind, text in self.placeholders.items()}
        self._keys: list[str] = []  # the pictures' in a batch
        self._is_native = self._has_videos = False
        self._tokens_per_second = 0.0

    @property
    def settings(self) -> list[str]:
        parts = [self._pictures, *([self._processor.video_processor] if self.is_qwen else [])]
        return [part.to_json_string() for part in parts]

    def media_fields(self, names: Iterable[str]) -> dict[str, list[str]]:
        return {"image": picture_fields(names)} | ({"video": _videos.video_fields(names)} if self.is_qwen else {})

    # Tokenizing.

    def expand(self, ids: Any, labels: Any, fields: Mapping[str, Any], ignored: int) -> tuple[Any, Any]:
        """Gives each placeholder as many tokens as its picture or video takes."""
        for kind, names in self.media_fields(fields).items():
            places = np.flatnonzero(ids == self._ids[kind])
            if len(names) != len(places):
                what = "pictures" if kind == "image" else "videos"
                if not len(places):
                    raise ValueError(
                        f"it has {what}, and its text has no {self.placeholders[kind]} for them: only a chat gets "
                        "that from its template, so store a plain text or prompt as messages"
                    )
                raise ValueError(f"its placeholders number {len(places)}, and its {what} {len(names)}")
            if names:
                self._check_once()
                tokens = [self._tokens_of(kind, name, fields[name]) for name in names]
                reach = int(kind == "video")  # whose tokens include those that open and close it
                labels = _spliced(
                    ids if labels is None else labels, places, [[ignored] * len(t) for t in tokens], reach
                )
                ids = _spliced(ids, places, tokens, reach)
        return ids, labels

    def _tokens_of(self, kind: str, name: str, data: bytes) -> Any:
        if kind == "video":
            return _videos.process(self._processor, {name: data}, is_blank=True)["input_ids"][0]
        if not self.is_qwen:
            return self._alone(upright(name, data))["input_ids"][0]
        patches = self._pictures.get_number_of_image_patches(*upright_size(name, data), {})
        return [self._ids[kind]] * (patches // self._pictures.merge_size**2)

    def _alone(self, picture: Any, text: str = "") -> Any:
        text = text or self.placeholders["image"]
        return self._processor(text=[text], images=[[picture]], add_special_tokens=False, return_tensors="np")

    def _check_once(self) -> None:
        if self._is_checked:
            return
        text = f"user\n{self.placeholders['image']}\nWhat?"
        ids = np.array(self._processor.tokenizer(text, add_special_tokens=False)["input_ids"])
        spliced = _spliced(ids, np.flatnonzero(ids == self._ids["image"]), self._blank["input_ids"], 0)
        if not np.array_equal(spliced, self._alone(_processors.blank_picture(), text)["input_ids"][0]):
            raise ValueError(f"{type(self._processor).__name__} changes the text around a picture, and Tokenize cannot")
        self._is_checked = True

    @functools.cached_property
    def _blank(self) -> Any:
        return self._alone(_processors.blank_picture())

    @functools.cached_property
    def _blank_video(self) -> Any:
        return _videos.blank(self._processor)

    # Loading.

    def prepare(
        self, given: Mapping[str, Any], kinds: set[str], is_packed: bool, tokens_per_second: float | None
    ) -> dict[str, Any]:
        """Takes the kinds of media that the samples have, and returns the settings that decode them."""
        too_long, self._has_videos = given.get("too_long"), "video" in kinds
        if is_packed and (too_long == "split" or (too_long == "truncate" and (self._has_videos or not self.is_qwen))):
            raise ValueError(f'too_long="{too_long}" would part pictures from their tokens: use "drop"')
        if is_packed and not self.is_qwen and "image_grid_thw" in self._blank:
            raise ValueError(f"the packed positions of {type(self._processor).__name__} are unknown: leave out pack")
        if given.get("image") or given.get("video"):
            raise ValueError("the processor decides the steps, so leave out image and video")
        if self._has_videos and self._family == "Qwen2_5_VLProcessor":
            if not tokens_per_second:
                raise ValueError(
                    "Qwen2.5-VL's videos need tokens_per_second=model.config.vision_config.tokens_per_second"
                )
            self._tokens_per_second = tokens_per_second
        settings: dict[str, Any] = {}
        if "image" in kinds:
            translation = _processors.translate(self._pictures)
            self._keys = [key for key in translation.layouts if self.is_qwen or key in self._blank]
            self._is_native, layouts = not translation.rest, dict.fromkeys(self._keys, _wire.CONCATENATED)
            if self._is_native:
                settings["image"] = dataclasses.replace(
                    translation, steps=f"from=*,{translation.steps}", layouts=layouts
                )
        if self._has_videos or not self._is_native:
            settings["transform"] = functools.partial(self._process, given.get("transform"))
        return settings

    def _process(self, then: Callable[[Any], Any] | None, sample: dict[str, Any]) -> Any:
        keys = []
        if self._keys and not self._is_native:
            pictures = [upright(name, sample.pop(name)) for name in picture_fields(sample)]
            made, keys = _processors.run(self._pictures, pictures) if pictures else {}, self._keys
            sample |= {key: made.get(key, np.zeros(0)) for key in keys} | {_COUNTS: len(pictures)}
        if self._has_videos:
            videos = {name: sample.pop(name) for name in _videos.video_fields(sample)}
            made, keys = _videos.process(self._processor, videos) if videos else {}, [*keys, *_videos.KEYS]
            sample |= {key: np.asarray(made.get(key, [])) for key in _videos.KEYS} | {_videos.COUNTS: len(videos)}
        sample = then(sample) if then else sample
        return {**sample, **{key: _wire.Array(sample[key], _wire.CONCATENATED) for key in keys}}

    def arguments(self, batch: Mapping[str, Any], rows: Rows) -> dict[str, Any]:
        """Those of a batch's media. It finds their tokens in the rows, which it may change."""
        documents, arguments = rows.documents(batch["__key__"]), {}
        if self._keys:
            arguments = self._take_pictures(batch, rows, documents)
        videos = self._take_videos(batch, rows, documents) if self._has_videos else {}
        # Without a picture or a video of its own, a rank would keep FSDP's others waiting for the vision model.
        hidden: list[int] = []
        if self._keys and not arguments:
            hidden, arguments = self._stand_in(batch)
        if self._has_videos and not videos:
            hidden += [self._ids["video"]] * np.count_nonzero(self._blank_video["input_ids"] == self._ids["video"])
            videos = {key: np.array(self._blank_video[key]) for key in _videos.KEYS[:2]}
        rows.hide(hidden)
        return arguments | videos | self._token_types(rows.ids)

    def _take_pictures(self, batch: Mapping[str, Any], rows: Rows, documents: list[Document]) -> dict[str, Any]:
        """A picture that truncation has cut goes, with the rest of its document."""
        counts = np.asarray(batch.get(_COUNTS, np.zeros(len(documents), int)))
        arguments = {key: batch[key] for key in self._keys} if counts.any() else {}
        if not self.is_qwen:
            return arguments
        grids, kept = np.asarray(arguments.get("image_grid_thw", np.zeros((0, 3), int))), []
        for document, own in zip(documents, np.split(grids, counts.cumsum())[:-1], strict=True):
            runs, shapes = rows.runs(document, self._ids["image"]), self._shapes(own)
            if rows.may_be_truncated(document):
                shapes = shapes[: len(runs)]
                if (
                    runs
                    and len(runs) == len(shapes)
                    and runs[-1].stop == document.end
                    and len(runs[-1]) < np.prod(shapes[-1])
                ):
                    rows.cut(document.row, max(runs[-1].start - 1, 0))  # before the token that opens the picture
                    runs, shapes = runs[:-1], shapes[:-1]
            _place(rows, document, runs, shapes, [1.0] * len(shapes))
            kept += [number < len(runs) for number in range(len(own))]
        if all(kept):
            return arguments
        patches = np.flatnonzero(np.repeat(kept, grids.prod(1)))
        return {"pixel_values": batch["pixel_values"][patches], "image_grid_thw": grids[kept]} if any(kept) else {}

    def _take_videos(self, batch: Mapping[str, Any], rows: Rows, documents: list[Document]) -> dict[str, Any]:
        counts = np.asarray(batch.get(_videos.COUNTS, np.zeros(len(documents), int)))
        arguments = {key: batch[key] for key in _videos.KEYS[:2]} if counts.any() else {}
        grids = np.asarray(arguments.get("video_grid_thw", np.zeros((0, 3), int)))
        intervals = np.ones(len(grids), np.float32)
        if self._tokens_per_second and arguments:
            intervals = self._tokens_per_second * np.asarray(batch["second_per_grid_ts"], np.float32)
        for document, count, end in zip(documents, counts, counts.cumsum(), strict=True):
            shapes, own = self._shapes(grids[end - count : end]), list(intervals[end - count : end])
            if self._family == "Qwen3VLProcessor":  # which has a picture for each pair of frames
                shapes = [(1, *sides) for pairs, *sides in shapes for _ in range(pairs)]
                own = [1.0] * len(shapes)
            _place(rows, document, rows.runs(document, self._ids["video"]), shapes, own)
        return arguments

    def _shapes(self, grids: Any) -> list[Any]:
        """In tokens, and not in patches."""
        merge = self._pictures.merge_size
        return [(times, height // merge, width // merge) for times, height, width in grids.tolist()]

    def _stand_in(self, batch: Mapping[str, Any]) -> tuple[list[int], dict[str, Any]]:
        """A blank picture's tokens and arrays."""
        if not (self.is_qwen and self._is_native):
            return self._blank["input_ids"][0].tolist(), {key: np.array(self._blank[key]) for key in self._keys}
        merge, patches = self._pictures.merge_size, batch["pixel_values"]
        zeros = getattr(patches, "new_zeros", functools.partial(np.zeros, dtype=patches.dtype))
        grid = np.array([[1, merge, merge]])
        return [self._ids["image"]], {"pixel_values": zeros((merge**2, patches.shape[1])), "image_grid_thw": grid}

    def _token_types(self, ids: Any) -> dict[str, Any]:
        if self.is_qwen:
            return {"mm_token_type_ids": (ids == self._ids["image"]) + 2 * (ids == self._ids["video"])}
        blank, keys = self._blank, [key for key in _TYPE_KEYS if key in self._blank]
        return {key: np.isin(ids, blank["input_ids"][blank[key] == 1]).astype(np.int64) for key in keys}


def _place(rows: Rows, document: Document, runs: list[range], shapes: list[Any], intervals: list[Any]) -> None:
    found, wanted = [len(run) for run in runs], [times * height * width for times, height, width in shapes]
    if found != wanted:
        raise Error(
            f"sample {document.key!r} has {found} tokens for its pictures, and this processor gives {wanted}: "
            "use the one that it was tokenized with, or tokenize again"
        )
    rows.places += [Place(document, *each) for each in zip(runs, shapes, intervals, strict=True)]


def _spliced(values: Any, places: Any, replacements: Iterable[Any], reach: int) -> Any:
    """Replaces the value at each place, and so many on either side of it."""
    first, *others = np.split(values, places - reach)
    pairs = zip(replacements, others, strict=True)
    return np.concatenate([first, *(part for new, old in pairs for part in (new, old[1 + 2 * reach :]))])
