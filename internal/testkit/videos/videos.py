"""Usage: videos.py DIR. Writes small videos of every kind, and beside each what PyAV decodes from it."""

import json
import os
import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

os.environ["SVT_LOG"] = "0"
folder = Path(sys.argv[1])
WIDTH, HEIGHT, FRAMES = 100, 64, 40
X264 = {"x264-params": "keyint=12:min-keyint=12:scenecut=0:bframes=3:b-adapt=0"}
X265 = {"x265-params": "keyint=12:min-keyint=12:scenecut=0:bframes=3:b-adapt=0:log-level=none:pools=none"}


def scene(number):
    """Strong colours, which show a wrong matrix, that move fast, which shows a wrong frame."""
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    waves = [np.sin(x / 23 + number * 0.7), np.sin(y / 17 - number * 0.45), np.sin((x + y) / 31 + number * 0.23)]
    return (127 + 110 * np.stack(waves, axis=-1)).astype(np.uint8)


def add_sound(file, codec, rate, seconds):
    stream = file.add_stream(codec, rate=rate, layout="stereo")
    time = np.arange(int(rate * seconds)) / rate
    wave = np.stack([np.sin(2000 * time + 300 * time**2), np.sin(900 * time)]).astype(np.float32) / 2
    frame = av.AudioFrame.from_ndarray(wave, format="fltp", layout="stereo")
    frame.sample_rate, frame.pts = rate, 0
    return lambda: file.mux([*stream.encode(frame), *stream.encode()])


def write(name, codec, options, *, pixels="yuv420p", times=None, colors=None, turn=None, sound=None, muxer=None):
    with av.open(folder / name, "w", options=muxer or {}) as file:
        stream = file.add_stream(codec, rate=25, options=options)
        stream.width, stream.height, stream.pix_fmt = WIDTH, HEIGHT, pixels
        stream.codec_context.thread_count = 1
        if colors:
            stream.codec_context.colorspace, stream.codec_context.color_range = colors
        if turn:
            stream.set_display_rotation(turn[0], hflip=turn[1])
        finish = add_sound(file, *sound) if sound else lambda: None
        for number in range(FRAMES):
            frame = av.VideoFrame.from_ndarray(scene(number), format="rgb24")
            frame.pts, frame.time_base = times[number] if times else number, Fraction(1, 25)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
        finish()


def remux(source, name, change):
    with av.open(folder / source) as old, av.open(folder / name, "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for packet in change([packet for packet in old.demux(video=0) if packet.size]):
            packet.stream = stream
            new.mux(packet)


def hide_five(packets):
    shift = 5 * packets[0].duration
    for packet in packets:
        packet.pts, packet.dts = packet.pts - shift, packet.dts - shift
    return packets


def lose_order(packets):
    for number, packet in enumerate(packets):
        packet.pts = packet.dts = number * packet.duration
    return packets


def from_second_key(packets):
    return packets[[n for n, packet in enumerate(packets) if packet.is_keyframe][1] :]


write("h264.mp4", "libx264", X264, sound=("aac", 16000, 6.01), muxer={"movflags": "faststart"})
write("h264.mkv", "libx264", X264, sound=("flac", 16000, 6.01))
write("h264.mov", "libx264", {"bf": "0", "g": "7"}, sound=("pcm_s16le", 16000, 6.01))
write("fragments.mp4", "libx264", X264, muxer={"movflags": "frag_keyframe+empty_moov"})
write("open-gop.mp4", "libx264", {"x264-params": X264["x264-params"].replace("=12", "=10") + ":open-gop=1"})
write("refresh.mp4", "libx264", {"x264-params": "keyint=10:intra-refresh=1:bframes=0"})
write("variable.mp4", "libx264", X264, times=[n + n * n // 9 for n in range(FRAMES)])
write("bt709.mp4", "libx264", X264, colors=(1, 1))
write("full-range.webm", "libvpx-vp9", {"g": "12", "cpu-used": "8"}, colors=(1, 2))
write("full-range.mp4", "libx264", X264, colors=(5, 2))
write("444.mp4", "libx264", X264, pixels="yuv444p")
write("hevc.mp4", "libx265", {"x265-params": X265["x265-params"].replace("=12", "=10")})
write("hevc-10-bit.mkv", "libx265", X265, pixels="yuv420p10le")
write("vp9.webm", "libvpx-vp9", {"g": "12", "cpu-used": "8"}, sound=("libopus", 48000, 3.01))
write("live.webm", "libvpx-vp9", {"g": "12", "cpu-used": "8"}, muxer={"live": "1"})
write("av1.mp4", "libsvtav1", {"g": "16", "preset": "12", "svtav1-params": "lp=1"})
write("mpeg4.mp4", "mpeg4", {"g": "12", "bf": "2"})
for degrees, mirrors in (90, False), (180, False), (270, False), (0, True), (90, True):
    write(f"turned-{degrees}-{mirrors}.mp4", "libx264", X264, turn=(degrees, mirrors))
remux("h264.mp4", "edit-list.mp4", hide_five)
remux("h264.mp4", "no-order.mp4", lose_order)
remux("open-gop.mp4", "cut-open-gop.mkv", from_second_key)
remux("hevc.mp4", "cut-hevc.mkv", from_second_key)
remux("h264.mp4", "cut-anywhere.mkv", lambda packets: packets[5:])
for name in "sound.m4a", "sound.aac":
    with av.open(folder / name, "w") as file:
        add_sound(file, "aac", 44100, 5.01)()

for path in sorted(folder.iterdir()):
    facts = {}
    with av.open(path) as file:
        if file.streams.video:
            frames = list(file.decode(video=0))
            pixels = np.stack([frame.to_ndarray(format="rgb24", src_color_range=frame.color_range) for frame in frames])
            if path.name.startswith("turned"):
                _, degrees, mirrors = path.stem.split("-")
                pixels = np.rot90(pixels, int(degrees) // 90, axes=(1, 2))[:, :, :: -1 if mirrors == "True" else 1]
            pixels.tofile(f"{path}.rgb")
            facts |= {"Times": [frame.time for frame in frames], "Height": pixels.shape[1], "Width": pixels.shape[2]}
    with av.open(path) as file:
        if file.streams.audio:
            floats = av.AudioResampler(format="flt")
            parts = [part for frame in file.decode(audio=0) for part in floats.resample(frame)]
            np.concatenate([part.to_ndarray()[0] for part in parts]).tofile(f"{path}.f32")
            facts["Rate"] = parts[0].sample_rate
    Path(f"{path}.json").write_text(json.dumps(facts))
