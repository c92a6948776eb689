"""Usage: every_format.py FOLDER

Writes and reads a file of each format, and checks that the wheel's own libraries did it. It needs only the wheel.
"""

import re
import sys
from pathlib import Path

import numpy as np

import shardctl

# Each picture is 16x16 and orange, and each sound a quarter of a second at 440 Hz. Without the libraries,
# arithmetic.jpg, cmyk.tiff and all the sounds are errors.
FILES = Path(__file__).parents[1] / "testdata/formats"


def read(names, dataset, **settings):
    with shardctl.Writer(dataset) as writer:
        for file in (FILES / name for name in names):
            writer.write({"__key__": file.stem, file.suffix[1:]: file.read_bytes()})
    with shardctl.Loader(dataset, shuffle=False, arrays="numpy", **settings) as loader:
        (batch,) = loader
    return batch


folder = Path(sys.argv[1])
pictures = ["arithmetic.jpg", "cmyk.tiff", "lossy.webp", "plain.png"]
images = read(pictures, folder / "pictures", image="center-crop=8")["image"]
for name, image in zip(pictures, images, strict=True):
    assert np.abs(image.transpose(1, 2, 0) - np.array([200, 100, 50])).max() <= 3, name

sounds = ["layer3.mp3", "lossless.flac", "speech.opus", "vorbis.ogg"]
waves = read(sounds, folder / "sounds", audio="mono,resample=12000")["audio"]
for name, wave in zip(sounds, waves, strict=True):
    assert np.abs(np.fft.rfft(wave[:, 0], 12000)).argmax() == 440, name

pattern = r"/\S*/lib(?:jpeg|deflate|webp|tiff|sndfile|soxr|mpg123)\S*"
loaded = sorted(map(Path, set(re.findall(pattern, Path("/proc/self/maps").read_text()))))
assert [file.parent.name for file in loaded] == ["shardctl.libs"] * 7, loaded
print("every format was read, with", *(file.name for file in loaded))
