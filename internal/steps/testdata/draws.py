"""Records what torchvision's and timm's random transforms ask of Pillow, many times over, as JSON."""

import json
import random
import sys
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageOps
from timm.data import auto_augment, random_erasing
from timm.data.transforms import RandomResizedCropAndInterpolation
from torchvision import transforms as T
from torchvision.transforms import _functional_pil, functional, v2

DRAWS, WIDTH, HEIGHT = int(sys.argv[1]), 80, 60
calls: list[tuple[str, list[float]]] = []


def record(owner: Any, function: str, name: str, numbers: Any) -> None:
    """Replaces a function with one that notes its arguments and leaves the picture alone."""

    def instead(picture: Any, *args: Any, **named: Any) -> Any:
        calls.append((name, [float(number) for number in numbers(*args, **named)]))
        return picture

    setattr(owner, function, instead)


def enhancer(name: str) -> type:
    class Enhancer:
        def __init__(self, picture: Image.Image) -> None:
            self.picture = picture

        def enhance(self, factor: float) -> Image.Image:
            calls.append((name, [factor]))
            return self.picture

    return Enhancer


def crop(picture: Image.Image, box: tuple[int, ...]) -> Image.Image:
    left, top = picture.info.get("margins", (0, 0))
    calls.append(("crop", [box[0] - left, box[1] - top, box[2] - box[0], box[3] - box[1]]))
    return picture


def expand(picture: Image.Image, border: Any, **_: Any) -> Image.Image:
    left, top, right, bottom = ((border,) * 4 if isinstance(border, int) else tuple(border) * 2)[:4]
    padded = Image.new("RGB", (picture.width + left + right, picture.height + top + bottom))
    x, y = picture.info.get("margins", (0, 0))
    padded.info["margins"] = (x + left, y + top)
    return padded


def point(picture: Image.Image, table: Any) -> Image.Image:
    calls.append(("posterize", [0]) if callable(table) else ("solarize-add", [table[0]]))
    return picture


for kind, name in {
    "Brightness": "brightness",
    "Contrast": "contrast",
    "Color": "saturation",
    "Sharpness": "sharpness",
}.items():
    setattr(ImageEnhance, kind, enhancer(name))
for function, replacement in {"crop": crop, "point": point}.items():
    setattr(Image.Image, function, replacement)
setattr(ImageOps, "expand", expand)  # noqa: B010
record(Image.Image, "resize", "resize", lambda size, resample: [resample])
record(Image.Image, "transform", "warp", lambda size, how, data, resample, fillcolor: [*data, resample, *fillcolor])
record(Image.Image, "transpose", "flip", lambda method: [method])
record(ImageOps, "autocontrast", "auto-contrast", lambda: [0])
record(ImageOps, "equalize", "equalize", lambda: [0])
record(ImageOps, "invert", "solarize", lambda: [0])
record(ImageOps, "solarize", "solarize", lambda level: [np.ceil(round(level, 3))])
record(ImageOps, "posterize", "posterize", lambda bits: [bits])
record(_functional_pil, "adjust_hue", "hue", lambda turn: [turn])
record(functional, "gaussian_blur", "blur", lambda kernel, sigma: [sigma[0], *kernel])
record(functional, "rgb_to_grayscale", "saturation", lambda num_output_channels: [0])


def erasing(transform: Any) -> Any:
    def run(_: Image.Image) -> None:
        erased = transform(torch.ones(1, HEIGHT, WIDTH))[0].numpy() == 0
        if erased.any():
            rows, columns = np.flatnonzero(erased.any(1)), np.flatnonzero(erased.any(0))
            calls.append(("erase", [float(n) for n in (columns[0], rows[0], len(columns), len(rows), erased.sum())]))

    return run


def timm(settings: str, **more: Any) -> Any:
    return auto_augment.rand_augment_transform("rand-" + settings, {"img_mean": (124, 116, 104), **more})


BICUBIC = T.InterpolationMode.BICUBIC
CASES = {
    "random-resized-crop=9": T.RandomResizedCrop(9),
    "random-resized-crop=9:scale=0.9..1:filter=bicubic": T.RandomResizedCrop(9, (0.9, 1), interpolation=BICUBIC),
    "random-resized-crop=9:scale=0.5..1:ratio=0.2..0.6": T.RandomResizedCrop(9, (0.5, 1), (0.2, 0.6)),
    "random-resized-crop=9:filter=random": RandomResizedCropAndInterpolation(9, interpolation="random"),
    "random-crop=70x56": T.RandomCrop((56, 70)),
    "random-crop=80x60:pad=4": T.RandomCrop((60, 80), padding=4),
    "random-crop=90x62:pad=1/2/3/4:pad-if-needed=true": T.RandomCrop((62, 90), (1, 2, 3, 4), pad_if_needed=True),
    "flip:p=0.3,vertical-flip": T.Compose([T.RandomHorizontalFlip(0.3), T.RandomVerticalFlip()]),
    "color-jitter=0.4/0.4/0.2/0.1:p=0.8": T.RandomApply([T.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
    "color-jitter=1.5/0/0.5..0.7": T.ColorJitter(1.5, 0, (0.5, 0.7)),
    "blur=0.1..2:kernel=5x3,desaturate:p=0.2": T.Compose([T.GaussianBlur((5, 3)), T.RandomGrayscale(0.2)]),
    "random-apply=2:p=0.3,solarize=128:p=0.5,sharpness=2:p=0.5": T.RandomApply(
        [T.RandomSolarize(128), T.RandomAdjustSharpness(2)], 0.3
    ),
    "random-choice=2,equalize:p=0.5,random-apply=2:p=1,invert,posterize=3": T.RandomChoice(
        [T.RandomEqualize(), T.Compose([T.RandomInvert(1), T.RandomPosterize(3, 1)])]
    ),
    "rotate=-10..40:filter=nearest": T.RandomRotation((-10, 40)),
    "affine=-20..20:translate=0.1/0.3:scale=0.5..2:shear=10/20:filter=nearest": T.RandomAffine(
        20, (0.1, 0.3), (0.5, 2), (-10, 10, -20, 20)
    ),
    "rand-augment=m9-mstd0.5-inc1": timm("m9-mstd0.5-inc1"),
    "rand-augment=rand-m7-n3-p0.8:filter=bicubic": timm("m7-n3-p0.8", interpolation=Image.Resampling.BICUBIC),
    "rand-augment=m20-mstd101-mmax15-inc1-p1": timm("m20-mstd101-mmax15-inc1-p1"),
    "rand-augment=m5-mstd1-inc1-p1-n8": timm("m5-mstd1-inc1-p1-n8"),
    "rand-augment=m6-n4-tweights": timm("m6-n4-tweights"),
    "torchvision-rand-augment=9": T.RandAugment(),
    "torchvision-rand-augment=5:ops=3:bins=9:fill=010203": v2.RandAugment(3, 5, 9, fill=(1, 2, 3)),
    "trivial-augment": T.TrivialAugmentWide(),
    "trivial-augment:bins=3": T.TrivialAugmentWide(3),
    "erase": erasing(random_erasing.RandomErasing(0.25, device="cpu")),
    "erase:p=1:count=1..3": erasing(random_erasing.RandomErasing(1, max_count=3, device="cpu")),
    "erase:p=0.5:scale=0.3..0.9:ratio=1..3.3": erasing(T.RandomErasing(0.5, (0.3, 0.9), (1, 3.3))),
}

random.seed(1)
np.random.seed(1)
torch.manual_seed(1)
torch.set_num_threads(1)
source = Image.new("RGB", (WIDTH, HEIGHT))
results: dict[str, list[Any]] = {}
for steps, transform in CASES.items():
    for _ in range(DRAWS):
        calls = []
        transform(source)
        results.setdefault(steps, []).append([{"Name": name, "Numbers": numbers} for name, numbers in calls])
json.dump(results, sys.stdout)
