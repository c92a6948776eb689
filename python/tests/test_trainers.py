"""JAX, Ray Train, torchtitan, and the training scripts of open_clip and timm."""

import itertools
import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import timm.data
import torch
from conftest import flat, missing, on_ranks, torchrun, write
from PIL import Image

import shardctl

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def documents(tmp_path_factory):
    """The tokens count from 1 through all documents."""
    parts = np.split(np.arange(1, 1001, dtype=np.int32), np.cumsum(np.arange(100) % 13 + 2))
    return write(tmp_path_factory.mktemp("documents"), ({"input_ids.npy": p} for p in parts[:100])), parts[:100]


def test_jax_resumes_from_orbax_on_fewer_processes(documents, tmp_path):
    got = on_ranks(1, "with_manual.py", tmp_path, documents[0], "JAX")
    (before,), (after,) = got["before"], got["after"]
    assert (len(before), {tuple(shape) for shape, _ in before}) == (6, {(4, 32)})
    assert {tuple(shape) for shape, _ in after} == {(2, 32)}
    tokens = np.concatenate([np.ravel(rows) for _, rows in before + after])
    assert sorted(tokens[tokens > 0]) == list(np.concatenate(documents[1]))


def test_ray_train_precomputes_and_resumes(counting, tmp_path):
    launcher = [ROOT / "cmd/shardctl/testdata/local_ray.py"]
    got = on_ranks(1, "with_manual.py", tmp_path, counting, "Ray Train", launcher=launcher)
    assert len(got["before"][0]) == 4 and sorted(flat(got["before"][0] + got["after"][0])) == list(range(63))
    (batch,) = shardctl.Loader(tmp_path / "squares", 63)
    assert sorted(batch["cls"].tolist()) == [n**2 for n in range(63)] and {j["rank"] for j in batch["json"]} == {0, 1}


def test_torchtitan_resumes_on_more_ranks(documents, tmp_path):
    if not Path(sys.prefix, "torchtitan").exists():
        missing("torchtitan")
    got = on_ranks(1, "with_torchtitan.py", tmp_path, documents[0])
    wanted, pairs = {pair for part in documents[1] for pair in itertools.pairwise(part)}, []
    for batch in got["before"][0] + sorted(got["after"][0], key=lambda batch: batch["step"]):
        own = [pair for pair in zip(batch["input"], batch["labels"], strict=True) if pair[1] != -100]
        assert (len(batch["input"]), batch["counted"]) == (64, len(own))
        assert batch["padding_mask"] == [token == 0 for token in batch["input"]]
        pairs += own
    assert set(pairs[: len(wanted)]) == wanted and len(pairs) > len(wanted)  # it goes on with the next epoch


def test_open_clips_script_validates_on_all_samples_and_resumes_its_order(tmp_path):
    pairs = ({"jpg": Image.new("RGB", (40, 40), (12 * n, 0, 0)), "txt": f"red {n}" if n else ""} for n in range(21))
    source, layers = write(tmp_path / "pairs", pairs), {"layers": 1, "width": 64}
    config = {"vision_cfg": {"image_size": 32, "patch_size": 16, **layers}, "text_cfg": {"heads": 2, **layers}}
    (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": {"embed_dim": 16, **config}}))

    def train(name, *flags):
        flags += (f"--train-data={source}", f"--val-data={source}", f"--model=local-dir:{tmp_path}", "--device=cpu")
        flags += (f"--logs={tmp_path}", f"--name={name}", "--batch-size=4", "--epochs=2", "--precision=fp32")
        script = Path(__file__).parent / "jobs/with_open_clip.py"
        command = [sys.executable, *torchrun(2), "--", script, *flags, "--dist-backend=gloo", "--warmup=1"]
        done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "OMP_NUM_THREADS": "1"})
        assert done.returncode == 0 and "has no image step" not in done.stderr, done.stderr[-6000:]
        return json.loads((tmp_path / name / "checkpoints/results.jsonl").read_text().splitlines()[-1])

    whole = train("whole")
    assert (whole["num_samples"], whole["epoch"]) == (20, 2)
    assert train("resumed", f"--resume={tmp_path}/whole/checkpoints/epoch_1.pt") == pytest.approx(whole, rel=1e-5)


def test_timms_loaders_are_replaced_alike(tmp_path, monkeypatch, caplog):
    """timm does not publish train.py in its packages, so a script makes the calls that it makes."""
    for number in range(24):
        (folder := tmp_path / f"files/train/{number:02}").mkdir(parents=True)
        Image.new("RGB", (50, 40), (10 * number, 50, 0)).save(folder / "a.png")
    shardctl_pack = [sys.executable, "-m", "shardctl", "pack", "--classes"]
    subprocess.check_call([*shardctl_pack, tmp_path / "files/train", tmp_path / "shards/train"])
    (tmp_path / "train.py").write_text("import builtins, sys, timm.data\nbuiltins.timms_argv = sys.argv[1:]")
    originals = timm.data.create_dataset, timm.data.create_loader
    for name in "create_dataset", "create_loader":
        monkeypatch.setattr(timm.data, name, getattr(timm.data, name))
    monkeypatch.setattr("builtins.timms_argv", None, raising=False)
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path / "train.py"), "--aug-repeats=3"])
    runpy.run_path(str(ROOT / "examples/recipes/train_timm.py"), run_name="__main__")
    assert timms_argv == ["--aug-repeats=3"]  # noqa: F821

    def loader_of(root="shards", create=(timm.data.create_dataset, timm.data.create_loader), **settings):
        dataset = create[0]("", root=str(tmp_path / root), split="train", class_map="", batch_size=4, repeats=0)
        return create[1](dataset, input_size=(3, 32, 32), batch_size=4, device=torch.device("cpu"), **settings)

    def by_class(loader):
        images, targets = map(torch.cat, zip(*loader, strict=True))
        return images[targets.argsort()]

    theirs = by_class(loader_of("files", originals, num_workers=0, persistent_workers=False))
    assert torch.allclose(by_class(loader_of()), theirs, atol=0.02)

    def epoch_of(loader, epoch):
        loader.dataset.set_epoch(epoch)
        return [(images.sum().item(), targets.tolist()) for images, targets in loader]

    recipe = {"is_training": True, "auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.25, "num_aug_repeats": 3.0}
    train = loader_of(**recipe)
    epochs = [epoch_of(train, epoch) for epoch in range(3)]
    assert len(train) == len(epochs[0]) == 6 and epoch_of(loader_of(**recipe), 2) == epochs[2]
    assert sorted(flat(targets for _, targets in flat(epochs))) == sorted(3 * list(range(24)))

    mixed = loader_of(is_training=True, collate_fn=timm.data.FastCollateMixup(1.0, label_smoothing=0, num_classes=24))
    assert any(0 < targets.max() < 1 for _, targets in mixed)
    mixed.mixup_enabled = False
    assert all(targets.shape == (4, 24) and targets.max() == 1 for _, targets in mixed)
    assert not re.search("has no image step", caplog.text)
