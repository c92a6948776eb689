"""Transforms that have no steps, and so run in worker processes."""

import gc
import subprocess
import sys
import weakref

import numpy as np
import pytest
import torch
from conftest import pixels_of, write
from PIL import Image, ImageOps
from torchvision import transforms as T

import shardctl


def original(number):
    return Image.fromarray(pixels_of(number))


def first(source, **settings):
    with shardctl.Loader(source, 8, shuffle=False, **settings) as loader:
        return next(iter(loader))


@pytest.mark.parametrize(
    "transform",
    [
        T.Compose([T.CenterCrop(20), T.Lambda(lambda picture: ImageOps.flip(picture)), T.ToTensor()]),
        T.Compose([T.ToTensor(), T.Normalize(0.5, 0.25), T.RandomHorizontalFlip(1), lambda tensor: tensor[1:, 3:] * 2]),
        T.Compose([T.Grayscale(), T.PILToTensor(), lambda tensor: tensor.to(torch.bfloat16)]),
        lambda picture: np.asarray(picture)[::-1].copy(),
        lambda picture: {"two": [T.ToTensor()(picture), T.PILToTensor()(picture)[:, :3, :3]], "w": 48, "none": ()},
    ],
    ids=["pillow", "tensor", "grey", "array", "nested"],
)
def test_a_batch_is_what_a_dataloader_makes(pictures, transform):
    batch = first(pictures, image=transform)
    torch.testing.assert_close(
        batch["image"], torch.utils.data.default_collate([transform(original(n)) for n in range(8)])
    )
    assert batch.keys() == first(pictures, image="decode").keys()
    assert first(pictures, image=transform, decode=False)["cls"].tolist() == list(range(8))


def test_pictures_of_any_ending_and_size(tmp_path):
    sizes = {"jpg": (50, 20), "webp": (9, 31), "left.png": (1, 1), "tif": (700, 500)}
    source = write(tmp_path, ({field: Image.new("L", size, 77)} for field, size in sizes.items()))
    describe = lambda picture: np.array([*picture.size, *picture.getpixel((0, 0))])  # noqa: E731
    assert first(source, image=describe)["image"].tolist() == [[*size, 77, 77, 77] for size in sizes.values()]
    assert first(source, image=T.Compose([T.Resize(10), describe]))["image"][:, 0].tolist() == [25, 10, 10, 14]
    for transform in (lambda picture: picture, lambda picture: [np.zeros(picture.width % 2, np.uint8)]):
        with pytest.raises(shardctl.Error, match=r"cannot be batched|cannot share a batch"):
            first(source, image=transform)


@pytest.mark.parametrize("image", ["decode", ImageOps.mirror])
def test_a_batch_is_freed_without_the_garbage_collector(pictures, image):
    gc.disable()
    try:
        tensors = [weakref.ref(batch["image"]) for batch in shardctl.Loader(pictures, 20, image=image)]
        assert [tensor() for tensor in tensors] == [None] * 6
    finally:
        gc.enable()


def test_results_stay_as_they_are_while_later_ones_are_made(pictures):
    for batch in list(shardctl.Loader(pictures, 8, image=np.asarray, tail="pad", epoch_steps=30)):
        assert np.array_equal(batch["image"], [pixels_of(number) for number in batch["cls"].tolist()])


def test_a_failure_is_one_bad_sample(pictures):
    def picky(picture):
        if np.array_equal(picture, pixels_of(3)):
            raise KeyError("no good")
        return picture

    with pytest.raises(shardctl.Error, match=r'sample "3".*KeyError.*no good.*test_callables.py:\d+'):
        first(pictures, image=picky)
    batch = first(pictures, image=picky, on_error="skip")
    assert batch["cls"][~batch["__padding__"]].tolist() == [0, 1, 2, 4, 5, 6, 7]
    assert torch.equal(batch["image"][3], T.PILToTensor()(original(4)))
    with pytest.raises(shardctl.Error, match="it returned a str"):
        first(pictures, image=repr)


def test_it_is_said_once_which_transform_runs_in_python(pictures, caplog):
    loader = shardctl.Loader(pictures, image=T.Compose([T.RandomCrop(16), T.RandomPerspective(), T.ToTensor()]))
    list(loader), list(loader)
    list(shardctl.Loader(pictures, image=T.Compose([T.RandomCrop(16), T.ToTensor()])))
    (message,) = (record.getMessage() for record in caplog.records if record.levelname == "WARNING")
    assert message.startswith("RandomPerspective has no image step") and "DataLoader's speed" in message


def test_views_may_mix_steps_and_python(pictures):
    mirror = T.Compose([T.CenterCrop(8), ImageOps.mirror])
    batch = first(pictures, image={"a": "center-crop=8", "b": mirror, "both": ["center-crop=8", mirror]})
    assert torch.equal(batch["b"], batch["a"].flip(-1))
    assert torch.equal(batch["both"], torch.stack([batch["a"], batch["b"]]))
    for function in ({"transform": lambda sample: sample}, {"collate": lambda samples: {}}):
        assert torch.equal(first(pictures, image=mirror, **function)["image"], batch["b"])
    with pytest.raises(shardctl.Error, match="differ in shape"):
        first(pictures, image=["center-crop=4", mirror])


@pytest.mark.parametrize("setting", [{"mask": "png"}, {"geometry": True}, {"mean": 0}, {"decode_on": "gpu"}])
def test_settings_that_python_would_ignore_are_refused(pictures, setting):
    with pytest.raises(
        ValueError, match=f"{next(iter(setting))}.* needs a transform that is all image steps, and mirror"
    ):
        shardctl.Loader(pictures, image=ImageOps.mirror, **setting)


def test_python_goes_with_dtype_stages_and_the_decoded_cache(pictures):
    mirror = T.Compose([T.Resize(20), ImageOps.mirror])
    plain = first(pictures, image=mirror)["image"]
    for dtype in torch.float16, torch.bfloat16:
        torch.testing.assert_close(first(pictures, image=mirror, dtype=dtype)["image"], (plain / 255).to(dtype))
    stages = [shardctl.Map("image", "sum", lambda picture, _: int(picture.sum()))]
    assert torch.equal(first(pictures, image=mirror, stages=stages)["sum"], plain.sum((1, 2, 3)))
    loader = shardctl.Loader(pictures, 101, shuffle=False, image=mirror, cache_decoded=True, decoded_memory="10MB")
    for _ in range(3):
        assert torch.equal(next(iter(loader))["image"][:8], plain)
    assert loader.stats()["decoded_hits"] == 101


def test_a_dataset_takes_transforms_in_a_dataloaders_workers(pictures):
    script = """
import shardctl, sys, torch
from torchvision import transforms as T
def images(transform):
    dataset = shardctl.Dataset(sys.argv[1], image=transform)
    batches = list(torch.utils.data.DataLoader(dataset, 8, num_workers=2))
    assert len(dataset) == 101
    return torch.cat([b["image"] for b in batches])[torch.cat([b["cls"] for b in batches]).argsort()]
native = T.Compose([T.CenterCrop(8), T.ToTensor()])
torch.testing.assert_close(images(native), images(lambda picture: native(picture)))
"""
    done = subprocess.run([sys.executable, "-c", script, pictures], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("has no image step") == 1
