import subprocess
import sys

import pytest
from torch.utils.data import DataLoader

import shardctl

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def test_workers_forked_before_any_use(pictures):
    script = """
import sys, shardctl
from torch.utils.data import DataLoader
dataset = shardctl.Dataset(sys.argv[1])
loader = DataLoader(dataset, batch_size=8, num_workers=3, persistent_workers=True, multiprocessing_context="fork")
for epoch in (0, 1, 0):
    dataset.set_epoch(epoch)
    print(*(label.decode() for batch in loader for label in batch["cls"]))
"""
    output = subprocess.run([sys.executable, "-c", script, pictures], capture_output=True, check=True, timeout=120)
    first, second, again = (list(map(int, line.split())) for line in output.stdout.splitlines())
    assert sorted(first) == sorted(second) == list(range(101))
    assert second != first == again


def test_workers_forked_after_use_say_what_to_do(pictures):
    dataset = shardctl.Dataset(pictures)
    with pytest.raises(shardctl.Error, match='multiprocessing_context="spawn"'):
        list(DataLoader(dataset, num_workers=1, multiprocessing_context="fork", timeout=60))
    spawned = DataLoader(dataset, batch_size=None, num_workers=2, multiprocessing_context="spawn", timeout=120)
    assert sorted(int(sample["__key__"]) for sample in spawned) == list(range(101))


def test_ranks_yield_equal_counts(pictures):
    shares = [list(shardctl.Dataset(pictures, rank=rank, world_size=6)) for rank in range(6)]
    assert {len(share) for share in shares} == {17}
    assert sorted(int(s["cls"]) for share in shares for s in share if not s["__padding__"]) == list(range(101))
