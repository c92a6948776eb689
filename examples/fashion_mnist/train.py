"""Trains a small classifier on what pack.py wrote. It resumes from its checkpoint on any number of ranks.

Usage: torchrun --nproc-per-node 2 train.py SRC CHECKPOINT
"""

import argparse
import os
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.nn  # a later import keeps gloo's threads alive, which can abort Python as it exits
from torch import nn

import shardctl

GLOBAL_BATCH = 240


def features(images: torch.Tensor) -> torch.Tensor:
    return images[:, 0].flatten(1) / 127.5 - 1  # the pictures are grey, so one channel is enough


def train(source: str, checkpoint: Path, epochs: int, trace: str | None) -> nn.Module:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(28 * 28, 256), nn.ReLU(), nn.Linear(256, 10))
    optimizer = torch.optim.Adam(model.parameters())
    loader = shardctl.Loader(f"{source}/train", GLOBAL_BATCH // dist.get_world_size(), image="decode")
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=epochs * len(loader))
    parts: dict[str, Any] = {"model": model, "optimizer": optimizer, "schedule": schedule, "loader": loader}
    if checkpoint.exists():
        for name, state in torch.load(checkpoint).items():
            parts[name].load_state_dict(state)

    parallel = nn.parallel.DistributedDataParallel(model)
    while loader.epoch < epochs:
        for batch in loader:
            losses = nn.functional.cross_entropy(parallel(features(batch["image"])), batch["cls"], reduction="none")
            optimizer.zero_grad()
            (losses * ~batch["__padding__"]).mean().backward()
            optimizer.step()
            schedule.step()
            if trace:
                with open(f"{trace}.{dist.get_rank()}", "a") as file:
                    print(schedule.last_epoch, *batch["__key__"], file=file)
            if schedule.last_epoch % 50 == 0:
                dist.barrier()
                if dist.get_rank() == 0:  # the loader's state is the same on every rank
                    torch.save({name: part.state_dict() for name, part in parts.items()}, f"{checkpoint}.new")
                    os.replace(f"{checkpoint}.new", checkpoint)
    return model


@torch.no_grad()
def evaluate(source: str, model: nn.Module) -> tuple[int, int]:
    counts = torch.zeros(2, dtype=torch.int64)
    for batch in shardctl.Loader(f"{source}/test", 384, image="decode", tail="pad"):
        real = ~batch["__padding__"]
        correct = model(features(batch["image"])).argmax(1) == batch["cls"]
        counts += torch.stack([(correct & real).sum(), real.sum()])
    dist.all_reduce(counts)
    return int(counts[0]), int(counts[1])


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("source")
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--trace", help="append each step's number and keys to TRACE.RANK")
    arguments = parser.parse_args()
    dist.init_process_group("gloo")
    right, total = evaluate(arguments.source, train(**vars(arguments)))
    if dist.get_rank() == 0:
        print(f"test accuracy: {right} of {total}")
    dist.destroy_process_group()
