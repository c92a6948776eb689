"""Ranks whose settings differ, by mistake and on purpose; and a contrastive loss over ranks that skip samples."""

import json
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.nn  # a later import keeps gloo's threads alive, which can abort Python as it exits
from open_clip import ClipLoss

import shardctl

folder, source, pairs = sys.argv[1:]
dist.init_process_group("gloo")
rank, results = dist.get_rank(), {}


def refusal(loader):
    dist.barrier()  # as wrapping a model does
    try:
        list(loader)
    except shardctl.Error as error:
        return str(error)


def make(source=source, **settings):
    return shardctl.Loader(source, **settings)


results["seed"] = refusal(make(seed=rank))
results["given place"] = refusal(make(seed=rank, rank=rank, world_size=2))
results["group"] = refusal(make(seed=rank, group=dist.group.WORLD))
results["dataset"] = refusal(shardctl.Dataset(source, seed=rank))
results["batch"] = refusal(make(batch_size=4 + rank))
results["subset"] = refusal(make(split="train", split_seed=rank))
results["source"] = refusal(make([source, pairs][rank]))

if rank == 0:  # a loader that only one rank has is nobody's counterpart
    next(iter(make(seed=9)))
alone = [dist.new_group([member]) for member in range(2)]
results["allowed"] = [
    refusal(make()),
    refusal(make(seed=rank, world_size=1)),
    refusal(make(seed=rank, group=alone[rank])),
    refusal(make(seed=rank, shuffle=False)),
    *(refusal(make(seed=epoch, workers=1 + rank)) for epoch in range(2)),
]


def failing_now_and_then(sample):
    return {"cls": sample["cls"], "image": sample["image"] / 1, "one": 1 / (sample["cls"] % 9)}


loss = ClipLoss(rank=rank, world_size=2)
for name, transform in {"skipped": None, "transformed": failing_now_and_then}.items():
    results[name] = []
    settings = {"image": "resize=2", "on_error": "skip", "max_bad_share": 0.9, "tail": "drop", "transform": transform}
    for batch in shardctl.Loader(pairs, 8, **settings):
        features = batch["image"].flatten(1) / 255
        assert torch.isfinite(loss(features, features, torch.tensor(1.0)))
        results[name].append(batch["cls"].tolist())

Path(folder, f"{rank}.json").write_text(json.dumps(results))
dist.barrier()
dist.destroy_process_group()
