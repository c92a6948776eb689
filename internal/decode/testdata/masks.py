"""Writes what Pillow makes of masks, a byte a pixel. Each argument is a file and its moves, as JSON."""

import json
import sys

import numpy as np
from PIL import Image, ImageOps

for case in sys.argv[1:]:
    path, *moves = json.loads(case)
    mask = ImageOps.exif_transpose(Image.open(path))
    for flips, x, y, crop_width, crop_height, width, height in moves:
        if flips:
            mask = ImageOps.mirror(mask)
        else:
            mask = mask.crop((x, y, x + crop_width, y + crop_height)).resize((width, height), Image.Resampling.NEAREST)
    sys.stdout.buffer.write(np.asarray(mask).astype(np.uint8).tobytes())
