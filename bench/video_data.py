"""Usage: video_data.py PHOTO VIDEO. Writes 50 MB of H.264, of a pan over a photo, with some noise."""

import sys
from collections.abc import Iterator
from fractions import Fraction

import av
import numpy as np
from PIL import Image

RATE = 30
KEY_FRAME_EVERY = 60
WIDTH, HEIGHT, BITS_A_SECOND, LEAST_BYTES = 1920, 1080, 8_000_000, 50e6


def pan(photo: str, count: int) -> Iterator[av.VideoFrame]:
    scene = np.asarray(Image.open(photo).convert("RGB").resize((WIDTH + count, HEIGHT + count))).clip(0, 249)
    noise = np.random.default_rng(0).integers(0, 6, (HEIGHT + 7, WIDTH, 1), np.uint8)
    for n in range(count):
        pixels = scene[n // 2 :, n:][:HEIGHT, :WIDTH] + noise[n * 3 % 7 :][:HEIGHT]
        yield av.VideoFrame.from_ndarray(pixels, format="rgb24")


def write(path: str, frames: Iterator[av.VideoFrame]) -> None:
    """Repeats the coded frames until the file is large enough."""
    with av.open(path, "w") as file:
        options = {"preset": "veryfast", "g": str(KEY_FRAME_EVERY), "b": str(BITS_A_SECOND)}
        stream = file.add_stream("libx264", rate=RATE, options=options)
        stream.width, stream.height = WIDTH, HEIGHT
        packets = [packet for frame in frames for packet in stream.encode(frame)] + stream.encode()
        for repeat in range(1 + int(LEAST_BYTES // sum(packet.size for packet in packets))):
            for packet in packets:
                assert packet.pts is not None and packet.dts is not None
                copy, shift = av.Packet(bytes(packet)), repeat * len(packets)
                copy.pts, copy.dts, copy.time_base = packet.pts + shift, packet.dts + shift, Fraction(1, RATE)
                copy.stream, copy.is_keyframe = stream, packet.is_keyframe
                file.mux(copy)


if __name__ == "__main__":
    photo, video = sys.argv[1:]
    write(video, pan(photo, KEY_FRAME_EVERY))
