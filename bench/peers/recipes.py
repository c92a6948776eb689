"""Training recipes, as their own libraries make them. The peers run these, and shardctl is handed the same objects."""

import functools
from typing import Any

from PIL import ImageFilter
from torchvision import transforms as T

NORMALIZE = [T.ToTensor(), T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]


def of_open_clip() -> Any:
    import open_clip

    return open_clip.image_transform(224, is_train=True)


def of_timm() -> Any:
    from timm.data.transforms_factory import create_transform

    return create_transform(
        224,
        is_training=True,
        interpolation="random",
        auto_augment="rand-m9-mstd0.5-inc1",
        re_prob=0.25,
        re_mode="pixel",
    )


def of_dinov2() -> Any:
    """The chances of blur are those that its code runs with, which are 1 less those that it names."""

    def view(size: int, scale: tuple[float, float], blur: float, *more: Any) -> Any:
        crop = [T.RandomResizedCrop(size, scale, interpolation=T.InterpolationMode.BICUBIC), T.RandomHorizontalFlip()]
        colors = [T.RandomApply([T.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8), T.RandomGrayscale(0.2)]
        return T.Compose([*crop, *colors, T.RandomApply([T.GaussianBlur(9, (0.1, 2))], blur), *more, *NORMALIZE])

    large = [view(224, (0.32, 1), 0), view(224, (0.32, 1), 0.9, T.RandomSolarize(128, 0.2))]
    return {"global": large, "local": [view(96, (0.05, 0.32), 0.5)] * 8}


def of_lambda() -> Any:
    """A function of the user's own after the crop."""
    blur = T.Lambda(lambda picture: picture.filter(ImageFilter.BoxBlur(1)))
    return T.Compose([T.RandomResizedCrop(224), T.RandomHorizontalFlip(), blur, *NORMALIZE])


def of_function() -> Any:
    """The worst case for shardctl: one function does everything, from the whole picture."""
    transform = T.Compose([T.RandomResizedCrop(224), T.RandomHorizontalFlip(), *NORMALIZE])
    return lambda picture: transform(picture)


@functools.cache
def named(name: str) -> Any:
    return globals()[f"of_{name}"]()


def apply(recipe: Any, picture: Any) -> Any:
    if isinstance(recipe, dict):
        return {name: [view(picture) for view in views] for name, views in recipe.items()}
    return recipe(picture)
