"""The argument image=: which pictures Go makes alone, which end in Python, and how each comes into a batch."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from . import _processes
from ._arrays import Arrays
from ._native import Error, log
from ._translate import Translation, is_chain, translate, video_steps

Recipe = str | Callable[[Any], Any]  # steps, or a transform
Image = Recipe | Sequence[Recipe] | Mapping[str, Recipe | Sequence[Recipe]]

_NEED_STEPS = ("mask", "geometry", "dtype", "mean", "std")


class Pictures:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        image, video = settings.get("image"), settings.get("video")
        self._video = video_steps(video)
        self.views: list[dict[str, Any]] = []  # for reader.Options
        self.in_python: dict[str, Translation] = {}
        self._stacked: list[str] = []
        self._has_transforms = isinstance(video, list | tuple) and any(map(callable, video))
        self._members: dict[str, list[str]] = {}  # of the lists that are stacked here, as Go makes only a part of them
        for name, recipes in image.items() if isinstance(image, Mapping) else [("image", image)] if image else []:
            self._add(name, recipes)
        self._made_by_go = [view["Name"] for view in self.views] + (["video"] if self._video else [])
        self._channels_first = settings.get("channels_first")
        if self._channels_first is None:  # code that was written for a DataLoader's batches may call view() on them
            self._channels_first = self._has_transforms
        if self._stacked and settings.get("transform"):
            raise ValueError("transform cannot take a list of views: give each view a name of its own")
        if self.in_python:
            self._refuse_what_needs_steps(settings)

    def _add(self, name: str, recipes: Any) -> None:
        is_list = isinstance(recipes, list | tuple)
        listed = recipes if is_list else [recipes]
        for recipe in listed:
            if not isinstance(recipe, str) and (not callable(recipe) or isinstance(recipe, type)):
                raise ValueError(
                    f'{"image" if name == "image" else f"the view {name!r}"} must be steps such as "center-crop=224", '
                    f"a transform, or a list of them, and has {recipe!r:.60}"
                )
        if is_chain(listed):
            raise ValueError("a list in image holds several views of a picture: chain transforms with Compose instead")
        self._has_transforms |= any(map(callable, listed))
        translations = [translate(recipe) for recipe in listed]
        self._stacked += [name] if is_list else []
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

    def _refuse_what_needs_steps(self, settings: Mapping[str, Any]) -> None:
        stages = settings.get("stages") or ()
        given = [name for name in _NEED_STEPS if settings.get(name) is not None and settings[name] is not False]
        given += ["cache_decoded"] if settings.get("cache_decoded") and not self.views and not stages else []
        given += ['decode_on="gpu"'] if settings.get("decode_on") == "gpu" else []
        sources = {getattr(stage, "source", None) for stage in stages}
        given += [f"a stage that reads {name!r}" for name in self.in_python if name in sources]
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
        """The arguments that take the place of image and video."""
        channels_first = bool(self._channels_first and (self._made_by_go or not self.in_python))
        layout = {"channels_first": channels_first, "video": self._video}
        if [(view["Name"], view["Stacked"]) for view in self.views] == [("image", False)]:
            return {"image": self.views[0]["Steps"][0], "views": [], **layout}
        return {"image": None, "views": self.views, **layout}

    def has_buckets(self) -> bool:
        pictures = [steps for view in self.views for steps in view["Steps"]]
        return any("bucket=" in steps for steps in [*pictures, self._video or ""])

    def is_channels_last(self, tensor: str) -> bool:
        return not self._channels_first and tensor in self._made_by_go

    def complete(self, tensors: dict[str, Any], columns: dict[str, list[Any]], keys: list[str], arrays: Arrays) -> None:
        """Turns what Go has sent of Python's results into tensors."""
        for name in self.in_python:
            layouts, unstacked = columns.pop(f"{name}.layout", None), columns.pop(name, None)
            tensors.pop(f"{name}.lengths", None)
            if not layouts:  # the batch holds no sample
                continue
            for key, layout in zip(keys, layouts, strict=True):
                if layout != layouts[0]:
                    raise Error(
                        f'the transform gave the samples "{keys[0]}" and "{key}" results of different shapes or types, '
                        "which cannot share a batch (end it with a crop or a resize to one size)"
                    )
            rows = arrays.tensor_of(np.stack(unstacked)) if unstacked else tensors[name]
            tensors[name] = _processes.read(layouts[0], rows[:, 0], arrays)
        for name, members in self._members.items():
            views = [tensors.pop(member) for member in members if member in tensors]
            if len({(getattr(view, "shape", id(view)), getattr(view, "dtype", None)) for view in views}) > 1:
                raise Error(f"the views in the list {name!r} differ in shape or type: give each a name of its own")
            if len(views) == len(members):
                tensors[name] = (arrays.torch or np).stack(views)

    def row_of(self, name: str, value: Any, row: int) -> Any:
        """One sample's part of any tensor of a batch."""
        if isinstance(value, dict):
            return {key: self.row_of(name, item, row) for key, item in value.items()}
        if isinstance(value, list):
            return [self.row_of(name, item, row) for item in value]
        view, _, part = name.rpartition(".")
        is_stacked = name in self._stacked or (
            part in ("mask", "geometry", "matrix") and (view or "image") in self._stacked
        )
        return value[:, row] if is_stacked else value[row]
