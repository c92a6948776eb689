"""The user's functions as a worker calls them: from what Go sends, to what it takes back."""

import functools
import os
import traceback
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from . import _fields, _wire
from ._arrays import Arrays, as_array, is_array, is_number
from ._pictures import Pictures
from ._stages import Deterministic, Map, Stage
from ._translate import advice_for

_INT64 = range(-(2**63), 2**63)


class Function(NamedTuple):
    description: dict[str, Any]  # for functions.go
    call: Callable[[Any, int], Any]  # with the argument and a seed
    advice: str = ""  # for when it fails

    def failure(self, error: BaseException) -> list[str]:
        """A line that names the exception and its place in the user's code, its traceback, and its classes."""
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames if os.path.dirname(frame.filename) != os.path.dirname(__file__)]
        place = f" (at {theirs[0].filename}:{theirs[0].lineno})" if theirs else ""
        summary = traceback.format_exception_only(error)[0].strip() + place + self.advice
        if "CUDA in forked subprocess" in summary:
            summary += "; a function that uses the GPU needs processes=False"
        texts = [summary, "".join(traceback.format_exception(error)).rstrip()]
        classes = [f"{each.__module__}.{each.__qualname__}" for each in type(error).__mro__]
        return [text.encode(errors="backslashreplace").decode() for text in texts] + classes


def functions_of(settings: Mapping[str, Any], pictures: Pictures, arrays: Arrays) -> list[Function]:
    functions = [_decoder(extension, decode) for extension, decode in (settings["decoders"] or {}).items()]
    functions += map(_stage, settings["stages"] or ())
    for name, translation in pictures.in_python.items():
        described = {"Kind": "picture", "Target": name, "Steps": translation.steps}
        functions.append(Function(described, functools.partial(pictures.finish_in_python, name)))
    transform, collate = settings["transform"], settings["collate"]

    def is_batched(name: str) -> bool:  # or else collate gets it just as it is
        return not collate or name in (settings["pack"] or ())

    def call_transform(sample: Any, _: int) -> Any:
        result = _entries(transform(pictures.as_sample(sample, arrays)), "the transform")
        return {name: _of_transform(name, value, pictures, is_batched(name)) for name, value in result}

    def call_collate(samples: Any, _: int) -> Any:
        result = collate(samples if transform else [pictures.as_sample(sample, arrays) for sample in samples])
        return {name: _of_collate(value) for name, value in _entries(result, "collate")}

    functions += [Function({"Kind": "transform"}, call_transform, advice_for(transform))] if transform else []
    return functions + ([Function({"Kind": "collate"}, call_collate)] if collate else [])


def _value(value: Any) -> Any:
    """Takes the result of a decoder or a stage."""
    if isinstance(value, str | bytes | bytearray | memoryview):
        return value if isinstance(value, str) else bytes(value)
    array = as_array(value)
    return _wire.of_json(_fields.encode("json", value)) if array is None else _wire.Array(array)


def _decoder(extension: str, decode: Callable[[bytes], Any]) -> Function:
    return Function({"Kind": "decoder", "Source": extension}, lambda data, _: _value(decode(data)), advice_for(decode))


def _stage(stage: Stage) -> Function:
    if not isinstance(stage, Stage) or not callable(stage.function):
        raise ValueError(f"{stage!r} is not a shardctl.Map, Filter or Deterministic of a function")
    if isinstance(stage, Deterministic) and stage.returns not in ("array", "str", "bytes"):
        raise ValueError(f"returns is {stage.returns!r}, and must be 'array', 'str' or 'bytes'")

    def call(value: Any, seed: int) -> Any:
        if isinstance(stage, Deterministic):
            return _value(stage.function(value))
        result = stage.function(value, np.random.default_rng(seed))
        return _value(result) if isinstance(stage, Map) else bool(result)

    kind = "deterministic" if isinstance(stage, Deterministic) else "map" if isinstance(stage, Map) else "filter"
    described = {name: value for name, value in vars(stage).items() if name != "function"}
    return Function({"Kind": kind, **described}, call, advice_for(stage.function))


def _entries(result: Any, function: str) -> list[tuple[str, Any]]:
    if not isinstance(result, Mapping):
        raise TypeError(f"{function} returned a {type(result).__name__}, and must return a dict")
    if not all(isinstance(name, str) for name in result):
        raise TypeError(f"{function} must return a dict whose keys are strings")
    return [entry for entry in result.items() if entry[0] not in ("__key__", "__padding__")]


def _of_transform(name: str, value: Any, pictures: Pictures, is_batched: bool) -> Any:
    """Whether a result becomes a tensor goes by its type alone, so that it is the same in every batch."""
    kind = type(value)
    if kind is _wire.Array or kind in (str, bytes, float, bool) or (kind is int and value in _INT64):
        return value
    array = as_array(value) if is_batched and (is_array(value) or is_number(value)) else None
    return _wire.of_object(value) if array is None else _wire.Array(array, pictures.layout_of(name, array.ndim))


def _of_collate(value: Any) -> Any:
    """Here too the type decides. A list of lists may be ragged in another batch, so it stays a list."""
    is_other_list = isinstance(value, list | tuple) and not (value and all(map(is_number, value)))
    array = None if is_other_list else as_array(value)
    return _wire.of_object(value) if array is None else _wire.Array(array)
