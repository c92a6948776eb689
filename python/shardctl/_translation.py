"""What a transform or an image processor is turned into, and the forms in which libraries give their results."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Translation:
    steps: str
    rest: Sequence[Callable[[Any], Any]] = ()  # to run in turn on the steps' result, as a PIL image
    obstacle: str = ""  # the first transform that has no step, and why
    # Makes the library's own result of the steps' tensor and its ".sizes", for a batch or for a sample.
    present: Callable[[Any, Any], dict[str, Any]] | None = None
    # An image processor's keys, which take the tensor's place in a batch, and how each is batched.
    layouts: Mapping[str, int] = field(default_factory=dict)


def number(value: Any) -> str:
    return np.format_float_positional(float(value), 12, fractional=False, trim="-")


def numbers(values: Any) -> str:
    texts = [number(np.format_float_positional(value)) for value in np.asarray(values, np.float32).flat]
    return "/".join(texts[:1] if len(set(texts)) == 1 else texts)


def normalize_step(mean: Any, std: Any) -> str:
    return f"normalize:mean={numbers(mean)}:std={numbers(std)}"


def _library(array: Any) -> Any:
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def _as_type(array: Any, name: str) -> Any:
    return array.astype(name) if isinstance(array, np.ndarray) else array.to(getattr(sys.modules["torch"], name))


def _patch_numbers(patches: Any, grid: Any) -> tuple[Any, Any]:
    """Counts along the patches, and says which are no padding."""
    on_device = {} if isinstance(grid, np.ndarray) else {"device": grid.device}
    places = _library(grid).arange(patches.shape[-2], **on_device)
    return places, places < grid[..., :1] * grid[..., 1:]


def as_pixel_values(pixels: Any, _: Any) -> dict[str, Any]:
    return {"pixel_values": pixels}


def as_qwen(side: int, patches: Any, sizes: Any) -> dict[str, Any]:
    grid, library = _as_type(sizes.reshape(-1, 2) // side, "int64"), _library(sizes)
    return {"pixel_values": patches, "image_grid_thw": library.concatenate([library.ones_like(grid[:, :1]), grid], 1)}


def as_naflex(side: int, patches: Any, sizes: Any) -> dict[str, Any]:
    grid = _as_type(sizes // side, "int64")
    mask = _as_type(_patch_numbers(patches, grid)[1], "int32")
    return {"pixel_values": patches, "pixel_attention_mask": mask, "spatial_shapes": grid}


def as_timm_patches(side: int, patches: Any, sizes: Any) -> dict[str, Any]:
    grid = _as_type(sizes // side, "int64")
    (places, is_valid), columns = _patch_numbers(patches, grid), grid[..., 1:].clip(1)
    coordinates = _library(grid).stack([places // columns * is_valid, places % columns * is_valid], -1)
    return {"patches": patches, "patch_coord": coordinates, "patch_valid": is_valid, "seq_len": patches.shape[-2]}
