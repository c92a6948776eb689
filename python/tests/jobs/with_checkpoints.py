"""Saves and loads every kind of state through torch.distributed.checkpoint, on the ranks that torchrun starts."""

import json
import sys
from itertools import islice
from pathlib import Path

import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torchdata.stateful_dataloader import StatefulDataLoader

import shardctl


def kinds(a, b, unindexed):
    """For each kind, the settings of a run's legs. The last leg is loaded from a checkpoint of the one before."""
    mix = {"source": [a, b], "batch_size": 4, "lanes": 4}
    return {
        "plain": 2 * [{"source": a, "batch_size": 4}],
        "packed": 2 * [{"source": a, "batch_size": 2, "pack": {"npy": 16}}],
        "budget": 2 * [{"source": a, "batch_budget": {"length": 24}}],
        "fixed epochs": 2 * [{"source": a, "batch_size": 20, "epoch_steps": 9}],
        "repeats": 2 * [{"source": a, "batch_size": 4, "repeats": 2}],
        "joined": 2 * [{"source": a, "batch_size": 4, "join": a, "where": "length > 1"}],
        "unindexed": 2 * [{"source": unindexed, "batch_size": 4, "epoch_steps": 6}],
        "reweighted": [{**mix, "weights": weights} for weights in ([1, 1], [3, 1], [1, 2], [1, 2])],
        "one more source": [{**mix, "source": a}, {**mix, "weights": [1, 1]}],
    }


def keys(batches):
    return [batch["__key__"] for batch in batches]


def before_last_leg(legs):
    loader = None
    for settings in legs[:-1]:
        state, loader = loader and loader.state_dict(), shardctl.Loader(**settings)
        if state:
            loader.load_state_dict(state)
        list(islice(loader, 3))
    return loader


class Application:
    def __init__(self, loader):
        self.loader = loader

    def state_dict(self):
        return {"loaders": [self.loader.state_dict()]}

    def load_state_dict(self, state):
        self.loader.load_state_dict(state["loaders"][0])


def load_as_member(loader, path):
    dcp.load({"app": Application(loader)}, checkpoint_id=path)


def load_as_dict(loader, path):
    state = {"app": Application(loader).state_dict()}
    dcp.load(state, checkpoint_id=path)
    Application(loader).load_state_dict(state["app"])


def main(folder, a, b, unindexed):
    dist.init_process_group("gloo")
    results = {}
    for name, legs in kinds(a, b, unindexed).items():
        saving, direct, loaded = before_last_leg(legs), shardctl.Loader(**legs[-1]), shardctl.Loader(**legs[-1])
        direct.load_state_dict(saving.state_dict())
        dcp.save({"loader": saving}, checkpoint_id=f"{folder}/{name}")
        dcp.load({"loader": loaded}, checkpoint_id=f"{folder}/{name}")
        results[name] = [keys(direct), keys(loaded), keys(shardctl.Loader(**legs[-1]))]

    for workers in (0, 2):
        saving, loaded = (
            StatefulDataLoader(
                shardctl.Dataset(a, fields="txt"),
                4,
                num_workers=workers,
                multiprocessing_context="spawn" if workers else None,
            )
            for _ in range(2)
        )
        batches = iter(saving)
        first = keys(islice(batches, 10 // dist.get_world_size()))
        dcp.save({"loader": saving}, checkpoint_id=f"{folder}/workers{workers}")
        dcp.load({"loader": loaded}, checkpoint_id=f"{folder}/workers{workers}")
        results[f"{workers} workers"] = [keys(batches), keys(loaded), first]

    Path(folder, f"{dist.get_rank()}.json").write_text(json.dumps(results))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
