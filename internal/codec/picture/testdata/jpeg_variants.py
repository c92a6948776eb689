"""Writes one picture into a folder as JPEGs of every usual coding."""

import itertools
import sys

import numpy as np
from PIL import Image, ImageFile

ImageFile.MAXBLOCK = 1 << 20  # optimized noise outgrows the usual buffer
noise = np.random.default_rng(0).integers(0, 256, (131, 203, 3), dtype=np.uint8)
noise[:, 100:] //= 16
picture = Image.fromarray(noise)
for number, (mode, subsampling, quality, extra) in enumerate(
    itertools.product(
        ["RGB", "L", "CMYK"],
        [0, 1, 2],
        [30, 100],
        [{}, {"optimize": True}, {"restart_marker_rows": 1}, {"restart_marker_blocks": 3}],
    )
):
    picture.convert(mode).save(f"{sys.argv[1]}/{number}.jpg", quality=quality, subsampling=subsampling, **extra)
