"""Turns a transform of torchvision, timm or open_clip into image steps, as far as the steps do the very same.

Nothing here imports those libraries. A transform is known by the module and name of the class that has its behaviour.
"""

import functools
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from . import _processors
from ._translation import Translation, as_timm_patches, normalize_step, number, numbers

_AS_PILLOW_DECODES = ["ignore-exif", "ignore-alpha"]  # Image.open(file).convert("RGB")


def steps(transform: Callable[[Any], Any]) -> str:
    """Returns the image steps that do what a transform of torchvision, timm or open_clip, or an image processor, does.

    The string suits Loader's image=, `shardctl read --image` and `shardctl view --image`.

    Raises:
        ValueError: Some part of the transform has no step. A Loader can still run it, in Python.
    """
    if _processors.is_feature_extractor(transform):
        return str(_processors.audio_steps(transform))
    translation = translate(transform)
    if translation.obstacle:
        raise ValueError(f"{translation.obstacle}. Loader(image=) takes the transform itself, and runs that in Python")
    return translation.steps


def video_steps(video: Any) -> str | None:
    """Takes steps, or a sequence of steps and transforms such as ("clip=16", transform)."""
    if isinstance(video, str | None):
        return video
    if not isinstance(video, list | tuple) or not video or not isinstance(video[0], str):
        raise ValueError(
            'video must be steps such as "clip=16,center-crop=224", or the step that chooses the frames and then a '
            f'transform, as in ("clip=16", transform), and is a {type(video).__name__}'
        )
    translations = [translate(part) for part in video]
    # A transform may be written for each frame as a PIL image, or for the clip as a tensor.
    translations = [translate(p, "bytes") if t.obstacle else t for p, t in zip(video, translations, strict=True)]
    if obstacle := next((each.obstacle for each in translations if each.obstacle), None):
        raise ValueError(f"video needs a transform that is all image steps, and {obstacle}")
    return ",".join(each.steps for each in translations)


def translate(
    transform: Callable[[Any], Any] | str | Translation, form: Literal["pillow", "bytes"] = "pillow"
) -> Translation:
    if isinstance(transform, str | Translation):
        return Translation(transform) if isinstance(transform, str) else transform
    if processor := _processors.image_processor_of(transform):
        return _processors.translate(processor)
    picture, parts = _Picture(form=form), list(_flattened([transform]))
    for place, part in enumerate(parts):
        try:
            _add(part, picture)
        except _NoStep as reason:
            return Translation(",".join(picture.steps), [*picture.finishers, *parts[place:]], str(reason))
    if picture.form == "floats":
        picture.steps.append(normalize_step(picture.mean, picture.std))
    if picture.is_cut:
        side, count = picture.patches
        steps = ",".join([*picture.steps, f"patches={side}:count={count}"])
        return Translation(steps, present=functools.partial(as_timm_patches, side))
    return Translation(",".join(picture.steps + picture.erasures))


def is_chain(transforms: Sequence[Any]) -> bool:
    """Whether a list looks like the argument of a Compose: a conversion stands by itself after something else."""
    converts = [_kind(transform) in _FINISHERS for transform in transforms]
    return any(converts) and not all(converts)


def advice_for(function: Any) -> str:
    """What to add to the failure of a function that was given in another place than image=."""
    is_of_pictures = _kind(function).partition(".")[0] not in ("", "nn")
    return "; a transform of pictures goes in image=" if is_of_pictures else ""


class _NoStep(Exception):
    """Says why the steps cannot do what a transform does."""


@dataclass
class _Picture:
    """What the transforms so far have made of the picture."""

    steps: list[str] = field(default_factory=_AS_PILLOW_DECODES.copy)
    form: Literal["pillow", "bytes", "floats"] = "pillow"  # the last two are tensors
    channels: int = 3
    has_own_colors: bool = True  # its pixels have only been moved
    mean: Any = 0.0  # floats are (level / 255 - mean) / std
    std: Any = 1.0
    erasures: list[str] = field(default_factory=list)
    patches: tuple[int, int] = (0, 0)  # their side and most number, after a resize for NaFlex
    is_cut: bool = False  # into those
    is_tv_tensor: bool = False
    # The transforms that convert, normalize and erase. Python runs them itself if it has to run a later one.
    finishers: list[Callable[[Any], Any]] = field(default_factory=list)


def _kind(transform: Any) -> str:
    """Such as "v2.Resize", or "" for what is not plainly one of the libraries' own."""
    named = transform if hasattr(transform, "__code__") else _class_of(transform)
    is_altered = getattr(transform, "_forward_hooks", None) or getattr(transform, "_forward_pre_hooks", None)
    if is_altered or any(callable(getattr(named, name, None)) for name in getattr(transform, "__dict__", ())):
        return ""
    return f"{library}.{named.__name__}" if (library := _library_of(named)) else ""


def _library_of(named: Any) -> str | None:
    module = getattr(named, "__module__", None) or ""
    return next((library for start, library in _LIBRARIES.items() if module.startswith(start)), None)


def _class_of(transform: Any) -> type:
    """Looks through subclasses that only choose their base's arguments, as DINOv2's GaussianBlur does."""
    kind = type(transform)
    while not _library_of(kind) and len(kind.__bases__) == 1 and vars(kind).keys() <= _CHANGES_NO_BEHAVIOUR:
        kind = kind.__bases__[0]
    return kind


_CHANGES_NO_BEHAVIOUR = {"__init__", "__repr__", "__doc__", "__module__", "__dict__", "__weakref__"}
_CHANGES_NO_BEHAVIOUR |= {"__annotations__", "__firstlineno__", "__static_attributes__"}  # which Python adds by itself
_LIBRARIES = {
    "torchvision.transforms.v2.": "v2",
    "torchvision.transforms.": "v1",
    "timm.data.": "timm",
    "open_clip.transform": "open_clip",
    "torch.nn.modules.": "nn",
}


def _flattened(transforms: Iterable[Any]) -> Iterator[Any]:
    for transform in transforms:
        kind = _kind(transform)
        if kind in ("v1.Compose", "v2.Compose", "nn.Sequential"):
            yield from _flattened(transform if kind == "nn.Sequential" else transform.transforms)
        elif kind == "v1.ImageClassification":  # the transforms() of torchvision's pretrained weights
            v1 = sys.modules["torchvision.transforms"]
            yield v1.Resize(transform.resize_size, transform.interpolation, antialias=transform.antialias)
            yield from (v1.CenterCrop(transform.crop_size), v1.ToTensor(), v1.Normalize(transform.mean, transform.std))
        elif kind == "v1.Lambda" and _kind(transform.lambd):
            yield from _flattened([transform.lambd])
        elif kind != "nn.Identity":
            yield transform


def _add(transform: Any, picture: _Picture) -> None:
    kind = _kind(transform)
    try:
        _require(not picture.is_cut, "after Patchify")
        if kind in _FINISHERS:
            _FINISHERS[kind](transform, picture)
            picture.finishers.append(transform)
        else:
            _require(kind in _STEPS, "")
            _require(not picture.erasures, "after erasing")
            _require(picture.form != "floats" or kind in _MOVERS, "on floats (put it before the conversion)")
            picture.steps += _STEPS[kind](transform, picture)
            picture.has_own_colors &= kind in _MOVERS
    except _NoStep as reason:
        name = getattr(transform, "__qualname__", type(transform).__name__)
        raise _NoStep(f"{name} has no image step {reason}".strip()) from None


def _require(condition: Any, otherwise: str) -> None:
    if not condition:
        raise _NoStep(otherwise)


_STEPS: dict[str, Callable[[Any, _Picture], list[str]]] = {}
_FINISHERS: dict[str, Callable[[Any, _Picture], None]] = {}
_MOVERS: set[str] = set()  # the kinds that only move pixels, and so can run ahead of a conversion to floats


def _kinds(names: str) -> list[str]:
    """A name without a library stands for both versions of torchvision's."""
    return [kind for name in names.split() for kind in ([name] if "." in name else [f"v1.{name}", f"v2.{name}"])]


def _translates(names: str, table: dict[str, Any] = _STEPS, only_moves: bool = False) -> Callable[[Any], None]:
    _MOVERS.update(_kinds(names) if only_moves else ())
    return lambda function: table.update(dict.fromkeys(_kinds(names), function))


# Writing arguments.


def _range(ends: Sequence[Any]) -> str:
    _require(ends[0] <= ends[-1], "with a range that runs backwards")
    return "..".join(dict.fromkeys(map(number, ends)))


def _size(size: Any, as_square: bool = False) -> str:
    height, width = (size, size) if isinstance(size, int) else (size[0], size[-1])
    return str(width) if width == height and not as_square else f"{width}x{height}"


def _step(name: str, **options: Any) -> str:
    """Options that are None are left out."""
    given = {option.replace("_", "-"): value for option, value in options.items() if value is not None}
    return name + "".join(f":{option}={value}" for option, value in given.items())


def _unless(default: str, text: str) -> str | None:
    return None if text == default else text


_PILLOW_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "box", 5: "hamming"}


def _filter_name(interpolation: Any) -> str:
    if isinstance(interpolation, list | tuple):
        names = sorted(map(_filter_name, interpolation))
        return "random" if names == ["bicubic", "bilinear"] else " or ".join(names)
    value = getattr(interpolation, "value", interpolation)
    return _PILLOW_FILTERS.get(value, str(value))


def _resize_filter(transform: Any, picture: _Picture) -> str | None:
    name = _filter_name(transform.interpolation)
    if picture.form != "pillow":  # torch resizes as Pillow does only with these. It does not clip floats
        like_pillow = ["bilinear"] if picture.form == "floats" else ["bilinear", "bicubic", "random"]
        is_antialiased = name in like_pillow and getattr(transform, "antialias", True) is True
        _require(is_antialiased or name == "nearest-exact", f"on a tensor with {name} and this antialias")
    name = name.removesuffix("-exact")
    _require(name in ("nearest", "bilinear", "bicubic", "lanczos", "random"), f"with the interpolation {name}")
    return _unless("bilinear", name)


def _warp_filter(interpolation: Any, picture: _Picture) -> str:
    name = _filter_name(interpolation)
    _require(name in ("nearest", "bilinear", "bicubic", "random"), f"with the interpolation {name}")
    _require(name == "nearest" or picture.form == "pillow", f"on a tensor with {name}, which blends the edges")
    return name


def _fill(fill: Any, picture: _Picture) -> str | None:
    if isinstance(fill, dict):  # which goes by the picture's type
        own = (
            "PIL.Image"
            if picture.form == "pillow"
            else "torchvision.tv_tensors._image"
            if picture.is_tv_tensor
            else "torch"
        )
        fills = (value for kind, value in fill.items() if getattr(kind, "__module__", "") == own)
        fill = next(fills, fill.get("others", "none"))
        _require(not isinstance(fill, str), "whose dict of fills has none for the picture")
    levels = [int(level) for level in np.ravel(0 if fill is None else fill)]
    _require(len(levels) in (1, picture.channels) and min(levels) >= 0 and max(levels) <= 255, f"with the fill {fill}")
    if picture.form == "floats":
        _require(not np.any(fill) and not np.any(picture.mean), "that pads floats (put it before the conversion)")
    picture.has_own_colors &= len(set(levels)) == 1
    return _unless("000000", bytes((levels * 3)[:3]).hex())


def _padding(transform: Any, picture: _Picture) -> dict[str, Any]:
    mode = getattr(transform, "padding_mode", "constant")
    return {"fill": _fill(getattr(transform, "fill", 0), picture)} if mode == "constant" else {"pad_mode": mode}


# Sizes and crops.


@_translates("Resize", only_moves=True)
def _resize(transform: Any, picture: _Picture) -> list[str]:
    size, longest, filter = transform.size, transform.max_size, _resize_filter(transform, picture)
    if size is None:
        return [_step(f"resize={longest}", side="long", filter=filter)]
    squashes = not isinstance(size, int) and len(size) == 2
    _require(not (squashes and longest), "with both two sides and a max_size")
    return [_step(f"resize={_size(size, squashes)}", max=longest, filter=filter)]


@_translates("timm.ResizeKeepRatio open_clip.ResizeKeepRatio", only_moves=True)
def _resize_keep_ratio(transform: Any, picture: _Picture) -> list[str]:
    _require(not transform.random_scale_prob and not transform.random_aspect_prob, "with a random scale or aspect")
    _require(transform.longest in (0, 1), "with longest between 0 and 1")
    side, filter = "long" if transform.longest else "short", _resize_filter(transform, picture)
    return [_step(f"resize={_size(transform.size)}", side=side, round="nearest", filter=filter)]


@_translates("RandomResizedCrop timm.RandomResizedCropAndInterpolation", only_moves=True)
def _random_resized_crop(transform: Any, picture: _Picture) -> list[str]:
    scale = _unless("0.08..1", _range(transform.scale))
    ratio = _unless(_range([3 / 4, 4 / 3]), _range(transform.ratio))
    filter = _resize_filter(transform, picture)
    return [_step(f"random-resized-crop={_size(transform.size)}", scale=scale, ratio=ratio, filter=filter)]


@_translates("CenterCrop timm.CenterCropOrPad open_clip.CenterCropOrPad", only_moves=True)
def _center_crop(transform: Any, picture: _Picture) -> list[str]:
    return [_step(f"center-crop={_size(transform.size)}", **_padding(transform, picture))]


@_translates("RandomCrop", only_moves=True)
def _random_crop(transform: Any, picture: _Picture) -> list[str]:
    margins = np.ravel(transform.padding or 0).tolist()
    if _kind(transform) == "v2.RandomCrop" and len(margins) == 4:  # which keeps them as left, right, top, bottom
        margins[1:3] = margins[2], margins[1]
    _require(min(margins) >= 0, "with negative padding")
    # The first version pads twice over, and the second time mirrors what the first has added.
    pads_twice = any(margins) and transform.pad_if_needed and _kind(transform) == "v1.RandomCrop"
    _require(not pads_twice or transform.padding_mode in ("constant", "edge"), "that mirrors its padding twice")
    options = {"pad": _unless("0", numbers(margins)), "pad_if_needed": "true" if transform.pad_if_needed else None}
    return [_step(f"random-crop={_size(transform.size)}", **options, **_padding(transform, picture))]


@_translates("Pad", only_moves=True)
def _pad(transform: Any, picture: _Picture) -> list[str]:
    _require(np.min(transform.padding) >= 0, "with negative padding")
    return [_step(f"border={numbers(transform.padding)}", **_padding(transform, picture))]


@_translates("v2.ScaleJitter", only_moves=True)
def _scale_jitter(transform: Any, picture: _Picture) -> list[str]:
    scale, filter = _unless("0.1..2", _range(transform.scale_range)), _resize_filter(transform, picture)
    return [
        _step(f"scale-jitter={_size(transform.target_size[::-1])}", scale=scale, filter=filter)
    ]  # its width is first


@_translates("v2.RandomShortestSize", only_moves=True)
def _random_shortest_size(transform: Any, picture: _Picture) -> list[str]:
    sides, filter = "/".join(map(str, transform.min_size)), _resize_filter(transform, picture)
    return [_step(f"random-shortest-size={sides}", max=transform.max_size, filter=filter)]


@_translates("v2.RandomResize", only_moves=True)
def _random_resize(transform: Any, picture: _Picture) -> list[str]:
    sides = _range([transform.min_size, transform.max_size - 1])
    return [_step(f"random-resize={sides}", filter=_resize_filter(transform, picture))]


@_translates("v2.RandomZoomOut", only_moves=True)
def _zoom_out(transform: Any, picture: _Picture) -> list[str]:
    chance = _unless("0.5", number(transform.p))
    return [_step(f"zoom-out={_range(transform.side_range)}", p=chance, fill=_fill(transform.fill, picture))]


@_translates("timm.ResizeToSequence", only_moves=True)
def _resize_to_sequence(transform: Any, picture: _Picture) -> list[str]:
    sides = set(np.ravel(transform.patch_size).tolist())
    _require(len(sides) == 1 and transform.divisible_by_patch and not transform.max_ratio, "with these settings")
    picture.patches = sides.pop(), transform.max_seq_len
    filter = _resize_filter(transform, picture)
    return [_step(f"resize-patches={transform.max_seq_len}", patch=picture.patches[0], filter=filter)]


@_translates("RandomHorizontalFlip RandomVerticalFlip", only_moves=True)
def _flip(transform: Any, _: _Picture) -> list[str]:
    name = "flip" if "Horizontal" in _kind(transform) else "vertical-flip"
    return [_step(name, p=_unless("0.5", number(transform.p)))]


# Warps.


def _warp_options(transform: Any, picture: _Picture) -> dict[str, Any]:
    _require(getattr(transform, "center", None) is None, "with a center")
    _require(not getattr(transform, "expand", False), "with expand")
    return {"filter": _warp_filter(transform.interpolation, picture), "fill": _fill(transform.fill, picture)}


@_translates("RandomRotation")
def _rotation(transform: Any, picture: _Picture) -> list[str]:
    return [_step(f"rotate={_range(transform.degrees)}", **_warp_options(transform, picture))]


@_translates("RandomAffine")
def _affine(transform: Any, picture: _Picture) -> list[str]:
    shear = transform.shear and [*transform.shear, 0, 0][:4]
    options = {
        "translate": transform.translate and "/".join(map(number, transform.translate)),
        "scale": transform.scale and _range(transform.scale),
        "shear": shear and f"{_both_ends(shear[:2])}/{_both_ends(shear[2:])}",
    }
    return [_step(f"affine={_range(transform.degrees)}", **options, **_warp_options(transform, picture))]


def _both_ends(ends: Sequence[Any]) -> str:
    """For arguments in which a single number means that much either way."""
    text = _range(ends)
    return text if ".." in text else f"{text}..{text}"


# Colours.

# For the transforms that have a chance and at most one other argument: the step, and that argument.
_RECOLORINGS = {
    "RandomGrayscale": ("desaturate", None),
    "RandomInvert": ("invert", None),
    "RandomAutocontrast": ("auto-contrast", None),
    "RandomEqualize": ("equalize", None),
    "RandomPosterize": ("posterize", "bits"),
    "RandomSolarize": ("solarize", "threshold"),
    "RandomAdjustSharpness": ("sharpness", "sharpness_factor"),
}


@_translates(" ".join(_RECOLORINGS))
def _recolor(transform: Any, _: _Picture) -> list[str]:
    name, argument = _RECOLORINGS[_class_of(transform).__name__]
    value = f"={number(getattr(transform, argument))}" if argument else ""
    return [_step(name + value, p=_unless("1", number(transform.p)))]


@_translates("ColorJitter")
def _color_jitter(transform: Any, _: _Picture) -> list[str]:
    parts = (transform.brightness, transform.contrast, transform.saturation, transform.hue)
    return ["color-jitter=" + "/".join(_both_ends(part) if part else "0" for part in parts)]


@_translates("v2.RandomPhotometricDistort")
def _photometric_distort(transform: Any, _: _Picture) -> list[str]:
    parts = (transform.brightness, transform.contrast, transform.saturation, transform.hue)
    return [_step("photometric-distort=" + "/".join(map(_both_ends, parts)), each=_unless("0.5", number(transform.p)))]


@_translates("GaussianBlur")
def _blur(transform: Any, _: _Picture) -> list[str]:
    return [_step(f"blur={_range(transform.sigma)}", kernel=_size(transform.kernel_size[::-1]))]


@_translates("Grayscale")
def _grayscale(transform: Any, picture: _Picture) -> list[str]:
    if transform.num_output_channels == picture.channels:
        return ["desaturate"] if picture.channels == 3 else []
    # The step grey acts as the picture is decoded, which is the same only while no colour has been changed.
    _require(picture.channels == 3 and picture.has_own_colors, "after a change of colours")
    picture.channels = 1
    return ["grey"]


@_translates("v2.RGB open_clip.MaybeConvertMode open_clip._convert_to_rgb", only_moves=True)
def _to_rgb(transform: Any, picture: _Picture) -> list[str]:
    _require(getattr(transform, "mode", "RGB") == "RGB" and picture.channels == 3, "that changes the mode")
    return []


# Policies and groups.


@_translates("RandAugment")
def _torchvision_rand_augment(transform: Any, picture: _Picture) -> list[str]:
    options = {"ops": transform.num_ops, "bins": transform.num_magnitude_bins, **_warp_options(transform, picture)}
    return [_step(f"torchvision-rand-augment={transform.magnitude}", **options)]


@_translates("TrivialAugmentWide")
def _trivial_augment(transform: Any, picture: _Picture) -> list[str]:
    return [_step("trivial-augment", bins=transform.num_magnitude_bins, **_warp_options(transform, picture))]


@_translates("timm.RandAugment")
def _timm_rand_augment(transform: Any, picture: _Picture) -> list[str]:
    """timm keeps only the operations that it made of its string, so the string is worked out from those."""
    timm, first = sys.modules[_class_of(transform).__module__], transform.ops[0]
    _require(all(_kind(op) == "timm.AugmentOp" for op in transform.ops), "with operations of your own")
    differences = {repr([op.prob, op.magnitude, op.magnitude_std, op.magnitude_max, op.kwargs]) for op in transform.ops}
    _require(len(differences) == 1, "with operations of different strengths")
    _require(all(op.hparams.get("translate_pct", 0.45) == 0.45 for op in transform.ops), "with a translate_pct")
    _require(not 100 < first.magnitude_std < math.inf, "with a magnitude_std above 100")

    def choices(policy: Any) -> Any:
        weights = policy.choice_weights
        return [(op.aug_fn, op.level_fn) for op in policy.ops], None if weights is None else list(weights)

    known = ("inc1", "inc0", "tweights")
    matches = [name for name in known if choices(timm.rand_augment_transform(f"rand-{name}", {})) == choices(transform)]
    _require(matches, "with this choice of operations")
    amounts = {
        "m": first.magnitude,
        "mstd": min(first.magnitude_std, 101) or None,  # timm reads more than 100 as infinite
        "mmax": first.magnitude_max or None,
        "n": None if transform.num_layers == 2 else transform.num_layers,
        "p": None if first.prob == 0.5 else first.prob,
    }
    settings = "-".join([*(key + number(value) for key, value in amounts.items() if value is not None), matches[0]])
    filter, fill = _warp_filter(first.kwargs["resample"], picture), _fill(first.kwargs["fillcolor"], picture)
    _require(np.size(first.kwargs["fillcolor"]) == picture.channels, "with one number as its fill")  # red, to Pillow
    return [_step(f"rand-augment={settings}", filter=filter, fill=fill or "000000")]


_SHAPING = re.compile(r"grey|border|zoom-out|scale-jitter|[\w-]*(resize|crop|shortest-size)")


def _member(transforms: Iterable[Any], picture: _Picture, chance: float = 1) -> list[str]:
    """The steps of transforms that run all together or not at all, as one member of a group."""
    members = []
    for transform in _flattened(transforms):
        inner = replace(picture, steps=[], erasures=[], finishers=[])
        try:
            _add(transform, inner)
        except _NoStep as reason:
            raise _NoStep(f"for what it holds: {reason}") from None
        shaping = [step for step in inner.steps if _SHAPING.match(step)]
        _require(not shaping and not inner.finishers, "for a member that changes the picture's shape or type")
        members += [inner.steps] if inner.steps else []
    if not members:
        return ["flip:p=0"]  # which does nothing, and counts as a member
    if len(members) == 1 and chance == 1:
        return members[0]
    if len(members) == 1 and ":p=" not in members[0][0] and not members[0][0].endswith("flip"):
        return [_step(members[0][0], p=number(chance)), *members[0][1:]]
    return [_step(f"random-apply={len(members)}", p=number(chance)), *(step for each in members for step in each)]


@_translates("RandomApply")
def _random_apply(transform: Any, picture: _Picture) -> list[str]:
    return _member(transform.transforms, picture, transform.p)


@_translates("open_clip.color_jitter open_clip.gray_scale")
def _open_clip_apply(transform: Any, picture: _Picture) -> list[str]:
    return _member([transform.transf], picture, transform.p)


@_translates("RandomChoice")
def _random_choice(transform: Any, picture: _Picture) -> list[str]:
    _require(len(set(transform.p or [1])) == 1, "with unequal chances")
    members = [_member([choice], picture) for choice in transform.transforms]
    return [f"random-choice={len(members)}", *(step for member in members for step in member)]


# Converting, normalizing and erasing.


@_translates("PILToTensor v2.ToImage v2.ToPureTensor timm.MaybePILToTensor timm.ToNumpy", _FINISHERS)
def _to_bytes(transform: Any, picture: _Picture) -> None:
    if picture.form == "pillow" and _kind(transform) != "v2.ToPureTensor":
        picture.form = "bytes"
    picture.is_tv_tensor = _kind(transform) == "v2.ToImage"


@_translates("ToTensor timm.MaybeToTensor open_clip.MaybeToTensor", _FINISHERS)
def _to_tensor(_: Any, picture: _Picture) -> None:
    _require(picture.form == "pillow", "on a tensor")
    _require(str(sys.modules["torch"].get_default_dtype()) == "torch.float32", "unless torch's default is float32")
    picture.form = "floats"


@_translates("ConvertImageDtype v2.ToDtype", _FINISHERS)
def _to_dtype(transform: Any, picture: _Picture) -> None:
    _require(picture.form != "pillow", "on a PIL image")
    if (picture.form, str(transform.dtype)) not in (("bytes", "torch.uint8"), ("floats", "torch.float32")):
        _require(str(transform.dtype) == "torch.float32", "but to float32 (use that, and give the Loader a dtype)")
        _require(not picture.erasures, "after erasing")
        picture.form, picture.std = "floats", 1.0 if getattr(transform, "scale", True) else 1 / 255


@_translates("Normalize", _FINISHERS)
def _normalize(transform: Any, picture: _Picture) -> None:
    _require(picture.form == "floats", "on anything but floats")
    _require(not picture.erasures, "after erasing")
    mean, std = (np.ravel(np.asarray(each, np.float64)) for each in (transform.mean, transform.std))
    _require({len(mean), len(std)} <= {1, picture.channels} and min(std) > 0, "with this mean and std")
    picture.mean, picture.std = picture.mean + picture.std * mean, picture.std * std


@_translates("RandomErasing", _FINISHERS)
def _torchvision_erasing(transform: Any, picture: _Picture) -> None:
    is_noise = transform.value is None or isinstance(transform.value, str)
    _require(picture.form == "floats" or (picture.form == "bytes" and not is_noise), "on anything but floats")
    value = "noise" if is_noise else numbers(transform.value if picture.form == "floats" else np.trunc(transform.value))
    options = {"value": value, "scale": _range(transform.scale), "ratio": _range(transform.ratio)}
    picture.erasures.append(_step("erase", p=number(transform.p), **options))


@_translates("timm.RandomErasing", _FINISHERS)
def _timm_erasing(transform: Any, picture: _Picture) -> None:
    _require(picture.form == "floats", "on anything but floats")
    options = {
        "value": "noise" if transform.per_pixel else "random-color" if transform.rand_color else "0",
        "scale": _unless(_range([0.02, 1 / 3]), _range([transform.min_area, transform.max_area])),
        "ratio": _unless(_range([0.3, 1 / 0.3]), _range([math.exp(end) for end in transform.log_aspect_ratio])),
        "count": _unless("1", _range([transform.min_count, transform.max_count])),
    }
    picture.erasures.append(_step("erase", p=number(transform.probability), **options))


@_translates("timm.Patchify", _FINISHERS)
def _patchify(transform: Any, picture: _Picture) -> None:
    is_usual = transform.flatten_patches and transform.channels_last and not picture.erasures
    _require(is_usual and picture.form == "floats", "with these settings")
    _require(set(transform.patch_size) == {picture.patches[0]}, "without a ResizeToSequence before it")
    _require(next(filter(_SHAPING.match, picture.steps[::-1])).startswith("resize-patches"), "after a crop")
    picture.is_cut = True
