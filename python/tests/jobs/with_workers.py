"""A Dataset of 101 samples in DataLoaders with forked workers."""

import sys

import pytest
import torch
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import shardctl


def make(kind, workers, **settings):
    dataset = shardctl.Dataset(sys.argv[1], fields=["cls"])
    return kind(dataset, 10, num_workers=workers, multiprocessing_context="fork" if workers else None, **settings)


def labels(batches):
    return [[int(label) for label in batch["cls"]] for batch in batches]


for settings in ({}, {"drop_last": True}):
    stock = make(DataLoader, 3, **settings)
    assert len(stock.dataset) == 101 and len(stock) == len(labels(stock)) == (9 if settings else 12)
with pytest.raises(shardctl.Error, match="StatefulDataLoader"):
    stock.dataset.state_dict()

reseeded, epochs = make(DataLoader, 2), set()
for _ in range(3):
    torch.manual_seed(0)
    epochs.add(str(labels(reseeded)))
assert len(epochs) == 3

for workers, settings in [(2, {}), (2, {"persistent_workers": True}), (0, {})]:  # the last loads Go here
    loader, states = make(StatefulDataLoader, workers, **settings), []
    first, second = labels(loader), []
    for batch in loader:
        second += labels([batch])
        states.append(loader.state_dict())
    states.append(loader.state_dict())
    third = labels(loader)
    assert first != second != third
    assert all(sorted(label for batch in epoch for label in batch) == list(range(101)) for epoch in (first, second))
    for taken in (5, len(second), len(second) + 1):
        resumed = make(StatefulDataLoader, workers, **settings)
        resumed.load_state_dict(states[taken - 1])
        got = labels(resumed) + (labels(resumed) if taken <= len(second) else [])
        assert got == second[taken:] + third, (workers, settings, taken)
