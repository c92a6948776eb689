"""The frameworks themselves, on two processes. Starting those is slow, so each launch checks many things."""

import sys
from pathlib import Path

import pytest
from conftest import flat, missing, on_ranks, torchrun, write
from jobs import with_lightning
from PIL import Image
from torch.utils.data import DataLoader

import shardctl

ALL = list(range(63))
MEAN = pytest.approx(31)


def test_plain_pytorch(counting, tmp_path):
    got = on_ranks(2, "with_spawn.py", tmp_path, counting)
    for name in ("sent", "early", "spawned worker", "whole group", "(1, 2, 1)", "(2, 1, 1)"):
        assert sorted(flat(got[name])) == ALL, name
    assert got["lengths"] == 2 * [[8, 4]]
    assert sorted(flat(first for first, _ in got["workers"])) == ALL
    assert all(first == again for first, again in got["workers"])
    assert got["workers' length"] == got["workers' batches"] == [8, 8]
    for name in ("tensor parallel", "own group", "(1, 1, 2)"):
        assert got[name][0] == got[name][1] and sorted(got[name][0]) == ALL, name
    assert got["warnings"] == [[0, 0, 1], [0]]
    for of_mesh, of_outsider in got["refusals"]:
        assert 'mesh["dp"]' in of_mesh and "holds this rank" in of_outsider


def samples_of_epoch(ranks, epoch):
    return sorted(flat(labels for trained in ranks for number, labels in trained if number == epoch))


def test_lightning_ddp(counting, unindexed, tmp_path):
    got = on_ranks(2, "with_lightning.py", tmp_path, "ddp", counting, unindexed)
    for name in ("indexed", "unindexed", "fixed"):
        for whole, resumed in zip(got[name], got[f"{name} resumed"], strict=True):
            assert resumed["trained"] == whole["trained"][2:], name
            assert whole["means"] == resumed["means"] == [MEAN, MEAN], name
    indexed, without_index, fixed = ([rank["trained"] for rank in got[n]] for n in ("indexed", "unindexed", "fixed"))
    assert samples_of_epoch(indexed, 0) == samples_of_epoch(indexed, 1) == ALL
    for ranks in (without_index, fixed):
        assert [len(trained) for trained in ranks] == [6, 6] and len(set(samples_of_epoch(ranks, 0))) == 48
    assert {*samples_of_epoch(fixed, 0), *samples_of_epoch(fixed, 1)} == set(ALL)


def test_lightning_ddp_spawn(counting, unindexed, tmp_path):
    got = on_ranks(2, "with_lightning.py", tmp_path, "ddp_spawn", counting, unindexed)
    assert samples_of_epoch(got["trained"], 0) == samples_of_epoch(got["trained"], 1) == ALL
    assert got["means"] == 2 * [[MEAN, MEAN]]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("has_index", [True, False])
def test_lightning_resumes_from_any_checkpoint(counting, unindexed, tmp_path, has_index):
    def fit(**settings):
        source = counting if has_index else unindexed
        train, val = shardctl.Loader(source, 16), shardctl.Loader(source, 16)
        return with_lightning.fit(with_lightning.Model(), train, val, **settings)

    checkpoints = [
        {"dirpath": tmp_path / "step", "every_n_train_steps": 1},
        {"dirpath": tmp_path / "validation", "save_on_train_epoch_end": False},
        {"dirpath": tmp_path / "epoch", "save_on_train_epoch_end": True},
    ]
    runs = [fit(checkpoints=[each]) for each in checkpoints]
    trained = runs[0]["trained"]
    assert samples_of_epoch([trained], 0) == samples_of_epoch([trained], 1) == ALL and trained[0][1] != trained[4][1]
    assert runs[0]["means"] == [MEAN, MEAN]
    for kind, step in [*(("step", step) for step in range(1, 8)), ("validation", 4), ("epoch", 4)]:
        assert fit(resume=tmp_path / kind / f"step={step}.ckpt")["trained"] == trained[step:], (kind, step)


@pytest.mark.filterwarnings("ignore")
def test_lightning_shuffles_a_dataset_anew_in_each_epoch(counting):
    train = DataLoader(shardctl.Dataset(counting, decode=True), 16)
    trained = with_lightning.fit(with_lightning.Model(), train, shardctl.Loader(counting))["trained"]
    assert samples_of_epoch([trained], 0) == samples_of_epoch([trained], 1) == ALL and trained[0][1] != trained[4][1]


@pytest.mark.parametrize("version", ["1.16", "1.9"])
def test_accelerate(counting, tmp_path, monkeypatch, version):
    if version == "1.9":
        if not (older := Path(sys.prefix, "older")).exists():
            missing("Accelerate 1.9, which scripts/tools installs,")
        monkeypatch.setenv("PYTHONPATH", str(older), prepend=":")
    got = on_ranks(2, "with_accelerate.py", tmp_path, counting, launcher=torchrun(2))
    assert got["version"][0].startswith(version)
    for epoch in (slice(4), slice(4, 8)):
        assert sorted(flat(labels for steps in got["trained"] for labels, _ in steps[epoch])) == ALL
    for steps, resumed in zip(got["trained"], got["resumed"], strict=True):
        assert [synced for _, synced in steps] == 2 * [False, False, True, True]
        assert resumed == {str(step): steps[step:] for step in (3, 4, 7)}
    for name, (labels, texts, means, length) in flat(rank.items() for rank in got["gathered"]):
        assert sorted(labels) == (ALL if name.isdigit() else ALL[1::2]), name
        assert (texts, means, length) == (list(map(str, labels)), [1, 1], 63), name
    assert got["stock"] == [ALL, ALL]
    assert ["out of prepare" in refusal for refusal in flat(got["refusals"])] == 4 * [True]
    for ranks in zip(*got["left to Accelerate"], strict=True):
        assert set(flat(ranks)) == set(ALL)
    for name in ("tensor parallel", "DeepSpeed's mesh"):
        assert got[name][0] == got[name][1] and sorted(got[name][0]) == ALL, name
    assert sorted(flat(got["budget"])) == ALL
    assert all("the accelerator's method" in refusal for refusal in got["module's skip"])
    for stock, advised, usual, unscheduled in got["rates"]:
        assert stock == advised == [1, 0.75, 0.5, 0.25] and unscheduled == 4
        assert "before accelerator.prepare" in usual and "len(loader) * accelerator.num_processes" in usual


def test_ranks_keep_to_one_order_and_pad_apart(counting, tmp_path):
    def pair(n):
        return {"jpg": b"broken" if n % 7 == 0 else Image.new("RGB", (8, 8), (n, 0, 0)), "cls": n}

    pairs = write(tmp_path / "pairs", map(pair, range(100)))
    got = on_ranks(2, "with_differing_ranks.py", tmp_path, counting, pairs, launcher=torchrun(2))
    for name, setting in [
        ("seed", "seed"),
        ("given place", "seed"),
        ("group", "seed"),
        ("dataset", "seed"),
        ("batch", "batch_size"),
        ("subset", "the samples that"),
        ("source", "source"),
    ]:
        assert all(f"the ranks differ in {setting}" in refusal for refusal in got[name]), name
    assert got["allowed"] == 2 * [6 * [None]]
    for name in ("skipped", "transformed"):
        steps = list(zip(*got[name], strict=True))
        assert len(steps) == 6 and all(len({*first, *second}) == 16 for first, second in steps), name
