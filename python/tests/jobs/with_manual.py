"""Runs the code of a section of docs/frameworks.md, stops it, and resumes. Usage: FOLDER SOURCE SECTION"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import shardctl

folder, source, section = Path(sys.argv[1]), *sys.argv[2:4]
page = (Path(__file__).parents[3] / "docs/frameworks.md").read_text()
code = re.search(rf"## {section}\n.*?```python\n(.*?)```", page, re.DOTALL)[1]


class Stop(Exception):
    pass


def trainer(name, steps=None):
    """Returns a train_step that notes its numbers, and fails after so many steps."""

    def train_step(numbers):
        nonlocal steps
        if steps == 0:
            raise Stop
        steps = steps and steps - 1
        with open(folder / name, "a") as seen:
            print(json.dumps(numbers), file=seen)

    return train_step


def run(train_step):
    exec(code, {"shardctl": shardctl, "source": source, "checkpoints": str(folder / "saved"), "train_step": train_step})


def seen(name):
    return [json.loads(line) for line in (folder / name).read_text().splitlines()]


def as_jax_process(rank, world, name, steps):
    import jax

    address = f"127.0.0.1:{os.environ['MASTER_PORT']}"
    jax.distributed.initialize(
        address, world, rank, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
    step = trainer(name, steps)
    try:
        run(lambda tokens: step([tokens.shape, tokens.addressable_data(0).tolist()]))
    except Stop:
        assert steps
    assert "torch" not in sys.modules


def with_jax():
    for world, name, steps in (2, "before", 3), (1, "after", None):
        command = [sys.executable, *sys.argv]
        processes = [subprocess.Popen([*command, json.dumps([rank, world, name, steps])]) for rank in range(world)]
        assert [process.wait() for process in processes] == [0] * world


def with_ray():
    import ray.train.torch

    def square(sample):
        return {"json": {"rank": int(os.environ["RANK"])}, "cls": sample["cls"] ** 2}

    def precompute():
        shardctl.precompute(source, folder / "squares", square, workers=1)

    settings = {"scaling_config": ray.train.ScalingConfig(num_workers=2)}
    ray.train.torch.TorchTrainer(precompute, run_config=ray.train.RunConfig("a", str(folder)), **settings).fit()
    for name, steps in ("before", 2), ("after", None):
        step = trainer(name, steps)
        try:
            run(lambda batch, step=step: step(batch["cls"][~batch["__padding__"]].tolist()))
        except ray.train.TrainingFailedError:
            assert steps


if len(sys.argv) > 4:
    as_jax_process(*json.loads(sys.argv[4]))
else:
    {"JAX": with_jax, "Ray Train": with_ray}[section]()
    (folder / "0.json").write_text(json.dumps({name: seen(name) for name in ("before", "after")}))
