"""Packs small videos in which a square drifts right, left, down or up. No single frame tells which.

Usage: python pack.py DEST. It needs PyAV (pip install av) to encode them.
"""

import io
import sys

import av
import numpy as np

import shardctl

SIDE, SQUARE, FRAMES = 64, 20, 24
DIRECTIONS = [(0, 1), (0, -1), (1, 0), (-1, 0)]  # in rows and columns a frame


def drift(direction: tuple[int, int], rng: np.random.Generator) -> bytes:
    scene = np.zeros((SIDE, SIDE, 3), np.uint8)
    scene[:SQUARE, :SQUARE] = rng.integers(128, 256, 3)
    start, file = rng.integers(0, SIDE, 2), io.BytesIO()
    with av.open(file, "w", format="mp4") as video:
        stream = video.add_stream("libx264", rate=24, options={"preset": "veryfast", "threads": "1"})
        stream.width = stream.height = SIDE
        for n in range(FRAMES):
            pixels = np.roll(scene, start + n * np.array(direction), axis=(0, 1))
            video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        video.mux(stream.encode())
    return file.getvalue()


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    for split, count in ("train", 128), ("test", 32):
        with shardctl.Writer(f"{sys.argv[1]}/{split}") as writer:
            for label in rng.permutation(count) % len(DIRECTIONS):
                writer.write({"mp4": drift(DIRECTIONS[label], rng), "cls": int(label)})
