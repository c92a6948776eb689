"""Trains a small network on Fashion-MNIST with timm's augmentation, through shardctl and through a DataLoader.

Usage: accuracy.py FOLDER WORK SAMPLES. It writes each side's test accuracies, one for each seed, to WORK/accuracy.json.
"""

import gzip
import json
import multiprocessing
import os
import random
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from timm.data.transforms_factory import create_transform
from torch import nn
from torch.utils.data import DataLoader

import shardctl

SEEDS, EPOCHS, BATCH_SIZE = 3, 2, 64
TRANSFORMS = {
    "train": create_transform(
        28, is_training=True, scale=(0.6, 1), auto_augment="rand-m9-mstd0.5-inc1", re_prob=0.25, re_mode="pixel"
    ),
    "t10k": create_transform(28, crop_pct=0.9),
}
folder, work, samples = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])


def examples(part: str) -> list[tuple[Image.Image, int]]:
    pixels = np.frombuffer(gzip.decompress((folder / f"{part}-images-idx3-ubyte.gz").read_bytes())[16:], np.uint8)
    labels = gzip.decompress((folder / f"{part}-labels-idx1-ubyte.gz").read_bytes())[8:]
    return list(zip(map(Image.fromarray, pixels.reshape(-1, 28, 28)), labels[:samples], strict=False))


def pack(part: str) -> None:
    with shardctl.Writer(work / part) as writer:
        for picture, label in examples(part):
            writer.write({"png": picture, "cls": label})


def loader_of(side: str, part: str, seed: int) -> Any:
    transform = TRANSFORMS[part]
    if side == "shardctl":
        return shardctl.Loader(work / part, BATCH_SIZE, image=shardctl.steps(transform), seed=seed, workers=1)

    def collate(batch: list[tuple[Image.Image, int]]) -> dict[str, torch.Tensor]:
        images = torch.stack([transform(picture.convert("RGB")) for picture, _ in batch])
        return {"image": images, "cls": torch.tensor([label for _, label in batch])}

    dataset: Any = examples(part)
    return DataLoader(dataset, BATCH_SIZE, shuffle=True, collate_fn=collate)


def accuracy(side: str, seed: int) -> float:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    layers = [nn.Conv2d(3, 16, 5, 2, 2), nn.ReLU(), nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU(), nn.Flatten()]
    model = nn.Sequential(*layers, nn.Linear(32 * 7 * 7, 64), nn.ReLU(), nn.Linear(64, 10))
    loader, optimizer = loader_of(side, "train", seed), torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=EPOCHS * len(loader))
    for _ in range(EPOCHS):
        for batch in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch["image"]), batch["cls"]).backward()
            optimizer.step()
            schedule.step()
    with torch.no_grad():
        is_right = [model(batch["image"]).argmax(1) == batch["cls"] for batch in loader_of(side, "t10k", seed)]
    return 100 * torch.cat(is_right).float().mean().item()


if __name__ == "__main__":
    torch.set_num_threads(1)
    with ProcessPoolExecutor(min(os.cpu_count() or 1, 2 * SEEDS), multiprocessing.get_context("fork")) as pool:
        list(pool.map(pack, TRANSFORMS))
        runs = {side: pool.map(accuracy, [side] * SEEDS, range(SEEDS)) for side in ("original", "shardctl")}
        (work / "accuracy.json").write_text(json.dumps({side: list(results) for side, results in runs.items()}))
