"""Writes what Pillow makes of each picture, as raw RGB: whole, and after resize=256,center-crop=224."""

import sys

import numpy as np
from PIL import Image, ImageOps


def load(path: str) -> Image.Image:
    picture = ImageOps.exif_transpose(Image.open(path))
    if picture.mode == "I;16":  # Pillow would clip it
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    white = Image.new("RGBA", picture.size, "white")
    return Image.alpha_composite(white, picture.convert("RGBA")).convert("RGB")


for name in sys.argv[1:]:
    whole = load(name)
    width, height = (256 * side // min(whole.size) for side in whole.size)
    left, top = round((width - 224) / 2), round((height - 224) / 2)
    scaled = whole.resize((width, height), Image.Resampling.BILINEAR)
    sys.stdout.buffer.write(whole.tobytes() + scaled.crop((left, top, left + 224, top + 224)).tobytes())
