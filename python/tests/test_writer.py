import io
import subprocess
import sys

import numpy as np
import pytest
import torch
import webdataset as wds
from conftest import pixels_of
from PIL import Image

import shardctl


def test_values_read_back_here_and_in_webdataset(tmp_path):
    tokens = np.arange(6, dtype=">i4").reshape(2, 3)
    with shardctl.Writer(tmp_path, compress="gzip") as writer:
        for number in range(3):
            writer.write(
                {"bin": b"\0", "txt": "é", "cls": np.int8(number), "json": {"a": tokens[0]}, "ids.npy": tokens}
            )
    (batch,) = shardctl.Loader(tmp_path, shuffle=False)
    theirs = list(wds.WebDataset(str(tmp_path / "shard-000000.tar.gz"), shardshuffle=False).decode())
    for row in (0, 2):
        for sample in ({name: column[row] for name, column in batch.items()}, theirs[row]):
            assert sample["__key__"] == f"{row:09d}"
            assert (sample["bin"], sample["txt"], sample["cls"], sample["json"]) == (b"\0", "é", row, {"a": [0, 1, 2]})
            assert np.array_equal(sample["ids.npy"], tokens)


def test_a_bad_sample_is_refused_and_the_rest_are_kept(tmp_path):
    with shardctl.Writer(tmp_path) as writer:
        with pytest.raises(TypeError, match='sample "a": field jpg: a ndarray'):
            writer.write({"__key__": "a", "jpg": np.zeros(3)})
        with pytest.raises(shardctl.Error, match=r'sample "a\.b"'):
            writer.write({"__key__": "a.b", "txt": ""})
        writer.write({"__key__": "c", "txt": ""})
    assert [batch["__key__"] for batch in shardctl.Loader(tmp_path)] == [["c"]]


def test_an_exception_publishes_nothing(bucket):
    with pytest.raises(ZeroDivisionError), shardctl.Writer(f"{bucket}/failed", shard_size="1MB") as writer:
        for number in range(20, -1, -1):
            writer.write({"bin": bytes(900_000), "cls": 1 // number})
    with pytest.raises(shardctl.Error, match="unfinished"):
        shardctl.Loader(f"{bucket}/failed")


def test_a_writer_that_is_never_closed_says_so(tmp_path):
    script = "import shardctl, sys; writer = shardctl.Writer(sys.argv[1]); writer.write({'txt': ''})"
    assert b"never closed" in subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True).stderr


def test_an_append_refuses_a_known_key_unless_told(tmp_path):
    def append(key, **options):
        with shardctl.Writer(tmp_path, append=True, **options) as writer:
            writer.write({"__key__": key, "txt": str(options)})

    append("a")
    append("b")
    with pytest.raises(shardctl.Error, match="repeat_keys"):
        append("a", compress="gzip")
    append("a", repeat_keys=True)
    assert next(iter(shardctl.Loader(tmp_path, shuffle=False)))["__key__"] == ["a", "b", "a"]


def test_pil_images(tmp_path):
    image = Image.fromarray(pixels_of(1))
    with shardctl.Writer(tmp_path) as writer:
        with pytest.raises(TypeError, match=r'field jpg: .*RGBA.*convert\("RGB"\)'):
            writer.write({"jpg": image.convert("RGBA")})
        with pytest.raises(TypeError, match="field bin: a PIL image goes in"):
            writer.write({"bin": image})
        writer.write({"seg.png": image, "jpg": image, "webp": image})
    (batch,) = shardctl.Loader(tmp_path)
    read = {field: Image.open(io.BytesIO(batch[field][0])) for field in ("seg.png", "jpg", "webp")}
    assert [each.format for each in read.values()] == ["PNG", "JPEG", "WEBP"]
    assert np.array_equal(read["seg.png"], image)
    assert batch["jpg"][0] == wds.writer.imageencoder(image, "jpg")


def test_a_key_is_its_value_and_not_its_repr(tmp_path):
    with shardctl.Writer(tmp_path) as writer:
        for key in torch.tensor(5), np.int64(6), b"ab":
            writer.write({"__key__": key, "txt": "x"})
        with pytest.raises(ValueError, match="is None"):
            writer.write({"__key__": None, "txt": "x"})
    assert next(iter(shardctl.Loader(tmp_path, shuffle=False)))["__key__"] == ["5", "6", "ab"]
