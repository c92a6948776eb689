"""Reads shards with webdataset and torchvision's decoder, and prints a line of JSON for each epoch.

Usage: webdataset_peer.py URLS CACHE WORKERS EPOCHS
"""

import json
import sys
import time

import torch
import webdataset as wds
from torch.utils.data import DataLoader
from torchvision.io import ImageReadMode, decode_image
from torchvision.transforms import v2

BATCH_SIZE = 64
AUGMENT = v2.Compose([v2.RandomResizedCrop(224, antialias=True), v2.RandomHorizontalFlip()])


def decode(data: bytes) -> torch.Tensor:
    picture = decode_image(torch.frombuffer(bytearray(data), dtype=torch.uint8), mode=ImageReadMode.RGB)
    augmented: torch.Tensor = AUGMENT(picture)
    return augmented


def main(urls: str, cache: str, workers: int, epochs: int) -> None:
    torch.set_num_threads(1)
    dataset = (
        wds.WebDataset(urls, shardshuffle=100, cache_dir=cache)
        .shuffle(1000)
        .to_tuple("jpg", "cls")
        .map_tuple(decode, int)
        .batched(BATCH_SIZE)
    )
    loader = DataLoader(dataset, batch_size=None, num_workers=workers, persistent_workers=True)
    for _ in range(epochs):
        began = time.perf_counter()
        samples, first = 0, 0.0
        for images, _classes in loader:
            first = first or time.perf_counter() - began
            samples += len(images)
        print(json.dumps({"samples": samples, "seconds": time.perf_counter() - began, "first_batch_s": first}))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
