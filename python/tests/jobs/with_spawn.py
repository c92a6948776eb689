"""Plain PyTorch: loaders that are made before the process group, and sent to the ranks that mp.spawn starts."""

import json
import logging
import os
import sys
from logging.handlers import BufferingHandler
from pathlib import Path

import torch.distributed as dist
import torch.multiprocessing as mp
from torch.distributed.device_mesh import init_device_mesh
from torch.utils.data import DataLoader

import shardctl


def numbers(batches):
    return [number for batch in batches for number in batch["cls"][~batch["__padding__"]].tolist()]


def refusal(make):
    try:
        make()
    except ValueError as error:
        return str(error)


def warnings_of_validating_alone(rank, source):
    logging.getLogger("shardctl").addHandler(log := BufferingHandler(100))
    together, alone, shared = (shardctl.Loader(source, 8, world_size=size) for size in (None, 1, None))
    counts = []
    for loader in [together, alone, shared][: 1 if rank else 3]:
        numbers(loader)
        counts.append(sum("world_size=1" in record.getMessage() for record in log.buffer))
    dist.barrier()
    return counts


def run(rank, folder, source, sent_loader, sent_dataset):
    workers = DataLoader(sent_dataset, 4, num_workers=2, persistent_workers=True, multiprocessing_context="fork")
    dist.init_process_group("gloo", rank=rank, world_size=2)
    results = {"workers": [numbers(workers)], "workers' length": len(workers), "workers' batches": len(list(workers))}
    sent_dataset.set_epoch(0)
    results["workers"].append(numbers(workers))
    results["sent"] = numbers(sent_loader)
    results["spawned worker"] = numbers(DataLoader(sent_dataset, 4, num_workers=1, multiprocessing_context="spawn"))

    mesh = init_device_mesh("cpu", (1, 2), mesh_dim_names=("dp", "tp"))
    alone = [dist.new_group([member]) for member in range(2)]
    results["tensor parallel"] = numbers(shardctl.Loader(source, 8, group=mesh["dp"]))
    results["own group"] = numbers(shardctl.Loader(source, 8, group=alone[rank]))
    results["whole group"] = numbers(shardctl.Loader(source, 8, group=dist.group.WORLD))
    for shape in (1, 2, 1), (2, 1, 1), (1, 1, 2):
        hybrid = init_device_mesh("cpu", shape, mesh_dim_names=("dp_replicate", "dp_shard", "tp"))
        results[str(shape)] = numbers(shardctl.Loader(source, 8, group=hybrid["dp_replicate", "dp_shard"]))
    results["warnings"] = warnings_of_validating_alone(rank, source)
    results["refusals"] = [refusal(lambda g=g: shardctl.Loader(source, group=g)) for g in (mesh, alone[1 - rank])]

    dist.destroy_process_group()
    early = shardctl.Loader(source, 8)
    results["lengths"] = [len(early)]
    next(iter(early))
    dist.init_process_group("gloo", f"file://{folder}/second", rank=rank, world_size=2)
    results["early"] = numbers(early)
    results["lengths"].append(len(early))
    Path(folder, f"{rank}.json").write_text(json.dumps(results))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    assert "RANK" not in os.environ
    folder, source = sys.argv[1:]
    mp.spawn(run, (folder, source, shardctl.Loader(source, 8), shardctl.Dataset(source, decode=True)), nprocs=2)
