"""Turns an image processor of transformers into image steps where they do the same, and runs any other.

Nothing here imports transformers. A processor is known by the classes that define its methods.
"""

import functools
import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _translation, _wire
from ._arrays import as_array
from ._translation import Translation, normalize_step

_BACKENDS = ("TorchvisionBackend", "PilBackend")
_FILTERS = {1: "lanczos", 2: "bilinear", 3: "bicubic"}  # by Pillow's numbers. torch's nearest is not Pillow's


def image_processor_of(given: Any) -> Any:
    """Takes an image processor or a processor that has one, and returns None for anything else."""
    processor = getattr(given, "image_processor", given)
    return processor if any(kind.__name__ == "BaseImageProcessor" for kind in type(processor).__mro__) else None


def _family(processor: Any) -> str:
    """The nearest class that does more than choose settings, or "" where that is not the library's own."""
    for kind in type(processor).__mro__:
        methods = {name for name, value in vars(kind).items() if callable(value)} - {"__init__", "valid_kwargs"}
        if methods:
            is_altered = any(callable(value) for value in vars(processor).values())
            return kind.__name__ if kind.__module__.startswith("transformers.") and not is_altered else ""
    return ""


def translate(processor: Any) -> Translation:
    family, filter = _family(processor).removesuffix("Pil"), _FILTERS.get(getattr(processor, "resample", None) or 0)
    if family in (*_BACKENDS, "Qwen2VLImageProcessor", "Siglip2ImageProcessor") and filter and processor.do_resize:
        translate = _fixed if family in _BACKENDS else _qwen if family.startswith("Qwen") else _naflex
        if translation := translate(processor, f":filter={filter}", _normalizing(processor)):
            return translation
    keys = run(processor, [blank_picture()])
    obstacle = f"{type(processor).__name__} has no image steps"
    return Translation("decode", [processor], obstacle, layouts=dict.fromkeys(keys, _wire.CONCATENATED))


def _normalizing(processor: Any) -> list[str]:
    if not processor.do_normalize and not processor.do_rescale:
        return []
    scale = 255 * processor.rescale_factor if processor.do_rescale else 255
    mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
    return [normalize_step(np.divide(mean, scale), np.divide(std, scale))]


def _fixed(processor: Any, filter: str, normalizing: list[str]) -> Translation | None:
    size, crop = processor.size, processor.crop_size
    if processor.do_pad or size.longest_edge or size.max_height or not (processor.do_center_crop or size.height):
        return None
    steps = [f"resize={size.shortest_edge or f'{size.width}x{size.height}'}{filter}"]
    if processor.do_center_crop:
        if max(crop.width - (size.shortest_edge or size.width), crop.height - (size.shortest_edge or size.height)) > 0:
            return None  # its two back ends pad differently
        steps.append(f"center-crop={crop.width}x{crop.height}:round=down")
    layouts = {"pixel_values": _wire.NO_LENGTHS}
    return Translation(",".join(steps + normalizing), present=_translation.as_pixel_values, layouts=layouts)


def _qwen(processor: Any, filter: str, normalizing: list[str]) -> Translation:
    side, merge, size = processor.patch_size, processor.merge_size, processor.size
    resize = f"resize-area={size.shortest_edge}..{size.longest_edge}:multiple={side * merge}{filter}"
    steps = [resize, *normalizing, f"patches={side}:merge={merge}:frames={processor.temporal_patch_size}"]
    layouts = dict.fromkeys(["pixel_values", "image_grid_thw"], _wire.CONCATENATED)
    return Translation(",".join(steps), present=functools.partial(_translation.as_qwen, side), layouts=layouts)


def _naflex(processor: Any, filter: str, normalizing: list[str]) -> Translation:
    side, count = processor.patch_size, processor.max_num_patches
    steps = [f"resize-patches={count}:patch={side}{filter}", *normalizing, f"patches={side}:count={count}"]
    layouts = dict.fromkeys(["pixel_values", "pixel_attention_mask", "spatial_shapes"], _wire.NO_LENGTHS)
    return Translation(",".join(steps), present=functools.partial(_translation.as_naflex, side), layouts=layouts)


def blank_picture() -> Any:
    return importlib.import_module("PIL.Image").new("RGB", (64, 64))


def run(processor: Any, pictures: Sequence[Any]) -> dict[str, Any]:
    """Returns arrays that make the processor's own batch when they are concatenated and padded."""
    results = {name: as_array(value) for name, value in processor(images=pictures, return_tensors="np").items()}
    for name, array in results.items():
        if array is None or not array.ndim:
            raise TypeError(f"{type(processor).__name__} returns {name}, which is no array: call it in collate instead")
    return results


def is_feature_extractor(given: Any) -> bool:
    return hasattr(getattr(given, "feature_extractor", given), "sampling_rate")


def audio_steps(audio: Any) -> str | None:
    """Takes steps, Whisper's feature extractor or its processor, or a sequence of those."""
    if isinstance(audio, str | None):
        return audio
    if isinstance(audio, list | tuple) and audio:
        return ",".join(str(audio_steps(part)) for part in audio)
    extractor = getattr(audio, "feature_extractor", audio)
    if _family(extractor) == "WhisperFeatureExtractor":
        usual = {"sampling_rate": 16000, "hop_length": 160, "n_fft": 400, "dither": 0, "padding_value": 0}
        if (
            all(getattr(extractor, name) == value for name, value in usual.items())
            and extractor.padding_side == "right"
        ):
            length = f"{extractor.chunk_length}s"
            return f"mono,resample=16000,crop={length},pad={length},log-mel={extractor.feature_size}"
    raise ValueError(
        f'audio must be steps such as "mono,resample=16000", or Whisper\'s feature extractor with its usual settings, '
        f"and is a {type(audio).__name__}"
    )
