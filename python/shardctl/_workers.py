"""The processes or threads that run the user's functions, for internal/libshardctl/workers.go.

The processes are forks, as a DataLoader's workers are, so a function need not be picklable. They never call Go, which
cannot run in a fork. Each has a socket for messages, and anonymous shared memory for arrays, which is no part of
/dev/shm and ends with its last user.
"""

import atexit
import contextlib
import fcntl
import gc
import mmap
import os
import signal
import socket
import sys
import threading
import time
import traceback
import warnings
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn

import msgpack

from . import _native, _seeding, _wire
from ._functions import Function

_MOST_WORKERS = 64
_SHARED_BYTES = 1 << 28  # only the pages that are used take up memory, and what does not fit goes through the socket
_MAP_NORESERVE = 0x4000 if sys.platform == "linux" else 0
_HEADER_BYTES = 8
_EXIT_WAIT_SECONDS = 5  # for calls under way on threads

_lifelines: set[int] = set()  # the writing ends of pipes. When one closes, the kernel ends the process at the other
_threads: "weakref.WeakKeyDictionary[threading.Thread, int]" = weakref.WeakKeyDictionary()  # and their readers' ids


class Functions(list[Function]):
    """A list that threads can refer to weakly, since a function may be a method of the loader's owner."""


class Workers:
    def __init__(self, reader_id: int) -> None:
        self._reader_id, self._owner = reader_id, os.getpid()
        self._memory: list[mmap.mmap] = []  # must last until Go has closed the reader
        self._lifeline_by_pid: dict[int, int] = {}

    def start(self, functions: Functions, count: int | None, as_processes: bool) -> None:
        """Does nothing once they have been started."""
        count = min(count or _native.cores(), _MOST_WORKERS) if functions else 0
        while len(self._memory) < count:
            memory = mmap.mmap(-1, _SHARED_BYTES, mmap.MAP_SHARED | mmap.MAP_ANON | _MAP_NORESERVE)
            readers_end, workers_end = socket.socketpair()
            for end in readers_end, workers_end:
                end.settimeout(None)  # whatever default the program has set
            if as_processes:
                self._fork(functions, workers_end, memory)
            else:
                arguments = (weakref.ref(functions), workers_end, memory, False)
                thread = threading.Thread(target=_serve, args=arguments, name="shardctl", daemon=True)
                _threads[thread] = self._reader_id
                thread.start()
            self._memory.append(memory)
            worker = {"Socket": readers_end.detach(), "Address": _wire.address_of(memory), "Size": _SHARED_BYTES}
            _native.call("add_worker", self._reader_id, worker=worker)

    def _fork(self, functions: Functions, connection: socket.socket, memory: mmap.mmap) -> None:
        watched, lifeline = os.pipe()
        _lifelines.add(lifeline)
        _flush()  # or a process that prints would repeat what is in the buffer
        with connection, warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)  # Go's threads are not needed
            pid = os.fork()
            if pid == 0:
                _run_process(functions, connection, memory, watched)
        os.close(watched)
        self._lifeline_by_pid[pid] = lifeline

    def describe_ended(self) -> str:
        """Says which process has ended, and how. Its socket closes a little before that can be known."""
        for _ in range(100):
            for pid in self._lifeline_by_pid:
                with contextlib.suppress(ChildProcessError):
                    ended, status = os.waitpid(pid, os.WNOHANG)
                    if ended:
                        _cut(self._lifeline_by_pid.pop(pid))
                        return f"process {pid} {_describe_exit(os.waitstatus_to_exitcode(status))}"
            time.sleep(0.01)
        return "it is not known how"

    def close(self) -> None:
        """Kills the processes, so that closing never waits for a function that is stuck, and closes the reader."""
        while self._lifeline_by_pid and os.getpid() == self._owner:
            pid, lifeline = self._lifeline_by_pid.popitem()
            with contextlib.suppress(ProcessLookupError, ChildProcessError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
            _cut(lifeline)
        _closing.add(self)  # and stays there, with its memory, if Ctrl-C comes before Go is done
        _native.close(self._reader_id)
        _closing.remove(self)
        self._memory.clear()


_closing: set[Workers] = set()


def _describe_exit(code: int) -> str:
    if code == -signal.SIGKILL:
        return "was killed by SIGKILL, as happens when memory runs out"
    return f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"


def _cut(lifeline: int) -> None:
    _lifelines.remove(lifeline)
    os.close(lifeline)


def _cut_inherited_lifelines() -> None:
    for lifeline in list(_lifelines):
        _cut(lifeline)


os.register_at_fork(after_in_child=_cut_inherited_lifelines)


def _flush() -> None:
    for stream in sys.stdout, sys.stderr:
        with contextlib.suppress(AttributeError, OSError, ValueError):  # it may be None, or closed
            stream.flush()


def _run_process(functions: Functions, connection: socket.socket, memory: mmap.mmap, watched: int) -> NoReturn:
    status = 1
    try:
        gc.freeze()  # what the parent left, such as tensors on a GPU, is not ours to free
        crashes = (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGABRT, signal.SIGILL)
        for handled in (signal.SIGTERM, signal.SIGIO, *crashes):
            signal.signal(handled, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the loop, which may go on after it
        signal.set_wakeup_fd(-1)
        # SIGIO then ends this process when its parent dies, even while a function is stuck and holds the GIL.
        fcntl.fcntl(watched, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(watched, fcntl.F_SETFL, os.O_ASYNC)
        if os.getppid() == _native.owner():
            # A new thread has its own C heap. The parent's is fragmented, which slows a tokenizer by an eighth.
            with ThreadPoolExecutor(1, initializer=_prepare_libraries) as thread:
                thread.submit(_serve, lambda: functions, connection, memory, True).result()
        status = 0
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(status)


def _prepare_libraries() -> None:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # the other cores have workers of their own
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    if opencv := sys.modules.get("cv2"):
        opencv.setNumThreads(0)
    _seeding.share_with_albumentations()


def _serve(
    find: Callable[[], Functions | None], connection: socket.socket, memory: mmap.mmap, is_process: bool
) -> None:
    """Answers groups of calls until the reader is closed."""
    outbox, seeder = _wire.Outbox(memory), _seeding.Seeder() if is_process else None
    with contextlib.suppress(ConnectionError), connection, connection.makefile("rb") as messages:
        while (header := messages.read(_HEADER_BYTES)) and (functions := find()):
            replies = _answer_group(functions, messages.read(int.from_bytes(header, "little")), outbox, seeder)
            del functions
            if is_process:
                _flush()
            replies.insert(0, msgpack.Packer().pack_array_header(len(replies)))
            connection.sendall(b"".join([sum(map(len, replies)).to_bytes(_HEADER_BYTES, "little"), *replies]))


def _answer_group(
    functions: Functions, message: bytes, outbox: _wire.Outbox, seeder: _seeding.Seeder | None
) -> list[bytes]:
    calls = _wire.unpack(message)
    outbox.clear()
    if seeder is None:
        return [_answer(functions[number], argument, seed, outbox) for number, seed, argument in calls]
    seeder.begin_group(len(calls))
    replies = []
    for number, seed, argument in calls:
        seeder.before_call(seed, functions[number].description["Kind"] == "picture")
        replies.append(_answer(functions[number], argument, seed, outbox))
        seeder.after_call()
    return _answer_group(functions, message, outbox, seeder) if seeder.must_repeat_group() else replies


def _answer(function: Function, argument: Any, seed: int, outbox: _wire.Outbox) -> bytes:
    try:
        reply: bytes = outbox.pack([function.call(argument, seed)])
    except BaseException as error:  # whatever it is, the reader is waiting to hear of it
        return _wire.pack(function.failure(error))
    return reply


@atexit.register
def _end_threads() -> None:
    """Python kills the threads that are left when it exits, and killing one inside torch aborts the process."""
    running = {thread: id for thread, id in _threads.items() if thread.is_alive()}
    for id in set(running.values()):
        _native.close(id)
    deadline = time.monotonic() + _EXIT_WAIT_SECONDS
    for thread in running:
        thread.join(deadline - time.monotonic())
