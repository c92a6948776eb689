"""Reads with shardctl.Loader and a recipe of recipes.py, and prints a line of JSON.

Usage: recipe_loop.py SRC RECIPE SECONDS. Opening the loader is timed too.
"""

import json
import os
import sys
import time

import recipes

import shardctl


def cpu_seconds() -> float:
    return sum(os.times()[:4])  # with that of the worker processes, once they have ended


def main(source: str, name: str, limit: str) -> None:
    recipe, samples = recipes.named(name), 0
    began, cpu = time.perf_counter(), cpu_seconds()
    with shardctl.Loader(source, 64, image=recipe, epochs=1) as loader:
        for batch in loader:
            samples, seconds = samples + len(batch["__key__"]), time.perf_counter() - began
            if seconds >= float(limit):
                break
    print(json.dumps({"samples": samples, "seconds": seconds, "cpu_s": cpu_seconds() - cpu}))


if __name__ == "__main__":
    main(*sys.argv[1:])
