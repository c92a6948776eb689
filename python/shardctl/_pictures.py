"""The argument image=: which pictures Go makes alone, which end in Python, and how each comes into a batch."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import _processors, _wire
from ._arrays import Arrays
from ._callables import Nested, run_on_picture, run_processor
from ._native import Error, log
from ._options import dtype_name
from ._translate import is_chain, translate, video_steps
from ._translation import Translation

Recipe = str | Callable[[Any], Any]  # steps, or a transform
Image = Recipe | Sequence[Recipe] | Mapping[str, Recipe | Sequence[Recipe]]

_NEED_STEPS = ("mask", "geometry", "mean", "std")
_PICTURE = _wire.NO_LENGTHS | _wire.PADS_ALL


def _step_in(steps: str, start: str) -> str:
    """The step that begins so, or ""."""
    return next((step for step in re.split(r"\s*,\s*", steps.strip()) if step.startswith(start)), "")


class _Tensor(NamedTuple):
    """One sample's part of a tensor that the steps make."""

    axes: int
    has_views: bool
    layout: int  # for when a transform returns it


def _key_of(view: str, key: str) -> str:
    return key if view == "image" else f"{view}.{key}"


class Pictures:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        image, video = settings.get("image"), settings.get("video")
        self._video = video_steps(video)
        audio = settings.get("audio")
        self._audio = _processors.audio_steps(audio)
        self._has_extractor = any(
            map(_processors.is_feature_extractor, audio if isinstance(audio, list | tuple) else [audio])
        )
        self.views: list[dict[str, Any]] = []  # for reader.Options
        self.in_python: dict[str, Translation] = {}
        self._stacked = ["video"] if ":count=" in _step_in(self._video or "", "clip=") else []
        self._presented: dict[str, Translation] = {}  # those whose library has a form of its own
        self._layouts: dict[str, int] = {}  # of the keys of image processors
        self._has_transforms = isinstance(video, list | tuple) and any(map(callable, video))
        self._members: dict[str, list[str]] = {}  # of the lists that are stacked here, as Go makes only a part of them
        for name, recipes in image.items() if isinstance(image, Mapping) else [("image", image)] if image else []:
            self._add(name, recipes)
        self._steps = {view["Name"]: view["Steps"][0] for view in self.views if view["Steps"]}
        self._made_by_go = [view["Name"] for view in self.views] + (["video"] if self._video else [])
        self._with_channels = [name for name in self._made_by_go if not _step_in(self._steps.get(name, ""), "patches=")]
        self._channels_first = settings.get("channels_first")
        if self._channels_first is None:  # code that was written for a DataLoader's batches may call view() on them
            self._channels_first = self._has_transforms
        self._dtype = settings.get("dtype") and dtype_name(settings["dtype"])
        self._tensors = self._tensors_of_steps(settings)
        if self.in_python:
            self._refuse_what_needs_steps(settings)

    def _add(self, name: str, recipes: Any) -> None:
        is_list = isinstance(recipes, list | tuple)
        listed = recipes if is_list else [recipes]
        for recipe in listed:
            if not isinstance(recipe, str | Translation) and (not callable(recipe) or isinstance(recipe, type)):
                raise ValueError(
                    f'{"image" if name == "image" else f"the view {name!r}"} must be steps such as "center-crop=224", '
                    f"a transform, or a list of them, and has {recipe!r:.60}"
                )
        if is_chain(listed):
            raise ValueError(
                "a list in image holds several views of a picture: chain transforms with Compose instead, "
                'and steps with a transform as in "bucket=1024," + shardctl.steps(transform)'
            )
        self._has_transforms |= not all(isinstance(recipe, str) for recipe in listed)
        translations = [translate(recipe) for recipe in listed]
        if is_list or any("+" in _step_in(each.steps, "from=") for each in translations):
            self._stacked.append(name)
        if any(each.present or each.layouts for each in translations):
            if is_list:
                raise ValueError("an image processor or Patchify makes several tensors, so give it a name and no list")
            self._presented[name] = translations[0]
            self._layouts |= {_key_of(name, key): layout for key, layout in translations[0].layouts.items()}
        if not any(translation.rest for translation in translations):
            self.views.append({"Name": name, "Steps": [each.steps for each in translations], "Stacked": is_list})
            return
        members = [f"{name}[{number}]" for number in range(len(listed))] if is_list else [name]
        self._members |= {name: members} if is_list else {}
        for member, translation in zip(members, translations, strict=True):
            if translation.rest:
                self.in_python[member] = translation
            else:
                self.views.append({"Name": member, "Steps": [translation.steps], "Stacked": False})

    def _tensors_of_steps(self, settings: Mapping[str, Any]) -> dict[str, "_Tensor"]:
        tensors = {}
        for name in {*self._made_by_go, *self.in_python, *self._members}:
            views, frames = name in self._stacked, name == "video" and bool(self._video)
            patches, takes_all = (_step_in(self._steps.get(name, ""), start) for start in ("patches=", "from=*"))
            each = _wire.CONCATENATED if takes_all else _wire.NO_LENGTHS  # how a picture's numbers are batched
            lead = views + bool(takes_all)
            tensors[name] = _Tensor(3 + lead + frames, views, each | _PICTURE)
            if patches:
                is_counted = bool(re.search(r":count=0*[1-9]", patches))
                tensors[name] = _Tensor(2 + lead, views, each) if is_counted else _Tensor(2, False, _wire.CONCATENATED)
            tensors[f"{name}.sizes"] = _Tensor(1 + lead, views, each)
            if settings.get("mask"):
                tensors["mask" if name == "image" else f"{name}.mask"] = _Tensor(2 + views, views, _PICTURE)
            if settings.get("geometry"):
                tensors[f"{name}.geometry"] = _Tensor(1 + lead, views, each)
                tensors[f"{name}.matrix"] = _Tensor(2 + lead, views, each)
        clips = "video" in self._stacked
        return tensors | ({"video.frames": _Tensor(1 + clips, clips, _wire.NO_LENGTHS)} if self._video else {})

    def _refuse_what_needs_steps(self, settings: Mapping[str, Any]) -> None:
        given = [name for name in _NEED_STEPS if settings.get(name) is not None and settings[name] is not False]
        given += ['decode_on="gpu"'] if settings.get("decode_on") == "gpu" else []
        if given:
            obstacle = next(iter(self.in_python.values())).obstacle
            raise ValueError(f"{given[0]} needs a transform that is all image steps, and {obstacle}")

    def warn_of_python(self) -> None:
        for obstacle in dict.fromkeys(translation.obstacle for translation in self.in_python.values()):
            log.warning(
                f"{obstacle}. It and the transforms after it run in Python, in worker processes, so expect about a "
                "DataLoader's speed. Transforms that all have steps run several times faster"
            )

    def for_go(self) -> dict[str, Any]:
        """The arguments that take the place of image, audio and video."""
        channels_first = bool(self._channels_first and (self._made_by_go or not self.in_python))
        layout = {"channels_first": channels_first, "video": self._video, "audio": self._audio}
        layout |= {"dtype": None} if self.in_python and not self._made_by_go else {}
        if [(view["Name"], view["Stacked"]) for view in self.views] == [("image", False)]:
            return {"image": self.views[0]["Steps"][0], "views": [], **layout}
        return {"image": None, "views": self.views, **layout}

    def has_buckets(self) -> bool:
        pictures = [steps for view in self.views for steps in view["Steps"]]
        return any("bucket=" in steps for steps in [*pictures, self._video or ""])

    def finish_in_python(self, name: str, pixels: Any, _seed: int) -> dict[str, Any]:
        translation = self.in_python[name]
        if translation.layouts:
            results = run_processor(translation.rest[0], pixels, self._dtype)
            return {_key_of(name, key): value for key, value in results.items()}
        return run_on_picture(name, translation.rest, pixels, self._dtype)

    def layout_of(self, name: str, axes: int) -> int:
        """How a transform's result is batched. What the steps have made keeps its usual form."""
        made = self._tensors.get(name)
        if name in self._layouts and axes:
            return self._layouts[name]
        if made and made.axes == axes and not (made.has_views and made.layout & _wire.JOINED):
            return made.layout | (_wire.VIEWS_FIRST if made.has_views else 0)
        return _PICTURE if name == "image" and axes > 1 else _wire.PADS_ALL

    def as_sample(self, values: dict[str, Any], arrays: Arrays) -> dict[str, Any]:
        """Makes the pictures among a sample's values what they would be in a batch."""
        for name in (self._tensors.keys() | self._layouts.keys()) & values.keys():
            values[name] = arrays.adopt(values[name])
        return self.complete(values, arrays) if self._tensors or self._has_extractor else values

    def complete(self, values: dict[str, Any], arrays: Arrays) -> dict[str, Any]:
        """Gives the tensors of a batch or a sample their order of axes, and joins those that Go has sent in parts."""
        for name in () if self._channels_first else self._with_channels:
            if name in values:
                values[name] = arrays.channels_first(values[name])
        if self._has_extractor and "audio" in values:
            values["input_features"] = values["audio"].swapaxes(-1, -2)
        for name, translation in self._presented.items():
            if translation.present and name in values:
                made = translation.present(values.pop(name), values.pop(f"{name}.sizes", None))
                values |= {_key_of(name, key): made[key] for key in translation.layouts} or {name: made}
        for name in self.in_python:
            if nested := Nested.of(values.get(name)):
                values[name] = nested.fill(lambda part: arrays.adopt(values.pop(part)))
        for name, members in self._members.items():
            views = [values.pop(member) for member in members if member in values]
            if len({(getattr(view, "shape", id(view)), getattr(view, "dtype", None)) for view in views}) > 1:
                raise Error(f"the views in the list {name!r} differ in shape or type: give each a name of its own")
            if len(views) == len(members):
                values[name] = (arrays.torch or np).stack(views)
        return values

    def row_of(self, name: str, tensor: Any, row: int) -> Any:
        """One sample's part of a tensor that the steps have made."""
        return tensor[:, row] if self._tensors[name].has_views else tensor[row]
