"""The part of `make gpu-check` that needs PyTorch: the hand-over under load, and the measurements.

With --device cpu it runs without a GPU, which tries this script and measures nothing of interest.
"""

import argparse
import contextlib
import importlib.util
import itertools
import os
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch.utils.data import DataLoader
from torchvision.io import ImageReadMode, decode_image, encode_jpeg
from torchvision.transforms import v2

import shardctl

STEPS = "random-resized-crop=224,flip,normalize"
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
Batches = Iterator[tuple[torch.Tensor, torch.Tensor]]


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def load_photos() -> list[bytes]:
    if photos := [path.read_bytes() for path in sorted(Path(__file__).parent.glob("photos/*"))]:
        print(f"pictures: {len(photos)} photos, repeated")
        return photos
    print("pictures: synthetic JPEGs of 500x375")
    smooth = torch.nn.functional.interpolate(torch.rand(64, 3, 24, 32), (375, 500), mode="bilinear")
    noisy = (smooth * 215 + torch.rand_like(smooth) * 40).byte()
    return [encode_jpeg(picture, quality=90).numpy().tobytes() for picture in noisy]


class Photos(torch.utils.data.Dataset[tuple[torch.Tensor, int]]):
    """PyTorch's side at its best: the files are in memory, and pictures stay uint8 until they are on the GPU."""

    def __init__(self, photos: list[bytes], length: int) -> None:
        self.photos, self.length = photos, length
        self.augment = v2.Compose([v2.RandomResizedCrop(224, antialias=True), v2.RandomHorizontalFlip()])

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, n: int) -> tuple[torch.Tensor, int]:
        data = torch.frombuffer(bytearray(self.photos[n % len(self.photos)]), dtype=torch.uint8)
        return self.augment(decode_image(data, mode=ImageReadMode.RGB)), n % 1000


class Check:
    def __init__(self, source: Path, device: str, batch: int, steps: int) -> None:
        self.source, self.batch, self.steps, self.warm_up = source, batch, steps, max(1, steps // 5)
        self.photos, self.cores = load_photos(), len(os.sched_getaffinity(0))
        with shardctl.Writer(source) as writer:
            for n in range(16 * batch):
                writer.write({"jpg": self.photos[n % len(self.photos)], "cls": n % 1000})
        with shardctl.Loader(source, device=device) as loader:
            self.device = torch.device(loader.device)
        self.on_gpu = self.device.type == "cuda"
        if self.on_gpu:
            torch.cuda.set_device(self.device)

    def finish(self) -> float:
        if self.on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter()

    def ours(self, count: int, **settings: Any) -> Batches:
        settings = {"device": self.device, "image": STEPS, "dtype": torch.bfloat16, "tail": "drop", **settings}
        with shardctl.Loader(self.source, **{"batch_size": self.batch, **settings}) as loader:
            for batch in itertools.islice(itertools.chain.from_iterable(itertools.repeat(loader)), count):
                yield batch["image"], batch["cls"]

    def theirs(self, count: int) -> Batches:
        photos = Photos(self.photos, count * self.batch)
        mean, std = (255 * torch.tensor(values, device=self.device)[:, None, None] for values in (MEAN, STD))
        for images, classes in DataLoader(photos, self.batch, num_workers=self.cores, pin_memory=self.on_gpu):
            images = images.to(self.device, non_blocking=True)
            yield ((images - mean) / std).bfloat16(), classes.to(self.device, non_blocking=True)

    def hand_over(self) -> bool:
        """Reads each batch behind a long queue of work, and drops it at once, so that early reuse would show."""
        settings = {"batch_size": min(8, self.batch), "image": "random-resized-crop=96,flip,normalize"}
        want = [(a.clone(), b.clone()) for a, b in self.ours(self.steps, device="cpu", **settings)]
        side = 4096 if self.on_gpu else 64
        load, wrong = torch.rand(side, side, device=self.device), 0
        self.finish()
        for stream in (None, torch.cuda.Stream() if self.on_gpu else None):  # type: ignore[no-untyped-call]
            got = []
            with torch.cuda.stream(stream) if stream else contextlib.nullcontext():
                for images, classes in self.ours(self.steps, **settings):
                    for _ in range(8):
                        torch.mm(load, load)
                    got.append((images.clone(), classes.clone()))
            self.finish()
            for seen, right in zip(got, want, strict=True):
                wrong += not all(torch.equal(a.cpu(), b) for a, b in zip(seen, right, strict=True))
        print(f"hand-over: {wrong} wrong of {2 * self.steps} batches, on the default stream and on another")
        return not wrong

    def rate(self, batches: Batches, skipped: int) -> float:
        for _ in range(skipped):
            next(batches)
        began = self.finish()
        count = sum(len(images) for images, _ in itertools.islice(batches, self.steps))
        return count / (self.finish() - began)

    def against_data_loader(self) -> None:
        skipped = self.warm_up + 2 * self.cores  # past what the workers made while starting
        ours, theirs = (self.rate(side(2 * skipped + self.steps), skipped) for side in (self.ours, self.theirs))
        print(f"loading: {ours:.0f} pictures/s, and DataLoader(pin_memory=True) {theirs:.0f}: {ours / theirs:.2f}x")

    def dali(self, count: int) -> Batches:
        """The same recipe with DALI's mixed decoder, which reads the same shards."""
        dali = importlib.import_module("nvidia.dali")
        plugin = importlib.import_module("nvidia.dali.plugin.pytorch")
        pipeline = dali.Pipeline(self.batch, self.cores, self.device.index, seed=1)
        with pipeline:
            shards = [str(path) for path in sorted(self.source.glob("*.tar"))]
            files = dali.fn.readers.webdataset(paths=shards, ext=["jpg"], random_shuffle=True)
            crops = dali.fn.decoders.image_random_crop(files, device="mixed", random_area=[0.08, 1.0])
            images = dali.fn.crop_mirror_normalize(
                dali.fn.resize(crops, size=[224, 224]),
                mirror=dali.fn.random.coin_flip(),
                mean=[255 * value for value in MEAN],
                std=[255 * value for value in STD],
                dtype=dali.types.FLOAT16,
            )
            pipeline.set_outputs(images)
        for (batch,) in itertools.islice(plugin.DALIGenericIterator(pipeline, ["image"]), count):
            yield batch["image"], batch["image"]

    def rate_and_cpu(self, batches: Batches) -> tuple[float, float]:
        """Pictures a second, and microseconds of the host's CPU for each."""
        for _ in range(self.warm_up):
            next(batches)
        began = time.process_time()
        rate = self.rate(batches, 0)
        return rate, 1e6 * (time.process_time() - began) / (self.steps * self.batch)

    def decoding_on_gpu(self) -> None:
        count = 2 * self.warm_up + self.steps
        ours, cpu = self.rate_and_cpu(self.ours(count, decode_on="gpu"))
        print(
            f"decode_on=gpu: {ours:.0f} pictures/s, {cpu:.0f} µs of CPU each (target under 100: {verdict(cpu < 100)})"
        )
        if not (importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali")):
            print("DALI is not installed, so there is no comparison with it")
            return
        theirs, cpu = self.rate_and_cpu(self.dali(count))
        print(
            f"DALI: {theirs:.0f} pictures/s, {cpu:.0f} µs of CPU each; "
            f"ours is {ours / theirs:.2f}x (target 1.0x: {verdict(ours >= theirs)})"
        )

    def training(self, **settings: Any) -> None:
        torch.backends.cudnn.benchmark = True
        model = torchvision.models.resnet50().to(self.device, memory_format=torch.channels_last)
        optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9)

        def step_time(batches: Iterable[tuple[torch.Tensor, torch.Tensor]]) -> float:
            for step, (images, classes) in enumerate(batches, 1):
                with torch.autocast(self.device.type, torch.bfloat16):
                    loss = torch.nn.functional.cross_entropy(model(images), classes)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                if step == self.warm_up:
                    began = self.finish()
                elif step == self.warm_up + self.steps:
                    took = self.finish() - began
            return took / self.steps

        # A loop that runs ahead of its GPU may wait for data at no cost, so the cost is told by what a step gains.
        count = self.warm_up + self.steps
        alone = step_time(list(self.ours(1)) * count)
        fed = step_time(self.ours(count, **settings))
        share = max(0, 1 - alone / fed)
        print(
            f"ResNet-50, with {self.cores} cores and decoding on the {settings.get('decode_on', 'cpu')}: "
            f"{1e3 * fed:.1f} ms a step, and {1e3 * alone:.1f} ms with a batch that stays on the device: "
            f"{share:.1%} spent on data (target under 2%: {verdict(share < 0.02)})"
        )


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--only-training-on-gpu", action="store_true", help="time only ResNet-50 with decode_on=gpu")
    arguments = parser.parse_args()
    if arguments.device != "cpu" and not torch.cuda.is_available():
        sys.exit(f"NOT RUN: the checks with PyTorch, since torch {torch.__version__} finds no GPU that it can use")
    print(f"torch {torch.__version__}, torchvision {torchvision.__version__}")
    with tempfile.TemporaryDirectory() as source:
        check = Check(Path(source), arguments.device, arguments.batch, arguments.steps)
        if arguments.only_training_on_gpu:
            check.training(**{"decode_on": "gpu"} if check.on_gpu else {})
            return
        if not check.hand_over():
            sys.exit("FAILED: batches were wrong")
        check.against_data_loader()
        check.training()
        if check.on_gpu:
            check.decoding_on_gpu()


if __name__ == "__main__":
    main()
