"""Processes that run the part of an image transform that has no steps, for internal/libshardctl/transforms.go.

They are forks, as a DataLoader's workers are, so a transform need not be picklable. They never call Go, which cannot
run in a fork: the reader decodes each picture into memory that it shares with one of them, and takes the result there.
"""

import contextlib
import ctypes
import gc
import json
import math
import os
import random
import signal
import socket
import sys
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from . import _native
from ._arrays import Arrays
from ._stages import describe
from ._translate import Translation

_ALIGNMENT = 16
_MAX_PROCESSES = 64


class Processes:
    def __init__(self, reader_id: int) -> None:
        self._reader_id, self._owner, self._pids = reader_id, os.getpid(), list[int]()

    def start(self, pictures: Mapping[str, Translation], count: int | None) -> list[dict[str, str]]:
        """Returns the pictures as Go takes them."""
        chains = [translation.rest for translation in pictures.values()]
        if chains:
            import PIL.Image  # noqa: F401 (here, and not once in each process)

            sys.stdout.flush()  # or a process that prints would repeat what is in the buffer
            for _ in range(min(count or _native.cores(), _MAX_PROCESSES)):
                self._fork(chains)
        return [{"Name": name, "Steps": translation.steps} for name, translation in pictures.items()]

    def _fork(self, chains: list[Any]) -> None:
        address, size, readers_end, other_end = _native.call("add_process", self._reader_id)
        with socket.socket(fileno=other_end) as connection, warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)  # Go's threads are not needed
            if (pid := os.fork()) == 0:
                _serve(chains, connection, readers_end, memoryview((ctypes.c_char * size).from_address(address)))
            self._pids.append(pid)

    def stop(self) -> None:
        """Kills the processes, so that closing never waits for a transform that is stuck."""
        while self._pids and os.getpid() == self._owner:
            with contextlib.suppress(ProcessLookupError, ChildProcessError):
                os.kill(pid := self._pids.pop(), signal.SIGKILL)
                os.waitpid(pid, 0)


def _serve(chains: list[Any], connection: socket.socket, readers_end: int, memory: memoryview) -> NoReturn:
    """Answers until the reader's end of the connection closes, as it does when the parent dies."""
    try:
        os.close(readers_end)
        gc.freeze()  # what the parent left, such as tensors on a GPU, is not ours to free
        for handled in (signal.SIGTERM, signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGABRT, signal.SIGILL):
            signal.signal(handled, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the loop, which may go on after it
        signal.set_wakeup_fd(-1)
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)
        with contextlib.suppress(ConnectionError):
            for line in connection.makefile("rb"):
                number, *request = json.loads(line)
                connection.sendall(json.dumps(_answer(chains[number], memory, *request)).encode() + b"\n")
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)


def _answer(
    chain: Sequence[Callable[[Any], Any]], memory: memoryview, width: int, height: int, channels: int, seed: int
) -> dict[str, Any]:
    # Each sample has its own seed, so a run repeats and resumes exactly whichever process takes it.
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
    try:
        pixels = memory[: width * height * channels]
        value = sys.modules["PIL.Image"].frombytes("RGB" if channels == 3 else "L", (width, height), pixels)
        for transform in chain:
            value = transform(value)
        return _write(value, memory)
    except Exception as error:
        return {"Failure": describe(error)}


def _write(result: Any, memory: memoryview) -> dict[str, Any]:
    """Puts a result's arrays one after another, and describes them."""
    end = 0

    def write(value: Any) -> Any:
        nonlocal end
        if isinstance(value, Mapping):
            return ["dict", [[key, write(item)] for key, item in value.items()]]
        if isinstance(value, list | tuple):
            return ["list", [write(item) for item in value]]
        array, dtype = _as_array(value)
        start = end + -end % _ALIGNMENT
        if (end := start + array.nbytes) + _ALIGNMENT > len(memory):
            raise ValueError(f"its result is past the limit of {len(memory)} bytes")
        np.ndarray(array.shape, array.dtype.newbyteorder("="), memory, start)[...] = array
        return [dtype, [array.shape, start, end]]

    kind, content = layout = write(result)
    if _is_sent_as_bytes(kind):
        end += _ALIGNMENT - end % _ALIGNMENT
        return {"Layout": json.dumps(layout), "DType": "uint8", "Shape": [end], "Bytes": end}
    return {"Layout": json.dumps(layout), "DType": kind, "Shape": content[0], "Bytes": end}


def _is_sent_as_bytes(kind: str) -> bool:
    return kind in ("dict", "list", "bfloat16")


def _as_array(value: Any) -> tuple["np.ndarray[Any, Any]", str]:
    """Also returns the type's name, since NumPy can hold bfloat16 only as integers."""
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        if value.dtype == torch.bfloat16:
            return value.detach().view(torch.int16).numpy(), "bfloat16"
        value = value.detach().numpy()
    elif isinstance(value, sys.modules["PIL.Image"].Image):
        value = np.moveaxis(np.atleast_3d(value), -1, 0)  # as the steps give a picture
    array = np.asarray(value)
    if array.dtype.kind not in "biufc":
        raise TypeError(
            f"it returned a {type(value).__name__}, and must return tensors, arrays, numbers or PIL images, "
            "alone or in lists and dicts"
        )
    return array, array.dtype.name


def read(layout: str, rows: Any, arrays: Arrays) -> Any:
    """Makes of a batch of written results what torch's default_collate makes of the results themselves."""
    kind, content = json.loads(layout)
    return _carve(kind, content, rows, arrays) if _is_sent_as_bytes(kind) else rows


def _carve(kind: str, content: Any, rows: Any, arrays: Arrays) -> Any:
    """Inside read this would refer to itself, and so keep each batch in memory until the next garbage collection."""
    if kind == "dict":
        return {key: _carve(item[0], item[1], rows, arrays) for key, item in content}
    if kind == "list":
        return [_carve(item[0], item[1], rows, arrays) for item in content]
    shape, start, end = content
    if not arrays.torch:
        return np.ascontiguousarray(rows[:, start:end]).view(kind).reshape(len(rows), *shape)
    if not math.prod(shape):
        return rows.new_zeros((len(rows), *shape), dtype=getattr(arrays.torch, kind))
    return rows[:, start:end].view(getattr(arrays.torch, kind)).contiguous().view(len(rows), *shape)
