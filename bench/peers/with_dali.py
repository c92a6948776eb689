"""NVIDIA DALI on the CPU: our shards with its indexes, and its decoder that reads only the crop."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from common import BATCH_SIZE, SHUFFLE_BUFFER, SIDE, Trial
from nvidia.dali import fn, pipeline_def, types
from wds2idx import IndexCreator


def prepare(tars: list[Path], out: Path) -> None:
    out.mkdir()
    for tar in tars:
        with IndexCreator(str(tar), str(out / f"{tar.name}.idx"), verbose=False) as creator:
            creator.create_index()


def graph(trial: Trial) -> Any:
    values, classes = fn.readers.webdataset(
        paths=trial.tars("s3://"),
        index_paths=[f"{trial.local}/dali/{shard}.idx" for shard in trial.shards],
        ext=[trial.field, "cls"],
        missing_component_behavior="error",
        random_shuffle=True,
        # It fills the buffer before the first batch, and from S3 asks for one field after another.
        initial_fill=8 if trial.bucket_path else SHUFFLE_BUFFER,
        name="reader",
    )
    if trial.recipe:  # open_clip's
        values = fn.decoders.image_random_crop(
            values, output_type=types.RGB, random_area=[0.9, 1.0], random_aspect_ratio=[3 / 4, 4 / 3], num_attempts=10
        )
        values = fn.resize(values, size=[SIDE, SIDE], interp_type=types.INTERP_CUBIC)
        values = fn.crop_mirror_normalize(values, mean=[122.8, 116.7, 104.1], std=[68.5, 66.6, 70.3])
    elif trial.decode:
        values = fn.decoders.image_random_crop(
            values, output_type=types.RGB, random_area=[0.08, 1.0], random_aspect_ratio=[3 / 4, 4 / 3], num_attempts=10
        )
        values = fn.flip(fn.resize(values, size=[SIDE, SIDE]), horizontal=fn.random.coin_flip())
    return values, classes


def batches(trial: Trial) -> Iterator[Any]:
    threads, ahead = max(1, trial.workers), 1 if trial.bucket_path else 2
    pipeline = pipeline_def(graph)(
        trial, batch_size=BATCH_SIZE, num_threads=threads, prefetch_queue_depth=ahead, device_id=None
    )
    pipeline.build()
    for _ in range(0, pipeline.epoch_size("reader"), BATCH_SIZE):
        values, classes = pipeline.run()
        yield np.asarray(values.as_tensor()) if trial.decode else values, classes
