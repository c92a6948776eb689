import gzip
import io
import json
import logging
import math
import urllib.request
import wave

import numpy as np
import pytest
import torch
from conftest import free_port, pixels_of, write
from PIL import Image

import shardctl


def saved(save, *arguments, **named):
    file = io.BytesIO()
    save(file, *arguments, **named)
    return file.getvalue()


def only_batch(source, **settings):
    (batch,) = shardctl.Loader(source, 128, shuffle=False, **settings)
    return batch


@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_pictures_have_the_bits_that_torch_computes(pictures, dtype, channels_first):
    mean, std = torch.tensor([0.5, 0.4, 0.3]), torch.tensor([0.2, 0.3, 0.7])
    levels = only_batch(pictures, image="flip")["image"]
    settings = {"dtype": dtype, "channels_first": channels_first, "mean": mean, "std": std}
    image = only_batch(pictures, image="flip,normalize", **settings)["image"]
    assert torch.equal(image, ((levels / 255 - mean[:, None, None]) / std[:, None, None]).to(dtype))
    assert image.dtype == dtype and image.is_contiguous() == channels_first


def test_a_mask_follows_its_picture(tmp_path):
    def png(pixels):
        return saved(Image.fromarray(pixels).save, "PNG")

    write(tmp_path, ({"png": png(pixels_of(n)), "seg.png": png(pixels_of(n)[..., 0])} for n in range(8)))
    batch = only_batch(tmp_path, image="center-crop=20,flip", mask="seg.png")
    assert set(batch) == {"image", "mask", "__key__", "__padding__"}
    assert torch.equal(batch["mask"], batch["image"][:, 0])


@pytest.mark.parametrize("arrays", ["torch", "numpy"])
def test_arrays_are_padded(tmp_path, arrays):
    dtypes = ["bool", "int8", "uint16", "float16", "float64", "complex64", "complex128"]
    parts = [{name: np.arange(1, 7 * n + 1).astype(name).reshape(n, 1, 1, 1, 7) for name in dtypes} for n in (2, 0, 1)]
    write(tmp_path, ({"npz": saved(np.savez, **each), "ids.npy": np.zeros(0, "int32")} for each in parts))
    batch = only_batch(tmp_path, arrays=arrays)
    assert "npz" not in batch and tuple(batch["ids.npy"].shape) == (3, 0)
    for name in dtypes:
        got = np.asarray(batch[f"npz.{name}"])
        assert got.dtype == name and batch[f"npz.{name}.lengths"].tolist() == [2, 0, 1]
        assert np.array_equal(got, [parts[0][name], 0 * parts[0][name], [parts[2][name][0], 0 * parts[2][name][0]]])


def test_a_transform_takes_arrays_that_cannot_be_batched(tmp_path):
    write(tmp_path, ({"npy": np.full((2, n), n), "cls": n} for n in (1, 2)))
    with pytest.raises(shardctl.Error, match="cannot be batched"):
        only_batch(tmp_path)
    batch = only_batch(tmp_path, transform=lambda sample: {"sum": sample["npy"].sum(1) + sample["cls"]})
    assert batch["sum"].tolist() == [[2, 2], [6, 6]]


def test_documents_text_and_sound(tmp_path):
    def record(file):
        with wave.open(file, "wb") as sound:
            sound.setparams((1, 2, 8000, 0, "NONE", ""))
            sound.writeframes(np.array([16384, -32768], "<i2").tobytes())

    document = {"z": [1, 2.0, 10**30, math.inf, None], "map": {"bytes": []}, "a": {}}
    message = {"map": {}, "bytes": [b"\xff", "é", -1, 2.0, -math.inf]}
    sample = {
        "json": b"\xef\xbb\xbf" + json.dumps(document).encode(),
        "wide.json": json.dumps(document).encode("utf-16"),
        "txt.gz": gzip.compress("é".encode()),
        "mp": bytes.fromhex("82a36d617080a5627974657395c401ffa2c3a9ffca40000000caff800000"),
        "wav": saved(record),
        "pkl": b"stays",
    }
    batch = only_batch(write(tmp_path, [sample, {"wav": sample["wav"]}]))
    assert repr(batch["json"]) == repr([document, None])  # with its order, and its kinds of number
    assert (batch["wide.json"][0], batch["mp"][0], batch["txt.gz"][0]) == (document, message, "é")
    assert isinstance(batch["mp"][0]["bytes"][3], float)
    assert batch["pkl"] == [b"stays", None]
    assert (batch["wav"][0].tolist(), batch["wav.rate"].tolist()) == ([[0.5], [-1]], [8000, 8000])


def test_the_decoded_cache_says_its_size_and_changes_no_batch(pictures, caplog):
    caplog.set_level(logging.INFO, "shardctl")
    steps = "resize=32,random-resized-crop=16,flip"
    plain = shardctl.Loader(pictures, 16, image=steps)
    cached = shardctl.Loader(pictures, 16, image=steps, cache_decoded=True, decoded_memory="8MiB")
    for _ in range(3):
        assert all(torch.equal(a["image"], b["image"]) for a, b in zip(plain, cached, strict=True))
    assert cached.stats()["decoded_hits"] == 101
    assert "the decoded cache will need" in caplog.text


def test_statistics_metrics_and_trace(pictures, tmp_path):
    address = f"127.0.0.1:{free_port()}"
    with shardctl.Loader(pictures, 16, image="decode", metrics=address, trace=tmp_path / "trace.json") as loader:
        list(loader)
        assert loader.stats()["samples"] == 101 and loader.stats()["decode"]["busy_s"] > 0
        with urllib.request.urlopen(f"http://{address}/metrics") as metrics:
            assert b'shardctl_reader_samples_total{rank="0"} 101' in metrics.read()
    assert '"decode"' in json.dumps(json.loads((tmp_path / "trace.json").read_text()))


@pytest.mark.parametrize("arrays", ["torch", "numpy"])
def test_views_geometry_and_repeats(counting, pictures, arrays):
    views = {"whole": "decode", "crops": ["center-crop=20", "center-crop=20,flip:p=1"]}
    batch = only_batch(pictures, image=views, geometry=True, arrays=arrays)
    pixels = pixels_of(3).transpose(2, 0, 1)
    assert np.array_equal(batch["whole"][3], pixels) and "png" not in batch
    assert np.array_equal(batch["crops"][:, 3], [pixels[:, 10:30, 14:34], pixels[:, 10:30, 33:13:-1]])
    assert batch["crops.geometry"][:, 3].tolist() == [[48, 40, 14, 10, 20, 20, 0], [48, 40, 14, 10, 20, 20, 1]]
    passed = only_batch(pictures, image=views, geometry=True, arrays=arrays, transform=dict)
    assert passed.keys() - batch.keys() == {"whole.shapes", "crops.shapes"}
    assert all(np.array_equal(passed[name], batch[name]) for name in batch)
    for settings in ({"image": {"a": 224}}, {"image": 224}):
        with pytest.raises(ValueError, match=r"view|must be steps"):
            shardctl.Loader(pictures, **settings)
    repeated = shardctl.Loader(counting, 16, repeats=3, arrays=arrays)
    assert sorted(n for each in repeated for n in each["cls"].tolist()) == sorted(3 * list(range(63)))
    assert len(shardctl.Dataset(counting, repeats=3)) == len(list(shardctl.Dataset(counting, repeats=3))) == 189
