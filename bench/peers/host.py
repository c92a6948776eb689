"""Runs one peer for the benchmark.

Usage: host.py PEER prepare FOLDER    writes the peer's own files into FOLDER/PEER, from the shards in FOLDER/tar
       host.py PEER                   reads a trial a line, as JSON, and answers each with a line, to be acknowledged

Each trial runs in a fork, so that it starts afresh and yet nothing times the imports.
"""

import atexit
import contextlib
import gc
import importlib
import json
import os
import signal
import sys
import time
import traceback
import warnings
from pathlib import Path
from types import ModuleType
from typing import Any, TextIO

import psutil
import recipes
import torch
from common import SIDE, Trial

PATIENCE = 15  # seconds past a trial's end, after which a peer with no batch is stopped


def cpu_seconds() -> float:
    total, me = 0.0, psutil.Process()
    for process in [me, *me.children(recursive=True)]:
        with contextlib.suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def close_idle_connections() -> None:
    """Keeps forked workers from sharing their parent's connection to S3, on which their replies would be mixed up."""
    for thing in gc.get_objects():
        if type(thing).__name__ in ("PoolManager", "ProxyManager"):  # urllib3's, under boto3
            thing.clear()


def run(peer: ModuleType, trial: Trial) -> dict[str, Any]:
    for name in "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "S3_ENDPOINT_URL":
        os.environ[name] = trial.endpoint
    if trial.bucket_path:
        os.register_at_fork(before=close_idle_connections)
    result: dict[str, Any] = {"samples": 0, "whole": True}
    began = time.perf_counter()
    batches = peer.batches(trial)
    for number, (values, classes) in enumerate(batches, 1):
        result["seconds"] = time.perf_counter() - began
        result["samples"] += len(classes)
        if trial.recipe and number % trial.workers:  # slow workers finish together, so only whole rounds give a rate
            continue
        if "first_batch_s" not in result:
            result |= {"first_batch_s": result["seconds"], "first_samples": result["samples"]}
            result["first_cpu_s"] = cpu_seconds()
            if trial.decode and not trial.recipe and tuple(values.shape) != (len(classes), SIDE, SIDE, 3):
                raise ValueError(f"the batch has the shape {values.shape}")
        has_rate = trial.bucket_path or result["samples"] > result["first_samples"]  # on disk, from the first batch on
        if result["seconds"] >= trial.seconds and has_rate:
            result["whole"] = False
            break
    return result | {"cpu_s": cpu_seconds()}


def answer(peer: ModuleType, trial: Trial, replies: TextIO) -> None:
    try:
        result = run(peer, trial)
    except Exception as error:
        traceback.print_exc()
        result = {"error": f"{type(error).__name__}: {error}".splitlines()[0]}
    print(json.dumps(result), file=replies, flush=True)
    signal.alarm(PATIENCE)
    os.read(0, 1)  # stay until the memory has been read
    signal.alarm(2)
    atexit._run_exitfuncs()  # which free shared memory


def serve(peer: ModuleType, replies: TextIO) -> None:
    gc.freeze()
    print(json.dumps({"ready": True}), file=replies, flush=True)
    for line in filter(str.strip, sys.stdin):
        trial = Trial(**json.loads(line))
        if trial.recipe:
            recipes.named(trial.recipe)  # which imports its library
        if (child := os.fork()) == 0:
            os.setpgid(0, 0)
            signal.alarm(int(trial.seconds) + PATIENCE * (3 if trial.recipe else 1))
            try:
                answer(peer, trial, replies)
            finally:
                os._exit(0)
        status = os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child, signal.SIGKILL)
        os.waitpid(child, 0)
        timed_out = status is not None and status.si_status == signal.SIGALRM
        print(json.dumps({"ready": True, "timed_out": timed_out}), file=replies, flush=True)


def main(name: str, *command: str) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # peers print
    peer = importlib.import_module(f"with_{name}")
    if not command:
        serve(peer, replies)
    elif hasattr(peer, "prepare"):
        folder = Path(command[1])
        peer.prepare(sorted((folder / "tar").glob("*.tar")), folder / name)


warnings.simplefilter("ignore")
torch.set_num_threads(1)
if __name__ == "__main__":
    main(*sys.argv[1:])
