"""A forked child has a copy of every file that the library has open, and so of every lock on the cache."""

import io
import os
import subprocess
import sys

import pytest
from conftest import pixels_of, write
from PIL import Image

TRAINING = """
import sys

import torch

import shardctl

source, cache, decoded = sys.argv[1], sys.argv[2], sys.argv[3] == "True"
options = {"image": "resize=32,center-crop=32", "cache_decoded": True} if decoded else {}
keys, children = [], []
with shardctl.Loader(source, batch_size=8, cache=cache, **options) as loader:
    for step, batch in enumerate(loader):
        keys += batch["__key__"]
        if step < 4:  # the workers are forked while the cache is being filled, and outlive the epoch
            children.append(iter(torch.utils.data.DataLoader(range(99), num_workers=4, multiprocessing_context="fork")))
            next(children[-1])
with shardctl.Loader(source, batch_size=8, cache=cache, **options) as loader:
    assert sorted(key for batch in loader for key in batch["__key__"]) == sorted(keys)
print(len(set(keys)))
"""


@pytest.mark.parametrize("decoded", [False, True])
def test_forked_workers_keep_no_lock_on_a_cold_cache(tmp_path, decoded):
    picture = io.BytesIO()
    Image.fromarray(pixels_of(0)).save(picture, "PNG")
    padding = os.urandom(100_000)
    source = write(tmp_path / "data", ({"__key__": n, "png": picture.getvalue(), "bin": padding} for n in range(1000)))
    command = [sys.executable, "-c", TRAINING, source, tmp_path / "cache", str(decoded)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert result.stdout == "1000\n", result.stderr
    assert "suspended" not in result.stderr
