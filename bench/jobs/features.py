"""Each kind of field through each interface that reads it, beside webdataset with the usual library."""

import functools
import io
import itertools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import torch
from job import Job, Sample, data_loader, sizes, texts
from PIL import Image

import shardctl


class Feature(Job):
    """Its samples have one field, and a class."""

    field, count, batch = "", 4096, 64
    settings: ClassVar[dict[str, Any]] = {}

    def contents(self) -> Iterator[Any]:
        """A few, which are repeated."""
        raise NotImplementedError

    def work(self, content: bytes) -> Any:
        """What a peer's user does with the field."""
        return content

    def prepare(self) -> None:
        with shardctl.Writer(self.folder / "shards", shard_samples=self.count // 8, overwrite=True) as writer:
            for number, content in zip(range(self.count), itertools.cycle(self.contents())):
                writer.write({self.field: content, "cls": number % 1000})

    def shardctl(self, _: int) -> Iterator[int]:
        loader = shardctl.Loader(self.folder / "shards", self.batch, **self.settings)
        return sizes(loader, lambda batch: len(batch["__key__"]))

    def dataset(self, _: int) -> Iterator[int]:
        samples = shardctl.Dataset(self.folder / "shards", **{"decode": True} | self.settings)
        return sizes(samples, lambda _: 1)

    def command(self, _: int) -> Iterator[int]:
        """Is Go's reader in a loop that does nothing."""
        flags = [f"--{name}={str(value).lower()}" for name, value in ({"decode": True} | self.settings).items()]
        command = [sys.executable, "-m", "shardctl", "read", str(self.folder / "shards"), f"--batch={self.batch}"]
        process = subprocess.Popen([*command, *flags, "--epochs=1000000", "--json"], stdout=subprocess.PIPE)
        return (json.loads(line)["samples"] for line in process.stdout or ())

    def webdataset(self, workers: int) -> Iterator[int]:
        def decode(sample: Sample) -> Any:
            return self.work(sample[self.field]), int(sample["cls"])

        def collate(samples: list[Any]) -> Any:
            values, classes = zip(*samples, strict=True)
            return self.stack(list(values)), torch.tensor(classes)

        loader = data_loader(self.folder / "shards", self.batch, workers, decode, collate, min(1000, self.count // 8))
        return sizes(loader, lambda batch: len(batch[1]))

    def stack(self, values: list[Any]) -> Any:
        if isinstance(values[0], torch.Tensor):
            return torch.nn.utils.rnn.pad_sequence(values, batch_first=True)
        return values


class Bytes(Feature):
    field, count, batch, size = "bin", 200_000, 256, 1000
    settings: ClassVar[dict[str, Any]] = {"decode": False}

    def contents(self) -> Iterator[Any]:
        return (os.urandom(self.size) for _ in range(50))

    def dali(self, workers: int) -> Iterator[int]:
        from nvidia.dali import fn, pipeline_def
        from wds2idx import IndexCreator

        tars = sorted(map(str, (self.folder / "shards").glob("*.tar")))
        for tar in (tar for tar in tars if not os.path.exists(f"{tar}.idx")):
            with IndexCreator(tar, f"{tar}.idx", verbose=False) as creator:
                creator.create_index()

        def graph() -> Any:
            places = {"paths": tars, "index_paths": [f"{tar}.idx" for tar in tars]}
            return tuple(fn.readers.webdataset(**places, ext=["bin", "cls"], random_shuffle=True, initial_fill=1000))

        pipeline = pipeline_def(graph)(batch_size=self.batch, num_threads=max(1, workers), device_id=None)
        pipeline.build()
        while True:
            yield len(pipeline.run()[0])


class LargeBytes(Bytes):
    count, batch, size = 512, 8, 2_000_000


class Text(Feature):
    field, count, batch = "txt", 100_000, 256

    def contents(self) -> Iterator[Any]:
        return itertools.islice(texts(3000), 1000)

    def work(self, content: bytes) -> Any:
        return content.decode()


class Boxes(Feature):
    field, count, boxes = "json", 20_000, 100

    def contents(self) -> Iterator[Any]:
        rng = np.random.default_rng(0)
        for _ in range(20):
            corners = rng.uniform(0, 640, (self.boxes, 4)).round(2).tolist()
            yield {"annotations": [{"bbox": box, "category_id": n % 80, "iscrowd": 0} for n, box in enumerate(corners)]}

    def work(self, content: bytes) -> Any:
        return json.loads(content)


class OneBox(Boxes):
    count, batch, boxes = 200_000, 256, 1


class ManyBoxes(Boxes):
    count, batch, boxes = 512, 8, 5000


class Latents(Feature):
    field = "npy"

    def contents(self) -> Iterator[Any]:
        return (np.random.default_rng(n).normal(size=(4, 128, 128)).astype(np.float16) for n in range(20))

    def work(self, content: bytes) -> Any:
        return torch.from_numpy(np.load(io.BytesIO(content)))


class Tokens(Latents):
    count, batch = 100_000, 256

    def contents(self) -> Iterator[Any]:
        return (np.arange(20 + n, dtype=np.int32) for n in range(500))


class Jpeg(Feature):
    field, count, scale = "jpg", 2048, 1
    saved: ClassVar[dict[str, Any]] = {"quality": 90}
    settings: ClassVar[dict[str, Any]] = {"image": "random-resized-crop=224,flip"}

    def contents(self) -> Iterator[Any]:
        for sample in itertools.islice(shardctl.Dataset(self.photos), 200 // self.scale):
            picture = Image.open(io.BytesIO(sample["jpg"])).convert("RGB")
            picture = picture.resize((picture.width * self.scale, picture.height * self.scale))
            picture.save(file := io.BytesIO(), Image.registered_extensions()[f".{self.field}"], **self.saved)
            yield file.getvalue()

    @functools.cached_property
    def augment(self) -> Any:
        from torchvision import transforms as T

        return T.Compose([T.RandomResizedCrop(224), T.RandomHorizontalFlip(), T.PILToTensor()])

    def work(self, content: bytes) -> Any:
        return self.augment(Image.open(io.BytesIO(content)).convert("RGB"))


class LargeJpeg(Jpeg):
    count, batch, scale = 256, 16, 6


class RestartMarkers(Jpeg):
    saved: ClassVar[dict[str, Any]] = {"quality": 90, "restart_marker_rows": 1}


class Progressive(Jpeg):
    saved: ClassVar[dict[str, Any]] = {"quality": 90, "progressive": True}


class WebP(Jpeg):
    field, saved = "webp", {"quality": 80}


class Png(Jpeg):
    field, count, saved = "png", 1024, {}


class Wav(Feature):
    """Ten seconds at 48 kHz become 16 kHz."""

    field, count, batch = "wav", 512, 16
    settings: ClassVar[dict[str, Any]] = {"audio": "mono,resample=16000"}

    def contents(self) -> Iterator[Any]:
        from speech import voices

        for voice in voices(48000):
            with tempfile.NamedTemporaryFile(suffix=f".{self.field}") as file:
                subprocess.run(["ffmpeg", "-v", "error", "-y", "-i", "-", file.name], input=voice, check=True)
                yield file.read()

    def decode(self, content: bytes) -> Any:
        import soundfile

        return soundfile.read(io.BytesIO(content), dtype="float32")[0]

    def work(self, content: bytes) -> Any:
        import soxr

        return torch.from_numpy(soxr.resample(self.decode(content), 48000, 16000))

    def torchcodec(self, workers: int) -> Iterator[int]:
        from torchcodec.decoders import AudioDecoder

        def work(content: bytes) -> Any:
            return AudioDecoder(content, sample_rate=16000, num_channels=1).get_all_samples().data[0]

        self.work = work  # type: ignore[method-assign]
        return self.webdataset(workers)


class Mp3(Wav):
    field = "mp3"


class Opus(Wav):
    field = "opus"


class M4a(Wav):
    field = "m4a"

    def decode(self, content: bytes) -> Any:
        import av

        with av.open(io.BytesIO(content), "r") as container:
            return np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
