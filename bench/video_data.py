"""Usage: video_data.py PHOTO VIDEO. Writes 50 MB of H.264, of a pan over a photo, with some noise."""

import sys
from collections.abc import Iterator
from fractions import Fraction

import av
import numpy as np
from PIL import Image

RATE = 30
KEY_FRAME_EVERY = 60
LARGE_BYTES = 50e6


def pan(photo: str, width: int, height: int, count: int) -> Iterator[av.VideoFrame]:
    scene = np.asarray(Image.open(photo).convert("RGB").resize((width + count, height + count))).clip(0, 249)
    noise = np.random.default_rng(0).integers(0, 6, (height + 7, width, 1), np.uint8)
    for n in range(count):
        pixels = scene[n // 2 :, n:][:height, :width] + noise[n * 3 % 7 :][:height]
        yield av.VideoFrame.from_ndarray(pixels, format="rgb24")


def write(path: str, frames: Iterator[av.VideoFrame], width: int, height: int, bits: int, least_bytes: float) -> None:
    """Repeats the coded frames until the file has that many bytes."""
    with av.open(path, "w") as file:
        options = {"preset": "veryfast", "g": str(KEY_FRAME_EVERY), "b": str(bits)}
        stream = file.add_stream("libx264", rate=RATE, options=options)
        stream.width, stream.height = width, height
        packets = [packet for frame in frames for packet in stream.encode(frame)] + stream.encode()
        for repeat in range(1 + int(least_bytes // sum(packet.size for packet in packets))):
            for packet in packets:
                assert packet.pts is not None and packet.dts is not None
                copy, shift = av.Packet(bytes(packet)), repeat * len(packets)
                copy.pts, copy.dts, copy.time_base = packet.pts + shift, packet.dts + shift, Fraction(1, RATE)
                copy.stream, copy.is_keyframe = stream, packet.is_keyframe
                file.mux(copy)


if __name__ == "__main__":
    photo, large = sys.argv[1:]
    write(large, pan(photo, 1920, 1080, KEY_FRAME_EVERY), 1920, 1080, 8_000_000, LARGE_BYTES)
