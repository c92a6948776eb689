"""LitData: its own chunks, one for each of our shards, with the JPEGs' bytes unchanged."""

import os
import tempfile
from pathlib import Path
from typing import Any

import boto3  # noqa: F401 (imported before the clock starts, as are the others)
import litdata
import obstore  # noqa: F401
from common import BATCH_SIZE, Trial, stored_samples


def prepare(tars: list[Path], out: Path) -> None:
    chunk_size = sum(1 for _ in stored_samples(tars[0]))
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["DATA_OPTIMIZER_CACHE_FOLDER"] = f"{scratch}/chunks"
        os.environ["DATA_OPTIMIZER_DATA_CACHE_FOLDER"] = f"{scratch}/data"
        litdata.optimize(stored_samples, list(map(str, tars)), str(out), chunk_size=chunk_size, num_workers=1)


def batches(trial: Trial, name: str = "litdata", backend: Any = "process") -> Any:
    # MinIO here has no TLS, and LitData has no setting that lets its fast client do without.
    litdata.streaming.downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True
    dataset = litdata.StreamingDataset(
        trial.folder(name),
        cache_dir=trial.cache if trial.bucket_path else None,
        shuffle=True,
        transform=lambda sample: (trial.work(sample["data"]), sample["cls"]),
    )
    settings = {"batch_size": BATCH_SIZE, "num_workers": trial.workers, "collate_fn": trial.collate, "backend": backend}
    return iter(litdata.StreamingDataLoader(dataset, **settings))
