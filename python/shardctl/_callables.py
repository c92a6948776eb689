"""The part of an image transform that has no steps. Its results come out as torch's default_collate would make them."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _processors, _wire
from ._arrays import as_array
from ._native import Error


@dataclass
class Nested:
    """Dicts and lists, with a name in the place of each array. Go batches each array under its name."""

    names: Any

    @staticmethod
    def of(value: Any) -> "Nested | None":
        """Takes a sample's value, or a batch's list of them."""
        first, *others = value if isinstance(value, list) and value else [value]
        if isinstance(first, Nested) and any(other != first for other in others):
            raise Error("the transform gave results of different forms, which cannot share a batch")
        return first if isinstance(first, Nested) else None

    def fill(self, array_of: Callable[[str], Any]) -> Any:
        return _map_leaves(self.names, array_of)


def _map_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, Mapping):
        return {key: _map_leaves(item, change) for key, item in value.items()}
    return [_map_leaves(item, change) for item in value] if isinstance(value, list | tuple) else change(value)


def run_on_picture(name: str, chain: Sequence[Callable[[Any], Any]], pixels: Any, dtype: str | None) -> dict[str, Any]:
    """Takes uint8 pixels, height first, and returns values for Go."""
    result = importlib.import_module("PIL.Image").fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    for transform in chain:
        result = transform(result)
    if not isinstance(result, Mapping | list | tuple):
        return {name: _wire.Array(_converted(_array_of(result), dtype, scales_bytes=True), _wire.NO_LENGTHS)}
    values: dict[str, Any] = {}

    def add(leaf: Any) -> str:
        part = f"{name} (result {len(values)})"
        values[part] = _wire.Array(_converted(_array_of(leaf), dtype, scales_bytes=False), _wire.NO_LENGTHS)
        return part

    nested = Nested(_map_leaves(result, add))
    return {**values, name: _wire.of_object(nested)}


def run_processor(processor: Any, pixels: Any, dtype: str | None) -> dict[str, Any]:
    results = _processors.run(processor, [importlib.import_module("PIL.Image").fromarray(pixels)])
    return {
        name: _wire.Array(_converted(array, dtype, scales_bytes=False), _wire.CONCATENATED)
        for name, array in results.items()
    }


def _array_of(value: Any) -> Any:
    if isinstance(value, importlib.import_module("PIL.Image").Image):
        value = np.moveaxis(np.atleast_3d(value), -1, 0)  # as the steps give a picture
    array = as_array(value)
    if array is None:
        raise TypeError(
            f"it returned a {type(value).__name__}, and must return tensors, arrays, numbers or PIL images, "
            "alone or in lists and dicts"
        )
    return array


def _converted(array: Any, dtype: str | None, scales_bytes: bool) -> Any:
    """Gives pictures the loader's dtype. Bytes inside a list or a dict may be a mask, and stay."""
    if not dtype or array.ndim < 2:
        return array
    is_float = "float" in str(array.dtype)
    if dtype == "uint8" and is_float:
        raise TypeError('it returned floats, and dtype is "uint8"')
    if dtype == "uint8" or not (is_float or (scales_bytes and str(array.dtype).endswith("uint8"))):
        return array
    if dtype == "bfloat16" or _wire.is_tensor(array):
        torch = importlib.import_module("torch")
        tensor = array if _wire.is_tensor(array) else torch.from_numpy(array.copy())
        return (tensor if is_float else tensor / 255).to(getattr(torch, dtype))
    return (array if is_float else array / np.float32(255)).astype(dtype)
