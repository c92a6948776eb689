"""Reads random clips with one loader.

Usage: video_loop.py shardctl|pyav|torchcodec SRC WORKERS SECONDS
"""

import io
import random
import sys
from typing import Any

import timed_loop
import torch
from torchvision.transforms import v2

LENGTH, STRIDE, BATCH = 16, 4, 4
STEPS = f"clip={LENGTH}:stride={STRIDE},random-resized-crop=224,flip"
TRANSFORM = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()])


def draw(frames: int) -> range:
    first = random.randrange(frames - (LENGTH - 1) * STRIDE)
    return range(first, first + LENGTH * STRIDE, STRIDE)


def with_pyav(sample: dict[str, Any]) -> Any:
    """Seeks, and converts only the frames that it keeps. It trusts the frame rate to be constant."""
    import av

    with av.open(io.BytesIO(sample["mp4"]), "r") as file:
        stream = file.streams.video[0]
        assert stream.average_rate and stream.time_base
        stream.thread_count = 1
        numbers, ticks, frames = draw(stream.frames), 1 / (stream.average_rate * stream.time_base), []
        file.seek(int(numbers[0] * ticks), stream=stream)
        to_rgb = av.video.reformatter.VideoReformatter()
        for frame in file.decode(stream):
            if round((frame.pts or 0) / ticks) in numbers:
                frames.append(torch.from_numpy(to_rgb.reformat(frame, format="rgb24", threads=1).to_ndarray()))
            if len(frames) == LENGTH:
                break
    return {"video": TRANSFORM(torch.stack(frames).permute(0, 3, 1, 2))}


def with_torchcodec(sample: dict[str, Any]) -> Any:
    from torchcodec.decoders import VideoDecoder

    decoder = VideoDecoder(sample["mp4"], num_ffmpeg_threads=1, seek_mode="approximate")
    return {"video": TRANSFORM(decoder.get_frames_at(list(draw(len(decoder)))).data)}


def main(name: str, source: str, workers: str, limit: str) -> None:
    if name == "shardctl":
        batches = timed_loop.with_shardctl(source, BATCH, video=STEPS)
    else:
        decode = {"pyav": with_pyav, "torchcodec": with_torchcodec}[name]
        batches = timed_loop.with_webdataset(source, BATCH, int(workers), decode)
    timed_loop.report(batches, "video", int(workers), float(limit))


if __name__ == "__main__":
    main(*sys.argv[1:])
