"""Tells which framework is calling, where one changes how a loader is used and offers no way to ask."""

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any


def methods_of(module: str) -> Iterator[tuple[Any, str]]:
    """Yields (self, method's name) for the calls under way, innermost first, in modules whose name ends so."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_globals.get("__name__", "").endswith(module):
            yield frame.f_locals.get("self"), frame.f_code.co_name
        frame = frame.f_back


def epoch_that_lightning_reads_ahead() -> int | None:
    """Lightning keeps one batch ahead of a training loader that has no length, and takes the first before it calls
    set_epoch. Within that first request this returns the trainer's epoch, and otherwise None.
    """
    if not any(method == "__iter__" for _, method in methods_of(".loops.fetchers")):
        return None
    if any(methods_of(".loops.evaluation_loop")):
        return None
    return next((loop.epoch_progress.current.processed for loop, _ in methods_of(".loops.fit_loop")), None)
