"""The processes that run the user's functions."""

import os
import pickle
import random
import signal
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import flat, write
from PIL import Image

import shardctl
from shardctl import Map


def as_each_kind(kind, function):
    """Settings that put what function returns in batch["x"], a row for each sample."""
    return {
        "decoders": {"decoders": {"txt": lambda _: function()}, "transform": lambda sample: {"x": sample["txt"]}},
        "stages": {"stages": [Map("cls", "x", lambda *_: function())]},
        "transform": {"transform": lambda _: {"x": function()}},
        "image": {"image": {"x": lambda _: function()}},
        "collate": {"collate": lambda samples: {"x": np.stack([function() for _ in samples])}},
    }[kind]


each_kind = pytest.mark.parametrize("kind", ["decoders", "stages", "transform", "image", "collate"])


def by_key(batches, name="x"):
    return {key: row.tolist() for batch in batches for key, row in zip(batch["__key__"], batch[name], strict=True)}


def draw():
    return np.array([random.random(), np.random.rand(), torch.rand(()).item()])


def is_running(pid):
    try:
        return "zombie" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


@each_kind
def test_a_run_repeats_and_resumes_with_any_workers(pictures, kind):
    settings, state = as_each_kind(kind, draw), torch.get_rng_state()
    loader = shardctl.Loader(pictures, 10, workers=1, **settings)
    wanted, next_epoch = by_key(loader), by_key(loader)
    assert len({number for rows in (wanted, next_epoch) for row in rows.values() for number in row}) == 2 * 3 * 101
    assert torch.equal(state, torch.get_rng_state())
    stopped = shardctl.Loader(pictures, 10 if kind == "collate" else 7, workers=3, **settings)
    before = by_key(islice(stopped, 5))
    resumed = shardctl.Loader(pictures, 10, workers=2, **settings)
    resumed.load_state_dict(pickle.loads(pickle.dumps(stopped.state_dict())))
    assert before | by_key(resumed) == wanted


@pytest.mark.parametrize("seed", [None, 7])
def test_albumentations_follows_the_sample(tmp_path, seed):
    import albumentations as A

    noise = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    source = write(tmp_path, ({"png": Image.fromarray(noise)} for _ in range(40)))
    pipeline = A.Compose([A.RandomCrop(8, 8), A.OneOf([A.GaussNoise(), A.ColorJitter()], p=1)], seed=seed)

    def results(workers):
        def augment(sample):
            return {"x": pipeline(image=sample["image"].permute(1, 2, 0).numpy())["image"]}

        return by_key(shardctl.Loader(source, 8, image="decode", transform=augment, workers=workers))

    assert results(1) == results(3)
    assert len({str(pixels) for pixels in results(3).values()}) == 40


@pytest.mark.parametrize("seed", range(8))
def test_pictures_of_unlike_sizes_reach_every_function(tmp_path, seed):
    widths = [4, 4, 4, 4, 4, 4, 5, 9]
    source = write(tmp_path, ({"png": Image.new("RGB", (width, 3), "white"), "cls": width} for width in widths))
    settings = {"image": "decode", "seed": seed}
    for batch in shardctl.Loader(source, 2, transform=dict, **settings):
        assert batch["image.shapes"].tolist() == [[3, 3, width] for width in batch["cls"]]
        assert batch["image"].shape == (2, 3, 3, max(batch["cls"]))
        assert torch.equal((batch["image"] == 255).sum((1, 2, 3)), 9 * batch["cls"])
    collated = shardctl.Loader(source, 2, collate=lambda rows: {"image": [row["image"] for row in rows]}, **settings)
    assert sorted(picture.shape[2] for batch in collated for picture in batch["image"]) == widths
    assert sorted(sample["image"].shape[2] for sample in shardctl.Dataset(source, **settings)) == widths


@each_kind
def test_a_worker_that_dies_is_named_though_bad_samples_are_skipped(pictures, tmp_path, kind):
    def crash_once():
        if not (tmp_path / "pid").exists():
            (tmp_path / "pid").write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGSEGV)
        return np.zeros(1)

    settings = {"on_error": "skip", "max_bad_share": 1, "workers": 1, **as_each_kind(kind, crash_once)}
    loader = shardctl.Loader(pictures, 8, **settings)
    with pytest.raises(shardctl.Error, match="a worker that runs your functions has ended") as caught:
        list(loader)
    assert f"process {(tmp_path / 'pid').read_text()} was killed by SIGSEGV" in str(caught.value)
    assert len(by_key(loader)) == 101


@each_kind
def test_processes_work_at_once_and_end_with_the_loader(pictures, tmp_path, kind):
    def meet():
        (tmp_path / str(os.getpid())).touch()
        while len(os.listdir(tmp_path)) < 2 or (tmp_path / "stuck").exists():
            time.sleep(0.01)
        return np.array(os.getpid())

    with shardctl.Loader(pictures, 8, workers=2, **as_each_kind(kind, meet)) as loader:
        pids = set(by_key(loader).values())
        (tmp_path / "stuck").touch()
        next(iter(shardctl.Loader(pictures)))  # gives them time to get stuck in the next epoch
    assert len(pids) == 2 and not any(map(is_running, pids))


STUCK = """
import os, shardctl, sys
def stuck(sample):
    os.write(1, b"%d\\n" % os.getpid())
    sum(range(10**15))  # which never lets go of the GIL
next(iter(shardctl.Loader(sys.argv[1], transform=stuck, arrays="numpy", workers=2)))
"""


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_stuck_workers_end_with_their_parent(counting, sent):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", STUCK, counting], **pipes) as parent:
        assert len({int(parent.stdout.readline()) for _ in range(2)} - {parent.pid}) == 2
        parent.send_signal(sent)
        _, errors = parent.communicate(timeout=120)  # which ends only once every process that has the pipes has
    assert parent.returncode == -sent and errors.count(b"Traceback") == (sent == signal.SIGINT)


def test_large_arrays_need_no_room_in_dev_shm(counting):
    def large(sample):
        return {"x": np.full(1 << 20, sample["cls"]), "mapped": Path("/proc/self/maps").read_text().count("/dev/shm")}

    before = Path("/proc/self/maps").read_text().count("/dev/shm")
    batches = [
        (batch["x"][:, -1].sum(), batch["mapped"].max()) for batch in shardctl.Loader(counting, 2, transform=large)
    ]
    assert sum(total for total, _ in batches) == sum(range(63)) and max(mapped for _, mapped in batches) <= before


def test_functions_may_run_in_this_process(counting):
    seen = []
    list(shardctl.Loader(counting, processes=False, epochs=1, transform=lambda s: seen.append(s["cls"]) or s))
    assert sorted(seen) == list(range(63))


def test_a_transform_goes_before_collate(counting):
    def collate(samples):
        return {"x": sum(sample["double"] for sample in samples)}

    loader = shardctl.Loader(counting, 63, transform=lambda s: {"double": 2 * s["cls"]}, collate=collate)
    assert [(batch.keys(), batch["x"]) for batch in loader] == [({"x", "__key__", "__padding__"}, 63 * 62)]


def test_a_function_that_seldom_draws_is_seeded_too(tmp_path):
    source = write(tmp_path, ({"json": [number]} for number in range(6000)))
    for draw in random.random, np.random.random, lambda: torch.rand(1).item(), lambda: float(torch.initial_seed()):

        def transform(sample, draw=draw):
            number = sample["json"].pop()  # so a second call needs a new argument
            return {"drawn": draw() if number > 4000 and number % 100 == 0 else 0.0}

        loaders = (shardctl.Loader(source, 500, transform=transform, shuffle=False, workers=n) for n in (1, 2))
        first, second = (flat(batch["drawn"].tolist() for batch in loader) for loader in loaders)
        assert first == second and len(set(first)) == 20
