"""Clips of 16 frames from 10 s of 720p video, as it came and as pack stores it for training."""

import io
import os
import random
import subprocess
import sys
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from job import Job, Sample, data_loader, sizes
from torchvision.transforms import v2

import shardctl

LENGTH, STRIDE, BATCH, COPIES = 16, 4, 4, 64
CLIP, CROP = f"clip={LENGTH}:stride={STRIDE}", "random-resized-crop=224,flip"

# A hand-held pan and zoom over a photo, with a sensor's noise, in x264's default settings.
CAMERA = "scale=2560:1440,zoompan=z='1.3+on/900':x='on*1.5+8*sin(on/3)':y='60+9*sin(on/5)':d=300:s=1280x720:fps=30"


def pack(*arguments: Any) -> None:
    subprocess.run([sys.executable, "-m", "shardctl", "pack", *map(str, arguments)], check=True, capture_output=True)


class Packed(Job):
    """The peers read the original files."""

    ours, theirs, steps = "packed", "original", f"{CLIP},{CROP}"
    transform = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()])

    @property
    def kept(self) -> Path:
        return self.photos.parents[1] / "camera"

    def prepare(self) -> None:
        if (self.kept / "packed").exists():
            return
        for name in "original-files", "packed-files":
            (self.kept / name).mkdir(parents=True, exist_ok=True)
        video, photo = (
            self.kept / "original-files/0.mp4",
            next(iter(shardctl.Dataset(self.photos, shuffle=False)))["jpg"],
        )
        filters = ["-vf", f"{CAMERA},setsar=1,noise=alls=6:allf=t,format=yuv420p"]
        subprocess.run(
            ["ffmpeg", "-v", "error", "-y", "-f", "jpeg_pipe", "-i", "-", *filters, video], input=photo, check=True
        )
        pack(video.parent, self.folder / "one", "--video-size", 256)
        with tarfile.open(self.folder / "one/shard-000000.tar") as shard:
            shard.extractall(self.kept / "packed-files", filter="data")
        for name in "original", "packed":
            for number in range(1, COPIES):
                os.link(self.kept / f"{name}-files/0.mp4", self.kept / f"{name}-files/{number}.mp4")
            pack(self.kept / f"{name}-files", self.kept / name, "--shard-samples", 8)

    def numbers(self, frames: int) -> range:
        first = random.randrange(frames - (LENGTH - 1) * STRIDE)
        return range(first, first + LENGTH * STRIDE, STRIDE)

    def read(self, steps: str, **settings: Any) -> Iterator[int]:
        loader = shardctl.Loader(self.kept / self.ours, BATCH, video=steps, **settings)
        for _ in loader if settings else ():
            pass
        return sizes(loader, lambda batch: batch["video.frames"].numel() // LENGTH)

    def shardctl(self, _: int) -> Iterator[int]:
        return self.read(self.steps)

    def peer(self, workers: int, frames_of: Callable[[bytes], Any]) -> Iterator[int]:
        def clip(sample: Sample) -> Any:
            return self.transform(frames_of(sample["mp4"]))

        return sizes(data_loader(self.kept / self.theirs, BATCH, workers, clip, shuffle=0), len)

    def pyav(self, workers: int) -> Iterator[int]:
        import av

        def frames_of(data: bytes) -> Any:
            """Seeks, and converts only the frames that it keeps. It trusts the frame rate to be constant."""
            with av.open(io.BytesIO(data), "r") as file:
                stream = file.streams.video[0]
                assert stream.average_rate and stream.time_base
                stream.thread_count = 1
                numbers, ticks, frames = self.numbers(stream.frames), 1 / (stream.average_rate * stream.time_base), []
                file.seek(int(numbers[0] * ticks), stream=stream)
                to_rgb = av.video.reformatter.VideoReformatter()
                for frame in file.decode(stream):
                    if round((frame.pts or 0) / ticks) in numbers:
                        frames.append(torch.from_numpy(to_rgb.reformat(frame, format="rgb24", threads=1).to_ndarray()))
                    if len(frames) == LENGTH:
                        break
            return torch.stack(frames).permute(0, 3, 1, 2)

        return self.peer(workers, frames_of)

    def torchcodec(self, workers: int) -> Iterator[int]:
        from torchcodec.decoders import VideoDecoder

        def frames_of(data: bytes) -> Any:
            decoder = VideoDecoder(data, num_ffmpeg_threads=1, seek_mode="approximate")
            return decoder.get_frames_at(list(self.numbers(len(decoder)))).data

        return self.peer(workers, frames_of)


class BothPacked(Packed):
    theirs = "packed"


class Original(Packed):
    ours = "original"


class FourClips(Original):
    steps = f"{CLIP}:count=4,{CROP}"

    def single_clips(self, _: int) -> Iterator[int]:
        return self.read(Original.steps)


class Cached(Original):
    transform = v2.Compose([v2.Resize(256), v2.RandomCrop(224), v2.RandomHorizontalFlip()])

    def numbers(self, frames: int) -> range:
        first = (frames - (LENGTH - 1) * STRIDE - 1) // 2
        return range(first, first + LENGTH * STRIDE, STRIDE)

    def shardctl(self, _: int) -> Iterator[int]:
        steps = f"{CLIP}:start=center,resize=256,random-crop=224,flip"
        return self.read(steps, cache_decoded=True, cache=self.folder / "cache")
