"""Tells which framework is calling, where one changes how a loader is used and offers no way to ask."""

import sys
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def methods_of(module: str) -> Iterator[tuple[Any, str]]:
    """Yields (self, method's name) for the calls under way, innermost first, in modules whose name ends so."""
    for frame in _frames():
        if frame.f_globals.get("__name__", "").endswith(module):
            yield frame.f_locals.get("self"), frame.f_code.co_name


def variables_of(function: str) -> Iterator[Mapping[str, Any]]:
    """Yields the local variables of the calls under way of functions with that name."""
    return (frame.f_locals for frame in _frames() if frame.f_code.co_name == function)


def call_stack() -> str:
    """Names the calls under way, up to the script, in a way that is the same on any machine."""
    calls = []
    for frame in _frames():
        calls.append(f"{frame.f_code.co_name}:{frame.f_lineno}")
        if frame.f_code.co_name == "<module>":
            break
    return " ".join(calls)


def epoch_that_lightning_reads_ahead() -> int | None:
    """Lightning keeps one batch ahead of a training loader that has no length, and takes the first before it calls
    set_epoch. Within that first request this returns the trainer's epoch, and otherwise None.
    """
    if not any(method == "__iter__" for _, method in methods_of(".loops.fetchers")):
        return None
    if any(methods_of(".loops.evaluation_loop")):
        return None
    return next((loop.epoch_progress.current.processed for loop, _ in methods_of(".loops.fit_loop")), None)
