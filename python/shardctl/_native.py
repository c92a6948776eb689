"""The way into the Go library."""

import contextlib
import ctypes
import functools
import importlib.metadata
import itertools
import json
import logging
import operator
import os
import sys
from pathlib import Path
from typing import Any

from . import _wire

BINARIES = Path(__file__).parent / "_bin"
_BUNDLED = ("libjpeg", "libdeflate", "libwebp", "libtiff", "libsndfile", "libsoxr", "libmpg123")
POLL_MILLISECONDS = 100  # how long Ctrl-C may go unheard

# The arguments of Loader and Writer, which enter themselves here. Go's messages name them.
ARGUMENTS: set[str] = set()

log = logging.getLogger("shardctl")


class Error(RuntimeError):
    """A failure to read or write. Where a sample is the cause, the message names its shard and key."""


class OutOfGPUMemory(Error):
    """The GPU had no room for a batch."""


class WorkerEnded(Error):
    """A process that ran the user's functions is gone."""


_ERRORS = {"usage": ValueError, "gpu_memory": OutOfGPUMemory, "worker_ended": WorkerEnded}


def _error_of(reply: dict[str, Any]) -> Exception:
    """Where a function of the user's has raised, a handler of that exception's own type catches the error too."""
    message, raised = reply["error"], reply.get("raised")
    if not raised:
        return _ERRORS.get(reply.get("kind", ""), Error)(message)
    message += f"\n\nIn the worker:\n{raised['Traceback']}"
    known = {f"{each.__module__}.{each.__qualname__}": each for each in _subclasses(Exception)}
    plain = {"__init__": Exception.__init__, "__str__": Exception.__str__, "__reduce__": lambda _: (Error, (message,))}
    for name in raised["Types"]:
        with contextlib.suppress(KeyError, TypeError):  # not every type can be a base
            error: Error = type("Error", (Error, known[name]), {**plain, "__module__": "shardctl"})(message)
            return error
    return Error(message)


def _subclasses(base: type) -> list[type]:
    derived: list[type] = type.__subclasses__(base)
    return [base, *(each for own in derived for each in _subclasses(own))]


def environment() -> dict[str, str]:
    """The process's environment, with the libraries that pip has installed unless it names others."""
    return {**_installed_libraries(), **os.environ}


@functools.cache
def _installed_libraries() -> dict[str, str]:
    # auditwheel gives the wheel's libraries names of their own, such as libjpeg-1a2b3c4d.so.8, which clash with none.
    folder = Path(__file__).parents[1] / "shardctl.libs"
    paths = {f"SHARDCTL_{name.upper()}": str(file) for name in _BUNDLED for file in folder.glob(f"{name}-*")}
    for package in "nvidia-nvjpeg", "nvidia-nvjpeg-cu12":  # the last one wins, and CUDA 12's runs on either driver
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            for file in importlib.metadata.files(package) or []:
                if file.match("libnvjpeg.so.*"):
                    paths["SHARDCTL_LIBNVJPEG"] = os.path.abspath(file.locate())
    return {name: path for name, path in paths.items() if os.path.exists(path)}


_loaded: tuple[int, ctypes.CDLL] | None = None  # and by which process
_READ_ONLY = 0x100
_view_of = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)
_ids = itertools.count(1)
_encode = json.JSONEncoder(default=operator.index).encode


def owner() -> int | None:
    """The process that has loaded the library."""
    return _loaded[0] if _loaded else None


def library() -> ctypes.CDLL:
    """Loads the library on first use, so that a process which has only imported shardctl may still fork."""
    global _loaded
    if _loaded is None:
        loaded = ctypes.CDLL(str(BINARIES / "libshardctl.so"))
        for name, result, arguments in [
            ("shardctlStart", ctypes.c_size_t, [ctypes.c_char_p, ctypes.c_char_p, ctypes.c_size_t]),
            ("shardctlWait", ctypes.c_void_p, [ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p]),
            ("shardctlTryWrite", ctypes.c_int, [ctypes.c_int64, ctypes.c_char_p, ctypes.c_size_t]),
            ("shardctlEnd", None, [ctypes.c_size_t]),
            ("shardctlHandOver", ctypes.c_void_p, [ctypes.c_void_p, ctypes.c_size_t]),
            ("shardctlFree", None, [ctypes.c_void_p]),
            ("shardctl_return_tensor", None, [ctypes.c_void_p]),
        ]:
            function = getattr(loaded, name)
            function.restype, function.argtypes = result, arguments
        _loaded = os.getpid(), loaded
    if _loaded[0] != os.getpid():
        raise Error(
            "shardctl cannot run in a fork of a process that has used it: make the first Loader after the fork, or "
            'spawn the processes (for a DataLoader, pass multiprocessing_context="spawn")'
        )
    return _loaded[1]


def _report(level: int, text: str) -> None:
    if level == logging.INFO and not log.hasHandlers() and log.level <= level:
        print(f"shardctl: {text}", file=sys.stderr)  # logging that nobody has set up shows only warnings
    else:
        log.log(level, "%s", text)


def new_id() -> int:
    return next(_ids)


def call(op: str, id: int, payload: bytes = b"", **request: Any) -> Any:
    """Makes a request of the reader or writer with that id. The GIL is free while it waits."""
    go, size = library(), ctypes.c_size_t()
    if op in ("open", "create", "place", "cores") or "writer" in request:
        request |= {"environment": environment(), "arguments": list(ARGUMENTS)}
    task = go.shardctlStart(_encode({"op": op, "id": id, **request}).encode(), payload, len(payload))
    try:
        while True:
            address = go.shardctlWait(task, POLL_MILLISECONDS, ctypes.byref(size))
            reply = _wire.unpack(_view_of(address, size.value, _READ_ONLY))
            for level, text in reply["logs"] or ():
                _report(getattr(logging, level), text)
            if "failure" in reply:
                raise _error_of(reply["failure"])
            if "result" in reply:
                return reply["result"]
    finally:
        go.shardctlEnd(task)


def write(id: int, sample: bytes) -> None:
    if not library().shardctlTryWrite(id, sample, len(sample)):
        call("write", id, sample)


def cores() -> int:
    """This rank's share of the cores that the container may use."""
    return int(call("cores", 0))


def hand_over(tensor: int, stream: int) -> None:
    """Makes a CUDA stream wait for a tensor, and the reuse of its memory wait for that stream."""
    if failure := library().shardctlHandOver(tensor, stream):
        text = ctypes.string_at(failure).decode()
        library().shardctlFree(failure)
        raise Error(text)


def close(id: int) -> None:
    """Closes a reader or writer. In a forked child it is the parent's, and is left alone."""
    if owner() == os.getpid():
        call("close", id)
