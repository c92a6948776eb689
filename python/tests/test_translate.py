"""Transforms against their steps. internal/steps holds each step's random draws against the original's."""

import io
import random

import numpy as np
import pytest
import timm.data
import torch
import torchvision
from conftest import write
from open_clip import image_transform
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode, v2

import shardctl

PLAIN = "ignore-exif,ignore-alpha,"
IMAGENET = "normalize:mean=0.485/0.456/0.406:std=0.229/0.224/0.225"
MEAN, STD = (0.5, 0.4, 0.3), (0.2, 0.25, 0.3)
MODES = ("shortest", "longest", "squash")


def scene(seed, size):
    """Smooth colours with some grain, as in a photo."""
    rng = np.random.default_rng(seed)
    smooth = Image.fromarray(rng.integers(20, 236, (7, 9, 3), np.uint8)).resize(size, Image.Resampling.BICUBIC)
    return Image.fromarray((np.asarray(smooth) + rng.normal(0, 6, (*size[::-1], 3))).clip(0, 255).astype(np.uint8))


def encoded(picture, format="PNG", **options):
    picture.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    files = [encoded(scene(0, (93, 70))), encoded(scene(1, (61, 88)))]
    return write(tmp_path_factory.mktemp("scenes"), ({"png": file} for file in files)), files


def levels_apart(source, files, transform, unit=1.0):
    """The greatest of the pictures' mean differences from what a DataLoader gives."""
    loader = shardctl.Loader(source, 1, image=shardctl.steps(transform), shuffle=False)
    distances = []
    for batch, file in zip(loader, files, strict=True):
        theirs = transform(Image.open(io.BytesIO(file)).convert("RGB"))
        theirs = theirs if torch.is_tensor(theirs) else v1.functional.pil_to_tensor(theirs)
        assert (batch["image"][0].shape, batch["image"].dtype) == (theirs.shape, theirs.dtype)
        distances.append((batch["image"][0].float() - theirs.float()).abs().mean().item() / unit)
    return max(distances)


def without_chance(T):
    """Transforms whose ranges and chances leave nothing to draw."""
    return [
        T.Resize(40),
        T.Resize((30, 50), InterpolationMode.BICUBIC),
        T.Resize((32, 32)),
        T.Resize(50, max_size=60),
        T.CenterCrop((30, 100)),
        T.RandomResizedCrop((24, 32), scale=(2, 2), ratio=(0.5, 0.6)),  # which never fits, and so takes the middle
        T.Compose([T.CenterCrop(20), T.RandomCrop((26, 24), padding=(1, 2, 3, 4), fill=99)]),
        T.Compose([T.CenterCrop(20), T.RandomCrop((36, 26), padding=(3, 8), padding_mode="reflect")]),
        T.RandomHorizontalFlip(1),
        T.RandomVerticalFlip(1),
        T.RandomRotation((25, 25), fill=(9, 99, 200)),
        T.RandomAffine((10, 10), scale=(1.2, 1.2), shear=(5, 5, -8, -8)),
        T.ColorJitter(brightness=(1.3, 1.3)),
        T.ColorJitter(contrast=(0.6, 0.6)),
        T.ColorJitter(saturation=(1.5, 1.5)),
        T.ColorJitter(hue=(0.2, 0.2)),
        T.ColorJitter(hue=(-0.07, -0.07)),
        T.GaussianBlur((9, 1), 3),
        T.Grayscale(3),
        T.Compose([T.Resize(40), T.Grayscale(), T.ColorJitter(contrast=(1.4, 1.4)), T.RandomGrayscale(1)]),
        T.RandomGrayscale(1),
        T.RandomInvert(1),
        T.RandomAutocontrast(1),
        T.RandomEqualize(1),
        T.RandomPosterize(3, 1),
        T.RandomSolarize(100, 1),
        T.RandomAdjustSharpness(2, 1),
        T.RandomApply([T.RandomInvert(1), T.RandomApply([T.RandomHorizontalFlip(1), T.Grayscale(3)], 0)], 1),
        T.RandomChoice([T.Compose([T.RandomInvert(1), T.RandomVerticalFlip(1)])] * 2),
    ]


@pytest.mark.parametrize("T", [v1, v2], ids=["v1", "v2"])
@pytest.mark.parametrize("on_tensors", [False, True], ids=["pillow", "tensors"])
def test_each_transform_is_within_a_level_of_its_steps(scenes, T, on_tensors):
    transforms = without_chance(T)
    if on_tensors:
        transforms = [T.Compose([T.PILToTensor(), transform]) for transform in transforms]
    else:
        transforms += [T.Resize(40, InterpolationMode.NEAREST), T.Resize(40, InterpolationMode.LANCZOS)]
        transforms += [T.RandomRotation((-40, -40), InterpolationMode.BILINEAR)]
    distances = {shardctl.steps(transform): levels_apart(*scenes, transform) for transform in transforms}
    assert {steps: distance for steps, distance in distances.items() if distance > 1} == {}


def test_whole_recipes_for_evaluation(scenes):
    to_floats, as_levels = v2.ToDtype(torch.float32, scale=True), v2.ToDtype(torch.float32)
    normalized = [
        *(image_transform(size, False, resize_mode=mode, fill_color=90) for size in (48, (32, 48)) for mode in MODES),
        *(timm.data.create_transform((3, 32, 48), crop_mode=mode) for mode in ("center", "squash", "border")),
        timm.data.create_transform(48, is_training=True, no_aug=True, mean=MEAN, std=STD),
        torchvision.models.ResNet18_Weights.DEFAULT.transforms(crop_size=32, resize_size=40),
        v2.Compose([v2.ToImage(), v2.Resize(None, max_size=50), to_floats, v2.Normalize(MEAN, STD), v2.ToPureTensor()]),
        v2.Compose([v2.RGB(), v2.ToImage(), as_levels, v2.Normalize([120, 110, 100], [60, 60, 60])]),
        v1.Compose(
            [v1.ToTensor(), v1.Resize(40), v1.Normalize(0.5, 0.5), v1.RandomVerticalFlip(1), v1.Normalize(1, 0.5)]
        ),
        v1.Compose([v1.Grayscale(), v1.ToTensor(), torch.nn.Sequential(torch.nn.Identity(), v1.Normalize(0.3, 0.25))]),
    ]
    assert max(levels_apart(*scenes, transform, unit=4 / 255) for transform in normalized) < 1
    assert levels_apart(*scenes, v1.ToTensor(), unit=1 / 255) < 0.001
    assert levels_apart(*scenes, timm.data.create_transform(48, use_prefetcher=True)) < 1


def test_exif_and_alpha_are_left_as_pillow_leaves_them(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    clear = scene(3, (40, 30))
    clear.putalpha(scene(4, (40, 30)).convert("L"))
    files = [encoded(scene(2, (40, 30)), "JPEG", exif=exif), encoded(clear), encoded(clear.convert("L"))]
    source = write(tmp_path, ({field: file} for field, file in zip(["jpg", "png", "png"], files, strict=True)))
    assert levels_apart(source, files, v1.PILToTensor()) < 1


def timm_training(**settings):
    return timm.data.create_transform(224, is_training=True, **{"interpolation": "random", **settings})


def test_the_steps_of_training_recipes():
    clip = "normalize:mean=0.48145467/0.4578275/0.40821072:std=0.26862955/0.2613026/0.2757771"
    jitter = {"color_jitter": (0.4, 0.4, 0.2, 0.1), "color_jitter_prob": 0.8, "gray_scale_prob": 0.2}
    wanted = {
        image_transform(224, True): f"random-resized-crop=224:scale=0.9..1:filter=bicubic,{clip}",
        timm_training(auto_augment="rand-m9-mstd0.5-inc1", re_prob=0.25, re_mode="pixel"): (
            "random-resized-crop=224:filter=random,flip,rand-augment=m9-mstd0.5-inc1:filter=random:fill=7c7468,"
            f"{IMAGENET},erase:p=0.25:value=noise"
        ),
        timm_training(auto_augment="rand-m7-mstd200-mmax12-n3-p0.8", interpolation="bicubic", hflip=0, mean=MEAN): (
            "random-resized-crop=224:filter=bicubic,rand-augment=m7-mstd101-mmax12-n3-p0.8-inc0:filter=bicubic"
            ":fill=80664c,normalize:mean=0.5/0.4/0.3:std=0.229/0.224/0.225"
        ),
        timm_training(vflip=0.1, re_prob=0.5, re_count=3, re_mode="rand", grayscale_prob=0.1, gaussian_blur_prob=0.2): (
            "random-resized-crop=224:filter=random,flip,vertical-flip:p=0.1,color-jitter=0.6..1.4/0.6..1.4/0.6..1.4/0,"
            f"desaturate:p=0.1,blur=0.1..2:kernel=23:p=0.2,{IMAGENET},erase:p=0.5:value=random-color:count=1..3"
        ),
        timm.data.rand_augment_transform("rand-m6-tweights", {}): (
            "rand-augment=m6-tweights:filter=random:fill=808080"
        ),
    }
    with pytest.warns(UserWarning, match="Unused"):
        wanted[image_transform(224, True, aug_cfg=jitter)] = (
            "random-resized-crop=224:scale=0.9..1:filter=bicubic,"
            f"color-jitter=0.6..1.4/0.6..1.4/0.8..1.2/-0.1..0.1:p=0.8,desaturate:p=0.2,{clip}"
        )
    for T in (v1, v2):
        wanted |= {
            T.RandAugment(3, 5, 9): "torchvision-rand-augment=5:ops=3:bins=9:filter=nearest",
            T.TrivialAugmentWide(interpolation=InterpolationMode.BILINEAR, fill=[1, 2, 3]): (
                "trivial-augment:bins=31:filter=bilinear:fill=010203"
            ),
            T.RandomAffine(10, (0.1, 0.2), shear=5): "affine=-10..10:translate=0.1/0.2:shear=-5..5/0..0:filter=nearest",
            T.RandomCrop(32, 4, pad_if_needed=True): "random-crop=32:pad=4:pad-if-needed=true",
            T.RandomApply([T.RandomHorizontalFlip()], 0.3): "random-apply=1:p=0.3,flip",
            T.RandomChoice([T.RandomInvert(), torch.nn.Identity()]): "random-choice=2,invert:p=0.5,flip:p=0",
            T.Compose([T.PILToTensor(), T.ConvertImageDtype(torch.float32), T.RandomErasing()]): (
                "normalize:mean=0:std=1,erase:p=0.5:value=0:scale=0.02..0.33:ratio=0.3..3.3"
            ),
        }
    assert [shardctl.steps(transform) for transform in wanted] == [PLAIN + steps for steps in wanted.values()]


@pytest.mark.parametrize("on_tensors", [False, True], ids=["timm", "v2"])
def test_a_random_recipe_has_the_distribution_of_the_original(scenes, tmp_path, on_tensors):
    draws, file = 1000, scenes[1][0]
    if on_tensors:
        floats = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD), v2.RandomErasing(value="random")]
        transform = v2.Compose([v2.ToImage(), v2.RandomResizedCrop(32), v2.TrivialAugmentWide(), *floats])
    else:
        transform = timm.data.create_transform(32, True, auto_augment="rand-m9-inc1", re_prob=0.25, re_mode="pixel")
    ours = next(iter(shardctl.Loader(write(tmp_path, [{"png": file}] * draws), draws, image=transform)))["image"]
    random.seed(0), np.random.seed(0), torch.manual_seed(0)
    picture = Image.open(io.BytesIO(file)).convert("RGB")
    theirs = torch.stack([transform(picture) for _ in range(draws)])

    def statistics(images):
        flat = images.flatten(1)
        return [flat.mean(1), flat.std(1), images[:, 0, :8, :8].mean((1, 2)), images.diff().abs().mean((1, 2, 3))]

    for a, b in zip(statistics(ours), statistics(theirs), strict=True):
        points = torch.cat([a, b])[:, None]
        kolmogorov_smirnov = ((a <= points).float().mean(1) - (b <= points).float().mean(1)).abs().max()
        assert kolmogorov_smirnov < 1.95 * (2 / draws) ** 0.5  # which chance passes once in a thousand times


class OwnFlip(v1.RandomHorizontalFlip):
    def forward(self, picture):
        return picture


def test_a_subclass_that_only_chooses_arguments_is_its_base():
    class RareInvert(v1.RandomInvert):
        def __init__(self):
            super().__init__(0.1)

    class Backwards(RareInvert, OwnFlip):
        pass

    assert shardctl.steps(RareInvert()) == PLAIN + "invert:p=0.1"
    with pytest.raises(ValueError, match="Backwards has no image step"):
        shardctl.steps(Backwards())


def test_a_transforms_batch_is_contiguous_as_a_dataloaders_is(scenes):
    crop = v1.Compose([v1.CenterCrop(16), v1.ToTensor()])
    settings = [{"image": crop}, {"image": crop, "channels_first": False}, {"image": shardctl.steps(crop)}]
    images = [next(iter(shardctl.Loader(scenes[0], **each)))["image"] for each in settings]
    assert [image.is_contiguous() for image in images] == [True, False, False]
    assert torch.equal(images[0], images[1]) and torch.equal(images[0], images[2])


def test_a_transform_in_the_wrong_place_is_shown_the_right_one(scenes):
    transform = timm_training()
    stages = [shardctl.Map("png", "picture", transform)]
    for setting in ({"transform": transform}, {"decoders": {"png": transform}}, {"stages": stages}):
        with pytest.raises(shardctl.Error, match="goes in image="):
            list(shardctl.Loader(scenes[0], **setting))
    with pytest.raises(ValueError, match="with Compose"):
        shardctl.Loader(scenes[0], image=transform.transforms)


def test_what_the_steps_cannot_do_exactly_is_refused_by_name():
    hooked, patched = v2.CenterCrop(8), v1.CenterCrop(8)
    hooked.register_forward_hook(lambda *_: None)
    patched.forward = lambda picture: picture
    refused = {
        OwnFlip(): "OwnFlip has no image step",
        hooked: "CenterCrop has no image step",
        patched: "CenterCrop has no image step",
        v1.Lambda(abs): "Lambda has no image step",
        v1.Resize(8, InterpolationMode.HAMMING): "with the interpolation hamming",
        v1.RandomRotation(5, expand=True): "RandomRotation has no image step with expand",
        v2.RandomAffine(5, center=[1, 1]): "with a center",
        v2.RandomChoice([v2.RandomInvert(), v2.RandomEqualize()], [1, 2]): "unequal chances",
        v1.RandomApply([v1.RandomCrop(8)]): "changes the picture's shape",
        v1.RandomApply([v1.RandomPerspective()]): "what it holds: RandomPerspective",
        v2.Compose([v2.ToImage(), v2.Resize(8, antialias=False)]): "antialias",
        v2.Compose([v2.ToImage(), v2.Resize(8, InterpolationMode.NEAREST)]): "on a tensor with nearest",
        v2.Compose([v2.ToImage(), v2.ToDtype(torch.float16, scale=True)]): "float32",
        v1.Compose([v1.ToTensor(), v1.ColorJitter(0.1)]): "on floats",
        v1.Compose([v1.ToTensor(), v1.Normalize(MEAN, STD), v1.RandomCrop(8, 2)]): "pads floats",
        v1.Compose([v1.ToTensor(), v1.RandomErasing(), v1.Normalize(MEAN, STD)]): "after erasing",
        v1.Compose([v1.RandomSolarize(9), v1.Grayscale()]): "after a change of colours",
        timm_training(auto_augment="rand-m9-t3a"): "this choice of operations",
        timm_training(auto_augment="original"): "AutoAugment has no image step",
        timm_training(train_crop_mode="rkrc"): "random scale",
    }
    for transform, reason in refused.items():
        with pytest.raises(ValueError, match=reason):
            shardctl.steps(transform)


def test_views_may_be_transforms(scenes):
    crop = v1.Compose([v1.RandomResizedCrop(16), v1.ToTensor()])
    views = {"large": v1.CenterCrop(32), "small": [crop, shardctl.steps(crop), crop]}
    batch = next(iter(shardctl.Loader(scenes[0], image=views, dtype=torch.float16, geometry=True)))
    assert (batch["large"].shape, batch["small"].shape) == ((2, 3, 32, 32), (3, 2, 3, 16, 16))
    assert batch["small"].dtype == torch.float16 and not torch.equal(batch["small"][0], batch["small"][2])
    for sample in shardctl.Dataset(scenes[0], image=views, geometry=True):
        row = batch["__key__"].index(sample["__key__"])
        assert torch.allclose(sample["small"], batch["small"][:, row].float(), atol=0.001)
        assert torch.equal(sample["small.matrix"], batch["small.matrix"][:, row])
    assert next(iter(shardctl.Loader(scenes[0], image=[crop, crop])))["image"].shape == (2, 2, 3, 16, 16)
    with pytest.raises(ValueError, match="must be steps"):
        shardctl.Loader(scenes[0], image=v1.ToTensor)


@pytest.mark.parametrize("arrays", ["torch", "numpy"])
def test_boxes_follow_their_pixels(tmp_path, arrays):
    pixels = np.zeros((90, 120, 3), np.uint8)
    pixels[20:50, 40:100] = 255
    source = write(tmp_path, [{"png": Image.fromarray(pixels), "npy": np.array([[40, 20, 100, 50]])}] * 16)
    views = ["pad=160,rotate=-40..40,resize=100x80,flip,vertical-flip", "random-resized-crop=100x80:scale=0.5..1,flip"]
    batch = next(iter(shardctl.Loader(source, image=views, geometry=True, arrays=arrays)))
    boxes = shardctl.move_boxes(batch["npy"], batch["image.matrix"], batch["image"].shape[-2:])
    assert type(boxes) is type(batch["image"]) and boxes.shape == (2, 16, 1, 4)
    for picture, box in zip(np.asarray(batch["image"]).reshape(32, 3, 80, 100), boxes.reshape(32, 4), strict=True):
        rows, columns = np.nonzero(picture[0] > 100)
        assert np.allclose(box.tolist(), [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], atol=1.6)
    one = batch["image.matrix"][1, 3]
    assert np.allclose(shardctl.move_boxes([[40, 20, 100, 50]], one, (80, 100)).tolist(), boxes[1, 3].tolist())
    assert shardctl.move_boxes([], one).shape == (0, 4)
    with pytest.raises(ValueError, match="must have the shape"):
        shardctl.move_boxes([[1, 2, 3]], one)
