"""Prepares a job's data, or times one loader at it and prints a line of JSON.

Usage: run.py MODULE.CLASS FOLDER PHOTO_SHARDS prepare, or in its place METHOD WORKERS SECONDS
"""

import importlib
import json
import os
import sys
import time
from pathlib import Path

import psutil


def cpu_seconds() -> float:
    return sum(os.times()[:4]) + float(sum(sum(p.cpu_times()[:2]) for p in psutil.Process().children(recursive=True)))


def main(name: str, folder: str, photos: str, method: str, workers: str = "0", limit: str = "0") -> None:
    sys.path.append(str(Path(__file__).parents[1] / "peers"))  # for its recipes
    module, kind = name.split(".")
    job = getattr(importlib.import_module(module), kind)(Path(folder), Path(photos))
    if method == "prepare":
        job.prepare()
        return
    counts = iter(getattr(job, method)(int(workers)))
    while next(counts) == 0 and job.warms_up:  # a first 0 is where a job without a warm-up has its clock started
        pass
    began = time.perf_counter()
    while job.warms_up and time.perf_counter() - began < float(limit) / 4:  # which uses up what was made ahead
        next(counts)
    began, cpu, loop_cpu, samples = time.perf_counter(), cpu_seconds(), time.thread_time(), 0
    for count in counts:
        samples += count
        if job.warms_up and time.perf_counter() - began >= float(limit):
            break
    times = {"seconds": time.perf_counter() - began, "loop_cpu_s": time.thread_time() - loop_cpu}
    print(json.dumps({"samples": samples, "cpu_s": cpu_seconds() - cpu, **times}), flush=True)
    for child in psutil.Process().children(recursive=True):  # some peers take long to stop
        child.kill()
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
