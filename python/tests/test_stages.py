import gc
import re
import subprocess
import sys
import threading
import time
import weakref

import numpy as np
import pytest
import torch
from conftest import pixels_of, write

import shardctl
from shardctl import Deterministic, Filter, Map


def test_text_is_tokenized_once(tmp_path):
    source = write(tmp_path / "texts", ({"txt": text} for text in ["ab", "", "c"]))
    calls = []

    def run(version):
        def tokenize(text):
            calls.append(text)
            return list(text.encode())

        upper = Deterministic("txt", "upper", "1", str.upper, returns="str")
        stages = [upper, Deterministic("upper", "ids", version, tokenize)]
        settings = {"cache": tmp_path / "cache", "cache_decoded": True, "epochs": 1, "processes": False}
        with shardctl.Loader(source, shuffle=False, stages=stages, **settings) as loader:
            (batch,) = loader
        assert (batch["ids"].tolist(), batch["ids.lengths"].tolist()) == ([[65, 66], [0, 0], [67, 0]], [2, 0, 1])
        assert batch["upper"] == ["AB", "", "C"]
        return len(calls)

    assert [run("1"), run("1"), run("2")] == [3, 3, 6]


def test_random_numbers_follow_the_seed_epoch_and_sample(pictures):
    def draws(batch_size, epoch):
        loader = shardctl.Loader(pictures, batch_size, stages=[Map("cls", "draw", lambda _, rng: rng.random())])
        loader.set_epoch(epoch)
        return {key: draw for b in loader for key, draw in zip(b["__key__"], b["draw"].tolist(), strict=True)}

    assert draws(7, 0) == draws(50, 0)
    assert len({*draws(50, 0).values(), *draws(50, 1).values()}) == 202


def test_filters_and_whole_samples(pictures):
    stages = [
        Filter("json", lambda document, _: document["n"][0] % 2),
        Map(
            None,
            "about",
            lambda sample, _: {"key": sample["__key__"], "text": sample["txt"], "png": len(sample["png"]) > 0},
        ),
    ]
    loader = shardctl.Loader(pictures, 10, shuffle=False, stages=stages)
    batches = list(loader)
    assert len(batches) == len(loader)
    assert batches[0]["cls"][~batches[0]["__padding__"]].tolist() == [1, 3, 5, 7, 9]
    assert batches[0]["about"][1] == {"key": "3", "text": "é3", "png": True}


def test_a_stage_may_repaint_the_picture(pictures):
    def first(function):
        stages = [Map("image", "image", function)]
        return next(iter(shardctl.Loader(pictures, 2, shuffle=False, image="decode", dtype="float32", stages=stages)))

    inverted = first(lambda picture, _: 255 - picture)["image"][1]
    assert torch.equal(inverted.permute(1, 2, 0), torch.from_numpy(255 - pixels_of(1)) / 255)
    stages = [Map("dark", "dark", lambda picture, _: picture // 2)]
    views = next(iter(shardctl.Loader(pictures, image={"dark": "decode", "plain": "decode"}, stages=stages)))
    assert torch.equal(views["dark"], views["plain"] // 2)
    with pytest.raises(shardctl.Error, match=r"must keep the picture uint8\[40 48 3\]"):
        first(lambda picture, _: picture[1:])


def test_decoders_and_collate(tmp_path):
    def collate(samples):
        return {"flat": np.concatenate([s["f32"] for s in samples if not s["__padding__"]]), "rows": len(samples)}

    write(tmp_path, ({"f32": np.full(n, n, "<f4").tobytes(), "txt": str(n)} for n in (1, 2)))
    decoders = {"f32": lambda data: np.frombuffer(data, "<f4")}
    (batch,) = shardctl.Loader(tmp_path, 3, shuffle=False, tail="pad", decoders=decoders, collate=collate)
    assert set(batch) == {"flat", "rows", "txt", "__key__", "__padding__"}
    assert (batch["flat"].tolist(), batch["rows"].item(), batch["txt"][:2]) == ([1, 2, 2], 3, ["1", "2"])
    with pytest.raises(shardctl.Error, match="collate returned a list"):
        list(shardctl.Loader(tmp_path, collate=lambda samples: samples))


def test_an_exception_makes_a_bad_sample(pictures):
    stages = [Map("cls", "inverse", lambda number, _: 1 / (number - 5))]
    with pytest.raises(shardctl.Error, match=r'sample "5": field cls: .*ZeroDivisionError.*test_stages.py:\d+'):
        list(shardctl.Loader(pictures, stages=stages))
    loader = shardctl.Loader(pictures, stages=stages, on_error="skip")
    assert sum(int((~batch["__padding__"]).sum()) for batch in loader) == 100
    with pytest.raises(shardctl.Error, match="returns="):
        list(shardctl.Loader(pictures, stages=[Deterministic("txt", "upper", "1", str.upper)]))


def test_bad_stages(pictures):
    for stage, why in [(len, "not a shardctl.Map"), (Deterministic("image", "x", "1", len), "would freeze")]:
        with pytest.raises(ValueError, match=why):
            shardctl.Loader(pictures, image="flip", stages=[stage])


def test_a_dropped_loader_waits_for_no_function_and_ends_its_threads(pictures):
    before, entered, gate = set(threading.enumerate()), threading.Event(), threading.Event()

    def keep(number, _):
        return number < 2 or entered.set() or gate.wait()

    loader = shardctl.Loader(pictures, 2, shuffle=False, workers=3, processes=False, stages=[Filter("cls", keep)])
    next(iter(loader))
    threads = set(threading.enumerate()) - before
    assert entered.wait(60) and len(threads) == 3
    del loader
    gc.collect()
    gate.set()
    for thread in threads:
        thread.join(60)
        assert not thread.is_alive()


def test_python_may_exit_while_stages_run(pictures):
    script = """
import shardctl, sys
stages = [shardctl.Deterministic("txt", "sum", "1", lambda text: sum(range(100_000)))]
loader = shardctl.Loader(sys.argv[1], 8, arrays="numpy", stages=stages, cache_decoded=True, decoded_memory="1MB")
next(iter(loader))
"""
    done = subprocess.run([sys.executable, "-c", script, pictures], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0
    assert done.stderr.startswith("shardctl: the decoded cache will need") and done.stderr.count("\n") == 1


def test_an_exception_in_a_transform_makes_a_bad_sample(counting, caplog):
    def transform(sample):
        return {"cls": sample["cls"], "inverse": 1 / (sample["cls"] % 21)}

    with pytest.raises(ZeroDivisionError) as caught:
        list(shardctl.Loader(counting, shuffle=False, transform=transform))
    assert isinstance(caught.value, shardctl.Error)
    assert re.search(
        r'sample "0": transform: ZeroDivisionError.*test_stages.py:\d+.*on_error="skip"', str(caught.value)
    )
    for batch_size, padding, rows in [(10, "fill", 63), (1, "fill", 63), (10, "drop", 60)]:
        loader = shardctl.Loader(counting, batch_size, transform=transform, on_error="skip", padding=padding)
        batches = list(loader)
        kept = [number for batch in batches for number in batch["cls"][~batch["__padding__"]].tolist()]
        assert sorted(kept) == [number for number in range(63) if number % 21]
        assert [int(key) for batch in batches for key in batch["__key__"]] == [n for b in batches for n in b["cls"]]
        assert sum(len(batch["inverse"]) for batch in batches) == rows
        assert loader.stats().items() >= {"samples": 60, "skipped": 3}.items()
    assert 'sample "42": transform: ZeroDivisionError' in caplog.text and "Traceback" in caplog.text
    with pytest.raises(shardctl.Error, match=r"32 of 63 samples are bad, .*max_bad_share"):
        list(shardctl.Loader(counting, 10, transform=lambda s: {"x": 1 / (s["cls"] % 2)}, on_error="skip"))


def test_collate_may_return_lists(counting):
    def collate(samples):
        boxes = [np.ones((s["cls"] // 3, 4)) for s in samples]
        return {"boxes": boxes, "about": [{"text": s["txt"]} for s in samples], "cls": [s["cls"] for s in samples]}

    first, second, *_ = shardctl.Loader(counting, 2, shuffle=False, collate=collate)
    assert [[len(boxes) for boxes in batch["boxes"]] for batch in (first, second)] == [[0, 0], [0, 1]]
    assert isinstance(first["boxes"], list) and first["about"] == [{"text": "0"}, {"text": "1"}]
    assert torch.equal(second["cls"], torch.tensor([2, 3]))


@pytest.mark.parametrize("processes", [True, False])
@pytest.mark.parametrize("kind", ["stages", "collate", "transform"])
def test_a_loader_is_freed_with_the_owner_of_its_function(counting, kind, processes):
    class Owner:
        def __init__(self):
            self.loader = shardctl.Loader(
                counting, processes=processes, **{kind: [Filter("cls", self.run)] if kind == "stages" else self.run}
            )

        def run(self, *_):
            return {"x": 1}

    before, owner = set(threading.enumerate()), Owner()
    list(owner.loader)
    threads, alive = set(threading.enumerate()) - before, weakref.ref(owner)
    del owner
    for _ in range(600):  # a call for the next epoch may still be under way
        gc.collect()
        if not alive():
            break
        time.sleep(0.1)
    assert not alive()
    for thread in threads:
        thread.join(60)
        assert not thread.is_alive()


def test_python_may_exit_while_a_stage_is_inside_torch(counting):
    script = """
import shardctl, sys, torch
matrix = torch.ones(300, 300)
def work(number, rng):
    for _ in range(100 if number > 1 else 0):
        matrix @ matrix
    return number
stages = [shardctl.Map("cls", "x", work)]
loader = shardctl.Loader(sys.argv[1], 2, shuffle=False, workers=4, processes=False, stages=stages)
next(iter(loader))
"""
    done = subprocess.run([sys.executable, "-c", script, counting], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")


def test_whole_numbers_of_64_bits_keep_their_digits(counting):
    stages = [shardctl.Map("cls", "ids", lambda *_: [2**63 + 1, 7])]
    assert next(iter(shardctl.Loader(counting, 1, stages=stages, arrays="numpy")))["ids"].tolist() == [[2**63 + 1, 7]]
