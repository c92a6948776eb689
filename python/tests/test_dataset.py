import subprocess
import sys
from itertools import islice
from pathlib import Path

import pytest
from conftest import write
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


def test_workers_follow_epochs_lengths_and_saved_states(pictures):
    """It needs a process that has not loaded Go, for its workers to be forked."""
    done = subprocess.run(
        [sys.executable, Path(__file__).parent / "jobs/with_workers.py", pictures], capture_output=True, timeout=600
    )
    assert done.returncode == 0, done.stderr.decode()


def test_a_state_serves_every_rank_and_no_other_number_of_them(pictures):
    def keys(samples):
        return [sample["__key__"] for sample in samples]

    saving = shardctl.Dataset(pictures, rank=0, world_size=2)
    list(islice(saving, 20))
    whole, resumed = (shardctl.Dataset(pictures, rank=1, world_size=2) for _ in range(2))
    resumed.load_state_dict(saving.state_dict())
    resumed.set_epoch(0)
    assert len(whole) == 51 and keys(resumed) == keys(whole)[20:]
    assert keys(resumed) == keys(whole)
    alone = shardctl.Dataset(pictures)
    alone.load_state_dict(saving.state_dict())
    with pytest.raises(shardctl.Error, match="only with as many"):
        list(alone)
    with pytest.raises(shardctl.Error, match="not a state"):
        alone.load_state_dict(shardctl.Loader(pictures).state_dict())


def test_the_saved_form_of_a_state(counting):
    dataset = shardctl.Dataset(counting, shuffle=False)
    dataset.load_state_dict({"format": 1, "epoch": 2, "readers": 1, "before_step": None, "steps": 0, "rows_of_step": 5})
    assert [int(sample["cls"]) for sample in dataset] == list(range(5, 63))


def test_a_dataset_without_an_index_has_no_length(unindexed):
    with pytest.raises(TypeError, match="shardctl index"):
        len(shardctl.Dataset(unindexed))
    assert len(list(shardctl.Dataset(unindexed))) == 63


def test_an_early_state_knows_its_seed_and_a_pass_its_dataset(tmp_path):
    write(tmp_path, ({"cls": number} for number in range(40)))
    saving, other = (shardctl.Dataset(tmp_path, seed=seed, epoch_steps=1) for seed in (0, 5))
    list(islice(saving, 3))
    other.load_state_dict(saving.state_dict())
    with pytest.raises(shardctl.Error, match="seed"):
        list(other)
    with shardctl.Writer(tmp_path, append=True) as writer:
        writer.write({"__key__": "new", "cls": 40})
    with pytest.raises(shardctl.Error, match="changed in mid-pass"):
        list(saving)
