"""Writes sound TIFF files of kinds that cannot be decoded into a folder."""

import sys

from PIL import Image

for mode in "F", "I":
    Image.new(mode, (5, 4), 1000).save(f"{sys.argv[1]}/{mode}.tif")
