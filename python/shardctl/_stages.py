"""Python functions as steps of the reader. They run on many samples at once, ahead of the loop."""

import atexit
import concurrent.futures
import os
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from . import _fields, _native, _wire
from ._arrays import as_array
from ._translate import advice_for

_EXIT_WAIT_SECONDS = 30  # for calls under way, so that a function that is stuck cannot keep the process alive


@dataclass(frozen=True)
class Map:
    """Sets target to function(value of source, rng). rng depends on the seed, the epoch and the sample alone.

    source is a field, an earlier stage's target, "image", "mask", or None for the whole sample as a dict.
    """

    source: str | None
    target: str
    function: Callable[[Any, np.random.Generator], Any]


@dataclass(frozen=True)
class Filter:
    """Turns a sample into padding unless function(value of source, rng) is true, so that ranks keep in step.

    The value is None where the sample lacks the field. With padding="drop" the batch is shorter instead.
    """

    source: str | None
    function: Callable[[Any, np.random.Generator], Any]


@dataclass(frozen=True)
class Deterministic:
    """Sets target to function(value of source), which cache_decoded keeps. Change version whenever function changes."""

    source: str
    target: str
    version: str
    function: Callable[[Any], Any]
    returns: Literal["array", "str", "bytes"] = "array"


Stage = Map | Filter | Deterministic


class Function(NamedTuple):
    description: dict[str, Any]  # for functions.go
    call: Callable[..., Any]


class Functions:
    """A loader's decoders and stages, and the threads that answer Go's calls of them."""

    def __init__(self, decoders: Mapping[str, Callable[[bytes], Any]], stages: Sequence[Stage]) -> None:
        self._all = [_decoder(extension, decode) for extension, decode in decoders.items()] + list(map(_stage, stages))
        self._advice = [advice_for(each) for each in (*decoders.values(), *(stage.function for stage in stages))]
        self.descriptions = [function.description for function in self._all]

    def serve(self, id: int, threads: int) -> None:
        """Starts the threads, which end when the reader is closed."""
        for _ in range(threads if self._all else 0):
            # A function may be a method of the loader's owner, which a strong reference would keep alive for good.
            thread = threading.Thread(target=_answer_calls, args=(id, weakref.ref(self)), name="shardctl", daemon=True)
            _threads[thread] = id
            thread.start()

    def answer(self, number: int, arguments: list[Any]) -> tuple[bytes, str]:
        """Returns a function's packed result, or else how it failed."""
        try:
            return _wire.pack(self._all[number].call(*arguments)), ""
        except BaseException as error:  # whatever it is, the reader is waiting to hear of it
            return b"", describe(error) + self._advice[number]


def _for_go(value: Any) -> Any:
    if isinstance(value, str | bytes | bytearray | memoryview):
        return value if isinstance(value, str) else bytes(value)
    array = as_array(value)
    return _wire.of_json(_fields.encode("json", value)) if array is None else _wire.of_array(array)


def _decoder(extension: str, decode: Callable[[bytes], Any]) -> Function:
    return Function({"Kind": "decoder", "Source": extension}, lambda data: _for_go(decode(data)))


def _stage(stage: Stage) -> Function:
    if not isinstance(stage, Stage) or not callable(stage.function):
        raise ValueError(f"{stage!r} is not a shardctl.Map, Filter or Deterministic of a function")
    described = {name: value for name, value in vars(stage).items() if name != "function"}
    if isinstance(stage, Deterministic):
        if stage.returns not in ("array", "str", "bytes"):
            raise ValueError(f"returns is {stage.returns!r}, and must be 'array', 'str' or 'bytes'")
        return Function({"Kind": "deterministic", **described}, lambda value: _for_go(stage.function(value)))

    def call(value: Any, seed: int) -> Any:
        result = stage.function(value, np.random.default_rng(seed))
        return _for_go(result) if isinstance(stage, Map) else bool(result)

    return Function({"Kind": "map" if isinstance(stage, Map) else "filter", **described}, call)


_threads: "weakref.WeakKeyDictionary[threading.Thread, int]" = weakref.WeakKeyDictionary()  # and their readers' ids


def _answer_calls(id: int, find: Callable[[], Functions | None]) -> None:
    ticket, result, failure = 0, b"", ""
    while (call := _native.call("exchange", id, result, ticket=ticket, failure=failure)) and (functions := find()):
        ticket, number, arguments = call
        result, failure = functions.answer(number, arguments)
        del functions


@atexit.register
def _end_threads() -> None:
    """Python kills the threads that are left when it exits, and killing one inside torch aborts the process."""
    running = {thread: id for thread, id in _threads.items() if thread.is_alive()}
    for id in set(running.values()):
        _native.close(id)
    deadline = time.monotonic() + _EXIT_WAIT_SECONDS
    for thread in running:
        thread.join(deadline - time.monotonic())


def describe(error: BaseException) -> str:
    """Names an exception, and the line of the user's function that it came from."""
    ours = (os.path.dirname(__file__), os.path.dirname(concurrent.futures.__file__))
    theirs = [
        frame for frame in traceback.extract_tb(error.__traceback__) if os.path.dirname(frame.filename) not in ours
    ]
    place = f" (at {theirs[0].filename}:{theirs[0].lineno})" if theirs else ""
    return traceback.format_exception_only(error)[0].strip() + place
