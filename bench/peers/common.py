"""What the peers share: the description of a trial, and the work on a sample."""

import io
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import recipes
import torch
from PIL import Image
from torchvision.io import ImageReadMode, decode_jpeg
from torchvision.transforms import v2

BATCH_SIZE = 64
SIDE = 224
SHUFFLE_BUFFER = 1000
LARGE_BATCH = 1 << 20
AUGMENT = v2.Compose([v2.RandomResizedCrop(SIDE, antialias=True), v2.RandomHorizontalFlip()])


@dataclass
class Trial:
    """One timed pass. Its sizes and places come from peers.go."""

    shards: list[str]  # the tars' names
    local: str  # the dataset's folder, which has the tars in "tar" and each peer's own files under the peer's name
    bucket_path: str  # if set, read that copy of the folder, through endpoint
    endpoint: str
    cache: str  # an empty folder
    field: str
    decode: bool
    recipe: str  # if set, the name in recipes.py of a transform to run on Pillow's picture
    workers: int
    seconds: float  # stop after so long, or with 0 after the first batch

    def folder(self, name: str, scheme: str = "s3://") -> str:
        return f"{scheme}{self.bucket_path}/{name}" if self.bucket_path else f"{self.local}/{name}"

    def tars(self, scheme: str) -> list[str]:
        return [f"{self.folder('tar', scheme)}/{shard}" for shard in self.shards]

    def work(self, data: bytes | memoryview) -> Any:
        if not self.decode:
            return data
        if self.recipe:
            return recipes.apply(recipes.named(self.recipe), Image.open(io.BytesIO(data)).convert("RGB"))
        picture = decode_jpeg(torch.frombuffer(data, dtype=torch.uint8), mode=ImageReadMode.RGB)
        return AUGMENT(picture).permute(1, 2, 0)  # the order in which it lies in memory, which is the fastest to stack

    def collate(self, samples: list[tuple[Any, int]]) -> tuple[Any, Any]:
        values, classes = zip(*samples, strict=True)
        batch: Any = values
        if self.decode:
            batch = torch.utils.data.default_collate(list(values))
        elif not torch.utils.data.get_worker_info():
            pass
        elif sum(map(len, values)) < LARGE_BATCH:
            batch = list(map(bytes, values))  # views cannot be pickled
        else:
            # A tensor leaves a worker through shared memory, where bytes would be pickled through a pipe.
            batch = torch.frombuffer(bytearray().join(values), dtype=torch.uint8), [len(value) for value in values]
        return batch, np.array(classes)


def stored_samples(tar: Path) -> Iterator[dict[str, Any]]:
    """Reads a shard of two members a sample, for a peer that needs a format of its own."""
    with tarfile.open(tar, "r|") as archive:
        sample: dict[str, Any] = {}
        for member in archive:
            data = archive.extractfile(member).read()  # type: ignore[union-attr]
            sample |= {"cls": int(data)} if member.name.endswith(".cls") else {"data": data}
            if len(sample) == 2:
                yield sample
                sample = {}
