"""Runs timm's own train.py, with shardctl in the place of its create_dataset and create_loader.

It takes the script's path and then its flags. --data-dir holds a dataset with classes for each split:

    torchrun --nproc-per-node 8 train_timm.py pytorch-image-models/train.py --data-dir s3://bucket/imagenet
"""

import inspect
import runpy
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import timm.data
import torch
from timm.data.loader import create_loader as timms_loader
from timm.data.mixup import Mixup
from timm.data.transforms_factory import create_transform

import shardctl

UNSUPPORTED = ("class_map", "num_samples", "repeats", "num_aug_splits", "re_split", "input_size_choices")


def refuse_unsupported(arguments: dict[str, Any]) -> None:
    if given := [name for name in UNSUPPORTED if arguments.get(name)]:
        raise ValueError(f"this script does not take {given[0]}")


@dataclass
class Split:
    source: str
    seed: int
    epoch: int = 0

    def __len__(self) -> int:
        return len(shardctl.Loader(self.source).dataset)

    def set_epoch(self, epoch: int) -> None:
        """train.py tells the epoch to a sampler only on several ranks, but always to a dataset that has this method."""
        self.epoch = epoch


class Batches:
    """Yields pictures and targets, as timm's PrefetchLoader does."""

    def __init__(self, dataset: Split, loader: shardctl.Loader, mixup: Mixup | None) -> None:
        self.dataset, self.sampler, self.loader, self.mixup = dataset, dataset, loader, mixup
        self.mixup_enabled = mixup is not None

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        self.loader.set_epoch(self.dataset.epoch)
        if self.mixup:
            self.mixup.mixup_enabled = self.mixup_enabled
        for batch in self.loader:
            pair = batch["image"], batch["cls"]
            yield Mixup.__call__(self.mixup, *pair) if self.mixup else pair


def create_dataset(_name: str, root: str, split: str, seed: int = 42, **others: Any) -> Split:
    refuse_unsupported(others)
    return Split(f"{root}/{split}", seed)


def create_loader(dataset: Split, *positional: Any, **named: Any) -> Batches:
    bound = inspect.signature(timms_loader).bind(dataset, *positional, **named)
    bound.apply_defaults()
    given, of_transform = bound.arguments, inspect.signature(create_transform).parameters.keys() - {"use_prefetcher"}
    refuse_unsupported(given)
    mixup, size = given["collate_fn"], given["batch_size"]
    if mixup and mixup.mode == "half":
        raise ValueError("this script does not take the mixup mode half")
    transform = create_transform(**{name: given[name] for name in of_transform if name in given})
    settings: dict[str, Any] = {"shuffle": False}
    if given["is_training"]:
        settings = {"seed": dataset.seed, "tail": "drop"}
        if repeats := given["num_aug_repeats"]:  # in timm, repeats do not make an epoch longer
            settings |= {"repeats": repeats, "epoch_steps": len(shardctl.Loader(dataset.source, size, tail="drop"))}
    settings |= {"image": transform, "dtype": given["img_dtype"], "device": given["device"]}
    return Batches(dataset, shardctl.Loader(dataset.source, size, **settings), mixup)


if __name__ == "__main__":
    vars(timm.data).update(create_dataset=create_dataset, create_loader=create_loader)
    sys.argv = sys.argv[1:]
    runpy.run_path(sys.argv[0], run_name="__main__")
