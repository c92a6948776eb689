import contextlib
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from conftest import free_port, missing

EXAMPLE = Path(__file__).parents[2] / "examples/fashion_mnist"


@pytest.fixture(scope="module")
def fashion(bucket):
    if not Path("/usr/share/datasets/fashion-mnist").exists():
        missing("dataset-fashion-mnist")
    subprocess.run([sys.executable, EXAMPLE / "pack.py", f"{bucket}/fashion"], check=True)
    return f"{bucket}/fashion"


def torchrun(ranks, *arguments):
    launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1"]
    command = [sys.executable, *launcher, f"--master-port={free_port()}", EXAMPLE / "train.py", *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def accuracy(job):
    output, _ = job.communicate(timeout=300)
    assert job.returncode == 0
    right, total = map(int, re.search(r"test accuracy: (\d+) of (\d+)", output).groups())
    assert total == 10_000
    return right / total


def test_training_on_two_ranks(fashion, tmp_path):
    assert accuracy(torchrun(2, fashion, tmp_path / "checkpoint")) >= 0.85


def traced_steps(trace):
    for path in trace.parent.glob(f"{trace.name}.*"):
        for line in path.read_text().splitlines():
            step, *keys = line.split()
            yield int(step), keys


def test_a_killed_job_resumes_on_three_ranks(fashion, tmp_path):
    arguments = [fashion, tmp_path / "checkpoint", "--epochs=1", "--trace"]
    with torchrun(2, *arguments, tmp_path / "before") as job:
        while not (tmp_path / "checkpoint").exists():
            assert job.poll() is None
            time.sleep(0.005)
        ranks = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()
        for process in [*map(int, ranks), job.pid]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)
    saved = torch.load(tmp_path / "checkpoint")["schedule"]["last_epoch"]
    assert len(ranks) == 2 and 0 < saved < 250

    assert accuracy(torchrun(3, *arguments, tmp_path / "after")) > 0.8
    # The steps after the checkpoint died with the job.
    trained = [keys for step, keys in traced_steps(tmp_path / "before") if step <= saved]
    trained += [keys for _, keys in traced_steps(tmp_path / "after")]
    assert sorted(int(key) for keys in trained for key in keys) == list(range(60_000))
