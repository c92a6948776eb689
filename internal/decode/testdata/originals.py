"""Writes what Pillow, torchvision and timm make of pictures: a line of JSON for each case, and then its raw pixels."""

import json
import sys
from collections.abc import Callable
from functools import partial

from PIL import Image, ImageEnhance, ImageOps
from timm.data import auto_augment as timm
from timm.data.transforms import CenterCropOrPad, ResizeKeepRatio
from torchvision import transforms
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms import functional as F

Transform = Callable[[Image.Image], Image.Image]
FILL = (200, 30, 90)
MOVES = [
    ("rotate", timm.rotate, [27.5, -135, 90, 180]),
    ("shear-x", timm.shear_x, [0.27]),
    ("shear-y", timm.shear_y, [-0.9]),
]
MOVES += [("translate-x", timm.translate_x_rel, [0.123, 0]), ("translate-y", timm.translate_y_rel, [-0.4])]


def enhance(kind: str, factor: float, picture: Image.Image) -> Image.Image:
    result: Image.Image = getattr(ImageEnhance, kind)(picture).enhance(factor)
    return result


def cases(fill: int | tuple[int, ...]) -> dict[str, Transform]:
    found: dict[str, Transform] = {
        "flip:p=1": ImageOps.mirror,
        "vertical-flip:p=1": ImageOps.flip,
        "auto-contrast": ImageOps.autocontrast,
        "contrast=0.3,auto-contrast": lambda picture: ImageOps.autocontrast(enhance("Contrast", 0.3, picture)),
        "equalize": ImageOps.equalize,
        "brightness=0,equalize,auto-contrast": partial(enhance, "Brightness", 0),
        "invert": ImageOps.invert,
        "desaturate": transforms.RandomGrayscale(1),
        "solarize-add=99": partial(timm.solarize_add, add=99),
        "center-crop=51x333": transforms.CenterCrop((333, 51)),
        "pad=333x51:fill=c81e5a": CenterCropOrPad((51, 333), fill=fill),
        "resize=70:max=80": transforms.Resize(70, max_size=80),
        "resize=77:side=long": v2.Resize(None, max_size=77),
        "resize=77:side=long:round=nearest": ResizeKeepRatio(77, longest=1),
        "resize=50x90:side=short:round=nearest": ResizeKeepRatio((90, 50)),
        "resize=50x90:side=long:round=nearest": ResizeKeepRatio((90, 50), longest=1),
        "blur=2": partial(F.gaussian_blur, kernel_size=9, sigma=2),
        "blur=0.1": partial(F.gaussian_blur, kernel_size=9, sigma=0.1),
        "blur=0.7:kernel=23": partial(F.gaussian_blur, kernel_size=23, sigma=0.7),
        "blur=5:kernel=3x21": partial(F.gaussian_blur, kernel_size=[3, 21], sigma=5),
        "affine=20:scale=1.3:shear=10..10/-15..-15": partial(
            F.affine, angle=20, translate=[0, 0], scale=1.3, shear=[10, -15], interpolation=InterpolationMode.BILINEAR
        ),
    }
    for mode in ["edge", "reflect", "symmetric"]:
        found[f"pad=230:pad-mode={mode}"] = CenterCropOrPad(230, padding_mode=mode)
    for name in ["Brightness", "Contrast", "Color", "Sharpness"]:
        for factor in [0, 0.37, 1, 1.9]:
            found[f"{name.lower().replace('color', 'saturation')}={factor}"] = partial(enhance, name, factor)
    for turn in [-0.5, -0.07, 0, 0.3]:
        found[f"hue={turn}"] = partial(F.adjust_hue, hue_factor=turn)
    for bits in [0, 3, 8]:
        found[f"posterize={bits}"] = partial(timm.posterize, bits_to_keep=bits)
    for level in [0, 127.5, 256]:
        found[f"solarize={level}"] = partial(timm.solarize, thresh=level)
    for name in ["nearest", "bilinear", "bicubic", "lanczos"]:
        for size in [23, 64, 250]:
            found[f"resize={size}:filter={name}"] = transforms.Resize(size, InterpolationMode(name))
        found[f"resize=200x33:filter={name}"] = transforms.Resize((33, 200), InterpolationMode(name))
        for step, move, amounts in MOVES if name != "lanczos" else []:
            for amount in amounts:
                options = {"resample": Image.Resampling[name.upper()], "fillcolor": fill}
                found[f"{step}={amount}:filter={name}:fill=c81e5a"] = lambda p, m=move, a=amount, o=options: m(
                    p, a, **o
                )  # type: ignore[misc]
    return found


for path in sys.argv[1:]:
    for mode, first, fill in [("RGB", "decode", FILL), ("L", "grey", 88)]:
        source = ImageOps.exif_transpose(Image.open(path)).convert(mode)
        for steps, transform in cases(fill).items():
            result = transform(source)
            line = {"File": path, "Steps": f"{first},{steps}", "Width": result.width, "Height": result.height}
            sys.stdout.buffer.write(json.dumps(line).encode() + b"\n" + result.tobytes())
