import gc
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from itertools import islice

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from conftest import pixels_of, write

import shardctl
from shardctl import _native

ALL = list(range(101))


def numbers(batches):
    return [
        int(key) for b in batches for key, padding in zip(b["__key__"], b["__padding__"], strict=True) if not padding
    ]


def assert_pictures_are_right(batch):
    for row, key in enumerate(batch["__key__"]):
        assert np.array_equal(np.asarray(batch["image"][row]).transpose(1, 2, 0), pixels_of(int(key)))


@pytest.mark.parametrize(("arrays", "kind"), [(None, torch.Tensor), ("numpy", np.ndarray)])
def test_a_batch(pictures, arrays, kind):
    batch = next(iter(shardctl.Loader(pictures, 8, image="decode", arrays=arrays)))
    assert set(batch) == {"image", "cls", "txt", "json", "__key__", "__padding__"}
    assert all(isinstance(batch[name], kind) for name in ("image", "cls", "__padding__"))
    image = torch.as_tensor(batch["image"])
    assert (image.shape, image.dtype) == ((8, 3, 40, 48), torch.uint8)
    assert image.is_contiguous(memory_format=torch.channels_last)
    assert_pictures_are_right(batch)
    keys = numbers([batch])
    assert batch["cls"].tolist() == keys
    assert batch["txt"] == [f"é{key}" for key in keys]
    assert batch["json"] == [{"n": [key]} for key in keys]
    raw = next(iter(shardctl.Loader(pictures, 2, shuffle=False, decode=False, fields=["cls"], arrays=arrays)))
    assert raw["cls"] == [b"0", b"1"]


@pytest.mark.parametrize("arrays", ["torch", "numpy"])
def test_held_tensors_outlive_the_loader(pictures, arrays):
    with shardctl.Loader(pictures, 2, image="decode", arrays=arrays, memory="1MiB") as loader:
        held = [{"image": b["image"][:], "__key__": b["__key__"]} for _ in range(3) for b in loader]
    gc.collect()
    list(shardctl.Loader(pictures, 2, image="center-crop=40"))
    for batch in held:
        assert_pictures_are_right(batch)
    with pytest.raises(shardctl.Error, match="closed"):
        list(loader)


@pytest.mark.parametrize("arrays", ["torch", "numpy"])
def test_dropped_tensors_are_reused(pictures, arrays):
    loader = shardctl.Loader(pictures, 1, image="decode", arrays=arrays)
    addresses = {torch.as_tensor(batch["image"]).data_ptr() for batch in loader}
    assert len(addresses) < 20


def test_epochs(pictures):
    loader = shardctl.Loader(pictures, 10, tail="pad")
    first, second = list(loader), list(loader)
    assert len(first) == len(loader) == 11
    assert sorted(numbers(first)) == sorted(numbers(second)) == ALL
    assert numbers(first) != numbers(second)
    assert first[-1]["__padding__"].tolist() == [False] + 9 * [True]
    assert loader.stats().items() >= {"epoch": 1, "samples": 101, "batches": 11, "skipped": 0}.items()

    loader.set_epoch(0)
    next(iter(loader))
    assert numbers(loader) == numbers(second)  # a loop that is left early gives its epoch up
    next(iter(loader))
    loader.set_epoch(2)
    assert sorted(numbers(loader)) == ALL


@pytest.mark.parametrize("transform", [None, lambda sample: sample])
def test_a_loop_that_counts_batches_gets_every_epoch(pictures, transform):
    counted, plain = shardctl.Loader(pictures, 10, transform=transform), shardctl.Loader(pictures, 10)
    for epoch in range(4):
        if epoch == 2:
            counted.set_epoch(epoch)
        assert numbers(islice(counted, len(counted))) == numbers(plain)


@pytest.mark.parametrize("transform", [None, lambda sample: sample])
@pytest.mark.parametrize("taken", [1, 4, 11])
def test_resuming_on_other_ranks(pictures, transform, taken):
    loader = shardctl.Loader(pictures, 10, transform=transform)
    seen = numbers(islice(loader, taken))
    for rank in range(3):
        resumed = shardctl.Loader(pictures, 7, rank=rank, world_size=3, transform=transform)
        resumed.load_state_dict(loader.state_dict())
        resumed.set_epoch(0)
        seen += numbers(resumed)
        assert resumed.epoch == 1
    assert sorted(seen) == ALL
    with pytest.raises(shardctl.Error, match="seed"):
        shardctl.Loader(pictures, seed=1).load_state_dict(loader.state_dict())


def test_a_trainer_may_resume_a_last_batch_into_the_next_epoch(pictures):
    loader, resumed = shardctl.Loader(pictures, 10), shardctl.Loader(pictures, 10)
    list(islice(loader, len(loader)))
    resumed.load_state_dict(loader.state_dict())
    resumed.sampler.set_epoch(1)
    batches = numbers(resumed)
    assert batches == numbers(loader) and sorted(batches) == ALL


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_distributed_checkpoint(pictures, tmp_path):
    loader, resumed = shardctl.Loader(pictures, 10), shardctl.Loader(pictures, 10)
    batches = iter(loader)
    next(batches)
    dcp.save({"loader": loader}, checkpoint_id=tmp_path)
    dcp.load({"loader": resumed}, checkpoint_id=tmp_path)
    assert numbers(resumed) == numbers(batches)


def test_the_environment_is_read_afresh(pictures, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "4")
    assert len(shardctl.Loader(pictures, 10)) == 3
    monkeypatch.undo()
    assert len(shardctl.Loader(pictures, 10)) == 11


def test_transform(pictures):
    threads = set()

    def transform(sample):
        threads.add(threading.current_thread())
        return {"x": sample["image"].float().mean((1, 2)), "y": len(sample["txt"]), "t": sample["txt"].upper()}

    batches = list(shardctl.Loader(pictures, 10, image="decode", transform=transform, shuffle=False))
    assert numbers(batches) == ALL
    assert threading.main_thread() not in threads
    assert np.allclose(batches[1]["x"][0], pixels_of(10).mean((0, 1)))
    assert (batches[1]["y"].tolist(), batches[1]["t"][0]) == (10 * [3], "É10")
    with pytest.raises(ZeroDivisionError, match='sample "0"'):
        list(shardctl.Loader(pictures, shuffle=False, transform=lambda _: 1 / 0))


def test_bad_samples(tmp_path, caplog):
    with shardctl.Writer(tmp_path) as writer:
        for number in range(4):
            writer.write({"__key__": number, "jpg": b"", "json": b"{" if number == 2 else number})
    with pytest.raises(shardctl.Error, match=r'shard-000000.tar: sample "\d": field jpg: .*on_error="skip"'):
        list(shardctl.Loader(tmp_path, image="decode"))
    with pytest.raises(shardctl.Error, match=r'shard-000000.tar: sample "2": field json'):
        list(shardctl.Loader(tmp_path))
    loader = shardctl.Loader(tmp_path, on_error="skip", shuffle=False)
    assert numbers(loader) == [0, 1, 3]
    assert loader.stats()["skipped"] == 1
    assert 'sample "2"' in caplog.text


def test_bad_settings(pictures):
    for settings in [{"image": "blur"}, {"tail": "x"}, {"memory": "lots"}, {"seed": -1}, {"rank": 1}, {"device": "x"}]:
        with pytest.raises(ValueError):
            shardctl.Loader(pictures, **settings)


def test_shards_without_an_index(pictures, tmp_path):
    shutil.copytree(pictures, tmp_path / "plain", ignore=shutil.ignore_patterns(".shardctl"))
    loader = shardctl.Loader(tmp_path / "plain", 10)
    next(iter(loader))
    assert sorted(numbers(list(loader))) == ALL
    with pytest.raises(TypeError, match="shardctl index"):
        len(loader)


def test_a_go_panic_is_an_exception(pictures):
    with pytest.raises(shardctl.Error, match="nil pointer"):
        _native.call("next", _native.new_id())
    assert sorted(numbers(shardctl.Loader(pictures))) == ALL


def interrupt_soon():
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()


def test_ctrl_c_ends_a_wait_for_a_silent_server():
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(KeyboardInterrupt) as caught:
        interrupt_soon()
        shardctl.Loader(f"http://127.0.0.1:{silent.getsockname()[1]}/a.tar")
    assert caught.value.__context__ is None  # it did not wait for the request to fail


def test_ctrl_c_loses_no_sample(pictures):
    def slow(sample):
        time.sleep(0.02)
        return sample

    loader, seen = shardctl.Loader(pictures, 3, transform=slow, workers=1), []
    with pytest.raises(KeyboardInterrupt):
        interrupt_soon()
        seen.extend(loader)
    resumed = shardctl.Loader(pictures)
    resumed.load_state_dict(loader.state_dict())
    assert sorted(numbers(seen) + numbers(resumed)) == ALL


@pytest.mark.parametrize("decode", [False, True])
@pytest.mark.parametrize("sizes", [[None, 0, 1, 5000, 16383, 16384, 300_000], [None, 0, 1, 2, 100, 2047, 2048]])
def test_raw_fields_of_any_size_stay_whole(tmp_path, decode, sizes):
    blobs = [None if sizes[n % 7] is None else np.random.default_rng(n).bytes(sizes[n % 7]) for n in range(210)]
    with shardctl.Writer(tmp_path) as writer:
        for n, blob in enumerate(blobs):
            writer.write({"__key__": n, "cls": n, **({} if blob is None else {"bin": blob})})
    with shardctl.Loader(tmp_path, 16, decode=decode) as loader:
        batches = [batch for _ in range(3) for batch in loader]
    got = [pair for batch in batches for pair in zip(batch["cls"], batch.get("bin", [None] * 16), strict=False)]
    assert len(got) == 630 and all(blob == blobs[int(n)] for n, blob in got)


def test_a_held_tensor_keeps_no_other(pictures):
    held, addresses = [], set()
    for batch in shardctl.Loader(pictures, 1, image="decode"):
        held.append(batch["cls"])
        addresses.add(batch["image"].data_ptr())
    assert sorted(torch.cat(held).tolist()) == ALL
    assert len(addresses) < 30


@pytest.mark.parametrize("has_index", [True, False])
def test_epoch_steps_and_states_with_and_without_an_index(counting, unindexed, has_index):
    loader, resumed = (shardctl.Loader(counting if has_index else unindexed, 10, epoch_steps=4) for _ in range(2))
    first, batches = list(loader), iter(loader)
    assert len(first) == len(loader) == 4 and len(set(numbers(first))) == 40
    next(batches)
    resumed.load_state_dict(loader.state_dict())
    assert numbers(resumed) == numbers(batches) and numbers(resumed) == numbers(loader)


def test_a_split_by_key_survives_repacking(counting, tmp_path):
    def side(source):
        return sorted(numbers(shardctl.Loader(source, split="val", val_share=0.3, split_by="key")))

    write(tmp_path, ({"__key__": number, "cls": number} for number in range(99, -1, -1)))
    assert side(counting) == [number for number in side(tmp_path) if number < 63] != []


def test_a_copy_goes_on_from_the_same_position(pictures):
    loader = shardctl.Loader(pictures, 10, keep_keys=map(str, range(50)))
    batches = iter(loader)
    next(batches)
    loader.load_state_dict(loader.state_dict())
    copy = pickle.loads(pickle.dumps(loader))
    rest = numbers(copy)
    assert rest == numbers(loader) and len(rest) == 40 and numbers(copy) == numbers(loader)


def test_the_rank_is_checked_at_each_iteration(counting, monkeypatch, caplog):
    loader = shardctl.Loader(counting, 8)
    assert len(loader) == 8
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(shardctl.Error, match="RANK"):
        next(iter(shardctl.Loader(counting)))
    monkeypatch.setenv("RANK", "1")
    assert numbers(loader) == numbers(shardctl.Loader(counting, 8, rank=1, world_size=2))
    assert "len(loader) was 8 and is now 4" in caplog.text


def test_set_epoch_may_name_the_epoch_that_is_under_way(counting):
    loader, whole = shardctl.Loader(counting, 8), numbers(shardctl.Loader(counting, 8))
    next(iter(loader))
    loader.set_epoch(0)
    batches = iter(loader)
    first = next(batches)
    loader.set_epoch(0)
    assert numbers([first, *batches]) == whole != numbers(loader)


def test_a_go_panic_is_an_exception_after_signal_handlers_were_reset(counting):
    """Lightning sets every handler back to what Python believes it was, after each fit."""
    script = """
import shardctl, signal, sys
shardctl.Loader(sys.argv[1], arrays="numpy")
signal.signal(signal.SIGSEGV, signal.getsignal(signal.SIGSEGV))
shardctl._native.call("next", 0)
"""
    done = subprocess.run([sys.executable, "-c", script, counting], capture_output=True, text=True, timeout=120)
    assert done.returncode == 1 and "nil pointer" in done.stderr
