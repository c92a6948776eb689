"""Times a loader for audio_loop.py and video_loop.py, and prints a line of JSON."""

import itertools
import json
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import psutil
import torch
import webdataset

Sample = dict[str, Any]


def with_shardctl(source: str, batch: int, **settings: Any) -> Iterable[Any]:
    import shardctl

    return itertools.chain.from_iterable(itertools.repeat(shardctl.Loader(source, batch, **settings)))


def with_webdataset(
    source: str, batch: int, workers: int, decode: Callable[[Sample], Sample], collate: Any = None
) -> Iterable[Any]:
    shards = sorted(map(str, Path(source).glob("*.tar")))
    samples = webdataset.WebDataset(shards, shardshuffle=False).repeat().map(decode)
    return torch.utils.data.DataLoader(samples, batch, num_workers=workers, collate_fn=collate)


def cpu_seconds() -> float:
    own = psutil.Process()
    return float(sum(sum(process.cpu_times()[:2]) for process in [own, *own.children(recursive=True)]))


def report(batches: Iterable[Any], tensor: str, workers: int, limit: float) -> None:
    """Leaves out the start, and the batches that were made ahead during it."""
    stream = iter(batches)
    for _ in range(3 * workers):
        next(stream)
    began, cpu, samples = time.perf_counter(), cpu_seconds(), 0
    while (seconds := time.perf_counter() - began) < limit:
        samples += len(next(stream)[tensor])
    print(json.dumps({"samples": samples, "seconds": seconds, "cpu_s": cpu_seconds() - cpu}))
