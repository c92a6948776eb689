"""Squares numbers under a launcher, or alone. Usage: FOLDER SOURCE"""

import json
import os
import signal
import sys
from pathlib import Path

import shardctl

folder = Path(sys.argv[1])


def square(sample):
    number = sample["json"]["n"]
    with open(folder / "calls", "a") as calls:
        calls.write(f"{number}\n")
    if os.environ.get("DIE_AT") == str(number):
        while not (folder / "out/shard-000001.tar").exists():
            os.sched_yield()
        os.kill(os.getppid(), signal.SIGKILL)
    return [{"json": {"n": number, "square": number**2, "rank": os.environ.get("RANK")}}] * (number % 3)


shardctl.precompute(sys.argv[2], folder / "out", square, shard_samples=70, workers=2)
published = shardctl.Loader(folder / "out", world_size=1, arrays="numpy").num_samples
(folder / f"{os.environ.get('RANK', 0)}.json").write_text(json.dumps({"published": published}))
