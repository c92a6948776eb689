"""Writes one picture into a folder in every kind of file that we read. A name says what else its file needs."""

import itertools
import struct
import sys
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

WIDTH, HEIGHT = 83, 59
folder = Path(sys.argv[1])
rng = np.random.default_rng(0)
coarse = rng.integers(0, 256, (3, 4, 4), dtype=np.uint8)
smooth = np.dstack([np.asarray(Image.fromarray(coarse[..., c]).resize((WIDTH, HEIGHT))) for c in range(4)])
rgba = Image.fromarray((smooth * 0.9 + rng.integers(0, 25, (HEIGHT, WIDTH, 1))).astype(np.uint8))
rgb = rgba.convert("RGB")


def save(name: str, mode: str = "RGB", **options: Any) -> None:
    (rgba if "A" in mode else rgb).convert(mode).save(folder / name, **options)


def filtered(rows: Any, distance: int) -> bytes:
    """Gives the rows each of PNG's five filters in turn."""
    padded = np.pad(rows.astype(int), ((1, 0), (distance, 0)))
    left, above, corner = padded[1:, :-distance], padded[:-1, distance:], padded[:-1, :-distance]
    near = np.stack([left, above, corner])
    paeth = np.choose(abs(near - (left + above - corner)).argmin(0), near)
    guesses = [0 * left, left, above, (left + above) // 2, paeth]
    return b"".join(bytes([(y + 4) % 5, *(row - guesses[(y + 4) % 5][y]) % 256]) for y, row in enumerate(rows))


def write_png(color_type: int, depth: int, interlaced: int) -> None:
    planes = {0: [0], 2: [0, 1, 2], 3: [0], 4: [0, 3], 6: [0, 1, 2, 3]}[color_type]
    values = (np.asarray(rgba)[..., planes].astype(int) * 256 + 77) >> (16 - depth)
    adam7 = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)]
    stream = b""
    for x, y, across, down in adam7 if interlaced else [(0, 0, 1, 1)]:
        bits = values[y::down, x::across, :, None] >> np.arange(depth)[::-1] & 1
        stream += filtered(np.packbits(bits.reshape(len(bits), -1), axis=1), max(1, len(planes) * depth // 8))
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", WIDTH, HEIGHT, depth, color_type, 0, 0, interlaced)]
    if color_type == 3:
        chunks += [b"PLTE" + rng.bytes(3 << depth), b"tRNS" + rng.bytes(1 << depth - 1)]
    stream = zlib.compress(stream)
    chunks += [b"IDAT" + stream[:50], b"IDAT" + stream[50:], b"IEND"]
    body = b"".join(struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    (folder / f"type{color_type}-depth{depth}-interlaced{interlaced}.png").write_bytes(b"\x89PNG\r\n\x1a\n" + body)


def write_bmp(name: str, depth: int, compression: int, table: bytes, pixels: bytes) -> None:
    start = 54 + len(table)
    header = struct.pack("<I4xIIiiHHI20x", start + len(pixels), start, 40, WIDTH, HEIGHT, 1, depth, compression)
    (folder / name).write_bytes(b"BM" + header + table + pixels)


def write_planar_tiff() -> None:
    size, lists = WIDTH * HEIGHT, 8 + 2 + 9 * 12 + 4
    tags = [(256, 1, WIDTH), (257, 1, HEIGHT), (258, 3, lists), (259, 1, 1), (262, 1, 2), (273, 3, lists + 12)]
    tags += [(277, 1, 3), (279, 3, lists + 24), (284, 1, 2)]
    directory = b"".join(struct.pack(">HHII", tag, 4, count, value) for tag, count, value in tags)
    ends = struct.pack(">10I", 0, 8, 8, 8, *(lists + 36 + c * size for c in range(3)), size, size, size)
    planes = b"".join(plane.tobytes() for plane in rgb.split())
    (folder / "planes.libtiff.tif").write_bytes(b"MM\0*\0\0\0\x08\0\x09" + directory + ends + planes)


def write_small_first_frames() -> None:
    framed = Image.new("RGBA", rgba.size)
    framed.paste(rgb.crop((10, 8, 60, 40)), (10, 8))
    for lossless in False, True:
        framed.save(folder / f"small-frame{lossless:d}.webp", save_all=True, append_images=[rgba], lossless=lossless)
    for name, clear in {"small-frame.gif": None, "small-frame-clear.gif": 5}.items():
        rgb.crop((0, 0, 50, 30)).convert("P").save(folder / name, optimize=False, transparency=clear)
        data = (folder / name).read_bytes().replace(b",\0\0\0\x002\0", b",\x07\0\x09\x002\0", 1)
        (folder / name).write_bytes(data[:6] + struct.pack("<HH", WIDTH, HEIGHT) + data[10:])


for mode, subsampling, progressive in itertools.product(["RGB", "L", "CMYK"], [0, 1, 2], [0, 1]):
    needs = ".libjpeg" if mode == "CMYK" and subsampling else ""
    save(f"{mode}-{subsampling}-{progressive}{needs}.jpg", mode, subsampling=subsampling, progressive=progressive)
save("untransformed.jpg", keep_rgb=True)
save("restarts.jpg", restart_marker_blocks=2)
for color_type, depths in {0: [1, 2, 4, 8, 16], 2: [8, 16], 3: [1, 2, 4, 8], 4: [8, 16], 6: [8, 16]}.items():
    for depth, interlaced in itertools.product(depths, [0, 1]):
        write_png(color_type, depth, interlaced)
save("colour-key.png", transparency=rgb.getpixel((0, 0)))
save("grey-key.png", "L", transparency=120)
for mode, lossless in itertools.product(["RGB", "RGBA"], [False, True]):
    save(f"{mode}-{lossless:d}.webp", mode, lossless=lossless)
    save(f"{mode}-{lossless:d}-animated.webp", mode, lossless=lossless, save_all=True, append_images=[rgb.rotate(90)])
for ending in "png", "gif", "mpo", "tif":
    save(f"two-frames.{ending}", save_all=True, append_images=[rgb.rotate(90)])
save("clear.gif", "P", transparency=rgb.convert("P").getpixel((0, 0)), interlace=False)
write_small_first_frames()
for mode in "1", "L", "P", "RGB", "RGBA":
    save(f"{mode}.bmp", mode)
write_bmp("runs.bmp", 8, 1, rng.bytes(1024), b"".join(bytes([40, y, 43, 2 * y, 0, 0]) for y in range(HEIGHT)) + b"\0\1")
write_bmp("565.bmp", 16, 3, struct.pack("<3I", 0xF800, 0x7E0, 0x1F), rng.bytes(2 * (WIDTH + 1) * HEIGHT))
for mode, compression in itertools.product(["1", "L", "P", "RGB", "RGBA"], ["raw", "tiff_lzw", "tiff_adobe_deflate"]):
    save(f"{mode}-{compression}.tif", mode, compression=compression)
save("fax.tif", "1", compression="group4")
save("packbits.tif", compression="packbits")
Image.fromarray(np.asarray(rgb)[..., 0].astype(np.uint16) * 256 + 77).save(folder / "deep.tif")
for mode in "LA", "CMYK":
    save(f"{mode}.libtiff.tif", mode)
save("big.libtiff.tif", big_tiff=True)
write_planar_tiff()
save("jpeg.libtiff.tif", compression="jpeg")
for orientation in range(2, 9):
    exif = Image.Exif()
    exif[274] = orientation
    for ending in "jpg", "png", "webp", "tif":
        save(f"turned{orientation}.{ending}", exif=exif, lossless=True)
    save(f"turned{orientation}.libtiff.tif", "CMYK", exif=exif)
