"""Writes what Pillow makes of each picture, raw: whole, grey over 204060, without alpha, and resized and cropped."""

import io
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps


def load(path: str) -> Image.Image:
    picture = ImageOps.exif_transpose(Image.open(io.BytesIO(Path(path).read_bytes())))
    if picture.mode == "I;16":  # Pillow would clip it
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    return picture.convert("RGBA")


def over(picture: Image.Image, background: str) -> Image.Image:
    return Image.alpha_composite(Image.new("RGBA", picture.size, background), picture).convert("RGB")


size, crop = int(sys.argv[1]), int(sys.argv[2])
for name in sys.argv[3:]:
    picture = load(name)
    whole, grey = over(picture, "white"), over(picture, "#204060").convert("L")
    width, height = (size * side // min(whole.size) for side in whole.size)
    left, top = round((width - crop) / 2), round((height - crop) / 2)
    cropped = whole.resize((width, height), Image.Resampling.BILINEAR).crop((left, top, left + crop, top + crop))
    sys.stdout.buffer.write(whole.tobytes() + grey.tobytes() + picture.convert("RGB").tobytes() + cropped.tobytes())
