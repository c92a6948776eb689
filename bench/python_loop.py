"""Reads with shardctl.Loader, and prints a line of JSON for each epoch.

Usage: python_loop.py SRC STEPS EPOCHS
"""

import json
import sys
import time

import shardctl


def main(source: str, steps: str, epochs: int) -> None:
    loader = shardctl.Loader(source, 64, image=steps, epochs=epochs, arrays="torch")
    for _ in range(epochs):
        began = time.perf_counter()
        samples = sum(len(batch["image"]) for batch in loader)
        print(json.dumps({"samples": samples, "seconds": time.perf_counter() - began}))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
