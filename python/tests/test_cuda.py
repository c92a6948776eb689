import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from conftest import missing

import shardctl


def test_streams_devices_and_memory_with_the_driver_double(pictures):
    if not (double := os.environ.get("SHARDCTL_CUDA_DOUBLE")):
        missing("the driver double (SHARDCTL_CUDA_DOUBLE)")
    command = [sys.executable, Path(__file__).with_name("cuda_consumer.py"), pictures]
    environment = {**os.environ, "LD_LIBRARY_PATH": double, "CUDA_DOUBLE_DEVICES": "3", "LOCAL_RANK": "1"}
    environment["CUDA_DOUBLE_MEMORY"] = "20000000"
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.stdout.splitlines() == [
        "default stream True",
        "own stream True",
        "chosen cuda:2 cuda:0 cuda:1",
        "full cache True [True] []",
        "no hand-over False",
    ], done.stderr


def test_errors_say_what_is_missing(pictures):
    with pytest.raises(shardctl.Error, match=r"no NVIDIA driver|no CUDA device"):
        shardctl.Loader(pictures, device=torch.device("cuda", 99))
    for settings in [{"device": "cuda"}, {"image": "decode", "dtype": "bfloat16"}]:
        with pytest.raises(ValueError, match="need torch"):
            shardctl.Loader(pictures, arrays="numpy", **settings)
