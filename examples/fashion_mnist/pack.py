"""Packs Fashion-MNIST (Zalando Research, MIT licence) as DEST/train and DEST/test.

Usage: pack.py DEST [FOLDER]; the folder is by default that of Debian's dataset-fashion-mnist.
"""

import gzip
import io
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import shardctl


def pack(folder: Path, prefix: str, dest: str) -> None:
    images = np.frombuffer(gzip.decompress((folder / f"{prefix}-images-idx3-ubyte.gz").read_bytes())[16:], np.uint8)
    labels = gzip.decompress((folder / f"{prefix}-labels-idx1-ubyte.gz").read_bytes())[8:]
    with shardctl.Writer(dest, shard_samples=10_000) as writer:
        for pixels, label in zip(images.reshape(-1, 28, 28), labels, strict=True):
            png = io.BytesIO()
            Image.fromarray(pixels).save(png, "PNG")
            writer.write({"png": png.getvalue(), "cls": label})


if __name__ == "__main__":
    source = Path(sys.argv[2] if len(sys.argv) > 2 else "/usr/share/datasets/fashion-mnist")
    pack(source, "train", f"{sys.argv[1]}/train")
    pack(source, "t10k", f"{sys.argv[1]}/test")
